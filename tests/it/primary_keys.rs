//! The current rows and the changes of primary-key tables.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use crate::support::{Db, KEYED_FORMATS, since, sorted, supported, take};

fn create(properties: &str) -> String {
    format!("CREATE TABLE t (k INT, v STRING, PRIMARY KEY (k) NOT ENFORCED) WITH ({properties})")
}

/// A database with an empty `t (k, v)`.
async fn keyed(properties: &str) -> Db {
    let db = Db::new().await;
    db.run(&create(properties)).await;
    db
}

#[tokio::test]
async fn log_after_a_snapshot_adds_changes_and_removes_rows() {
    for (key, value) in supported(KEYED_FORMATS) {
        let db = keyed(&format!("'{key}' = '{value}', 'bucket.num' = '2'")).await;
        db.run("INSERT INTO t SELECT value, 'old' FROM generate_series(1, 5)").await;
        db.await_snapshots("t").await;
        db.run("INSERT INTO t VALUES (5, 'new'), (6, 'new'), (7, 'new'), (8, 'new')").await;
        db.check("SELECT count(*), max(k) FROM t", &["8|8"]).await;
        db.await_snapshots("t").await;
        db.run("DELETE FROM t WHERE k IN (2, 4, 7, 8)").await;
        for _ in ["from the log", "from the snapshot"] {
            db.check("SELECT * FROM t", &["1|old", "3|old", "5|new", "6|new"]).await;
            db.check("SELECT v FROM t", &["old", "old", "new", "new"]).await;
            db.check("SELECT count(*) FROM t", &["4"]).await;
            db.await_snapshots("t").await;
        }
    }
}

#[tokio::test]
async fn first_row_table_ends_despite_its_empty_batches() {
    for (key, value) in supported(KEYED_FORMATS) {
        let db = keyed(&format!("'{key}' = '{value}', 'table.merge-engine' = 'first_row'")).await;
        for v in ["a", "b", "b", "b"] {
            db.run(&format!("INSERT INTO t VALUES (1, '{v}')")).await;
        }
        db.check("SELECT v FROM t", &["a"]).await;
        db.check("SELECT * FROM t$log", &["1|a|+I"]).await;
        db.check("SELECT count(*) FROM t$log", &["1"]).await;
        db.check("SELECT count(*) FROM t", &["1"]).await;
    }
}

#[tokio::test]
async fn projected_reads_pass_empty_batches_wherever_they_lie() {
    let db = keyed("'table.merge-engine' = 'first_row', 'bucket.num' = '1'").await;
    let scan = |ends: &str| format!("SELECT k FROM fluss_scan('{}.t', {ends})", db.name);
    // Each repeated key writes an empty batch: at the offsets 1, 2 and 4.
    for k in [1, 1, 1, 2, 2] {
        db.run(&format!("INSERT INTO t VALUES ({k}, 'v')")).await;
    }
    db.check("SELECT k FROM t", &["1", "2"]).await;
    for (ends, keys) in [
        ("start => 'earliest'", &["1", "2"][..]),
        ("start => '0:1'", &["2"][..]),
        ("stop => '0:2'", &["1"][..]),
        ("start => '0:1', stop => '0:3'", &[][..]),
        ("start => '0:4'", &[][..]),
    ] {
        db.check(&scan(ends), keys).await;
    }
    let mut stream = db.start(&scan("start => 'latest', stop => 'never'")).await;
    for k in ["3", "4"] {
        db.run(&format!("INSERT INTO t VALUES (1, 'v'); INSERT INTO t VALUES ({k}, 'v')")).await;
        assert_eq!(take(&mut stream, 1).await, [k]);
    }
}

#[tokio::test]
async fn merge_engines_and_the_wal_image_give_the_merged_row() {
    for (minor, properties, merged) in [
        (7, "'table.merge-engine' = 'first_row'", "1|5"),
        (
            7,
            "'table.merge-engine' = 'versioned', 'table.merge-engine.versioned.ver-column' = 'n'",
            "1|9",
        ),
        (9, "'table.merge-engine' = 'aggregation', 'fields.n.agg' = 'sum'", "1|16"),
        (9, "'table.changelog.image' = 'WAL'", "1|2"),
    ] {
        let db = Db::new().await;
        let create = format!(
            "CREATE TABLE t (k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED) WITH ({properties})"
        );
        if !db.run_since(0, minor, &create).await {
            continue;
        }
        db.run("INSERT INTO t VALUES (1, 5), (2, 1); INSERT INTO t VALUES (1, 9), (1, 2)").await;
        for _ in ["from the log", "from the snapshot"] {
            db.check("SELECT * FROM t", &[merged, "2|1"]).await;
            db.check("SELECT * FROM t WHERE k = 1", &[merged]).await;
            db.check("SELECT count(*) FROM t", &["2"]).await;
            db.await_snapshots("t").await;
        }
        if properties.contains("merge-engine") {
            db.refuses("UPDATE t SET n = 0", "merge").await;
            db.refuses("DELETE FROM t WHERE k = 1", "delete").await;
        }
    }
}

#[tokio::test]
async fn log_has_the_changes_that_java_reads() {
    let db = Db::new().await;
    let properties = KEYED_FORMATS.into_iter().chain([("table.changelog.image", "WAL")]);
    for (i, (key, value)) in supported(properties).into_iter().enumerate() {
        let table = db.table(&format!("t{i}"));
        let options = json!({"primary_key": ["k"], "properties": {key: value}});
        db.peer().create_table(&table, &[("k", "INT"), ("n", "INT")], options);
        db.peer().upsert_in_batches(&table, [[1, 1], [1, 2], [2, 3], [1, 4]], 2);
        db.peer().delete(&table, [[2]]);
        db.peer().delete(&table, [[99]]);
        let log = db.peer().log(&table);
        let expected = log.iter().map(|r| format!("{}|{}|{}", r.offset, r.change, r.row[1]));
        let sql =
            format!("SELECT __offset, __row_kind, n FROM fluss_scan('{table}', metadata => true)");
        assert_eq!(db.rows(&sql).await, sorted(expected), "{value}");
        db.check(&format!("SELECT DISTINCT k FROM {table}$log"), &["1", "2"]).await;
        db.check(&format!("SELECT * FROM {table}"), &["1|4"]).await;
    }
}

#[tokio::test]
async fn snapshots_relation_gives_the_offset_that_each_covers() {
    let db = keyed("'bucket.num' = '1'").await;
    db.check("SELECT * FROM t$snapshots", &[]).await;
    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    db.peer().await_snapshots(&db.table("t"));
    db.check("SELECT \"partition\", bucket, log_offset FROM t$snapshots", &["NULL|0|2"]).await;
    assert!(db.explain("SELECT * FROM t").await.contains("0:snapshot"));
}

/// `properties` need the release `0.minor`.
async fn follows_the_model(seed: u64, minor: u32, properties: &str) {
    let db = Db::new().await;
    if !db.run_since(0, minor, &create(properties)).await {
        return;
    }
    let mut rng = StdRng::seed_from_u64(seed);
    let mut model: BTreeMap<i32, Vec<String>> = BTreeMap::new();
    let mut width = 1;
    for step in 0..24 {
        let first: i32 = rng.random_range(0..40);
        match (step % 8, rng.random_range(0..3_u8)) {
            (3, _) => db.await_snapshots("t").await,
            (5, _) if since(0, 9) => {
                db.run(&format!("ALTER TABLE t ADD c{width} STRING")).await;
                width += 1;
                model.values_mut().for_each(|row| row.push("NULL".to_owned()));
            }
            (_, 0) => {
                db.run(&format!("DELETE FROM t WHERE k BETWEEN {first} AND {first} + 6")).await;
                model.retain(|k, _| !(first..=first + 6).contains(k));
            }
            _ => {
                let mut values = Vec::new();
                for i in 0..12 {
                    let k: i32 = rng.random_range(0..40);
                    let row: Vec<_> = (0..width).map(|c| format!("{step}.{i}.{c}")).collect();
                    values.push(format!("({k}, '{}')", row.join("', '")));
                    model.insert(k, row);
                }
                db.run(&format!("INSERT INTO t VALUES {}", values.join(", "))).await;
            }
        }
        let rows = |keys: std::ops::Range<i32>| {
            sorted(model.range(keys).map(|(k, row)| format!("{k}|{}", row.join("|"))))
        };
        let case = format!("seed {seed}, step {step}");
        assert_eq!(db.rows("SELECT * FROM t").await, rows(0..40), "{case}");
        assert_eq!(db.rows("SELECT count(*) FROM t").await, [model.len().to_string()], "{case}");
        let lookup = format!("SELECT * FROM t WHERE k IN ({first}, {}, {})", first + 1, first + 2);
        assert_eq!(db.rows(&lookup).await, rows(first..first + 3), "{case}");
    }
}

#[tokio::test]
async fn random_changes_match_a_model() {
    follows_the_model(1, 7, "'bucket.num' = '3'").await;
}

#[tokio::test]
async fn random_changes_in_a_compacted_log_match_a_model() {
    follows_the_model(2, 9, "'table.log.format' = 'COMPACTED'").await;
}

#[tokio::test]
async fn random_changes_with_the_wal_image_match_a_model() {
    follows_the_model(3, 9, "'bucket.num' = '2', 'table.changelog.image' = 'WAL'").await;
}
