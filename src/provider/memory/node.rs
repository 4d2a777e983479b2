//! The node that runs one of DataFusion's operators within the memory limit.
//!
//! It has the operator's name, text and children, and downcasts to it. So `EXPLAIN`, later rules and
//! `datafusion-proto` see the plan as it was.

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{LexOrdering, OrderingRequirements};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{
    ChildStats, ChildrenPropertiesMode, DisplayAs, DisplayFormatType, ExecutionPlan,
    ExecutionPlanProperties, InputDistributionRequirements, PlanProperties, ReplaceChildrenOptions,
    StatisticsArgs, replace_children_if_necessary,
};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryFutureExt, stream};

use super::feed::{Batches, Expr, Feed, Inputs, Plan, at_end, later, peek, typed};
use super::grace::Join;
use super::join::{self, Builds};
use super::sort::Sort;
use super::workspace::Workspace;

/// Work that the first partition to need it starts, and whose result all partitions get.
type Once<T> = Arc<OnceLock<Shared<BoxFuture<'static, Result<T, Arc<DataFusionError>>>>>>;

#[derive(Clone)]
enum Kind {
    Aggregate,
    Filter,
    Join(Arc<Join>, Once<Arc<Builds>>),
    Merge,
    Repartition(Once<Arc<TaskContext>>),
    Sort(LexOrdering),
}

impl Kind {
    fn of(plan: &Plan) -> Option<Self> {
        if let Some(sort) = plan.downcast_ref::<SortExec>() {
            Some(Self::Sort(sort.expr().clone()))
        } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
            (!aggregate.group_expr().is_true_no_grouping()).then_some(Self::Aggregate)
        } else if plan.is::<FilterExec>() {
            let is_narrow = |field: &FieldRef| field.data_type().is_primitive();
            (!plan.schema().fields().iter().all(is_narrow)).then_some(Self::Filter)
        } else if plan.is::<SortPreservingMergeExec>() {
            Some(Self::Merge)
        } else if plan.is::<RepartitionExec>() {
            Some(Self::Repartition(Arc::default()))
        } else {
            Join::of(plan).map(|join| Self::Join(Arc::new(join), Arc::default()))
        }
    }
}

/// `plan` in a node that limits its memory, if it is an operator that needs one.
pub(super) fn wrap(plan: Plan) -> Result<Plan> {
    let children: Vec<Plan> = plan.children().into_iter().cloned().collect();
    // A stream's operators emit each row at once, and hold nothing.
    if children.iter().any(|child| child.boundedness().is_unbounded()) || as_node(&plan).is_some() {
        return Ok(plan);
    }
    let (Some(kind), Some(input)) = (Kind::of(&plan), children.first().cloned()) else {
        return Ok(plan);
    };
    let feeds = children.into_iter().enumerate().map(|(index, child)| Feed::like(index, child));
    let keep = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
    Ok(Arc::new(LimitedExec {
        fed: Arc::clone(&plan).replace_children(feeds.collect(), keep)?,
        operator: plan,
        input,
        kind,
        widest: Arc::default(),
        metrics: ExecutionPlanMetricsSet::new(),
    }))
}

fn as_node(plan: &Plan) -> Option<&LimitedExec> {
    (&**plan as &dyn Any).downcast_ref()
}

#[derive(Clone)]
struct LimitedExec {
    /// The operator as it was planned. It never runs.
    operator: Plan,
    /// The same operator over feeds.
    fed: Plan,
    /// The operator's first input.
    input: Plan,
    kind: Kind,
    /// The width of the widest rows that a sort has seen, in any partition.
    widest: Arc<AtomicUsize>,
    metrics: ExecutionPlanMetricsSet,
}

impl LimitedExec {
    fn start(self, work: Workspace) -> Batches {
        match self.kind.clone() {
            Kind::Aggregate => later(self.aggregate(work)),
            Kind::Filter => later(self.filter(work)),
            Kind::Merge => later(self.merge(work)),
            Kind::Sort(order) => later(self.sort(order, work)),
            Kind::Join(join, builds) => later(async move {
                let builds = once(&builds, join::build(Arc::clone(&join), work.clone()).boxed());
                join::probe(join, self.fed, builds.await?, work).await
            }),
            Kind::Repartition(context) => later(async move {
                let partition = work.partition;
                let context = once(&context, repartition_context(self.input, work).boxed()).await?;
                Ok(self.fed.execute(partition, context)?.boxed())
            }),
        }
    }

    /// This partition of the input, and the width of its first rows.
    async fn sample(&self, work: &Workspace) -> Result<(Batches, usize)> {
        let input = work.open(&self.input, work.partition)?;
        let (input, width) = peek(vec![input], 1).await;
        Ok((stream::iter(input).flatten().boxed(), width))
    }

    async fn aggregate(self, work: Workspace) -> Result<Batches> {
        let (input, width) = self.sample(&work).await?;
        let pool = work.pool(width);
        let watcher = Arc::clone(&pool);
        // A partial aggregate gives its groups' memory back, and only then emits them, a slice at a time.
        // Other partitions would fill that memory meanwhile, so it stays charged until rows are read again.
        let aggregate = self.fed.downcast_ref::<AggregateExec>();
        let is_partial = aggregate.is_some_and(|it| *it.mode() == AggregateMode::Partial);
        let emitted = Arc::new(work.allowance());
        let passed = Arc::clone(&emitted);
        let input = input.inspect(move |_| passed.hold(0)).boxed();
        let inputs = Inputs::only(work.partition, vec![at_end(input, move || watcher.end_input())]);
        let groups = self.fed.execute(work.partition, work.context_for(pool, width, inputs)?)?;
        let charge = move |batch: &Result<RecordBatch>| match batch {
            Ok(batch) if is_partial => emitted.hold(batch.get_array_memory_size()),
            _ => {}
        };
        Ok(groups.inspect(charge).boxed())
    }

    async fn filter(self, work: Workspace) -> Result<Batches> {
        let (input, width) = self.sample(&work).await?;
        // A filter takes its batch size from the plan, not from the context.
        let filter: Plan = match self.fed.downcast_ref::<FilterExec>() {
            Some(filter) => {
                Arc::new(filter.with_batch_size(filter.batch_size().min(work.batch_rows(width)))?)
            }
            None => Arc::clone(&self.fed),
        };
        work.run(&filter, work.partition, width, Inputs::only(work.partition, vec![input]))
    }

    async fn merge(self, work: Workspace) -> Result<Batches> {
        let inputs = open_all(&self.input, &work)?;
        let count = inputs.len();
        let (inputs, width) = peek(inputs, count).await;
        // A sort may emit its narrowest rows first, but by then it has seen them all.
        let sorted = as_node(&self.input).map_or(0, |sort| sort.widest.load(Ordering::Relaxed));
        let width = width.max(sorted);
        let memory = work.holding((2 * count + 1) * work.batch_bytes(width));
        let merged = work.run(&self.fed, work.partition, width, Inputs::only(0, inputs))?;
        Ok(at_end(merged, move || drop(memory)))
    }

    async fn sort(self, order: LexOrdering, work: Workspace) -> Result<Batches> {
        let (input, width) = self.sample(&work).await?;
        let fetch = self.operator.fetch();
        // A sort with a limit keeps only that many rows, but cannot spill them.
        let kept = fetch.map(|rows| rows.saturating_mul(width + 64));
        if let Some(bytes) = kept.filter(|bytes| *bytes <= work.share) {
            let (memory, inputs) =
                (work.holding(2 * bytes), Inputs::only(work.partition, vec![input]));
            let top = work.run(&self.fed, work.partition, width, inputs)?;
            return Ok(at_end(top, move || drop(memory)));
        }
        let (schema, planned) = (self.operator.schema(), fetch.is_none().then_some(self.fed));
        Sort { work, schema, order, fetch, planned, widest: self.widest }.run(input).await
    }
}

fn once<T: Clone + Send + Sync + 'static>(
    cell: &Once<T>,
    work: BoxFuture<'static, Result<T>>,
) -> BoxFuture<'static, Result<T>> {
    let shared = cell.get_or_init(|| work.map_err(Arc::new).boxed().shared());
    shared.clone().map_err(DataFusionError::Shared).boxed()
}

fn open_all(input: &Plan, work: &Workspace) -> Result<Vec<Batches>> {
    let partitions = 0..input.output_partitioning().partition_count();
    partitions.map(|partition| work.open(input, partition)).collect()
}

/// All partitions of a repartitioning share one set of inputs, and so one context.
async fn repartition_context(input: Plan, mut work: Workspace) -> Result<Arc<TaskContext>> {
    let inputs = open_all(&input, &work)?;
    // Two inputs that spill at once open two files. The reader then waits for ever at the end of the
    // first, for a batch that is in the second. A file that ends with its batch has no such end.
    work.spills_singly = inputs.len() > 1;
    let (inputs, width) = peek(inputs, 1).await;
    work.context_for(work.pool(width), width, Inputs::only(0, inputs))
}

impl fmt::Debug for LimitedExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.operator, f)
    }
}

impl DisplayAs for LimitedExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for LimitedExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(&*self.operator)
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.operator.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        wrap(replace_children_if_necessary(Arc::clone(&self.operator), children)?)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        wrap(Arc::clone(&self.operator).reset_state()?)
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Expr) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(f)
    }

    fn dynamic_expressions_produced(&self) -> Vec<Expr> {
        self.operator.dynamic_expressions_produced()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.operator.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.operator.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.operator.maintains_input_order()
    }

    fn fetch(&self) -> Option<usize> {
        self.operator.fetch()
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        self.operator.cardinality_effect()
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.operator.child_stats_requests(partition)
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.operator.statistics_from_inputs(inputs, args)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let work = Workspace::new(&self.operator, partition, context, self.metrics.clone());
        Ok(typed(self.schema(), self.clone().start(work)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut metrics = self.fed.metrics().unwrap_or_default();
        metrics.extend(self.metrics.clone_inner());
        Some(metrics)
    }
}
