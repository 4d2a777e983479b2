//! A Bloom filter of keys that works a column at a time.
//!
//! Most rows of a lake or of the cache have no change in the tail. This rules them out several times as fast as
//! encoding each key and looking it up.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Int32Type, Int64Type};
use hashbrown::DefaultHashBuilder;

pub(crate) struct Sieve {
    hasher: DefaultHashBuilder,
    /// Each key sets two bits of one word. Their number is a power of two.
    words: Vec<u64>,
}

impl Sieve {
    /// A filter for the keys of so many records, in no more than `bytes`.
    pub(crate) fn new(records: u64, bytes: usize) -> Self {
        // A short tail gets a word for each record, as long as that fits the CPU's nearest cache.
        let words = (records / 6).max(records.min(2048)).min(1 << 30).next_power_of_two() as usize;
        let words = words.min(1 << (bytes / 8).max(1).ilog2());
        Self { hasher: DefaultHashBuilder::default(), words: vec![0; words] }
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(self.words.as_slice())
    }

    pub(crate) fn add(&mut self, key: &[ArrayRef]) {
        for hash in self.hashes(key) {
            let (word, bits) = self.place(hash);
            self.words[word] |= bits;
        }
    }

    /// The rows of the key's columns whose keys may have been added.
    pub(crate) fn may_have(&self, key: &[ArrayRef]) -> Vec<u32> {
        let has = |(hash, row): (u64, u32)| {
            let (word, bits) = self.place(hash);
            (self.words[word] & bits == bits).then_some(row)
        };
        self.hashes(key).into_iter().zip(0..).filter_map(has).collect()
    }

    #[inline]
    fn place(&self, hash: u64) -> (usize, u64) {
        let word = (hash >> 24) as usize & (self.words.len() - 1);
        (word, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
    }

    /// Columns of the rarer types are left out, which only makes the filter pass more.
    fn hashes(&self, key: &[ArrayRef]) -> Vec<u64> {
        fn mix(hashes: &mut [u64], values: impl Iterator<Item = u64>) {
            for (hash, value) in hashes.iter_mut().zip(values) {
                let product = u128::from(*hash ^ value) * 0x9e37_79b9_7f4a_7c15;
                *hash = product as u64 ^ (product >> 64) as u64;
            }
        }
        let mut hashes = vec![0x243f_6a88_85a3_08d3; key.first().map_or(0, |column| column.len())];
        let narrow = |value: &i32| *value as u64;
        for column in key {
            let all = &mut hashes;
            match column.data_type() {
                DataType::Int32 => {
                    mix(all, column.as_primitive::<Int32Type>().values().iter().map(narrow))
                }
                DataType::Date32 => {
                    mix(all, column.as_primitive::<Date32Type>().values().iter().map(narrow))
                }
                DataType::Int64 => {
                    mix(all, column.as_primitive::<Int64Type>().values().iter().map(|v| *v as u64))
                }
                DataType::Utf8 => {
                    mix(all, column.as_string::<i32>().iter().map(|v| self.hasher.hash_one(v)))
                }
                DataType::Binary => {
                    mix(all, column.as_binary::<i32>().iter().map(|v| self.hasher.hash_one(v)))
                }
                _ => {}
            }
        }
        hashes
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int32Array, Int64Array, StringArray};

    use super::*;

    #[test]
    fn every_key_that_was_added_passes_and_few_others_do() {
        let keys = |ids: Vec<i64>| -> [ArrayRef; 3] {
            [
                Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| id / 7))),
                Arc::new(Int32Array::from_iter_values(ids.iter().map(|id| (id % 7) as i32))),
                Arc::new(StringArray::from_iter_values(ids.iter().map(|id| (id % 2).to_string()))),
            ]
        };
        let mut sieve = Sieve::new(10_000, usize::MAX);
        sieve.add(&keys((0..50_000).step_by(10).collect()));
        let passed = sieve.may_have(&keys((0..50_000).collect()));
        assert!((0..50_000).step_by(10).all(|row| passed.binary_search(&row).is_ok()));
        assert!(passed.len() < 7_000, "{}", passed.len());
    }
}
