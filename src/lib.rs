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
//! | `cli` (default) | The `fluss-sql` binary, and with it `job`, `local`, `s3`, `gcs` and `aws-credentials` |
//! | `flight` (default) | An Arrow Flight SQL server |
//! | `job` | Exactly-once jobs from SeaTunnel's job files |
//! | `local` | A real Fluss on loopback, for trying things out and for tests |
//! | `lake`, or `paimon` or `iceberg` alone | The rows of a table that are in its lake |
//! | `s3`, `oss`, `gcs`, `azure`, `hdfs` | Snapshots, tiered logs and lakes in those stores |
//! | `aws-credentials` | AWS's profiles, web identity and roles, where an option asks for them |
//! | `ballista` | Queries on a Ballista cluster |
//! | `pulsar` | Apache Pulsar topics as a second source |

#![forbid(unsafe_code)]
#![deny(missing_docs)]

#[cfg(feature = "ballista")]
#[doc(inline)]
pub use fluss_ballista as cluster;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use fluss_cli as cli;
pub use fluss_client::read::{Offsets, StartCursor, StopCursor};
pub use fluss_client::{ClientOptions, FlussConnection};
pub use fluss_core::error::{Error, ErrorKind, Result};
pub use fluss_core::source::{ROW_KIND_COLUMN, RowKind};
#[cfg(feature = "flight")]
#[doc(inline)]
pub use fluss_flight as flight;
#[cfg(feature = "job")]
#[doc(inline)]
pub use fluss_job as job;
#[cfg(feature = "local")]
#[doc(inline)]
pub use fluss_local as local;
pub use fluss_provider::{
    ChangeStream, Checkpoint, FlussCatalog, FlussTable, FlussTableBuilder, FlussTableFactory,
    install, install_planner,
};
#[cfg(feature = "pulsar")]
pub use fluss_provider::{PulsarTable, PulsarTableBuilder};
#[cfg(feature = "pulsar")]
pub use fluss_pulsar::{PulsarDecoder, PulsarMessageId, PulsarStart, PulsarStop};
pub use fluss_sql::{
    Dialect, FlussSession, FlussSessionBuilder, InsertMode, Output, ScriptStatement, Statement,
    StatementKind, split_script,
};
