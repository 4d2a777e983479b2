//! Lets DataFusion choose the sides of its joins by the ranges of the columns.
//!
//! Without a range it takes `day BETWEEN a AND b` to keep next to no rows, and builds its hash
//! table from the largest input. The ranges are only sampled, and other rules would take them for
//! the truth, so the scans show them to this one rule alone.

use std::any::Any;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_plan::ExecutionPlan;

use crate::exec::{self, ScanExec};
use crate::fluss::FlussSource;
use crate::runtime;
use crate::source::{Bounds, RowCount};

/// A smaller table is a fine side to build on, whatever is known of it.
const WORTH_SAMPLING: u64 = 5000;

type Plan = Arc<dyn ExecutionPlan>;

/// DataFusion's own rule, wrapped.
#[derive(Debug)]
pub(super) struct SampledJoinSelection(pub(super) Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for SampledJoinSelection {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        with_ranges(plan, |plan| self.0.optimize(plan, config))
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        with_ranges(plan, |plan| self.0.optimize_with_context(plan, context))
    }
}

fn with_ranges(plan: Plan, rule: impl FnOnce(Plan) -> Result<Plan>) -> Result<Plan> {
    if !plan.exists(|node| Ok(node.name() == "HashJoinExec"))? {
        return rule(plan);
    }
    let give = |plan: Plan, ranges: fn(&ScanExec) -> Vec<Option<Bounds>>| {
        let changed = plan.transform_up(|node| {
            Ok(match node.downcast_ref::<ScanExec>() {
                Some(scan) => Transformed::yes(Arc::new(scan.with_ranges(ranges(scan))) as Plan),
                None => Transformed::no(node),
            })
        });
        changed.data()
    };
    give(rule(give(plan, |scan| sampled(scan).unwrap_or_default())?)?, |_| Vec::new())
}

/// The range of each column of `scan`.
fn sampled(scan: &ScanExec) -> Option<Vec<Option<Bounds>>> {
    let source = (&**scan.source() as &dyn Any).downcast_ref::<FlussSource>()?;
    let (connection, table) = (source.connection().clone(), source.only_table()?);
    let (RowCount::Exact(rows @ WORTH_SAMPLING..) | RowCount::About(rows @ WORTH_SAMPLING..)) =
        scan.plan().rows
    else {
        return None;
    };
    let sample = connection.known_sample(&table, rows).or_else(|| {
        let id = scan.plan().splits.iter().max_by_key(|split| split.end.offset())?.id.clone();
        let pool: Arc<dyn MemoryPool> = Arc::new(UnboundedMemoryPool::default());
        let (like, _) = exec::whole_rows(source, &pool);
        runtime::block_on(async move { Ok(connection.take_sample(&table, &id, rows, like).await) })
            .ok()
    })?;
    let range = |column: &usize| sample.get(source.layout().table_column(*column)?)?.clone();
    Some(scan.projection().iter().map(range).collect())
}
