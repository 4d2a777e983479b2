//! Reads a time by a Java pattern, or in the plain form that Flink's casts take.

use chrono::{Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Utc};

use super::pattern::{DAYS, Item, MONTHS, Pattern, Style};
use super::spans::{NANOS_PER_DAY, NANOS_PER_SECOND, Span};

/// What a text has said so far.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Fields {
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    day_of_year: Option<i64>,
    /// Counted from Monday.
    weekday: Option<usize>,
    hour: Option<i64>,
    hour_of_half: Option<i64>,
    /// 0 before noon, and 1 after.
    half: Option<usize>,
    minute: i64,
    second: i64,
    nanos: i64,
    pub(super) offset: Option<FixedOffset>,
}

impl Fields {
    /// The time, where a field that is too large carries into the next.
    pub(super) fn lenient(&self) -> Option<NaiveDateTime> {
        let year = NaiveDate::from_ymd_opt(self.year.unwrap_or(1970).try_into().ok()?, 1, 1)?;
        let (month, day) = match self.day_of_year.filter(|_| self.day.is_none()) {
            Some(day) => (1, day),
            None => (self.month.unwrap_or(1), self.day.unwrap_or(1)),
        };
        let half = 12 * self.half.unwrap_or(0) as i64;
        let hour = self.hour.unwrap_or(self.hour_of_half.unwrap_or(0) + half);
        let time = Span::Months(1).add(year.and_time(NaiveTime::MIN), month - 1)?;
        let time = Span::Nanos(NANOS_PER_DAY).add(time, day - 1)?;
        let seconds = (hour * 60 + self.minute) * 60 + self.second;
        Span::Nanos(1).add(Span::Nanos(NANOS_PER_SECOND).add(time, seconds)?, self.nanos)
    }

    /// The time, if each field is in its range. A day that the month lacks becomes its last.
    pub(crate) fn strict(mut self) -> Option<NaiveDateTime> {
        let is_within = |field: Option<i64>, last| field.is_none_or(|it| (1..=last).contains(&it));
        let is_midnight = (self.minute, self.second, self.nanos) == (0, 0, 0);
        let is_valid = is_within(self.month, 12)
            && is_within(self.day, 31)
            && is_within(self.day_of_year, 366)
            && self.hour.is_none_or(|hour| hour < 24 || (hour == 24 && is_midnight))
            && self.hour_of_half.is_none_or(|hour| hour < 12)
            && self.minute < 60
            && self.second < 60;
        let start = Self { year: self.year, month: self.month, ..Self::default() }.lenient()?;
        self.day = self.day.map(|day| day.min(start.num_days_in_month().into()));
        // Java drops an hour of the half day if it is not told which half.
        self.hour_of_half = self.hour_of_half.filter(|_| self.half.is_some());
        let time = self.lenient().filter(|_| is_valid)?;
        let weekday = time.weekday().num_days_from_monday() as usize;
        self.weekday.is_none_or(|named| named == weekday).then_some(time)
    }
}

/// The fields of `text`. A lenient pattern ignores what follows them.
pub(crate) fn parse(pattern: &Pattern, text: &str) -> Option<Fields> {
    let mut reader = Reader { rest: text, fields: Fields::default(), style: pattern.style };
    reader.items(&pattern.items)?;
    (reader.rest.is_empty() || pattern.style == Style::Lenient).then_some(reader.fields)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a str,
    fields: Fields,
    style: Style,
}

fn is_number(item: &Item) -> bool {
    matches!(item, Item::Field(letter, count) if "uydDhHkKmsSn".contains(*letter) || ("ML".contains(*letter) && *count < 3))
}

impl Reader<'_> {
    fn items(&mut self, items: &[Item]) -> Option<()> {
        for (at, item) in items.iter().enumerate() {
            match item {
                Item::Text(text) => self.rest = self.rest.strip_prefix(text.as_str())?,
                Item::Field(letter, count) if is_number(item) => {
                    self.number(*letter, *count, items.get(at + 1).is_some_and(is_number))?;
                }
                Item::Field('E', count) => self.fields.weekday = Some(self.name(&DAYS, *count)?),
                Item::Field('a', _) => self.fields.half = Some(self.name(&["AM", "PM"], 4)?),
                Item::Field('M' | 'L', count) => {
                    self.fields.month = Some(self.name(&MONTHS, *count)? as i64 + 1);
                }
                Item::Field(..) => self.fields.offset = Some(self.offset()?),
                Item::Optional(section) => {
                    let before = *self;
                    self.items(section).unwrap_or_else(|| *self = before);
                }
            }
        }
        Some(())
    }

    /// A number of `least` to `most` digits, and how many it has.
    fn digits(&mut self, least: usize, most: usize) -> Option<(i64, usize)> {
        let length = self.rest.bytes().take(most.min(9)).take_while(u8::is_ascii_digit).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        Some((digits.parse().ok().filter(|_| length >= least)?, length))
    }

    fn number(&mut self, letter: char, count: usize, is_followed: bool) -> Option<()> {
        let is_strict = self.style == Style::Strict;
        if !is_strict {
            self.rest = self.rest.trim_start_matches([' ', '\t']);
        }
        let is_fixed = is_followed || (is_strict && (count > 1 || letter == 'S'));
        let (number, length) =
            self.digits(if is_strict { count } else { 1 }, if is_fixed { count } else { 9 })?;
        let fields = &mut self.fields;
        match letter {
            'y' | 'u' if is_strict && count == 2 => fields.year = Some(2000 + number),
            // Two digits mean one of the 80 years before this, or of the 20 after.
            'y' if !is_strict && count <= 2 && length == 2 => {
                let first = i64::from(Utc::now().year()) - 80;
                fields.year = Some(first + (number - first).rem_euclid(100));
            }
            'y' | 'u' => fields.year = Some(number),
            'M' | 'L' => fields.month = Some(number),
            'd' => fields.day = Some(number),
            'D' => fields.day_of_year = Some(number),
            'H' => fields.hour = Some(number),
            'k' => fields.hour = Some(if number == 24 { 0 } else { number }),
            'h' if number == 12 => fields.hour_of_half = Some(0),
            'h' | 'K' => fields.hour_of_half = Some(number),
            'm' => fields.minute = number,
            's' => fields.second = number,
            'S' if is_strict => fields.nanos = number * 10_i64.pow(9 - length as u32),
            'S' => fields.nanos = number * 1_000_000,
            _ => fields.nanos = number,
        }
        Some(())
    }

    /// The index of the name that comes next, which has three letters unless `count` is more.
    fn name(&mut self, names: &[&str], count: usize) -> Option<usize> {
        let is_strict = self.style == Style::Strict;
        let mut lengths =
            [usize::MAX, 3].into_iter().filter(|most| !is_strict || (*most == 3) == (count <= 3));
        let (index, rest) = lengths.find_map(|most| {
            names.iter().enumerate().find_map(|(index, name)| {
                let name = &name[..most.min(name.len())];
                let (word, rest) = self.rest.split_at_checked(name.len())?;
                (word == name || (!is_strict && word.eq_ignore_ascii_case(name)))
                    .then_some((index, rest))
            })
        })?;
        self.rest = rest;
        Some(index)
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn offset(&mut self) -> Option<FixedOffset> {
        let is_named = self.take("Z") || self.take("GMT") || self.take("UTC");
        let sign = match (self.take("+"), self.take("-")) {
            (true, false) => 1,
            (false, true) => -1,
            _ => return FixedOffset::east_opt(0).filter(|_| is_named),
        };
        let hours = self.digits(2, 2)?.0;
        self.take(":");
        let minutes = self.digits(2, 2).map_or(0, |(minutes, _)| minutes);
        FixedOffset::east_opt(sign * (hours * 3600 + minutes * 60) as i32)
    }

    /// A number of one or two digits after `separator`.
    fn after(&mut self, separator: &str) -> Option<i64> {
        self.take(separator).then(|| self.digits(1, 2))?.map(|(number, _)| number)
    }

    fn fraction(&mut self) {
        if self.take(".")
            && let Some((number, length)) = self.digits(1, 9)
        {
            self.fields.nanos = number * 10_i64.pow(9 - length as u32);
        }
    }
}

fn plain(text: &str) -> Reader<'_> {
    Reader { rest: text, fields: Fields::default(), style: Style::Strict }
}

/// The fields of `2024-2-29`, perhaps with `13:04:05` and a fraction.
pub(super) fn plain_fields(text: &str) -> Option<Fields> {
    let mut it = plain(text);
    it.fields.year = Some(it.digits(4, 4)?.0);
    it.fields.month = Some(it.after("-").filter(|month| (1..=12).contains(month))?);
    it.fields.day = Some(it.after("-").filter(|day| (1..=31).contains(day))?);
    if !it.rest.is_empty() {
        it.fields.hour = Some(it.after(" ")?);
        (it.fields.minute, it.fields.second) = (it.after(":")?, it.after(":")?);
        it.fraction();
    }
    it.rest.is_empty().then_some(it.fields)
}

pub(crate) fn plain_timestamp(text: &str) -> Option<NaiveDateTime> {
    plain_fields(text)?.strict()
}

/// A year, perhaps with a month and a day. What follows a space is ignored.
pub(crate) fn plain_date(text: &str) -> Option<NaiveDateTime> {
    let mut parts = text.trim_start().split(' ').next()?.splitn(3, '-').map(str::parse::<u16>);
    let mut next = || parts.next().unwrap_or(Ok(1)).ok();
    let year = next().filter(|year| *year <= 9999)?;
    Some(
        NaiveDate::from_ymd_opt(year.into(), next()?.into(), next()?.into())?
            .and_time(NaiveTime::MIN),
    )
}

/// An hour, perhaps with minutes, seconds and a fraction.
pub(crate) fn plain_time(text: &str) -> Option<NaiveDateTime> {
    let mut it = plain(text.trim());
    it.fields.hour = Some(it.after("")?);
    it.fields.minute = it.after(":").unwrap_or(0);
    it.fields.second = it.after(":").unwrap_or(0);
    it.fraction();
    it.fields.strict().filter(|_| it.rest.is_empty())
}
