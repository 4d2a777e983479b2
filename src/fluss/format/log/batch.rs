//! The framing and the header of a log's record batches.
//!
//! All little-endian: base offset `i64`, length of the rest `i32`, magic `i8`, commit time `i64`,
//! (magic 2: leader epoch `i32`), CRC-32C of all that follows `u32`, schema id `i16`, attributes
//! `i8`, last offset delta `i32`, writer id `i64`, sequence `i32`, record count `i32`, (magic 1
//! and 2: length of the statistics `i32`, and the statistics), records.

use bytes::{Buf, Bytes};
use fluss_core::error::{Error, Result};
use serde::{Deserialize, Serialize};

/// The size of a header of magic 0, the shortest.
pub(crate) const HEADER_BYTES: usize = 48;
/// The size of the base offset and the length, which open every batch.
pub(crate) const PREFIX_BYTES: usize = 12;

#[derive(Debug, Clone)]
pub(crate) struct Batch {
    pub(crate) base: i64,
    /// The offset after this batch. A batch without records still takes one offset.
    pub(crate) end: i64,
    pub(crate) committed: i64,
    pub(crate) schema_id: i16,
    pub(crate) append_only: bool,
    pub(crate) count: usize,
    pub(crate) records: Bytes,
    crc: u32,
    checked: Bytes,
}

/// What identifies a batch. A server that cuts its log back reuses offsets, but the new batch has
/// another commit time or checksum. Checkpoints store it, so its serialised form must stay readable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Witness {
    pub(crate) base: i64,
    pub(crate) committed: i64,
    pub(crate) crc: u32,
}

pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

/// The size of the batch that `data` starts with, if enough of it is there to tell.
pub(crate) fn announced_size(data: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(data.get(8..PREFIX_BYTES)?.try_into().ok()?);
    Some(PREFIX_BYTES + length as usize)
}

/// The commit time of the batch that `data` starts with, if enough of it is there to tell.
pub(crate) fn commit_time(data: &[u8]) -> Option<i64> {
    data.get(PREFIX_BYTES + 1..)?.first_chunk().copied().map(i64::from_le_bytes)
}

/// Takes the whole batches off the front of `data`, and leaves a last batch that is cut short.
pub(crate) fn split(data: &mut Bytes) -> Result<Vec<Batch>> {
    let mut batches = Vec::new();
    while let Some(size) = announced_size(data).filter(|size| *size <= data.len()) {
        batches.push(Batch::parse(data.split_to(size))?);
    }
    Ok(batches)
}

impl Batch {
    fn parse(mut data: Bytes) -> Result<Self> {
        let size = data.len();
        let base = data.get_i64_le();
        let damaged =
            |what: &str| Error::corrupt(format!("the batch at offset {base} is damaged: {what}"));
        let magic = *data.get(4).ok_or_else(|| damaged("it is too short"))?;
        if magic > 2 {
            return Err(damaged(&format!(
                "its format, {magic}, is not one that this version knows"
            )));
        }
        if size < HEADER_BYTES + 4 * usize::from(magic) {
            return Err(damaged("it is too short"));
        }
        data.advance(5);
        let committed = data.get_i64_le();
        if magic == 2 {
            data.advance(4);
        }
        let crc = data.get_u32_le();
        let checked = data.clone();
        let schema_id = data.get_i16_le();
        let append_only = data.get_u8() & 1 == 1;
        let span = i64::from(data.get_i32_le()) + 1;
        data.advance(12);
        let count = i64::from(data.get_i32_le());
        let statistics = if magic > 0 { data.get_u32_le() as usize } else { 0 };
        if statistics > data.len() {
            return Err(damaged("its statistics overrun it"));
        }
        data.advance(statistics);
        let end =
            base.checked_add(span).filter(|_| base >= 0 && span == count.max(1) && count >= 0);
        let end = end.ok_or_else(|| damaged("its offsets and its record count disagree"))?;
        Ok(Self {
            base,
            end,
            committed,
            schema_id,
            append_only,
            count: count as usize,
            records: data,
            crc,
            checked,
        })
    }

    /// Checks the CRC. A batch that the server projected always fails, as its CRC is not updated.
    pub(crate) fn verify(&self) -> Result<()> {
        match crc32c(&self.checked) == self.crc {
            true => Ok(()),
            false => Err(self.damaged("its checksum does not match")),
        }
    }

    pub(crate) fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::corrupt(format!("the batch at offset {} is damaged: {what}", self.base))
    }

    pub(crate) fn witness(&self) -> Witness {
        Witness { base: self.base, committed: self.committed, crc: self.crc }
    }

    pub(crate) fn size(&self) -> usize {
        self.checked.len()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use bytes::BufMut;

    use super::*;

    /// A batch as the comment in Fluss's `LogRecordBatchFormat` lays it out.
    fn batch(magic: u8, statistics: &[u8], records: &[u8]) -> Vec<u8> {
        sealed(magic, &body(magic, true, statistics, records))
    }

    /// What the checksum covers, for three records of schema 7.
    pub(crate) fn body(magic: u8, append_only: bool, statistics: &[u8], records: &[u8]) -> Vec<u8> {
        let mut checked = vec![7, 0, u8::from(append_only)];
        checked.put_i32_le(2);
        checked.put_bytes(0xff, 12);
        checked.put_i32_le(3);
        if magic > 0 {
            checked.put_u32_le(statistics.len() as u32);
            checked.put_slice(statistics);
        }
        checked.put_slice(records);
        checked
    }

    /// A batch at offset 40, with the right length and checksum whatever `checked` holds.
    pub(crate) fn sealed(magic: u8, checked: &[u8]) -> Vec<u8> {
        let mut rest = vec![magic];
        rest.put_i64_le(1234);
        if magic == 2 {
            rest.put_i32_le(9);
        }
        rest.put_u32_le(crc32c(checked));
        rest.put_slice(checked);
        [&40_i64.to_le_bytes()[..], &(rest.len() as u32).to_le_bytes(), &rest].concat()
    }

    #[test]
    fn checksum_matches_the_published_check_value() {
        assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    }

    #[test]
    fn every_magic_is_read_and_a_partial_tail_is_left() {
        for magic in 0..=2 {
            let whole = batch(magic, b"stats", b"rows");
            let mut data = Bytes::from([&whole[..], &whole[..20]].concat());
            let [batch] = &split(&mut data).unwrap()[..] else { panic!("one batch is whole") };
            assert_eq!(
                (batch.base, batch.end, batch.committed, batch.schema_id),
                (40, 43, 1234, 7)
            );
            assert_eq!((&batch.records[..], data.len()), (&b"rows"[..], 20));
            batch.verify().unwrap();
        }
    }

    #[test]
    fn any_flipped_bit_under_the_checksum_is_noticed() {
        let whole = batch(1, b"stats", b"rows");
        for bit in 0..whole.len() * 8 {
            let mut data = whole.clone();
            data[bit / 8] ^= 1 << (bit % 8);
            let passed = split(&mut data.into())
                .is_ok_and(|all| all.iter().any(|batch| batch.verify().is_ok()));
            assert!(!passed || bit / 8 < 21, "bit {bit}");
        }
    }

    #[test]
    fn damaged_framing_is_refused_or_consistent() {
        for magic in 0..=2 {
            let mut all =
                fluss_testkit::fuzz::bytes(&batch(magic, b"stats", b"rows").repeat(2), 1000);
            let bodies = fluss_testkit::fuzz::bytes(&body(magic, true, b"stats", b"rows"), 1000);
            all.extend(bodies.iter().map(|body| sealed(magic, body)));
            for data in all {
                let size = data.len();
                for batch in split(&mut data.into()).unwrap_or_default() {
                    assert!(batch.base >= 0 && batch.records.len() < size);
                    assert_eq!(batch.end - batch.base, batch.count.max(1) as i64);
                }
            }
        }
    }
}
