//! The answers to Flight SQL's questions about catalogs, tables and keys.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::compute::kernels::comparison::like;
use arrow::datatypes::{DataType, Field, Schema};
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, CommandGetTables};
use datafusion::catalog::CatalogProvider;
use datafusion::logical_expr::TableType;
use fluss_client::format::TableName;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_provider::CATALOG as FLUSS;
use fluss_sql::FlussSession;

use crate::encode::portable;
use crate::info::ServerInfo;
use crate::names::current;
use crate::status::{Answer, internal, unsupported};

const TABLE: &str = "TABLE";
const VIEW: &str = "VIEW";

/// The SQL standard's name for [`TABLE`], by which Grafana asks.
const BASE_TABLE: &str = "BASE TABLE";

pub(crate) async fn answer(
    session: &FlussSession,
    info: &ServerInfo,
    command: Command,
) -> Answer<RecordBatch> {
    let batch = match command {
        Command::CommandGetCatalogs(command) => {
            let mut builder = command.into_builder();
            for name in session.context().catalog_names() {
                builder.append(name);
            }
            builder.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let found = databases(
                session,
                command.catalog.as_deref(),
                command.db_schema_filter_pattern.as_deref(),
            )
            .await?;
            let mut builder = command.into_builder();
            for database in found {
                builder.append(database.catalog, database.name);
            }
            builder.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut builder = command.into_builder();
            builder.append(TABLE);
            builder.append(VIEW);
            builder.build()
        }
        Command::CommandGetSqlInfo(command) => command.into_builder(&info.sql).build(),
        Command::CommandGetXdbcTypeInfo(command) => command.into_builder(&info.types).build(),
        Command::CommandGetTables(command) => return tables(session, command).await,
        Command::CommandGetPrimaryKeys(command) => return Ok(primary_key(session, command).await?),
        Command::CommandGetImportedKeys(_)
        | Command::CommandGetExportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        other => return Err(unsupported(&format!("{} as a query", other.type_url()))),
    };
    batch.map_err(internal)
}

/// The names that match a `LIKE` pattern.
fn matching(names: Vec<String>, pattern: Option<&str>) -> Result<Vec<String>> {
    let Some(pattern) = pattern else { return Ok(names) };
    let matches = like(&StringArray::from_iter_values(&names), &StringArray::new_scalar(pattern))?;
    Ok(names
        .into_iter()
        .zip(matches.values())
        .filter_map(|(name, keep)| keep.then_some(name))
        .collect())
}

struct Database {
    catalog: String,
    provider: Arc<dyn CatalogProvider>,
    name: String,
}

async fn databases(
    session: &FlussSession,
    only: Option<&str>,
    pattern: Option<&str>,
) -> Result<Vec<Database>> {
    let mut found = Vec::new();
    for catalog in session.context().catalog_names() {
        let Some(provider) = session.context().catalog(&catalog) else { continue };
        if only.is_some_and(|only| only != catalog) {
            continue;
        }
        // Asks Fluss directly: DataFusion's listing cannot fail, so a cluster that is down would
        // look empty.
        let names = if catalog == FLUSS {
            session.connection().client().databases().await?
        } else {
            provider.schema_names()
        };
        for name in matching(names, pattern)? {
            found.push(Database {
                catalog: catalog.clone(),
                provider: Arc::clone(&provider),
                name,
            });
        }
    }
    Ok(found)
}

async fn tables(session: &FlussSession, command: CommandGetTables) -> Answer<RecordBatch> {
    let found =
        databases(session, command.catalog.as_deref(), command.db_schema_filter_pattern.as_deref())
            .await?;
    let pattern = command.table_name_filter_pattern.clone();
    let asked = command.table_types.clone();
    let mut builder = command.into_builder();
    for database in found {
        let Some(provider) = database.provider.schema(&database.name) else { continue };
        for name in matching(provider.table_names(), pattern.as_deref())? {
            let (kind, schema) = match provider.table(&name).await.map_err(Error::from) {
                Ok(Some(table)) if table.table_type() == TableType::View => {
                    (VIEW, portable(&table.schema()))
                }
                Ok(Some(table)) => (TABLE, portable(&table.schema())),
                Ok(None) => continue,
                Err(error) => match error.kind() {
                    ErrorKind::NotFound => continue,
                    // One table that cannot be opened must not hide the others.
                    ErrorKind::Unsupported | ErrorKind::Denied => (TABLE, Schema::empty()),
                    _ => return Err(error.into()),
                },
            };
            builder
                .append(&database.catalog, &database.name, &name, spelled(kind, &asked), &schema)
                .map_err(internal)?;
        }
    }
    builder.build().map_err(internal)
}

/// A table type as the client spelled it among those that it `asked` for.
fn spelled<'a>(kind: &'a str, asked: &'a [String]) -> &'a str {
    let same = |name: &&String| {
        name.eq_ignore_ascii_case(kind) || (kind == TABLE && name.eq_ignore_ascii_case(BASE_TABLE))
    };
    let exact = asked.iter().find(|name| name.as_str() == kind);
    exact.or_else(|| asked.iter().find(same)).map_or(kind, String::as_str)
}

async fn primary_key(
    session: &FlussSession,
    command: CommandGetPrimaryKeys,
) -> Result<RecordBatch> {
    let name =
        TableName::new(command.db_schema.unwrap_or_else(|| current(session).1), command.table);
    let mut key = Vec::new();
    if command.catalog.is_none_or(|catalog| catalog == FLUSS) {
        match session.connection().client().table(&name).await {
            Ok(table) => key.clone_from(&table.definition.primary_key),
            // Views and `$` relations have no key.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidInput) => {
            }
            Err(error) => return Err(error),
        }
    }
    let repeat = |text: &str| Arc::new(StringArray::from(vec![text; key.len()])) as ArrayRef;
    let columns: ArrayRef = Arc::new(StringArray::from_iter_values(&key));
    let sequence: ArrayRef =
        Arc::new(Int32Array::from((1..).take(key.len()).collect::<Vec<i32>>()));
    Ok(RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", repeat(FLUSS), true),
        ("db_schema_name", repeat(&name.database), true),
        ("table_name", repeat(&name.table), false),
        ("column_name", columns, false),
        ("key_name", repeat(&format!("PK_{}", key.join("_"))), true),
        ("key_sequence", sequence, false),
    ])?)
}

fn no_foreign_keys() -> RecordBatch {
    let mut fields = Vec::new();
    for side in ["pk", "fk"] {
        for (part, nullable) in
            [("catalog", true), ("db_schema", true), ("table", false), ("column", false)]
        {
            fields.push(Field::new(format!("{side}_{part}_name"), DataType::Utf8, nullable));
        }
    }
    fields.extend([
        Field::new("key_sequence", DataType::Int32, false),
        Field::new("fk_key_name", DataType::Utf8, true),
        Field::new("pk_key_name", DataType::Utf8, true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ]);
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}
