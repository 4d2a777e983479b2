//! The catalog and its schemas. They remember nothing of the cluster: every look-up asks it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::{CatalogProvider, MemTable, SchemaProvider, TableProvider};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::TableType;
use fluss_client::FlussConnection;
use fluss_client::format::TableName;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::{forward_async, runtime};
use futures::future::{self, BoxFuture};
use parking_lot::RwLock;

use super::connector::function_name;
use super::{ahead, relations, system};
use crate::connectors;

/// The name under which [`install`](crate::install) registers a cluster.
pub const CATALOG: &str = "fluss";

type Found = DataFusionResult<Option<Arc<dyn TableProvider>>>;

/// Views and external tables, by database and name.
type Local = Arc<RwLock<HashMap<String, BTreeMap<String, Arc<dyn TableProvider>>>>>;

tokio::task_local! {
    static CALLS: Vec<String>;
    static DRESS: Dress;
}

/// Gives the table that a statement sees in the place of one that the catalog has found.
pub type Dress =
    Arc<dyn Fn(Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> + Send + Sync>;

/// Runs `planning` for a statement that sees each table through `dress`.
pub fn with_dress<F: Future>(dress: Dress, planning: F) -> impl Future<Output = F::Output> {
    DRESS.scope(dress, planning)
}

/// Runs `planning` for a statement in which the names `calls` mean only table functions.
/// DataFusion asks the catalog for those as well, and they are not worth a request.
pub fn with_calls<F: Future>(calls: Vec<String>, planning: F) -> impl Future<Output = F::Output> {
    CALLS.scope(calls, planning)
}

/// A Fluss cluster as a DataFusion catalog, whose schemas are its databases.
///
/// It is live: a table is found as soon as it exists. Beside each table `t` stand `t$log`,
/// `t$changelog`, `t$binlog`, `t$buckets`, `t$partitions`, `t$snapshots`, `t$options`, `t$lake` and
/// `t$lake$snapshots`. Views and external tables are kept in memory, and dropping one touches nothing in Fluss.
/// System tables such as `sys.buckets` describe the whole cluster, and are in no listing.
#[derive(Debug)]
pub struct FlussCatalog {
    connection: FlussConnection,
    local: Local,
}

impl FlussCatalog {
    /// A catalog of the cluster behind `connection`.
    pub fn new(connection: FlussConnection) -> Self {
        Self { connection, local: Local::default() }
    }
}

/// DataFusion's listings cannot fail, so the most that can be done is to warn.
fn listed(names: Result<Vec<String>>, local: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names = names.unwrap_or_else(|error| {
        if error.kind() != ErrorKind::NotFound {
            log::warn!("cannot list what Fluss holds: {error}");
        }
        Vec::new()
    });
    names.extend(local);
    names.sort();
    names.dedup();
    names
}

impl CatalogProvider for FlussCatalog {
    fn schema_names(&self) -> Vec<String> {
        let connection = self.connection.clone();
        let names = runtime::block_on(async move { connection.client().databases().await });
        listed(
            names,
            self.local
                .read()
                .iter()
                .filter(|(_, tables)| !tables.is_empty())
                .map(|(name, _)| name.clone()),
        )
    }

    /// Answers for any name. A missing database is reported when a table is looked up in it, because
    /// that call can return an error.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(Database {
            connection: self.connection.clone(),
            name: name.to_owned(),
            local: Arc::clone(&self.local),
        }))
    }
}

#[derive(Debug)]
struct Database {
    connection: FlussConnection,
    name: String,
    local: Local,
}

impl Database {
    fn local(&self, name: &str) -> Option<Arc<dyn TableProvider>> {
        self.local.read().get(&self.name)?.get(name).cloned()
    }

    /// The table of the cluster that a name in this catalog can mean.
    fn in_fluss(&self, database: &str, name: &str) -> Option<TableName> {
        let table = TableName::new(database, name.split_once('$').map_or(name, |it| it.0));
        let is_local = self.local.read().get(database).is_some_and(|all| all.contains_key(name));
        // DataFusion asks for the names of files and of table functions too.
        let is_called =
            CALLS.try_with(|calls| calls.iter().any(|call| call == name)).unwrap_or(false);
        (table.is_valid() && !is_local && !is_called).then_some(table)
    }

    fn find<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Found> {
        Box::pin(async move {
            if let Some(local) = self.local(name) {
                return Ok(Some(local));
            }
            if let Some(system) = system::find(&self.connection, &self.name, name).await? {
                return Ok(Some(system));
            }
            let Some(table) = self.in_fluss(&self.name, name) else { return Ok(None) };
            let relation = name.split_once('$').map(|(_, relation)| relation);
            let in_fluss = |database: &str, name: &str| {
                let is_built_in = ["information_schema", "sys"].contains(&database);
                self.in_fluss(database, name).filter(|_| !is_built_in)
            };
            match ahead::find(&self.connection, &table, name, in_fluss).await {
                Ok(table) => {
                    let table = relations::relation(&self.connection, table, relation).await?;
                    let dressed = DRESS.try_with(|dress| dress(Arc::clone(&table)));
                    Ok(Some(dressed.unwrap_or(Ok(table))?))
                }
                Err(e) if e.kind() == ErrorKind::NotFound => Ok(None),
                // The name may be that of a call, which must work without a cluster.
                Err(_) if is_function(name) && CALLS.try_with(|_| ()).is_err() => Ok(None),
                Err(e) => Err(e.into()),
            }
        })
    }

    /// DataFusion asks only about names that were just listed, so this needs no request.
    fn type_of(&self, name: &str) -> BoxFuture<'static, DataFusionResult<Option<TableType>>> {
        Box::pin(future::ok(Some(
            self.local(name).map_or(TableType::Base, |local| local.table_type()),
        )))
    }

    /// False also if the cluster cannot be asked, so that files and views work without one.
    fn is_in_fluss(&self, name: &str) -> bool {
        let (connection, table) = (self.connection.clone(), TableName::new(&self.name, name));
        table.is_valid()
            && runtime::block_on(async move { connection.client().table(&table).await }).is_ok()
    }
}

/// Whether a table function that we know has this name. A table can have it too.
fn is_function(name: &str) -> bool {
    const FUNCTIONS: [&str; 7] = [
        "range",
        "fluss_scan",
        "generate_series",
        "parquet_metadata",
        "metadata_cache",
        "statistics_cache",
        "list_files_cache",
    ];
    FUNCTIONS.contains(&name) || connectors::NAMES.iter().any(|known| function_name(known) == name)
}

impl SchemaProvider for Database {
    fn table_names(&self) -> Vec<String> {
        let (connection, database) = (self.connection.clone(), self.name.clone());
        let names = runtime::block_on(async move { connection.client().tables(&database).await });
        listed(
            names,
            self.local.read().get(&self.name).into_iter().flat_map(BTreeMap::keys).cloned(),
        )
    }

    forward_async!(fn table<'s, 'a>(&self, name: &'a str) -> Found => find);

    forward_async!(fn table_type<'s, 'a>(&self, name: &'a str) -> DataFusionResult<Option<TableType>> => type_of);

    fn table_exist(&self, name: &str) -> bool {
        self.local(name).is_some() || self.is_in_fluss(name)
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        let full = format!("{}.{name}", self.name);
        if table.is::<MemTable>() {
            let message = format!(
                "{full} would be a table in memory, not in Fluss. Create it through a FlussSession, or in another catalog."
            );
            return Err(Error::unsupported(message).into());
        }
        if name.contains('$') || self.is_in_fluss(&name) {
            return Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("the name {full} belongs to a Fluss table. Choose another."),
            )
            .into());
        }
        Ok(self.local.write().entry(self.name.clone()).or_default().insert(name, table))
    }

    /// Never drops a Fluss table: `CREATE OR REPLACE` calls this first.
    fn deregister_table(&self, name: &str) -> DataFusionResult<Option<Arc<dyn TableProvider>>> {
        Ok(self.local.write().get_mut(&self.name).and_then(|tables| tables.remove(name)))
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::Schema;
    use datafusion::catalog::empty::EmptyTable;

    use super::*;
    use crate::testing::connection;

    fn database() -> Arc<dyn SchemaProvider> {
        FlussCatalog::new(connection()).schema("db").unwrap()
    }

    #[tokio::test]
    async fn names_of_files_and_functions_need_no_cluster() {
        for name in ["orders.csv", "s3://bucket/key", "fluss_scan", "pulsar_scan", "range"] {
            assert!(database().table(name).await.unwrap().is_none(), "{name}");
        }
    }

    #[tokio::test]
    async fn name_of_a_function_means_a_table_unless_it_is_called() {
        let (database, calls) = (database(), || vec!["range".to_owned()]);
        assert!(with_calls(calls(), database.table("range")).await.unwrap().is_none());
        assert!(with_calls(calls(), database.table("metadata_cache")).await.is_err());
    }

    #[tokio::test]
    async fn unreachable_cluster_is_an_error_and_not_a_missing_table() {
        let error = database().table("orders").await.unwrap_err();
        assert_eq!(Error::from(error).kind(), ErrorKind::Unavailable);
    }

    #[tokio::test]
    async fn own_table_is_kept_in_memory_until_it_is_deregistered() {
        let (database, schema) = (database(), Arc::new(Schema::empty()));
        let own = || Arc::new(EmptyTable::new(Arc::clone(&schema)));
        database.register_table("mine".to_owned(), own()).unwrap();
        assert!(database.table("mine").await.unwrap().unwrap().is::<EmptyTable>());
        assert!(database.deregister_table("mine").unwrap().is_some());
        assert!(database.deregister_table("mine").unwrap().is_none());

        let refusal = |name: &str, table| {
            database.register_table(name.to_owned(), table).unwrap_err().to_string()
        };
        assert!(refusal("t$log", own()).contains("belongs to a Fluss table"));
        let rows = Arc::new(MemTable::try_new(Arc::clone(&schema), vec![Vec::new()]).unwrap());
        assert!(refusal("t", rows).contains("table in memory"));
    }
}
