//! External CSV tables that obey `format.null_value` and `format.null_regex`. DataFusion takes both
//! options, and reads the text that they name as a value all the same.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Column;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    CreateExternalTable, Expr, LogicalPlanBuilder, Operator, TableProviderFilterPushDown,
    TableType, binary_expr, cast, lit, when,
};
use datafusion::physical_plan::ExecutionPlan;
use fluss_core::forward_async;
use futures::future::BoxFuture;

type Table = Arc<dyn TableProvider>;
type Planned = Result<Arc<dyn ExecutionPlan>>;

const REGEX: &str = "format.null_regex";

/// Wraps DataFusion's factory of CSV tables.
#[derive(Debug)]
pub(crate) struct CsvFactory(pub(crate) Arc<dyn TableProviderFactory>);

impl CsvFactory {
    fn create_table<'a>(
        &'a self,
        session: &'a dyn Session,
        command: &'a CreateExternalTable,
    ) -> BoxFuture<'a, Result<Table>> {
        Box::pin(async move {
            let text = command.options.get("format.null_value").filter(|text| !text.is_empty());
            let text = text.map(|text| format!("^({})?$", regex::escape(text)));
            let Some(pattern) = command.options.get(REGEX).cloned().or(text) else {
                return self.0.create(session, command).await;
            };
            // The guess of the types does obey this option.
            let mut command = command.clone();
            command.options.insert(REGEX.to_owned(), pattern.clone());
            let files = self.0.create(session, &command).await?;
            let Some(listing) = files.downcast_ref::<ListingTable>() else { return Ok(files) };
            let rows = with_nulls(listing, &pattern)?;
            Ok(Arc::new(WithNulls { rows, files }) as Table)
        })
    }
}

impl TableProviderFactory for CsvFactory {
    forward_async!(fn create<'s, 'a, 'b>(
        &self, session: &'a dyn Session, command: &'b CreateExternalTable,
    ) -> Result<Table> => create_table);
}

/// The files read as text, and then given their NULLs and their types.
fn with_nulls(table: &ListingTable, pattern: &str) -> Result<ViewTable> {
    let (schema, options) = (table.schema(), table.options().clone());
    let in_files = schema.fields().len() - options.table_partition_cols.len();
    let texts =
        schema.fields()[..in_files].iter().map(|it| Field::new(it.name(), DataType::Utf8, true));
    let config = ListingTableConfig::new_with_multi_paths(table.table_paths().clone())
        .with_listing_options(options)
        .with_schema(Arc::new(Schema::new(texts.collect::<Vec<_>>())));
    let value = |(at, field): (usize, &Arc<Field>)| {
        let column = Expr::Column(Column::from_name(field.name()));
        if at >= in_files {
            return Ok(column);
        }
        let is_value = binary_expr(column.clone(), Operator::RegexNotMatch, lit(pattern));
        let data_type =
            Some(field.data_type()).filter(|it| !it.is_null()).unwrap_or(&DataType::Utf8);
        Ok(cast(when(is_value, column).end()?, data_type.clone()).alias(field.name()))
    };
    let values = schema.fields().iter().enumerate().map(value).collect::<Result<Vec<_>>>()?;
    let source = provider_as_source(Arc::new(ListingTable::try_new(config)?));
    Ok(ViewTable::new(
        LogicalPlanBuilder::scan("files", source, None)?.project(values)?.build()?,
        None,
    ))
}

#[derive(Debug)]
struct WithNulls {
    rows: ViewTable,
    files: Table,
}

impl WithNulls {
    fn plan_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        self.rows.scan(session, projection, filters, limit)
    }

    fn plan_insert<'a>(
        &'a self,
        session: &'a dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> BoxFuture<'a, Planned> {
        self.files.insert_into(session, input, op)
    }
}

impl TableProvider for WithNulls {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.files.get_table_definition()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.files.get_column_default(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        self.rows.supports_filters_pushdown(filters)
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);

    forward_async!(fn insert_into<'s, 'a>(
        &self, state: &'a dyn Session, input: Arc<dyn ExecutionPlan>, op: InsertOp,
    ) -> Planned => plan_insert);
}
