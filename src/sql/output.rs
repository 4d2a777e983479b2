//! What a running statement yields.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use fluss_core::error::{Error, Result};
use futures::future::BoxFuture;
use futures::{Stream, StreamExt, TryStreamExt, stream};

use crate::inspect::is_unbounded;

/// What a statement does, and so what its [`Output`] holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum StatementKind {
    /// Yields rows: `SELECT`, `SHOW`, `DESCRIBE`, `EXPLAIN`.
    Query,
    /// Writes rows and yields their count: `INSERT`, `UPDATE`, `DELETE`, `TRUNCATE`, `COPY`,
    /// `CREATE TABLE AS`.
    Write,
    /// Yields nothing: DDL, `USE`, `SET`.
    Command,
}

/// The rows of a running statement, as a stream of batches. Dropping it cancels the statement.
///
/// A [write](StatementKind::Write) runs as the stream is polled, and yields one row, `count`.
/// A [command](StatementKind::Command) has already run, and yields nothing.
pub struct Output {
    kind: StatementKind,
    batches: SendableRecordBatchStream,
    plan: Option<Arc<dyn ExecutionPlan>>,
}

/// The schema of what a write yields.
pub(crate) fn count_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("count", DataType::UInt64, false)]))
}

impl Output {
    pub(crate) fn running(
        kind: StatementKind,
        plan: Arc<dyn ExecutionPlan>,
        context: Arc<TaskContext>,
    ) -> Result<Self> {
        Ok(Self { kind, batches: execute_stream(Arc::clone(&plan), context)?, plan: Some(plan) })
    }

    /// The output of a query that has run to its end.
    pub(crate) fn finished(plan: Arc<dyn ExecutionPlan>, batches: Vec<RecordBatch>) -> Self {
        let batches = RecordBatchStreamAdapter::new(plan.schema(), stream::iter(batches).map(Ok));
        Self { kind: StatementKind::Query, batches: Box::pin(batches), plan: Some(plan) }
    }

    pub(crate) fn of(kind: StatementKind, batch: RecordBatch) -> Self {
        let batches = RecordBatchStreamAdapter::new(batch.schema(), stream::iter([Ok(batch)]));
        Self { kind, batches: Box::pin(batches), plan: None }
    }

    pub(crate) fn done() -> Self {
        let batches = RecordBatchStreamAdapter::new(Arc::new(Schema::empty()), stream::empty());
        Self { kind: StatementKind::Command, batches: Box::pin(batches), plan: None }
    }

    pub(crate) fn nothing_written() -> Result<Self> {
        let count =
            RecordBatch::try_new(count_schema(), vec![Arc::new(UInt64Array::from(vec![0_u64]))])?;
        Ok(Self::of(StatementKind::Write, count))
    }

    /// Gives the count of a write only when `ending` has run too.
    pub(crate) fn after(self, ending: BoxFuture<'static, Result<()>>) -> Self {
        let (schema, batches) = (self.schema(), self.batches);
        let counts = stream::once(async move {
            let counts: Vec<_> = batches.try_collect().await?;
            ending.await?;
            Ok::<_, DataFusionError>(stream::iter(counts).map(Ok))
        });
        let batches = Box::pin(RecordBatchStreamAdapter::new(schema, counts.try_flatten()));
        Self { kind: self.kind, batches, plan: self.plan }
    }

    /// Puts `context` in front of any error.
    pub(crate) fn with_context(self, context: String) -> Self {
        let schema = self.schema();
        let batches =
            self.batches.map_err(move |e| DataFusionError::from(Error::from(e).context(&context)));
        Self {
            kind: self.kind,
            batches: Box::pin(RecordBatchStreamAdapter::new(schema, batches)),
            plan: self.plan,
        }
    }

    /// What sort of statement this is the output of.
    pub fn kind(&self) -> StatementKind {
        self.kind
    }

    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// Whether the statement follows a stream, and so runs until it is dropped.
    pub fn is_unbounded(&self) -> bool {
        self.plan.as_ref().is_some_and(is_unbounded)
    }

    /// If rows of the result are updated or deleted: the columns that it is ordered by, if any.
    #[doc(hidden)]
    pub fn updating_order(&self) -> Option<&[(usize, arrow::compute::SortOptions)]> {
        self.plan.as_ref()?.downcast_ref::<fluss_live::LiveExec>()?.updating_order()
    }

    /// The running plan, for its metrics.
    pub fn plan(&self) -> Option<Arc<dyn ExecutionPlan>> {
        self.plan.clone()
    }

    /// Runs the statement to its end, and returns all its batches.
    pub async fn collect_batches(self) -> Result<Vec<RecordBatch>> {
        self.try_collect().await
    }

    /// Runs the statement to its end, and returns how many rows it wrote or yielded.
    pub async fn row_count(mut self) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = self.try_next().await? {
            let counts =
                batch.columns().first().and_then(|column| column.as_primitive_opt::<UInt64Type>());
            rows += match counts {
                Some(counts) if self.kind == StatementKind::Write => {
                    counts.iter().flatten().sum::<u64>()
                }
                _ => batch.num_rows() as u64,
            };
        }
        Ok(rows)
    }

    /// The same batches as DataFusion's stream type.
    pub fn into_record_batch_stream(self) -> SendableRecordBatchStream {
        self.batches
    }
}

impl Stream for Output {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context).map_err(Error::from)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("kind", &self.kind).finish_non_exhaustive()
    }
}
