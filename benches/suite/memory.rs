//! The peak memory of `fluss-sql` under a limit, on data ten times that limit.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use arrow_flight::decode::FlightRecordBatchStream;
use futures::TryStreamExt;
use tokio::time::timeout;

use crate::data::Cluster;
use crate::flight::Client;
use crate::measure::{
    DEFAULT_CACHE, NO_CACHE, Process, count, expect, fluss_sql, free_port, session,
};
use crate::report::{separate, sizes};
use crate::{Bench, Result};

const MIB: f64 = 1024.0 * 1024.0;
const LIMIT: &str = "100m";
/// 1.25 times the limit, and 150 MiB for the program itself.
const ALLOWED: f64 = (1.25 * 100.0 + 150.0) * MIB;

/// A table of about 1,000 MiB. `id` counts from 0, `k` is `id` shuffled, and `v` begins with `k`.
struct Table {
    name: &'static str,
    what: &'static str,
    rows: u64,
    width: u64,
    buckets: u64,
}

const TABLES: [Table; 2] = [
    Table { name: "bench.narrow", what: "250 B", rows: 4_000_000, width: 250, buckets: 16 },
    Table { name: "bench.wide", what: "1 MB", rows: 1_000, width: 1_000_000, buckets: 4 },
];

const READERS: usize = 32;

pub async fn run(bench: &Bench) -> Result {
    let cluster = Cluster::main()?;
    let servers = cluster.servers.as_str();
    let report = |what: String, peak: Result<f64>| sizes(&what, &peak, "allowed", &Ok(ALLOWED));
    for table in &TABLES {
        table.load(&cluster).await?;
        let Table { name, what, rows, width, .. } = *table;
        let (sum, bytes) = (rows * (rows - 1) / 2, rows * width);
        let queries = [
            ("wide", "Scan", format!("SELECT sum(k), sum(length(v)) FROM {name}")),
            (
                "sort",
                "Sort",
                // Only in the right order is every row's number one more than its key.
                format!(
                    "SELECT sum(k), sum(length(v)) FROM \
                     (SELECT k, v, row_number() OVER (ORDER BY k) AS n FROM {name}) WHERE n = k + 1"
                ),
            ),
            (
                "join",
                "Join",
                format!(
                    "SELECT sum(a.k), sum(length(a.v) + length(b.v)) / 2 \
                     FROM {name} a JOIN {name} b ON a.id = b.k"
                ),
            ),
            (
                "aggregate",
                "Aggregate",
                format!(
                    "SELECT sum(k), sum(length(v)) FROM (SELECT v, max(k) AS k FROM {name} GROUP BY v)"
                ),
            ),
        ];
        for (only, label, sql) in queries {
            if bench.wants(only) {
                let peak = peak_of(servers, &sql, &format!("{sum},{bytes}"));
                report(format!("{label} of {what} rows under `-m {LIMIT}`"), peak);
            }
        }
        if bench.wants("flight") {
            let (peak, after) = separate(stalled_readers(servers, table).await);
            report(format!("{READERS} stalled Flight readers of {what} rows"), peak);
            sizes("5 s after they left", &after, "allowed", &Ok(150.0 * MIB));
        }
    }
    Ok(())
}

impl Table {
    async fn load(&self, cluster: &Cluster) -> Result {
        let Self { name, rows, width, buckets, .. } = *self;
        let loader = session(&cluster.servers, NO_CACHE, "fluss")?;
        let batch_rows = (4_000_000 / width).min(8192);
        count(&loader, &format!("SET datafusion.execution.batch_size = {batch_rows}")).await?;
        // 7,919 is a prime that does not divide the number of rows, so every `k` occurs once.
        let insert = format!(
            "INSERT INTO {name} SELECT id, k, lpad(CAST(k AS VARCHAR), 10, '0') || repeat('x', {}) \
             FROM (SELECT value AS id, value * 7919 % {rows} AS k FROM range({rows}))",
            width - 10
        );
        let definition = format!(
            "(id BIGINT, k BIGINT, v STRING) WITH ('bucket.num' = '{buckets}', 'bucket.key' = 'id')"
        );
        cluster.load(name, &definition, rows, count(&loader, &insert)).await
    }
}

/// The peak memory of the binary for a query whose one row must be `answer`.
fn peak_of(servers: &str, sql: &str, answer: &str) -> Result<f64> {
    // The second statement fills the pipe, so the process is still there to be measured.
    let mut command = fluss_sql(servers, DEFAULT_CACHE);
    command.args(["-m", LIMIT, "--format", "csv", "-c", sql, "-c", "SELECT * FROM range(1000000)"]);
    let mut process = Process(command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?);
    let stdout = process.0.stdout.take().ok_or("the process has no stdout")?;
    let mut lines = BufReader::new(stdout).lines();
    let row = lines.nth(1).ok_or("the query failed")??;
    expect("answer", row.as_str(), answer)?;
    process.peak_memory()
}

/// The server's peak memory while readers stall, and its resident memory after they have left.
async fn stalled_readers(servers: &str, table: &Table) -> Result<(f64, f64)> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut command = fluss_sql(servers, NO_CACHE);
    let server = Process::listening(command.args(["-m", LIMIT, "serve"]), &address).await?;
    let sql = format!("SELECT * FROM {}", table.name);
    let mut stalled = Vec::new();
    for _ in 0..READERS {
        // The server may refuse readers that it has no memory for, or keep them waiting.
        let patience = Duration::from_millis(500);
        if let Ok(Ok(mut batches)) = timeout(patience, open(&address, &sql)).await
            && let Ok(Ok(_)) = timeout(patience, batches.try_next()).await
        {
            stalled.push(batches);
        }
    }
    expect("outcome of stalling any reader", !stalled.is_empty(), true)?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    drop(stalled);
    tokio::time::sleep(Duration::from_secs(5)).await;
    let after = server.resident_memory()?;

    let (mut batches, mut rows) = (open(&address, &sql).await?, 0);
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as u64;
    }
    expect("rows", rows, table.rows)?;
    Ok((server.peak_memory()?, after))
}

/// Starts a query on a connection of its own.
async fn open(address: &str, sql: &str) -> Result<FlightRecordBatchStream> {
    Client::connect(address).await?.open(sql).await
}
