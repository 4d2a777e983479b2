//! Payloads that are one plain value, as a single column.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Date32Array, Float32Array, Float64Array, Int8Array,
    Int16Array, Int32Array, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Buf;
use fluss_core::error::{Error, Result};

use crate::decoder::{PulsarDecoder, VALUE};

/// Reads each payload as one value of this type. Numbers are big-endian.
#[derive(Debug)]
pub(super) struct PrimitiveDecoder(pub(super) DataType);

/// The nanoseconds in `count` spans of `seconds`, and `more`.
fn nanos(count: i64, seconds: i128, more: i64) -> Option<i64> {
    (i128::from(count) * seconds * 1_000_000_000 + i128::from(more)).try_into().ok()
}

fn in_range<T>(values: Vec<Option<T>>) -> Result<Vec<T>> {
    let values: Option<_> = values.into_iter().collect();
    values.ok_or_else(|| Error::corrupt("its time is beyond those that the column can hold"))
}

impl PulsarDecoder for PrimitiveDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new(VALUE, self.0.clone(), true)]))
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        fn fixed<const N: usize, T>(payloads: &[&[u8]], value: fn([u8; N]) -> T) -> Result<Vec<T>> {
            let bytes = |payload: &[u8]| {
                <[u8; N]>::try_from(payload).map_err(|_| {
                    Error::corrupt(format!("it has {} bytes instead of {N}", payload.len()))
                })
            };
            payloads.iter().map(|payload| bytes(payload).map(value)).collect()
        }
        let column: ArrayRef = match &self.0 {
            DataType::Binary => Arc::new(BinaryArray::from_iter_values(payloads)),
            DataType::Utf8 => {
                Arc::new(StringArray::try_from_binary(BinaryArray::from_iter_values(payloads))?)
            }
            DataType::Boolean => {
                Arc::new(BooleanArray::from(fixed(payloads, |[byte]: [u8; 1]| byte != 0)?))
            }
            DataType::Int8 => Arc::new(Int8Array::from(fixed(payloads, i8::from_be_bytes)?)),
            DataType::Int16 => Arc::new(Int16Array::from(fixed(payloads, i16::from_be_bytes)?)),
            DataType::Int32 => Arc::new(Int32Array::from(fixed(payloads, i32::from_be_bytes)?)),
            DataType::Float32 => Arc::new(Float32Array::from(fixed(payloads, f32::from_be_bytes)?)),
            DataType::Float64 => Arc::new(Float64Array::from(fixed(payloads, f64::from_be_bytes)?)),
            DataType::Date32 => {
                let days = fixed(payloads, |days| i32::try_from(i64::from_be_bytes(days)).ok())?;
                Arc::new(Date32Array::from(in_range(days)?))
            }
            // An `Instant`: its seconds, and its nanoseconds.
            DataType::Timestamp(TimeUnit::Nanosecond, Some(zone)) => {
                let times = fixed(payloads, |bytes: [u8; 12]| {
                    let mut bytes = &bytes[..];
                    nanos(bytes.get_i64(), 1, bytes.get_i32().into())
                })?;
                Arc::new(TimestampNanosecondArray::from(in_range(times)?).with_timezone(&**zone))
            }
            // A `LocalDateTime`: its day, and the nanoseconds of that day.
            DataType::Timestamp(TimeUnit::Nanosecond, None) => {
                let times = fixed(payloads, |bytes: [u8; 16]| {
                    let mut bytes = &bytes[..];
                    nanos(bytes.get_i64(), 86_400, bytes.get_i64())
                })?;
                Arc::new(TimestampNanosecondArray::from(in_range(times)?))
            }
            long => cast(&Int64Array::from(fixed(payloads, i64::from_be_bytes)?), long)?,
        };
        Ok(RecordBatch::try_new(self.schema(), vec![column])?)
    }
}
