//! Flink's built-in functions and expression syntax, for DataFusion.
//!
//! A name that DataFusion lacks is registered, and means the same in every session. Where both have
//! a name, [`rewrite`] gives it Flink's meaning in [`Dialect::Flink`] alone.

#![deny(missing_docs)]

mod dialect;
mod numeric;
mod textual;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::sqlparser::ast::{Expr, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

pub use self::dialect::Dialect;

/// The scalar functions, which a process that runs a plan from elsewhere needs too.
pub fn scalar_functions() -> Vec<Arc<ScalarUDF>> {
    numeric::scalar_functions()
        .into_iter()
        .chain(textual::scalar_functions())
        .map(Arc::new)
        .collect()
}

/// The aggregate functions, likewise.
pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let all = numeric::aggregate_functions().into_iter().chain(textual::aggregate_functions());
    all.map(Arc::new).collect()
}

/// Registers the functions, and the planners of operators.
pub fn install(registry: &mut dyn FunctionRegistry) -> Result<()> {
    for function in scalar_functions() {
        registry.register_udf(function)?;
    }
    for function in aggregate_functions() {
        registry.register_udaf(function)?;
    }
    for planner in numeric::planners().into_iter().chain(textual::planners()) {
        registry.register_expr_planner(planner)?;
    }
    Ok(())
}

/// Respells the expressions that sqlparser cannot read. The tokens include white space.
pub fn respell(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Vec<TokenWithSpan>> {
    textual::respell(numeric::respell(tokens, dialect)?, dialect)
}

/// Turns Flink's expressions in `syntax` into ones that DataFusion plans with Flink's meaning.
pub fn rewrite(syntax: &mut impl VisitMut, dialect: Dialect) -> Result<()> {
    match syntax.visit(&mut Rewriter(dialect)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Rewriter(Dialect);

impl VisitorMut for Rewriter {
    type Break = datafusion::error::DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match numeric::rewrite(expr, self.0).and_then(|()| textual::rewrite(expr, self.0)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    }
}
