//! Lets times of day of different precisions meet. DataFusion has no common type for them.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, binary_expr};
use datafusion::sql::sqlparser::ast::BinaryOperator::{
    Custom, Eq, Gt, GtEq, Lt, LtEq, NotEq, Spaceship,
};
use datafusion::sql::sqlparser::ast::{self, Value};

use super::operands::{FINEST_TIME, align, is_time_of_day};
use super::walk::cast_columns;

/// Makes `IS [NOT] DISTINCT FROM` an operator of the same spelling, which [`TimeComparisons`] sees.
pub(super) fn expose(expr: &mut ast::Expr) {
    let (left, op, right) = match expr {
        ast::Expr::IsDistinctFrom(left, right) => (left, Operator::IsDistinctFrom, right),
        ast::Expr::IsNotDistinctFrom(left, right) => (left, Operator::IsNotDistinctFrom, right),
        _ => return,
    };
    let take = |side| std::mem::replace(side, Box::new(ast::Expr::value(Value::Null)));
    *expr =
        ast::Expr::BinaryOp { left: take(left), op: Custom(op.to_string()), right: take(right) };
}

/// Aligns a comparison as it is planned. The analyzer would come too late under `NOT` and in a
/// `SELECT` list, where the planner asks for the comparison's type.
#[derive(Debug)]
pub(super) struct TimeComparisons;

impl ExprPlanner for TimeComparisons {
    fn plan_binary_op(
        &self,
        mut expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_time = |side: &Expr| side.get_type(schema).is_ok_and(|t| is_time_of_day(&t));
        let exposed = [Operator::IsDistinctFrom, Operator::IsNotDistinctFrom]
            .into_iter()
            .find(|op| matches!(&expr.op, Custom(text) if *text == op.to_string()));
        if (exposed.is_some() || matches!(expr.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Spaceship))
            && is_time(&expr.left)
            && is_time(&expr.right)
        {
            align([&mut expr.left, &mut expr.right], schema);
        }
        Ok(match exposed {
            Some(op) => PlannerResult::Planned(binary_expr(expr.left, op, expr.right)),
            None => PlannerResult::Original(expr),
        })
    }
}

/// The inputs of a `UNION`, with one type for each column in which they have different times.
pub(super) fn unite(inputs: Vec<Arc<LogicalPlan>>) -> Result<Vec<Arc<LogicalPlan>>> {
    let to = |at: usize, own: &DataType| {
        let mut types = inputs.iter().filter_map(|input| input.schema().fields().get(at));
        let differs =
            types.any(|field| is_time_of_day(field.data_type()) && field.data_type() != own);
        (differs && is_time_of_day(own)).then_some(FINEST_TIME)
    };
    inputs
        .iter()
        .map(|input| Ok(Arc::new(cast_columns(input.as_ref().clone(), to)?.data)))
        .collect()
}
