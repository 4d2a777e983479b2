//! What this crate keeps in a table's custom properties. They must stay readable.
//!
//! They are under `schema.`, the one prefix of which Flink reads nothing that it does not know.

use std::collections::BTreeMap;
use std::time::Duration;

use fluss_client::format::TableName;
use fluss_client::meta::Client;
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_duration;
use fluss_functions::Dialect;

/// A table that has this property shows its computed columns to every query. A table that Flink has
/// made lacks it, and in batch mode `*` goes on meaning its stored columns.
pub(crate) const ALWAYS_SHOWN: &str = "schema.datafusion.shows-computed";

const PREFIX: &str = "schema.datafusion.materialized.";
const VERSION: &str = "1";
/// The key of a result that has at most one row, since a Fluss key needs a column.
pub(crate) const ONLY_KEY: &str = "__key";
pub(crate) const DEFAULT_FRESHNESS: Duration = Duration::from_secs(60);

/// What a materialized table stores of its query.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct Materialized {
    pub(crate) query: String,
    /// The name by which the query knows the table's own cluster, besides `fluss`.
    pub(crate) catalog: Option<String>,
    pub(crate) dialect: Dialect,
    /// The database of the names that have none.
    pub(crate) database: String,
    pub(crate) zone: Option<String>,
    pub(crate) ttl: Option<Duration>,
    /// How far behind the table is meant to be at most.
    pub freshness: Duration,
    /// When it was last known to be current, in milliseconds since 1970.
    pub(crate) refreshed_at: Option<i64>,
}

impl Materialized {
    /// The definition in a table's custom properties, if they hold one.
    pub fn of(properties: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let get = |name: &str| properties.get(&format!("{PREFIX}{name}")).cloned();
        let Some(query) = get("query") else { return Ok(None) };
        if get("version").as_deref() != Some(VERSION) {
            return Err(Error::unsupported("its query is stored in the format of a later release"));
        }
        Ok(Some(Self {
            query,
            catalog: get("catalog"),
            dialect: match get("dialect").as_deref() {
                Some("flink") => Dialect::Flink,
                _ => Dialect::DataFusion,
            },
            database: get("database").unwrap_or_default(),
            zone: get("time-zone"),
            ttl: get("state-ttl").as_deref().map(parse_duration).transpose()?,
            freshness: get("freshness").as_deref().map_or(Ok(DEFAULT_FRESHNESS), parse_duration)?,
            refreshed_at: get("refreshed-at").and_then(|time| time.parse().ok()),
        }))
    }

    pub(crate) fn properties(&self) -> impl Iterator<Item = (String, String)> {
        let millis = |time: Duration| format!("{}ms", time.as_millis());
        let all = [
            ("version", Some(VERSION.to_owned())),
            ("query", Some(self.query.clone())),
            ("catalog", self.catalog.clone()),
            ("dialect", (self.dialect == Dialect::Flink).then(|| "flink".to_owned())),
            ("database", Some(self.database.clone())),
            ("time-zone", self.zone.clone()),
            ("state-ttl", self.ttl.map(millis)),
            ("freshness", Some(millis(self.freshness))),
        ];
        all.into_iter().filter_map(|(name, value)| Some((format!("{PREFIX}{name}"), value?)))
    }

    /// Stores with `table` that it was current at `time`, in milliseconds since 1970.
    pub async fn record(client: &Client, table: &TableName, time: i64) -> Result<()> {
        client
            .alter_properties(table, &[(format!("{PREFIX}refreshed-at"), Some(time.to_string()))])
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable_and_a_later_one_is_refused() {
        let mut stored: BTreeMap<_, _> =
            serde_json::from_str(include_str!("../../tests/fixtures/materialized-v1.json"))
                .unwrap();
        let Materialized { query, database, zone, ttl, freshness, refreshed_at, .. } =
            Materialized::of(&stored).unwrap().unwrap();
        assert_eq!(
            [query, database, zone.unwrap()],
            ["SELECT count(*) AS n FROM orders", "shop", "Asia/Shanghai"]
        );
        assert_eq!([ttl.unwrap().as_secs(), freshness.as_secs()], [3600, 10]);
        assert_eq!(refreshed_at, Some(1_767_225_600_000));
        stored.insert(format!("{PREFIX}version"), "2".to_owned());
        assert!(Materialized::of(&stored).unwrap_err().to_string().contains("later release"));
    }
}
