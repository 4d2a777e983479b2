//! From DataFusion's optimised logical plan to a dataflow.
//!
//! Each node of the plan becomes a [`Rel`](rel::Rel), which says what is known of its rows: whether
//! they can be retracted, their keys, and which columns follow a watermark. Those choose the operators.

mod aggregates;
mod builder;
mod filters;
mod finish;
mod joins;
mod lookups;
mod lower;
mod rel;
mod scans;
mod streams;
mod timings;
mod windows;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use fluss_core::error::Result;

use self::builder::Builder;
pub use self::builder::Scope;
pub use self::streams::{has_stream, split_streams};
use crate::dataflow::Dataflow;
use crate::settings::Settings;
use crate::tables::with_moving_clock;

/// Plans queries as dataflows.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub state: &'a SessionState,
    pub settings: &'a Settings,
    pub scope: Scope,
    /// Whether the positions are kept, so that a source may share them with others.
    pub is_resumable: bool,
}

impl Planner<'_> {
    /// Optimises a statement in a way that a dataflow can follow.
    pub fn optimize(self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let mut state = self.state.clone();
        let options = &mut state.config_mut().options_mut().optimizer;
        options.enable_physical_uncorrelated_scalar_subquery = false;
        lower::check_subqueries(plan)?;
        let plan = if self.scope.follows_tables() {
            with_moving_clock(plan.clone())?
        } else {
            plan.clone()
        };
        Ok(state.optimize(&plan)?)
    }

    /// The dataflow of an optimised query. With `target_key`, at most one row has each value of those
    /// columns, unless the query only appends.
    pub async fn dataflow(
        self,
        plan: &LogicalPlan,
        target_key: Option<&[usize]>,
    ) -> Result<Dataflow> {
        let mut builder = Builder::new(self.state, self.settings, self.scope, self.is_resumable);
        builder.survey(plan)?;
        let rel = builder.lower(plan, None)?;
        builder.finish(rel, target_key).await
    }
}
