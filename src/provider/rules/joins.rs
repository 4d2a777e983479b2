//! Chooses the joins that are better answered batch by batch: those of a small input or a stream
//! to a primary-key table's keys, and those of a stream to anything bounded.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinSide, JoinType, Result};
use datafusion::config::ConfigOptions;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fluss_client::read::{FlussSource, Lookups};

use crate::exec::{JoinExec, Matches, RowOperator, ScanExec, WriteExec};

pub(super) const NAME: &str = "fluss_joins";

type Expr = Arc<dyn PhysicalExpr>;
type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct BatchJoins;

impl PhysicalOptimizerRule for BatchJoins {
    fn name(&self) -> &str {
        NAME
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let mut written = None;
        plan.apply(|node| {
            let write = node.downcast_ref::<WriteExec>().filter(|write| !write.reads_all_first());
            written = written.or(write.map(|write| write.table().id));
            Ok(TreeNodeRecursion::Continue)
        })?;
        plan.transform_up(|plan| {
            let replaced = [JoinSide::Left, JoinSide::Right]
                .into_iter()
                .find_map(|side| replace(&plan, side, written));
            Ok(replaced
                .map_or(Transformed::no(plan), |join| Transformed::yes(Arc::new(join) as Plan)))
        })
        .data()
    }
}

/// `plan` as a join that the input on `side` drives, if that is right and better.
fn replace(plan: &Plan, side: JoinSide, written: Option<i64>) -> Option<JoinExec> {
    let (join_type, on) =
        match (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>()) {
            (Some(join), _) if !join.null_aware => (*join.join_type(), join.on()),
            (_, Some(join)) => (*join.join_type(), &[][..]),
            _ => return None,
        };
    let [left, right] = plan.children()[..] else { return None };
    let (input, other, join_type) = if side == JoinSide::Left {
        (left, right, join_type)
    } else {
        (right, left, join_type.swap())
    };
    // Each row of the input must decide its own result.
    let by_row = matches!(
        join_type,
        JoinType::Inner
            | JoinType::Left
            | JoinType::LeftSemi
            | JoinType::LeftAnti
            | JoinType::LeftMark
    );
    if !by_row || other.boundedness().is_unbounded() {
        return None;
    }
    let pairs = on
        .iter()
        .cloned()
        .map(|(left, right)| if side == JoinSide::Left { (left, right) } else { (right, left) });
    let (keys, other_keys): (Vec<_>, Vec<_>) = pairs.unzip();
    // A lookup would see the statement's own writes, or a later state than the input's scan of that table.
    let is_safe = |(_, matches): &(_, Matches)| {
        let Matches::Lookup { lookups, .. } = matches else { return true };
        let table = lookups.table().id;
        input.boundedness().is_unbounded() || !(Some(table) == written || scans(input, table))
    };
    let (keys, matches) = match lookup(input, &keys, other, &other_keys).filter(is_safe) {
        Some(found) => found,
        None if input.boundedness().is_unbounded() => {
            (keys, Matches::Held { plan: Arc::clone(other), keys: other_keys })
        }
        None => return None,
    };
    Some(JoinExec::new(Arc::clone(plan), Arc::clone(input), side, keys, matches))
}

/// Whether `plan` scans the table with this id.
fn scans(plan: &Plan, table: i64) -> bool {
    let is_scan = |node: &Plan| {
        let source = node.downcast_ref::<ScanExec>().map(|scan| &**scan.source() as &dyn Any);
        let source = source.and_then(<dyn Any>::downcast_ref::<FlussSource>);
        Ok(source.is_some_and(|source| source.tables().iter().any(|it| it.id == table)))
    };
    plan.exists(is_scan).unwrap_or(true)
}

/// How to get the rows of `other` by lookup, and the input's expressions for their keys.
fn lookup(
    input: &Plan,
    keys: &[Expr],
    other: &Plan,
    other_keys: &[Expr],
) -> Option<(Vec<Expr>, Matches)> {
    let (scan, operators) = unwrap_scan(other)?;
    let source = (&**scan.source() as &dyn Any).downcast_ref::<FlussSource>()?;
    if scan.is_filtered() || FlussSource::needs_lake(scan.parts().0) {
        return None;
    }
    source.only_table().filter(|table| table.has_primary_key())?;
    let limit = source.client().lookup_join_rows();
    let small = || {
        most_rows(input)
            .is_some_and(|rows| rows <= limit && estimate(scan).is_none_or(|held| rows <= held))
    };
    if limit == 0 || !(input.boundedness().is_unbounded() || small()) {
        return None;
    }
    let origins: Vec<_> = other_keys.iter().map(|key| origin(key, &operators, scan)).collect();
    // A scan would hold a stream to the rows that the table had at the start.
    let can_scan = !input.boundedness().is_unbounded();
    let lookups = Lookups::new(source, |column| origins.contains(&Some(column)), can_scan)?;
    let key_for = |column| {
        Some(Arc::clone(&keys[origins.iter().position(|origin| *origin == Some(column))?]))
    };
    let keys = lookups.columns().into_iter().map(key_for).collect::<Option<_>>()?;
    Some((keys, Matches::Lookup { lookups, projection: scan.projection().to_vec(), operators }))
}

/// If `plan` is only filters and projections over a scan: the scan, and those operators in the order
/// in which they apply.
fn unwrap_scan(plan: &Plan) -> Option<(&ScanExec, Vec<RowOperator>)> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Some((scan, Vec::new()));
    }
    let [child] = plan.children()[..] else { return None };
    let (scan, mut operators) = unwrap_scan(child).filter(|_| plan.fetch().is_none())?;
    if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        operators.push(RowOperator::Filter(Arc::clone(filter.predicate())));
        if let Some(kept) = filter.projection() {
            let column = |&index: &usize| {
                Arc::new(Column::new(child.schema().field(index).name(), index)) as Expr
            };
            operators.push(RowOperator::Project(kept.iter().map(column).collect(), plan.schema()));
        }
    } else {
        let exprs = plan
            .downcast_ref::<ProjectionExec>()?
            .expr()
            .iter()
            .map(|projected| Arc::clone(&projected.expr));
        operators.push(RowOperator::Project(exprs.collect(), plan.schema()));
    }
    Some((scan, operators))
}

/// The table column whose values `expr` gives when it is evaluated after `operators`. A cast is
/// allowed if it keeps different values different.
fn origin(expr: &Expr, operators: &[RowOperator], scan: &ScanExec) -> Option<usize> {
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let column = origin(cast.expr(), operators, scan)?;
        let (schema, to) = (scan.source().schema(), cast.cast_type());
        let from = schema.field(column).data_type();
        return (from.is_integer() && to.is_integer() || from.is_string() && to.is_string())
            .then_some(column);
    }
    let index = expr.downcast_ref::<Column>()?.index();
    match operators.split_last() {
        None => scan.projection().get(index).copied(),
        Some((RowOperator::Filter(_), below)) => origin(expr, below, scan),
        Some((RowOperator::Project(exprs, _), below)) => origin(exprs.get(index)?, below, scan),
    }
}

fn estimate(plan: &dyn ExecutionPlan) -> Option<usize> {
    StatisticsContext::new()
        .compute(plan, &StatisticsArgs::new())
        .ok()?
        .num_rows
        .get_value()
        .copied()
}

/// A bound on a plan's rows. Estimates of filters and joins can be far too low to bet on.
fn most_rows(plan: &Plan) -> Option<usize> {
    let limit =
        plan.downcast_ref::<GlobalLimitExec>().map_or_else(|| plan.fetch(), GlobalLimitExec::fetch);
    let rows = match (&plan.children()[..], plan.cardinality_effect()) {
        ([], _) => estimate(&**plan),
        ([child], CardinalityEffect::Equal | CardinalityEffect::LowerEqual) => most_rows(child),
        _ => None,
    };
    rows.into_iter().chain(limit).min()
}

#[cfg(test)]
mod tests {
    use crate::testing::{explain, sized_tables};

    #[tokio::test]
    async fn few_rows_or_a_stream_look_their_keys_up() {
        let ctx = sized_tables();
        for input in ["(VALUES (1), (2)) v(k)", "(SELECT k FROM large LIMIT 5) v", "stream v"] {
            let sql = format!("SELECT t.note FROM {input} JOIN keyed t ON t.k = v.k");
            let plan = explain(&ctx, &sql).await;
            assert!(plan.contains("lookup=key in db.keyed"), "{plan}");
        }
    }

    #[tokio::test]
    async fn other_joins_of_tables_stay_datafusions() {
        let ctx = sized_tables();
        for join in [
            "large v JOIN keyed t ON t.k = v.k",
            "(VALUES ('a')) v(note) JOIN keyed t ON t.note = v.note",
            "(VALUES (1)) v(k) FULL JOIN keyed t ON t.k = v.k",
            "(SELECT k FROM keyed LIMIT 5) v JOIN keyed t ON t.k = v.k",
        ] {
            let plan = explain(&ctx, &format!("SELECT t.day FROM {join}")).await;
            assert!(plan.contains("HashJoinExec") && !plan.contains("FlussJoinExec"), "{plan}");
        }
    }

    #[tokio::test]
    async fn stream_holds_a_table_that_it_cannot_look_up() {
        let sql = "SELECT m.day FROM stream s LEFT JOIN medium m ON m.k = s.k";
        let plan = explain(&sized_tables(), sql).await;
        assert!(plan.contains("FlussJoinExec: held="), "{plan}");
    }
}
