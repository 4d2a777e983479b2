//! Asks where the logs of a table's buckets stand, and which snapshots they have.

use std::collections::{BTreeMap, BTreeSet};

use fluss_core::error::{Error, Result};
use fluss_core::source::SplitId;
use futures::{StreamExt, TryStreamExt, stream};

use super::cursor::{StartCursor, StopCursor};
use super::moment::{Marks, Moment};
use super::tables::FlussSource;
use crate::meta::{Bucket, OffsetKind, TableInfo};

impl FlussSource {
    /// The marks of each of `ids`. Reads that name no time share them with the query's other scans.
    pub(super) async fn marks(
        &self,
        table: &TableInfo,
        ids: &[SplitId],
        start: &StartCursor,
    ) -> Result<Vec<Marks>> {
        let mut times = BTreeSet::from([self.narrowing.times.start, self.narrowing.times.end]);
        times.retain(|time| ![i64::MIN, i64::MAX].contains(time));
        if let StartCursor::Timestamp(time) = start {
            times.insert(*time);
        }
        if let StopCursor::Timestamp(time) = self.spec().stop {
            times.insert(time);
        }
        times.extend(self.spec().shape.time());
        let with_snapshots = from_rows(table, start);
        if !times.is_empty() {
            return self.ask_marks(table, ids, with_snapshots, times).await;
        }
        let seen = Moment::seen(self.connection(), table);
        let known = &mut seen.lock().await.marks;
        let key = |id: &SplitId| (Bucket::from(id), with_snapshots);
        let new: Vec<_> = ids.iter().filter(|id| !known.contains_key(&key(id))).cloned().collect();
        let marks = self.ask_marks(table, &new, with_snapshots, times).await?;
        known.extend(new.iter().map(key).zip(marks));
        Ok(ids.iter().map(|id| known[&key(id)].clone()).collect())
    }

    async fn ask_marks(
        &self,
        table: &TableInfo,
        ids: &[SplitId],
        with_snapshots: bool,
        times: BTreeSet<i64>,
    ) -> Result<Vec<Marks>> {
        let client = self.client();
        let buckets: Vec<Bucket> = ids.iter().map(Bucket::from).collect();
        let partitions: BTreeSet<_> =
            ids.iter().filter(|_| with_snapshots).map(|id| id.partition.clone()).collect();
        let snapshots = stream::iter(partitions).map(|p| async move {
            Ok::<_, Error>((client.snapshots(table, p.as_ref()).await?, p))
        });
        let snapshots = snapshots.buffer_unordered(32).map_ok(|(found, p)| (p, found));

        client.locate(table, &buckets).await?;
        let mut at_times = Vec::new();
        for time in times {
            at_times.push((time, client.offsets_at(table, &buckets, time).await?));
        }
        // A snapshot can so be ahead of the latest offset, and then the read goes up to the snapshot.
        let (snapshots, earliest, latest) = futures::try_join!(
            snapshots.try_collect::<BTreeMap<_, _>>(),
            client.offsets(table, &buckets, OffsetKind::Earliest),
            client.offsets(table, &buckets, OffsetKind::Latest),
        )?;
        let marks = ids.iter().enumerate().map(|(i, id)| Marks {
            earliest: earliest[i].min(latest[i]),
            latest: latest[i],
            snapshot: snapshots.get(&id.partition).and_then(|found| found.get(&id.bucket)).copied(),
            times: at_times
                .iter()
                .filter_map(|(time, offsets)| Some((*time, offsets[i]?.min(latest[i]))))
                .collect(),
            past: None,
        });
        Ok(marks.collect())
    }
}

/// Whether a read begins with current rows.
pub(super) fn from_rows(table: &TableInfo, start: &StartCursor) -> bool {
    *start == StartCursor::Full && table.has_primary_key()
}
