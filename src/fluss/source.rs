//! One or more Fluss tables as a [`Source`].

use std::any::Any;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::FlussConnection;
use super::definition::TableName;
use super::layout::{Layout, Shape};
use super::lease::Lease;
use super::narrowing::Narrowing;
use super::reader::FlussReader;
use super::table_info::TableInfo;
use crate::error::{Error, ErrorKind, Result};
use crate::source::{
    Plan, Reader, RowCount, ScanContext, Source, Split, SplitId, StartCursor, StopCursor,
};

/// What to read: plain data, which names no cluster and no user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReadSpec {
    pub(crate) tables: Tables,
    pub(crate) shape: Shape,
    pub(crate) start: StartCursor,
    pub(crate) stop: StopCursor,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tables {
    List(Vec<TableName>),
    /// Every table whose `database.table` matches this regular expression as a whole.
    Pattern(String),
}

impl ReadSpec {
    /// The whole of one table in the given shape.
    pub(crate) fn of(table: TableName, shape: Shape) -> Self {
        let start = if shape == Shape::Current { StartCursor::Full } else { StartCursor::Earliest };
        Self { tables: Tables::List(vec![table]), shape, start, stop: StopCursor::Latest }
    }

    fn check(&self) -> Result<()> {
        match (&self.start, &self.stop) {
            (StartCursor::Full, StopCursor::Latest) => Ok(()),
            _ if self.shape == Shape::Current => Err(Error::invalid(
                "a read of the current rows takes no start or stop: those are for the log",
            )),
            (StartCursor::Latest, StopCursor::Latest) => Err(Error::invalid(
                "a read from 'latest' to 'latest' has no rows. Give stop => 'never' to follow the log, or an earlier start.",
            )),
            (StartCursor::Timestamp(start), StopCursor::Timestamp(stop)) if stop < start => {
                Err(Error::invalid("the stop lies before the start"))
            }
            _ => Ok(()),
        }
    }

    fn has_many(&self) -> bool {
        !matches!(&self.tables, Tables::List(names) if names.len() == 1)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct FlussSource {
    shared: Arc<Shared>,
    pub(super) narrowing: Narrowing,
}

#[derive(Debug)]
struct Shared {
    connection: FlussConnection,
    spec: ReadSpec,
    layout: Arc<Layout>,
    /// The table whose columns the others must have.
    first: Arc<TableInfo>,
    /// By `database.table`.
    tables: Mutex<BTreeMap<String, Arc<TableInfo>>>,
}

impl FlussSource {
    /// Looks up the tables of `spec`.
    pub(crate) async fn load(connection: &FlussConnection, mut spec: ReadSpec) -> Result<Self> {
        spec.check()?;
        let tables = find(connection, &spec.tables, &HashSet::new()).await?;
        if let Tables::List(names) = &mut spec.tables {
            *names = tables.iter().map(|table| table.name.clone()).collect();
        }
        Self::new(connection, spec, tables)
    }

    /// A source over `tables`, which have been looked up. The narrowest of them gives the columns.
    pub(crate) fn new(
        connection: &FlussConnection,
        spec: ReadSpec,
        tables: Vec<Arc<TableInfo>>,
    ) -> Result<Self> {
        spec.check()?;
        let first = tables.iter().min_by_key(|table| table.columns().len()).cloned();
        let first = first.ok_or_else(|| {
            Error::not_found(format!("no table matches {}", describe(&spec.tables)))
        })?;
        let from_rows =
            spec.start == StartCursor::Full && (first.has_primary_key() || spec.has_many());
        let layout = Arc::new(Layout::new(&first, spec.shape, from_rows, spec.has_many())?);
        // As it is between adding a column to one table and to the next.
        if let Some(wider) = tables.iter().find(|table| {
            table.columns().len() > layout.width && first.agrees_with(table.columns())
        }) {
            log::warn!("{} has columns that {} lacks, which are left out", wider.name, first.name);
        }
        let shared = Shared {
            connection: connection.clone(),
            spec,
            layout,
            first,
            tables: Mutex::default(),
        };
        let source = Self { shared: Arc::new(shared), narrowing: Narrowing::default() };
        source.adopt(tables)?;
        Ok(source)
    }

    /// This source, with its columns, over its tables as they are now.
    pub(crate) async fn reload(&self) -> Result<Self> {
        let Shared { connection, spec, layout, first, .. } = &*self.shared;
        let shared = Shared {
            connection: connection.clone(),
            spec: spec.clone(),
            layout: Arc::clone(layout),
            first: Arc::clone(first),
            tables: Mutex::default(),
        };
        let source = Self { shared: Arc::new(shared), narrowing: self.narrowing.clone() };
        let tables = find(connection, &spec.tables, &HashSet::new()).await?;
        if !spec.has_many()
            && tables.iter().any(|now| !source.fits(now) || now.primary_key != first.primary_key)
        {
            return Err(first.changed("was dropped and re-created with other columns"));
        }
        source.adopt(tables)?;
        Ok(source)
    }

    fn fits(&self, table: &TableInfo) -> bool {
        let first = &self.shared.first;
        let as_strict = first
            .schema
            .fields()
            .iter()
            .zip(table.schema.fields())
            .all(|(a, b)| a.is_nullable() || !b.is_nullable());
        table.columns().len() >= first.columns().len()
            && first.agrees_with(table.columns())
            && as_strict
    }

    fn adopt(&self, tables: Vec<Arc<TableInfo>>) -> Result<()> {
        if let Some(other) = tables.iter().find(|table| !self.fits(table)) {
            return Err(mismatch(other, &self.shared.first));
        }
        self.shared
            .tables
            .lock()
            .extend(tables.into_iter().map(|table| (table.name.to_string(), table)));
        Ok(())
    }

    pub(crate) fn narrowed(self, narrowing: Narrowing) -> Self {
        Self { narrowing, ..self }
    }

    pub(crate) fn connection(&self) -> &FlussConnection {
        &self.shared.connection
    }

    pub(crate) fn spec(&self) -> &ReadSpec {
        &self.shared.spec
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.shared.layout
    }

    /// The table whose columns this source has.
    pub(crate) fn first_table(&self) -> &Arc<TableInfo> {
        &self.shared.first
    }

    /// The table, if this source reads just one.
    pub(crate) fn only_table(&self) -> Option<Arc<TableInfo>> {
        self.tables().pop().filter(|_| !self.spec().has_many())
    }

    pub(crate) fn tables(&self) -> Vec<Arc<TableInfo>> {
        self.shared.tables.lock().values().cloned().collect()
    }

    /// The table that a split belongs to.
    pub(super) async fn table_of(&self, id: &SplitId) -> Result<Arc<TableInfo>> {
        let known = self.shared.tables.lock().get(&id.table).cloned();
        let table = match known {
            Some(table) => table,
            None => {
                let table = self.connection().table(&TableName::parse(&id.table, "")?).await?;
                self.adopt(vec![Arc::clone(&table)])?;
                table
            }
        };
        match (table.id, table.created) == (id.table_id, id.created) {
            true => Ok(table),
            false => Err(table.changed("was dropped and re-created")),
        }
    }

    /// The splits of the source's tables that are not among `known`, each from its beginning.
    async fn new_splits(&self, known: &[SplitId]) -> Result<Vec<Split>> {
        // A bucket that appears later holds nothing from before the read began.
        let start = match &self.spec().start {
            start @ (StartCursor::Full | StartCursor::Timestamp(_)) => start.clone(),
            _ => StartCursor::Earliest,
        };
        let known: HashSet<_> = known.iter().collect();
        let mut splits = Vec::new();
        for table in self.tables() {
            let found = async {
                let mut ids = self.ids(&table).await?.wanted;
                ids.retain(|id| !known.contains(id));
                if ids.is_empty() { Ok(Vec::new()) } else { self.splits(&table, ids, &start).await }
            };
            match found.await {
                Ok(found) => splits.extend(found),
                // It went as it came, or its readers will report it.
                Err(e)
                    if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::TableChanged)
                        && self.is_growing(&table).await => {}
                Err(e) => return Err(e),
            }
        }
        Ok(splits)
    }

    /// Whether a stream should go on though something of `table` has vanished. A table that
    /// matched a pattern is forgotten when it is gone, so that its successor is found.
    async fn is_growing(&self, table: &TableInfo) -> bool {
        let exists = self.connection().confirm(table, &[]).await.is_ok();
        let by_pattern = matches!(self.spec().tables, Tables::Pattern(_));
        if !exists && by_pattern {
            self.shared.tables.lock().remove(&table.name.to_string());
        }
        exists || by_pattern
    }

    fn plan_of(&self, splits: Vec<Split>, rows: RowCount) -> Plan {
        let guard = Lease::take(self.connection(), &splits)
            .map(|lease| Arc::new(lease) as Arc<dyn Any + Send + Sync>);
        Plan { splits, rows, guard }
    }
}

#[async_trait]
impl Source for FlussSource {
    fn name(&self) -> String {
        let suffix = match self.spec().shape {
            Shape::Current => "",
            Shape::Log { .. } => "$log",
            Shape::Changelog => "$changelog",
            Shape::Binlog => "$binlog",
        };
        format!("{}{suffix}", describe(&self.spec().tables))
    }

    fn node_name(&self) -> &'static str {
        "FlussScanExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.layout().schema)
    }

    async fn plan(&self) -> Result<Plan> {
        let ReadSpec { start, stop, .. } = self.spec();
        let (mut splits, mut pruned, mut rows) = (Vec::new(), Vec::new(), RowCount::Exact(0));
        for table in self.tables() {
            let ids = self.ids(&table).await?;
            let planned = self.splits(&table, ids.wanted, start).await?;
            rows = rows.plus(self.count(&table, &planned).await);
            splits.extend(planned);
            pruned.extend(ids.pruned);
        }
        let start = if let StartCursor::Offsets(offsets) = start { Some(offsets) } else { None };
        let stop = if let StopCursor::Offsets(offsets) = stop { Some(offsets) } else { None };
        for offsets in start.into_iter().chain(stop) {
            offsets.check(
                &splits.iter().map(|split| &split.id).chain(&pruned).cloned().collect::<Vec<_>>(),
            )?;
        }
        let is_stream = self.spec().stop == StopCursor::Never;
        Ok(self.plan_of(splits, if is_stream { RowCount::Unknown } else { rows }))
    }

    async fn resume(&self, mut splits: Vec<Split>) -> Result<Plan> {
        let mut live = HashSet::new();
        for table in self.tables() {
            live.extend(self.ids(&table).await?.wanted);
        }
        for Split { id, .. } in &splits {
            let known = self.shared.tables.lock().get(&id.table).cloned();
            match known {
                Some(table) if (table.id, table.created) != (id.table_id, id.created) => {
                    let message = format!(
                        "the checkpoint is of an earlier table {}, which was dropped and re-created",
                        id.table
                    );
                    return Err(Error::new(ErrorKind::TableChanged, message));
                }
                None if matches!(self.spec().tables, Tables::List(_)) => {
                    return Err(Error::invalid(format!(
                        "the checkpoint is of {}, which this read does not include",
                        id.table
                    )));
                }
                _ if !live.contains(id) => log::warn!("{id} has been dropped since the checkpoint"),
                _ => {}
            }
        }
        splits.retain(|split| live.contains(&split.id));
        // A bounded read keeps the ends that it pinned. Any other takes the stop that it has now.
        let is_stream = self.spec().stop == StopCursor::Never;
        let was_stream = splits.iter().any(|split| split.end == crate::source::End::Never);
        if is_stream || was_stream {
            for table in self.tables() {
                let mut own: Vec<_> =
                    splits.iter_mut().filter(|split| split.id.table_id == table.id).collect();
                let fresh = self
                    .splits(
                        &table,
                        own.iter().map(|split| split.id.clone()).collect(),
                        &StartCursor::Earliest,
                    )
                    .await?;
                own.iter_mut().zip(fresh).for_each(|(split, fresh)| split.end = fresh.end);
            }
            let known: Vec<_> = splits.iter().map(|split| split.id.clone()).collect();
            splits.extend(self.new_splits(&known).await?);
        }
        Ok(self.plan_of(splits, RowCount::Unknown))
    }

    fn is_unbounded(&self) -> bool {
        self.spec().stop == StopCursor::Never
    }

    fn discovery_interval(&self) -> Option<Duration> {
        let grows = matches!(self.spec().tables, Tables::Pattern(_))
            || self.tables().iter().any(|table| table.is_partitioned());
        (grows && self.is_unbounded()).then(|| self.connection().options().discovery_interval)
    }

    async fn discover(&self, known: &[SplitId]) -> Result<Vec<Split>> {
        if let pattern @ Tables::Pattern(_) = &self.spec().tables {
            for table in self.tables() {
                self.is_growing(&table).await;
            }
            let have = self.tables().iter().map(|table| table.name.clone()).collect();
            self.adopt(find(self.connection(), pattern, &have).await?)?;
        }
        self.new_splits(known).await
    }

    fn open(&self, plan: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(FlussReader::new(self.clone(), plan, scan)))
    }
}

fn describe(tables: &Tables) -> String {
    match tables {
        Tables::List(names) => names.iter().map(TableName::to_string).collect::<Vec<_>>().join("+"),
        Tables::Pattern(pattern) => format!("/{pattern}/"),
    }
}

fn mismatch(table: &TableInfo, first: &TableInfo) -> Error {
    Error::invalid(format!(
        "{} and {} cannot be read together: their columns differ",
        table.name, first.name
    ))
}

/// The tables that `tables` means now, each once, but for those in `except`.
async fn find(
    connection: &FlussConnection,
    tables: &Tables,
    except: &HashSet<TableName>,
) -> Result<Vec<Arc<TableInfo>>> {
    let mut found = BTreeMap::new();
    match tables {
        Tables::List(names) => {
            for name in names {
                let table = connection.find_table(name).await?;
                found.insert(table.name.clone(), table);
            }
        }
        Tables::Pattern(pattern) => {
            let regex = regex::Regex::new(pattern)
                .and_then(|_| regex::Regex::new(&format!("^(?:{pattern})$")));
            let regex = regex.map_err(|e| {
                Error::invalid(format!("'{pattern}' is not a regular expression: {e}"))
            })?;
            // Whatever is dropped while it is listed simply does not match.
            let gone = |e: &Error| e.kind() == ErrorKind::NotFound;
            for database in connection.databases().await? {
                let names = connection
                    .tables(&database)
                    .await
                    .or_else(|e| if gone(&e) { Ok(Vec::new()) } else { Err(e) })?;
                let names = names.into_iter().map(|table| TableName::new(&database, table));
                for name in
                    names.filter(|name| regex.is_match(&name.to_string()) && !except.contains(name))
                {
                    match connection.table(&name).await {
                        Ok(table) => drop(found.insert(name, table)),
                        Err(e) if gone(&e) => {}
                        Err(e) => return Err(e),
                    }
                }
            }
        }
    }
    Ok(found.into_values().collect())
}
