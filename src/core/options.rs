//! Reading the values of options, and keeping secret ones out of logs.

use std::fmt;
use std::time::Duration;

use chrono::Utc;

use crate::error::{Error, Result};

/// A value that `Debug` does not show.
#[derive(Clone, PartialEq, Default)]
pub struct Secret<T>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// A whole number times the factor that `unit` gives for the text after it.
fn scaled(text: &str, unit: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    number.parse::<u64>().ok()?.checked_mul(unit(&suffix.trim().to_lowercase())?)
}

fn duration(text: &str) -> Option<Duration> {
    const YEAR: u64 = 365 * 86_400_000;
    let millis = scaled(text, |unit| match unit {
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => Some(1),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1000),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    });
    millis.map(|ms| Duration::from_millis(ms.min(YEAR)))
}

/// A duration above zero, such as `500ms`, `30 s`, `2min`. A bare number is in ms.
pub fn parse_duration(text: &str) -> Result<Duration> {
    duration(text).filter(|duration| !duration.is_zero()).ok_or_else(|| {
        Error::invalid(format!(
            "'{text}' is not a duration greater than 0, such as '500ms' or '30s'"
        ))
    })
}

/// A duration that may be zero.
pub fn parse_age(text: &str) -> Result<Duration> {
    duration(text)
        .ok_or_else(|| Error::invalid(format!("'{text}' is not a duration such as '0s' or '30s'")))
}

/// A number of bytes, such as `512kb`, `64 mb`, `1g`.
pub fn parse_size(text: &str) -> Result<usize> {
    let bytes = scaled(text, |unit| match unit {
        "" | "b" | "bytes" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    });
    bytes
        .and_then(|bytes| usize::try_from(bytes).ok())
        .ok_or_else(|| Error::invalid(format!("'{text}' is not a size such as '512kb' or '64mb'")))
}

/// Some programs write every number of a JSON file with a point.
fn whole(text: &str) -> Option<usize> {
    text.trim().strip_suffix(".0").unwrap_or(text.trim()).parse().ok()
}

pub fn parse_count(text: &str) -> Result<usize> {
    whole(text).ok_or_else(|| Error::invalid(format!("'{text}' is not a whole number, 0 or more")))
}

pub fn parse_positive(text: &str) -> Result<usize> {
    let number = whole(text).filter(|n| *n > 0);
    number.ok_or_else(|| Error::invalid(format!("'{text}' is not a whole number greater than 0")))
}

pub fn parse_bool(text: &str) -> Result<bool> {
    either(text, "false", "true")
}

/// Whether `text` is `on` rather than `off`, in any case.
pub fn either(text: &str, off: &str, on: &str) -> Result<bool> {
    match text.trim() {
        text if text.eq_ignore_ascii_case(on) => Ok(true),
        text if text.eq_ignore_ascii_case(off) => Ok(false),
        text => Err(Error::invalid(format!("'{text}' is neither '{off}' nor '{on}'"))),
    }
}

/// Milliseconds since 1970 of a date or timestamp, in UTC unless it names a zone.
///
/// Commit times are whole milliseconds, so rounding up keeps a start inclusive and a stop exclusive.
pub fn parse_timestamp(text: &str) -> Option<i64> {
    let time = arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, text.trim()).ok()?;
    Some(time.timestamp_millis() + i64::from(time.timestamp_subsec_nanos() % 1_000_000 != 0))
}
