//! What the operators share that keep each key's rows in an order.

use arrow::array::RecordBatch;
use arrow::compute::SortOptions;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::physical_expr::PhysicalSortExpr;
use fluss_core::error::Result;

use super::closing::Closing;
use super::context::Context;
use crate::calc::{Expr, evaluate_all};
use crate::codec::{Arena, Codec, Distinct, Encoded, ordered_item, row_of, time_key};
use crate::delta::{Delta, batch};
use crate::state::{Layout, State, Table};

/// Expressions, and the encoding of their values.
#[derive(Debug)]
pub(crate) struct Keys {
    pub(crate) exprs: Vec<Expr>,
    pub(crate) codec: Codec,
}

impl Keys {
    pub(crate) fn new(exprs: Vec<Expr>, input: &Schema) -> Result<Self> {
        let ascending = |expr| PhysicalSortExpr::new(expr, SortOptions::default());
        Self::sorted(&exprs.into_iter().map(ascending).collect::<Vec<_>>(), input)
    }

    pub(crate) fn sorted(order: &[PhysicalSortExpr], input: &Schema) -> Result<Self> {
        let columns = order.iter().map(|it| Ok((it.expr.data_type(input)?, it.options)));
        let codec = Codec::sorted(columns.collect::<Result<Vec<_>>>()?)?;
        Ok(Self { exprs: order.iter().map(|it| it.expr.clone()).collect(), codec })
    }

    pub(crate) fn of(&self, rows: &RecordBatch) -> Result<Encoded> {
        self.codec.encode_key(&evaluate_all(&self.exprs, rows)?)
    }
}

/// A key that a step has changed.
pub(super) struct Touched<'a, 'b> {
    pub(super) key: &'a [u8],
    /// Items and their weights, in the order in which they came.
    pub(super) changes: &'b mut Vec<(&'a [u8], i64)>,
}

/// Each key's rows in their order, and the changes to them that wait for the end of the step.
pub(crate) struct Partitions {
    input: SchemaRef,
    key: Keys,
    order: Keys,
    rows: Codec,
    pub(super) table: Table,
    pub(super) closing: Option<Closing>,
    keys: Distinct,
    /// For each of `keys`, the end of its window.
    ends: Vec<i64>,
    items: Arena,
    /// For each of `items`, the number of its key and its weight.
    changes: Vec<(u32, i64)>,
}

impl Partitions {
    pub(crate) fn new(
        input: SchemaRef,
        (key, order): (Keys, Keys),
        closing: Option<Closing>,
        layout: &mut Layout,
    ) -> Result<Self> {
        Ok(Self {
            rows: Codec::of(input.fields())?,
            table: layout.table(),
            keys: Distinct::default(),
            ends: Vec::new(),
            items: Arena::default(),
            changes: Vec::new(),
            input,
            key,
            order,
            closing,
        })
    }

    /// Takes changes in. Rows that tie are ordered by what `tie` gives for each, if anything, and
    /// then by their values.
    pub(super) fn take(
        &mut self,
        delta: Delta,
        cx: &mut Context<'_>,
        mut tie: impl FnMut() -> Option<i64>,
    ) -> Result<()> {
        let (delta, ends) = match &self.closing {
            Some(closing) => closing.admit(delta, cx)?,
            None => (delta, Vec::new()),
        };
        let (keys, order) = (self.key.of(&delta.rows)?, self.order.of(&delta.rows)?);
        let (rows, mut item) = (self.rows.encode(delta.rows.columns())?, Vec::new());
        for (row, weight) in delta.weights.iter().enumerate() {
            let number = self.keys.number(keys.get(row));
            self.ends.extend(ends.get(row).filter(|_| number == self.ends.len()));
            let tie = tie().map(time_key);
            ordered_item(
                &mut item,
                &[order.get(row), tie.as_ref().map_or(&[], |tie| tie)],
                rows.get(row),
            );
            self.items.push(&item);
            self.changes.push((number as u32, *weight));
        }
        Ok(())
    }

    /// Gives `apply` each key that has changed. Then gives `close` each key whose window has closed,
    /// and removes its rows. Both are lent `work`.
    pub(super) fn settle<W>(
        &mut self,
        cx: &mut Context<'_>,
        work: &mut W,
        apply: impl Fn(&mut W, &Self, Touched<'_, '_>, &mut Context<'_>) -> Result<()>,
        close: impl Fn(&mut W, &Self, &[u8], &mut Context<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut order = Vec::from_iter(0..self.changes.len());
        order.sort_by_key(|index| self.changes[*index].0);
        let mut room = Vec::new();
        for indices in order.chunk_by(|a, b| self.changes[*a].0 == self.changes[*b].0) {
            let number = self.changes[indices[0]].0 as usize;
            let key = self.keys.all.get(number);
            room.clear();
            room.extend(indices.iter().map(|at| (self.items.get(*at), self.changes[*at].1)));
            apply(work, self, Touched { key, changes: &mut room }, cx)?;
            if let Some(closing) = &self.closing {
                closing.agenda.add(cx.state(), self.ends[number], key)?;
            }
        }
        self.keys.clear();
        (self.ends, self.items, self.changes) = Default::default();
        let Some(closing) = &self.closing else { return Ok(()) };
        closing.agenda.take_due(closing.closed(cx), cx, |key, cx| {
            close(work, self, key, cx)?;
            cx.state().remove(self.table, key)
        })
    }

    /// Adds to `items` the first `most` rows of `key`, each as often as it is there.
    pub(super) fn read(
        &self,
        state: &mut State,
        key: &[u8],
        most: usize,
        items: &mut Arena,
    ) -> Result<()> {
        let end = items.len().saturating_add(most);
        state.scan(self.table, key, None, |item, counts| {
            (items.len()..end).take(counts.weight as usize).for_each(|_| items.push(item));
            items.len() < end
        })
    }

    pub(super) fn decode(&self, items: &Arena) -> Result<RecordBatch> {
        batch(&self.input, self.rows.decode(items.iter().map(row_of))?, items.len())
    }

    pub(super) fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        if self.closing.is_none() { state.expire(&[self.table], time) } else { Ok(()) }
    }
}
