//! Positions that outlive a process.

mod positions;
#[cfg(feature = "job")]
pub(crate) mod store;

pub use self::positions::Checkpoint;
