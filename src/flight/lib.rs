//! An Arrow Flight SQL server over [`FlussSession`](fluss_sql::FlussSession)s.
//!
//! ```text
//! link ─ calls ─┬─ auth, logins, sessions, setup
//!               ├─ commands ─┬─ statements, prepared ─┬─ queries ─ encode
//!               │            ├─ metadata, info ───────┘
//!               │            └─ upload, ingest
//!               └─ actions, health
//! ```
//!
//! ```no_run
//! # mod datafusion_fluss {
//! #     pub use {datafusion_fluss_flight as flight, fluss_client::FlussConnection};
//! #     pub use fluss_core::error::Error;
//! # }
//! use datafusion_fluss::FlussConnection;
//! use datafusion_fluss::flight::FlightServer;
//!
//! # async fn example() -> Result<(), datafusion_fluss::Error> {
//! let connection = FlussConnection::connect("localhost:9123").await?;
//! let server = FlightServer::builder(connection).read_only(true).bind("127.0.0.1:50051").await?;
//! server.serve(std::future::pending()).await
//! # }
//! ```

#![deny(missing_docs)]

mod actions;
mod auth;
mod calls;
mod commands;
mod encode;
mod health;
mod info;
mod ingest;
mod limits;
mod link;
mod logins;
mod metadata;
mod names;
mod open_queries;
mod prepared;
mod queries;
mod server;
mod service;
mod sessions;
mod setup;
mod statements;
mod status;
mod upload;

pub use self::server::{FlightServer, FlightServerBuilder};
