//! The minimum and maximum of a piece of a column.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, StringArray, downcast_primitive,
};
use arrow::compute::{max, max_string, min, min_string};
use arrow::datatypes::DataType;
use fluss_core::source::Bounds;

pub(super) fn bounds_of(values: &ArrayRef) -> Option<Bounds> {
    /// Longer strings would take more than a piece is charged.
    const MAX_STRING: usize = 64;

    fn primitive<T: ArrowPrimitiveType>(values: &ArrayRef) -> Option<Bounds> {
        let array = values.as_primitive_opt::<T>()?;
        let one = |value| {
            Arc::new(
                PrimitiveArray::<T>::from_value(value, 1)
                    .with_data_type(values.data_type().clone()),
            )
        };
        Some(Bounds { min: one(min(array)?), max: one(max(array)?) })
    }
    macro_rules! primitive {
        ($t:ty) => {
            primitive::<$t>(values)
        };
    }
    // Floats get no bounds, because NaN and the two zeros make their order unreliable.
    if values.data_type().is_floating() {
        return None;
    }
    downcast_primitive! {
        values.data_type() => (primitive),
        DataType::Utf8 => {
            let one = |text: &str| (text.len() <= MAX_STRING).then(|| Arc::new(StringArray::from(vec![text])) as ArrayRef);
            let strings = values.as_string_opt::<i32>()?;
            Some(Bounds { min: one(min_string(strings)?)?, max: one(max_string(strings)?)? })
        }
        _ => None,
    }
}
