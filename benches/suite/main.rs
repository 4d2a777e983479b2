//! The benchmark: `cargo bench --bench suite -- [SUITE…]`.
//!
//! Each suite prints one Markdown table. Data sets are made on first need and kept in
//! `BENCH_DIR`, by default `datafusion-fluss/bench` in the user's cache directory. Peak memory is
//! read from `/proc`, so those rows need Linux. Rows that start `fluss-sql` take the one that
//! `FLUSS_SQL` names, if it is set, such as a release's.

#![recursion_limit = "256"]

mod ballista;
mod clients;
mod data;
mod flight;
#[allow(dead_code)] // The tests share this file, and use the parts that no benchmark does.
#[path = "../../tests/it/support/peer.rs"]
mod java;
mod keys;
mod lake;
mod live;
mod measure;
mod memory;
mod nexmark;
#[allow(clippy::unwrap_used)] // The tests share this file.
#[path = "../../tests/it/support/nexmark.rs"]
mod nexmark_data;
mod peers;
#[allow(dead_code)] // The tests share this file too.
#[path = "../../tests/it/support/proxy.rs"]
mod proxy;
mod pulsar;
mod queries;
mod report;
mod scale;
mod scan;
mod stream;
mod tpch;
#[path = "../../tests/it/support/tpch.rs"]
mod tpch_text;
mod write;
mod writers;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SUITES: [&str; 13] = [
    "scan", "keys", "write", "tpch", "live", "lake", "scale", "stream", "nexmark", "clients",
    "memory", "ballista", "pulsar",
];

const MEASUREMENTS: &str = "Names for --only:
  scan      full, q6, memory, start
  keys      scan, fluss-rs, java, memory, point, partition
  write     append, upsert, flink, memory
  tpch      log, pk, cached, range
  live      flight, process, tiered, log, pk, tenfold
  lake      log, pk, cached, flink, memory; each with paimon, iceberg or both
  scale     tenfold, buckets, partitions, batches, delay
  stream    copy, delay
  nexmark   discard, fluss, flink, delay, restart
  pulsar    flink
  clients   python, flight, crowd
  memory    wide, sort, join, aggregate, flight
  ballista  times, bytes";

/// Measures datafusion-fluss beside its peers.
#[derive(Parser)]
#[command(after_help = MEASUREMENTS)]
struct Bench {
    /// The suites to run [default: all]
    #[arg(value_parser = SUITES)]
    suites: Vec<String>,

    /// Timed runs after one warm-up; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,

    /// The TPC-H or Nexmark queries to run, such as 1,6 [default: all]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(i32).range(0..=22))]
    queries: Vec<i32>,

    /// The measurements to take within each suite [default: all]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,

    /// Leave the clusters running
    #[arg(long)]
    keep: bool,

    /// Write a chart of the TPC-H ratios to this SVG file
    #[arg(long, value_name = "PATH")]
    plot: Option<PathBuf>,

    /// Run one statement, and print its rows and this process's peak memory
    #[arg(long, hide = true, num_args = 3)]
    child: Vec<String>,

    /// `cargo bench` passes this flag to every benchmark
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

impl Bench {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }

    fn queries(&self) -> Vec<i32> {
        (1..=22).filter(|query| self.queries.is_empty() || self.queries.contains(query)).collect()
    }

    async fn run(&self, suite: &str) -> Result {
        match suite {
            "scan" => Box::pin(scan::run(self)).await,
            "keys" => Box::pin(keys::run(self)).await,
            "write" => Box::pin(write::run(self)).await,
            "tpch" => Box::pin(tpch::run(self)).await,
            "live" => Box::pin(live::run(self)).await,
            "lake" => Box::pin(lake::run(self)).await,
            "scale" => Box::pin(scale::run(self)).await,
            "stream" => Box::pin(stream::run(self)).await,
            "nexmark" => Box::pin(nexmark::run(self)).await,
            "clients" => Box::pin(clients::run(self)).await,
            "memory" => Box::pin(memory::run(self)).await,
            "ballista" => Box::pin(ballista::run(self)).await,
            _ => Box::pin(pulsar::run(self)).await,
        }
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    // `cargo test --all-targets` runs this binary with no arguments, and wants no benchmark.
    if std::env::args_os().len() == 1 {
        return Ok(ExitCode::SUCCESS);
    }
    let bench = Bench::parse();
    if let [servers, cache, sql] = bench.child.as_slice() {
        measure::be_child(servers, cache, sql).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut status = ExitCode::SUCCESS;
    for suite in SUITES {
        if bench.suites.is_empty() || bench.suites.iter().any(|name| name == suite) {
            report::heading(suite);
            if let Err(error) = bench.run(suite).await {
                println!("\nThe suite failed: {error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    if !bench.keep {
        data::stop_cluster("main")?;
        data::stop_cluster("keys")?;
        data::stop_cluster("live")?;
    }
    Ok(status)
}
