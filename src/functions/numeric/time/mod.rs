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
pub(crate) use self::format::format;
pub(crate) use self::moments::{
    Times, as_time, build, instant_type, session_zone, to_utc, zone_of,
};
pub(crate) use self::parse::{parse, plain_date, plain_time, plain_timestamp};
pub use self::pattern::strftime;
pub(crate) use self::pattern::{Pattern, Style, is_java_pattern};
pub(crate) use self::spans::{NANOS_PER_DAY, Span, intervals};
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    [arithmetic::functions(), fields::functions(), texts::functions()]
        .into_iter()
        .flatten()
        .collect()
}
