//! A table is its lake and then its log, whichever of them a row is read from.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_fluss::FlussSession;
use datafusion_fluss::local::LakeFormat;
use futures::future::join_all;

use super::in_both_formats;
use super::model::{EXPIRING, Kind, Model, PREFER_LAKE, assert_same, lake_db};
use crate::support::{cells, connect};

in_both_formats!(
    every_kind_of_table_is_its_lake_and_its_tail,
    log_that_has_expired_is_read_from_the_lake,
    dropped_partitions_stay_in_the_table,
    no_query_sees_a_row_twice_or_misses_one_while_it_is_tiered,
    large_table_is_read_from_its_lake_where_that_is_cheaper,
);

async fn every_kind_of_table_is_its_lake_and_its_tail(format: LakeFormat) {
    let db = lake_db(format).await;
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    let kinds = [Kind::Log, Kind::BucketedLog, Kind::Keyed].into_iter();
    let cases = kinds.flat_map(|kind| [(kind, false), (kind, true)]).enumerate();
    let case = async |(i, (kind, partitioned))| {
        let mut table = Model::create(&db, &format!("t{i}"), kind, partitioned, "").await;
        reader.check(&format!("SELECT * FROM t{i}$lake"), &[]).await;
        for _ in 0..3 {
            table.change(200).await;
            table.tiered().await;
        }
        table.freeze().await;
        table.check(&reader, "$lake").await;
        table.check(&reader, "").await;
        // The second time, the lake's rows come from the cache, and the tail has grown.
        for _ in 0..2 {
            table.change(50).await;
            table.check(&reader, "").await;
        }
        let plan = reader.explain(&format!("SELECT * FROM t{i}")).await;
        assert!(plan.contains(":lake "), "{kind:?}: {plan}");
        table.check(&db, "").await;
        reader
            .check(&format!("SELECT count(snapshot_id) >= 3 FROM t{i}$lake$snapshots"), &["true"])
            .await;
    };
    join_all(cases.map(case)).await;
}

async fn log_that_has_expired_is_read_from_the_lake(format: LakeFormat) {
    let db = lake_db(format).await;
    let case = async |(name, kind)| {
        let mut table = Model::create(&db, name, kind, false, EXPIRING).await;
        table.expire().await;
        table.freeze().await;
        table.append(10).await;
        table.check(&db, "").await;
        let total = table.rows.len();
        db.check(&format!("SELECT count(*) < {total} FROM {name}$log"), &["true"]).await;
        let (_, read) = db.measure(&format!("SELECT count(*) FROM {name}"), "rows_read").await;
        assert_eq!(read, 0, "the metadata has the count");

        // Each offset of each bucket comes once, with its commit time.
        let scan = format!("fluss_scan('{}', start => 'full', metadata => true)", db.table(name));
        let places = format!(
            "SELECT __bucket, count(DISTINCT __offset), count(__timestamp), max(__offset) + 1
             FROM {scan} GROUP BY __bucket"
        );
        let ends = format!(
            "SELECT bucket, latest_offset, latest_offset + 0, latest_offset * 1 FROM {name}$buckets"
        );
        assert_eq!(db.rows(&places).await, db.rows(&ends).await);
        db.check(
            &format!("SELECT count(*) FROM {scan} WHERE __bucket = 1 AND __offset < 5"),
            &["5"],
        )
        .await;
        let early =
            format!("fluss_scan('{}', start => 'full', stop => '2020-01-01')", db.table(name));
        db.refuses(&format!("SELECT * FROM {early}"), "cannot stop before").await;
    };
    join_all([("plain", Kind::Log), ("bucketed", Kind::BucketedLog)].map(case)).await;
}

async fn dropped_partitions_stay_in_the_table(format: LakeFormat) {
    let db = lake_db(format).await;
    let case = async |(name, kind)| {
        let mut table = Model::create(&db, name, kind, true, "").await;
        for _ in 0..2 {
            table.change(150).await;
            table.tiered().await;
        }
        db.run(&format!("ALTER TABLE {name} DROP PARTITION (p = 'a')")).await;
        table.check(&db, "").await;
        let (id, v) =
            table.rows.iter().map(|(id, v)| (*id, *v)).find(|(id, _)| id % 3 == 0).unwrap();
        let v = v.to_string();
        // The plan that is kept for a partition in Fluss must not serve one in the lake.
        for _ in 0..3 {
            db.check(&format!("SELECT v FROM {name} WHERE id = -1 AND p = 'b'"), &[]).await;
        }
        db.check(&format!("SELECT v FROM {name} WHERE id = {id} AND p = 'a'"), &[&v]).await;
        db.check(
            &format!("SELECT v FROM (VALUES ({id}, 'a')) s(id, p) JOIN {name} USING (id, p)"),
            &[&v],
        )
        .await;
        let plan = db.explain(&format!("SELECT v FROM {name} WHERE p = 'b'")).await;
        assert!(plan.contains("splits=3") && !plan.contains(":lake "), "{plan}");
        if kind == Kind::Keyed {
            db.refuses(
                &format!("DELETE FROM {name} WHERE v = 1"),
                "live only in the lake, such as 'a'",
            )
            .await;
            db.check(&format!("DELETE FROM {name} WHERE v = 1 AND p <> 'a'"), &["0"]).await;
            let plan = db.explain(&format!("SELECT v FROM {name} WHERE id = 1 AND p = 'b'")).await;
            assert!(plan.contains("FlussLookupExec"), "{plan}");
        }
        // A write makes the partition again, and the lake's rows under that name stay.
        table.append(30).await;
        table.check(&db, "").await;
        table.freeze().await;
        table.check(&db, "").await;
        if kind == Kind::Keyed {
            // The cache has the rows of both by now. Only those that Fluss holds can be changed.
            db.check(&format!("UPDATE {name} SET v = v WHERE p = 'a'"), &["10"]).await;
            table.check(&db, "").await;
        }
    };
    join_all([("log", Kind::Log), ("keyed", Kind::Keyed)].map(case)).await;
}

async fn no_query_sees_a_row_twice_or_misses_one_while_it_is_tiered(format: LakeFormat) {
    const KEYS: i64 = 300;
    let db = lake_db(format).await;
    let compacted = ", 'table.datalake.auto-compaction' = 'true'";
    let mut log =
        Model::create(&db, "log", Kind::Log, true, &format!("{EXPIRING}{compacted}")).await;
    let mut keyed = Model::create(&db, "keyed", Kind::Keyed, false, compacted).await;
    keyed.append(KEYS).await;
    db.run("UPDATE keyed SET v = 0").await;
    // How many rounds have been acknowledged. Each appends rows, and sets every key's `v` to its number.
    let (rounds, done) = (AtomicI64::new(0), AtomicBool::new(false));
    let write = async {
        let enough = "SELECT (SELECT count(*) FROM log$lake$snapshots) > 6
            AND (SELECT count(*) FROM keyed$lake$snapshots) > 6
            AND (SELECT max(earliest_offset) FROM log$buckets) > 0";
        while db.rows(enough).await != ["true"] {
            log.append(KEYS).await;
            db.run("UPDATE keyed SET v = v + 1").await;
            rounds.fetch_add(1, Ordering::SeqCst);
        }
        done.store(true, Ordering::SeqCst);
    };
    let read = async {
        let reader = db.reconnect(&[PREFER_LAKE]).await;
        let numbers = async |sql: &str| -> Vec<i64> {
            cells(&reader.batches(sql).await)[0].iter().map(|cell| cell.parse().unwrap()).collect()
        };
        while !done.load(Ordering::SeqCst) {
            let round = rounds.load(Ordering::SeqCst);
            let acknowledged = round * KEYS;
            let sql = format!(
                "SELECT count(*) - count(DISTINCT id), count(*) FILTER (WHERE id < {acknowledged}) FROM log"
            );
            assert_eq!(numbers(&sql).await, [0, acknowledged]);
            let sql = format!(
                "SELECT count(*), count(DISTINCT id), count(*) FILTER (WHERE v >= {round}) FROM keyed"
            );
            assert_eq!(numbers(&sql).await, [KEYS; 3]);
        }
    };
    tokio::join!(write, read);
    log.freeze().await;
    keyed.freeze().await;
    log.check(&db, "").await;
}

async fn large_table_is_read_from_its_lake_where_that_is_cheaper(format: LakeFormat) {
    let db = lake_db(format).await;
    let mut table = Model::create(&db, "t", Kind::Keyed, false, "").await;
    for _ in 0..3 {
        table.append(20_000).await;
        table.tiered().await;
    }
    table.freeze().await;
    table.change(50).await;
    let uncached = [("client.scanner.cache.memory-size", "0")];
    let reader = db.reconnect(&uncached).await;
    assert!(reader.explain("SELECT * FROM t").await.contains("0:lake "));
    table.check(&reader, "").await;

    let fetched = async |sql: &str| reader.measure(sql, "bytes_fetched").await.1;
    let all = fetched("SELECT sum(v), max(pad) FROM t$lake WHERE __offset >= 0").await;
    assert!(fetched("SELECT max(pad) FROM t$lake").await < all / 4);
    for filter in ["id > 50000", "v BETWEEN 1000 AND 2000"] {
        let sql = format!("SELECT sum(v) FROM t WHERE {filter}");
        assert!(reader.measure(&sql, "rows_pruned").await.1 >= 40_000, "{sql}");
    }
    let plan = reader.explain("SELECT v FROM t$lake WHERE id = 5").await;
    assert!(plan.contains("splits=1 ") || plan.contains("splits=2 "), "{plan}");

    // The keys of this tail do not fit in the pool at once, and the KV snapshots are now the cheaper.
    db.run("UPDATE t SET v = v + 1").await;
    table.rows.values_mut().for_each(|v| *v += 1);
    db.await_snapshots("t").await;
    assert!(reader.explain("SELECT * FROM t").await.contains("0:snapshot "));
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(3 << 20, 1.0).build_arc().unwrap();
    let connection = connect(&db.bootstrap(), &[uncached[0], PREFER_LAKE]);
    let small =
        db.through(FlussSession::builder(connection).runtime(runtime).build().unwrap()).await;
    assert_same(
        &small.rows("SELECT id, v, p FROM t").await,
        &table.expected(|_, _| true),
        "in a small pool",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn filter_does_not_fail_on_a_row_that_the_log_has_replaced() {
    let db = lake_db(LakeFormat::Paimon).await;
    let mut table = Model::create(&db, "t", Kind::Keyed, false, "").await;
    table.append(50).await;
    table.freeze().await;
    db.run("UPDATE t SET v = 1 WHERE v = 0").await;
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    reader.check("SELECT id FROM t WHERE 20 / v > 0", &["0", "1", "2"]).await;
    reader.refuses("SELECT id FROM t WHERE 20 / (v - 10) > 0", "Divide by zero").await;
}
