//! `WHERE`, and its conditions that compare a row with a value that moves.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{self, BinaryExpr, Expr, ExprSchemable, Operator, col};
use datafusion::physical_expr::PhysicalSortExpr;
use fluss_core::error::Result;

use super::builder::{Builder, refusal};
use super::lower::Ceiling;
use super::rel::Rel;
use crate::calc::Calc;
use crate::codec::Codec;
use crate::delta::loose;
use crate::operators::join::Threshold;
use crate::operators::{Clock, Keys};
use crate::tables::is_now;

/// `left op right`, with the operands turned so that `is_left` holds for the first.
pub(super) fn comparison(
    condition: &Expr,
    is_left: impl Fn(&Expr, &Expr) -> bool,
) -> Option<(&Expr, Operator, &Expr)> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq};

    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Eq | Gt | GtEq | Lt | LtEq), right }) =
        condition
    else {
        return None;
    };
    match is_left(left, right) {
        true => Some((left, *op, right)),
        false => Some((&**right, op.swap()?, &**left)).filter(|_| is_left(right, left)),
    }
}

fn has_now(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_now(part))).unwrap_or(false)
}

/// Whether an expression of the clock never falls as time goes on.
fn only_rises(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => {
            matches!(cast.field.data_type(), DataType::Timestamp(..) | DataType::Date32)
                && only_rises(&cast.expr)
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Plus | Operator::Minus, right }) => {
            right.as_literal().is_some() && only_rises(left)
        }
        Expr::ScalarFunction(call)
            if matches!(call.name(), "date_trunc" | "floor_to" | "ceil_to") =>
        {
            call.args.last().is_some_and(only_rises)
        }
        Expr::ScalarFunction(call) => is_now(expr) && call.name() != "current_time",
        _ => false,
    }
}

/// The greatest whole number in a column that `condition` lets through.
fn ceiling(condition: &Expr, schema: &DFSchema) -> Ceiling {
    let (mut column, op, value) = comparison(condition, |_, value| value.as_literal().is_some())?;
    while let Expr::Cast(cast) = column
        && cast.field.data_type().is_numeric()
    {
        column = &cast.expr;
    }
    let value = value.as_literal().filter(|value| value.data_type().is_numeric())?;
    let ScalarValue::Float64(Some(value)) = value.cast_to(&DataType::Float64).ok()? else {
        return None;
    };
    let most = match op {
        Operator::Eq | Operator::LtEq => value.floor(),
        Operator::Lt => value.ceil() - 1.0,
        _ => return None,
    };
    Some((schema.maybe_index_of_column(column.try_as_col()?)?, most as usize))
}

impl Builder<'_> {
    pub(super) fn filter(&mut self, filter: &logical_expr::Filter) -> Result<Rel> {
        let conditions = split_conjunction(&filter.predicate);
        let ceiling = conditions
            .iter()
            .filter_map(|it| ceiling(it, filter.input.schema()))
            .max_by_key(|(column, most)| (*column, usize::MAX - most));
        let mut rel = self.lower(&filter.input, ceiling)?;
        let (moving, plain): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|it| self.scope.follows_tables() && has_now(it));
        if let Some(condition) = conjunction(plain.into_iter().cloned()) {
            let mut calc = Calc::default();
            calc.filter(self.compile(&condition, &rel)?);
            self.calc(&mut rel, "Filter", condition.to_string(), calc);
        }
        for condition in moving {
            let parts = match condition {
                Expr::Between(it) if !it.negated => vec![
                    it.expr.clone().gt_eq(*it.low.clone()),
                    it.expr.clone().lt_eq(*it.high.clone()),
                ],
                other => vec![other.clone()],
            };
            for part in &parts {
                rel = self.moving(rel, part)?;
            }
        }
        Ok(rel)
    }

    fn moving(&mut self, mut rel: Rel, condition: &Expr) -> Result<Rel> {
        let is_apart = |value: &Expr, bound: &Expr| !has_now(value) && !bound.any_column_refs();
        let Some((value, op, bound)) = comparison(condition, is_apart) else {
            return Err(refusal(
                format!("{condition} mixes the present time with a row's values"),
                "Compare a value of the row with one of the time alone, as in ts > now() - INTERVAL '1' HOUR, and join such conditions with AND.",
            ));
        };
        for op in if op == Operator::Eq { vec![Operator::GtEq, Operator::LtEq] } else { vec![op] } {
            let field = bound.to_field(&DFSchema::empty())?.1.as_ref().clone().with_name("now");
            let schema = Arc::new(DFSchema::try_from(arrow::datatypes::Schema::new(vec![field]))?);
            let clock = Clock {
                value: self.physical(bound, &DFSchema::empty())?,
                schema: loose(schema.fields()),
                codec: Codec::of(schema.fields())?,
                last: self.layout.table(),
            };
            let clock = Rel::new(self.node("Clock", bound.to_string(), clock, &[]), &schema, true);
            self.uses_clock = true;
            rel = self.threshold((rel, value), op, (&clock, &col("now")), only_rises(bound))?;
        }
        Ok(rel)
    }

    /// The rows whose `value` stands in `op` to `bound`, which is of a relation of one row.
    pub(super) fn threshold(
        &mut self,
        (rel, value): (Rel, &Expr),
        op: Operator,
        (other, bound): (&Rel, &Expr),
        rises: bool,
    ) -> Result<Rel> {
        let descending = matches!(op, Operator::Lt | Operator::LtEq);
        let keys = |expr: &Expr, rel: &Rel| {
            let by = PhysicalSortExpr::new(
                self.compile(expr, rel)?,
                SortOptions { descending, nulls_first: true },
            );
            Keys::sorted(&[by], &rel.arrow())
        };
        let values = [keys(value, &rel)?, keys(bound, other)?];
        let operator = Threshold {
            schema: rel.arrow(),
            codec: Codec::of(rel.schema.fields())?,
            is_inclusive: matches!(op, Operator::GtEq | Operator::LtEq),
            fades: rises.then_some(!descending),
            rows: self.layout.ordered(),
            offered: self.layout.table(),
            bound: self.layout.table(),
            values,
        };
        let node =
            self.node("Threshold", format!("{value} {op} {bound}"), operator, &[&rel, other]);
        let retracts = rel.retracts || !(rises && descending);
        Ok(Rel { keys: rel.keys.clone(), ..Rel::new(node, &rel.schema, retracts) })
    }
}
