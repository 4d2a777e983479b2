//! `INSERT` with a `PARTITION` list, an alias, a `WITH` before it, or `ON CONFLICT`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    DmlStatement, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, cast,
};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, ConflictTarget, ExprWithAlias, Ident, Insert, OnConflict,
    OnConflictAction, OnInsert, SetExpr, Statement, TableObject,
};
use fluss_core::error::Error;
use fluss_provider::exec::MergeKind;
use fluss_provider::meaning::session_zone;
use fluss_provider::{Change, MergeTarget};

use super::clauses::{RETURNING, assigned, refuse};
use super::merge::{self, Rows, Side, When};
use super::target::{Planner, Target, template};
use super::tokens::ALIAS;
use crate::{file_load, inner_values, select_names};

/// What `DO UPDATE` calls the row that would have been inserted.
const EXCLUDED: &str = "excluded";

pub(super) async fn plan(planner: Planner<'_>, mut insert: Insert) -> Result<Option<LogicalPlan>> {
    let TableObject::TableName(name) = &insert.table else { return Ok(None) };
    let (mut alias, mut pairs) = (insert.table_alias.take().map(|it| it.alias), Vec::new());
    for pair in insert.partitioned.take().into_iter().flatten() {
        match pair_of(pair)? {
            (name, ast::Expr::Identifier(given)) if name.value == ALIAS => alias = Some(given),
            pair => pairs.push(pair),
        }
    }
    let target = planner.target(name, alias).await?;
    let fixed = fixed_values(&target, pairs)?;
    let is_fixed = |column: &usize| fixed.iter().any(|(other, _)| other == column);
    let mut given = target.columns(&insert.columns)?;
    if let Some(column) = given.iter().find(|column| is_fixed(column)) {
        let name = target.quoted(*column).value;
        return Err(Error::invalid(format!(
            "column '{name}' has its value in PARTITION: leave it out of the list of columns"
        ))
        .into());
    }
    if given.is_empty() {
        given.extend((0..target.schema.fields().len()).filter(|column| !is_fixed(column)));
    }
    insert.columns = given.iter().map(|column| vec![target.quoted(*column)].into()).collect();
    given.extend(fixed.iter().map(|(column, _)| column));

    let conflict = match insert.on.take() {
        None => None,
        Some(OnInsert::OnConflict(conflict)) => Some(conflict),
        Some(_) => {
            let message = "ON DUPLICATE KEY UPDATE is not supported: write ON CONFLICT DO UPDATE SET a = excluded.a";
            return Err(Error::unsupported(message).into());
        }
    };
    if conflict.is_some() {
        let replaces = insert.overwrite || insert.replace_into || insert.or.is_some();
        refuse(
            MergeKind::DoUpdate,
            &[
                (insert.returning.is_some() || insert.output.is_some(), RETURNING),
                (replaces, "OVERWRITE or REPLACE. Write INSERT INTO"),
            ],
        )?;
    }
    let write = with_values(plain(&planner, insert).await?, fixed)?;
    match conflict {
        None => Ok(Some(LogicalPlan::Dml(write))),
        Some(conflict) => on_conflict(target, write, &given, conflict).await.map(Some),
    }
}

fn pair_of(pair: ast::Expr) -> Result<(Ident, ast::Expr)> {
    if let ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } = &pair
        && let ast::Expr::Identifier(name) = &**left
    {
        return Ok((name.clone(), (**right).clone()));
    }
    Err(Error::invalid(format!(
        "PARTITION takes column = value, not {pair}. Leave out a column whose values the query gives."
    ))
    .into())
}

/// The columns of a `PARTITION` list, with their values.
fn fixed_values(target: &Target, pairs: Vec<(Ident, ast::Expr)>) -> Result<Vec<(usize, Expr)>> {
    let names: Vec<_> = pairs.iter().map(|(name, _)| vec![name.clone()].into()).collect();
    let mut fixed = Vec::new();
    for (column, (name, expr)) in target.columns(&names)?.into_iter().zip(pairs) {
        if target.fluss().is_ok_and(|it| !it.source().first_table().partition_key.contains(&column))
        {
            return Err(Error::invalid(format!(
                "{} is not partitioned by '{}': give its value in the query instead",
                target.name, name.value
            ))
            .into());
        }
        let value = ExprWithAlias { expr, alias: None };
        let mut value =
            target.state.create_logical_expr_from_sql_expr(value, &DFSchema::empty())?;
        if let Expr::Placeholder(parameter) = &mut value {
            parameter.field = Some(Arc::clone(&target.schema.fields()[column]));
        }
        fixed.push((column, value));
    }
    Ok(fixed)
}

/// The plan of an `INSERT` that has nothing left that DataFusion refuses.
async fn plain(planner: &Planner<'_>, mut insert: Insert) -> Result<DmlStatement> {
    if let (Some(with), Some(source)) = (&planner.with, &mut insert.source) {
        if source.with.is_some() {
            let inner = std::mem::replace(source, template()?);
            *source.body = SetExpr::Query(inner);
        }
        source.with = Some(with.clone());
    }
    let mut statement = Ast::Statement(Box::new(Statement::Insert(insert)));
    select_names::name_apart(&mut statement);
    match inner_values::plan(planner.state, statement, planner.calls.to_vec()).await? {
        LogicalPlan::Dml(write) => Ok(write),
        _ => internal_err!("an INSERT is a write"),
    }
}

/// `write`, with `fixed` values for columns that it left out.
fn with_values(mut write: DmlStatement, fixed: Vec<(usize, Expr)>) -> Result<DmlStatement> {
    let LogicalPlan::Projection(row) = &*write.input else {
        return internal_err!("an INSERT gives its columns in a projection");
    };
    let mut exprs = row.expr.clone();
    for (at, (expr, field)) in exprs.iter_mut().zip(row.schema.fields()).enumerate() {
        if let Some((_, value)) = fixed.iter().find(|(column, _)| *column == at) {
            *expr =
                value.clone().cast_to(field.data_type(), &DFSchema::empty())?.alias(field.name());
        }
    }
    write.input =
        Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, Arc::clone(&row.input))?));
    Ok(write)
}

/// The merge whose source is the rows of `write`, which has values for the columns `given`.
async fn on_conflict(
    mut target: Target,
    write: DmlStatement,
    given: &[usize],
    conflict: OnConflict,
) -> Result<LogicalPlan> {
    let key = conflict_key(&target, conflict.conflict_target)?;
    let rows = MergeTarget::proposed_by(file_load::unguessed(&target.state, write)?)?;
    let rows = in_zone(rows, session_zone(target.state.config_options()))?;
    let source = Box::new(target.relation(rows, Ident::new(EXCLUDED)));
    let column_of = |table: &Ident, column: usize| {
        ast::Expr::CompoundIdentifier(vec![table.clone(), target.quoted(column)])
    };
    let new = |column: usize| column_of(&Ident::new(EXCLUDED), column);
    let insert = Change::Insert(given.iter().map(|column| (*column, new(*column))).collect());
    let OnConflictAction::DoUpdate(update) = conflict.action else {
        inner_values::keep_order(&mut target.state);
        let whens = vec![When::always(Side::Both, insert)];
        return merge::plan(target, MergeKind::DoNothing, Rows::Source(source), whens).await;
    };
    let binary =
        |left, op, right| ast::Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) };
    let same =
        key.into_iter().map(|it| binary(new(it), BinaryOperator::Eq, column_of(&target.alias, it)));
    let Some(on) = same.reduce(|all, one| binary(all, BinaryOperator::And, one)) else {
        return internal_err!("a key has columns");
    };
    let change = assigned(&target, update.assignments)?;
    let whens = vec![
        When { side: Side::Both, condition: update.selection, change },
        When::always(Side::Source, insert),
    ];
    merge::plan(target, MergeKind::DoUpdate, Rows::Joined(source, Box::new(on)), whens).await
}

/// The columns of the primary key, which is all that rows can conflict on.
fn conflict_key(target: &Target, named: Option<ConflictTarget>) -> Result<BTreeSet<usize>> {
    let table = target.fluss()?.source().first_table();
    let key: BTreeSet<_> = table.primary_key.iter().copied().collect();
    let is_key = match named {
        None => true,
        Some(ConflictTarget::OnConstraint(_)) => false,
        Some(ConflictTarget::Columns(names)) => {
            names.iter().map(|name| target.column(name)).collect::<Result<BTreeSet<_>>>()? == key
        }
    };
    let (name, columns) = (&table.name, table.definition.primary_key.join(", "));
    let problem = match is_key {
        _ if key.is_empty() => format!(
            "{name} is a log table, so it has no key to conflict on. Use MERGE with WHEN NOT MATCHED."
        ),
        true => return Ok(key),
        false => format!(
            "rows of {name} conflict only on its primary key: write ON CONFLICT ({columns}), or use MERGE"
        ),
    };
    Err(Error::invalid(problem).into())
}

/// `rows` with their instants in the session's zone, as those of a table are read.
fn in_zone(rows: LogicalPlan, zone: Option<&str>) -> Result<LogicalPlan> {
    let Some(zone) = zone else { return Ok(rows) };
    let exprs: Vec<_> = (rows.schema().columns().into_iter().zip(rows.schema().fields()))
        .map(|(column, field)| match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                cast(Expr::Column(column), DataType::Timestamp(*unit, Some(zone.into())))
                    .alias(field.name())
            }
            _ => Expr::Column(column),
        })
        .collect();
    LogicalPlanBuilder::from(rows).project(exprs)?.build()
}
