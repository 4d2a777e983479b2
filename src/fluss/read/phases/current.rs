//! A split's current rows as chunks.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use fluss_core::error::Result;
use fluss_core::source::{Counter, SplitId};

use crate::cache::Draft;
use crate::format::log::batch::Witness;
use crate::read::assemble::{Behind, Input};
use crate::read::current::{CurrentRows, Fetchers};
use crate::read::position::{BucketPosition, Merge};
use crate::read::reader::{Chunk, FlussReader};
use crate::read::values::Columns;

pub(in crate::read) struct CurrentPhase {
    fetchers: Arc<Fetchers>,
    rows: CurrentRows,
    /// How many rows have been read.
    passed: u64,
}

impl CurrentPhase {
    /// `live` marks the tail's current rows, if a lake's reader has worked them out already.
    pub(in crate::read) async fn open(
        fetchers: Arc<Fetchers>,
        id: &Arc<SplitId>,
        merge: Merge,
        live: Option<BooleanBuffer>,
    ) -> Result<Self> {
        Ok(Self { rows: CurrentRows::open(&fetchers, id, merge, live).await?, fetchers, passed: 0 })
    }

    /// The last batch of the tail that has been read.
    pub(in crate::read) fn witness(&self) -> Option<Witness> {
        self.rows.witness
    }

    /// The next rows after `at`, which also go to `draft` while it has room. The last chunk is empty,
    /// and its position is in the log.
    pub(in crate::read) async fn next(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        at: Merge,
        draft: &mut Option<Draft>,
    ) -> Result<Chunk> {
        let merge = self.rows.merge;
        let Some(part) = self.rows.next().await? else {
            let position = BucketPosition::Offset(merge.log_to);
            return Ok(Chunk { batch: reader.scan.empty_batch(), position, lag: 0 });
        };
        let (started, passed) = (Instant::now(), &mut self.passed);
        let batch = self.rows.decode(&part, |rows, column| {
            let mut decoded = Columns::default();
            if let Some(kept) = draft.take() {
                let columns = self.fetchers.columns.iter().copied();
                let arrays = columns.clone().map(column).collect::<Result<Vec<ArrayRef>>>()?;
                *draft = kept.with(&arrays, None);
                decoded.arrays = columns.zip(arrays).collect();
            }
            // Rows up to `at.done` were given out before, by an earlier process.
            let seen = usize::try_from(at.done.saturating_sub(*passed)).unwrap_or(rows).min(rows);
            let keep = (seen > 0)
                .then(|| BooleanArray::from(BooleanBuffer::collect_bool(rows, |row| row >= seen)));
            *passed += rows as u64;
            let column =
                &|index| if decoded.arrays.is_empty() { column(index) } else { decoded.get(index) };
            let input = Input { id, rows, column, behind: Behind::Nothing };
            reader.assemble(&input, &mut |_| Ok(keep.clone()))
        })?;
        reader.scan.metrics.add(Counter::DecodeNanos, started.elapsed().as_nanos() as usize);
        let position = BucketPosition::Current(Merge { done: at.done.max(self.passed), ..merge });
        Ok(Chunk { batch, position, lag: 0 })
    }
}
