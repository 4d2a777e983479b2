//! Hands strings as views to the operators that gather them in one array.
//!
//! A table's strings have 32-bit offsets, so a join's hash table or the keys of an aggregate would fail at
//! 2 GiB. Views have no such end. They are made just below the operator and undone just above it, so no
//! expression and no result sees them. Elsewhere, making them mostly costs what they save.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, InputOrderMode};

use super::join_sizes;
use crate::exec::ScanExec;

/// The name of the rule.
pub const STRING_VIEWS: &str = "fluss_string_views";

/// For a join, views cost no more than the copy that they spare, so only the smallest go without.
const JOIN_ROWS: usize = 1 << 10;
/// An aggregate with few groups takes up to a sixth longer, so it needs an input that may well have
/// that many keys.
const AGGREGATE_ROWS: usize = 1 << 22;

type Expr = Arc<dyn PhysicalExpr>;
type Plan = Arc<dyn ExecutionPlan>;

/// It belongs after the sides of joins are chosen, and before rows are repartitioned.
#[derive(Debug)]
pub(super) struct StringViews;

impl StringViews {
    /// The rule, unless a pool of `memory` bytes has operators spill before they hold that much.
    pub(super) fn within(memory: Option<usize>) -> Option<Self> {
        memory.is_none_or(|bytes| bytes as u64 > 1 << 31).then_some(Self)
    }
}

impl PhysicalOptimizerRule for StringViews {
    fn name(&self) -> &str {
        STRING_VIEWS
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|node| {
            let viewing = match (node.downcast_ref(), node.downcast_ref()) {
                (Some(join), _) => of_join(join)?,
                (_, Some(aggregate)) => of_aggregate(aggregate)?,
                _ => None,
            };
            Ok(match viewing {
                Some(viewing) => Transformed::yes(cast_to(viewing, &node.schema())?),
                None => Transformed::no(node),
            })
        })
        .data()
    }
}

fn view_of(data_type: &DataType) -> Option<DataType> {
    match data_type {
        DataType::Utf8 => Some(DataType::Utf8View),
        DataType::Binary => Some(DataType::BinaryView),
        _ => None,
    }
}

/// Whether `plan` reads a table of ours, ends, and may give so many rows.
fn is_large(plan: &Plan, rows: usize) -> Result<bool> {
    Ok(!plan.boundedness().is_unbounded()
        && plan.exists(|node| Ok(node.is::<ScanExec>()))?
        && join_sizes::rows(&**plan).is_none_or(|estimate| estimate >= rows as f64))
}

/// The rows of `plan` with the types of `schema`.
fn cast_to(plan: Plan, schema: &Schema) -> Result<Plan> {
    let own = plan.schema();
    if *own == *schema {
        return Ok(plan);
    }
    let exprs = own.fields().iter().zip(schema.fields()).enumerate().map(|(index, (from, to))| {
        let column: Expr = Arc::new(Column::new(from.name(), index));
        let expr: Expr = match from == to {
            true => column,
            false => Arc::new(CastExpr::new_with_target_field(column, Arc::clone(to), None)),
        };
        ProjectionExpr::new(expr, to.name())
    });
    let exprs: ProjectionExprs = exprs.collect();
    match passed_on(exprs.clone(), &plan)?.filter(|short| *short.schema() == *schema) {
        Some(short) => Ok(Arc::new(short)),
        None => Ok(Arc::new(ProjectionExec::try_new(exprs.iter().cloned(), plan)?)),
    }
}

/// `exprs` over `input`, if an operator below has views for them: those are not undone and made again.
fn passed_on(mut exprs: ProjectionExprs, mut input: &Plan) -> Result<Option<ProjectionExec>> {
    // Any other expression may be costly or random, and must not be repeated.
    let is_plain = |it: &ProjectionExpr| {
        it.expr.downcast_ref::<CastExpr>().map_or(&it.expr, CastExpr::expr).is::<Column>()
    };
    while let Some(below) =
        input.downcast_ref::<ProjectionExec>().filter(|below| below.expr().iter().all(is_plain))
    {
        (exprs, input) = (below.projection_expr().try_merge(&exprs)?, below.input());
    }
    let short = exprs.clone().try_map_exprs(|expr| {
        Ok(Arc::clone(made_again(&expr, &input.schema()).unwrap_or(&expr)))
    })?;
    let project = || ProjectionExec::try_new(short.iter().cloned(), Arc::clone(input));
    (short != exprs).then(project).transpose()
}

/// The views that `expr` undoes and makes again, if that is all that it does.
fn made_again<'e>(expr: &'e Expr, schema: &Schema) -> Option<&'e Expr> {
    let outer = expr.downcast_ref::<CastExpr>()?;
    let inner = outer.expr().downcast_ref::<CastExpr>()?;
    let view = view_of(inner.cast_type()).filter(|view| view == outer.cast_type())?;
    (inner.expr().data_type(schema).ok()? == view).then_some(inner.expr())
}

/// `join` with views for the strings that its hash table only carries. Those that it compares keep
/// the type of the other side, and of the filter that the join makes for it.
fn of_join(join: &HashJoinExec) -> Result<Option<Plan>> {
    let keys = join.on().iter().flat_map(|(left, _)| collect_columns(left));
    let tested = join.filter().into_iter().flat_map(|filter| filter.column_indices());
    let tested = tested.filter(|column| column.side == JoinSide::Left).map(|column| column.index);
    let compared: HashSet<_> = keys.map(|column| column.index()).chain(tested).collect();
    let schema = join.left().schema();
    let fields = schema.fields().iter().enumerate().map(|(index, field)| {
        match view_of(field.data_type()).filter(|_| !compared.contains(&index)) {
            Some(view) => Arc::new(field.as_ref().clone().with_data_type(view)),
            None => Arc::clone(field),
        }
    });
    let viewed = Schema::new_with_metadata(fields.collect::<Vec<_>>(), schema.metadata().clone());
    if viewed == *schema
        || join.right().boundedness().is_unbounded()
        || !is_large(join.left(), JOIN_ROWS)?
    {
        return Ok(None);
    }
    let inputs = vec![cast_to(Arc::clone(join.left()), &viewed)?, Arc::clone(join.right())];
    join.builder().with_new_children(inputs)?.recompute_properties().build_exec().map(Some)
}

/// Both stages of the aggregate that `last` ends, with views for its keys.
fn of_aggregate(last: &AggregateExec) -> Result<Option<Plan>> {
    let Some(first) = last.input().downcast_ref::<AggregateExec>().filter(|first| {
        *first.mode() == AggregateMode::Partial
            && *first.input_order_mode() == InputOrderMode::Linear
            && first.group_expr().is_single()
            && first.limit_options().is_none()
    }) else {
        return Ok(None);
    };
    let (mut keys, mut has_views) = (first.group_expr().expr().to_vec(), false);
    for (key, _) in &mut keys {
        if let Some(view) = view_of(&key.data_type(&first.input().schema())?) {
            (*key, has_views) = (Arc::new(CastExpr::new(Arc::clone(key), view, None)), true);
        }
    }
    if !has_views || !is_large(first.input(), AGGREGATE_ROWS)? {
        return Ok(None);
    }
    let stage = |old: &AggregateExec, keys: PhysicalGroupBy, input: Plan| -> Result<Plan> {
        let (aggregates, filters) = (old.aggr_expr().to_vec(), old.filter_expr().to_vec());
        let schema = old.input_schema();
        Ok(Arc::new(AggregateExec::try_new(*old.mode(), keys, aggregates, filters, input, schema)?))
    };
    let keys = PhysicalGroupBy::new_single(keys);
    stage(last, keys.as_final(), stage(first, keys, Arc::clone(first.input()))?).map(Some)
}

#[cfg(test)]
mod tests {
    use crate::testing::{explain, physical, sized_tables};

    #[tokio::test]
    async fn large_hash_tables_and_groups_hold_views_that_no_result_shows() {
        let ctx = sized_tables();
        for (sql, has_views) in [
            ("SELECT m.note, l.note AS n FROM medium m JOIN large l ON m.k = l.k", true),
            ("SELECT m.note FROM medium m LEFT JOIN large l ON m.k = l.k", true),
            ("SELECT l.note FROM medium m JOIN large l ON m.k = l.k", false),
            ("SELECT m.note FROM medium m JOIN large l ON m.note = l.note", false),
            ("SELECT m.note FROM medium m JOIN large l ON m.k = l.k AND m.note < l.note", false),
            (
                "SELECT m.note FROM medium m JOIN keyed k ON m.k = k.k JOIN large l ON k.day = l.day",
                true,
            ),
            ("SELECT note, count(*) FROM large GROUP BY note", true),
            // Facts stay many when they are joined to a few rows.
            (
                "SELECT l.note, count(*) FROM large l JOIN (SELECT DISTINCT day FROM medium) m \
                 ON l.day = m.day GROUP BY l.note",
                true,
            ),
            ("SELECT DISTINCT day, note FROM large ORDER BY note", true),
            ("SELECT note, count(*) FROM medium GROUP BY note", false),
            ("SELECT note, count(*) FROM large GROUP BY ROLLUP (note)", false),
        ] {
            let plan = explain(&ctx, sql).await;
            assert_eq!(plan.contains("Utf8View"), has_views, "{plan}");
            assert!(!plan.contains("CAST(CAST("), "{plan}");
            let promised = ctx.sql(sql).await.unwrap().schema().as_arrow().clone();
            assert_eq!(*physical(&ctx, sql).await.unwrap().schema(), promised, "{plan}");
        }
    }
}
