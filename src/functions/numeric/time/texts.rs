//! The functions between times and text.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, Int64Array, StringBuilder};
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, NaiveDateTime, Offset, TimeZone};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;

use super::format::format;
use super::moments::{Times, as_time, build, session_zone, to_utc};
use super::parse::{parse, plain_date, plain_fields, plain_timestamp};
use super::pattern::{Pattern, Style};
use crate::args::{Args, Latest};
use crate::udf::{Udf, fit};

const PLAIN: &str = "yyyy-MM-dd HH:mm:ss";

/// The abbreviations that Java takes for a zone, beside those of the IANA database.
const SHORT_ZONES: [(&str, &str); 10] = [
    ("AET", "Australia/Sydney"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("ECT", "Europe/Paris"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("PST", "America/Los_Angeles"),
];

pub(super) fn functions() -> Vec<Udf> {
    use DataType::{Date32, Int64, Timestamp, Utf8};
    let texts: &[&[DataType]] = &[&[Utf8], &[Utf8, Utf8]];
    vec![
        Udf::computed(
            "flink_date_format",
            "a timestamp or a string, and a pattern",
            |given| match given {
                [time, pattern] => {
                    Some(vec![fit(time, &Utf8).or_else(|| as_time(time))?, fit(pattern, &Utf8)?])
                }
                _ => None,
            },
            |_, _| Ok(Utf8),
            date_format,
        ),
        Udf::fixed("flink_from_unixtime", &[&[Int64], &[Int64, Utf8]], Utf8, from_unixtime),
        Udf::fixed("flink_to_date", texts, Date32, to_date),
        Udf::fixed(
            "flink_to_timestamp",
            texts,
            Timestamp(TimeUnit::Millisecond, None),
            to_timestamp,
        ),
        Udf::fixed("unix_timestamp", texts, Int64, unix_timestamp),
        Udf::fixed("convert_tz", &[&[Utf8, Utf8, Utf8]], Utf8, convert_tz),
    ]
}

/// The pattern of each row: the second argument, or else the plain one.
fn patterns<'a>(args: &'a Args) -> Result<impl Fn(usize) -> Option<&'a str>> {
    let given = (args.count() == 2).then(|| args.text(1)).transpose()?;
    Ok(move |row| given.as_ref().map_or(Some(PLAIN), |given| given(row)))
}

/// Each row's time by its pattern. `time` gives what [`format`] takes.
fn written(
    args: &Args,
    style: Style,
    mut time: impl FnMut(usize) -> Result<Option<(NaiveDateTime, Option<Tz>)>>,
) -> Result<ArrayRef> {
    let (pattern, mut latest) = (patterns(args)?, Latest::new());
    let (mut texts, mut text) = (StringBuilder::new(), String::new());
    for row in 0..args.rows() {
        let Some(((stored, zone), pattern)) = time(row)?.zip(pattern(row)) else {
            texts.append_null();
            continue;
        };
        text.clear();
        format(
            latest.get(pattern, |it| Pattern::for_writing(it, style))?,
            stored,
            zone,
            &mut text,
        )?;
        if texts.values_slice().len() + text.len() > i32::MAX as usize {
            return exec_err!("the formatted times of one batch exceed 2 GiB: shorten the pattern");
        }
        texts.append_value(&text);
    }
    Ok(Arc::new(texts.finish()))
}

/// Reads `text` leniently, as an instant. Of an hour that clocks show twice, Java takes the second.
fn instant(pattern: &Pattern, text: &str, zone: Tz) -> Option<NaiveDateTime> {
    let fields = parse(pattern, text)?;
    let local = fields.lenient()?;
    match fields.offset.or_else(|| Some(zone.offset_from_local_datetime(&local).latest()?.fix())) {
        Some(offset) => local.checked_sub_offset(offset),
        None => to_utc(zone, local),
    }
}

/// For each row whose text and pattern are not NULL: its [`instant`], if the text fits.
fn instants<'a>(
    args: &'a Args,
    zone: Tz,
) -> Result<impl FnMut(usize) -> Result<Option<Option<NaiveDateTime>>> + 'a> {
    let (text, pattern, mut latest) = (args.text(0)?, patterns(args)?, Latest::new());
    Ok(move |row| {
        let Some((text, pattern)) = text(row).zip(pattern(row)) else { return Ok(None) };
        let pattern = latest.get(pattern, |it| Pattern::for_reading(it, Style::Lenient))?;
        Ok(Some(instant(pattern, text, zone)))
    })
}

fn date_format(args: &Args) -> Result<ArrayRef> {
    if !args.data_type(0)?.is_string() {
        let times = Times::of(args, 0)?;
        return written(args, Style::Strict, |row| {
            Ok(times.stored(row).map(|it| (it, times.zone)))
        });
    }
    let (text, utc) = (args.text(0)?, "UTC".parse()?);
    let plain = Pattern::for_reading(PLAIN, Style::Lenient)?;
    written(args, Style::Lenient, |row| {
        Ok(text(row).and_then(|text| instant(&plain, text, utc)).map(|time| (time, Some(utc))))
    })
}

fn from_unixtime(args: &Args) -> Result<ArrayRef> {
    let (seconds, zone) = (args.number::<Int64Type>(0)?, session_zone(args.config())?);
    written(args, Style::Lenient, |row| {
        let time = seconds(row).and_then(|seconds| DateTime::from_timestamp(seconds, 0));
        Ok(time.map(|time| (time.naive_utc(), Some(zone))))
    })
}

fn to_date(args: &Args) -> Result<ArrayRef> {
    if args.count() == 1 {
        let text = args.text(0)?;
        return build(args.rows(), args.returns(), |row| Ok(text(row).and_then(plain_date)));
    }
    let mut time = instants(args, "UTC".parse()?)?;
    build(args.rows(), args.returns(), |row| Ok(time(row)?.flatten()))
}

fn to_timestamp(args: &Args) -> Result<ArrayRef> {
    let (text, pattern, mut latest) = (args.text(0)?, patterns(args)?, Latest::new());
    build(args.rows(), args.returns(), |row| {
        let Some((text, pattern)) = text(row).zip(pattern(row)) else { return Ok(None) };
        if args.count() == 1 {
            return Ok(plain_timestamp(text));
        }
        let pattern = latest.get(pattern, |it| Pattern::for_reading(it, Style::Strict))?;
        // Flink also takes the plain form, whatever the pattern.
        let plain = || plain_fields(text.trim())?.lenient();
        Ok(parse(pattern, text).and_then(|fields| fields.strict()).or_else(plain))
    })
}

fn unix_timestamp(args: &Args) -> Result<ArrayRef> {
    let mut time = instants(args, session_zone(args.config())?)?;
    let seconds = |time: NaiveDateTime| time.and_utc().timestamp_millis() / 1000;
    args.try_map::<Int64Array, _>(|row| Ok(time(row)?.map(|time| time.map_or(i64::MIN, seconds))))
}

fn convert_tz(args: &Args) -> Result<ArrayRef> {
    let (text, from, to) = (args.text(0)?, args.text(1)?, args.text(2)?);
    let (mut source, mut target) = (Latest::new(), Latest::new());
    let plain = Pattern::for_reading(PLAIN, Style::Lenient)?;
    written(args, Style::Lenient, |row| {
        let (Some(text), Some(from), Some(to)) = (text(row), from(row), to(row)) else {
            return Ok(None);
        };
        let (from, to) = (*source.get(from, named_zone)?, *target.get(to, named_zone)?);
        Ok(instant(&plain, text, from).map(|time| (time, Some(to))))
    })
}

fn named_zone(name: &str) -> Result<Tz> {
    let long = SHORT_ZONES.iter().find(|(short, _)| *short == name).map_or(name, |(_, long)| long);
    let offset = || {
        let (sign, size) =
            name.strip_prefix("GMT").or(name.strip_prefix("UTC"))?.split_at_checked(1)?;
        let digits = size.replace(':', "");
        let width = if digits.len() > 2 { 4 } else { 2 };
        format!("{sign}{digits:0>width$}").parse().ok()
    };
    offset().or_else(|| long.parse().ok()).ok_or_else(|| {
        exec_datafusion_err!(
            "'{name}' is not a time zone: give a name such as 'Asia/Shanghai', or an offset such as 'GMT+08:00'"
        )
    })
}
