//! A snapshot as Parquet files, less the rows that were deleted from them. Both formats describe
//! their snapshots in these terms.
//!
//! ```text
//! partition: shares of groups ─▶ deletes: the dead rows of a group ─▶ shadows: those dead by key
//!                 └────────────────────────┴──────────────────────────────┴─▶ batches: Parquet
//! ```

mod batches;
mod deletes;
mod file;
mod footer;
mod partition;
mod shadows;
#[cfg(test)]
mod tests;

pub(crate) use self::deletes::{Deletes, Vector};
pub(crate) use self::file::{Column, Columns, File, Statistics, convert};
pub(crate) use self::partition::{Bucket, Builder, Foreign, Group, Stored};
pub(crate) use self::shadows::Shadow;
