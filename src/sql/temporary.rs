//! `CREATE TEMPORARY TABLE … WITH ('connector' = …)`: another system's table, for this session.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::Declaration;
use fluss_live::tables::Declared;
use fluss_live::tables::{Generator, Outlet};
use fluss_provider::{connectors, table_over};

use crate::command::{CreateTable, GENERATOR, IfExists, Name, OUTLETS};
use crate::engine::Engine;
use crate::table_spec::TableSpec;
use crate::{FLINK_CATALOG, FLINK_DATABASE, FLUSS, computed};

/// The options of Flink's connectors, and ours of the same meaning.
const RENAMED: [(&str, &str); 9] = [
    ("service-url", "service_url"),
    ("topics", "topic"),
    ("topic-pattern", "pattern"),
    ("value.format", "format"),
    ("csv.field-delimiter", "field_delimiter"),
    ("source.start.message-id", "start"),
    ("source.stop.at-message-id", "stop"),
    ("source.subscription-name", "subscription"),
    ("source.subscription-type", "subscription_type"),
];

fn declaration(options: BTreeMap<String, String>) -> Declaration {
    let renamed =
        |(key, value): (String, String)| match RENAMED.iter().find(|(theirs, _)| *theirs == key) {
            Some((_, ours)) if key == "topics" => ((*ours).to_owned(), value.replace(';', ",")),
            Some((_, ours)) => ((*ours).to_owned(), value),
            None => (key, value),
        };
    Declaration { options: options.into_iter().map(renamed).collect(), ..Declaration::default() }
}

/// Removes an external or temporary table.
fn take_from_memory(
    state: &SessionState,
    name: &TableReference,
) -> Result<Option<Arc<dyn TableProvider>>> {
    let schema = state.schema_for_ref(name.clone())?;
    let Some(table) = schema.deregister_table(name.table())? else { return Ok(None) };
    // A temporary table can be a view inside, but has no definition.
    if table.table_type() == TableType::View && table.get_table_definition().is_some() {
        schema.register_table(name.table().to_owned(), table)?;
        return Err(Error::invalid(format!("{name} is a view: use DROP VIEW")));
    }
    let caches = &state.runtime_env().cache_manager;
    if let Some(cache) = caches.get_list_files_cache() {
        cache.drop_table_entries(name)?;
    }
    if let Some(cache) = caches.get_file_statistic_cache() {
        cache.drop_table_entries(name)?;
    }
    Ok(Some(table))
}

impl Engine {
    pub(crate) async fn create_temporary(
        &self,
        state: &SessionState,
        create: &CreateTable,
    ) -> Result<()> {
        let (database, table) =
            (create.name.database.as_str(), create.name.table.to_ascii_lowercase());
        let name = TableReference::full(create.catalog.as_str(), database, table.as_str());
        let is_first_catalog = create.catalog == FLUSS || create.catalog == FLINK_CATALOG;
        let in_flink = if is_first_catalog { self.flink_database()? } else { None };
        if self.context.table_exist(name.clone())? {
            return match create.if_exists {
                IfExists::Keep => Ok(()),
                _ => Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("table {database}.{table} already exists"),
                )),
            };
        }
        let failed = |error: Error| error.context(format_args!("cannot create {database}.{table}"));
        let spec = self.inherited(create).await.map_err(failed)?;
        let made = self.temporary(state, &table, spec.clone()).await.map_err(failed)?;
        self.context.register_table(name, Arc::clone(&made))?;
        // A script that makes it before it uses a catalog goes on to name it as Flink does.
        if let Some(database) = in_flink.filter(|it| !it.table_exist(&table)) {
            database.register_table(table, Arc::clone(&made))?;
        }
        let mut temporaries = self.temporaries.lock();
        temporaries.retain(|(known, _)| known.strong_count() > 0);
        temporaries.push((Arc::downgrade(&made), spec));
        Ok(())
    }

    /// Drops a table that is kept in memory, under each of its names, and returns whether it existed.
    pub(crate) async fn drop_from_memory(
        &self,
        state: &SessionState,
        name: &TableReference,
    ) -> Result<bool> {
        let Some(table) = take_from_memory(state, name)? else { return Ok(false) };
        for (catalog, database) in [(FLINK_CATALOG, FLINK_DATABASE), (FLUSS, FLUSS)] {
            let twin = TableReference::full(catalog, database, name.table());
            let is_temporary = self
                .temporaries
                .lock()
                .iter()
                .any(|(known, _)| known.ptr_eq(&Arc::downgrade(&table)));
            if is_temporary
                && self
                    .context
                    .table_provider(twin.clone())
                    .await
                    .is_ok_and(|it| Arc::ptr_eq(&it, &table))
            {
                self.context.deregister_table(twin)?;
            }
        }
        Ok(true)
    }

    pub(crate) async fn drop_temporary(
        &self,
        state: &SessionState,
        name: &Name,
        if_exists: bool,
    ) -> Result<()> {
        let exists = self.context.catalog(&name.catalog).is_some()
            && self.drop_from_memory(state, &name.folded).await?;
        match exists || if_exists {
            true => Ok(()),
            false => Err(Error::not_found(format!("there is no temporary table {}", name.folded))),
        }
    }

    async fn temporary(
        &self,
        state: &SessionState,
        name: &str,
        mut spec: TableSpec,
    ) -> Result<Arc<dyn TableProvider>> {
        let connector = spec.options.remove("connector").unwrap_or_default().to_lowercase();
        let stored = computed::stored_schema(&spec.columns);
        if spec.columns.is_empty() || !spec.partition_keys.is_empty() {
            return Err(Error::invalid("a temporary table needs columns, and has no partitions"));
        }
        if OUTLETS.contains(&connector.as_str()) {
            if let Some(key) = spec.options.keys().next().filter(|_| connector != "filesystem") {
                return Err(Error::invalid(format!(
                    "the connector '{connector}' has no option '{key}'"
                )));
            }
            return Ok(Arc::new(Outlet {
                name: name.to_owned(),
                schema: Arc::new(stored),
                connector,
                options: spec.options,
            }));
        }
        if connector == GENERATOR {
            computed::settle(&mut spec.declared, &stored, state)?;
            let generator = Generator::new(name, Arc::new(stored.clone()), spec.options)?;
            return spec.declared.view(table_over(Arc::new(generator)), &stored, state);
        }
        let source = connectors::find(&connector)?.ok_or_else(|| {
            Error::unsupported(format!(
                "a temporary table needs 'connector' = one of {GENERATOR}, {}, {}. To name a query, use CREATE VIEW; to read files, CREATE EXTERNAL TABLE.",
                OUTLETS.join(", "),
                connectors::NAMES.join(", ").to_lowercase()
            ))
        })?;
        let mut declaration = declaration(spec.options);
        declaration.columns = Some(stored.fields().clone());
        declaration.unbounded = self.settings.lock().is_streaming
            && declaration.options.iter().all(|(key, _)| key != "stop");
        if spec.has_metadata {
            declaration.options.push(("metadata".to_owned(), "true".to_owned()));
        }
        let source = source.declare(declaration)?().await?;
        if source.has_changes() {
            return Err(Error::unsupported(format!(
                "its messages are changes, and a query cannot tell which rows they change. Apply them to a \
                 primary-key table with a job file, or read them with their __row_kind from {connector}_scan."
            )));
        }
        let stored = Declared::with_hidden(&stored, &source.schema());
        computed::settle(&mut spec.declared, &stored, state)?;
        spec.declared.view(table_over(source), &stored, state)
    }
}
