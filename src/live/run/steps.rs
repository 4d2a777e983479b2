//! A dataflow's operators at work.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use super::progress::OperatorProgress;
use crate::dataflow::Graph;
use crate::delta::{Changes, Delta, batch};
use crate::ending::Ending;
use crate::operators::{Context, Shared};
use crate::state::{JournalEnd, Seal, State};
use crate::time::Times;

pub(crate) struct Steps {
    pub(crate) graph: Graph,
    schema: SchemaRef,
    shared: Shared,
    /// When keys were last checked for their time to live.
    swept: i64,
}

impl Steps {
    /// `times` are those of the last step. With a `stem`, the state is kept in files of that name,
    /// and begins as it was at `end`.
    pub(crate) fn new(
        graph: Graph,
        schema: SchemaRef,
        times: Times,
        kept: Option<(&Path, Option<JournalEnd>)>,
    ) -> Result<Self> {
        let mut scratch = graph.scratch.clone();
        if let Some((stem, _)) = kept {
            // Beside the checkpoint, the next run finds what a killed one has left.
            let own = stem.with_extension("spill");
            let _ = std::fs::remove_dir_all(&own);
            scratch = scratch.and(Some(own));
        }
        let mut state = State::new(&graph.layout, graph.task.memory_pool(), scratch);
        kept.map_or(Ok(()), |(stem, end)| state.keep_in(stem, end))?;
        state.set_time(crate::time::clock());
        let shared = Shared {
            state,
            before: times.clone(),
            now: times,
            has_ended: false,
            output: Vec::new(),
        };
        Ok(Self { graph, schema, shared, swept: 0 })
    }

    pub(crate) fn times(&self) -> &Times {
        &self.shared.now
    }

    fn push(&mut self, node: usize, delta: Delta) -> Result<()> {
        Context::run((&mut self.graph.nodes, 0), node, &mut self.shared, |operator, cx| {
            operator.push(0, delta, cx)
        })
    }

    /// Takes a batch of the bounded plan that feeds `node`. Returns the changes that need not wait
    /// for the first step.
    pub(crate) fn load(&mut self, node: usize, rows: &RecordBatch) -> Result<Vec<Changes>> {
        let schema = crate::delta::loose(rows.schema_ref().fields());
        self.push(node, Delta::inserts(batch(&schema, rows.columns().to_vec(), rows.num_rows())?))?;
        if matches!(self.graph.ending, Ending::Inserts) { self.output() } else { Ok(Vec::new()) }
    }

    /// Takes changes, each with the number of its branch, and moves time on to `now`.
    pub(crate) fn step(
        &mut self,
        changes: Vec<(usize, Changes)>,
        now: Times,
        has_ended: bool,
    ) -> Result<Vec<Changes>> {
        self.shared.state.set_time(now.clock);
        if let Some(ttl) = self.graph.ttl.map(|ttl| ttl.as_millis() as i64)
            && now.clock - self.swept >= ttl / 8
        {
            self.swept = now.clock;
            self.graph.nodes.iter().try_for_each(|node| {
                node.operator.expire(now.clock - ttl, &mut self.shared.state)
            })?;
        }
        self.shared.before = std::mem::replace(&mut self.shared.now, now);
        self.shared.has_ended = has_ended;
        for (branch, changes) in changes {
            self.push(self.graph.entries[branch], changes.into())?;
        }
        for node in 0..self.graph.nodes.len() {
            Context::run((&mut self.graph.nodes, 0), node, &mut self.shared, |operator, cx| {
                operator.flush(cx)
            })?;
        }
        self.output()
    }

    fn output(&mut self) -> Result<Vec<Changes>> {
        self.graph
            .ending
            .changes(&Arc::clone(&self.schema), std::mem::take(&mut self.shared.output))
    }

    /// Whether the result is complete, though the inputs are not.
    pub(crate) fn is_spent(&self) -> bool {
        self.graph.limit.is_some_and(|node| self.graph.nodes[node].operator.is_spent())
    }

    /// Whether another step would emit more.
    pub(crate) fn is_busy(&self) -> bool {
        self.graph.nodes.iter().any(|node| node.operator.is_busy())
    }

    pub(crate) fn seal(&mut self) -> Result<Option<Seal>> {
        self.shared.state.seal()
    }

    #[cfg(test)]
    pub(crate) fn spills(&self) -> u64 {
        self.shared.state.spills()
    }

    pub(crate) fn progress(&self) -> Vec<OperatorProgress> {
        let each = self.graph.nodes.iter().zip(&self.graph.labels);
        each.map(|(node, (name, tables))| OperatorProgress {
            name,
            rows: node.emitted,
            late_rows: node.late,
            state_bytes: self.shared.state.size(tables.clone()),
        })
        .collect()
    }
}
