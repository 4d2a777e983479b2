//! What every source shares: splits, row kinds, and the contract of a reader.
//!
//! ```text
//! cursors ──Source::plan──▶ splits ──Reader::read──▶ chunks (a batch and the position after it)
//!                             ▲                          │
//!                             └──────Source::resume──────┘ checkpoint
//! ```
//!
//! This layer knows Arrow but not DataFusion, whose memory pool, expressions and metrics come in
//! through the traits that a [`ScanContext`] holds.

mod budget;
mod connector;
mod context;
mod contract;
mod discovery;
mod feed;
mod row_kind;
mod split;

pub use self::budget::{Budget, Permit};
pub use self::connector::{Connector, Declaration, Departure, JobInput, Opener};
pub use self::context::{
    Bounds, Columns, Counter, Keep, Memory, Metrics, Predicate, Reservation, ScanContext,
    Unlimited, batch_bytes,
};
pub use self::contract::{Chunk, OVERTAKEN, Plan, Reader, RowCount, Source};
pub use self::discovery::{Discovery, discover};
pub use self::feed::{DRAINED_AND_DROPPED, Event, Feed};
pub use self::row_kind::{ROW_KIND_COLUMN, RowKind};
pub use self::split::{PartitionRef, Position, Split, SplitId};
