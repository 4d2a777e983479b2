//! Reading a bucket's log.
//!
//! ```text
//! LogStream ─▶ Pump ─▶ Fetcher (one per scan) ─▶ leader, or Segments (tiered files)
//!     │ Run: whole batches, still compressed
//!     ▼
//! Records: columns, decoded on demand
//! ```

mod batch;
mod compression;
mod fetcher;
mod filter;
mod ipc;
mod pump;
mod records;
mod segments;
mod stream;

pub(super) use self::batch::{HEADER_BYTES, crc32c};
pub(super) use self::fetcher::Fetcher;
pub(super) use self::pump::Expiry;
pub(super) use self::records::{Records, Run};
pub(super) use self::stream::LogStream;
