//! A filter that compares each row with one value that moves, such as `now()` or a subquery's
//! average. Rows are kept in order, so a move costs only the rows that it passes.

use std::ops::Bound;

use arrow::array::Array;
use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use crate::calc::evaluate_all;
use crate::codec::{Arena, Codec};
use crate::delta::Delta;
use crate::operators::context::{Context, Operator};
use crate::operators::partitions::Keys;
use crate::state::{State, Table};

pub(crate) struct Threshold {
    /// The columns of the first input, whose rows are filtered.
    pub(crate) schema: SchemaRef,
    pub(crate) codec: Codec,
    /// A row's value and the bound, encoded so that a row passes if its bytes are the greater.
    pub(crate) values: [Keys; 2],
    /// Whether it passes if they are equal, too.
    pub(crate) is_inclusive: bool,
    /// If the bound moves only one way: whether rows then stop passing, rather than start to. A row
    /// that the bound has crossed is not kept.
    pub(crate) fades: Option<bool>,
    /// The rows, by their values.
    pub(crate) rows: Table,
    /// The second input's one row, and the bound as it was at the end of the last step.
    pub(crate) offered: Table,
    pub(crate) bound: Table,
}

impl Threshold {
    fn passes(&self, value: &[u8], bound: Option<&[u8]>) -> bool {
        bound.is_some_and(|bound| value > bound || (self.is_inclusive && value == bound))
    }

    fn bound(&self, state: &mut State) -> Result<Option<Vec<u8>>> {
        Ok(state.get(self.bound, &[])?.map(<[u8]>::to_vec))
    }

    fn keeps(&self, value: &[u8], bound: Option<&[u8]>) -> bool {
        bound.is_none() || self.fades.is_none_or(|fades| fades == self.passes(value, bound))
    }
}

impl Operator for Threshold {
    fn push(&mut self, side: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let values = evaluate_all(&self.values[side].exprs, &delta.rows)?;
        let (nulls, values) =
            (values[0].logical_nulls(), self.values[side].codec.encode_key(&values)?);
        let is_valid = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let (bound, state) = (self.bound(cx.state())?, cx.state());
        if side == 1 {
            let mut valid = (0..delta.len()).filter(|row| is_valid(*row));
            return valid.try_for_each(|row| {
                state.add(self.offered, &[], values.get(row), delta.weights[row]).map(drop)
            });
        }
        let rows = self.codec.encode(delta.rows.columns())?;
        for row in (0..delta.len())
            .filter(|row| is_valid(*row) && self.keeps(values.get(*row), bound.as_deref()))
        {
            state.add(self.rows, values.get(row), rows.get(row), delta.weights[row])?;
        }
        cx.emit(
            delta.retain(|row| is_valid(row) && self.passes(values.get(row), bound.as_deref()))?,
        )
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        let (old, mut new) = (self.bound(cx.state())?, None);
        cx.state().scan(self.offered, &[], None, |bound, _| {
            new = Some(bound.to_vec());
            false
        })?;
        // Wall clocks that are put back do not bring back the rows that are gone.
        let goes_back = old.is_some() && self.fades.is_some_and(|fades| fades == (new < old));
        if old == new || goes_back {
            return Ok(());
        }
        match &new {
            Some(new) => cx.state().put(self.bound, &[], new)?,
            None => cx.state().remove(self.bound, &[])?,
        }
        let (old, new) = (old.as_deref(), new.as_deref());
        let (lowest, highest) =
            (old.into_iter().chain(new).min(), old.zip(new).map(|(old, new)| old.max(new)));
        let mut next = cx.state().first_key(
            self.rows,
            lowest.filter(|_| old.is_some()).map_or(Bound::Unbounded, Bound::Included),
        );
        let (mut rows, mut weights) = (Arena::default(), Vec::new());
        while let Some(value) =
            next.filter(|value| highest.is_none_or(|highest| value[..] <= *highest))
        {
            let sign = i64::from(self.passes(&value, new)) - i64::from(self.passes(&value, old));
            if sign != 0 {
                cx.state().scan(self.rows, &value, None, |row, counts| {
                    rows.push(row);
                    weights.push(sign * counts.weight);
                    true
                })?;
            }
            if !self.keeps(&value, new) {
                cx.state().remove(self.rows, &value)?;
            }
            if rows.is_full() {
                cx.emit_columns(
                    &self.schema,
                    self.codec.decode(rows.iter())?,
                    std::mem::take(&mut weights),
                )?;
                rows.clear();
            }
            next = cx.state().first_key(self.rows, Bound::Excluded(&value));
        }
        cx.emit_columns(&self.schema, self.codec.decode(rows.iter())?, weights)
    }
}
