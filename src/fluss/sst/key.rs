//! Keys in RocksDB's order, most of which compare as one integer.

use std::cmp::Ordering;

/// How many bytes of a key its head holds.
pub(super) const HEAD: usize = size_of::<u128>();

/// A key, ordered by its bytes.
#[derive(Debug, Clone, Copy, Eq)]
pub(crate) struct Key<'a> {
    /// The first bytes, big-endian and padded with zeros. Where heads differ, they give the order.
    head: u128,
    bytes: &'a [u8],
}

impl<'a> Key<'a> {
    pub(crate) fn bytes(self) -> &'a [u8] {
        self.bytes
    }
}

impl Ord for Key<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let (own, others) = (self.bytes.len(), other.bytes.len());
        self.head.cmp(&other.head).then_with(|| match own.min(others) <= HEAD {
            true => own.cmp(&others),
            false => self.bytes.cmp(other.bytes),
        })
    }
}

impl PartialOrd for Key<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.head == other.head && self.cmp(other).is_eq()
    }
}

/// Where a key lies in a buffer, with its head.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct KeyPlace {
    head: u128,
    start: usize,
    end: usize,
}

impl KeyPlace {
    /// The key at `start..end` of `buffer`. It is quickest if [`HEAD`] bytes follow `start`.
    #[inline]
    pub(crate) fn new(buffer: &[u8], start: usize, end: usize) -> Self {
        let from = buffer.get(start..).unwrap_or_default();
        let word = from.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; HEAD];
            padded[..from.len()].copy_from_slice(from);
            padded
        });
        let beyond = u128::MAX.unbounded_shr(8 * (end - start).min(HEAD) as u32);
        Self { head: u128::from_be_bytes(word) & !beyond, start, end }
    }

    #[inline]
    pub(crate) fn key(self, buffer: &[u8]) -> Key<'_> {
        Key { head: self.head, bytes: buffer.get(self.start..self.end).unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn keys_order_as_their_bytes_do() {
        let mut rng = StdRng::seed_from_u64(7);
        let mut random = || {
            let length = rng.random_range(0..24);
            let buffer: Vec<u8> = (0..length + rng.random_range(0..20))
                .map(|_| if rng.random_bool(0.9) { 0 } else { 0xff })
                .collect();
            (KeyPlace::new(&buffer, 0, length), buffer)
        };
        for _ in 0..5000 {
            let ((a, a_buffer), (b, b_buffer)) = (random(), random());
            let (a, b) = (a.key(&a_buffer), b.key(&b_buffer));
            assert_eq!(a.cmp(&b), a.bytes().cmp(b.bytes()), "{a:?} {b:?}");
        }
    }
}
