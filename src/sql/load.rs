//! Filling a table, and perhaps first creating it, from a query or a stream of batches.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{Column, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, WriteOp, lit,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use fluss_client::format::{self, TableName, type_mapper};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_files::Files;
use fluss_live::Settings;
use fluss_provider::FlussTable;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::command::{CopyFrom, CreateTable, IfExists};
use crate::engine::Engine;
use crate::inspect::refuse_unbounded;
use crate::names::resolve;
use crate::output::Output;
use crate::table_spec::position;
use crate::{file_load, live};

/// Whether [`FlussSession::insert`](crate::FlussSession::insert) expects its table to exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum InsertMode {
    /// The table must exist.
    Append,
    /// The table must not exist. A log table is made, with the columns of the rows.
    Create,
    /// Like `Append` if the table exists, and otherwise like `Create`.
    CreateOrAppend,
}

impl Engine {
    /// The work of `FlussSession::insert`. The box keeps calling crates from compiling this future
    /// again and proving it `Send`.
    pub(crate) fn insert_boxed(
        &self,
        table: TableReference,
        rows: SendableRecordBatchStream,
        mode: InsertMode,
    ) -> BoxFuture<'_, Result<u64>> {
        Box::pin(self.insert(table, rows, mode))
    }

    async fn insert(
        &self,
        mut table: TableReference,
        rows: SendableRecordBatchStream,
        mode: InsertMode,
    ) -> Result<u64> {
        self.access.check_write()?;
        let state = self.context.state();
        let resolved = resolve(&state, table.clone());
        let schema = rows.schema();
        let mut created = None;
        if mode != InsertMode::Append {
            let engine = self.at(&resolved.catalog).map_err(|error| {
                Error::unsupported(format!("cannot create {resolved}: {error}"))
            })?;
            let if_exists =
                if mode == InsertMode::Create { IfExists::Fail } else { IfExists::Keep };
            let mut create = CreateTable::named(&resolved, if_exists);
            let found = engine.client().find_table(&create.name).await;
            if mode == InsertMode::Create
                || found.is_err_and(|error| error.kind() == ErrorKind::NotFound)
            {
                create.spec.columns = columns_of(&schema)?;
                created = Box::pin(engine.create_table(&state, &create)).await?;
                table = created.as_ref().map_or(table, |name| engine.reference(name));
            }
        }
        let target = match self.context.table_provider(table.clone()).await {
            Ok(target) => target,
            Err(error @ DataFusionError::Plan(_)) => {
                return Err(self.why_missing(&resolved).await.unwrap_or(error.into()));
            }
            Err(error) => return Err(error.into()),
        };
        let write = async {
            let targets = by_name(&schema, &target.schema())
                .map_err(|e| e.context(format_args!("table {table}")))?;
            let once: Arc<dyn PartitionStream> =
                Arc::new(Once { schema: Arc::clone(&schema), rows: Mutex::new(Some(rows)) });
            let source = provider_as_source(Arc::new(StreamingTable::try_new(
                Arc::clone(&schema),
                vec![once],
            )?));
            let input = LogicalPlanBuilder::scan("rows", source, None)?.build()?;
            let plan = insert_plan(&state, input, table.clone(), target, &targets)?;
            self.run(&state, &Settings::default(), &plan).await?.row_count().await
        };
        Box::pin(write).await.map_err(|error| match &created {
            Some(name) => error.context(left_behind(name)),
            None => error,
        })
    }

    /// `COPY … FROM`, as the `INSERT` of the files' columns into those of the same names.
    pub(crate) async fn plan_copy(
        &self,
        state: &SessionState,
        copy: CopyFrom,
    ) -> Result<LogicalPlan> {
        let CopyFrom { table, columns, locations, options } = copy;
        let (name, target) = self.provider(state, &table).await?;
        let of_table = |error: Error| error.context(format_args!("table {}", table.exact));
        let (all, is_listed) = (target.schema(), !columns.is_empty());
        let listed =
            columns.iter().map(|it| position(it, all.fields().iter().map(|field| field.name())));
        let listed = listed.collect::<Result<Vec<_>>>().map_err(of_table)?;
        let files = Files::new(state, locations, options).await?;
        let stored =
            target.downcast_ref::<FlussTable>().map(|it| &it.source().first_table().definition);
        // The server fills such a column, and refuses a NULL for it too.
        let is_counted =
            |at: &usize| stored.is_some_and(|it| it.auto_increment.contains(all.field(*at).name()));
        let unlisted =
            (0..all.fields().len()).filter(|at| files.name_their_columns() || !is_counted(at));
        let wanted = all.project(&if is_listed { listed } else { unlisted.collect() })?;
        let rows = fluss_files::open_for(state, files, &wanted, is_listed).await?;
        let found = rows.schema();
        let in_files =
            |field: &FieldRef| position(field.name(), found.fields().iter().map(|it| it.name()));
        let projection =
            is_listed.then(|| wanted.fields().iter().map(in_files).collect::<Result<Vec<_>>>());
        let projection = projection.transpose().map_err(|error| error.context("in the files"))?;
        let input =
            LogicalPlanBuilder::scan("files", provider_as_source(rows), projection)?.build()?;
        let targets = by_name(input.schema().inner(), &all).map_err(of_table)?;
        let lacking = (0..all.fields().len())
            .filter(|at| !is_listed && !targets.contains(at) && !is_counted(at));
        let lacking: Vec<_> = lacking.map(|at| format!("'{}'", all.field(at).name())).collect();
        if !lacking.is_empty() {
            log::warn!(
                "the file has no column {}, so the load gives no values for that",
                lacking.join(", ")
            );
        }
        plain_insert(input, name, target, &targets).map(LogicalPlan::Dml)
    }

    /// `CREATE TABLE AS`: makes the table, and returns the write that fills it.
    pub(crate) async fn create_as(
        &self,
        state: &SessionState,
        settings: &Settings,
        create: &CreateTable,
        query: &LogicalPlan,
    ) -> Result<Output> {
        // Planning the query alone settles its types, and finds most faults before a table exists.
        let schema = if settings.is_streaming && live::follows(query) {
            let planner = live::planner(state, settings, query, false);
            let dataflow = planner.dataflow(&planner.optimize(query)?, None).await?;
            if dataflow.retracts && create.spec.primary_key.is_empty() {
                return Err(Error::invalid(
                    "this query updates rows of its result, so its table needs a PRIMARY KEY. CREATE MATERIALIZED TABLE derives one.",
                ));
            }
            dataflow.schema
        } else {
            let physical = state.create_physical_plan(query).await?;
            refuse_unbounded(
                &physical,
                "CREATE TABLE AS",
                "create the table and then INSERT INTO it",
            )?;
            physical.schema()
        };
        let mut create = create.clone();
        let mut targets: Vec<_> = (0..schema.fields().len()).collect();
        if create.spec.columns.is_empty() {
            create.spec.columns = columns_of(&schema)?;
        } else {
            let declared = create.spec.columns.iter().map(|column| &column.name);
            match schema
                .fields()
                .iter()
                .map(|field| position(field.name(), declared.clone()))
                .collect::<Result<Vec<_>>>()
            {
                Ok(named) => targets = named,
                Err(_) if declared.len() == targets.len() => {}
                Err(error) => {
                    return Err(error.context(
                        "the query's columns match the table's neither by name nor in number",
                    ));
                }
            }
        }
        let Some(name) = self.create_table(state, &create).await? else {
            return Output::nothing_written();
        };
        let write = async {
            let target = self.context.table_provider(self.reference(&name)).await?;
            self.run(
                state,
                settings,
                &insert_plan(state, query.clone(), self.reference(&name), target, &targets)?,
            )
            .await
        };
        let output: Result<Output> = write.await;
        Ok(output.map_err(|e| e.context(left_behind(&name)))?.with_context(left_behind(&name)))
    }
}

fn left_behind(name: &TableName) -> String {
    format!(
        "table {name} was created and remains, with any rows written so far, but filling it failed"
    )
}

fn columns_of(schema: &Schema) -> Result<Vec<format::Column>> {
    schema.fields().iter().map(|field| type_mapper::to_column(field)).collect()
}

/// For each column of `input`, the index of the column with the same name in `table`.
fn by_name(input: &Schema, table: &Schema) -> Result<Vec<usize>> {
    if input.fields().is_empty() {
        return Err(Error::invalid("the rows have no columns"));
    }
    input
        .fields()
        .iter()
        .map(|field| position(field.name(), table.fields().iter().map(|field| field.name())))
        .collect()
}

/// The `INSERT` of a query. Column `i` of `input` goes to column `targets[i]`.
pub(crate) fn insert_plan(
    state: &SessionState,
    input: LogicalPlan,
    name: TableReference,
    table: Arc<dyn TableProvider>,
    targets: &[usize],
) -> Result<LogicalPlan> {
    let insert = plain_insert(input, name, table, targets)?;
    Ok(LogicalPlan::Dml(file_load::unguessed(state, insert)?))
}

/// What DataFusion would make of an `INSERT` with a column list, because our planner rules expect
/// that shape.
fn plain_insert(
    input: LogicalPlan,
    name: TableReference,
    table: Arc<dyn TableProvider>,
    targets: &[usize],
) -> Result<DmlStatement> {
    let mut columns = Vec::new();
    for (index, field) in table.schema().fields().iter().enumerate() {
        let mut sources =
            input.schema().iter().zip(targets).filter(|(_, target)| **target == index);
        let value = match (sources.next(), sources.next()) {
            (Some(((table, source), _)), None) => {
                Expr::Column(Column::new(table.cloned(), source.name()))
            }
            (Some(_), Some(_)) => {
                return Err(Error::invalid(format!("column '{}' is given twice", field.name())));
            }
            (None, _) => table
                .get_column_default(field.name())
                .cloned()
                .unwrap_or_else(|| lit(ScalarValue::Null)),
        };
        let value = value.cast_to(field.data_type(), input.schema());
        columns.push(
            value
                .map_err(|e| Error::from(e).context(format_args!("column '{}'", field.name())))?
                .alias(field.name()),
        );
    }
    let input = LogicalPlanBuilder::from(input).project(columns)?.build()?;
    let (target, append) = (provider_as_source(table), WriteOp::Insert(InsertOp::Append));
    Ok(DmlStatement::new(name, target, append, Arc::new(input)))
}

/// A caller's stream, as a partition that can be read once.
struct Once {
    schema: SchemaRef,
    rows: Mutex<Option<SendableRecordBatchStream>>,
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        if let Some(rows) = self.rows.lock().take() {
            return rows;
        }
        let error =
            DataFusionError::Execution("the rows to insert can be read only once".to_owned());
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            futures::stream::iter([Err(error)]),
        ))
    }
}
