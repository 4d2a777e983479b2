//! Chooses the base of each bucket of a table that has a lake.
//!
//! The lake is needed for a log that has expired, and for partitions that were dropped. Elsewhere it is
//! only an offer: it is taken if it is cheaper, and any failure leaves the read to Fluss.

use std::sync::Arc;

use fluss_core::error::{Error, Result};
use fluss_core::source::{RowCount, Split, SplitId};
use fluss_lake::{Contents, Listing, Share, Size};

use super::beyond::{self, Survey, contents};
use super::cost::{self, Work};
use super::fidelity;
use crate::meta::{Bucket, TableInfo, Tiered};
use crate::options::Preference;
use crate::read::cursor::{StartCursor, StopCursor};
use crate::read::layout::Shape;
use crate::read::planning::{Marks, Planning};
use crate::read::position::{BucketEnd, BucketPosition, BucketSplit, LakeBase};
use crate::read::tables::FlussSource;

/// One bucket in Fluss.
struct Live {
    id: SplitId,
    marks: Marks,
    /// How many buckets its partition has.
    of: i32,
    /// The first offset that the lake does not hold.
    tiered: i64,
}

impl Live {
    /// Whether the log has all that comes after the lake.
    fn joins_up(&self) -> bool {
        self.marks.earliest <= self.tiered
    }

    fn share(&self) -> Share {
        Share { index: self.id.bucket, of: self.of }
    }
}

/// The partition of a bucket, for grouping.
fn partition(id: &SplitId) -> Option<i64> {
    Bucket::from(id).partition
}

impl FlussSource {
    /// The splits of all that `survey` has found, from the table's beginning.
    pub(in crate::read) async fn unite(
        &self,
        table: &TableInfo,
        survey: Survey,
    ) -> Result<Planning> {
        self.check_beyond(table, &survey)?;
        let Survey { ids, mut tiered, gone, has_renewed } = survey;
        let keyed = table.has_primary_key();
        // UPDATE and DELETE can change only the rows that Fluss holds.
        let has_renewed = has_renewed && self.spec().shape != Shape::Located;
        let (mut pruned, mut live) = (ids.pruned, self.live(table, ids.wanted).await?);

        // The log may have expired into a snapshot that is newer than the survey's.
        let is_needed = |bucket: &Live| has_renewed || (!keyed && bucket.marks.earliest > 0);
        let is_behind = |bucket: &Live| {
            bucket.marks.earliest > tiered.as_ref().map_or(0, |t| t.offset((&bucket.id).into()))
        };
        if live.iter().any(|bucket| is_needed(bucket) && is_behind(bucket)) {
            tiered = self.client().tiered(table).await?;
        }
        let note = |live: &mut [Live], tiered: &Tiered| {
            live.iter_mut().for_each(|bucket| bucket.tiered = tiered.offset((&bucket.id).into()));
        };
        tiered.iter().for_each(|tiered| note(&mut live, tiered));
        // A log that expired before its table had a lake has left nothing there.
        let is_needed = |bucket: &Live| is_needed(bucket) && (has_renewed || bucket.tiered > 0);
        let mut listing = None;
        if let Some(tiered) = tiered.as_ref().filter(|_| live.iter().any(is_needed)) {
            listing = Some(self.listing(table, tiered.snapshot, "its older rows").await?);
        }
        let mut takes_offer = false;
        if live.iter().any(|bucket| !is_needed(bucket)) && self.may_take_offer(table, &live) {
            match self.offer(table, tiered, listing.clone()).await {
                Ok(None) => {}
                Ok(Some((tiered, offered))) => {
                    note(&mut live, &tiered);
                    takes_offer = self.is_cheaper(table, &offered, &live).await;
                    listing = Some(offered);
                }
                Err(error) => log::info!("reading {} from Fluss alone: {error}", table.name),
            }
        }

        let mut planning = gone;
        let mut splits = Vec::new();
        for buckets in live.chunk_by(|a, b| partition(&a.id) == partition(&b.id)) {
            let stored =
                listing.as_deref().and_then(|l| Some((l.snapshot, contents(l, &buckets[0].id))));
            let needed = listing.is_some() && buckets.iter().any(is_needed);
            planning.needs_lake |= needed;
            let Some((snapshot, contents)) = stored.filter(|(_, contents)| {
                needed || (takes_offer && contents.is_some_and(|c| stands_in(table, &**c, buckets)))
            }) else {
                for bucket in buckets {
                    splits.push((self.without_lake(table, bucket)?, None));
                }
                continue;
            };
            // Unless the lake keeps Fluss's buckets, a bucket's rows can be in any share.
            let mut others = Vec::new();
            if contents.is_some_and(|contents| !contents.has_buckets(buckets[0].of)) {
                if keyed {
                    return Err(other_buckets(&buckets[0]));
                }
                let ours = |id: &mut SplitId| partition(id) == partition(&buckets[0].id);
                others = pruned.extract_if(.., ours).collect();
            }
            let size = |share| contents.map_or_else(Size::default, |contents| contents.size(share));
            for bucket in buckets {
                let size = size(bucket.share());
                splits.push((self.with_lake(table, bucket, snapshot, size)?, Some(size)));
            }
            for id in others {
                let (of, end) = (buckets[0].of, BucketEnd::Offset(0));
                let base = LakeBase { snapshot, of, since: None, log_from: 0, log_to: 0, done: 0 };
                let size = size(Share { index: id.bucket, of });
                splits.push((Split { id, position: BucketPosition::Lake(base), end }, Some(size)));
            }
        }
        let rows = match keyed && !planning.needs_lake {
            true => {
                self.count(
                    table,
                    &splits.iter().map(|(split, _)| split.clone()).collect::<Vec<_>>(),
                )
                .await
            }
            false => splits
                .iter()
                .map(|(split, size)| count(table, split, *size))
                .fold(RowCount::Exact(0), RowCount::plus),
        };
        planning.rows = planning.rows.plus(rows);
        planning.splits.extend(splits.into_iter().map(|(split, _)| split));
        planning.pruned = pruned;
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

    async fn live(&self, table: &TableInfo, ids: Vec<SplitId>) -> Result<Vec<Live>> {
        let marks = self.marks(table, &ids, &StartCursor::Full).await?;
        let live = |(id, marks): (SplitId, Marks)| {
            let of = self.client().routing_count(table, Bucket::from(&id));
            Live { id, marks, of, tiered: 0 }
        };
        Ok(ids.into_iter().zip(marks).map(live).collect())
    }

    /// Whether the lake is worth a look for rows that Fluss holds too.
    fn may_take_offer(&self, table: &TableInfo, live: &[Live]) -> bool {
        let shape = self.spec().shape;
        let offsets = live.iter().map(|bucket| bucket.marks.latest.unsigned_abs());
        match self.connection().options().preference {
            Preference::Fluss => false,
            Preference::Lake => shape != Shape::Located,
            // A stream keeps the log's order and offsets where it can.
            Preference::Cheaper => {
                shape == Shape::Current
                    && !self.narrowing.count_only
                    && offsets.fold(0, u64::saturating_add) >= cost::FEWEST_OFFSETS
                    && fidelity::is_exact(table)
            }
        }
    }

    /// What the lake has, as far as that is not known already.
    async fn offer(
        &self,
        table: &TableInfo,
        tiered: Option<Tiered>,
        listing: Option<Arc<Listing>>,
    ) -> Result<Option<(Tiered, Arc<Listing>)>> {
        fidelity::check(table)?;
        let lake = self.client().lake(table)?;
        let tiered = if tiered.is_some() { tiered } else { self.client().tiered(table).await? };
        let Some(tiered) = tiered else { return Ok(None) };
        let listing = match listing {
            Some(listing) => listing,
            None => lake.listing_soon(tiered.snapshot).await?,
        };
        Ok(Some((tiered, listing)))
    }

    async fn is_cheaper(&self, table: &TableInfo, listing: &Listing, live: &[Live]) -> bool {
        if self.connection().options().preference == Preference::Lake {
            return true;
        }
        let mut work = Work::default();
        for bucket @ Live { id, marks, tiered, .. } in live {
            let after = |offset: i64| u64::try_from(marks.latest - offset).unwrap_or(0);
            work.lake.extend(contents(listing, id).map(|contents| contents.size(bucket.share())));
            work.tiered = work.tiered.saturating_add(tiered.unsigned_abs());
            work.after_lake = work.after_lake.saturating_add(after(*tiered));
            let snapshot = marks.snapshot.map_or(0, |snapshot| snapshot.log_offset);
            work.after_snapshots = work.after_snapshots.saturating_add(after(snapshot));
        }
        // A lake that is never compacted can hold many versions of each row.
        if work.favours_lake(table) && work.lake.iter().any(|size| size.has_deletes) {
            let buckets: Vec<_> = live.iter().map(|bucket| Bucket::from(&bucket.id)).collect();
            work.current_rows = self.client().row_count(table, &buckets).await;
        }
        work.favours_lake(table)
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
        let latest = marks.latest.max(*tiered);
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

/// Whether the lake's `contents` are the rows that Fluss has in these buckets of one partition. Fluss
/// decides if they differ, as they do after another engine has changed the lake.
fn stands_in(table: &TableInfo, contents: &dyn Contents, buckets: &[Live]) -> bool {
    let of = buckets[0].of;
    let is_whole = |buckets: &[Live]| {
        let sizes = buckets.iter().map(|bucket| beyond::rows(contents.size(bucket.share())));
        let offsets = buckets.iter().map(|bucket| RowCount::Exact(bucket.tiered.unsigned_abs()));
        sizes.reduce(RowCount::plus) == offsets.reduce(RowCount::plus)
    };
    buckets.iter().all(Live::joins_up)
        && match (table.has_primary_key(), contents.has_buckets(of)) {
            (true, has_buckets) => has_buckets,
            (false, true) => is_whole(buckets),
            (false, false) => buckets.len() == of as usize && is_whole(buckets),
        }
}

/// The rows of a split, of which `size` are in the lake.
fn count(table: &TableInfo, split: &BucketSplit, size: Option<Size>) -> RowCount {
    let BucketEnd::Offset(end) = split.end else { return RowCount::Unknown };
    let from = match split.position {
        BucketPosition::Lake(base) => base.log_from,
        BucketPosition::Current(_) => 0,
        position => position.offset(),
    };
    let log = match u64::try_from(end - from).unwrap_or(0) {
        offsets @ 1.. if table.has_primary_key() => RowCount::About(offsets),
        offsets => RowCount::Exact(offsets),
    };
    size.map_or(log, |size| log.plus(beyond::rows(size)))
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
