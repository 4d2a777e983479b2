//! The automatic partitions that have expired since a time. No other dropped partition leaves a trace
//! in a table without a lake.

use chrono::DateTime;

use crate::meta::{AutoPartitions, TableInfo};

/// How long after its expiry the coordinator may drop a partition, in milliseconds.
const LAG: i64 = 10 * 60_000;
/// The hours of every zone begin on a multiple of this many milliseconds.
const STEP: i64 = 15 * 60_000;

pub(super) struct Expired {
    /// The index of the partition key that holds the time.
    pub(super) key: usize,
    pub(super) value: String,
    /// The time by which it has been dropped.
    pub(super) gone: i64,
}

/// Those that may have been there at `then` and are past their retention at `now`, the latest first.
pub(super) fn expired(table: &TableInfo, then: i64, now: i64) -> impl Iterator<Item = Expired> {
    let auto = AutoPartitions::of(table);
    let first = then.saturating_sub(LAG).max(table.created) / STEP + 1;
    let last = if auto.is_some() { now / STEP } else { first - 1 };
    (first..=last).rev().filter_map(move |step| {
        let oldest = |step| auto.as_ref()?.oldest_at(DateTime::from_timestamp_millis(step * STEP)?);
        let (key, value) = oldest(step - 1).filter(|kept| Some(kept) < oldest(step).as_ref())?;
        Some(Expired { key, value, gone: step * STEP + LAG })
    })
}

#[cfg(test)]
mod tests {
    use fluss_core::options::parse_timestamp;

    use super::*;
    use crate::format::{TableDefinition, TableName};

    #[test]
    fn partition_counts_from_its_expiry_until_the_coordinator_has_surely_dropped_it() {
        let json = br#"{"bucket_count":1,"partition_key":["p"],"schema":{"columns":[
        {"name":"p","data_type":{"type":"STRING"}}]},"properties":{
        "table.auto-partition.enabled":"true","table.auto-partition.num-retention":"2",
        "table.auto-partition.time-zone":"Asia/Kolkata"}}"#;
        let time = |text: &str| parse_timestamp(&format!("2025-05-{text}:00+05:30")).unwrap();
        let definition = TableDefinition::from_json(json).unwrap();
        let table = TableInfo::new(TableName::new("db", "t"), 1, time("05 00:01"), 1, definition);
        let since = |then| {
            let found = expired(table.as_ref().unwrap(), time(then), time("07 12:00"));
            found.map(|it| (it.value, it.gone)).collect::<Vec<_>>()
        };
        let both = [("20250504", "07 00:10"), ("20250503", "06 00:10")];
        let both = both.map(|(value, gone)| (value.to_owned(), time(gone)));
        assert_eq!(since("05 00:02"), both);
        assert_eq!(since("07 00:09"), both[..1]);
        assert_eq!(since("07 00:10"), []);
    }
}
