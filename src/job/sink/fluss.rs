//! The options of the `Fluss` sink, and matching its input with the table's columns by name.

use fluss_client::FlussConnection;
use fluss_client::format::TableName;
use fluss_client::write::Operation;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::source::RowKind;
use fluss_live::sink::{Appender, Mapping, SinkContext, TableSink, check_stored};

use crate::clients::Clients;
use crate::meaning::Meaning;
use crate::plugin::{INPUT, Plugin};
use crate::transforms::Transform;

const OPTIONS: &[&str] =
    &["bootstrap.servers", "client.config.", "database", "table", "row_kind_column"];
const IGNORED: &[&str] = &["multi_table_sink_replica"];

pub(super) struct FlussSinkSpec {
    connection: FlussConnection,
    pub(super) table: TableName,
    kind_column: Option<String>,
}

impl FlussSinkSpec {
    pub(super) fn new(plugin: &Plugin, clients: &Clients) -> Result<Self> {
        plugin.allow(&[OPTIONS, IGNORED, INPUT])?;
        plugin.ignore(IGNORED);
        let name = |key: &str| match plugin.get(key)? {
            Some(name) if name.contains("${") => Err(Error::invalid(format!(
                "option '{key}': the table that feeds the sink gives no value for '{name}'. Give the source a 'table_path', or the placeholder a default."
            ))),
            Some(name) => Ok(name),
            None => Err(Error::invalid(format!(
                "option '{key}' is missing. With --dialect seatunnel it is that of the table that feeds the sink."
            ))),
        };
        Ok(Self {
            connection: clients.of_sink(plugin)?,
            table: TableName::parse(name("table")?, name("database")?.trim())?,
            kind_column: plugin.get("row_kind_column")?.map(str::to_owned),
        })
    }

    /// SeaTunnel goes by the columns' places, and gives a log table the new rows of updates and no deletes.
    pub(super) async fn adapt(
        &self,
        transforms: &mut [Transform],
        meaning: &Meaning,
    ) -> Result<()> {
        let table = self.connection.client().find_table(&self.table).await?;
        let theirs = table.columns().iter().map(|column| column.name.clone());
        for transform in transforms {
            let own: Vec<_> =
                transform.schema().fields().iter().map(|field| field.name().clone()).collect();
            let width = own.len() + usize::from(self.kind_column.is_some());
            if !meaning.is_seatunnel() {
                if width == theirs.len() && !theirs.clone().take(own.len()).eq(own) {
                    meaning.warn(format!("sink {}: columns are matched by name, and in SeaTunnel by their places, which differ", table.name));
                }
                continue;
            }
            if width > theirs.len() {
                return Err(Error::invalid(format!(
                    "it is given {width} columns, and the table has {}",
                    theirs.len()
                )));
            }
            transform.rename(own.into_iter().zip(theirs.clone()).collect())?;
            if !table.has_primary_key() && self.kind_column.is_none() {
                transform.keep_kinds(&[RowKind::Insert, RowKind::UpdateAfter])?;
                transform.make_inserts();
            }
        }
        Ok(())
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
