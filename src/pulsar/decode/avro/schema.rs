//! Parses a registered Avro schema, and gives its Arrow columns.

use std::cell::Cell;

use apache_avro::Schema as Avro;
use apache_avro::schema::{Name, NamesRef, ResolvedSchema};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use fluss_core::error::{Error, Result};
use serde_json::Value as Json;

use crate::columns::{MAX_DEPTH, MAX_TYPES, decimal, map_entries};
use crate::decode::guard::guarded;
use crate::decoder::VALUE;

/// The attribute that holds a field's default. Under its own name the Avro library would check it, and
/// refuse some that are valid.
pub(super) const DEFAULT: &str = "unchecked-default";

pub(crate) fn parse(definition: &[u8]) -> Result<Avro> {
    let read = || -> Result<Avro> {
        let mut json: Json =
            serde_json::from_str(&String::from_utf8_lossy(definition)).map_err(Error::corrupt)?;
        check_names(&json)?;
        hide_defaults(&mut json);
        guarded(|| Avro::parse(&json).map_err(Error::corrupt))
    };
    read().map_err(|e| Error::unsupported(format!("its registered schema cannot be read: {e}")))
}

/// Refuses a type's name or alias that is not valid, because the Avro library panics on it.
fn check_names(json: &Json) -> Result<()> {
    if matches!(json["type"].as_str(), Some("record" | "enum" | "fixed")) {
        let aliases = json["aliases"].as_array().into_iter().flatten();
        for name in aliases.chain([&json["name"]]).filter_map(Json::as_str) {
            Name::new(name).map_err(Error::corrupt)?;
        }
    }
    match json {
        Json::Array(items) => items.iter().try_for_each(check_names),
        Json::Object(members) => members.values().try_for_each(check_names),
        _ => Ok(()),
    }
}

fn hide_defaults(schema: &mut Json) {
    match schema {
        Json::Array(branches) => branches.iter_mut().for_each(hide_defaults),
        Json::Object(members) => {
            let fields = members.get_mut("fields").and_then(Json::as_array_mut);
            for field in fields.into_iter().flatten().filter_map(Json::as_object_mut) {
                let default = field.remove("default");
                field.extend(default.map(|default| (DEFAULT.to_owned(), default)));
            }
            let is_inner = |key: &str| ["type", "items", "values", "fields"].contains(&key);
            let inner = members.iter_mut().filter(|(key, _)| is_inner(key));
            inner.for_each(|(_, inner)| hide_defaults(inner));
        }
        _ => {}
    }
}

/// The columns of `schema`: a record's fields, or a single column for any other type. Avro's bytes
/// and fixed types become the Arrow type `bytes`.
pub(crate) fn fields(schema: &Avro, bytes: &DataType) -> Result<Fields> {
    let resolved = ResolvedSchema::try_from(schema).map_err(Error::unsupported)?;
    Ok(match data_type(schema, resolved.get_names(), bytes, 0, &Cell::new(0))? {
        DataType::Struct(fields) => fields,
        other => vec![Field::new(VALUE, other, true)].into(),
    })
}

fn data_type(
    schema: &Avro,
    names: &NamesRef<'_>,
    bytes: &DataType,
    depth: usize,
    seen: &Cell<usize>,
) -> Result<DataType> {
    let refuse = |what: &str| {
        Error::unsupported(format!(
            "its schema has {what}, which no column can hold. Read it with format 'bytes'."
        ))
    };
    if depth > MAX_DEPTH {
        return Err(refuse("a recursive type"));
    }
    if seen.replace(seen.get() + 1) >= MAX_TYPES {
        return Err(refuse(&format!("more than {MAX_TYPES} nested types")));
    }
    let inner = |schema: &Avro| data_type(schema, names, bytes, depth + 1, seen);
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
