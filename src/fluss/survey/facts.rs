//! What a survey can find out.

use fluss_core::error::Error;

use crate::meta::{Bucket, Partition, Snapshot, TableInfo};

/// The facts that are worth their requests. Each includes those that it rests on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wants(u16);

impl Wants {
    pub const NAMES: Self = Self(0);
    pub const PARTS: Self = Self(1);
    pub const BUCKETS: Self = Self(1 << 1).and(Self::PARTS);
    pub const PLACEMENT: Self = Self(1 << 2).and(Self::BUCKETS);
    pub const OFFSETS: Self = Self(1 << 3).and(Self::PLACEMENT);
    pub const WRITES: Self = Self(1 << 4).and(Self::OFFSETS);
    pub const ROWS: Self = Self(1 << 5).and(Self::OFFSETS);
    pub const SNAPSHOTS: Self = Self(1 << 6).and(Self::BUCKETS);
    pub const SIZES: Self = Self(1 << 7).and(Self::SNAPSHOTS);
    pub const LAKE: Self = Self(1 << 8).and(Self::BUCKETS);
    pub const LAG: Self = Self::LAKE.and(Self::OFFSETS);
    pub const PENDING: Self = Self(1 << 9).and(Self::LAG);

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn has(self, other: Self) -> bool {
        self.and(other) == self
    }
}

/// A partition, or the whole of a table that has none.
#[derive(Debug)]
pub struct Part {
    pub partition: Option<Partition>,
    pub buckets: Vec<BucketFacts>,
}

impl Part {
    pub(super) fn new(partition: Option<Partition>) -> Self {
        Self { partition, buckets: Vec::new() }
    }

    pub(super) fn id(&self) -> Option<i64> {
        self.partition.as_ref().map(|partition| partition.id)
    }

    pub(super) fn is_troubled(&self) -> bool {
        self.buckets.iter().any(|facts| facts.problem.is_some() || facts.base_problem.is_some())
    }

    pub fn bucket_count(&self, table: &TableInfo) -> i32 {
        self.partition.as_ref().map_or(table.buckets, |partition| partition.buckets)
    }
}

/// A fact is `None` if it was not wanted, does not apply or could not be had. Times are
/// milliseconds since 1970.
#[derive(Debug, Default)]
pub struct BucketFacts {
    pub(super) partition: Option<i64>,
    /// How many buckets its part has, which a request must name.
    pub(super) siblings: i32,
    pub index: i32,
    /// `None` also if the server that is said to lead is not alive.
    pub leader: Option<i32>,
    pub replicas: Option<Vec<i32>>,
    /// Servers tell it from 1.0 on.
    pub in_sync: Option<Vec<i32>>,
    pub earliest: Option<i64>,
    pub latest: Option<i64>,
    pub latest_write: Option<i64>,
    pub rows: Option<i64>,
    /// Why its log cannot be read.
    pub problem: Option<Error>,
    pub snapshot: Option<Snapshot>,
    /// 0 for a bucket of a primary-key table that has no snapshot yet.
    pub snapshot_bytes: Option<i64>,
    pub lake_snapshot: Option<i64>,
    /// The first offset that the lake lacks.
    pub lake_offset: Option<i64>,
    /// When the oldest record that the lake lacks was committed.
    pub oldest_pending: Option<i64>,
    /// Why a fact of its snapshot or its lake is missing.
    pub base_problem: Option<Error>,
}

impl BucketFacts {
    pub(super) fn bucket(&self, table: &TableInfo) -> Bucket {
        Bucket { table: table.id, partition: self.partition, index: self.index }
    }

    /// How many offsets the log still holds.
    pub fn retained(&self) -> Option<i64> {
        Some(self.latest?.saturating_sub(self.earliest?).max(0))
    }

    /// How many of those the lake lacks.
    pub fn lag(&self) -> Option<i64> {
        Some(self.latest?.saturating_sub(self.lake_offset?).clamp(0, self.retained()?))
    }
}
