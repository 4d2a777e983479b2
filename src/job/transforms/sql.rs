//! The `Sql` transform: a `SELECT` list, a `WHERE` and `LATERAL VIEW`s.

use std::sync::Arc;

use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use fluss_core::error::Result;
use fluss_functions::seatunnel::{Explosion, Query};
use fluss_provider::meaning;

use super::transform::{Transform, refusal};

pub(super) async fn apply(transform: &mut Transform, query: &str) -> Result<()> {
    let Query { mut statement, explosions, differences } =
        Query::parse(query, transform.schema(), transform.meaning.is_seatunnel())?;
    for difference in differences {
        transform.meaning.warn(format!("transform Sql: in SeaTunnel, unlike here, {difference}"));
    }
    meaning::prepare(&mut statement);
    // As in SeaTunnel, FROM may call the input anything.
    let (state, context) =
        (&transform.state, SessionContext::new_with_state((*transform.state).clone()));
    for table in state.resolve_table_references(&statement)? {
        context.deregister_table(table.clone())?;
        context.register_table(table, Arc::new(EmptyTable::new(Arc::clone(transform.schema()))))?;
    }
    let plan = state.statement_to_plan(statement).await?;
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    add_plan(transform, &plan)?;
    for Explosion { list, name, is_outer } in explosions {
        let list = transform.state.create_logical_expr_from_sql_expr(
            ExprWithAlias { expr: list, alias: None },
            &*transform.input()?,
        )?;
        transform.set(vec![(name.clone(), list)])?;
        transform.explode(&name, is_outer)?;
    }
    Ok(())
}

fn add_plan(transform: &mut Transform, plan: &LogicalPlan) -> Result<()> {
    let what = match plan {
        LogicalPlan::TableScan(_) => return Ok(()),
        LogicalPlan::SubqueryAlias(alias) => return add_plan(transform, &alias.input),
        LogicalPlan::Filter(node) => {
            add_plan(transform, &node.input)?;
            return transform.filter_over(&node.predicate, node.input.schema());
        }
        LogicalPlan::Projection(node) => {
            add_plan(transform, &node.input)?;
            let names = node.schema.fields().iter().map(|field| field.name().clone());
            return transform
                .project_over(names.zip(node.expr.clone()).collect(), node.input.schema());
        }
        LogicalPlan::Aggregate(_) => "an aggregate or GROUP BY",
        LogicalPlan::Window(_) => "a window function",
        LogicalPlan::Join(_) => "a JOIN",
        LogicalPlan::Sort(_) => "ORDER BY",
        LogicalPlan::Limit(_) => "LIMIT",
        LogicalPlan::Distinct(_) => "DISTINCT",
        LogicalPlan::Union(_) => "UNION",
        LogicalPlan::Unnest(_) => "UNNEST",
        _ => "anything but a SELECT from its input",
    };
    Err(refusal(what))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
    use arrow::datatypes::Int64Type;
    use fluss_core::source::{ROW_KIND_COLUMN, RowKind};
    use fluss_live::Changes;

    use super::*;
    use crate::meaning::Meaning;

    fn batch() -> RecordBatch {
        let columns: [(&str, ArrayRef); 3] = [
            ("Id", Arc::new(Int32Array::from(vec![1, 2, 3]))),
            ("v", Arc::new(Int32Array::from(vec![Some(5), None, Some(7)]))),
            (ROW_KIND_COLUMN, Arc::new(StringArray::from(vec!["+I", "-U", "-D"]))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    async fn plan(query: &str) -> Result<Transform> {
        let mut transform = Transform::new(batch().schema(), true, &Meaning::default())?;
        apply(&mut transform, query).await.map(|()| transform)
    }

    #[tokio::test]
    async fn kinds_follow_their_rows_and_stay_out_of_the_star() {
        let transform =
            plan("SELECT *, COALESCE(v, 0) + 1 AS w FROM dual WHERE Id > 1").await.unwrap();
        let Changes { rows, kinds } = transform.into_branch(0).apply(batch()).unwrap();
        assert_eq!(rows.num_columns(), 3);
        assert_eq!(rows.column(2).as_primitive::<Int64Type>().values().to_vec(), [1, 8]);
        assert_eq!(RowKind::from_column(&kinds).unwrap(), [RowKind::UpdateBefore, RowKind::Delete]);
    }

    #[tokio::test]
    async fn state_and_chance_are_refused_by_name() {
        for (query, words) in [
            ("SELECT count(*) FROM t", "aggregate"),
            ("SELECT v FROM t WHERE random() < 0.5", "not deterministic"),
            (
                "SELECT v FROM (SELECT v, now() AS at FROM t) WHERE HOUR(at) > 1",
                "not deterministic",
            ),
            ("SELECT * FROM t LIMIT 1", "LIMIT"),
            ("SELECT a.v FROM t a JOIN t b ON a.v = b.v", "JOIN"),
            ("SELECT v FROM t WHERE v IN (SELECT v FROM t)", "subquery"),
        ] {
            let message = plan(query).await.unwrap_err().to_string();
            assert!(message.contains(words), "{query}: {message}");
        }
    }

    #[tokio::test]
    async fn chance_may_fill_any_column_but_the_key() {
        let transform =
            plan("SELECT Id, uuid() AS u, CURRENT_TIMESTAMP AS at FROM t").await.unwrap();
        transform.check_key(&["Id".to_owned()]).unwrap();
        assert!(
            transform.check_key(&["u".to_owned()]).unwrap_err().to_string().contains("the key 'u'")
        );
        let rows = transform.into_branch(0).apply(batch()).unwrap().rows;
        assert_ne!(rows.column(1).slice(0, 1).to_data(), rows.column(1).slice(1, 1).to_data());
        assert_eq!(rows.column(2).null_count(), 0);
    }

    #[tokio::test]
    async fn only_a_copied_key_without_a_filter_keeps_rows_in_place() {
        for (query, expected) in [
            ("SELECT Id AS k, v + 1 AS w FROM t", true),
            ("SELECT v AS k FROM t", false),
            ("SELECT Id AS k FROM t WHERE v > 0", false),
        ] {
            let transform = plan(query).await.unwrap();
            assert_eq!(
                transform.keeps_rows_in_place(&["Id".to_owned()], &["k".to_owned()]),
                expected,
                "{query}"
            );
        }
    }
}
