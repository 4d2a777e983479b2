//! A session on a cluster, and the clean-up of all of them at exit.

use std::sync::{Arc, Mutex, Weak};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use datafusion::common::TableReference;
use datafusion_fluss::{
    Checkpoint, ClientOptions, Error, FlussConnection, FlussSession, FlussTable, FlussTableBuilder,
    InsertMode, StartCursor, StatementKind, StopCursor,
};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::watch;

use crate::error::{Result, invalid, raise};
use crate::parameter::{self, Parameter};
use crate::provider::{Catalog, Table};
use crate::rows::{Closing, Item, RowStream};
use crate::runtime::{self, lock};
use crate::write::{WritableTable, write_stream};

/// The connections that may hold leases, each with a way to tell whether it is still in use.
static OPEN: Mutex<Vec<(Weak<watch::Sender<()>>, FlussConnection)>> = Mutex::new(Vec::new());

/// Stops every query, and gives its leases back.
#[pyfunction]
pub(crate) fn shut_down(py: Python<'_>) {
    if runtime::is_forked() {
        return;
    }
    py.detach(|| {
        runtime::stop();
        let open = std::mem::take(&mut *lock(&OPEN));
        runtime::block(join_all(open.iter().map(|(_, connection)| connection.close())));
    });
}

/// The start and stop cursors as text, and whether to add the metadata columns.
type Range = (Option<String>, Option<String>, bool);

#[pyclass(frozen, module = "datafusion_fluss._native")]
pub(crate) struct Connection {
    session: FlussSession,
    closing: Closing,
}

impl Connection {
    fn open(bootstrap_servers: &str, options: &[(String, String)]) -> Result<Self> {
        let threads = runtime::handle()?;
        let mut settings = ClientOptions::new(bootstrap_servers)?;
        for (key, value) in options {
            settings = settings.with(key, value)?;
        }
        let connection = FlussConnection::new(settings);
        let session = FlussSession::new(connection.clone())?;
        let closing = Arc::new(watch::Sender::new(()));
        let mut open = lock(&OPEN);
        for (_, unused) in open.extract_if(.., |(users, _)| users.strong_count() == 0) {
            threads.spawn(async move { unused.close().await });
        }
        open.push((Arc::downgrade(&closing), connection));
        Ok(Self { session, closing })
    }

    /// The database and the table that `table` or `database.table` names.
    fn split(&self, name: &str) -> PyResult<(String, String)> {
        runtime::refuse_fork().map_err(raise)?;
        Ok(match name.split_once('.') {
            Some((database, table)) => (database.to_owned(), table.to_owned()),
            None => {
                let config = self.session.context().copied_config();
                (config.options().catalog.default_schema.clone(), name.to_owned())
            }
        })
    }

    fn qualified(&self, name: &str) -> PyResult<String> {
        self.split(name).map(|(database, table)| format!("{database}.{table}"))
    }

    fn destination(&self, name: &str) -> PyResult<WritableTable> {
        let (database, table) = self.split(name)?;
        let table = TableReference::full("fluss", database, table);
        Ok(WritableTable { session: self.session.clone(), table })
    }
}

fn log(connection: &FlussConnection, name: &str, range: Range) -> Result<FlussTableBuilder> {
    let (start, stop, metadata) = range;
    let mut builder = FlussTable::builder(connection, name).metadata(metadata);
    if let Some(start) = start {
        builder = builder.start(start.parse::<StartCursor>()?);
    }
    if let Some(stop) = stop {
        builder = builder.stop(stop.parse::<StopCursor>()?);
    }
    Ok(builder)
}

/// The total in what a write yields.
fn rows_written(batches: &[RecordBatch]) -> u64 {
    let counts =
        batches.iter().filter_map(|b| b.columns().first()?.as_primitive_opt::<UInt64Type>());
    counts.flat_map(|counts| counts.iter().flatten()).sum()
}

#[pymethods]
impl Connection {
    #[new]
    fn new(
        py: Python<'_>,
        bootstrap_servers: &str,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let connection = Self::open(bootstrap_servers, &options).map_err(raise)?;
        // A wrong address or password should fail here, not at the first query.
        let session = connection.session.clone();
        runtime::run(py, async move { session.sql("SHOW DATABASES").await?.row_count().await })?;
        Ok(connection)
    }

    /// The statement's rows and, unless it is a query, how many rows it wrote.
    fn sql(
        &self,
        py: Python<'_>,
        query: String,
        parameters: Vec<Parameter>,
    ) -> PyResult<(RowStream, Option<u64>)> {
        let (session, closing) = (self.session.clone(), Arc::clone(&self.closing));
        runtime::run(py, async move {
            let values = parameter::decode(parameters)?;
            let output = match values.is_empty() {
                true => session.sql(&query).await?,
                false => session.prepare(&query).await?.execute(values).await?,
            };
            let (schema, is_unbounded) = (output.schema(), output.is_unbounded());
            if output.kind() == StatementKind::Query {
                let items = output.map_ok(|batch| (batch, None)).boxed();
                return Ok((RowStream::start(schema, items, is_unbounded, closing)?, None));
            }
            let batches = output.collect_batches().await?;
            let written = rows_written(&batches);
            let items: Vec<Result<Item>> = batches.into_iter().map(|b| Ok((b, None))).collect();
            Ok((
                RowStream::start(schema, stream::iter(items).boxed(), false, closing)?,
                Some(written),
            ))
        })
    }

    /// The scan's rows, and the checkpoint before the first of them.
    fn scan(
        &self,
        py: Python<'_>,
        table: &str,
        range: Range,
        checkpoint: Option<String>,
    ) -> PyResult<(RowStream, String)> {
        let name = self.qualified(table)?;
        let (connection, closing) = (self.session.connection().clone(), Arc::clone(&self.closing));
        runtime::run(py, async move {
            let checkpoint = checkpoint.map(|text| text.parse::<Checkpoint>()).transpose();
            let checkpoint = checkpoint.map_err(invalid)?;
            let table = log(&connection, &name, range)?.build().await?;
            let mut changes = table.changes(checkpoint.as_ref()).await?;
            let (schema, first) = (changes.schema(), changes.checkpoint().to_string());
            let items = stream::poll_fn(move |context| {
                let polled = changes.poll_next_unpin(context);
                polled.map_ok(|batch| (batch, Some(changes.checkpoint().to_string())))
            });
            Ok((RowStream::start(schema, items.boxed(), table.is_unbounded(), closing)?, first))
        })
    }

    fn write(&self, table: &str, stream: &Bound<'_, PyCapsule>, mode: &str) -> PyResult<u64> {
        let mode = match mode {
            "append" => InsertMode::Append,
            "create" => InsertMode::Create,
            "create_or_append" => InsertMode::CreateOrAppend,
            _ => {
                return Err(raise(invalid(format!(
                    "'{mode}' is not a mode: use 'append', 'create' or 'create_or_append'"
                ))));
            }
        };
        write_stream(self.destination(table)?, stream, mode)
    }

    /// The table's current rows, or with a range its log.
    #[pyo3(signature = (table, range))]
    fn table(&self, py: Python<'_>, table: &str, range: Option<Range>) -> PyResult<Table> {
        let name = self.qualified(table)?;
        let destination = range.is_none().then_some(self.destination(table)?);
        let connection = self.session.connection().clone();
        let table = runtime::run(py, async move {
            let table = match range {
                Some(range) => log(&connection, &name, range)?.build().await?,
                None => FlussTable::current(&connection, name.as_str()).await?,
            };
            Ok::<_, Error>(table)
        })?;
        Ok(Table::new(Arc::new(table), destination))
    }

    fn catalog(&self) -> Catalog {
        Catalog::new(self.session.clone())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if runtime::is_forked() {
            return Ok(());
        }
        self.closing.send_replace(());
        runtime::wait(py, self.session.connection().close())
    }
}
