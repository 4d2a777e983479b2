//! The table provider, and its builder.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraint, Constraints};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::FlussConnection;
use fluss_client::read::{
    FlussSource, Moment, ReadOptions, ReadSpec, Shape, StartCursor, StopCursor,
};
use fluss_client::write::Operation;
use fluss_core::error::Result;
use fluss_core::forward_async;
use fluss_core::source::Source;
use futures::future::{self, BoxFuture};

use super::changes::{ChangeStream, Demand};
use super::checkpoint::Checkpoint;
use super::{pushdown, write};
use crate::exec::{LookupExec, ScanExec};

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

/// For how long a provider's first statement trusts the metadata that the provider was made from.
const FRESH: Duration = Duration::from_millis(250);

/// A Fluss table, or a range of its log, as a DataFusion table.
///
/// Each bucket is one execution partition. Every query sees the table as it is when the query is
/// planned, in the columns that it had when this was made.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_fluss_provider::FlussTable;
/// # use fluss_client::FlussConnection;
/// # use fluss_client::read::{StartCursor, StopCursor};
/// # async fn example(ctx: SessionContext) -> Result<(), Box<dyn std::error::Error>> {
/// let fluss = FlussConnection::connect("127.0.0.1:9123").await?;
/// ctx.register_table("orders", Arc::new(FlussTable::current(&fluss, "shop.orders").await?))?;
///
/// let tail = FlussTable::builder(&fluss, "shop.orders").start(StartCursor::Latest).stop(StopCursor::Never);
/// ctx.register_table("order_changes", Arc::new(tail.build().await?))?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct FlussTable {
    source: FlussSource,
    constraints: Constraints,
    omitted: Expr,
    made: Instant,
    /// Set at its first use, to the query that was being planned.
    first_use: OnceLock<Option<u64>>,
}

/// Says what a [`FlussTable`] reads. By default that is the log, from its earliest offset to its
/// latest, with `__row_kind` after the table's columns.
#[derive(Debug, Clone)]
#[must_use]
pub struct FlussTableBuilder {
    connection: FlussConnection,
    options: ReadOptions,
}

impl FlussTableBuilder {
    /// Reads one more table, which must have the same columns.
    pub fn and_table(mut self, table: &str) -> Self {
        self.options.tables.push(table.to_owned());
        self
    }

    /// Where in the log to start.
    pub fn start(mut self, start: StartCursor) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Where in the log to stop.
    pub fn stop(mut self, stop: StopCursor) -> Self {
        self.options.stop = Some(stop);
        self
    }

    /// Adds the columns `__bucket`, `__offset` and `__timestamp`, and for several tables `__table`.
    pub fn metadata(mut self, metadata: bool) -> Self {
        self.options.metadata = metadata;
        self
    }

    /// Reads what the table holds now, in its own columns, instead of its log.
    pub fn current_rows(mut self, current_rows: bool) -> Self {
        self.options.current_rows = current_rows;
        self
    }

    /// Looks the tables up, and fixes the columns.
    pub async fn build(self) -> Result<FlussTable> {
        let spec = self.options.spec(Some("fluss"))?;
        Ok(FlussTable::new(FlussSource::load(&self.connection, spec).await?))
    }
}

impl FlussTable {
    /// What `database.table` holds now: every row of a log table, or the latest row for each key
    /// of a primary-key table.
    pub async fn current(connection: &FlussConnection, table: &str) -> Result<Self> {
        Self::builder(connection, table).current_rows(true).build().await
    }

    /// The log of `database.table`: its columns, then `__row_kind`.
    pub async fn log(connection: &FlussConnection, table: &str) -> Result<Self> {
        Self::builder(connection, table).build().await
    }

    /// Any other way to read `database.table`.
    pub fn builder(connection: &FlussConnection, table: &str) -> FlussTableBuilder {
        let options = ReadOptions { tables: vec![table.to_owned()], ..ReadOptions::default() };
        FlussTableBuilder { connection: connection.clone(), options }
    }

    /// Reads every table whose `database.table` matches the regular expression as a whole. They
    /// must have the same columns. A stream takes on new ones as they appear.
    pub fn matching(connection: &FlussConnection, pattern: &str) -> FlussTableBuilder {
        let options = ReadOptions { pattern: Some(pattern.to_owned()), ..ReadOptions::default() };
        FlussTableBuilder { connection: connection.clone(), options }
    }

    #[doc(hidden)]
    pub fn new(source: FlussSource) -> Self {
        // In a log, and across tables, keys repeat.
        let is_table = matches!(source.spec().shape, Shape::Current | Shape::Past { .. });
        let unique = source.only_table().filter(|table| table.has_primary_key() && is_table);
        let constraints = Constraints::new_unverified(
            unique.iter().map(|table| Constraint::PrimaryKey(table.primary_key.clone())).collect(),
        );
        Self {
            source,
            constraints,
            omitted: write::omitted(),
            made: Instant::now(),
            first_use: OnceLock::new(),
        }
    }

    /// The columns of the table's primary key; none for a log table.
    pub fn primary_key(&self) -> &[String] {
        &self.source.first_table().definition.primary_key
    }

    /// Whether a scan never ends.
    pub fn is_unbounded(&self) -> bool {
        self.source.is_unbounded()
    }

    /// Reads this table's rows as one stream that knows its positions. With a `checkpoint` of an
    /// earlier such stream it goes on from there, instead of from its start cursor.
    pub async fn changes(&self, checkpoint: Option<&Checkpoint>) -> Result<ChangeStream> {
        let splits = checkpoint.map(Checkpoint::splits);
        ChangeStream::open(Arc::new(self.live().await?), splits, &Demand::default()).await
    }

    /// A second provider of the same read. Its metadata counts as being as old as this provider's.
    pub(crate) fn duplicate(&self) -> Self {
        Self { made: self.made, ..Self::new(self.source.clone()) }
    }

    /// A provider of the same table's rows after every commit before `millis`.
    pub(crate) fn at(&self, millis: i64) -> Self {
        Self { made: self.made, ..Self::new(self.source.at(millis)) }
    }

    /// A provider of the same current rows that adds the bucket in which each is stored.
    pub(crate) fn located(&self) -> Result<Self> {
        let spec = ReadSpec { shape: Shape::Located, ..self.source.spec().clone() };
        let tables = vec![Arc::clone(self.source.first_table())];
        let source = FlussSource::new(self.source.connection(), spec, tables)?;
        Ok(Self { made: self.made, ..Self::new(source) })
    }

    #[doc(hidden)]
    pub fn source(&self) -> &FlussSource {
        &self.source
    }

    /// The source over its tables as they are now. A provider that the catalog has just made for
    /// one statement is spared a second look.
    #[doc(hidden)]
    pub async fn live(&self) -> Result<FlussSource> {
        let query = Moment::id();
        let is_first = self.first_use.set(query).is_ok()
            || query.is_some() && self.first_use.get() == Some(&query);
        match is_first && self.made.elapsed() < FRESH {
            true => Ok(self.source.clone()),
            false => self.source.reload().await,
        }
    }

    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        Box::pin(async move {
            let source = self.live().await?;
            let mut narrowing = pushdown::narrowing(state, &source, filters);
            narrowing.count_only = filters.is_empty() && projection.is_some_and(Vec::is_empty);

            if let Some(lookup) = LookupExec::of(&source, &narrowing, projection)?
                && let table = lookup.lookups().table()
                && source.clone().narrowed(narrowing.clone()).is_all_in_fluss(table).await?
            {
                return Ok(Arc::new(lookup) as _);
            }
            let source = Arc::new(source.narrowed(narrowing));
            let plan = source.plan().await?;
            let spread = state.config().target_partitions();
            Ok(Arc::new(ScanExec::new(source, plan, projection, limit, spread)?) as _)
        })
    }

    fn plan_insert(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> BoxFuture<'_, Planned> {
        Box::pin(async move {
            let width = write::writable(&self.source)?.columns().len();
            let columns = (0..width.min(self.source.layout().width)).collect();
            Ok(write::plan(&self.live().await?, Operation::Put(columns), input, op)?)
        })
    }

    fn refuse_delete(&self, _: &dyn Session, _: Vec<Expr>) -> BoxFuture<'static, Planned> {
        self.needs_planner("DELETE")
    }

    fn refuse_update(
        &self,
        _: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> BoxFuture<'static, Planned> {
        self.needs_planner("UPDATE")
    }

    fn refuse_truncate(&self, _: &dyn Session) -> BoxFuture<'static, Planned> {
        self.needs_planner("TRUNCATE")
    }

    /// Refuses `statement`: for the table's own reason if it has one, which no planner would lift.
    fn needs_planner(&self, statement: &str) -> BoxFuture<'static, Planned> {
        let allowed =
            write::writable(&self.source).and_then(|table| Operation::Delete.check(&table));
        Box::pin(future::err(
            allowed.err().unwrap_or_else(|| write::needs_planner(statement)).into(),
        ))
    }
}

impl TableProvider for FlussTable {
    fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn constraints(&self) -> Option<&Constraints> {
        Some(&self.constraints)
    }

    /// An upsert must leave an unlisted column alone, where DataFusion would write NULL.
    fn get_column_default(&self, _column: &str) -> Option<&Expr> {
        (!self.primary_key().is_empty()).then_some(&self.omitted)
    }

    /// Filters narrow what is read here. The scan node takes over applying them later, once the
    /// planner has chosen which joins look their keys up.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);

    forward_async!(fn insert_into<'s, 'a>(
        &self, state: &'a dyn Session, input: Arc<dyn ExecutionPlan>, op: InsertOp,
    ) -> Planned => plan_insert);

    // DataFusion passes these three only the filters that it can pick out of the statement, which
    // may be none of them, so acting on them could change every row.
    forward_async!(fn delete_from<'s, 'a>(&self, state: &'a dyn Session, filters: Vec<Expr>) -> Planned => refuse_delete);

    forward_async!(fn update<'s, 'a>(
        &self, state: &'a dyn Session, assignments: Vec<(String, Expr)>, filters: Vec<Expr>,
    ) -> Planned => refuse_update);

    forward_async!(fn truncate<'s, 'a>(&self, state: &'a dyn Session) -> Planned => refuse_truncate);
}
