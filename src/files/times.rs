//! Dates and timestamps as files spell them, respelled in ISO 8601.

use std::borrow::Cow;

use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Utc};

use crate::options::Options;

/// The spellings that can mean only one date. `1/2/2024` is not among them.
const UNAMBIGUOUS: [&str; 7] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];

pub(crate) fn in_iso<'a>(text: &'a str, options: &Options) -> Result<Cow<'a, str>, &'static str> {
    let given = [&options.timestamp_format, &options.date_format].into_iter().flatten();
    if let Some(iso) = given.clone().find_map(|format| respelled(text, format)) {
        return Ok(iso.into());
    }
    let is_iso = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, rest @ ..] if rest.is_empty() || rest.get(6) == Some(&b':'));
    if is_iso || (text.len() > 10 && string_to_datetime(&Utc, text).is_ok()) {
        return Ok(text.into());
    }
    if given.count() > 0 {
        return Err("it is no date in the format that was given");
    }
    UNAMBIGUOUS.iter().find_map(|format| respelled(text, format)).map(Cow::Owned).ok_or(
        "it is no date, or could mean more than one. Give its form, as in date_format => 'dd/MM/yyyy' or 'MM/dd/yyyy'",
    )
}

/// A format without a time of day may be followed by one.
fn respelled(text: &str, format: &str) -> Option<String> {
    if let Ok(instant) = DateTime::parse_from_str(text, format) {
        return Some(instant.to_rfc3339());
    }
    let time = NaiveDateTime::parse_from_str(text, format).ok().or_else(|| {
        // With an hour in the format, this would drop it.
        let has_hour = ["%H", "%I", "%k", "%l"].iter().any(|field| format.contains(field));
        let (date, rest) =
            NaiveDate::parse_and_remainder(text, format).ok().filter(|_| !has_hour)?;
        let nanos = match rest.trim_start_matches([' ', ',', 'T']) {
            "" => 0,
            time if time.contains(':') => string_to_time_nanoseconds(time).ok()?,
            _ => return None,
        };
        date.and_time(NaiveTime::MIN).checked_add_signed(TimeDelta::nanoseconds(nanos))
    })?;
    // `%Y` also takes two digits, as a year of the first century.
    (time.year() >= 1000).then(|| match time.time() {
        NaiveTime::MIN => time.date().to_string(),
        _ => time.to_string(),
    })
}
