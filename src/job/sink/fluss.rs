//! The options of the `Fluss` sink, and matching its input with the table's columns by name.

use fluss_client::FlussConnection;
use fluss_client::format::TableName;
use fluss_client::write::Operation;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_live::sink::{Appender, Mapping, SinkContext, TableSink, check_stored};

use crate::clients::Clients;
use crate::plugin::{INPUT, Plugin};

const OPTIONS: &[&str] =
    &["bootstrap.servers", "client.config.", "database", "table", "row_kind_column"];
const IGNORED: &[&str] = &["multi_table_sink_replica"];

pub(super) struct FlussSinkSpec {
    connection: FlussConnection,
    pub(super) table: TableName,
    kind_column: Option<String>,
}

impl FlussSinkSpec {
    pub(super) fn new(plugin: &Plugin, clients: &mut Clients<'_>) -> Result<Self> {
        plugin.allow(&[OPTIONS, IGNORED, INPUT])?;
        plugin.ignore(IGNORED);
        Ok(Self {
            connection: clients.connection(plugin, &[])?,
            table: TableName::parse(plugin.require("table")?, plugin.require("database")?.trim())?,
            kind_column: plugin.get("row_kind_column")?.map(str::to_owned),
        })
    }

    pub(super) async fn open(&self, context: SinkContext<'_>) -> Result<TableSink> {
        let table = self.connection.client().find_table(&self.table).await?;
        if let Some(stored) = context.stored {
            check_stored(stored, &table)?;
        }
        if table.has_primary_key() && self.kind_column.is_some() {
            return Err(Error::invalid(
                "'row_kind_column' is for log tables: a primary-key table applies each change",
            ));
        }
        let appender = Appender::new(&context.schema, self.kind_column.as_deref())?;
        let (mut inputs, mut columns) = (Vec::new(), Vec::new());
        for (input, field) in appender.schema.fields().iter().enumerate() {
            let name = field.name();
            match table.schema.index_of(name) {
                Ok(column) if columns.contains(&column) => {
                    return Err(Error::invalid(format!(
                        "the input has two columns named '{name}'"
                    )));
                }
                Ok(column) => {
                    inputs.push(input);
                    columns.push(column);
                }
                Err(_) if context.stored.is_some() => {
                    log::warn!("{} has no column '{name}', so the job leaves it out", table.name)
                }
                Err(_) => {
                    let hint = did_you_mean(
                        name,
                        table.columns().iter().map(|column| column.name.as_str()),
                    );
                    return Err(Error::invalid(format!(
                        "the table has no column '{name}'. Add it, or rename or drop it with a Sql transform.{hint}"
                    )));
                }
            }
        }
        let engine = table.merge_engine().filter(|engine| engine != "aggregation");
        // A table that takes only whole rows may have gained a column since the first run. The job
        // goes on writing NULL there, as it did while it ran.
        let mut added = Vec::new();
        if context.stored.is_some()
            && (engine.is_some() || !Operation::takes_partial_updates(&table))
        {
            let last = columns.iter().max().map_or(0, |last| last + 1);
            added.extend(last..table.columns().len());
        }
        if let Some(engine) = engine.filter(|_| columns.len() + added.len() < table.columns().len())
        {
            return Err(Error::invalid(format!(
                "the merge engine '{engine}' takes whole rows, and the input lacks some of the table's columns"
            )));
        }
        let columns = inputs.into_iter().zip(columns).collect();
        let mapping = Mapping { appender, columns, added, zone: None, skips_deletes: false };
        TableSink::new(self.connection.client(), &table, mapping, context.parallelism)
    }
}
