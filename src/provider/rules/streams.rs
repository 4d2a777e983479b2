//! Makes a query on a stream emit each row at once, or says why it never could.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fluss_core::error::Error;

use crate::exec::ScanExec;

/// The name of the node with which a session replaces the scan of a stream.
pub const LIVE_EXEC: &str = "LiveExec";

#[derive(Debug)]
pub(super) struct PromptStreams;

impl PhysicalOptimizerRule for PromptStreams {
    fn name(&self) -> &str {
        "fluss_streams"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let is_ours =
            |node: &Arc<dyn ExecutionPlan>| node.is::<ScanExec>() || node.name() == LIVE_EXEC;
        if !plan.exists(|node| Ok(is_ours(node) && node.boundedness().is_unbounded()))? {
            return Ok(plan);
        }
        plan.transform_up(|plan| {
            let streams =
                plan.children().iter().filter(|child| child.boundedness().is_unbounded()).count();
            let hoards =
                plan.boundedness() == Boundedness::Unbounded { requires_infinite_memory: true };
            let waits = plan.pipeline_behavior() == EmissionType::Final;
            let joins_streams = streams > 1 && plan.name().contains("Join");
            // The walk goes from the leaves up, so the first node that cannot emit is the cause.
            if streams > 0 && (hoards || waits || joins_streams) {
                return Err(never_emits(plan.name()).into());
            }
            Ok(match plan.downcast_ref::<FilterExec>() {
                // A filter holds rows back until it has a full batch.
                Some(filter) if streams > 0 => {
                    Transformed::yes(Arc::new(filter.with_batch_size(1)?) as _)
                }
                _ => Transformed::no(plan),
            })
        })
        .data()
    }
}

fn never_emits(node: &str) -> Error {
    let what = [
        ("Aggregate", "An aggregate, DISTINCT or UNION without ALL"),
        ("Sort", "ORDER BY"),
        ("Join", "This kind of join"),
    ];
    let what = what.iter().find(|(part, _)| node.contains(part)).map_or(node, |(_, what)| what);
    Error::invalid(format!(
        "this query could never emit a row. {what} needs all of its input, and a stream has no end. \
         Give the scan a stop, such as stop => 'latest', or put a LIMIT on it in a subquery. To keep the \
         answer current instead, SET 'execution.runtime-mode' = 'streaming' in a FlussSession or the shell."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{physical, sized_tables};

    #[tokio::test]
    async fn query_that_could_never_emit_is_refused_by_its_cause() {
        let ctx = sized_tables();
        for (sql, cause) in [
            ("SELECT note, count(*) FROM stream GROUP BY note", "An aggregate"),
            ("SELECT k FROM stream ORDER BY k", "ORDER BY"),
            ("SELECT a.k FROM stream a JOIN stream b ON a.k = b.k", "This kind of join"),
        ] {
            let message = physical(&ctx, sql).await.unwrap_err().to_string();
            assert!(message.contains(cause) && message.contains("stop =>"), "{sql}: {message}");
        }
        physical(&ctx, "SELECT count(k) FROM (SELECT k FROM stream LIMIT 5)").await.unwrap();
    }

    #[tokio::test]
    async fn filter_above_a_stream_holds_no_row_back() {
        let sql = "SELECT n FROM (SELECT unnest(list) n FROM lists) WHERE n > 1";
        let ctx = sized_tables();
        let lists = "CREATE VIEW lists AS SELECT arrow_cast(k, 'List(Int64)') list FROM stream";
        ctx.sql(lists).await.unwrap();
        let plan = physical(&ctx, sql).await.unwrap();
        let is_prompt = |node: &Arc<dyn ExecutionPlan>| {
            Ok(node.downcast_ref::<FilterExec>().is_some_and(|filter| filter.batch_size() == 1))
        };
        assert!(plan.exists(is_prompt).unwrap());
    }
}
