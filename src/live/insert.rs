//! An `INSERT` as a dataflow and its target.

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use fluss_client::FlussConnection;
use fluss_client::meta::TableInfo;
use fluss_client::write::Operation;
use fluss_core::error::{Error, Result};
use fluss_provider::{WriteTarget, as_fluss};

use crate::dataflow::Dataflow;
use crate::plan::Planner;
use crate::sink::{Appender, Console, Mapping, Sink, SinkContext, TableSink, check_stored};
use crate::tables::{ConnectorOptions, Outlet};

/// The functions of the aggregation merge engine that take a new value in place of the old.
const REPLACING: &[&str] = &["last_value", "last_value_ignore_nulls"];

pub struct Insert {
    pub dataflow: Dataflow,
    pub target: Target,
}

pub enum Target {
    Table(Box<TableTarget>),
    Outlet(Outlet),
}

pub struct TableTarget {
    connection: FlussConnection,
    table: Arc<TableInfo>,
    /// The table column that each column of the dataflow goes to.
    columns: Vec<usize>,
    zone: Option<String>,
}

impl Insert {
    /// Whether `plan` writes to a table that only a dataflow can write to.
    pub fn needs_dataflow(plan: &LogicalPlan) -> bool {
        matches!(plan, LogicalPlan::Dml(dml) if source_as_provider(&dml.target).is_ok_and(|table| table.is::<Outlet>()))
    }

    /// Plans an `INSERT` that has not been optimised, and checks that its target can take its changes.
    pub async fn plan(planner: Planner<'_>, plan: &LogicalPlan) -> Result<Self> {
        let LogicalPlan::Dml(dml) = planner.optimize(plan)? else {
            return Err(Error::invalid("expected an INSERT"));
        };
        if dml.op == WriteOp::Insert(InsertOp::Overwrite) {
            return Err(Error::unsupported(
                "INSERT OVERWRITE cannot be kept current. Empty the table, and use INSERT INTO.",
            ));
        }
        let provider = source_as_provider(&dml.target)?;
        if let Some(outlet) = provider.downcast_ref::<Outlet>() {
            let dataflow = planner.dataflow(&dml.input, None).await?;
            if dataflow.retracts
                && outlet.connector == "filesystem"
                && !outlet.options.contains_key("row_kind_column")
            {
                return Err(appends_only(
                    &outlet.name,
                    "Set 'row_kind_column' to keep each change as a row with its kind",
                ));
            }
            return Ok(Self { dataflow, target: Target::Outlet(outlet.clone()) });
        }
        let Some(WriteTarget { table: target, operation: Operation::Put(columns), .. }) =
            provider.downcast_ref()
        else {
            return Err(Error::unsupported(format!(
                "a live INSERT cannot write to {}. For files, run a job, into a TEMPORARY TABLE with 'connector' = 'filesystem'.",
                dml.table_name
            )));
        };
        let table = Arc::clone(target.source().first_table());
        Operation::Put(columns.clone()).check(&table)?;
        let key: Vec<_> = table
            .primary_key
            .iter()
            .filter_map(|key| columns.iter().position(|it| it == key))
            .collect();
        let dataflow =
            planner.dataflow(&dml.input, table.has_primary_key().then_some(&key)).await?;
        check_target(&dataflow, &table, columns)?;
        let (connection, zone) = (
            target.source().connection().clone(),
            planner.state.config_options().execution.time_zone.clone(),
        );
        Ok(Self {
            dataflow,
            target: Target::Table(Box::new(TableTarget {
                connection,
                table,
                columns: columns.clone(),
                zone,
            })),
        })
    }

    /// What logs and metrics call it.
    pub fn name(&self) -> String {
        match &self.target {
            Target::Table(target) => target.table.name.to_string(),
            Target::Outlet(outlet) => outlet.name.clone(),
        }
    }

    /// Whether writing its rows again would double them.
    pub fn appends(&self) -> bool {
        matches!(&self.target, Target::Table(it) if !it.table.has_primary_key() || it.table.merge_engine().as_deref() == Some("aggregation"))
    }

    /// All that decides which rows go where. A checkpoint is accepted only if it holds the same text.
    pub fn description(&self) -> String {
        let columns = self
            .dataflow
            .schema
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect::<Vec<_>>();
        let place = match &self.target {
            Target::Table(target) => target.zone.as_ref().map(|zone| format!(" in {zone}")),
            Target::Outlet(outlet) => Some(format!(
                " {} {}",
                outlet.connector,
                outlet.options.get("path").map_or("", String::as_str)
            )),
        };
        let lines: String =
            self.dataflow.description.lines().map(|line| format!("\n  {line}")).collect();
        format!(
            "Insert: {} [{}]{}{lines}\n",
            self.name(),
            columns.join(", "),
            place.unwrap_or_default().trim_end()
        )
    }

    /// Checks the target against the checkpoint. It changes nothing.
    pub fn open_sink(&self, context: SinkContext<'_>) -> Result<Box<dyn Sink>> {
        let TableTarget { connection, table, columns, zone } = match &self.target {
            Target::Table(target) => &**target,
            Target::Outlet(outlet) if outlet.connector == "filesystem" => {
                return Err(Error::unsupported(format!(
                    "{} is written to files, which are committed with checkpoints. Run the script with `fluss-sql job`, or use COPY.",
                    outlet.name
                )));
            }
            Target::Outlet(outlet) => {
                return Ok(Box::new(Console { prints: outlet.connector == "print" }));
            }
        };
        context.stored.map_or(Ok(()), |stored| check_stored(stored, table))?;
        let mapping = Mapping {
            appender: Appender::new(&context.schema, None)?,
            columns: columns.iter().copied().enumerate().collect(),
            added: Vec::new(),
            zone: zone.clone(),
            skips_deletes: table.delete_behavior() == "ignore"
                || ConnectorOptions::of(table).ignores_deletes()?,
        };
        Ok(Box::new(TableSink::new(connection.client(), table, mapping, context.parallelism)?))
    }

    /// Refuses inserts that follow each other's targets, or their own, in a circle.
    pub fn check_circles<'a>(inserts: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let id = |table: &TableInfo| (table.id, table.created);
        let mut edges = Vec::new();
        for insert in inserts {
            let Target::Table(target) = &insert.target else { continue };
            let followed = insert
                .dataflow
                .sources()
                .filter(|it| it.is_unbounded())
                .filter_map(|it| as_fluss(&**it));
            edges.extend(
                followed
                    .flat_map(|source| source.tables())
                    .map(|from| (id(&from), id(&target.table), insert.name())),
            );
        }
        // An edge that no other leads into is in no circle, and nor is one that leads into no other.
        while let Some(at) = edges.iter().position(|edge| {
            !edges.iter().any(|it| it.1 == edge.0) || !edges.iter().any(|it| it.0 == edge.1)
        }) {
            edges.swap_remove(at);
        }
        edges.first().map_or(Ok(()), |(.., name)| {
            Err(Error::invalid(format!(
                "the INSERT into {name} reads its own output, and would feed on it for ever. Write to another table, or run it in batch mode."
            )))
        })
    }
}

fn appends_only(name: &dyn std::fmt::Display, way_out: &str) -> Error {
    Error::invalid(format!(
        "{name} only takes appends, and this query updates or deletes rows of its result. {way_out}, \
         or aggregate in windows of a table with a WATERMARK, whose results are final."
    ))
}

fn check_target(dataflow: &Dataflow, table: &TableInfo, columns: &[usize]) -> Result<()> {
    let name = &table.name;
    if !dataflow.retracts {
        return Ok(());
    }
    if !table.has_primary_key() {
        return Err(appends_only(
            &format_args!("the log table {name}"),
            "Write to a table with a primary key",
        ));
    }
    let merged = columns
        .iter()
        .filter_map(|at| table.columns()[*at].aggregate.as_ref())
        .map(|it| it.function.to_lowercase());
    let merges = merged.into_iter().find(|function| !REPLACING.contains(&function.as_str()));
    match merges.or(table.merge_engine().filter(|engine| engine == "first_row")) {
        Some(function)
            if ["sum", "product", "listagg", "string_agg"].contains(&function.as_str()) =>
        {
            return Err(Error::invalid(format!(
                "{name} merges rows by {function}, and would count each update of this query's result again. Write to a table without a merge engine."
            )));
        }
        Some(function) => log::warn!(
            "{name} merges rows by {function}, so it does not simply take this query's updates"
        ),
        None => {}
    }
    if table.delete_behavior() == "ignore" {
        log::warn!("{name} ignores deletes, so a row that leaves this query's result stays in it");
    }
    Ok(())
}
