//! Walks one table in key order, stopping at the newest version of each key.

use std::cmp::Ordering;
use std::ops::Range;

use bytes::Bytes;

use super::block::{self, Entry, Unpacker, damaged, refused};
use super::table::{self, TAG, Table};
use crate::error::Result;
use crate::runtime::{self, Task};

const DELETE: u8 = 0;
const PUT: u8 = 1;
const SINGLE_DELETE: u8 = 7;

/// Where [`Cursor::advance`] stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Entry,
    /// Call [`Cursor::refill`], then advance again.
    NeedsRead,
    End,
}

pub(super) struct Cursor {
    table: Table,
    read_size: u64,
    places: Vec<Range<u64>>,
    /// The blocks of `read` that are yet to be unpacked, as positions in `places`.
    unread: Range<usize>,
    read: Bytes,
    read_start: u64,
    ahead: Option<ReadAhead>,
    block: Vec<u8>,
    /// The entries of `block` that are yet to be visited.
    rest: Range<usize>,
    entries_seen: u64,
    /// The current key, with its tag.
    key: Vec<u8>,
    tag: u64,
    value: Range<usize>,
}

struct ReadAhead {
    start: u64,
    blocks: Range<usize>,
    task: Task<Bytes>,
}

impl Cursor {
    /// Loads the index and starts the first read. The cursor stands before the first entry.
    pub(super) async fn open(table: Table, read_size: u64) -> Result<Box<Self>> {
        let places = table.data_blocks().await?;
        let mut cursor = Box::new(Self {
            table,
            read_size,
            places,
            unread: 0..0,
            read: Bytes::new(),
            read_start: 0,
            ahead: None,
            block: Vec::new(),
            rest: 0..0,
            entries_seen: 0,
            key: Vec::new(),
            tag: 0,
            value: 0..0,
        });
        cursor.read_ahead();
        Ok(cursor)
    }

    #[inline]
    pub(super) fn key(&self) -> &[u8] {
        self.key.split_last_chunk::<TAG>().map_or(&[], |(key, _)| key)
    }

    /// The current value, or `None` at a tombstone.
    #[inline]
    pub(super) fn value(&self) -> Option<&[u8]> {
        self.block.get(self.value.clone()).filter(|_| self.tag as u8 == PUT)
    }

    fn sequence(&self) -> u64 {
        self.table.global_sequence.unwrap_or(self.tag >> 8)
    }

    /// Moves to the next key.
    #[inline]
    pub(super) fn advance(&mut self, unpacker: &mut Unpacker) -> Result<Step> {
        loop {
            if self.rest.is_empty() {
                match self.next_block(unpacker) {
                    Ok(Step::Entry) => continue,
                    other => return other.map_err(|error| error.context(self.table.file.path())),
                }
            }
            let error = match (self.next_entry(), self.tag as u8) {
                (Some(true), PUT | DELETE | SINGLE_DELETE) => return Ok(Step::Entry),
                (Some(false), _) => continue,
                (Some(true), kind) => refused(format!("RocksDB entries of type {kind}")),
                (None, _) => damaged("an entry cannot be parsed"),
            };
            return Err(error.context(self.table.file.path()));
        }
    }

    /// Decodes an entry, and tells whether its key is new: older versions follow the newest.
    #[inline]
    fn next_entry(&mut self) -> Option<bool> {
        let mut input = self.block.get(self.rest.clone())?;
        let Entry { shared, suffix, value } = Entry::take(&mut input)?;
        let same_length = shared.checked_add(suffix.len())? == self.key.len();
        let old = self.key().get(shared..).unwrap_or_default();
        let repeated = same_length && old.iter().zip(suffix).all(|(old, new)| old == new);
        block::next_key(&mut self.key, shared, suffix)?;
        self.tag = u64::from_le_bytes(*self.key.last_chunk::<TAG>()?);
        self.rest.start = self.rest.end - input.len();
        self.value = self.rest.start - value.len()..self.rest.start;
        self.entries_seen += 1;
        Some(!repeated)
    }

    fn next_block(&mut self, unpacker: &mut Unpacker) -> Result<Step> {
        let Some(place) = self.unread.next().and_then(|block| self.places.get(block)) else {
            self.read = Bytes::new();
            let (seen, stated) = (self.entries_seen, self.table.entries);
            return match self.ahead {
                Some(_) => Ok(Step::NeedsRead),
                None if seen == stated => Ok(Step::End),
                None => Err(damaged(format!("it holds {seen} entries instead of {stated}"))),
            };
        };
        unpacker.unpack(table::within(&self.read, self.read_start, place)?, &mut self.block)?;
        let entries = block::entries(&self.block).ok_or_else(|| damaged("a block is malformed"))?;
        self.rest = 0..entries.len();
        Ok(Step::Entry)
    }

    /// Waits for the read in flight and starts the one after it. Cancelling this loses nothing.
    pub(super) async fn refill(&mut self) -> Result<()> {
        if let Some(ahead) = &mut self.ahead {
            self.read = (&mut ahead.task).await?;
            self.read_start = ahead.start;
            self.unread = ahead.blocks.clone();
            self.read_ahead();
        }
        Ok(())
    }

    fn read_ahead(&mut self) {
        let from = self.unread.end;
        let places = self.places.get(from..).unwrap_or_default();
        self.ahead = places.first().map(|first| {
            let start = first.start;
            let count = places.partition_point(|place| place.end - start <= self.read_size).max(1);
            let end = places.get(count - 1).unwrap_or(first).end;
            let file = self.table.file.clone();
            let task = runtime::spawn(async move { file.read(start..end).await });
            ReadAhead { start, blocks: from..from + count, task }
        });
    }
}

/// The greatest cursor is the one to read next: the lowest key, then the newest version.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        other.key().cmp(self.key()).then_with(|| self.sequence().cmp(&other.sequence()))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}
