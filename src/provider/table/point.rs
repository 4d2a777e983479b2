//! The physical plan of a query of one key, made before the key is known.
//!
//! DataFusion has no physical expression for a parameter. So the lookup takes over every test
//! `column = $n`, and the nodes above it are the same for all values.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlan, Operator, TableProviderFilterPushDown, TableScan, TableType, lit,
};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use fluss_client::read::{FlussSource, Narrowing};
use fluss_core::forward_async;
use futures::future::BoxFuture;

use super::pushdown;
use crate::exec::LookupExec;

type Plan = Arc<dyn ExecutionPlan>;

/// It never looks its table up again. The holder must make sure that the table is unchanged before
/// it believes a result.
pub struct PointPlan {
    plan: Plan,
    table: Arc<PointTable>,
    filters: Vec<Expr>,
}

/// What the planner sees in the place of the table.
#[derive(Debug)]
struct PointTable {
    source: FlussSource,
    /// A value of each parameter's type.
    samples: Vec<ScalarValue>,
}

impl PointPlan {
    /// The column and the parameter's index, if `expr` is `column = $n` in a type whose values
    /// compare as they are, so that no rule of the planner would look at the value.
    pub fn key_test(expr: &Expr) -> Option<(&Column, usize)> {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = expr else {
            return None;
        };
        let ((Expr::Column(column), Expr::Placeholder(parameter))
        | (Expr::Placeholder(parameter), Expr::Column(column))) = (&**left, &**right)
        else {
            return None;
        };
        let data_type = parameter.field.as_ref()?.data_type();
        let index = parameter.id.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?;
        (data_type.is_integer() || matches!(data_type, DataType::Utf8 | DataType::Date32))
            .then_some((column, index))
    }

    /// The lookup that is all that `plan` reads.
    pub fn lookup_of(plan: &Plan) -> Option<&LookupExec> {
        match plan.children()[..] {
            [child] => Self::lookup_of(child),
            _ => plan.downcast_ref(),
        }
    }

    /// `None` unless `plan`, whose one scan is of `source` and whose parameters have these types,
    /// is a lookup for all their values.
    pub async fn new(
        state: &SessionState,
        plan: &LogicalPlan,
        source: FlussSource,
        parameters: &[DataType],
    ) -> Option<Self> {
        let samples = parameters.iter().map(ScalarValue::new_default).collect::<Result<_>>();
        let table = Arc::new(PointTable { source, samples: samples.ok()? });
        let replace = |node| match node {
            LogicalPlan::TableScan(scan) => {
                let source = provider_as_source(Arc::clone(&table) as _);
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
            }
            other => Ok(Transformed::no(other)),
        };
        let logical = state.optimize(&plan.clone().transform_up(replace).ok()?.data).ok()?;
        let plan = state.query_planner().create_physical_plan(&logical, state).await.ok()?;
        Self::lookup_of(&plan)?;
        let mut node = &logical;
        loop {
            match node {
                LogicalPlan::TableScan(scan) => {
                    return Some(Self { plan, table, filters: scan.filters.clone() });
                }
                other => node = other.inputs().pop()?,
            }
        }
    }

    /// A plan to run once for `values`, which have the parameters' types and are not NULL. `None`
    /// if only a scan finds the rows for these.
    pub async fn bind(&self, state: &dyn Session, values: &[ScalarValue]) -> Result<Option<Plan>> {
        let Some(lookup) = Self::lookup_of(&self.plan) else { return Ok(None) };
        let (narrowing, equal) = self.table.bind(state, &self.filters, values)?;
        let Some(keys) = narrowing.combinations(&lookup.lookups().columns()) else {
            return Ok(None);
        };
        let source = self.table.source.clone().narrowed(narrowing);
        if !source.is_all_in_fluss(lookup.lookups().table()).await? {
            return Ok(None);
        }
        with_leaf(&self.plan, Arc::new(lookup.again(keys, equal))).map(Some)
    }

    /// Whether a run has met a row of a later version of the table's schema.
    pub fn has_met_later_schema(&self) -> bool {
        Self::lookup_of(&self.plan).is_some_and(|lookup| lookup.lookups().has_met_later_schema())
    }
}

/// A copy of a chain of nodes that shares no state with it, above another leaf.
fn with_leaf(plan: &Plan, leaf: Plan) -> Result<Plan> {
    match plan.children()[..] {
        [child] => replace_children_if_necessary(Arc::clone(plan), vec![with_leaf(child, leaf)?])?
            .reset_state(),
        _ => Ok(leaf),
    }
}

impl PointTable {
    /// The indices of the column and the parameter of a test that the lookup applies.
    fn test(&self, filter: &Expr) -> Option<(usize, usize)> {
        let (column, parameter) = PointPlan::key_test(filter)?;
        let (index, field) = self.source.layout().schema.column_with_name(&column.name)?;
        (*field.data_type() == self.samples.get(parameter)?.data_type())
            .then_some((index, parameter))
    }

    /// What `filters` say with `values` for their parameters, and the value of each tested column.
    fn bind(
        &self,
        state: &dyn Session,
        filters: &[Expr],
        values: &[ScalarValue],
    ) -> Result<(Narrowing, Vec<(usize, ArrayRef)>)> {
        let (mut bound, mut equal) = (Vec::new(), Vec::new());
        for filter in filters {
            let Some((column, parameter)) = self.test(filter) else {
                bound.push(filter.clone());
                continue;
            };
            let value = values.get(parameter);
            let value = value.ok_or_else(|| internal_datafusion_err!("no value for {filter}"))?;
            let name = self.source.layout().schema.field(column).name();
            bound.push(Expr::Column(Column::new_unqualified(name)).eq(lit(value.clone())));
            equal.push((column, value.to_array()?));
        }
        Ok((pushdown::narrowing(state, &self.source, &bound), equal))
    }

    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        _: Option<usize>,
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let (narrowing, _) = self.bind(state, filters, &self.samples)?;
            let lookup = LookupExec::of(&self.source, &narrowing, projection)?
                .ok_or_else(|| internal_datafusion_err!("the filters give no key"))?;
            Ok(Arc::new(lookup) as _)
        })
    }
}

impl TableProvider for PointTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.source.layout().schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::{Exact, Inexact};
        Ok(filters.iter().map(|it| if self.test(it).is_some() { Exact } else { Inexact }).collect())
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Result<Plan> => plan_scan);
}
