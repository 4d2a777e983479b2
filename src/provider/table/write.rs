//! Planning a write to a table, and marking the columns that an INSERT leaves out.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::meta::TableInfo;
use fluss_client::read::{FlussSource, Meta, Shape, StartCursor, StopCursor};
use fluss_client::write::Operation;
use fluss_core::error::{Error, Result};
use fluss_core::source::Source;

use crate::exec::{ScanExec, WriteExec};

const OMITTED: &str = "fluss_omitted_column";

/// Stands for a column that an INSERT does not list. The planner removes it; evaluating it fails.
pub(crate) fn omitted() -> Expr {
    let refuse = Arc::new(|_: &_| {
        Err(needs_planner("An INSERT that lists only some columns of a primary-key table").into())
    });
    create_udf(OMITTED, Vec::new(), DataType::Null, Volatility::Volatile, refuse).call(Vec::new())
}

pub(crate) fn is_omitted(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == OMITTED)
}

pub(crate) fn needs_planner(statement: &str) -> Error {
    Error::unsupported(format!(
        "{statement} needs Fluss's planner. Call datafusion_fluss::install_planner on the SessionContext."
    ))
}

/// The table that statements which write to `source` change.
pub(crate) fn writable(source: &FlussSource) -> Result<Arc<TableInfo>> {
    source.only_table().filter(|_| source.spec().shape == Shape::Current).ok_or_else(|| {
        Error::invalid(format!(
            "{} is read-only. Write to the table itself, or to its current rows.",
            source.name()
        ))
    })
}

pub(crate) fn plan(
    source: &FlussSource,
    operation: Operation,
    input: Arc<dyn ExecutionPlan>,
    op: InsertOp,
) -> Result<Arc<dyn ExecutionPlan>> {
    let now = version_to_write(source, &operation)?;
    match op {
        InsertOp::Overwrite => {
            return Err(Error::unsupported(
                "INSERT OVERWRITE cannot be done safely, as Fluss has no transactions. Keep the new rows in another table with CREATE TABLE AS. Only then TRUNCATE this one or drop its partition, and INSERT them.",
            ));
        }
        InsertOp::Replace if !now.has_primary_key() => {
            return Err(Error::invalid(format!(
                "{} has no primary key to replace rows by",
                now.name
            )));
        }
        InsertOp::Append | InsertOp::Replace => operation.check(&now)?,
    }
    if !operation.is_in_place() {
        warn_of_changelogs(&input, &now);
    }
    Ok(Arc::new(WriteExec::new(source.client().clone(), now, operation, input)))
}

/// The table as it is now, unless a column was added since an INSERT of whole rows was planned.
/// That would make it a partial update, which a table with NOT NULL values does not take.
fn version_to_write(source: &FlussSource, operation: &Operation) -> Result<Arc<TableInfo>> {
    let (now, planned) = (writable(source)?, source.first_table());
    let is_whole =
        matches!(operation, Operation::Put(columns) if columns.len() == planned.columns().len());
    let is_same = (now.id, now.created) == (planned.id, planned.created);
    let stays_whole = is_whole
        && is_same
        && now.schema_id != planned.schema_id
        && !Operation::takes_partial_updates(&now);
    Ok(if stays_whole { Arc::clone(planned) } else { now })
}

/// Warns of each changelog that `plan` reads without the column that tells its changes apart.
pub(crate) fn warn_of_changelogs(plan: &Arc<dyn ExecutionPlan>, target: &TableInfo) {
    plan.children().into_iter().for_each(|child| warn_of_changelogs(child, target));
    let Some(scan) = plan.downcast_ref::<ScanExec>() else { return };
    let Some(source) = (&**scan.source() as &dyn Any).downcast_ref::<FlussSource>() else { return };
    let (spec, layout) = (source.spec(), source.layout());
    let filter = match spec.shape {
        _ if spec.start == StartCursor::Full && spec.stop == StopCursor::Latest => return,
        Shape::Log { .. } => "__row_kind IN ('+I', '+U')",
        Shape::Changelog => "_change_type IN ('insert', 'update_after')",
        _ => return,
    };
    let retracts = source.tables().iter().any(|table| table.has_changes());
    let read = || scan.projection().iter().map(|&column| layout.meta(column));
    if retracts
        && read().any(|meta| meta.is_none())
        && !read().any(|meta| matches!(meta, Some(Meta::RowKind | Meta::ChangeType)))
    {
        log::warn!(
            "{} is a changelog, and its -D and -U rows, which are deleted and replaced rows, are \
             being written to {} as rows. Leave them out with WHERE {filter}, read the table \
             itself for its current rows, or use a job, which applies deletes.",
            source.name(),
            target.name
        );
    }
}
