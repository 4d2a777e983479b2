//! The columns of the system tables that have a row for each table, partition or bucket.

use std::sync::Arc;

use fluss_client::meta::{AutoPartitions, Partition, TableInfo};
use fluss_client::survey::{BucketFacts, Part, Wants};
use fluss_core::error::Error;

use super::columns::Column;
use super::columns::Value::{Flag, Int, Ints, Long, Text, Time};
use super::names;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Grain {
    Tables,
    Partitions,
    Buckets,
    Snapshots,
    LakeLag,
}

/// A table with all its parts, or one part with all its buckets, or one part with one bucket.
pub(super) struct Row {
    table: Arc<TableInfo>,
    parts: Vec<Part>,
}

impl Grain {
    pub(super) fn columns(self) -> &'static [Column<Row>] {
        match self {
            Self::Tables => TABLES,
            Self::Partitions => PARTITIONS,
            Self::Buckets => BUCKETS,
            Self::Snapshots => SNAPSHOTS,
            Self::LakeLag => LAKE_LAG,
        }
    }

    /// What it takes to know which rows there are.
    pub(super) fn wants(self) -> Wants {
        match self {
            Self::Tables => Wants::NAMES,
            Self::Partitions => Wants::PARTS,
            Self::Buckets | Self::LakeLag => Wants::BUCKETS,
            Self::Snapshots => Wants::SNAPSHOTS,
        }
    }

    pub(super) fn covers(self, table: &TableInfo) -> bool {
        match self {
            Self::Tables | Self::Buckets => true,
            Self::Partitions => table.is_partitioned(),
            Self::Snapshots => table.has_primary_key(),
            Self::LakeLag => table.has_lake(),
        }
    }

    pub(super) fn rows(self, table: &Arc<TableInfo>, parts: Vec<Part>) -> Vec<Row> {
        let row = |parts| Row { table: Arc::clone(table), parts };
        let is_shown = |it: &BucketFacts| {
            self != Self::Snapshots || it.snapshot.is_some() || it.base_problem.is_some()
        };
        let singly = |Part { partition, buckets }| {
            let alone = move |facts| Part { partition: partition.clone(), buckets: vec![facts] };
            buckets.into_iter().filter(is_shown).map(alone)
        };
        match self {
            Self::Tables => vec![row(parts)],
            Self::Partitions => parts.into_iter().map(|part| row(vec![part])).collect(),
            _ => parts.into_iter().flat_map(singly).map(|part| row(vec![part])).collect(),
        }
    }
}

impl Row {
    fn buckets(&self) -> impl Iterator<Item = &BucketFacts> {
        self.parts.iter().flat_map(|part| &part.buckets)
    }

    fn bucket(&self) -> Option<&BucketFacts> {
        self.buckets().next()
    }

    fn partition(&self) -> Option<&Partition> {
        self.parts.first()?.partition.as_ref()
    }

    fn property(&self, key: &str) -> Option<String> {
        self.table.definition.properties.get(key).cloned()
    }

    /// NULL if any bucket's share is unknown, because a smaller number would pass for the truth.
    fn sum(&self, share: fn(&BucketFacts) -> Option<i64>) -> Option<i64> {
        self.buckets().try_fold(0, |sum: i64, facts| sum.checked_add(share(facts)?))
    }

    fn latest_write(&self) -> Option<i64> {
        let mut written = self.buckets().filter(|facts| facts.retained() != Some(0));
        written.try_fold(None, |latest, facts| Some(latest.max(Some(facts.latest_write?))))?
    }

    fn expiry(&self) -> Option<i64> {
        Some(AutoPartitions::of(&self.table)?.expiry(&self.partition()?.values)?.timestamp_millis())
    }

    fn problem(&self) -> Option<String> {
        let facts = self.bucket()?;
        facts.problem.as_ref().or(facts.base_problem.as_ref()).map(Error::to_string)
    }
}

type Of = Column<Row>;

const DATABASE: Of =
    Column(names::DATABASE, Wants::NAMES, Text(|row| Some(row.table.name.database.clone())));
const TABLE: Of =
    Column(names::TABLE, Wants::NAMES, Text(|row| Some(row.table.name.table.clone())));
const PARTITION: Of =
    Column(names::PARTITION, Wants::PARTS, Text(|row| Some(row.partition()?.name.clone())));
const BUCKET: Of = Column("bucket", Wants::BUCKETS, Int(|row| Some(row.bucket()?.index)));
const BUCKET_COUNT: Of = Column(
    "buckets",
    Wants::PARTS,
    Long(|row| Some(row.parts.iter().map(|part| i64::from(part.bucket_count(&row.table))).sum())),
);
const LATEST_OFFSET: Of = Column("latest_offset", Wants::OFFSETS, Long(|row| row.bucket()?.latest));
const ROW_COUNT: Of = Column("row_count", Wants::ROWS, Long(|row| row.sum(|it| it.rows)));
const LOG_RECORDS: Of =
    Column("log_records", Wants::OFFSETS, Long(|row| row.sum(BucketFacts::retained)));
const SNAPSHOT_BYTES: Of = Column(
    "snapshot_bytes",
    Wants::SIZES,
    Long(|row| row.sum(|it| it.snapshot_bytes).filter(|_| row.table.has_primary_key())),
);
const LATEST_WRITE: Of = Column("latest_write", Wants::WRITES, Time(Row::latest_write));

const TABLES: &[Of] = &[
    DATABASE,
    TABLE,
    Column("table_id", Wants::NAMES, Long(|row| Some(row.table.id))),
    Column("has_primary_key", Wants::NAMES, Flag(|row| Some(row.table.has_primary_key()))),
    Column("has_lake", Wants::NAMES, Flag(|row| Some(row.table.has_lake()))),
    Column("created_at", Wants::NAMES, Time(|row| Some(row.table.created))),
    Column(
        "replication_factor",
        Wants::NAMES,
        Int(|row| row.property("table.replication.factor")?.parse().ok()),
    ),
    Column(
        "partitions",
        Wants::PARTS,
        Long(|row| row.table.is_partitioned().then_some(row.parts.len() as i64)),
    ),
    BUCKET_COUNT,
    ROW_COUNT,
    LOG_RECORDS,
    SNAPSHOT_BYTES,
    LATEST_WRITE,
];

const PARTITIONS: &[Of] = &[
    DATABASE,
    TABLE,
    PARTITION,
    Column("partition_id", Wants::PARTS, Long(|row| Some(row.partition()?.id))),
    Column("expires_at", Wants::PARTS, Time(Row::expiry)),
    Column("time_zone", Wants::NAMES, Text(|row| AutoPartitions::of(&row.table)?.zone())),
    BUCKET_COUNT,
    ROW_COUNT,
    LOG_RECORDS,
    SNAPSHOT_BYTES,
    LATEST_WRITE,
];

const BUCKETS: &[Of] = &[
    DATABASE,
    TABLE,
    PARTITION,
    BUCKET,
    Column("leader", Wants::PLACEMENT, Int(|row| row.bucket()?.leader)),
    Column("replicas", Wants::PLACEMENT, Ints(|row| row.bucket()?.replicas.clone())),
    Column("in_sync_replicas", Wants::PLACEMENT, Ints(|row| row.bucket()?.in_sync.clone())),
    Column("earliest_offset", Wants::OFFSETS, Long(|row| row.bucket()?.earliest)),
    LATEST_OFFSET,
    ROW_COUNT,
    LATEST_WRITE,
    Column("problem", Wants::OFFSETS, Text(Row::problem)),
];

const SNAPSHOTS: &[Of] = &[
    DATABASE,
    TABLE,
    PARTITION,
    BUCKET,
    Column("snapshot_id", Wants::SNAPSHOTS, Long(|row| Some(row.bucket()?.snapshot?.id))),
    Column("log_offset", Wants::SNAPSHOTS, Long(|row| Some(row.bucket()?.snapshot?.log_offset))),
    SNAPSHOT_BYTES,
    Column("problem", Wants::SIZES, Text(Row::problem)),
];

const LAKE_LAG: &[Of] = &[
    DATABASE,
    TABLE,
    PARTITION,
    BUCKET,
    Column("lake_snapshot_id", Wants::LAKE, Long(|row| row.bucket()?.lake_snapshot)),
    Column("lake_offset", Wants::LAKE, Long(|row| row.bucket()?.lake_offset)),
    LATEST_OFFSET,
    Column("pending_records", Wants::LAG, Long(|row| row.bucket()?.lag())),
    Column("pending_since", Wants::PENDING, Time(|row| row.bucket()?.oldest_pending)),
    Column("problem", Wants::LAG, Text(Row::problem)),
];
