//! Execution plans: the scan that every source shares, lookups, joins that emit at once, and writes.

mod backing;
mod gathered;
mod join;
mod lookup;
mod merge;
mod predicate;
mod scan;
pub(crate) mod selectivity;
mod write;

pub use self::backing::limit_of;
pub(crate) use self::backing::{PoolMemory, ScanMetrics};
pub(crate) use self::join::{JoinExec, Matches, RowOperator};
pub use self::lookup::LookupExec;
pub use self::merge::MergeKind;
pub(crate) use self::merge::{Clause, Merge};
pub(crate) use self::predicate::ExprPredicate;
pub use self::scan::ScanExec;
pub use self::write::WriteExec;
