//! Positions that outlive a process.

mod positions;

pub use self::positions::Checkpoint;
