//! Window functions that are ordered by time and look only backwards. A row is emitted once, when
//! the watermark has passed it, and a key keeps only the rows that later ones can look back to.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::window::WindowExpr;
use fluss_core::error::Result;

use super::aggregate::Folder;
use super::closing::Agenda;
use super::context::{Context, Operator};
use super::partitions::Keys;
use super::window::compute;
use crate::calc::{Expr, evaluate, evaluate_all};
use crate::codec::{Arena, Codec, Distinct, split_time, time_key};
use crate::delta::{Delta, batch, pick};
use crate::state::{Layout, State, Table};
use crate::time::{Timing, millis};

/// How far back a function looks.
pub(crate) enum Reach {
    Rows(usize),
    Millis(i64),
    /// To the beginning. Its accumulator is kept in place of the rows, in this table. With
    /// `has_peers`, rows of one time all get the value after the last of them.
    Beginning {
        folder: Folder,
        table: Table,
        has_peers: bool,
    },
}

pub(crate) struct Over {
    input: SchemaRef,
    /// The input's columns, and one for each function.
    schema: SchemaRef,
    key: Keys,
    time: (Expr, Timing),
    functions: Vec<(Arc<dyn WindowExpr>, Reach)>,
    codec: Codec,
    /// For each key: its time, its number in the order of arrival, and the row.
    rows: Table,
    /// For each key, the time of the last row that was emitted.
    emitted: Table,
    count: Table,
    agenda: Agenda,
}

/// A key's rows up to the watermark, among those of other keys.
struct Span {
    key: Vec<u8>,
    start: usize,
    /// The first of them that has not been emitted.
    fresh: usize,
    end: usize,
}

impl Over {
    pub(crate) fn new(
        [input, schema]: [SchemaRef; 2],
        key: Keys,
        time: (Expr, Timing),
        functions: Vec<(Arc<dyn WindowExpr>, Reach)>,
        layout: &mut Layout,
    ) -> Result<Self> {
        let [rows, emitted, count] = [(); 3].map(|()| layout.table());
        let (codec, agenda) = (Codec::of(input.fields())?, Agenda::new(layout));
        Ok(Self { input, schema, key, time, functions, codec, rows, emitted, count, agenda })
    }

    fn last_emitted(&self, state: &mut State, key: &[u8]) -> Result<Option<i64>> {
        Ok(state.get(self.emitted, key)?.map(|time| split_time(time).0))
    }

    /// Adds the rows of `key` up to `passed` to `items`, and drops those that no later row will need.
    fn take(
        &self,
        key: &[u8],
        passed: i64,
        items: &mut Arena,
        state: &mut State,
    ) -> Result<Option<Span>> {
        let (start, emitted) = (items.len(), self.last_emitted(state, key)?);
        let (mut found, mut next) = (Vec::new(), None);
        state.scan(self.rows, key, None, |item, counts| {
            match split_time(item).0 {
                time if time <= passed => found.push((time, item.to_vec(), counts.weight)),
                time => next = Some(time),
            }
            next.is_none()
        })?;
        next.map_or(Ok(()), |next| self.agenda.add(state, next, key))?;
        let Some(&(last, ..)) = found.last().filter(|(time, ..)| Some(*time) > emitted) else {
            return Ok(None);
        };
        state.put(self.emitted, key, &time_key(last))?;
        let mut fresh = start;
        for (at, (time, item, weight)) in found.iter().enumerate() {
            (0..*weight).for_each(|_| items.push(item));
            fresh = if Some(*time) <= emitted { items.len() } else { fresh };
            let is_needed = self.functions.iter().any(|(_, reach)| match reach {
                Reach::Rows(rows) => found.len() - at <= *rows,
                Reach::Millis(millis) => time.saturating_add(*millis) >= last,
                Reach::Beginning { .. } => false,
            });
            if !is_needed {
                state.add(self.rows, key, item, -weight)?;
            }
        }
        Ok(Some(Span { key: key.to_vec(), start, fresh, end: items.len() }))
    }

    fn emit(&self, items: &mut Arena, spans: &mut Vec<Span>, cx: &mut Context<'_>) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        let rows = self.codec.decode(items.iter().map(|item| &item[16..]))?;
        let rows = batch(&self.input, rows, items.len())?;
        let fresh: Vec<_> =
            spans.iter().flat_map(|span| span.fresh as u32..span.end as u32).collect();
        let mut columns = pick(rows.columns(), fresh.clone())?;
        for (function, reach) in &self.functions {
            if let Reach::Beginning { folder, table, has_peers } = reach {
                columns.push(running(
                    folder,
                    (*table, *has_peers),
                    &rows,
                    spans,
                    &self.time.0,
                    cx.state(),
                )?);
            } else {
                let slices = spans.iter().map(|span| rows.slice(span.start, span.end - span.start));
                columns.extend(pick(&[compute(&**function, slices)?], fresh.clone())?);
            }
        }
        items.clear();
        spans.clear();
        cx.emit_columns(&self.schema, columns, vec![1; fresh.len()])
    }
}

/// The values of an aggregate over all rows so far, for the fresh rows of `spans`.
fn running(
    folder: &Folder,
    (table, has_peers): (Table, bool),
    rows: &RecordBatch,
    spans: &[Span],
    time: &Expr,
    state: &mut State,
) -> Result<ArrayRef> {
    let (arguments, times) = (evaluate_all(&folder.arguments(), rows)?, evaluate(time, rows)?);
    let mut values = Vec::new();
    for span in spans {
        let (mut accumulator, count) =
            (folder.restore(state.get(table, &span.key)?)?, span.end - span.fresh);
        let steps = match has_peers {
            true => arrow::compute::partition(&[times.slice(span.fresh, count)])?.ranges(),
            false => (0..count).map(|row| row..row + 1).collect(),
        };
        for step in steps {
            let slice = |column: &ArrayRef| column.slice(span.fresh + step.start, step.len());
            accumulator.update_batch(&arguments.iter().map(slice).collect::<Vec<_>>())?;
            values.extend(std::iter::repeat_n(accumulator.evaluate()?, step.len()));
        }
        state.put(table, &span.key, folder.store(&mut *accumulator)?.get(0))?;
    }
    Ok(ScalarValue::iter_to_array(values)?)
}

impl Operator for Over {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (keys, rows) = (self.key.of(&delta.rows)?, self.codec.encode(delta.rows.columns())?);
        let times = millis(&evaluate(&self.time.0, &delta.rows)?)?;
        let (mut count, mut late) = (cx.state().number(self.count, &[])?, 0);
        let (mut touched, mut earliest) = (Distinct::default(), Vec::new());
        for (row, weight) in delta.weights.iter().enumerate() {
            let (key, time) = (keys.get(row), times.value(row));
            if times.is_null(row) || Some(time) <= self.last_emitted(cx.state(), key)? {
                late += 1;
                continue;
            }
            count += 1;
            cx.state().add(
                self.rows,
                key,
                &[&time_key(time), &time_key(count), rows.get(row)].concat(),
                *weight,
            )?;
            match earliest.get_mut(touched.number(key)) {
                Some(earliest) => *earliest = time.min(*earliest),
                None => earliest.push(time),
            }
        }
        for (key, time) in touched.all.iter().zip(earliest) {
            self.agenda.add(cx.state(), time, key)?;
        }
        cx.count_late(late);
        cx.state().set_number(self.count, &[], count)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let (passed, mut items, mut spans) =
            (self.time.1.passed(&cx.shared.now), Arena::default(), Vec::new());
        self.agenda.take_due(passed, cx, |key, cx| {
            spans.extend(self.take(key, passed, &mut items, cx.state())?);
            if items.is_full() { self.emit(&mut items, &mut spans, cx) } else { Ok(()) }
        })?;
        self.emit(&mut items, &mut spans, cx)
    }
}
