//! `GROUP BY`. A step's rows are first summed up by group, and each group's state is then read and
//! written once. A group's result depends on nothing but its state:
//!
//! ```text
//! count of rows i64, then for each function (length u32, its bytes)
//! ```

mod call;
mod exact;
mod extremes;

mod function;
mod general;
mod sums;

use arrow::array::{Array, AsArray};
use arrow::datatypes::SchemaRef;
use fluss_core::error::{Error, Result};

pub(crate) use self::call::Call;
use self::function::Rows;
pub(crate) use self::general::Folder;
use super::closing::Closing;
use super::context::{Context, Operator};
use super::partitions::Keys;
use crate::calc::{evaluate, evaluate_all};
use crate::codec::{Arena, Distinct};
use crate::delta::Delta;
use crate::state::{State, Table};

pub(crate) struct Aggregate {
    /// The keys, then the functions' values.
    schema: SchemaRef,
    key: Keys,
    calls: Vec<Call>,
    /// The groups' states, and then the tables that the functions keep under the same keys.
    tables: Vec<Table>,
    /// The groups that exist even without rows, as the one of a query without `GROUP BY` does.
    lasting: Vec<Vec<u8>>,
    closing: Option<Closing>,
    /// The groups of this step, with the change in each one's count of rows, and its window's end.
    touched: Distinct,
    counts: Vec<i64>,
    ends: Vec<i64>,
}

/// States that wait to be emitted as rows.
#[derive(Default)]
struct Results {
    keys: Arena,
    states: Arena,
    weights: Vec<i64>,
}

impl Results {
    fn add(&mut self, key: &[u8], state: &[u8], weight: i64) {
        self.keys.push(key);
        self.states.push(state);
        self.weights.push(weight);
    }
}

/// Takes the next function's bytes from the front of `rest`.
fn segment<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length =
        rest.split_off(..4).and_then(|length| length.try_into().ok()).map(u32::from_le_bytes);
    let bytes = length.and_then(|length| rest.split_off(..length as usize));
    bytes.ok_or_else(|| Error::corrupt("the state of an aggregate is damaged"))
}

impl Aggregate {
    pub(crate) fn new(
        schema: SchemaRef,
        key: Keys,
        calls: Vec<Call>,
        groups: Table,
        lasting: Vec<Vec<u8>>,
        closing: Option<Closing>,
    ) -> Self {
        let tables = [groups].into_iter().chain(calls.iter().flat_map(Call::tables)).collect();
        let (touched, counts, ends) = Default::default();
        Self { schema, key, calls, tables, lasting, closing, touched, counts, ends }
    }

    /// Puts in `new` the state of group `number` after this step, and returns its count of rows.
    fn merge(
        &self,
        number: usize,
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        state: &mut State,
    ) -> Result<i64> {
        let (count, mut rest) = match old.and_then(|old| old.split_first_chunk()) {
            Some((count, rest)) => (i64::from_le_bytes(*count), Some(rest)),
            None => (0, None),
        };
        let count = count + self.counts[number];
        new.clear();
        new.extend_from_slice(&count.to_le_bytes());
        for call in &self.calls {
            let (old, start) = (rest.as_mut().map(segment).transpose()?, new.len() + 4);
            new.resize(start, 0);
            call.function.merge(number, self.touched.all.get(number), old, new, state)?;
            let length = (new.len() - start) as u32;
            new[start - 4..start].copy_from_slice(&length.to_le_bytes());
        }
        Ok(count)
    }

    fn remove(&self, key: &[u8], state: &mut State) -> Result<()> {
        self.tables.iter().try_for_each(|table| state.remove(*table, key))
    }

    fn emit(&self, results: &mut Results, cx: &mut Context<'_>) -> Result<()> {
        if results.weights.is_empty() {
            return Ok(());
        }
        let mut columns = self.key.codec.decode(results.keys.iter())?;
        let mut rests: Vec<_> = results.states.iter().map(|state| &state[8..]).collect();
        for call in &self.calls {
            let states = rests.iter_mut().map(segment).collect::<Result<Vec<_>>>()?;
            columns.push(call.function.finish(&states)?);
        }
        results.keys.clear();
        results.states.clear();
        cx.emit_columns(&self.schema, columns, std::mem::take(&mut results.weights))
    }

    fn settle(&self, results: &mut Results, cx: &mut Context<'_>) -> Result<()> {
        let (groups, mut old, mut new) = (self.tables[0], Vec::new(), Vec::new());
        let closing = self.closing.as_ref().map(|closing| (closing.agenda, closing.closed(cx)));
        for (number, key) in self.touched.all.iter().enumerate() {
            let state = cx.state();
            let old = state.get(groups, key)?.map(|stored| {
                stored.clone_into(&mut old);
                &old[..]
            });
            let count = self.merge(number, old, &mut new, state)?;
            let exists = count > 0 || (count == 0 && self.lasting.iter().any(|it| it == key));
            match closing {
                // A window that opens and closes within one step is never stored.
                Some((_, closed)) if old.is_none() && self.ends[number] <= closed => {
                    if exists {
                        results.add(key, &new, 1);
                    }
                    self.tables[1..].iter().try_for_each(|table| state.remove(*table, key))?;
                }
                _ if !exists => self.remove(key, state)?,
                _ => state.put(groups, key, &new)?,
            }
            match closing {
                Some((agenda, closed)) if old.is_none() && self.ends[number] > closed => {
                    agenda.add(state, self.ends[number], key)?;
                }
                None if old.map(|old| &old[8..]) != exists.then(|| &new[8..]) => {
                    old.iter().for_each(|old| results.add(key, old, -1));
                    if exists {
                        results.add(key, &new, 1);
                    }
                }
                _ => {}
            }
            if results.states.is_full() {
                self.emit(results, cx)?;
            }
        }
        Ok(())
    }
}

impl Operator for Aggregate {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (delta, ends) = match &self.closing {
            Some(closing) => closing.admit(delta, cx)?,
            None => (delta, Vec::new()),
        };
        let (keys, mut groups) = (self.key.of(&delta.rows)?, Vec::with_capacity(delta.len()));
        for (row, weight) in delta.weights.iter().enumerate() {
            let number = self.touched.number(keys.get(row));
            if number == self.counts.len() {
                self.counts.push(0);
                self.ends.extend(ends.get(row));
            }
            self.counts[number] += weight;
            groups.push(number);
        }
        for call in &mut self.calls {
            let mut weights = delta.weights.clone();
            if let Some(filter) = &call.filter {
                let passes = evaluate(filter, &delta.rows)?;
                let passes = passes
                    .as_boolean_opt()
                    .ok_or_else(|| Error::invalid("FILTER needs a condition"))?;
                for (row, weight) in weights.iter_mut().enumerate() {
                    *weight *= i64::from(passes.value(row) && passes.is_valid(row));
                }
            }
            let arguments = evaluate_all(&call.arguments, &delta.rows)?;
            call.take(
                Rows { keys: &self.touched.all, groups: &groups, arguments, weights },
                cx.state(),
            )?;
        }
        Ok(())
    }

    fn flush(&mut self, cx: &mut Context<'_>) -> Result<()> {
        for key in &self.lasting {
            if cx.state().get(self.tables[0], key)?.is_none()
                && self.touched.number(key) == self.counts.len()
            {
                self.counts.push(0);
            }
        }
        let mut results = Results::default();
        self.settle(&mut results, cx)?;
        self.touched.clear();
        self.counts.clear();
        self.ends.clear();
        self.calls.iter_mut().for_each(|call| call.function.reset());
        if let Some(closing) = &self.closing {
            closing.agenda.take_due(closing.closed(cx), cx, |key, cx| {
                if let Some(state) = cx.state().get(self.tables[0], key)? {
                    results.add(key, state, 1);
                }
                self.remove(key, cx.state())?;
                if results.states.is_full() { self.emit(&mut results, cx) } else { Ok(()) }
            })?;
        }
        self.emit(&mut results, cx)
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        // A lasting group would come back at once, as a second row of a result that has only one.
        match self.closing.is_none() && self.lasting.is_empty() {
            true => state.expire(&self.tables, time),
            false => Ok(()),
        }
    }
}
