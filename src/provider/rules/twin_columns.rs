//! Keeps DataFusion from pushing a filter onto another column of the same name.
//!
//! Its physical rule finds a filter's columns in each input by their names. The rows of a join can have
//! a name twice, and a filter of the second column is then applied to the first.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

type Plan = Arc<dyn ExecutionPlan>;

/// Wraps a rule that pushes filters down. While it runs, no filter gets into a node with such rows.
#[derive(Debug)]
pub(super) struct Fenced(pub(super) Arc<dyn PhysicalOptimizerRule + Send + Sync>);

impl PhysicalOptimizerRule for Fenced {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let fenced = plan.transform_up(|node| {
            let (schema, mut names) = (node.schema(), HashSet::new());
            Ok(match schema.fields().iter().all(|field| names.insert(field.name())) {
                true => Transformed::no(node),
                false => Transformed::yes(Arc::new(Fence(node)) as Plan),
            })
        })?;
        let plan = self.0.optimize(fenced.data, config)?;
        if !fenced.transformed {
            return Ok(plan);
        }
        plan.transform_up(|node| {
            let inner = node.downcast_ref::<Fence>().map(|fence| Arc::clone(&fence.0));
            Ok(inner.map_or(Transformed::no(node), Transformed::yes))
        })
        .data()
    }
}

/// A node takes no filter unless it says so.
#[derive(Debug)]
struct Fence(Plan);

impl DisplayAs for Fence {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Fence {
    fn name(&self) -> &str {
        "Fence"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        match <[Plan; 1]>::try_from(children) {
            Ok([child]) => Ok(Arc::new(Self(child))),
            Err(_) => internal_err!("a fence has one input"),
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
