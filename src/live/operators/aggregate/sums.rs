//! `count`, `sum` and `avg`, whose state is a number or two whatever is retracted.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt64Array,
};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use datafusion_functions_aggregate_common::utils::DecimalAverager;
use fluss_core::error::Result;

use super::exact::ExactSum;
use super::function::{Function, Rows};
use crate::state::State;

/// The first `N` of `bytes`, or zeroes if there are none.
fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or([0; N])
}

#[derive(Default)]
pub(super) struct Counter(Vec<i64>);

impl Function for Counter {
    fn take(&mut self, mut rows: Rows<'_>, _: &mut State) -> Result<()> {
        rows.skip_nulls();
        self.0.resize(rows.keys.len(), 0);
        rows.groups.iter().zip(rows.weights).for_each(|(group, weight)| self.0[*group] += weight);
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
        let count =
            i64::from_le_bytes(first(old.unwrap_or_default())) + self.0.get(group).unwrap_or(&0);
        new.extend_from_slice(&count.to_le_bytes());
        Ok(())
    }

    fn reset(&mut self) {
        self.0.clear();
    }

    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(
            states.iter().map(|it| i64::from_le_bytes(first(it))),
        )))
    }
}

/// A running total. No bytes stand for zero.
pub(super) trait Total: Default + Clone + Send {
    fn add_all(totals: &mut [Self], rows: &Rows<'_>);

    /// Appends the bytes of the sum of this and the total `old`.
    fn write_plus(&self, old: &[u8], new: &mut Vec<u8>);

    /// The sums, or the means, of totals with their counts.
    fn finish<'a>(
        totals: impl Iterator<Item = Option<(&'a [u8], i64)>>,
        types: &Types,
    ) -> Result<ArrayRef>;
}

pub(super) struct Types {
    from: DataType,
    to: DataType,
    is_mean: bool,
}

/// Its state is the count of values that are not NULL, as an `i64`, and their total.
pub(super) struct Summer<T> {
    types: Types,
    counts: Counter,
    totals: Vec<T>,
}

impl<T> Summer<T> {
    pub(super) fn new(from: DataType, to: DataType, is_mean: bool) -> Self {
        Self { types: Types { from, to, is_mean }, counts: Counter::default(), totals: Vec::new() }
    }
}

impl<T: Total> Function for Summer<T> {
    fn take(&mut self, mut rows: Rows<'_>, state: &mut State) -> Result<()> {
        rows.skip_nulls();
        self.totals.resize(rows.keys.len(), T::default());
        T::add_all(&mut self.totals, &rows);
        self.counts.take(Rows { arguments: Vec::new(), ..rows }, state)
    }

    fn merge(
        &self,
        group: usize,
        key: &[u8],
        old: Option<&[u8]>,
        new: &mut Vec<u8>,
        state: &mut State,
    ) -> Result<()> {
        self.counts.merge(group, key, old, new, state)?;
        let old = old.and_then(|old| old.get(8..)).unwrap_or_default();
        self.totals.get(group).unwrap_or(&T::default()).write_plus(old, new);
        Ok(())
    }

    fn reset(&mut self) {
        self.counts.reset();
        self.totals.clear();
    }

    fn finish(&self, states: &[&[u8]]) -> Result<ArrayRef> {
        let totals = states.iter().map(|state| {
            let count = i64::from_le_bytes(first(state));
            Some((state.get(8..)?, count)).filter(|_| count > 0)
        });
        T::finish(totals, &self.types)
    }
}

/// Whole numbers and decimals. They wrap around, as DataFusion's sums do.
impl Total for i128 {
    fn add_all(totals: &mut [Self], rows: &Rows<'_>) {
        fn add<N: Copy + Into<i128>>(totals: &mut [i128], rows: &Rows<'_>, values: &[N]) {
            for ((group, weight), value) in rows.groups.iter().zip(&rows.weights).zip(values) {
                totals[*group] =
                    totals[*group].wrapping_add((*value).into().wrapping_mul((*weight).into()));
            }
        }
        let values = &rows.arguments[0];
        match values.data_type() {
            DataType::Int64 => add(totals, rows, values.as_primitive::<Int64Type>().values()),
            DataType::UInt64 => add(totals, rows, values.as_primitive::<UInt64Type>().values()),
            _ => add(totals, rows, values.as_primitive::<Decimal128Type>().values()),
        }
    }

    fn write_plus(&self, old: &[u8], new: &mut Vec<u8>) {
        new.extend_from_slice(&self.wrapping_add(Self::from_le_bytes(first(old))).to_le_bytes());
    }

    fn finish<'a>(
        totals: impl Iterator<Item = Option<(&'a [u8], i64)>>,
        types: &Types,
    ) -> Result<ArrayRef> {
        let totals =
            totals.map(|total| total.map(|(sum, count)| (Self::from_le_bytes(first(sum)), count)));
        let decimals: Decimal128Array = match (&types.from, &types.to) {
            (DataType::Decimal128(_, from), DataType::Decimal128(precision, scale))
                if types.is_mean =>
            {
                let averager =
                    DecimalAverager::<Decimal128Type>::try_new(*from, *precision, *scale)?;
                let mean = |(sum, count): (Self, i64)| averager.avg(sum, count.into());
                totals.map(|total| total.map(mean).transpose()).collect::<Result<_, _>>()?
            }
            (DataType::Decimal128(..), _) => totals.map(|total| Some(total?.0)).collect(),
            (DataType::UInt64, _) => {
                return Ok(Arc::new(UInt64Array::from_iter(totals.map(|it| Some(it?.0 as u64)))));
            }
            _ => return Ok(Arc::new(Int64Array::from_iter(totals.map(|it| Some(it?.0 as i64))))),
        };
        Ok(Arc::new(decimals.with_data_type(types.to.clone())))
    }
}

fn floats<'a>(
    totals: impl Iterator<Item = Option<(&'a [u8], i64)>>,
    types: &Types,
    value: fn(&[u8]) -> f64,
) -> Result<ArrayRef> {
    let divisor = |count| if types.is_mean { count as f64 } else { 1.0 };
    let values = totals.map(|total| total.map(|(sum, count)| value(sum) / divisor(count)));
    Ok(Arc::new(Float64Array::from_iter(values)))
}

/// Floats that are never retracted.
impl Total for f64 {
    fn add_all(totals: &mut [Self], rows: &Rows<'_>) {
        let values = rows.arguments[0].as_primitive::<Float64Type>().values();
        rows.each().for_each(|(row, group, weight)| totals[group] += values[row] * weight as Self);
    }

    fn write_plus(&self, old: &[u8], new: &mut Vec<u8>) {
        new.extend_from_slice(&(self + Self::from_le_bytes(first(old))).to_le_bytes());
    }

    fn finish<'a>(
        totals: impl Iterator<Item = Option<(&'a [u8], i64)>>,
        types: &Types,
    ) -> Result<ArrayRef> {
        floats(totals, types, |sum| Self::from_le_bytes(first(sum)))
    }
}

impl Total for ExactSum {
    fn add_all(totals: &mut [Self], rows: &Rows<'_>) {
        let values = rows.arguments[0].as_primitive::<Float64Type>().values();
        rows.each().for_each(|(row, group, weight)| totals[group].add(values[row], weight));
    }

    fn write_plus(&self, old: &[u8], new: &mut Vec<u8>) {
        Self::read(old).plus(self).write(new);
    }

    fn finish<'a>(
        totals: impl Iterator<Item = Option<(&'a [u8], i64)>>,
        types: &Types,
    ) -> Result<ArrayRef> {
        floats(totals, types, |sum| Self::read(sum).value())
    }
}
