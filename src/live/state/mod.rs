//! What operators remember: tables of bytes, which are journalled and go to disk when memory is short.
//!
//! ```text
//! operators ─▶ State ─┬─ tables in memory ─ evicted ─▶ scratch store (lost with the process)
//!                     └─ journal (synced before the checkpoint that names its length)
//! ```
//!
//! A key holds either one value, or a bag: distinct items in the order of their bytes, each with
//! its [`Counts`].

mod bag;
mod disk;
mod journal;
mod tables;
#[cfg(test)]
mod tests;

use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use fluss_core::error::Result;

pub(crate) use self::bag::{Bytes, Counts};
pub use self::journal::JournalEnd;
pub(crate) use self::journal::Seal;
use self::journal::{Change, Journal};
use self::tables::Tables;

/// The journal is rewritten when it is half again as long as the state, and this much more.
const JOURNAL_SLACK: u64 = 32 << 20;

/// One table of a dataflow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Table(u16);

/// The tables that a dataflow needs, each with whether its keys are kept in order.
#[derive(Debug, Default)]
pub(crate) struct Layout(Vec<bool>);

impl Layout {
    pub(crate) fn table(&mut self) -> Table {
        self.add(false)
    }

    pub(crate) fn ordered(&mut self) -> Table {
        self.add(true)
    }

    fn add(&mut self, is_ordered: bool) -> Table {
        self.0.push(is_ordered);
        Table((self.0.len() - 1) as u16)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

pub(crate) struct State {
    tables: Tables,
    journal: Option<Journal>,
}

impl State {
    /// An empty state that ends with the process. It spills into a new folder in `scratch`.
    pub(crate) fn new(
        layout: &Layout,
        pool: &Arc<dyn MemoryPool>,
        scratch: Option<PathBuf>,
    ) -> Self {
        Self { tables: Tables::new(&layout.0, pool, scratch), journal: None }
    }

    /// Loads the journal at `stem` up to `end`, or begins one, and notes every change in it.
    pub(crate) fn keep_in(&mut self, stem: &Path, end: Option<JournalEnd>) -> Result<()> {
        let apply = |table, key: &[u8], change: Change<'_>, time| {
            self.tables.now = time;
            self.tables.apply(table, key, change).map(drop)
        };
        self.journal = Some(Journal::open(stem, end, apply)?);
        Ok(())
    }

    /// Sets the time, in milliseconds since 1970, at which keys count as written from here on.
    pub(crate) fn set_time(&mut self, now: i64) {
        self.tables.now = now;
    }

    fn change(&mut self, table: Table, key: &[u8], change: Change<'_>) -> Result<Counts> {
        let (before, has_effect) = self.tables.apply(table.0, key, change)?;
        if let Some(journal) = self.journal.as_mut().filter(|_| has_effect) {
            journal.note(table.0, key, change, self.tables.now)?;
        }
        Ok(before)
    }

    pub(crate) fn get(&mut self, table: Table, key: &[u8]) -> Result<Option<&[u8]>> {
        self.tables.get(table.0, key)
    }

    pub(crate) fn put(&mut self, table: Table, key: &[u8], value: &[u8]) -> Result<()> {
        self.change(table, key, Change::Put(value)).map(drop)
    }

    /// The number under `key`, or 0.
    pub(crate) fn number(&mut self, table: Table, key: &[u8]) -> Result<i64> {
        let bytes = self.get(table, key)?.and_then(|bytes| bytes.try_into().ok());
        Ok(bytes.map_or(0, i64::from_le_bytes))
    }

    pub(crate) fn set_number(&mut self, table: Table, key: &[u8], number: i64) -> Result<()> {
        self.put(table, key, &number.to_le_bytes())
    }

    /// Removes the value or the whole bag.
    pub(crate) fn remove(&mut self, table: Table, key: &[u8]) -> Result<()> {
        self.change(table, key, Change::Remove).map(drop)
    }

    /// Adds to the weight of `item`, and returns its counts from before. A weight stops at zero,
    /// because the row that is retracted may have expired.
    pub(crate) fn add(
        &mut self,
        table: Table,
        key: &[u8],
        item: &[u8],
        weight: i64,
    ) -> Result<Counts> {
        self.change(table, key, Change::Add(item, weight))
    }

    /// Sets the note of `item`, if the bag holds it.
    pub(crate) fn annotate(
        &mut self,
        table: Table,
        key: &[u8],
        item: &[u8],
        note: i64,
    ) -> Result<()> {
        self.change(table, key, Change::Annotate(item, note)).map(drop)
    }

    /// Shows `visit` the bag's items in order, from the first that is greater than `after`, for as
    /// long as it returns true.
    pub(crate) fn scan(
        &mut self,
        table: Table,
        key: &[u8],
        after: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], Counts) -> bool,
    ) -> Result<()> {
        self.tables.scan(table.0, key, after, &mut visit)
    }

    /// The first key of an ordered table that is within `from`.
    pub(crate) fn first_key(&self, table: Table, from: Bound<&[u8]>) -> Option<Bytes> {
        self.tables.first_key(table.0, from)
    }

    /// Removes from all of `tables` the keys that the first has had no write for since `time`.
    pub(crate) fn expire(&mut self, tables: &[Table], time: i64) -> Result<()> {
        let Some(first) = tables.first() else { return Ok(()) };
        for key in self.tables.written_before(first.0, time)? {
            tables.iter().try_for_each(|table| self.remove(*table, &key))?;
        }
        Ok(())
    }

    /// The size of what the tables numbered `range` hold, in memory and on disk together.
    pub(crate) fn size(&self, range: std::ops::Range<usize>) -> u64 {
        self.tables.size(range)
    }

    /// How often keys were moved to disk.
    #[cfg(test)]
    pub(crate) fn spills(&self) -> u64 {
        self.tables.spills
    }

    /// Writes out all changes so far, for a checkpoint.
    pub(crate) fn seal(&mut self) -> Result<Option<Seal>> {
        let Some(journal) = &mut self.journal else { return Ok(None) };
        let size = self.tables.size(0..usize::MAX);
        if journal.len() > size + size / 2 + JOURNAL_SLACK {
            journal.begin_anew()?;
            self.tables
                .describe(|table, key, change, time| journal.note(table, key, change, time))?;
        }
        journal.seal().map(Some)
    }
}
