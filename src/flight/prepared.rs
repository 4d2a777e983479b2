//! Prepared statements, and the values that a client binds to them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow_flight::FlightData;
use bytes::Bytes;
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use fluss_core::error::Result;
use fluss_sql::FlussSession;
use futures::TryStreamExt;
use lru::LruCache;
use parking_lot::Mutex;
use tonic::Status;

use crate::limits::reserve;
use crate::status::{Answer, Replies};
use crate::upload::decode;

const MAX_PREPARED: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A statement's text, and the values bound to it.
///
/// Each run plans the text again, because drivers keep statements while tables and settings change.
#[derive(Clone)]
pub(crate) struct Bound {
    pub(crate) sql: Arc<str>,
    pub(crate) parameters: Option<Arc<Parameters>>,
}

impl From<String> for Bound {
    fn from(sql: String) -> Self {
        Self { sql: sql.into(), parameters: None }
    }
}

/// A session's prepared statements. Past the limit the least recently used statement is dropped,
/// because JDBC prepares every statement and does not close them all.
pub(crate) struct PreparedStatements(Mutex<LruCache<Bytes, (Bound, MemoryReservation)>>);

impl PreparedStatements {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_PREPARED)))
    }

    /// Keeps a statement, with the reservation that counts its text against the memory limit.
    pub(crate) fn add(&self, handle: Bytes, sql: String, memory: MemoryReservation) {
        self.0.lock().put(handle, (Bound::from(sql), memory));
    }

    /// The statement behind a handle, after binding `parameters` to it if there are any.
    pub(crate) fn get(&self, handle: &Bytes, parameters: Option<Arc<Parameters>>) -> Answer<Bound> {
        let mut statements = self.0.lock();
        let (bound, _) = statements.get_mut(handle).ok_or_else(|| {
            Status::not_found(format!(
                "the prepared statement is unknown or closed: a session keeps the {MAX_PREPARED} \
                 that it used last. Prepare it again."
            ))
        })?;
        if parameters.is_some() {
            bound.parameters = parameters;
        }
        Ok(bound.clone())
    }

    pub(crate) fn close(&self, handle: &Bytes) {
        self.0.lock().pop(handle);
    }
}

/// Rows of values for a statement's parameters.
pub(crate) struct Parameters {
    batches: Vec<RecordBatch>,
    memory: MemoryReservation,
}

impl Parameters {
    /// The values in an upload, or `None` if it has no columns.
    pub(crate) async fn read(
        session: &FlussSession,
        messages: Replies<FlightData>,
    ) -> Result<Option<Arc<Self>>> {
        let (schema, mut batches) = decode(messages).await?;
        let mut parameters = Self { batches: Vec::new(), memory: reserve(session, 0)? };
        while let Some(batch) = batches.try_next().await? {
            for column in batch.columns() {
                parameters.memory.try_grow(column.to_data().get_slice_memory_size()?)?;
            }
            if batch.num_rows() > 0 && batch.num_columns() > 0 {
                parameters.batches.push(batch);
            }
        }
        Ok((!schema.fields().is_empty()).then(|| Arc::new(parameters)))
    }

    /// Each row's values.
    pub(crate) fn rows(&self) -> Box<dyn Iterator<Item = Result<Vec<ScalarValue>>> + Send + '_> {
        Box::new(
            self.batches
                .iter()
                .flat_map(|batch| (0..batch.num_rows()).map(move |row| values(batch, row))),
        )
    }
}

fn values(batch: &RecordBatch, row: usize) -> Result<Vec<ScalarValue>> {
    let columns = batch.columns().iter();
    columns.map(|column| Ok(member(ScalarValue::try_from_array(column, row)?))).collect()
}

/// The value inside a union: SQLAlchemy's dialect wraps every parameter in one.
fn member(value: ScalarValue) -> ScalarValue {
    match value {
        ScalarValue::Union(inner, ..) => inner.map_or(ScalarValue::Null, |(_, value)| *value),
        other => other,
    }
}
