//! The snapshots of buckets with their sizes, and how far the lake has come.

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::PartitionRef;

use super::facts::{BucketFacts, Part, Wants};
use super::requests::{Peer, Survey, each};
use crate::meta::{Bucket, TableInfo, Tiered};
use crate::wire::messages::GetSnapshotFiles;

/// How often snapshots are listed, if they keep being replaced before they are measured.
const LISTINGS: usize = 3;

impl Survey<'_> {
    pub(super) async fn note_bases(
        &self,
        table: &TableInfo,
        tiered: Option<&Result<Option<Tiered>>>,
        group: &mut [Part],
    ) {
        for facts in group.iter_mut().flat_map(|part| &mut part.buckets) {
            match tiered {
                Some(Ok(tiered)) => {
                    facts.lake_snapshot = tiered.as_ref().map(|tiered| tiered.snapshot);
                    let offset = tiered.as_ref().map(|tiered| tiered.offset(facts.bucket(table)));
                    facts.lake_offset = offset.or(Some(0));
                }
                Some(Err(error)) => facts.base_problem = Some(error.clone()),
                None => {}
            }
        }
        if self.wants.has(Wants::SNAPSHOTS) && table.has_primary_key() {
            let mut work = Vec::new();
            for part in group {
                work.push(self.note_snapshots(table, part));
            }
            each(work).await;
        }
    }

    async fn note_snapshots(&self, table: &TableInfo, part: &mut Part) {
        let partition = part.partition.as_ref();
        let partition = partition.map(|it| PartitionRef { name: it.name.clone(), id: it.id });
        for _ in 0..LISTINGS {
            let latest = self.in_turn(self.client.snapshots(table, partition.as_ref())).await;
            let mut work = Vec::new();
            for facts in part.buckets.iter_mut().filter(|facts| facts.snapshot_bytes.is_none()) {
                match latest.as_ref().map(|latest| latest.get(&facts.index)) {
                    Err(error) => facts.base_problem = Some(error.clone()),
                    Ok(None) => facts.snapshot_bytes = Some(0),
                    Ok(Some(snapshot)) => {
                        let is_new = facts.snapshot.is_none_or(|tried| tried.id != snapshot.id);
                        facts.snapshot = Some(*snapshot);
                        if is_new && self.wants.has(Wants::SIZES) {
                            work.push(self.note_size(table, snapshot.id, facts));
                        }
                    }
                }
            }
            if !each(work).await.contains(&Some(ErrorKind::NotFound)) {
                return;
            }
        }
    }

    /// Returns how it has failed, if it has.
    async fn note_size(
        &self,
        table: &TableInfo,
        snapshot_id: i64,
        facts: &mut BucketFacts,
    ) -> Option<ErrorKind> {
        let size = self.size(facts.bucket(table), snapshot_id).await;
        facts.snapshot_bytes = size.as_ref().ok().copied();
        facts.base_problem = size.err();
        facts.base_problem.as_ref().map(Error::kind)
    }

    /// A server names a snapshot's files, and only the storage knows their sizes.
    async fn size(&self, bucket: Bucket, snapshot_id: i64) -> Result<i64> {
        let request = GetSnapshotFiles {
            table_id: bucket.table,
            partition_id: bucket.partition,
            bucket: bucket.index,
            snapshot_id,
        };
        let mut bytes = 0_i64;
        for file in self.in_turn(self.client.ask(&request)).await?.files {
            let file = self.try_peer(Peer::Storage, self.client.storage().open(&file.path)).await?;
            bytes = bytes.saturating_add_unsigned(file.len());
        }
        Ok(bytes)
    }
}
