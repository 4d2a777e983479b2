//! Whether the lake is the cheaper way to rows that Fluss holds too.
//!
//! Costs are in the time that a row of a Parquet file takes. They are rough: the choice matters only
//! where one way is several times as dear as the other.

use fluss_lake::Size;

use crate::meta::TableInfo;

/// With fewer offsets than this, a table is read sooner than its lake is listed.
pub(super) const FEWEST_OFFSETS: u64 = 20_000;

const FILE: u64 = 2000;
/// A lake's row whose key must be compared with those of other files.
const KEYED_ROW: u64 = 2;
/// A record of a log table. It costs the servers too, and no filter passes over it.
const LOG_RECORD: u64 = 2;
/// A row of a KV snapshot, all of whose columns are fetched.
const SNAPSHOT_ROW: u64 = 5;
/// A record of a changelog's tail, which is read twice and hashed.
const CHANGE: u64 = 8;

/// The work of reading some buckets in each way.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub(super) lake: Vec<Size>,
    /// The offsets that the lake stands for.
    pub(super) tiered: u64,
    /// The offsets after the lake's snapshot, and after the KV snapshots.
    pub(super) after_lake: u64,
    pub(super) after_snapshots: u64,
    /// The rows of a primary-key table, if its servers have counted them.
    pub(super) current_rows: Option<u64>,
}

impl Work {
    pub(super) fn favours_lake(&self, table: &TableInfo) -> bool {
        let sum = |of: fn(&Size) -> u64| self.lake.iter().map(of).fold(0, u64::saturating_add);
        let price = |parts: &[(u64, u64)]| -> u128 {
            parts.iter().map(|(count, each)| u128::from(*count) * u128::from(*each)).sum()
        };
        let (files, rows) = (sum(|size| size.files), sum(|size| size.rows));
        if !table.has_primary_key() {
            return price(&[(files, FILE), (rows, 1)]) < price(&[(self.tiered, LOG_RECORD)]);
        }
        let keyed = sum(|size| if size.has_deletes { size.rows } else { 0 });
        let stored = self.current_rows.map_or(rows, |current| current.min(rows));
        price(&[(files, FILE), (rows - keyed, 1), (keyed, KEYED_ROW), (self.after_lake, CHANGE)])
            < price(&[(stored, SNAPSHOT_ROW), (self.after_snapshots, CHANGE)])
    }
}
