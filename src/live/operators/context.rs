//! What an operator is, and what it is given while it runs.

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use crate::delta::Delta;
use crate::state::State;
use crate::time::Times;

/// In a step an operator is pushed any number of changes, and is then flushed, after its inputs.
/// Between steps it keeps nothing but what is in the state.
pub(crate) trait Operator: Send {
    /// Takes changes of the input numbered `side`.
    fn push(&mut self, side: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()>;

    fn flush(&mut self, _cx: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    /// Forgets the keys that have had no write since `time`.
    fn expire(&self, _time: i64, _state: &mut State) -> Result<()> {
        Ok(())
    }

    /// Whether it will never emit again.
    fn is_spent(&self) -> bool {
        false
    }

    /// Whether it has more to emit in the next step, even without input.
    fn is_busy(&self) -> bool {
        false
    }
}

/// An operator in its dataflow. Those that it feeds come after it.
pub(crate) struct Node {
    pub(crate) operator: Box<dyn Operator>,
    /// The node that it feeds, and on which side. The last node feeds the output.
    pub(crate) reader: Option<(usize, usize)>,
    pub(crate) emitted: u64,
    pub(crate) late: u64,
}

/// What all operators of a dataflow share.
pub(crate) struct Shared {
    pub(crate) state: State,
    /// The times at the end of the last step, by which a row is late, and at the end of this one.
    pub(crate) before: Times,
    pub(crate) now: Times,
    /// Whether the inputs will never bring another row.
    pub(crate) has_ended: bool,
    pub(crate) output: Vec<Delta>,
}

pub(crate) struct Context<'a> {
    pub(crate) shared: &'a mut Shared,
    /// The nodes after the one that runs, and the number of the first of them.
    later: (&'a mut [Node], usize),
    reader: Option<(usize, usize)>,
    emitted: &'a mut u64,
    late: &'a mut u64,
}

impl<'a> Context<'a> {
    /// Lets `work` run the node numbered `number`. `nodes` begin with the node numbered `first`.
    pub(crate) fn run(
        (nodes, first): (&mut [Node], usize),
        number: usize,
        shared: &mut Shared,
        work: impl FnOnce(&mut dyn Operator, &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some((node, later)) = nodes[number - first..].split_first_mut() else { return Ok(()) };
        let Node { operator, reader, emitted, late } = node;
        work(
            &mut **operator,
            &mut Context { shared, later: (later, number + 1), reader: *reader, emitted, late },
        )
    }

    pub(crate) fn emit(&mut self, delta: Delta) -> Result<()> {
        if delta.len() == 0 {
            return Ok(());
        }
        *self.emitted += delta.len() as u64;
        let Some((reader, side)) = self.reader else {
            self.shared.output.push(delta);
            return Ok(());
        };
        let later = (&mut *self.later.0, self.later.1);
        Context::run(later, reader, self.shared, |operator, cx| operator.push(side, delta, cx))
    }

    pub(crate) fn emit_columns(
        &mut self,
        schema: &SchemaRef,
        columns: Vec<ArrayRef>,
        weights: Vec<i64>,
    ) -> Result<()> {
        self.emit(Delta::new(schema, columns, weights)?)
    }

    pub(crate) fn state(&mut self) -> &mut State {
        &mut self.shared.state
    }

    pub(crate) fn count_late(&mut self, rows: usize) {
        *self.late += rows as u64;
    }
}
