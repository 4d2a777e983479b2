//! Functions that take a regular expression of Java's, or a JSON path.

use std::rc::Rc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType::{Boolean, Int64, Utf8};
use arrow::datatypes::Int64Type;
use datafusion::common::exec_err;
use datafusion::error::Result;

use super::strings::{offset, text_or_null};
use crate::args::Args;
use crate::textual::{Pattern, Runs, Texts, integer_or, json_at, list_type, texts};
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    let found = [Utf8, Utf8, Int64, Int64, Utf8, Int64];
    let found: Vec<_> = (2..=found.len()).map(|count| &found[..count]).collect();
    vec![
        Udf::fixed(
            "seatunnel_regexp_replace",
            &[&[Utf8, Utf8, Utf8], &[Utf8, Utf8, Utf8, Utf8]],
            Utf8,
            replace,
        ),
        Udf::fixed("seatunnel_replace_first", &[&[Utf8, Utf8, Utf8]], Utf8, replace),
        Udf::fixed("seatunnel_regexp_like", &[&[Utf8, Utf8], &[Utf8, Utf8, Utf8]], Boolean, like),
        Udf::fixed("seatunnel_regexp_substr", &found, Utf8, substring),
        Udf::fixed("seatunnel_split", &[&[Utf8, Utf8]], list_type(Utf8), split),
        Udf::fixed("seatunnel_split_part", &[&[Utf8, Utf8, Int64, Int64]], Utf8, split_part),
        Udf::fixed("seatunnel_json_path", &[&[Utf8, Utf8, Utf8]], Utf8, json_at),
    ]
}

fn compile(pattern: &str, flags: Option<&str>) -> Result<Rc<Pattern>> {
    let mut inline = String::new();
    for flag in flags.unwrap_or_default().chars() {
        match flag {
            'i' => inline.push_str("(?iu)"),
            'c' => inline.push_str("(?-i)"),
            'n' => inline.push_str("(?s)"),
            'm' => inline.push_str("(?m)"),
            _ => {
                return exec_err!(
                    "'{flag}' is not a flag of a regular expression: use i, c, n or m"
                );
            }
        }
    }
    if inline.is_empty() {
        Pattern::compiled(pattern)
    } else {
        Pattern::compiled(&(inline + pattern))
    }
}

fn like(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, flags) = (args.text(0)?, args.text(1)?, text_or_null(args, 2)?);
    args.try_map::<BooleanArray, _>(|row| {
        text(row)
            .zip(pattern(row))
            .map(|(text, pattern)| Ok(compile(pattern, flags(row))?.is_match(text)))
            .transpose()
    })
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, new, flags) =
        (args.text(0)?, args.text(1)?, args.text(2)?, text_or_null(args, 3)?);
    let most = if args.name().ends_with("first") { 1 } else { usize::MAX };
    texts(args, |row, out| {
        let (text, new, mut start) = (text(row)?, new(row)?, 0);
        let pattern = out.check(compile(pattern(row)?, flags(row)))?;
        for found in pattern.matches(text).take(most) {
            out.push(&text[start..found.start]);
            let expanded = expand(out, new, pattern.groups(), |group| {
                pattern.group_at(text, found.start, group)
            });
            out.check(expanded)?;
            start = found.end;
        }
        out.push(&text[start..]);
        Some(())
    })
}

/// Writes a replacement, in which `$1` is a group and a backslash quotes.
fn expand<'a>(
    out: &mut Texts,
    replacement: &str,
    groups: usize,
    group: impl Fn(usize) -> Option<&'a str>,
) -> Result<()> {
    let mut letters = replacement.chars().peekable();
    while let Some(letter) = letters.next() {
        if letter != '$' {
            out.push_char(if letter == '\\' { letters.next().unwrap_or(letter) } else { letter });
            continue;
        }
        let mut number = None;
        while let Some(longer) = letters
            .peek()
            .and_then(|digit| digit.to_digit(10))
            .map(|digit| number.unwrap_or(0) * 10 + digit as usize)
            .filter(|it| *it < groups)
        {
            number = Some(longer);
            letters.next();
        }
        let Some(number) = number else {
            return exec_err!(
                "in the replacement '{replacement}', $ must come before the number of a group, or after a backslash"
            );
        };
        out.push(group(number).unwrap_or_default());
    }
    Ok(())
}

/// Takes text, a pattern, a start, which match, flags and a group.
fn substring(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, flags) = (args.text(0)?, args.text(1)?, text_or_null(args, 4)?);
    let (start, which, group) =
        (integer_or(args, 2, 1)?, integer_or(args, 3, 1)?, integer_or(args, 5, 0)?);
    texts(args, |row, out| {
        let (text, group) = (text(row)?, group(row).unwrap_or(0));
        let pattern = out.check(compile(pattern(row)?, flags(row)))?;
        let Some(group) = usize::try_from(group).ok().filter(|group| *group < pattern.groups())
        else {
            return out.check(exec_err!("the regular expression has no group {group}"));
        };
        let from = offset(text, start(row).unwrap_or(1).saturating_sub(1));
        let skipped = which(row).unwrap_or(1).saturating_sub(1).try_into().unwrap_or(0);
        let found = pattern.matches_from(text, from).nth(skipped)?;
        pattern.group_at(text, found.start, group).map(|found| out.push(found))
    })
}

/// An empty text gives NULL, and empty pieces at the end are dropped.
fn split(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, mut pieces) = (args.text(0)?, args.text(1)?, Texts::new());
    let runs = Runs::of(args, |row| {
        let Some((text, pattern)) = text(row).filter(|text| !text.is_empty()).zip(pattern(row))
        else {
            return Ok(None);
        };
        let mut own: Vec<_> = Pattern::compiled(pattern)?.split(text, usize::MAX).collect();
        while own.pop_if(|last| last.is_empty()).is_some() {}
        own.into_iter().try_for_each(|piece| pieces.append(Some(piece)))?;
        Ok(Some(pieces.count()))
    })?;
    runs.list(pieces.finish()?)
}

/// Takes text, a pattern, how often to cut, and which piece from 0.
fn split_part(args: &Args) -> Result<ArrayRef> {
    let (text, pattern) = (args.text(0)?, args.text(1)?);
    let (cuts, which) = (args.number::<Int64Type>(2)?, args.number::<Int64Type>(3)?);
    texts(args, |row, out| {
        let pattern = out.check(Pattern::compiled(pattern(row)?))?;
        pattern
            .split(text(row)?, cuts(row)? as usize)
            .nth(which(row)? as usize)
            .map(|piece| out.push(piece))
    })
}
