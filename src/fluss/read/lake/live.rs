//! The buckets that Fluss has of a table, and how far each is tiered.

use fluss_core::error::Result;
use fluss_core::source::SplitId;
use fluss_lake::Share;

use crate::meta::{Bucket, TableInfo, Tiered};
use crate::read::cursor::StartCursor;
use crate::read::moment::Marks;
use crate::read::tables::FlussSource;

pub(super) struct Live {
    pub(super) id: SplitId,
    pub(super) marks: Marks,
    /// How many buckets its partition has.
    pub(super) of: i32,
    /// The first offset that the lake does not hold.
    pub(super) tiered: i64,
}

impl Live {
    /// Whether the log has all that comes after the lake.
    pub(super) fn joins_up(&self) -> bool {
        self.marks.earliest <= self.tiered
    }

    pub(super) fn share(&self) -> Share {
        Share { index: self.id.bucket, of: self.of }
    }

    /// Whether `id` is a bucket of the same partition.
    pub(super) fn is_beside(&self, id: &SplitId) -> bool {
        self.id.partition == id.partition
    }
}

/// Tells each bucket how far it is tiered.
pub(super) fn note(live: &mut [Live], tiered: Option<&Tiered>) {
    for bucket in live {
        bucket.tiered = tiered.map_or(0, |tiered| tiered.offset((&bucket.id).into()));
    }
}

impl FlussSource {
    pub(super) async fn live(&self, table: &TableInfo, ids: Vec<SplitId>) -> Result<Vec<Live>> {
        let marks = self.marks(table, &ids, &StartCursor::Full).await?;
        let live = |(id, marks): (SplitId, Marks)| {
            let of = self.client().routing_count(table, Bucket::from(&id));
            Live { id, marks, of, tiered: 0 }
        };
        Ok(ids.into_iter().zip(marks).map(live).collect())
    }
}
