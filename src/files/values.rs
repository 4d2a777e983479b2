//! From the text of a field to a value of its column's type, with nothing rounded or cut.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryBuilder, StringArray, StringBuilder};
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::json::ReaderBuilder;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use fluss_client::format::{conform_in, type_mapper};
use fluss_core::decimal::parse_decimal;
use fluss_core::error::{Error, Result};
use fluss_core::types::{SqlType, TypeKind};
use serde_json::value::RawValue;

use crate::options::Options;
use crate::times::in_iso;

/// A DOUBLE gives back every decimal number of this many digits.
const DOUBLE_DIGITS: usize = f64::DIGITS as usize;

#[derive(Debug, Clone)]
pub(crate) struct Column {
    /// Its name in the file.
    pub(crate) name: String,
    pub(crate) data_type: SqlType,
    /// A guessed type takes only values that it gives back as they were meant: no `007` as a number.
    pub(crate) is_guessed: bool,
}

impl Column {
    pub(crate) fn new(name: impl Into<String>, data_type: SqlType) -> Self {
        Self { name: name.into(), data_type, is_guessed: false }
    }

    pub(crate) fn is_text(&self) -> bool {
        matches!(self.data_type.kind, TypeKind::String | TypeKind::Char(_))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Parser<'a> {
    pub(crate) options: &'a Options,
    /// The session's time zone.
    pub(crate) zone: Option<&'a str>,
}

impl Parser<'_> {
    /// Fails at the first of `texts` that is no value of the column's type.
    pub(crate) fn parse(self, column: &Column, texts: &StringArray) -> Result<ArrayRef> {
        let Column { name, data_type, .. } = column;
        let refuse = |text: &str, why: &str| {
            let more = if text.chars().nth(100).is_some() { "…" } else { "" };
            Error::invalid(format!(
                "column '{name}' of type {data_type}: cannot read '{text:.100}{more}': {why}"
            ))
        };
        let given = texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
        let values: ArrayRef = match data_type.kind {
            _ if column.is_text() => Arc::new(texts.clone()),
            _ if column.is_guessed
                && has_doubles(data_type)
                && let Some(text) = texts.iter().flatten().find(|it| is_rounded(it)) =>
            {
                return Err(refuse(text, "a DOUBLE would round a number in it"));
            }
            _ if data_type.is_nested() => nested(data_type, given)
                .map_err(|why| refuse(texts.iter().flatten().next().unwrap_or_default(), &why))?,
            TypeKind::Bytes | TypeKind::Binary(_) => {
                let mut all = BinaryBuilder::new();
                for text in given {
                    let decode = |text: &str| {
                        hex::decode(text.strip_prefix(r"\x").unwrap_or(text))
                            .map_err(|_| refuse(text, "bytes are written as hexadecimal digits"))
                    };
                    all.append_option(text.map(decode).transpose()?);
                }
                Arc::new(all.finish())
            }
            _ => {
                let mut all = StringBuilder::with_capacity(
                    texts.len(),
                    texts.values().len().min(texts.len() * 32),
                );
                for text in given {
                    let respell =
                        |text| self.respell(column, text).map_err(|why| refuse(text, why));
                    all.append_option(text.map(respell).transpose()?);
                }
                Arc::new(all.finish())
            }
        };
        conform_in(self.zone, name, data_type, &values)
    }

    /// `text` in the spelling that a cast takes.
    fn respell<'t>(self, column: &Column, text: &'t str) -> Result<Cow<'t, str>, &'static str> {
        const CHANGED: &str = "the value would not stay as it is written";
        let kind = &column.data_type.kind;
        match kind {
            TypeKind::Boolean => {
                let is_plain = ["true", "false"].iter().any(|it| text.eq_ignore_ascii_case(it));
                if is_plain || !column.is_guessed { Ok(text.into()) } else { Err(CHANGED) }
            }
            TypeKind::Time(_) if text.contains(':') => Ok(text.into()),
            TypeKind::Time(_) => Err("it is no time of day, such as 13:30:00"),
            TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
                let iso = in_iso(text, self.options)?;
                let has_zone = || {
                    iso.get(19..).is_some_and(|rest| {
                        rest.contains(|c: char| !c.is_ascii_digit() && c != '.')
                    })
                };
                match kind {
                    TypeKind::Date if column.is_guessed && text.contains(':') => Err(CHANGED),
                    TypeKind::Timestamp(_) if column.is_guessed && has_zone() => Err(CHANGED),
                    _ => Ok(iso),
                }
            }
            _ => match self.number(text)? {
                number if column.is_guessed && !keeps(kind, &number) => Err(CHANGED),
                number if is_integer(kind) && number.contains(['.', 'e', 'E']) => {
                    let whole = parse_decimal(&number, 0).ok_or("it is not a whole number")?;
                    Ok(whole.to_string().into())
                }
                number => Ok(number),
            },
        }
    }

    /// `text` with a decimal point, and no separator of thousands.
    pub(crate) fn number(self, text: &str) -> Result<Cow<'_, str>, &'static str> {
        const SEPARATORS: &str = "it is not a number, or has other separators than were given. For \
            1.234,5 add decimal_separator => ',' and thousands_separator => '.'";
        let Options { decimal_separator: point, thousands_separator: thousands, .. } =
            *self.options;
        let mut number = Cow::Borrowed(text);
        if point != '.' || thousands.is_some() {
            let (whole, fraction) =
                text.split_once(point).map_or((text, None), |(a, b)| (a, Some(b)));
            let separates = |c: char| Some(if c.is_whitespace() { ' ' } else { c }) == thousands;
            let groups: Vec<_> = whole.split(separates).collect();
            let whole = groups.concat();
            let first = groups[0].trim_start_matches(['+', '-']);
            let starts_oddly =
                groups.len() > 1 && (!(1..=3).contains(&first.len()) || first.starts_with('0'));
            if starts_oddly
                || groups.iter().skip(1).any(|group| group.len() != 3)
                || whole.contains('.')
            {
                return Err(SEPARATORS);
            }
            number =
                fraction.map_or(whole.clone(), |fraction| format!("{whole}.{fraction}")).into();
        }
        let is_separated =
            || text.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || "+-.,'".contains(c));
        match number.parse::<f64>() {
            Ok(_) => Ok(number),
            Err(_)
                if is_separated()
                    && text.contains(|c: char| c.is_ascii_digit())
                    && !text.ends_with('-') =>
            {
                Err(SEPARATORS)
            }
            Err(_) => Err(
                "it is not a number. If such text means NULL in a CSV file, name it with null => '…'",
            ),
        }
    }
}

/// The function that parses text for `column`.
pub(crate) fn function(options: Options, zone: Option<String>, column: Column) -> ScalarUDF {
    let (name, returns) =
        (format!("parse_as({})", column.data_type), type_mapper::to_arrow(&column.data_type));
    let parse = Arc::new(move |arguments: &[ColumnarValue]| {
        let [texts] = take_function_args("parse_as", ColumnarValue::values_to_arrays(arguments)?)?;
        let parser = Parser { options: &options, zone: zone.as_deref() };
        Ok(ColumnarValue::Array(parser.parse(&column, texts.as_string())?))
    });
    create_udf(&name, vec![DataType::Utf8], returns, Volatility::Stable, parse)
}

fn is_integer(kind: &TypeKind) -> bool {
    matches!(kind, TypeKind::TinyInt | TypeKind::SmallInt | TypeKind::Int | TypeKind::BigInt)
}

/// Whether a guess of `kind` loses nothing of `number`. Leading zeros and a plus mark a code.
fn keeps(kind: &TypeKind, number: &str) -> bool {
    let digits = number.trim_start_matches('-').split(['e', 'E']).next().unwrap_or_default();
    let is_code = matches!(digits.as_bytes(), [b'+', ..] | [b'0', b'0'..=b'9', ..]);
    let is_exact = || {
        digits.replace('.', "").trim_matches('0').len() <= DOUBLE_DIGITS
            // Programs print a DOUBLE in the shortest form that gives it back.
            || number.parse::<f64>().is_ok_and(|it| [it.to_string(), format!("{it:e}")].contains(&number.to_owned()))
    };
    !is_code
        && match kind {
            TypeKind::Double => is_exact(),
            kind if is_integer(kind) => !number.contains(['.', 'e', 'E']),
            _ => true,
        }
}

fn has_doubles(nested: &SqlType) -> bool {
    nested.children().into_iter().any(|it| it.kind == TypeKind::Double || has_doubles(it))
}

/// Whether some JSON has digits that a DOUBLE would not keep, be it in a number or in a string.
fn is_rounded(json: &str) -> bool {
    let mut numbers = json.split(|c: char| !c.is_ascii_digit() && !".-e".contains(c));
    numbers.any(|it| {
        it.len() > DOUBLE_DIGITS && it.parse::<f64>().is_ok() && !keeps(&TypeKind::Double, it)
    })
}

/// Arrays, maps and rows from their JSON, with every scalar in them still as text.
fn nested<'a>(
    data_type: &SqlType,
    texts: impl ExactSizeIterator<Item = Option<&'a str>>,
) -> Result<ArrayRef, String> {
    let cause = |error: arrow::error::ArrowError| {
        format!(
            "its JSON does not fit the type: {}",
            error.to_string().trim_start_matches("Json error: ")
        )
    };
    let field = Field::new("value", with_text(&type_mapper::to_arrow(data_type)), true);
    let empty = arrow::array::new_empty_array(field.data_type());
    let builder = ReaderBuilder::new_with_field(field).with_batch_size(texts.len() + 1);
    let mut decoder = builder
        .with_coerce_primitive(true)
        .with_strict_mode(true)
        .build_decoder()
        .map_err(cause)?;
    for text in texts {
        let json = serde_json::from_str::<&RawValue>(text.unwrap_or("null"))
            .map_err(|_| "an array, a map or a row is written as JSON")?;
        decoder.decode(json.get().as_bytes()).and_then(|_| decoder.decode(b"\n")).map_err(cause)?;
    }
    Ok(decoder.flush().map_err(cause)?.map_or(empty, |batch| Arc::clone(batch.column(0))))
}

fn with_text(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(with_text(field.data_type())))
    };
    match data_type {
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        DataType::Binary | DataType::FixedSizeBinary(_) => DataType::Binary,
        _ => DataType::Utf8,
    }
}
