//! Encodes the values of Arrow arrays as rows.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, FixedSizeBinaryArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow::datatypes::ArrowNativeType;
use fluss_core::error::{Error, Result};
use fluss_core::types::{SqlType, TypeKind};

use super::layout::{Header, Kind, RowFormat, array_null_bytes};
use crate::format::type_mapper::to_arrow;

/// Encodes the rows of one batch.
pub(crate) struct RowEncoder {
    header: Header,
    columns: Vec<Column>,
    rows: usize,
}

impl RowEncoder {
    /// Each of `columns` must have exactly the Arrow type of its entry in `types`.
    pub(crate) fn new(format: RowFormat, types: &[SqlType], columns: &[ArrayRef]) -> Result<Self> {
        let (columns, rows) = Column::of_batch(format, types, columns)?;
        Ok(Self { header: Header::new(format, types), columns, rows })
    }

    /// Whether [`Self::encode`] can refuse a value that is valid for the type `t`.
    pub(crate) fn may_refuse(format: RowFormat, t: &SqlType) -> bool {
        match Kind::of(t) {
            Kind::Time64(_) | Kind::TimestampSecond => true,
            Kind::Char(_) => format == RowFormat::Indexed,
            _ => t.children().into_iter().any(|child| Self::may_refuse(format, child)),
        }
    }

    /// Appends a row to `out`, or nothing if it fails. A NULL is written as such even in a
    /// NOT NULL column, as partial updates need.
    pub(crate) fn encode(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        if row >= self.rows {
            return Err(Error::other(format!("a batch of {} rows has no row {row}", self.rows)));
        }
        let start = out.len();
        write_row(self.header, &self.columns, row, out).inspect_err(|_| out.truncate(start))
    }
}

/// An array, downcast once.
pub(super) struct Column {
    kind: Kind,
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Boolean(BooleanBuffer),
    I8(ScalarBuffer<i8>),
    I16(ScalarBuffer<i16>),
    I32(ScalarBuffer<i32>),
    I64(ScalarBuffer<i64>),
    I128(ScalarBuffer<i128>),
    F32(ScalarBuffer<f32>),
    F64(ScalarBuffer<f64>),
    Bytes(BinaryArray),
    Fixed(FixedSizeBinaryArray),
    Nested(Nested),
}

pub(super) enum Nested {
    Array(OffsetBuffer<i32>, Box<Column>),
    Map(OffsetBuffer<i32>, Box<[Column; 2]>),
    Row(Header, Vec<Column>),
}

/// A value in the terms of Java's row writers.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Byte(u8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
    LongDecimal(i128),
    /// Milliseconds, and the nanoseconds beyond them.
    Timestamp(i64, i32),
    Nested(&'a Nested, usize),
}

impl Column {
    /// The columns of a batch, and its number of rows.
    pub(super) fn of_batch(
        format: RowFormat,
        types: &[SqlType],
        arrays: &[ArrayRef],
    ) -> Result<(Vec<Self>, usize)> {
        if types.len() != arrays.len() {
            let (expected, found) = (types.len(), arrays.len());
            return Err(Error::invalid(format!("expected {expected} columns, found {found}")));
        }
        let rows = arrays.first().map_or(0, |array| array.len());
        let columns = types.iter().zip(arrays).map(|(t, array)| {
            if array.data_type() != &to_arrow(t) || array.len() != rows {
                return Err(Error::invalid(format!(
                    "expected {rows} values of {t}, found {} of {}",
                    array.len(),
                    array.data_type()
                )));
            }
            Ok(Self::new(format, t, array))
        });
        Ok((columns.collect::<Result<_>>()?, rows))
    }

    /// The downcasts hold because [`Self::of_batch`] has compared the types.
    fn new(format: RowFormat, t: &SqlType, array: &ArrayRef) -> Self {
        let kind = Kind::of(t);
        let values = match (&t.kind, kind) {
            (TypeKind::Array(element), _) => {
                let list = array.as_list::<i32>();
                let elements = Self::new(format, element, list.values());
                Values::Nested(Nested::Array(list.offsets().clone(), Box::new(elements)))
            }
            (TypeKind::Map(key, value), _) => {
                let map = array.as_map();
                let keys = Self::new(format, key, map.keys());
                let values = Self::new(format, value, map.values());
                Values::Nested(Nested::Map(map.offsets().clone(), Box::new([keys, values])))
            }
            (TypeKind::Row(_), _) => {
                let fields = t.children().into_iter().zip(array.as_struct().columns());
                let fields = fields.map(|(t, array)| Self::new(format, t, array)).collect();
                Values::Nested(Nested::Row(Header::new(format, t.children()), fields))
            }
            (TypeKind::Char(_) | TypeKind::String, _) => {
                Values::Bytes(BinaryArray::from(array.as_string::<i32>().clone()))
            }
            (_, Kind::Bytes) => Values::Bytes(array.as_binary::<i32>().clone()),
            (_, Kind::Binary(_)) => Values::Fixed(array.as_fixed_size_binary().clone()),
            (_, Kind::Boolean) => Values::Boolean(array.as_boolean().values().clone()),
            (_, Kind::TinyInt) => Values::I8(natives(array)),
            (_, Kind::SmallInt) => Values::I16(natives(array)),
            (_, Kind::Int | Kind::Time32(_)) => Values::I32(natives(array)),
            (_, Kind::Float) => Values::F32(natives(array)),
            (_, Kind::Double) => Values::F64(natives(array)),
            (_, Kind::ShortDecimal | Kind::LongDecimal) => Values::I128(natives(array)),
            _ => Values::I64(natives(array)),
        };
        Self { kind, nulls: array.nulls().cloned(), values }
    }

    #[inline]
    pub(super) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline(always)]
    pub(super) fn value(&self, row: usize) -> Result<Value<'_>> {
        Ok(match &self.values {
            Values::Boolean(values) => Value::Byte(u8::from(values.value(row))),
            Values::I8(values) => Value::Byte(values[row] as u8),
            Values::I16(values) => Value::Short(values[row]),
            Values::I32(values) => Value::Int(match self.kind {
                Kind::Time32(millis) => values[row].checked_mul(millis).ok_or_else(out_of_range)?,
                _ => values[row],
            }),
            Values::I64(values) => from_i64(self.kind, values[row])?,
            Values::I128(values) if self.kind == Kind::ShortDecimal => {
                Value::Long(i64::try_from(values[row]).map_err(|_| out_of_range())?)
            }
            Values::I128(values) => Value::LongDecimal(values[row]),
            Values::F32(values) => Value::Float(values[row]),
            Values::F64(values) => Value::Double(values[row]),
            Values::Bytes(values) => Value::Bytes(values.value(row)),
            Values::Fixed(values) => Value::Bytes(values.value(row)),
            Values::Nested(nested) => Value::Nested(nested, row),
        })
    }
}

/// The values of a primitive array, whatever its logical type.
fn natives<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

#[inline(always)]
fn from_i64(kind: Kind, value: i64) -> Result<Value<'static>> {
    let split = |per_milli: i64| {
        let nanos = value.rem_euclid(per_milli) * (1_000_000 / per_milli);
        Value::Timestamp(value.div_euclid(per_milli), nanos as i32)
    };
    Ok(match kind {
        Kind::Time64(ticks) if value % ticks != 0 => {
            return Err(Error::invalid(
                "a TIME value has digits finer than a millisecond, which primary-key, INDEXED and \
                 COMPACTED tables cannot store. Round it to milliseconds",
            ));
        }
        Kind::Time64(ticks) => {
            Value::Int(i32::try_from(value / ticks).map_err(|_| out_of_range())?)
        }
        Kind::TimestampSecond => Value::Long(value.checked_mul(1_000).ok_or_else(out_of_range)?),
        Kind::TimestampMicro => split(1_000),
        Kind::TimestampNano => split(1_000_000),
        _ => Value::Long(value),
    })
}

#[cold]
fn out_of_range() -> Error {
    Error::invalid("a time, timestamp or decimal lies outside the range of its Fluss type")
}

/// A size or an offset as a signed 32-bit integer, which is how Java reads it.
fn java_int(size: usize) -> Result<i32> {
    i32::try_from(size).map_err(|_| Error::invalid("a value exceeds Fluss's limit of 2 GiB"))
}

fn put(out: &mut [u8], at: usize, bytes: &[u8]) {
    out[at..at + bytes.len()].copy_from_slice(bytes);
}

/// Pads what was written since `start` to a multiple of `size`.
fn pad(out: &mut Vec<u8>, start: usize, size: usize) {
    out.resize(start + (out.len() - start).next_multiple_of(size), 0);
}

fn write_row(header: Header, columns: &[Column], row: usize, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let mut next_length = start + header.null_bytes;
    out.resize(next_length + header.length_bytes, 0);
    for (index, column) in columns.iter().enumerate() {
        if column.is_null(row) {
            out[start + index / 8] |= 1 << (index % 8);
        } else if header.format == RowFormat::Compacted {
            write_compacted(column.value(row)?, out)?;
        } else {
            let at = out.len();
            write_plain(column.value(row)?, out)?;
            if let Kind::Char(length) = column.kind {
                check_indexed_char(&out[at..], length)?;
                out.resize(at + length, 0);
            } else if column.kind.varies() {
                let length = java_int(out.len() - at)?;
                put(out, next_length, &length.to_le_bytes());
                next_length += 4;
            }
        }
    }
    Ok(())
}

fn check_indexed_char(value: &[u8], length: usize) -> Result<()> {
    if value.len() <= length && value.last() != Some(&0) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{:?} does not fit CHAR({length}) in the INDEXED format, which keeps {length} bytes of \
         UTF-8 and drops trailing NUL characters. Use a STRING column",
        String::from_utf8_lossy(value)
    )))
}

#[inline(always)]
fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Appends a field of a compacted row or key.
#[inline(always)]
pub(super) fn write_compacted(value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Int(value) => write_varint(u64::from(value as u32), out),
        Value::Long(value) => write_varint(value as u64, out),
        Value::Timestamp(millis, nanos) => {
            write_varint(millis as u64, out);
            write_varint(nanos as u64, out);
        }
        Value::Bytes(bytes) => {
            write_varint(bytes.len() as u64, out);
            out.extend_from_slice(bytes);
        }
        Value::LongDecimal(_) | Value::Nested(..) => {
            // The length is known only once the value is written, so it is rotated to the front.
            let start = out.len();
            write_plain(value, out)?;
            let end = out.len();
            write_varint(java_int(end - start)? as u64, out);
            let prefix = out.len() - end;
            out[start..].rotate_right(prefix);
        }
        Value::Byte(_) | Value::Short(_) | Value::Float(_) | Value::Double(_) => {
            write_plain(value, out)?;
        }
    }
    Ok(())
}

/// Appends a value at its full width, without a length.
pub(super) fn write_plain(value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Byte(value) => out.push(value),
        Value::Short(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::Int(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::Long(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::Float(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::Double(value) => out.extend_from_slice(&value.to_le_bytes()),
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
        Value::LongDecimal(value) => {
            let sign_bits = if value < 0 { value.leading_ones() } else { value.leading_zeros() };
            out.extend_from_slice(&value.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
        }
        Value::Timestamp(millis, nanos) => {
            out.extend_from_slice(&millis.to_le_bytes());
            out.extend_from_slice(&nanos.to_le_bytes());
        }
        Value::Nested(Nested::Array(offsets, elements), row) => {
            write_array(elements, span(offsets, row), out)?;
        }
        Value::Nested(Nested::Map(offsets, entries), row) => {
            let start = out.len();
            out.extend_from_slice(&[0; 4]);
            write_array(&entries[0], span(offsets, row), out)?;
            let key_bytes = java_int(out.len() - start - 4)?;
            put(out, start, &key_bytes.to_le_bytes());
            write_array(&entries[1], span(offsets, row), out)?;
        }
        Value::Nested(Nested::Row(header, fields), row) => write_row(*header, fields, row, out)?,
    }
    Ok(())
}

fn span(offsets: &OffsetBuffer<i32>, row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_array(elements: &Column, rows: Range<usize>, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    let slots = start + 4 + array_null_bytes(rows.len());
    let slot_size = elements.kind.slot_size();
    out.extend_from_slice(&java_int(rows.len())?.to_le_bytes());
    out.resize(slots + slot_size * rows.len(), 0);
    pad(out, start, 8);
    for (index, row) in rows.enumerate() {
        if elements.is_null(row) {
            out[start + 4 + index / 8] |= 1 << (index % 8);
            continue;
        }
        // Java's array writer stores every NaN with the same bits.
        let value = match elements.value(row)? {
            Value::Float(value) if value.is_nan() => Value::Int(0x7fc0_0000),
            Value::Double(value) if value.is_nan() => Value::Long(0x7ff8_0000_0000_0000),
            value => value,
        };
        write_slot(value, start, slots + slot_size * index, out)?;
    }
    Ok(())
}

/// Fills the zeroed slot at `slot` of the array or Paimon row that begins at `start`. What does
/// not fit is appended, and the slot points to it.
pub(super) fn write_slot(
    value: Value<'_>,
    start: usize,
    slot: usize,
    out: &mut Vec<u8>,
) -> Result<()> {
    let at = out.len();
    let low_half = match value {
        Value::Bytes(bytes) if bytes.len() < 8 => {
            put(out, slot, bytes);
            out[slot + 7] = 0x80 | bytes.len() as u8;
            return Ok(());
        }
        Value::Bytes(_) | Value::LongDecimal(_) | Value::Nested(..) => {
            write_plain(value, out)?;
            let length = java_int(out.len() - at)?;
            pad(out, at, if matches!(value, Value::LongDecimal(_)) { 16 } else { 8 });
            length
        }
        Value::Timestamp(millis, nanos) => {
            out.extend_from_slice(&millis.to_le_bytes());
            nanos
        }
        _ => {
            write_plain(value, out)?;
            out.copy_within(at.., slot);
            out.truncate(at);
            return Ok(());
        }
    };
    put(out, slot, &low_half.to_le_bytes());
    put(out, slot + 4, &java_int(at - start)?.to_le_bytes());
    Ok(())
}
