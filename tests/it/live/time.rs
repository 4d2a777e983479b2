//! Watermarks, windows, the clock and the time to live.

use std::time::Duration;

use super::{Answer, streaming};
use crate::support::{Db, take};

const EVENTS: &str = "CREATE TABLE e (id INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH ('bucket.num' = '3')";
const MINUTES: &str = "SELECT window_end, count(*) FROM TABLE(TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end";

async fn add(db: &Db, times: &[&str]) {
    let rows: Vec<_> =
        times.iter().map(|time| format!("(1, TIMESTAMP '2026-01-01 00:{time}')")).collect();
    db.run(&format!("INSERT INTO e VALUES {}", rows.join(", "))).await;
}

#[tokio::test]
async fn window_closes_despite_idle_buckets_and_a_late_row_is_counted() {
    let db = Db::new().await;
    db.run(EVENTS).await;
    add(&db, &["00:10", "00:50", "01:04"]).await;
    let mut answer = Answer::of(&streaming(&db).await, MINUTES).await;
    add(&db, &["00:59", "01:06"]).await;
    assert_eq!(take(&mut answer.output, 1).await, ["2026-01-01T00:01:00|3|+I"]);
    add(&db, &["00:30", "02:05"]).await;
    assert_eq!(take(&mut answer.output, 1).await, ["2026-01-01T00:02:00|2|+I"]);
    assert_eq!(answer.metric("late_rows"), 1);
}

#[tokio::test]
async fn backfill_loses_no_row_of_a_slow_bucket_or_of_a_snapshot() {
    for key in ["", ", PRIMARY KEY (id) NOT ENFORCED"] {
        let db = Db::new().await;
        db.run(&EVENTS.replace("SECOND)", &format!("SECOND{key})"))).await;
        for part in 0..6 {
            let rows = format!("generate_series({}, {})", part * 5000, part * 5000 + 4999);
            db.run(&format!(
                "INSERT INTO e SELECT value + 2, to_timestamp_millis(value * 100) FROM {rows}"
            ))
            .await;
        }
        if !key.is_empty() {
            db.await_snapshots("e").await;
        }
        let expected = db.rows(MINUTES).await;
        add(&db, &["00:00"]).await;
        let mut answer = Answer::of(&streaming(&db).await, MINUTES).await;
        answer.reaches(&expected).await;
        assert_eq!((expected.len(), answer.metric("late_rows")), (50, 0));
    }
}

#[tokio::test]
async fn computed_time_has_windows_of_the_sessions_zone() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE e (id INT, `at` TIMESTAMP_LTZ(3), ts AS `at` + INTERVAL '1' HOUR COMMENT 'shifted', WATERMARK FOR ts AS ts);
         CREATE TABLE again LIKE e;
         INSERT INTO e VALUES (1, '2026-01-01T14:30:00Z'), (2, '2026-01-01T15:30:00Z'), (3, '2026-01-02T15:00:00Z')",
    )
    .await;
    let definition = db.rows("SHOW CREATE TABLE again").await.concat();
    assert!(
        definition.contains(
            "`ts` AS `at` + INTERVAL '1' HOUR COMMENT 'shifted',\n  WATERMARK FOR `ts` AS ts\n"
        ),
        "{definition}"
    );
    let stored = "SELECT key, value FROM e$options WHERE key IN ('schema.2.name', 'schema.watermark.0.rowtime')";
    db.check(stored, &["schema.2.name|ts", "schema.watermark.0.rowtime|ts"]).await;
    let live = streaming(&db).await;
    live.run("SET 'table.local-time-zone' = 'Asia/Shanghai'").await;
    let sql = "SELECT window_start, sum(id) FROM TABLE(TUMBLE(DATA => TABLE e, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '1' DAY)) GROUP BY window_start, window_end";
    assert_eq!(
        take(&mut live.start(sql).await, 2).await,
        ["2026-01-01T00:00:00|1|+I", "2026-01-02T00:00:00|2|+I"]
    );
}

#[tokio::test]
async fn computed_column_of_a_table_made_by_flink_stays_out_of_a_batch_star() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (a INT) WITH ('schema.0.name' = 'twice', 'schema.0.expr' = '`a` * 2', 'schema.0.data-type' = 'INT',
            'schema.2.name' = 'odd', 'schema.2.expr' = 'only_in_flink(`a`)', 'schema.2.data-type' = 'INT');
         INSERT INTO t VALUES (4)",
    )
    .await;
    db.check("SELECT * FROM t", &["4"]).await;
    db.check("SELECT twice FROM t", &["8"]).await;
    assert_eq!(take(&mut streaming(&db).await.start("SELECT * FROM t").await, 1).await, ["8|4|+I"]);
}

#[tokio::test]
async fn row_enters_and_leaves_a_moving_window_with_no_write() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id INT, ts TIMESTAMP_LTZ(3)); INSERT INTO t VALUES (0, '2020-01-01')")
        .await;
    let sql = "SELECT id FROM t WHERE ts BETWEEN now() - INTERVAL '2' SECOND AND now()";
    let mut output = streaming(&db).await.start(sql).await;
    db.run("INSERT INTO t SELECT 1, date_trunc('second', now()) + INTERVAL '4' SECOND").await;
    assert_eq!(take(&mut output, 1).await, ["1|+I"]);
    assert_eq!(take(&mut output, 1).await, ["1|-D"]);
}

#[tokio::test]
async fn key_starts_afresh_after_its_time_to_live() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (g INT); INSERT INTO t VALUES (1), (1)").await;
    let live = streaming(&db).await;
    live.run("SET 'table.exec.state.ttl' = '200 ms'").await;
    let mut output = live.start("SELECT g, count(*) FROM t GROUP BY g").await;
    assert_eq!(take(&mut output, 1).await, ["1|2|+I"]);
    tokio::time::sleep(Duration::from_millis(500)).await;
    db.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(take(&mut output, 1).await, ["1|1|+I"]);
}
