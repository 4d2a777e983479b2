//! The Fluss client: metadata, the log, snapshots, lookups and writes, all in Arrow.

mod admin;
mod cache;
pub(crate) mod conform;
mod connection;
mod current;
mod definition;
mod layout;
mod lease;
mod log;
mod lookup;
mod narrowing;
mod offsets;
pub(crate) mod partition_name;
mod planning;
mod reader;
mod release;
mod routing;
mod row;
mod sample;
mod snapshot;
mod source;
mod sst;
mod storage;
mod table_info;
mod tail;
pub(crate) mod type_mapper;
mod values;
mod wire;
mod write;

pub(crate) use self::admin::DEFINITION_LIFE;
pub use self::connection::FlussConnection;
pub(crate) use self::definition::{Aggregate, Column, TableDefinition, TableName};
pub(crate) use self::layout::{Meta, Shape};
pub(crate) use self::lookup::Lookups;
pub(crate) use self::narrowing::Narrowing;
pub(crate) use self::offsets::OffsetKind;
pub(crate) use self::source::{FlussSource, ReadSpec, Tables};
pub(crate) use self::table_info::{Bucket, Partition, TableInfo};
pub(crate) use self::write::{Cut, Operation, Pipeline, Writer};
#[cfg(feature = "job")]
pub(crate) use self::write::{Pending, Sealed};
