//! JSON payloads as Arrow rows.
//!
//! Arrow's reader cuts off the digits that an integer or a decimal cannot hold, and does not know how
//! Java spells times. So it is asked for their text, which is converted here.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, BinaryArray, Decimal128Array, RecordBatch, StringArray, make_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_core::decimal::parse_decimal;
use fluss_core::error::{Error, Result};
use fluss_core::type_names::sql_type;

use super::java_time;
use crate::decoder::{PulsarDecoder, nullable};

#[derive(Debug)]
pub(super) struct JsonDecoder {
    schema: SchemaRef,
    /// What Arrow is asked for: `schema`, with text in place of integers, decimals and timestamps.
    spelled: SchemaRef,
    /// What it is asked for if that fails: the same with arrays in place of local dates and times.
    in_parts: SchemaRef,
}

impl JsonDecoder {
    pub(super) fn new(columns: Fields) -> Result<Self> {
        let schema = Arc::new(Schema::new(nullable(&columns)));
        ReaderBuilder::new(Arc::clone(&schema)).build_decoder().map_err(Error::unsupported)?;
        let [spelled, in_parts] = [false, true].map(|in_parts| {
            let fields = schema.fields().iter().map(|field| spelled(field, in_parts));
            Arc::new(Schema::new(fields.collect::<Fields>()))
        });
        Ok(Self { schema, spelled, in_parts })
    }

    fn decode_as(&self, spelled: &SchemaRef, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let builder = ReaderBuilder::new(Arc::clone(spelled))
            .with_batch_size(payloads.len() + 1)
            .with_coerce_primitive(true);
        let mut decoder = builder.build_decoder()?;
        for (index, payload) in payloads.iter().enumerate() {
            decoder.decode(payload)?;
            if decoder.has_partial_record() || decoder.len() != index + 1 {
                return Err(Error::corrupt("it is not one whole JSON object"));
            }
        }
        let Some(rows) = decoder.flush()? else {
            return Ok(RecordBatch::new_empty(self.schema()));
        };
        if *spelled == self.schema {
            return Ok(rows);
        }
        let columns = self.schema.fields().iter().zip(rows.columns()).map(|(field, values)| {
            exact(values.to_data(), field.data_type())
                .map(make_array)
                .map_err(|error| error.context(format_args!("column '{}'", field.name())))
        });
        Ok(RecordBatch::try_new(self.schema(), columns.collect::<Result<Vec<_>>>()?)?)
    }
}

impl PulsarDecoder for JsonDecoder {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        self.decode_as(&self.spelled, payloads).or_else(|error| {
            match self.in_parts == self.spelled {
                true => Err(error),
                false => self.decode_as(&self.in_parts, payloads).map_err(|_| error),
            }
        })
    }
}

/// The precision and scale of a type whose values are converted here.
fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale) => Some((precision, scale)),
        _ => data_type.is_integer().then_some((20, 0)),
    }
}

/// `field`, with text or arrays in place of the types that are converted here, at any depth.
fn spelled(field: &FieldRef, in_parts: bool) -> FieldRef {
    let spelled = |field| spelled(field, in_parts);
    let data_type = match field.data_type() {
        time if in_parts && java_time::is_local(time) => DataType::new_list(DataType::Int64, true),
        // Arrow would read bytes as hexadecimal, but producers write Base64.
        DataType::Timestamp(..) => DataType::Utf8,
        bytes if bytes.is_binary() => DataType::Utf8,
        number if digits(number).is_some() => DataType::Utf8,
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(spelled).collect()),
        DataType::List(item) => DataType::List(spelled(item)),
        DataType::LargeList(item) => DataType::LargeList(spelled(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(spelled(item), *size),
        DataType::Map(entries, sorted) => DataType::Map(spelled(entries), *sorted),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

/// Converts what [`spelled`] asked for to `to`.
fn exact(values: ArrayData, to: &DataType) -> Result<ArrayData> {
    if values.data_type() == to {
        return Ok(values);
    }
    if let Some((precision, scale)) = digits(to) {
        return numbers(&StringArray::from(values), to, precision, scale);
    }
    if to.is_binary() {
        let texts = StringArray::from(values);
        let decoded =
            texts.iter().map(|text| text.map(|text| BASE64_STANDARD.decode(text)).transpose());
        let decoded = decoded
            .collect::<Result<Vec<_>, _>>()
            .map_err(|e| Error::corrupt(format!("it is not Base64: {e}")))?;
        return Ok(cast_with_options(
            &BinaryArray::from_iter(decoded),
            to,
            &CastOptions { safe: false, ..CastOptions::default() },
        )?
        .to_data());
    }
    if java_time::is_local(to) && matches!(values.data_type(), DataType::List(_)) {
        return Ok(java_time::from_parts(&values.into(), to)?.to_data());
    }
    let fields: &[FieldRef] = match to {
        DataType::Timestamp(unit, zone) => {
            return Ok(java_time::timestamps(&values.into(), *unit, zone.as_deref())?.to_data());
        }
        DataType::Struct(fields) => fields,
        DataType::List(child)
        | DataType::LargeList(child)
        | DataType::FixedSizeList(child, _)
        | DataType::Map(child, _) => std::slice::from_ref(child),
        _ => &[],
    };
    let children = values.child_data().iter().zip(fields);
    let children = children.map(|(child, field)| exact(child.clone(), field.data_type()));
    let children = children.collect::<Result<Vec<_>>>()?;
    Ok(values.into_builder().data_type(to.clone()).child_data(children).build()?)
}

fn numbers(texts: &StringArray, to: &DataType, precision: u8, scale: i8) -> Result<ArrayData> {
    let limit = 10_u128.saturating_pow(u32::from(precision));
    let number = |text: &str| {
        let plain = if scale == 0 { text.parse::<i64>().ok().map(i128::from) } else { None };
        let value = plain.or_else(|| parse_decimal(text, scale));
        value.filter(|value| value.unsigned_abs() < limit).ok_or_else(|| {
            Error::corrupt(format!(
                "{} cannot hold '{text:.100}' exactly. Declare a wider type, or DOUBLE",
                sql_type(to)
            ))
        })
    };
    let values = texts.iter().map(|text| text.map(&number).transpose());
    let values = values.collect::<Result<Decimal128Array>>()?;
    let values = values.with_precision_and_scale(precision, scale)?;
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&values, to, &strict)?.to_data())
}

#[cfg(test)]
mod tests {
    use arrow::util::display::array_value_to_string;

    use super::*;
    use crate::columns;

    fn read(declared: &str, value: &str) -> Result<String> {
        let json = JsonDecoder::new(columns::parse(&format!("n {declared}"))?)?;
        let payload = format!(r#"{{"n": {value}}}"#);
        let rows = json.decode(&[payload.as_bytes(), "{}".as_bytes()])?;
        assert!(rows.column(0).is_null(1));
        Ok(array_value_to_string(rows.column(0), 0)?)
    }

    #[test]
    fn numbers_that_fit_are_exact_in_every_spelling() {
        for (declared, value, expected) in [
            ("INT", "2.0", "2"),
            ("INT", "-1.5e3", "-1500"),
            ("INT", r#""7""#, "7"),
            ("BIGINT", "9007199254740993.0", "9007199254740993"),
            ("DECIMAL(4, 2)", "12.500", "12.50"),
            ("ARRAY<ROW<a INT, b DOUBLE>>", r#"[{"a": 1, "b": 0.5}]"#, "[{a: 1, b: 0.5}]"),
            ("MAP<STRING, TINYINT>", r#"{"k": 1}"#, "{k: 1}"),
        ] {
            assert_eq!(read(declared, value).unwrap(), expected);
        }
    }

    #[test]
    fn times_are_read_as_text_as_counts_and_as_java_spells_them() {
        for (declared, value, expected) in [
            ("TIMESTAMP(3)", "1709208000123", "2024-02-29T12:00:00.123"),
            ("TIMESTAMP(3)", "1709208000123.0", "2024-02-29T12:00:00.123"),
            ("TIMESTAMP(3)", r#""2024-02-29 13:00:00.1239+01:00""#, "2024-02-29T12:00:00.123"),
            ("TIMESTAMP_LTZ(9)", "1709208000.123456789", "2024-02-29T12:00:00.123456789Z"),
            ("TIMESTAMP_LTZ(3)", "-2.250000000", "1969-12-31T23:59:58.250Z"),
            ("TIMESTAMP", "[2024, 2, 29, 12, 30]", "2024-02-29T12:30:00"),
            ("ARRAY<DATE>", "[[2024, 2, 29], null]", "[2024-02-29, ]"),
            ("TIME(3)", "[12, 30, 1, 5000000]", "12:30:01.005"),
        ] {
            assert_eq!(read(declared, value).unwrap(), expected);
        }
        for value in ["[2023, 2, 29]", "[2024, 2]", "[2024, null, 1]"] {
            assert!(read("DATE", value).is_err(), "{value}");
        }
    }

    #[test]
    fn numbers_that_would_change_are_refused_by_column() {
        for (declared, value) in [
            ("INT", "1.5"),
            ("INT", "1e-1"),
            ("INT", "true"),
            ("TINYINT", "128"),
            ("BIGINT", "-9223372036854775809"),
            ("DECIMAL(4, 2)", "1.255"),
            ("DECIMAL(4, 2)", "100"),
            ("ARRAY<ROW<a INT>>", r#"[{"a": 1}, {"a": 1.5}]"#),
            ("MAP<STRING, INT>", r#"{"k": 1.5}"#),
        ] {
            let error = read(declared, value).unwrap_err().to_string();
            assert!(error.starts_with("column 'n': "), "{value}: {error}");
        }
    }
}
