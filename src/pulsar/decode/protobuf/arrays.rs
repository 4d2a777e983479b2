//! Protobuf's types as Arrow's, and decoded messages as Arrow arrays.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Float32Array, Float64Array, Int32Array, Int64Array,
    ListArray, MapArray, StringArray, StructArray, TimestampNanosecondArray, UInt32Array,
    UInt64Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use fluss_core::error::{Error, Result};
use prost_reflect::{Cardinality, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value};

use crate::columns::{MAX_DEPTH, MAX_TYPES};

const TIMESTAMP: &str = "google.protobuf.Timestamp";

pub(super) fn fields(message: &MessageDescriptor) -> Result<Fields> {
    fields_at(message, 0, &mut 0)
}

fn fields_at(message: &MessageDescriptor, depth: usize, seen: &mut usize) -> Result<Fields> {
    let column = |field: FieldDescriptor| {
        *seen += 1;
        if depth > MAX_DEPTH || *seen > MAX_TYPES {
            return Err(Error::unsupported(
                "its schema has a recursive type, or too many nested ones, which no column can hold. \
                 Read it with format 'bytes'.",
            ));
        }
        let item = match field.kind() {
            Kind::Double => DataType::Float64,
            Kind::Float => DataType::Float32,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => DataType::Int64,
            Kind::Uint32 | Kind::Fixed32 => DataType::UInt32,
            Kind::Uint64 | Kind::Fixed64 => DataType::UInt64,
            Kind::Bool => DataType::Boolean,
            Kind::String | Kind::Enum(_) => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::Message(inner) if inner.full_name() == TIMESTAMP => {
                DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into()))
            }
            Kind::Message(inner) => DataType::Struct(fields_at(&inner, depth + 1, seen)?),
        };
        let data_type = match item {
            DataType::Struct(pair) if field.is_map() && pair.len() == 2 => {
                let key = Field::new("key", pair[0].data_type().clone(), false);
                let pair = DataType::Struct(vec![Arc::new(key), Arc::clone(&pair[1])].into());
                DataType::Map(Arc::new(Field::new("entries", pair, false)), false)
            }
            item if field.is_list() => DataType::new_list(item, true),
            item => item,
        };
        Ok(Field::new(field.name(), data_type, true))
    };
    message.fields().map(column).collect()
}

/// One array for each of `fields`, which are those of `message`.
pub(super) fn columns(
    rows: &[Option<&DynamicMessage>],
    message: &MessageDescriptor,
    fields: &Fields,
) -> Result<Vec<ArrayRef>> {
    let one = |(field, to): (FieldDescriptor, &Arc<Field>)| {
        // A field that can tell that it was not set is NULL then, unless it has a default of its own.
        let is_nullable = field.supports_presence()
            && field.cardinality() == Cardinality::Optional
            && field.field_descriptor_proto().default_value.is_none();
        let rows = rows.iter().map(|row| row.filter(|row| !is_nullable || row.has_field(&field)));
        let values: Vec<_> = rows.map(|row| Some(row?.get_field(&field))).collect();
        let values: Vec<_> = values.iter().map(Option::<Cow<_>>::as_deref).collect();
        column(&values, &field.kind(), to.data_type())
            .map_err(|e| e.context(format_args!("field '{}'", field.name())))
    };
    message.fields().zip(fields).map(one).collect()
}

fn nanos(time: &DynamicMessage) -> Option<i64> {
    let seconds = time.get_field_by_number(1)?.as_i64()?;
    let nanos = time.get_field_by_number(2)?.as_i32()?;
    (i128::from(seconds) * 1_000_000_000 + i128::from(nanos)).try_into().ok()
}

fn column(values: &[Option<&Value>], kind: &Kind, to: &DataType) -> Result<ArrayRef> {
    let mismatch = || Error::corrupt("its value is not one that the column can hold");
    macro_rules! gather {
        ($into:ty, $get:expr) => {
            values
                .iter()
                .map(|value| value.map(|value| $get(value).ok_or_else(mismatch)).transpose())
                .collect::<Result<$into>>()?
        };
    }
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    Ok(match (to, kind) {
        (DataType::List(item), _) => {
            let lists = gather!(Vec<_>, Value::as_list);
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|l| l.map_or(0, <[_]>::len)));
            let items: Vec<_> = lists.into_iter().flatten().flatten().map(Some).collect();
            let items = column(&items, kind, item.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls())?)
        }
        (DataType::Map(entries, _), Kind::Message(entry)) => {
            let DataType::Struct(pair) = entries.data_type() else { return Err(mismatch()) };
            let (mut lengths, mut keys, mut items) = (Vec::new(), Vec::new(), Vec::new());
            for map in gather!(Vec<_>, Value::as_map) {
                let mut sorted: Vec<_> = map.into_iter().flatten().collect();
                sorted.sort_unstable_by_key(|(key, _)| *key);
                lengths.push(sorted.len());
                keys.extend(sorted.iter().map(|(key, _)| Value::from((*key).clone())));
                items.extend(sorted.iter().map(|(_, item)| Some(*item)));
            }
            let parts = [keys.iter().map(Some).collect(), items];
            let parts = parts.iter().zip(entry.fields()).zip(pair);
            let parts =
                parts.map(|((values, field), to)| column(values, &field.kind(), to.data_type()));
            let pairs = StructArray::try_new(pair.clone(), parts.collect::<Result<_>>()?, None)?;
            let offsets = OffsetBuffer::from_lengths(lengths);
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls(), false)?)
        }
        (DataType::Struct(fields), Kind::Message(message)) => {
            let children = columns(&gather!(Vec<_>, Value::as_message), message, fields)?;
            let rows = values.len();
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, nulls(), rows)?)
        }
        (DataType::Timestamp(..), _) => {
            let time = |value: &Value| nanos(value.as_message()?);
            Arc::new(gather!(TimestampNanosecondArray, time).with_timezone("UTC"))
        }
        // A number that the schema has no name for stands as its digits.
        (_, Kind::Enum(names)) => {
            let name = |value: &Value| {
                let number = value.as_enum_number()?;
                Some(names.get_value(number).map_or(number.to_string(), |v| v.name().to_owned()))
            };
            Arc::new(gather!(StringArray, name))
        }
        (DataType::Boolean, _) => Arc::new(gather!(BooleanArray, Value::as_bool)),
        (DataType::Int32, _) => Arc::new(gather!(Int32Array, Value::as_i32)),
        (DataType::Int64, _) => Arc::new(gather!(Int64Array, Value::as_i64)),
        (DataType::UInt32, _) => Arc::new(gather!(UInt32Array, Value::as_u32)),
        (DataType::UInt64, _) => Arc::new(gather!(UInt64Array, Value::as_u64)),
        (DataType::Float32, _) => Arc::new(gather!(Float32Array, Value::as_f32)),
        (DataType::Float64, _) => Arc::new(gather!(Float64Array, Value::as_f64)),
        (DataType::Utf8, _) => Arc::new(gather!(StringArray, Value::as_str)),
        (DataType::Binary, _) => Arc::new(gather!(BinaryArray, Value::as_bytes)),
        _ => return Err(mismatch()),
    })
}
