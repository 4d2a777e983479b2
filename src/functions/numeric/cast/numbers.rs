//! Numbers and truth values from text, and from each other, as Java converts them.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};
use datafusion::error::Result;

use crate::numeric::decimals::decimals;
use crate::numeric::exact::{Exact, Rounding, decimal, size};

/// A float, with Java's words for the special values and perhaps its suffix `d` or `f`.
pub(crate) fn java_double<T: FromStr>(text: &str) -> Option<T> {
    let text = text.trim_ascii();
    let number = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" | "Infinity" => text.parse().ok(),
        _ if number.ends_with(|last: char| last.is_ascii_digit() || last == '.') => {
            number.parse().ok()
        }
        _ => None,
    }
}

/// An integer, whose fraction is dropped.
pub(super) fn integer(text: &str) -> Option<i64> {
    let text = text.trim_matches(' ');
    match text.split_once('.') {
        None => text.parse().ok(),
        Some((_, fraction)) if !fraction.bytes().all(|byte| byte.is_ascii_digit()) => None,
        Some(("" | "-" | "+", _)) => Some(0),
        Some((whole, _)) => whole.parse().ok(),
    }
}

pub(super) fn truth(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_true = is_among(["t", "true", "y", "yes", "1"]);
    (is_true || is_among(["f", "false", "n", "no", "0"])).then_some(is_true)
}

/// Casts numbers or truth values to the numeric type `to`. An integer that is too large wraps
/// around, a float stops at the largest `INT` or `BIGINT`, and a decimal that is too large is NULL.
pub(super) fn convert(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    let whole: Int64Array = if from.is_floating() {
        let doubles = cast(array, &DataType::Float64)?;
        let doubles = doubles.as_primitive::<Float64Type>();
        let exact = |row| Exact::of_double(doubles.is_valid(row).then(|| doubles.value(row))?);
        match to {
            DataType::Decimal128(..) => return Ok(decimals(array.len(), to, exact)),
            DataType::Int64 => doubles.unary(|number| number as i64),
            _ if to.is_integer() => doubles.unary(|number| (number as i32).into()),
            _ => return Ok(cast(array, to)?),
        }
    } else if from.is_decimal() || *from == DataType::UInt64 || to.is_decimal() {
        let Some(own) = size(from) else { return convert(&cast(array, &DataType::Int8)?, to) };
        let digits = cast(array, &decimal(own))?;
        let digits = digits.as_primitive::<Decimal128Type>();
        let exact = |row| digits.is_valid(row).then(|| Exact::new(digits.value(row), own.1));
        let rows = 0..array.len();
        match to {
            DataType::Decimal128(..) => return Ok(decimals(array.len(), to, exact)),
            _ if to.is_integer() => rows
                .map(|row| {
                    Some(exact(row)?.with_scale(0, Rounding::ToZero)?.digits.as_i128() as i64)
                })
                .collect(),
            _ => {
                let doubles: Float64Array =
                    rows.map(|row| exact(row).map(Exact::to_double)).collect();
                return Ok(cast(&doubles, to)?);
            }
        }
    } else if to.is_integer() {
        cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone()
    } else {
        return Ok(cast(array, to)?);
    };
    Ok(match to {
        DataType::Int8 => Arc::new(whole.unary::<_, Int8Type>(|number| number as i8)),
        DataType::Int16 => Arc::new(whole.unary::<_, Int16Type>(|number| number as i16)),
        DataType::Int32 => Arc::new(whole.unary::<_, Int32Type>(|number| number as i32)),
        _ => Arc::new(whole),
    })
}
