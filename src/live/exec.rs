//! Dataflows as a node of a DataFusion plan, which is how a session runs them.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result as DataFusionResult, exec_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{ROW_KIND_COLUMN, RowKind};
use fluss_core::{forward_async, runtime};
use futures::SinkExt;
use futures::channel::mpsc;
use futures::future::{self, BoxFuture, FutureExt};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::dataflow::Dataflow;
use crate::delta::{Changes, batch, loose};
use crate::insert::Insert;
use crate::plan::{Planner, Scope, split_streams};
use crate::run::{Bookkeeping, Meter, Pipeline, Saved, Store};
use crate::settings::Settings;
use crate::sink::{Sink, SinkContext, Staged};

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

/// Dataflows whose positions are fixed. They run once, as its one partition is read.
pub struct LiveExec {
    description: String,
    batches: Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>,
    properties: Arc<PlanProperties>,
    scans: Vec<ExecutionPlanMetricsSet>,
    meters: Vec<Arc<Meter>>,
    order: Option<Vec<(usize, SortOptions)>>,
}

/// Hands changes to the reader of a query. While that does not take them, the sources wait.
struct Handover {
    schema: SchemaRef,
    batches: mpsc::Sender<Result<RecordBatch>>,
}

#[async_trait]
impl Sink for Handover {
    async fn write(&mut self, Changes { rows, kinds }: Changes) -> Result<()> {
        let columns =
            rows.columns().iter().cloned().chain([kinds]).take(self.schema.fields().len());
        let rows = batch(&self.schema, columns.collect(), rows.num_rows());
        self.batches.send(rows).await.map_err(Error::other)
    }

    async fn stage(&mut self) -> Result<Staged> {
        Ok(Staged::Nothing)
    }

    fn publish(&self, _: Staged) -> BoxFuture<'static, Result<()>> {
        future::ok(()).boxed()
    }
}

/// The columns of a query's changes: its own, and then `__row_kind`. A column of the query that has
/// that name gets a `0` after it.
pub fn change_schema(columns: &Fields) -> SchemaRef {
    let own = loose(columns)
        .fields()
        .iter()
        .map(|field| match field.name() == ROW_KIND_COLUMN {
            true => field.as_ref().clone().with_name(format!("{ROW_KIND_COLUMN}0")),
            false => field.as_ref().clone(),
        })
        .collect::<Vec<_>>();
    Arc::new(Schema::new([own, vec![RowKind::field()]].concat()))
}

async fn run(mut pipeline: Pipeline) -> Result<()> {
    pipeline.start().await?;
    pipeline.run(CancellationToken::new()).await.map(drop)
}

impl LiveExec {
    fn of<'a>(
        dataflows: impl IntoIterator<Item = &'a Dataflow>,
        schema: SchemaRef,
        description: String,
    ) -> Self {
        let (mut scans, mut boundedness) = (Vec::new(), Boundedness::Bounded);
        for dataflow in dataflows {
            scans.extend(dataflow.inputs.first().map(|input| input.demand.metrics.clone()));
            if dataflow.is_unbounded() {
                boundedness = Boundedness::Unbounded { requires_infinite_memory: false };
            }
        }
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            boundedness,
        );
        Self {
            description,
            batches: Mutex::default(),
            properties: Arc::new(properties),
            scans,
            meters: Vec::new(),
            order: None,
        }
    }

    fn bookkeeping(
        &mut self,
        name: &str,
        settings: &Settings,
        store: Option<Store>,
    ) -> Bookkeeping {
        let (slot, meter) = (self.meters.len(), Arc::new(Meter::new(name)));
        self.meters.push(Arc::clone(&meter));
        Bookkeeping {
            store,
            slot,
            interval: settings.checkpoint_interval,
            meter,
            tracks_currency: false,
        }
    }

    /// Gives the changes of `dataflow` in `schema`, which has its columns and perhaps their kinds.
    pub async fn query(dataflow: Dataflow, schema: SchemaRef, settings: &Settings) -> Result<Self> {
        let mut exec = Self::of([&dataflow], Arc::clone(&schema), dataflow.description.clone());
        exec.order = dataflow.retracts.then(|| dataflow.order.clone());
        let (batches, received) = mpsc::channel(1);
        let (sink, bookkeeping) = (
            Box::new(Handover { schema, batches: batches.clone() }),
            exec.bookkeeping("", settings, None),
        );
        let pipeline = Pipeline::open(dataflow, sink, None, bookkeeping, runtime::cores()).await?;
        // An error goes through the channel too, so that it comes after the rows before it.
        let running = async move {
            if let Err(error) = run(pipeline).await {
                let _ = { batches }.send(Err(error)).await;
            }
        };
        let running = running.into_stream().filter_map(|()| future::ready(None));
        *exec.batches.get_mut() = Some(stream::select(received, running).boxed());
        Ok(exec)
    }

    /// Runs `inserts` side by side, and gives the count of changes written if they all end.
    pub async fn inserts(inserts: Vec<Insert>, settings: &Settings) -> Result<Self> {
        Insert::check_circles(&inserts)?;
        let schema = Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]));
        let description = inserts.iter().map(Insert::description).collect();
        let mut exec = Self::of(
            inserts.iter().map(|insert| &insert.dataflow),
            Arc::clone(&schema),
            description,
        );
        let mut store = None;
        if let (Some(dir), Some(first)) =
            (&settings.checkpoint_dir, inserts.iter().find(|it| it.dataflow.is_unbounded()))
        {
            crate::run::check_local(dir)?;
            store = Some(Store::lock(&dir.join(first.name().replace(['/', '\\'], "_")), "")?);
        }
        let mut pipelines = Vec::new();
        for (slot, insert) in inserts.into_iter().enumerate() {
            let store = store.as_ref().map(|store| store.owned_by(&insert.description()));
            if store.is_none() && insert.appends() && insert.dataflow.is_unbounded() {
                log::warn!(
                    "this INSERT keeps no checkpoint, so running it again would add its rows to {} again. \
                     To make it resume, SET 'execution.checkpointing.dir', or run it with `fluss-sql job`.",
                    insert.name()
                );
            }
            let stored = store.as_ref().map_or(Ok(None), |store| Saved::load(store, slot))?;
            let sink = insert.open_sink(SinkContext {
                schema: Arc::clone(&insert.dataflow.schema),
                stored: stored.as_ref().map(|stored| &stored.staged),
                checkpoint_dir: store.as_ref().map_or(std::path::Path::new(""), Store::dir),
                parallelism: runtime::cores(),
            })?;
            let bookkeeping = exec.bookkeeping(&insert.name(), settings, store);
            pipelines.push(run(Pipeline::open(
                insert.dataflow,
                sink,
                stored,
                bookkeeping,
                runtime::cores(),
            )
            .await?));
        }
        let meters = exec.meters.clone();
        let count = async move {
            future::try_join_all(pipelines).await?;
            let count = meters.iter().map(|meter| meter.current().rows_written).sum::<u64>();
            batch(&schema, vec![Arc::new(UInt64Array::from(vec![count]))], 1)
        };
        *exec.batches.get_mut() = Some(count.into_stream().boxed());
        Ok(exec)
    }

    /// If rows of its result are updated or deleted: the columns that it is ordered by, if any.
    pub fn updating_order(&self) -> Option<&[(usize, SortOptions)]> {
        self.order.as_deref()
    }
}

impl fmt::Debug for LiveExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveExec").field("description", &self.description).finish_non_exhaustive()
    }
}

impl DisplayAs for LiveExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match format {
            DisplayFormatType::TreeRender => f.write_str(&self.description),
            _ => write!(
                f,
                "LiveExec: {}",
                self.description.lines().map(str::trim).collect::<Vec<_>>().join(" < ")
            ),
        }
    }
}

impl ExecutionPlan for LiveExec {
    fn name(&self) -> &str {
        fluss_provider::LIVE_EXEC
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Planned {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DataFusionResult<TreeNodeRecursion>,
    ) -> DataFusionResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        _: usize,
        _: Arc<TaskContext>,
    ) -> DataFusionResult<SendableRecordBatchStream> {
        let Some(batches) = self.batches.lock().take() else {
            return exec_err!("a live query runs only once: plan it again");
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let own = ExecutionPlanMetricsSet::new();
        for meter in &self.meters {
            let (progress, metric) = (meter.current(), || MetricBuilder::new(&own));
            metric().global_counter("late_rows").add(progress.late_rows as usize);
            metric().global_gauge("state_bytes").set(progress.state_bytes as usize);
            if !progress.sink.is_empty() {
                metric().global_counter("rows_written").add(progress.rows_written as usize);
            }
        }
        let mut all = own.clone_inner();
        self.scans.iter().for_each(|scan| {
            scan.clone_inner().iter().for_each(|metric| all.push(Arc::clone(metric)))
        });
        Some(all)
    }
}

/// The physical plan of a batch statement that reads a stream.
pub async fn plan_streams(
    state: &SessionState,
    plan: &LogicalPlan,
) -> Result<Arc<dyn ExecutionPlan>> {
    let plan = split_streams(state.optimize(plan)?, |plan| {
        Arc::new(Stream { plan, state: state.clone() })
    })?;
    Ok(state.query_planner().create_physical_plan(&plan, state).await?)
}

/// A part of an optimised batch plan that follows a stream.
struct Stream {
    plan: LogicalPlan,
    state: SessionState,
}

impl Stream {
    fn plan_scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> BoxFuture<'_, Planned> {
        Box::pin(async move {
            let (state, settings) = (&self.state, &Settings::default());
            let planner = Planner { state, settings, scope: Scope::Streams, is_resumable: false };
            match planner.dataflow(&self.plan, None).await {
                Ok(dataflow) => {
                    Ok(Arc::new(LiveExec::query(dataflow, self.schema(), settings).await?) as _)
                }
                // It is joined with a stream of the application's own, which only DataFusion can read.
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    state.query_planner().create_physical_plan(&self.plan, state).await
                }
                Err(error) => Err(error.into()),
            }
        })
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl TableProvider for Stream {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.plan.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}
