//! Rows that are dead because a newer file has their key.
//!
//! The files are visited from the newest to the oldest, with a set of the keys seen so far. A key
//! joins the set only if an older file's bounds allow for it, so keys that ascend with time cost
//! nothing. If the set outgrows its memory it gives up half of the hash values, for a later pass.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::row::{RowConverter, SortField};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::storage::Storage;
use hashbrown::{DefaultHashBuilder, HashTable};
use roaring::RoaringTreemap;

use super::batches::Batches;
use super::file::{Column, File};
use crate::contract::Resources;

/// A generous size of one key in the set.
const KEY_BYTES: u64 = 96;

/// A file whose keys delete the rows of older files.
#[derive(Clone)]
pub(crate) struct Shadow {
    pub(crate) file: Arc<File>,
    pub(crate) key: Arc<[Column]>,
}

/// Adds to `dead` the rows of each of `files` that `shadows` delete.
pub(super) async fn mark(
    storage: &Storage,
    resources: &Resources,
    shadows: &[Shadow],
    files: &[Arc<File>],
    dead: &mut [RoaringTreemap],
) -> Result<()> {
    let mut keys: Vec<&[Column]> = Vec::new();
    for shadow in shadows {
        if !keys.contains(&&*shadow.key) {
            keys.push(&shadow.key);
        }
    }
    for key in keys {
        let casting = shadows.iter().filter(|shadow| *shadow.key == *key);
        let steps = steps(key, casting.map(|shadow| &shadow.file).collect(), files)?;
        if !steps.is_empty() {
            walk(storage, resources, key, &steps, dead).await?;
        }
    }
    Ok(())
}

/// Limits of encoded keys. They come from the first column, with whose encoding a key begins.
#[derive(Debug, Clone)]
struct Span {
    min: Vec<u8>,
    max: Vec<u8>,
}

impl Span {
    fn of(file: &File, first: &Column, encoder: &RowConverter) -> Result<Self> {
        // Bounds leave out NULL.
        let (min, mut max) = match file.bounds(first).filter(|_| !first.field.is_nullable()) {
            Some(bounds) => {
                let encode =
                    |bound| encoder.convert_columns(&[bound]).map(|k| k.row(0).data().into());
                (encode(bounds.min)?, encode(bounds.max)?)
            }
            None => (Vec::new(), Vec::new()),
        };
        // No column's encoding begins with this byte.
        max.push(u8::MAX);
        Ok(Self { min, max })
    }

    fn contains(&self, key: &[u8]) -> bool {
        *self.min <= *key && *key <= *self.max
    }

    fn meet(&self, other: &Self) -> Option<Self> {
        let (min, max) = ((&self.min).max(&other.min), (&self.max).min(&other.max));
        (min <= max).then(|| Self { min: min.clone(), max: max.clone() })
    }

    fn join(self, other: Option<Self>) -> Self {
        let Some(other) = other else { return self };
        Self { min: self.min.min(other.min), max: self.max.max(other.max) }
    }
}

/// A file to visit, and the keys of it that matter.
struct Step {
    file: Arc<File>,
    span: Span,
    /// The index of a data file whose rows are looked up. Otherwise the keys join the set.
    looked_up: Option<usize>,
}

/// The visits that can find a dead row, the newest first.
fn steps(key: &[Column], shadows: Vec<&Arc<File>>, files: &[Arc<File>]) -> Result<Vec<Step>> {
    let first = key.first().ok_or_else(|| Error::corrupt("a file deletes by no column"))?;
    let encoder = encoder(&key[..1])?;
    let data = files.iter().enumerate().map(|(index, file)| (file, Some(index)));
    let step = |(file, looked_up): (&Arc<File>, _)| {
        Ok(Step { span: Span::of(file, first, &encoder)?, file: Arc::clone(file), looked_up })
    };
    let all = data.chain(shadows.into_iter().map(|file| (file, None)));
    let mut steps = all.map(step).collect::<Result<Vec<_>>>()?;
    // Keys do not delete rows of their own sequence, so those rows are looked up first.
    steps.sort_by_key(|step| Reverse((step.file.sequence, step.looked_up.is_some())));
    // First the shadows are cut down to the older data, and then the data to the newer shadows.
    for cuts_data in [false, true] {
        steps.reverse();
        let mut passed: Option<Span> = None;
        steps.retain_mut(|step| {
            if step.looked_up.is_some() != cuts_data {
                passed = Some(step.span.clone().join(passed.take()));
                return true;
            }
            let common = passed.as_ref().and_then(|passed| passed.meet(&step.span));
            common.map(|common| step.span = common).is_some()
        });
    }
    Ok(steps)
}

fn encoder(key: &[Column]) -> Result<RowConverter> {
    let fields = key.iter().map(|column| SortField::new(column.field.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?)
}

async fn walk(
    storage: &Storage,
    resources: &Resources,
    key: &[Column],
    steps: &[Step],
    dead: &mut [RoaringTreemap],
) -> Result<()> {
    let most_keys = steps.iter().filter(|step| step.looked_up.is_none()).map(|step| step.file.rows);
    let wanted = most_keys.fold(0, u64::saturating_add).saturating_mul(KEY_BYTES).max(1 << 20);
    // Half of the budget, so that two buckets are worked on at once.
    let room = usize::try_from(wanted).unwrap_or(usize::MAX).min(resources.keys.limit() / 2);
    let permit = resources.keys.acquire(room).await?;
    let encoder = encoder(key)?;
    let mut keys = Keys::new(room);
    loop {
        let files = steps.iter().map(|step| Arc::clone(&step.file));
        let mut batches = Batches::new(storage, resources, files.collect::<Vec<_>>(), key);
        while let Some(batch) = batches.next().await? {
            permit.touch();
            let Step { span, looked_up, .. } = &steps[batch.file];
            if looked_up.is_some() && keys.entries.is_empty() {
                continue;
            }
            let encoded = encoder.convert_columns(&batch.columns)?;
            let rows = batch.rows.zip(encoded.iter().map(|key| key.data()));
            let mut rows = rows.filter(|(_, key)| span.contains(key));
            match looked_up {
                Some(index) => {
                    dead[*index].extend(rows.filter(|(_, key)| keys.contains(key)).map(|(r, _)| r));
                }
                None => rows.try_for_each(|(_, key)| keys.insert(key))?,
            }
        }
        if !keys.next_pass() {
            return Ok(());
        }
    }
}

/// A set of the keys whose class, which is part of their hash, lies in a range.
struct Keys {
    hasher: DefaultHashBuilder,
    classes: RangeInclusive<u16>,
    entries: HashTable<Range<usize>>,
    /// The keys, one after the other.
    bytes: Vec<u8>,
    room: usize,
}

/// The hash table uses both ends of a hash, so the class comes from its middle.
fn class(hash: u64) -> u16 {
    (hash >> 36) as u16
}

impl Keys {
    fn new(room: usize) -> Self {
        let (hasher, entries, bytes) = Default::default();
        Self { hasher, classes: 0..=u16::MAX, entries, bytes, room }
    }

    fn contains(&self, key: &[u8]) -> bool {
        let hash = self.hasher.hash_one(key);
        self.classes.contains(&class(hash)) && self.has(hash, key)
    }

    fn has(&self, hash: u64, key: &[u8]) -> bool {
        self.entries.find(hash, |at| self.bytes[at.clone()] == *key).is_some()
    }

    fn insert(&mut self, key: &[u8]) -> Result<()> {
        self.add(key);
        // A table or a vector that grows takes twice its size.
        while 2 * (self.entries.len() * (size_of::<Range<usize>>() + 4) + self.bytes.len())
            > self.room
        {
            let (first, last) = (*self.classes.start(), *self.classes.end());
            if first == last {
                let message = "the memory pool is too small for its keys. Give it more memory.";
                return Err(Error::new(ErrorKind::ResourcesExhausted, message));
            }
            self.classes = first..=first.midpoint(last);
            let (entries, bytes) =
                (std::mem::take(&mut self.entries), std::mem::take(&mut self.bytes));
            entries.into_iter().for_each(|at| self.add(&bytes[at]));
        }
        Ok(())
    }

    fn add(&mut self, key: &[u8]) {
        let hash = self.hasher.hash_one(key);
        if self.classes.contains(&class(hash)) && !self.has(hash, key) {
            let Self { hasher, entries, bytes, .. } = self;
            let at = bytes.len()..bytes.len() + key.len();
            bytes.extend_from_slice(key);
            entries.insert_unique(hash, at, |at| hasher.hash_one(&bytes[at.clone()]));
        }
    }

    /// Empties the set for as many further classes. False if there are none.
    fn next_pass(&mut self) -> bool {
        let (first, last) = (*self.classes.start(), *self.classes.end());
        let Some(next) = last.checked_add(1) else { return false };
        self.classes = next..=next.saturating_add(last - first);
        self.entries.clear();
        self.bytes.clear();
        true
    }
}
