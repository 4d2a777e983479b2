//! Which release of Fluss a cluster runs, and which one a table's features need.
//!
//! An older server refuses some features without saying which release has them. It accepts other
//! features, and then ignores them or fails on the first row. So the client checks beforehand.

use std::fmt;

use fluss_core::error::{Error, Result};
use fluss_core::types::TypeKind;

use super::client::Client;
use crate::format::TableDefinition;
use crate::wire::Request;
use crate::wire::messages::{AcquireLease, AlterTable, ApiVersions};

/// A release, by its major and minor number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(u8, u8);

impl Release {
    const V0_7: Self = Self(0, 7);
    pub(crate) const V0_8: Self = Self(0, 8);
    pub(crate) const V0_9: Self = Self(0, 9);
    pub(crate) const V1_0: Self = Self(1, 0);
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The first release that has a feature, and the feature in words.
type Need = (Release, String);

const ALTER_DATABASE: i16 = 1060;

/// A server does not tell its version, but each release gave the coordinator a new call.
const FIRST_CALLS: [(i16, Release); 3] = [
    (ALTER_DATABASE, Release::V1_0),
    (AcquireLease::KEY, Release::V0_9),
    (AlterTable::KEY, Release::V0_8),
];

impl Client {
    /// Fails unless the cluster meets all of `needs`.
    pub(crate) async fn require(&self, needs: Vec<Need>) -> Result<()> {
        let Some((needed, feature)) = needs.into_iter().max() else { return Ok(()) };
        let calls = self.command(&ApiVersions::of(self.options())).await?.apis;
        let actual = FIRST_CALLS
            .into_iter()
            .find(|(key, _)| calls.iter().any(|call| call.key == i32::from(*key)))
            .map_or(Release::V0_7, |(_, release)| release);
        if actual < needed {
            return Err(Error::unsupported(format!(
                "{feature} needs Fluss {needed} or later, and this cluster runs {actual}"
            )));
        }
        Ok(())
    }
}

/// What a table needs beyond the oldest release.
pub(crate) fn needs_of_table(table: &TableDefinition) -> Vec<Need> {
    let mut needs: Vec<_> =
        table.properties.iter().filter_map(|(key, value)| need_of_option(key, value)).collect();
    for column in &table.columns {
        let name = &column.name;
        if column.data_type.is_nested() {
            needs.push((Release::V0_9, format!("the nested type of column '{name}'")));
        }
        if table.auto_increment.contains(name) {
            needs.push((Release::V0_9, format!("the auto-increment column '{name}'")));
        }
        if table.partition_keys.contains(name) && column.data_type.kind != TypeKind::String {
            needs.push((Release::V0_8, format!("the partition key '{name}', not being a STRING,")));
        }
    }
    needs
}

/// What a table's option needs, if the oldest release lacks it.
pub(crate) fn need_of_option(key: &str, value: &str) -> Option<Need> {
    let release = match key.strip_prefix("table.")? {
        "delete.behavior" | "datalake.auto-compaction" => Release::V0_8,
        "log.format" if value.eq_ignore_ascii_case("compacted") => Release::V0_9,
        "merge-engine" if value.eq_ignore_ascii_case("aggregation") => Release::V0_9,
        "changelog.image"
        | "kv.format-version"
        | "auto-increment.cache-size"
        | "datalake.auto-expire-snapshot" => Release::V0_9,
        "statistics.columns"
        | "log.local-ttl"
        | "kv.standby-replica.enabled"
        | "auto-partition.time-format"
        | "datalake.historical-partition.enabled" => Release::V1_0,
        _ => return None,
    };
    Some((release, format!("'{key}' = '{value}'")))
}
