//! The live entries of a KV snapshot, merged straight from its RocksDB table files.
//!
//! The files alone are enough. Fluss writes with RocksDB's log turned off and a checkpoint
//! flushes first, so no row is anywhere else. The manifest's levels add nothing either: the
//! version of a key with the highest sequence number is the newest, because a compaction zeroes
//! a sequence number only when no older version of the key is left in any file.

mod block;
mod cursor;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BinaryHeap;

use futures::{StreamExt, TryStreamExt, stream};

use self::block::{Unpacker, refused};
use self::cursor::{Cursor, Step};
use self::table::Table;
use crate::error::{Error, Result};
use crate::fluss::storage::RemoteFile;
use crate::runtime::{self, Task};

const CONCURRENT_OPENS: usize = 8;
/// The bytes of reads, in hand and in flight, that the open files share.
const READ_BUDGET: u64 = 12 << 20;
const SMALLEST_READ: u64 = 64 << 10;
const LARGEST_READ: u64 = 2 << 20;
const ZSTD_CONTEXT: u64 = 256 << 10;

/// The live entries of a snapshot in key order: newest version of each key, tombstones dropped.
///
/// A file is opened shortly before the merge reaches its first key, and dropped after its last.
pub(crate) struct SnapshotEntries {
    /// Files not yet opened, the one with the lowest first key last.
    waiting: Vec<Table>,
    /// The next file to join the merge, with its first key.
    opening: Option<(Vec<u8>, Task<Box<Cursor>>)>,
    /// Cursors that stand on an entry.
    ready: BinaryHeap<Box<Cursor>>,
    /// A cursor whose next key is unknown until a read arrives.
    stalled: Option<Box<Cursor>>,
    /// The last key that several files held. Its newest version has been dealt with.
    settled: Option<Vec<u8>>,
    unpacker: Unpacker,
    failure: Option<Error>,
    read_size: u64,
    memory: usize,
}

impl SnapshotEntries {
    /// Opens the `.sst` files of one snapshot, given in any order.
    pub(crate) async fn open(files: Vec<RemoteFile>) -> Result<Self> {
        let opens: Vec<_> = files.into_iter().map(Table::open).collect();
        let tables: Vec<Option<Table>> =
            stream::iter(opens).buffered(CONCURRENT_OPENS).try_collect().await?;
        Self::new(tables.into_iter().flatten().collect())
    }

    fn new(mut tables: Vec<Table>) -> Result<Self> {
        tables.sort_by(|a, b| a.first_key.cmp(&b.first_key));
        // One more than the files that overlap, for the one that is opened ahead.
        let open_files = deepest_overlap(&tables)? + 1;
        let read_size = (READ_BUDGET / 2 / open_files as u64).clamp(SMALLEST_READ, LARGEST_READ);
        let cost = |table: &Table| {
            let reads = read_size.max(table.largest_block).saturating_mul(2);
            reads.min(table.file.len()).saturating_add(table.working_memory)
        };
        let mut costs: Vec<u64> = tables.iter().map(cost).collect();
        costs.sort_unstable();
        let memory =
            costs.into_iter().rev().take(open_files).fold(ZSTD_CONTEXT, u64::saturating_add);
        tables.reverse();
        Ok(Self {
            waiting: tables,
            opening: None,
            ready: BinaryHeap::new(),
            stalled: None,
            settled: None,
            unpacker: Unpacker::default(),
            failure: None,
            read_size,
            memory: usize::try_from(memory).unwrap_or(usize::MAX),
        })
    }

    /// The bytes to reserve for as long as this is read.
    pub(crate) fn memory(&self) -> usize {
        self.memory
    }

    /// Hands the next entries to `visit(key, value)` and returns how many, or 0 at the end.
    ///
    /// It hands over at most `limit`, and fewer rather than wait for a read with some in hand.
    /// Cancelling it loses nothing. After an error, every call repeats that error.
    pub(crate) async fn next<F: FnMut(&[u8], &[u8]) -> Result<()> + Send>(
        &mut self,
        limit: usize,
        visit: &mut F,
    ) -> Result<usize> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let outcome = self.fill(limit.max(1), visit).await;
        self.failure = outcome.as_ref().err().cloned();
        outcome
    }

    async fn fill<F: FnMut(&[u8], &[u8]) -> Result<()> + Send>(
        &mut self,
        limit: usize,
        visit: &mut F,
    ) -> Result<usize> {
        loop {
            let count = self.merge(limit, visit)?;
            if count > 0 {
                return Ok(count);
            }
            if let Some(cursor) = &mut self.stalled {
                cursor.refill().await?;
                let step = cursor.advance(&mut self.unpacker)?;
                if let Some(cursor) = self.stalled.take() {
                    self.put_back(cursor, step);
                }
            } else if let Some((_, task)) = &mut self.opening {
                self.stalled = Some(task.await?);
                self.open_ahead();
            } else if self.waiting.is_empty() {
                return Ok(0);
            } else {
                self.open_ahead();
            }
        }
    }

    /// Merges until the limit, the end, or the need for a read or another file.
    fn merge(
        &mut self,
        limit: usize,
        visit: &mut impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<usize> {
        let mut count = 0;
        while count < limit && self.stalled.is_none() {
            let Some(mut cursor) = self.ready.pop() else {
                break;
            };
            let unopened = self.opening.as_ref().map(|(key, _)| key.as_slice());
            if unopened.is_some_and(|key| key <= cursor.key()) {
                self.ready.push(cursor);
                break;
            }
            let rival = self.ready.peek().map(|rival| rival.key());
            let mut shadowed = self.settled.as_deref() == Some(cursor.key());
            if !shadowed && rival == Some(cursor.key()) {
                cursor.key().clone_into(self.settled.get_or_insert_default());
            }
            // Below this key no other file has a say.
            let bound = rival.into_iter().chain(unopened).min();
            let step = loop {
                if !shadowed && let Some(value) = cursor.value() {
                    visit(cursor.key(), value)?;
                    count += 1;
                }
                shadowed = false;
                let step = cursor.advance(&mut self.unpacker)?;
                if step != Step::Entry
                    || count == limit
                    || bound.is_some_and(|bound| cursor.key() >= bound)
                {
                    break step;
                }
            };
            self.put_back(cursor, step);
        }
        Ok(count)
    }

    fn put_back(&mut self, cursor: Box<Cursor>, step: Step) {
        match step {
            Step::Entry => self.ready.push(cursor),
            Step::NeedsRead => self.stalled = Some(cursor),
            Step::End => {}
        }
    }

    fn open_ahead(&mut self) {
        let read_size = self.read_size;
        self.opening = self.waiting.pop().map(|mut table| {
            let first_key = std::mem::take(&mut table.first_key);
            (first_key, runtime::spawn(Cursor::open(table, read_size)))
        });
    }
}

/// The most files that span any one key. `tables` are in order of their first keys.
fn deepest_overlap(tables: &[Table]) -> Result<usize> {
    let mut spanning: Vec<&Table> = Vec::new();
    let mut deepest = 0;
    for table in tables {
        spanning.retain(|earlier| earlier.last_key >= table.first_key);
        spanning.push(table);
        deepest = deepest.max(spanning.len());
        if spanning.len() > 1
            && let Some(table) = spanning.iter().find(|table| table.global_sequence == Some(0))
        {
            let error = refused("a sequence number that only RocksDB's manifest may hold");
            return Err(error.context(table.file.path()));
        }
    }
    Ok(deepest)
}
