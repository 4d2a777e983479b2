//! Operators that see to it that a key has one row.

use arrow::datatypes::SchemaRef;
use fluss_core::error::Result;

use super::context::{Context, Operator};
use super::partitions::Keys;
use crate::codec::{Arena, Codec, Distinct};
use crate::delta::Delta;
use crate::state::{State, Table};

/// Supplies the old rows that a changelog of the `WAL` image leaves out.
pub(crate) struct OldRows {
    pub(crate) schema: SchemaRef,
    pub(crate) key: Keys,
    pub(crate) codec: Codec,
    pub(crate) last: Table,
}

impl Operator for OldRows {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        // Fluss tells keys apart by their bytes, and so -0.0 from 0.0.
        let keys =
            self.key.codec.encode(&crate::calc::evaluate_all(&self.key.exprs, &delta.rows)?)?;
        let rows = self.codec.encode(delta.rows.columns())?;
        let (mut emitted, mut weights) = (Arena::default(), Vec::new());
        for (row, weight) in delta.weights.iter().enumerate() {
            let (key, state) = (keys.get(row), cx.state());
            if let Some(old) = state.get(self.last, key)? {
                emitted.push(old);
                weights.push(-1);
            }
            if *weight < 0 {
                state.remove(self.last, key)?;
                continue;
            }
            state.put(self.last, key, rows.get(row))?;
            emitted.push(rows.get(row));
            weights.push(1);
        }
        cx.emit_columns(&self.schema, self.codec.decode(emitted.iter())?, weights)
    }
}

/// Of the rows that share a key, passes the one that was added last. A target needs this if its key
/// is not one of the query's, or deleting one row would delete the key that others still have.
pub(crate) struct Latest {
    pub(crate) schema: SchemaRef,
    pub(crate) key: Keys,
    pub(crate) codec: Codec,
    /// For each key its rows, each noted with its number in the order of arrival.
    pub(crate) rows: Table,
    pub(crate) count: Table,
}

impl Latest {
    fn latest(&self, state: &mut State, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut latest: Option<(i64, Vec<u8>)> = None;
        state.scan(self.rows, key, None, |row, counts| {
            if latest.as_ref().is_none_or(|(number, _)| counts.note > *number) {
                latest = Some((counts.note, row.to_vec()));
            }
            true
        })?;
        Ok(latest.map(|(_, row)| row))
    }
}

impl Operator for Latest {
    fn push(&mut self, _: usize, delta: Delta, cx: &mut Context<'_>) -> Result<()> {
        let (keys, rows) = (self.key.of(&delta.rows)?, self.codec.encode(delta.rows.columns())?);
        let (state, mut touched, mut old) = (cx.state(), Distinct::default(), Vec::new());
        let mut count = state.number(self.count, &[])?;
        for (row, weight) in delta.weights.iter().enumerate() {
            let key = keys.get(row);
            if touched.number(key) == old.len() {
                old.push(self.latest(state, key)?);
            }
            state.add(self.rows, key, rows.get(row), *weight)?;
            if *weight > 0 {
                count += 1;
                state.annotate(self.rows, key, rows.get(row), count)?;
            }
        }
        state.set_number(self.count, &[], count)?;
        let (mut emitted, mut weights) = (Arena::default(), Vec::new());
        for (key, old) in touched.all.iter().zip(old) {
            let new = self.latest(state, key)?;
            for (row, weight) in [(&old, -1), (&new, 1)] {
                if let Some(row) = row.as_ref().filter(|_| old != new) {
                    emitted.push(row);
                    weights.push(weight);
                }
            }
        }
        cx.emit_columns(&self.schema, self.codec.decode(emitted.iter())?, weights)
    }

    fn expire(&self, time: i64, state: &mut State) -> Result<()> {
        state.expire(&[self.rows], time)
    }
}
