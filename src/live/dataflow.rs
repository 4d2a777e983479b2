//! A query as it runs: inputs, a branch for each use of one, and the operators that those feed.
//!
//! ```text
//! input ─▶ branch ─┐
//! input ─▶ branch ─┼─▶ operators ─▶ ending ─▶ changes
//!      bounded plan ┘
//! ```
//!
//! Where the branches are all there is, their changes go on as they are.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::MemoryPool;
use datafusion::physical_plan::ExecutionPlan;
use fluss_core::source::Source;
use fluss_provider::Demand;

use crate::calc::{Branch, Expr};
use crate::ending::Ending;
use crate::operators::Node;
use crate::settings::Idleness;
use crate::state::Layout;

pub struct Dataflow {
    pub(crate) inputs: Vec<Input>,
    pub(crate) branches: Vec<Arc<Branch>>,
    pub(crate) graph: Option<Graph>,
    /// The columns of its changes.
    pub schema: SchemaRef,
    /// Whether any change can be other than an insert.
    pub retracts: bool,
    /// Columns in which no two rows of the result are equal, if any are known. There are none for
    /// a result of at most one row.
    pub key: Option<Vec<usize>>,
    /// The columns that the query orders its rows by.
    pub order: Vec<(usize, SortOptions)>,
    /// Its operators, as lines of text. They tell one query's checkpoints from another's.
    pub description: String,
}

pub(crate) struct Input {
    pub(crate) source: Arc<dyn Source>,
    /// A read of the same that stops at the present, to read instead for one run.
    pub(crate) until_now: Option<Arc<dyn Source>>,
    pub(crate) demand: Demand,
    /// If its event time counts.
    pub(crate) watermark: Option<Watermark>,
}

pub(crate) struct Watermark {
    /// The watermark that each row brings.
    pub(crate) expr: Expr,
    pub(crate) idleness: Idleness,
    pub(crate) max_drift: Duration,
}

pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// For each node, its name and the numbers of its tables.
    pub(crate) labels: Vec<(&'static str, Range<usize>)>,
    /// The node that each branch feeds.
    pub(crate) entries: Vec<usize>,
    /// Plans that DataFusion runs once, before the first step, each with the node that it feeds.
    /// They are in the order in which they must be run.
    pub(crate) bounded: Vec<(usize, Arc<dyn ExecutionPlan>)>,
    pub(crate) task: Arc<TaskContext>,
    pub(crate) layout: Layout,
    pub(crate) ending: Ending,
    /// The `LIMIT` that ends the query.
    pub(crate) limit: Option<usize>,
    pub(crate) uses_clock: bool,
    pub(crate) ttl: Option<Duration>,
    /// Where state may spill, if there is no checkpoint directory.
    pub(crate) scratch: Option<PathBuf>,
}

impl Dataflow {
    /// Passes each of `sources` whole through its branch, which gives `schema`.
    pub fn of_branches(
        sources: Vec<Arc<dyn Source>>,
        branches: Vec<Arc<Branch>>,
        schema: SchemaRef,
        pool: Option<&Arc<dyn MemoryPool>>,
    ) -> Self {
        let demand = || Demand { pool: pool.cloned(), ..Demand::default() };
        let input = |source| Input { source, until_now: None, demand: demand(), watermark: None };
        Self {
            inputs: sources.into_iter().map(input).collect(),
            retracts: branches.iter().any(|branch| branch.kinds.is_some()),
            graph: None,
            key: None,
            order: Vec::new(),
            description: String::new(),
            branches,
            schema,
        }
    }

    /// Asks the sources for batches of about this many rows, at most.
    pub fn in_batches_of(mut self, rows: Option<usize>) -> Self {
        self.inputs.iter_mut().for_each(|input| input.demand.batch_rows = rows);
        self
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<dyn Source>> {
        self.inputs.iter().map(|input| &input.source)
    }

    /// Whether a run goes on until it is stopped.
    pub fn is_unbounded(&self) -> bool {
        self.inputs.iter().any(|input| input.source.is_unbounded() && input.until_now.is_none())
            && self.graph.as_ref().is_none_or(|graph| graph.limit.is_none())
    }
}
