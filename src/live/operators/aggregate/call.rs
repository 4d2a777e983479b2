//! One aggregate of a query, and the choice of the cheapest function that is right for it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::aggregate::LoweredAggregate;
use fluss_core::error::Result;
use fluss_provider::meaning::is_float_extreme;

use super::exact::ExactSum;
use super::extremes::Extreme;
use super::function::{Function, Rows};
use super::general::{Folded, Folder, Recomputed};
use super::sums::{Counter, Summer};
use crate::calc::Expr;
use crate::codec::Codec;
use crate::state::{Layout, State, Table};

/// One aggregate of a query.
pub(crate) struct Call {
    pub(super) arguments: Vec<Expr>,
    pub(super) filter: Option<Expr>,
    /// For `DISTINCT`: how often each group has each value. The function sees only the first and the last.
    seen: Option<(Table, Codec)>,
    pub(super) function: Box<dyn Function>,
}

impl Call {
    /// `retracts` says whether rows of `input` can be taken back.
    pub(crate) fn new(
        lowered: LoweredAggregate,
        input: &Schema,
        retracts: bool,
        layout: &mut Layout,
    ) -> Result<Self> {
        let LoweredAggregate { aggregate, filter, .. } = lowered;
        let (udf, result) = (aggregate.fun(), aggregate.field().data_type().clone());
        let types = aggregate.expressions().into_iter().map(|argument| argument.data_type(input));
        let types = types.collect::<Result<Vec<_>, _>>()?;
        let is_mean = udf.inner().is::<Avg>();
        let adds = is_mean || udf.inner().is::<Sum>();
        let additive: Option<Box<dyn Function>> = match types.as_slice() {
            _ if udf.inner().is::<Count>() => Some(Box::<Counter>::default()),
            [from @ DataType::Decimal128(..)]
                if adds && matches!(result, DataType::Decimal128(..)) =>
            {
                Some(Box::new(Summer::<i128>::new(from.clone(), result, is_mean)))
            }
            [from @ (DataType::Int64 | DataType::UInt64)] if adds && !is_mean => {
                Some(Box::new(Summer::<i128>::new(from.clone(), result, false)))
            }
            [from @ DataType::Float64] if adds && retracts => {
                Some(Box::new(Summer::<ExactSum>::new(from.clone(), result, is_mean)))
            }
            [from @ DataType::Float64] if adds => {
                Some(Box::new(Summer::<f64>::new(from.clone(), result, is_mean)))
            }
            _ => None,
        };
        let mut call = Self {
            arguments: aggregate.expressions(),
            filter,
            seen: match additive.is_some() && aggregate.is_distinct() {
                true => Some((layout.table(), Codec::new(types.clone())?)),
                false => None,
            },
            function: Box::<Counter>::default(),
        };
        let is_extreme =
            udf.inner().is::<Min>() || udf.inner().is::<Max>() || is_float_extreme(udf);
        call.function = match (additive, types.as_slice()) {
            (Some(function), _) => function,
            (None, [from]) if is_extreme && !from.is_nested() => Box::new(Extreme::new(
                from.clone(),
                udf.name() == "max",
                retracts.then(|| layout.table()),
            )?),
            _ => {
                let folder = Folder::new(Arc::clone(&aggregate))?;
                call.arguments = folder.arguments();
                match retracts || !folder.can_fold() {
                    true => Box::new(Recomputed::new(folder, input, layout.table())?),
                    false => Box::new(Folded::new(folder)),
                }
            }
        };
        Ok(call)
    }

    pub(super) fn tables(&self) -> impl Iterator<Item = Table> {
        self.seen.as_ref().map(|(table, _)| *table).into_iter().chain(self.function.table())
    }

    pub(super) fn take(&mut self, mut rows: Rows<'_>, state: &mut State) -> Result<()> {
        if let Some((table, codec)) = &self.seen {
            rows.skip_nulls();
            let values = codec.encode_key(&rows.arguments)?;
            for (row, weight) in
                rows.weights.iter_mut().enumerate().filter(|(_, weight)| **weight != 0)
            {
                let before = state
                    .add(*table, rows.keys.get(rows.groups[row]), values.get(row), *weight)?
                    .weight;
                *weight = i64::from(before + *weight > 0) - i64::from(before > 0);
            }
        }
        self.function.take(rows, state)
    }
}
