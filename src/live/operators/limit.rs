//! Operators that count, tell the time, or wait for the end.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use fluss_core::error::Result;

use super::context::{Context, Operator};
use crate::calc::{Expr, evaluate};
use crate::codec::{Arena, Codec};
use crate::delta::{Delta, batch};
use crate::state::Table;

/// `LIMIT` on rows that are never retracted: the first that come.
pub(crate) struct Limit {
    /// The numbers of the rows to pass, counted from 0.
    pub(crate) range: std::ops::Range<i64>,
    pub(crate) count: Table,
    pub(crate) is_spent: bool,
}

impl Operator for Limit {
    fn push(&mut self, _: usize, mut delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let mut seen = cx.state().number(self.count, &[])?;
        if seen >= self.range.end {
            return Ok(());
        }
        for weight in &mut delta.weights {
            let from = seen.max(self.range.start);
            seen += *weight;
            *weight = (seen.min(self.range.end) - from).max(0);
        }
        cx.state().set_number(self.count, &[], seen)?;
        let weights = delta.weights.clone();
        cx.emit(delta.retain(|row| weights[row] > 0)?)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.is_spent = cx.state().number(self.count, &[])? >= self.range.end;
        Ok(())
    }

    fn is_spent(&self) -> bool {
        self.is_spent
    }
}

/// One row that always holds the present value of an expression of `now()`.
pub(crate) struct Clock {
    pub(crate) value: Expr,
    pub(crate) schema: SchemaRef,
    pub(crate) codec: Codec,
    pub(crate) last: Table,
}

impl Operator for Clock {
    fn push(&mut self, _: usize, _: Delta, _: &mut Context<'_>) -> Result<()> {
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let one_row: RecordBatch = batch(&Arc::new(Schema::empty()), Vec::new(), 1)?;
        let new = self.codec.encode(&[evaluate(&self.value, &one_row)?])?;
        let (old, new) = (cx.state().get(self.last, &[])?.map(<[u8]>::to_vec), new.get(0));
        if old.as_deref() == Some(new) {
            return Ok(());
        }
        cx.state().put(self.last, &[], new)?;
        let weights = old.iter().map(|_| -1).chain([1]).collect();
        cx.emit_columns(
            &self.schema,
            self.codec.decode(old.as_deref().into_iter().chain([new]))?,
            weights,
        )
    }
}

/// Holds a result until its inputs have ended, and then gives its rows as inserts, a few batches in
/// each step.
pub(crate) struct Final {
    pub(crate) schema: SchemaRef,
    pub(crate) codec: Codec,
    pub(crate) rows: Table,
    pub(crate) is_busy: bool,
}

impl Operator for Final {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let rows = self.codec.encode(delta.rows.columns())?;
        for (row, weight) in delta.weights.iter().enumerate() {
            cx.state().add(self.rows, &[], rows.get(row), *weight)?;
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        const BATCHES: usize = 8;

        if !cx.shared.has_ended {
            return Ok(());
        }
        let (mut rows, mut after) = (Arena::default(), None::<Vec<u8>>);
        for _ in 0..BATCHES {
            let mut weights = Vec::new();
            cx.state().scan(self.rows, &[], after.as_deref(), |row, counts| {
                rows.push(row);
                weights.push(counts.weight);
                !rows.is_full()
            })?;
            for (row, weight) in rows.iter().zip(&weights) {
                cx.state().add(self.rows, &[], row, -weight)?;
            }
            cx.emit_columns(&self.schema, self.codec.decode(rows.iter())?, weights)?;
            (self.is_busy, after) = (rows.is_full(), rows.last().map(<[u8]>::to_vec));
            if !self.is_busy {
                break;
            }
            rows.clear();
        }
        Ok(())
    }

    fn is_busy(&self) -> bool {
        self.is_busy
    }
}
