//! Bulk ingest: writing an upload to a table.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_flight::FlightData;
use arrow_flight::sql::{CommandStatementIngest, TableExistsOption, TableNotExistOption};
use datafusion::common::TableReference;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{EmptyRecordBatchStream, SpillManager};
use fluss_client::format::{conform, type_mapper};
use fluss_core::error::{Error, Result};
use fluss_sql::{FlussSession, InsertMode};
use futures::TryStreamExt;
use tonic::Status;

use crate::names::{current, quote};
use crate::status::{Answer, Replies, outside_transaction, unsupported};
use crate::upload::decode;

/// Writes an upload to a table, and returns the count of its rows.
pub(crate) async fn run(
    session: &FlussSession,
    command: CommandStatementIngest,
    messages: Replies<FlightData>,
) -> Answer<u64> {
    outside_transaction(command.transaction_id.as_ref())?;
    if command.temporary {
        return Err(unsupported("temporary tables"));
    }
    if let Some(key) = command.options.keys().next() {
        return Err(unsupported(&format!(
            "the ingest option '{key}': use CREATE TABLE, then append"
        )));
    }
    let options = command.table_definition_options.unwrap_or_default();
    let create = options.if_not_exist() == TableNotExistOption::Create;
    let mode = match (options.if_exists(), create) {
        (TableExistsOption::Append | TableExistsOption::Unspecified, false) => InsertMode::Append,
        (TableExistsOption::Append, true) => InsertMode::CreateOrAppend,
        (TableExistsOption::Fail, false) => {
            return Err(Status::invalid_argument(
                "the ingest is set to fail whether or not the table exists: allow one of the two",
            ));
        }
        _ => InsertMode::Create,
    };
    let (catalog, database) = current(session);
    let catalog = command.catalog.filter(|name| !name.is_empty()).unwrap_or(catalog);
    let database = command.schema.filter(|name| !name.is_empty()).unwrap_or(database);

    let (schema, batches) = decode(messages).await?;
    if schema.fields().is_empty() {
        return Err(Status::invalid_argument("the rows to ingest have no columns"));
    }
    let batches = batches.map_err(DataFusionError::from);
    let mut rows: SendableRecordBatchStream =
        Box::pin(RecordBatchStreamAdapter::new(schema, batches));
    if options.if_exists() == TableExistsOption::Replace {
        let name = [&catalog, &database, &command.table].map(|part| quote(part)).join(".");
        let sql = format!("DROP TABLE {}{name}", if create { "IF EXISTS " } else { "" });
        let drop = session.prepare(&sql).await?;
        rows = set_aside(session, rows).await?;
        drop.execute(Vec::new()).await?;
    }
    let table = TableReference::full(catalog, database, command.table);
    Ok(Box::pin(session.insert(table, rows, mode)).await?)
}

/// Takes all rows to the disk and checks them, so that no table is dropped for an upload that breaks
/// off or that Fluss would refuse.
async fn set_aside(
    session: &FlussSession,
    mut rows: SendableRecordBatchStream,
) -> Result<SendableRecordBatchStream> {
    let schema = rows.schema();
    let columns = schema.fields().iter().map(|field| type_mapper::to_column(field));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut names = HashSet::from(["__bucket", "__offset", "__timestamp"]);
    if let Some(column) = columns.iter().find(|column| !names.insert(&column.name)) {
        let name = &column.name;
        return Err(Error::invalid(format!(
            "the column '{name}' is there twice, or Fluss reserves its name"
        )));
    }
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    let disk = SpillManager::new(session.context().runtime_env(), metrics, Arc::clone(&schema));
    let mut file = disk.create_in_progress_file("replacing a table")?;
    while let Some(batch) = rows.try_next().await? {
        for (column, values) in columns.iter().zip(batch.columns()) {
            conform(&column.name, &column.data_type, values)?;
        }
        file.append_batch(&batch)?;
    }
    Ok(match file.finish()? {
        Some(file) => disk.read_spill_as_stream_unbuffered(file, None)?,
        None => Box::pin(EmptyRecordBatchStream::new(schema)),
    })
}
