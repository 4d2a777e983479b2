//! The table provider, and its builder.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraint, Constraints, ScalarValue};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::changes::ChangeStream;
use super::{pushdown, target};
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::exec::{LookupExec, ScanExec};
use crate::fluss::{
    FlussConnection, FlussSource, Lookups, Operation, ReadSpec, Shape, TableInfo, TableName, Tables,
};
use crate::options::{either, parse_bool};
use crate::source::{Source, StartCursor, StopCursor};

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
/// # use datafusion_fluss::{FlussConnection, FlussTable, StartCursor, StopCursor};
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
    used: AtomicBool,
}

/// Says what a [`FlussTable`] reads. By default that is the log, from its earliest offset to its
/// latest, with `__row_kind` after the table's columns.
#[derive(Debug, Clone)]
#[must_use]
pub struct FlussTableBuilder {
    connection: FlussConnection,
    names: Vec<String>,
    pattern: Option<String>,
    start: Option<StartCursor>,
    stop: StopCursor,
    metadata: bool,
    current_rows: bool,
}

impl FlussTableBuilder {
    pub(crate) fn new(connection: &FlussConnection) -> Self {
        Self {
            connection: connection.clone(),
            names: Vec::new(),
            pattern: None,
            start: None,
            stop: StopCursor::Latest,
            metadata: false,
            current_rows: false,
        }
    }

    /// Reads one more table, which must have the same columns.
    pub fn and_table(mut self, table: &str) -> Self {
        self.names.push(table.to_owned());
        self
    }

    /// Where in the log to start.
    pub fn start(self, start: StartCursor) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Where in the log to stop.
    pub fn stop(self, stop: StopCursor) -> Self {
        Self { stop, ..self }
    }

    /// Adds the columns `__bucket`, `__offset` and `__timestamp`, and for several tables `__table`.
    pub fn metadata(self, metadata: bool) -> Self {
        Self { metadata, ..self }
    }

    /// Reads what the table holds now, in its own columns, instead of its log.
    pub fn current_rows(self, current_rows: bool) -> Self {
        Self { current_rows, ..self }
    }

    /// Looks the tables up, and fixes the columns.
    pub async fn build(self) -> Result<FlussTable> {
        let connection = self.connection.clone();
        Ok(FlussTable::new(FlussSource::load(&connection, self.spec("fluss")?).await?))
    }

    /// Applies one of the options that SQL and job files spell as text.
    pub(crate) fn set(self, option: &str, value: &str) -> Result<Self> {
        Ok(match option {
            "start" | "start_mode" => self.start(value.parse()?),
            "stop" => self.stop(value.parse()?),
            "metadata" => self.metadata(parse_bool(value)?),
            "read" => self.current_rows(either(value, "log", "current")?),
            "pattern" => Self { pattern: Some(value.to_owned()), ..self },
            _ => return Err(Error::invalid("it is not an option of a read")),
        })
    }

    pub(crate) fn spec(self, default_database: &str) -> Result<ReadSpec> {
        let tables = match self.pattern {
            Some(_) if !self.names.is_empty() => {
                return Err(Error::invalid("give either tables or a pattern, not both"));
            }
            Some(pattern) => Tables::Pattern(pattern),
            None => Tables::List(
                self.names
                    .iter()
                    .map(|name| TableName::parse(name, default_database))
                    .collect::<Result<_>>()?,
            ),
        };
        let (shape, start) = match (self.current_rows, self.metadata) {
            (true, true) => {
                return Err(Error::invalid(
                    "current rows have no metadata columns: those are for the log",
                ));
            }
            (true, false) => (Shape::Current, StartCursor::Full),
            (false, metadata) => (Shape::Log { metadata }, StartCursor::Earliest),
        };
        Ok(ReadSpec { tables, shape, start: self.start.unwrap_or(start), stop: self.stop })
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
        FlussTableBuilder::new(connection).and_table(table)
    }

    /// Reads every table whose `database.table` matches the regular expression as a whole. They
    /// must have the same columns. A stream takes on new ones as they appear.
    pub fn matching(connection: &FlussConnection, pattern: &str) -> FlussTableBuilder {
        FlussTableBuilder {
            pattern: Some(pattern.to_owned()),
            ..FlussTableBuilder::new(connection)
        }
    }

    pub(crate) fn new(source: FlussSource) -> Self {
        // In a log, and across tables, keys repeat.
        let unique = source
            .only_table()
            .filter(|table| table.has_primary_key() && source.spec().shape == Shape::Current);
        let constraints = Constraints::new_unverified(
            unique.iter().map(|table| Constraint::PrimaryKey(table.primary_key.clone())).collect(),
        );
        Self {
            source,
            constraints,
            omitted: target::omitted(),
            made: Instant::now(),
            used: AtomicBool::new(false),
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
        ChangeStream::open(Arc::new(self.live().await?), checkpoint, None).await
    }

    /// Another provider of the same, whose metadata is as old as this one's.
    pub(super) fn duplicate(&self) -> Self {
        Self { made: self.made, ..Self::new(self.source.clone()) }
    }

    #[cfg(feature = "ballista")]
    pub(crate) fn source(&self) -> &FlussSource {
        &self.source
    }

    /// The source over its tables as they are now. A provider that the catalog has just made for
    /// one statement is spared a second look.
    pub(crate) async fn live(&self) -> Result<FlussSource> {
        match !self.used.swap(true, Ordering::Relaxed) && self.made.elapsed() < FRESH {
            true => Ok(self.source.clone()),
            false => self.source.reload().await,
        }
    }

    /// Whether its metadata was read after `instant`.
    pub(crate) fn made_since(&self, instant: Instant) -> bool {
        self.made >= instant
    }

    /// The lookup that gives exactly the `columns` (or all) of the rows that have each value of
    /// `key`, by the metadata as it was read.
    pub(crate) fn point(
        &self,
        key: &[(&str, &ScalarValue)],
        columns: Option<&[String]>,
    ) -> Option<LookupExec> {
        let table = self.writable().ok().filter(|table| !table.may_have_partitions_in_lake())?;
        let index = |name: &str| table.schema.index_of(name).ok();
        let known = key.iter().map(|(name, _)| index(name)).collect::<Option<Vec<_>>>()?;
        let lookups = Lookups::new(self.source.connection(), &table, |c| known.contains(&c))?;
        let value = |&column: &usize| {
            let (_, value) = key[known.iter().position(|known| *known == column)?];
            pushdown::exactly(value, table.schema.field(column).data_type())
        };
        let values = lookups.columns().iter().map(value).collect::<Option<Vec<_>>>()?;
        let projection = match columns {
            Some(names) => names.iter().map(|name| index(name)).collect::<Option<Vec<_>>>()?,
            None => (0..table.columns().len()).collect(),
        };
        let repeats = (1..projection.len()).any(|at| projection[..at].contains(&projection[at]));
        (values.len() == key.len() && !repeats)
            .then(|| LookupExec::new(lookups, values, projection).ok())?
    }

    /// The table that statements which write to this provider change.
    pub(super) fn writable(&self) -> Result<Arc<TableInfo>> {
        self.source.only_table().filter(|_| self.source.spec().shape == Shape::Current).ok_or_else(
            || {
                Error::invalid(format!(
                    "{} is read-only. Write to the table itself, or to its current rows.",
                    self.source.name()
                ))
            },
        )
    }

    fn needs_planner(&self, statement: &str) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        Operation::Delete.check(&*self.writable()?)?;
        Err(target::needs_planner(statement).into())
    }
}

#[async_trait]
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

    /// Filters narrow what is read here. The scan node takes over applying them later, once joins
    /// have been ordered by their selectivity.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let source = self.live().await?;
        let mut narrowing = pushdown::narrowing(state, &source, filters);
        narrowing.count_only = filters.is_empty() && projection.is_some_and(Vec::is_empty);

        if let Some(table) = source.only_table().filter(|_| source.spec().shape == Shape::Current)
            && let Some(lookups) = Lookups::new(source.connection(), &table, |column| {
                narrowing.values.contains_key(&column)
            })
            && let Some(keys) = narrowing.combinations(&lookups.columns())
        {
            let projection =
                projection.cloned().unwrap_or_else(|| (0..source.layout().width).collect());
            source.narrowed(narrowing).check_partitions(&table).await?;
            return Ok(Arc::new(LookupExec::new(lookups, keys, projection)?));
        }
        let source = Arc::new(source.narrowed(narrowing));
        let plan = source.plan().await?;
        Ok(Arc::new(ScanExec::new(
            source,
            plan,
            projection,
            limit,
            state.config().target_partitions(),
        )?))
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        op: InsertOp,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let columns =
            (0..self.writable()?.columns().len().min(self.source.layout().width)).collect();
        Ok(target::write(self, Operation::Put(columns), input, op).await?)
    }

    // DataFusion passes these only the filters that it can pick out of the statement, which may
    // be none of them, so acting on them could change every row.

    async fn delete_from(
        &self,
        _: &dyn Session,
        _: Vec<Expr>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        self.needs_planner("DELETE")
    }

    async fn update(
        &self,
        _: &dyn Session,
        _: Vec<(String, Expr)>,
        _: Vec<Expr>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        self.needs_planner("UPDATE")
    }

    async fn truncate(&self, _: &dyn Session) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        self.needs_planner("TRUNCATE")
    }
}
