//! Takes from the lake the rows that leave a log table's log before a read from `full` gets to them.

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{Split, SplitId};

use super::beyond::contents;
use crate::meta::{Bucket, OffsetKind, TableInfo};
use crate::read::cursor::StartCursor;
use crate::read::position::{BucketEnd, BucketPosition, BucketSplit, LakeBase};
use crate::read::tables::FlussSource;

/// Whether `error` may mean that a log has left Fluss, in part or with its partition.
pub(in crate::read) fn may_have_left(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OffsetOutOfRange | ErrorKind::TableChanged)
}

impl FlussSource {
    pub(in crate::read) fn can_catch_up(&self, table: &TableInfo) -> bool {
        table.has_lake() && !table.has_primary_key() && self.spec().start == StartCursor::Full
    }

    /// The part of the lake that stands for a bucket's offsets from `offset` on, if Fluss no longer
    /// has that one, and the lake records offsets.
    pub(in crate::read) async fn catch_up(
        &self,
        id: &SplitId,
        offset: i64,
        end: BucketEnd,
    ) -> Result<Option<LakeBase>> {
        let (client, table, bucket) = (self.client(), self.table_of(id).await?, Bucket::from(id));
        if matches!(end, BucketEnd::Time(_)) || client.confirm(&table, &[]).await.is_err() {
            return Ok(None);
        }
        // The least offset that the lake must reach to be of use.
        let gap_end = match client.offset(&table, bucket, OffsetKind::Earliest).await {
            Ok(earliest) if offset >= earliest => return Ok(None),
            Err(error) if error.kind() == ErrorKind::TableChanged => offset + 1,
            earliest => earliest?,
        };
        let Some(tiered) = client.tiered(&table).await?.filter(|t| t.offset(bucket) >= gap_end)
        else {
            return Ok(None);
        };
        let listing =
            self.listing(&table, tiered.snapshot, "rows that expired during the read").await?;
        let to = tiered.offset(bucket).min(end.offset().unwrap_or(i64::MAX));
        Ok((listing.has_places && contents(&listing, id).is_some()).then(|| LakeBase {
            snapshot: tiered.snapshot,
            of: client.routing_count(&table, bucket),
            since: Some(offset),
            log_from: to,
            log_to: to,
            done: 0,
        }))
    }

    /// What is left to read of a checkpoint's split whose bucket Fluss does not have.
    pub(in crate::read) async fn outlive(&self, split: BucketSplit) -> Result<Option<BucketSplit>> {
        let Split { id, position, end } = &split;
        let was_in_fluss = id.partition.as_ref().is_none_or(|partition| partition.id >= 0);
        if was_in_fluss && self.spec().shape.time().is_some() && !position.is_at(*end) {
            let message = format!("{id} was dropped before all its past rows had been read");
            return Err(Error::new(ErrorKind::TableChanged, message));
        }
        if was_in_fluss {
            log::warn!("{id} has been dropped since the checkpoint");
        }
        let Some(table) = self.known(&id.table) else { return Ok(None) };
        let mut last = position.offset();
        if was_in_fluss && self.can_catch_up(&table) && !matches!(end, BucketEnd::Time(_)) {
            let tiered = self.client().tiered(&table).await?.map_or(0, |t| t.offset(id.into()));
            last = last.max(tiered.min(end.offset().unwrap_or(i64::MAX)));
        }
        if matches!(position, BucketPosition::Lake(base) if base.tail().is_some()) {
            let message = format!(
                "{id} was dropped while its rows were partly read. Start again from 'full'."
            );
            return Err(Error::new(ErrorKind::TableChanged, message));
        }
        let has_more = matches!(position, BucketPosition::Lake(_)) || last > position.offset();
        Ok(has_more.then_some(Split { end: BucketEnd::Offset(last), ..split }))
    }
}
