//! A running query or scan: a task reads a little ahead, and Python or a C stream takes batches.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use datafusion_fluss::{Error, ErrorKind};
use futures::future::select;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::{mpsc, watch};

use crate::batches::{Batches, schema_capsule, stream_capsule};
use crate::error::{Result, guarded, invalid, panicked, raise};
use crate::runtime::{self, Task, lock};

const READ_AHEAD: usize = 4;

/// How long a preview waits for the rows of a result that has no end.
const PREVIEW: Duration = Duration::from_secs(1);

/// A batch and, for a scan, the checkpoint after it.
pub(crate) type Item = (RecordBatch, Option<String>);

/// Signals that a connection is closing. Every running query holds a clone, which marks the
/// connection as in use.
pub(crate) type Closing = Arc<watch::Sender<()>>;

enum State {
    /// The end is a message of its own, so a cancelled task never looks like a complete result.
    Running(mpsc::Receiver<Result<Option<Item>>>),
    Ended,
    Failed(Error),
}

struct Shared {
    schema: SchemaRef,
    state: Mutex<State>,
    /// What a preview has read, which the reader gets first.
    previewed: Mutex<VecDeque<Item>>,
    claimed: AtomicBool,
    task: Task<()>,
}

fn closed() -> Error {
    invalid("the result or its connection was closed before all rows were read")
}

impl Shared {
    /// Admits one reader only, because a second would take a part of the rows for the whole result.
    fn claim(&self) -> Result<()> {
        if self.claimed.swap(true, Ordering::Relaxed) {
            return Err(invalid(
                "this result is a stream and has been read already. \
                 Run the query again, or call to_arrow() first to keep its rows.",
            ));
        }
        Ok(())
    }

    async fn receive(&self) -> Result<Option<Item>> {
        let previewed = lock(&self.previewed).pop_front();
        if previewed.is_some() { Ok(previewed) } else { self.receive_new().await }
    }

    /// Reads ahead until there are more than `rows`, and says whether those are all.
    async fn preview(&self, rows: usize) -> Result<bool> {
        while lock(&self.previewed).iter().map(|(batch, _)| batch.num_rows()).sum::<usize>() <= rows
        {
            let Some(item) = self.receive_new().await? else { return Ok(true) };
            lock(&self.previewed).push_back(item);
        }
        Ok(false)
    }

    fn receive_new(&self) -> impl Future<Output = Result<Option<Item>>> + Send {
        poll_fn(move |context| {
            let mut state = lock(&self.state);
            let message = match &mut *state {
                State::Running(receiver) => ready!(receiver.poll_recv(context)),
                State::Ended => Some(Ok(None)),
                State::Failed(error) => Some(Err(error.clone())),
            };
            let message = message.unwrap_or_else(|| Err(closed()));
            match &message {
                Ok(Some(_)) => {}
                Ok(None) => *state = State::Ended,
                Err(error) => *state = State::Failed(error.clone()),
            }
            Poll::Ready(message)
        })
    }

    /// The next batch for a C stream, whose consumer may be on any thread, with the GIL or not.
    fn receive_for_c(&self) -> Result<Option<Item>> {
        runtime::refuse_fork()?;
        // SAFETY: this reads a thread-local, and is documented to need no GIL.
        if unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null() {
            // Python handles no signals on a thread that it does not know, and asking for the GIL
            // could deadlock with a thread that holds it while waiting for this one.
            return runtime::block(self.receive());
        }
        let received = Python::try_attach(|py| {
            runtime::wait(py, self.receive()).unwrap_or_else(|exception| {
                let error = Error::new(ErrorKind::Other, format!("interrupted by {exception}"));
                self.fail(error.clone());
                if exception.is_instance_of::<PyKeyboardInterrupt>(py) {
                    // A C stream carries only text, so leave the signal for Python to find again.
                    // SAFETY: this sets a flag, and can be called at any time.
                    unsafe { pyo3::ffi::PyErr_SetInterrupt() };
                }
                Err(error)
            })
        });
        received.unwrap_or_else(|| Err(closed()))
    }

    fn fail(&self, error: Error) {
        self.task.cancel();
        let mut state = lock(&self.state);
        let unread = std::mem::take(&mut *lock(&self.previewed));
        if matches!(*state, State::Running(_)) || !unread.is_empty() {
            *state = State::Failed(error);
        }
    }
}

/// Refuses a batch of other types than `schema`, by which a consumer would misread its buffers.
fn check_types(batch: &RecordBatch, schema: &SchemaRef) -> Result<()> {
    let mut pairs = batch.columns().iter().zip(schema.fields());
    if batch.num_columns() == schema.fields().len()
        && pairs.all(|(column, field)| column.data_type().equals_datatype(field.data_type()))
    {
        return Ok(());
    }
    let message = format!("a batch has the columns {}, instead of {schema}", batch.schema());
    Err(Error::new(ErrorKind::Other, message))
}

/// A result that can be read once. Its query stops when it and all its C streams are dropped.
#[pyclass(frozen, name = "Rows", module = "datafusion_fluss._native")]
pub(crate) struct RowStream {
    shared: Arc<Shared>,
    #[pyo3(get)]
    is_unbounded: bool,
}

impl RowStream {
    pub(crate) fn start(
        schema: SchemaRef,
        items: BoxStream<'static, Result<Item>>,
        is_unbounded: bool,
        closing: Closing,
    ) -> Result<Self> {
        let (sender, receiver) = mpsc::channel(READ_AHEAD);
        let mut signal = closing.subscribe();
        let expected = Arc::clone(&schema);
        let mut messages = AssertUnwindSafe(items)
            .catch_unwind()
            .map(move |caught| -> Result<Option<Item>> {
                let item = caught.map_err(panicked)??;
                check_types(&item.0, &expected)?;
                Ok(Some(item))
            })
            .chain(stream::iter([Ok(None)]))
            .boxed();
        let task = runtime::spawn(async move {
            let _in_use = closing;
            let forward = async move {
                while let Some(message) = messages.next().await {
                    let failed = message.is_err();
                    if sender.send(message).await.is_err() || failed {
                        break;
                    }
                }
            };
            select(pin!(signal.changed()), pin!(forward)).await;
            Ok(())
        })?;
        let state = Mutex::new(State::Running(receiver));
        let shared = Shared {
            schema,
            state,
            previewed: Mutex::default(),
            claimed: AtomicBool::new(false),
            task,
        };
        Ok(Self { shared: Arc::new(shared), is_unbounded })
    }

    fn batches(&self, batches: Vec<RecordBatch>, checkpoint: Option<String>) -> Batches {
        Batches { schema: Arc::clone(&self.shared.schema), batches, checkpoint }
    }
}

#[pymethods]
impl RowStream {
    /// Makes the caller the one reader, which goes on to call `next` or `collect`.
    fn claim(&self) -> PyResult<()> {
        self.shared.claim().map_err(raise)
    }

    fn next(&self, py: Python<'_>) -> PyResult<Option<Batches>> {
        let item = runtime::wait(py, self.shared.receive())?.map_err(raise)?;
        Ok(item.map(|(batch, checkpoint)| self.batches(vec![batch], checkpoint)))
    }

    fn collect(&self, py: Python<'_>) -> PyResult<Batches> {
        let all = async {
            let mut all = self.batches(Vec::new(), None);
            while let Some((batch, checkpoint)) = self.shared.receive().await? {
                all.batches.push(batch);
                all.checkpoint = checkpoint;
            }
            Ok::<_, Error>(all)
        };
        runtime::wait(py, all).inspect_err(|_| self.close())?.map_err(raise)
    }

    /// The first batches, which stay to be read, and whether they are all. `None` once it has a reader.
    fn preview(&self, py: Python<'_>, rows: usize) -> PyResult<Option<(Batches, bool)>> {
        if self.shared.claimed.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let reading = async {
            match self.is_unbounded {
                true => fluss_core::runtime::within(PREVIEW, self.shared.preview(rows))
                    .await
                    .unwrap_or(Ok(false)),
                false => self.shared.preview(rows).await,
            }
        };
        let is_whole = runtime::wait(py, reading)?.map_err(raise)?;
        let batches = lock(&self.shared.previewed).iter().map(|(batch, _)| batch.clone()).collect();
        Ok(Some((self.batches(batches, None), is_whole)))
    }

    fn close(&self) {
        if !runtime::is_forked() {
            self.shared.fail(closed());
        }
    }

    fn export_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.shared.schema)
    }

    /// The stream claims the rows at its first batch: DuckDB exports one just for the schema.
    fn export_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let shared = Arc::clone(&self.shared);
        let mut claimed = false;
        let batches = std::iter::from_fn(move || {
            let item = guarded(|| {
                if !claimed {
                    shared.claim()?;
                    claimed = true;
                }
                shared.receive_for_c()
            });
            match item {
                Ok(item) => item.map(|(batch, _)| Ok(batch)),
                Err(error) => {
                    // Arrow's callback panics on a message that is not a valid C string.
                    let message = error.to_string().replace('\0', "\\0");
                    Some(Err(ArrowError::IoError(message, io::ErrorKind::Other.into())))
                }
            }
        });
        stream_capsule(py, &self.shared.schema, batches)
    }
}
