//! Finding the database or table that a name means, and explaining a name that means none.

use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::execution::SessionState;
use fluss_client::format::TableName;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_provider::no_system_table;

use crate::engine::Engine;
use crate::table_spec::{TableSpec, position};

pub(crate) fn resolve(state: &SessionState, table: TableReference) -> ResolvedTableReference {
    let defaults = &state.config_options().catalog;
    table.resolve(&defaults.default_catalog, &defaults.default_schema)
}

/// The table behind a `$` relation: `orders` for `orders$log`.
pub(crate) fn without_suffix(table: &str) -> &str {
    table.split_once('$').map_or(table, |(table, _)| table)
}

/// Finds `name` in `known`. Without an exact match, a single match in another case will do.
pub(crate) fn choose(what: &str, name: &str, mut known: Vec<String>) -> Result<String> {
    match position(name, known.iter()) {
        Ok(index) => Ok(known.swap_remove(index)),
        Err(_) => {
            let hint = did_you_mean(name, known.iter().map(String::as_str));
            Err(Error::not_found(format!("{what} {name} does not exist.{hint}")))
        }
    }
}

impl Engine {
    pub(crate) fn reference(&self, name: &TableName) -> TableReference {
        TableReference::full(
            self.cluster.catalog.as_str(),
            name.database.as_str(),
            name.table.as_str(),
        )
    }

    /// What the table `name` was made from, if it is a temporary one.
    pub(crate) async fn temporary_spec(&self, name: &TableReference) -> Option<TableSpec> {
        if self.temporaries.lock().is_empty() {
            return None;
        }
        let table = Arc::downgrade(&self.context.table_provider(name.clone()).await.ok()?);
        let temporaries = self.temporaries.lock();
        temporaries.iter().find(|(known, _)| known.ptr_eq(&table)).map(|(_, spec)| spec.clone())
    }

    /// The spelling of the database that `name` means.
    pub(crate) async fn find_database(&self, name: &str) -> Result<String> {
        choose("database", name, self.client().databases().await?)
    }

    /// Says whether the table or its database is missing, and suggests a name.
    pub(crate) async fn why_missing(&self, table: &ResolvedTableReference) -> Option<Error> {
        if table.table.contains(['.', '/', ':']) {
            return Some(Error::not_found(format!(
                "'{}' is neither a table nor a file of a known format. Quote a table's database and name apart; \
                 for a file whose extension does not tell its format, use CREATE EXTERNAL TABLE.",
                table.table
            )));
        }
        let engine = match self.at(&table.catalog) {
            Ok(engine) => Some(engine).filter(|_| &*table.schema != "information_schema")?,
            Err(error) => return self.context.catalog(&table.catalog).is_none().then_some(error),
        };
        let name = TableName::new(&*table.schema, without_suffix(&table.table));
        let missing = engine.client().find_table(&name).await.err()?;
        no_system_table(&engine.cluster.connection, &name.database, &table.table)
            .await
            .or(Some(missing))
    }
}
