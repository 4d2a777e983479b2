//! Flink's built-in functions and expression syntax, for DataFusion.
//!
//! A name that DataFusion lacks is registered, and means the same in every session. Where both have
//! a name, [`rewrite`] gives it Flink's meaning in [`Dialect::Flink`] alone.

#![deny(missing_docs)]

mod args;
mod dialect;
mod java;
mod numeric;
pub mod seatunnel;
mod syntax;
mod textual;
mod udf;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, TableFactor, VisitMut, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;

pub use self::dialect::Dialect;
pub use self::numeric::time::strftime;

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
    textual::aggregate_functions().into_iter().map(Arc::new).collect()
}

/// Registers the functions, and the planners of operators.
pub fn install(registry: &mut dyn FunctionRegistry) -> Result<()> {
    for function in scalar_functions() {
        registry.register_udf(function)?;
    }
    for function in aggregate_functions() {
        registry.register_udaf(function)?;
    }
    registry.register_expr_planner(Arc::new(numeric::Planner))?;
    registry.register_function_rewrite(Arc::new(textual::MapSubscripts))
}

/// Respells the expressions that sqlparser cannot read. The tokens include white space.
pub fn respell(tokens: Vec<TokenWithSpan>, dialect: Dialect) -> Result<Vec<TokenWithSpan>> {
    Ok(textual::respell(numeric::respell(tokens, dialect)))
}

/// Turns Flink's expressions in `syntax` into ones that DataFusion plans with Flink's meaning.
pub fn rewrite(syntax: &mut impl VisitMut, dialect: Dialect) -> Result<()> {
    match syntax.visit(&mut Rewriter(dialect)) {
        ControlFlow::Continue(()) => Ok(()),
        ControlFlow::Break(error) => Err(error),
    }
}

struct Rewriter(Dialect);

impl Rewriter {
    fn in_flink<T, B>(&self, part: &mut T, rewrite: fn(&mut T)) -> ControlFlow<B> {
        if self.0 == Dialect::Flink {
            rewrite(part);
        }
        ControlFlow::Continue(())
    }
}

impl VisitorMut for Rewriter {
    type Break = datafusion::error::DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        self.in_flink(select, numeric::rewrite_select)
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        self.in_flink(query, numeric::rewrite_query)
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Self::Break> {
        self.in_flink(table, numeric::rewrite_table)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match numeric::rewrite(expr, self.0).and_then(|()| textual::rewrite(expr, self.0)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        }
    }
}
