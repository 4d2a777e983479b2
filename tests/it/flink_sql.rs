//! Scripts that were written for Flink: catalogs, hints and settings.

use std::time::Duration;

use datafusion_fluss::{Dialect, FlussSession};

use crate::support::{Db, cluster_builder, fluss_sql, sorted, take};

const STREAMING: &str = "SET execution.runtime-mode = streaming";

fn catalog(name: &str, db: &Db) -> String {
    format!(
        "CREATE CATALOG {name} WITH ('type' = 'fluss', 'bootstrap.servers' = '{}', 'default-database' = '{}')",
        db.bootstrap(),
        db.name
    )
}

#[tokio::test]
async fn each_catalog_is_its_own_cluster() {
    let (here, cluster) = (Db::new().await, cluster_builder().start().unwrap());
    let there = Db::on(&cluster, &[]).await;
    here.run(&format!(
        "CREATE TABLE t (a INT); INSERT INTO t VALUES (1); {}; USE CATALOG Other",
        catalog("other", &there)
    ))
    .await;
    let near = format!("fluss.{}.t", here.name);
    here.run(&format!(
        "CREATE TABLE t LIKE {near}; INSERT INTO t SELECT a + 1 FROM {near}; ALTER TABLE t SET ('k' = 'v');
         CREATE TABLE u AS SELECT * FROM t; CREATE DATABASE other.made;
         CREATE MATERIALIZED TABLE m AS SELECT count(*) AS n FROM other.{}.t",
        there.name
    ))
    .await;
    there.check("SELECT * FROM u", &["2"]).await;
    assert!(there.rows("SHOW DATABASES").await.contains(&"made".to_owned()));
    here.check("SELECT a FROM fluss_scan('t')", &["2"]).await;
    here.check(&format!("SHOW TABLES FROM {}", there.name), &["m", "t", "u"]).await;
    here.check("SHOW CATALOGS", &["fluss", "other"]).await;
    here.refuses("SELECT * FROM uu", "Did you mean 'u'").await;

    let dir = tempfile::tempdir().unwrap();
    let job = datafusion_fluss::job::Job::refresh_once([there.table("m")], dir.path());
    job.client_option("bootstrap.servers", &there.bootstrap())
        .run(std::future::pending())
        .await
        .unwrap();
    there.check("SELECT n FROM m", &["1"]).await;

    here.run("DROP TABLE t").await;
    here.check(&format!("SELECT * FROM {near}"), &["1"]).await;
    here.refuses("DROP CATALOG other", "is in use").await;
    here.refuses(&catalog("other", &there), "already exists").await;
    here.refuses(&catalog("fluss", &there), "the session's own").await;
    here.run(&format!("{}; USE CATALOG fluss; DROP CATALOG other", catalog("fluss", &here))).await;
    here.check("SELECT a FROM fluss_scan('t')", &["1"]).await;
    here.check("SHOW CATALOGS", &["fluss"]).await;
    here.refuses("CREATE DATABASE other.db", "the catalog other").await;
    here.refuses("CREATE DATABASE flus.db", "Did you mean 'fluss'").await;
}

#[tokio::test]
async fn guarded_session_can_only_rename_its_own_connection() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1)").await;
    let guarded =
        FlussSession::builder(db.connection.clone()).read_only(true).external_access(false);
    let guarded = db.through(guarded.build().unwrap()).await;
    guarded.run(&format!("{}; USE CATALOG same", catalog("same", &db))).await;
    guarded
        .check("SELECT * FROM t /*+ OPTIONS('client.scanner.log.check-crc' = 'false') */", &["1"])
        .await;
    let elsewhere = format!("127.0.0.1:{}", crate::support::free_ports(1)[0]);
    for option in [
        format!("'bootstrap.servers' = '{elsewhere}'"),
        "'client.security.sasl.password-file' = 'missing'".to_owned(),
        "'client.security.sasl.username' = 'admin'".to_owned(),
    ] {
        guarded
            .refuses(
                &format!("CREATE CATALOG c WITH ('type' = 'fluss', {option})"),
                "external access",
            )
            .await;
    }
    guarded
        .refuses(
            "SELECT * FROM t /*+ OPTIONS('client.scanner.cache.dir' = 'here') */",
            "external access",
        )
        .await;
    guarded.refuses("DROP TABLE t", "read-only").await;
    guarded
        .refuses(
            "INSERT INTO t /*+ OPTIONS('sink.ignore-delete' = 'true') */ VALUES (2)",
            "read-only",
        )
        .await;
}

#[tokio::test]
async fn hint_chooses_where_a_read_starts() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE log (a INT, b AS a + 1) WITH ('bucket.num' = '1');
         CREATE TABLE keyed (k INT PRIMARY KEY NOT ENFORCED, v INT) WITH ('bucket.num' = '1');
         INSERT INTO log VALUES (1); INSERT INTO keyed VALUES (1, 1); INSERT INTO keyed VALUES (1, 2), (2, 2)",
    )
    .await;
    tokio::time::sleep(Duration::from_millis(5)).await;
    let between = chrono::Utc::now();
    tokio::time::sleep(Duration::from_millis(5)).await;
    db.run("INSERT INTO log VALUES (5); DELETE FROM keyed WHERE k = 2").await;
    let from = |time: &str| {
        format!(
            "/*+ OPTIONS('scan.startup.mode' = 'timestamp', 'scan.startup.timestamp' = '{time}') */"
        )
    };
    let since = from(&between.timestamp_millis().to_string());
    let mode = |mode: &str| format!("/*+ OPTIONS('scan.startup.mode' = '{mode}') */");

    db.check(&format!("SELECT * FROM log {since}"), &["5|6"]).await;
    db.check(&format!("SELECT x.a, y.a FROM log {since} AS x, log y"), &["5|1", "5|5"]).await;
    db.check(&format!("SELECT _change_type, k FROM keyed$changelog {since}"), &["delete|2"]).await;
    db.run("SET table.local-time-zone = Asia/Shanghai").await;
    let local = (between + chrono::Duration::hours(8)).format("%F %T%.3f").to_string();
    db.check(&format!("SELECT a FROM log {} WHERE a = 1", from(&local)), &[]).await;
    db.check("SELECT a FROM log WHERE a = 1", &["1"]).await;
    db.run("CREATE VIEW v AS SELECT * FROM log").await;
    for (sql, words) in [
        (format!("SELECT * FROM keyed {since}"), "'streaming'"),
        (format!("SELECT * FROM v {since}"), "only a Fluss table"),
        (format!("SELECT * FROM log x {since}"), "right after the name"),
        (format!("SELECT {since} * FROM log"), "right after the name"),
        (format!("DELETE FROM keyed {since}"), "right after the name"),
        (format!("SELECT * FROM log {}", mode("oldest")), "is not full, earliest"),
        (format!("SELECT * FROM log {}", mode("timestamp")), "needs 'scan.startup.timestamp'"),
        (
            "SELECT * FROM log /*+ OPTIONS('scan.startup.mod' = 'full') */".to_owned(),
            "Did you mean 'scan.startup.mode'",
        ),
    ] {
        db.refuses(&sql, words).await;
    }

    let live = db.reconnect(&[]).await;
    live.run(STREAMING).await;
    assert_eq!(
        take(&mut live.start(&format!("SELECT * FROM keyed {since}")).await, 1).await,
        ["2|2|-D"]
    );
    let mut latest = live.start(&format!("SELECT a FROM log {}", mode("latest"))).await;
    let mut changes =
        live.start(&format!("SELECT _change_type FROM keyed$changelog {}", mode("latest"))).await;
    db.run("INSERT INTO log VALUES (9); INSERT INTO keyed VALUES (3, 3)").await;
    assert_eq!(take(&mut latest, 1).await, ["9|+I"]);
    assert_eq!(take(&mut changes, 1).await, ["insert|+I"]);
    live.refuses(&format!("SELECT sum(v) FROM keyed {since}"), "Use 'full'").await;
    live.refuses(
        "SELECT /*+ STATE_TTL('keyed' = '1d') */ count(*) FROM keyed",
        "table.exec.state.ttl",
    )
    .await;

    db.run("ALTER TABLE log SET ('scan.startup.mode' = 'latest')").await;
    let mut stored = live.start("SELECT a FROM log").await;
    db.run("INSERT INTO log VALUES (10)").await;
    assert_eq!(take(&mut stored, 1).await, ["10|+I"]);
    let mut all = live.start(&format!("SELECT a FROM log {}", mode("full"))).await;
    assert_eq!(sorted(take(&mut all, 4).await), ["10|+I", "1|+I", "5|+I", "9|+I"]);
}

#[tokio::test]
async fn sink_can_be_told_to_ignore_deletes() {
    let db = Db::new().await;
    db.run("CREATE TABLE s (k INT PRIMARY KEY NOT ENFORCED) WITH ('bucket.num' = '1'); CREATE TABLE t LIKE s; INSERT INTO s VALUES (1)").await;
    let live = db.reconnect(&[]).await;
    live.run(STREAMING).await;
    let insert = live
        .start("INSERT INTO t /*+ OPTIONS('sink.ignore-delete'='true') */ SELECT * FROM s")
        .await;
    let running = tokio::spawn(insert.row_count());
    db.until("SELECT count(*) = 1 FROM t").await;
    db.run("DELETE FROM s WHERE k = 1; INSERT INTO s VALUES (2)").await;
    db.until("SELECT count(*) = 1 FROM t WHERE k = 2").await;
    db.check("SELECT * FROM t", &["1", "2"]).await;
    running.abort();
}

#[tokio::test]
async fn dialect_is_chosen_by_the_session_and_kept_with_a_materialized_table() {
    const QUERY: &str = "SELECT concat(v, NULL) FROM t WHERE k = 1";
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED, v STRING); INSERT INTO t VALUES (1, 'a')",
    )
    .await;
    let create = |name: &str| {
        format!("CREATE MATERIALIZED TABLE {name} AS SELECT k, concat(v, NULL) AS v FROM t")
    };
    db.run(&create("unset")).await;
    // A query of one key that has run a few times keeps its plan.
    for (setting, expected) in [("default", "a"), ("flink", "NULL"), ("datafusion", "a")] {
        db.run(&format!("SET 'table.sql-dialect' = '{setting}'")).await;
        for _ in 0..4 {
            db.check(QUERY, &[expected]).await;
        }
    }
    db.run(&create("chosen")).await;
    let dir = tempfile::tempdir().unwrap();
    let job = datafusion_fluss::job::Job::refresh_once(
        [db.table("unset"), db.table("chosen")],
        dir.path(),
    );
    job.client_option("bootstrap.servers", &db.bootstrap())
        .run(std::future::pending())
        .await
        .unwrap();
    db.check("SELECT u.v, c.v FROM unset u, chosen c", &["NULL|a"]).await;

    let flink = FlussSession::builder(db.connection.clone()).dialect(Dialect::Flink);
    let flink = db.through(flink.build().unwrap()).await;
    flink.run("SET table.sql-dialect = datafusion; RESET 'table.sql-dialect'").await;
    flink.check(QUERY, &["NULL"]).await;

    let script = format!("USE {}; {QUERY} /*+ BROADCAST(t) */; quit; SELECT 2", db.name);
    let arguments = [
        "--bootstrap-servers",
        &db.bootstrap(),
        "--dialect",
        "flink",
        "--format",
        "nd-json",
        "-c",
        &script,
    ];
    let output = fluss_sql().args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().count(), 1);
    assert!(!String::from_utf8_lossy(&output.stdout).contains("\"a\""));
}
