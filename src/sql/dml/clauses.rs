//! Reads `MERGE`, `UPDATE ... FROM` and `DELETE ... USING` as a source and clauses.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{DmlStatement, LogicalPlan, LogicalPlanBuilder, WriteOp};
use datafusion::sql::sqlparser::ast::{
    Assignment, AssignmentTarget, Delete, Expr, ExprWithAlias, FromTable, Merge, MergeAction,
    MergeClauseKind, MergeInsertExpr, MergeInsertKind, ObjectName, TableFactor, TableWithJoins,
    Update, UpdateTableFromKind, Value,
};
use fluss_core::error::Error;
use fluss_provider::Change;
use fluss_provider::exec::MergeKind;

use super::merge::{self, Rows, Side, When};
use super::target::{Planner, Target, alone};
use super::tokens::NOTHING;

pub(super) const RETURNING: &str =
    "RETURNING or OUTPUT. Read the table's $changelog for what has changed";

/// Refuses the first of these parts of a statement that it has.
pub(super) fn refuse(kind: MergeKind, parts: &[(bool, &str)]) -> Result<()> {
    match parts.iter().find(|(is_there, _)| *is_there) {
        Some((_, part)) => {
            Err(Error::unsupported(format!("{} takes no {part}", kind.name())).into())
        }
        None => Ok(()),
    }
}

pub(super) async fn merge(planner: Planner<'_>, merge: Merge) -> Result<Option<LogicalPlan>> {
    let Some(target) = planner.fluss_target(&merge.table).await? else { return Ok(None) };
    refuse(MergeKind::Merge, &[(merge.output.is_some(), RETURNING)])?;
    if merge.clauses.is_empty() {
        return Err(Error::invalid("MERGE needs at least one WHEN clause").into());
    }
    let mut whens: Vec<When> = Vec::new();
    for clause in merge.clauses {
        let side = match clause.clause_kind {
            MergeClauseKind::Matched => Side::Both,
            MergeClauseKind::NotMatched | MergeClauseKind::NotMatchedByTarget => Side::Source,
            MergeClauseKind::NotMatchedBySource => Side::Target,
        };
        if whens.iter().any(|earlier| earlier.side == side && earlier.condition.is_none()) {
            return Err(Error::invalid(format!(
                "no row can reach a WHEN {} clause after one without AND: put that one last",
                clause.clause_kind
            ))
            .into());
        }
        let (has_where, change) = match clause.action {
            MergeAction::Delete { .. } => (false, Change::Delete),
            MergeAction::Insert(insert) => {
                (insert.insert_predicate.is_some(), inserted(&target, insert)?)
            }
            MergeAction::Update(update) => (
                update.update_predicate.is_some() || update.delete_predicate.is_some(),
                assigned(&target, update.assignments)?,
            ),
        };
        refuse(
            MergeKind::Merge,
            &[(has_where, "WHERE after an action. Write WHEN MATCHED AND condition")],
        )?;
        whens.push(When { side, condition: clause.predicate, change });
    }
    let rows = Rows::Joined(Box::new(merge.source), merge.on);
    merge::plan(target, MergeKind::Merge, rows, whens).await.map(Some)
}

pub(super) async fn update(planner: Planner<'_>, update: Update) -> Result<Option<LogicalPlan>> {
    let Some(target) = planner.fluss_target(&update.table.relation).await? else { return Ok(None) };
    let kind = MergeKind::UpdateFrom;
    refuse(
        kind,
        &[
            (update.returning.is_some() || update.output.is_some(), RETURNING),
            (!update.table.joins.is_empty(), "JOIN before SET. Put the other tables after FROM"),
            (update.limit.is_some() || !update.order_by.is_empty(), LIMIT),
            (update.or.is_some(), "OR clause"),
        ],
    )?;
    let others = match update.from {
        Some(UpdateTableFromKind::BeforeSet(tables) | UpdateTableFromKind::AfterSet(tables)) => {
            tables
        }
        None => Vec::new(),
    };
    let whens = vec![When::always(Side::Both, assigned(&target, update.assignments)?)];
    let rows = Rows::Matched(others, update.selection.map(Box::new));
    merge::plan(target, kind, rows, whens).await.map(Some)
}

const LIMIT: &str = "ORDER BY or LIMIT. Put them into a subquery, as the source";

fn tables_of(delete: &Delete) -> &[TableWithJoins] {
    let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = &delete.from;
    tables
}

pub(super) fn has_alias(delete: &Delete) -> bool {
    let is_aliased =
        |it: &TableWithJoins| matches!(it.relation, TableFactor::Table { alias: Some(_), .. });
    tables_of(delete).iter().any(is_aliased)
}

pub(super) async fn delete(planner: Planner<'_>, delete: Delete) -> Result<Option<LogicalPlan>> {
    let [table] = tables_of(&delete) else { return Ok(None) };
    let returns = delete.returning.is_some() || delete.output.is_some();
    let is_plain = table.joins.is_empty() && delete.tables.is_empty();
    // DataFusion refuses these, by their names.
    if !is_plain || (delete.using.is_none() && (returns || !delete.order_by.is_empty())) {
        return Ok(None);
    }
    let Some(mut target) = planner.fluss_target(&table.relation).await? else { return Ok(None) };
    if let Some(others) = delete.using {
        let kind = MergeKind::DeleteUsing;
        let is_limited = delete.limit.is_some() || !delete.order_by.is_empty();
        refuse(kind, &[(returns, RETURNING), (is_limited, LIMIT)])?;
        let rows = Rows::Matched(others, delete.selection.map(Box::new));
        let whens = vec![When::always(Side::Both, Change::Delete)];
        return merge::plan(target, kind, rows, whens).await.map(Some);
    }
    // Without a source no row can be met twice, so this is the DELETE that DataFusion would plan.
    let source = provider_as_source(Arc::clone(&target.provider));
    let scan = LogicalPlanBuilder::scan(target.name.clone(), Arc::clone(&source), None)?.build()?;
    let from = vec![alone(target.relation(scan, target.alias.clone()))];
    let (_, mut rows) = target.select(Vec::new(), from, delete.selection).await?;
    if let Some(expr) = delete.limit {
        let limit = ExprWithAlias { expr, alias: None };
        let limit = target.state.create_logical_expr_from_sql_expr(limit, &DFSchema::empty())?;
        rows = LogicalPlanBuilder::from(rows).limit_by_expr(None, Some(limit))?.build()?;
    }
    Ok(Some(LogicalPlan::Dml(DmlStatement::new(
        target.name,
        source,
        WriteOp::Delete,
        Arc::new(rows),
    ))))
}

/// No column has a default, so this means NULL, or the server's number.
fn is_default(value: &Expr) -> bool {
    matches!(value, Expr::Identifier(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("DEFAULT"))
}

fn means_nothing(names: &[ObjectName]) -> bool {
    matches!(names, [only] if only.to_string() == NOTHING)
}

/// The change that a `SET` list makes.
pub(super) fn assigned(target: &Target, assignments: Vec<Assignment>) -> Result<Change<Expr>> {
    let (mut names, mut values) = (Vec::new(), Vec::new());
    for Assignment { target, value } in assignments {
        let (more_names, more_values) = match (target, value) {
            (AssignmentTarget::ColumnName(name), value) => (vec![name], vec![value]),
            (AssignmentTarget::Tuple(names), Expr::Tuple(values))
                if names.len() == values.len() =>
            {
                (names, values)
            }
            (tuple, _) => {
                let message =
                    format!("SET {tuple} needs one value for each column, in parentheses");
                return Err(Error::invalid(message).into());
            }
        };
        names.extend(more_names);
        values.extend(more_values);
    }
    if means_nothing(&names) {
        return Ok(Change::Nothing);
    }
    let values =
        values.into_iter().map(|it| if is_default(&it) { Expr::value(Value::Null) } else { it });
    Ok(Change::Update(target.columns(&names)?.into_iter().zip(values).collect()))
}

fn inserted(target: &Target, insert: MergeInsertExpr) -> Result<Change<Expr>> {
    if means_nothing(&insert.columns) {
        return Ok(Change::Nothing);
    }
    let columns = match insert.columns.is_empty() {
        true => (0..target.schema.fields().len()).collect(),
        false => target.columns(&insert.columns)?,
    };
    if let MergeInsertKind::Values(values) = insert.kind
        && let [row] = &values.rows[..]
        && row.content.len() == columns.len()
    {
        let given = columns.into_iter().zip(row.content.iter().cloned());
        return Ok(Change::Insert(given.filter(|(_, value)| !is_default(value)).collect()));
    }
    let count = columns.len();
    Err(Error::invalid(format!(
        "this INSERT of a MERGE needs VALUES with one row of {count} values, one for each column"
    ))
    .into())
}
