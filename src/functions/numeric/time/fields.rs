//! `EXTRACT`, and `YEAR` to `SECOND`.

use arrow::array::{Array, ArrayRef, Int64Array};
use arrow::datatypes::{DataType, IntervalMonthDayNano};
use chrono::{Datelike, NaiveDateTime, Timelike};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::functions::datetime::date_part;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, cast, lit};

use super::moments::{Times, as_time};
use super::spans::{NANOS_PER_DAY, NANOS_PER_SECOND, intervals};
use crate::args::Args;
use crate::udf::{Udf, fit};

const NAMES: [&str; 10] = [
    "year",
    "quarter",
    "month",
    "week",
    "dayofyear",
    "dayofmonth",
    "dayofweek",
    "hour",
    "minute",
    "second",
];
const TAKES: &str = "a date, a time, a timestamp or an interval";

pub(super) fn functions() -> Vec<Udf> {
    let named = NAMES.map(|name| {
        let function = Udf::computed(
            name,
            TAKES,
            |given| match given {
                [from] => Some(vec![source(from)?]),
                _ => None,
            },
            |_, _| Ok(DataType::Int64),
            |args| extract(args, args.name(), 0),
        );
        if name == "year" { function.simplified(year) } else { function }
    });
    let general = Udf::computed(
        "flink_extract",
        TAKES,
        |given| match given {
            [field, from] => Some(vec![fit(field, &DataType::Utf8)?, source(from)?]),
            _ => None,
        },
        |_, _| Ok(DataType::Int64),
        |args| extract(args, &args.literal(0)?.to_lowercase(), 1),
    );
    named.into_iter().chain([general]).collect()
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

fn source(given: &DataType) -> Option<DataType> {
    if is_interval(given) { Some(given.clone()) } else { as_time(given) }
}

/// DataFusion turns a comparison of its own year into a range of the column, which a scan can use.
fn year(args: &[Expr], context: &SimplifyContext) -> Result<Option<Expr>> {
    let [from] = args else { return Ok(None) };
    let is_local =
        matches!(context.get_data_type(from)?, DataType::Date32 | DataType::Timestamp(_, None));
    Ok(is_local.then(|| cast(date_part().call(vec![lit("year"), from.clone()]), DataType::Int64)))
}

fn extract(args: &Args, field: &str, index: usize) -> Result<ArrayRef> {
    let field = field.strip_suffix('s').unwrap_or(field);
    let from = args.data_type(index)?;
    if is_interval(from) {
        let (lengths, part) = (intervals(&args.array(index)?)?, of_interval(field)?);
        return args
            .map::<Int64Array, _>(|row| lengths.is_valid(row).then(|| part(lengths.value(row))));
    }
    let (times, part) = (Times::of(args, index)?, of_time(field, from)?);
    args.map::<Int64Array, _>(|row| times.local(row).map(part))
}

fn of_time(field: &str, from: &DataType) -> Result<fn(NaiveDateTime) -> i64> {
    Ok(match field {
        "hour" => |time| time.hour().into(),
        "minute" => |time| time.minute().into(),
        "second" => |time| time.second().into(),
        "millisecond" => |time| (time.nanosecond() / 1_000_000).into(),
        "microsecond" => |time| (time.nanosecond() / 1000).into(),
        "nanosecond" => |time| time.nanosecond().into(),
        "epoch" => |time| time.and_utc().timestamp(),
        _ if matches!(from, DataType::Time32(_) | DataType::Time64(_)) => {
            return plan_err!("a TIME has no {}", field.to_uppercase());
        }
        "millennium" => |time| ((time.year() + 999) / 1000).into(),
        "century" => |time| ((time.year() + 99) / 100).into(),
        "decade" => |time| (time.year() / 10).into(),
        "year" => |time| time.year().into(),
        "isoyear" => |time| time.iso_week().year().into(),
        "quarter" => |time| (time.month0() / 3 + 1).into(),
        "month" => |time| time.month().into(),
        "week" => |time| time.iso_week().week().into(),
        "day" | "dayofmonth" => |time| time.day().into(),
        "doy" | "dayofyear" => |time| time.ordinal().into(),
        "dow" | "dayofweek" => |time| time.weekday().number_from_sunday().into(),
        "isodow" => |time| time.weekday().number_from_monday().into(),
        _ => {
            return plan_err!(
                "'{field}' is not a field of a date or time: use one such as YEAR, DAY, DOW, HOUR or EPOCH"
            );
        }
    })
}

fn of_interval(field: &str) -> Result<fn(IntervalMonthDayNano) -> i64> {
    fn nanos(length: IntervalMonthDayNano) -> i128 {
        i128::from(length.days) * i128::from(NANOS_PER_DAY) + i128::from(length.nanoseconds)
    }
    fn seconds(length: IntervalMonthDayNano) -> i64 {
        (nanos(length) / i128::from(NANOS_PER_SECOND)) as i64
    }
    Ok(match field {
        "year" => |length| (length.months / 12).into(),
        "month" => |length| (length.months % 12).into(),
        "day" | "dayofmonth" => |length| seconds(length) / 86_400,
        "hour" => |length| seconds(length) / 3600 % 24,
        "minute" => |length| seconds(length) / 60 % 60,
        "second" => |length| seconds(length) % 60,
        "millisecond" => |length| (nanos(length) / 1_000_000 % 1000) as i64,
        _ => {
            return plan_err!(
                "an INTERVAL has no {}: its fields are YEAR, MONTH, and DAY to MILLISECOND",
                field.to_uppercase()
            );
        }
    })
}
