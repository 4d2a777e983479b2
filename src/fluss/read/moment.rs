//! What the scans of one query share while it is planned, so that they read a table at one moment.
//!
//! Otherwise a table that is being written would differ between two scans, and a query such as
//! `WHERE v = (SELECT max(v) FROM t)` could give an answer that never held.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::connection::FlussConnection;
use crate::meta::{Bucket, Partition, Snapshot, TableInfo};

tokio::task_local! {
    static MOMENT: Arc<Moment>;
}

/// The planning of one query.
pub struct Moment {
    id: u64,
    tables: Mutex<Vec<(FlussConnection, Identity, Shared)>>,
}

/// A table's id and the time of its creation.
type Identity = (i64, i64);

/// Whoever holds it asks the cluster for what it lacks.
pub(super) type Shared = Arc<tokio::sync::Mutex<Seen>>;

/// What a query has heard of one table.
#[derive(Default)]
pub(super) struct Seen {
    pub(super) partitions: Option<Vec<Partition>>,
    /// By bucket, and by whether its snapshot was asked for.
    pub(super) marks: HashMap<(Bucket, bool), Marks>,
}

/// Where one bucket's log stands.
#[derive(Clone)]
pub(super) struct Marks {
    pub(super) earliest: i64,
    pub(super) latest: i64,
    pub(super) snapshot: Option<Snapshot>,
    /// The offset at each time that the read names, unless that time is still to come.
    pub(super) times: HashMap<i64, i64>,
    /// In a read as of a time, the offset at that time, once the log has proved to tell it.
    pub(super) past: Option<i64>,
}

impl Marks {
    /// The first offset that the log has from a time that the read names.
    pub(super) fn at(&self, millis: i64) -> Option<i64> {
        self.times.get(&millis).copied()
    }
}

impl Moment {
    /// Runs `planning` as that of one query, or as a part of the one that is being planned.
    pub async fn of<F: Future>(planning: F) -> F::Output {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let moment = MOMENT.try_with(Arc::clone).unwrap_or_else(|_| {
            Arc::new(Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), tables: Mutex::default() })
        });
        MOMENT.scope(moment, planning).await
    }

    /// A number that only the query that is being planned has, if one is.
    pub fn id() -> Option<u64> {
        MOMENT.try_with(|moment| moment.id).ok()
    }

    /// What the query that is being planned has heard of `table`. Nothing, if none is.
    pub(super) fn seen(connection: &FlussConnection, table: &TableInfo) -> Shared {
        let key = (table.id, table.created);
        let find = |moment: &Arc<Self>| {
            let mut tables = moment.tables.lock();
            let known = tables.iter().find(|it| it.0.is_same(connection) && it.1 == key);
            known.map(|it| Arc::clone(&it.2)).unwrap_or_else(|| {
                let seen = Shared::default();
                tables.push((connection.clone(), key, Arc::clone(&seen)));
                seen
            })
        };
        MOMENT.try_with(find).unwrap_or_default()
    }
}
