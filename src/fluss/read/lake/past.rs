//! The past of a table that has a lake.
//!
//! A log table's rows carry their commit times in the lake, and are sifted by those. Any other rows
//! stand for the past only together with a log that leads there, or if they have not changed since.

use std::collections::BTreeSet;
use std::sync::Arc;

use fluss_core::error::Result;
use fluss_core::source::RowCount;
use fluss_lake::{Listing, Partition, Share};

use super::beyond::{Survey, contents};
use super::fidelity;
use super::live::{self, Live};
use super::offer::stands_in;
use crate::meta::Tiered;
use crate::options::Preference;
use crate::read::current::can_rewind;
use crate::read::past::{LEAVE_OUT, Travel};
use crate::read::planning::Planning;
use crate::read::tables::FlussSource;

const WHOLE: Share = Share { index: 0, of: 1 };

impl FlussSource {
    pub(in crate::read) async fn unite_past(&self, travel: &Travel<'_>) -> Result<Planning> {
        let table = travel.table;
        let Survey { ids, mut tiered, gone, has_renewed } = self.survey(table).await?;
        let mut planning = Planning { pruned: ids.pruned, has_renewed, ..gone };
        let mut live = self.live(table, ids.wanted).await?;
        travel
            .locate(live.iter_mut().map(|Live { id, marks, .. }| (&*id, marks)).collect())
            .await?;
        live::note(&mut live, tiered.as_ref());
        if tiered.is_none() || !live.iter().all(Live::joins_up) {
            tiered = self.client().tiered(table).await?;
            live::note(&mut live, tiered.as_ref());
        }

        let needs_lake = |bucket: &Live| {
            has_renewed
                || (!table.has_primary_key() && bucket.marks.earliest > 0 && bucket.tiered > 0)
        };
        planning.needs_lake |= has_renewed || live.iter().any(needs_lake);
        let mut needed = None;
        if let Some(tiered) = tiered.as_ref().filter(|_| planning.needs_lake) {
            let listing = self.listing(table, tiered.snapshot, "its older rows").await?;
            // The log of a live partition shows whether the lake's rows are all from before the time.
            let is_vouched_for = |buckets: &&[Live]| {
                !buckets.iter().any(needs_lake)
                    || (!has_renewed && buckets.iter().all(|it| it.marks.past >= Some(it.tiered)))
            };
            let partitions = live.chunk_by(|a, b| a.is_beside(&b.id)).filter(is_vouched_for);
            let vouched = partitions.map(|buckets| name_of(&buckets[0])).collect();
            let lost = live.iter().any(|bucket| !bucket.joins_up());
            self.check_history(travel, &listing, tiered, &vouched, lost).await?;
            needed = Some(listing);
        }
        let offered = self.offer_past(travel, tiered, &live).await;

        let mut in_fluss = Vec::new();
        for buckets in live.chunk_by(|a, b| a.is_beside(&b.id)) {
            let serves = |listing: &&Listing| {
                let can_go_back =
                    if table.has_primary_key() { can_rewind(table) } else { listing.has_places };
                let leads_there =
                    |it: &Live| it.marks.past.is_some_and(|to| it.tiered <= to || can_go_back);
                buckets.iter().all(leads_there)
                    && contents(listing, &buckets[0].id)
                        .is_some_and(|contents| stands_in(table, &**contents, buckets))
            };
            let needed = needed.as_deref().filter(|_| buckets.iter().any(needs_lake));
            match needed.or_else(|| offered.as_deref().filter(serves)) {
                Some(listing) => self.add_partition(table, listing, buckets, &mut planning)?,
                None => in_fluss.extend(buckets.iter().map(|bucket| (&bucket.id, &bucket.marks))),
            }
        }
        // The lake's counts take in its later rows.
        if let (RowCount::Exact(rows), false) = (planning.rows, planning.splits.is_empty()) {
            planning.rows = RowCount::About(rows);
        }
        let (splits, rows) = travel.splits(in_fluss).await?;
        planning.splits.extend(splits);
        planning.rows = planning.rows.plus(rows);
        Ok(planning)
    }

    /// The listing, if the user prefers the lake, or if Fluss may have no base for the time.
    async fn offer_past(
        &self,
        travel: &Travel<'_>,
        tiered: Option<Tiered>,
        live: &[Live],
    ) -> Option<Arc<Listing>> {
        let table = travel.table;
        let is_too_late = |Live { marks, .. }: &Live| {
            marks.earliest > 0 && marks.snapshot.map(|it| it.log_offset) > marks.past
        };
        let may_help = table.has_primary_key()
            && !can_rewind(table)
            && fidelity::is_exact(table)
            && live.iter().any(is_too_late);
        let is_wanted = may_help || self.connection().options().preference == Preference::Lake;
        let listed = self.list_soon(table, Some(tiered.filter(|_| is_wanted)?)).await;
        let listed = listed
            .inspect_err(|error| log::info!("reading {} from Fluss alone: {error}", table.name));
        Some(listed.ok()??.1)
    }

    /// Fails unless `listing` can stand for the time in each partition that can hold a match, apart
    /// from those that a log has `vouched` for. `lost` says that some log expired before it was tiered.
    async fn check_history(
        &self,
        travel: &Travel<'_>,
        listing: &Listing,
        tiered: &Tiered,
        vouched: &BTreeSet<&str>,
        lost: bool,
    ) -> Result<()> {
        let table = travel.table;
        let is_sifted = !table.has_primary_key() && listing.has_places;
        let sizes = listing.partitions.values().map(|partition| partition.contents.size(WHOLE));
        let rows = sizes.map(|size| if size.has_deletes { 0 } else { size.rows });
        if is_sifted && !lost && rows.fold(0, u64::saturating_add) >= tiered.offsets() {
            return Ok(());
        }

        let lake = self.client().lake(table)?;
        let then = match lake.commit_before(travel.millis).await? {
            Some(commit) => Some(lake.listing(commit.snapshot).await?),
            None => None,
        };
        let is_kept = |name: &str| {
            let [then, now] = [then.as_deref(), Some(listing)]
                .map(|listing| Some(&listing?.partitions.get(name)?.contents));
            match (then, now) {
                // Rows are only added, unless another engine has removed some.
                (Some(then), Some(now)) if is_sifted => {
                    let (then, now) = (then.size(WHOLE), now.size(WHOLE));
                    then.rows <= now.rows && !now.has_deletes
                }
                (Some(then), Some(now)) => then.files().is_some_and(|it| Some(it) == now.files()),
                (None, _) => is_sifted,
                (Some(_), None) => false,
            }
        };
        if then.as_ref().is_some_and(|then| then.snapshot == listing.snapshot) {
            return Ok(());
        }
        let mut all = listing.partitions.iter().chain(then.iter().flat_map(|it| &it.partitions));
        let changed = all.find(|(name, Partition { values, .. })| {
            (is_sifted || !vouched.contains(name.as_str()))
                && self.narrowing.keeps_partition(table, self.layout(), values)
                && (then.is_none() || !is_kept(name))
        });
        let Some((name, _)) = changed else { return Ok(()) };
        let reach = lake.commit_before(i64::MAX).await?.map(|commit| commit.millis + 1);
        let cause = "which does not tell what they were at that time";
        Err(match table.is_partitioned() {
            true => travel
                .gone(
                    format_args!("rows of its partition '{name}' live only in the lake, {cause}"),
                    reach,
                )
                .with_advice(LEAVE_OUT),
            false => {
                travel.gone(format_args!("its older rows live only in the lake, {cause}"), reach)
            }
        })
    }
}

/// What the lake calls the partition of a bucket.
fn name_of(bucket: &Live) -> &str {
    bucket.id.partition.as_ref().map_or("", |partition| &partition.name)
}
