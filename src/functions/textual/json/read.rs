//! `JSON_VALUE`, `JSON_QUERY`, `JSON_EXISTS` and `IS JSON`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType::{self, Boolean, Float64, Int32, Int64, Utf8};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use fluss_core::type_names::sql_name;
use jiter::{Jiter, JsonValue};

use super::clauses::{Clauses, Fallback, Function, Wrapper};
use super::path::{Path, members};
use super::write::{push_float, push_quoted, separated};
use crate::args::{Args, Latest};
use crate::textual::lists::Runs;
use crate::textual::texts::{Texts, as_strings, texts};
use crate::udf::{Returns, Udf};

pub(super) fn functions() -> Vec<Udf> {
    let with_path = |name, returns: Returns, kernel| {
        let coerce = |given: &[DataType]| as_strings(given).filter(|types| types.len() >= 2);
        Udf::computed(name, "JSON text and a path", coerce, returns, kernel)
    };
    vec![
        with_path(
            "json_value",
            |_, all| Ok(Clauses::parse(Function::Value, all)?.returning),
            value,
        ),
        with_path(
            "json_query",
            |_, all| Ok(Clauses::parse(Function::Query, all)?.returning),
            query,
        ),
        with_path(
            "json_exists",
            |_, all| Ok(Clauses::parse(Function::Exists, all)?.returning),
            exists,
        ),
        Udf::fixed("is_json", &[&[Utf8, Utf8]], Boolean, is_json),
    ]
}

/// Flink reads the first value, and ignores what follows it.
fn parse(text: &str) -> Option<JsonValue<'_>> {
    let mut reader = Jiter::new(text.as_bytes());
    let value = reader.next_value().ok()?;
    let is_closed = !is_scalar(&value) || matches!(value, JsonValue::Str(_));
    let next = text.as_bytes().get(reader.current_index());
    (is_closed || next.is_none_or(u8::is_ascii_whitespace)).then_some(value)
}

/// The JSON at a path in JSON text. A third argument tells whether a miss is NULL, or an error.
pub(crate) fn json_at(args: &Args) -> Result<ArrayRef> {
    let (text, spelled, is_lax) = (args.text(0)?, args.literal(1)?, args.literal(2)? == "lax");
    let path = Path::parse(spelled)?;
    texts(args, |row, out| match parse(text(row)?).map(|root| path.find(&root)).transpose() {
        Ok(None | Some(None)) if is_lax => None,
        Ok(None) => out.check(exec_err!("the text is not JSON")),
        Ok(Some(None)) => out.check(exec_err!("there is no value at '{spelled}'")),
        Ok(Some(Some(found))) => {
            push_json(out, &found);
            Some(())
        }
        Err(error) => out.check(Err(error)),
    })
}

fn is_scalar(value: &JsonValue) -> bool {
    !matches!(value, JsonValue::Array(_) | JsonValue::Object(_))
}

fn is_json(args: &Args) -> Result<ArrayRef> {
    let (text, kind) = (args.text(0)?, args.text(1)?);
    args.map::<BooleanArray, _>(|row| {
        let kind = kind(row)?;
        Some(text(row).and_then(parse).is_some_and(|value| match kind {
            "OBJECT" => matches!(value, JsonValue::Object(_)),
            "ARRAY" => matches!(value, JsonValue::Array(_)),
            "SCALAR" => is_scalar(&value),
            _ => true,
        }))
    })
}

/// Why a row gives no value.
#[derive(Clone, Copy)]
enum Miss {
    Empty,
    Error(&'static str),
}

/// A row's value, or else what its clauses give in place of one.
type Outcome<'a> = std::result::Result<JsonValue<'a>, Fallback>;

/// Looks a row's path up, and passes the value through `check`, which is told whether the path is
/// lax. A row with a NULL argument gives NULL, whatever the clauses say.
fn lookup<'a>(
    args: &'a Args,
    function: Function,
    clauses: &'a Clauses,
    check: impl Fn(JsonValue<'a>, bool) -> std::result::Result<JsonValue<'a>, Miss> + 'a,
) -> Result<impl FnMut(usize) -> Result<Outcome<'a>> + 'a> {
    let (text, paths, mut latest) = (args.text(0)?, args.text(1)?, Latest::new());
    Ok(move |row| {
        let Some((text, spelled)) = text(row).zip(paths(row)) else {
            return Ok(Err(Fallback::Null));
        };
        let path = latest.get(spelled, Path::parse)?;
        let lax_or = |cause| if path.is_lax { Miss::Empty } else { Miss::Error(cause) };
        let found = match parse(text) {
            None => Err(lax_or("the text is not JSON")),
            Some(JsonValue::Null) => Err(Miss::Error("the whole text is null")),
            Some(root) => match path.find(&root)? {
                None | Some(JsonValue::Null) => Err(lax_or("there is no value")),
                Some(found) => check(found, path.is_lax),
            },
        };
        let failure = |cause, event| -> DataFusionError {
            let name = function.name();
            exec_datafusion_err!("{name} with ERROR ON {event} failed at '{spelled}': {cause}")
        };
        match (found, clauses.on_empty, clauses.on_error) {
            (Ok(found), ..) => Ok(Ok(found)),
            (Err(Miss::Empty), Fallback::Error, _) => Err(failure("there is no value", "EMPTY")),
            (Err(Miss::Error(cause)), _, Fallback::Error) => Err(failure(cause, "ERROR")),
            (Err(Miss::Empty), fallback, _) | (Err(Miss::Error(_)), _, fallback) => {
                Ok(Err(fallback))
            }
        }
    })
}

fn exists(args: &Args) -> Result<ArrayRef> {
    let clauses =
        Clauses { on_empty: Fallback::Truth(false), ..Clauses::of(Function::Exists, args)? };
    let mut lookup = lookup(args, Function::Exists, &clauses, |found, _| Ok(found))?;
    args.try_map::<BooleanArray, _>(|row| {
        Ok(match lookup(row)? {
            Ok(_) => Some(true),
            Err(Fallback::Truth(truth)) => Some(truth),
            Err(_) => None,
        })
    })
}

fn value(args: &Args) -> Result<ArrayRef> {
    let clauses = Clauses::of(Function::Value, args)?;
    let mut lookup =
        lookup(args, Function::Value, &clauses, |found, is_lax| match is_scalar(&found) {
            true => Ok(found),
            false if is_lax => Err(Miss::Empty),
            false => Err(Miss::Error("the value is an array or an object")),
        })?;
    let arguments = (0..args.count()).map(|index| args.text(index)).collect::<Result<Vec<_>>>()?;
    let spelled = texts(args, |row, out| match out.check(lookup(row))? {
        Ok(found) => {
            out.check(check_type(&found, &clauses.returning)).map(|()| push_plain(out, &found))
        }
        Err(Fallback::Default(index)) => arguments[index](row).map(|text| out.push(text)),
        Err(_) => None,
    })?;
    Ok(cast_with_options(
        &spelled,
        &clauses.returning,
        &CastOptions { safe: false, ..Default::default() },
    )?)
}

/// Flink converts nothing for `RETURNING`, and fails whatever `ON ERROR` says.
fn check_type(found: &JsonValue, returning: &DataType) -> Result<()> {
    use JsonValue::{BigInt, Bool, Float, Int, Str};
    let kind = match (found, returning) {
        (_, Utf8) | (Bool(_), Boolean) | (Int(_), Int32 | Int64) => return Ok(()),
        (Int(_) | BigInt(_) | Float(_), Float64) => return Ok(()),
        (Bool(_), _) => "a Boolean",
        (Str(_), _) => "a string",
        _ => "a number",
    };
    let name = sql_name(returning);
    exec_err!(
        "JSON_VALUE found {kind} that is no {name}. In place of RETURNING, use TRY_CAST(JSON_VALUE(…) AS {name})"
    )
}

fn query(args: &Args) -> Result<ArrayRef> {
    let clauses = Clauses::of(Function::Query, args)?;
    let (wrapper, gives_array) = (clauses.wrapper, clauses.returning.is_nested());
    let mut lookup =
        lookup(args, Function::Query, &clauses, move |found, is_lax| match (wrapper, &found) {
            (Wrapper::Without | Wrapper::Conditional, JsonValue::Array(_)) => Ok(found),
            (Wrapper::Without, JsonValue::Object(_)) if gives_array => {
                Err(Miss::Error("the value is no array"))
            }
            (Wrapper::Without, JsonValue::Object(_)) => Ok(found),
            (Wrapper::Without, _) if is_lax => Err(Miss::Empty),
            (Wrapper::Without, _) => Err(Miss::Error("the value is no array or object")),
            _ => Ok(JsonValue::Array(Arc::new(vec![found]))),
        })?;
    if !gives_array {
        return texts(args, |row, out| {
            match out.check(lookup(row))? {
                Ok(found) => push_json(out, &found),
                Err(Fallback::Json(text)) => out.push(text),
                Err(_) => return None,
            }
            Some(())
        });
    }
    let mut out = Texts::new();
    let runs = Runs::of(args, |row| {
        match lookup(row)? {
            Ok(JsonValue::Array(elements)) => {
                for element in elements.iter() {
                    push_plain(&mut out, element);
                    out.end(!matches!(element, JsonValue::Null))?;
                }
            }
            Err(Fallback::Json(_)) => {}
            _ => return Ok(None),
        }
        Ok(Some(out.count()))
    })?;
    runs.list(out.finish()?)
}

/// As JSON, but a string without its quotes.
fn push_plain(out: &mut Texts, value: &JsonValue) {
    match value {
        JsonValue::Str(text) => out.push(text),
        _ => push_json(out, value),
    }
}

/// The parser limits how deep a value is.
fn push_json(out: &mut Texts, value: &JsonValue) {
    match value {
        JsonValue::Null => out.push("null"),
        JsonValue::Bool(truth) => out.display(truth),
        JsonValue::Int(number) => out.display(number),
        JsonValue::BigInt(number) => out.display(number),
        JsonValue::Float(number) => push_float(out, *number),
        JsonValue::Str(text) => push_quoted(out, text),
        JsonValue::Array(elements) => separated(out, "[]", elements.iter(), push_json),
        JsonValue::Object(_) => separated(out, "{}", members(value), |out, (key, value)| {
            push_quoted(out, key);
            out.push(":");
            push_json(out, value);
        }),
    }
}
