//! Every base that Fluss itself has for a table's past, and the end of its history.

use std::fs;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_fluss::{FlussSession, FlussTable};
use fluss_core::options::parse_timestamp;
use futures::TryStreamExt;
use futures::future::join_all;

use super::{Timeline, now, reach};
use crate::support::{Db, cluster, connect, lines, since, sorted};

const KEY: &str = ", PRIMARY KEY (id) NOT ENFORCED) WITH";
const BRIEF: &str = "'table.log.ttl' = '1s', 'table.log.tiered.local-segments' = '1',
    'table.log.arrow.compression.type' = 'NONE'";

#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_table_is_read_as_it_was_at_each_moment() {
    let db = Db::new().await;
    let mut shapes = vec![
        ") WITH ('bucket.num' = '3', 'table.log.tiered.local-segments' = '1')".to_owned(),
        ") PARTITIONED BY (p) WITH ('bucket.num' = '2', 'bucket.key' = 'id')".to_owned(),
        format!("{KEY} ('bucket.num' = '3', 'table.log.tiered.local-segments' = '1')"),
        ", PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p)".to_owned(),
        format!("{KEY} ('table.merge-engine' = 'first_row')"),
    ];
    if since(0, 9) {
        shapes.push(format!("{KEY} ('table.changelog.image' = 'WAL')"));
        shapes.push(format!("{KEY} ('table.log.format' = 'COMPACTED')"));
    }
    let case = async |(i, shape): (usize, &String)| {
        let mut table = Timeline::create(&db, &format!("t{i}"), shape).await;
        // The first rows leave one partition to be made later.
        for count in [2, 150, 150, 60] {
            table.change(count).await;
        }
        if table.is_keyed {
            db.await_snapshots(&table.name).await;
        }
        let last = table.change(30).await;
        // The present is read before and after, so that the cache could mix the two up.
        let present = format!("SELECT id, v FROM t{i}");
        assert_eq!(db.rows(&present).await, table.expected(last, |_, _| true));
        table.check_all(&db).await;
        assert_eq!(db.rows(&present).await, table.expected(last, |_, _| true));
    };
    join_all(shapes.iter().enumerate().map(case)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nearest_base_is_taken_and_another_stands_in_for_it() {
    let db = Db::new().await;
    let mut table = Timeline::create(&db, "t", &format!("{KEY} ('bucket.num' = '1')")).await;
    let (early, late) = (table.change(10).await, table.change(300).await);
    if db.run_since(0, 9, "ALTER TABLE t ADD extra INT").await {
        db.check(&format!("SELECT count(extra), count(*) FROM {}", table.at(early)), &["0|10"])
            .await;
    }
    let last = table.change(60).await;
    db.await_snapshots("t").await;
    assert!(table.plan(&db, early).await.contains("0:replay 0..10"));
    let end = db.rows("SELECT latest_offset FROM t$buckets").await.remove(0);
    for (moment, sign) in [(late, '-'), (last, '+')] {
        let plan = table.plan(&db, moment).await;
        assert!(plan.contains("snapshot") && plan.contains(&format!("{sign}{end}..")), "{plan}");
    }
    table.check_all(&db).await;

    let dir = cluster().remote_data_dir().join("kv").join(&db.name);
    fs::rename(&dir, dir.with_extension("hidden")).unwrap();
    table.check_all(&db).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn history_of_keyed_rows_reaches_as_far_as_what_is_left_of_the_log() {
    let db = Db::new().await;
    let mut table = Timeline::create(&db, "t", &format!("{KEY} ({BRIEF})")).await;
    let gone = table.change(50).await;
    table.expire().await;
    db.await_snapshots("t").await;
    // These fit in the segment that is being written, which never expires.
    let first = table.change(3).await;
    let moments = [table.change(3).await, table.change(3).await];
    db.run("DELETE FROM t WHERE id < 5").await;
    db.await_snapshots("t").await;
    db.until("SELECT latest_offset - earliest_offset < 320 FROM t$buckets").await;

    let skipping = db.reconnect(&[("auto.offset.reset", "earliest")]).await;
    let message = skipping.error(&format!("SELECT count(*) FROM {}", table.at(gone))).await;
    assert!(message.contains("its log from that time has expired"), "{message}");
    let reach = reach(&message);
    db.run(&format!("SELECT * FROM t FOR SYSTEM_TIME AS OF {reach}")).await;
    let before = format!("CAST({reach} AS TIMESTAMP) - INTERVAL '1 millisecond'");
    let oldest = format!("SELECT min(_commit_timestamp) = {before} FROM t$changelog");
    db.check(&oldest, &["true"]).await;
    for moment in first..=moments[1] {
        let is_kept = format!("SELECT {} > {before}", table.moments[moment].0);
        match db.rows(&is_kept).await == ["true"] {
            true => table.check(&db, moment).await,
            false => db.refuses(&format!("SELECT * FROM {}", table.at(moment)), &reach).await,
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn history_of_a_log_without_old_rows_begins_at_a_snapshot() {
    let db = Db::new().await;
    let image = if since(0, 9) { ", 'table.changelog.image' = 'WAL'" } else { "" };
    let mut table = Timeline::create(&db, "t", &format!("{KEY} ({BRIEF}{image})")).await;
    let gone = table.change(50).await;
    table.expire().await;
    let last = table.change(3).await;
    db.await_snapshots("t").await;
    table.check(&db, last).await;
    // Only the snapshot before the latest is old enough after this.
    table.put(vec![0, 1, 4]).await;
    db.await_snapshots("t").await;
    table.check(&db, last).await;
    let message = db.error(&format!("SELECT * FROM {}", table.at(gone))).await;
    assert_eq!(message.contains("'WAL'"), since(0, 9), "{message}");
    reach(&message);
}

#[tokio::test(flavor = "multi_thread")]
async fn log_table_is_refused_at_a_time_when_it_had_rows_that_are_gone() {
    let db = Db::new().await;
    let mut table = Timeline::create(&db, "t", &format!(") WITH ({BRIEF})")).await;
    let gone = table.change(50).await;
    table.expire().await;
    db.until("SELECT latest_offset - earliest_offset < 300 FROM t$buckets").await;
    let message = db.error(&format!("SELECT count(*) FROM {}", table.at(gone))).await;
    assert!(message.contains("have expired") && message.contains("fluss_scan"), "{message}");

    let reach = reach(&message);
    db.until(&format!("SELECT now() > {reach}")).await;
    let left = db.rows("SELECT id FROM t").await;
    db.run("INSERT INTO t (id) VALUES (-1)").await;
    assert_eq!(db.rows(&format!("SELECT id FROM t FOR SYSTEM_TIME AS OF {reach}")).await, left);
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_are_taken_back_in_several_passes_if_their_keys_exceed_the_memory() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (id STRING PRIMARY KEY NOT ENFORCED, v BIGINT) WITH ('bucket.num' = '1');
         INSERT INTO t SELECT repeat('k', 60) || value, value FROM range(60000)",
    )
    .await;
    let then = now().await;
    db.run("UPDATE t SET v = -1 WHERE v % 4 = 0; DELETE FROM t WHERE v % 4 = 1").await;
    db.await_snapshots("t").await;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(12 << 20, 1.0).build_arc().unwrap();
    let session = FlussSession::builder(connect(&db.bootstrap(), &[])).runtime(runtime);
    let small = db.through(session.build().unwrap()).await;
    let sql = format!("SELECT count(id), sum(v) FROM t FOR SYSTEM_TIME AS OF {then}");
    assert!(small.explain(&sql).await.contains("-105000..60000"));
    small.check(&sql, &["60000|1799970000"]).await;

    // A job that is started again after every batch gets each row once.
    let millis = parse_timestamp(then.split('\'').nth(1).unwrap()).unwrap();
    let present = FlussTable::current(&db.connection, &db.table("t")).await.unwrap();
    let (past, mut batches, mut checkpoint) =
        (FlussTable::new(present.source().at(millis)), Vec::new(), None);
    loop {
        let mut stream = past.changes(checkpoint.as_ref()).await.unwrap();
        let Some(batch) = stream.try_next().await.unwrap() else { break };
        batches.push(batch.project(&[1]).unwrap());
        checkpoint = Some(stream.checkpoint());
    }
    assert!(batches.len() > 4 && lines(&batches) == sorted(0..60000));
}

#[tokio::test(flavor = "multi_thread")]
async fn past_stays_the_same_while_the_table_is_written_and_snapshotted() {
    let db = Db::new().await;
    let mut table = Timeline::create(&db, "t", &format!("{KEY} ('bucket.num' = '2')")).await;
    table.change(400).await;
    let moment = table.change(400).await;
    let write = async {
        for _ in 0..3 {
            db.run("UPDATE t SET v = v + 1 WHERE id % 5 = 0; DELETE FROM t WHERE v % 17 = 0").await;
            db.await_snapshots("t").await;
        }
    };
    let read = async {
        loop {
            table.check(&db, moment).await;
        }
    };
    tokio::select! { () = write => table.check(&db, moment).await, () = read => {} }
}
