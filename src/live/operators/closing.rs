//! Coming back to keys when the watermark reaches them.

use std::ops::Bound;

use arrow::array::Array;
use fluss_core::error::Result;

use super::context::Context;
use crate::calc::{Expr, evaluate};
use crate::codec::{Arena, split_time, time_key};
use crate::delta::Delta;
use crate::state::{Layout, State, Table};
use crate::time::{Timing, millis};

/// Keys, by the time at which each is due.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Agenda(Table);

impl Agenda {
    pub(crate) fn new(layout: &mut Layout) -> Self {
        Self(layout.ordered())
    }

    pub(super) fn add(self, state: &mut State, due: i64, key: &[u8]) -> Result<()> {
        state.add(self.0, &time_key(due), key, 1).map(drop)
    }

    /// Gives `work` each key that is due at `time`, earliest first, and forgets that it was.
    pub(super) fn take_due(
        self,
        time: i64,
        cx: &mut Context<'_>,
        mut work: impl FnMut(&[u8], &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut keys = Arena::default();
        while let Some(due) = cx.state().first_key(self.0, Bound::Unbounded)
            && split_time(&due).0 <= time
        {
            let mut after = None::<Vec<u8>>;
            loop {
                keys.clear();
                cx.state().scan(self.0, &due, after.as_deref(), |key, _| {
                    keys.push(key);
                    !keys.is_full()
                })?;
                keys.iter().try_for_each(|key| work(key, cx))?;
                if !keys.is_full() {
                    break;
                }
                after = keys.last().map(<[u8]>::to_vec);
            }
            cx.state().remove(self.0, &due)?;
        }
        Ok(())
    }
}

/// Makes an operator whose key holds a window emit each key once, when its window has closed.
pub(crate) struct Closing {
    /// The end of a row's window.
    pub(crate) end: Expr,
    pub(crate) timing: Timing,
    pub(crate) agenda: Agenda,
}

impl Closing {
    /// Drops and counts the rows of closed windows. Returns the others, and the end of each one's window.
    pub(super) fn admit(&self, delta: Delta, cx: &mut Context<'_>) -> Result<(Delta, Vec<i64>)> {
        let (ends, closed) =
            (millis(&evaluate(&self.end, &delta.rows)?)?, self.timing.passed(&cx.shared.before));
        // An outer join can leave a row without a window. Nothing but the end of the input closes that.
        let end = |row| if ends.is_valid(row) { ends.value(row) } else { i64::MAX };
        let kept: Vec<_> = (0..delta.len()).map(end).filter(|end| *end > closed).collect();
        cx.count_late(delta.len() - kept.len());
        Ok((delta.retain(|row| end(row) > closed)?, kept))
    }

    /// The latest end of the windows that this step closes.
    pub(super) fn closed(&self, cx: &Context<'_>) -> i64 {
        self.timing.passed(&cx.shared.now)
    }
}
