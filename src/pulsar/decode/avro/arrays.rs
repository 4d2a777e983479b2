//! Decoded Avro values as Arrow arrays.

use std::sync::Arc;

use apache_avro::types::Value;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, NullArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use fluss_core::error::{Error, Result};
use fluss_core::type_names::sql_type;

/// The value inside a union, and `None` for NULL.
pub(super) fn plain(value: &Value) -> Option<&Value> {
    match value {
        Value::Null => None,
        Value::Union(_, inner) => plain(inner),
        other => Some(other),
    }
}

/// One array for each of `fields`. A row that is not a record is the value of the only field.
pub(super) fn columns(rows: &[Option<&Value>], fields: &Fields) -> Result<Vec<ArrayRef>> {
    let one = |index: usize, field: &Field| {
        let values = rows.iter().map(|row| match *row {
            Some(Value::Record(values)) => values.get(index).and_then(|(_, value)| plain(value)),
            other => other,
        });
        column(&values.collect::<Vec<_>>(), field.data_type())
    };
    fields.iter().enumerate().map(|(index, field)| one(index, field)).collect()
}

fn column(values: &[Option<&Value>], data_type: &DataType) -> Result<ArrayRef> {
    let mismatch = || Error::corrupt(format!("a value is not a {}", sql_type(data_type)));
    macro_rules! gather {
        ($into:ty, $($pattern:pat => $item:expr),+) => {
            values.iter().map(|value| match *value {
                None => Ok(None),
                $(Some($pattern) => Ok(Some($item)),)+
                Some(_) => Err(mismatch()),
            }).collect::<Result<$into>>()?
        };
    }
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let array: ArrayRef = match data_type {
        DataType::Null => Arc::new(NullArray::new(values.len())),
        DataType::Boolean => Arc::new(gather!(BooleanArray, Value::Boolean(v) => *v)),
        DataType::Float32 => Arc::new(gather!(Float32Array, Value::Float(v) => *v)),
        DataType::Float64 => Arc::new(gather!(Float64Array, Value::Double(v) => *v)),
        DataType::Binary => {
            Arc::new(gather!(BinaryArray, Value::Bytes(v) | Value::Fixed(_, v) => v.as_slice()))
        }
        DataType::Utf8 => Arc::new(
            gather!(StringArray, Value::String(v) | Value::Enum(_, v) => v.clone(), Value::Uuid(v) => v.to_string()),
        ),
        DataType::Int32 | DataType::Date32 | DataType::Time32(_) => cast(
            &gather!(Int32Array, Value::Int(v) | Value::Date(v) | Value::TimeMillis(v) => *v),
            data_type,
        )?,
        DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(..) => {
            let numbers = gather!(Int64Array,
                Value::Long(v) | Value::TimeMicros(v) => *v,
                Value::TimestampMillis(v) | Value::TimestampMicros(v) | Value::TimestampNanos(v) => *v,
                Value::LocalTimestampMillis(v) | Value::LocalTimestampMicros(v) | Value::LocalTimestampNanos(v) => *v
            );
            cast(&numbers, data_type)?
        }
        DataType::Decimal128(precision, scale) => {
            let numbers =
                gather!(Decimal128Array, Value::Decimal(v) => unscaled(v).ok_or_else(mismatch)?);
            let numbers = numbers.with_precision_and_scale(*precision, *scale)?;
            numbers.validate_decimal_precision(*precision)?;
            Arc::new(numbers)
        }
        DataType::Struct(fields) => Arc::new(StructArray::try_new_with_length(
            fields.clone(),
            columns(values, fields)?,
            nulls(),
            values.len(),
        )?),
        DataType::List(item) => {
            let lists = gather!(Vec<_>, Value::Array(items) => items.as_slice());
            let offsets =
                OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, <[Value]>::len)));
            let items: Vec<_> = lists.into_iter().flatten().flatten().map(plain).collect();
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                offsets,
                column(&items, item.data_type())?,
                nulls(),
            )?)
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(pair) = entries.data_type() else { return Err(mismatch()) };
            let (mut lengths, mut keys) = (Vec::<usize>::new(), Vec::<&str>::new());
            let mut items: Vec<Option<&Value>> = Vec::new();
            for map in gather!(Vec<_>, Value::Map(map) => map) {
                let mut sorted: Vec<(&String, &Value)> = map.into_iter().flatten().collect();
                sorted.sort_unstable_by_key(|(key, _)| *key);
                lengths.push(sorted.len());
                keys.extend(sorted.iter().map(|&(key, _)| key.as_str()));
                items.extend(sorted.iter().map(|&(_, value)| plain(value)));
            }
            let items = column(&items, pair.last().ok_or_else(mismatch)?.data_type())?;
            let pairs = StructArray::try_new(
                pair.clone(),
                vec![Arc::new(StringArray::from(keys)), items],
                None,
            )?;
            Arc::new(MapArray::try_new(
                Arc::clone(entries),
                OffsetBuffer::from_lengths(lengths),
                pairs,
                nulls(),
                false,
            )?)
        }
        _ => return Err(mismatch()),
    };
    Ok(array)
}

pub(super) fn unscaled(number: &apache_avro::Decimal) -> Option<i128> {
    let bytes = Vec::<u8>::try_from(number).ok()?;
    let sign = -i128::from(bytes.first()? >> 7);
    bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add(i128::from(*byte)))
}
