//! The fetches of one scan over one table. Buckets that want data from the same server at the
//! same moment share a request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use fluss_core::runtime::Task;
use fluss_core::source::{Budget, Counter, Metrics, ScanContext};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::filter;
use crate::meta::{Bucket, Client, TableInfo};
use crate::read::narrowing::Narrowing;
use crate::read::values::Schemas;
use crate::wire;
use crate::wire::Pool;
use crate::wire::messages::{FetchBucket, FetchLog, FetchTable, FetchedBucket, Filter};

/// The least that a bucket asks for.
const MIN_FETCH: usize = 32 << 10;

/// What all fetchers of one scan may hold.
pub(crate) struct Budgets {
    /// Batches that are fetched and not yet decoded.
    pub(crate) fetched: Arc<Budget>,
    /// Runs that are decoded ahead, and batches that are decoded in parts.
    pub(crate) decoded: Arc<Budget>,
}

pub(crate) struct Fetcher {
    pub(crate) client: Client,
    pub(crate) schemas: Arc<Schemas>,
    /// The table columns that are read, ascending.
    pub(super) columns: Vec<usize>,
    /// The columns that the server may cut the batches down to, ascending.
    pub(super) projection: Option<Arc<[usize]>>,
    /// The filter by which the server may leave batches out, and the id of its schema.
    pub(super) filter: Option<Arc<(Filter, i32)>>,
    pub(super) budget: Arc<Budget>,
    pub(super) decode_budget: Arc<Budget>,
    pub(super) metrics: Arc<dyn Metrics>,
    pub(super) batch_rows: usize,
    pub(super) batch_bytes: usize,
    pub(super) splits: usize,
    /// The most that one bucket asks for.
    max_fetch: usize,
    /// Bytes for each offset in the latest response.
    density: AtomicUsize,
    wants: mpsc::UnboundedSender<(Want, Reply)>,
    _dispatcher: Task<()>,
}

/// One bucket's part of a fetch.
pub(super) struct Want {
    pub(super) leader: Arc<Pool>,
    pub(super) bucket: Bucket,
    pub(super) routing_count: i32,
    pub(super) offset: i64,
    pub(super) max_bytes: usize,
    pub(super) projection: Option<Arc<[usize]>>,
    pub(super) filter: Option<Arc<(Filter, i32)>>,
    /// For how long the server may wait for records.
    pub(super) wait: Duration,
    /// Whether the bucket needs a request of its own. The server sends a batch beyond the size
    /// limit only to a request's first bucket.
    pub(super) alone: bool,
}

type Reply = oneshot::Sender<Result<FetchedBucket>>;

impl Fetcher {
    /// A fetcher of the table's `columns`, which are ascending, for `splits` splits.
    pub(crate) fn new(
        client: &Client,
        schemas: &Arc<Schemas>,
        columns: &[usize],
        narrowing: &Narrowing,
        scan: &ScanContext,
        budgets: &Budgets,
        splits: usize,
    ) -> Result<Arc<Self>> {
        let budget = &budgets.fetched;
        let options = client.options();
        let share = budget.limit() / (2 * splits.max(1));
        let max_fetch = share.max(1 << 20).min(budget.limit() / 4).max(MIN_FETCH);
        let (wants, queue) = mpsc::unbounded_channel();
        Ok(Arc::new(Self {
            client: client.clone(),
            schemas: Arc::clone(schemas),
            projection: projection(&schemas.table, columns)?,
            filter: filter::of(&schemas.table, narrowing)
                .map(|filter| Arc::new((filter, schemas.table.schema_id))),
            columns: columns.to_vec(),
            budget: Arc::clone(budget),
            decode_budget: Arc::clone(&budgets.decoded),
            batch_bytes: scan.batch_bytes(),
            metrics: Arc::clone(&scan.metrics),
            batch_rows: scan.batch_rows,
            splits,
            max_fetch: max_fetch.min(options.bucket_fetch_bytes).min(options.fetch_bytes),
            density: AtomicUsize::new(256),
            wants,
            _dispatcher: runtime::spawn(dispatch(
                queue,
                options.fetch_bytes,
                Arc::clone(&scan.metrics),
            )),
        }))
    }

    pub(crate) fn table(&self) -> &Arc<TableInfo> {
        &self.schemas.table
    }

    /// About how many bytes `offsets` offsets take.
    pub(super) fn expected_bytes(&self, offsets: u64) -> usize {
        let offsets = usize::try_from(offsets).unwrap_or(usize::MAX);
        offsets.saturating_mul(self.density.load(Ordering::Relaxed))
    }

    /// How many bytes to ask for, to get `offsets` offsets.
    pub(super) fn size_for(&self, offsets: u64) -> usize {
        self.expected_bytes(offsets).saturating_mul(2).max(MIN_FETCH).min(self.max_fetch)
    }

    pub(super) fn observe(&self, bytes: usize, offsets: usize) {
        self.density.store(bytes.div_ceil(offsets.max(1)), Ordering::Relaxed);
    }

    pub(super) async fn fetch(&self, want: Want) -> Result<FetchedBucket> {
        let (reply, answer) = oneshot::channel();
        // Without a dispatcher the reply is dropped, which fails the answer.
        let _ = self.wants.send((want, reply));
        let answer = answer
            .await
            .map_err(|_| Error::corrupt("the server left the bucket out of its answer"))??;
        wire::check(answer.error_code, answer.error_message.as_deref())?;
        Ok(answer)
    }
}

/// The columns for the server to project to. `None` if all are needed, or the log is not Arrow.
fn projection(table: &TableInfo, columns: &[usize]) -> Result<Option<Arc<[usize]>>> {
    let fields = table.schema.fields();
    // The server wants a column even where only rows are counted.
    let narrowest = (0..fields.len())
        .min_by_key(|&i| fields[i].data_type().primitive_width().unwrap_or(usize::MAX));
    let columns: Arc<[usize]> =
        if columns.is_empty() { narrowest.into_iter().collect() } else { columns.into() };
    Ok((table.log_format()?.is_none() && columns.len() < fields.len()).then_some(columns))
}

/// Turns the wants that have queued up into requests, until the fetcher is dropped.
async fn dispatch(
    mut queue: mpsc::UnboundedReceiver<(Want, Reply)>,
    request_bytes: usize,
    metrics: Arc<dyn Metrics>,
) -> Result<()> {
    let mut in_flight = FuturesUnordered::new();
    loop {
        let mut wants = Vec::new();
        tokio::select! {
            Some(()) = in_flight.next() => continue,
            count = queue.recv_many(&mut wants, 4096) => if count == 0 { return Ok(()) },
        }
        // Buckets that were answered together ask again together, and should stay in one request.
        tokio::task::yield_now().await;
        wants.extend(std::iter::from_fn(|| queue.try_recv().ok()));
        let mut open: HashMap<_, (usize, Vec<(Want, Reply)>)> = HashMap::new();
        for (want, reply) in wants {
            // A large fetch gets a connection, and so a server thread, of its own.
            if want.alone || (want.wait.is_zero() && want.max_bytes * 2 >= request_bytes) {
                in_flight.push(send(vec![(want, reply)], request_bytes, &*metrics));
                continue;
            }
            let form = (want.projection.is_some(), want.filter.is_some());
            let key = (want.leader.address().to_owned(), form, want.wait);
            let (bytes, group) = open.entry(key).or_default();
            if want.wait.is_zero() && *bytes + want.max_bytes > request_bytes {
                in_flight.push(send(std::mem::take(group), request_bytes, &*metrics));
                *bytes = 0;
            }
            *bytes += want.max_bytes;
            group.push((want, reply));
        }
        in_flight
            .extend(open.into_values().map(|(_, group)| send(group, request_bytes, &*metrics)));
    }
}

async fn send(group: Vec<(Want, Reply)>, request_bytes: usize, metrics: &dyn Metrics) {
    let Some((first, _)) = group.first() else { return };
    let (leader, wait) = (Arc::clone(&first.leader), first.wait);
    let int = |value: usize| i32::try_from(value).unwrap_or(i32::MAX);
    let mut table = FetchTable {
        table_id: first.bucket.table,
        projected: first.projection.is_some(),
        columns: first
            .projection
            .iter()
            .flat_map(|columns| columns.iter())
            .map(|&column| int(column))
            .collect(),
        buckets: Vec::new(),
        filter: first.filter.as_ref().map(|filter| filter.0.clone()),
        filter_schema_id: first.filter.as_ref().map(|filter| filter.1),
    };
    let mut replies = HashMap::new();
    for (Want { bucket, routing_count, offset, max_bytes, .. }, reply) in group {
        table.buckets.push(FetchBucket {
            partition_id: bucket.partition,
            bucket: bucket.index,
            offset,
            max_bytes: int(max_bytes),
            routing_bucket_count: Some(routing_count),
        });
        replies.insert((bucket.partition, bucket.index), reply);
    }
    let request = FetchLog {
        follower: -1,
        max_bytes: int(request_bytes),
        tables: vec![table],
        max_wait_ms: Some(int(wait.as_millis() as usize)),
        min_bytes: Some(1),
    };
    metrics.add(Counter::Fetches, 1);
    match leader.poll(&request, wait).await {
        Ok(answer) => {
            for bucket in answer.tables.into_iter().flat_map(|table| table.buckets) {
                metrics.add(
                    Counter::BytesFetched,
                    bucket.records.as_ref().map_or(0, bytes::Bytes::len),
                );
                if let Some(reply) = replies.remove(&(bucket.partition_id, bucket.bucket)) {
                    let _ = reply.send(Ok(bucket));
                }
            }
        }
        Err(error) => replies.into_values().for_each(|reply| drop(reply.send(Err(error.clone())))),
    }
}
