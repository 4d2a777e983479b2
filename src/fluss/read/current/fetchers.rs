//! What the readers of one table's buckets share in a scan.

use std::sync::Arc;

use fluss_core::source::{Budget, ScanContext};

use crate::read::log::Fetcher;

pub(crate) struct Fetchers {
    /// Fetches the scan's columns.
    pub(crate) values: Arc<Fetcher>,
    /// Fetches the key.
    pub(crate) keys: Arc<Fetcher>,
    pub(crate) columns: Vec<usize>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) scan: Arc<ScanContext>,
    /// Whether the planned snapshot must not be replaced. That is so when another process planned
    /// the scan, because a task that is run again must get the same rows.
    pub(crate) pinned: bool,
}
