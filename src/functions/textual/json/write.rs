//! Values as JSON text: `JSON_STRING`, `to_json`, `JSON_OBJECT`, `JSON_ARRAY` and their aggregates.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Fields, Float32Type, Float64Type};
use base64::Engine;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use fluss_core::type_names::sql_name;

use crate::args::Args;
use crate::java::{JavaFloat, java_float};
use crate::textual::arrays::one_array;
use crate::textual::encodings::BASE64;
use crate::textual::lists::{Lists, element_type, list_type};
use crate::textual::texts::{Texts, texts};
use crate::udf::{Coerce, Kernel, Udf, fit};

/// The one field of the row in which `as_json` marks a string as JSON, to be written as it is.
const RAW: &str = "$json";

pub(super) fn functions() -> Vec<Udf> {
    let text = |name, takes, coerce: Coerce, kernel: Kernel| {
        Udf::computed(name, takes, coerce, |_, _| Ok(Utf8), kernel)
    };
    let of_pairs = |name, kernel| text(name, "pairs of a string and a value", pairs, kernel);
    let of_values = |name, kernel| text(name, "values", |given| Some(given.to_vec()), kernel);
    let of_array = |name, kernel| text(name, "an array", one_array, kernel);
    vec![
        Udf::fixed("json_string", &[&[Null]], Utf8, |args| one(args, Style::Flink)),
        Udf::fixed("to_json", &[&[Null]], Utf8, |args| one(args, Style::Plain)),
        of_pairs("json_object", |args| object(args, true)),
        of_pairs("json_object_without_nulls", |args| object(args, false)),
        of_values("json_array", |args| array(args, false)),
        of_values("json_array_with_nulls", |args| array(args, true)),
        of_array("json_object_of", |args| object_of(args, true)),
        of_array("json_object_of_without_nulls", |args| object_of(args, false)),
        of_array("json_array_of", |args| array_of(args, false)),
        of_array("json_array_of_with_nulls", |args| array_of(args, true)),
        Udf::fixed("as_json", &[&[Utf8]], Struct(raw_fields()), |args| {
            let text = cast(&args.array(0)?, &Utf8)?;
            let nulls = text.nulls().cloned();
            Ok(Arc::new(StructArray::try_new(raw_fields(), vec![text], nulls)?))
        }),
    ]
}

fn raw_fields() -> Fields {
    vec![Field::new(RAW, Utf8, true)].into()
}

fn pairs(given: &[DataType]) -> Option<Vec<DataType>> {
    let (pairs, []) = given.as_chunks() else { return None };
    pairs.iter().flat_map(|[key, value]| [fit(key, &Utf8), Some(value.clone())]).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    /// Members are sorted by name, and decimals are spelled by Java without trailing zeros.
    Flink,
    /// Members keep their order, and decimals their digits.
    Plain,
}

type Write = Box<dyn Fn(&mut Texts, usize)>;

/// Writes the values of one column.
struct Encoder {
    nulls: Option<NullBuffer>,
    write: Write,
}

/// A member of an object: its name, and the column and row of its value.
type Member<'a> = (&'a str, &'a Encoder, usize);

impl Encoder {
    fn new(column: &ArrayRef, style: Style) -> Result<Self> {
        let write: Write = match column.data_type() {
            Dictionary(_, values) => return Self::new(&cast(column, values)?, style),
            Struct(fields) if *fields == raw_fields() => {
                spelled(column.as_struct().column(0), Texts::push)?
            }
            Struct(fields) => {
                let values = column.as_struct().columns().iter().map(|it| Self::new(it, style));
                let (fields, values) = (fields.clone(), values.collect::<Result<Vec<_>>>()?);
                Box::new(move |out, row| {
                    let members = fields
                        .iter()
                        .zip(&values)
                        .map(|(field, value)| (field.name().as_str(), value, row));
                    push_object(out, members.collect(), style);
                })
            }
            Map(..) => {
                let maps = Lists::new(column)?;
                let (keys, values) = (as_text(&maps.elements)?, Self::new(&maps.values, style)?);
                Box::new(move |out, row| {
                    let run = maps.runs.get(row).unwrap_or_default();
                    push_object(out, run.map(|at| (keys.value(at), &values, at)).collect(), style);
                })
            }
            list @ (List(_) | LargeList(_) | FixedSizeList(..)) => {
                let lists =
                    Lists::new(&cast(column, &list_type(element_type(list).unwrap_or(Null)))?)?;
                let elements = Self::new(&lists.elements, style)?;
                Box::new(move |out, row| {
                    separated(out, "[]", lists.runs.get(row).unwrap_or_default(), |out, at| {
                        elements.push(out, at)
                    });
                })
            }
            Float64 => {
                let numbers = column.as_primitive::<Float64Type>().clone();
                Box::new(move |out, row| push_float(out, numbers.value(row)))
            }
            Float32 => {
                let numbers = column.as_primitive::<Float32Type>().clone();
                Box::new(move |out, row| push_float(out, numbers.value(row)))
            }
            Timestamp(unit, zone) => {
                let suffix = if zone.is_some() { "Z" } else { "" };
                spelled(&cast(column, &Timestamp(*unit, None))?, move |out, text| {
                    let text = if text.contains('.') { text.trim_end_matches('0') } else { text };
                    out.display(format_args!("\"{text}{suffix}\""));
                })?
            }
            bytes if bytes.is_binary() => {
                let bytes = cast(column, &LargeBinary)?.as_binary::<i64>().clone();
                Box::new(move |out, row| push_quoted(out, &BASE64.encode(bytes.value(row))))
            }
            decimal if decimal.is_decimal() && style == Style::Flink => {
                spelled(column, push_decimal)?
            }
            plain if plain.is_numeric() || *plain == Boolean => spelled(column, Texts::push)?,
            _ => spelled(column, push_quoted)?,
        };
        Ok(Self { nulls: column.logical_nulls(), write })
    }

    fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    fn push(&self, out: &mut Texts, row: usize) {
        if self.is_valid(row) { (self.write)(out, row) } else { out.push("null") }
    }
}

fn as_text(column: &ArrayRef) -> Result<StringViewArray> {
    match cast(column, &Utf8View) {
        Ok(text) => Ok(text.as_string_view().clone()),
        Err(_) => plan_err!(
            "JSON has no form for {} here. Cast it to STRING",
            sql_name(column.data_type())
        ),
    }
}

/// Writes a column from Arrow's spelling of it.
fn spelled(column: &ArrayRef, write: impl Fn(&mut Texts, &str) + 'static) -> Result<Write> {
    let text = as_text(column)?;
    Ok(Box::new(move |out, row| write(out, text.value(row))))
}

/// Writes `items` with commas, between the two characters of `brackets`.
pub(super) fn separated<T>(
    out: &mut Texts,
    brackets: &str,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Texts, T),
) {
    out.push(&brackets[..1]);
    for (index, item) in items.into_iter().enumerate() {
        out.push(if index > 0 { "," } else { "" });
        write(out, item);
    }
    out.push(&brackets[1..]);
}

fn push_object(out: &mut Texts, mut members: Vec<Member>, style: Style) {
    if style == Style::Flink {
        // Of the members with one name, the last counts.
        members.reverse();
        members.sort_by_key(|(name, ..)| *name);
        members.dedup_by_key(|(name, ..)| *name);
    }
    separated(out, "{}", members, |out, (name, values, row)| {
        push_quoted(out, name);
        out.push(":");
        values.push(out, row);
    });
}

pub(super) fn push_quoted(out: &mut Texts, mut text: &str) {
    out.push("\"");
    while let Some(at) = text.bytes().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.push(&text[..at]);
        let byte = text.as_bytes()[at];
        match b"\"\\\x08\x0c\n\r\t".iter().position(|known| *known == byte) {
            Some(index) => out.display(format_args!("\\{}", &"\"\\bfnrt"[index..=index])),
            None => out.display(format_args!("\\u{byte:04X}")),
        }
        text = &text[at + 1..];
    }
    out.push(text);
    out.push("\"");
}

pub(super) fn push_float<T: JavaFloat>(out: &mut Texts, number: T) {
    let text = java_float(number);
    if text.ends_with(|last: char| last.is_ascii_digit()) {
        out.push(&text)
    } else {
        push_quoted(out, &text)
    }
}

/// As Java's `BigDecimal` prints without trailing zeros: 1.50 is `1.5`, and 100 is `1E+2`.
fn push_decimal(out: &mut Texts, text: &str) {
    let (sign, text) = text.split_at(usize::from(text.starts_with('-')));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (fraction, all) = (fraction.trim_end_matches('0'), format!("{whole}{fraction}"));
    let Some(first) = all.find(|digit| digit != '0') else { return out.push("0") };
    let exponent = whole.len() as i64 - 1 - first as i64;
    let point = |rest: &str| if rest.is_empty() { "" } else { "." };
    if exponent >= -6 && !(fraction.is_empty() && whole.ends_with('0')) {
        out.display(format_args!("{sign}{whole}{}{fraction}", point(fraction)));
    } else {
        let (first, rest) = all.trim_matches('0').split_at(1);
        out.display(format_args!("{sign}{first}{}{rest}E{exponent:+}", point(rest)));
    }
}

fn one(args: &Args, style: Style) -> Result<ArrayRef> {
    let values = Encoder::new(&args.array(0)?, style)?;
    texts(args, |row, out| values.is_valid(row).then(|| values.push(out, row)))
}

fn encoders(args: &Args, indices: impl Iterator<Item = usize>) -> Result<Vec<Encoder>> {
    indices.map(|index| Encoder::new(&args.array(index)?, Style::Flink)).collect()
}

fn array(args: &Args, keeps_nulls: bool) -> Result<ArrayRef> {
    let values = encoders(args, 0..args.count())?;
    texts(args, |row, out| {
        let kept = values.iter().filter(|values| keeps_nulls || values.is_valid(row));
        separated(out, "[]", kept, |out, values| values.push(out, row));
        Some(())
    })
}

fn array_of(args: &Args, keeps_nulls: bool) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let values = Encoder::new(&lists.elements, Style::Flink)?;
    texts(args, |row, out| {
        let kept = lists
            .runs
            .get(row)
            .unwrap_or_default()
            .filter(|at| keeps_nulls || values.is_valid(*at));
        separated(out, "[]", kept, |out, at| values.push(out, at));
        Some(())
    })
}

/// The members that have a value or keep their NULL.
fn named<'a>(
    members: impl Iterator<Item = (Option<&'a str>, &'a Encoder, usize)>,
    keeps_nulls: bool,
) -> Result<Vec<Member<'a>>> {
    let unnamed = || {
        exec_datafusion_err!("a JSON object's key cannot be NULL. Give it a value with COALESCE")
    };
    let kept = members.filter(|(_, values, row)| keeps_nulls || values.is_valid(*row));
    kept.map(|(name, values, row)| Ok((name.ok_or_else(unnamed)?, values, row))).collect()
}

fn object(args: &Args, keeps_nulls: bool) -> Result<ArrayRef> {
    let keys =
        (0..args.count()).step_by(2).map(|index| args.text(index)).collect::<Result<Vec<_>>>()?;
    let values = encoders(args, (1..args.count()).step_by(2))?;
    texts(args, |row, out| {
        let members = keys.iter().zip(&values).map(|(key, values)| (key(row), values, row));
        out.check(named(members, keeps_nulls))
            .map(|members| push_object(out, members, Style::Flink))
    })
}

fn object_of(args: &Args, keeps_nulls: bool) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let Some([keys, values]) = lists.elements.as_struct_opt().map(StructArray::columns) else {
        return exec_err!("JSON_OBJECTAGG takes a key and a value");
    };
    let (keys, values) = (as_text(keys)?, Encoder::new(values, Style::Flink)?);
    texts(args, |row, out| {
        let run = lists.runs.get(row).unwrap_or_default();
        let members = run.map(|at| (keys.is_valid(at).then(|| keys.value(at)), &values, at));
        let mut members = out.check(named(members, keeps_nulls))?;
        members.sort_by_key(|(name, ..)| *name);
        if let Some([(name, ..), _]) = members.array_windows().find(|[a, b]| a.0 == b.0) {
            return out.check(exec_err!(
                "JSON_OBJECTAGG got the key '{name}' twice. Group by the key first"
            ));
        }
        push_object(out, members, Style::Flink);
        Some(())
    })
}
