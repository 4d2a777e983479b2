//! Chooses the base of each bucket of a table that has a lake, and makes its split.
//!
//! The lake is needed for a log that has expired, and for partitions that were dropped. Elsewhere it is
//! only an offer.

use fluss_core::error::{Error, Result};
use fluss_core::source::{RowCount, Split, SplitId};
use fluss_lake::{Listing, Share, Size};

use super::beyond::{self, Survey, contents};
use super::live::{self, Live};
use super::offer::stands_in;
use crate::meta::TableInfo;
use crate::read::cursor::{StartCursor, StopCursor};
use crate::read::layout::Shape;
use crate::read::planning::Planning;
use crate::read::position::{BucketEnd, BucketPosition, BucketSplit, LakeBase};
use crate::read::tables::FlussSource;

impl FlussSource {
    /// The splits of all that `survey` has found, from the table's beginning.
    pub(in crate::read) async fn unite(
        &self,
        table: &TableInfo,
        survey: Survey,
    ) -> Result<Planning> {
        self.check_beyond(table, &survey)?;
        let Survey { ids, mut tiered, gone, has_renewed } = survey;
        let mut planning = Planning { pruned: ids.pruned, has_renewed, ..gone };
        let mut live = self.live(table, ids.wanted).await?;
        live::note(&mut live, tiered.as_ref());

        // UPDATE and DELETE can change only the rows that Fluss holds.
        let has_renewed = has_renewed && self.spec().shape != Shape::Located;
        let has_expired = |bucket: &Live| !table.has_primary_key() && bucket.marks.earliest > 0;
        // The log may have expired into a snapshot that is newer than the survey's.
        if live.iter().any(|bucket| (has_renewed || has_expired(bucket)) && !bucket.joins_up()) {
            tiered = self.client().tiered(table).await?;
            live::note(&mut live, tiered.as_ref());
        }
        // A log that expired before its table had a lake has left nothing there.
        let needs_lake = |bucket: &Live| has_renewed || (has_expired(bucket) && bucket.tiered > 0);
        let mut needed = None;
        if let Some(tiered) = tiered.as_ref().filter(|_| live.iter().any(needs_lake)) {
            needed = Some(self.listing(table, tiered.snapshot, "its older rows").await?);
            planning.needs_lake = true;
        }
        let offered = match live.iter().all(needs_lake) {
            true => None,
            false => self.offer(table, tiered, &mut live).await,
        };

        for buckets in live.chunk_by(|a, b| a.is_beside(&b.id)) {
            let serves = |listing: &&Listing| {
                contents(listing, &buckets[0].id).is_some_and(|c| stands_in(table, &**c, buckets))
            };
            let needed = needed.as_deref().filter(|_| buckets.iter().any(needs_lake));
            match needed.or_else(|| offered.as_deref().filter(serves)) {
                Some(listing) => self.add_partition(table, listing, buckets, &mut planning)?,
                None => {
                    for bucket in buckets {
                        add(
                            &mut planning,
                            table,
                            self.without_lake(table, bucket)?,
                            Size::default(),
                        );
                    }
                }
            }
        }
        if table.has_primary_key() && !planning.needs_lake {
            planning.rows = self.count(table, &planning.splits).await;
        }
        Ok(planning)
    }

    /// Refuses the reads that cannot take partitions from the lake.
    fn check_beyond(&self, table: &TableInfo, survey: &Survey) -> Result<()> {
        let name = &table.name;
        match (self.spec().shape, &self.spec().stop, survey.gone.splits.first()) {
            (Shape::Located, _, Some(Split { id, .. })) => Err(Error::unsupported(format!(
                "{name}: some of its partitions live only in the lake, such as '{}', and their rows \
                 cannot be changed. Leave them out in WHERE.",
                id.partition.as_ref().map_or("", |partition| &partition.name)
            ))),
            (_, StopCursor::Timestamp(stop), Some(_))
                if *stop < chrono::Utc::now().timestamp_millis() =>
            {
                Err(stops_in_lake().context(name))
            }
            _ => Ok(()),
        }
    }

    /// Adds the `buckets` of one partition, with the lake as their base.
    pub(super) fn add_partition(
        &self,
        table: &TableInfo,
        listing: &Listing,
        buckets: &[Live],
        planning: &mut Planning,
    ) -> Result<()> {
        let (first, snapshot) = (&buckets[0], listing.snapshot);
        let contents = contents(listing, &first.id);
        let size = |share| contents.map_or_else(Size::default, |contents| contents.size(share));
        for bucket in buckets {
            let size = size(bucket.share());
            add(planning, table, self.with_lake(table, bucket, snapshot, size)?, size);
        }
        if contents.is_none_or(|contents| contents.has_buckets(first.of)) {
            return Ok(());
        }
        if table.has_primary_key() {
            return Err(other_buckets(first));
        }
        // The lake does not keep Fluss's buckets, so a wanted bucket's rows can be in any share.
        let others: Vec<SplitId> =
            planning.pruned.extract_if(.., |id| first.is_beside(id)).collect();
        for id in others {
            let size = size(Share { index: id.bucket, of: first.of });
            add(planning, table, beyond::without_log(id, snapshot, first.of), size);
        }
        Ok(())
    }

    fn without_lake(&self, table: &TableInfo, bucket: &Live) -> Result<BucketSplit> {
        let mut split = self.split(table, bucket.id.clone(), &StartCursor::Full, &bucket.marks)?;
        // Rows that expire from here on are still the table's, since they go to the lake.
        if let BucketPosition::Earliest(offset) = split.position {
            split.position = BucketPosition::Offset(offset);
        }
        Ok(split)
    }

    fn with_lake(
        &self,
        table: &TableInfo,
        bucket: &Live,
        snapshot: i64,
        size: Size,
    ) -> Result<BucketSplit> {
        let Live { id, marks, of, tiered } = bucket;
        // What expired before the table had a lake is lost to the table, as it is without one.
        let tiered =
            if *tiered == 0 && !table.has_primary_key() { &marks.earliest } else { tiered };
        if *tiered < marks.earliest {
            return Err(Error::storage(format!(
                "{id}: its offsets from {tiered} to {} have expired from the log, and are not in the \
                 lake. Start the tiering job, or query {1}$lake and {1}$log for the rest.",
                marks.earliest, table.name
            )));
        }
        let latest = match (self.spec().shape.time(), marks.past) {
            (None, _) => marks.latest.max(*tiered),
            (Some(_), Some(past)) if table.has_primary_key() => past,
            (Some(_), past) => past.unwrap_or(0).max(*tiered),
        };
        let log_to = if table.has_primary_key() { latest } else { *tiered };
        let end = self.end(id, marks, latest);
        // A time before the log's start is found at that start, and says nothing of the lake's rows.
        let is_by_time = matches!(self.spec().stop, StopCursor::Timestamp(_));
        if end
            .offset()
            .is_some_and(|end| end < log_to || (is_by_time && end <= marks.earliest && end > 0))
        {
            return Err(stops_in_lake().context(id));
        }
        let base = LakeBase { snapshot, of: *of, since: None, log_from: *tiered, log_to, done: 0 };
        let position = match base.tail() {
            _ if size.files > 0 => BucketPosition::Lake(base),
            Some(tail) => BucketPosition::Current(tail),
            None => BucketPosition::Offset(log_to),
        };
        Ok(Split { id: id.clone(), position, end })
    }
}

/// Adds a split, whose share of the lake has this `size`.
fn add(planning: &mut Planning, table: &TableInfo, split: BucketSplit, size: Size) {
    let from = match split.position {
        BucketPosition::Lake(base) => base.log_from,
        BucketPosition::Current(_) => 0,
        position => position.offset(),
    };
    let log = match split.end {
        BucketEnd::Offset(end) if end <= from => RowCount::Exact(0),
        BucketEnd::Offset(end) if table.has_primary_key() => RowCount::About(end.abs_diff(from)),
        BucketEnd::Offset(end) => RowCount::Exact(end.abs_diff(from)),
        _ => RowCount::Unknown,
    };
    planning.rows = planning.rows.plus(log).plus(beyond::rows(size));
    planning.splits.push(split);
}

fn stops_in_lake() -> Error {
    Error::invalid("'full' starts from the lake's rows, so it cannot stop before their end")
}

fn other_buckets(bucket: &Live) -> Error {
    Error::unsupported(format!(
        "{}: the lake does not keep its rows in the {} buckets that Fluss has, so the log cannot be \
         merged with them",
        bucket.id, bucket.of
    ))
}
