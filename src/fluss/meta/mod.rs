//! The cluster as a client knows it: its servers, tables, leaders, offsets, snapshots, files and lake.
//!
//! Each file adds the requests of one subject to [`Client`].

mod acls;
mod admin;
mod auto_partitions;
mod client;
mod codes;
mod creation;
mod definitions;
mod lake;
mod leaders;
mod offsets;
mod rebalance;
mod release;
mod routing;
mod servers;
mod settings;
mod snapshots;
mod storage;
mod table_info;

pub use self::acls::{Acl, AclFilter};
pub use self::auto_partitions::AutoPartitions;
pub use self::client::Client;
pub use self::lake::Tiered;
pub use self::offsets::OffsetKind;
pub(crate) use self::offsets::{EARLIEST, LATEST};
pub use self::rebalance::Rebalance;
pub use self::servers::Server;
pub use self::settings::{Alteration, Setting, shown_value};
pub use self::snapshots::Snapshot;
pub(crate) use self::table_info::ValueLayout;
pub use self::table_info::{Bucket, Partition, TableInfo};
