//! Running a dataflow in rounds, with checkpoints.

mod expiry;
mod inputs;
mod marks;
mod pipeline;
mod progress;
mod saved;
mod steps;
mod store;

pub use self::pipeline::{Bookkeeping, Handling, Outcome, Pipeline};
pub use self::progress::{Meter, OperatorProgress, Progress};
pub use self::saved::{BadRows, Saved, Tally};
#[cfg(test)]
pub(crate) use self::steps::Steps;
pub use self::store::{Slot, Store, check_local};
