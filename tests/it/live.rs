//! Streaming mode in a session.

mod benchmarks;
mod time;

use std::collections::BTreeMap;
use std::time::Duration;

use datafusion_fluss::{FlussSession, Output};
use futures::{FutureExt, StreamExt};

use crate::support::{Db, cells, sorted, take, within};

const STREAMING: &str = "SET 'execution.runtime-mode' = 'streaming'";
const KEYED: &str =
    "(k INT, g STRING, v INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '2')";

/// The same database in a new session in streaming mode.
async fn streaming(db: &Db) -> Db {
    let live = db.reconnect(&[("scan.partition.discovery.interval", "200ms")]).await;
    live.run(STREAMING).await;
    live
}

/// A live query, and the rows that its changes add up to.
struct Answer {
    sql: String,
    output: Output,
    rows: BTreeMap<String, usize>,
}

impl Answer {
    async fn of(live: &Db, sql: &str) -> Self {
        Self { sql: sql.to_owned(), output: live.start(sql).await, rows: BTreeMap::new() }
    }

    fn rows(&self) -> Vec<String> {
        self.rows.iter().flat_map(|(row, count)| vec![row.clone(); *count]).collect()
    }

    /// Reads changes until the rows are those `expected`.
    async fn reaches(&mut self, expected: &[impl AsRef<str>]) {
        let expected = sorted(expected.iter().map(AsRef::as_ref));
        while self.rows() != expected {
            let Ok(next) = tokio::time::timeout(Duration::from_secs(90), self.output.next()).await
            else {
                let (found, wanted) = (self.rows(), &expected);
                let odd = found
                    .iter()
                    .filter(|it| !wanted.contains(it))
                    .chain(wanted.iter().filter(|it| !found.contains(it)));
                panic!(
                    "{}: {} rows and not {}: {:?}",
                    self.sql,
                    found.len(),
                    wanted.len(),
                    odd.take(6).collect::<Vec<_>>()
                );
            };
            let mut ready = vec![next.expect("the query has ended")];
            ready.extend(std::iter::from_fn(|| self.output.next().now_or_never()?));
            for mut row in cells(
                &ready
                    .into_iter()
                    .collect::<Result<Vec<_>, _>>()
                    .unwrap_or_else(|e| panic!("{}: {e}", self.sql)),
            ) {
                let (adds, row) = (row.pop().unwrap().starts_with('+'), row.join("|"));
                let before = self.rows.remove(&row).unwrap_or(0);
                assert!(adds || before > 0, "{}: {row} is retracted, and was not there", self.sql);
                let after = if adds { before + 1 } else { before - 1 };
                self.rows.extend((after > 0).then_some((row, after)));
            }
        }
    }

    fn metric(&self, name: &str) -> usize {
        self.output.plan().unwrap().metrics().unwrap().sum_by_name(name).unwrap().as_usize()
    }
}

/// Runs an `INSERT` until `check` is done.
async fn while_running(live: &Db, sql: &str, check: impl Future<Output = ()>) {
    let running = live.start(sql).await;
    assert!(running.is_unbounded());
    tokio::select! {
        ended = running.row_count() => panic!("{sql} has ended: {ended:?}"),
        () = check => {}
    }
}

#[tokio::test]
async fn insert_of_its_own_stream_is_refused_in_batch_mode_too() {
    let db = Db::new().await;
    db.run("CREATE TABLE t AS SELECT 1 AS id").await;
    db.refuses("INSERT INTO t SELECT id FROM fluss_scan('t', stop => 'never')", "own output").await;
    db.run("INSERT INTO t SELECT id + 1 FROM fluss_scan('t', stop => 'never') LIMIT 1").await;
    db.check("SELECT id FROM t", &["1", "2"]).await;
}

#[tokio::test]
async fn query_gives_its_rows_and_then_their_changes_with_their_kinds() {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE t {KEYED}; INSERT INTO t VALUES (1, 'a', 5)")).await;
    let (live, sql) = (streaming(&db).await, "SELECT g, sum(v) AS total FROM t GROUP BY g");
    let mut output = live.start(sql).await;
    assert!(output.is_unbounded());
    assert_eq!(live.session.prepare(sql).await.unwrap().schema().fields().len(), 3);
    assert_eq!(take(&mut output, 1).await, ["a|5|+I"]);
    for (change, expected) in [
        ("INSERT INTO t VALUES (2, 'a', 1)", &["a|5|-U", "a|6|+U"][..]),
        ("UPDATE t SET g = 'b' WHERE k = 2", &["a|5|+U", "a|6|-U", "b|1|+I"]),
        ("DELETE FROM t WHERE k = 1", &["a|5|-D"]),
    ] {
        live.run(change).await;
        assert_eq!(take(&mut output, expected.len()).await, expected, "{change}");
    }
    live.check("SELECT 1", &["1|+I"]).await;
    assert_eq!(live.rows("DESCRIBE t").await, db.rows("DESCRIBE t").await);
    assert!(live.explain(sql).await.contains("#1 Aggregate: by [t.g]"));
    live.run("SET 'execution.runtime-mode' = 'batch'").await;
    live.check(sql, &["b|1"]).await;
}

#[tokio::test]
async fn every_kind_of_table_is_followed_from_its_snapshot_into_new_partitions() {
    let db = Db::new().await;
    let live = streaming(&db).await;
    let images = [
        ("a", ""),
        ("b", ", 'table.changelog.image' = 'WAL'"),
        ("c", ", 'table.merge-engine' = 'first_row'"),
    ];
    for (name, options) in
        images.into_iter().filter(|(name, _)| *name != "b" || crate::support::since(0, 9))
    {
        db.run(&format!(
            "CREATE TABLE {name} (k INT, p STRING, v INT, PRIMARY KEY (k, p) NOT ENFORCED) PARTITIONED BY (p) WITH ('bucket.num' = '2'{options});
             INSERT INTO {name} SELECT value, 'old', value FROM generate_series(1, 300)"
        ))
        .await;
        db.await_snapshots(name).await;
        let sql = format!(
            "SELECT p, count(*), max(v) FROM {name} WHERE v > 7 AND p <> 'other' GROUP BY p"
        );
        let mut answer = Answer::of(&live, &sql).await;
        for p in ["old", "new", "other", "new"] {
            db.run(&format!("INSERT INTO {name} SELECT value, '{p}', (value * 7) % 20 FROM generate_series(250, 320)")).await;
            answer.reaches(&db.rows(&sql).await).await;
        }
    }
}

#[tokio::test]
async fn lookup_join_retracts_what_it_has_emitted() {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE orders (id INT, k INT, pt AS PROCTIME(), PRIMARY KEY (id) NOT ENFORCED); CREATE TABLE names {KEYED};
         INSERT INTO names VALUES (1, 'old', 0); INSERT INTO orders VALUES (10, 1), (11, 2)"
    ))
    .await;
    let sql = "SELECT o.id, n.g FROM orders o LEFT JOIN names FOR SYSTEM_TIME AS OF o.pt AS n ON o.k = n.k";
    let live = streaming(&db).await;
    let mut answer = Answer::of(&live, sql).await;
    answer.reaches(&["10|old", "11|NULL"]).await;
    db.run(
        "INSERT INTO names VALUES (1, 'new', 0), (2, 'two', 0); INSERT INTO orders VALUES (12, 1)",
    )
    .await;
    answer.reaches(&["10|old", "11|NULL", "12|new"]).await;
    db.run("DELETE FROM orders WHERE id < 12").await;
    answer.reaches(&["12|new"]).await;
    db.check(sql, &["12|new"]).await;
    live.refuses(&sql.replace("n.k", "n.v"), "primary key").await;
    live.refuses(&sql.replace("o.pt", "o.id"), "takes PROCTIME()").await;
}

#[tokio::test]
async fn insert_applies_deletes_and_keeps_a_key_that_other_rows_still_have() {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE t {KEYED}; CREATE TABLE copy LIKE t; CREATE TABLE by_g (g STRING, k INT, PRIMARY KEY (g) NOT ENFORCED);
         INSERT INTO t VALUES (1, 'a', 0), (3, 'b', 0)"
    ))
    .await;
    let set = "EXECUTE STATEMENT SET BEGIN INSERT INTO copy SELECT * FROM t; INSERT INTO by_g SELECT g, k FROM t; END";
    while_running(&streaming(&db).await, set, async {
        db.until("SELECT count(*) = 2 FROM by_g").await;
        db.run("INSERT INTO t VALUES (2, 'a', 0)").await;
        db.until("SELECT max(k) = 2 FROM by_g WHERE g = 'a'").await;
        db.run("DELETE FROM t WHERE k > 1").await;
        db.until("SELECT (SELECT sum(k) FROM copy) = 1 AND (SELECT sum(k) FROM by_g) = 1").await;
    })
    .await;
}

#[tokio::test]
async fn insert_with_a_checkpoint_directory_resumes_and_another_query_does_not() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    db.run("CREATE TABLE t (id INT); CREATE TABLE copy (id INT)").await;
    let live = streaming(&db).await;
    live.run(&format!("SET 'execution.checkpointing.dir' = '{}'", dir.path().display())).await;
    let start = async |sql: &str| loop {
        // The last run lets go of the directory a moment after it is dropped.
        match live.session.sql(sql).await {
            Err(error) if error.to_string().contains("already running") => {
                tokio::time::sleep(Duration::from_millis(20)).await
            }
            other => break other,
        }
    };
    for id in 1..=3 {
        db.run(&format!("INSERT INTO t VALUES ({id})")).await;
        let (running, done) = (
            within("the start", start("INSERT INTO copy SELECT id FROM t")).await.unwrap(),
            format!("SELECT max(id) = {id} FROM copy"),
        );
        tokio::select! { ended = running.row_count() => panic!("{ended:?}"), () = db.until(&done) => {} }
    }
    db.check("SELECT id FROM copy", &["1", "2", "3"]).await;
    let error =
        within("the refusal", start("INSERT INTO copy SELECT id + 1 FROM t")).await.unwrap_err();
    assert!(error.to_string().contains("another job"), "{error}");
}

#[tokio::test]
async fn what_would_be_wrong_or_endless_is_refused_when_it_is_planned() {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE t {KEYED}; CREATE TABLE u LIKE t; CREATE TABLE log (g STRING, n BIGINT)"
    ))
    .await;
    let live = streaming(&db).await;
    for (sql, words) in [
        ("INSERT INTO log SELECT g, count(*) FROM t GROUP BY g", "only takes appends"),
        ("INSERT INTO t SELECT k + 1, g, v FROM t", "its own output"),
        (
            "BEGIN STATEMENT SET; INSERT INTO u SELECT * FROM t; INSERT INTO t SELECT * FROM u; END",
            "its own output",
        ),
        ("CREATE TABLE n AS SELECT count(*) FROM t", "PRIMARY KEY"),
        ("SELECT k, random() FROM t", "random()"),
        ("COPY (SELECT * FROM t) TO 'never.csv'", "never finish"),
        ("SET 'table.exec.state.tll' = '1h'", "Did you mean 'table.exec.state.ttl'"),
        ("SELECT * FROM TABLE(HOP(TABLE t, DESCRIPTOR(k), INTERVAL '1' HOUR))", "slide, size"),
    ] {
        live.refuses(sql, words).await;
    }
    let guarded =
        FlussSession::builder(db.connection.clone()).read_only(true).external_access(false);
    let guarded = db.through(guarded.build().unwrap()).await;
    guarded.run(STREAMING).await;
    for (sql, words) in [
        ("SET 'execution.checkpointing.dir' = 'here'", "external access"),
        ("CREATE TEMPORARY TABLE p (a INT) WITH ('connector' = 'print')", "external access"),
        ("EXECUTE STATEMENT SET BEGIN INSERT INTO u SELECT * FROM t; END", "read-only"),
        ("CREATE MATERIALIZED TABLE m AS SELECT * FROM t", "read-only"),
    ] {
        guarded.refuses(sql, words).await;
    }
    assert_eq!(take(&mut guarded.start("SELECT count(*) FROM t").await, 1).await, ["0|+I"]);
}

#[tokio::test]
async fn reader_that_takes_nothing_stops_the_source() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t AS SELECT value, repeat('x', 1000) AS text FROM generate_series(1, 100000)",
    )
    .await;
    let mut answer = Answer::of(&streaming(&db).await, "SELECT * FROM t").await;
    take(&mut answer.output, 1).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert!(answer.metric("rows_read") < 100_000);
    assert_eq!(streaming(&db).await.rows("SELECT value FROM t LIMIT 3").await.len(), 3);
}
