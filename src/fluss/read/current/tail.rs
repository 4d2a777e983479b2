//! The log after a snapshot, reduced to the last change of each key. A tail that is taken back is
//! reduced to the first.
//!
//! Only keys are held, never rows. If even the keys exceed the memory allowed, they are taken in
//! classes by their hash, one pass over the log for each class.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{Permit, RowKind, SplitId};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::fetchers::Fetchers;
use super::sieve::Sieve;
use crate::format::row::KeyFormat;
use crate::format::sst::{Key, KeyPlace};
use crate::meta::TableInfo;
use crate::read::log::{Expiry, Fetcher, LogStream};
use crate::read::position::{BucketEnd, BucketPosition, Merge};
use crate::read::values::sorted;

/// What a bucket takes from the budget until its real need is known, so that few open at once.
const OPENING_BYTES: usize = 8 << 20;
/// The most passes over the tail that are tried before giving up.
const MOST_CLASSES: u64 = 256;

/// One of `of` disjoint parts of all keys. `of` is a power of two.
#[derive(Debug, Clone, Copy)]
struct Class {
    index: u64,
    of: u64,
}

/// The passes over a tail, each of which finds the changed keys of one class.
pub(crate) struct Reduction {
    pub(crate) changed: Changed,
    /// A bit for each offset of the tail, which is set if that record is its key's current row.
    pub(crate) live: BooleanBufferBuilder,
    pub(crate) permit: Permit,
    /// The next class.
    class: Class,
}

impl Reduction {
    pub(crate) async fn new(fetchers: &Fetchers) -> Result<Self> {
        let permit = fetchers.budget.acquire(OPENING_BYTES.min(fetchers.budget.limit())).await?;
        let (changed, live) = (Changed::default(), BooleanBufferBuilder::new(0));
        Ok(Self { changed, live, permit, class: Class { index: 0, of: 1 } })
    }

    /// Prepares for [`Changed::among`] to be asked about many rows.
    pub(crate) fn with_sieve(mut self, fetchers: &Fetchers, merge: Merge) -> Self {
        let records = merge.log_to.abs_diff(merge.log_from);
        self.changed.sieve = Some(Sieve::new(records, fetchers.budget.limit() / 8));
        self
    }

    /// Whether `changed` holds all keys of the tail at once.
    pub(crate) fn is_whole(&self) -> bool {
        self.class.of == 1
    }

    /// Puts the keys of the next class in `changed`. False after the last class. If a class does not
    /// fit in memory it starts over with smaller classes, so a key may come twice.
    pub(crate) async fn next(
        &mut self,
        fetchers: &Fetchers,
        id: &Arc<SplitId>,
        merge: Merge,
    ) -> Result<bool> {
        let Self { changed, live, permit, class } = self;
        let allowed = fetchers.scan.memory.limit().map_or(usize::MAX, |pool| pool / 4);
        while class.index < class.of {
            changed.clear();
            let fits = |bytes: usize| {
                bytes <= allowed && permit.resize(bytes.max(OPENING_BYTES.min(allowed / 2))).is_ok()
            };
            if changed.read(&fetchers.keys, id, merge, *class, live, fits).await? {
                class.index += 1;
                return Ok(true);
            }
            if class.of == MOST_CLASSES {
                let message = "the memory pool is too small for the keys of the log since the last \
                               snapshot. Give it more memory.";
                return Err(Error::new(ErrorKind::ResourcesExhausted, message));
            }
            (*class, *live) = (Class { index: 0, of: class.of * 4 }, BooleanBufferBuilder::new(0));
        }
        Ok(false)
    }
}

/// The keys of one class that the tail changes.
#[derive(Default)]
pub(crate) struct Changed {
    hasher: DefaultHashBuilder,
    entries: HashTable<Entry>,
    /// The long keys, one after the other.
    keys: Vec<u8>,
    /// Has at least these keys, if whole columns of keys are to be looked up.
    sieve: Option<Sieve>,
}

struct Entry {
    key: Stored,
    /// The last change of the key, counted from the tail's start.
    last: usize,
}

/// Most keys are short, and lie in their entry, which spares a look-up a second miss of the CPU's cache.
enum Stored {
    /// A length, and the bytes.
    Short(u8, [u8; 14]),
    /// A length, and where the bytes start in [`Changed::keys`].
    Long(u32, usize),
}

impl Stored {
    #[inline]
    fn short(key: &[u8]) -> Option<Self> {
        let mut bytes = [0; 14];
        bytes.get_mut(..key.len())?.copy_from_slice(key);
        Some(Self::Short(key.len() as u8, bytes))
    }

    #[inline]
    fn get<'a>(&'a self, long: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Short(len, bytes) => &bytes[..usize::from(*len)],
            Self::Long(len, start) => &long[*start..][..*len as usize],
        }
    }
}

impl Changed {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A bit for each row of the stored key's columns, which is set if the tail changes that key. With
    /// `only`, no other rows are looked up.
    pub(crate) fn among(
        &self,
        table: &TableInfo,
        key: &[ArrayRef],
        only: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        let len = key.first().map_or(0, |column| column.len());
        let take = |rows: &[u32]| {
            arrow::compute::take_arrays(key, &UInt32Array::from(rows.to_vec()), None)
        };
        let rows: Vec<u32> = match (&self.sieve, only) {
            (None, None) => (0..len as u32).collect(),
            (None, Some(only)) => only.set_indices_u32().collect(),
            (Some(sieve), None) => sieve.may_have(key),
            (Some(sieve), Some(only)) => {
                let rows: Vec<_> = only.set_indices_u32().collect();
                sieve.may_have(&take(&rows)?).into_iter().map(|at| rows[at as usize]).collect()
            }
        };
        let keys = table.encode_key(KeyFormat::Compacted, &table.stored_key(), &take(&rows)?)?;
        // With the hashes at hand, the CPU waits for several entries at once.
        let hashes: Vec<_> =
            (0..rows.len()).map(|at| self.hasher.hash_one(keys.value(at))).collect();
        let mut changed = BooleanBufferBuilder::new(len);
        changed.append_n(len, false);
        for (at, (row, hash)) in rows.into_iter().zip(hashes).enumerate() {
            let entry =
                self.entries.find(hash, |entry| entry.key.get(&self.keys) == keys.value(at));
            changed.set_bit(row as usize, entry.is_some());
        }
        Ok(changed.finish())
    }

    pub(crate) fn bytes(&self) -> usize {
        // The last term is the room that sorting the keys takes.
        self.entries.allocation_size()
            + self.keys.capacity()
            + self.sieve.as_ref().map_or(0, Sieve::bytes)
            + self.entries.len() * (size_of::<KeyPlace>() + 8)
    }

    pub(crate) fn into_sorted(self) -> SortedKeys {
        let Self { entries, mut keys, .. } = self;
        let place = |entry: Entry| {
            let (start, len) = match entry.key {
                Stored::Short(len, bytes) => {
                    keys.extend_from_slice(&bytes[..len.into()]);
                    (keys.len() - usize::from(len), len.into())
                }
                Stored::Long(len, start) => (start, len as usize),
            };
            KeyPlace::new(&keys, start, start + len)
        };
        let mut places: Vec<_> = entries.into_iter().map(place).collect();
        places.sort_unstable_by(|a, b| b.key(&keys).cmp(&a.key(&keys)));
        SortedKeys { places, keys }
    }

    /// Forgets the keys. The hash function stays, and with it the classes.
    fn clear(&mut self) {
        (self.entries, self.keys) = Default::default();
    }

    /// Reads the keys of `class` from the tail of `merge`, and sets in `live` the bit of each
    /// record that is its key's current row. False if `fits` refuses the memory for that.
    async fn read(
        &mut self,
        keys: &Arc<Fetcher>,
        id: &Arc<SplitId>,
        merge: Merge,
        class: Class,
        live: &mut BooleanBufferBuilder,
        mut fits: impl FnMut(usize) -> bool,
    ) -> Result<bool> {
        let table = keys.table();
        let key = table.stored_key();
        let columns = sorted(&key);
        let (mut log, first, rewinds) =
            (stream(keys, id, merge), merge.offsets().start, merge.rewinds());
        while let Some(run) = log.next(|_| true).await? {
            let records = run.records(&columns)?;
            let arrays =
                key.iter().map(|&column| records.column(column)).collect::<Result<Vec<_>>>()?;
            let encoded = table.encode_key(KeyFormat::Compacted, &key, &arrays)?;
            self.sieve.iter_mut().for_each(|sieve| sieve.add(&arrays));
            let kinds = records.kinds()?;
            let length = (run.offsets.end - first) as usize;
            live.append_n(length.saturating_sub(live.len()), false);
            for (row, offset) in records.offsets().into_iter().enumerate() {
                // A -U record can be skipped, because the +U record after it has the same key.
                let pair = kinds.as_ref().and_then(|kinds| kinds.get(row..row + 2));
                if !rewinds && pair == Some(&[RowKind::UpdateBefore, RowKind::UpdateAfter]) {
                    continue;
                }
                let at = (offset - first) as usize;
                let key = encoded.value(row);
                let hash = self.hasher.hash_one(key);
                // Classes use the middle bits, because the hash table uses both ends.
                if (hash >> 32) & (class.of - 1) != class.index {
                    continue;
                }
                let kind = kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row]);
                match (self.insert(hash, key, at), rewinds) {
                    (earlier, false) => {
                        earlier.into_iter().for_each(|earlier| live.set_bit(earlier, false));
                        live.set_bit(at, kind.adds());
                    }
                    (None, true) if kind == RowKind::UpdateAfter => {
                        return Err(Error::corrupt(format!(
                            "the update at offset {offset} cannot be taken back, as the log lacks \
                             the row that it replaced"
                        )));
                    }
                    (None, true) => live.set_bit(at, !kind.adds()),
                    (Some(_), true) => {}
                }
            }
            if !fits(self.bytes() + live.len() / 8) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Notes a change of `key`, and gives the place of the key's previous change.
    fn insert(&mut self, hash: u64, key: &[u8], at: usize) -> Option<usize> {
        let Self { hasher, entries, keys, .. } = self;
        if let Some(entry) = entries.find_mut(hash, |entry| entry.key.get(keys) == key) {
            return Some(std::mem::replace(&mut entry.last, at));
        }
        let key = Stored::short(key).unwrap_or_else(|| {
            keys.extend_from_slice(key);
            // The keys of a batch are less than 2 GiB together.
            Stored::Long(key.len() as u32, keys.len() - key.len())
        });
        entries.insert_unique(hash, Entry { key, last: at }, |entry| {
            hasher.hash_one(entry.key.get(keys))
        });
        None
    }
}

/// The tail's keys, to compare with a snapshot's keys as they come in ascending order.
pub(crate) struct SortedKeys {
    /// The keys not yet passed, the lowest last.
    places: Vec<KeyPlace>,
    keys: Vec<u8>,
}

impl SortedKeys {
    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.places.as_slice()) + self.keys.capacity()
    }

    /// Forgets the keys up to `key`, and tells whether it was among them.
    #[inline]
    pub(crate) fn pass(&mut self, key: Key<'_>) -> bool {
        while let Some(lowest) = self.places.pop_if(|lowest| lowest.key(&self.keys) <= key) {
            if lowest.key(&self.keys) == key {
                return true;
            }
        }
        false
    }
}

/// Whether the log holds each row that a change replaces.
pub(crate) fn can_rewind(table: &TableInfo) -> bool {
    !(table.has_changes() && table.definition.has_property("table.changelog.image", "wal"))
}

/// Whether the tail holds nothing but `+I` records, each of which brings a key that was absent.
pub(crate) async fn only_inserts(
    keys: &Arc<Fetcher>,
    id: &Arc<SplitId>,
    merge: Merge,
) -> Result<bool> {
    let mut log = stream(keys, id, merge);
    while let Some(run) = log.next(|_| true).await? {
        if run.records(&[])?.kinds()?.is_some() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Reads the tail. Expired offsets fail it, because skipping any would give wrong rows.
pub(crate) fn stream(fetcher: &Arc<Fetcher>, id: &Arc<SplitId>, merge: Merge) -> LogStream {
    let Range { start, end } = merge.offsets();
    LogStream::new(fetcher, id, BucketPosition::Offset(start), BucketEnd::Offset(end), Expiry::Fail)
}
