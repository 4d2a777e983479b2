//! The writes that DataFusion's planner refuses, or hands to a table unplanned.
//!
//! ```text
//! MERGE, UPDATE … FROM, DELETE … USING ─ clauses ─┐
//! INSERT … ON CONFLICT ─ insert ──────────────────┴─ merge ─▶ a join, and each row's clause
//! ```
//!
//! DataFusion plans their expressions and sources as queries, of which `target` makes the syntax.

mod clauses;
mod insert;
mod merge;
mod target;
mod tokens;

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, LogicalPlan, PlanType, ToStringifiedPlan};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{SetExpr, Statement};
use fluss_core::error::Error;
use fluss_provider::MergeTarget;
use futures::future::BoxFuture;

use self::target::{Planner, template};
pub(crate) use self::tokens::respell;
use crate::inner_values;
use crate::inspect::contains;

/// Plans `statement`, in which the names `calls` mean only table functions.
pub(crate) fn plan(
    state: &SessionState,
    mut statement: Ast,
    calls: Vec<String>,
) -> BoxFuture<'_, Result<LogicalPlan>> {
    Box::pin(async move {
        if let Some(inner) = innermost(&mut statement).filter(|inner| is_ours(inner)) {
            let planner = Planner { state, calls: &calls, with: None };
            match plan_write(planner, inner.clone()).await {
                Ok(Some(write)) => {
                    *inner = Statement::Query(template()?);
                    return Ok(around(state.statement_to_plan(statement).await?, write));
                }
                Ok(None) => {}
                // DataFusion ignores the alias of a DELETE, so its table may go by its name instead.
                Err(error) if matches!(inner, Statement::Delete(it) if it.using.is_none()) => {
                    return inner_values::plan(state, statement, calls).await.map_err(|_| error);
                }
                Err(error) => return Err(error),
            }
        }
        inner_values::plan(state, statement, calls).await
    })
}

/// Refuses `plan` if it has a merge, which `problem` is said of.
pub(crate) fn refuse_merge(plan: &LogicalPlan, problem: &str) -> Result<(), Error> {
    let mut kind = None;
    contains(plan, |node| {
        if let LogicalPlan::Dml(write) = node
            && let Ok(target) = source_as_provider(&write.target)
        {
            kind = target.downcast_ref().map(MergeTarget::kind);
        }
        kind.is_some()
    });
    kind.map_or(Ok(()), |kind| Err(Error::unsupported(format!("{} {problem}", kind.name()))))
}

/// `statement`, or the one that it explains or prepares.
fn innermost(statement: &mut Ast) -> Option<&mut Statement> {
    fn within(statement: &mut Statement) -> &mut Statement {
        match statement {
            Statement::Prepare { statement, .. } | Statement::Explain { statement, .. } => {
                within(statement)
            }
            other => other,
        }
    }
    match statement {
        Ast::Statement(statement) => Some(within(statement)),
        Ast::Explain(explain) => innermost(&mut explain.statement),
        _ => None,
    }
}

/// `outer`, with `inner` as the plan that it explains or prepares. If it does neither, `inner`.
fn around(mut outer: LogicalPlan, inner: LogicalPlan) -> LogicalPlan {
    let (LogicalPlan::Explain(logical_expr::Explain { plan, .. })
    | LogicalPlan::Analyze(logical_expr::Analyze { input: plan, .. })
    | LogicalPlan::Statement(logical_expr::Statement::Prepare(logical_expr::Prepare {
        input: plan,
        ..
    }))) = &mut outer
    else {
        return inner;
    };
    *plan = Arc::new(around(plan.as_ref().clone(), inner));
    if let LogicalPlan::Explain(it) = &mut outer {
        it.stringified_plans = vec![it.plan.to_stringified(PlanType::InitialLogicalPlan)];
    }
    outer
}

fn is_ours(statement: &Statement) -> bool {
    match statement {
        Statement::Merge(_) => true,
        Statement::Insert(it) => {
            it.on.is_some() || it.partitioned.is_some() || it.table_alias.is_some()
        }
        Statement::Update(update) => update.from.is_some(),
        Statement::Delete(delete) => delete.using.is_some() || clauses::has_alias(delete),
        Statement::Query(query) => write_in(&query.body).is_some(),
        _ => false,
    }
}

/// The write that follows a `WITH`.
fn write_in(body: &SetExpr) -> Option<&Statement> {
    match body {
        SetExpr::Insert(it) | SetExpr::Update(it) | SetExpr::Delete(it) | SetExpr::Merge(it) => {
            Some(it)
        }
        _ => None,
    }
}

/// The plan of a write, unless it is left to DataFusion, as one to another kind of table is.
async fn plan_write(
    mut planner: Planner<'_>,
    mut statement: Statement,
) -> Result<Option<LogicalPlan>> {
    if let Statement::Query(query) = &statement
        && let Some(write) = write_in(&query.body)
    {
        planner.with.clone_from(&query.with);
        statement = write.clone();
    }
    match statement {
        Statement::Insert(insert) => Box::pin(insert::plan(planner, insert)).await,
        Statement::Merge(merge) => Box::pin(clauses::merge(planner, merge)).await,
        Statement::Update(update) => Box::pin(clauses::update(planner, update)).await,
        Statement::Delete(delete) => Box::pin(clauses::delete(planner, delete)).await,
        _ => Ok(None),
    }
}
