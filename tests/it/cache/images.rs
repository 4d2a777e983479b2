//! A primary-key table's cached rows follow its changes.

use std::collections::BTreeMap;

use futures::future::join_all;
use rand::prelude::*;

use super::disk;
use crate::support::{Db, lines, sorted, within};

const SUMS: &str = "SELECT count(*), sum(v) FROM t";

/// A table `t` of the keys to 20,000, each with the value 1, whose snapshots hold all of them.
pub(super) async fn keyed(db: &Db) {
    db.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT, s STRING) WITH ('bucket.num' = '2');
         INSERT INTO t SELECT value, 1, md5(CAST(value AS VARCHAR)) FROM generate_series(1, 20000)",
    )
    .await;
    db.await_snapshots("t").await;
}

#[tokio::test]
async fn query_after_a_write_fetches_only_that_write() {
    let db = Db::new().await;
    keyed(&db).await;
    let writer = db.reconnect(&[]).await;
    let (_, first) = db.measure(SUMS, "bytes_fetched").await;
    for (change, expected) in [
        ("UPDATE t SET v = 11 WHERE id IN (1, 2, 3)", "20000|20030"),
        ("DELETE FROM t WHERE id IN (3, 4)", "19998|20018"),
        ("INSERT INTO t VALUES (4, 100, ''), (0, 1000, '')", "20000|21118"),
    ] {
        writer.run(change).await;
        // A newer snapshot does not make the cached rows useless.
        writer.await_snapshots("t").await;
        let (rows, bytes) = db.measure(SUMS, "bytes_fetched").await;
        assert_eq!(rows, [expected]);
        assert!(bytes > 0 && bytes < first / 50, "{bytes} of {first}");
        assert_eq!(db.measure(SUMS, "bytes_fetched").await.1, 0);
    }
    // The rows are read once more for another column, and then serve both queries.
    let other = "SELECT sum(length(s)) FROM t";
    db.check(other, &[&(19_998 * 32).to_string()]).await;
    for sql in [SUMS, other] {
        assert_eq!(db.measure(sql, "bytes_fetched").await.1, 0, "{sql}");
    }
}

#[tokio::test]
async fn query_sees_the_rows_of_its_plan_after_a_later_query_has_run() {
    let db = Db::new().await;
    keyed(&db).await;
    db.run(SUMS).await;
    db.run("UPDATE t SET v = 2 WHERE id = 1").await;
    let frame = db.session.context().sql(SUMS).await.unwrap();
    let earlier = frame.create_physical_plan().await.unwrap();
    db.run("UPDATE t SET v = 3 WHERE id <= 2").await;
    db.check(SUMS, &["20000|20004"]).await;
    for _ in ["from the rows that its plan holds", "from the snapshot"] {
        let plan = datafusion::physical_plan::execution_plan::reset_plan_states(earlier.clone());
        let rows =
            datafusion::physical_plan::collect(plan.unwrap(), db.session.context().task_ctx());
        assert_eq!(lines(&within(SUMS, rows).await.unwrap()), ["20000|20001"]);
    }
    assert_eq!(db.measure(SUMS, "bytes_fetched").await, (vec!["20000|20004".to_owned()], 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_cache_agrees_with_a_model_after_random_changes() {
    let (db, dir, small) =
        (Db::new().await, tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    keyed(&db).await;
    let memory = |size| ("client.scanner.cache.memory-size", size);
    let tight = [memory("200kb"), disk::on(&small), ("client.scanner.cache.disk-size", "900kb")];
    let readers = [
        db.reconnect(&[]).await,
        db.reconnect(&[memory("300kb")]).await,
        db.reconnect(&[disk::on(&dir)]).await,
        db.reconnect(&[disk::on(&dir), memory("0")]).await,
        db.reconnect(&tight).await,
    ];
    let mut model: BTreeMap<i64, i64> = (1..=20_000).map(|id| (id, 1)).collect();
    let mut rng = StdRng::seed_from_u64(18);
    for step in 2..30 {
        let (from, stride) =
            (rng.random_range(0..21_000), *[1, 7, 900, 9000].choose(&mut rng).unwrap());
        let to = from + rng.random_range(0..6000);
        let (ids, series) =
            ((from..=to).step_by(stride), format!("generate_series({from}, {to}, {stride})"));
        if rng.random_bool(0.3) {
            db.run(&format!("DELETE FROM t WHERE id IN (SELECT value FROM {series})")).await;
            ids.for_each(|id| _ = model.remove(&id));
        } else {
            db.run(&format!("INSERT INTO t SELECT value, {step}, 's' FROM {series}")).await;
            model.extend(ids.map(|id| (id, step)));
        }
        let newcomer = db.reconnect(&[disk::on(&dir)]).await;
        let chosen = readers.iter().chain([&newcomer]).filter(|_| rng.random_bool(0.7));
        let (sql, expected) = match step % 3 {
            0 => {
                let sum: i64 = model.iter().map(|(id, v)| id * v).sum();
                ("SELECT count(s), sum(id * v) FROM t", vec![format!("{}|{sum}", model.len())])
            }
            1 => ("SELECT count(*) FROM t WHERE id + 1 > 0", vec![model.len().to_string()]),
            _ => {
                let rows = model.iter().filter(|(id, v)| **v > 1 && **id % 50 == 0);
                let rows = sorted(rows.map(|(id, v)| format!("{id}|{v}")));
                ("SELECT id, v FROM t WHERE v > 1 AND id % 50 = 0", rows)
            }
        };
        for found in join_all(chosen.map(|reader| reader.rows(sql))).await {
            assert_eq!(found, expected, "step {step}");
        }
    }
}
