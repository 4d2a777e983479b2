//! A dataflow while it is built.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SessionState;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_expr::create_physical_expr;
use fluss_core::error::{Error, Result};
use fluss_core::source::Source;

use super::rel::Rel;
use crate::calc::{self, Calc};
use crate::operators::{Keys, Node, Operator};
use crate::settings::Settings;
use crate::state::Layout;
use crate::time::Timing;

/// What a table's name means, and for how long the query runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// A batch query that reads a stream: all else is read once, or looked up.
    Streams,
    /// A batch query that can be resumed.
    Bounded,
    /// Its rows, and then its changes.
    Streaming,
    /// The same, for a run that pauses at the present.
    CatchUp,
}

impl Scope {
    pub(super) fn follows_tables(self) -> bool {
        matches!(self, Self::Streaming | Self::CatchUp)
    }
}

/// What `EXPLAIN` shows of a node.
pub(super) struct Label {
    pub(super) name: &'static str,
    /// The last of them is what the node does first.
    pub(super) lines: Vec<String>,
    pub(super) tables: Range<usize>,
    pub(super) inputs: Vec<usize>,
    /// Whether it may delete rows that it has not given, because it starts in the middle of a changelog.
    pub(super) is_partial: bool,
}

/// A source, and what its branches need of it.
pub(super) struct Wanted {
    pub(super) source: Arc<dyn Source>,
    /// Whether it is a table's name, and so can serve every other mention of that table.
    pub(super) is_table: bool,
    pub(super) columns: BTreeSet<usize>,
    pub(super) kinds: Option<usize>,
    /// For each branch, the conditions that its rows must meet.
    pub(super) filters: Vec<Vec<Expr>>,
    /// Whether every row of a key has to be seen.
    pub(super) needs_all: bool,
    pub(super) watermark: Option<Expr>,
    pub(super) is_timed: bool,
}

pub(super) struct Leaf {
    pub(super) input: usize,
    /// The source's columns that `calc` begins with.
    pub(super) columns: Vec<usize>,
    pub(super) calc: Calc,
    pub(super) node: usize,
}

pub(super) struct Builder<'a> {
    pub(super) state: &'a SessionState,
    pub(super) settings: &'a Settings,
    pub(super) scope: Scope,
    pub(super) is_resumable: bool,
    /// The source of each scan that becomes an input, by the address of its table.
    pub(super) sources: HashMap<usize, Arc<dyn Source>>,
    pub(super) nodes: Vec<Node>,
    pub(super) labels: Vec<Label>,
    pub(super) layout: Layout,
    pub(super) inputs: Vec<Wanted>,
    pub(super) leaves: Vec<Leaf>,
    pub(super) bounded: Vec<(usize, LogicalPlan)>,
    pub(super) uses_clock: bool,
}

pub(super) fn refusal(what: impl Display, way_out: &str) -> Error {
    Error::unsupported(format!("this query cannot be kept current: {what}. {way_out}"))
}

pub(super) fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// Refuses a function that gives another value each time, in a place where it is evaluated again.
pub(super) fn check_repeatable(expr: &Expr, place: &str) -> Result<()> {
    let mut name = String::new();
    expr.exists(|part| {
        if let (Expr::ScalarFunction(call), true) = (part, part.is_volatile_node()) {
            name = call.name().to_owned();
        }
        Ok(!name.is_empty())
    })?;
    if name.is_empty() {
        return Ok(());
    }
    Err(refusal(
        format!("{name}() {place}, and would give another value the second time"),
        "Leave it out, or compute it directly on a log table's rows. WHERE can compare a value with now().",
    ))
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        state: &'a SessionState,
        settings: &'a Settings,
        scope: Scope,
        is_resumable: bool,
    ) -> Self {
        let (sources, nodes, labels, layout, inputs, leaves, bounded) = Default::default();
        Self {
            state,
            settings,
            scope,
            is_resumable,
            sources,
            nodes,
            labels,
            layout,
            inputs,
            leaves,
            bounded,
            uses_clock: false,
        }
    }

    /// Adds a node that reads `inputs`. The tables that were made since the last node are its own.
    pub(super) fn node(
        &mut self,
        name: &'static str,
        detail: String,
        operator: impl Operator + 'static,
        inputs: &[&Rel],
    ) -> usize {
        let number = self.nodes.len();
        for (side, input) in inputs.iter().enumerate() {
            self.nodes[input.node].reader = Some((number, side));
        }
        self.nodes.push(Node { operator: Box::new(operator), reader: None, emitted: 0, late: 0 });
        self.labels.push(Label {
            name,
            lines: vec![if detail.is_empty() {
                name.to_owned()
            } else {
                format!("{name}: {detail}")
            }],
            tables: self.labels.last().map_or(0, |last| last.tables.end)..self.layout.len(),
            inputs: inputs.iter().map(|input| input.node).collect(),
            is_partial: inputs.iter().any(|input| self.labels[input.node].is_partial),
        });
        number
    }

    /// Puts the rows of `rel` through `calc`, in their branch if they still have one.
    pub(super) fn calc(&mut self, rel: &mut Rel, name: &'static str, detail: String, calc: Calc) {
        match rel.branch {
            Some(branch) => {
                self.leaves[branch].calc.then(calc);
                self.labels[rel.node].lines.insert(0, format!("{name}: {detail}"));
            }
            None => rel.node = self.node(name, detail, calc, &[rel]),
        }
    }

    pub(super) fn physical(&self, expr: &Expr, schema: &DFSchema) -> Result<calc::Expr> {
        let is_subquery = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::Exists(_)
                    | Expr::InSubquery(_)
                    | Expr::ScalarSubquery(_)
                    | Expr::SetComparison(_)
            ))
        };
        if expr.exists(is_subquery)? {
            return Err(refusal(
                "one of its subqueries cannot be made a join",
                "Write it as a join.",
            ));
        }
        let context = PhysicalPlanningContext::default();
        Ok(create_physical_expr(expr, schema, self.state.execution_props(), &context)?)
    }

    /// An expression over each row of `rel` as it comes.
    pub(super) fn compile(&self, expr: &Expr, rel: &Rel) -> Result<calc::Expr> {
        if rel.retracts {
            check_repeatable(expr, "is computed again when its row is updated or deleted")?;
        }
        self.physical(expr, &rel.schema)
    }

    pub(super) fn compile_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        rel: &Rel,
    ) -> Result<Vec<calc::Expr>> {
        exprs.into_iter().map(|expr| self.compile(expr, rel)).collect()
    }

    pub(super) fn keys<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        rel: &Rel,
    ) -> Result<Keys> {
        Keys::new(self.compile_all(exprs, rel)?, &rel.arrow())
    }

    /// Notes that an operator waits for `timing`.
    pub(super) fn awaits(&mut self, timing: &Timing) {
        for input in &timing.inputs {
            match input {
                Some(input) => self.inputs[*input].is_timed = true,
                None => self.uses_clock = true,
            }
        }
    }
}
