//! Looks a statement's tables up together, where DataFusion asks for one after the other.

use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, Result as DataFusionResult};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement;
use fluss_client::FlussConnection;
use fluss_client::format::TableName;
use fluss_client::meta::TableInfo;
use fluss_core::error::Result;
use fluss_core::runtime::{self, Task};
use parking_lot::Mutex;

/// How many look-ups a statement starts before their turn.
const MOST_AHEAD: usize = 16;

tokio::task_local! {
    static AHEAD: Mutex<Ahead>;
}

struct Ahead {
    /// The names that have not been asked for, in the order in which DataFusion will.
    waiting: Vec<ResolvedTableReference>,
    started: Vec<(FlussConnection, TableName, Task<Arc<TableInfo>>)>,
}

/// [`SessionState::statement_to_plan`], with the definitions of Fluss's tables asked for at once.
pub async fn statement_to_plan(
    state: &SessionState,
    statement: Statement,
) -> DataFusionResult<LogicalPlan> {
    let defaults = &state.config_options().catalog;
    let names = state.resolve_table_references(&statement)?.into_iter();
    let waiting =
        names.map(|name| name.resolve(&defaults.default_catalog, &defaults.default_schema));
    let ahead = Ahead { waiting: waiting.collect(), started: Vec::new() };
    AHEAD.scope(Mutex::new(ahead), Box::pin(state.statement_to_plan(statement))).await
}

/// Finds `table`, for which the statement has the name `name`. It also starts to look for the other
/// names in that catalog, for which `in_fluss` gives the table if they can mean one.
pub(super) async fn find(
    connection: &FlussConnection,
    table: &TableName,
    name: &str,
    in_fluss: impl Fn(&str, &str) -> Option<TableName>,
) -> Result<Arc<TableInfo>> {
    let started = AHEAD.try_with(|ahead| {
        let Ahead { waiting, started } = &mut *ahead.lock();
        let is_own =
            |it: &ResolvedTableReference| *it.schema == table.database && *it.table == *name;
        if let Some(at) = started.iter().position(|it| it.0.is_same(connection) && it.1 == *table) {
            return Some(started.swap_remove(at).2);
        }
        let own = waiting.iter().position(is_own)?;
        let catalog = waiting.drain(..=own).next_back()?.catalog;
        for other in waiting.extract_if(.., |it| it.catalog == catalog).take(MOST_AHEAD) {
            started.extend(in_fluss(&other.schema, &other.table).map(|other| {
                let (client, name) = (connection.client().clone(), other.clone());
                let task = runtime::spawn(async move { client.find_table(&name).await });
                (connection.clone(), other, task)
            }));
        }
        None
    });
    match started.ok().flatten() {
        Some(task) => task.await,
        None => connection.client().find_table(table).await,
    }
}
