//! The one streaming engine: it keeps a query's answer current, exactly once.
//!
//! ```text
//! logical plan ─plan─▶ Dataflow ─run─▶ rounds: inputs ─▶ branches ─▶ operators ─▶ sink
//!                                              └──── positions, state and staged rows ────▶ checkpoint
//! ```
//!
//! Operators work on batches whose rows have weights. A step takes all that has arrived, so under
//! load most updates cancel out before they are written.

mod calc;
mod codec;
mod dataflow;
mod delta;
pub mod durable;
mod ending;
mod exec;
mod insert;
mod operators;
mod plan;
pub mod run;
mod settings;
pub mod sink;
mod state;
pub mod tables;
#[cfg(test)]
mod tests;
mod time;
pub mod windows;
mod work;

pub use self::calc::{Branch, Calc};
pub use self::dataflow::Dataflow;
pub use self::delta::Changes;
pub use self::exec::{LiveExec, change_schema, plan_streams};
pub use self::insert::{Insert, Target};
pub use self::plan::{Planner, Scope, has_stream};
pub use self::settings::Settings;
