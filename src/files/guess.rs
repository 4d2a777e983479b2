//! The columns of files that nobody has described, from their first rows.

use arrow::array::StringArray;
use arrow::json::reader::infer_json_schema_from_iterator;
use fluss_client::format::type_mapper;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::types::SqlType;
use serde_json::Value;

use crate::files::Files;
use crate::inputs::Input;
use crate::options::Format;
use crate::record::{Content, Record, find};
use crate::values::{Column, Parser};

const SAMPLE_ROWS: usize = 20_000;
const SAMPLE_BYTES: usize = 16 << 20;

/// The first values of a column, other than NULL.
#[derive(Default)]
struct Sample {
    texts: Vec<String>,
    /// From a JSON file: the same values, with their kinds.
    values: Vec<Value>,
}

pub(crate) fn columns(files: &Files, inputs: &[Input]) -> Result<Vec<Column>> {
    let declared = &files.options.columns;
    let expected: Vec<_> = declared.iter().map(|column| column.name.clone()).collect();
    let (mut names, mut samples) = (Vec::<String>::new(), Vec::<Sample>::new());
    let (mut rows, mut bytes, mut flaw) = (0, 0, None);
    for input in inputs {
        let mut places = Vec::new();
        files.read(input, &expected, &mut |record: Record| {
            if places.len() != record.names.len() {
                // Within one file, names that differ in their case are different columns.
                let earlier = if input.name == inputs[0].name { 0 } else { names.len() };
                let mut place = |name: &String| {
                    let known = names.iter().position(|it| it == name);
                    known.or_else(|| find(name, &names[..earlier])).unwrap_or_else(|| {
                        names.push(name.clone());
                        samples.push(Sample::default());
                        names.len() - 1
                    })
                };
                places = record.names.iter().map(&mut place).collect();
            }
            match record.content {
                Content::Fields(fields) => {
                    let object = (files.format == Format::Json)
                        .then(|| serde_json::from_str(&(record.text)()));
                    let mut object: Value = object.and_then(Result::ok).unwrap_or_default();
                    for ((field, name), at) in fields.into_iter().zip(record.names).zip(&places) {
                        let Some(text) = field else { continue };
                        bytes += text.len();
                        samples[*at].texts.push(text.into_owned());
                        samples[*at].values.extend(object.get_mut(name).map(Value::take));
                    }
                }
                Content::Flawed(it) => {
                    flaw.get_or_insert(format!(
                        "'{}': line {}: {}",
                        input.name, record.line, it.reason
                    ));
                }
                Content::Header | Content::Blank => {}
            }
            rows += 1;
            Ok(rows < SAMPLE_ROWS && bytes < SAMPLE_BYTES)
        })?;
        if rows >= SAMPLE_ROWS || bytes >= SAMPLE_BYTES {
            break;
        }
    }
    let parser = Parser { options: &files.options, zone: None };
    let mut columns: Vec<_> =
        names.iter().zip(samples).map(|(name, it)| guess(parser, name, it)).collect();
    for field in declared {
        match find(&field.name, &names) {
            Some(at) => columns[at] = Column::new(&names[at], field.data_type.clone()),
            None if files.format == Format::Json || names.is_empty() => {
                columns.push(Column::new(&field.name, field.data_type.clone()));
            }
            None => {
                return Err(Error::invalid(format!(
                    "columns: the header has no '{}'. To name the columns yourself, add header => false and skip => 1.{}",
                    field.name,
                    did_you_mean(&field.name, names.iter().map(String::as_str))
                )));
            }
        }
    }
    if columns.is_empty() {
        let empty = || {
            format!(
                "'{}' has no rows that tell its columns. Give them, as in columns => 'id INT'.",
                files.locations.join("', '")
            )
        };
        return Err(Error::invalid(flaw.unwrap_or_else(empty)));
    }
    Ok(columns)
}

/// The column whose type is the first that takes the whole sample.
fn guess(parser: Parser, name: &str, sample: Sample) -> Column {
    let Sample { texts, values } = sample;
    let fraction = |text: &String| Some(parser.number(text.trim()).ok()?.split_once('.')?.1.len());
    let scale = texts.iter().filter_map(fraction).max().unwrap_or(0);
    let decimal = SqlType::checked_decimal(38, scale.min(99) as u32);
    // With a format such as `yyyyMMdd`, a date looks like a number.
    let mut types = Vec::from_iter(parser.options.date_format.as_ref().map(|_| SqlType::DATE));
    if !values.iter().any(Value::is_string) {
        types.extend(
            [SqlType::BOOLEAN, SqlType::BIGINT, SqlType::DOUBLE].into_iter().chain(decimal),
        );
    }
    let precisions = [6, 9].into_iter();
    types.push(SqlType::DATE);
    types.extend(precisions.flat_map(|it| [SqlType::timestamp(it), SqlType::timestamp_ltz(it)]));
    types.extend(nested(values));
    let is_blank = texts.iter().all(|text| text.trim().is_empty());
    let texts = StringArray::from(texts);
    let guessed = |data_type| Column { is_guessed: true, ..Column::new(name, data_type) };
    let fitting =
        types.into_iter().map(guessed).find(|it| !is_blank && parser.parse(it, &texts).is_ok());
    fitting.unwrap_or_else(|| Column::new(name, SqlType::STRING))
}

fn nested(values: Vec<Value>) -> Option<SqlType> {
    fn is_whole(data_type: &SqlType) -> bool {
        let children = data_type.children();
        children.is_empty() != data_type.is_nested() && children.into_iter().all(is_whole)
    }
    values.first().filter(|it| it.is_array() || it.is_object())?;
    let rows = values.into_iter().map(|value| Ok(Value::from_iter([("value", value)])));
    let schema = infer_json_schema_from_iterator(rows).ok()?;
    Some(type_mapper::to_column(schema.fields().first()?).ok()?.data_type).filter(is_whole)
}
