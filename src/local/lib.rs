//! A real Fluss cluster on loopback, for demos, tests and benchmarks.
//!
//! ZooKeeper, a coordinator and the tablet servers run as Java processes, with all their files in
//! one directory. Every call here blocks. It needs Unix, Java 11 or later, and either Maven or
//! `FLUSS_HOME`.
//!
//! ```no_run
//! # mod datafusion_fluss { pub use datafusion_fluss_local as local; }
//! use datafusion_fluss::local::LocalCluster;
//!
//! let cluster = LocalCluster::builder("/tmp/my-fluss").temporary().start()?;
//! println!("Fluss is at {}", cluster.bootstrap_servers());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

mod builder;
mod cluster;
mod files;
mod jars;
mod lake;
mod launch;
mod maven;
mod probe;
mod process;
mod state;

pub use self::builder::LocalClusterBuilder;
pub use self::cluster::{LocalCluster, ServerStatus};
pub use self::lake::LakeFormat;
#[doc(hidden)]
pub use self::maven::maven_jars;
pub use self::state::Server;
