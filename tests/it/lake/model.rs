//! The clusters with a lake, and a table together with what it must hold.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use datafusion_fluss::local::{LakeFormat, LocalCluster};
use fluss_client::format::TableName;
use fluss_client::meta::{Bucket, OffsetKind, Tiered};
use rand::prelude::*;

use crate::support::{Db, brisk_builder, sorted, within};

/// The release whose lake plugins and tiering job the local cluster can fetch.
const FLUSS: &str = "0.9.1-incubating";
pub const TIERED: &str = "'table.datalake.enabled' = 'true', 'table.datalake.freshness' = '1s'";
/// All of a log but its last segment expires as soon as it is in the lake.
pub const EXPIRING: &str = ", 'table.log.ttl' = '1s', 'table.log.tiered.local-segments' = '1',
    'table.log.arrow.compression.type' = 'NONE'";
pub const PREFER_LAKE: (&str, &str) = ("client.scanner.prefer", "lake");

pub fn lake_cluster(format: LakeFormat) -> &'static LocalCluster {
    static CLUSTERS: [OnceLock<LocalCluster>; 2] = [OnceLock::new(), OnceLock::new()];
    CLUSTERS[usize::from(format == LakeFormat::Iceberg)]
        .get_or_init(|| brisk_builder().version(FLUSS).lake(format).start().unwrap())
}

pub async fn lake_db(format: LakeFormat) -> Db {
    Db::on(lake_cluster(format), &[]).await
}

/// Waits until the lake has all that was written to a table.
pub async fn await_tiering(db: &Db, table: &str) {
    let client = db.connection.client();
    let info = client.table(&TableName::new(&db.name, table)).await.unwrap();
    let partitions = match info.is_partitioned() {
        true => client.partitions(&info).await.unwrap().into_iter().map(Some).collect(),
        false => vec![None],
    };
    let ids = partitions.iter().flat_map(|partition| info.split_ids(partition.as_ref()));
    let buckets: Vec<_> = ids.map(|id| Bucket::from(&id)).collect();
    let written = client.offsets(&info, &buckets, OffsetKind::Latest).await.unwrap();
    let has_all =
        |tiered: Tiered| buckets.iter().zip(&written).all(|(b, end)| tiered.offset(*b) >= *end);
    within(&format!("the tiering of {table}"), async {
        while !client.tiered(&info).await.unwrap().is_some_and(has_all) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// A log table without a bucket key.
    Log,
    BucketedLog,
    Keyed,
}

/// A table `(id, v, pad, p)` of three buckets. `p` is one of `a`, `b` and `c`.
pub struct Model {
    pub db: Db,
    pub name: String,
    pub kind: Kind,
    /// `v` by `id`.
    pub rows: BTreeMap<i64, i64>,
    next_id: i64,
    rng: StdRng,
}

/// Picks rows by their `id` and `v`.
type Picks = fn(i64, i64) -> bool;

pub fn partition_of(id: i64) -> &'static str {
    ["a", "b", "c"][(id % 3) as usize]
}

impl Model {
    /// `options` begins with a comma, unless it is empty.
    pub async fn create(db: &Db, name: &str, kind: Kind, partitioned: bool, options: &str) -> Self {
        let (partition, also) = if partitioned { ("PARTITIONED BY (p)", ", p") } else { ("", "") };
        let (key, bucket_key) = match kind {
            Kind::Log => (String::new(), ""),
            Kind::BucketedLog => (String::new(), ", 'bucket.key' = 'id'"),
            Kind::Keyed => (format!(", PRIMARY KEY (id{also}) NOT ENFORCED"), ""),
        };
        db.run(&format!(
            "CREATE TABLE {name} (id BIGINT, v BIGINT, pad STRING, p STRING {key}) {partition}
             WITH ('bucket.num' = '3', {TIERED} {bucket_key} {options})"
        ))
        .await;
        let (rows, rng) = (BTreeMap::new(), StdRng::seed_from_u64(kind as u64));
        Self { db: db.clone(), name: name.to_owned(), kind, rows, next_id: 0, rng }
    }

    /// Adds rows with the next ids. `v` is ten times `id`.
    pub async fn append(&mut self, count: i64) {
        let ids = self.next_id..self.next_id + count;
        self.next_id = ids.end;
        self.put(&format!(
            "(SELECT value AS id, value * 10 AS v FROM range({}, {}))",
            ids.start, ids.end
        ))
        .await;
        self.rows.extend(ids.map(|id| (id, id * 10)));
    }

    async fn put(&self, rows: &str) {
        let sql = format!(
            "INSERT INTO {} (id, v, pad, p) SELECT id, v, repeat('x', 100),
             CASE id % 3 WHEN 0 THEN 'a' WHEN 1 THEN 'b' ELSE 'c' END FROM {rows}",
            self.name
        );
        self.db.run(&sql).await;
    }

    /// Appends rows. In a primary-key table it also updates, deletes and brings back some, twice, so
    /// that one commit of the lake holds several changes of a key.
    pub async fn change(&mut self, count: i64) {
        self.append(count).await;
        for _ in (0..2).filter(|_| self.kind == Kind::Keyed) {
            let mut some = || (0..self.next_id).choose_multiple(&mut self.rng, count as usize / 5);
            let (updated, deleted) = (some(), some());
            let updated: Vec<_> =
                updated.into_iter().map(|id| (id, self.rng.random_range(-999..0))).collect();
            let values: Vec<_> = updated.iter().map(|row| format!("{row:?}")).collect();
            self.put(&format!("(VALUES {}) AS s(id, v)", values.join(", "))).await;
            self.rows.extend(updated);
            let ids: Vec<_> = deleted.iter().map(i64::to_string).collect();
            self.db
                .run(&format!("DELETE FROM {} WHERE id IN ({})", self.name, ids.join(", ")))
                .await;
            self.rows.retain(|id, _| !deleted.contains(id));
        }
    }

    /// Appends rows until all that was written before has left the log for the lake.
    pub async fn expire(&mut self) {
        let sql = format!("SELECT coalesce(max(latest_offset), 0) FROM {}$buckets", self.name);
        let written = self.db.rows(&sql).await.remove(0);
        let sql = format!("SELECT min(earliest_offset) > {written} FROM {}$buckets", self.name);
        within("the expiry", async {
            while self.db.rows(&sql).await != ["true"] {
                for _ in 0..6 {
                    self.append(200).await;
                }
                self.tiered().await;
            }
        })
        .await;
    }

    pub async fn tiered(&self) {
        await_tiering(&self.db, &self.name).await;
    }

    /// Waits until all is tiered, and has the job pass over the table from then on.
    pub async fn freeze(&self) {
        freeze(&self.db, &self.name).await;
    }

    /// The `id|v|p` of the rows that `wanted` picks by their `id` and `v`.
    pub fn expected(&self, wanted: impl Fn(i64, i64) -> bool) -> Vec<String> {
        let rows = self.rows.iter().filter(|(id, v)| wanted(**id, **v));
        sorted(rows.map(|(id, v)| format!("{id}|{v}|{}", partition_of(*id))))
    }

    /// Checks the whole table and some parts of it, as `reader` sees `relation`.
    pub async fn check(&self, reader: &Db, relation: &str) {
        let from = format!("FROM {}{relation}", self.name);
        let filters: [(&str, Picks); 6] = [
            ("id BETWEEN 40 AND 60", |id, _| (40..=60).contains(&id)),
            ("true", |_, _| true),
            // An old version of a row matches these, where the current one does not.
            ("v >= 0", |_, v| v >= 0),
            ("v BETWEEN 100 AND 900 AND p <> 'b'", |id, v| (100..=900).contains(&v) && id % 3 != 1),
            ("v < 0", |_, v| v < 0),
            ("id IN (3, 4, 77) AND p IN ('a', 'c')", |id, _| id == 3 || id == 77),
        ];
        for (filter, wanted) in filters {
            let sql = format!("SELECT id, v, p {from} WHERE {filter}");
            assert_same(&reader.rows(&sql).await, &self.expected(wanted), &sql);
        }
        let (count, sum) = (self.rows.len(), self.rows.values().sum::<i64>());
        reader.check(&format!("SELECT count(*) {from}"), &[&count.to_string()]).await;
        reader.check(&format!("SELECT sum(v) {from}"), &[&sum.to_string()]).await;
    }

    /// The folder of the table's lake.
    pub fn folder(&self, format: LakeFormat) -> PathBuf {
        let database = if format == LakeFormat::Paimon {
            format!("{}.db", self.db.name)
        } else {
            self.db.name.clone()
        };
        lake_cluster(format).warehouse_dir().join(database).join(&self.name)
    }
}

/// Compares sorted rows, and shows only those that differ.
#[track_caller]
pub fn assert_same(found: &[String], expected: &[String], what: &str) {
    let beyond = |a: &[String], b: &[String]| -> Vec<String> {
        a.iter().filter(|row| b.binary_search(row).is_err()).take(5).cloned().collect()
    };
    let (extra, missing) = (beyond(found, expected), beyond(expected, found));
    let counts = (found.len(), expected.len());
    assert!(found == expected, "{what}: {counts:?} rows, extra {extra:?}, missing {missing:?}");
}

pub async fn freeze(db: &Db, table: &str) {
    // The table may be in the job's queue already. It has left that once a later table has.
    let later = format!("after_{table}");
    for table in [table, &later] {
        if table == later {
            db.run(&format!(
                "CREATE TABLE {later} (id INT) WITH ({TIERED}); INSERT INTO {later} VALUES (1)"
            ))
            .await;
        }
        await_tiering(db, table).await;
        db.run(&format!("ALTER TABLE {table} SET ('table.datalake.freshness' = '1h')")).await;
    }
}
