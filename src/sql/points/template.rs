//! The optimised plan of a query of one key, and running it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan};
use datafusion::physical_plan::{ExecutionPlan, collect};
use fluss_client::read::FlussSource;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_provider::FlussTable;
use fluss_provider::exec::LookupExec;

use crate::engine::Rules;
use crate::output::Output;

pub(crate) struct Template {
    plan: LogicalPlan,
    pub(super) name: TableReference,
    /// The read of the table as it was.
    source: FlussSource,
    pub(crate) parameters: Vec<DataType>,
    /// The state that it was planned in. Holding it keeps the addresses of its parts from being reused.
    state: SessionState,
}

/// Whether `plan` reads nothing but keys that the query spells out.
pub(super) fn is_lookup(plan: &Arc<dyn ExecutionPlan>) -> bool {
    match plan.children()[..] {
        [child] => is_lookup(child),
        _ => plan.is::<LookupExec>(),
    }
}

/// Whether `expr` is a column that equals a parameter. Values of these types compare as they are, so
/// no rule of the planner would look at the value.
fn is_key_test(expr: &Expr) -> bool {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = expr else { return false };
    match (&**left, &**right) {
        (Expr::Column(_), Expr::Placeholder(it)) | (Expr::Placeholder(it), Expr::Column(_)) => {
            it.field.as_ref().map(|field| field.data_type()).is_some_and(|data_type| {
                data_type.is_integer() || matches!(data_type, DataType::Utf8 | DataType::Date32)
            })
        }
        _ => false,
    }
}

/// Whether `expr` means the same at any time, whatever functions the session has.
fn is_constant_over_time(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        use Expr::{Alias, BinaryExpr, Cast, Column, IsNotNull, IsNull, Literal, Not};
        Ok(!matches!(
            part,
            Alias(_)
                | BinaryExpr(_)
                | Cast(_)
                | Column(_)
                | IsNotNull(_)
                | IsNull(_)
                | Literal(..)
                | Not(_)
        ))
    };
    !expr.exists(varies).unwrap_or(true)
}

/// The one scan of a plan that only picks rows and columns, with parameters only in tests of keys.
fn scan_of(plan: &LogicalPlan) -> Option<&TableScan> {
    let is_plain = match plan {
        LogicalPlan::TableScan(scan) => return Some(scan),
        LogicalPlan::Filter(filter) => {
            let tests = split_conjunction(&filter.predicate);
            tests.into_iter().all(|test| is_key_test(test) || is_constant_over_time(test))
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_) => plan.expressions().iter().all(is_constant_over_time),
        _ => false,
    };
    scan_of(plan.inputs().first().filter(|_| is_plain)?)
}

fn are_same<T: ?Sized>(a: &[Arc<T>], b: &[Arc<T>]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| Arc::ptr_eq(a, b))
}

impl Template {
    /// `None` unless `plan`, whose parameters have these types, could be a query of one key.
    pub(crate) async fn new(
        state: &SessionState,
        own: &Rules,
        plan: &LogicalPlan,
        parameters: Vec<DataType>,
    ) -> Option<Self> {
        let scan = scan_of(plan).filter(|_| Rules::of(state) == *own)?;
        let provider = source_as_provider(&scan.source).ok()?;
        let table =
            provider.downcast_ref::<FlussTable>().filter(|t| !t.primary_key().is_empty())?;
        let source = table.live().await.ok().filter(|source| source.only_table().is_some())?;
        let frozen = provider_as_source(Arc::new(FlussTable::vouched_for(source.clone())));
        let freeze = |node| match node {
            LogicalPlan::TableScan(scan) => {
                let source = Arc::clone(&frozen);
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })))
            }
            other => Ok(Transformed::no(other)),
        };
        let plan = state.optimize(&plan.clone().transform_up(freeze).ok()?.data).ok()?;
        Some(Self { plan, name: scan.table_name.clone(), source, parameters, state: state.clone() })
    }

    /// Whether planning in `state` would give this plan.
    pub(crate) fn suits(&self, state: &SessionState) -> bool {
        let own = &self.state;
        Arc::ptr_eq(own.config_options(), state.config_options())
            && are_same(&own.analyzer().rules, &state.analyzer().rules)
            && are_same(&own.analyzer().function_rewrites, &state.analyzer().function_rewrites)
            && are_same(own.optimizers(), state.optimizers())
            && are_same(own.expr_planners(), state.expr_planners())
            && are_same(own.relation_planners(), state.relation_planners())
    }

    /// The rows for `values`, which have the parameters' types, if the table's name still means the
    /// same table, with the same definition.
    pub(crate) async fn run_by_name(
        &self,
        state: &SessionState,
        values: Vec<ScalarValue>,
    ) -> Result<Option<Output>> {
        let now = async {
            let found = state.schema_for_ref(self.name.clone())?.table(self.name.table()).await?;
            let Some(table) = found.as_ref().and_then(|t| t.downcast_ref::<FlussTable>()) else {
                return Ok(None);
            };
            let (now, then) = (table.live().await?, &self.source);
            let is_same = now.connection().is_same(then.connection())
                && now.spec() == then.spec()
                && now.layout().schema == then.layout().schema;
            Ok(is_same.then_some(now))
        };
        self.run(state, values, now).await
    }

    /// The same for a prepared statement, which keeps the table and the columns that it has.
    pub(crate) async fn run_prepared(
        &self,
        state: &SessionState,
        values: Vec<ScalarValue>,
    ) -> Result<Option<Output>> {
        self.run(state, values, async { self.source.reload().await.map(Some) }).await
    }

    async fn run(
        &self,
        state: &SessionState,
        values: Vec<ScalarValue>,
        now: impl Future<Output = Result<Option<FlussSource>>>,
    ) -> Result<Option<Output>> {
        let is_current = async {
            match now.await {
                Ok(Some(now)) if now.only_table() == self.source.only_table() => Ok(()),
                // Planning afresh would only wait for the cluster a second time.
                Err(error) if error.kind() == ErrorKind::Unavailable => Err(Some(error)),
                _ => Err(None),
            }
        };
        let rows = async {
            let plan = self.plan.clone().with_param_values(values)?;
            let plan = state.query_planner().create_physical_plan(&plan, state).await?;
            if !is_lookup(&plan) {
                return Ok(None);
            }
            let batches = collect(Arc::clone(&plan), state.task_ctx()).await?;
            Ok::<_, Error>(Some(Output::finished(plan, batches)))
        };
        // If the table has changed, the lookup may fail or wait for a leader, and is given up.
        match futures::try_join!(is_current, async { Ok(rows.await) }) {
            Ok(((), rows)) => rows,
            Err(error) => error.map_or(Ok(None), Err),
        }
    }
}
