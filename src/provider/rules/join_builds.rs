//! Has the joins of our scans planned by our estimates, and lets more of them build one hash table for
//! all partitions.
//!
//! Our scans test each row against a join's dynamic filter. With a table for each partition, that filter
//! first hashes the row to choose among them, which costs several times the look-up itself.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::{ConfigOptions, OptimizerOptions};
use datafusion::physical_optimizer::{PhysicalOptimizerContext, PhysicalOptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;

use super::join_sizes::JoinSizes;
use crate::exec::ScanExec;

type Plan = Arc<dyn ExecutionPlan>;

/// One thread builds the table while the others wait. So this many bytes are divided by their number.
const BYTES: usize = 64 << 20;

/// Wraps the rule that chooses how each join runs.
#[derive(Debug)]
pub(super) struct OneTable {
    pub(super) selection: Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    /// The size of the memory pool.
    pub(super) memory: Option<usize>,
}

/// What the rule is run with.
struct Informed {
    config: ConfigOptions,
    sizes: StatisticsRegistry,
}

impl PhysicalOptimizerContext for Informed {
    fn config_options(&self) -> &ConfigOptions {
        &self.config
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        Some(&self.sizes)
    }
}

impl OneTable {
    /// Our estimates, and higher thresholds unless the user has chosen them. `None` if `plan` has no
    /// scan of ours, or the user has estimates of their own.
    fn informed(&self, plan: &Plan, config: &ConfigOptions) -> Result<Option<Informed>> {
        let has_join = plan.exists(|node| Ok(node.children().len() > 1))?;
        if !has_join
            || config.optimizer.use_statistics_registry
            || !plan.exists(|node| Ok(node.is::<ScanExec>()))?
        {
            return Ok(None);
        }
        let thresholds = |options: &OptimizerOptions| {
            (
                options.hash_join_single_partition_threshold,
                options.hash_join_single_partition_threshold_rows,
            )
        };
        let (bytes, rows) = thresholds(&config.optimizer);
        let mut config = config.clone();
        config.optimizer.use_statistics_registry = true;
        if (bytes, rows) == thresholds(&OptimizerOptions::default()) {
            let most = BYTES / config.execution.target_partitions.max(2);
            let factor = (most.min(self.memory.unwrap_or(usize::MAX) / 32) / bytes.max(1)).max(1);
            config.optimizer.hash_join_single_partition_threshold = bytes * factor;
            config.optimizer.hash_join_single_partition_threshold_rows = rows * factor;
        }
        let sizes = StatisticsRegistry::with_providers(vec![Arc::new(JoinSizes)]);
        Ok(Some(Informed { config, sizes }))
    }
}

impl PhysicalOptimizerRule for OneTable {
    fn name(&self) -> &str {
        self.selection.name()
    }

    fn schema_check(&self) -> bool {
        self.selection.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        match self.informed(&plan, config)? {
            Some(informed) => self.selection.optimize_with_context(plan, &informed),
            None => self.selection.optimize(plan, config),
        }
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        match self.informed(&plan, context.config_options())? {
            Some(informed) => self.selection.optimize_with_context(plan, &informed),
            None => self.selection.optimize_with_context(plan, context),
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{explain, sized_tables};

    #[tokio::test]
    async fn one_table_is_built_unless_it_is_large_or_the_user_has_said_otherwise() {
        let ctx = sized_tables();
        let join = |table| format!("SELECT l.note FROM {table} b JOIN large l ON b.k = l.k");
        assert!(explain(&ctx, &join("keyed")).await.contains("mode=CollectLeft"));
        assert!(explain(&ctx, &join("large")).await.contains("mode=Partitioned"));
        let set = "SET datafusion.optimizer.hash_join_single_partition_threshold = 1000000";
        ctx.sql(set).await.unwrap();
        assert!(explain(&ctx, &join("keyed")).await.contains("mode=Partitioned"));
    }
}
