//! Corrects the answers that DataFusion 55 gets wrong.
//!
//! | When | Module | What it corrects |
//! |---|---|---|
//! | Before planning | `digits`, `times` | A number too long for a DOUBLE, and a comparison that would pass by the planner's hook |
//! | While planning, and before type coercion | `keys` | Keys that outlive their uniqueness |
//! | Before type coercion | `types`, with `numbers`, `operands`, `times`, `tuples` and `zones` | The types in which values meet |
//! | Before type coercion | `extremes` | `min` and `max` of infinite floats |
//! | Before each round of simplification | `casts`, `lists`, `subqueries` | Rewrites that lose digits or NULLs |
//!
//! The tests also run each fault in plain DataFusion, and fail when it has been fixed there.

mod casts;
mod digits;
mod extremes;
mod keys;
mod lists;
mod numbers;
mod operands;
mod subqueries;
#[cfg(test)]
mod tests;
mod times;
mod tuples;
mod types;
mod walk;
mod zones;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::optimizer::{AnalyzerRule, ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, visit_expressions_mut};

pub use self::extremes::{float_extreme, is_float_extreme};
pub use self::zones::session_zone;

const NAME: &str = "fluss_meaning";

/// A builder of `state` with these rules added.
pub(super) fn added_to(state: &SessionState) -> SessionStateBuilder {
    let mut analyzer = state.analyzer().clone();
    let coercion = analyzer.rules.iter().position(|rule| rule.name() == "type_coercion");
    analyzer.rules.insert(coercion.unwrap_or(0), Arc::new(Meaning));
    let mut optimizers = state.optimizers().to_vec();
    optimizers.insert(0, Arc::new(Meaning));
    let mut planners = state.relation_planners().to_vec();
    planners.push(Arc::new(keys::TrueKeys));
    let mut builder = SessionStateBuilder::new_from_existing(state.clone());
    *builder.analyzer() = Some(analyzer);
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(times::TimeComparisons));
    builder.with_optimizer_rules(optimizers).with_relation_planners(planners)
}

/// What has to be done to a statement before it is planned in a state with these rules.
pub fn prepare(statement: &mut Statement) {
    let each = |expr: &mut ast::Expr| {
        digits::keep(expr);
        times::expose(expr);
        ControlFlow::<()>::Continue(())
    };
    let _ = match statement {
        Statement::Statement(statement) => visit_expressions_mut(statement.as_mut(), each),
        Statement::CopyTo(copy) => match &mut copy.source {
            CopyToSource::Query(query) => visit_expressions_mut(query, each),
            CopyToSource::Relation(_) => return,
        },
        Statement::Explain(explain) => return prepare(&mut explain.statement),
        Statement::CreateExternalTable(_) | Statement::Reset(_) => return,
    };
}

/// What has to be done to a plan before DataFusion coerces its types.
pub fn analyze(plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
    Ok(types::settle(keys::correct(plan)?, &DFSchema::empty(), session_zone(config))?.data)
}

/// Simplifies an analysed expression that no optimizer will see.
pub fn simplify(expr: Expr, context: SimplifyContext) -> Result<Expr> {
    let expr = protect(expr, &context)?.data;
    ExprSimplifier::new(context).simplify(expr)
}

/// Puts `expr` in a form that DataFusion simplifies correctly.
fn protect(expr: Expr, context: &SimplifyContext) -> Result<Transformed<Expr>> {
    expr.transform_up(|part| {
        casts::protect(part, context)?.transform_data(|part| lists::protect(part, context.schema()))
    })
}

/// Whether the optimizer's rule has to look at an expression with this part.
fn is_at_risk(part: &Expr) -> bool {
    match part {
        Expr::BinaryExpr(binary) => binary.op == Operator::Or,
        Expr::Cast(_) | Expr::TryCast(_) | Expr::InList(_) => true,
        other => subqueries::is_test(other),
    }
}

#[derive(Debug)]
struct Meaning;

impl AnalyzerRule for Meaning {
    fn name(&self) -> &str {
        NAME
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        analyze(plan, config)
    }
}

impl OptimizerRule for Meaning {
    fn name(&self) -> &str {
        NAME
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        node: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !walk::node_has(&node, is_at_risk) {
            return Ok(Transformed::no(node));
        }
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(walk::input_schema(&node)?))
            .with_config_options(config.options())
            .with_query_execution_start_time(config.query_execution_start_time())
            .build();
        let is_filter = matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let node = walk::map_named(node, |expr| {
            subqueries::keep_nulls(expr, is_filter, context.schema())?
                .transform_data(|expr| protect(expr, &context))
        })?;
        node.transform_data(|node| subqueries::join_tests(node, config))
    }
}
