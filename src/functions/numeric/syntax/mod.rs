//! From Flink's syntax to calls and operators that the planner knows.

mod calls;
mod expressions;
mod intervals;
mod literals;
mod queries;
mod tokens;

pub(crate) use self::expressions::rewrite;
pub(crate) use self::queries::{rewrite_query, rewrite_select, rewrite_table};
pub(crate) use self::tokens::respell;
