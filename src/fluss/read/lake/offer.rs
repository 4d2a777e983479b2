//! The lake as another way to rows that Fluss holds too. It is taken if it is cheaper, and any failure
//! leaves the read to Fluss.

use std::sync::Arc;

use fluss_core::error::Result;
use fluss_core::source::RowCount;
use fluss_lake::{Contents, Listing};

use super::beyond::{self, contents};
use super::cost::{self, Work};
use super::fidelity;
use super::live::{self, Live};
use crate::meta::{Bucket, TableInfo, Tiered};
use crate::options::Preference;
use crate::read::layout::Shape;
use crate::read::tables::FlussSource;

impl FlussSource {
    /// The listing, if the lake is the better way to `live`. `tiered` is asked for unless it is given.
    pub(super) async fn offer(
        &self,
        table: &TableInfo,
        tiered: Option<Tiered>,
        live: &mut [Live],
    ) -> Option<Arc<Listing>> {
        if !self.may_take_offer(table, live) {
            return None;
        }
        let listed = self.list_soon(table, tiered).await;
        let (tiered, listing) = listed
            .inspect_err(|error| log::info!("reading {} from Fluss alone: {error}", table.name))
            .ok()??;
        live::note(live, Some(&tiered));
        self.is_cheaper(table, &listing, live).await.then_some(listing)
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

    pub(super) async fn list_soon(
        &self,
        table: &TableInfo,
        tiered: Option<Tiered>,
    ) -> Result<Option<(Tiered, Arc<Listing>)>> {
        fidelity::check(table)?;
        let lake = self.client().lake(table)?;
        let tiered = if tiered.is_some() { tiered } else { self.client().tiered(table).await? };
        let Some(tiered) = tiered else { return Ok(None) };
        let listing = lake.listing_soon(tiered.snapshot).await?;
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
}

/// Whether the lake's `contents` are the rows that Fluss has in these buckets of one partition. Fluss
/// decides if they differ, as they do after another engine has changed the lake.
pub(super) fn stands_in(table: &TableInfo, contents: &dyn Contents, buckets: &[Live]) -> bool {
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
