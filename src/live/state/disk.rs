//! The scratch store for state that memory cannot hold. It is no stored format: a restart fills a
//! new one from the journal.

use std::cell::Cell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

use fjall::compaction::Leveled;
use fjall::{Database, Keyspace, KeyspaceCreateOptions};
use fluss_core::error::{Error, Result};
use tempfile::TempDir;

/// The store takes keys of up to 64 KiB. A longer key is filed under this much of it and its hash.
const LONGEST_KEY: usize = 16 << 10;

/// What an entry takes in the buffer of writes, beside its key and its value.
const ENTRY_BYTES: usize = 100;

/// Maps keys to values, within numbered spaces.
pub(super) struct Disk {
    entries: Keyspace,
    /// The size at which the buffer of writes is flushed, and how full it is.
    buffer: (usize, Cell<usize>),
    _database: Database,
    dir: TempDir,
}

fn filed(space: u64, key: &[u8]) -> Vec<u8> {
    let mut filed = [&space.to_be_bytes(), &key[..key.len().min(LONGEST_KEY)]].concat();
    for salt in (0..2_u8).filter(|_| key.len() > LONGEST_KEY) {
        let mut hasher = DefaultHasher::new();
        (salt, key).hash(&mut hasher);
        filed.extend(hasher.finish().to_be_bytes());
    }
    filed
}

/// The end of a long key, and the value, from what is stored.
fn parts(stored: &[u8]) -> Result<(&[u8], &[u8])> {
    let split = stored
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
    split.ok_or_else(|| Error::corrupt("the state that was moved to disk is damaged"))
}

impl Disk {
    /// A store in a new folder in `parent`, with buffers of about `memory` bytes.
    pub(super) fn new(parent: &Path, memory: usize) -> Result<Self> {
        let failed = |e: &dyn std::fmt::Display| {
            Error::storage(format!("cannot move state to disk in {}: {e}", parent.display()))
        };
        std::fs::create_dir_all(parent).map_err(|e| failed(&e))?;
        let dir = TempDir::with_prefix_in("fluss-state-", parent).map_err(|e| failed(&e))?;
        let database = Database::builder(dir.path())
            .cache_size(memory as u64 / 2)
            .manual_journal_persist(true)
            .worker_threads(1)
            .open()
            .map_err(|e| failed(&e))?;
        let options = || {
            let options = KeyspaceCreateOptions::default().manual_journal_persist(true);
            // Each compaction rewrites the level below, so it waits for many flushes.
            let seldom = Leveled::default().with_l0_threshold(16);
            options.max_memtable_size(u64::MAX).compaction_strategy(Arc::new(seldom))
        };
        let entries = database.keyspace("state", options).map_err(|e| failed(&e))?;
        Ok(Self {
            entries,
            buffer: ((memory / 2).clamp(8 << 20, 64 << 20), Cell::new(0)),
            _database: database,
            dir,
        })
    }

    fn failed(&self, error: fjall::Error) -> Error {
        let cause = match error {
            fjall::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        Error::storage(format!("cannot keep state in {}: {cause}", self.dir.path().display()))
    }

    /// The store would leave the start of a new buffer to its worker, and fill the old one without
    /// limit while that is busy. Buffers that wait to be flushed do hold writes back.
    fn make_room(&self, bytes: usize) -> Result<()> {
        let (limit, filled) = &self.buffer;
        filled.set(filled.get() + bytes + ENTRY_BYTES);
        if filled.get() > *limit {
            filled.set(0);
            self.entries.rotate_memtable().map_err(|e| self.failed(e))?;
        }
        Ok(())
    }

    fn stored(key: &[u8], value: &[&[u8]]) -> Vec<u8> {
        let rest = key.get(LONGEST_KEY..).unwrap_or_default();
        let mut stored = [&(rest.len() as u32).to_le_bytes(), rest].concat();
        value.iter().for_each(|part| stored.extend_from_slice(part));
        stored
    }

    pub(super) fn get(&self, space: u64, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let stored = self.entries.get(filed(space, key)).map_err(|e| self.failed(e))?;
        stored.map(|stored| Ok(parts(&stored)?.1.to_vec())).transpose()
    }

    /// Stores the parts of `value` as one.
    pub(super) fn put(&self, space: u64, key: &[u8], value: &[&[u8]]) -> Result<()> {
        let (filed, stored) = (filed(space, key), Self::stored(key, value));
        self.make_room(filed.len() + stored.len())?;
        self.entries.insert(filed, stored).map_err(|e| self.failed(e))
    }

    pub(super) fn remove(&self, space: u64, key: &[u8]) -> Result<()> {
        self.make_room(key.len())?;
        self.entries.remove(filed(space, key)).map_err(|e| self.failed(e))
    }

    /// Shows `visit` the keys of `space` that are greater than `after`, in order and with their
    /// values, for as long as it returns true.
    pub(super) fn scan(
        &self,
        space: u64,
        after: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let start = after.map_or(&[][..], |after| &after[..after.len().min(LONGEST_KEY)]);
        let range = self.entries.range(filed(space, start)..filed(space + 1, &[]));
        let mut entries =
            range.map(|entry| entry.into_inner().map_err(|e| self.failed(e))).peekable();
        let mut offer = |key: &[u8], value: &[u8]| match after {
            Some(after) if key <= after => Ok(true),
            _ => visit(key, value),
        };
        while let Some((filed, stored)) = entries.next().transpose()? {
            let (rest, value) = parts(&stored)?;
            if rest.is_empty() {
                if offer(&filed[8..], value)? {
                    continue;
                }
                break;
            }
            // Long keys with one beginning are filed by their hashes, and have to be sorted here.
            let (beginning, mut alike) = (&filed[..8 + LONGEST_KEY], vec![stored.clone()]);
            while let Some(next) = entries
                .next_if(|next| next.as_ref().is_ok_and(|(key, _)| key.starts_with(beginning)))
            {
                alike.push(next?.1);
            }
            let mut alike = alike.iter().map(|stored| parts(stored)).collect::<Result<Vec<_>>>()?;
            alike.sort_unstable();
            for (rest, value) in alike {
                if !offer(&[&beginning[8..], rest].concat(), value)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}
