//! Running the statements that DataFusion has planned.

use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, DdlStatement, LogicalPlan};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_live::{Settings, has_stream, plan_streams};
use fluss_provider::{is_system_table, meaning};

use crate::copy::Ending;
use crate::engine::Engine;
use crate::inspect::{contains, refuse_unbounded};
use crate::output::{Output, StatementKind};
use crate::{live, parameters};

pub(crate) fn kind_of(plan: &LogicalPlan) -> StatementKind {
    match plan {
        LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => StatementKind::Write,
        LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => StatementKind::Command,
        _ => StatementKind::Query,
    }
}

impl Engine {
    /// Starts a query or a write. All queries and writes pass through here.
    pub(crate) async fn run(
        &self,
        state: &SessionState,
        settings: &Settings,
        plan: &LogicalPlan,
    ) -> Result<Output> {
        let LogicalPlan::Copy(copy) = plan else { return self.start(state, settings, plan).await };
        let mut copy = copy.clone();
        let ending = Box::pin(Ending::of(state, &mut copy)).await?;
        let output = Box::pin(self.start(state, settings, &LogicalPlan::Copy(copy))).await?;
        let listings = state.runtime_env().cache_manager.get_list_files_cache();
        Ok(output.after(Box::pin(async move {
            let outcome = ending.run().await;
            // The session would go on reading the files that a folder had before.
            listings.inspect(|cache| cache.clear());
            outcome
        })))
    }

    async fn start(
        &self,
        state: &SessionState,
        settings: &Settings,
        plan: &LogicalPlan,
    ) -> Result<Output> {
        if let Some(output) = Box::pin(live::run(state, settings, plan)).await? {
            return Ok(output);
        }
        if contains(plan, lists_catalog) {
            // DataFusion's listings cannot report an error, so an unreachable cluster would look
            // empty. This request fails in their place.
            self.client().databases().await?;
        }
        let physical = match has_stream(plan) {
            true => Box::pin(plan_streams(state, plan)).await?,
            false => state.create_physical_plan(plan).await?,
        };
        if contains(plan, |node| matches!(node, LogicalPlan::Copy(_))) {
            refuse_unbounded(&physical, "COPY", "run a job, which commits files as it goes")?;
        }
        Output::running(kind_of(plan), physical, state.task_ctx())
    }

    /// Runs one of DataFusion's own commands.
    pub(crate) async fn run_command(
        &self,
        state: &SessionState,
        mut plan: LogicalPlan,
    ) -> Result<()> {
        // DataFusion coerces a view's types as it stores the view, without asking our rules first.
        if let LogicalPlan::Ddl(DdlStatement::CreateView(view)) = &mut plan {
            let query = view.input.as_ref().clone();
            view.input = Arc::new(meaning::analyze(query, state.config_options())?);
            // A view may take the name of a system table.
            if view.name.schema() == Some("sys") {
                let known = self.context.table_provider(view.name.clone()).await;
                view.or_replace |= known.is_ok_and(|table| is_system_table(&*table));
            }
        }
        match &plan {
            // The session keeps the plan itself. DataFusion would keep it optimised, which hides from
            // our planner rules what the statement asks for.
            LogicalPlan::Statement(logical_expr::Statement::Prepare(prepare)) => {
                let mut prepared = self.prepared.lock();
                if prepared.contains_key(&prepare.name) {
                    let message = format!(
                        "prepared statement '{}' already exists: DEALLOCATE it first",
                        prepare.name
                    );
                    return Err(Error::new(ErrorKind::AlreadyExists, message));
                }
                prepared.insert(prepare.name.clone(), prepare.clone());
                return Ok(());
            }
            LogicalPlan::Statement(logical_expr::Statement::Deallocate(statement)) => {
                let removed = self.prepared.lock().remove(&statement.name);
                return removed.map(drop).ok_or_else(|| parameters::not_prepared(&statement.name));
            }
            LogicalPlan::Statement(
                logical_expr::Statement::TransactionStart(_)
                | logical_expr::Statement::TransactionEnd(_),
            ) => {
                return Err(Error::unsupported(
                    "Fluss has no transactions: each statement takes effect as it runs",
                ));
            }
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => {
                refuse_unbounded(
                    &state.create_physical_plan(&table.input).await?,
                    "CREATE TABLE AS",
                    "make it a view",
                )?;
            }
            _ => {}
        }
        let rest = self.context.execute_logical_plan(plan).await?;
        // DataFusion hands back what it cannot run, such as CREATE INDEX.
        match rest.logical_plan() {
            LogicalPlan::Ddl(ddl) => {
                Err(Error::unsupported(format!("{} is not supported", ddl.name())))
            }
            _ => Ok(()),
        }
    }
}

fn lists_catalog(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if scan.table_name.schema() == Some("information_schema")
        && matches!(scan.table_name.table(), "tables" | "views" | "columns" | "schemata"))
}
