//! `arg_max(value, key)` and `arg_min(value, key)`: the value in the row with the extreme key.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::buffer::NullBuffer;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
};

pub(super) fn functions() -> Vec<AggregateUDF> {
    let signature = || Signature::any(2, Volatility::Immutable);
    [("arg_max", Ordering::Greater), ("arg_min", Ordering::Less)]
        .map(|(name, better)| ArgExtreme { name, better, signature: signature() }.into())
        .into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ArgExtreme {
    name: &'static str,
    /// How a key compares to the one that it replaces.
    better: Ordering,
    signature: Signature,
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let [value, _] = take_function_args(self.name, types)?;
        Ok(value.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let fields = ["value", "key"].into_iter().zip(args.input_fields).map(|(part, field)| {
            Arc::new(Field::new(
                format_state_name(args.name, part),
                field.data_type().clone(),
                true,
            ))
        });
        Ok(fields.collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let [value, key] = take_function_args(self.name, args.expr_fields)?;
        let (value, key) = (value.data_type().try_into()?, key.data_type().try_into()?);
        Ok(Box::new(Best { better: self.better, value, key }))
    }
}

/// The best row so far. Both parts are NULL until there is one.
#[derive(Debug)]
struct Best {
    better: Ordering,
    value: ScalarValue,
    key: ScalarValue,
}

impl Accumulator for Best {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let [values, keys] = take_function_args("arg_max", columns)?;
        let nulls =
            NullBuffer::union(values.logical_nulls().as_ref(), keys.logical_nulls().as_ref());
        let compare = make_comparator(keys, keys, SortOptions::default())?;
        let best = (0..keys.len())
            .filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
            .reduce(|best, row| if compare(row, best) == self.better { row } else { best });
        let Some(best) = best else { return Ok(()) };
        if self.key.is_null()
            || make_comparator(keys, &self.key.to_array()?, SortOptions::default())?(best, 0)
                == self.better
        {
            self.value = ScalarValue::try_from_array(values, best)?.compacted();
            self.key = ScalarValue::try_from_array(keys, best)?.compacted();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.value.clone(), self.key.clone()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.value.clone())
    }

    fn size(&self) -> usize {
        size_of::<Ordering>() + self.value.size() + self.key.size()
    }
}
