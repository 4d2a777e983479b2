//! Queries on an Apache DataFusion Ballista cluster.
//!
//! ```text
//! client     plans the query, pins offsets and snapshots, holds the lease, commits writes
//!    │       the parts of the physical plan that can travel
//! scheduler  cuts them into stages, and gives each split to one task
//!    │
//! executors  read their splits through their own connection to Fluss, and stage exports
//! ```
//!
//! ```no_run
//! # mod datafusion_fluss {
//! #     pub use {datafusion_fluss_ballista as cluster, fluss_client::FlussConnection};
//! #     pub use {fluss_core::error::Error, fluss_sql::FlussSession};
//! # }
//! use datafusion_fluss::cluster::Cluster;
//! use datafusion_fluss::{FlussConnection, FlussSession};
//!
//! # async fn example() -> Result<(), datafusion_fluss::Error> {
//! let session = FlussSession::new(FlussConnection::connect("127.0.0.1:9123").await?)?;
//! Cluster::new("df://127.0.0.1:50050")?.attach(session.context(), session.connection());
//! let totals = session.sql("SELECT sum(amount) FROM shop.orders").await?.collect_batches().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Scheduler`] and [`Executor`] run the other two roles. An application with a Ballista build
//! of its own registers [`FlussLogicalCodec`] and [`FlussPhysicalCodec`] instead.

#![deny(missing_docs)]

mod address;
mod broadcast;
mod client;
mod codec;
mod executor;
mod export;
mod job;
mod placement;
mod publish;
mod read;
mod remote;
mod scan;
mod scheduler;
mod servers;

pub use self::client::Cluster;
pub use self::codec::{FlussLogicalCodec, FlussPhysicalCodec};
pub use self::executor::Executor;
pub use self::scheduler::Scheduler;

/// The largest message between processes. A plan takes under 1 KB for each split.
const MAX_MESSAGE: u32 = 256 << 20;
