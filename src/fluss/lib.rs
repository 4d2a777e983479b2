//! The Fluss client: metadata, the log, snapshots, lookups and writes, all in Arrow.
//!
//! Each room imports only from those before it:
//!
//! | Room | Its job |
//! |---|---|
//! | `wire` | Requests and responses, over pooled TCP connections |
//! | [`mod@format`] | Types, table definitions, and the bytes of log batches, rows and snapshot files |
//! | [`meta`] | The cluster's servers, tables, leaders and offsets |
//! | [`read`] | Splits, and the batches that they hold |
//! | [`mod@write`] | Appends, upserts and deletes |
//! | [`survey`] | The state of every bucket, for those who run the cluster |

mod cache;
mod connection;
pub mod format;
pub mod meta;
mod options;
pub mod read;
pub mod survey;
mod wire;
pub mod write;

pub use fluss_lake::Lake;

pub use self::connection::FlussConnection;
pub use self::options::{ClientOptions, unknown_option};
