//! [Apache Fluss](https://fluss.apache.org) as a [DataFusion](https://datafusion.apache.org) table.
//!
//! ```no_run
//! use datafusion::prelude::SessionContext;
//! use datafusion_fluss::FlussConnection;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let ctx = SessionContext::new();
//! datafusion_fluss::install(&ctx, &FlussConnection::connect("127.0.0.1:9123").await?)?;
//!
//! // A table's name means its current rows. Its log means its changes, with `__row_kind`.
//! ctx.sql("SELECT count(*) FROM fluss.shop.orders").await?.show().await?;
//! ctx.sql("SELECT * FROM fluss.shop.orders$log").await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Query and write a whole cluster from a `SessionContext` | [`install`] |
//! | Register one table, or a range of its log | [`FlussTable`] |
//! | Read a log as Arrow batches, and resume it later | [`FlussTable::changes`] |
//! | Run any statement of the shell, Fluss's DDL included | [`FlussSession`] |
//!
//! Arrow's and DataFusion's types are part of this API, so an application needs the same major
//! versions of both: Arrow 59 and DataFusion 55.
//!
//! # Features
//!
//! With `default-features = false` the crate is the provider and [`FlussSession`] alone.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | The `fluss-sql` binary, and with it `job`, `local` and `s3` |
//! | `flight` (default) | An Arrow Flight SQL server |
//! | `job` | Exactly-once jobs from SeaTunnel's job files |
//! | `local` | A real Fluss on loopback, for trying things out and for tests |
//! | `s3`, `oss` | Snapshots and tiered logs in those object stores |
//! | `ballista` | Queries on a Ballista cluster |
//! | `pulsar` | Apache Pulsar topics as a second source |

#![forbid(unsafe_code)]
#![deny(missing_docs)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod catalog;
mod checkpoint;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "ballista")]
pub mod cluster;
mod decimal;
mod error;
mod exec;
#[cfg(feature = "flight")]
pub mod flight;
mod fluss;
#[cfg(test)]
mod fuzz;
#[cfg(feature = "job")]
pub mod job;
#[cfg(feature = "local")]
pub mod local;
mod options;
#[cfg(feature = "pulsar")]
mod pulsar;
mod runtime;
mod source;
mod sql;
mod table;

pub use crate::catalog::{FlussCatalog, FlussTableFactory, install};
pub use crate::checkpoint::Checkpoint;
pub use crate::error::{Error, ErrorKind, Result};
pub use crate::fluss::FlussConnection;
pub use crate::options::ClientOptions;
pub use crate::source::{Offsets, ROW_KIND_COLUMN, RowKind, StartCursor, StopCursor};
pub use crate::sql::{
    FlussSession, FlussSessionBuilder, InsertMode, Output, ScriptStatement, Statement,
    StatementKind, split_script,
};
pub use crate::table::{ChangeStream, FlussTable, FlussTableBuilder, install_planner};
#[cfg(feature = "pulsar")]
pub use crate::{
    pulsar::{PulsarDecoder, PulsarMessageId, PulsarStart, PulsarStop},
    table::{PulsarTable, PulsarTableBuilder},
};
