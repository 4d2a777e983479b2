//! The parts of a batch query that follow a stream. A dataflow runs those, and DataFusion the rest.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use fluss_core::error::Result;
use fluss_provider::is_stream;

use crate::operators::join::Lone;

fn reads_stream(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| is_stream(&*table)))
}

/// Whether `plan` reads a stream of Fluss or of another source of ours.
pub fn has_stream(plan: &LogicalPlan) -> bool {
    plan.exists(|node| Ok(reads_stream(node))).unwrap_or(false)
}

/// Whether each row of `plan` follows from one row of a stream, at once and for good.
fn only_appends(plan: &LogicalPlan) -> bool {
    let has_subquery = |expr: &Expr| {
        expr.exists(|part| Ok(matches!(part, Expr::ScalarSubquery(_)))).unwrap_or(true)
    };
    !plan.expressions().iter().any(has_subquery)
        && match plan {
            LogicalPlan::Filter(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Union(_) => plan.inputs().into_iter().all(only_appends),
            LogicalPlan::Join(join) => {
                let (sides, lone) = ([&join.left, &join.right], Lone::of(join.join_type));
                !join.null_aware
                    && (0..2).any(|own| {
                        only_appends(sides[own])
                            && !has_stream(sides[1 - own])
                            && lone[1 - own] == Lone::Nothing
                    })
            }
            leaf => reads_stream(leaf),
        }
}

/// An optimised `plan` in which each largest such part is a scan of the table that `table` makes of it.
pub fn split_streams(
    plan: LogicalPlan,
    table: impl Fn(LogicalPlan) -> Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| {
        if !only_appends(&node) {
            return Ok(Transformed::no(node));
        }
        let (projected_schema, source) =
            (Arc::clone(node.schema()), provider_as_source(table(node)));
        let scan = TableScan {
            table_name: "stream".into(),
            projection: None,
            filters: Vec::new(),
            fetch: None,
            statistics_requests: Default::default(),
            source,
            projected_schema,
        };
        Ok(Transformed::new(LogicalPlan::TableScan(scan), true, TreeNodeRecursion::Jump))
    };
    Ok(plan.transform_down(replace).data()?)
}
