//! What a lake offers, whatever its format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
use fluss_core::error::Result;
use fluss_core::source::{Bounds, Budget, Metrics, ScanContext};
use futures::stream::BoxStream;

/// The columns in which Fluss before 1.0 records each row's bucket, offset and commit time.
pub const PLACES: [&str; 3] = ["__bucket", "__offset", "__timestamp"];

/// A table in one format and catalog.
#[async_trait]
pub(crate) trait Format: Send + Sync {
    async fn head(&self) -> Result<Head>;

    async fn listing(&self, snapshot: i64) -> Result<Listing>;

    async fn commit_before(&self, millis: i64) -> Result<Option<Commit>>;

    fn snapshots_schema(&self) -> SchemaRef;

    /// A row for each snapshot, in the columns of the format's own `snapshots` table.
    async fn snapshots(&self) -> Result<RecordBatch>;
}

/// A lake table as it is now.
#[derive(Debug, Clone, Copy)]
pub struct Head {
    pub snapshot: Option<i64>,
    /// Whether it has the columns [`PLACES`].
    pub has_places: bool,
}

/// A snapshot, and when it was committed, in milliseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub struct Commit {
    pub snapshot: i64,
    pub millis: i64,
}

/// One snapshot's partitions.
pub struct Listing {
    pub snapshot: i64,
    /// Whether it has the columns [`PLACES`].
    pub has_places: bool,
    /// By the names that Fluss gives them. A table without partitions has one with an empty name,
    /// unless it has no files.
    pub partitions: BTreeMap<String, Partition>,
}

pub struct Partition {
    /// A value for each partition key, as partition names spell them.
    pub values: Vec<String>,
    pub contents: Arc<dyn Contents>,
}

/// One of `of` disjoint parts of a partition's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Share {
    pub index: i32,
    pub of: i32,
}

/// The rows of one partition of a snapshot.
///
/// The rows of a share are numbered from 0. Checkpoints store those numbers, so every release must
/// give a share the same rows in the same order.
pub trait Contents: Send + Sync {
    /// Whether each of that many shares holds exactly the rows of the Fluss bucket with its index.
    fn has_buckets(&self, count: i32) -> bool;

    fn size(&self, share: Share) -> Size;

    /// The paths of all files that decide its rows, unless only the format's own reader knows them.
    fn files(&self) -> Option<BTreeSet<&str>>;

    /// The last item is empty, and its `first` is the number of rows in the share.
    fn read(self: Arc<Self>, share: Share, request: Request) -> BoxStream<'static, Result<Rows>>;
}

/// What the metadata says of a share.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Size {
    pub files: u64,
    /// The rows in its files, old versions and deleted rows included.
    pub rows: u64,
    /// Whether some of those rows may be old or deleted.
    pub has_deletes: bool,
}

#[derive(Clone)]
pub struct Request {
    /// The columns, by name, and the types to give them. One that the lake lacks is NULL.
    pub fields: Vec<FieldRef>,
    /// The number of the first row that is wanted.
    pub from: u64,
    pub filter: Option<Filter>,
    pub resources: Resources,
}

/// Rules out files and row groups. It does not test single rows.
#[derive(Clone)]
pub struct Filter {
    /// The columns whose bounds it takes, with `None` for one that is not in the lake.
    pub fields: Vec<Option<FieldRef>>,
    pub may_match: Arc<MayMatch>,
}

type MayMatch = dyn Fn(&[Option<Bounds>]) -> bool + Send + Sync;

/// Consecutive rows of a share.
#[derive(Debug)]
pub struct Rows {
    /// The number of the first. It leaps over the rows that a [`Filter`] has ruled out.
    pub first: u64,
    pub len: usize,
    pub columns: Vec<ArrayRef>,
}

/// What all shares of one scan draw on.
///
/// A share takes keys, then footers, then chunks. Each has its own budget, so that no share waits
/// for the budget that it holds itself.
#[derive(Clone)]
#[cfg_attr(not(feature = "files"), allow(dead_code))]
pub struct Resources {
    pub(crate) keys: Arc<Budget>,
    pub(crate) footers: Arc<Budget>,
    pub(crate) chunks: Arc<Budget>,
    pub(crate) metrics: Arc<dyn Metrics>,
    pub(crate) batch_rows: usize,
    pub(crate) batch_bytes: usize,
}

impl Resources {
    /// `buffer` is the most bytes to fetch ahead, and to hold of deleted keys.
    pub fn new(scan: &ScanContext, buffer: usize) -> Self {
        let budget = |limit| Budget::new(limit, &*scan.memory);
        Self {
            keys: budget(buffer),
            footers: budget(buffer.min(16 << 20)),
            chunks: budget(buffer),
            metrics: Arc::clone(&scan.metrics),
            batch_rows: scan.batch_rows,
            batch_bytes: scan.batch_bytes(),
        }
    }
}
