//! The official Java client as the tests' second opinion, through `tests/peers/Peer.java`.
//!
//! Tables are named `db.table`. A row is a JSON array. Booleans and numbers are themselves, but
//! `"NaN"`, `"Infinity"` and `"-Infinity"` are strings. So are decimals (`"1.50"`), bytes (hex),
//! dates, times (`"01:02:03.12"`) and timestamps (`"2024-02-29T01:02:03.12"`, with a `Z` for
//! TIMESTAMP_LTZ), whose fractions have no trailing zeros. Arrays and rows are arrays, and a map
//! is an array of `[key, value]`. Every call blocks, and all but `try_call` panic on failure.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use datafusion_fluss::local::maven_jars;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value, json};

const CLIENT: &str = "org.apache.fluss:fluss-client:0.9.1-incubating";
const SOURCE: &str = include_str!("../../peers/Peer.java");

/// One record of a table's log.
#[derive(Debug, Clone, PartialEq)]
pub struct LogRecord {
    pub partition: Option<String>,
    pub bucket: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    /// `+A`, `+I`, `-U`, `+U` or `-D`.
    pub change: String,
    pub row: Value,
}

/// A running Java client. It ends when its input closes, so it cannot outlive the tests.
pub struct Peer {
    process: Mutex<(Child, BufReader<ChildStdout>)>,
}

impl Peer {
    pub fn start(bootstrap: &str, config: &[(&str, &str)]) -> Self {
        let jar = maven_jars(&[CLIENT]).unwrap().remove(0);
        let mut child = Command::new(jdk_tool("java"))
            .args(["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:+UseSerialGC", "-cp"])
            .arg(env::join_paths([compile(&jar), jar]).unwrap())
            .args(["Peer", &format!("bootstrap.servers={bootstrap}")])
            .args(config.iter().map(|(key, value)| format!("{key}={value}")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("cannot run java");
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self { process: Mutex::new((child, answers)) }
    }

    /// Sends any request that `Peer.java` knows; an error is the Java exception's root cause.
    pub fn try_call(&self, request: Value) -> Result<Value, String> {
        let mut line = String::new();
        {
            let (child, answers) = &mut *self.process.lock();
            let requests = child.stdin.as_mut().unwrap();
            requests
                .write_all(format!("{request}\n").as_bytes())
                .expect("the Java peer has exited");
            answers.read_line(&mut line).unwrap();
        }
        let mut answer: Value = serde_json::from_str(&line).expect("the Java peer has exited");
        if let Some(error) = answer["error"].as_str() {
            return Err(error.to_owned());
        }
        Ok(answer["ok"].take())
    }

    pub fn call(&self, request: Value) -> Value {
        let what = format!("{} {}", request["op"], request["table"]);
        self.try_call(request).unwrap_or_else(|error| panic!("Java peer, {what}: {error}"))
    }

    pub fn create_database(&self, database: &str) {
        self.call(json!({"op": "create_database", "database": database}));
    }

    /// Creates a table, and its database if need be, and waits until its buckets have leaders.
    ///
    /// `columns` are names and Fluss types. `options` is an object with any of `primary_key`,
    /// `partition_keys`, `bucket_keys` (arrays of names), `buckets` (1 by default), `comment`,
    /// `properties`, and `aggregates` (column to function).
    pub fn create_table(&self, table: &str, columns: &[(&str, &str)], mut options: Value) {
        options["op"] = json!("create_table");
        options["table"] = json!(table);
        options["columns"] = json!(columns);
        self.call(options);
    }

    pub fn drop_table(&self, table: &str) {
        self.call(json!({"op": "drop_table", "table": table}));
    }

    pub fn add_column(&self, table: &str, name: &str, data_type: &str) {
        self.call(json!({"op": "add_column", "table": table, "name": name, "type": data_type}));
    }

    pub fn create_partition(&self, table: &str, spec: &[(&str, &str)]) {
        self.call(json!({"op": "create_partition", "table": table, "spec": object(spec)}));
    }

    pub fn drop_partition(&self, table: &str, spec: &[(&str, &str)]) {
        self.call(json!({"op": "drop_partition", "table": table, "spec": object(spec)}));
    }

    /// Appends `rows`: anything that serialises as an array of rows.
    pub fn append(&self, table: &str, rows: impl Serialize) {
        self.call(json!({"op": "append", "table": table, "rows": rows}));
    }

    /// Appends, and ends a log batch after every `batch` rows.
    pub fn append_in_batches(&self, table: &str, rows: impl Serialize, batch: usize) {
        self.call(json!({"op": "append", "table": table, "rows": rows, "flush_every": batch}));
    }

    pub fn upsert(&self, table: &str, rows: impl Serialize) {
        self.call(json!({"op": "upsert", "table": table, "rows": rows}));
    }

    /// Upserts, and ends a log batch after every `batch` rows.
    pub fn upsert_in_batches(&self, table: &str, rows: impl Serialize, batch: usize) {
        self.call(json!({"op": "upsert", "table": table, "rows": rows, "flush_every": batch}));
    }

    /// Updates only `columns`, which include the primary key; each row holds just their values.
    pub fn upsert_columns(&self, table: &str, columns: &[&str], rows: impl Serialize) {
        self.call(json!({"op": "upsert", "table": table, "columns": columns, "rows": rows}));
    }

    /// Deletes by primary keys, each an array, or by whole rows.
    pub fn delete(&self, table: &str, keys: impl Serialize) {
        self.call(json!({"op": "delete", "table": table, "rows": keys}));
    }

    /// The whole log, by partition name, bucket and offset.
    pub fn log(&self, table: &str) -> Vec<LogRecord> {
        let records = self.call(json!({"op": "log", "table": table}));
        let records: Vec<_> = serde_json::from_value(records).unwrap();
        records
            .into_iter()
            .map(|(partition, bucket, offset, timestamp_ms, change, row)| LogRecord {
                partition,
                bucket,
                offset,
                timestamp_ms,
                change,
                row,
            })
            .collect()
    }

    /// The row with this primary key, which is an array.
    pub fn lookup(&self, table: &str, key: impl Serialize) -> Option<Value> {
        let row = self.call(json!({"op": "lookup", "table": table, "key": key}));
        (!row.is_null()).then_some(row)
    }

    /// The table's current rows, in no particular order.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        serde_json::from_value(self.call(json!({"op": "rows", "table": table}))).unwrap()
    }

    /// Reads the current rows, and returns their number and how long Java took.
    pub fn count(&self, table: &str) -> (u64, Duration) {
        let answer = self.call(json!({"op": "count", "table": table, "timeout_s": 900}));
        let (rows, millis) = serde_json::from_value(answer).unwrap();
        (rows, Duration::from_millis(millis))
    }

    /// Waits until each bucket that is not empty has a KV snapshot that covers its whole log.
    pub fn await_snapshots(&self, table: &str) {
        self.call(json!({"op": "await_snapshots", "table": table}));
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // `wait` closes the peer's input first.
        let _ = self.process.get_mut().0.wait();
    }
}

/// A program of the JDK in `JAVA_HOME`, or else on `PATH`.
pub fn jdk_tool(name: &str) -> PathBuf {
    let home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    home.map_or_else(|| name.into(), |home| Path::new(&home).join("bin").join(name))
}

fn object(pairs: &[(&str, &str)]) -> Map<String, Value> {
    pairs.iter().map(|(key, value)| (key.to_string(), json!(value))).collect()
}

/// The folder of the peer's classes, compiled once per version of its source.
fn compile(jar: &Path) -> PathBuf {
    static COMPILING: Mutex<()> = Mutex::new(());
    let _turn = COMPILING.lock();
    let mut hasher = DefaultHasher::new();
    (CLIENT, SOURCE).hash(&mut hasher);
    let classes = jar.with_file_name(format!("peer-{:016x}", hasher.finish()));
    if !classes.is_dir() {
        let draft = tempfile::tempdir_in(jar.parent().unwrap()).unwrap();
        fs::write(draft.path().join("Peer.java"), SOURCE).unwrap();
        let output = Command::new(jdk_tool("javac"))
            .args(["-proc:none", "--release", "11", "-d", ".", "-cp"])
            .arg(jar)
            .arg("Peer.java")
            .current_dir(draft.path())
            .output()
            .expect("the tests need a JDK, but javac cannot be run");
        assert!(output.status.success(), "javac: {}", String::from_utf8_lossy(&output.stderr));
        // This fails if another process got there first, which is as good.
        let _ = fs::rename(draft.path(), &classes);
    }
    classes
}
