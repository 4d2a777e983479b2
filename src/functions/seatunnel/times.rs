//! Functions of dates and times. A time without a zone is in the session's.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, Int64Array, StringArray};
use arrow::datatypes::DataType::{
    self, Boolean, Date32, Int32, Int64, Time32, Time64, Timestamp, Utf8,
};
use arrow::datatypes::{Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDateTime, NaiveTime, Timelike, Utc};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;

use super::spelling::java_texts;
use super::strings::text_or_null;
use crate::args::{Args, Latest};
use crate::numeric::time::{
    NANOS_PER_DAY, Pattern, Span, Style, Times, as_time, build, format, parse, session_zone, to_utc,
};
use crate::udf::{Udf, as_first, fit};

const MICROS: DataType = Timestamp(TimeUnit::Microsecond, None);
const TIME: DataType = Time64(TimeUnit::Microsecond);

pub(super) fn functions() -> Vec<Udf> {
    let now = |name, returns| {
        let kernel = |args: &Args| {
            let now = Utc::now().with_timezone(&session_zone(args.config())?).naive_local();
            build(args.rows(), args.returns(), |_| Ok(Some(now)))
        };
        Udf::fixed(name, &[&[]], returns, kernel).volatile()
    };
    vec![
        now("seatunnel_now", MICROS),
        now("seatunnel_current_date", Date32),
        now("seatunnel_current_time", TIME),
        Udf::computed(
            "seatunnel_dateadd",
            "a time, a count, and perhaps a unit",
            |given| coerce(given, 1, &[Int64, Utf8], 2),
            as_first,
            add,
        ),
        Udf::computed(
            "seatunnel_datediff",
            "two times, and perhaps a unit",
            |given| coerce(given, 2, &[Utf8], 2),
            |_, _| Ok(Int64),
            difference,
        ),
        Udf::computed(
            "seatunnel_date_trunc",
            "a time, and perhaps a unit",
            |given| coerce(given, 1, &[Utf8], 1),
            as_first,
            truncate,
        ),
        Udf::computed(
            "seatunnel_extract",
            "a time",
            |given| coerce(given, 1, &[Utf8], 2),
            |_, _| Ok(Int32),
            extract,
        ),
        Udf::computed(
            "seatunnel_formatdatetime",
            "a time and a pattern",
            |given| coerce(given, 1, &[Utf8], 2),
            |_, _| Ok(Utf8),
            to_char,
        ),
        Udf::fixed(
            "seatunnel_to_char",
            &[&[DataType::Null], &[DataType::Null, Utf8]],
            Utf8,
            to_char,
        ),
        Udf::fixed(
            "seatunnel_from_unixtime",
            &[&[Int64, Utf8], &[Int64, Utf8, Utf8]],
            Utf8,
            from_unixtime,
        ),
        Udf::computed(
            "seatunnel_parsedatetime",
            "text and a pattern",
            |given| coerce(given, 0, &[Utf8, Utf8], 2),
            parsed_type,
            |args| {
                let (text, pattern) = (args.text(0)?, args.literal(1)?);
                let reader = Pattern::for_reading(pattern, Style::Strict)?;
                let time = |text| {
                    read(&reader, text).ok_or_else(|| {
                        exec_datafusion_err!("'{text:.100}' does not fit the pattern '{pattern}'")
                    })
                };
                build(args.rows(), args.returns(), |row| text(row).map(time).transpose())
            },
        ),
        Udf::fixed("seatunnel_is_date", &[&[Utf8, Utf8]], Boolean, |args| {
            let (text, reader) =
                (args.text(0)?, Pattern::for_reading(args.literal(1)?, Style::Strict)?);
            args.map::<BooleanArray, _>(|row| {
                Some(text(row).is_some_and(|text| read(&reader, text).is_some()))
            })
        }),
    ]
}

/// Accepts some `times`, and then `others`, of which the last may be left out down to `least` in all.
fn coerce(
    given: &[DataType],
    times: usize,
    others: &[DataType],
    least: usize,
) -> Option<Vec<DataType>> {
    let (first, rest) = given
        .split_at_checked(times)
        .filter(|_| (least..=times + others.len()).contains(&given.len()))?;
    first
        .iter()
        .map(as_time)
        .chain(rest.iter().zip(others).map(|(given, wanted)| fit(given, wanted)))
        .collect()
}

fn parsed_type(_: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    let pattern =
        literals.get(1).copied().flatten().and_then(|it| it.try_as_str()?).unwrap_or_default();
    match (pattern.contains("yy"), pattern.contains("mm")) {
        (true, true) => Ok(MICROS),
        (true, false) => Ok(Date32),
        (false, true) => Ok(TIME),
        (false, false) => plan_err!(
            "a pattern to parse by is a literal with years or minutes, such as 'yyyy-MM-dd'"
        ),
    }
}

fn read(pattern: &Pattern, text: &str) -> Option<NaiveDateTime> {
    parse(pattern, text)?.strict()
}

/// The unit in the argument `index`, which is a day if it is left out.
fn unit(args: &Args, index: usize) -> Result<String> {
    Ok(if index < args.count() { args.literal(index)? } else { "DAY" }.to_uppercase())
}

fn out_of_range() -> datafusion::error::DataFusionError {
    exec_datafusion_err!("a time is out of range")
}

/// Applies `change` to what each time of the first argument shows.
fn shift(
    args: &Args,
    change: impl Fn(usize, NaiveDateTime) -> Option<Option<NaiveDateTime>>,
) -> Result<ArrayRef> {
    let times = Times::of(args, 0)?;
    build(args.rows(), args.returns(), |row| {
        let Some(changed) = times.local(row).and_then(|time| change(row, time)) else {
            return Ok(None);
        };
        changed
            .and_then(|time| times.zone.map_or(Some(time), |zone| to_utc(zone, time)))
            .map(Some)
            .ok_or_else(out_of_range)
    })
}

/// A unit that the value lacks leaves it as it is.
fn add(args: &Args) -> Result<ArrayRef> {
    let (count, span) = (args.number::<Int64Type>(1)?, Span::parse(&unit(args, 2)?)?);
    let is_lacking = match args.returns() {
        Date32 => span.is_part_of_day(),
        Time32(_) | Time64(_) => !span.is_part_of_day(),
        _ => false,
    };
    shift(args, |row, time| {
        count(row).map(|count| span.add(time, if is_lacking { 0 } else { count }))
    })
}

fn truncate(args: &Args) -> Result<ArrayRef> {
    let span = Span::parse(&unit(args, 1)?)?;
    shift(args, |_, time| Some(span.floor(time)))
}

/// Counts whole units. For days, months and years that is between the dates.
fn difference(args: &Args) -> Result<ArrayRef> {
    let (from, to, unit) = (Times::of(args, 0)?, Times::of(args, 1)?, unit(args, 2)?);
    let span = if unit == "DAYTIME" { Span::Nanos(NANOS_PER_DAY) } else { Span::parse(&unit)? };
    let by_dates = unit == "DAY" || matches!(span, Span::Months(_));
    let between = |from: NaiveDateTime, to: NaiveDateTime| match span {
        Span::Months(each) => {
            let months = i64::from(to.year() - from.year()) * 12 + i64::from(to.month())
                - i64::from(from.month());
            let days = i64::from(to.day()) - i64::from(from.day());
            Some((months - if months * days < 0 { months.signum() } else { 0 }) / each)
        }
        _ if by_dates => {
            span.between(from.date().and_time(NaiveTime::MIN), to.date().and_time(NaiveTime::MIN))
        }
        _ => span.between(from, to),
    };
    args.try_map::<Int64Array, _>(|row| {
        from.local(row)
            .zip(to.local(row))
            .map(|(from, to)| between(from, to).ok_or_else(out_of_range))
            .transpose()
    })
}

fn extract(args: &Args) -> Result<ArrayRef> {
    let field: fn(NaiveDateTime) -> i64 = match unit(args, 1)?.as_str() {
        "MILLENNIUM" => |it| (i64::from(it.year()) + 999).div_euclid(1000),
        "CENTURY" => |it| (i64::from(it.year()) + 99).div_euclid(100),
        "DECADE" => |it| i64::from(it.year()).div_euclid(10),
        "YEAR" => |it| it.year().into(),
        "ISOYEAR" => |it| it.iso_week().year().into(),
        "QUARTER" => |it| it.quarter().into(),
        "MONTH" => |it| it.month().into(),
        "WEEK" => |it| it.iso_week().week().into(),
        // The function of this name counts from 1 for the days before ISO's first week.
        "WEEK()" => |it| ((it.ordinal() + 10 - it.weekday().number_from_monday()) / 7 + 1).into(),
        "DAY" => |it| it.day().into(),
        "DOY" | "DAYOFYEAR" => |it| it.ordinal().into(),
        "DOW" | "DAYOFWEEK" => |it| it.weekday().num_days_from_sunday().into(),
        "ISODOW" => |it| it.weekday().number_from_monday().into(),
        "HOUR" => |it| it.hour().into(),
        "MINUTE" => |it| it.minute().into(),
        "SECOND" => |it| it.second().into(),
        "MILLISECOND" => |it| (it.nanosecond() / 1_000_000).into(),
        "MILLISECONDS" => |it| (it.second() * 1000 + it.nanosecond() / 1_000_000).into(),
        "MICROSECONDS" => |it| (it.second() * 1_000_000 + it.nanosecond() / 1000).into(),
        "EPOCH" => |it| it.and_utc().timestamp(),
        other => return exec_err!("{other} is not a field that EXTRACT knows"),
    };
    let times = Times::of(args, 0)?;
    args.try_map::<Int32Array, _>(|row| {
        times.local(row).map(|time| field(time).try_into().map_err(|_| out_of_range())).transpose()
    })
}

/// Each date or time in a pattern of Java's `DateTimeFormatter`.
pub fn format_times(
    array: &dyn Array,
    pattern: &str,
    config: &ConfigOptions,
) -> Result<StringArray> {
    let (times, pattern) =
        (Times::new(array, config)?, Pattern::for_writing(pattern, Style::Strict)?);
    let texts = (0..array.len())
        .map(|row| times.stored(row).map(|time| written(&pattern, time, times.zone)).transpose());
    Ok(texts.collect::<Result<Vec<_>>>()?.into())
}

fn written(pattern: &Pattern, time: NaiveDateTime, zone: Option<Tz>) -> Result<String> {
    let mut text = String::new();
    format(pattern, time, zone, &mut text).map(|()| text)
}

/// The pattern counts only for a time.
fn to_char(args: &Args) -> Result<ArrayRef> {
    let values = args.array(0)?;
    Ok(Arc::new(match values.data_type() {
        Date32 | Time32(_) | Time64(_) | Timestamp(..) if args.count() > 1 => {
            format_times(&values, args.literal(1)?, args.config())?
        }
        _ => java_texts(&values)?,
    }))
}

/// A zone by its name, or as in `UTC+8`.
fn zone(name: &str) -> Result<Tz> {
    let offset =
        ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    let spelled = match offset.split_at_checked(1) {
        Some((sign @ ("+" | "-"), digits)) => format!("{sign}{digits:0>2}"),
        _ => name.to_owned(),
    };
    Ok(spelled.parse()?)
}

fn from_unixtime(args: &Args) -> Result<ArrayRef> {
    let (seconds, pattern) =
        (args.number::<Int64Type>(0)?, Pattern::for_writing(args.literal(1)?, Style::Strict)?);
    let (named, own, mut latest) =
        (text_or_null(args, 2)?, session_zone(args.config())?, Latest::new());
    args.try_map::<StringArray, _>(|row| {
        let Some(seconds) = seconds(row) else { return Ok(None) };
        let zone = named(row).map_or(Ok(own), |name| latest.get(name, zone).copied())?;
        let time = DateTime::from_timestamp(seconds, 0).ok_or_else(out_of_range)?;
        written(&pattern, time.naive_utc(), Some(zone)).map(Some)
    })
}
