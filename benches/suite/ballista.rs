//! TPC-H on a scheduler and two executors, beside Parquet on the same and beside one process.
//!
//! Every query is one run of the shell, so each time includes the start of a process.

use std::time::Instant;

use crate::data::{Cluster, LOG, TPCH};
use crate::measure::{NO_CACHE, Process, fluss_sql, free_port, output};
use crate::proxy::Proxy;
use crate::report::Target::{AtMost, Unset};
use crate::report::{sizes, times};
use crate::tpch::geometric_mean;
use crate::{Bench, Result, queries};

pub async fn run(bench: &Bench) -> Result {
    if bench.wants("times") {
        compare_times(bench, &Cluster::main()?).await?;
    }
    if bench.wants("bytes") {
        let (cluster, proxy) = Cluster::proxied()?;
        cluster.load_tpch(LOG, &TPCH).await?;
        let (_processes, url) = start(&cluster.servers).await?;
        let spread = bytes(bench, &proxy, &Shell::on_fluss(&cluster, Some(&url)));
        let alone = bytes(bench, &proxy, &Shell::on_fluss(&cluster, None));
        sizes("Bytes fetched for all queries", &spread, "one process", &alone, AtMost(1.05));
    }
    Ok(())
}

async fn compare_times(bench: &Bench, cluster: &Cluster) -> Result {
    cluster.load_tpch(LOG, &TPCH).await?;
    let (_processes, url) = start(&cluster.servers).await?;
    let mut files = Vec::new();
    for table in TPCH {
        files.push(format!(
            "CREATE EXTERNAL TABLE {} STORED AS PARQUET LOCATION {}",
            table.name,
            table.file().await?
        ));
    }
    let ours = Shell::on_fluss(cluster, Some(&url));
    let peers = [
        ("Ballista on Parquet", Shell { setup: files, ..Shell::on_fluss(cluster, Some(&url)) }),
        ("one process", Shell::on_fluss(cluster, None)),
    ];
    let (mut our_times, mut peer_times) = (Vec::new(), [Vec::new(), Vec::new()]);
    for query in bench.queries() {
        let seconds = bench.median(async || ours.run(query)).await;
        for ((name, shell), all) in peers.iter().zip(&mut peer_times) {
            let peer = bench.median(async || shell.run(query)).await;
            times(&format!("Q{query}"), &seconds, name, &peer, Unset);
            all.push(peer.unwrap_or(f64::NAN));
        }
        our_times.push(seconds.unwrap_or(f64::NAN));
    }
    for ((name, _), all) in peers.iter().zip(&peer_times) {
        times("Geometric mean", &geometric_mean(&our_times), name, &geometric_mean(all), Unset);
    }
    Ok(())
}

fn bytes(bench: &Bench, proxy: &Proxy, shell: &Shell<'_>) -> Result<f64> {
    let before = proxy.bytes_down();
    for query in bench.queries() {
        shell.run(query)?;
    }
    Ok((proxy.bytes_down() - before) as f64)
}

/// Starts a scheduler and two executors, and gives the scheduler's URL.
async fn start(servers: &str) -> Result<(Vec<Process>, String)> {
    let address = format!("127.0.0.1:{}", free_port()?);
    let url = format!("df://{address}");
    let mut processes =
        vec![Process::listening(fluss_sql(servers, NO_CACHE).arg("scheduler"), &address).await?];
    for _ in 0..2 {
        let mut executor = fluss_sql(servers, NO_CACHE);
        executor.args(["executor", "--scheduler", &url]);
        processes
            .push(Process::listening(&mut executor, &format!("127.0.0.1:{}", free_port()?)).await?);
    }
    Ok((processes, url))
}

struct Shell<'a> {
    servers: &'a str,
    scheduler: Option<&'a str>,
    /// The statements that make the tables' names resolve.
    setup: Vec<String>,
}

impl<'a> Shell<'a> {
    fn on_fluss(cluster: &'a Cluster, scheduler: Option<&'a str>) -> Self {
        Self { servers: &cluster.servers, scheduler, setup: vec![format!("USE {LOG}")] }
    }

    /// The seconds of one query, whose answer is checked.
    fn run(&self, query: i32) -> Result<f64> {
        let mut command = fluss_sql(self.servers, NO_CACHE);
        command.args(["--format", "tsv"]);
        if let Some(url) = self.scheduler {
            command.args(["--scheduler", url, "--shared-files"]);
        }
        for statement in self.setup.iter().chain([&queries::text(query)?]) {
            command.args(["-c", statement]);
        }
        let began = Instant::now();
        let text = output(&mut command)?;
        let seconds = began.elapsed().as_secs_f64();
        let cells = |line: &str| line.split('\t').map(str::to_owned).collect::<Vec<_>>();
        queries::check(query, &text.lines().skip(1).map(cells).collect::<Vec<_>>())?;
        Ok(seconds)
    }
}
