//! Fluss, and every other source, as DataFusion's tables.
//!
//! Each module imports only from those before it:
//!
//! | Module | Its job |
//! |---|---|
//! | [`exec`] | The plan nodes: scan, lookup, join, write |
//! | `table` | Table providers, what they push down, and their streams of changes |
//! | `memory` | Keeps DataFusion's operators within the memory limit |
//! | `rules` | The planner's rules for the meaning of SQL, and for DML, joins and streams |
//! | `catalog` | The live catalog, `$` relations, external tables and scan functions |

mod catalog;
pub mod connectors;
pub mod exec;
mod memory;
mod rules;
mod table;
#[cfg(test)]
mod testing;

pub use self::catalog::{
    Arguments, CATALOG, Dress, FlussCatalog, FlussTableFactory, install, install_fluss,
    install_scan, is_stream, is_system_table, no_system_table, plan_call, source_behind,
    statement_to_plan, travel, with_calls, with_dress,
};
pub use self::rules::{Branch, Change, MergeTarget, with_column};
pub use self::rules::{LIVE_EXEC, STRING_VIEWS, WriteTarget, install_planner, meaning};
pub use self::table::{
    ChangeStream, Checkpoint, Demand, FlussTable, FlussTableBuilder, PointPlan, as_fluss,
    narrowing, over as table_over,
};
#[cfg(feature = "pulsar")]
pub use self::table::{PulsarTable, PulsarTableBuilder};
