//! Which partitions a table with automatic partitions keeps.
//!
//! The coordinator drops every partition whose time sorts, as text, before that of the oldest
//! partition to retain. Until it next looks, such a partition takes rows like any other.

use arrow::array::timezone::Tz;
use chrono::{DateTime, Datelike, Local, Months, NaiveDateTime, TimeDelta, Timelike, Utc};
use fluss_core::error::{Error, Result};

use super::table_info::TableInfo;

/// Midnight falls on a multiple of this many seconds since 1970, in every zone of today.
const STEP_SECONDS: i64 = 900;
/// The step at which the year 9000 begins. What is kept until then is kept for ever.
const LAST_STEP: i64 = 221_845_392_000 / STEP_SECONDS;

pub struct AutoPartitions<'a> {
    table: &'a TableInfo,
    /// The index, within the partition key, of the column that holds the time.
    key: usize,
    unit: String,
    /// A pattern of Java's `DateTimeFormatter`.
    format: &'a str,
    retention: u32,
    zone: Option<Tz>,
}

impl<'a> AutoPartitions<'a> {
    /// `None` unless the servers drop partitions of `table`.
    pub fn of(table: &'a TableInfo) -> Option<Self> {
        let definition = &table.definition;
        if !definition.has_property("table.auto-partition.enabled", "true") {
            return None;
        }
        let property = |name: &str| -> Option<&'a str> {
            Some(definition.properties.get(&format!("table.auto-partition.{name}"))?.trim())
        };
        let unit = property("time-unit").unwrap_or("day").to_lowercase();
        let usual = match unit.as_str() {
            "year" => "yyyy",
            "quarter" => "yyyyQ",
            "month" => "yyyyMM",
            "day" => "yyyyMMdd",
            "hour" => "yyyyMMddHH",
            _ => return None,
        };
        let position = |key: &str| definition.partition_keys.iter().position(|name| name == key);
        Some(Self {
            table,
            key: property("key").map_or(Some(0), position)?,
            unit,
            format: property("time-format").unwrap_or(usual),
            // A negative number keeps all partitions.
            retention: property("num-retention").unwrap_or("7").parse().ok()?,
            zone: property("time-zone").and_then(|zone| {
                zone.parse().ok().or_else(|| zone.strip_prefix("GMT")?.parse().ok())
            }),
        })
    }

    /// The zone in which the table's partitions expire, if the table names one.
    pub fn zone(&self) -> Option<String> {
        self.zone.map(|zone| zone.to_string())
    }

    /// The moment from which the coordinator may drop the partition with these `values`, if it ever
    /// will. Without a [zone](Self::zone), the coordinator is taken to go by UTC.
    pub fn expiry(&self, values: &[String]) -> Option<DateTime<Utc>> {
        let value = values.get(self.key)?;
        let at = |step: i64| DateTime::from_timestamp(step * STEP_SECONDS, 0);
        let local = |time: DateTime<Utc>| {
            self.zone.map_or(time.naive_utc(), |zone| time.with_timezone(&zone).naive_local())
        };
        let has_expired = |step: i64| {
            // Hours are counted as they pass, and longer units by the calendar.
            let oldest = match self.unit.as_str() {
                "hour" => local(self.oldest(at(step)?.naive_utc())?.and_utc()),
                _ => self.oldest(local(at(step)?))?,
            };
            Some(*value < self.spell(oldest)?)
        };
        // A search finds the moment also for a name that is no time, and expires by how it sorts.
        let (mut kept, mut expired) = (0, LAST_STEP);
        has_expired(expired).filter(|has| *has)?;
        while expired - kept > 1 {
            let middle = kept.midpoint(expired);
            *if has_expired(middle) == Some(true) { &mut expired } else { &mut kept } = middle;
        }
        at(expired)
    }

    /// Refuses the partition with these `values` if the servers would drop it.
    pub(crate) fn check(&self, values: &[String], exists: bool, now: DateTime<Utc>) -> Result<()> {
        let clock = match self.zone {
            Some(zone) => now.with_timezone(&zone).naive_local(),
            // The coordinator goes by its own zone, which it does not tell. A partition that it
            // has kept is refused only if it has expired in every zone.
            None if exists => now.naive_utc() - TimeDelta::hours(12),
            None => now.with_timezone(&Local).naive_local().min(now.naive_utc()),
        };
        let (Some(value), Some(column), Some(current)) = (
            values.get(self.key),
            self.table.definition.partition_keys.get(self.key),
            self.spell(clock),
        ) else {
            return Ok(());
        };
        let oldest = self.oldest(clock).and_then(|time| self.spell(time)).unwrap_or_default();
        let alike = |(a, b): (u8, u8)| a == b || (a.is_ascii_digit() && b.is_ascii_digit());
        let is_time = value.len() == current.len() && value.bytes().zip(current.bytes()).all(alike);
        // A name that starts with a letter sorts after every time, so it is never dropped.
        let lasts = value.starts_with(|first: char| first > '9') && value > &current;
        let Self { table, unit, format, retention, .. } = self;
        let why = if !is_time && !lasts {
            format!(
                "it is not in the format {format} of the automatic partitions of {}, and the \
                 servers drop partitions by their names. Write it like '{current}'",
                table.name
            )
        } else if *value < oldest {
            format!(
                "it is past the retention of {}, so the servers would drop its partition. \
                 'table.auto-partition.num-retention' is {retention}, and the oldest {unit} that \
                 is kept is '{oldest}'. Filter such rows out, or use a longer retention",
                table.name
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!("column '{column}': cannot store '{value}': {why}")))
    }

    /// The index of the partition key that holds the time, and its oldest value that is kept at `time`.
    pub(crate) fn oldest_at(&self, time: DateTime<Utc>) -> Option<(usize, String)> {
        let clock =
            self.zone.map_or(time.naive_utc(), |zone| time.with_timezone(&zone).naive_local());
        Some((self.key, self.spell(self.oldest(clock)?)?))
    }

    fn oldest(&self, clock: NaiveDateTime) -> Option<NaiveDateTime> {
        let months =
            |each: u32| clock.checked_sub_months(Months::new(self.retention.checked_mul(each)?));
        let hours = |each: i64| {
            clock.checked_sub_signed(TimeDelta::try_hours(i64::from(self.retention) * each)?)
        };
        match self.unit.as_str() {
            "year" => months(12),
            "quarter" => months(3),
            "month" => months(1),
            "day" => hours(24),
            _ => hours(1),
        }
    }

    /// `time` as a partition's value, unless the format has a field that is not known here.
    fn spell(&self, time: NaiveDateTime) -> Option<String> {
        let mut text = String::new();
        for run in self.format.as_bytes().chunk_by(|a, b| a == b) {
            let number = match run {
                b"yyyy" | b"uuuu" => u32::try_from(time.year()).ok()?,
                b"Q" | b"QQ" => time.month0() / 3 + 1,
                b"MM" => time.month(),
                b"dd" => time.day(),
                b"HH" => time.hour(),
                [b'-' | b'_', ..] => {
                    text.extend(run.iter().copied().map(char::from));
                    continue;
                }
                _ => return None,
            };
            text.push_str(&format!("{number:0width$}", width = run.len()));
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{DataType, Field};

    use super::*;
    use crate::format::{TableDefinition, TableName, type_mapper};

    /// A table that retains two partitions.
    fn table(settings: &[(&str, &str)]) -> TableInfo {
        let usual = [("enabled", "true"), ("num-retention", "2"), ("time-zone", "UTC")];
        let properties = usual.iter().chain(settings);
        let definition = TableDefinition {
            columns: vec![type_mapper::to_column(&Field::new("p", DataType::Utf8, true)).unwrap()],
            partition_keys: vec!["p".to_owned()],
            bucket_count: Some(1),
            properties: properties
                .map(|(key, value)| (format!("table.auto-partition.{key}"), value.to_string()))
                .collect(),
            ..TableDefinition::default()
        };
        TableInfo::new(TableName::new("db", "t"), 1, 0, 1, definition).unwrap()
    }

    /// The verdict at 2025-05-08 20:00 UTC.
    fn verdict(settings: &[(&str, &str)], value: &str) -> Result<()> {
        let table = table(settings);
        let now = "2025-05-08T20:00:00Z".parse().unwrap();
        AutoPartitions::of(&table)
            .map_or(Ok(()), |auto| auto.check(&[value.to_owned()], false, now))
    }

    #[test]
    fn oldest_retained_partition_is_taken_and_the_one_before_refused() {
        for (setting, kept, dropped) in [
            (("time-unit", "DAY"), "20250506", "20250505"),
            (("time-unit", "hour"), "2025050818", "2025050817"),
            (("time-unit", "MONTH"), "202503", "202502"),
            (("time-unit", "QUARTER"), "20244", "20243"),
            (("time-unit", "YEAR"), "2023", "2022"),
            (("time-zone", "Asia/Shanghai"), "20250507", "20250506"),
            (("time-format", "yyyy-MM-dd"), "2025-05-06", "2025-05-05"),
        ] {
            verdict(&[setting], kept).unwrap();
            let message = verdict(&[setting], dropped).unwrap_err().to_string();
            assert!(message.contains("retention") && message.contains(kept), "{message}");
        }
    }

    #[test]
    fn partition_expires_when_the_retained_ones_have_ended() {
        let (hours, berlin) = (("time-unit", "HOUR"), ("time-zone", "Europe/Berlin"));
        for (settings, value, expected) in [
            (&[][..], "20240227", Some("2024-03-01 00:00")),
            (&[hours], "2025050822", Some("2025-05-09 01:00")),
            (&[("time-unit", "MONTH")], "202511", Some("2026-02-01 00:00")),
            (&[("time-unit", "QUARTER")], "20252", Some("2026-01-01 00:00")),
            (&[("time-unit", "YEAR")], "2025", Some("2028-01-01 00:00")),
            (&[("time-zone", "Asia/Kathmandu")], "20250506", Some("2025-05-08 18:15")),
            // The clocks go forward between the partition and its end.
            (&[berlin], "20250328", Some("2025-03-30 22:00")),
            (&[berlin, hours], "2025033000", Some("2025-03-30 02:00")),
            (&[], "2025-05-08", Some("2025-01-03 00:00")),
            (&[], "unknown", None),
        ] {
            let expiry = AutoPartitions::of(&table(settings)).unwrap().expiry(&[value.to_owned()]);
            let expiry = expiry.map(|time| time.format("%F %R").to_string());
            assert_eq!(expiry.as_deref(), expected, "{value}");
        }
    }

    #[test]
    fn other_format_is_refused_only_where_it_can_be_dropped() {
        for value in ["2025-05-08", "2031-01-01", "202505", "-1"] {
            assert!(verdict(&[], value).unwrap_err().to_string().contains("yyyyMMdd"));
            verdict(&[("num-retention", "-1")], value).unwrap();
        }
        verdict(&[], "unknown").unwrap();
    }
}
