//! `JOIN t FOR SYSTEM_TIME AS OF proctime`: a table that is looked up, where another would be followed.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result as DataFusionResult};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::read::Shape;
use fluss_core::error::{Error, Result};
use fluss_core::forward_async;
use fluss_provider::FlussTable;
use futures::future::BoxFuture;

use super::clock::is_proctime;
use super::options::ConnectorOptions;

type Planned = DataFusionResult<Arc<dyn ExecutionPlan>>;

/// To a batch query it is the table itself.
#[derive(Debug)]
pub(crate) struct AsOf {
    pub(crate) table: Arc<dyn TableProvider>,
    /// The other side's column that it is read as of, unless that is `PROCTIME()` itself.
    time: Option<Column>,
}

impl AsOf {
    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Planned> {
        self.table.scan(state, projection, filters, limit)
    }
}

impl TableProvider for AsOf {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => plan_scan);
}

/// The plan of a table's name, marked as read at the time `time`.
pub fn as_of(table: LogicalPlan, time: Option<Column>) -> Result<LogicalPlan> {
    let mark = |node| {
        let LogicalPlan::TableScan(mut scan) = node else { return Ok(Transformed::no(node)) };
        let table = source_as_provider(&scan.source)?;
        let is_keyed = |it: &FlussTable| {
            !it.primary_key().is_empty() && it.source().spec().shape == Shape::Current
        };
        if !table.downcast_ref::<FlussTable>().is_some_and(is_keyed) {
            let message = format!(
                "FOR SYSTEM_TIME AS OF looks rows up by key, and {} has no primary key. Join it without that clause.",
                scan.table_name
            );
            return Err(Error::invalid(message).into());
        }
        if let Some(table) = table.downcast_ref::<FlussTable>() {
            ConnectorOptions::of(table.source().first_table()).check_lookup()?;
        }
        scan.source = provider_as_source(Arc::new(AsOf { table, time: time.clone() }));
        Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
    };
    Ok(table.transform_up(mark).data()?)
}

/// The time that the table is read as of, if `plan` is one with that mark.
fn mark_of(plan: &LogicalPlan) -> Option<Option<Column>> {
    match (plan, &plan.inputs()[..]) {
        (LogicalPlan::TableScan(scan), _) => {
            Some(source_as_provider(&scan.source).ok()?.downcast_ref::<AsOf>()?.time.clone())
        }
        (_, [input]) => mark_of(input),
        _ => None,
    }
}

fn is_proctime_column(plan: &LogicalPlan, column: &Column) -> bool {
    let Some(index) = plan.schema().maybe_index_of_column(column) else { return false };
    match plan {
        LogicalPlan::Projection(node) => match node.expr[index].clone().unalias() {
            Expr::Column(inner) => is_proctime_column(&node.input, &inner),
            other => is_proctime(&other),
        },
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            let inputs = plan.inputs();
            inputs.iter().all(|input| {
                is_proctime_column(input, &input.schema().qualified_field(index).into())
            })
        }
        _ => plan.inputs().iter().any(|input| is_proctime_column(input, column)),
    }
}

/// Refuses a table that is read as of any time but the present, in a plan that has not been optimised.
pub fn check_as_of(plan: &LogicalPlan) -> Result<()> {
    let mut unchecked = 0_usize;
    plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Join(join) => {
                for (table, other) in [(&join.right, &join.left), (&join.left, &join.right)] {
                    let time = mark_of(table).flatten();
                    let is_present = |time: &Column| {
                        let named = other.schema().columns().into_iter().filter(|it| {
                            it.name.eq_ignore_ascii_case(&time.name)
                                && (time.relation.is_none()
                                    || it
                                        .relation
                                        .as_ref()
                                        .zip(time.relation.as_ref())
                                        .is_some_and(|(a, b)| a.resolved_eq(b)))
                        });
                        named.into_iter().any(|column| is_proctime_column(other, &column))
                    };
                    unchecked =
                        unchecked.wrapping_sub(time.is_some_and(|time| is_present(&time)).into());
                }
            }
            LogicalPlan::TableScan(_) => {
                unchecked = unchecked.wrapping_add(mark_of(node).flatten().is_some().into())
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if unchecked != 0 {
        return Err(Error::unsupported(
            "FOR SYSTEM_TIME AS OF takes PROCTIME(), or a column of the join's other side that is PROCTIME(). \
             Fluss cannot look a row up as of an event's time. Without the clause, the join follows both tables.",
        ));
    }
    Ok(())
}
