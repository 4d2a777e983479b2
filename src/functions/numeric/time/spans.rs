//! Units of time, and moving and rounding by them.

use arrow::array::{Array, AsArray, IntervalMonthDayNanoArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, IntervalUnit};
use chrono::{Datelike, Months, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;

pub(super) const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub(crate) const NANOS_PER_DAY: i64 = 86_400 * NANOS_PER_SECOND;
pub(super) const WEEK: Span = Span::Nanos(7 * NANOS_PER_DAY);

/// The length of a unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Span {
    Months(i64),
    Nanos(i64),
}

impl Span {
    pub(crate) fn parse(unit: &str) -> Result<Self> {
        let lower = unit.to_lowercase();
        let name = lower.trim_start_matches("sql_tsi_");
        Ok(match name.strip_suffix('s').unwrap_or(name) {
            "millennium" => Self::Months(12_000),
            "century" => Self::Months(1200),
            "decade" => Self::Months(120),
            "year" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" => Self::Months(1),
            "week" => WEEK,
            "day" => Self::Nanos(NANOS_PER_DAY),
            "hour" => Self::Nanos(3600 * NANOS_PER_SECOND),
            "minute" => Self::Nanos(60 * NANOS_PER_SECOND),
            "second" => Self::Nanos(NANOS_PER_SECOND),
            "millisecond" => Self::Nanos(1_000_000),
            "microsecond" => Self::Nanos(1000),
            "nanosecond" => Self::Nanos(1),
            _ => {
                return Err(plan_datafusion_err!(
                    "'{unit}' is not a unit of time: use YEAR, QUARTER, MONTH, WEEK, DAY, HOUR, MINUTE, SECOND or MILLISECOND"
                ));
            }
        })
    }

    pub(crate) fn is_part_of_day(self) -> bool {
        matches!(self, Self::Nanos(nanos) if nanos < NANOS_PER_DAY)
    }

    /// `time` plus `count` units. A day that the month lacks becomes its last.
    pub(crate) fn add(self, time: NaiveDateTime, count: i64) -> Option<NaiveDateTime> {
        match self {
            _ if count == 0 => Some(time),
            Self::Months(each) => {
                let months = Months::new(count.checked_mul(each)?.unsigned_abs().try_into().ok()?);
                if count < 0 {
                    time.checked_sub_months(months)
                } else {
                    time.checked_add_months(months)
                }
            }
            Self::Nanos(each) if each < NANOS_PER_SECOND => {
                time.checked_add_signed(TimeDelta::nanoseconds(count.checked_mul(each)?))
            }
            Self::Nanos(each) => time.checked_add_signed(TimeDelta::try_seconds(
                count.checked_mul(each / NANOS_PER_SECOND)?,
            )?),
        }
    }

    /// The start of the unit that `time` lies in. A week starts on Sunday, and a century in its year 1.
    pub(crate) fn floor(self, time: NaiveDateTime) -> Option<NaiveDateTime> {
        let nanos = i64::from(time.nanosecond());
        let beyond = match self {
            Self::Months(each) => {
                let (month, first) = (month_number(time), if each > 120 { 12 } else { 0 });
                let start = month - (month - first).rem_euclid(each);
                let (year, month) = (start.div_euclid(12) as i32, start.rem_euclid(12) as u32 + 1);
                return Some(NaiveDate::from_ymd_opt(year, month, 1)?.and_time(NaiveTime::MIN));
            }
            Self::Nanos(each) if each < NANOS_PER_SECOND => nanos % each,
            Self::Nanos(each) => {
                // 1 January 1970 was four days after a Sunday.
                let seconds = time.and_utc().timestamp() + 4 * 86_400;
                seconds.rem_euclid(each / NANOS_PER_SECOND) * NANOS_PER_SECOND + nanos
            }
        };
        time.checked_sub_signed(TimeDelta::nanoseconds(beyond))
    }

    /// How many whole units lie between two times.
    pub(crate) fn between(self, from: NaiveDateTime, to: NaiveDateTime) -> Option<i64> {
        match self {
            _ if from > to => self.between(to, from).map(|count| -count),
            Self::Months(each) => {
                let months = month_number(to) - month_number(from);
                Some((months - i64::from(Self::Months(1).add(from, months)? > to)) / each)
            }
            Self::Nanos(each) if each >= NANOS_PER_SECOND => {
                Some((to - from).num_seconds() / (each / NANOS_PER_SECOND))
            }
            Self::Nanos(each) => {
                let length = to - from;
                let whole = length.num_seconds().checked_mul(NANOS_PER_SECOND / each)?;
                whole.checked_add(i64::from(length.subsec_nanos()) / each)
            }
        }
    }
}

/// The months since January of the year 0.
pub(super) fn month_number(time: NaiveDateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month0())
}

/// Any kind of interval or duration, as one type.
pub(crate) fn intervals(array: &dyn Array) -> Result<IntervalMonthDayNanoArray> {
    Ok(cast(array, &DataType::Interval(IntervalUnit::MonthDayNano))?.as_primitive().clone())
}
