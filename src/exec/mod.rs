//! Execution plans: the scan that every source shares, lookups, joins that emit at once, and writes.

mod backing;
mod join;
mod lookup;
mod predicate;
mod scan;
mod write;

pub(crate) use self::backing::{ScanMetrics, whole_rows};
pub(crate) use self::join::{JoinExec, Matches, Step};
pub(crate) use self::lookup::LookupExec;
pub(crate) use self::predicate::ExprPredicate;
pub(crate) use self::scan::ScanExec;
pub(crate) use self::write::WriteExec;
