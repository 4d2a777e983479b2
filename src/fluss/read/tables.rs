//! The tables of one read as they were looked up, and the columns that they share.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::SplitId;
use parking_lot::Mutex;

use super::cursor::StartCursor;
use super::layout::{Layout, Shape};
use super::narrowing::Narrowing;
use super::spec::{ReadSpec, Tables};
use crate::connection::FlussConnection;
use crate::format::TableName;
use crate::meta::{Client, TableInfo};

/// A read of one or more tables that have been looked up.
#[derive(Debug, Clone)]
pub struct FlussSource {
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
    /// The tables that `tables` means at present, whatever their columns, other than `known`.
    pub async fn names(
        connection: &FlussConnection,
        tables: &Tables,
        known: &HashSet<TableName>,
    ) -> Result<Vec<TableName>> {
        let found = find(connection.client(), tables, known).await?;
        Ok(found.iter().map(|table| table.name.clone()).collect())
    }

    /// Looks up the tables of `spec`.
    pub async fn load(connection: &FlussConnection, mut spec: ReadSpec) -> Result<Self> {
        spec.check()?;
        let tables = find(connection.client(), &spec.tables, &HashSet::new()).await?;
        if let Tables::List(names) = &mut spec.tables {
            *names = tables.iter().map(|table| table.name.clone()).collect();
        }
        Self::new(connection, spec, tables)
    }

    /// A source over `tables`, which have been looked up. The narrowest of them gives the columns.
    pub fn new(
        connection: &FlussConnection,
        spec: ReadSpec,
        tables: Vec<Arc<TableInfo>>,
    ) -> Result<Self> {
        spec.check()?;
        let first = tables.iter().min_by_key(|table| table.columns().len()).cloned();
        let first =
            first.ok_or_else(|| Error::not_found(format!("no table matches {}", spec.tables)))?;
        let from_rows = spec.start == StartCursor::Full
            && (first.has_primary_key() || first.has_lake() || spec.has_many());
        let layout = Arc::new(Layout::new(&first, spec.shape, from_rows, spec.has_many())?);
        // This happens while a column is being added to the tables one after the other.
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

    /// A source with this one's columns.
    fn alike(&self, spec: ReadSpec, tables: BTreeMap<String, Arc<TableInfo>>) -> Self {
        let Shared { connection, layout, first, .. } = &*self.shared;
        let shared = Shared {
            connection: connection.clone(),
            spec,
            layout: Arc::clone(layout),
            first: Arc::clone(first),
            tables: Mutex::new(tables),
        };
        Self { shared: Arc::new(shared), narrowing: self.narrowing.clone() }
    }

    /// This source of current rows as it was after every commit before `millis`.
    pub fn at(&self, millis: i64) -> Self {
        let spec = ReadSpec { shape: Shape::Past { millis }, ..self.spec().clone() };
        self.alike(spec, self.shared.tables.lock().clone())
    }

    /// This source, with its columns, over its tables as they are now.
    pub async fn reload(&self) -> Result<Self> {
        let Shared { connection, spec, first, .. } = &*self.shared;
        let source = self.alike(spec.clone(), BTreeMap::new());
        let tables = find(connection.client(), &spec.tables, &HashSet::new()).await?;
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

    pub fn narrowed(self, narrowing: Narrowing) -> Self {
        Self { narrowing, ..self }
    }

    pub fn connection(&self) -> &FlussConnection {
        &self.shared.connection
    }

    pub fn client(&self) -> &Client {
        self.shared.connection.client()
    }

    pub fn spec(&self) -> &ReadSpec {
        &self.shared.spec
    }

    pub fn layout(&self) -> &Layout {
        &self.shared.layout
    }

    /// The table whose columns this source has.
    pub fn first_table(&self) -> &Arc<TableInfo> {
        &self.shared.first
    }

    /// The table, if this source reads just one.
    pub fn only_table(&self) -> Option<Arc<TableInfo>> {
        self.tables().pop().filter(|_| !self.spec().has_many())
    }

    pub fn tables(&self) -> Vec<Arc<TableInfo>> {
        self.shared.tables.lock().values().cloned().collect()
    }

    /// The table that a split belongs to.
    pub(super) async fn table_of(&self, id: &SplitId) -> Result<Arc<TableInfo>> {
        let table = match self.known(&id.table) {
            Some(table) => table,
            None => {
                let table = self.client().table(&TableName::parse(&id.table, "")?).await?;
                self.adopt(vec![Arc::clone(&table)])?;
                table
            }
        };
        match (table.id, table.created) == (id.table_id, id.created) {
            true => Ok(table),
            false => Err(table.changed("was dropped and re-created")),
        }
    }

    /// The table called `database.table`, if it has been looked up.
    pub(super) fn known(&self, name: &str) -> Option<Arc<TableInfo>> {
        self.shared.tables.lock().get(name).cloned()
    }

    pub(super) fn forget(&self, table: &TableInfo) {
        self.shared.tables.lock().remove(&table.name.to_string());
    }

    /// Takes on the tables that have come to match the read's pattern.
    pub(super) async fn adopt_new(&self) -> Result<()> {
        let have = self.tables().iter().map(|table| table.name.clone()).collect();
        self.adopt(find(self.client(), &self.spec().tables, &have).await?)
    }
}

fn mismatch(table: &TableInfo, first: &TableInfo) -> Error {
    Error::invalid(format!(
        "{} and {} cannot be read together: their columns differ",
        table.name, first.name
    ))
}

/// The tables that `tables` means now, each once, leaving out the tables in `except`.
async fn find(
    client: &Client,
    tables: &Tables,
    except: &HashSet<TableName>,
) -> Result<Vec<Arc<TableInfo>>> {
    let mut found = BTreeMap::new();
    match tables {
        Tables::List(names) => {
            for name in names {
                let table = client.find_table(name).await?;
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
            for database in client.databases().await? {
                let names = client
                    .tables(&database)
                    .await
                    .or_else(|e| if gone(&e) { Ok(Vec::new()) } else { Err(e) })?;
                let names = names.into_iter().map(|table| TableName::new(&database, table));
                for name in
                    names.filter(|name| regex.is_match(&name.to_string()) && !except.contains(name))
                {
                    match client.table(&name).await {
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
