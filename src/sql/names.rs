//! Finding the database or table that a name means, and explaining a name that means none.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use fluss_client::format::TableName;
use fluss_core::error::{Error, ErrorKind, Result, did_you_mean, nearest};
use fluss_provider::no_system_table;
use futures::{StreamExt, stream};

use crate::command::Name;
use crate::engine::Engine;
use crate::table_spec::{TableSpec, position};

/// Each database that is searched for a mistyped table costs a request.
const MOST_DATABASES: usize = 500;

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

    /// The table, view or relation that `name` means, and a reference that finds it again.
    pub(crate) async fn provider(
        &self,
        state: &SessionState,
        name: &Name,
    ) -> Result<(TableReference, Arc<dyn TableProvider>)> {
        let exact = TableReference::full(&*name.catalog, &*name.exact.database, &*name.exact.table);
        for reference in [exact.clone(), name.folded.clone()] {
            match self.context.table_provider(reference.clone()).await {
                Ok(table) => return Ok((reference, table)),
                Err(DataFusionError::Plan(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let missing = self.why_missing(&resolve(state, exact)).await;
        Err(missing
            .unwrap_or_else(|| Error::not_found(format!("table {} does not exist.", name.exact))))
    }

    /// A view or a table that `name` may be a mistake for, also in another database.
    async fn elsewhere(&self, name: &TableName, has_hint: bool) -> Option<String> {
        let databases = self.client().databases().await.ok()?;
        let list = |database: String| async move {
            let tables = self.client().tables(&database).await.unwrap_or_default();
            tables.into_iter().map(|table| (database.clone(), table)).collect::<Vec<_>>()
        };
        let lists = stream::iter(databases.into_iter().take(MOST_DATABASES)).map(list).buffered(8);
        let mut all = lists.concat().await;
        let local =
            self.context.catalog(&self.cluster.catalog).and_then(|it| it.schema(&name.database));
        let local = local.map(|it| it.table_names()).unwrap_or_default();
        all.splice(..0, local.into_iter().map(|table| (name.database.clone(), table)));
        let same = all.iter().find(|(database, table)| {
            *database != name.database && table.eq_ignore_ascii_case(&name.table)
        });
        let near =
            nearest(&name.table, all.iter().map(|(_, table)| table.as_str())).filter(|_| !has_hint);
        let (database, table) =
            same.or_else(|| all.iter().find(|(_, table)| Some(table.as_str()) == near))?;
        Some(format!("{database}.{table}"))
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
        if let Some(error) =
            no_system_table(&engine.cluster.connection, &name.database, &table.table).await
        {
            return Some(error);
        }
        let message = missing.to_string();
        if missing.kind() != ErrorKind::NotFound || message.contains("case-sensitive") {
            return Some(missing);
        }
        let has_hint = message.contains("Did you mean");
        Some(match Box::pin(engine.elsewhere(&name, has_hint)).await {
            Some(_) if has_hint && message.starts_with("database") => missing,
            Some(other) if has_hint => Error::not_found(format!("{message} Or '{other}'?")),
            Some(other) => Error::not_found(format!("{message} Did you mean '{other}'?")),
            None => missing,
        })
    }
}
