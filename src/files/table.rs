//! Text files as a table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::ListingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use fluss_client::format::type_mapper;
use fluss_core::error::{Error, Result};
use fluss_core::types::SqlType;
use fluss_core::{forward_async, runtime};
use futures::future::BoxFuture;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;

use crate::files::Files;
use crate::guess;
use crate::inputs::Input;
use crate::options::Format;
use crate::record::{Record, column_name, find};
use crate::scan::{Others, Scan};
use crate::values::Column;

type Planned = datafusion::error::Result<Arc<dyn ExecutionPlan>>;

/// CSV or JSON files, read in order by one thread, so that the last row of a key wins in a load.
#[derive(Debug, Clone)]
pub struct FileTable {
    files: Files,
    columns: Vec<Column>,
    /// A field for each column, which may have another name and a type that Fluss lacks.
    schema: SchemaRef,
    others: Others,
    /// Whether no row is given before all are known to be good. Fluss could not take rows back.
    checks_first: bool,
}

impl FileTable {
    fn new(files: Files, columns: Vec<Column>, others: Others) -> Self {
        let fields = columns.iter().map(|column| field(&column.name, &column.data_type));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { files, columns, schema, others, checks_first: false }
    }

    /// The files with the columns that their options declare or their first rows show.
    pub(crate) async fn guessed(session: &dyn Session, files: Files) -> Result<Self> {
        let inputs = files.list(session).await?;
        runtime::blocking(move || {
            let columns = guess::columns(&files, &inputs)?;
            Ok(Self::new(files, columns, Others::NotInSample))
        })
        .await
    }

    /// The files with those columns of `target` that they have. If the user has `listed` these, the
    /// files must have them all, and may have others.
    pub(crate) async fn loading(
        session: &dyn Session,
        files: Files,
        target: &Schema,
        listed: bool,
    ) -> Result<Self> {
        let column = |field: &Arc<Field>| {
            Ok(Column::new(field.name(), type_mapper::to_column(field)?.data_type))
        };
        let mut columns: Vec<Column> = target.fields().iter().map(column).collect::<Result<_>>()?;
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let first = files.list(session).await?.into_iter().next();
        if let Some(input) = first.filter(|_| files.format == Format::Csv && files.options.header) {
            let (files, names) = (files.clone(), names.clone());
            let present = runtime::blocking(move || present(&files, &input, &names)).await?;
            // The scan refuses an unknown name, and suggests one of all the columns.
            if let Some(mut present) =
                present.into_iter().collect::<Option<Vec<_>>>().filter(|_| !listed)
            {
                present.sort_unstable();
                present.dedup();
                columns = present.into_iter().map(|at| columns[at].clone()).collect();
            }
        }
        let others = if listed { Others::Ignored } else { Others::NotInTable };
        Ok(Self { checks_first: true, ..Self::new(files, columns, others) })
    }

    /// `table` as files that this crate reads, if it is such a table or one that DataFusion has made
    /// of the text files at `location`.
    pub fn behind(
        session: &dyn Session,
        table: &dyn TableProvider,
        location: &str,
    ) -> Option<Self> {
        let Some(listing) = table.downcast_ref::<ListingTable>() else {
            return table.downcast_ref::<Self>().cloned();
        };
        // An external table has a plain name, and may have declared its types and its options.
        let format = Format::named(&listing.options().format.get_ext())
            .filter(|format| format.is_text() && location.contains(['.', '/']))?;
        let mut files = Files::bare(session, location, format);
        files.options.skip = Some(0);
        let column = |(at, field): (usize, &Arc<Field>)| {
            let name = if format == Format::Csv {
                column_name(at, field.name())
            } else {
                field.name().clone()
            };
            match field.data_type() {
                DataType::Null => Some(Column::new(name, SqlType::STRING)),
                _ => Some(Column::new(name, type_mapper::to_column(field).ok()?.data_type)),
            }
        };
        let schema = listing.schema();
        let columns = schema.fields().iter().enumerate().map(column).collect::<Option<_>>()?;
        Some(Self { files, columns, schema, others: Others::Ignored, checks_first: false })
    }

    /// Whether its numbers are written with other separators than SQL's.
    pub fn has_separators(&self) -> bool {
        self.files.options.decimal_separator != '.'
            || self.files.options.thousands_separator.is_some()
    }

    /// The same files with these types in place of the guessed ones, by the places of their columns.
    /// With `checks_first`, a bad row anywhere fails the scan before its first row.
    #[must_use]
    pub fn retyped(mut self, types: &BTreeMap<usize, SqlType>, checks_first: bool) -> Self {
        let declared: Vec<_> =
            self.files.options.columns.iter().map(|it| it.name.as_str()).collect();
        let mut fields = self.schema.fields().to_vec();
        for (at, (column, old)) in self.columns.iter_mut().zip(&mut fields).enumerate() {
            if let Some(data_type) =
                types.get(&at).filter(|_| find(&column.name, &declared).is_none())
            {
                *column = Column::new(&column.name, data_type.clone());
                *old = Arc::new(field(old.name(), data_type));
            }
        }
        Self { schema: Arc::new(Schema::new(fields)), checks_first, ..self }
    }

    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            let projection =
                projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
            let schema = Arc::new(self.schema.project(&projection)?);
            let inputs = self.files.list(session).await?;
            let rows = Rows {
                table: self.clone(),
                inputs,
                projection,
                schema: Arc::clone(&schema),
                limit,
            };
            let rows: Arc<dyn PartitionStream> = Arc::new(rows);
            Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, limit)?)
                as _)
        })
    }
}

fn field(name: &str, data_type: &SqlType) -> Field {
    Field::new(name, type_mapper::to_arrow(data_type), true)
}

/// For each name in the header of a CSV file, its place in `names`.
fn present(files: &Files, input: &Input, names: &[String]) -> Result<Vec<Option<usize>>> {
    let mut present = Vec::new();
    files.read(input, names, &mut |header: Record| {
        present = header.names.iter().map(|name| find(name, names)).collect();
        if present.iter().any(Option::is_some) {
            return Ok(false);
        }
        Err(Error::invalid(format!(
            "line {} names none of the columns {}. If the file has no header, add header => false. If its \
             header has other names, add skip => {0} too, and the columns go by position.",
            header.line,
            names.join(", ")
        )))
    })?;
    Ok(present)
}

impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}

#[derive(Debug, Clone)]
struct Rows {
    table: FileTable,
    inputs: Vec<Input>,
    projection: Vec<usize>,
    schema: SchemaRef,
    limit: Option<usize>,
}

impl Rows {
    fn send(&self, context: &TaskContext, sender: &mpsc::Sender<RecordBatch>) -> Result<()> {
        let FileTable { files, columns, others, checks_first, .. } = &self.table;
        // Which rows are rejected must not depend on the columns that a query reads.
        let rejects = files.options.rejects.is_some();
        let wanted: Vec<_> =
            (0..columns.len()).filter(|at| rejects || self.projection.contains(at)).collect();
        let (config, mut left) = (context.session_config(), self.limit.unwrap_or(usize::MAX));
        let zone = config.options().execution.time_zone.as_deref();
        let batch_rows = config.batch_size().min(left);
        let scan = Scan { files, columns, others: *others, wanted: &wanted, batch_rows, zone };
        if *checks_first && !rejects {
            scan.run(&self.inputs, &mut |_, _| Ok(!sender.is_closed()))?;
        }
        let remarks = scan.run(&self.inputs, &mut |arrays, rows| {
            let array = |(column, field): (&usize, &Arc<Field>)| -> Result<ArrayRef> {
                let array = &arrays[wanted.partition_point(|at| at < column)];
                match field.data_type() {
                    DataType::Null => Ok(new_null_array(&DataType::Null, rows)),
                    data_type => Ok(cast(array, data_type)?),
                }
            };
            let arrays = self
                .projection
                .iter()
                .zip(self.schema.fields())
                .map(array)
                .collect::<Result<_>>()?;
            let count = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch =
                RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &count)?;
            left = left.saturating_sub(rows);
            Ok((rows == 0 || sender.blocking_send(batch).is_ok())
                && left > 0
                && !sender.is_closed())
        })?;
        remarks.iter().filter(|_| *checks_first).for_each(|remark| log::warn!("{remark}"));
        Ok(())
    }
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = self.clone();
        let start = async move {
            let (sender, mut receiver) = mpsc::channel(1);
            let reading = runtime::blocking(move || rows.send(&context, &sender));
            let failure = stream::once(reading)
                .filter_map(async |end| Some(Err(DataFusionError::from(end.err()?))));
            stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok).chain(failure)
        };
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::once(start).flatten(),
        ))
    }
}
