//! The plan of a query of one key, and running it for as long as it holds.

use std::sync::Arc;
use std::time::Instant;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::collect;
use fluss_client::read::FlussSource;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_provider::{FlussTable, PointPlan};
use parking_lot::Mutex;

use crate::engine::{Engine, Rules};
use crate::output::Output;

pub(crate) struct Template {
    plan: PointPlan,
    pub(super) name: TableReference,
    /// The read of the table as it was.
    source: FlussSource,
    pub(crate) parameters: Vec<DataType>,
    /// The state that it was planned in. Holding it keeps the addresses of its parts from being reused.
    pub(crate) state: SessionState,
    context: Arc<TaskContext>,
    /// The start of the last run for which the cluster confirmed the table's definition.
    confirmed: Mutex<Option<Instant>>,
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
            tests
                .into_iter()
                .all(|test| PointPlan::key_test(test).is_some() || is_constant_over_time(test))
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
    /// `None` unless `plan`, whose parameters have these types, is a query of one key.
    pub(crate) async fn new(
        state: SessionState,
        own: &Rules,
        plan: &LogicalPlan,
        parameters: Vec<DataType>,
    ) -> Option<Self> {
        let scan = scan_of(plan).filter(|_| Rules::of(&state) == *own)?;
        let provider = source_as_provider(&scan.source).ok()?;
        let table =
            provider.downcast_ref::<FlussTable>().filter(|t| !t.primary_key().is_empty())?;
        let source = table.live().await.ok().filter(|source| source.only_table().is_some())?;
        Some(Self {
            plan: PointPlan::new(&state, plan, source.clone(), &parameters).await?,
            name: scan.table_name.clone(),
            source,
            parameters,
            context: state.task_ctx(),
            state,
            confirmed: Mutex::default(),
        })
    }

    /// Whether planning in `state` would give this plan.
    pub(crate) fn suits(&self, state: &SessionState) -> bool {
        let own = &self.state;
        Arc::ptr_eq(own.config_options(), state.config_options())
            && Arc::ptr_eq(own.catalog_list(), state.catalog_list())
            && Arc::ptr_eq(own.runtime_env(), state.runtime_env())
            && Arc::ptr_eq(own.query_planner(), state.query_planner())
            && are_same(&own.analyzer().rules, &state.analyzer().rules)
            && are_same(&own.analyzer().function_rewrites, &state.analyzer().function_rewrites)
            && are_same(own.optimizers(), state.optimizers())
            && are_same(own.physical_optimizers(), state.physical_optimizers())
            && are_same(own.expr_planners(), state.expr_planners())
            && are_same(own.relation_planners(), state.relation_planners())
    }

    /// The rows for `values`, which have the parameters' types, if the table's name still means the
    /// same table, with the same definition.
    pub(crate) async fn run_by_name(
        &self,
        engine: &Engine,
        values: &[ScalarValue],
    ) -> Result<Option<Output>> {
        let now = async {
            let schema = self.state.schema_for_ref(self.name.clone())?;
            let found = schema.table(self.name.table()).await?;
            let Some(table) = found.as_ref().and_then(|t| t.downcast_ref::<FlussTable>()) else {
                return Ok(None);
            };
            let (now, then) = (table.live().await?, &self.source);
            let is_same = now.connection().is_same(then.connection())
                && now.spec() == then.spec()
                && now.layout().schema == then.layout().schema;
            Ok(is_same.then_some(now))
        };
        self.run(engine, values, now).await
    }

    /// The same for a prepared statement, which keeps the table and the columns that it has.
    pub(crate) async fn run_prepared(
        &self,
        engine: &Engine,
        values: &[ScalarValue],
    ) -> Result<Option<Output>> {
        self.run(engine, values, async { self.source.reload().await.map(Some) }).await
    }

    async fn run(
        &self,
        engine: &Engine,
        values: &[ScalarValue],
        now: impl Future<Output = Result<Option<FlussSource>>>,
    ) -> Result<Option<Output>> {
        // A failure that is `None` has the statement planned afresh.
        let failure = |error: Error| {
            // That would only wait for the cluster a second time.
            Some(error).filter(|error| error.kind() == ErrorKind::Unavailable)
        };
        let (start, max_age) =
            (Instant::now(), self.source.client().options().definition_max_age());
        let is_recent = |at: Instant| at.elapsed() < max_age && at > *engine.redefined.lock();
        let outcome = if self.confirmed.lock().is_some_and(is_recent) {
            // A lookup fails if its table has been dropped, and each row names its schema.
            let rows = self.rows(values).await.map_err(failure);
            rows.map(|rows| rows.filter(|_| !self.plan.has_met_later_schema()))
        } else {
            let is_current = async {
                let now = now.await.map_err(failure)?;
                now.filter(|now| now.only_table() == self.source.only_table()).ok_or(None)?;
                *self.confirmed.lock() = Some(start);
                Ok(())
            };
            // If the table has changed, the lookup may fail or wait for a leader, and is given up.
            match futures::try_join!(is_current, async { Ok(self.rows(values).await) }) {
                Ok(((), rows)) => return rows,
                Err(failure) => Err(failure),
            }
        };
        outcome.or_else(|failure| failure.map_or(Ok(None), Err))
    }

    async fn rows(&self, values: &[ScalarValue]) -> Result<Option<Output>> {
        let Some(plan) = self.plan.bind(&self.state, values).await? else { return Ok(None) };
        let batches = collect(Arc::clone(&plan), Arc::clone(&self.context)).await?;
        Ok(Some(Output::finished(plan, batches)))
    }
}
