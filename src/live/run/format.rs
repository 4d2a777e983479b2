//! The bytes of a checkpoint.
//!
//! ```text
//! "FLUSSJOB"  format u32  (length u64, bytes)…  CRC-32C of all before it u32
//! ```
//!
//! Numbers are little-endian. The sections are the job's identity, its state as JSON, and any
//! number of attachments. Every later format must keep the magic, the format number and the
//! checksum where they are.

use std::io::{self, Write};

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use fluss_core::error::{Error, Result};
use serde::de::DeserializeOwned;

use crate::durable::START_OVER;

const MAGIC: &[u8] = b"FLUSSJOB";
/// The latest format. The formats differ only in what the state may hold.
const FORMAT: u32 = 3;

pub(super) fn write(out: &mut impl Write, format: u32, sections: &[&[u8]]) -> io::Result<()> {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    let mut put = |bytes: &[u8]| {
        digest.update(bytes);
        out.write_all(bytes)
    };
    put(MAGIC)?;
    put(&format.to_le_bytes())?;
    for section in sections {
        put(&(section.len() as u64).to_le_bytes())?;
        put(section)?;
    }
    out.write_all(&(digest.finalize() as u32).to_le_bytes())
}

pub(super) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

pub(super) fn parse<T: DeserializeOwned>(
    mut bytes: Bytes,
    identity: &str,
) -> Result<(T, Vec<Bytes>)> {
    let damaged =
        |why: &str| Error::corrupt(format!("the checkpoint is damaged: {why}. {START_OVER}"));
    if bytes.len() < MAGIC.len() + 8 || !bytes.starts_with(MAGIC) {
        return Err(damaged("it does not begin like one"));
    }
    let expected = bytes.split_off(bytes.len() - 4).get_u32_le();
    if checksum(&bytes) != expected {
        return Err(damaged("its checksum does not match"));
    }
    bytes.advance(MAGIC.len());
    let format = bytes.get_u32_le();
    if !(1..=FORMAT).contains(&format) {
        return Err(Error::unsupported(format!(
            "the checkpoint has format {format}, and this release reads up to format {FORMAT}"
        )));
    }
    let mut sections = Vec::new();
    while !bytes.is_empty() {
        let length = bytes.try_get_u64_le().ok().and_then(|length| usize::try_from(length).ok());
        let length = length
            .filter(|length| *length <= bytes.len())
            .ok_or_else(|| damaged("a section is cut short"))?;
        sections.push(bytes.split_to(length));
    }
    let [owner, state, attachments @ ..] = sections.as_slice() else {
        return Err(damaged("a section is missing"));
    };
    if owner[..] != *identity.as_bytes() {
        return Err(Error::invalid(format!(
            "the checkpoint belongs to another job, with other sources, transforms or sinks. \
             Give this job a checkpoint directory of its own. The other job is:\n{}",
            String::from_utf8_lossy(owner)
        )));
    }
    Ok((serde_json::from_slice(state).map_err(|e| damaged(&e.to_string()))?, attachments.to_vec()))
}

#[cfg(test)]
mod tests {
    use fluss_core::error::ErrorKind;
    use rand::prelude::*;

    use super::*;

    fn file(format: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(&mut bytes, format, &["job".as_bytes(), "[1,2]".as_bytes(), "rows".as_bytes()])
            .unwrap();
        bytes
    }

    fn refusal(bytes: Vec<u8>, identity: &str) -> Option<ErrorKind> {
        parse::<Vec<u8>>(bytes.into(), identity).err().map(|error| error.kind())
    }

    #[test]
    fn damage_a_later_format_and_another_job_are_told_apart() {
        let good = file(FORMAT);
        assert_eq!(refusal(good.clone(), "job"), None);
        assert_eq!(refusal(good.clone(), "other"), Some(ErrorKind::InvalidInput));
        assert_eq!(refusal(file(FORMAT + 1), "job"), Some(ErrorKind::Unsupported));
        for at in 0..good.len() {
            assert_eq!(refusal(good[..at].to_vec(), "job"), Some(ErrorKind::Corrupt));
            let mut flipped = good.clone();
            flipped[at] ^= 1 << (at % 8);
            assert_eq!(refusal(flipped, "job"), Some(ErrorKind::Corrupt));
        }
    }

    #[test]
    fn random_bytes_under_a_right_checksum_never_panic() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let mut bytes = file(FORMAT);
            bytes.truncate(bytes.len() - rng.random_range(4..20_usize));
            for _ in 0..rng.random_range(0..4) {
                let at = rng.random_range(MAGIC.len()..bytes.len());
                bytes[at] = rng.random();
            }
            let crc = checksum(&bytes);
            bytes.extend(crc.to_le_bytes());
            refusal(bytes, "job");
        }
    }
}
