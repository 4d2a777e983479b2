//! A call of a scan function, as a table.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::TableFactor;
use fluss_core::error::{Error, Result};
use fluss_core::forward_async;
use fluss_core::source::Source;
use futures::future::BoxFuture;

use super::arguments::Arguments;
use crate::table::source_of;

type Table = Arc<dyn TableProvider>;
type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;
type Open = Box<dyn Fn(SimplifyContext) -> Result<Table> + Send + Sync>;

/// Plans `relation` with `open` if it is a call of `function`, which takes the arguments `names`.
pub fn plan_call(
    relation: TableFactor,
    context: &mut dyn RelationPlannerContext,
    function: &str,
    names: &[&str],
    open: impl Fn(Arguments, &ConfigOptions) -> Result<Table> + Send + Sync + 'static,
) -> DataFusionResult<RelationPlanning> {
    let (given, alias) = match &relation {
        TableFactor::Table { name, alias, args: Some(args), .. }
            if name.to_string().eq_ignore_ascii_case(function) =>
        {
            (&args.args, alias.clone())
        }
        _ => return Ok(RelationPlanning::Original(Box::new(relation))),
    };
    let arguments =
        Arguments::<Expr>::parse(given, names, context).map_err(|e| e.context(function))?;
    let (name, repeats) = (function.to_owned(), arguments.vary());
    let open = move |context: SimplifyContext| {
        let config = Arc::clone(context.config_options());
        open(arguments.evaluate(context).map_err(|e| e.context(&name))?, &config)
    };
    let table = called(function, context.context_provider().options(), repeats, open)?;
    let plan = LogicalPlanBuilder::scan(function, provider_as_source(table), None)?.build()?;
    Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
}

/// The table that `open` gives now, or with `repeats` the one that it gives at the start of each query.
pub(super) fn called(
    function: &str,
    config: &ConfigOptions,
    repeats: bool,
    open: impl Fn(SimplifyContext) -> Result<Table> + Send + Sync + 'static,
) -> Result<Table> {
    let call = Call {
        function: function.to_owned(),
        config: Arc::new(config.clone()),
        open: Box::new(open),
    };
    let table = call.table(None)?;
    Ok(match repeats {
        true => Arc::new(Repeated { schema: table.schema(), is_stream: is_stream(&*table), call }),
        false => table,
    })
}

/// The source that `query` reads when it scans `table`, if that is a table of ours. It has all the
/// columns of `table`, by name.
pub fn source_behind(
    table: &dyn TableProvider,
    query: &dyn Session,
) -> Result<Option<Arc<dyn Source>>> {
    let Some(repeated) = table.downcast_ref::<Repeated>() else { return Ok(source_of(table)) };
    let table = repeated.call.table(Some(query))?;
    repeated.columns(None, &table.schema())?;
    Ok(source_of(&*table))
}

/// Whether `table` is one of ours whose scan never ends.
pub fn is_stream(table: &dyn TableProvider) -> bool {
    match table.downcast_ref::<Repeated>() {
        Some(repeated) => repeated.is_stream,
        None => source_of(table).is_some_and(|source| source.is_unbounded()),
    }
}

struct Call {
    function: String,
    /// The settings under which the call was written.
    config: Arc<ConfigOptions>,
    open: Open,
}

impl Call {
    /// The table as of the start of `query`, or else as of now.
    fn table(&self, query: Option<&dyn Session>) -> Result<Table> {
        let context = SimplifyContext::builder().with_config_options(Arc::clone(&self.config));
        let context =
            match query.and_then(|query| query.execution_props().query_execution_start_time) {
                Some(start) => context.with_query_execution_start_time(Some(start)),
                None => context.with_current_time(),
            };
        (self.open)(context.build())
    }
}

/// A call that is made again for each query, so that `now()` in a view or a prepared statement is
/// that query's time.
struct Repeated {
    call: Call,
    schema: SchemaRef,
    is_stream: bool,
}

impl Repeated {
    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            let table = self.call.table(Some(state))?;
            let columns = self.columns(projection, &table.schema())?;
            table.scan(state, Some(&columns), filters, limit).await
        })
    }

    /// Where the projected columns are in `now`, to which others may have been added.
    fn columns(&self, projection: Option<&Vec<usize>>, now: &SchemaRef) -> Result<Vec<usize>> {
        let all = || (0..self.schema.fields().len()).collect();
        let find = |index: usize| {
            let field = self.schema.field(index);
            match now.column_with_name(field.name()) {
                Some((at, found)) if found.data_type() == field.data_type() => Ok(at),
                _ => Err(Error::invalid(format!(
                    "{}: column '{}' has changed. Create the view or prepare the statement again.",
                    self.call.function,
                    field.name()
                ))),
            }
        };
        projection.cloned().unwrap_or_else(all).into_iter().map(find).collect()
    }
}

impl TableProvider for Repeated {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}

// An argument can be a password, so the arguments are left out.
impl fmt::Debug for Repeated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Repeated").field("function", &self.call.function).finish_non_exhaustive()
    }
}
