//! Arrays of dates, times and timestamps as chrono's values, and the zones in which they are read.
//!
//! A date is its midnight, and a time of day lies on 1 January 1970.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use fluss_core::type_names::sql_name;

use super::spans::NANOS_PER_SECOND;
use crate::args::Args;

const SECONDS_PER_DAY: i64 = 86_400;
/// The label of Fluss's instants, and of `PROCTIME()`. It leaves their zone to the session.
const UTC: &str = "UTC";

pub(crate) fn session_zone(config: &ConfigOptions) -> Result<Tz> {
    Ok(config.execution.time_zone.as_deref().unwrap_or(UTC).parse()?)
}

/// The zone in which values of a type are read, if they are instants.
pub(crate) fn zone_of(data_type: &DataType, config: &ConfigOptions) -> Result<Option<Tz>> {
    Ok(match data_type {
        DataType::Timestamp(_, Some(label)) if &**label == UTC => Some(session_zone(config)?),
        DataType::Timestamp(_, Some(label)) => Some(label.parse()?),
        _ => None,
    })
}

/// The type of instants in the zone of `sample`, which is `TIMESTAMPTZ` as the session plans it.
pub(crate) fn instant_type(unit: TimeUnit, sample: Option<&DataType>) -> DataType {
    match sample {
        Some(DataType::Timestamp(_, Some(zone))) => {
            DataType::Timestamp(unit, Some(Arc::clone(zone)))
        }
        _ => DataType::Timestamp(unit, Some(UTC.into())),
    }
}

pub(super) fn offset_at(zone: Tz, utc: NaiveDateTime) -> FixedOffset {
    zone.offset_from_utc_datetime(&utc).fix()
}

/// The instant at which clocks first show `local`. If they skip it, it moves on by the gap.
pub(crate) fn to_utc(zone: Tz, local: NaiveDateTime) -> Option<NaiveDateTime> {
    let offset = match zone.offset_from_local_datetime(&local).earliest() {
        Some(offset) => offset.fix(),
        None => offset_at(zone, local.checked_sub_signed(TimeDelta::days(1))?),
    };
    local.checked_sub_offset(offset)
}

/// The type in which an argument is read as a point in time. Text is read as a `TIMESTAMP`.
pub(crate) fn as_time(given: &DataType) -> Option<DataType> {
    use DataType::*;
    match given {
        Date32 | Time32(_) | Time64(_) | Timestamp(..) => Some(given.clone()),
        Date64 => Some(Date32),
        Null | Utf8 | LargeUtf8 | Utf8View => Some(Timestamp(TimeUnit::Microsecond, None)),
        Dictionary(_, values) => as_time(values),
        _ => None,
    }
}

/// How a type counts time: one tick is `seconds / parts` seconds.
fn tick(data_type: &DataType) -> Result<(i64, i64)> {
    use DataType::*;
    Ok(match data_type {
        Date32 => (SECONDS_PER_DAY, 1),
        Date64 => (1, 1000),
        Time32(unit) | Time64(unit) | Timestamp(unit, _) => match unit {
            TimeUnit::Second => (1, 1),
            TimeUnit::Millisecond => (1, 1000),
            TimeUnit::Microsecond => (1, 1_000_000),
            TimeUnit::Nanosecond => (1, NANOS_PER_SECOND),
        },
        other => return internal_err!("{other} is not a time"),
    })
}

/// Casts between a type and its ticks. Arrow takes narrow types only to and from `Int32`.
fn recast(array: &dyn Array, time: &DataType, to: &DataType) -> Result<ArrayRef> {
    Ok(match time {
        DataType::Date32 | DataType::Time32(_) => cast(&cast(array, &DataType::Int32)?, to)?,
        _ => cast(array, to)?,
    })
}

/// A column of points in time.
pub(crate) struct Times {
    ticks: Int64Array,
    tick: (i64, i64),
    /// Set if the values are instants.
    pub(crate) zone: Option<Tz>,
}

impl Times {
    pub(crate) fn new(array: &dyn Array, config: &ConfigOptions) -> Result<Self> {
        let from = array.data_type();
        let ticks = recast(array, from, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        Ok(Self { ticks, tick: tick(from)?, zone: zone_of(from, config)? })
    }

    pub(crate) fn of(args: &Args, index: usize) -> Result<Self> {
        Self::new(&args.array(index)?, args.config())
    }

    /// The value as it is stored: an instant is in UTC.
    pub(crate) fn stored(&self, row: usize) -> Option<NaiveDateTime> {
        let (seconds, parts) = self.tick;
        let ticks = self.ticks.is_valid(row).then(|| self.ticks.value(row) * seconds)?;
        let nanos = ticks.rem_euclid(parts) * (NANOS_PER_SECOND / parts);
        Some(DateTime::from_timestamp(ticks.div_euclid(parts), nanos as u32)?.naive_utc())
    }

    /// What a calendar and a clock show.
    pub(crate) fn local(&self, row: usize) -> Option<NaiveDateTime> {
        let stored = self.stored(row)?;
        self.zone.map_or(Some(stored), |zone| stored.checked_add_offset(offset_at(zone, stored)))
    }
}

/// An array of type `to`, from each row's value as it is stored. What is too fine is cut off.
pub(crate) fn build(
    rows: usize,
    to: &DataType,
    mut value: impl FnMut(usize) -> Result<Option<NaiveDateTime>>,
) -> Result<ArrayRef> {
    let (seconds, parts) = tick(to)?;
    let is_of_day = matches!(to, DataType::Time32(_) | DataType::Time64(_));
    let mut ticks = Int64Array::builder(rows);
    for row in 0..rows {
        let Some(time) = value(row)?.map(|time| time.and_utc()) else {
            ticks.append_null();
            continue;
        };
        let whole = match is_of_day {
            true => time.timestamp().rem_euclid(SECONDS_PER_DAY),
            false => time.timestamp().div_euclid(seconds),
        };
        let fraction = i64::from(time.timestamp_subsec_nanos()) / (NANOS_PER_SECOND / parts);
        let count = whole.checked_mul(parts).and_then(|whole| whole.checked_add(fraction));
        ticks.append_value(count.ok_or_else(|| {
            exec_datafusion_err!(
                "{} is outside the years 1677 to 2262, which a {}(9) holds: cast to a precision of 6 or less",
                time.naive_utc(),
                sql_name(to)
            )
        })?);
    }
    recast(&ticks.finish(), to, to)
}
