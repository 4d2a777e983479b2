//! Turns a value of one version of a schema into a value of another, by Avro's rules.
//!
//! The Avro library does this from the value alone. So it ignores aliases, may choose the wrong
//! branch of a union, and refuses a decimal that takes fewer bytes than its precision could.

use apache_avro::Schema as Avro;
use apache_avro::schema::{NamesRef, RecordField};
use apache_avro::types::Value;
use fluss_core::error::{Error, Result};
use serde_json::Value as Json;

use super::schema::DEFAULT;

/// The named types of both versions. Both must have passed [`super::schema::fields`], so their depth
/// is bounded, and a union has one branch besides NULL.
pub(super) struct Versions<'a> {
    pub(super) writer: &'a NamesRef<'a>,
    pub(super) reader: &'a NamesRef<'a>,
}

fn named<'a>(schema: &'a Avro, names: &NamesRef<'a>) -> &'a Avro {
    match schema {
        Avro::Ref { name } => names.get(name).copied().unwrap_or(schema),
        _ => schema,
    }
}

/// The type of the values that are not NULL, and whether a value may be NULL.
fn branch<'a>(schema: &'a Avro, names: &NamesRef<'a>) -> (&'a Avro, bool) {
    let Avro::Union(union) = schema else {
        return (named(schema, names), matches!(schema, Avro::Null));
    };
    let other = union.variants().iter().find(|variant| !matches!(variant, Avro::Null));
    (named(other.unwrap_or(&Avro::Null), names), union.is_nullable())
}

/// How many nanoseconds a type of time counts in.
fn unit(schema: &Avro) -> Option<i64> {
    match schema {
        Avro::TimeMillis | Avro::TimestampMillis | Avro::LocalTimestampMillis => Some(1_000_000),
        Avro::TimeMicros | Avro::TimestampMicros | Avro::LocalTimestampMicros => Some(1_000),
        Avro::TimestampNanos | Avro::LocalTimestampNanos => Some(1),
        _ => None,
    }
}

fn integer(value: &Value) -> Option<i64> {
    match *value {
        Value::Int(v) | Value::Date(v) | Value::TimeMillis(v) => Some(v.into()),
        Value::Long(v) | Value::TimeMicros(v) => Some(v),
        Value::TimestampMillis(v) | Value::TimestampMicros(v) | Value::TimestampNanos(v) => Some(v),
        Value::LocalTimestampMillis(v) | Value::LocalTimestampMicros(v) => Some(v),
        Value::LocalTimestampNanos(v) => Some(v),
        _ => None,
    }
}

/// An integer as a value of a numeric type, or of a logical type that an integer holds.
fn from_integer(number: i64, to: &Avro) -> Option<Value> {
    Some(match to {
        Avro::Int | Avro::Date | Avro::TimeMillis => Value::Int(number.try_into().ok()?),
        Avro::Float => Value::Float(number as f32),
        Avro::Double => Value::Double(number as f64),
        _ if matches!(to, Avro::Long) || unit(to).is_some() => Value::Long(number),
        _ => return None,
    })
}

fn from_bytes(bytes: Vec<u8>, to: &Avro) -> Option<Value> {
    Some(match to {
        Avro::Bytes => Value::Bytes(bytes),
        Avro::Fixed(fixed) if fixed.size == bytes.len() => Value::Bytes(bytes),
        Avro::String | Avro::Uuid => Value::String(String::from_utf8(bytes).ok()?),
        Avro::Decimal(_) => Value::Decimal(bytes.into()),
        _ => return None,
    })
}

fn misfit() -> Error {
    Error::corrupt("its value does not fit the type that the latest schema gives it")
}

impl<'a> Versions<'a> {
    /// `value`, which was written as `from`, as a value of `to`.
    pub(super) fn convert(&self, value: Value, from: &'a Avro, to: &'a Avro) -> Result<Value> {
        let ((from, _), (to, is_nullable)) = (branch(from, self.writer), branch(to, self.reader));
        let converted = match (value, from, to) {
            (Value::Union(_, inner), ..) if *inner != Value::Null => {
                return self.convert(*inner, from, to);
            }
            (Value::Null | Value::Union(..), ..) => is_nullable.then_some(Value::Null),
            (Value::Record(values), Avro::Record(from), Avro::Record(to)) => {
                Some(self.record(values, &from.fields, &to.fields)?)
            }
            (Value::Array(items), Avro::Array(from), Avro::Array(to)) => {
                let item = |item| self.convert(item, &from.items, &to.items);
                Some(Value::Array(items.into_iter().map(item).collect::<Result<_>>()?))
            }
            (Value::Map(items), Avro::Map(from), Avro::Map(to)) => {
                let item = |(key, item)| Ok((key, self.convert(item, &from.types, &to.types)?));
                Some(Value::Map(items.into_iter().map(item).collect::<Result<_>>()?))
            }
            (Value::Enum(_, symbol), _, Avro::Enum(to)) => {
                let known = Some(symbol).filter(|symbol| to.symbols.contains(symbol));
                known.or_else(|| to.default.clone()).map(Value::String)
            }
            (Value::Decimal(number), Avro::Decimal(from), Avro::Decimal(to)) => {
                rescaled(&number, from.scale, to.scale)
            }
            (Value::Decimal(number), ..) => number.try_into().ok().and_then(|b| from_bytes(b, to)),
            (Value::Bytes(bytes) | Value::Fixed(_, bytes), ..) => from_bytes(bytes, to),
            (Value::String(text), ..) => from_bytes(text.into_bytes(), to),
            (Value::Uuid(id), ..) => from_bytes(id.to_string().into_bytes(), to),
            (Value::Float(number), _, Avro::Double) => Some(Value::Double(number.into())),
            (same @ Value::Boolean(_), _, Avro::Boolean)
            | (same @ Value::Float(_), _, Avro::Float)
            | (same @ Value::Double(_), _, Avro::Double) => Some(same),
            (other, ..) => integer(&other).and_then(|number| {
                // Avro itself would keep the number, and so change the time.
                let Some((from, to_unit)) = unit(from).zip(unit(to)) else {
                    return from_integer(number, to);
                };
                let number = (i128::from(number) * i128::from(from)).div_euclid(to_unit.into());
                from_integer(number.try_into().ok()?, to)
            }),
        };
        converted.ok_or_else(misfit)
    }

    fn record(
        &self,
        values: Vec<(String, Value)>,
        from: &'a [RecordField],
        to: &'a [RecordField],
    ) -> Result<Value> {
        let mut values: Vec<_> = values.into_iter().map(|(_, value)| Some(value)).collect();
        let place = |name: &String| from.iter().position(|field| field.name == *name);
        let mut convert = |field: &'a RecordField| {
            // A field that both versions have under one name is not another's to take by an alias.
            let is_free = |alias: &&String| to.iter().all(|other| other.name != **alias);
            let mut aliases = field.aliases.iter().flatten().filter(is_free);
            let at = place(&field.name).or_else(|| aliases.find_map(place));
            match at.and_then(|at| Some((values.get_mut(at)?.take()?, &from[at].schema))) {
                Some((value, from)) => self.convert(value, from, &field.schema),
                None => self.default_of(field).ok_or_else(|| {
                    Error::corrupt(
                        "the message lacks it, and the latest schema has no default for it",
                    )
                }),
            }
        };
        let fields = to.iter().map(|field| match convert(field) {
            Ok(value) => Ok((String::new(), value)),
            Err(error) => Err(error.context(format_args!("field '{}'", field.name))),
        });
        Ok(Value::Record(fields.collect::<Result<_>>()?))
    }

    fn default_of(&self, field: &'a RecordField) -> Option<Value> {
        self.default(field.custom_attributes.get(DEFAULT)?, &field.schema)
    }

    fn default(&self, json: &Json, schema: &'a Avro) -> Option<Value> {
        let (to, is_nullable) = branch(schema, self.reader);
        Some(match (json, to) {
            (Json::Null, _) if is_nullable => Value::Null,
            (Json::Bool(value), Avro::Boolean) => Value::Boolean(*value),
            (Json::Number(number), Avro::Float) => Value::Float(number.as_f64()? as f32),
            (Json::Number(number), Avro::Double) => Value::Double(number.as_f64()?),
            (Json::Number(number), _) => from_integer(number.as_i64()?, to)?,
            (Json::String(text), Avro::Float) => Value::Float(text.parse().ok()?),
            (Json::String(text), Avro::Double) => Value::Double(text.parse().ok()?),
            (Json::String(text), Avro::String | Avro::Uuid | Avro::Enum(_)) => {
                Value::String(text.clone())
            }
            // Each character stands for one byte.
            (Json::String(text), _) => {
                from_bytes(text.chars().map(|c| u8::try_from(c).ok()).collect::<Option<_>>()?, to)?
            }
            (Json::Array(items), Avro::Array(array)) => {
                let items = items.iter().map(|item| self.default(item, &array.items));
                Value::Array(items.collect::<Option<_>>()?)
            }
            (Json::Object(items), Avro::Map(map)) => {
                let item = |(key, item): (&String, _)| {
                    Some((key.clone(), self.default(item, &map.types)?))
                };
                Value::Map(items.iter().map(item).collect::<Option<_>>()?)
            }
            (Json::Object(members), Avro::Record(record)) => {
                let value = |field: &'a RecordField| match members.get(&field.name) {
                    Some(json) => self.default(json, &field.schema),
                    None => self.default_of(field),
                };
                let fields = record.fields.iter().map(|field| Some((String::new(), value(field)?)));
                Value::Record(fields.collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}

/// The same number with another scale, if that can hold it exactly.
fn rescaled(number: &apache_avro::Decimal, from: usize, to: usize) -> Option<Value> {
    let number = super::arrays::unscaled(number)?;
    let factor = 10_i128.checked_pow(from.abs_diff(to).try_into().ok()?)?;
    let number = match to >= from {
        true => number.checked_mul(factor)?,
        false => (number % factor == 0).then_some(number / factor)?,
    };
    Some(Value::Decimal(number.to_be_bytes().into()))
}
