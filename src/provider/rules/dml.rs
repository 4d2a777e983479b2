//! Plans every write to a Fluss table from the statement's real input.
//!
//! An analyzer rule sees that input before the optimizer has folded any of it away. It turns each
//! statement into an insert into a [`WriteTarget`], which knows the columns and the operation.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, Projection, WriteOp,
};
use datafusion::optimizer::AnalyzerRule;
use fluss_client::meta::TableInfo;
use fluss_client::read::Shape;
use fluss_client::write::Operation;
use fluss_core::error::Error;

use super::merge::MergeTarget;
use super::target::WriteTarget;
use super::values::{inserted, uncast, updated_columns};
use crate::table::FlussTable;
use crate::table::write::writable;

#[derive(Debug)]
pub(super) struct FlussDml;

impl AnalyzerRule for FlussDml {
    fn name(&self) -> &str {
        "fluss_dml"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        let zone = config.execution.time_zone.as_deref();
        plan.transform_down(|plan| match &plan {
            LogicalPlan::Dml(dml) => {
                Ok(rewrite(dml, zone)?.map_or(Transformed::no(plan), Transformed::yes))
            }
            _ => Ok(Transformed::no(plan)),
        })
        .data()
    }
}

fn rewrite(dml: &DmlStatement, zone: Option<&str>) -> Result<Option<LogicalPlan>> {
    let Ok(provider) = source_as_provider(&dml.target) else { return Ok(None) };
    if let Some(merge) = provider.downcast_ref::<MergeTarget>() {
        return (dml.op == WriteOp::Update).then(|| merge.analyze(dml, zone)).transpose();
    }
    let Some(fluss) = provider.downcast_ref::<FlussTable>() else { return Ok(None) };
    let table = writable(fluss.source())?;
    let (operation, input) = match (&dml.op, &*dml.input) {
        (WriteOp::Insert(_), LogicalPlan::Projection(projection)) => {
            insert(&table, projection, zone)?
        }
        (WriteOp::Update, LogicalPlan::Projection(projection)) => update(&table, projection)?,
        (WriteOp::Delete, rows) => delete(&table, rows)?,
        (WriteOp::Truncate, _) => delete(
            &table,
            &LogicalPlanBuilder::scan(dml.table_name.clone(), Arc::clone(&dml.target), None)?
                .build()?,
        )?,
        _ => return Ok(None),
    };
    let op = if let WriteOp::Insert(op) = dml.op { op } else { InsertOp::Append };
    let target = WriteTarget {
        table: fluss.duplicate(),
        operation,
        schema: Arc::clone(input.schema().inner()),
    };
    let target = provider_as_source(Arc::new(target));
    Ok(Some(LogicalPlan::Dml(DmlStatement::new(
        dml.table_name.clone(),
        target,
        WriteOp::Insert(op),
        Arc::new(input),
    ))))
}

/// `plan`, which picks rows of the table that its first leaf scans, with one more column: the
/// bucket in which each row is stored. Clients do not all put a key in the same bucket.
fn locate(plan: &LogicalPlan) -> Result<LogicalPlan> {
    if let LogicalPlan::TableScan(scan) = plan {
        let provider = source_as_provider(&scan.source)?;
        let Some(table) = provider.downcast_ref::<FlussTable>() else {
            return internal_err!("{} is not the table that is changed", scan.table_name);
        };
        let located = provider_as_source(Arc::new(table.located()?));
        return LogicalPlanBuilder::scan_with_filters(
            scan.table_name.clone(),
            located,
            None,
            scan.filters.clone(),
        )?
        .build();
    }
    let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    let Some(first) = inputs.first_mut() else {
        return internal_err!("the rows to change do not come from their table");
    };
    *first = locate(first)?;
    let mut exprs = plan.expressions();
    if matches!(plan, LogicalPlan::Projection(_)) {
        exprs.push(found_in(first)?);
    }
    plan.with_new_exprs(exprs, inputs)
}

/// The column that [`locate`] has added to `plan`.
fn found_in(plan: &LogicalPlan) -> Result<Expr> {
    let column = plan.schema().qualified_field_with_unqualified_name(Shape::FOUND_IN)?;
    Ok(Expr::Column(column.into()))
}

/// The input of an operation that changes `rows` in place: `exprs`, and then each row's bucket.
fn in_place(mut exprs: Vec<Expr>, rows: &LogicalPlan) -> Result<LogicalPlan> {
    let rows = locate(rows)?;
    exprs.push(found_in(&rows)?);
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(rows))?))
}

/// The table columns of `values`, and their expressions under the columns' names.
fn named(table: &TableInfo, values: Vec<(usize, Expr)>) -> (Vec<usize>, Vec<Expr>) {
    let name = |(column, expr): (usize, Expr)| (column, expr.alias(&table.columns()[column].name));
    values.into_iter().map(name).unzip()
}

fn insert(
    table: &TableInfo,
    projection: &Projection,
    zone: Option<&str>,
) -> Result<(Operation, LogicalPlan)> {
    let (values, input) = inserted(table, projection, zone)?;
    let (columns, exprs) = named(table, values);
    Ok((Operation::Put(columns), LogicalPlan::Projection(Projection::try_new(exprs, input)?)))
}

fn update(table: &TableInfo, projection: &Projection) -> Result<(Operation, LogicalPlan)> {
    if projection.expr.len() != table.columns().len() {
        return internal_err!("an UPDATE does not give every column");
    }
    let is_unchanged = |column: usize| {
        let source = projection.expr[column].clone().unalias();
        source.try_as_col().and_then(|used| projection.input.schema().maybe_index_of_column(used))
            == Some(column)
    };
    let columns = updated_columns(table, |column| !is_unchanged(column))?;
    if let Some(&key) = table.primary_key.iter().find(|&&key| !is_unchanged(key)) {
        let name = &table.columns()[key].name;
        return Err(Error::invalid(format!(
            "column '{name}' is part of the primary key, which UPDATE cannot change. INSERT the new row and DELETE the old."
        ))
        .into());
    }
    let values =
        columns.into_iter().map(|column| (column, uncast(&projection.expr[column]).clone()));
    let (columns, exprs) = named(table, values.collect());
    Ok((Operation::Update(columns), in_place(exprs, &projection.input)?))
}

fn delete(table: &TableInfo, rows: &LogicalPlan) -> Result<(Operation, LogicalPlan)> {
    Operation::Delete.check(table)?;
    let columns = rows.schema().columns();
    let key = table
        .primary_key
        .iter()
        .filter_map(|&key| columns.get(key).cloned())
        .map(Expr::Column)
        .collect();
    Ok((Operation::Delete, in_place(key, rows)?))
}

#[cfg(test)]
mod tests {
    use datafusion::prelude::SessionContext;

    use super::*;
    use crate::testing::{source, table};

    /// What a statement does to its table, and the optimised plan of the rows that it writes.
    async fn planned(sql: &str) -> Result<(Operation, String)> {
        let ctx = SessionContext::new();
        crate::install_planner(&ctx);
        for (name, key, shape) in [
            ("keyed", &["k"][..], Shape::Current),
            ("plain", &[], Shape::Current),
            ("changes", &["k"], Shape::Log { metadata: false }),
        ] {
            ctx.register_table(name, Arc::new(FlussTable::new(source(table(name, key), shape))))?;
        }
        let state = ctx.state();
        let LogicalPlan::Dml(dml) = state.optimize(&state.create_logical_plan(sql).await?)? else {
            panic!("{sql} is no write");
        };
        let target = source_as_provider(&dml.target)?;
        let operation = target.downcast_ref::<WriteTarget>().unwrap().operation.clone();
        Ok((operation, dml.input.display_indent().to_string()))
    }

    #[tokio::test]
    async fn delete_keeps_the_conditions_that_datafusion_would_drop() {
        for (condition, node) in
            [("false", "EmptyRelation"), ("k IN (SELECT k FROM plain)", "LeftSemi Join")]
        {
            let (operation, rows) =
                planned(&format!("DELETE FROM keyed WHERE {condition}")).await.unwrap();
            assert_eq!(operation, Operation::Delete);
            assert!(rows.contains(node), "{rows}");
        }
    }

    #[tokio::test]
    async fn upsert_writes_the_key_and_only_the_columns_that_it_names() {
        for (sql, operation) in [
            ("INSERT INTO keyed (note, k) VALUES ('a', 1)", Operation::Put(vec![0, 3])),
            ("UPDATE keyed SET price = 1 WHERE note = 'a'", Operation::Update(vec![0, 2])),
            ("INSERT INTO plain (k) VALUES (1)", Operation::Put(vec![0, 1, 2, 3])),
        ] {
            assert_eq!(planned(sql).await.unwrap().0, operation, "{sql}");
        }
    }

    #[tokio::test]
    async fn write_that_cannot_be_done_is_refused_with_its_cause() {
        for (sql, cause) in [
            ("UPDATE keyed SET k = k + 1", "part of the primary key"),
            ("DELETE FROM plain", "only takes appends"),
            ("DELETE FROM changes", "read-only"),
            ("INSERT INTO keyed (k, price) VALUES (1, 1.005)", "column 'price'"),
        ] {
            let message = planned(sql).await.unwrap_err().to_string();
            assert!(message.contains(cause), "{sql}: {message}");
        }
    }
}
