//! Any other aggregate, by DataFusion's own accumulator.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use fluss_core::error::Result;

use super::function::{Function, Rows};
use crate::calc::Expr;
use crate::codec::{Arena, Codec, Encoded, ordered_item, row_of};
use crate::state::{State, Table};

/// Makes a function's accumulators, and turns them and their results into bytes.
pub(crate) struct Folder {
    function: Arc<AggregateFunctionExpr>,
    state: Codec,
    result: Codec,
}

impl Folder {
    pub(crate) fn new(function: Arc<AggregateFunctionExpr>) -> Result<Self> {
        let state = Codec::of(&function.state_fields()?.into())?;
        Ok(Self { result: Codec::new([function.field().data_type().clone()])?, state, function })
    }

    /// What its accumulators take: its own arguments, and then the values that it orders by.
    pub(crate) fn arguments(&self) -> Vec<Expr> {
        let order = self.function.order_bys().iter().map(|by| Arc::clone(&by.expr));
        self.function.expressions().into_iter().chain(order).collect()
    }

    /// Whether an accumulator can take rows in any order, and so stand for them.
    pub(super) fn can_fold(&self) -> bool {
        !self.function.is_distinct()
            && (self.function.order_bys().is_empty()
                || self.function.order_sensitivity().is_beneficial())
    }

    pub(crate) fn restore(&self, stored: Option<&[u8]>) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.function.create_accumulator()?;
        if stored.is_some() {
            accumulator.merge_batch(&self.state.decode(stored)?)?;
        }
        Ok(accumulator)
    }

    pub(crate) fn store(&self, accumulator: &mut dyn Accumulator) -> Result<Encoded> {
        let state = accumulator.state()?;
        self.state.encode(&state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?)
    }

    fn result(&self, accumulator: &mut dyn Accumulator) -> Result<Encoded> {
        self.result.encode(&[accumulator.evaluate()?.to_array()?])
    }

    fn results<'a>(&self, encoded: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        Ok(self.result.decode(encoded)?.swap_remove(0))
    }
}

/// For rows that are never retracted. Its state is the accumulator's, with the result as its row.
pub(super) struct Folded {
    folder: Folder,
    /// The arguments that each group has got in this step.
    pending: Vec<Vec<Vec<ArrayRef>>>,
}

impl Folded {
    pub(super) fn new(folder: Folder) -> Self {
        Self { folder, pending: Vec::new() }
    }
}

impl Function for Folded {
    fn take(&mut self, rows: Rows<'_>, _: &mut State) -> Result<()> {
        self.pending.resize(rows.keys.len(), Vec::new());
        let copies = |(row, group, weight): (usize, usize, i64)| {
            std::iter::repeat_n((group, row as u32), weight as usize)
        };
        let mut order: Vec<_> = rows.each().flat_map(copies).collect();
        order.sort_unstable();
        let picks = UInt32Array::from_iter_values(order.iter().map(|(_, row)| *row));
        let (arguments, mut start) = (take_arrays(&rows.arguments, &picks, None)?, 0);
        for run in order.chunk_by(|a, b| a.0 == b.0) {
            self.pending[run[0].0]
                .push(arguments.iter().map(|values| values.slice(start, run.len())).collect());
            start += run.len();
        }
        Ok(())
    }

    fn merge(
        &self,
        group: usize,
        _: &[u8],
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        _: &mut State,
    ) -> Result<()> {
        let pending = self.pending.get(group).map_or(&[][..], Vec::as_slice);
        if let Some(old) = old.filter(|_| pending.is_empty()) {
            new.extend_from_slice(old);
            return Ok(());
        }
        let mut accumulator =
            self.folder.restore(old.map(|old| &old[..old.len() - 4 - row_of(old).len()]))?;
        pending.iter().try_for_each(|arguments| accumulator.update_batch(arguments))?;
        // Giving its state or its result may use an accumulator up.
        let stored = self.folder.store(&mut *accumulator)?;
        let result = self.folder.result(&mut *self.folder.restore(Some(stored.get(0)))?)?;
        let mut bytes = Vec::new();
        ordered_item(&mut bytes, &[stored.get(0)], result.get(0));
        new.extend(bytes);
        Ok(())
    }

    fn reset(&mut self) {
        self.pending.clear();
    }

    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef> {
        self.folder.results(states.iter().map(|state| row_of(state)))
    }
}

/// Keeps all arguments, and computes a group anew when it changes. Its state is the encoded result.
pub(super) struct Recomputed {
    folder: Folder,
    order: Codec,
    arguments: Codec,
    rows: Table,
    is_changed: Vec<bool>,
}

impl Recomputed {
    pub(super) fn new(folder: Folder, input: &Schema, rows: Table) -> Result<Self> {
        let order = folder
            .function
            .order_bys()
            .iter()
            .map(|by| Ok((by.expr.data_type(input)?, by.options)));
        let order = Codec::sorted(order.collect::<Result<Vec<_>>>()?)?;
        let types = folder.arguments().into_iter().map(|argument| argument.data_type(input));
        let arguments = Codec::new(types.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self { folder, order, arguments, rows, is_changed: Vec::new() })
    }
}

impl Function for Recomputed {
    fn take(&mut self, rows: Rows<'_>, state: &mut State) -> Result<()> {
        self.is_changed.resize(rows.keys.len(), false);
        let order = self
            .order
            .encode(&rows.arguments[rows.arguments.len() - self.order.types().len()..])?;
        let (arguments, mut item) = (self.arguments.encode(&rows.arguments)?, Vec::new());
        for (row, group, weight) in rows.each() {
            ordered_item(&mut item, &[order.get(row)], arguments.get(row));
            state.add(self.rows, rows.keys.get(group), &item, weight)?;
            self.is_changed[group] = true;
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
        if let Some(old) = old.filter(|_| self.is_changed.get(group) != Some(&true)) {
            new.extend_from_slice(old);
            return Ok(());
        }
        let (mut accumulator, mut rows, mut taken) =
            (self.folder.restore(None)?, Arena::default(), Ok(()));
        let mut update = |rows: &mut Arena| -> Result<()> {
            let arguments = self.arguments.decode(rows.iter())?;
            rows.clear();
            Ok(accumulator.update_batch(&arguments)?)
        };
        state.scan(self.rows, key, None, |item, counts| {
            (0..counts.weight).for_each(|_| rows.push(row_of(item)));
            if rows.is_full() {
                taken = update(&mut rows);
            }
            taken.is_ok()
        })?;
        taken?;
        if rows.len() > 0 {
            update(&mut rows)?;
        }
        new.extend_from_slice(self.folder.result(&mut *accumulator)?.get(0));
        Ok(())
    }

    fn reset(&mut self) {
        self.is_changed.clear();
    }

    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef> {
        self.folder.results(states.iter().copied())
    }

    fn table(&self) -> Option<Table> {
        Some(self.rows)
    }
}
