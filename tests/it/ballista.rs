//! Queries on a scheduler and executors that are real processes.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::Arc;

use ballista::prelude::{SessionConfigExt, SessionContextExt};
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_fluss::FlussTable;
use datafusion_fluss::cluster::{Cluster, FlussLogicalCodec};
use datafusion_fluss::local::LakeFormat;
use tempfile::TempDir;

use crate::lake::{Kind, Model, lake_db};
use crate::support::proxy::Proxy;
use crate::support::{
    Db, cells, eventually, files_below, fluss_sql, free_ports, lines, take, within,
};

/// A scheduler or an executor, which is killed when this is dropped.
struct Process {
    child: Child,
    url: String,
    _dir: TempDir,
}

impl Process {
    async fn start(bootstrap: &str, args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = fluss_sql();
        command.args(["--bootstrap-servers", bootstrap]).args(args).env("TMPDIR", dir.path());
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
        let stdout = BufReader::new(child.stdout.take().unwrap());
        let mut process = Self { child, url: String::new(), _dir: dir };
        let line = within(
            "a process's address",
            tokio::task::spawn_blocking(move || stdout.lines().next()),
        )
        .await;
        let line = line.unwrap().expect("the process has ended").unwrap();
        process.url = line.strip_prefix("Listening on ").unwrap().to_owned();
        assert!(process.url.contains("://127.0.0.1:"), "{line}");
        process
    }

    async fn scheduler(db: &Db) -> Self {
        Self::start(&db.bootstrap(), &["scheduler", "--listen", "127.0.0.1:0"]).await
    }

    async fn executor(&self, bootstrap: &str) -> Self {
        Self::start(bootstrap, &["executor", "--scheduler", &self.url, "--slots", "2"]).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A log table `events` of the numbers to 3,000, in more buckets than two executors have slots.
async fn events() -> Db {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE events (id BIGINT, k INT, note STRING) WITH ('bucket.num' = '7', 'bucket.key' = 'id');
         INSERT INTO events SELECT value, CAST(value % 50 AS INT), 'note ' || value FROM generate_series(1, 3000)",
    )
    .await;
    db
}

const TOTALS: &str = "SELECT count(id), sum(id), count(DISTINCT note) FROM events";
const EXPECTED: [&str; 1] = ["3000|4501500|3000"];

/// The same database through a new session that is attached to a scheduler.
async fn attached(db: &Db, scheduler: &str) -> Db {
    let remote = db.reconnect(&[]).await;
    Cluster::new(scheduler).unwrap().attach(remote.session.context(), &remote.connection);
    remote
}

/// Like [`attached`], for executors that see this machine's files.
async fn sharing(db: &Db, scheduler: &str) -> Db {
    let remote = db.reconnect(&[]).await;
    let cluster = Cluster::new(scheduler).unwrap().shared_files(true);
    cluster.attach(remote.session.context(), &remote.connection);
    remote
}

fn export(query: &str, dir: &Path) -> String {
    format!("COPY ({query}) TO '{}/' STORED AS PARQUET", dir.display())
}

/// How many files below `dir` have this extension.
fn count_files(dir: &Path, extension: &str) -> usize {
    files_below(dir).iter().filter(|file| file.extension().is_some_and(|e| e == extension)).count()
}

/// Asserts that `dir` holds the rows of `query` in Parquet files, and nothing else.
async fn check_export(db: &Db, query: &str, dir: &Path) {
    assert_eq!(count_files(dir, "parquet"), files_below(dir).len());
    for entry in dir.read_dir().unwrap() {
        assert!(!entry.unwrap().file_name().to_string_lossy().starts_with('.'));
    }
    let read = format!("SELECT * FROM '{}/'", dir.display());
    assert_eq!(db.rows(&read).await, db.rows(query).await, "{query}");
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_answers_as_one_process_does() {
    let db = events().await;
    db.run(
        "CREATE TABLE users (k INT, name STRING, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '5');
         INSERT INTO users SELECT CAST(value AS INT), 'old' FROM generate_series(10, 69);
         CREATE TABLE days (id BIGINT, p STRING) PARTITIONED BY (p) WITH ('bucket.num' = '3');
         INSERT INTO days SELECT value, 'p' || (value % 3) FROM generate_series(1, 300)",
    )
    .await;
    db.await_snapshots("users").await;
    let then = db.rows("SELECT now()").await.remove(0);
    let past = format!("SELECT * FROM users FOR SYSTEM_TIME AS OF '{then}'");
    db.run("UPDATE users SET name = 'new' WHERE k % 3 = 0; DELETE FROM users WHERE k % 7 = 0")
        .await;
    let scheduler = Process::scheduler(&db).await;
    let _executors =
        [scheduler.executor(&db.bootstrap()).await, scheduler.executor(&db.bootstrap()).await];
    let remote = attached(&db, &scheduler.url).await;

    remote.check(TOTALS, &EXPECTED).await;
    let scan = format!(
        "SELECT * FROM fluss_scan('{}', start => '0:5,1:9', metadata => true)",
        db.table("events")
    );
    for sql in [
        "SELECT * FROM events",
        "SELECT note FROM events WHERE k = 7 AND id > 100",
        "SELECT * FROM users",
        "SELECT * FROM users$log",
        "SELECT * FROM users$changelog",
        "SELECT * FROM users$binlog",
        "SELECT p, sum(id) FROM days WHERE p <> 'p1' GROUP BY p",
        &scan,
        &past,
        "SELECT count(id) FROM days FOR SYSTEM_TIME AS OF now()",
        "SELECT name, count(*), sum(id) FROM events e JOIN users u ON e.k = u.k GROUP BY name",
        "SELECT u.k, count(id) FROM users u LEFT JOIN events e ON e.k = u.k GROUP BY u.k",
        "SELECT u.k, count(id) FROM users u LEFT JOIN days d ON d.id < u.k - 40 GROUP BY u.k",
        "SELECT k FROM users WHERE k NOT IN (SELECT k FROM events)",
        "SELECT id FROM days WHERE id > (SELECT avg(k) FROM users)",
        "SELECT id FROM days UNION ALL SELECT id FROM events WHERE k = 1",
        "SELECT id, rank() OVER (PARTITION BY p ORDER BY id) FROM days",
        "SELECT id FROM days JOIN generate_series(1, 20) ON id = value",
    ] {
        assert!(remote.explain(sql).await.contains("FlussRemoteExec"), "{sql}");
        assert_eq!(remote.rows(sql).await, db.rows(sql).await, "{sql}");
    }
    let (few, events) = ("(SELECT k + 1 AS k FROM users WHERE k > 40) u", "events e");
    for (from, is_broadcast) in [
        (format!("{events} JOIN {few} ON e.k = u.k"), true),
        (format!("{events} LEFT JOIN {few} ON e.k = u.k"), true),
        (format!("{events} LEFT ANTI JOIN {few} ON e.k = u.k"), true),
        (format!("{events} JOIN (SELECT k FROM users ORDER BY k LIMIT 3) u ON e.k = u.k"), true),
        (format!("{events} JOIN {few} ON e.k = u.k JOIN days d ON d.id = e.id"), true),
        (format!("{events} RIGHT JOIN {few} ON e.k = u.k"), false),
        (format!("{events} FULL JOIN {few} ON e.k = u.k"), false),
    ] {
        let sql = format!("SELECT e.k, count(*), sum(e.id) FROM {from} GROUP BY e.k");
        let plan = remote.explain(&sql).await;
        let (on_client, on_cluster) = plan.split_once("FlussRemoteExec").unwrap();
        assert!(!on_client.contains("HashJoinExec"), "{plan}");
        assert_eq!(on_cluster.contains("mode=CollectLeft"), is_broadcast, "{plan}");
        assert_eq!(remote.rows(&sql).await, db.rows(&sql).await, "{sql}");
    }
    let top = remote.batches("SELECT id FROM events ORDER BY id DESC LIMIT 3").await;
    assert_eq!(cells(&top).concat(), ["3000", "2999", "2998"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn pinned_splits_are_read_once_and_written_once() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let _executors =
        [scheduler.executor(&db.bootstrap()).await, scheduler.executor(&db.bootstrap()).await];
    let remote = attached(&db, &scheduler.url).await;

    let (_, alone) = db.reconnect(&[]).await.measure(TOTALS, "bytes_fetched").await;
    let (_, together) = remote.measure(TOTALS, "bytes_fetched").await;
    assert!(together > 0 && together * 100 <= alone * 105, "{together} bytes against {alone}");

    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("events.parquet").display().to_string();
    remote.check(&format!("COPY events TO '{file}'"), &["3000"]).await;
    db.check(&TOTALS.replace("events", &format!("'{file}'")), &EXPECTED).await;
    remote.run("CREATE TABLE again (id BIGINT, k INT, note STRING); INSERT INTO again SELECT * FROM events").await;
    db.check(&TOTALS.replace("events", "again"), &EXPECTED).await;

    let sql = TOTALS.replace("events", &db.table("events"));
    let mut shell = fluss_sql();
    shell.args([
        "--bootstrap-servers",
        &db.bootstrap(),
        "--scheduler",
        &scheduler.url,
        "--format",
        "csv",
        "-c",
        &sql,
    ]);
    let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    assert_eq!(printed.lines().last(), Some("3000,4501500,3000"));

    // The job is submitted at the first poll, after the table has gained a row and a column.
    let planned = remote.start("SELECT count(id), max(__row_kind) FROM events$log").await;
    db.run("INSERT INTO events VALUES (0, 0, 'late')").await;
    db.run_since(0, 9, "ALTER TABLE events ADD (extra INT)").await;
    assert_eq!(lines(&within("the query", planned.collect_batches()).await.unwrap()), ["3000|+I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn answer_survives_an_executor_killed_mid_query() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    // The victim's first task hangs on its way to Fluss, so the query cannot end before the kill.
    let proxy = Proxy::start(db.bootstrap());
    proxy.stall(true);
    let victim = scheduler.executor(&proxy.address()).await;
    let _survivor = scheduler.executor(&db.bootstrap()).await;
    let remote = attached(&db, &scheduler.url).await;
    let kill = async {
        eventually("the victim's first task", || proxy.connections() > 0).await;
        drop(victim);
    };
    tokio::join!(remote.check(TOTALS, &EXPECTED), kill);
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_write_an_export_to_a_shared_directory() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let _executors =
        [scheduler.executor(&db.bootstrap()).await, scheduler.executor(&db.bootstrap()).await];
    let remote = sharing(&db, &scheduler.url).await;
    let root = tempfile::tempdir().unwrap();

    for (name, query, count) in [
        ("all rows", "SELECT * FROM events", "3000"),
        ("groups", "SELECT k, sum(id) AS total FROM events GROUP BY k", "50"),
        ("limited", "SELECT k * 0 AS zero FROM events LIMIT 10", "10"),
    ] {
        let dir = root.path().join(name);
        let copy = export(query, &dir);
        assert!(remote.explain(&copy).await.contains("> FlussExportExec"), "{copy}");
        assert!(!dir.exists());
        remote.check(&copy, &[count]).await;
        check_export(&db, query, &dir).await;
    }
    // One file for each bucket, and only its name reaches the client.
    let dir = root.path().join("counted");
    let mut output = remote.start(&export("SELECT * FROM events", &dir)).await;
    let job = Arc::clone(output.plan().unwrap().children()[0]);
    assert_eq!(take(&mut output, 1).await, ["3000"]);
    assert_eq!(job.metrics().unwrap().output_rows(), Some(7));
    assert_eq!(files_below(&dir).len(), 7);

    let dir = root.path().join("none");
    remote.check(&export("SELECT * FROM events WHERE note LIKE '%x%'", &dir), &["0"]).await;
    assert_eq!(count_files(&dir, "staged"), 0);

    let dir = root.path().join("partitioned");
    let query = "SELECT id, 'p' || (k % 3) AS p FROM events";
    let copy = format!("{} PARTITIONED BY (p)", export(query, &dir));
    assert!(remote.explain(&copy).await.contains("> FlussExportExec"));
    remote.check(&copy, &["3000"]).await;
    for p in 0..3 {
        let part = format!("SELECT id FROM events WHERE k % 3 = {p}");
        check_export(&db, &part, &dir.join(format!("p=p{p}"))).await;
    }

    let dir = root.path().join("failed");
    let failing = export("SELECT 1 / (id - 3000) AS x FROM events", &dir);
    remote.refuses(&failing, "Divide").await;
    assert_eq!(count_files(&dir, "parquet"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn client_writes_the_exports_that_executors_cannot() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let _executor = scheduler.executor(&db.bootstrap()).await;
    let (apart, shared) = (attached(&db, &scheduler.url).await, sharing(&db, &scheduler.url).await);
    let root = tempfile::tempdir().unwrap();
    let (all, dir) = ("SELECT * FROM events", |name: &str| root.path().join(name));
    for (remote, name, copy) in [
        (&apart, "apart", export(all, &dir("apart"))),
        (&shared, "sorted", export("SELECT * FROM events ORDER BY id", &dir("sorted"))),
        (&shared, "one", format!("COPY events TO '{}/all.parquet'", dir("one").display())),
    ] {
        let plan = remote.explain(&copy).await;
        assert!(plan.contains("FlussRemoteExec") && !plan.contains("FlussExportExec"), "{plan}");
        remote.check(&copy, &["3000"]).await;
        check_export(&db, all, &dir(name)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn export_holds_each_row_once_after_an_executor_is_killed() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    // The job cannot end while one executor hangs, so the victim dies with files written, and its
    // tasks run again.
    let proxy = Proxy::start(db.bootstrap());
    proxy.stall(true);
    let stalled = scheduler.executor(&proxy.address()).await;
    let victim = scheduler.executor(&db.bootstrap()).await;
    let remote = sharing(&db, &scheduler.url).await;
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("out");
    let kill = async {
        eventually("staged files", || proxy.connections() > 0 && count_files(&dir, "staged") > 0)
            .await;
        assert_eq!(count_files(&dir, "parquet"), 0);
        drop((victim, stalled));
        scheduler.executor(&db.bootstrap()).await
    };
    let copy = export("SELECT * FROM events", &dir);
    let ((), _survivor) = tokio::join!(remote.check(&copy, &["3000"]), kill);
    check_export(&db, "SELECT * FROM events", &dir).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn export_fails_if_executors_do_not_see_the_directory() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let proxy = Proxy::start(db.bootstrap());
    proxy.stall(true);
    let _executor = scheduler.executor(&proxy.address()).await;
    let remote = sharing(&db, &scheduler.url).await;
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("out");
    // The stage that writes finds what they would on another machine.
    let hide = async {
        eventually("the first task", || proxy.connections() > 0).await;
        std::fs::remove_dir_all(&dir).unwrap();
        proxy.stall(false);
    };
    let copy = export("SELECT k, sum(id) AS total FROM events GROUP BY k", &dir);
    tokio::join!(remote.refuses(&copy, "--shared-files"), hide);
    assert_eq!(count_files(&dir, "parquet"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_without_executors_is_an_error() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let proxy = Proxy::start(db.bootstrap());
    proxy.stall(true);
    let victim = scheduler.executor(&proxy.address()).await;
    let remote = attached(&db, &scheduler.url).await;
    let kill = async {
        eventually("the victim's first task", || proxy.connections() > 0).await;
        drop(victim);
    };
    tokio::join!(remote.refuses(TOTALS, "has no live executor"), kill);
    remote.refuses(TOTALS, "has no live executor").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_bounded_scans_need_the_scheduler() {
    let db = events().await;
    let remote = attached(&db, &format!("df://127.0.0.1:{}", free_ports(1)[0])).await;
    remote.refuses(TOTALS, "cannot reach the scheduler at df://127.0.0.1:").await;

    remote.run("CREATE TABLE users (k INT, name STRING, PRIMARY KEY (k) NOT ENFORCED); INSERT INTO users VALUES (1, 'Ada')").await;
    remote.check("SELECT name FROM users WHERE k = 1", &["Ada"]).await;
    remote.check("SELECT sum(latest_offset) FROM events$buckets", &["3000"]).await;
    let follow = format!(
        "SELECT note FROM fluss_scan('{}', stop => 'never') WHERE id = 5",
        db.table("events")
    );
    assert_eq!(take(&mut remote.start(&follow).await, 1).await, ["note 5"]);
    remote.run("SET 'execution.runtime-mode' = 'streaming'").await;
    let live = "SELECT note, count(*) FROM events WHERE id = 5 GROUP BY note";
    assert_eq!(take(&mut remote.start(live).await, 1).await, ["note 5|1|+I"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn ballistas_own_client_reads_through_the_logical_codec() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let _executor = scheduler.executor(&db.bootstrap()).await;
    let config = SessionConfig::new_with_ballista()
        .with_target_partitions(2)
        .with_ballista_logical_extension_codec(Arc::new(FlussLogicalCodec::new(&db.connection)));
    let state = SessionStateBuilder::new().with_default_features().with_config(config).build();
    let ctx = SessionContext::remote_with_state(&scheduler.url, state).await.unwrap();
    let table = FlussTable::current(&db.connection, &db.table("events")).await.unwrap();
    ctx.register_table("events", Arc::new(table)).unwrap();

    let batches = within(TOTALS, async { ctx.sql(TOTALS).await?.collect().await }).await;
    assert_eq!(lines(&batches.unwrap()), EXPECTED);
    let insert = within("INSERT", async {
        ctx.sql("INSERT INTO events VALUES (0, 0, 'x')").await?.collect().await
    });
    assert!(insert.await.is_err());
    db.check(TOTALS, &EXPECTED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn executors_read_the_lake() {
    let db = lake_db(LakeFormat::Iceberg).await;
    let mut table = Model::create(&db, "t", Kind::Keyed, true, "").await;
    for _ in 0..2 {
        table.change(100).await;
        table.tiered().await;
    }
    table.freeze().await;
    let scheduler = Process::scheduler(&db).await;
    let _executor = scheduler.executor(&db.bootstrap()).await;
    let remote = attached(&db, &scheduler.url).await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    table.check(&remote, "$lake").await;
    table.append(30).await;
    table.check(&remote, "").await;
    assert!(remote.explain("SELECT sum(v) FROM t").await.contains("RemoteExec"));
}

#[tokio::test(flavor = "multi_thread")]
async fn extreme_of_a_group_may_be_infinite_on_an_executor() {
    let db = events().await;
    let scheduler = Process::scheduler(&db).await;
    let _executor = scheduler.executor(&db.bootstrap()).await;
    let sql = "SELECT max(CAST('-inf' AS DOUBLE) * id), min(CAST('inf' AS DOUBLE) * id) FROM events GROUP BY k % 2";
    attached(&db, &scheduler.url).await.check(sql, &["-inf|inf", "-inf|inf"]).await;
}
