//! Numbers, times, conditions and casts.

mod aggregates;
mod cast;
mod choices;
mod decimals;
pub(crate) mod exact;
mod math;
mod planner;
pub(crate) mod random;
mod syntax;
pub(crate) mod time;

use datafusion::logical_expr::ScalarUDF;

pub(crate) use self::planner::Planner;
pub(crate) use self::syntax::{respell, rewrite, rewrite_query, rewrite_select, rewrite_table};

pub(crate) fn scalar_functions() -> Vec<ScalarUDF> {
    let groups = [
        aggregates::functions(),
        cast::functions(),
        choices::functions(),
        decimals::functions(),
        math::functions(),
        time::functions(),
    ];
    let mut functions = crate::udf::all(groups.into_iter().flatten());
    functions.extend(random::functions());
    functions
}
