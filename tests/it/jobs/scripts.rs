//! Jobs that are SQL scripts.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_fluss::local::Server;
use serde_json::json;

use super::*;
use crate::support::pulsar::broker;
use crate::support::{cluster_builder, within};

fn script(db: &Db, sql: &str) -> Job {
    let job = Job::of(db, &["job", "job.sql", "-i", &format!("db={}", db.name)]);
    fs::write(job.path("job.sql"), format!("USE ${{db}};\n{sql}")).unwrap();
    job
}

/// Waits until `table` has the rows of `query`.
pub(super) async fn until_equal(db: &Db, table: &str, query: &str) {
    let (expected, all) = (db.rows(query).await, format!("SELECT * FROM {table}"));
    within(query, async {
        while db.rows(&all).await != expected {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    })
    .await;
}

/// `FLUSS_KILLS` sets the number of kills.
#[tokio::test(flavor = "multi_thread")]
async fn kills_while_leaders_move_leave_every_target_exact() {
    let kills = std::env::var("FLUSS_KILLS").map_or(20, |kills| kills.parse().unwrap());
    let cluster = cluster_builder()
        .tablet_servers(2)
        .config("default.replication.factor", "2")
        // A new leader of Fluss 0.9 can leave a segment out when it tiers, and so lose its rows.
        .config("remote.log.task-interval-duration", "0s")
        .start()
        .unwrap();
    let db = Db::on(&cluster, &[("client.request-timeout", "90s")]).await;
    db.run(
        "CREATE TABLE events (id BIGINT, k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND) WITH ('bucket.num' = '2');
         CREATE TABLE keys (k BIGINT, g BIGINT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '2')",
    )
    .await;
    let targets = [
        (
            "totals",
            "g BIGINT, n BIGINT, top BIGINT, PRIMARY KEY (g) NOT ENFORCED",
            "SELECT g, count(*), max(id) FROM events JOIN keys USING (k) GROUP BY g",
        ),
        (
            "pairs",
            "a BIGINT, b BIGINT",
            "SELECT x.id AS a, y.id AS b FROM events x JOIN events y ON x.id = y.id + 70",
        ),
        (
            "windows",
            "ends TIMESTAMP(3), k BIGINT, n BIGINT",
            "SELECT window_end, k, count(*) FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '5' SECOND)) WHERE id >= 0 GROUP BY window_start, window_end, k",
        ),
    ];
    let each = targets.map(|(name, columns, query)| {
        format!(
            "CREATE TABLE {name} ({columns}) WITH ('bucket.num' = '2'); INSERT INTO {name} {query};"
        )
    });
    let (job, is_done) = (script(&db, &each.concat()), AtomicBool::new(false));
    let write = async {
        for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            db.run(&format!(
                "INSERT INTO events SELECT value, value % 17, to_timestamp_millis(value * 20) FROM generate_series({}, {});
                 INSERT INTO keys VALUES ({round} % 17, {round} % 5); DELETE FROM keys WHERE k = {round} * 7 % 31",
                round * 40,
                round * 40 + 39
            ))
            .await;
            tokio::time::sleep(Duration::from_millis(60)).await;
        }
    };
    let strike = async {
        let mut rng = StdRng::seed_from_u64(1);
        for kill in 0..kills {
            // Some runs are killed as they start, and the others at work.
            let mut run = if kill % 4 == 0 { job.spawn(&[]) } else { job.start(&[]).await };
            if kill % 20 == 10 {
                // A replica that is not in sync yet could not take over.
                tokio::time::sleep(Duration::from_secs(3)).await;
                tokio::task::block_in_place(|| cluster.restart(Server::Tablet(kill / 20 % 2)))
                    .unwrap();
            }
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..400))).await;
            run.assert_alive();
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(write, strike);
    db.run("INSERT INTO events VALUES (-100, 0, '2030-01-01')").await;
    let mut run = job.start(&[]).await;
    for (name, _, query) in targets {
        until_equal(&db, name, query).await;
    }
    run.terminate().await;
}

#[tokio::test]
async fn restart_repeats_no_statement_and_a_changed_query_is_refused() {
    let db = Db::new().await;
    let sql = "DROP TABLE IF EXISTS t; CREATE TABLE t (g STRING); INSERT INTO t VALUES ('a'), ('${name}');
        CREATE TABLE n (g STRING, n BIGINT, PRIMARY KEY (g) NOT ENFORCED);
        CREATE TEMPORARY VIEW counts AS SELECT g, count(*) FROM t GROUP BY g; INSERT INTO n SELECT * FROM counts;";
    let (job, name) = (script(&db, sql), ["-i", "name=o'b"]);
    job.succeeds(&[&name[..], &["--check"]].concat()).await;
    db.refuses("SELECT * FROM t", "does not exist").await;
    for expected in [
        "SELECT * FROM (VALUES ('a', 1), ('o''b', 1))",
        "SELECT * FROM (VALUES ('a', 2), ('o''b', 1))",
    ] {
        let mut run = job.spawn(&[&name[..], &["--metrics-listen", "0"]].concat());
        run.until("the start", |run| run.stderr().contains(".n: ")).await;
        until_equal(&db, "n", expected).await;
        let address =
            run.stderr().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned();
        let (mut socket, mut metrics) = (TcpStream::connect(address).unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: job\r\n\r\n").unwrap();
        socket.read_to_string(&mut metrics).unwrap();
        assert!(
            metrics.contains("fluss_job_operator_state_bytes{index=")
                && metrics.contains("#1 Aggregate"),
            "{metrics}"
        );
        run.terminate().await;
        db.run("INSERT INTO t VALUES ('a')").await;
    }
    fs::write(
        job.path("job.sql"),
        format!("USE {};{}", db.name, sql.replace("count(*)", "count(*) + 1")),
    )
    .unwrap();
    job.fails(&name, "belongs to another job").await;
    script(&db, "\n\nSELECT 1").fails(&[], "line 4: a job runs INSERT").await;
}

#[tokio::test]
async fn batch_script_writes_final_results_once() {
    let db = Db::new().await;
    db.run("CREATE TABLE t AS SELECT value AS id FROM generate_series(1, 100000); CREATE TABLE n (g BIGINT, n BIGINT)").await;
    let query = "SELECT id % 80000 AS g, count(*) AS n FROM t GROUP BY id % 80000";
    let job = script(&db, &format!(
        "SET 'execution.runtime-mode' = 'batch'; INSERT INTO n {query};
         CREATE TEMPORARY TABLE files (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'parquet');
         INSERT INTO files SELECT sum(n) FROM n"
    ));
    job.succeeds(&[]).await;
    assert!(job.succeeds(&[]).await.stderr().contains("already finished"));
    assert!(db.rows("SELECT * FROM n").await == db.rows(query).await);
    db.check(&format!("SELECT * FROM '{}/*.parquet'", job.path("out").display()), &["100000"])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn topic_with_a_watermark_is_aggregated_in_windows_across_a_kill() {
    let db = Db::new().await;
    let send = |seconds: &[i64]| {
        let values: Vec<_> =
            seconds.iter().map(|second| json!({"millis": second * 1000})).collect();
        broker().send("windowed", json!({"values": values}));
    };
    send(&[1, 2, 11]);
    let job = script(&db, &format!(
        "CREATE TEMPORARY TABLE topic (millis BIGINT, ts AS to_timestamp_millis(millis), WATERMARK FOR ts AS ts)
         WITH ('connector' = 'pulsar', 'service-url' = '{}', 'token' = '{}', 'topics' = 'windowed', 'format' = 'json');
         CREATE TABLE n (n BIGINT);
         INSERT INTO n SELECT count(*) FROM topic GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)",
        broker().url,
        broker().token
    ));
    let run = job.start(&[]).await;
    until_equal(&db, "n", "SELECT 2").await;
    drop(run);
    send(&[3, 12, 13, 25]);
    let _run = job.start(&[]).await;
    until_equal(&db, "n", "VALUES (2), (3)").await;
}
