//! The two forms that a bag has in memory: packed into one buffer while it is small, then a tree.
//!
//! ```text
//! packed: (length u32, weight i64, note i64, item)…   little-endian, ascending by item
//! ```
//!
//! The journal stores the packed form, so it must stay readable.

use std::collections::BTreeMap;
use std::ops::Bound;

use smallvec::SmallVec;

/// A key or an item. Short ones take no allocation.
pub(crate) type Bytes = SmallVec<[u8; 23]>;

pub(super) type Visit<'a> = dyn FnMut(&[u8], Counts) -> bool + 'a;

/// The bytes before each packed item.
pub(super) const HEADER: usize = 20;

/// What a bag knows of an item. An item of weight zero is not in the bag.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    /// How many times it is there.
    pub(crate) weight: i64,
    /// A number for the operator's own use, such as how many rows of a join match it.
    pub(crate) note: i64,
}

impl Counts {
    pub(super) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.note as u64) << 64 | u128::from(self.weight as u64)).to_le_bytes()
    }

    pub(super) fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_le_bytes(bytes);
        Self { weight: both as i64, note: (both >> 64) as i64 }
    }
}

/// The items of a packed bag.
pub(super) fn unpack(mut packed: &[u8]) -> impl Iterator<Item = (&[u8], Counts)> {
    std::iter::from_fn(move || {
        let (length, rest) = packed.split_first_chunk()?;
        let (counts, rest) = rest.split_first_chunk()?;
        let (item, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        packed = rest;
        Some((item, Counts::from_bytes(*counts)))
    })
}

/// Adds an item that is greater than all before it.
pub(super) fn pack(packed: &mut Vec<u8>, item: &[u8], counts: Counts) {
    packed.reserve(HEADER + item.len());
    packed.extend_from_slice(&(item.len() as u32).to_le_bytes());
    packed.extend_from_slice(&counts.to_bytes());
    packed.extend_from_slice(item);
}

/// Changes the counts of `item` in a packed bag, and returns them from before and after.
pub(super) fn edit_packed(
    packed: &mut Vec<u8>,
    item: &[u8],
    edit: impl FnOnce(Counts) -> Counts,
) -> (Counts, Counts) {
    let (mut at, mut before) = (0, Counts::default());
    for (other, counts) in unpack(packed) {
        match other.cmp(item) {
            std::cmp::Ordering::Less => at += HEADER + other.len(),
            order => {
                before = if order.is_eq() { counts } else { before };
                break;
            }
        }
    }
    let (after, length) = (edit(before), HEADER + item.len());
    match (before.weight > 0, after.weight > 0) {
        (true, true) => packed[at + 4..at + HEADER].copy_from_slice(&after.to_bytes()),
        (true, false) => drop(packed.drain(at..at + length)),
        (false, true) => {
            pack(packed, item, after);
            packed[at..].rotate_right(length);
        }
        (false, false) => {}
    }
    (before, after)
}

/// A large bag.
#[derive(Debug, Default)]
pub(super) struct Tree {
    items: BTreeMap<Bytes, Counts>,
    /// The length of its packed form.
    pub(super) size: usize,
}

impl Tree {
    pub(super) fn of(packed: &[u8]) -> Self {
        let items = unpack(packed).map(|(item, counts)| (Bytes::from_slice(item), counts));
        Self { items: items.collect(), size: packed.len() }
    }

    /// About how much memory it takes. A tree's nodes are two thirds full.
    pub(super) fn memory(&self) -> usize {
        self.size + self.items.len() * 56
    }

    pub(super) fn edit(
        &mut self,
        item: &[u8],
        edit: impl FnOnce(Counts) -> Counts,
    ) -> (Counts, Counts) {
        use std::collections::btree_map::Entry;

        match self.items.entry(Bytes::from_slice(item)) {
            Entry::Occupied(mut entry) => {
                let after = edit(*entry.get());
                if after.weight > 0 {
                    return (entry.insert(after), after);
                }
                self.size -= HEADER + item.len();
                (entry.remove(), after)
            }
            Entry::Vacant(entry) => {
                let after = edit(Counts::default());
                if after.weight > 0 {
                    self.size += HEADER + item.len();
                    entry.insert(after);
                }
                (Counts::default(), after)
            }
        }
    }

    pub(super) fn items(&self, after: Option<&[u8]>) -> impl Iterator<Item = (&[u8], Counts)> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let items = self.items.range::<[u8], _>((from, Bound::Unbounded));
        items.map(|(item, counts)| (&item[..], *counts))
    }
}
