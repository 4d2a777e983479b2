//! The options of Flink's connector, which a table stores or a hint gives.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use fluss_client::meta::TableInfo;
use fluss_client::read::StartCursor;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::parse_bool;

const MODE: &str = "scan.startup.mode";
const TIMESTAMP: &str = "scan.startup.timestamp";
const IGNORE_DELETE: &str = "sink.ignore-delete";
const INSERT_MISSING: &str = "lookup.insert-if-not-exists";

/// Options that tune Flink's connector and change no result.
const TUNING: [&str; 11] = [
    "lookup.async",
    "lookup.cache",
    "lookup.max-retries",
    "lookup.partial-cache.cache-missing-key",
    "lookup.partial-cache.expire-after-access",
    "lookup.partial-cache.expire-after-write",
    "lookup.partial-cache.max-rows",
    "scan.kv.snapshot.lease.duration",
    "scan.kv.snapshot.lease.id",
    "sink.bucket-shuffle",
    "sink.distribution-mode",
];

pub struct ConnectorOptions<'a>(&'a BTreeMap<String, String>);

impl<'a> ConnectorOptions<'a> {
    pub fn of(table: &'a TableInfo) -> Self {
        Self(&table.definition.custom_properties)
    }

    /// Refuses a key that a hint cannot give.
    pub fn check_key(key: &str) -> Result<()> {
        let obeyed = [MODE, TIMESTAMP, IGNORE_DELETE, INSERT_MISSING];
        if TUNING.contains(&key) {
            log::warn!("the option '{key}' tunes Flink's connector, and has no effect here");
        } else if !obeyed.contains(&key) {
            return Err(Error::invalid(format!(
                "'{key}' is no option of a read or a write. ALTER TABLE sets a table's options, and SET the session's.{}",
                did_you_mean(key, obeyed.into_iter().chain(TUNING))
            )));
        }
        Ok(())
    }

    fn flag(&self, key: &str) -> Result<bool> {
        self.0.get(key).map_or(Ok(false), |flag| {
            parse_bool(flag).map_err(|e| e.context(format_args!("'{key}'")))
        })
    }

    /// Where a live query begins to read. A time without an offset is in `zone`.
    pub fn start(&self, zone: Option<&str>) -> Result<StartCursor> {
        let mode = self.0.get(MODE).map_or("full".to_owned(), |mode| mode.trim().to_lowercase());
        Ok(match (mode.as_str(), self.0.get(TIMESTAMP).map(|time| time.trim())) {
            ("full", _) => StartCursor::Full,
            ("earliest", _) => StartCursor::Earliest,
            ("latest", _) => StartCursor::Latest,
            ("timestamp", Some(time)) => {
                let zone = zone.unwrap_or("UTC").parse::<Tz>()?;
                let spelled = || Some(string_to_datetime(&zone, time).ok()?.timestamp_millis());
                StartCursor::Timestamp(time.parse().ok().or_else(spelled).ok_or_else(|| {
                    Error::invalid(format!(
                        "'{TIMESTAMP}': '{time}' is neither milliseconds since 1970 nor a time such as '2025-03-05 12:00:00'"
                    ))
                })?)
            }
            ("timestamp", None) => {
                return Err(Error::invalid(format!("'{MODE}' = 'timestamp' needs '{TIMESTAMP}'")));
            }
            _ => {
                return Err(Error::invalid(format!(
                    "'{MODE}': '{mode}' is not full, earliest, latest or timestamp"
                )));
            }
        })
    }

    /// Whether a live `INSERT` leaves out the deletes of its query's result.
    pub fn ignores_deletes(&self) -> Result<bool> {
        self.flag(IGNORE_DELETE)
    }

    /// Refuses a lookup that is meant to write.
    pub(crate) fn check_lookup(&self) -> Result<()> {
        match self.flag(INSERT_MISSING)? {
            false => Ok(()),
            true => Err(Error::unsupported(format!(
                "'{INSERT_MISSING}' is not supported, because a query never writes. \
                 INSERT the keys into the table, and join it without FOR SYSTEM_TIME AS OF."
            ))),
        }
    }
}
