//! Cursors, unbounded queries, and resuming from a checkpoint.

use std::collections::BTreeMap;
use std::time::Duration;

use arrow::array::RecordBatch;
use chrono::{DateTime, Utc};
use datafusion_fluss::{Checkpoint, FlussTable, Output, StartCursor, StopCursor};
use futures::{StreamExt, TryStreamExt};

use crate::support::{Db, cells, lines, sorted, take, within};

/// A database with a log table `t` of the ids 1 and 2, and quick discovery.
async fn two_rows() -> Db {
    let db = Db::new().await.reconnect(&[("scan.partition.discovery.interval", "200ms")]).await;
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1), (2)").await;
    db
}

fn scan(db: &Db, table: &str, arguments: &str) -> String {
    format!("fluss_scan('{}', {arguments})", db.table(table))
}

async fn ids(db: &Db, table: &str, arguments: &str) -> Output {
    db.start(&format!("SELECT id FROM {}", scan(db, table, arguments))).await
}

async fn rest(output: Output) -> Vec<String> {
    lines(&within("the end of the read", output.collect_batches()).await.unwrap())
}

fn time(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap().to_rfc3339()
}

#[tokio::test]
async fn stream_from_latest_yields_only_later_rows() {
    let db = two_rows().await.reconnect(&[("poll.timeout.ms", "50")]).await;
    let mut stream = ids(&db, "t", "start => 'latest', stop => 'never'").await;
    assert!(stream.is_unbounded());
    let early = tokio::time::timeout(Duration::from_millis(300), take(&mut stream, 1)).await;
    assert!(early.is_err(), "{early:?}");
    db.run("INSERT INTO t VALUES (3)").await;
    assert_eq!(take(&mut stream, 1).await, ["3"]);
}

#[tokio::test]
async fn start_time_is_inclusive_and_stop_time_exclusive() {
    let db = two_rows().await;
    for id in [3, 4] {
        // Each batch needs a commit time of its own.
        tokio::time::sleep(Duration::from_millis(5)).await;
        db.run(&format!("INSERT INTO t VALUES ({id})")).await;
    }
    let log = db.peer().log(&db.table("t"));
    let (third, fourth) = (time(log[2].timestamp_ms), time(log[3].timestamp_ms));
    for (arguments, expected) in [
        (format!("start => '{third}'"), &["3", "4"][..]),
        (format!("stop => '{third}'"), &["1", "2"][..]),
        (format!("start => '{third}', stop => '{fourth}'"), &["3"][..]),
        (format!("start => '{}'", time(log[3].timestamp_ms + 1)), &[][..]),
        ("start => '2999-01-01'".to_owned(), &[][..]),
    ] {
        assert_eq!(rest(ids(&db, "t", &arguments).await).await, expected, "{arguments}");
    }
    let all = scan(&db, "t", "metadata => true");
    db.check(&format!("SELECT id FROM {all} WHERE __timestamp = '{third}'"), &["3"]).await;
    db.check(&format!("SELECT id FROM t$changelog WHERE _commit_timestamp > '{third}'"), &["4"])
        .await;
}

#[tokio::test]
async fn stop_in_the_future_is_waited_for() {
    let db = two_rows().await;
    let by_offset = ids(&db, "t", "stop => '0:4'").await;
    let stop = Utc::now().timestamp_millis() + 2000;
    let by_time = ids(&db, "t", &format!("stop => '{}'", time(stop))).await;
    db.run("INSERT INTO t VALUES (3), (4), (5)").await;
    assert_eq!(rest(by_offset).await, ["1", "2", "3", "4"]);
    let found = rest(by_time).await;
    assert!(Utc::now().timestamp_millis() >= stop);
    let log = db.peer().log(&db.table("t"));
    assert_eq!(found, sorted(log.iter().filter(|r| r.timestamp_ms < stop).map(|r| &r.row[0])));
}

#[tokio::test]
async fn full_hands_over_to_the_log_without_gap_or_repeat() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (k INT, n INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '3');
         INSERT INTO t SELECT value, 0 FROM generate_series(1, 50)",
    )
    .await;
    db.await_snapshots("t").await;
    let (halfway, reached) = tokio::sync::oneshot::channel();
    let write = async {
        let mut halfway = Some(halfway);
        for n in 1..=20 {
            db.run(&format!("INSERT INTO t SELECT value, {n} FROM generate_series(1, 50)")).await;
            if let Some(halfway) = halfway.take_if(|_| n == 5) {
                halfway.send(()).unwrap();
            }
        }
    };
    let read = async {
        reached.await.unwrap();
        let relation = scan(&db, "t", "start => 'full', stop => 'never'");
        let mut stream = db.start(&format!("SELECT k, n, __row_kind FROM {relation}")).await;
        let mut seen = BTreeMap::<String, i32>::new();
        while seen.values().filter(|n| **n == 20).count() < 50 {
            for row in cells(&[stream.next().await.unwrap().unwrap()]) {
                let (k, n) = (row[0].clone(), row[1].parse::<i32>().unwrap());
                match row[2].as_str() {
                    "+I" => assert_eq!(seen.insert(k, n), None, "{row:?}"),
                    "-U" => assert_eq!(seen.get(&k), Some(&n), "{row:?}"),
                    _ => assert_eq!(seen.insert(k, n), Some(n - 1), "{row:?}"),
                }
            }
        }
    };
    tokio::join!(within("writing", write), within("reading", read));
}

#[tokio::test]
async fn stream_discovers_new_partitions() {
    let db = two_rows().await;
    db.run("CREATE TABLE parts (id INT, p STRING) PARTITIONED BY (p)").await;
    let mut stream = ids(&db, "parts", "start => 'latest', stop => 'never'").await;
    for id in ["1", "2"] {
        db.run(&format!("INSERT INTO parts VALUES ({id}, 'p{id}')")).await;
        assert_eq!(take(&mut stream, 1).await, [id]);
    }
}

#[tokio::test]
async fn stream_discovers_new_matching_tables() {
    let db = two_rows().await;
    let pattern = format!("{}[.]t[0-9]*", db.name);
    let table = FlussTable::matching(&db.connection, pattern.as_str()).stop(StopCursor::Never);
    let mut stream = table.build().await.unwrap().changes(None).await.unwrap();
    assert_eq!(take(&mut stream, 2).await, ["1|+I", "2|+I"]);
    db.run("CREATE TABLE other AS SELECT id + 10 AS id FROM t; CREATE TABLE t2 LIKE t; INSERT INTO t2 VALUES (3)").await;
    assert_eq!(take(&mut stream, 1).await, ["3|+I"]);
}

#[tokio::test]
async fn lone_row_passes_through_filters_unions_and_joins() {
    let db = two_rows().await;
    db.run(
        "CREATE TABLE names (id INT, name STRING); INSERT INTO names VALUES (3, 'three'), (4, 'four');
         CREATE TABLE keyed (PRIMARY KEY (id) NOT ENFORCED) AS SELECT * FROM names",
    )
    .await;
    let live = scan(&db, "t", "start => 'latest', stop => 'never'");
    let idle = scan(&db, "names", "start => 'latest', stop => 'never'");
    let mut streams = Vec::new();
    for (sql, expected) in [
        (format!("SELECT id * 2 FROM {live} WHERE id % 10 > 2"), ["6", "8"]),
        (format!("SELECT id FROM {idle} UNION ALL SELECT id FROM {live}"), ["3", "4"]),
        (format!("SELECT name FROM {live} s JOIN names USING (id)"), ["three", "four"]),
        (format!("SELECT name FROM names JOIN {live} s USING (id)"), ["three", "four"]),
        (format!("SELECT name FROM {live} s LEFT JOIN keyed USING (id)"), ["three", "fresh"]),
    ] {
        streams.push((db.start(&sql).await, sql, expected));
    }
    for (round, id) in [3, 4].into_iter().enumerate() {
        db.run(&format!("INSERT INTO t VALUES ({id})")).await;
        for (stream, sql, expected) in &mut streams {
            assert_eq!(take(stream, 1).await, [expected[round]], "{sql}");
        }
        db.run("INSERT INTO keyed VALUES (4, 'fresh')").await;
    }
}

#[tokio::test]
async fn query_that_can_never_emit_is_refused_and_a_limit_ends_one() {
    let db = two_rows().await;
    let live = scan(&db, "t", "stop => 'never'");
    for sql in [
        format!("SELECT count(*) FROM {live}"),
        format!("SELECT id FROM {live} ORDER BY id"),
        format!("SELECT id, count(*) FROM {live} GROUP BY id"),
        format!("CREATE TABLE u AS SELECT id FROM {live}"),
    ] {
        db.refuses(&sql, "stop").await;
    }
    db.check(&format!("SELECT id FROM {live} LIMIT 2"), &["1", "2"]).await;
}

#[tokio::test]
async fn stream_outlives_an_added_column() {
    let db = two_rows().await;
    let mut stream =
        db.start(&format!("SELECT * FROM {}", scan(&db, "t", "stop => 'never'"))).await;
    take(&mut stream, 2).await;
    let added = db.run_since(0, 9, "ALTER TABLE t ADD note STRING").await;
    db.run(if added { "INSERT INTO t VALUES (3, 'new')" } else { "INSERT INTO t VALUES (3)" })
        .await;
    assert_eq!(take(&mut stream, 1).await, ["3|+I"]);
}

#[tokio::test]
async fn read_resumes_after_any_batch() {
    for key in ["", "PRIMARY KEY NOT ENFORCED"] {
        let db = Db::new().await;
        db.run(&format!(
            "CREATE TABLE t (id BIGINT {key}) WITH ('bucket.num' = '2');
             INSERT INTO t SELECT * FROM generate_series(1, 20000)"
        ))
        .await;
        if !key.is_empty() {
            db.await_snapshots("t").await;
        }
        db.run("INSERT INTO t VALUES (20001), (20002)").await;
        let name = db.table("t");
        let table = FlussTable::builder(&db.connection, name.as_str()).start(StartCursor::Full);
        let table = table.build().await.unwrap();
        let (mut saved, mut batches) = (None::<Checkpoint>, Vec::<RecordBatch>::new());
        // Restarts after each of the first batches, which lie amid the current rows.
        for _ in 0..3 {
            let mut stream = table.changes(saved.as_ref()).await.unwrap();
            batches.extend(within("a batch", stream.try_next()).await.unwrap());
            saved = Some(stream.checkpoint().to_string().parse().unwrap());
        }
        let stream = table.changes(saved.as_ref()).await.unwrap();
        batches.extend(within("the rest", stream.try_collect::<Vec<_>>()).await.unwrap());
        let found = lines(&batches);
        assert!(found == sorted((1..=20002).map(|id| format!("{id}|+I"))), "{} rows", found.len());
    }
}

#[tokio::test]
async fn checkpoint_of_a_recreated_table_is_refused() {
    let db = two_rows().await;
    let name = db.table("t");
    let table = FlussTable::log(&db.connection, name.as_str()).await.unwrap();
    let mut stream = table.changes(None).await.unwrap();
    take(&mut stream, 2).await;
    let checkpoint = stream.checkpoint();
    db.run("DROP TABLE t; CREATE TABLE t (id INT); INSERT INTO t VALUES (7), (8), (9)").await;
    let table = FlussTable::log(&db.connection, name.as_str()).await.unwrap();
    let Err(error) = table.changes(Some(&checkpoint)).await else { panic!("it was accepted") };
    assert!(error.to_string().contains("re-created"), "{error}");
}

#[tokio::test]
async fn row_does_not_wait_for_the_poll_time_out() {
    let db = Db::new().await.reconnect(&[("poll.timeout.ms", "86400000")]).await;
    db.run("CREATE TABLE t (id INT) WITH ('bucket.num' = '1')").await;
    let mut stream =
        db.session.sql("SELECT id FROM fluss_scan('t', stop => 'never')").await.unwrap();
    for id in 0..3 {
        let write = async {
            // By then the server is holding a fetch.
            tokio::time::sleep(Duration::from_millis(300)).await;
            db.run(&format!("INSERT INTO t VALUES ({id})")).await;
        };
        let (batch, ()) = tokio::join!(within("the row", stream.try_next()), write);
        assert_eq!(lines(&[batch.unwrap().unwrap()]), [id.to_string()]);
    }
}
