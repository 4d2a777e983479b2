//! Searching, cutting and padding strings.

use arrow::array::{ArrayRef, Int32Array};
use arrow::datatypes::DataType::{self, Int32, Int64, Utf8};
use arrow::datatypes::Int64Type;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::lists::Runs;
use super::texts::{Texts, as_strings, strings, texts};
use crate::args::Args;
use crate::udf::Udf;

/// The most characters that `LPAD` and `RPAD` make.
const LONGEST_PAD: i64 = 1 << 24;

pub(super) fn functions() -> Vec<Udf> {
    let text = |name, overloads, kernel| Udf::fixed(name, overloads, Utf8, kernel);
    vec![
        Udf::computed(
            "flink_concat",
            "one or more strings",
            |given| as_strings(given).filter(|types| !types.is_empty()),
            |_, _| Ok(Utf8),
            concat,
        ),
        text("flink_substring", &[&[Utf8, Int64], &[Utf8, Int64, Int64]], substring),
        text("flink_overlay", &[&[Utf8, Utf8, Int64], &[Utf8, Utf8, Int64, Int64]], overlay),
        text("flink_replace", &[&[Utf8, Utf8, Utf8]], replace),
        text("flink_initcap", &[&[Utf8]], initcap),
        text("flink_lpad", &[&[Utf8, Int64, Utf8]], |args| pad(args, true)),
        text("flink_rpad", &[&[Utf8, Int64, Utf8]], |args| pad(args, false)),
        text("flink_left", &[&[Utf8, Int64]], |args| {
            let (text, count) = (args.text(0)?, args.number::<Int64Type>(1)?);
            strings(args, |row| Some(split_after(text(row)?, count(row)?).0))
        }),
        text("flink_right", &[&[Utf8, Int64]], |args| {
            let (text, count) = (args.text(0)?, args.number::<Int64Type>(1)?);
            strings(args, |row| {
                let text = text(row)?;
                Some(split_after(text, length(text) - count(row)?.max(0)).1)
            })
        }),
        text("flink_chr", &[&[Int64]], |args| {
            let code = args.number::<Int64Type>(0)?;
            texts(args, |row, out| {
                let code = code(row)?;
                if code >= 0 {
                    out.push_char(char::from(code as u8));
                }
                Some(())
            })
        }),
        // Flink gives the first byte, as one of Java's signed bytes.
        Udf::fixed("flink_ascii", &[&[Utf8]], Int32, |args| {
            let text = args.text(0)?;
            args.map::<Int32Array, _>(|row| {
                Some(i32::from(text(row)?.bytes().next().unwrap_or(0) as i8))
            })
        }),
        Udf::fixed("locate", &[&[Utf8, Utf8], &[Utf8, Utf8, Int64]], Int32, |args| {
            let (sought, text, from) = (args.text(0)?, args.text(1)?, integer_or(args, 2, 1)?);
            args.map::<Int32Array, _>(|row| {
                Some(locate(text(row)?, sought(row)?, from(row)?) as i32)
            })
        }),
        Udf::fixed(
            "flink_instr",
            &[&[Utf8, Utf8, Int64], &[Utf8, Utf8, Int64, Int64]],
            Int32,
            instr,
        ),
        text("split_index", &[&[Utf8, Utf8, Int64], &[Utf8, Int64, Int64]], split_index),
        Udf::fixed("split", &[&[Utf8, Utf8]], DataType::new_list(Utf8, true), split),
    ]
}

/// An integer argument that may be left out.
pub(crate) fn integer_or(
    args: &Args,
    index: usize,
    default: i64,
) -> Result<impl Fn(usize) -> Option<i64> + '_> {
    let given = (index < args.count()).then(|| args.number::<Int64Type>(index)).transpose()?;
    Ok(move |row| given.as_ref().map_or(Some(default), |given| given(row)))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The first `count` characters, and the rest.
fn split_after(text: &str, count: i64) -> (&str, &str) {
    let end = text.char_indices().nth(count.max(0) as usize);
    text.split_at(end.map_or(text.len(), |(at, _)| at))
}

/// Flink pads and overlays in Java's UTF-16 units, and prints half of a pair as `?`.
fn push_units(out: &mut Texts, units: impl Iterator<Item = u16>) {
    char::decode_utf16(units).for_each(|letter| out.push_char(letter.unwrap_or('?')));
}

fn concat(args: &Args) -> Result<ArrayRef> {
    let parts = (0..args.count()).map(|index| args.text(index)).collect::<Result<Vec<_>>>()?;
    texts(args, |row, out| parts.iter().try_for_each(|part| part(row).map(|it| out.push(it))))
}

fn substring(args: &Args) -> Result<ArrayRef> {
    let (text, start) = (args.text(0)?, args.number::<Int64Type>(1)?);
    let count = integer_or(args, 2, i64::MAX)?;
    strings(args, |row| {
        let (text, count) = (text(row)?, count(row).filter(|count| *count >= 0)?);
        let skipped = match start(row)? {
            start @ ..0 => length(text) + start,
            start => (start - 1).max(0),
        };
        Some(if skipped < 0 { "" } else { split_after(split_after(text, skipped).1, count).0 })
    })
}

fn overlay(args: &Args) -> Result<ArrayRef> {
    let (text, placed, start) = (args.text(0)?, args.text(1)?, args.number::<Int64Type>(2)?);
    let count = integer_or(args, 3, 0)?;
    texts(args, |row, out| {
        let (text, placed, start) = (text(row)?, placed(row)?.encode_utf16(), start(row)?);
        let count = if args.count() > 3 { count(row)? } else { placed.clone().count() as i64 };
        let units = text.encode_utf16();
        if (1..=units.clone().count() as i64).contains(&start) {
            let kept = start as usize - 1;
            // Flink drops the rest of the string when it replaces nothing.
            let resumed = if count > 0 { kept.saturating_add(count as usize) } else { usize::MAX };
            push_units(out, units.clone().take(kept).chain(placed).chain(units.skip(resumed)));
        } else {
            out.push(text);
        }
        Some(())
    })
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (text, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    texts(args, |row, out| {
        let (mut pieces, new) = (text(row)?.split(old(row)?), new(row)?);
        out.push(pieces.next()?);
        pieces.flat_map(|piece| [new, piece]).for_each(|piece| out.push(piece));
        Some(())
    })
}

fn initcap(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0)?;
    texts(args, |row, out| {
        let mut is_in_word = false;
        for letter in text(row)?.chars() {
            out.push_char(match is_in_word {
                true => letter.to_ascii_lowercase(),
                false => letter.to_ascii_uppercase(),
            });
            is_in_word = letter.is_ascii_alphanumeric();
        }
        Some(())
    })
}

fn pad(args: &Args, is_left: bool) -> Result<ArrayRef> {
    let (text, wanted, filler) = (args.text(0)?, args.number::<Int64Type>(1)?, args.text(2)?);
    texts(args, |row, out| {
        let (text, filler) = (text(row)?, filler(row).filter(|it| !it.is_empty())?);
        let wanted = match wanted(row)? {
            ..0 => return None,
            wanted @ 0..=LONGEST_PAD => wanted as usize,
            wanted => out.check(exec_err!(
                "LPAD and RPAD make at most {LONGEST_PAD} characters, not {wanted}"
            ))?,
        };
        let kept = text.encode_utf16().take(wanted);
        let added = filler.encode_utf16().cycle().take(wanted - kept.clone().count());
        match is_left {
            true => push_units(out, added.chain(kept)),
            false => push_units(out, kept.chain(added)),
        }
        Some(())
    })
}

/// The position of `sought` at or after the position `from`, or 0.
fn locate(text: &str, sought: &str, from: i64) -> i64 {
    let skipped = if sought.is_empty() { 0 } else { from.max(1) - 1 };
    let rest = split_after(text, skipped).1;
    rest.find(sought).map_or(0, |at| skipped + length(&rest[..at]) + 1)
}

/// [`locate`] for the `nth` match. Matches may overlap.
fn locate_nth(text: &str, sought: &str, from: i64, nth: i64) -> i64 {
    if sought.is_empty() {
        return 1;
    }
    let starts = text.char_indices().zip(1..).skip(from as usize - 1);
    let mut found = starts.filter(|((at, _), _)| text[*at..].starts_with(sought));
    found.nth(nth as usize - 1).map_or(0, |(_, position)| position)
}

fn instr(args: &Args) -> Result<ArrayRef> {
    let (text, sought) = (args.text(0)?, args.text(1)?);
    let (from, nth) = (args.number::<Int64Type>(2)?, integer_or(args, 3, 1)?);
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    let position = |row| {
        let (text, sought) = (text(row)?, sought(row)?);
        Some(match (from(row)?, nth(row)?) {
            (_, nth @ ..1) => Err(exec_datafusion_err!("INSTR counts matches from 1, not {nth}")),
            (0, _) => Ok(0),
            (from @ 1.., nth) => Ok(locate_nth(text, sought, from, nth) as i32),
            (from, nth) => {
                match locate_nth(&reversed(text), &reversed(sought), from.saturating_neg(), nth) {
                    0 => Ok(0),
                    back => Ok((length(text) + 2 - back - length(sought)) as i32),
                }
            }
        })
    };
    args.try_map::<Int32Array, _>(|row| position(row).transpose())
}

fn split_index(args: &Args) -> Result<ArrayRef> {
    let (text, index) = (args.text(0)?, args.number::<Int64Type>(2)?);
    let read = |row| Some((text(row).filter(|it| !it.is_empty())?, index(row)?.try_into().ok()?));
    if let Ok(code) = args.number::<Int64Type>(1) {
        return strings(args, |row| {
            let ((text, index), code) = (read(row)?, u8::try_from(code(row)?).ok()?);
            text.split(char::from(code)).nth(index).filter(|_| code > 0)
        });
    }
    let separator = args.text(1)?;
    strings(args, |row| match (read(row)?, separator(row)?) {
        ((text, index), "") => text.split(char::is_whitespace).nth(index),
        ((text, index), separator) => text.split(separator).nth(index),
    })
}

fn split(args: &Args) -> Result<ArrayRef> {
    let (text, separator, mut pieces) = (args.text(0)?, args.text(1)?, Texts::new());
    let runs = Runs::of(args, |row| {
        let Some((text, separator)) = text(row).zip(separator(row)) else { return Ok(None) };
        // An empty separator also matches at both ends, where Flink sees no piece.
        let is_piece =
            |piece: &&str| !piece.is_empty() || !text.is_empty() && !separator.is_empty();
        text.split(separator).filter(is_piece).try_for_each(|piece| pieces.append(Some(piece)))?;
        Ok(Some(pieces.count()))
    })?;
    runs.list(pieces.finish()?)
}
