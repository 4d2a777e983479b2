//! A statement's parameters, which the Python half sends as a kind and the value's bytes or text.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use crate::error::{Result, invalid};

pub(crate) type Parameter = (String, Vec<u8>);

pub(crate) fn decode(parameters: Vec<Parameter>) -> Result<Vec<ScalarValue>> {
    let numbered = parameters.into_iter().zip(1_usize..);
    numbered
        .map(|((kind, bytes), number)| {
            value(&kind, bytes).map_err(|e| invalid(format!("parameter ${number}: {e}")))
        })
        .collect()
}

fn value(kind: &str, bytes: Vec<u8>) -> Result<ScalarValue> {
    let data_type = match kind {
        "null" => return Ok(ScalarValue::Null),
        "bytes" => return Ok(ScalarValue::Binary(Some(bytes))),
        "bool" => DataType::Boolean,
        "int" => DataType::Int64,
        "float" => DataType::Float64,
        "str" => DataType::Utf8,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "instant" => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "instant_ns" => DataType::Timestamp(TimeUnit::Nanosecond, Some("+00:00".into())),
        "decimal" => decimal(&String::from_utf8_lossy(&bytes))?,
        _ => return Err(invalid(format!("'{kind}' is not a kind of value"))),
    };
    Ok(ScalarValue::try_from_string(String::from_utf8(bytes).map_err(invalid)?, &data_type)?)
}

/// The narrowest type that holds a number written without an exponent.
fn decimal(text: &str) -> Result<DataType> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    match whole.trim_start_matches(['-', '0']).len() + fraction.len() {
        digits @ 0..=38 => Ok(DataType::Decimal128(digits.max(1) as u8, fraction.len() as i8)),
        _ => Err(invalid(format!("{text} has more than the 38 digits that a DECIMAL holds"))),
    }
}
