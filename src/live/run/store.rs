//! A job's checkpoint directory: its lock, and files that are replaced whole or not at all.
//!
//! ```text
//! "FLUSSJOB"  format u32  (length u64, bytes)…  CRC-32C of all before it u32
//! ```
//!
//! Numbers are little-endian. The sections are the job's identity, its state as JSON, and any
//! number of attachments. Every later format must keep the magic, the format number and the
//! checksum where they are.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use crc_fast::{CrcAlgorithm, Digest};
use fluss_core::error::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::durable::{create_dir, sync_dir};

const MAGIC: &[u8] = b"FLUSSJOB";
/// The latest format. The formats differ only in what the state may hold.
const FORMAT: u32 = 3;

/// What a checkpoint is of.
#[derive(Debug, Clone, Copy)]
pub enum Slot {
    /// The pipeline with this number.
    Sink(usize),
    /// The statements of a script that run only once.
    Script,
}

/// The checkpoints of one job.
#[derive(Debug, Clone)]
pub struct Store {
    dir: PathBuf,
    identity: String,
    /// The operating system releases it however the process ends.
    _lock: Option<Arc<File>>,
}

impl Store {
    /// A store to load from. It creates nothing, and does not disturb a running job.
    pub fn inspect(dir: &Path, identity: &str) -> Self {
        Self { dir: dir.to_owned(), identity: identity.to_owned(), _lock: None }
    }

    /// Creates `dir` if need be, and keeps every other copy of the job out of it.
    pub fn lock(dir: &Path, identity: &str) -> Result<Self> {
        let shown = dir.display();
        let failed =
            |e: io::Error| Error::storage(format!("cannot keep checkpoints in {shown}: {e}"));
        create_dir(dir).map_err(failed)?;
        let lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(dir.join("lock"))
            .map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: Some(Arc::new(lock)), ..Self::inspect(dir, identity) }),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!(
                    "the job is already running: another process holds the lock on {shown}. Stop that one first."
                ),
            )),
            Err(TryLockError::Error(e)) => Err(failed(e)),
        }
    }

    /// The same directory, for slots that belong to something else.
    pub fn owned_by(&self, identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..self.clone() }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The names of a slot's other files differ from this in their extension.
    pub(crate) fn path(&self, slot: Slot) -> PathBuf {
        self.dir.join(match slot {
            Slot::Sink(number) => format!("sink-{number}.checkpoint"),
            Slot::Script => "script.checkpoint".to_owned(),
        })
    }

    /// The state and attachments in `slot`, if any were saved.
    pub fn load<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<(T, Vec<Bytes>)>> {
        let path = self.path(slot);
        match fs::read(&path) {
            Ok(bytes) => {
                parse(bytes.into(), &self.identity).map(Some).map_err(|e| e.context(path.display()))
            }
            Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(e) => {
                Err(Error::storage(format!("cannot read the checkpoint {}: {e}", path.display())))
            }
        }
    }

    /// Replaces what is in `slot`, and blocks until that would survive a power cut.
    pub fn save(
        &self,
        slot: Slot,
        format: u32,
        state: &impl Serialize,
        attachments: &[Bytes],
    ) -> Result<()> {
        let path = self.path(slot);
        let draft = path.with_extension("draft");
        let replace = || -> io::Result<()> {
            let state = serde_json::to_vec(state)?;
            let mut sections = vec![self.identity.as_bytes(), state.as_slice()];
            sections.extend(attachments.iter().map(|bytes| &bytes[..]));
            let mut out = BufWriter::with_capacity(64 << 10, File::create(&draft)?);
            write(&mut out, format, &sections)?;
            out.flush()?;
            out.get_ref().sync_data()?;
            drop(out);
            fs::rename(&draft, &path)?;
            sync_dir(&self.dir)
        };
        replace().map_err(|e| {
            let _ = fs::remove_file(&draft);
            Error::storage(format!(
                "cannot write the checkpoint {}: {e}. Nothing is lost: run the job again once it can be written.",
                path.display()
            ))
        })
    }
}

/// Refuses a URL, which as a path would be a folder such as `s3:` on this machine. One that a job has
/// been using as such stays in use.
pub fn check_local(dir: &Path) -> Result<()> {
    if !dir.to_string_lossy().contains("://") || dir.exists() {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "checkpoints cannot be kept at {}: give the path of a folder, such as a mounted volume",
        dir.display()
    )))
}

fn write(out: &mut impl Write, format: u32, sections: &[&[u8]]) -> io::Result<()> {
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

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

fn parse<T: DeserializeOwned>(mut bytes: Bytes, identity: &str) -> Result<(T, Vec<Bytes>)> {
    let damaged = |why: &str| {
        Error::corrupt(format!(
            "the checkpoint is damaged: {why}. To start the job over, empty its targets and delete the checkpoint directory."
        ))
    };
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

    #[test]
    fn url_is_not_taken_for_a_folder() {
        assert_eq!(
            check_local(Path::new("s3://bucket/job")).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }

    #[test]
    fn lock_keeps_a_second_store_out() {
        let dir = tempfile::tempdir().unwrap();
        let first = Store::lock(dir.path(), "job").unwrap();
        assert_eq!(Store::lock(dir.path(), "job").unwrap_err().kind(), ErrorKind::AlreadyExists);
        drop(first);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn full_disk_leaves_the_last_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::lock(dir.path(), "job").unwrap();
        store.save(Slot::Sink(0), FORMAT, &1, &[Bytes::from("rows")]).unwrap();
        std::os::unix::fs::symlink("/dev/full", dir.path().join("sink-0.draft")).unwrap();
        let message = store.save(Slot::Sink(0), FORMAT, &2, &[]).unwrap_err().to_string();
        assert!(message.contains("No space left"), "{message}");
        assert_eq!(store.load::<i32>(Slot::Sink(0)).unwrap(), Some((1, vec![Bytes::from("rows")])));
    }
}
