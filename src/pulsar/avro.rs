//! Avro schemas as Arrow columns, and Avro messages as Arrow rows.

use std::io::{self, Read};
use std::sync::Arc;

use apache_avro::Schema as Avro;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, ListArray, MapArray, NullArray, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};

use super::columns::{MAX_DEPTH, decimal, map_entries};
use super::decode::{PulsarDecoder, VALUE};
use crate::error::{Error, Result};

pub(super) fn parse(definition: &[u8]) -> Result<Avro> {
    Avro::parse_str(&String::from_utf8_lossy(definition))
        .map_err(|e| Error::unsupported(format!("its registered schema cannot be read: {e}")))
}

/// A record's fields, or one column for anything else. `bytes` is the type to give to bytes.
pub(super) fn fields(schema: &Avro, bytes: &DataType) -> Result<Fields> {
    let resolved = ResolvedSchema::try_from(schema).map_err(Error::unsupported)?;
    Ok(match data_type(schema, resolved.get_names(), bytes, 0)? {
        DataType::Struct(fields) => fields,
        other => vec![Field::new(VALUE, other, true)].into(),
    })
}

fn data_type(
    schema: &Avro,
    names: &NamesRef<'_>,
    bytes: &DataType,
    depth: usize,
) -> Result<DataType> {
    let refuse = |what: &str| {
        Error::unsupported(format!(
            "its schema has {what}, which no column can hold. Read it with format 'bytes'."
        ))
    };
    if depth > MAX_DEPTH {
        return Err(refuse("a recursive type"));
    }
    let inner = |schema: &Avro| data_type(schema, names, bytes, depth + 1);
    Ok(match schema {
        Avro::Null => DataType::Null,
        Avro::Boolean => DataType::Boolean,
        Avro::Int => DataType::Int32,
        Avro::Long => DataType::Int64,
        Avro::Float => DataType::Float32,
        Avro::Double => DataType::Float64,
        Avro::Bytes | Avro::Fixed(_) => bytes.clone(),
        Avro::String | Avro::Enum(_) | Avro::Uuid => DataType::Utf8,
        Avro::Decimal(number) => decimal(number.precision, number.scale)?,
        Avro::Date => DataType::Date32,
        Avro::TimeMillis => DataType::Time32(TimeUnit::Millisecond),
        Avro::TimeMicros => DataType::Time64(TimeUnit::Microsecond),
        Avro::TimestampMillis => DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
        Avro::TimestampMicros => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        Avro::TimestampNanos => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
        Avro::LocalTimestampMillis => DataType::Timestamp(TimeUnit::Millisecond, None),
        Avro::LocalTimestampMicros => DataType::Timestamp(TimeUnit::Microsecond, None),
        Avro::LocalTimestampNanos => DataType::Timestamp(TimeUnit::Nanosecond, None),
        Avro::Array(array) => DataType::new_list(inner(&array.items)?, true),
        Avro::Map(map) => DataType::Map(map_entries(inner(&map.types)?), false),
        Avro::Record(record) => {
            let fields = record.fields.iter().map(|field| {
                inner(&field.schema).map(|found| Field::new(&field.name, found, true))
            });
            DataType::Struct(fields.collect::<Result<Vec<_>>>()?.into())
        }
        Avro::Union(union) => match union.variants() {
            [only] | [Avro::Null, only] | [only, Avro::Null] => inner(only)?,
            _ => return Err(refuse("a union of several types")),
        },
        Avro::Ref { name } => {
            inner(names.get(name).copied().ok_or_else(|| refuse("an undefined type"))?)?
        }
        Avro::BigDecimal | Avro::Duration => return Err(refuse("a big-decimal or a duration")),
    })
}

/// Reads what one version of a schema wrote, as the rows of another.
#[derive(Debug)]
pub(super) struct AvroDecoder {
    writer: Avro,
    reader: Option<Avro>,
    schema: SchemaRef,
}

impl AvroDecoder {
    pub(super) fn new(writer: &[u8], reader: &[u8]) -> Result<Self> {
        let differs = writer != reader;
        let (writer, reader) = (parse(writer)?, parse(reader)?);
        // Refusing a recursive writer keeps a message from choosing the depth of the stack.
        fields(&writer, &DataType::Binary)?;
        let schema = Arc::new(Schema::new(fields(&reader, &DataType::Binary)?));
        Ok(Self { writer, reader: differs.then_some(reader), schema })
    }

    fn value(&self, payload: &[u8]) -> Result<Value> {
        let mut input = Strict(payload);
        let value = apache_avro::from_avro_datum(&self.writer, &mut input, self.reader.as_ref())
            .map_err(Error::corrupt)?;
        if input.0.is_empty() {
            Ok(value)
        } else {
            Err(Error::corrupt("bytes are left after the Avro value"))
        }
    }
}

/// Fails at its end, which the Avro library would take for a NULL.
struct Strict<'a>(&'a [u8]);

impl Read for Strict<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.len() > self.0.len() {
            return Err(io::Error::other("the message is cut short"));
        }
        self.0.read(buffer)
    }
}

impl PulsarDecoder for AvroDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let values =
            payloads.iter().map(|payload| self.value(payload)).collect::<Result<Vec<_>>>()?;
        let values: Vec<_> = values.iter().map(plain).collect();
        Ok(RecordBatch::try_new(self.schema(), columns(&values, self.schema.fields())?)?)
    }
}

/// The value inside a union, and `None` for NULL.
fn plain(value: &Value) -> Option<&Value> {
    match value {
        Value::Null => None,
        Value::Union(_, inner) => plain(inner),
        other => Some(other),
    }
}

fn columns(rows: &[Option<&Value>], fields: &Fields) -> Result<Vec<ArrayRef>> {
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
    let mismatch = || Error::corrupt(format!("a value is not a {data_type}"));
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
            numbers.validate_decimal_precision(*precision)?;
            Arc::new(numbers.with_precision_and_scale(*precision, *scale)?)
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

fn unscaled(number: &apache_avro::Decimal) -> Option<i128> {
    let bytes = Vec::<u8>::try_from(number).ok()?;
    let sign = -i128::from(bytes.first()? >> 7);
    bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add(i128::from(*byte)))
}
