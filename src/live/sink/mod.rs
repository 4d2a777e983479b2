//! Where a dataflow's changes go, and the two-step commit that all sinks share.
//!
//! ```text
//! write… ─▶ stage ─▶ (the checkpoint is synced) ─▶ publish
//! ```
//!
//! Nothing is visible before `publish`, and publishing twice is the same as once. So a restart
//! publishes whatever its checkpoint holds, and goes on from the checkpoint's positions.

mod appender;
mod console;
mod contract;
mod table;

pub use self::appender::Appender;
pub use self::console::Console;
pub use self::contract::{Sink, SinkContext, Staged, draft_name, foreign_state};
pub use self::table::{Mapping, TableSink, check_stored};
