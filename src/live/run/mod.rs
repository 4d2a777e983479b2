//! Running a dataflow in rounds, with checkpoints.

mod expiry;
mod format;
mod inputs;
mod lease;
mod marks;
mod mirror;
mod pace;
mod pipeline;
mod progress;
mod saved;
mod steps;
mod store;

pub use self::pace::Pace;
pub use self::pipeline::{Bookkeeping, Handling, Outcome, Pipeline};
pub use self::progress::{Meter, OperatorProgress, Progress};
pub use self::saved::{BadRows, Saved, Tally};
#[cfg(test)]
pub(crate) use self::steps::Steps;
pub(crate) use self::store::check_local;
pub use self::store::{Slot, Store};
