//! `fluss-sql job`, run as a process and killed.

mod bad_rows;
mod buckets;
mod expiry;
mod files;
mod flink;
mod lake;
mod materialized;
mod merging;
mod plugins;
mod routes;
mod scripts;
mod seatunnel;
mod topics;

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::ipc::reader::FileReader;
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use rand::prelude::*;
use tempfile::TempDir;

use crate::support::s3::{self, S3};
use crate::support::{Db, eventually, files_below, fluss_sql, lines, sorted};

/// A job file in a directory of its own.
struct Job {
    dir: TempDir,
    bootstrap: String,
    /// The subcommand and its first arguments.
    command: Vec<String>,
}

/// A process of a job. Dropping it is `kill -9`.
struct Run {
    child: Child,
    logs: TempDir,
}

impl Job {
    /// In `text`, `FLUSS` stands for the options that name the cluster and the database.
    fn new(db: &Db, text: &str) -> Self {
        let job = Self::of(db, &["job", "job.conf"]);
        job.rewrite(db, text);
        job
    }

    fn of(db: &Db, command: &[&str]) -> Self {
        let command = command.iter().map(|word| (*word).to_owned()).collect();
        Self { dir: tempfile::tempdir().unwrap(), bootstrap: db.bootstrap(), command }
    }

    fn rewrite(&self, db: &Db, text: &str) {
        let options = format!("bootstrap.servers = \"{}\", database = {}", db.bootstrap(), db.name);
        fs::write(self.path("job.conf"), text.replace("FLUSS", &options)).unwrap();
    }

    fn sample(db: &Db, name: &str) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/jobs").join(name);
        Self::new(db, &fs::read_to_string(path).unwrap().replace("shop", &db.name))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn spawn(&self, args: &[&str]) -> Run {
        let logs = tempfile::tempdir().unwrap();
        let log = |name: &str| File::create(logs.path().join(name)).unwrap();
        let mut command = fluss_sql();
        command
            .args(&self.command)
            .args(["--bootstrap-servers", self.bootstrap.as_str()])
            .args(args);
        let child = command
            .current_dir(self.dir.path())
            .stdout(log("out"))
            .stderr(log("err"))
            .spawn()
            .unwrap();
        Run { child, logs }
    }

    /// Returns once the job has pinned its positions.
    async fn start(&self, args: &[&str]) -> Run {
        let mut run = self.spawn(args);
        run.until("the job's start", |run| run.stderr().contains("rows read")).await;
        run
    }

    async fn succeeds(&self, args: &[&str]) -> Run {
        let mut run = self.spawn(args);
        assert_eq!(run.exit().await, Some(0), "{}", run.stderr());
        run
    }

    async fn fails(&self, args: &[&str], words: &str) {
        let mut run = self.spawn(args);
        assert_eq!(run.exit().await, Some(1), "{}", run.stderr());
        assert!(run.stderr().contains(words), "expected '{words}' in: {}", run.stderr());
    }
}

impl Run {
    fn stdout(&self) -> Vec<String> {
        sorted(fs::read_to_string(self.logs.path().join("out")).unwrap().lines())
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.logs.path().join("err")).unwrap()
    }

    fn assert_alive(&mut self) {
        assert!(self.child.try_wait().unwrap().is_none(), "the job ended: {}", self.stderr());
    }

    async fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        eventually(what, || {
            self.assert_alive();
            holds(self)
        })
        .await;
    }

    async fn exit(&mut self) -> Option<i32> {
        eventually("the job's end", || self.child.try_wait().unwrap().is_some()).await;
        self.child.wait().unwrap().code()
    }

    async fn terminate(&mut self) {
        let id = self.child.id().to_string();
        assert!(
            Command::new("sh")
                .args(["-c", "kill -s TERM \"$0\"", id.as_str()])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(self.exit().await, Some(0), "{}", self.stderr());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("The job's log:\n{}", self.stderr());
        }
    }
}

/// A job from table `src`, perhaps through a query, to `sinks`.
fn text(mode: &str, query: &str, sinks: &str) -> String {
    let transform =
        if query.is_empty() { String::new() } else { format!("Sql {{ query = \"{query}\" }}") };
    format!(
        "env {{ job.mode = {mode}, checkpoint.interval = 30 }}
         source {{ Fluss {{ FLUSS, table = src }} }}
         transform {{ {transform} }}
         sink {{ {sinks} }}"
    )
}

/// The rows of the published files below `dir`.
fn file_rows(dir: &Path) -> Vec<String> {
    let mut batches: Vec<RecordBatch> = Vec::new();
    for path in files_below(dir) {
        let file = File::open(&path).unwrap();
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("parquet") => batches.extend(
                ParquetRecordBatchReaderBuilder::try_new(file)
                    .unwrap()
                    .build()
                    .unwrap()
                    .map(Result::unwrap),
            ),
            Some("arrow") => {
                batches.extend(FileReader::try_new(file, None).unwrap().map(Result::unwrap))
            }
            _ => panic!("{} was left behind", path.display()),
        }
    }
    lines(&batches)
}

/// Kills the streaming job again and again while `change` grows its source, at varying
/// parallelism, and then lets it catch up as a batch job.
async fn torment(
    db: &Db,
    query: &str,
    sinks: &str,
    seed: u64,
    mut change: impl FnMut(&mut StdRng) -> String,
) -> Job {
    let mut rng = StdRng::seed_from_u64(seed);
    let streaming = text("STREAMING, parallelism = ${n}", query, sinks);
    let job = Job::new(db, &streaming);
    for round in 0..8 {
        let variable = format!("n={}", round % 3 + 1);
        let args = ["-i", variable.as_str()];
        // Some kills fall into the recovery itself.
        let mut run = if round % 4 == 3 { job.spawn(&args) } else { job.start(&args).await };
        for _ in 0..rng.random_range(1..4) {
            db.run(&change(&mut rng)).await;
        }
        tokio::time::sleep(Duration::from_micros(rng.random_range(0..20_000))).await;
        run.assert_alive();
    }
    job.rewrite(db, &text("BATCH", query, sinks));
    job.succeeds(&[]).await;
    job
}

/// Appends rows with ids that never repeat.
fn appends() -> impl FnMut(&mut StdRng) -> String {
    let mut next = 0;
    move |rng| {
        let first = next;
        next += rng.random_range(1..200_i32);
        let rows: Vec<_> = (first..next).map(|id| format!("({id}, {})", id % 7)).collect();
        format!("INSERT INTO src VALUES {}", rows.join(", "))
    }
}

const SOURCE: &str = "CREATE TABLE src (id INT, k INT) WITH ('bucket.num' = '3')";
const KEYED_SOURCE: &str =
    "CREATE TABLE src (id INT, k INT, PRIMARY KEY (id) NOT ENFORCED) WITH ('bucket.num' = '3')";
const TO_DST: &str = "Fluss { FLUSS, table = dst }";

#[tokio::test]
async fn killed_job_fills_a_log_table_and_files_exactly_once() {
    let db = Db::new().await;
    db.run(&format!("{SOURCE}; CREATE TABLE dst (k INT, id BIGINT) WITH ('bucket.num' = '2')"))
        .await;
    let sinks = format!(
        "{TO_DST}
         LocalFile {{ path = parquet, file_format_type = parquet, batch_size = 50 }}
         LocalFile {{ path = arrow, file_format_type = arrow }}"
    );
    let job = torment(&db, "", &sinks, 1, appends()).await;
    let expected = db.rows("SELECT id, k FROM src").await;
    assert_eq!(db.rows("SELECT id, k FROM dst").await, expected);
    assert_eq!(file_rows(&job.path("parquet")), expected);
    assert_eq!(file_rows(&job.path("arrow")), expected);
}

#[tokio::test]
async fn killed_job_adds_each_row_to_an_aggregate_once() {
    let db = Db::new().await;
    db.run(SOURCE).await;
    let target = "CREATE TABLE dst (k INT, total BIGINT, PRIMARY KEY (k) NOT ENFORCED)
        WITH ('bucket.num' = '2', 'table.merge-engine' = 'aggregation', 'fields.total.agg' = 'sum')";
    if !db.run_since(0, 9, target).await {
        return;
    }
    torment(&db, "SELECT k, id AS total FROM dual", TO_DST, 2, appends()).await;
    assert_eq!(
        db.rows("SELECT * FROM dst").await,
        db.rows("SELECT k, sum(id) FROM src GROUP BY k").await
    );
}

#[tokio::test]
async fn killed_job_keeps_a_keyed_target_equal_to_the_query_over_the_source() {
    let db = Db::new().await;
    db.run(&format!("{KEYED_SOURCE}; CREATE TABLE dst (slot INT, k INT, PRIMARY KEY (slot) NOT ENFORCED) WITH ('bucket.num' = '2')")).await;
    // Updates move rows to other keys, and in and out of the filter.
    let query = "SELECT id * 2 + k % 2 AS slot, k FROM src WHERE k < 6";
    torment(&db, query, TO_DST, 3, |rng| {
        let rows: Vec<_> =
            (0..40).map(|id| format!("({id}, {})", rng.random_range(0..9))).collect();
        format!(
            "INSERT INTO src VALUES {}; DELETE FROM src WHERE id % 5 = {}",
            rows.join(", "),
            rng.random_range(0..5)
        )
    })
    .await;
    assert_eq!(db.rows("SELECT * FROM dst").await, db.rows(query).await);
}

#[tokio::test]
async fn killed_job_fills_a_bucket_exactly_once() {
    let (db, server) = (Db::new().await, S3::start());
    db.run(SOURCE).await;
    let sink = format!(
        "S3File {{ bucket = \"s3a://{}\", path = \"/out\", file_format_type = parquet, fs.s3a.endpoint = \"{}\", access_key = {}, secret_key = {} }}",
        s3::BUCKET,
        server.endpoint(),
        s3::ACCESS_KEY,
        s3::SECRET_KEY
    );
    let job = torment(&db, "", &sink, 4, appends()).await;
    // The server may keep the remains of an upload that was cut off.
    let published = tempfile::tempdir().unwrap();
    for path in files_below(&server.bucket_dir().join("out")) {
        if path.extension().is_some_and(|extension| extension == "parquet") {
            fs::copy(&path, published.path().join(path.file_name().unwrap())).unwrap();
        }
    }
    assert_eq!(file_rows(published.path()), db.rows("SELECT * FROM src").await);
    let kept = files_below(&job.path("job.conf.checkpoints"));
    assert_eq!(kept.len(), 2, "{kept:?}");
    for path in kept {
        assert!(!String::from_utf8_lossy(&fs::read(path).unwrap()).contains(s3::SECRET_KEY));
    }
}

#[tokio::test]
async fn sample_jobs_run() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE clicks (id INT); INSERT INTO clicks VALUES (1), (2);
         CREATE TABLE orders (id INT, v STRING, PRIMARY KEY (id) NOT ENFORCED); CREATE TABLE orders_copy LIKE orders;
         INSERT INTO orders VALUES (1, 'a'), (2, 'b'); INSERT INTO orders VALUES (1, 'c'); DELETE FROM orders WHERE id = 2",
    )
    .await;
    let batch = Job::sample(&db, "batch-to-console.conf");
    for _ in 0..2 {
        assert_eq!(batch.succeeds(&[]).await.stdout(), ["+I[1]", "+I[2]"]);
    }
    assert!(!batch.path("job.conf.checkpoints").exists());

    for (name, id) in [("tail.conf", 3), ("slow-link.conf", 4)] {
        let job = Job::sample(&db, name);
        let mut run = job.start(&[]).await;
        db.run(&format!("INSERT INTO clicks VALUES ({id})")).await;
        run.until("the new row", |run| !run.stdout().is_empty()).await;
        run.terminate().await;
        assert_eq!(run.stdout(), [format!("+I[{id}]")]);
    }

    let copy = Job::sample(&db, "copy.conf");
    let mut run = copy.start(&[]).await;
    db.until("SELECT count(*) = 1 AND min(v) = 'c' FROM orders_copy").await;
    run.terminate().await;
    Job::sample(&db, "archive.conf").succeeds(&["--check"]).await;
}

#[tokio::test]
async fn latest_is_pinned_by_the_first_run_and_a_second_copy_is_kept_out() {
    let db = Db::new().await;
    db.run("CREATE TABLE clicks (id INT); INSERT INTO clicks VALUES (1), (2)").await;
    let job = Job::sample(&db, "tail.conf");
    let first = job.start(&[]).await;
    job.fails(&[], "already running").await;
    drop(first);
    db.run("INSERT INTO clicks VALUES (3)").await;
    let mut run = job.start(&["--metrics-listen", "0"]).await;
    run.until("the row written meanwhile", |run| run.stdout() == ["+I[3]"]).await;

    let log = run.stderr();
    let address = log.split_once("http://").unwrap().1.split('/').next().unwrap();
    let (mut socket, mut metrics) = (TcpStream::connect(address).unwrap(), String::new());
    socket.write_all(b"GET /metrics HTTP/1.1\r\nHost: job\r\n\r\n").unwrap();
    socket.read_to_string(&mut metrics).unwrap();
    assert!(
        metrics.contains("fluss_job_rows_read_total{index=\"0\",sink=\"Console\"} 1\n"),
        "{metrics}"
    );
}

#[tokio::test]
async fn finished_job_does_nothing_and_a_wrong_checkpoint_is_refused_untouched() {
    let db = Db::new().await;
    db.run(&format!("{SOURCE}; CREATE TABLE dst LIKE src; INSERT INTO src VALUES (1, 1)")).await;
    let batch = text("BATCH", "", TO_DST);
    let job = Job::new(&db, &batch);
    job.succeeds(&["--check"]).await;
    assert!(!job.path("job.conf.checkpoints").exists());
    job.succeeds(&[]).await;
    db.run("INSERT INTO src VALUES (2, 2)").await;
    assert!(job.succeeds(&[]).await.stderr().contains("already finished"));
    db.check("SELECT * FROM dst", &["1|1"]).await;

    let path = job.path("job.conf.checkpoints/sink-0.checkpoint");
    let good = fs::read(&path).unwrap();
    fs::write(&path, &good[..good.len() - 1]).unwrap();
    job.fails(&[], "damaged").await;
    assert_eq!(fs::read(&path).unwrap(), good[..good.len() - 1]);
    fs::write(&path, &good).unwrap();

    job.rewrite(&db, &text("BATCH", "SELECT * FROM src WHERE k > 0", TO_DST));
    job.fails(&[], "another job").await;
    job.rewrite(&db, &text("STREAMING", "", TO_DST));
    db.run(&format!("DROP TABLE src; {SOURCE}")).await;
    job.fails(&[], "re-created").await;
    db.run("DROP TABLE dst; CREATE TABLE dst LIKE src").await;
    job.fails(&[], "dst: the checkpoint is of an earlier table").await;
    assert_eq!(fs::read(&path).unwrap(), good);
}

#[tokio::test]
async fn changes_reach_a_log_table_only_with_their_kind_as_a_column() {
    let db = Db::new().await;
    db.run(&format!(
        "{KEYED_SOURCE}; CREATE TABLE dst (id INT, k INT, op STRING);
         INSERT INTO src VALUES (1, 1); INSERT INTO src VALUES (1, 2); DELETE FROM src WHERE id = 1"
    ))
    .await;
    let sink = "Fluss { FLUSS, table = dst, row_kind_column = op }";
    Job::new(&db, &text("BATCH", "", sink)).succeeds(&[]).await;
    db.check("SELECT * FROM dst", &["1|1|+I", "1|1|-U", "1|2|+U", "1|2|-D"]).await;
    Job::new(&db, &text("BATCH", "", TO_DST)).fails(&[], "row_kind_column").await;
}

#[tokio::test]
async fn added_source_column_does_not_stop_a_job() {
    let db = Db::new().await;
    db.run(&format!("{SOURCE}; CREATE TABLE dst LIKE src")).await;
    let job = Job::new(&db, &text("STREAMING", "", TO_DST));
    let mut run = job.start(&[]).await;
    if !db.run_since(0, 9, "ALTER TABLE src ADD COLUMN extra STRING").await {
        return;
    }
    db.run("INSERT INTO src VALUES (1, 1, 'a')").await;
    db.until("SELECT count(*) = 1 FROM dst").await;
    run.terminate().await;

    db.run("INSERT INTO src VALUES (2, 2, 'b')").await;
    let run = job.start(&[]).await;
    db.until("SELECT count(*) = 2 FROM dst").await;
    assert!(run.stderr().contains("no column 'extra'"), "{}", run.stderr());
    job.fails(&["--checkpoint-dir", "fresh"], "no column 'extra'").await;
}

#[tokio::test]
async fn several_inputs_are_a_union() {
    let db = Db::new().await;
    db.run("CREATE TABLE a (id INT); CREATE TABLE b (n INT); INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)").await;
    let union = "source { Fluss { FLUSS, table = a, plugin_output = a }, Fluss { FLUSS, table = b, plugin_output = b } }
                 transform { Sql { plugin_input = b, plugin_output = c, query = \"SELECT n AS id FROM b\" } }
                 sink { Console { plugin_input = [a, c] } }";
    assert_eq!(Job::new(&db, union).succeeds(&[]).await.stdout(), ["+I[1]", "+I[2]"]);
    Job::new(&db, &union.replace("[a, c]", "[a, b]"))
        .fails(&["--check"], "differ in the column 'id'")
        .await;
}

#[tokio::test]
async fn job_that_would_go_wrong_is_refused_before_it_runs() {
    let db = Db::new().await;
    let source = "CREATE TABLE src (id INT, k INT, PRIMARY KEY (id) NOT ENFORCED)";
    let has_wal =
        db.run_since(0, 9, &format!("{source} WITH ('table.changelog.image' = 'WAL')")).await;
    if !has_wal {
        db.run(source).await;
    }
    db.run("CREATE TABLE dst LIKE src; INSERT INTO src VALUES (1, 1)").await;
    let copy = text("BATCH", "", TO_DST);
    for (text, words) in [
        (text("BATCH", "SELECT * FROM src WHERE k > 0", TO_DST), "WAL"),
        (text("BATCH", "SELECT k AS id, id AS k FROM src", TO_DST), "WAL"),
        (text("BATCH", "SELECT * FROM src WHERE random() < 0.5", TO_DST), "not deterministic"),
        (copy.replace("= src", "= src, start_mode = latest"), "start_mode=latest"),
        (copy.replace("table = src", "tabel = src"), "'tabel'"),
        (copy.replace("= dst", "= absent"), "absent"),
    ] {
        if has_wal || words != "WAL" {
            Job::new(&db, &text).fails(&[], words).await;
        }
    }
    db.check("SELECT count(*) FROM dst", &["0"]).await;
}
