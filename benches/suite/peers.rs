//! The peers: fluss-rs, a bare socket, the Java client, Flink and Python.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_fluss::local::{Server, maven_jars};
use fluss_rs::client::{EARLIEST_OFFSET, FlussConnection, RecordBatchLogReader};
use fluss_rs::config::Config;
use fluss_rs::metadata::TablePath;
use fluss_rs::record::ChangeType;
use fluss_rs::row::DataGetters;
use futures::TryStreamExt;
use prost::encoding::encode_varint;

use crate::data::{Cluster, directory};
use crate::java::Peer;
use crate::measure::{Process, expect, output};
use crate::{Bench, Result};

/// How long a call may take, since fluss-rs has no time-outs of its own.
const PATIENCE: Duration = Duration::from_secs(300);

pub fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(name)
}

/// The official Rust client with its default settings, on one table.
#[derive(Clone)]
pub struct FlussRs {
    connection: std::sync::Arc<FlussConnection>,
    path: TablePath,
}

impl FlussRs {
    pub async fn connect(cluster: &Cluster, name: &str) -> Result<Self> {
        let (database, table) = name.split_once('.').ok_or("the table needs a database")?;
        let config = Config { bootstrap_servers: cluster.servers.clone(), ..Config::default() };
        let connection = FlussConnection::new(config).await?.into();
        Ok(Self { connection, path: TablePath::new(database, table) })
    }

    /// Reads some buckets with one bounded reader, and counts their rows.
    pub async fn read(self, buckets: std::ops::Range<i32>) -> Result<u64> {
        let table = self.connection.get_table(&self.path).await?;
        let scanner = table.new_scan().create_record_batch_log_scanner()?;
        for bucket in buckets {
            scanner.subscribe(bucket, EARLIEST_OFFSET).await?;
        }
        let admin = self.connection.get_admin()?;
        let mut reader = RecordBatchLogReader::new_until_latest(scanner, &admin).await?;
        let mut rows = 0;
        while let Some(batch) = tokio::time::timeout(PATIENCE, reader.next_batch()).await?? {
            rows += batch.num_records() as u64;
        }
        Ok(rows)
    }

    /// Replays a changelog of `length` records, keyed by its first column, and counts the keys.
    pub async fn replay(&self, length: u64) -> Result<u64> {
        let table = self.connection.get_table(&self.path).await?;
        let scanner = table.new_scan().create_log_scanner()?;
        for bucket in 0..table.get_table_info().get_num_buckets() {
            scanner.subscribe(bucket, EARLIEST_OFFSET).await?;
        }
        let (mut current, mut seen, began) = (HashMap::new(), 0, Instant::now());
        while seen < length {
            if began.elapsed() > PATIENCE {
                return Err(format!("fluss-rs stalled after {seen} records").into());
            }
            let records = scanner.poll(Duration::from_secs(1)).await?;
            for record in records.into_records_by_buckets().into_values().flatten() {
                seen += 1;
                let key = record.row().get_long(0)?;
                if matches!(record.change_type(), ChangeType::Delete | ChangeType::UpdateBefore) {
                    current.remove(&key);
                } else {
                    current.insert(key, record);
                }
            }
        }
        Ok(current.len() as u64)
    }

    /// Appends the batches that DataFusion reads from a Parquet file, and counts their rows.
    pub async fn append(&self, parquet: &str) -> Result<u64> {
        let table = self.connection.get_table(&self.path).await?;
        let writer = table.new_append()?.create_writer()?;
        let file =
            SessionContext::new().read_parquet(parquet, ParquetReadOptions::default()).await?;
        let mut batches = file.execute_stream().await?;
        let (mut rows, mut writes) = (0, Vec::new());
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            let mut columns = Vec::new();
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let column = match column.data_type() {
                    DataType::Utf8View => arrow::compute::cast(column, &DataType::Utf8)?,
                    _ => column.clone(),
                };
                columns.push((field.name(), column, false));
            }
            writes.push(
                writer.append_arrow_batch(RecordBatch::try_from_iter_with_nullable(columns)?)?,
            );
        }
        tokio::time::timeout(PATIENCE, writer.flush()).await??;
        // `flush` succeeds even after a failed write.
        futures::future::try_join_all(writes).await?;
        Ok(rows)
    }
}

/// One Lookup request, encoded by hand, on a plain socket.
pub struct BareLookup {
    socket: TcpStream,
    request: Vec<u8>,
}

impl BareLookup {
    /// Finds the bucket that holds `key`. The key is a BIGINT below 128, so it encodes as one byte.
    pub async fn connect(cluster: &Cluster, name: &str, key: u8) -> Result<Self> {
        let client = FlussRs::connect(cluster, name).await?;
        let table = client.connection.get_table(&client.path).await?;
        let servers = cluster.local.status();
        let tablet = servers.iter().find(|status| status.server == Server::Tablet(0));
        let socket = TcpStream::connect(("127.0.0.1", tablet.ok_or("no tablet server")?.port))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut lookup = Self { socket, request: Vec::new() };
        for bucket in 0..table.get_table_info().get_num_buckets() as u8 {
            // API key 1017, version 0, request id 1, and the tag of the table's id.
            let mut body = vec![0x03, 0xf9, 0, 0, 0, 0, 0, 1, 0x08];
            encode_varint(table.get_table_info().get_table_id() as u64, &mut body);
            body.extend([0x12, 5, 0x10, bucket, 0x1a, 1, key]);
            lookup.request = (body.len() as u32).to_be_bytes().into_iter().chain(body).collect();
            if lookup.send()? == 1 {
                return Ok(lookup);
            }
        }
        Err("no bucket holds the key".into())
    }

    /// Sends the request. Gives 1 if the response holds a row of `orders`, and else 0.
    pub fn send(&mut self) -> Result<u64> {
        self.socket.write_all(&self.request)?;
        let mut length = [0; 4];
        self.socket.read_exact(&mut length)?;
        let mut response = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut response)?;
        Ok(response.windows(6).any(|bytes| bytes == b"Clerk#").into())
    }
}

/// The seconds that the Java client takes to read a table's current `rows`, once it is warm.
pub fn java_scan(bench: &Bench, servers: &str, name: &str, rows: u64) -> Result<f64> {
    let runs = bench.runs;
    let scans = std::panic::catch_unwind(|| {
        let peer = Peer::start(servers, &[]);
        peer.count(name);
        (0..runs).map(|_| peer.count(name)).collect::<Vec<_>>()
    });
    let mut scans = scans.map_err(|_| "the Java client failed")?;
    scans.iter().try_for_each(|scan| expect("rows", scan.0, rows))?;
    scans.sort();
    Ok(scans[scans.len() / 2].1.as_secs_f64())
}

/// Starts streaming statements in an embedded Flink.
pub fn flink(servers: &str, parallelism: usize, sql: &str) -> Result<Process> {
    flink_with_heap(servers, parallelism, "2g", sql)
}

pub fn flink_with_heap(
    servers: &str,
    parallelism: usize,
    heap: &str,
    sql: &str,
) -> Result<Process> {
    let mut command = Command::new("bash");
    command.env("FLINKRUN_HEAP", heap);
    command.arg(file("flink/run")).args([servers, "streaming", &parallelism.to_string()]);
    let mut process = Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    writeln!(process.0.stdin.take().ok_or("Flink has no input")?, "{sql}")?;
    Ok(process)
}

/// The rows and the seconds of the second run of a query in an embedded Flink, which also has
/// the Maven artifacts `jars`. `mode` is `batch`, or `streaming`, which stops at the first row.
pub fn flink_query(
    servers: &str,
    mode: &str,
    jars: &[&str],
    setup: &str,
    sql: &str,
) -> Result<(Vec<Vec<String>>, f64)> {
    let cores = std::thread::available_parallelism()?.to_string();
    let mut command = Command::new("bash");
    command.arg(file("flink/run")).args([servers, mode, &cores, "1", "120"]);
    command.env("FLINKRUN_JARS", std::env::join_paths(maven_jars(jars)?)?);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    writeln!(child.stdin.take().ok_or("Flink has no input")?, "{setup};\n{sql};\n{sql};")?;
    let output = child.wait_with_output()?;
    let (rows, report) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    if !output.status.success() {
        return Err(report.into());
    }
    let mut rows: Vec<Vec<_>> =
        rows.lines().map(|row| row.split('\t').skip(1).map(str::to_owned).collect()).collect();
    let millis =
        report.lines().rev().find_map(|line| Some(line.strip_prefix("-- ")?.split_once(" ms")?.0));
    Ok((
        rows.split_off(rows.len() / 2),
        millis.ok_or("Flink gave no time")?.parse::<f64>()? / 1000.0,
    ))
}

/// Runs a task of `clients.py`, which checks its own result, and gives its median seconds.
pub fn python(bench: &Bench, task: &str, address: &str) -> Result<f64> {
    let interpreter = match std::env::var_os("BENCH_PYTHON") {
        Some(interpreter) => interpreter.into(),
        None => virtual_environment(task == "package")?,
    };
    let mut command = Command::new(interpreter);
    command.arg(file("clients.py")).args([task, address, &bench.runs.to_string()]);
    // Some clients log to stdout.
    let text = output(&mut command)?;
    Ok(text
        .lines()
        .find_map(|line| line.strip_prefix("seconds "))
        .ok_or("Python gave no time")?
        .parse()?)
}

fn virtual_environment(with_package: bool) -> Result<PathBuf> {
    let home = directory()?.join("venv");
    let interpreter = home.join("bin/python");
    if !interpreter.exists() {
        output(Command::new("python3").args(["-m", "venv"]).arg(&home))?;
    }
    let mut pip = Command::new(&interpreter);
    pip.args(["-m", "pip", "install", "-r"]).arg(file("requirements.txt"));
    if with_package {
        eprintln!("Building the Python package");
        pip.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("python"));
    }
    output(&mut pip)?;
    Ok(interpreter)
}
