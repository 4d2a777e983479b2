//! Plans all scans of a query at one moment.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use fluss_client::read::Moment;
use fluss_core::forward_async;
use futures::future::BoxFuture;

type Planned = Result<Arc<dyn ExecutionPlan>>;

/// Wraps the planner that the session has.
#[derive(Debug)]
pub(super) struct AtOneMoment(pub(super) Arc<dyn QueryPlanner + Send + Sync>);

impl AtOneMoment {
    fn plan<'a>(&'a self, plan: &'a LogicalPlan, state: &'a dyn Session) -> BoxFuture<'a, Planned> {
        Box::pin(Moment::of(self.0.create_physical_plan(plan, state)))
    }
}

impl QueryPlanner for AtOneMoment {
    forward_async!(fn create_physical_plan<'s, 'a, 'b>(
        &self, plan: &'a LogicalPlan, state: &'b dyn Session,
    ) -> Planned => plan);
}
