//! Functions of text. They count characters, where Java counts the halves of an emoji.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, StringArray};
use arrow::datatypes::DataType::{self, Binary, Int32, Int64, Null, Utf8};
use arrow::datatypes::Int64Type;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::spelling::java_texts;
use crate::args::Args;
use crate::textual::{Texts, integer_or, strings, texts};
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    let any = |name, kernel| {
        let coerce = |given: &[DataType]| (!given.is_empty()).then(|| given.to_vec());
        Udf::computed(name, "one value or more", coerce, |_, _| Ok(Utf8), kernel)
    };
    let padded = |name| Udf::fixed(name, &[&[Utf8, Int64], &[Utf8, Int64, Utf8]], Utf8, pad);
    let trimmed = |name| Udf::fixed(name, &[&[Utf8], &[Utf8, Utf8]], Utf8, trim);
    let searching = |name| Udf::fixed(name, &[&[Utf8, Utf8], &[Utf8, Utf8, Int64]], Int32, locate);
    vec![
        any("seatunnel_concat", concat),
        any("seatunnel_concat_ws", concat),
        padded("seatunnel_lpad"),
        padded("seatunnel_rpad"),
        trimmed("seatunnel_ltrim"),
        trimmed("seatunnel_rtrim"),
        trimmed("seatunnel_trim"),
        searching("seatunnel_locate"),
        searching("seatunnel_instr"),
        Udf::fixed("seatunnel_hextoraw", &[&[Utf8]], Utf8, hextoraw),
        Udf::fixed("seatunnel_rawtohex", &[&[Binary], &[Null]], Utf8, rawtohex),
        Udf::fixed("seatunnel_insert", &[&[Utf8, Int64, Int64, Utf8]], Utf8, insert),
        Udf::fixed("seatunnel_replace", &[&[Utf8, Utf8], &[Utf8, Utf8, Utf8]], Utf8, replace),
        Udf::fixed(
            "seatunnel_substring",
            &[&[Utf8, Int64], &[Utf8, Int64, Int64]],
            Utf8,
            substring,
        ),
        Udf::fixed("seatunnel_translate", &[&[Utf8, Utf8, Utf8]], Utf8, translate),
        Udf::fixed("seatunnel_soundex", &[&[Utf8]], Utf8, |args| {
            let text = args.text(0)?;
            strings(args, |row| text(row).map(soundex))
        }),
        Udf::fixed("seatunnel_space", &[&[Int64]], Utf8, |args| {
            let count = args.number::<Int64Type>(0)?;
            texts(args, |row, out| repeat(out, ' ', count(row)?))
        }),
        Udf::fixed("seatunnel_murmur64", &[&[Utf8]], Int64, |args| {
            let text = args.text(0)?;
            args.map::<Int64Array, _>(|row| {
                Some(murmur3::murmur3_x64_128(&mut text(row)?.as_bytes(), 0).ok()? as i64)
            })
        }),
    ]
}

/// An argument of text that may be left out, and is then NULL.
pub(super) fn text_or_null<'a>(
    args: &'a Args,
    index: usize,
) -> Result<impl Fn(usize) -> Option<&'a str> + 'a> {
    let given = (index < args.count()).then(|| args.text(index)).transpose()?;
    Ok(move |row| given.as_ref()?(row))
}

/// Where the character at `index` begins, or the text ends.
pub(super) fn offset(text: &str, index: i64) -> usize {
    text.char_indices().nth(index.try_into().unwrap_or(0)).map_or(text.len(), |(at, _)| at)
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

fn repeat(out: &mut Texts, letter: char, count: i64) -> Option<()> {
    if count > i32::MAX.into() {
        return out.check(exec_err!("a text of {count} characters is too long"));
    }
    (0..count).for_each(|_| out.push_char(letter));
    Some(())
}

/// Each value as text, and a list as its elements between separators.
fn parts(array: &ArrayRef, separators: &StringArray) -> Result<StringArray> {
    let Some(lists) = array.as_list_opt::<i32>() else { return java_texts(array) };
    let join = |(list, separator): (Option<ArrayRef>, Option<&str>)| {
        let elements = list.map(|list| java_texts(&list)).transpose()?;
        Ok(elements
            .map(|it| it.iter().flatten().collect::<Vec<_>>().join(separator.unwrap_or_default())))
    };
    Ok(lists.iter().zip(separators).map(join).collect::<Result<Vec<_>>>()?.into())
}

fn concat(args: &Args) -> Result<ArrayRef> {
    let first = usize::from(args.name().ends_with("_ws"));
    let separators =
        if first == 1 { java_texts(&args.array(0)?)? } else { StringArray::new_null(args.rows()) };
    let columns = (first..args.count()).map(|index| parts(&args.array(index)?, &separators));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    texts(args, |row, out| {
        for (index, column) in columns.iter().filter(|column| column.is_valid(row)).enumerate() {
            if index > 0 && separators.is_valid(row) {
                out.push(separators.value(row));
            }
            out.push(column.value(row));
        }
        Some(())
    })
}

/// Of the characters to pad or trim with, only the first counts.
fn filler(given: Option<&str>) -> char {
    given.and_then(|text| text.chars().next()).unwrap_or(' ')
}

fn pad(args: &Args) -> Result<ArrayRef> {
    let (text, wanted, with) =
        (args.text(0)?, args.number::<Int64Type>(1)?, text_or_null(args, 2)?);
    let is_left = args.name().ends_with("lpad");
    texts(args, |row, out| {
        let (text, wanted) = (text(row)?, wanted(row)?.max(0));
        let kept = &text[..offset(text, wanted)];
        out.push(if is_left { "" } else { kept });
        repeat(out, filler(with(row)), wanted - length(kept))?;
        out.push(if is_left { kept } else { "" });
        Some(())
    })
}

fn trim(args: &Args) -> Result<ArrayRef> {
    let (text, with) = (args.text(0)?, text_or_null(args, 1)?);
    strings(args, |row| {
        let (text, letter) = (text(row)?, filler(with(row)));
        Some(match args.name() {
            "seatunnel_ltrim" => text.trim_start_matches(letter),
            "seatunnel_rtrim" => text.trim_end_matches(letter),
            _ => text.trim_matches(letter),
        })
    })
}

/// A start below zero searches backwards, from that far before the end.
fn locate(args: &Args) -> Result<ArrayRef> {
    let first = usize::from(args.name().ends_with("instr"));
    let (sought, text, start) = (args.text(first)?, args.text(1 - first)?, integer_or(args, 2, 1)?);
    args.map::<Int32Array, _>(|row| {
        let Some(text) = text(row) else { return Some(0) };
        let (sought, start) = (sought(row)?, start(row)?);
        let mut places = text.char_indices().map(|(at, _)| at).chain([text.len()]).zip(1..);
        let begins = |at: usize| text[at..].starts_with(sought);
        let found = match start {
            0.. => places.find(|(at, place)| *place >= start.min(length(text) + 1) && begins(*at)),
            _ => places
                .take((length(text) + 1).saturating_add(start).max(0) as usize)
                .filter(|(at, _)| begins(*at))
                .last(),
        };
        Some(found.map_or(0, |(_, place)| place as i32))
    })
}

fn hextoraw(args: &Args) -> Result<ArrayRef> {
    let text = args.text(0)?;
    texts(args, |row, out| {
        let text = text(row)?;
        let bytes = hex::decode(text).ok().filter(|bytes| bytes.len() % 2 == 0);
        let bytes = out.check(bytes.ok_or_else(|| {
            exec_datafusion_err!(
                "HEXTORAW takes four hexadecimal digits for each character, not '{text:.100}'"
            )
        }))?;
        let units: Vec<_> =
            bytes.chunks(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]])).collect();
        out.push(&String::from_utf16_lossy(&units));
        Some(())
    })
}

fn rawtohex(args: &Args) -> Result<ArrayRef> {
    if *args.data_type(0)? == Binary {
        let bytes = args.bytes(0)?;
        return strings(args, |row| bytes(row).map(hex::encode));
    }
    let digits =
        |text: &str| text.encode_utf16().map(|unit| format!("{unit:04x}")).collect::<String>();
    Ok(Arc::new(
        java_texts(&args.array(0)?)?.iter().map(|text| text.map(digits)).collect::<StringArray>(),
    ))
}

fn insert(args: &Args) -> Result<ArrayRef> {
    let (text, added) = (args.text(0)?, args.text(3)?);
    let (start, count) = (args.number::<Int64Type>(1)?, args.number::<Int64Type>(2)?);
    strings(args, |row| {
        let (start, count) = (start(row)?.saturating_sub(1), count(row)?);
        Some(match (text(row), added(row)) {
            (Some(text), Some(added))
                if (0..=length(text)).contains(&start) && count > 0 && !added.is_empty() =>
            {
                [
                    &text[..offset(text, start)],
                    added,
                    &text[offset(text, start.saturating_add(count))..],
                ]
                .concat()
            }
            (text, added) => text.or(added)?.to_owned(),
        })
    })
}

fn replace(args: &Args) -> Result<ArrayRef> {
    let (text, old, new) = (args.text(0)?, args.text(1)?, text_or_null(args, 2)?);
    strings(args, |row| {
        let (text, old) = (text(row)?, old(row)?);
        Some(if old.is_empty() {
            text.to_owned()
        } else {
            text.replace(old, new(row).unwrap_or_default())
        })
    })
}

/// An empty result is NULL.
fn substring(args: &Args) -> Result<ArrayRef> {
    let (text, start, count) =
        (args.text(0)?, args.number::<Int64Type>(1)?, integer_or(args, 2, i32::MAX.into())?);
    strings(args, |row| {
        let (text, start) = (text(row)?, start(row)?);
        let first = if start < 0 { length(text) + start } else { (start - 1).max(0) };
        let end = first.saturating_add(count(row).unwrap_or(i32::MAX.into()));
        text.get(offset(text, first)..offset(text, end)).filter(|found| !found.is_empty())
    })
}

/// A character without a replacement stays.
fn translate(args: &Args) -> Result<ArrayRef> {
    let (text, old, new) = (args.text(0)?, args.text(1)?, args.text(2)?);
    strings(args, |row| {
        let (old, new) = (old(row)?, new(row).unwrap_or_default());
        let swap = |letter| {
            old.chars().zip(new.chars()).find(|pair| pair.0 == letter).map_or(letter, |pair| pair.1)
        };
        Some(text(row)?.chars().map(swap).collect::<String>())
    })
}

fn soundex(text: &str) -> String {
    const SOUNDS: [&str; 6] = ["BFPV", "CGJKQSXZ", "DT", "L", "MN", "R"];
    let (mut code, mut last) = (String::new(), None);
    for letter in text.chars().filter(char::is_ascii_alphabetic).map(|it| it.to_ascii_uppercase()) {
        let sound =
            SOUNDS.iter().zip('1'..).find(|(letters, _)| letters.contains(letter)).map(|it| it.1);
        if code.is_empty() {
            code.push(letter);
        } else if "HW".contains(letter) {
            continue;
        } else if sound != last {
            code.extend(sound);
        }
        last = sound;
    }
    format!("{code:0<4.4}")
}
