//! A read as one stream of batches that knows its positions.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryPool, UnboundedMemoryPool};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use fluss_core::error::Result;
use fluss_core::source;
use fluss_core::source::{Counter, Event, Feed, ScanContext, Source, Split, SplitId};
use futures::stream::{Stream, StreamExt};

use super::checkpoint::Checkpoint;
use crate::exec::{ExprPredicate, PoolMemory, ScanMetrics};

/// Batches of a table's rows, in order within each bucket, with the positions after them.
///
/// To process every row exactly once, store [`Self::checkpoint`] together with whatever the
/// batches so far have caused, and open the next stream from it.
pub struct ChangeStream {
    schema: SchemaRef,
    events: Feed,
    /// Each split, and how many offsets it is known to be behind.
    splits: BTreeMap<SplitId, (Split, u64)>,
    metrics: Arc<ScanMetrics>,
}

/// What is wanted of a source's rows. By default that is all of them, whole.
#[derive(Debug, Clone, Default)]
pub struct Demand {
    pub projection: Option<Vec<usize>>,
    /// Conditions on the source's columns.
    pub filters: Vec<Arc<dyn PhysicalExpr>>,
    /// Whether no later process will resume from the positions.
    pub is_passing: bool,
    /// About how many rows a batch may have, if that is fewer than usual.
    pub batch_rows: Option<usize>,
    pub pool: Option<Arc<dyn MemoryPool>>,
    /// Where the reader's counters are shown.
    pub metrics: ExecutionPlanMetricsSet,
}

/// What the dataflow needs beyond the batches.
#[doc(hidden)]
impl ChangeStream {
    /// Reads from the positions of `splits`, or else from the source's start.
    pub async fn open(
        source: Arc<dyn Source>,
        splits: Option<&[Split]>,
        demand: &Demand,
    ) -> Result<Self> {
        let mut plan = match splits {
            Some(splits) => source.resume(splits.to_vec()).await?,
            None => source.plan().await?,
        };
        if !demand.is_passing {
            plan.splits = source.secure(std::mem::take(&mut plan.splits)).await?;
        }
        let (all, metrics) = (source.schema(), ScanMetrics::new(&demand.metrics));
        let projection =
            demand.projection.clone().unwrap_or_else(|| (0..all.fields().len()).collect());
        let schema = Arc::new(all.project(&projection)?);
        let pool = demand.pool.clone().unwrap_or_else(|| Arc::new(UnboundedMemoryPool::default()));
        let scan = ScanContext {
            schema: Arc::clone(&schema),
            projection,
            predicate: match demand.filters.is_empty() {
                true => None,
                false => Some(ExprPredicate::new(&all, &demand.filters, &[])? as _),
            },
            limit: None,
            batch_rows: demand.batch_rows.unwrap_or(usize::MAX).clamp(1, 8192),
            pollers: 1,
            resumable: !demand.is_passing,
            memory: PoolMemory::new(&pool, format!("ChangeStream[{}]", source.name())),
            metrics: Arc::clone(&metrics) as _,
        };
        let reader = source.open(&plan, Arc::new(scan))?;
        let splits =
            plan.splits.iter().map(|split| (split.id.clone(), (split.clone(), 0))).collect();
        let events = Feed::new(reader, &plan.splits, source::discover(&source, &plan));
        Ok(Self { schema, events, splits, metrics })
    }

    /// The next event, after which the positions have moved.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Event>>> {
        let event = std::task::ready!(self.events.poll_next_unpin(cx)?);
        match &event {
            Some(Event::Chunk(id, chunk)) => {
                if let Some((split, lag)) = self.splits.get_mut(&**id) {
                    (split.position, *lag) = (chunk.position.clone(), chunk.lag);
                }
            }
            Some(Event::Added(split)) => {
                self.splits.insert(split.id.clone(), (split.clone(), 0));
            }
            Some(Event::Retired(id)) => drop(self.splits.remove(&**id)),
            Some(Event::Ended(_)) | None => {}
        }
        Poll::Ready(event.map(Ok))
    }

    pub fn feed(&mut self) -> &mut Feed {
        &mut self.events
    }

    pub fn split(&self, id: &SplitId) -> Option<&Split> {
        self.splits.get(id).map(|(split, _)| split)
    }
}

impl ChangeStream {
    /// The schema of the batches.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The positions after the last batch that was yielded.
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { splits: self.splits.values().map(|(split, _)| split.clone()).collect() }
    }

    /// How many offsets the source is known to hold beyond [`Self::checkpoint`].
    pub fn lag(&self) -> u64 {
        self.splits.values().map(|(_, lag)| lag).sum()
    }

    /// How many expired offsets, or undecodable messages, were passed over as the options allow.
    pub fn skipped(&self) -> u64 {
        self.metrics.get(Counter::Skipped) as u64
    }
}

impl Stream for ChangeStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            match std::task::ready!(self.poll_event(cx)?) {
                Some(Event::Chunk(_, chunk)) if chunk.batch.num_rows() > 0 => {
                    return Poll::Ready(Some(Ok(chunk.batch)));
                }
                Some(_) => {}
                None => return Poll::Ready(None),
            }
        }
    }
}

impl fmt::Debug for ChangeStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChangeStream").field("splits", &self.splits.len()).finish_non_exhaustive()
    }
}
