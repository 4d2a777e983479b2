//! The traits that a source implements, and what passes through them.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::context::ScanContext;
use super::split::{Position, Split, SplitId};
use crate::error::Result;

/// The error code by which [`Source::prepare`] says that another reader has taken some of the rows.
/// A run that goes on from the last checkpoint is not given them.
pub const OVERTAKEN: i32 = i32::MIN + 1;

/// A system that keeps ordered, replayable splits of rows.
#[async_trait]
pub trait Source: Any + Debug + Send + Sync {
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

    /// Prepares `splits` for a checkpoint: adds to their positions whatever a later read needs to
    /// tell that they still mean the same rows.
    async fn secure(&self, splits: Vec<Split>) -> Result<Vec<Split>> {
        Ok(splits)
    }

    /// Whether a read never ends.
    fn is_unbounded(&self) -> bool;

    /// Whether rows can be of another kind than `+I`.
    fn has_changes(&self) -> bool {
        false
    }

    /// Whether reading `split` may have to wait for rows that are not written yet.
    fn waits(&self, split: &Split) -> bool;

    /// Whether `split` stands among rows that come before its log, and in no order of time.
    fn is_in_base(&self, _split: &Split) -> bool {
        false
    }

    /// About how many offsets each of `splits` holds beyond its position, as the servers say now.
    /// It is 0 only for a split that has caught up.
    async fn backlog(&self, splits: &[Split]) -> Result<Vec<u64>>;

    /// The range of `split` as plans show it, such as `120..500`.
    fn show_range(&self, split: &Split) -> Result<String>;

    /// A substitute for queries to read, if reading this source would disturb state that it shares
    /// with other readers, such as a subscription.
    fn for_query(&self) -> Result<Option<Arc<dyn Source>>> {
        Ok(None)
    }

    /// How often a read should call [`Self::discover`], if new splits can appear at all.
    fn discovery_interval(&self) -> Option<Duration>;

    /// Whether splits that appear after `plan` was made can hold rows of this read.
    fn expects_splits(&self, _plan: &Plan) -> bool {
        self.discovery_interval().is_some()
    }

    /// Waits until no split that appears later can hold rows of this read. A stream waits for ever.
    async fn stop_passed(&self) {
        std::future::pending::<()>().await;
    }

    /// The splits that have appeared and are not in `known`, each from its start.
    async fn discover(&self, known: &[SplitId]) -> Result<Vec<Split>>;

    /// Makes the reader that all partitions of one scan share.
    fn open(&self, plan: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>>;

    /// Adds to `splits`, which are about to be saved, what a restart needs to finish their commit.
    async fn prepare(&self, _splits: &mut [Split]) -> Result<()> {
        Ok(())
    }

    /// Tells the source that everything before the positions of `splits` is durably processed.
    async fn commit(&self, _splits: &[Split]) -> Result<()> {
        Ok(())
    }
}

/// The splits of one read.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub splits: Vec<Split>,
    pub rows: RowCount,
    /// Whatever must stay alive while the splits are read, such as a lease.
    pub guard: Option<Arc<dyn Any + Send + Sync>>,
}

/// How many rows a plan's splits hold.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum RowCount {
    /// This count is certain, so it may answer `count(*)` without a scan.
    Exact(u64),
    About(u64),
    #[default]
    Unknown,
}

impl RowCount {
    pub fn plus(self, other: Self) -> Self {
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
pub trait Reader: Send + Sync {
    /// The chunks of `split`, in order. Nothing happens before the stream is polled, or after it
    /// is dropped. A split that is at its end has none.
    fn read(self: Arc<Self>, split: &Split) -> Result<BoxStream<'static, Result<Chunk>>>;
}

/// Rows of one split, maybe none, and the position after them.
///
/// A `-U` row and its `+U` row are always in the same chunk.
#[derive(Debug)]
pub struct Chunk<P = Position> {
    pub batch: RecordBatch,
    pub position: P,
    /// How many offsets the split is known to hold beyond `position`.
    pub lag: u64,
}

impl<P: serde::Serialize> Chunk<P> {
    /// Makes the position opaque, for use outside the source.
    pub fn encode(self) -> Result<Chunk> {
        Ok(Chunk { batch: self.batch, position: Position::encode(&self.position)?, lag: self.lag })
    }
}
