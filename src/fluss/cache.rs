//! Decoded columns of ranges already read, and their minimum and maximum.
//!
//! A log never changes behind its end, so what was read once stays true, with three exceptions,
//! none of which can serve a stale row:
//!
//! - A re-created table has another id and creation time, which are part of the key.
//! - Retention moves the log's start, and every scan asks the server for its range first.
//! - A server cuts its log back only when it restarts. That breaks the connections to it and so
//!   changes their epoch, which is part of the key.
//!
//! Each connection has its own cache, so users with different rights never share cached rows.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, StringArray, downcast_primitive,
};
use arrow::compute::{max, max_string, min, min_string};
use arrow::datatypes::DataType;
use fluss_core::source::{Bounds, Memory};
use parking_lot::Mutex;

use crate::meta::Bucket;

/// What is charged for an entry and its bounds, besides its values.
const ENTRY_BYTES: usize = 512;

/// A sequence of rows that never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) epoch: u64,
    pub(crate) created: i64,
    pub(crate) bucket: Bucket,
    pub(crate) sequence: Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Sequence {
    /// A log table's rows, numbered by their offsets. All others are numbered from 0.
    Log,
    /// The current rows of a snapshot and a range of the log.
    Current { snapshot: Option<i64>, log: (i64, i64) },
    /// One of `of` shares of a lake's snapshot.
    Lake { snapshot: i64, of: i32 },
    /// The numbers of the rows in such a share that a range of the log hides.
    Hidden { snapshot: i64, of: i32, log: (i64, i64) },
}

#[derive(Debug)]
pub(crate) struct Cache {
    capacity: usize,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    columns: HashMap<(Key, usize), Column>,
    /// The columns that hold values, and the columns with only bounds, each by time of last use.
    by_age: [BTreeMap<u64, (Key, usize)>; 2],
    bytes: usize,
    clock: u64,
}

#[derive(Debug, Default)]
struct Column {
    /// By first row.
    pieces: BTreeMap<i64, Piece>,
    value_bytes: usize,
    used: u64,
    /// The number of rows in the sequence, once a scan has reached its end.
    length: Option<i64>,
}

/// What is known of one column in a range of rows that ends at `end`.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) end: i64,
    pub(crate) values: Option<ArrayRef>,
    pub(crate) bounds: Option<Bounds>,
}

/// One scan's access to the cache.
#[derive(Debug, Clone)]
pub(crate) struct Visit {
    cache: Arc<Cache>,
    memory: Arc<dyn Memory>,
    began: u64,
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, state: Mutex::default() })
    }

    /// `None` if the cache is turned off.
    pub(crate) fn visit(self: &Arc<Self>, memory: &Arc<dyn Memory>) -> Option<Visit> {
        let began = self.state.lock().clock;
        (self.capacity > 0).then(|| Visit {
            cache: Arc::clone(self),
            memory: Arc::clone(memory),
            began,
        })
    }
}

impl State {
    fn touch(&mut self, key: (Key, usize), change: impl FnOnce(&mut Column)) {
        self.clock += 1;
        let column = self.columns.entry(key).or_default();
        self.by_age[usize::from(column.value_bytes == 0)].remove(&column.used);
        self.bytes -= column.bytes();
        change(column);
        column.used = self.clock;
        self.bytes += column.bytes();
        self.by_age[usize::from(column.value_bytes == 0)].insert(column.used, key);
    }

    /// Evicts columns last used no later than `before`, until the cache is within `limit`. Values
    /// go first, because bounds can save as many fetches in a thousandth of the space.
    fn shrink_to(&mut self, limit: usize, before: u64) -> bool {
        for bounds_only in [0, 1] {
            while self.bytes > limit
                && let Some(oldest) =
                    self.by_age[bounds_only].first_entry().filter(|entry| *entry.key() <= before)
            {
                let (used, key) = oldest.remove_entry();
                let Some(mut column) = self.columns.remove(&key) else { continue };
                self.bytes -= column.bytes();
                column.value_bytes = 0;
                column.pieces.retain(|_, piece| {
                    piece.values = None;
                    piece.bounds.is_some()
                });
                if bounds_only == 0 && !column.pieces.is_empty() {
                    self.bytes += column.bytes();
                    self.by_age[1].insert(used, key);
                    self.columns.insert(key, column);
                }
            }
        }
        self.bytes <= limit
    }
}

impl Column {
    fn bytes(&self) -> usize {
        self.value_bytes + self.pieces.len() * ENTRY_BYTES
    }

    /// Puts `piece` in place of whatever overlaps it.
    fn insert(&mut self, start: i64, piece: Piece) {
        while let Some((&at, _)) =
            self.pieces.range(..piece.end).next_back().filter(|(_, old)| old.end > start)
        {
            self.value_bytes -= self.pieces.remove(&at).map_or(0, |old| old.value_bytes());
        }
        self.value_bytes += piece.value_bytes();
        self.pieces.insert(start, piece);
    }
}

impl Piece {
    fn value_bytes(&self) -> usize {
        self.values.as_ref().map_or(0, |values| values.get_array_memory_size())
    }
}

impl Visit {
    /// The cache keeps to half of what the pool has free, and is not charged to it, so it never
    /// makes a query spill or fail.
    fn limit(&self) -> usize {
        let free = self
            .memory
            .limit()
            .map_or(usize::MAX, |limit| limit.saturating_sub(self.memory.used()));
        self.cache.capacity.min(free / 2)
    }

    /// What is known of each of `columns` from row `at` on, and the sequence's length if known.
    pub(crate) fn get(
        &self,
        key: Key,
        columns: &[usize],
        at: i64,
    ) -> (Vec<Option<Piece>>, Option<i64>) {
        let limit = self.limit();
        let mut state = self.cache.state.lock();
        state.shrink_to(limit, u64::MAX);
        let mut length = None;
        let mut find = |index: &usize| {
            let column = state.columns.get(&(key, *index))?;
            length = length.or(column.length);
            let (start, piece) =
                column.pieces.range(..=at).next_back().filter(|(_, piece)| piece.end > at)?;
            let values = piece.values.as_ref().map(|values| match (at - start) as usize {
                0 => Arc::clone(values),
                skip => values.slice(skip, values.len() - skip),
            });
            let piece = Piece { values, ..piece.clone() };
            state.touch((key, *index), |_| {});
            Some(piece)
        };
        (columns.iter().map(&mut find).collect(), length)
    }

    /// Offers the values of one column. `tested` says that a predicate reads it.
    ///
    /// Only columns last used before this scan are evicted, so that a table larger than the cache
    /// keeps its first part cached instead of evicting itself.
    pub(crate) fn put(
        &self,
        key: Key,
        column: usize,
        rows: Range<i64>,
        values: &ArrayRef,
        tested: bool,
    ) {
        if rows.is_empty() || rows.end - rows.start != values.len() as i64 {
            return;
        }
        let limit = self.limit();
        // A sliver is left for bounds, which values would otherwise crowd out.
        let room = (limit - limit / 32).checked_sub(values.get_array_memory_size() + ENTRY_BYTES);
        let admitted = room.is_some_and(|room| self.cache.state.lock().shrink_to(room, self.began));
        let wanted = tested && (!admitted || values.data_type().is_primitive());
        let bounds = wanted.then(|| bounds_of(values)).flatten();
        let mut state = self.cache.state.lock();
        if admitted || (bounds.is_some() && state.bytes + ENTRY_BYTES <= limit) {
            let piece =
                Piece { end: rows.end, values: admitted.then(|| Arc::clone(values)), bounds };
            state.touch((key, column), |column| column.insert(rows.start, piece));
        }
    }

    /// Notes that the sequence has `length` rows.
    pub(crate) fn finish(&self, key: Key, columns: &[usize], length: i64) {
        let mut state = self.cache.state.lock();
        for index in columns {
            if let Some(column) = state.columns.get_mut(&(key, *index)) {
                column.length = Some(length);
            }
        }
    }
}

fn bounds_of(values: &ArrayRef) -> Option<Bounds> {
    /// Longer strings would not fit in [`ENTRY_BYTES`].
    const MAX_STRING: usize = 64;

    fn primitive<T: ArrowPrimitiveType>(values: &ArrayRef) -> Option<Bounds> {
        let array = values.as_primitive_opt::<T>()?;
        let one = |value| {
            Arc::new(
                PrimitiveArray::<T>::from_value(value, 1)
                    .with_data_type(values.data_type().clone()),
            )
        };
        Some(Bounds { min: one(min(array)?), max: one(max(array)?) })
    }
    macro_rules! primitive {
        ($t:ty) => {
            primitive::<$t>(values)
        };
    }
    // Floats get no bounds, because NaN and the two zeros make their order unreliable.
    if values.data_type().is_floating() {
        return None;
    }
    downcast_primitive! {
        values.data_type() => (primitive),
        DataType::Utf8 => {
            let one = |text: &str| (text.len() <= MAX_STRING).then(|| Arc::new(StringArray::from(vec![text])) as ArrayRef);
            let strings = values.as_string_opt::<i32>()?;
            Some(Bounds { min: one(min_string(strings)?)?, max: one(max_string(strings)?)? })
        }
        _ => None,
    }
}
