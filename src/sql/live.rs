//! Which statements a dataflow runs, and starting them.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use fluss_client::meta::TableInfo;
use fluss_client::read::Shape;
use fluss_core::error::{Error, Result};
use fluss_live::{Insert, LiveExec, Planner, Scope, Settings, change_schema, has_stream};
use fluss_provider::FlussTable;

use crate::inspect::contains;
use crate::output::{Output, StatementKind};

/// Whether `plan` has an answer that changes, if tables' names mean their changes too.
pub(crate) fn follows(plan: &LogicalPlan) -> bool {
    contains(plan, |node| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        let is_current = |table: &FlussTable| table.source().spec().shape == Shape::Current;
        has_stream(node)
            || source_as_provider(&scan.source)
                .is_ok_and(|table| table.downcast_ref().is_some_and(is_current))
    })
}

pub(crate) fn is_insert(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Dml(dml) if matches!(dml.op, WriteOp::Insert(_)))
}

/// Whether `plan` is a query that gives changes in streaming mode. Those that describe the session do not.
pub(crate) fn gives_changes(plan: &LogicalPlan) -> bool {
    let describes = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => scan.table_name.schema() == Some("information_schema"),
        other => matches!(
            other,
            LogicalPlan::DescribeTable(_) | LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)
        ),
    };
    !matches!(plan, LogicalPlan::Dml(_) | LogicalPlan::Copy(_)) && !contains(plan, describes)
}

pub(crate) fn planner<'a>(
    state: &'a SessionState,
    settings: &'a Settings,
    plan: &LogicalPlan,
    is_resumable: bool,
) -> Planner<'a> {
    let is_live = (settings.is_streaming && follows(plan)) || has_stream(plan);
    let scope = match (is_live, settings.is_streaming) {
        (true, true) => Scope::Streaming,
        (true, false) => Scope::Streams,
        (false, _) => Scope::Bounded,
    };
    Planner { state, settings, scope, is_resumable }
}

pub(crate) async fn run_inserts(
    state: &SessionState,
    settings: &Settings,
    plans: &[&LogicalPlan],
) -> Result<Output> {
    let mut inserts = Vec::new();
    for plan in plans {
        inserts.push(
            Insert::plan(planner(state, settings, plan, settings.checkpoint_dir.is_some()), plan)
                .await?,
        );
    }
    Output::running(
        StatementKind::Write,
        Arc::new(LiveExec::inserts(inserts, settings).await?),
        state.task_ctx(),
    )
}

/// In batch mode an `INSERT` takes a stream's changes as plain rows. This refuses one that would copy its
/// own output without end, and warns of others that may not do what they seem to.
fn check_plain_insert(plan: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Dml(dml) = plan else { return Ok(()) };
    let target = source_as_provider(&dml.target).ok();
    let Some(target) =
        target.as_ref().and_then(|it| it.downcast_ref::<FlussTable>()).filter(|_| is_insert(plan))
    else {
        return Ok(());
    };
    let target = target.source().first_table();
    let streams = |test: &dyn Fn(&TableInfo) -> bool| {
        contains(&dml.input, |node| {
            let LogicalPlan::TableScan(scan) = node else { return false };
            let is_read = |it: &FlussTable| it.source().tables().iter().any(|table| test(table));
            has_stream(node)
                && source_as_provider(&scan.source)
                    .is_ok_and(|table| table.downcast_ref().is_some_and(is_read))
        })
    };
    let may_drop_rows = contains(&dml.input, |node| {
        matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_) | LogicalPlan::Limit(_))
    });
    if streams(&|table| table.id == target.id && table.name == target.name) {
        let fault = format!("the INSERT into {} reads its own output", target.name);
        if !may_drop_rows && !target.has_primary_key() {
            return Err(Error::invalid(format!(
                "{fault}, and would feed on it for ever. Write to another table, or give the read a stop."
            )));
        }
        log::warn!("{fault}, and may feed on it for ever");
    } else if target.has_primary_key() && !may_drop_rows && streams(&TableInfo::has_primary_key) {
        log::warn!(
            "in batch mode, the INSERT into {} upserts a stream's -U and -D rows too. To apply them, \
             SET 'execution.runtime-mode' = 'streaming' and read the table by its name.",
            target.name
        );
    }
    Ok(())
}

/// Starts `plan` as a dataflow, if it is to be one as a whole.
pub(crate) async fn run(
    state: &SessionState,
    settings: &Settings,
    plan: &LogicalPlan,
) -> Result<Option<Output>> {
    let is_live = |plan| {
        Insert::needs_dataflow(plan) || (settings.is_streaming && is_insert(plan) && follows(plan))
    };
    let query = async |plan| {
        let planner = Planner { state, settings, scope: Scope::Streaming, is_resumable: false };
        planner.dataflow(&planner.optimize(plan)?, None).await
    };
    let description = match plan {
        _ if is_live(plan) => return run_inserts(state, settings, &[plan]).await.map(Some),
        LogicalPlan::Explain(it) if is_live(&it.plan) => {
            Insert::plan(planner(state, settings, &it.plan, false), &it.plan).await?.description()
        }
        _ if !settings.is_streaming => return check_plain_insert(plan).map(|()| None),
        _ if gives_changes(plan) => {
            let dataflow = query(plan).await?;
            let schema = change_schema(dataflow.schema.fields());
            let exec = Arc::new(LiveExec::query(dataflow, schema, settings).await?);
            return Output::running(StatementKind::Query, exec, state.task_ctx()).map(Some);
        }
        LogicalPlan::Explain(it) if gives_changes(&it.plan) => query(&it.plan).await?.description,
        LogicalPlan::Analyze(_) | LogicalPlan::Copy(_) if follows(plan) => {
            return Err(Error::invalid(
                "this statement would never finish, because in streaming mode a table has no end. \
                 SET 'execution.runtime-mode' = 'batch' first.",
            ));
        }
        _ => return Ok(None),
    };
    let columns = ["dataflow", description.trim_end()]
        .map(|text| Arc::new(StringArray::from(vec![text])) as _);
    Ok(Some(Output::of(
        StatementKind::Query,
        RecordBatch::try_new(Arc::clone(plan.schema().inner()), columns.into())?,
    )))
}
