//! The rows of a lake whose keys the log's tail replaces or deletes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, UInt64Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::UInt64Type;
use fluss_core::error::Result;
use fluss_core::source::{Permit, SplitId};
use fluss_lake::Rows;
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::cache::{Key, Visit};
use crate::meta::TableInfo;
use crate::read::current::{Changed, Fetchers, Reduction};
use crate::read::position::Merge;

pub(super) struct Hidden {
    by: By,
    /// A bit for each offset of the tail that marks a current row, if the tail was read.
    pub(super) live: Option<BooleanBuffer>,
    permit: Option<Permit>,
}

enum By {
    /// The numbers of the hidden rows, ascending.
    Numbers(ScalarBuffer<u64>),
    Keys {
        changed: Changed,
        /// The numbers of the hidden rows among the first so many, while none has been left out.
        found: Option<(Vec<u64>, u64)>,
    },
}

impl Hidden {
    pub(super) fn none() -> Self {
        Self { by: By::Numbers(Vec::new().into()), live: None, permit: None }
    }

    /// What an earlier scan has left in the cache.
    pub(super) fn recall(cache: &Visit, key: Key) -> Option<Self> {
        let numbers = cache.get(key, &[0], 0).0.pop()??.values?;
        let numbers = numbers.as_primitive_opt::<UInt64Type>()?.values().clone();
        Some(Self { by: By::Numbers(numbers), ..Self::none() })
    }

    /// Reads the keys of `tail`. If they do not fit in memory at once, each part of them is compared
    /// with the key columns that `lake_keys` reads.
    pub(super) async fn find(
        fetchers: &Fetchers,
        id: &Arc<SplitId>,
        tail: Merge,
        lake_keys: impl Fn() -> BoxStream<'static, Result<Rows>>,
    ) -> Result<Self> {
        let (mut reduction, mut numbers) =
            (Reduction::new(fetchers).await?.with_sieve(fetchers, tail), Vec::new());
        while reduction.next(fetchers, id, tail).await? && !reduction.is_whole() {
            let mut rows = lake_keys();
            while let Some(Rows { first, len: 1.., columns }) = rows.try_next().await? {
                reduction.permit.touch();
                let hidden = reduction.changed.among(fetchers.keys.table(), &columns, None)?;
                numbers.extend(hidden.set_indices().map(|row| first + row as u64));
            }
        }
        let is_whole = reduction.is_whole();
        let Reduction { changed, mut live, mut permit, .. } = reduction;
        let bytes = if is_whole { changed.bytes() } else { size_of_val(numbers.as_slice()) };
        permit.resize(bytes + live.len() / 8)?;
        numbers.sort_unstable();
        let by = match is_whole {
            true => By::Keys { changed, found: Some((numbers, 0)) },
            false => By::Numbers(numbers.into()),
        };
        Ok(Self { by, live: Some(live.finish()), permit: Some(permit) })
    }

    /// Whether [`Self::keep`] needs the rows' keys.
    pub(super) fn needs_keys(&self) -> bool {
        matches!(self.by, By::Keys { .. })
    }

    /// Which of the rows with these numbers are not hidden, or `None` if that is all of them. Only
    /// the answer for the rows in `matches` counts.
    pub(super) fn keep(
        &mut self,
        table: &TableInfo,
        rows: Range<u64>,
        keys: &[ArrayRef],
        matches: Option<&BooleanBuffer>,
    ) -> Result<Option<BooleanArray>> {
        self.permit.iter().for_each(Permit::touch);
        let len = (rows.end - rows.start) as usize;
        let keep = match &mut self.by {
            By::Numbers(numbers) => {
                let before = |row: u64| numbers.partition_point(|number| *number < row);
                let numbers @ [_, ..] = &numbers[before(rows.start)..before(rows.end)] else {
                    return Ok(None);
                };
                let mut keep = BooleanBufferBuilder::new(len);
                keep.append_n(len, true);
                numbers
                    .iter()
                    .for_each(|number| keep.set_bit((number - rows.start) as usize, false));
                keep.finish()
            }
            By::Keys { changed, found } => {
                // Where a filter leaves few rows, looking up only those is worth more than a list for
                // the cache. The next scan, which finds the rows there, makes that list.
                let few = matches.filter(|matches| matches.count_set_bits() < len / 2);
                let hidden = changed.among(table, keys, few)?;
                found.take_if(|(_, passed)| *passed != rows.start || few.is_some());
                if let Some((numbers, passed)) = found {
                    numbers.extend(hidden.set_indices().map(|row| rows.start + row as u64));
                    *passed = rows.end;
                }
                !&hidden
            }
        };
        Ok((keep.count_set_bits() < len).then(|| keep.into()))
    }

    /// Offers the numbers of the hidden rows to the cache, if all `total` rows have been seen.
    pub(super) fn remember(&mut self, cache: &Visit, key: Key, total: u64) {
        if let By::Keys { found, .. } = &mut self.by
            && let Some((mut numbers, _)) = found.take_if(|(_, passed)| *passed == total)
        {
            // The cache takes no empty array.
            numbers.push(u64::MAX);
            let numbers: ArrayRef = Arc::new(UInt64Array::from(numbers));
            cache.put(key, 0, 0..numbers.len() as i64, &numbers, false);
        }
    }
}
