//! The bytes of a log's batches: their header, their Arrow message and its compression.

pub(crate) mod batch;
pub(crate) mod compression;
pub(crate) mod ipc;
mod nulls;
pub(crate) mod piecewise;
pub(crate) mod statistics;
