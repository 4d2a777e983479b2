//! The join of each row with what a primary-key table holds when the row comes.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray, RecordBatch};
use arrow::compute::cast;
use fluss_client::read::Lookups;
use fluss_core::error::Result;
use fluss_core::runtime;

use super::shape::Shape;
use crate::calc::{Calc, Expr, evaluate_all};
use crate::codec::{Arena, Codec, Distinct};
use crate::delta::{Delta, pick};
use crate::operators::context::{Context, Operator};
use crate::operators::partitions::Keys;
use crate::state::{State, Table};

pub(crate) struct Lookup {
    pub(crate) shape: Shape,
    /// The side of the join that the input is.
    pub(crate) side: usize,
    /// The join's keys, over the input and over the table's rows after `calc`.
    pub(crate) keys: [Keys; 2],
    pub(crate) lookups: Arc<Lookups>,
    /// The input's expressions for the columns that `lookups` takes.
    pub(crate) wanted: Vec<Expr>,
    /// The table's columns to fetch, and what happens to them before the join.
    pub(crate) projection: Vec<usize>,
    pub(crate) calc: Calc,
    /// If the input retracts: for each of its rows, the results that it has caused, since the table
    /// may hold other values by then. The codecs are of the input and of the result.
    pub(crate) emitted: Option<(Table, [Codec; 2])>,
}

impl Lookup {
    fn fetch(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let (lookups, projection) = (Arc::clone(&self.lookups), self.projection.clone());
        // A key that does not fit its column becomes NULL, and matches nothing.
        let keys = evaluate_all(&self.wanted, rows)?.into_iter().zip(lookups.columns());
        let keys =
            keys.map(|(key, column)| cast(&key, lookups.table().schema.field(column).data_type()));
        let keys: Vec<ArrayRef> = keys.collect::<Result<_, _>>()?;
        let found = runtime::block_on(async move { lookups.get(&keys, &projection).await })?;
        let nothing = Arc::new(NullArray::new(found.num_rows()));
        Ok(self.calc.apply(found, nothing)?.0)
    }

    /// The results of rows that are added, each with the index of the row that has caused it.
    fn join(&self, delta: &Delta) -> Result<[(Delta, Vec<u32>); 2]> {
        let (found, mut numbers) = (self.fetch(&delta.rows)?, Distinct::default());
        let (found_keys, mut by_key) = (self.keys[1].of(&found)?, Vec::new());
        for row in 0..found.num_rows() {
            let number = numbers.number(found_keys.get(row));
            by_key.resize(numbers.len(), Vec::new());
            by_key[number].push(row as u32);
        }
        let keys = evaluate_all(&self.keys[0].exprs, &delta.rows)?;
        let (matchable, keys) =
            (self.shape.matchable(&keys), self.keys[0].codec.encode_key(&keys)?);
        let (mut own, mut other) = (Vec::new(), Vec::new());
        for row in
            (0..delta.len()).filter(|row| matchable.as_ref().is_none_or(|keys| keys.is_valid(*row)))
        {
            other.extend(by_key.get(numbers.number(keys.get(row))).into_iter().flatten());
            own.resize(other.len(), row as u32);
        }
        let pairs = Shape::pair(
            self.side,
            pick(delta.rows.columns(), own.clone())?,
            pick(found.columns(), other)?,
        );
        let passes = self.shape.test(&pairs, own.len())?;
        let passes = |pair: usize| passes.as_ref().is_none_or(|passes| passes.value(pair));
        let mut is_matched = vec![false; delta.len()];
        (0..own.len())
            .filter(|pair| passes(*pair))
            .for_each(|pair| is_matched[own[pair] as usize] = true);

        let is_shown = |pair: usize| passes(pair) && self.shape.emits_pairs();
        let weights = own.iter().map(|row| delta.weights[*row as usize]).collect();
        let pairs = Delta::new(&self.shape.both, pairs, weights)?.retain(is_shown)?;
        let paired = (0..own.len()).filter(|pair| is_shown(*pair)).map(|pair| own[pair]).collect();
        let lone = (0..delta.len() as u32)
            .filter(|row| self.shape.lone[self.side].shows(is_matched[*row as usize]));
        let lone: Vec<_> = lone.collect();
        let alone: Vec<_> = lone
            .iter()
            .map(|row| (delta.weights[*row as usize], is_matched[*row as usize]))
            .collect();
        let alone =
            self.shape.alone(self.side, pick(delta.rows.columns(), lone.clone())?, &alone)?;
        Ok([(pairs, paired), (alone, lone)])
    }
}

impl Operator for Lookup {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let Some((table, [input, output])) = &self.emitted else {
            return self.join(&delta)?.into_iter().try_for_each(|(results, _)| cx.emit(results));
        };
        // The results of one row are stored as one item, each after its length.
        let (weights, rows) = (delta.weights.clone(), input.encode(delta.rows.columns())?);
        let added = delta.retain(|row| weights[row] > 0)?;
        let mut caused = vec![Vec::new(); added.len()];
        for (results, causes) in
            self.join(&added)?.into_iter().filter(|(results, _)| results.len() > 0)
        {
            let results = output.encode(results.rows.columns())?;
            for (result, cause) in causes.into_iter().enumerate() {
                caused[cause as usize].extend((results.get(result).len() as u32).to_le_bytes());
                caused[cause as usize].extend_from_slice(results.get(result));
            }
        }
        let (mut caused, mut results, mut signs) =
            (caused.into_iter(), Arena::default(), Vec::new());
        for (row, weight) in weights.into_iter().enumerate() {
            let (mut changes, mut left) = (Vec::new(), -weight);
            if weight > 0 {
                changes.extend(caused.next().map(|item| (item, weight)));
            } else {
                cx.state().scan(*table, rows.get(row), None, |item, counts| {
                    changes.push((item.to_vec(), -counts.weight.min(left)));
                    left -= counts.weight;
                    left > 0
                })?;
            }
            for (item, weight) in changes {
                cx.state().add(*table, rows.get(row), &item, weight)?;
                let mut rest = &item[..];
                while let Some((length, after)) = rest.split_first_chunk()
                    && let Some((result, after)) =
                        after.split_at_checked(u32::from_le_bytes(*length) as usize)
                {
                    results.push(result);
                    signs.push(weight);
                    rest = after;
                }
            }
        }
        cx.emit_columns(&self.shape.schema, output.decode(results.iter())?, signs)
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        self.emitted.as_ref().map_or(Ok(()), |(table, _)| state.expire(&[*table], time))
    }
}
