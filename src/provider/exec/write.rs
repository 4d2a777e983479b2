//! The write node: a writer for each partition of its input, or for each clause of a merge, and one
//! count of rows at the end.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::runtime::JoinSet;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{EmissionType, EvaluationType, SchedulingType};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, SpillMetrics,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning,
    PlanProperties, execute_stream,
};
use fluss_client::meta::{Client, TableInfo};
use fluss_client::write::{Cut, Operation, Sender, Writer};
use fluss_core::error::Error;
use fluss_core::runtime;
use fluss_core::source::Memory;
use futures::StreamExt;
use tokio_util::sync::CancellationToken;

use super::backing::PoolMemory;
use super::gathered::Batches;
use super::merge::Merge;

/// For how long a batch that is not full waits for more rows while the input is idle.
const LINGER: Duration = Duration::from_millis(100);
/// [`LINGER`] for an input that is a stream.
const STREAM_LINGER: Duration = Duration::from_millis(2);

#[derive(Debug, Clone)]
pub struct WriteExec {
    client: Client,
    table: Arc<TableInfo>,
    work: Work,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug, Clone)]
enum Work {
    Plain(Operation),
    Merge(Arc<Merge>),
}

/// What the writers of one execution share.
struct Shared {
    exec: WriteExec,
    memory: Arc<PoolMemory>,
    /// The session's time zone.
    zone: Option<String>,
    written: Count,
    in_doubt: AtomicUsize,
    failed: CancellationToken,
    writers: usize,
}

impl WriteExec {
    pub(crate) fn new(
        client: Client,
        table: Arc<TableInfo>,
        operation: Operation,
        input: Arc<dyn ExecutionPlan>,
    ) -> Self {
        Self::doing(client, table, Work::Plain(operation), input)
    }

    pub(crate) fn merging(
        client: Client,
        table: Arc<TableInfo>,
        merge: Merge,
        input: Arc<dyn ExecutionPlan>,
    ) -> Self {
        Self::doing(client, table, Work::Merge(Arc::new(merge)), input)
    }

    fn doing(
        client: Client,
        table: Arc<TableInfo>,
        work: Work,
        input: Arc<dyn ExecutionPlan>,
    ) -> Self {
        let schema = Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            input.boundedness(),
        );
        let properties = Arc::new(
            properties
                .with_scheduling_type(SchedulingType::Cooperative)
                .with_evaluation_type(EvaluationType::Eager),
        );
        Self { client, table, work, input, properties, metrics: ExecutionPlanMetricsSet::new() }
    }

    pub(crate) fn table(&self) -> &TableInfo {
        &self.table
    }

    /// Whether its input has ended before it writes a row.
    pub(crate) fn reads_all_first(&self) -> bool {
        matches!(self.work, Work::Merge(_))
    }

    /// What each writer does, and with which rows.
    async fn shares(&self, context: &Arc<TaskContext>) -> Result<Vec<(Operation, Batches)>> {
        match &self.work {
            Work::Plain(operation) => (0..self.input.output_partitioning().partition_count())
                .map(|partition| {
                    Ok((
                        operation.clone(),
                        self.input.execute(partition, Arc::clone(context))?.boxed(),
                    ))
                })
                .collect(),
            Work::Merge(merge) => {
                let input = execute_stream(Arc::clone(&self.input), Arc::clone(context))?;
                let spills = SpillMetrics::new(&self.metrics, 0);
                let shares =
                    merge.gather((&self.client, &self.table), input, context, &spills).await;
                shares.map_err(|error| tallied(&error, 0, 0).into())
            }
        }
    }

    async fn run(self, context: Arc<TaskContext>) -> Result<RecordBatch> {
        let shares = self.shares(&context).await?;
        let shared = Arc::new(Shared {
            memory: PoolMemory::new(
                context.memory_pool(),
                format!("FlussWriteExec[{}]", self.table.name),
            ),
            zone: context.session_config().options().execution.time_zone.clone(),
            written: MetricBuilder::new(&self.metrics).global_counter("rows_written"),
            in_doubt: AtomicUsize::new(0),
            failed: CancellationToken::new(),
            writers: shares.len(),
            exec: self,
        });
        let mut writers = JoinSet::new();
        for (operation, rows) in shares {
            writers.spawn(Arc::clone(&shared).write(operation, rows));
        }
        let mut failure = None;
        while let Some(outcome) = writers.join_next().await {
            if let Err(error) = outcome.unwrap_or_else(|e| Err(Error::other(e))) {
                shared.failed.cancel();
                failure.get_or_insert(error);
            }
        }
        let written = shared.written.value();
        let Some(error) = failure else {
            return Ok(RecordBatch::try_new(
                shared.exec.schema(),
                vec![Arc::new(UInt64Array::from(vec![written as u64]))],
            )?);
        };
        Err(tallied(&error, written, shared.in_doubt.load(Ordering::Relaxed)).into())
    }
}

/// `error`, and what became of the statement's rows.
fn tallied(error: &Error, written: usize, in_doubt: usize) -> Error {
    let tally = match (written, in_doubt) {
        (0, 0) => "No rows were written.".to_owned(),
        (written, 0) => format!("{written} rows were written before that, and stay."),
        (written, doubt) => format!(
            "{written} rows were written before that, and stay; {doubt} more may have been."
        ),
    };
    Error::new(error.kind(), format!("{}. {tally}", error.to_string().trim_end_matches('.')))
}

impl Shared {
    async fn write(
        self: Arc<Self>,
        operation: Operation,
        input: Batches,
    ) -> fluss_core::error::Result<()> {
        let mut sender = Sender::new(&self.exec.client);
        let mut counted = 0;
        let mut count = |sender: &Sender| {
            self.written.add(sender.rows().0 - std::mem::replace(&mut counted, sender.rows().0))
        };
        let fed = self.feed(operation, input, &mut sender, &mut count).await;
        let drained = sender.drain_to(0).await;
        count(&sender);
        self.in_doubt.fetch_add(sender.rows().1, Ordering::Relaxed);
        fed.and(drained)
    }

    async fn feed(
        &self,
        operation: Operation,
        mut input: Batches,
        sender: &mut Sender,
        count: &mut impl FnMut(&Sender),
    ) -> fluss_core::error::Result<()> {
        let WriteExec { client, table, input: plan, .. } = &self.exec;
        let mut writer = Writer::new(client, table, operation)?.in_zone(self.zone.clone());
        let buffer = client
            .write_buffer_bytes()
            .min(self.memory.limit().map_or(usize::MAX, |pool| pool / 4));
        // Half for rows that wait for their batch to fill, half for batches on their way.
        let half = buffer / self.writers / 2;
        let linger = if plan.boundedness().is_unbounded() { STREAM_LINGER } else { LINGER };
        let memory = self.memory.reserve();
        let mut flushed = std::time::Instant::now();
        loop {
            let idle = writer.waiting_bytes() == 0 && sender.bytes() == 0;
            let cut = tokio::select! {
                biased;
                () = self.failed.cancelled() => return Ok(()),
                batch = input.next() => match batch {
                    Some(batch) => {
                        writer.write(batch?.columns(), None).await?;
                        // A trickle that never pauses must not keep rows waiting for ever.
                        let overdue = plan.boundedness().is_unbounded() && flushed.elapsed() > LINGER;
                        if writer.waiting_bytes() > half || overdue { Some(Cut::All) } else { Some(Cut::Full) }
                    }
                    None => None,
                },
                () = runtime::sleep(linger), if !idle => {
                    sender.drain_to(0).await?;
                    Some(Cut::All)
                }
            };
            if cut == Some(Cut::All) {
                flushed = std::time::Instant::now();
            }
            writer.take(cut.unwrap_or(Cut::All)).into_iter().for_each(|batch| sender.submit(batch));
            if cut.is_none() {
                return Ok(());
            }
            sender.drain_to(half).await?;
            memory.resize(writer.waiting_bytes() + sender.bytes())?;
            count(sender);
        }
    }
}

impl DisplayAs for WriteExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |operation: &Operation| {
            let columns = operation.columns(&self.table).iter();
            let names: Vec<_> =
                columns.map(|&column| self.table.columns()[column].name.as_str()).collect();
            let verb = match operation {
                Operation::Delete => "delete",
                Operation::Put(_) if !self.table.has_primary_key() => "append",
                Operation::Put(_) if self.reads_all_first() => "insert",
                _ if self.reads_all_first() => "update",
                _ => "upsert",
            };
            match format {
                DisplayFormatType::TreeRender => format!("\n{verb}={}", names.join(", ")),
                _ => format!(", {verb}=[{}]", names.join(", ")),
            }
        };
        let work = match &self.work {
            Work::Plain(operation) => describe(operation),
            Work::Merge(merge) => merge.clauses.iter().map(|it| describe(&it.operation)).collect(),
        };
        match format {
            DisplayFormatType::TreeRender => write!(f, "table={}{work}", self.table.name),
            _ => write!(f, "FlussWriteExec: {}{work}", self.table.name),
        }
    }
}

impl ExecutionPlan for WriteExec {
    fn name(&self) -> &str {
        "FlussWriteExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// Keeps the optimizer from dropping an ORDER BY, which decides the last row of a key.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    /// Encoding is parallel whatever the input, and dealing batches out would lose their order.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(input) = children.pop() else {
            return internal_err!("FlussWriteExec needs an input");
        };
        Ok(Arc::new(Self::doing(
            self.client.clone(),
            Arc::clone(&self.table),
            self.work.clone(),
            input,
        )))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            futures::stream::once(self.clone().run(context)),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
