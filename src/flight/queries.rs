//! Tickets: offering a query's result, sending it when the client fetches it, and cancelling it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::sql::{Any, ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use fluss_core::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt, future};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::encode::{Encoder, schema_bytes};
use crate::limits::{Backlog, Shutdown};
use crate::open_queries::Reader;
use crate::sessions::{Client, random_id};
use crate::status::{Answer, Replies, internal, malformed};

/// How long a planned query waits for its client to fetch it.
const TICKET_LIFE: Duration = Duration::from_secs(60);

/// The tickets of statements that have already run carry their whole result.
const DONE: &str = "done";
const COUNT: &str = "count:";

/// The rows of a query.
pub(crate) struct QueryResult {
    pub(crate) schema: Arc<Schema>,
    pub(crate) batches: BoxStream<'static, Result<RecordBatch>>,
    pub(crate) unbounded: bool,
    /// How many more batches its plan holds ready for a client that has stopped reading.
    pub(crate) queued: usize,
}

impl From<RecordBatch> for QueryResult {
    fn from(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: stream::iter([Ok(batch)]).boxed(),
            unbounded: false,
            queued: 0,
        }
    }
}

/// Takes a query off its session's list, however its task ends.
struct Listed {
    client: Client,
    id: String,
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.client.session.queries.remove(&self.id);
    }
}

/// Keeps `rows` for the client to fetch once, and describes them.
///
/// A task of its own drives the query, so that it can be stopped while its client is not reading.
pub(crate) fn offer(
    client: &Client,
    rows: QueryResult,
    slot: OwnedSemaphorePermit,
    shutdown: Shutdown,
) -> Answer<FlightInfo> {
    let id = random_id();
    let info = describe(&rows.schema, &id)?;
    let cancel = client.session.closed.child_token();
    let fetched = client.session.queries.add(id.clone(), cancel.clone());
    let backlog = Backlog::new(&client.session.sql.context().runtime_env().memory_pool);
    let listed = Listed { client: client.clone(), id };
    tokio::spawn(async move {
        let reader = tokio::select! {
            biased;
            reader = fetched => reader.ok(),
            () = cancel.cancelled() => None,
            () = listed.client.link.closed.cancelled() => None,
            () = tokio::time::sleep(TICKET_LIFE) => None,
        };
        let Some(reader) = reader else { return };
        let outcome = tokio::select! {
            biased;
            () = cancel.cancelled() => Err(cancelled()),
            () = reader.messages.closed() => Err(cancelled()),
            outcome = shutdown.bound(rows.unbounded, send(rows, backlog, &reader.messages)) => outcome,
        };
        // The slot is freed before the client sees the end, so the client's next query can use it.
        drop((slot, listed));
        let _ = reader.outcome.send(outcome);
    });
    Ok(info)
}

async fn send(
    mut rows: QueryResult,
    backlog: Backlog,
    messages: &mpsc::Sender<FlightData>,
) -> Answer<()> {
    let mut encoder = Encoder::new(&rows.schema);
    let header = encoder.header();
    messages.send(header).await.map_err(|_| cancelled())?;
    while let Some(batch) = rows.batches.try_next().await? {
        let queued = rows.queued.saturating_mul(batch.get_array_memory_size());
        backlog.resize(queued.saturating_add(encoder.push(&batch).map_err(internal)?))?;
        drop(batch);
        while encoder.has_message() {
            // A message is encoded only once it has a place, so a stalled client holds one fewer.
            let place = messages.reserve().await.map_err(|_| cancelled())?;
            if let Some(message) = encoder.next_message().map_err(internal)? {
                place.send(message);
            }
        }
        // Without this yield, empty batches that are always ready would hide a cancellation.
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

fn cancelled() -> Status {
    Status::cancelled("the query was cancelled")
}

/// Describes the result of a command that has run.
pub(crate) fn done() -> Answer<FlightInfo> {
    describe(&Schema::empty(), DONE)
}

/// Describes the result of a write that has run.
pub(crate) fn written(count: i64) -> Answer<FlightInfo> {
    // ADBC shows `total_records` as the number of rows affected.
    Ok(describe(&count_schema(), &format!("{COUNT}{count}"))?.with_total_records(count))
}

fn count_schema() -> Schema {
    Schema::new(vec![Field::new("count", DataType::UInt64, false)])
}

fn describe(schema: &Schema, id: &str) -> Answer<FlightInfo> {
    let handle = TicketStatementQuery { statement_handle: id.to_owned().into() };
    let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(handle.as_any().encode_to_vec()));
    let info = FlightInfo { schema: schema_bytes(schema)?, ..FlightInfo::new() };
    Ok(info.with_endpoint(endpoint).with_ordered(true))
}

fn id_of(ticket: &Ticket) -> Answer<String> {
    let any = Any::decode(ticket.ticket.clone()).map_err(malformed)?;
    let handle = any.unpack::<TicketStatementQuery>().map_err(malformed)?;
    let handle = handle.ok_or_else(|| malformed("the ticket is not one from GetFlightInfo"))?;
    Ok(String::from_utf8_lossy(&handle.statement_handle).into_owned())
}

/// The result that a ticket stands for.
pub(crate) fn fetch(client: &Client, ticket: &Ticket) -> Answer<Replies<FlightData>> {
    let id = id_of(ticket)?;
    if id == DONE {
        return Ok(stream::iter([Ok(Encoder::new(&Schema::empty()).header())]).boxed());
    }
    if let Some(count) = id.strip_prefix(COUNT) {
        let count = UInt64Array::from(vec![count.parse::<u64>().map_err(malformed)?]);
        let batch = RecordBatch::try_new(Arc::new(count_schema()), vec![Arc::new(count)])
            .map_err(internal)?;
        let mut encoder = Encoder::new(batch.schema_ref());
        encoder.push(&batch).map_err(internal)?;
        let row = encoder.next_message().map_err(internal)?;
        return Ok(
            stream::iter([Some(encoder.header()), row].into_iter().flatten().map(Ok)).boxed()
        );
    }
    let (messages, received) = mpsc::channel(1);
    let (outcome, ended) = oneshot::channel();
    if !client.session.queries.fetch(&id, Reader { messages, outcome }) {
        return Err(Status::not_found(format!(
            "the ticket is unknown, used or cancelled: it works once, in the session that got it, \
             within {} s. Run the query again.",
            TICKET_LIFE.as_secs()
        )));
    }
    // If the task dies without an outcome, the client must get an error, not a shortened result.
    let end = stream::once(ended).filter_map(|outcome| {
        let outcome = outcome.unwrap_or_else(|_| Err(internal("the query ended unexpectedly")));
        future::ready(outcome.err().map(Err))
    });
    Ok(ReceiverStream::new(received).map(Ok).chain(end).boxed())
}

/// Stops the query that `info` describes, and tells whether it was still waiting or running.
pub(crate) fn cancel(client: &Client, info: &FlightInfo) -> Answer<bool> {
    let mut found = false;
    for ticket in info.endpoint.iter().filter_map(|endpoint| endpoint.ticket.as_ref()) {
        found |= client.session.queries.cancel(&id_of(ticket)?);
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
    use futures::FutureExt;

    use super::*;

    const BATCH_BYTES: usize = 8 << 10;

    /// A result without end, and the number of batches that have been taken from it.
    fn endless() -> (QueryResult, Arc<AtomicUsize>) {
        let values = Arc::new(UInt64Array::from(vec![7_u64; BATCH_BYTES / 8]));
        let batch = RecordBatch::try_new(Arc::new(count_schema()), vec![values]).unwrap();
        let (schema, taken) = (batch.schema(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&taken);
        let batches = stream::repeat_with(move || {
            counter.fetch_add(1, Ordering::Relaxed);
            Ok(batch.clone())
        });
        (QueryResult { schema, batches: batches.boxed(), unbounded: true, queued: 0 }, taken)
    }

    #[test]
    fn query_runs_one_batch_ahead_of_its_reader_and_frees_its_memory_when_the_reader_leaves() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 20));
        let (rows, taken) = endless();
        let (messages, mut received) = mpsc::channel(1);
        let mut sending = Box::pin(send(rows, Backlog::new(&pool), &messages));
        for read in 0..5 {
            for _ in 0..3 {
                assert!(sending.as_mut().now_or_never().is_none());
            }
            assert_eq!(taken.load(Ordering::Relaxed), read + 1);
            assert!(pool.reserved() >= BATCH_BYTES);
            received.try_recv().unwrap();
        }
        drop(received);
        assert_eq!(sending.now_or_never().unwrap().unwrap_err().code(), tonic::Code::Cancelled);
        assert_eq!(pool.reserved(), 0);
    }

    #[test]
    fn stalled_readers_cannot_hold_more_than_the_limit() {
        let limit = 1 << 20;
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(limit));
        let channels: Vec<_> = (0..limit / BATCH_BYTES).map(|_| mpsc::channel(1)).collect();
        let (mut stalled, mut refused) = (Vec::new(), 0);
        for (messages, _) in &channels {
            let mut sending = Box::pin(send(endless().0, Backlog::new(&pool), messages));
            match sending.as_mut().now_or_never() {
                None => stalled.push(sending),
                Some(outcome) => {
                    assert_eq!(outcome.unwrap_err().code(), tonic::Code::ResourceExhausted);
                    refused += 1;
                }
            }
        }
        assert!(!stalled.is_empty() && refused > 0);
        drop(stalled);
        assert_eq!(pool.reserved(), 0);
    }
}
