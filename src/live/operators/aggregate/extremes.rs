//! `min` and `max`. Values are encoded so that the one wanted sorts first, and NULL last.

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use fluss_core::error::Result;

use super::function::{Function, Rows};
use crate::codec::Codec;
use crate::state::{Bytes, State, Table};

/// Its state is the encoded result.
pub(super) struct Extreme {
    codec: Codec,
    null: Bytes,
    /// All values of each group, if the best can be retracted.
    values: Option<Table>,
    /// Otherwise, the best of this step.
    best: Vec<Bytes>,
}

impl Extreme {
    pub(super) fn new(data_type: DataType, is_max: bool, values: Option<Table>) -> Result<Self> {
        let null = new_null_array(&data_type, 1);
        let codec =
            Codec::sorted([(data_type, SortOptions { descending: is_max, nulls_first: false })])?;
        Ok(Self {
            null: Bytes::from_slice(codec.encode(&[null])?.get(0)),
            codec,
            values,
            best: Vec::new(),
        })
    }
}

impl Function for Extreme {
    fn take(&mut self, mut rows: Rows<'_>, state: &mut State) -> Result<()> {
        rows.skip_nulls();
        let values = self.codec.encode(&rows.arguments)?;
        if let Some(table) = self.values {
            let mut add = |(row, group, weight)| {
                state.add(table, rows.keys.get(group), values.get(row), weight)
            };
            return rows.each().try_for_each(|row| add(row).map(drop));
        }
        self.best.resize_with(rows.keys.len(), || Bytes::from_slice(&self.null));
        for (row, group, _) in rows.each() {
            if *values.get(row) < self.best[group][..] {
                self.best[group] = Bytes::from_slice(values.get(row));
            }
        }
        Ok(())
    }

    fn merge(
        &self,
        group: usize,
        key: &[u8],
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        state: &mut State,
    ) -> Result<()> {
        let start = new.len();
        match self.values {
            Some(table) => state.scan(table, key, None, |best, _| {
                new.extend_from_slice(best);
                false
            })?,
            None => {
                let best = self.best.get(group).map(|best| &best[..]).into_iter().chain(old).min();
                new.extend_from_slice(best.unwrap_or_default());
            }
        }
        if new.len() == start {
            new.extend_from_slice(&self.null);
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.best.clear();
    }

    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef> {
        Ok(self.codec.decode(states.iter().copied())?.swap_remove(0))
    }

    fn table(&self) -> Option<Table> {
        self.values
    }
}
