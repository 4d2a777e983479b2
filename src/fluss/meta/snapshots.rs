//! Which KV snapshots a table has.

use std::collections::HashMap;

use fluss_core::error::Result;
use fluss_core::source::PartitionRef;

use super::client::Client;
use super::release::Release;
use super::table_info::TableInfo;
use crate::wire::messages::{DropLease, GetLatestSnapshots};

#[derive(Debug, Clone, Copy)]
pub struct Snapshot {
    pub id: i64,
    /// The first offset of the log that the snapshot does not hold.
    pub log_offset: i64,
}

impl Client {
    /// Lets the servers delete the snapshots that are held under this id, if any are.
    pub async fn drop_lease(&self, id: &str) -> Result<()> {
        self.require(vec![(Release::V0_9, "a lease on snapshots".to_owned())]).await?;
        self.command(&DropLease { lease_id: id.to_owned() }).await.map(drop)
    }

    /// The latest snapshot of each bucket that has one, in a table or one of its partitions.
    pub async fn snapshots(
        &self,
        table: &TableInfo,
        partition: Option<&PartitionRef>,
    ) -> Result<HashMap<i32, Snapshot>> {
        let request = GetLatestSnapshots {
            path: (&table.name).into(),
            partition: partition.map(|p| p.name.clone()),
        };
        let answer = self.ask(&request).await?;
        if (answer.table_id, answer.partition_id) != (table.id, partition.map(|p| p.id)) {
            return Err(table.changed("was dropped and re-created, or a partition of it was,"));
        }
        let buckets = answer.buckets.iter();
        Ok(buckets
            .filter_map(|b| {
                Some((b.bucket, Snapshot { id: b.snapshot_id?, log_offset: b.log_offset? }))
            })
            .collect())
    }
}
