//! The cluster as a client knows it: its servers, tables, leaders, offsets, snapshots, files and lake.
//!
//! Each file adds the requests of one subject to [`Client`].

mod admin;
mod client;
mod creation;
mod lake;
mod leaders;
mod offsets;
mod release;
mod routing;
mod snapshots;
mod storage;
mod table_info;

pub use self::client::Client;
pub use self::lake::Tiered;
pub use self::offsets::OffsetKind;
pub use self::snapshots::Snapshot;
pub(crate) use self::table_info::ValueLayout;
pub use self::table_info::{Bucket, Partition, TableInfo};
