//! CSV and delimited text: a message is one row, with its fields in the order of the columns.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, SchemaRef};
use fluss_core::error::{Error, Result};
use serde_json::Value;

use super::json::JsonDecoder;
use crate::decoder::PulsarDecoder;

/// Hive's separators for what is nested, which SeaTunnel has too, from the outside in.
const SEPARATORS: [char; 7] = ['\x02', '\x03', '\x04', '\x05', '\x06', '\x07', '\x08'];

/// Fields are typed as JSON's strings are.
#[derive(Debug)]
pub(super) struct DelimitedDecoder {
    json: JsonDecoder,
    delimiter: String,
    has_quotes: bool,
}

impl DelimitedDecoder {
    pub(super) fn new(columns: Fields, delimiter: &str, has_quotes: bool) -> Result<Self> {
        if has_quotes && delimiter.len() != 1 {
            return Err(Error::invalid("the 'field_delimiter' of CSV is one ASCII character"));
        }
        Ok(Self { json: JsonDecoder::new(columns)?, delimiter: delimiter.to_owned(), has_quotes })
    }

    fn fields(&self, line: &str) -> Result<Vec<String>> {
        let [delimiter] = *self.delimiter.as_bytes() else { return Ok(self.split(line)) };
        if !self.has_quotes || !line.contains(['"', '\n', '\r']) {
            return Ok(self.split(line));
        }
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .delimiter(delimiter)
            .from_reader(line.as_bytes());
        let mut records = reader.records();
        match (records.next().transpose().map_err(Error::corrupt)?, records.next()) {
            (Some(record), None) => Ok(record.iter().map(str::to_owned).collect()),
            _ => Err(Error::corrupt("it is not one row of CSV")),
        }
    }

    fn split(&self, line: &str) -> Vec<String> {
        line.split(&self.delimiter).map(str::to_owned).collect()
    }
}

impl PulsarDecoder for DelimitedDecoder {
    fn schema(&self) -> SchemaRef {
        self.json.schema()
    }

    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch> {
        let (schema, mut objects) = (self.schema(), Vec::new());
        for payload in payloads {
            let line = str::from_utf8(payload).map_err(Error::corrupt)?;
            let fields = self.fields(line.trim_end_matches(['\r', '\n']))?;
            let row =
                row(schema.fields(), fields.iter().map(String::as_str).collect(), &SEPARATORS)?;
            objects.push(row.to_string());
        }
        self.json.decode(&objects.iter().map(String::as_bytes).collect::<Vec<_>>())
    }
}

fn row(columns: &Fields, fields: Vec<&str>, separators: &[char]) -> Result<Value> {
    if fields.len() != columns.len() {
        return Err(Error::corrupt(format!(
            "it has {} fields for {} columns. Check 'field_delimiter'",
            fields.len(),
            columns.len()
        )));
    }
    let members = columns.iter().zip(fields);
    members
        .map(|(column, text)| {
            Ok((column.name().clone(), value(text, column.data_type(), separators)?))
        })
        .collect()
}

/// An empty field is NULL.
fn value(text: &str, data_type: &DataType, separators: &[char]) -> Result<Value> {
    Ok(match (data_type, separators) {
        _ if text.is_empty() => Value::Null,
        (DataType::Utf8, _) => text.into(),
        (DataType::Boolean, _) => match text.trim().to_lowercase().as_str() {
            "true" | "1" => true.into(),
            "false" | "0" => false.into(),
            _ => return Err(Error::corrupt(format!("'{text:.100}' is not a BOOLEAN"))),
        },
        (DataType::List(item), [between, inner @ ..]) => text
            .split(*between)
            .map(|text| value(text, item.data_type(), inner))
            .collect::<Result<_>>()?,
        (DataType::Struct(columns), [between, inner @ ..]) => {
            row(columns, text.split(*between).collect(), inner)?
        }
        (DataType::Map(entries, _), [between, within, inner @ ..]) => {
            let DataType::Struct(parts) = entries.data_type() else { return Ok(Value::Null) };
            let values = parts.last().map_or(&DataType::Utf8, |values| values.data_type());
            let entries =
                text.split(*between).map(|entry| entry.split_once(*within).unwrap_or((entry, "")));
            entries
                .map(|(key, text)| Ok((key.to_owned(), value(text, values, inner)?)))
                .collect::<Result<_>>()?
        }
        _ => text.trim().into(),
    })
}
