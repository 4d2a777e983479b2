//! Joins whose small side goes whole to every task, so that the large side need not be shuffled.
//!
//! The client chooses them, since the nodes above a join depend on how it is partitioned. Ballista's
//! scheduler would choose again, by a threshold on sizes that it mostly does not know. So the threshold
//! is set to a size that only a [`BroadcastExec`] is below, and the choice stands.

use std::fmt;
use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};

pub(crate) const NAME: &str = "fluss_broadcast";
/// The scheduler's threshold, in bytes.
pub(crate) const THRESHOLD: u64 = 2;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether each right row decides its own result. A task that sees only some right rows cannot tell
/// that a left row has no match.
pub(crate) fn is_by_right_row(join_type: JoinType) -> bool {
    use JoinType::{Inner, Right, RightAnti, RightMark, RightSemi};
    matches!(join_type, Inner | Right | RightSemi | RightAnti | RightMark)
}

/// Whether a join with a shared build side can run on the cluster. The scheduler may swap the sides
/// of one whose right side has one partition.
pub(crate) fn may_broadcast(join: &HashJoinExec) -> bool {
    is_by_right_row(*join.join_type()) && join.right().output_partitioning().partition_count() > 1
}

/// Takes the shared build side from the joins that cannot have one. It follows DataFusion's choice of joins.
#[derive(Debug)]
pub(crate) struct Broadcasts;

impl PhysicalOptimizerRule for Broadcasts {
    fn name(&self) -> &str {
        NAME
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shuffle = |node: Plan| match node.downcast_ref::<HashJoinExec>() {
            Some(join)
                if *join.partition_mode() == PartitionMode::CollectLeft
                    && !join.null_aware
                    && !may_broadcast(join) =>
            {
                let join = join.builder().with_partition_mode(PartitionMode::Partitioned);
                Ok(Transformed::yes(Arc::new(join.recompute_properties().build()?) as Plan))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(shuffle).data()
    }
}

/// Passes its input on, and claims to be a single byte.
#[derive(Debug)]
pub(crate) struct BroadcastExec(pub(crate) Plan);

impl BroadcastExec {
    /// The build side of a join, marked. The scheduler takes off the node that merges partitions.
    pub(crate) fn mark(side: &Plan) -> Plan {
        let merge = side.downcast_ref::<CoalescePartitionsExec>().filter(|m| m.fetch().is_none());
        let rows = merge.map_or(side, CoalescePartitionsExec::input);
        Arc::new(CoalescePartitionsExec::new(Arc::new(Self(Arc::clone(rows)))))
    }
}

impl DisplayAs for BroadcastExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BroadcastExec {
    fn name(&self) -> &str {
        "FlussBroadcastExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        let Some(input) = children.pop() else {
            return internal_err!("a broadcast needs an input");
        };
        Ok(Arc::new(Self(input)))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let unknown = Statistics::new_unknown(&self.schema());
        Ok(Arc::new(unknown.with_total_byte_size(Precision::Inexact(THRESHOLD as usize - 1))))
    }
}
