//! The first rows of each key: top-N, deduplication, and `ORDER BY … LIMIT`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::UInt64Array;
use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use super::context::{Context, Operator};
use super::partitions::{Partitions, Touched};
use crate::codec::Arena;
use crate::delta::Delta;
use crate::state::{State, Table};

/// Which of two rows that tie comes first, on an input that only appends. The table counts the rows.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Ties {
    Earlier(Table),
    Later(Table),
}

pub(crate) struct Top {
    partitions: Partitions,
    ranking: Ranking,
}

struct Ranking {
    /// The places to emit, counted from 0.
    places: Range<usize>,
    /// `None` if rows can be retracted. Then all must be kept, since any may move up.
    ties: Option<Ties>,
    /// The input's columns, and perhaps one more for a row's place, counted from 1.
    schema: SchemaRef,
    old: Arena,
    new: Arena,
    /// What is yet to be emitted.
    items: Arena,
    weights: Vec<i64>,
    numbers: Vec<u64>,
}

impl Top {
    pub(crate) fn new(
        partitions: Partitions,
        places: Range<usize>,
        ties: Option<Ties>,
        schema: SchemaRef,
    ) -> Self {
        let (old, new, items, weights, numbers) = Default::default();
        Self {
            partitions,
            ranking: Ranking { places, ties, schema, old, new, items, weights, numbers },
        }
    }
}

impl Ranking {
    fn apply(
        &mut self,
        rows: &Partitions,
        touched: Touched<'_, '_>,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        let (Touched { key, changes }, most, state) = (touched, self.places.end, cx.state());
        self.old.clear();
        self.new.clear();
        rows.read(state, key, most, &mut self.old)?;
        if self.ties.is_none() {
            for (item, weight) in changes.iter() {
                state.add(rows.table, key, item, *weight)?;
            }
            rows.read(state, key, most, &mut self.new)?;
        } else {
            self.merge(changes, |item, weight| state.add(rows.table, key, item, weight).map(drop))?;
        }
        if rows.closing.is_some() { Ok(()) } else { self.tell(rows, cx) }
    }

    /// Makes the new first rows of the old ones and `added`, and tells `store` of the difference.
    fn merge(
        &mut self,
        added: &mut Vec<(&[u8], i64)>,
        mut store: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        let most = self.places.end;
        if added.len() > most {
            added.select_nth_unstable(most);
            added.truncate(most);
        }
        added.sort_unstable();
        let each = |&(item, weight): &(_, i64)| std::iter::repeat_n(item, weight.max(0) as usize);
        let (mut old, mut added) =
            (self.old.iter().peekable(), added.iter().flat_map(each).peekable());
        while self.new.len() < most {
            if let Some(item) = added.next_if(|item| old.peek().is_none_or(|old| item < old)) {
                store(item, 1)?;
                self.new.push(item);
            } else if let Some(item) = old.next() {
                self.new.push(item);
            } else {
                break;
            }
        }
        old.try_for_each(|item| store(item, -1))
    }

    fn close(&mut self, rows: &Partitions, key: &[u8], cx: &mut Context<'_>) -> Result<()> {
        self.old.clear();
        self.new.clear();
        rows.read(cx.state(), key, self.places.end, &mut self.new)?;
        self.tell(rows, cx)
    }

    /// Notes each place that the old and the new rows fill differently.
    fn tell(&mut self, rows: &Partitions, cx: &mut Context<'_>) -> Result<()> {
        for place in self.places.start..self.old.len().max(self.new.len()) {
            let [old, new] =
                [&self.old, &self.new].map(|all| (place < all.len()).then(|| all.get(place)));
            for (item, weight) in [(old, -1), (new, 1)] {
                if let Some(item) = item.filter(|_| old != new) {
                    self.items.push(item);
                    self.weights.push(weight);
                    self.numbers.push(place as u64 + 1);
                }
            }
        }
        if self.items.is_full() { self.emit(rows, cx) } else { Ok(()) }
    }

    fn emit(&mut self, rows: &Partitions, cx: &mut Context<'_>) -> Result<()> {
        let mut columns = rows.decode(&self.items)?.columns().to_vec();
        columns.push(Arc::new(UInt64Array::from(std::mem::take(&mut self.numbers))));
        columns.truncate(self.schema.fields().len());
        self.items.clear();
        cx.emit_columns(&self.schema, columns, std::mem::take(&mut self.weights))
    }
}

impl Operator for Top {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (counter, sign) = match self.ranking.ties {
            None => return self.partitions.take(delta, cx, || None),
            Some(Ties::Earlier(counter)) => (counter, 1),
            Some(Ties::Later(counter)) => (counter, -1),
        };
        let mut count = cx.state().number(counter, &[])?;
        self.partitions.take(delta, cx, || {
            count += 1;
            Some(count * sign)
        })?;
        cx.state().set_number(counter, &[], count)
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        self.partitions.settle(cx, &mut self.ranking, Ranking::apply, Ranking::close)?;
        if self.ranking.weights.is_empty() {
            Ok(())
        } else {
            self.ranking.emit(&self.partitions, cx)
        }
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        self.partitions.expire(time, state)
    }
}
