//! What the tests share: one cluster, a database for each test, and queries with a deadline.

pub mod nexmark;
pub mod tpch;
// The benchmarks use the parts of these that no test does.
#[allow(dead_code)]
pub mod peer;
#[allow(dead_code)]
pub mod proxy;
#[allow(dead_code)]
pub mod pulsar;
#[allow(dead_code)]
pub mod s3;

use std::fmt::Display;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, fs};

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_fluss::local::{LocalCluster, LocalClusterBuilder};
use datafusion_fluss::{ClientOptions, Error, FlussConnection, FlussSession, Output, split_script};
use futures::{Stream, StreamExt};

use self::peer::Peer;

/// Far beyond what anything takes: it only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_secs(120);

/// Every log format and compression, as the properties of a log table.
pub const LOG_FORMATS: [(&str, &str); 5] = [
    ("table.log.arrow.compression.type", "ZSTD"),
    ("table.log.arrow.compression.type", "LZ4_FRAME"),
    ("table.log.arrow.compression.type", "NONE"),
    ("table.log.format", "INDEXED"),
    ("table.log.format", "COMPACTED"),
];

/// The log formats of a primary-key table.
pub const KEYED_FORMATS: [(&str, &str); 2] =
    [("table.log.format", "ARROW"), ("table.log.format", "COMPACTED")];

/// A cluster that ends with its handle or this process. `FLUSS_VERSION` picks its release.
pub fn cluster_builder() -> LocalClusterBuilder {
    let builder = LocalCluster::builder(tempfile::tempdir().unwrap().keep()).temporary();
    match env::var("FLUSS_VERSION") {
        Ok(version) if !version.is_empty() => builder.version(version),
        _ => builder,
    }
}

/// Whether the tests' servers are of this release or a later one.
pub fn since(major: u32, minor: u32) -> bool {
    let set = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let installed = set("FLUSS_HOME").and_then(|home| {
        files_below(Path::new(&home)).iter().find_map(|jar| {
            Some(jar.file_name()?.to_str()?.strip_prefix("fluss-server-")?.to_owned())
        })
    });
    let version = installed.or_else(|| set("FLUSS_VERSION")).unwrap_or_else(|| "0.9".to_owned());
    let mut numbers = version.split(['.', '-']).map(|number| number.parse::<u32>().unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap()) >= (major, minor)
}

/// Those of the table properties that the tests' servers know.
pub fn supported<'a>(
    properties: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<(&'a str, &'a str)> {
    let is_old = |value: &str| !["COMPACTED", "WAL"].contains(&value);
    properties.into_iter().filter(|(_, value)| is_old(value) || since(0, 9)).collect()
}

/// A cluster that snapshots and tiers within seconds.
pub fn brisk_builder() -> LocalClusterBuilder {
    cluster_builder()
        .config("kv.snapshot.interval", "1s")
        .config("log.segment.file-size", "32kb")
        .config("remote.log.task-interval-duration", "1s")
}

/// The cluster of all tests that disturb no server.
pub fn cluster() -> &'static LocalCluster {
    static CLUSTER: LazyLock<Result<LocalCluster, Error>> = LazyLock::new(|| {
        let mut builder = brisk_builder();
        if !since(0, 9) {
            // Without leases, a snapshot would be gone a second after it was listed.
            builder = builder.config("kv.snapshot.num-retained", "3");
        }
        builder.start()
    });
    CLUSTER.as_ref().unwrap_or_else(|error| panic!("the shared cluster: {error}"))
}

/// Ports that are free, and below the range from which outgoing connections take theirs.
pub fn free_ports(count: usize) -> Vec<u16> {
    let ports = rand::random_range(12_000..19_000_u16)..20_000;
    ports.filter(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).take(count).collect()
}

/// The product's binary, unaffected by the environment.
pub fn fluss_sql() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fluss-sql"));
    for variable in ["FLUSS_BOOTSTRAP_SERVERS", "FLUSS_PASSWORD", "RUST_LOG"] {
        command.env_remove(variable);
    }
    command
}

/// A connection with these client options.
pub fn connect(bootstrap: &str, options: &[(&str, &str)]) -> FlussConnection {
    let base = ClientOptions::new(bootstrap).unwrap();
    FlussConnection::new(options.iter().fold(base, |all, (k, v)| all.with(k, v).unwrap()))
}

/// A new database, and a session that has it as its default.
#[derive(Clone)]
pub struct Db {
    pub name: String,
    pub connection: FlussConnection,
    pub session: FlussSession,
}

impl Db {
    pub async fn new() -> Self {
        Self::on(cluster(), &[]).await
    }

    /// A new database on `cluster`, reached with these client options.
    pub async fn on(cluster: &LocalCluster, options: &[(&str, &str)]) -> Self {
        Self::at(&cluster.bootstrap_servers(), options).await
    }

    /// The same, on the cluster that answers at `bootstrap`.
    pub async fn at(bootstrap: &str, options: &[(&str, &str)]) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("db{:04}", NEXT.fetch_add(1, Ordering::Relaxed));
        let connection = connect(bootstrap, options);
        let session = FlussSession::new(connection.clone()).unwrap();
        let db = Self { name, connection, session };
        db.run(&format!("CREATE DATABASE {0}; USE {0}", db.name)).await;
        db
    }

    /// The same database through a new connection, which has nothing cached.
    pub async fn reconnect(&self, options: &[(&str, &str)]) -> Self {
        self.through(FlussSession::new(connect(&self.bootstrap(), options)).unwrap()).await
    }

    /// The same database through another session.
    pub async fn through(&self, session: FlussSession) -> Self {
        let db =
            Self { name: self.name.clone(), connection: session.connection().clone(), session };
        db.run(&format!("USE {}", db.name)).await;
        db
    }

    pub fn bootstrap(&self) -> String {
        self.connection.options().bootstrap_servers()
    }

    /// A table's full name.
    pub fn table(&self, table: &str) -> String {
        format!("{}.{table}", self.name)
    }

    /// The Java client of the shared cluster.
    pub fn peer(&self) -> &'static Peer {
        static PEER: LazyLock<Peer> =
            LazyLock::new(|| Peer::start(&cluster().bootstrap_servers(), &[]));
        assert_eq!(
            self.bootstrap(),
            cluster().bootstrap_servers(),
            "start a peer for this cluster"
        );
        &PEER
    }

    /// Runs a script.
    pub async fn run(&self, sql: &str) {
        for statement in split_script(sql).unwrap() {
            self.batches(statement.text()).await;
        }
    }

    /// Plans and starts a statement.
    pub async fn start(&self, sql: &str) -> Output {
        let output = within(sql, self.session.sql(sql)).await;
        output.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    pub async fn try_batches(&self, sql: &str) -> Result<Vec<RecordBatch>, Error> {
        within(sql, async { self.session.sql(sql).await?.collect_batches().await }).await
    }

    pub async fn batches(&self, sql: &str) -> Vec<RecordBatch> {
        self.try_batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
    }

    /// A statement's rows, as [`lines`].
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        lines(&self.batches(sql).await)
    }

    /// Asserts a statement's rows, in any order.
    pub async fn check(&self, sql: &str, expected: &[&str]) {
        assert_eq!(self.rows(sql).await, sorted(expected), "{sql}");
    }

    /// The message of a statement that must fail.
    pub async fn error(&self, sql: &str) -> String {
        match self.try_batches(sql).await {
            Ok(batches) => panic!("{sql}: succeeded with {} rows", lines(&batches).len()),
            Err(error) => error.to_string(),
        }
    }

    /// Asserts that a statement fails with a message that holds `words`.
    pub async fn refuses(&self, sql: &str, words: &str) {
        let message = self.error(sql).await;
        assert!(message.contains(words), "{sql}: expected '{words}' in: {message}");
    }

    /// Runs a statement that needs a release of Fluss, and says whether the servers have that.
    /// If they are older, the error must name the release.
    pub async fn run_since(&self, major: u32, minor: u32, sql: &str) -> bool {
        let able = since(major, minor);
        if able {
            self.run(sql).await;
        } else {
            self.refuses(sql, &format!("needs Fluss {major}.{minor} or later")).await;
        }
        able
    }

    pub async fn explain(&self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN FORMAT INDENT {sql}")).await.join("\n")
    }

    /// A query's rows, and the sum of one metric of its scans.
    pub async fn measure(&self, sql: &str, metric: &str) -> (Vec<String>, usize) {
        fn sum(plan: &Arc<dyn ExecutionPlan>, metric: &str) -> usize {
            let own = plan.metrics().and_then(|metrics| metrics.sum_by_name(metric));
            let below: usize = plan.children().into_iter().map(|child| sum(child, metric)).sum();
            below + own.map_or(0, |value| value.as_usize())
        }
        let output = self.start(sql).await;
        let plan = output.plan().unwrap();
        let batches = within(sql, output.collect_batches()).await.unwrap();
        (lines(&batches), sum(&plan, metric))
    }

    /// Repeats a query until its one value is true.
    pub async fn until(&self, sql: &str) {
        within(sql, async {
            while self.rows(sql).await != ["true"] {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        })
        .await;
    }

    /// Waits until snapshots cover all that has been written to a table.
    pub async fn await_snapshots(&self, table: &str) {
        self.until(&format!(
            "SELECT (SELECT coalesce(sum(log_offset), 0) FROM {table}$snapshots)
                 >= (SELECT sum(latest_offset) FROM {table}$buckets)"
        ))
        .await;
    }
}

/// Fails the test if `work` hangs.
pub fn within<T>(what: &str, work: impl Future<Output = T>) -> impl Future<Output = T> {
    // Boxed, as unoptimised futures are large enough to overflow a test's stack.
    let (what, work) = (what.to_owned(), Box::pin(work));
    async move {
        let outcome = tokio::time::timeout(DEADLINE, work).await;
        outcome.unwrap_or_else(|_| panic!("{what}: not done within {DEADLINE:?}"))
    }
}

/// Waits until `holds` does.
pub async fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    within(what, async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

/// Reads a stream until it has yielded at least `rows` rows, and returns them as [`lines`].
pub async fn take(
    stream: &mut (impl Stream<Item = Result<RecordBatch, Error>> + Unpin),
    rows: usize,
) -> Vec<String> {
    let mut batches = Vec::new();
    while batches.iter().map(RecordBatch::num_rows).sum::<usize>() < rows {
        let next = within("the stream's next rows", stream.next()).await;
        batches.push(next.expect("the stream has ended").unwrap());
    }
    lines(&batches)
}

/// Each row's cells as text, in the order of the batches.
pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::default().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns: Vec<_> = (batch.columns().iter())
            .map(|column| ArrayFormatter::try_new(column.as_ref(), &options).unwrap())
            .collect();
        for row in 0..batch.num_rows() {
            rows.push(columns.iter().map(|column| column.value(row).to_string()).collect());
        }
    }
    rows
}

/// The rows, sorted as text, with `|` between their cells.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    sorted(cells(batches).iter().map(|row| row.join("|")))
}

/// Items in the order of [`lines`].
pub fn sorted(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
    let mut texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.sort();
    texts
}

/// All files below a directory, which need not exist.
pub fn files_below(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.flat_map(|path| if path.is_dir() { files_below(&path) } else { vec![path] }).collect()
}
