//! Text files as a table.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::listing::ListingTable;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, ScalarUDF, TableType};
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
use crate::values::{Column, function};

type Planned = datafusion::error::Result<Arc<dyn ExecutionPlan>>;

/// CSV or JSON files, read in order by one thread, so that the last row of a key wins in a load.
#[derive(Debug, Clone)]
pub struct FileTable {
    files: Files,
    columns: Vec<Column>,
    /// Columns once more in other types, each with the place of its original.
    twins: Vec<(usize, Column)>,
    /// A field for each column and twin, which may have another name and a type that Fluss lacks.
    schema: SchemaRef,
    others: Others,
    /// Whether no row is given before all are known to be good. Fluss could not take rows back.
    checks_first: bool,
}

impl FileTable {
    fn new(files: Files, columns: Vec<Column>, others: Others) -> Self {
        let fields = columns.iter().map(|column| field(&column.name, &column.data_type));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Self { files, columns, twins: Vec::new(), schema, others, checks_first: false }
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

    /// `table` as the source of an `INSERT`, if it is such a table or one that DataFusion has made of the
    /// text files at `location`. If the load `is_whole`, a bad row anywhere fails it before its first row.
    pub fn for_load(
        session: &dyn Session,
        table: Arc<dyn TableProvider>,
        location: &str,
        is_whole: bool,
    ) -> Option<Self> {
        let Some(listing) = table.downcast_ref::<ListingTable>() else {
            return Some(Self { checks_first: is_whole, ..table.downcast_ref::<Self>()?.clone() });
        };
        let files = Files::listed_by(session, listing, location)?;
        let column = |(at, field): (usize, &Arc<Field>)| {
            let name = if files.format == Format::Csv {
                column_name(at, field.name())
            } else {
                field.name().clone()
            };
            let data_type = match field.data_type() {
                DataType::Null => SqlType::STRING,
                _ => type_mapper::to_column(field).ok()?.data_type,
            };
            Some(Column::new(name, data_type))
        };
        let schema = listing.schema();
        let columns = schema.fields().iter().enumerate().map(column).collect::<Option<_>>()?;
        Some(Self { schema, checks_first: is_whole, ..Self::new(files, columns, Others::Ignored) })
    }

    /// Adds a column called `name`, with the field of the column `at` for a column of another type. `None`
    /// if the user has declared the field's type.
    ///
    /// A row that a load leaves out need not fit. There the twin is text, and comes with its parser.
    pub fn add_twin(
        &mut self,
        session: &dyn Session,
        at: usize,
        name: &str,
        data_type: &SqlType,
    ) -> Option<Option<ScalarUDF>> {
        let options = &self.files.options;
        let declared: Vec<_> = options.columns.iter().map(|it| &it.name).collect();
        let original = self.columns.get(at).filter(|it| find(&it.name, &declared).is_none())?;
        let mut twin = Column::new(&original.name, data_type.clone());
        let mut parser = None;
        if !self.checks_first && options.rejects.is_none() {
            let zone = session.config_options().execution.time_zone.clone();
            parser = Some(function(options.clone(), zone, twin.clone()));
            twin.data_type = SqlType::STRING;
        }
        let fields =
            self.schema.fields().iter().cloned().chain([Arc::new(field(name, &twin.data_type))]);
        self.schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        self.twins.push((at, twin));
        Some(parser)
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
                projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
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
        let FileTable { files, columns, twins, others, checks_first, .. } = &self.table;
        // Which rows are rejected must not depend on the columns that a query reads.
        let rejects = files.options.rejects.is_some();
        let all: Vec<_> =
            columns.iter().cloned().enumerate().chain(twins.iter().cloned()).collect();
        let is_checked = |at: &usize| rejects && !twins.iter().any(|(original, _)| original == at);
        let parsed: Vec<_> =
            (0..all.len()).filter(|at| is_checked(at) || self.projection.contains(at)).collect();
        let wanted: Vec<_> = parsed.iter().map(|at| all[*at].clone()).collect();
        let (config, mut left) = (context.session_config(), self.limit.unwrap_or(usize::MAX));
        let zone = config.options().execution.time_zone.as_deref();
        let batch_rows = config.batch_size().min(left);
        let scan = Scan { files, columns, others: *others, wanted: &wanted, batch_rows, zone };
        if *checks_first && !rejects {
            scan.run(&self.inputs, &mut |_, _| Ok(!sender.is_closed()))?;
        }
        let remarks = scan.run(&self.inputs, &mut |arrays, rows| {
            let array = |(column, field): (&usize, &Arc<Field>)| -> Result<ArrayRef> {
                let array = &arrays[parsed.partition_point(|at| at < column)];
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
        let is_load = *checks_first || !twins.is_empty();
        remarks.iter().filter(|_| is_load).for_each(|remark| log::warn!("{remark}"));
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
