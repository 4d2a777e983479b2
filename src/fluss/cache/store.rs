//! The cache's memory: entries, their sizes, and which is evicted next.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::image::Image;
use super::pieces::{Column, Key, PIECE_BYTES};
use crate::meta::Bucket;

/// The connection that an entry belongs to.
pub(super) type Owner = u64;
type ColumnSlot = (Owner, Key, usize);
type ImageSlot = (Owner, Bucket);

#[derive(Debug, Clone, Copy)]
enum Slot {
    Column(ColumnSlot),
    Image(ImageSlot),
}

/// What is known of the current rows of a bucket.
#[derive(Debug)]
pub(super) enum Current {
    Image(Arc<Image>),
    /// These columns did not fit, and so many more scans will not try again.
    TooLarge(Vec<usize>, u8),
}

impl Current {
    fn bytes(&self) -> usize {
        PIECE_BYTES + if let Self::Image(image) = self { image.bytes } else { 0 }
    }
}

/// Each entry has its time of last use beside it.
#[derive(Debug, Default)]
pub(super) struct Store {
    columns: HashMap<ColumnSlot, (u64, Column)>,
    images: BTreeMap<ImageSlot, (u64, Current)>,
    /// The entries that hold values, and those that hold none, each by time of last use.
    by_age: [BTreeMap<u64, Slot>; 2],
    /// Of the entries, and of the images that are being made.
    pub(super) bytes: usize,
    pub(super) clock: u64,
}

impl Store {
    pub(super) fn column(&self, slot: ColumnSlot) -> Option<&Column> {
        self.columns.get(&slot).map(|(_, column)| column)
    }

    /// Changes a column, which counts as a use.
    pub(super) fn touch(&mut self, slot: ColumnSlot, change: impl FnOnce(&mut Column)) {
        let mut column = self.take_column(slot).unwrap_or_default();
        change(&mut column);
        self.clock += 1;
        self.put_column(slot, self.clock, column);
    }

    fn put_column(&mut self, slot: ColumnSlot, used: u64, column: Column) {
        self.bytes += column.bytes();
        self.by_age[usize::from(!column.has_values())].insert(used, Slot::Column(slot));
        self.columns.insert(slot, (used, column));
    }

    fn take_column(&mut self, slot: ColumnSlot) -> Option<Column> {
        let (used, column) = self.columns.remove(&slot)?;
        self.by_age[usize::from(!column.has_values())].remove(&used);
        self.bytes -= column.bytes();
        Some(column)
    }

    pub(super) fn current(&self, slot: ImageSlot) -> Option<&Current> {
        self.images.get(&slot).map(|(_, current)| current)
    }

    pub(super) fn images_of(&self, owner: Owner, table: i64) -> impl Iterator<Item = &Arc<Image>> {
        let first = (owner, Bucket { table, partition: None, index: i32::MIN });
        let entries = self.images.range(first..);
        let entries = entries.take_while(move |(slot, _)| (slot.0, slot.1.table) == (owner, table));
        entries.filter_map(|(_, (_, current))| match current {
            Current::Image(image) => Some(image),
            Current::TooLarge(..) => None,
        })
    }

    pub(super) fn put_current(&mut self, slot: ImageSlot, current: Current) {
        self.take_current(slot);
        self.clock += 1;
        self.bytes += current.bytes();
        let is_bare = matches!(current, Current::TooLarge(..));
        self.by_age[usize::from(is_bare)].insert(self.clock, Slot::Image(slot));
        self.images.insert(slot, (self.clock, current));
    }

    pub(super) fn take_current(&mut self, slot: ImageSlot) -> Option<Current> {
        let (used, current) = self.images.remove(&slot)?;
        self.by_age[usize::from(matches!(current, Current::TooLarge(..)))].remove(&used);
        self.bytes -= current.bytes();
        Some(current)
    }

    /// Evicts entries last used no later than `before`, until the store is within `limit`. Values
    /// go first, because bounds can save as many fetches in a thousandth of the space.
    pub(super) fn shrink_to(&mut self, limit: usize, before: u64) -> bool {
        for bare in [0, 1] {
            while self.bytes > limit
                && let Some((&used, &slot)) =
                    self.by_age[bare].first_key_value().filter(|(used, _)| **used <= before)
            {
                match slot {
                    Slot::Image(slot) => drop(self.take_current(slot)),
                    Slot::Column(slot) => {
                        let mut column = self.take_column(slot).unwrap_or_default();
                        if bare == 0 && column.keep_only_bounds() {
                            self.put_column(slot, used, column);
                        }
                    }
                }
            }
        }
        self.bytes <= limit
    }

    pub(super) fn forget(&mut self, owner: Owner) {
        let slots: Vec<_> = self.by_age.iter().flat_map(BTreeMap::values).copied().collect();
        for slot in slots {
            match slot {
                Slot::Column(slot) if slot.0 == owner => drop(self.take_column(slot)),
                Slot::Image(slot) if slot.0 == owner => drop(self.take_current(slot)),
                _ => {}
            }
        }
    }
}
