//! Writes a time by a Java pattern, with the names and weeks of the United States.

use std::fmt::Write;

use arrow::array::timezone::Tz;
use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeZone, Timelike};
use chrono_tz::OffsetName;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;

use super::moments::offset_at;
use super::pattern::{DAYS, Item, MONTHS, Pattern, Style};

/// Appends a time to `out`. With a `zone`, `stored` is an instant in UTC.
pub(crate) fn format(
    pattern: &Pattern,
    stored: NaiveDateTime,
    zone: Option<Tz>,
    out: &mut String,
) -> Result<()> {
    let local = zone.and_then(|zone| stored.checked_add_offset(offset_at(zone, stored)));
    let writer = Writer { style: pattern.style, stored, local: local.unwrap_or(stored), zone };
    writer.items(&pattern.items, out).ok_or_else(|| {
        exec_datafusion_err!(
            "a date pattern asks for the zone of a TIMESTAMP, which has none: cast it to TIMESTAMP_LTZ"
        )
    })
}

struct Writer {
    style: Style,
    stored: NaiveDateTime,
    local: NaiveDateTime,
    zone: Option<Tz>,
}

impl Writer {
    /// Gives `None` if a field is missing.
    fn items(&self, items: &[Item], out: &mut String) -> Option<()> {
        for item in items {
            match item {
                Item::Text(text) => out.push_str(text),
                Item::Field(letter, count) => self.field(*letter, *count, out)?,
                Item::Optional(section) => {
                    let start = out.len();
                    self.items(section, out).unwrap_or_else(|| out.truncate(start));
                }
            }
        }
        Some(())
    }

    fn field(&self, letter: char, count: usize, out: &mut String) -> Option<()> {
        let (time, is_strict) = (self.local, self.style == Style::Strict);
        let name = |full: &'static str| match count {
            ..=3 => &full[..3],
            5 if is_strict => &full[..1],
            _ => full,
        };
        let weekday = time.weekday();
        let text = match letter {
            'G' if is_strict && count == 4 && time.year() > 0 => "Anno Domini",
            'G' => ["BC", "AD"][usize::from(time.year() > 0)],
            'M' | 'L' if count > 2 => name(MONTHS[time.month0() as usize]),
            'E' | 'e' | 'c' if letter == 'E' || count > 2 => {
                name(DAYS[weekday.num_days_from_monday() as usize])
            }
            'a' => ["AM", "PM"][usize::from(time.hour() >= 12)],
            'Q' | 'q' if count == 3 => ["Q1", "Q2", "Q3", "Q4"][time.month0() as usize / 3],
            'Q' | 'q' if count == 4 => ["1st quarter", "2nd quarter", "3rd quarter", "4th quarter"]
                [time.month0() as usize / 3],
            'S' if is_strict => {
                let digits = count.min(9);
                pad(i64::from(time.nanosecond()) / 10_i64.pow(9 - digits as u32), digits, out);
                ""
            }
            'X' | 'x' | 'Z' | 'z' => return self.zone(letter, count, out),
            _ => {
                let is_year = matches!(letter, 'y' | 'Y') || (letter == 'u' && is_strict);
                let number = self.number(letter)?;
                pad(
                    if is_year && count == 2 { number.rem_euclid(100) } else { number },
                    count,
                    out,
                );
                ""
            }
        };
        out.push_str(text);
        Some(())
    }

    fn number(&self, letter: char) -> Option<i64> {
        let time = self.local;
        let weekday = time.weekday().num_days_from_sunday();
        // A week belongs to the year of its Saturday.
        let saturday = || -> Option<NaiveDate> {
            time.date().checked_add_days(chrono::Days::new((6 - weekday).into()))
        };
        Some(i64::from(match letter {
            'u' if self.style == Style::Strict => return Some(time.year().into()),
            'Y' => return Some(saturday()?.year().into()),
            'y' => time.year_ce().1,
            'Q' | 'q' => time.month0() / 3 + 1,
            'M' | 'L' => time.month(),
            'w' => saturday()?.ordinal0() / 7 + 1,
            'W' => (time.day0() + 6 - weekday) / 7 + 1,
            'F' => time.day0() / 7 + 1,
            'd' => time.day(),
            'D' => time.ordinal(),
            'u' => time.weekday().number_from_monday(),
            'e' | 'c' => weekday + 1,
            'H' => time.hour(),
            'k' => (time.hour() + 23) % 24 + 1,
            'h' => time.hour12().1,
            'K' => time.hour() % 12,
            'm' => time.minute(),
            's' => time.second(),
            'S' => time.nanosecond() / 1_000_000,
            'n' => time.nanosecond(),
            _ => return None,
        }))
    }

    fn zone(&self, letter: char, count: usize, out: &mut String) -> Option<()> {
        let zone = self.zone?;
        if letter == 'z'
            && let Ok(named) = zone.to_string().parse::<chrono_tz::Tz>()
            && let Some(short) = named.offset_from_utc_datetime(&self.stored).abbreviation()
        {
            out.push_str(short);
            return Some(());
        }
        let minutes = offset_at(zone, self.stored).local_minus_utc() / 60;
        let (sign, hours, rest) =
            (if minutes < 0 { '-' } else { '+' }, minutes.abs() / 60, minutes.abs() % 60);
        let is_strict = self.style == Style::Strict;
        match (letter, count) {
            ('X', _) if minutes == 0 => write!(out, "Z"),
            ('X' | 'x', 1) if rest == 0 || !is_strict => write!(out, "{sign}{hours:02}"),
            ('z', _) => write!(out, "GMT{sign}{hours:02}:{rest:02}"),
            ('X' | 'x', 3 | 5) => write!(out, "{sign}{hours:02}:{rest:02}"),
            _ => write!(out, "{sign}{hours:02}{rest:02}"),
        }
        .ok()
    }
}

/// Appends `number` with at least `width` digits.
fn pad(number: i64, width: usize, out: &mut String) {
    if number < 0 {
        out.push('-');
    }
    let number = number.unsigned_abs();
    let digits = number.checked_ilog10().unwrap_or(0) + 1;
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits as usize)));
    out.extend(
        (0..digits).rev().map(|place| char::from(b'0' + (number / 10_u64.pow(place) % 10) as u8)),
    );
}
