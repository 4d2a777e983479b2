//! How far event time and the clock have come, and what that says about a column's future values.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit};
use chrono::{DateTime, Offset, TimeZone, Utc};
use fluss_core::error::{Error, Result};

const HOUR: i64 = 3_600_000;

/// The latest reading of the clock.
static CLOCK: AtomicI64 = AtomicI64::new(0);

/// Milliseconds since 1970. It stands still rather than go back, because a window that the clock
/// has closed takes no more rows.
pub(crate) fn clock() -> i64 {
    clock_from(Utc::now().timestamp_millis())
}

/// The clock, which from now on shows at least `least`.
pub(crate) fn clock_from(least: i64) -> i64 {
    CLOCK.fetch_max(least, Ordering::Relaxed).max(least)
}

/// The times at the end of a step, in milliseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Times {
    /// The watermark of each input. It is `i64::MIN` until there is one, and `i64::MAX` at the end.
    pub(crate) watermarks: Vec<i64>,
    pub(crate) clock: i64,
}

/// What a column is to a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// A row's own time.
    Instant,
    /// Only tells a window's rows from others. Its end says when it closes.
    WindowStart,
    WindowEnd,
    /// A window's last moment, which serves as the time of its results.
    WindowTime,
}

/// What is known of a column of times: once the watermark has reached `value + lag`, no more rows
/// with that value come, but for late ones.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Timing {
    /// The inputs whose lowest watermark counts. `None` stands for the clock.
    pub(crate) inputs: BTreeSet<Option<usize>>,
    pub(crate) lag: i64,
    pub(crate) role: Role,
    /// The zone whose wall clock the column shows, if the watermark is an instant and it is not.
    pub(crate) zone: Option<String>,
}

impl Timing {
    /// The time of `input`'s rows, or without one the time at which a row is read.
    pub(crate) fn of(input: Option<usize>) -> Self {
        Self { inputs: [input].into(), lag: 0, role: Role::Instant, zone: None }
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.inputs.iter().all(Option::is_none)
    }

    /// The greatest value that no more rows will have.
    pub(crate) fn passed(&self, times: &Times) -> i64 {
        let each = self
            .inputs
            .iter()
            .map(|input| input.map_or(times.clock - 1, |at| times.watermarks[at]));
        match each.min().unwrap_or(i64::MIN) {
            extreme @ (i64::MIN | i64::MAX) => extreme,
            watermark => match self.zone.as_ref().and_then(|zone| zone.parse().ok()) {
                Some(zone) => least_wall_time(watermark.saturating_sub(self.lag), zone),
                None => watermark.saturating_sub(self.lag),
            },
        }
    }
}

/// What the wall clocks of `zone` show at an instant.
pub(crate) fn wall_time(instant: i64, zone: Tz) -> i64 {
    let Some(utc) = DateTime::from_timestamp_millis(instant) else { return instant };
    instant
        + i64::from(zone.offset_from_utc_datetime(&utc.naive_utc()).fix().local_minus_utc()) * 1000
}

/// The earliest that the wall clocks of `zone` will show from `instant` on. It is less than they
/// show now if they are about to be put back.
fn least_wall_time(instant: i64, zone: Tz) -> i64 {
    let offset = |instant| wall_time(instant, zone) - instant;
    let (mut before, mut after) = (instant, instant.saturating_add(3 * HOUR));
    if offset(after) >= offset(instant) {
        return wall_time(instant, zone);
    }
    while after - before > 1 {
        let middle = before + (after - before) / 2;
        *(if offset(middle) == offset(instant) { &mut before } else { &mut after }) = middle;
    }
    wall_time(instant, zone).min(wall_time(after, zone))
}

/// Timestamps as whole milliseconds, rounded down.
pub(crate) fn millis(times: &ArrayRef) -> Result<Int64Array> {
    let DataType::Timestamp(unit, _) = times.data_type() else {
        return Err(Error::invalid("a column of time must be a TIMESTAMP or a TIMESTAMP_LTZ"));
    };
    let numbers = cast(times, &DataType::Int64)?;
    let numbers = numbers.as_primitive::<Int64Type>();
    Ok(match unit {
        TimeUnit::Second => numbers.unary(|seconds| seconds.saturating_mul(1000)),
        TimeUnit::Millisecond => numbers.clone(),
        TimeUnit::Microsecond => numbers.unary(|micros| micros.div_euclid(1000)),
        TimeUnit::Nanosecond => numbers.unary(|nanos| nanos.div_euclid(1_000_000)),
    })
}

#[cfg(test)]
mod tests {
    use fluss_core::options::parse_timestamp;

    use super::*;

    #[test]
    fn hour_that_will_repeat_has_not_passed() {
        // Berlin's clocks went from 03:00 back to 02:00 at 01:00 UTC.
        let at = |time: &str| parse_timestamp(&format!("2025-10-26 {time}:00")).unwrap();
        let timing = Timing { zone: Some("Europe/Berlin".to_owned()), ..Timing::of(Some(0)) };
        let start = at("00:00");
        for (instant, wall) in
            [(start - HOUR, "01:00"), (at("00:30"), "02:00"), (at("01:30"), "02:30")]
        {
            assert_eq!(timing.passed(&Times { watermarks: vec![instant], clock: 0 }), at(wall));
        }
    }
}
