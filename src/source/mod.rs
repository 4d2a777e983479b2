//! What every source shares: splits, cursors, row kinds, and the contract of a reader.
//!
//! ```text
//! cursors ──Source::plan──▶ splits ──Reader::read──▶ chunks (a batch and the position after it)
//!                             ▲                          │
//!                             └──────Source::resume──────┘ checkpoint
//! ```
//!
//! This layer knows Arrow but not DataFusion, whose memory pool, expressions and metrics come in
//! through the traits in [`context`].

mod budget;
mod context;
mod cursor;
mod feed;
mod row_kind;
mod split;

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;

pub(crate) use self::budget::{Budget, Permit};
#[cfg(test)]
pub(crate) use self::context::Unlimited;
pub(crate) use self::context::{
    Bounds, Counter, Memory, Metrics, Predicate, Reservation, ScanContext,
};
#[cfg(feature = "pulsar")]
pub(crate) use self::cursor::parse_timestamp;
pub use self::cursor::{Offsets, StartCursor, StopCursor};
pub(crate) use self::feed::{DRAINED_AND_DROPPED, Event, discover, feed};
pub use self::row_kind::{ROW_KIND_COLUMN, RowKind};
#[cfg(feature = "pulsar")]
pub(crate) use self::split::MessageId;
pub(crate) use self::split::{End, PartitionRef, Position, Rows, Split, SplitId};
use crate::error::Result;

/// A system that keeps ordered, replayable splits of rows.
#[async_trait]
pub(crate) trait Source: Any + Debug + Send + Sync {
    /// What is read, in a few words, for plans and logs.
    fn name(&self) -> String;

    /// What plans call a scan of this source.
    fn node_name(&self) -> &'static str;

    /// Every column that a scan can ask for.
    fn schema(&self) -> SchemaRef;

    /// Resolves the cursors to splits, empty ones included.
    async fn plan(&self) -> Result<Plan>;

    /// Checks that `splits` from a checkpoint still belong to this source, and goes on from them.
    async fn resume(&self, splits: Vec<Split>) -> Result<Plan>;

    /// Whether a read never ends.
    fn is_unbounded(&self) -> bool;

    /// How often a stream should call [`Self::discover`], if new splits can appear at all.
    fn discovery_interval(&self) -> Option<Duration>;

    /// The splits that have appeared beside `known`, each from its start.
    async fn discover(&self, known: &[SplitId]) -> Result<Vec<Split>>;

    /// Makes the reader that all partitions of one scan share.
    fn open(&self, plan: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>>;

    /// Tells the source that everything before the positions of `splits` is durably processed.
    #[cfg(any(feature = "job", feature = "pulsar"))]
    async fn commit(&self, _splits: &[Split]) -> Result<()> {
        Ok(())
    }
}

/// The splits of one read.
#[derive(Debug, Clone, Default)]
pub(crate) struct Plan {
    pub(crate) splits: Vec<Split>,
    pub(crate) rows: RowCount,
    /// Whatever must stay alive while the splits are read, such as a lease.
    pub(crate) guard: Option<Arc<dyn Any + Send + Sync>>,
}

/// How many rows a plan's splits hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum RowCount {
    /// Certain: it may answer `count(*)` without a scan.
    Exact(u64),
    About(u64),
    #[default]
    Unknown,
}

impl RowCount {
    pub(crate) fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Exact(a), Self::Exact(b)) => Self::Exact(a.saturating_add(b)),
            (Self::Exact(a) | Self::About(a), Self::Exact(b) | Self::About(b)) => {
                Self::About(a.saturating_add(b))
            }
            _ => Self::Unknown,
        }
    }
}

/// Reads splits, for one scan.
pub(crate) trait Reader: Send + Sync {
    /// The chunks of `split`, in order. Nothing happens before the stream is polled, or after it
    /// is dropped.
    fn read(self: Arc<Self>, split: Split) -> BoxStream<'static, Result<Chunk>>;
}

/// Rows of one split, maybe none, and the position after them.
///
/// A `-U` row and its `+U` row are never parted.
#[derive(Debug)]
pub(crate) struct Chunk {
    pub(crate) batch: RecordBatch,
    pub(crate) position: Position,
    /// How many offsets the split is known to hold beyond `position`.
    pub(crate) lag: u64,
}
