//! What one partition of an operator works with: its sizes, its memory and its metrics.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{DiskManager, SpillFile, TaskContext, TempFileFactory};
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::{ExecutionPlanProperties, SpillManager};
use futures::StreamExt;

use super::allowance::{Allowance, OperatorPool};
use super::feed::{Batches, Inputs, Plan, typed};
use crate::exec::limit_of;

#[derive(Clone)]
pub(super) struct Workspace {
    /// The query's own context, in which the operator's real inputs run.
    pub(super) context: Arc<TaskContext>,
    pub(super) partition: usize,
    /// The memory that the partition can count on.
    pub(super) share: usize,
    /// Whether a join may fill in its dynamic filter.
    pub(super) publishes_keys: bool,
    /// Whether a repartitioning gives each batch that it spills a file of its own.
    pub(super) spills_singly: bool,
    limit: usize,
    name: Arc<str>,
    metrics: ExecutionPlanMetricsSet,
    spills: Arc<OnceLock<SpillMetrics>>,
}

impl Workspace {
    pub(super) fn new(
        plan: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
        metrics: ExecutionPlanMetricsSet,
    ) -> Self {
        let limit = limit_of(&**context.memory_pool()).unwrap_or(usize::MAX);
        let cores = context.session_config().target_partitions().max(1);
        let partitions = plan.output_partitioning().partition_count().max(cores);
        Self {
            context,
            partition,
            share: limit / 8 / partitions,
            publishes_keys: true,
            spills_singly: false,
            limit,
            name: format!("{}[{partition}]", plan.name()).into(),
            metrics,
            spills: Arc::default(),
        }
    }

    pub(super) fn allowance(&self) -> Allowance {
        Allowance::new(self.context.memory_pool(), &self.name, self.limit, self.share)
    }

    /// An allowance that is charged with `bytes` until it is dropped.
    pub(super) fn holding(&self, bytes: usize) -> Allowance {
        let allowance = self.allowance();
        allowance.hold(bytes);
        allowance
    }

    /// The pool for an operator that spills by itself.
    pub(super) fn pool(&self, width: usize) -> Arc<OperatorPool> {
        OperatorPool::new(self.allowance(), self.batch_bytes(width), self.fan_in(width) / 2)
    }

    /// The most bytes in a batch of rows that are `width` bytes each.
    pub(super) fn batch_bytes(&self, width: usize) -> usize {
        (self.share / 16).clamp(32 << 10, 8 << 20).max(width)
    }

    pub(super) fn batch_rows(&self, width: usize) -> usize {
        (self.batch_bytes(width) / width.max(1)).min(self.context.session_config().batch_size())
    }

    /// How many spill files to merge at once, so that a batch of each fits in the share.
    pub(super) fn fan_in(&self, width: usize) -> usize {
        (self.share / self.batch_bytes(width)).clamp(4, 16)
    }

    /// Partition `partition` of one of the operator's real inputs.
    pub(super) fn open(&self, input: &Plan, partition: usize) -> Result<Batches> {
        Ok(input.execute(partition, Arc::clone(&self.context))?.boxed())
    }

    /// Runs an operator over feeds, with no pool to refuse it. The caller charges for its memory.
    pub(super) fn run(
        &self,
        plan: &Plan,
        partition: usize,
        width: usize,
        inputs: Inputs,
    ) -> Result<Batches> {
        let context = self.context_for(Arc::new(UnboundedMemoryPool::default()), width, inputs)?;
        Ok(plan.execute(partition, context)?.boxed())
    }

    /// The context for an operator over feeds, whose rows are `width` bytes each.
    pub(super) fn context_for(
        &self,
        pool: Arc<dyn MemoryPool>,
        width: usize,
        inputs: Inputs,
    ) -> Result<Arc<TaskContext>> {
        let config = self.context.session_config().clone().with_extension(Arc::new(inputs));
        let mut config = config.with_batch_size(self.batch_rows(width));
        config.options_mut().optimizer.enable_join_dynamic_filter_pushdown &= self.publishes_keys;
        if self.spills_singly {
            config.options_mut().set("datafusion.execution.max_spill_file_size_bytes", "1")?;
        }
        let mut runtime = RuntimeEnv::clone(&self.context.runtime_env());
        // An aggregate would merge as many files as it can get memory for, and leave none for its
        // groups. Only a disk manager can set a limit on that. It reserves four batches a file.
        let disk = DiskManager::builder()
            .with_temp_file_factory(Arc::new(SameDisk(Arc::clone(&runtime.disk_manager))))
            .with_max_spill_merge_fan_in(self.fan_in(width) / 2);
        runtime.disk_manager = Arc::new(disk.build()?);
        runtime.memory_pool = pool;
        // A planned operator looks no function up, so the registries need no copying.
        Ok(Arc::new(TaskContext::new(
            self.context.task_id(),
            self.context.session_id(),
            config,
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            HashMap::new(),
            Arc::new(runtime),
        )))
    }

    pub(super) fn spill_manager(&self, schema: SchemaRef) -> SpillManager {
        let metrics = self.spills.get_or_init(|| SpillMetrics::new(&self.metrics, self.partition));
        SpillManager::new(self.context.runtime_env(), metrics.clone(), schema)
            .with_compression_type(self.context.session_config().spill_compression())
    }

    /// Limits and counts a result that did not come from the planned operator.
    pub(super) fn output(
        &self,
        schema: SchemaRef,
        batches: Batches,
        fetch: Option<usize>,
    ) -> Batches {
        let metrics = BaselineMetrics::new(&self.metrics, self.partition);
        LimitStream::new(typed(schema, batches), 0, fetch, metrics).boxed()
    }
}

struct SameDisk(Arc<DiskManager>);

impl TempFileFactory for SameDisk {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        self.0.create_tmp_file(description)
    }
}
