//! The functions that take a pattern: a regular expression, or one of `LIKE` or `SIMILAR TO`.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType::{Boolean, Int64, Utf8};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::java_regex::Pattern;
use super::lists::{Runs, keep_last, map_type};
use super::strings::integer_or;
use super::texts::{Texts, texts};
use crate::args::{Args, Latest};
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    vec![
        Udf::fixed("regexp", &[&[Utf8, Utf8]], Boolean, regexp),
        Udf::fixed("regexp_extract", &[&[Utf8, Utf8], &[Utf8, Utf8, Int64]], Utf8, extract),
        Udf::fixed("flink_regexp_replace", &[&[Utf8, Utf8, Utf8]], Utf8, replace),
        Udf::fixed("str_to_map", &[&[Utf8], &[Utf8, Utf8, Utf8]], map_type(Utf8, Utf8), str_to_map),
        Udf::fixed("flink_similar_to", &[&[Utf8, Utf8], &[Utf8, Utf8, Utf8]], Boolean, similar_to),
        Udf::fixed("like_pattern", &[&[Utf8], &[Utf8, Utf8]], Utf8, |args| {
            let (pattern, escape) = (args.text(0)?, escape_of(args, 1));
            texts(args, |row, out| {
                out.check(like_pattern(pattern(row)?, escape)).map(|pattern| out.push(&pattern))
            })
        }),
    ]
}

/// The character of an `ESCAPE` clause, which is always a literal.
fn escape_of(args: &Args, index: usize) -> Option<char> {
    args.constant(index)?.try_as_str()??.chars().next()
}

fn regexp(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, mut latest) = (args.text(0)?, args.text(1)?, Latest::new());
    args.try_map::<BooleanArray, _>(|row| match text(row).zip(pattern(row)) {
        None => Ok(None),
        Some((_, "")) => Ok(Some(false)),
        Some((text, pattern)) => Ok(Some(latest.get(pattern, Pattern::compiled)?.is_match(text))),
    })
}

fn extract(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, mut latest) = (args.text(0)?, args.text(1)?, Latest::new());
    let group = integer_or(args, 2, 0)?;
    texts(args, |row, out| {
        let (text, group) = (text(row)?, group(row)?.try_into().ok()?);
        let pattern = out.check(latest.get(pattern(row)?, Pattern::compiled))?;
        pattern.group_at(text, 0, group).map(|found| out.push(found))
    })
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    let mut latest = Latest::new();
    texts(args, |row, out| {
        let (text, new, mut start) = (text(row)?, new(row)?, 0);
        for found in out.check(latest.get(pattern(row)?, Pattern::compiled))?.matches(text) {
            out.push(&text[start..found.start]);
            out.push(new);
            start = found.end;
        }
        out.push(&text[start..]);
        Some(())
    })
}

fn str_to_map(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0)?;
    let given = if args.count() > 1 { Some((args.text(1)?, args.text(2)?)) } else { None };
    let read = |row| match &given {
        Some((between, within)) => Some((text(row)?, between(row)?, within(row)?)),
        None => Some((text(row)?, ",", "=")),
    };
    let (mut keys, mut values) = (Texts::new(), Texts::new());
    let (mut outer, mut inner) = (Latest::new(), Latest::new());
    let runs = Runs::of(args, |row| {
        let Some((text, between, within)) = read(row) else { return Ok(None) };
        let within = inner.get(within, Pattern::compiled)?;
        let mut pairs: Vec<_> =
            outer.get(between, Pattern::compiled)?.split(text, usize::MAX).collect();
        while pairs.pop_if(|last| last.is_empty()).is_some() {}
        let entries = pairs.into_iter().map(|pair| {
            let mut parts = within.split(pair, 1);
            (parts.next().unwrap_or_default(), parts.next())
        });
        for (key, value) in keep_last(entries) {
            keys.append(Some(key))?;
            values.append(value)?;
        }
        Ok(Some(keys.count()))
    })?;
    runs.map(keys.finish()?, values.finish()?)
}

/// The character after `escape`, which must be one of `special` or `escape` again.
fn escaped(next: Option<char>, escape: char, special: &str, pattern: &str) -> Result<char> {
    next.filter(|next| *next == escape || special.contains(*next)).ok_or_else(|| {
        exec_datafusion_err!(
            "in the pattern '{pattern}', the escape character must come before one of \
             {special}{escape}"
        )
    })
}

/// Respells a pattern of `LIKE` for DataFusion, whose escape character is always the backslash.
pub(super) fn like_pattern(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut out, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        let is_escape = Some(letter) == escape;
        let letter =
            if is_escape { escaped(letters.next(), letter, "%_", pattern)? } else { letter };
        if letter == '\\' || is_escape && "%_".contains(letter) {
            out.push('\\');
        }
        out.push(letter);
    }
    Ok(out)
}

/// The classes that `SIMILAR TO` has, in upper or lower case, with their members.
const CLASSES: [(&str, &str); 7] = [
    ("[:ALPHA:]", r"\p{Alpha}"),
    ("[:UPPER:]", r"\p{Upper}"),
    ("[:LOWER:]", r"\p{Lower}"),
    ("[:DIGIT:]", r"\d"),
    ("[:SPACE:]", " "),
    ("[:WHITESPACE:]", r"\s"),
    ("[:ALNUM:]", r"\p{Alnum}"),
];

/// A pattern of `SIMILAR TO` as Java's regular expression. Flink lets `.` and `^` keep their meaning.
fn similar_regex(pattern: &str, escape: Option<char>) -> Result<String> {
    let (mut out, mut letters, mut is_in_class) = (String::from(r"\A(?:"), pattern.chars(), false);
    loop {
        let rest = letters.as_str();
        let is_next =
            |name: &str| rest.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name));
        if let Some((name, members)) = CLASSES.iter().find(|(name, _)| is_in_class && is_next(name))
        {
            out.push_str(members);
            letters = rest[name.len()..].chars();
            continue;
        }
        match letters.next() {
            None => return Ok(out + r")\z"),
            Some(letter) if Some(letter) == escape => {
                let letter = escaped(letters.next(), letter, "[]()|^-+*_%?{}", pattern)?;
                out.push_str(&regex::escape(&letter.to_string()));
            }
            Some(letter @ ('%' | '_' | '[')) if is_in_class => {
                return exec_err!(
                    "in the pattern '{pattern}', '{letter}' in brackets needs an ESCAPE"
                );
            }
            Some('%') => out.push_str("(?s:.*)"),
            Some('_') => out.push('.'),
            Some(letter @ ('\\' | '$')) => out.extend(['\\', letter]),
            Some(letter) => {
                is_in_class = letter == '[' || is_in_class && letter != ']';
                out.push(letter);
            }
        }
    }
}

fn similar_to(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, mut latest) = (args.text(0)?, args.text(1)?, Latest::new());
    let escape = escape_of(args, 2);
    let compile = |pattern: &str| Pattern::compiled(&similar_regex(pattern, escape)?);
    args.try_map::<BooleanArray, _>(|row| {
        let Some((text, pattern)) = text(row).zip(pattern(row)) else { return Ok(None) };
        Ok(Some(latest.get(pattern, compile)?.is_match(text)))
    })
}
