//! Dates, times and intervals.

mod arithmetic;
mod fields;
mod format;
mod moments;
mod parse;
mod pattern;
mod spans;
mod texts;

pub(super) use self::arithmetic::{repeat_interval, shift};
pub(super) use self::moments::{Times, build, instant_type, to_utc, zone_of};
pub(super) use self::parse::{plain_date, plain_time, plain_timestamp};
pub(super) use self::pattern::is_java_pattern;
pub(super) use self::spans::{NANOS_PER_DAY, Span, intervals};
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    [arithmetic::functions(), fields::functions(), texts::functions()]
        .into_iter()
        .flatten()
        .collect()
}
