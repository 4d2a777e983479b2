//! The scan node: one execution partition for each split of any [`Source`].

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::compute::BatchCoalescer;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, Statistics, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{
    Boundedness, EmissionType, SchedulingType, apply_expression_roots,
};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use fluss_core::source;
use fluss_core::source::{
    Discovery, Event, Feed, Plan, Predicate, Reader, RowCount, ScanContext, Source, Split,
};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::backing::{PoolMemory, ScanMetrics, limit_of};
use super::predicate::{ExprPredicate, remap};
use super::selectivity;

/// How many splits a plan's line shows.
const SHOWN_SPLITS: usize = 8;

#[derive(Debug, Clone)]
pub struct ScanExec {
    source: Arc<dyn Source>,
    plan: Arc<Plan>,
    projection: Vec<usize>,
    /// Both kinds of filter refer to the columns of the source, not to those of the projection.
    filters: Vec<Arc<dyn PhysicalExpr>>,
    dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// A hint for the reader. The node above applies the limit.
    limit: Option<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    counters: Arc<ScanMetrics>,
    /// The reader that all running partitions share. It ends with the last of them.
    reader: Arc<Mutex<Option<Weak<dyn Reader>>>>,
    /// The same for the search for new splits.
    discovery: Arc<Mutex<Weak<Discovery>>>,
}

impl ScanExec {
    /// A scan of `plan`'s splits. A read that discovers splits has `spread` partitions.
    pub fn new(
        source: Arc<dyn Source>,
        plan: Plan,
        projection: Option<&Vec<usize>>,
        limit: Option<usize>,
        spread: usize,
    ) -> Result<Self> {
        let projection =
            projection.cloned().unwrap_or_else(|| (0..source.schema().fields().len()).collect());
        let partitions = if source.expects_splits(&plan) { spread } else { plan.splits.len() };
        let metrics = ExecutionPlanMetricsSet::new();
        Ok(Self {
            properties: properties(&*source, &projection, partitions.max(1))?,
            counters: ScanMetrics::new(&metrics),
            plan: Arc::new(plan),
            filters: Vec::new(),
            dynamic_filters: Vec::new(),
            reader: Arc::default(),
            discovery: Arc::default(),
            source,
            projection,
            limit,
            metrics,
        })
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub fn projection(&self) -> &[usize] {
        &self.projection
    }

    /// What an executor needs, beside the source and the projection, to make this scan again.
    pub fn parts(&self) -> (&Plan, &[Arc<dyn PhysicalExpr>], Option<usize>) {
        (&self.plan, &self.filters, self.limit)
    }

    pub fn with_filters(self, filters: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self { filters, ..self }
    }

    /// Whether it applies filters of its own.
    pub(crate) fn is_filtered(&self) -> bool {
        !self.filters.is_empty()
    }

    /// About how many rows it reads, and how many of those its filters keep.
    pub(crate) fn rows(&self) -> Option<(f64, f64)> {
        let (RowCount::Exact(rows) | RowCount::About(rows)) = self.plan.rows else { return None };
        let kept: f64 = self.filters.iter().map(|filter| selectivity::of(&**filter)).product();
        Some((rows as f64, rows as f64 * kept))
    }

    /// A copy of this scan with new metrics and no running reader.
    fn variant(&self) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        Self {
            counters: ScanMetrics::new(&metrics),
            metrics,
            reader: Arc::default(),
            discovery: Arc::default(),
            ..self.clone()
        }
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn reader(&self, context: &TaskContext) -> Result<Arc<dyn Reader>> {
        let mut shared = self.reader.lock();
        if let Some(reader) = shared.as_ref().and_then(Weak::upgrade) {
            return Ok(reader);
        }
        let predicate = match self.filters.is_empty() && self.dynamic_filters.is_empty() {
            true => None,
            false => Some(ExprPredicate::new(
                &self.source.schema(),
                &self.filters,
                &self.dynamic_filters,
            )? as Arc<dyn Predicate>),
        };
        let scan = ScanContext {
            schema: self.schema(),
            projection: self.projection.clone(),
            predicate,
            limit: self.limit,
            batch_rows: context.session_config().batch_size(),
            pollers: self.partitions(),
            resumable: false,
            memory: PoolMemory::new(
                context.memory_pool(),
                format!("FlussScanExec[{}]", self.source.name()),
            ),
            metrics: Arc::clone(&self.counters) as _,
        };
        let reader = self.source.open(&self.plan, Arc::new(scan))?;
        *shared = Some(Arc::downgrade(&reader));
        Ok(reader)
    }

    fn discovery(&self) -> Option<Arc<Discovery>> {
        let mut shared = self.discovery.lock();
        let start = || source::discover(&self.source, &self.plan).map(Discovery::start);
        let discovery = shared.upgrade().or_else(start)?;
        *shared = Arc::downgrade(&discovery);
        Some(discovery)
    }

    fn events(&self, partition: usize, reader: Arc<dyn Reader>) -> Feed {
        let Some(discovered) = self.discovery().map(Discovery::follow) else {
            let own = self.plan.splits.get(partition..=partition).unwrap_or_default();
            return Feed::new(reader, own, None);
        };
        let partitions = self.partitions();
        let planned: Vec<_> =
            self.plan.splits.iter().skip(partition).step_by(partitions).cloned().collect();
        // By its id, since a partition that starts after the others have ended searches anew.
        let is_ours = move |split: &Split| {
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&split.id) as usize % partitions
                == partition
        };
        Feed::new(
            reader,
            &planned,
            Some(discovered.try_filter(move |split| std::future::ready(is_ours(split))).boxed()),
        )
    }
}

fn properties(
    source: &dyn Source,
    projection: &[usize],
    partitions: usize,
) -> Result<Arc<PlanProperties>> {
    let boundedness = match source.is_unbounded() {
        true => Boundedness::Unbounded { requires_infinite_memory: false },
        false => Boundedness::Bounded,
    };
    // Not `Hash`: that would promise DataFusion's hash function, and buckets follow Fluss's.
    let partitioning = Partitioning::UnknownPartitioning(partitions);
    let equivalences = EquivalenceProperties::new(Arc::new(source.schema().project(projection)?));
    let properties =
        PlanProperties::new(equivalences, partitioning, EmissionType::Incremental, boundedness);
    Ok(Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)))
}

/// Joins the small batches that a filter leaves, until they have `rows` rows or `bytes` bytes.
fn coalesce(
    mut input: BoxStream<'static, Result<RecordBatch>>,
    schema: SchemaRef,
    rows: usize,
    bytes: usize,
) -> BoxStream<'static, Result<RecordBatch>> {
    let mut coalescer =
        BatchCoalescer::new(schema, rows).with_biggest_coalesce_batch_size(Some(rows / 2));
    let (mut ended, mut held) = (false, 0);
    stream::poll_fn(move |cx| {
        loop {
            if let Some(batch) = coalescer.next_completed_batch() {
                return Some(Ok(batch)).into();
            }
            if ended {
                return None.into();
            }
            match std::task::ready!(input.poll_next_unpin(cx)?) {
                Some(batch) => {
                    let size = batch.get_array_memory_size();
                    coalescer.push_batch(batch)?;
                    held = if coalescer.has_completed_batch() { size } else { held + size };
                    if held >= bytes {
                        coalescer.finish_buffered_batch()?;
                        held = 0;
                    }
                }
                None => {
                    ended = true;
                    coalescer.finish_buffered_batch()?;
                }
            }
        }
    })
    .boxed()
}

impl EmbeddedProjection for ScanExec {
    fn with_projection(&self, kept: Option<Vec<usize>>) -> Result<Self> {
        let of_source = |kept: Vec<usize>| kept.iter().map(|at| self.projection[*at]).collect();
        let projection: Vec<_> = kept.map_or_else(|| self.projection.clone(), of_source);
        let properties = properties(&*self.source, &projection, self.partitions())?;
        Ok(Self { projection, properties, ..self.variant() })
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let splits = &self.plan.splits;
        let show = |split: &Split| {
            let partition =
                split.id.partition.as_ref().map(|partition| format!("{}/", partition.name));
            let range = self.source.show_range(split).unwrap_or_else(|error| error.to_string());
            format!("{}{}:{range}", partition.unwrap_or_default(), split.id.bucket)
        };
        let mut shown: Vec<_> = splits.iter().take(SHOWN_SPLITS).map(show).collect();
        shown.extend((splits.len() > SHOWN_SPLITS).then(|| "…".to_owned()));
        let schema = self.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        let mut parts = vec![
            format!("splits={} [{}]", splits.len(), shown.join(", ")),
            format!("columns=[{}]", columns.join(", ")),
        ];
        let filters: Vec<_> =
            self.filters.iter().chain(&self.dynamic_filters).map(ToString::to_string).collect();
        parts.extend((!filters.is_empty()).then(|| format!("filter={}", filters.join(" AND "))));
        parts.extend(self.limit.map(|limit| format!("limit={limit}")));
        match format {
            DisplayFormatType::TreeRender => {
                write!(f, "table={}\n{}", self.source.name(), parts.join("\n"))
            }
            _ => write!(f, "{}: {}, {}", self.name(), self.source.name(), parts.join(", ")),
        }
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        self.source.node_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        // The operators that fed the dynamic filters start afresh, and would leave them stale.
        Ok(Arc::new(Self { dynamic_filters: Vec::new(), ..self.variant() }))
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.filters.iter().chain(&self.dynamic_filters), f)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        if partition >= self.partitions() {
            return internal_err!("{} has no partition {partition}", self.name());
        }
        let batches = self.events(partition, self.reader(&context)?).try_filter_map(|event| {
            std::future::ready(Ok(if let Event::Chunk(_, chunk) = event {
                Some(chunk.batch)
            } else {
                None
            }))
        });
        // Empty batches are dropped after `cooperative`, so that a filter that matches nothing still
        // lets other tasks run.
        let batches = cooperative(RecordBatchStreamAdapter::new(self.schema(), batches.err_into()));
        let mut batches =
            batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed();
        let waits = self.source.is_unbounded()
            || self.source.expects_splits(&self.plan)
            || self.plan.splits.iter().any(|split| self.source.waits(split));
        if (self.is_filtered() || !self.dynamic_filters.is_empty())
            && !waits
            && !self.projection.is_empty()
        {
            let bytes = source::batch_bytes(limit_of(&**context.memory_pool()), self.partitions());
            batches =
                coalesce(batches, self.schema(), context.session_config().batch_size(), bytes);
        }
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let timed = stream::poll_fn(move |cx| {
            let _timer = baseline.elapsed_compute().timer();
            batches.poll_next_unpin(cx).map_ok(|batch| batch.record_output(&baseline))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), timed)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let schema = self.schema();
        let mut statistics = Statistics::new_unknown(&schema);
        let whole =
            args.partition().is_none() && !self.is_filtered() && self.dynamic_filters.is_empty();
        let parts = if args.partition().is_some() { self.partitions() } else { 1 };
        statistics.num_rows = match (self.plan.rows, self.rows()) {
            (RowCount::Exact(rows), _) if whole => Precision::Exact(rows as usize),
            (_, Some((_, kept))) => Precision::Inexact((kept / parts as f64).ceil() as usize),
            (_, None) => Precision::Absent,
        };
        for (column, field) in statistics.column_statistics.iter_mut().zip(schema.fields()) {
            // A guess for strings and nested values.
            let width = field.data_type().primitive_width().unwrap_or(24);
            column.byte_size = statistics.num_rows.multiply(&Precision::Inexact(width));
            if !field.is_nullable() {
                column.null_count = Precision::Exact(0);
            }
        }
        let sizes = statistics.column_statistics.iter().map(|column| column.byte_size);
        statistics.total_byte_size = sizes.reduce(|a, b| a.add(&b)).unwrap_or(Precision::Absent);
        Ok(Arc::new(statistics))
    }

    fn try_swapping_with_projection(
        &self,
        above: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        // A column that only a filter reads is so not copied for the rows that match.
        try_embed_projection(above, self)
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        config: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        if offered.parent_filters.is_empty() {
            return Ok(FilterPushdownPropagation::with_parent_pushdown_result(Vec::new()));
        }
        let mut scan = self.variant();
        let mut answers = Vec::new();
        for offer in offered.parent_filters {
            let filter =
                remap(&offer.filter, &self.source.schema(), |index| self.projection[index])?;
            let is_dynamic = filter
                .exists(|expr| Ok(expr.downcast_ref::<DynamicFilterPhysicalExpr>().is_some()))?;
            if !is_dynamic {
                scan.filters.push(filter);
            } else if !config.optimizer.enable_aggregate_dynamic_filter_pushdown {
                // An aggregate's dynamic filter cannot be told from a join's, and can drop rows that
                // the aggregate needs: `min(a), max(b + 1)` filters by `a` alone.
                scan.dynamic_filters.push(filter);
            }
            answers.push(if is_dynamic { PushedDown::No } else { PushedDown::Yes });
        }
        Ok(FilterPushdownPropagation::with_parent_pushdown_result(answers)
            .with_updated_node(Arc::new(scan) as _))
    }
}
