//! Rows as lines of CSV, JSON or delimited text.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use arrow::json::writer::{LineDelimited, WriterBuilder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_bool;
use fluss_functions::seatunnel::{format_times, java_texts};

use crate::plugin::Plugin;

pub(super) const OPTIONS: &[&str] = &[
    "field_delimiter",
    "row_delimiter",
    "enable_header_write",
    "csv_string_quote_mode",
    "null_format",
    "date_format",
    "datetime_format",
    "time_format",
    "encoding",
];

/// Hive's separators for what is nested, from the outside in.
const SEPARATORS: [&str; 7] = ["\x02", "\x03", "\x04", "\x05", "\x06", "\x07", "\x08"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Csv,
    Json,
    Text,
}

#[derive(Clone)]
pub(super) struct Lines {
    style: Style,
    delimiter: String,
    pub(super) ending: String,
    has_header: bool,
    quotes_all: bool,
    null: String,
    /// Java's patterns for dates, timestamps and times.
    patterns: [Option<String>; 3],
}

impl Lines {
    pub(super) fn new(plugin: &Plugin, style: Style) -> Result<Self> {
        plugin.choice("encoding", &[("UTF-8", ()), ("UTF8", ())])?;
        let text = |key: &str| {
            plugin
                .text(key)
                .filter(|text| !text.is_empty())
                .map(|text| text.replace("\\t", "\t").replace("\\n", "\n"))
        };
        let delimiter = text("field_delimiter")
            .unwrap_or(if style == Style::Text { "\x01" } else { "," }.to_owned());
        if style == Style::Csv && delimiter.len() != 1 {
            return Err(Error::invalid("the 'field_delimiter' of CSV is one ASCII character"));
        }
        Ok(Self {
            style,
            delimiter,
            ending: text("row_delimiter").unwrap_or("\n".to_owned()),
            has_header: plugin.parse("enable_header_write", parse_bool)? == Some(true)
                && style != Style::Json,
            quotes_all: plugin
                .choice("csv_string_quote_mode", &[("MINIMAL", false), ("ALL", true)])?
                == Some(true),
            null: plugin.text("null_format").unwrap_or_default().to_owned(),
            patterns: ["date_format", "datetime_format", "time_format"]
                .map(|key| plugin.text(key).map(str::to_owned)),
        })
    }

    pub(super) fn header(&self, schema: &Schema) -> Result<Option<String>> {
        self.has_header
            .then(|| self.line(schema.fields().iter().map(|field| field.name().as_str())))
            .transpose()
    }

    /// A batch with each row's line as its one column.
    pub(super) fn render(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let lines: StringArray = match self.style {
            Style::Json => self.json(rows)?.lines().map(Some).collect(),
            _ => {
                let columns = rows
                    .columns()
                    .iter()
                    .map(|column| self.texts(column, &SEPARATORS))
                    .collect::<Result<Vec<_>>>()?;
                let line = |row| self.line(columns.iter().map(|column| self.field(column, row)));
                (0..rows.num_rows()).map(line).collect::<Result<Vec<_>>>()?.into()
            }
        };
        Ok(RecordBatch::try_from_iter([("line", Arc::new(lines) as ArrayRef)])?)
    }

    fn field<'a>(&'a self, texts: &'a StringArray, row: usize) -> &'a str {
        if texts.is_valid(row) { texts.value(row) } else { &self.null }
    }

    fn line<'a>(&self, fields: impl Iterator<Item = &'a str>) -> Result<String> {
        let (mut line, mut count) = (String::new(), 0);
        for field in fields {
            line.push_str(if count == 0 { "" } else { &self.delimiter });
            count += 1;
            let is_ambiguous = field.contains(&self.delimiter) || field.contains(&self.ending);
            match self.style {
                Style::Csv
                    if is_ambiguous || self.quotes_all || field.contains(['"', '\r', '\n']) =>
                {
                    line.extend(["\"", &field.replace('"', "\"\""), "\""]);
                }
                _ if is_ambiguous => {
                    return Err(Error::invalid(format!(
                        "{field:.100?} holds a delimiter, which the format 'text' cannot quote. Write 'csv', or choose other delimiters"
                    )));
                }
                _ => line.push_str(field),
            }
        }
        // Readers of CSV pass over an empty line.
        Ok(if line.is_empty() && self.style == Style::Csv { "\"\"".to_owned() } else { line })
    }

    fn pattern(&self, data_type: &DataType) -> Option<&str> {
        match data_type {
            DataType::Date32 => self.patterns[0].as_deref(),
            DataType::Timestamp(..) => self.patterns[1].as_deref(),
            DataType::Time32(_) | DataType::Time64(_) => self.patterns[2].as_deref(),
            _ => None,
        }
    }

    fn texts(&self, values: &dyn Array, separators: &[&str]) -> Result<StringArray> {
        let each = |text: &dyn Fn(usize) -> String| {
            (0..values.len()).map(|row| values.is_valid(row).then(|| text(row))).collect()
        };
        let joined = |parts: StringArray, offsets: &[i32], separator: &str| {
            each(&|row| {
                (offsets[row]..offsets[row + 1])
                    .map(|at| self.field(&parts, at as usize))
                    .collect::<Vec<_>>()
                    .join(separator)
            })
        };
        Ok(match (values.data_type(), separators) {
            (time, _) if let Some(pattern) = self.pattern(time) => {
                format_times(values, pattern, &Default::default())?
            }
            (DataType::List(_), [separator, inner @ ..]) => {
                let lists = values.as_list::<i32>();
                joined(self.texts(lists.values(), inner)?, lists.value_offsets(), separator)
            }
            (DataType::Map(..), [separator, inner @ ..]) => joined(
                self.texts(values.as_map().entries(), inner)?,
                values.as_map().value_offsets(),
                separator,
            ),
            (DataType::Struct(_), [separator, inner @ ..]) => {
                let fields = values
                    .as_struct()
                    .columns()
                    .iter()
                    .map(|field| self.texts(field, inner))
                    .collect::<Result<Vec<_>>>()?;
                each(&|row| {
                    fields
                        .iter()
                        .map(|field| self.field(field, row))
                        .collect::<Vec<_>>()
                        .join(separator)
                })
            }
            (nested, _) if nested.is_nested() => {
                return Err(Error::unsupported("a column nests too deep for text. Write 'json'."));
            }
            (bytes, _) if bytes.is_binary() => cast(values, &DataType::Binary)?
                .as_binary::<i32>()
                .iter()
                .map(|it| it.map(|it| BASE64_STANDARD.encode(it)))
                .collect(),
            (time, _) if time.is_temporal() => {
                let options = FormatOptions::new().with_timestamp_format(Some("%F %T%.f"));
                let formatter = ArrayFormatter::try_new(values, &options)?;
                let text = |row| {
                    values.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose()
                };
                (0..values.len())
                    .map(text)
                    .collect::<Result<Vec<_>, _>>()
                    .map_err(Error::invalid)?
                    .into()
            }
            _ => java_texts(values)?,
        })
    }

    fn json(&self, rows: &RecordBatch) -> Result<String> {
        let mut columns = Vec::new();
        for (field, values) in rows.schema_ref().fields().iter().zip(rows.columns()) {
            // Arrow would write bytes as hexadecimal.
            let is_text =
                field.data_type().is_binary() || self.pattern(field.data_type()).is_some();
            columns.push((
                field.name(),
                if is_text { Arc::new(self.texts(values, &[])?) } else { Arc::clone(values) },
            ));
        }
        let mut writer =
            WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(&RecordBatch::try_from_iter(columns)?)?;
        String::from_utf8(writer.into_inner()).map_err(Error::other)
    }
}
