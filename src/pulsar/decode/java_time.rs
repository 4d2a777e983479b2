//! Dates and times as Java's `Schema.JSON` spells them.
//!
//! An `Instant` is its seconds with nine decimals. A `LocalDate`, a `LocalTime` and a `LocalDateTime`
//! are arrays of their parts, such as `[2024, 2, 29, 12, 30]`.

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray, StringArray, make_array};
use arrow::compute::cast;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, NaiveDate, NaiveTime, Timelike, Utc};
use fluss_core::decimal::parse_decimal;
use fluss_core::error::{Error, Result};

const SECOND: i128 = 1_000_000_000;

/// Whether Java writes a value of this type as an array.
pub(super) fn is_local(data_type: &DataType) -> bool {
    use DataType::{Date32, Time32, Time64, Timestamp};
    matches!(data_type, Date32 | Time32(_) | Time64(_) | Timestamp(_, None))
}

/// Nanoseconds as a count of `unit`, without what is finer.
fn count(nanos: i128, unit: TimeUnit) -> Option<i64> {
    let step = match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    nanos.div_euclid(step).try_into().ok()
}

fn nanos(time: DateTime<Utc>) -> i128 {
    i128::from(time.timestamp()) * SECOND + i128::from(time.timestamp_subsec_nanos())
}

/// Timestamps from their text: an `Instant`, a number that counts the unit, or a date and a time.
pub(super) fn timestamps(
    texts: &StringArray,
    unit: TimeUnit,
    zone: Option<&str>,
) -> Result<ArrayRef> {
    let local: Tz = zone.unwrap_or("+00:00").parse()?;
    let parse = |text: &str| {
        if let Ok(number) = text.parse::<i64>() {
            return Some(number);
        }
        let Some(number) = text.parse::<f64>().ok().filter(|number| number.is_finite()) else {
            return count(nanos(string_to_datetime(&local, text).ok()?.to_utc()), unit);
        };
        match text.split_once('.').filter(|(_, decimals)| decimals.len() == 9) {
            // Before 1970 too, the decimals count forwards from the seconds.
            Some((seconds, decimals)) if let Ok(decimals) = decimals.parse::<i128>() => {
                count(parse_decimal(seconds, 9)?.checked_add(decimals)?, unit)
            }
            _ => (number.abs() < i64::MAX as f64).then_some(number as i64),
        }
    };
    let checked = |text| {
        parse(text).ok_or_else(|| {
            Error::corrupt(format!("'{text:.100}' is not a timestamp that the column can hold"))
        })
    };
    let values = texts.iter().map(|text| text.map(checked).transpose());
    let values = values.collect::<Result<Int64Array>>()?;
    let to = DataType::Timestamp(unit, zone.map(Into::into));
    Ok(make_array(values.into_data().into_builder().data_type(to).build()?))
}

/// Values of a type that [`is_local`], from the arrays of their parts.
pub(super) fn from_parts(lists: &ListArray, to: &DataType) -> Result<ArrayRef> {
    let date = |parts: &[i64]| {
        let [year, month, day] = *parts else { return None };
        NaiveDate::from_ymd_opt(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?)
    };
    let time = |parts: &[i64]| {
        let part = |at: usize| u32::try_from(parts.get(at).copied().unwrap_or(0)).ok();
        let time = NaiveTime::from_hms_nano_opt(part(0)?, part(1)?, part(2)?, part(3)?);
        time.filter(|_| (2..=4).contains(&parts.len()))
    };
    let number = |parts: &[i64]| match to {
        DataType::Timestamp(unit, _) => {
            let (day, rest) = parts.split_at_checked(3)?;
            count(nanos(date(day)?.and_time(time(rest)?).and_utc()), *unit)
        }
        DataType::Time32(unit) | DataType::Time64(unit) => {
            let time = time(parts)?;
            let seconds = i128::from(time.num_seconds_from_midnight());
            count(seconds * SECOND + i128::from(time.nanosecond()), *unit)
        }
        _ => Some(date(parts)?.to_epoch_days().into()),
    };
    let checked = |list: ArrayRef| {
        let parts = list.as_primitive_opt::<Int64Type>().filter(|parts| parts.null_count() == 0);
        parts.and_then(|parts| number(parts.values())).ok_or_else(|| {
            Error::corrupt(
                "its array is not the parts of a date or a time that the column can hold",
            )
        })
    };
    let values = lists.iter().map(|list| list.map(checked).transpose());
    let values = values.collect::<Result<Int64Array>>()?;
    Ok(match to {
        DataType::Date32 | DataType::Time32(_) => cast(&cast(&values, &DataType::Int32)?, to)?,
        _ => cast(&values, to)?,
    })
}
