//! Session windows: holds each key's rows until a gap follows them, and emits them with their window.

use std::sync::Arc;

use arrow::array::{Array, TimestampMillisecondArray};
use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use super::closing::Agenda;
use super::context::{Context, Operator};
use super::partitions::Keys;
use crate::calc::{Expr, evaluate};
use crate::codec::{Arena, Codec, Distinct, split_time, time_key};
use crate::delta::Delta;
use crate::state::{State, Table};
use crate::time::{Timing, millis};
use crate::windows::Edge;

pub(crate) struct Sessions {
    /// The input's columns, and one for each of `edges`.
    pub(crate) schema: SchemaRef,
    pub(crate) edges: Vec<Edge>,
    pub(crate) key: Keys,
    pub(crate) time: (Expr, Timing),
    pub(crate) gap: i64,
    pub(crate) codec: Codec,
    /// For each key, its open sessions' rows after their times.
    pub(crate) rows: Table,
    pub(crate) agenda: Agenda,
}

/// The rows of closed sessions.
#[derive(Default)]
struct Closed {
    items: Arena,
    weights: Vec<i64>,
    windows: Vec<(i64, i64)>,
}

impl Sessions {
    /// Moves the sessions of `key` that end by `passed` into `closed`.
    fn take(&self, key: &[u8], passed: i64, closed: &mut Closed, state: &mut State) -> Result<()> {
        let mut windows: Vec<(i64, i64)> = Vec::new();
        state.scan(self.rows, key, None, |item, _| {
            let time = split_time(item).0;
            match windows.last_mut() {
                Some((_, end)) if time <= *end => *end = time.saturating_add(self.gap),
                Some((_, end)) if *end > passed => return false,
                _ => windows.push((time, time.saturating_add(self.gap))),
            }
            true
        })?;
        if let Some((_, end)) = windows.pop_if(|(_, end)| *end > passed) {
            self.agenda.add(state, end, key)?;
        }
        let (first, mut windows) = (closed.items.len(), windows.into_iter().peekable());
        state.scan(self.rows, key, None, |item, counts| {
            windows.next_if(|(_, end)| split_time(item).0 > *end);
            let Some(window) = windows.peek() else { return false };
            closed.items.push(item);
            closed.weights.push(counts.weight);
            closed.windows.push(*window);
            true
        })?;
        for at in first..closed.items.len() {
            state.add(self.rows, key, closed.items.get(at), -closed.weights[at])?;
        }
        Ok(())
    }

    fn emit(&self, Closed { items, weights, windows }: Closed, cx: &mut Context<'_>) -> Result<()> {
        let mut columns = self.codec.decode(items.iter().map(|item| split_time(item).1))?;
        for edge in &self.edges {
            let times = windows.iter().map(|window| edge.of(*window));
            columns.push(Arc::new(TimestampMillisecondArray::from_iter_values(times)));
        }
        cx.emit_columns(&self.schema, columns, weights)
    }
}

impl Operator for Sessions {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (keys, rows) = (self.key.of(&delta.rows)?, self.codec.encode(delta.rows.columns())?);
        let times = millis(&evaluate(&self.time.0, &delta.rows)?)?;
        let (passed, mut item) = (self.time.1.passed(&cx.shared.before), Vec::new());
        let (mut touched, mut earliest) = (Distinct::default(), Vec::new());
        for (row, weight) in delta.weights.iter().enumerate() {
            let (key, end) = (keys.get(row), times.value(row).saturating_add(self.gap));
            if times.is_null(row) || end <= passed {
                cx.count_late(1);
                continue;
            }
            item.clear();
            item.extend(time_key(times.value(row)).iter().chain(rows.get(row)));
            cx.state().add(self.rows, key, &item, *weight)?;
            // A retraction can split a session, whose first part then ends sooner than any row tells.
            let due = if *weight < 0 { passed } else { end };
            match earliest.get_mut(touched.number(key)) {
                Some(earliest) => *earliest = due.min(*earliest),
                None => earliest.push(due),
            }
        }
        touched
            .all
            .iter()
            .zip(earliest)
            .try_for_each(|(key, due)| self.agenda.add(cx.state(), due, key))
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let (passed, mut closed) = (self.time.1.passed(&cx.shared.now), Closed::default());
        self.agenda.take_due(passed, cx, |key, cx| {
            self.take(key, passed, &mut closed, cx.state())?;
            if closed.items.is_full() { self.emit(std::mem::take(&mut closed), cx) } else { Ok(()) }
        })?;
        if closed.weights.is_empty() { Ok(()) } else { self.emit(closed, cx) }
    }
}
