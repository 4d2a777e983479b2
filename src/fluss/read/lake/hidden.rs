//! The rows of a lake whose keys the log's tail replaces or deletes.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use fluss_core::error::Result;
use fluss_core::source::{Permit, SplitId};
use fluss_lake::Rows;
use futures::TryStreamExt;
use futures::stream::BoxStream;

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
    Numbers(Vec<u64>),
    Keys(Changed),
}

impl Hidden {
    pub(super) fn none() -> Self {
        Self { by: By::Numbers(Vec::new()), live: None, permit: None }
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
            true => By::Keys(changed),
            false => By::Numbers(numbers),
        };
        Ok(Self { by, live: Some(live.finish()), permit: Some(permit) })
    }

    /// Whether [`Self::keep`] needs the rows' keys.
    pub(super) fn needs_keys(&self) -> bool {
        matches!(self.by, By::Keys(_))
    }

    /// Which of the rows with these numbers are not hidden, or `None` if that is all of them. Only
    /// the answer for the rows in `matches` counts.
    pub(super) fn keep(
        &self,
        table: &TableInfo,
        rows: Range<u64>,
        keys: &[ArrayRef],
        matches: Option<&BooleanBuffer>,
    ) -> Result<Option<BooleanArray>> {
        self.permit.iter().for_each(Permit::touch);
        let len = (rows.end - rows.start) as usize;
        let keep = match &self.by {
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
            By::Keys(changed) => {
                let few = matches.filter(|matches| matches.count_set_bits() < len / 2);
                !&changed.among(table, keys, few)?
            }
        };
        Ok((keep.count_set_bits() < len).then(|| keep.into()))
    }
}
