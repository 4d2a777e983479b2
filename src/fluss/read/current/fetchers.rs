//! What the readers of one table's buckets share in a scan.

use std::sync::Arc;

use fluss_core::error::Result;
use fluss_core::source::{Budget, ScanContext, SplitId};
use tokio::sync::OnceCell;

use crate::format::log::batch::Witness;
use crate::meta::Bucket;
use crate::read::log::Fetcher;

pub(crate) struct Fetchers {
    /// Fetches `columns`.
    pub(crate) values: Arc<Fetcher>,
    /// Fetches the key.
    pub(crate) keys: Arc<Fetcher>,
    /// The scan's columns, and any more that the cache wants.
    pub(crate) columns: Vec<usize>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) scan: Arc<ScanContext>,
    /// Whether the planned snapshot must not be replaced. That is so when another process planned
    /// the scan, because a task that is run again must get the same rows.
    pub(crate) pinned: bool,
    /// Whether the rows must be those at the planned offset, and at no later one.
    pub(crate) is_past: bool,
    /// Set once the cluster has said that this user may read the table.
    pub(crate) is_readable: OnceCell<()>,
}

/// The questions that a reader of the cache asks the cluster.
impl Fetchers {
    /// The epoch of the connections to the bucket's leader, if it has one.
    pub(crate) async fn epoch(&self, id: &SplitId) -> Option<u64> {
        Some(self.values.client.leader(self.values.table(), id.into()).await.ok()?.epoch())
    }

    /// Fails if the cluster would refuse a fetch. One answer serves the whole scan.
    pub(crate) async fn check_read(&self, id: &SplitId) -> Result<()> {
        let check = || self.values.client.check_read(self.values.table(), id.into());
        self.is_readable.get_or_try_init(check).await.map(drop)
    }

    /// Whether this user can fetch the very batch of `witness`.
    pub(crate) async fn sees(&self, bucket: Bucket, witness: Witness) -> Result<bool> {
        let found =
            self.values.client.witness_at(self.values.table(), bucket, witness.base).await?;
        Ok(found == Some(witness))
    }
}
