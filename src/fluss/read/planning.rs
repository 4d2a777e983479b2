//! Resolves the cursors of a read to the splits of one table.

use std::collections::HashMap;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{RowCount, SplitId};
use futures::FutureExt;

use super::cursor::{StartCursor, StopCursor};
use super::layout::Shape;
use super::marks::from_rows;
use super::moment::{Marks, Moment};
use super::position::{BucketEnd, BucketPosition, BucketSplit, Merge};
use super::spec::ReadSpec;
use super::tables::FlussSource;
use crate::meta::{Bucket, OffsetKind, Partition, Snapshot, TableInfo};

/// The ids of a table's buckets.
#[derive(Debug, Default)]
pub(super) struct Ids {
    /// The buckets that can hold a match.
    pub(super) wanted: Vec<SplitId>,
    pub(super) pruned: Vec<SplitId>,
    pub(super) partitions: Vec<Partition>,
}

/// The splits of one table or several.
#[derive(Debug)]
pub(super) struct Planning {
    pub(super) splits: Vec<BucketSplit>,
    pub(super) pruned: Vec<SplitId>,
    pub(super) rows: RowCount,
    /// Whether some of the rows are in a lake and not in Fluss.
    pub(super) needs_lake: bool,
    /// Whether the lake has rows of an earlier partition with the name of a present one.
    pub(super) has_renewed: bool,
}

impl Default for Planning {
    fn default() -> Self {
        let (splits, pruned) = Default::default();
        Self { splits, pruned, rows: RowCount::Exact(0), needs_lake: false, has_renewed: false }
    }
}

impl FlussSource {
    async fn partitions(&self, table: &TableInfo) -> Result<Vec<Partition>> {
        // With a lake, the list must be later than the scan's own look at that.
        if table.has_lake() {
            return self.client().partitions(table).await;
        }
        let seen = Moment::seen(self.connection(), table);
        match &mut seen.lock().await.partitions {
            Some(known) => Ok(known.clone()),
            unknown => Ok(unknown.insert(self.client().partitions(table).await?).clone()),
        }
    }

    pub(super) async fn ids(&self, table: &TableInfo) -> Result<Ids> {
        let partitions = match table.is_partitioned() {
            true => self.partitions(table).await?.into_iter().map(Some).collect(),
            false => vec![None],
        };
        let mut by_count = HashMap::new();
        let mut ids = Ids::default();
        for partition in &partitions {
            let kept = partition
                .as_ref()
                .is_none_or(|p| self.narrowing.keeps_partition(table, self.layout(), &p.values));
            let count = partition.as_ref().map_or(table.buckets, |p| p.buckets);
            let buckets =
                by_count.entry(count).or_insert_with(|| self.narrowing.buckets(table, count));
            for id in table.split_ids(partition.as_ref()) {
                let wanted =
                    kept && buckets.as_ref().is_none_or(|buckets| buckets.contains(&id.bucket));
                if wanted { &mut ids.wanted } else { &mut ids.pruned }.push(id);
            }
        }
        ids.partitions = partitions.into_iter().flatten().collect();
        Ok(ids)
    }

    /// The splits for `ids`, from `start` to the source's stop, without a lake.
    pub(super) async fn splits(
        &self,
        table: &TableInfo,
        ids: Vec<SplitId>,
        start: &StartCursor,
    ) -> Result<Vec<BucketSplit>> {
        let marks = self.marks(table, &ids, start).await?;
        ids.into_iter().zip(marks).map(|(id, marks)| self.split(table, id, start, &marks)).collect()
    }

    pub(super) fn split(
        &self,
        table: &TableInfo,
        id: SplitId,
        start: &StartCursor,
        marks: &Marks,
    ) -> Result<BucketSplit> {
        let position = self.position(table, &id, start, marks).map_err(|e| e.context(&id))?;
        let latest = marks.latest.max(marks.snapshot.map_or(0, |snapshot| snapshot.log_offset));
        let end = self.end(&id, marks, latest);
        if let (BucketPosition::Current(merge), Some(end)) = (position, end.offset())
            && end < merge.log_to
        {
            return Err(Error::invalid(format!(
                "{id}: 'full' starts from the current rows, so it cannot stop in the past"
            )));
        }
        let split = BucketSplit { id, position, end };
        Ok(if from_rows(table, start) { split } else { self.narrow(split, marks) })
    }

    fn position(
        &self,
        table: &TableInfo,
        id: &SplitId,
        start: &StartCursor,
        marks: &Marks,
    ) -> Result<BucketPosition> {
        let Marks { earliest, latest, .. } = *marks;
        Ok(match start {
            StartCursor::Full if table.has_primary_key() => match marks.snapshot {
                Some(Snapshot { id, log_offset }) => BucketPosition::Current(Merge {
                    snapshot: Some(id),
                    log_from: log_offset,
                    log_to: latest.max(log_offset),
                    done: 0,
                }),
                None if latest == 0 => BucketPosition::Offset(0),
                None if earliest == 0 => BucketPosition::Current(Merge {
                    snapshot: None,
                    log_from: 0,
                    log_to: latest,
                    done: 0,
                }),
                None => {
                    return Err(Error::storage(format!(
                        "it has no snapshot, and its log before offset {earliest} has expired"
                    )));
                }
            },
            StartCursor::Earliest | StartCursor::Full => BucketPosition::Earliest(earliest),
            StartCursor::Latest => BucketPosition::Offset(latest),
            StartCursor::Timestamp(millis) => marks.at(*millis).map_or(
                BucketPosition::Time { from: latest, millis: *millis },
                BucketPosition::Offset,
            ),
            StartCursor::Offsets(offsets) => match offsets.get(id) {
                Some(offset) if offset > latest => {
                    let message = format!("offset {offset} is beyond the end of the log, {latest}");
                    return Err(Error::new(ErrorKind::OffsetOutOfRange, message));
                }
                Some(offset) => BucketPosition::Offset(offset),
                None => BucketPosition::Earliest(earliest),
            },
        })
    }

    /// Where a read of a bucket whose log has reached `latest` stops.
    pub(super) fn end(&self, id: &SplitId, marks: &Marks, latest: i64) -> BucketEnd {
        match &self.spec().stop {
            StopCursor::Latest => BucketEnd::Offset(latest),
            StopCursor::Never => BucketEnd::Never,
            StopCursor::Timestamp(millis) => {
                marks.at(*millis).map_or(BucketEnd::Time(*millis), BucketEnd::Offset)
            }
            StopCursor::Offsets(offsets) => match offsets.get(id).unwrap_or(latest) {
                offset if offset > latest => {
                    log::warn!("{id} ends at offset {latest}: waiting for it to reach {offset}");
                    BucketEnd::FutureOffset(offset)
                }
                offset => BucketEnd::Offset(offset),
            },
        }
    }

    /// Cuts a split down to the offsets and times that the query's predicates allow.
    fn narrow(&self, mut split: BucketSplit, marks: &Marks) -> BucketSplit {
        let (offsets, times) = (&self.narrowing.offsets, &self.narrowing.times);
        // An update in the binlog is made from two records, so the range grows by one at each end.
        let slack = i64::from(self.spec().shape == Shape::Binlog);
        let from = offsets
            .start
            .saturating_sub(slack)
            .max(marks.at(times.start).unwrap_or(0))
            .min(marks.latest);
        let to = offsets.end.saturating_add(slack).min(marks.at(times.end).unwrap_or(i64::MAX));
        if from > split.position.offset() {
            split.position = match split.position {
                BucketPosition::Earliest(_) => BucketPosition::Earliest(from),
                BucketPosition::Time { millis, .. } => BucketPosition::Time { from, millis },
                _ => BucketPosition::Offset(from),
            };
        }
        if let BucketEnd::Offset(end) = &mut split.end {
            *end = to.min(*end).max(0);
        }
        split
    }

    /// The splits for `ids`, without a lake, and how many rows they hold.
    pub(super) async fn counted_splits(
        &self,
        table: &TableInfo,
        ids: Vec<SplitId>,
    ) -> Result<(Vec<BucketSplit>, RowCount)> {
        let ReadSpec { start, stop, .. } = self.spec();
        if self.narrowing.count_only || !self.is_counted(table) || *stop == StopCursor::Never {
            let splits = self.splits(table, ids, start).await?;
            let rows = self.count(table, &splits).await;
            return Ok((splits, rows));
        }
        // An estimate need not wait for the offsets.
        let buckets: Vec<_> = ids.iter().map(Bucket::from).collect();
        self.client().locate(table, &buckets).await?;
        let counted = self.client().row_count(table, &buckets).map(Ok);
        let (splits, counted) = futures::try_join!(self.splits(table, ids, start), counted)?;
        let rows = match (Self::span(table, &splits), counted) {
            (RowCount::About(_), Some(rows)) => RowCount::About(rows),
            (span, _) => span,
        };
        Ok((splits, rows))
    }

    /// Whether the read gives the rows that servers count.
    fn is_counted(&self, table: &TableInfo) -> bool {
        self.spec().shape.is_current() && table.has_primary_key()
    }

    /// How many rows `splits` of `table` hold, going by their offsets.
    fn span(table: &TableInfo, splits: &[BucketSplit]) -> RowCount {
        let span = |split: &BucketSplit| match (split.position, split.end) {
            (BucketPosition::Current(_) | BucketPosition::Lake(_), BucketEnd::Offset(end)) => {
                u64::try_from(end).ok()
            }
            (BucketPosition::Time { .. }, _) => None,
            (position, BucketEnd::Offset(end)) => {
                Some(u64::try_from(end - position.offset()).unwrap_or(0))
            }
            _ => None,
        };
        let Some(offsets) =
            splits.iter().try_fold(0_u64, |sum, split| sum.checked_add(span(split)?))
        else {
            return RowCount::Unknown;
        };
        // Offsets are rows only in a log table, and only if a scan would really find them all.
        let certain = |split: &BucketSplit| matches!(split.position, BucketPosition::Earliest(_));
        if offsets == 0
            || !(table.has_primary_key() || table.has_lake()) && splits.iter().all(certain)
        {
            return RowCount::Exact(offsets);
        }
        RowCount::About(offsets)
    }

    /// How many rows `splits` of `table` hold.
    pub(super) async fn count(&self, table: &TableInfo, splits: &[BucketSplit]) -> RowCount {
        let span = Self::span(table, splits);
        if !matches!(span, RowCount::About(_)) || !self.is_counted(table) {
            return span;
        }
        let buckets: Vec<_> = splits.iter().map(|split| Bucket::from(&split.id)).collect();
        let Some(rows) = self.client().row_count(table, &buckets).await else { return span };
        // The servers count the present rows, which are the planned rows only if nothing was
        // written since.
        let unchanged = |now: Vec<i64>| {
            now.iter().zip(splits).all(|(now, split)| split.end == BucketEnd::Offset(*now))
        };
        match self.narrowing.count_only
            && self.client().offsets(table, &buckets, OffsetKind::Latest).await.is_ok_and(unchanged)
        {
            true => RowCount::Exact(rows),
            false => RowCount::About(rows),
        }
    }
}
