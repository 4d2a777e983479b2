//! Creating a table, around two races in which a coordinator loses track of it.

use std::time::Duration;

use fluss_core::error::{Error, Result};
use fluss_core::runtime::Backoff;

use super::client::Client;
use super::release;
use crate::format::{TableDefinition, TableName};
use crate::wire::messages as wire;

/// A deletion or an election takes a moment. A deletion takes longer if one of its servers is down.
const WAIT: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 3;

impl Client {
    /// Creates a table. If it has buckets, they have leaders when this returns.
    pub async fn create_table(&self, name: &TableName, table: &TableDefinition) -> Result<()> {
        self.require(release::needs_of_table(table)).await?;
        let request = wire::CreateTable {
            path: name.into(),
            json: table.to_json().into(),
            ignore_if_exists: false,
        };
        let overlooked = |more: &str| {
            Error::unavailable(format!("the coordinator has given the new table no leaders{more}"))
        };
        for _ in 0..ATTEMPTS {
            self.await_deletion(name).await;
            self.command(&request).await?;
            if !self.is_overlooked(name).await {
                return Ok(());
            }
            log::warn!("the coordinator has overlooked the new table {name}, so it is made again");
            let dropped = self.drop_table(name, true).await;
            dropped.map_err(|e| {
                overlooked(&format!(", and it cannot be dropped to try again: {e}"))
            })?;
        }
        Err(overlooked(&format!(" in {ATTEMPTS} attempts. Its log may say why.")))
    }

    /// What the coordinator knows of a table. It answers after the events that it has queued.
    async fn held(&self, name: &TableName) -> Option<wire::TableMetadata> {
        let request = wire::Metadata { tables: vec![name.into()], ..Default::default() };
        self.command(&request).await.ok()?.tables.pop()
    }

    /// Waits until the coordinator has finished deleting any dropped table of this name.
    ///
    /// At that moment it forgets the name, even if a new table has it by then. It would then never tell
    /// the leaders of a column that is added to the new table, and they would refuse every upsert.
    async fn await_deletion(&self, name: &TableName) {
        let mut backoff = Backoff::new(WAIT);
        while self.held(name).await.is_some()
            && let Err(missing) = self.table(name).await
        {
            if backoff.after(missing).await.is_err() {
                return log::warn!("the coordinator is still deleting an earlier table {name}");
            }
        }
    }

    /// Whether no bucket of the table that was just created gets a leader, so that it can hold no rows.
    ///
    /// A coordinator learns of a new table when its empty node in ZooKeeper changes. If it is busy with
    /// other tables, it may first see the node after that change, and then only a restart mends it.
    async fn is_overlooked(&self, name: &TableName) -> bool {
        let (mut backoff, mut id) = (Backoff::new(WAIT), None);
        while let Some(table) = self.held(name).await
            && *id.get_or_insert(table.table_id) == table.table_id
            && !table.buckets.is_empty()
            && table.buckets.iter().all(|bucket| bucket.leader.is_none_or(|leader| leader < 0))
        {
            if backoff.after(Error::unavailable("it has no leaders")).await.is_err() {
                return true;
            }
        }
        false
    }
}
