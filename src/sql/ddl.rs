//! Running DDL on the cluster.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use datafusion::execution::SessionState;
use fluss_client::format::{TableName, conform, partition_name};
use fluss_client::meta::TableInfo;
use fluss_core::error::{Error, ErrorKind, Result};

use crate::command::{Change, CreateTable, Database, Ddl, IfExists, Name, PartitionSpec};
use crate::computed;
use crate::engine::Engine;
use crate::properties::Materialized;
use crate::table_spec::{TableSpec, check_alterable, position};

/// Turns "not found" into `None`.
fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The error for a `DROP` whose name matches only in another case: a guess could destroy data.
fn misspelt(what: &str, name: impl std::fmt::Display, actual: impl std::fmt::Display) -> Error {
    Error::not_found(format!(
        "{what} {name} does not exist. To drop {actual}, spell it exactly so."
    ))
}

impl Engine {
    pub(crate) async fn run_ddl(&self, state: &SessionState, ddl: &Ddl) -> Result<()> {
        match ddl {
            Ddl::CreateDatabase {
                database: Database { name, .. },
                comment,
                properties,
                if_not_exists,
            } => {
                self.client()
                    .create_database(name, comment.as_deref(), properties, *if_not_exists)
                    .await
            }
            Ddl::DropDatabase { database: Database { name, .. }, if_exists, cascade } => {
                if !if_exists {
                    let actual = self.find_database(name).await?;
                    if actual != *name {
                        return Err(misspelt("database", name, actual));
                    }
                }
                let dropped = self.client().drop_database(name, *if_exists, *cascade).await;
                dropped.map_err(|error| match error.to_string().ends_with("is not empty.") {
                    true => {
                        error.with_advice("With CASCADE its tables and their rows are dropped too.")
                    }
                    false => error,
                })
            }
            Ddl::CreateTable(create) => self.create_table(state, create).await.map(drop),
            Ddl::CreateMaterialized(create, query, freshness) => {
                let definition = self.definition_of(query.clone(), *freshness, state);
                Box::pin(self.create_materialized(state, create, &definition)).await
            }
            Ddl::DropMaterialized { name, if_exists } => {
                if let Some(table) = optional(self.client().find_table(&name.exact).await)?
                    && Materialized::of(&table.definition.custom_properties)
                        .is_ok_and(|it| it.is_none())
                {
                    return Err(Error::invalid(format!(
                        "{} is not a materialized table: use DROP TABLE",
                        table.name
                    )));
                }
                self.drop_table(state, name, *if_exists).await
            }
            Ddl::DropTable { name, if_exists } => self.drop_table(state, name, *if_exists).await,
            Ddl::AlterTable { name, if_exists, change } => {
                match self.client().find_table(&name.exact).await {
                    Ok(table) => self
                        .alter_table(&table, change)
                        .await
                        .map_err(|e| e.context(format_args!("cannot alter {}", table.name))),
                    Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => Ok(()),
                    Err(error) => Err(error),
                }
            }
        }
    }

    /// What `create` describes, with what its `LIKE` brings.
    pub(crate) async fn inherited(&self, create: &CreateTable) -> Result<TableSpec> {
        let mut spec = create.spec.clone();
        if let Some((model, excluded)) = &create.like {
            let model = match self.temporary_spec(&model.folded).await {
                Some(model) => model,
                None => {
                    let table = self.at(&model.catalog)?.client().find_table(&model.exact).await?;
                    TableSpec::of(&table.definition)
                }
            };
            spec.inherit(model, excluded);
        }
        Ok(spec)
    }

    /// Returns the new table's name, or `None` if an existing table is kept.
    pub(crate) async fn create_table(
        &self,
        state: &SessionState,
        create: &CreateTable,
    ) -> Result<Option<TableName>> {
        let mut spec = self.inherited(create).await?;
        let failed = |error: Error| error.context(format_args!("cannot create {}", create.name));
        // A model's expressions may use functions that only Flink has.
        if create.spec.declared != Default::default() {
            if spec.has_metadata {
                return Err(failed(Error::unsupported(
                    "Fluss does not support METADATA on a column: leave it out",
                )));
            }
            let stored = computed::stored_schema(&spec.columns);
            computed::settle(&mut spec.declared, &stored, state).map_err(failed)?;
        }
        let definition = spec.into_definition().map_err(failed)?;
        let name = TableName::new(
            self.find_database(&create.name.database).await?,
            create.name.table.as_str(),
        );
        if !name.is_valid() {
            return Err(failed(Error::invalid(
                "a name in Fluss holds only ASCII letters, digits, '_' and '-'",
            )));
        }
        // A view or external table with the lower-case name would hide the new table from queries.
        let folded = TableName::new(name.database.as_str(), name.table.to_ascii_lowercase());
        let in_memory = self.context.table_provider(self.reference(&folded)).await.is_ok()
            && optional(self.client().find_table(&folded).await)?.is_none();
        let created = if in_memory {
            Err(Error::new(
                ErrorKind::AlreadyExists,
                "a view or external table of this name already exists",
            ))
        } else {
            self.client().create_table(&name, &definition).await
        };
        match (created, create.if_exists) {
            (Ok(()), _) => Ok(Some(name)),
            (Err(error), IfExists::Keep) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            (Err(error), IfExists::Replace) if error.kind() == ErrorKind::AlreadyExists => {
                Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!(
                        "table {name} already exists, and Fluss cannot replace a table atomically. If its rows may go, and the new table is not made from them, DROP TABLE it first."
                    ),
                ))
            }
            (Err(error), _) => Err(failed(error)),
        }
    }

    async fn drop_table(&self, state: &SessionState, name: &Name, if_exists: bool) -> Result<()> {
        let Name { exact, folded, .. } = name;
        // An external table is tried first, because dropping it needs no cluster. But a Fluss table
        // with the exact spelling wins over an external table that matches only in lower case.
        let same = folded.table() == exact.table
            && folded.schema().is_none_or(|database| database == exact.database);
        if (same || self.client().table(exact).await.is_err())
            && self.drop_from_memory(state, folded).await?
        {
            return Ok(());
        }
        if !if_exists {
            let actual = self.client().find_table(exact).await?;
            if actual.name != *exact {
                return Err(misspelt("table", exact, &actual.name));
            }
        } else if !exact.is_valid() {
            return Ok(());
        }
        match self.client().drop_table(exact, if_exists).await {
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    async fn alter_table(&self, table: &TableInfo, change: &Change) -> Result<()> {
        match change {
            Change::AddColumns(columns) => {
                // Columns are added one by one, so find what would fail before adding any.
                let mut names: Vec<_> =
                    table.definition.columns.iter().map(|column| &column.name).collect();
                for column in columns {
                    let name = &column.name;
                    if names.contains(&name) {
                        return Err(Error::new(
                            ErrorKind::AlreadyExists,
                            format!("column '{name}' already exists"),
                        ));
                    }
                    if !column.data_type.is_nullable() {
                        return Err(Error::invalid(format!(
                            "column '{name}' cannot be NOT NULL: the existing rows have no value for it"
                        )));
                    }
                    names.push(name);
                }
                for column in columns {
                    self.client().add_column(&table.name, column).await?;
                }
            }
            Change::Properties(changes) => {
                changes.iter().try_for_each(|(key, value)| {
                    check_alterable(&table.name, key, value.as_deref())
                })?;
                self.client().alter_properties(&table.name, changes).await?;
            }
            Change::AddPartitions { partitions, if_not_exists } => {
                for values in whole_partitions(table, partitions)? {
                    self.client().create_partition(table, &values, *if_not_exists).await?;
                }
            }
            Change::DropPartitions { partitions, if_exists } => {
                for values in whole_partitions(table, partitions)? {
                    self.client().drop_partition(table, &values, *if_exists).await?;
                }
            }
        }
        Ok(())
    }
}

/// For each partition key, the value that `spec` gives it, as partition names spell it.
pub(crate) fn partition_values(
    table: &TableInfo,
    spec: &PartitionSpec,
) -> Result<Vec<Option<String>>> {
    let keys = &table.definition.partition_keys;
    if keys.is_empty() {
        return Err(Error::invalid(format!("table {} is not partitioned", table.name)));
    }
    let mut values = vec![None; keys.len()];
    for (key, text) in spec {
        let index = position(key, keys.iter()).map_err(|_| {
            Error::invalid(format!("'{key}' is not a partition key: those are {}", keys.join(", ")))
        })?;
        let column = &table.definition.columns[table.partition_key[index]];
        let value = if partition_name::parse_value(&column.data_type, text).is_some() {
            text.clone()
        } else {
            let text: ArrayRef = Arc::new(StringArray::from(vec![text.as_str()]));
            let value = conform(&column.name, &column.data_type, &text)?;
            partition_name::format_value(&column.data_type, value.as_ref(), 0)
                .map_err(|e| e.context(format_args!("column '{key}'")))?
        };
        if values[index].replace(value).is_some() {
            return Err(Error::invalid(format!("the partition key '{key}' is given twice")));
        }
    }
    Ok(values)
}

fn whole_partitions(table: &TableInfo, specs: &[PartitionSpec]) -> Result<Vec<Vec<String>>> {
    let whole = |spec: &PartitionSpec| -> Result<Vec<String>> {
        let values =
            partition_values(table, spec)?.into_iter().zip(&table.definition.partition_keys);
        values
            .map(|(value, key)| {
                value.ok_or_else(|| {
                    Error::invalid(format!("the partition key '{key}' needs a value"))
                })
            })
            .collect()
    };
    specs.iter().map(whole).collect()
}
