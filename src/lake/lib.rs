//! Paimon and Iceberg tables, as the bases of the buckets of a Fluss table.
//!
//! ```text
//! Description ─▶ Lake ─listing─▶ Listing ─▶ Partition ─read(share)─▶ Rows
//!                 │
//!                 └─ paimon | iceberg: metadata, by the format's own crate
//!                                └─▶ files: Parquet files less their deleted rows
//! ```
//!
//! It knows nothing of Fluss's servers. A build without the features `paimon` and `iceberg` has all
//! the types, and refuses each lake with the name of the feature that it lacks.

mod contract;
#[cfg(feature = "files")]
#[cfg_attr(not(all(feature = "paimon", feature = "iceberg")), allow(dead_code))]
mod files;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "paimon")]
mod paimon;
#[cfg_attr(not(feature = "files"), allow(dead_code))]
mod source;
mod table;

pub use self::contract::{
    Commit, Contents, Filter, Head, Listing, PLACES, Partition, Request, Resources, Rows, Share,
    Size,
};
pub use self::source::{Description, Naming};
pub use self::table::Lake;
