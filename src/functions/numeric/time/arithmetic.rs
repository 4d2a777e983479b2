//! Moving, rounding and subtracting points in time.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalUnit, TimeUnit,
};
use chrono::{DateTime, Datelike, NaiveDateTime};
use datafusion::common::{ScalarValue, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, cast, lit};

use super::moments::{Times, as_time, build, instant_type, offset_at, to_utc};
use super::spans::{NANOS_PER_DAY, Span, WEEK, intervals, month_number};
use crate::args::Args;
use crate::udf::{Udf, as_first, fit};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

pub(super) fn functions() -> Vec<Udf> {
    use DataType::{Int64, Utf8};
    let rounding = ["floor_to", "ceil_to"].map(|name| {
        let coerce = |given: &[DataType]| match given {
            [unit, time] => Some(vec![fit(unit, &Utf8)?, as_time(time)?]),
            _ => None,
        };
        Udf::computed(name, "a date, a time or a timestamp", coerce, as_last, round)
    });
    let differences = ["timestampdiff", "date_diff"].map(|name| {
        let coerce = |given: &[DataType]| match given {
            [unit, from, to] => Some(vec![fit(unit, &Utf8)?, as_time(from)?, as_time(to)?]),
            _ => None,
        };
        let returns =
            |_: &[DataType], literals: &[Option<&ScalarValue>]| unit(literals).and(Ok(Int64));
        Udf::computed(name, "a unit and two dates or timestamps", coerce, returns, difference)
    });
    let others = [
        Udf::computed(
            "timestampadd",
            "a unit, an integer, and a date, a time or a timestamp",
            |given| match given {
                [unit, count, time] => {
                    Some(vec![fit(unit, &Utf8)?, fit(count, &Int64)?, as_time(time)?])
                }
                _ => None,
            },
            |types, literals| match (as_last(types, literals)?, unit(literals)?) {
                (DataType::Date32, span) if span.is_part_of_day() => {
                    Ok(DataType::Timestamp(TimeUnit::Microsecond, None))
                }
                (same, _) => Ok(same),
            },
            add,
        )
        .simplified(add_natively),
        shift(),
        repeat_interval(),
        Udf::computed(
            "to_timestamp_ltz",
            "a number and a precision of 0 or 3",
            |given| match given {
                [number, precision, zone @ ..] if number.is_numeric() || number.is_null() => {
                    let number = if number.is_floating() { DataType::Float64 } else { Int64 };
                    let zone = match zone {
                        [] | [DataType::Timestamp(..)] => zone.to_vec(),
                        _ => return None,
                    };
                    Some([vec![number, fit(precision, &Int64)?], zone].concat())
                }
                _ => None,
            },
            |types, _| Ok(instant_type(TimeUnit::Millisecond, types.get(2))),
            from_epoch,
        ),
    ];
    rounding.into_iter().chain(differences).chain(others).collect()
}

/// A timestamp plus an interval.
pub(crate) fn shift() -> Udf {
    let coerce = |given: &[DataType]| match given {
        [time, _] => Some(vec![as_time(time)?, INTERVAL]),
        _ => None,
    };
    Udf::computed("flink_shift", "a timestamp and an interval", coerce, as_first, shifted)
        .simplified(|args, context| match args {
            [time, length] => shift_natively(time, length.clone(), context),
            _ => Ok(None),
        })
}

/// An interval times an integer.
pub(crate) fn repeat_interval() -> Udf {
    Udf::fixed("repeat_interval", &[&[DataType::Null, DataType::Int64]], INTERVAL, repeat)
}

fn unit(literals: &[Option<&ScalarValue>]) -> Result<Span> {
    match literals.first().copied().flatten().and_then(|unit| unit.try_as_str().flatten()) {
        Some(unit) => Span::parse(unit),
        None => plan_err!("a unit of time must be written out, as in DAY or 'day'"),
    }
}

fn as_last(types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    unit(literals).map(|_| types.last().cloned().unwrap_or(DataType::Null))
}

fn too_far(time: NaiveDateTime) -> DataFusionError {
    exec_datafusion_err!("a time computed from {time} is out of range")
}

/// [`build`] with `change` of each stored value, which gives `None` if it leaves the calendar.
fn changed(
    args: &Args,
    times: &Times,
    is_null: impl Fn(usize) -> bool,
    change: impl Fn(usize, NaiveDateTime) -> Option<NaiveDateTime>,
) -> Result<ArrayRef> {
    build(args.rows(), args.returns(), |row| {
        let time = times.stored(row).filter(|_| !is_null(row));
        time.map(|time| change(row, time).ok_or_else(|| too_far(time))).transpose()
    })
}

fn round(args: &Args) -> Result<ArrayRef> {
    let (span, times) = (Span::parse(args.literal(0)?)?, Times::of(args, 1)?);
    let is_up = args.name() == "ceil_to";
    let round = |time| {
        let floor = span.floor(time)?;
        span.add(floor, i64::from(is_up && floor != time))
    };
    changed(
        args,
        &times,
        |_| false,
        |_, stored| {
            let Some(zone) = times.zone else { return round(stored) };
            let offset = offset_at(zone, stored);
            let local = round(stored.checked_add_offset(offset)?)?;
            // The hour that clocks show twice stays two hours.
            if span.is_part_of_day() {
                local.checked_sub_offset(offset)
            } else {
                to_utc(zone, local)
            }
        },
    )
}

fn add(args: &Args) -> Result<ArrayRef> {
    let (span, times) = (Span::parse(args.literal(0)?)?, Times::of(args, 2)?);
    let count = args.number::<Int64Type>(1)?;
    changed(args, &times, |row| count(row).is_none(), |row, time| span.add(time, count(row)?))
}

/// Flink moves an instant by the calendar of UTC, so that a day is always 24 hours.
fn shifted(args: &Args) -> Result<ArrayRef> {
    let (times, lengths) = (Times::of(args, 0)?, intervals(&args.array(1)?)?);
    changed(
        args,
        &times,
        |row| lengths.is_null(row),
        |row, time| {
            let length = lengths.value(row);
            let time = Span::Months(1).add(time, length.months.into())?;
            let time = Span::Nanos(NANOS_PER_DAY).add(time, length.days.into())?;
            Span::Nanos(1).add(time, length.nanoseconds)
        },
    )
}

/// A shift by a constant as DataFusion's `+`, which watermarks and interval joins understand.
fn shift_natively(time: &Expr, length: Expr, context: &SimplifyContext) -> Result<Option<Expr>> {
    let own = context.get_data_type(time)?;
    Ok(match &own {
        _ if length.as_literal().is_none() => None,
        DataType::Timestamp(unit, Some(zone)) if &**zone != "UTC" => {
            Some(cast(cast(time.clone(), instant_type(*unit, None)) + length, own.clone()))
        }
        DataType::Timestamp(..) => Some(time.clone() + length),
        _ => None,
    })
}

fn add_natively(args: &[Expr], context: &SimplifyContext) -> Result<Option<Expr>> {
    let [name, Expr::Literal(ScalarValue::Int64(Some(count)), _), time] = args else {
        return Ok(None);
    };
    let length = match unit(&[name.as_literal()])? {
        Span::Months(each) => times(IntervalMonthDayNano::new(each as i32, 0, 0), *count),
        Span::Nanos(each) => times(IntervalMonthDayNano::new(0, 0, each), *count),
    };
    length.map_or(Ok(None), |length| {
        shift_natively(time, lit(ScalarValue::IntervalMonthDayNano(Some(length))), context)
    })
}

fn times(length: IntervalMonthDayNano, count: i64) -> Option<IntervalMonthDayNano> {
    let narrow = |part: i32| i32::try_from(i64::from(part).checked_mul(count)?).ok();
    let nanos = length.nanoseconds.checked_mul(count)?;
    Some(IntervalMonthDayNano::new(narrow(length.months)?, narrow(length.days)?, nanos))
}

fn repeat(args: &Args) -> Result<ArrayRef> {
    let (lengths, count) = (intervals(&args.array(0)?)?, args.number::<Int64Type>(1)?);
    args.try_map::<IntervalMonthDayNanoArray, _>(|row| {
        let Some(count) = count(row).filter(|_| lengths.is_valid(row)) else { return Ok(None) };
        let product = times(lengths.value(row), count);
        product
            .map(Some)
            .ok_or_else(|| exec_datafusion_err!("an interval times {count} is too long"))
    })
}

fn difference(args: &Args) -> Result<ArrayRef> {
    let span = Span::parse(args.literal(0)?)?;
    let (from, to) = (Times::of(args, 1)?, Times::of(args, 2)?);
    let counts_starts = args.name() == "date_diff";
    let are_instants = from.zone.is_some() && to.zone.is_some();
    let read = match are_instants && (!counts_starts || span.is_part_of_day()) {
        true => Times::stored,
        false => Times::local,
    };
    let count = |from: NaiveDateTime, to: NaiveDateTime| match span {
        _ if !counts_starts => span.between(from, to),
        Span::Months(each) => {
            Some(month_number(to).div_euclid(each) - month_number(from).div_euclid(each))
        }
        WEEK => Some((to.date() - from.date()).num_weeks()),
        _ => span.between(span.floor(from)?, span.floor(to)?),
    };
    args.try_map::<Int64Array, _>(|row| {
        let both = read(&from, row).zip(read(&to, row));
        both.map(|(from, to)| count(from, to).ok_or_else(|| too_far(from))).transpose()
    })
}

fn from_epoch(args: &Args) -> Result<ArrayRef> {
    let precision = args.number::<Int64Type>(1)?;
    // A double holds each millisecond of the years that are kept.
    let numbers = cast_array(&args.array(0)?, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let instants = args.try_map::<Int64Array, _>(|row| {
        let factor = match precision(row).filter(|_| numbers.is_valid(row)) {
            None => return Ok(None),
            Some(0) => 1000.0,
            Some(3) => 1.0,
            Some(other) => {
                return exec_err!(
                    "TO_TIMESTAMP_LTZ takes the precision 0 for seconds or 3 for milliseconds, not {other}"
                );
            }
        };
        let millis = (numbers.value(row) * factor) as i64;
        let year = DateTime::from_timestamp_millis(millis).map(|time| time.year());
        Ok(year.is_some_and(|year| (0..=9999).contains(&year)).then_some(millis))
    })?;
    Ok(cast_array(&instants, args.returns())?)
}
