//! `Sql` transforms: projections and filters, applied to each batch with its row kinds beside it.
//!
//! A `-D` finds the row that its `+I` wrote only if both are transformed alike. So whatever keeps
//! state, or may answer differently a second time, is refused.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::config::Dialect;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::prelude::{SessionConfig, SessionContext};
use fluss_core::error::{Error, Result};
use fluss_core::source::ROW_KIND_COLUMN;
use fluss_live::{Branch, Calc};
use fluss_provider::{install_planner, meaning};

/// Everything that happens to one source's batches on their way to a sink.
#[derive(Debug)]
pub(crate) struct Transform {
    kind_column: Option<usize>,
    calc: Calc,
    schema: SchemaRef,
    /// For each output column, the source column that it copies unchanged, if any.
    origins: Vec<Option<String>>,
}

impl Transform {
    pub(crate) async fn plan(source: SchemaRef, queries: &[String]) -> Result<Self> {
        let names: Vec<_> = source.fields().iter().map(|field| field.name().clone()).collect();
        let mut transform = Self {
            kind_column: source.index_of(ROW_KIND_COLUMN).ok(),
            calc: Calc::default(),
            schema: source,
            origins: names.iter().cloned().map(Some).collect(),
        };
        transform.select(
            &names.into_iter().filter(|name| name != ROW_KIND_COLUMN).collect::<Vec<_>>(),
        )?;
        for query in queries {
            transform.add_query(query).await.map_err(|e| e.context("transform Sql"))?;
        }
        Ok(transform)
    }

    /// The columns that come out, all nullable.
    pub(crate) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Whether the old and the new row of an update always reach the same row of a target with
    /// `target_key`. If so, the sink does not need the `-U`.
    pub(crate) fn keeps_rows_in_place(&self, source_key: &[String], target_key: &[String]) -> bool {
        let is_source_key = |name: &String| {
            let origin =
                self.schema.index_of(name).ok().and_then(|index| self.origins.get(index)?.as_ref());
            origin.is_some_and(|origin| source_key.contains(origin))
        };
        target_key.iter().all(is_source_key) && !self.calc.filters()
    }

    /// Keeps these columns, in this order.
    pub(crate) fn select(&mut self, names: &[String]) -> Result<()> {
        let mut columns = Vec::new();
        for name in names {
            let column: Arc<dyn PhysicalExpr> =
                Arc::new(Column::new(name, self.schema.index_of(name)?));
            columns.push((name.clone(), column));
        }
        self.project(columns)
    }

    fn project(&mut self, columns: Vec<(String, Arc<dyn PhysicalExpr>)>) -> Result<()> {
        let (mut fields, mut origins, mut exprs) = (Vec::new(), Vec::new(), Vec::new());
        for (name, expr) in columns {
            fields.push(Field::new(name, expr.data_type(&self.schema)?, true));
            origins.push(
                expr.downcast_ref::<Column>()
                    .and_then(|column| self.origins.get(column.index())?.clone()),
            );
            exprs.push(expr);
        }
        (self.schema, self.origins) = (Arc::new(Schema::new(fields)), origins);
        self.calc.project(exprs, Arc::clone(&self.schema));
        Ok(())
    }

    async fn add_query(&mut self, query: &str) -> Result<()> {
        // As in SeaTunnel, names keep their case, and FROM may call the input anything.
        let mut config = SessionConfig::new();
        config.options_mut().sql_parser.enable_ident_normalization = false;
        config.options_mut().sql_parser.map_string_types_to_utf8view = false;
        let context = SessionContext::new_with_config(config);
        install_planner(&context);
        let state = context.state();
        let mut statement = state.sql_to_statement(query, &Dialect::Generic)?;
        meaning::prepare(&mut statement);
        for table in state.resolve_table_references(&statement)? {
            context.register_table(table, Arc::new(EmptyTable::new(Arc::clone(&self.schema))))?;
        }
        let plan = state.statement_to_plan(statement).await?;
        let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        self.add_plan(&context, &plan)
    }

    fn add_plan(&mut self, context: &SessionContext, plan: &LogicalPlan) -> Result<()> {
        let what = match plan {
            LogicalPlan::TableScan(_) => return Ok(()),
            LogicalPlan::SubqueryAlias(alias) => return self.add_plan(context, &alias.input),
            LogicalPlan::Filter(node) => {
                self.add_plan(context, &node.input)?;
                self.calc.filter(compile(context, &node.predicate, node.input.schema())?);
                return Ok(());
            }
            LogicalPlan::Projection(node) => {
                self.add_plan(context, &node.input)?;
                let mut columns = Vec::new();
                for (expr, field) in node.expr.iter().zip(node.schema.fields().iter()) {
                    columns
                        .push((field.name().clone(), compile(context, expr, node.input.schema())?));
                }
                return self.project(columns);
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

    /// The transform as the branch of the input numbered `input`.
    pub(crate) fn into_branch(self, input: usize) -> Branch {
        Branch { input, kinds: self.kind_column, calc: self.calc }
    }
}

fn refusal(what: &str) -> Error {
    Error::unsupported(format!(
        "{what} cannot be used in a job, which could not repeat its result after a restart. \
         A transform may hold a SELECT list and a WHERE over one row at a time. For more, write the job as a .sql file."
    ))
}

fn compile(
    context: &SessionContext,
    expr: &Expr,
    input: &DFSchemaRef,
) -> Result<Arc<dyn PhysicalExpr>> {
    let mut refused = None;
    expr.apply(|part| {
        refused = match part {
            Expr::ScalarFunction(call)
                if call.func.signature().volatility != Volatility::Immutable =>
            {
                Some(format!("{}(), which is not deterministic,", call.name()))
            }
            Expr::Exists(_) | Expr::InSubquery(_) | Expr::ScalarSubquery(_) => {
                Some("a subquery".to_owned())
            }
            _ => None,
        };
        Ok(if refused.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    })?;
    if let Some(what) = refused {
        return Err(refusal(&what));
    }
    // Some functions, such as `coalesce`, exist only to be simplified into something else.
    Ok(context.create_physical_expr(meaning::simplify(expr.clone().unalias(), input)?, input)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
    use arrow::datatypes::Int64Type;
    use fluss_core::source::RowKind;
    use fluss_live::Changes;

    use super::*;

    fn batch() -> RecordBatch {
        let columns: [(&str, ArrayRef); 3] = [
            ("Id", Arc::new(Int32Array::from(vec![1, 2, 3]))),
            ("v", Arc::new(Int32Array::from(vec![Some(5), None, Some(7)]))),
            (ROW_KIND_COLUMN, Arc::new(StringArray::from(vec!["+I", "-U", "-D"]))),
        ];
        RecordBatch::try_from_iter(columns).unwrap()
    }

    async fn plan(query: &str) -> Result<Transform> {
        Transform::plan(batch().schema(), &[query.to_owned()]).await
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
            ("SELECT random() FROM t", "random()"),
            ("SELECT now() FROM t", "now()"),
            ("SELECT * FROM t LIMIT 1", "LIMIT"),
            ("SELECT a.v FROM t a JOIN t b ON a.v = b.v", "JOIN"),
            ("SELECT v FROM t WHERE v IN (SELECT v FROM t)", "subquery"),
        ] {
            let message = plan(query).await.unwrap_err().to_string();
            assert!(message.contains(words), "{query}: {message}");
        }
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
