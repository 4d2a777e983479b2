//! The types and values that a job file spells out, as Arrow's.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Decimal128Array, ListArray, MapArray, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields};
use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_client::format::type_mapper::{to_arrow, to_column};
use fluss_core::decimal::parse_decimal;
use fluss_core::error::{Error, Result};
use fluss_core::type_names::sql_type;
use fluss_core::types::{TypeParser, declaration, render};
use serde_json::Value;

use crate::plugin::Plugin;

const TYPES: TypeParser = TypeParser {
    max_depth: 32,
    time_precision: 6,
    lenient: true,
    unknown: |name| Error::unsupported(format!("{name} is not a type that a job has")),
};

/// The columns of a plugin's `schema`.
pub(crate) fn columns(options: &[(String, String)]) -> Result<Fields> {
    let text = declaration(options)
        .ok_or_else(|| Error::invalid("option 'schema' needs 'fields' or 'columns'"))?;
    let columns = TYPES.parse_columns(&text).map_err(|e| e.context("option 'schema'"))?;
    Ok(columns
        .iter()
        .map(|column| Field::new(&column.name, to_arrow(&column.data_type), true))
        .collect())
}

pub(crate) fn type_name(data_type: &DataType) -> String {
    let column = to_column(&Field::new("", data_type.clone(), true));
    column.map_or_else(|_| sql_type(data_type), |column| render(&column.data_type))
}

/// The type that `name` spells.
pub(crate) fn type_named(name: &str) -> Result<DataType> {
    only_type(vec![("schema.fields.value".to_owned(), name.to_owned())])
}

/// The type in the option `key`, which is a block for a row.
pub(crate) fn type_in(plugin: &Plugin, key: &str) -> Result<Option<DataType>> {
    let inner = plugin.below(&format!("{key}."));
    if inner.is_empty() {
        return plugin.parse(key, type_named);
    }
    only_type(
        inner
            .iter()
            .map(|(path, it)| (format!("schema.fields.value.{path}"), (*it).to_owned()))
            .collect(),
    )
    .map(Some)
}

fn only_type(options: Vec<(String, String)>) -> Result<DataType> {
    match &columns(&options)?[..] {
        [only] => Ok(only.data_type().clone()),
        _ => Err(Error::invalid("it is not one type")),
    }
}

/// Bytes are Base64, and a row is an object or a list of its fields.
pub(crate) fn array(values: &[&Value], to: &DataType) -> Result<ArrayRef> {
    let nulls = Some(NullBuffer::from_iter(values.iter().map(|value| !value.is_null())));
    let misfit = |value: &Value, what: &str| {
        Error::invalid(format!("{:.100} is not {what}", value.to_string()))
    };
    Ok(match to {
        DataType::List(item) => {
            let items = |value: &&'_ Value| match value {
                Value::Null => Ok(0),
                _ => value.as_array().map(Vec::len).ok_or_else(|| misfit(value, "a list")),
            };
            let lengths = values.iter().map(items).collect::<Result<Vec<_>>>()?;
            let all: Vec<_> =
                values.iter().filter_map(|value| value.as_array()).flatten().collect();
            Arc::new(ListArray::try_new(
                Arc::clone(item),
                OffsetBuffer::from_lengths(lengths),
                array(&all, item.data_type())?,
                nulls,
            )?)
        }
        DataType::Map(field, _) => {
            let (mut lengths, mut entries) = (Vec::new(), Vec::new());
            for value in values {
                let members = value.as_object().into_iter().flatten();
                if !value.is_object() && !value.is_null() {
                    return Err(misfit(value, "a map"));
                }
                lengths.push(members.clone().count());
                entries
                    .extend(members.map(|(key, value)| {
                        Value::Array(vec![key.as_str().into(), value.clone()])
                    }));
            }
            let entries = StructArray::from(
                array(&entries.iter().collect::<Vec<_>>(), field.data_type())?.to_data(),
            );
            Arc::new(MapArray::try_new(
                Arc::clone(field),
                OffsetBuffer::from_lengths(lengths),
                entries,
                nulls,
                false,
            )?)
        }
        DataType::Struct(fields) => {
            let fits = |value: &Value| {
                value.is_null()
                    || value.is_object()
                    || value.as_array().is_some_and(|it| it.len() == fields.len())
            };
            if let Some(value) = values.iter().find(|value| !fits(value)) {
                return Err(misfit(value, &format!("a row of {} fields", fields.len())));
            }
            let mut columns = Vec::new();
            for (index, field) in fields.iter().enumerate() {
                let own = values.iter().map(|value| {
                    if value.is_array() { &value[index] } else { &value[field.name()] }
                });
                columns.push(
                    array(&own.collect::<Vec<_>>(), field.data_type())
                        .map_err(|e| e.context(format_args!("field '{}'", field.name())))?,
                );
            }
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?)
        }
        _ => plain(values.iter().map(|value| text(value)).collect(), to)?,
    })
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

fn plain(texts: StringArray, to: &DataType) -> Result<ArrayRef> {
    let misfit = |text: &str, what: &str| Error::invalid(format!("'{text:.100}' is not {what}"));
    let values: ArrayRef = match *to {
        DataType::Decimal128(precision, scale) => {
            let digits = |text| {
                parse_decimal(text, scale)
                    .ok_or_else(|| misfit(text, &format!("a number of {scale} places")))
            };
            let all = texts
                .iter()
                .map(|text| text.map(digits).transpose())
                .collect::<Result<Decimal128Array>>()?;
            let all = all.with_precision_and_scale(precision, scale)?;
            all.validate_decimal_precision(precision).map_err(Error::invalid)?;
            Arc::new(all)
        }
        _ if to.is_binary() => {
            let bytes = |text| BASE64_STANDARD.decode(text).map_err(|_| misfit(text, "Base64"));
            Arc::new(
                texts
                    .iter()
                    .map(|text| text.map(bytes).transpose())
                    .collect::<Result<BinaryArray>>()?,
            )
        }
        _ => Arc::new(texts),
    };
    cast_with_options(&values, to, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(Error::invalid)
}
