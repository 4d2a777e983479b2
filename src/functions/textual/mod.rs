//! Text, JSON and collections.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

use crate::dialect::Dialect;

pub(crate) fn scalar_functions() -> Vec<ScalarUDF> {
    Vec::new()
}

pub(crate) fn aggregate_functions() -> Vec<AggregateUDF> {
    Vec::new()
}

pub(crate) fn planners() -> Vec<Arc<dyn ExprPlanner>> {
    Vec::new()
}

pub(crate) fn respell(tokens: Vec<TokenWithSpan>, _: Dialect) -> Result<Vec<TokenWithSpan>> {
    Ok(tokens)
}

pub(crate) fn rewrite(_: &mut Expr, _: Dialect) -> Result<()> {
    Ok(())
}
