//! The partitions that a lake has beyond those of Fluss.
//!
//! A partition that expires or is dropped stays in the lake. The servers remember its id, and the lake
//! its name. If it is made again, the lake has the rows of both under that name.

use std::collections::HashSet;
use std::sync::Arc;

use fluss_core::error::{Error, Result};
use fluss_core::source::{RowCount, Split, SplitId};
use fluss_lake::{Contents, Listing, Partition as LakePartition, Share, Size};

use super::fidelity;
use crate::meta::{Partition, TableInfo, Tiered};
use crate::read::planning::{Ids, Planning};
use crate::read::position::{BucketEnd, BucketPosition, BucketSplit, LakeBase};
use crate::read::tables::FlussSource;

/// A table's buckets in Fluss, and what the read needs of the lake besides.
#[derive(Default)]
pub(in crate::read) struct Survey {
    pub(super) ids: Ids,
    /// What was tiered before the partitions were listed, if that was asked.
    pub(super) tiered: Option<Tiered>,
    /// The splits of the partitions that only the lake has.
    pub(super) gone: Planning,
    /// Whether a partition of Fluss may have an earlier one's rows in the lake.
    pub(super) has_renewed: bool,
}

impl Survey {
    /// A survey of these buckets alone.
    pub(in crate::read) fn of(wanted: Vec<SplitId>) -> Self {
        Self { ids: Ids { wanted, ..Ids::default() }, ..Self::default() }
    }

    pub(super) fn is_all_in_fluss(&self) -> bool {
        self.gone.splits.is_empty() && (!self.has_renewed || self.ids.wanted.is_empty())
    }
}

impl FlussSource {
    /// Whether Fluss itself holds every current row that this read can need, so that lookups would
    /// find them all.
    pub async fn is_all_in_fluss(&self, table: &TableInfo) -> Result<bool> {
        Ok(!(table.has_lake() && table.is_partitioned())
            || self.survey(table).await?.is_all_in_fluss())
    }

    pub(in crate::read) async fn survey(&self, table: &TableInfo) -> Result<Survey> {
        // This comes first, or a partition that is made and tiered meanwhile would seem to be gone.
        let tiered = if table.is_partitioned() { self.client().tiered(table).await? } else { None };
        let mut survey = Survey { ids: self.ids(table).await?, tiered, ..Survey::default() };
        let Some(tiered) = &survey.tiered else { return Ok(survey) };
        let live = &survey.ids.partitions;
        let ids: HashSet<_> = live.iter().map(|partition| partition.id).collect();
        let dropped: Vec<_> =
            tiered.partitions.iter().filter(|(id, _)| !ids.contains(id)).collect();
        let may_match = |name: &Option<String>| {
            let values = name.iter().flat_map(|name| name.split('$')).map(str::to_owned);
            self.narrowing.keeps_partition(table, self.layout(), &values.collect::<Vec<_>>())
        };
        if !dropped.iter().any(|(_, name)| may_match(name)) {
            return Ok(survey);
        }
        let listing = self.listing(table, tiered.snapshot, "some of its partitions").await?;
        let names: HashSet<_> = live.iter().map(|partition| &partition.name).collect();
        let gone = listing.partitions.keys().filter(|name| !names.contains(name)).count();
        survey.has_renewed = dropped.len() > gone;
        survey.gone = self.lake_splits(table, &listing, |name| !names.contains(name));
        Ok(survey)
    }

    /// The listing of a snapshot that alone has `what` the read needs.
    pub(super) async fn listing(
        &self,
        table: &TableInfo,
        snapshot: i64,
        what: &str,
    ) -> Result<Arc<Listing>> {
        let listing = async {
            fidelity::check(table)?;
            self.client().lake(table)?.listing(snapshot).await
        };
        listing.await.map_err(|error| {
            let (name, cause) = (&table.name, error.to_string());
            let message = format!(
                "{name}: {what} live only in the lake, which cannot be read: {}. {name}$log has \
                 what Fluss still holds.",
                cause.trim_start_matches(&format!("the lake of {name}: ")).trim_end_matches('.')
            );
            Error::new(error.kind(), message)
        })
    }

    /// The splits of the lake's latest snapshot, with no log after them.
    pub(in crate::read) async fn plan_lake(&self, table: &TableInfo) -> Result<Planning> {
        let lake = self.client().lake(table)?;
        Ok(match lake.head().await?.snapshot {
            Some(snapshot) => self.lake_splits(table, &*lake.listing(snapshot).await?, |_| true),
            None => Planning::default(),
        })
    }

    /// Splits with no log for those partitions of `listing` that are `wanted` and can hold a match.
    /// Such a partition has a negative id, which tells it from any in Fluss.
    fn lake_splits(
        &self,
        table: &TableInfo,
        listing: &Listing,
        wanted: impl Fn(&String) -> bool,
    ) -> Planning {
        let (of, mut planning) = (table.buckets, Planning::default());
        let buckets = self.narrowing.buckets(table, of);
        for (id, (name, LakePartition { values, contents })) in (1_i64..).zip(&listing.partitions) {
            if !wanted(name) || !self.narrowing.keeps_partition(table, self.layout(), values) {
                continue;
            }
            let partition =
                Partition { id: -id, name: name.clone(), values: values.clone(), buckets: of };
            let buckets = buckets.as_ref().filter(|_| contents.has_buckets(of));
            for id in table.split_ids(Some(&partition).filter(|_| table.is_partitioned())) {
                let size = contents.size(Share { index: id.bucket, of });
                if size.files > 0 && buckets.is_none_or(|buckets| buckets.contains(&id.bucket)) {
                    planning.splits.push(without_log(id, listing.snapshot, of));
                    planning.rows = planning.rows.plus(rows(size));
                    planning.needs_lake = true;
                }
            }
        }
        planning
    }
}

/// A split of one of `of` shares of a snapshot, with no log after it.
pub(super) fn without_log(id: SplitId, snapshot: i64, of: i32) -> BucketSplit {
    let base = LakeBase { snapshot, of, since: None, log_from: 0, log_to: 0, done: 0 };
    Split { id, position: BucketPosition::Lake(base), end: BucketEnd::Offset(0) }
}

pub(super) fn rows(size: Size) -> RowCount {
    if size.has_deletes { RowCount::About(size.rows) } else { RowCount::Exact(size.rows) }
}

/// What `listing` has of the partition of a bucket.
pub(super) fn contents<'a>(listing: &'a Listing, id: &SplitId) -> Option<&'a Arc<dyn Contents>> {
    let name = id.partition.as_ref().map_or("", |partition| &partition.name);
    listing.partitions.get(name).map(|partition| &partition.contents)
}
