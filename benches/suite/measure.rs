//! Taking figures: times, bytes fetched, and the memory of child processes.

use std::fmt::Debug;
use std::fs;
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_fluss::{ClientOptions, FlussConnection, FlussSession};

use crate::{Bench, Result};

/// Sizes of the scan cache.
pub const NO_CACHE: &str = "0";
pub const DEFAULT_CACHE: &str = "";
pub const SMALL_CACHE: &str = "256mb";
pub const LARGE_CACHE: &str = "4gb";
pub const CACHE_OPTION: &str = "client.scanner.cache.memory-size";

/// The median seconds of some runs, and the mean CPU seconds of one.
#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    /// Of this process and its children, and of any other that works for it.
    pub own_cpu: f64,
    pub server_cpu: f64,
}

impl Bench {
    /// The cost of `run`, after one warm-up. `prepare` comes before each run, and does not count.
    pub async fn cost<T>(
        &self,
        (helper, servers): (Option<u32>, &[u32]),
        runs: u16,
        mut prepare: impl AsyncFnMut() -> Result<T>,
        mut run: impl AsyncFnMut(T) -> Result,
    ) -> Result<Cost> {
        let own: Vec<_> = helper.into_iter().chain([std::process::id()]).collect();
        let (mut times, mut own_cpu, mut server_cpu) = (Vec::new(), 0.0, 0.0);
        run(prepare().await?).await?;
        for _ in 0..runs * self.runs {
            let input = prepare().await?;
            let (before, began) = ((cpu_seconds(&own)?, cpu_seconds(servers)?), Instant::now());
            run(input).await?;
            times.push(began.elapsed().as_secs_f64());
            own_cpu += cpu_seconds(&own)? - before.0;
            server_cpu += cpu_seconds(servers)? - before.1;
        }
        let count = times.len() as f64;
        Ok(Cost {
            seconds: middle(times),
            own_cpu: own_cpu / count,
            server_cpu: server_cpu / count,
        })
    }

    /// The median of what `run` gives, after one warm-up.
    pub async fn median(&self, mut run: impl AsyncFnMut() -> Result<f64>) -> Result<f64> {
        run().await?;
        let mut figures = Vec::new();
        for _ in 0..self.runs {
            figures.push(run().await?);
        }
        Ok(middle(figures))
    }

    /// The median seconds of `run`, which must count `rows` each time.
    pub async fn time(&self, rows: u64, run: impl AsyncFn() -> Result<u64>) -> Result<f64> {
        self.median(async || timed(rows, run()).await).await
    }

    /// The median seconds of reading all of a query's `rows`.
    pub async fn time_sql(&self, session: &FlussSession, sql: &str, rows: u64) -> Result<f64> {
        self.median(async || timed(rows, count(session, sql)).await).await
    }
}

pub fn middle(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
}

/// The seconds of one run, which must count `rows`.
pub async fn timed(rows: u64, run: impl Future<Output = Result<u64>>) -> Result<f64> {
    let began = Instant::now();
    let found = run.await?;
    let seconds = began.elapsed().as_secs_f64();
    expect("rows", found, rows)?;
    Ok(seconds)
}

pub fn expect<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Result {
    if found != expected {
        return Err(format!("wrong {what}: {found:?} instead of {expected:?}").into());
    }
    Ok(())
}

/// A session on a connection of its own, in `database`.
pub fn session(servers: &str, cache: &str, database: &str) -> Result<FlussSession> {
    let mut options = ClientOptions::new(servers)?;
    if cache != DEFAULT_CACHE {
        options = options.with(CACHE_OPTION, cache)?;
    }
    let config = SessionConfig::new().with_default_catalog_and_schema("fluss", database);
    Ok(FlussSession::builder(FlussConnection::new(options)).config(config).build()?)
}

/// Runs a statement to its end, and gives the rows read or written.
pub async fn count(session: &FlussSession, sql: &str) -> Result<u64> {
    Ok(session.sql(sql).await?.row_count().await?)
}

/// The one value that a query gives.
pub async fn number(session: &FlussSession, sql: &str) -> Result<f64> {
    let rows = cells(&session.sql(sql).await?.collect_batches().await?)?;
    Ok(rows.first().and_then(|row| row.first()).ok_or("the query gave no rows")?.parse()?)
}

pub fn cells(batches: &[RecordBatch]) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    for batch in batches {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<std::result::Result<Vec<_>, _>>()?);
        }
    }
    Ok(rows)
}

/// The bytes that a query of `rows` rows fetches.
pub async fn fetched(session: &FlussSession, sql: &str, rows: u64) -> Result<f64> {
    fn sum(plan: &Arc<dyn ExecutionPlan>) -> usize {
        let own = plan.metrics().and_then(|metrics| metrics.sum_by_name("bytes_fetched"));
        own.map_or(0, |bytes| bytes.as_usize())
            + plan.children().into_iter().map(sum).sum::<usize>()
    }
    let output = session.sql(sql).await?;
    let plan = output.plan().ok_or("the query has no plan")?;
    expect("rows", output.row_count().await?, rows)?;
    Ok(sum(&plan) as f64)
}

/// The peak memory of a new process that runs one statement of `rows` rows.
pub fn peak_memory(servers: &str, cache: &str, sql: &str, rows: u64) -> Result<f64> {
    let text =
        output(Command::new(std::env::current_exe()?).args(["--child", servers, cache, sql]))?;
    let (found, peak) = text.trim().split_once(' ').ok_or("the child printed no figures")?;
    expect("rows", found.parse::<u64>()?, rows)?;
    Ok(peak.parse()?)
}

/// Runs the statement in the process that [`peak_memory`] starts, and prints the figures.
pub async fn be_child(servers: &str, cache: &str, sql: &str) -> Result {
    let session = session(servers, cache, "fluss")?;
    let rows = count(&session, sql).await?;
    session.connection().close().await;
    println!("{rows} {}", memory_figure(std::process::id(), "VmHWM:")?);
    Ok(())
}

fn memory_figure(pid: u32, label: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line =
        status.lines().find_map(|line| line.strip_prefix(label)).ok_or("the process has ended")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

/// The seconds of CPU that some processes have taken, with the children that they have waited for.
pub fn cpu_seconds(pids: &[u32]) -> Result<f64> {
    let mut ticks = 0.0;
    for pid in pids {
        let status = fs::read_to_string(format!("/proc/{pid}/stat"))?;
        let fields = status.rsplit(')').next().unwrap_or_default().split_whitespace();
        ticks +=
            fields.skip(11).take(4).map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()?;
    }
    Ok(ticks / 100.0)
}

/// The product's binary, or the one that `FLUSS_SQL` names, pointed at a cluster.
pub fn fluss_sql(servers: &str, cache: &str) -> Command {
    let program = std::env::var_os("FLUSS_SQL").unwrap_or(env!("CARGO_BIN_EXE_fluss-sql").into());
    let mut command = Command::new(program);
    command.args(["--bootstrap-servers", servers, "-q"]);
    if cache != DEFAULT_CACHE {
        command.arg("--conf").arg(format!("{CACHE_OPTION}={cache}"));
    }
    command
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let (program, errors) = (command.get_program(), String::from_utf8_lossy(&output.stderr));
        return Err(format!("{}: {}: {}", program.display(), output.status, errors.trim()).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Polls `done` for up to ten minutes.
pub async fn wait_for(what: &str, mut done: impl AsyncFnMut() -> Result<bool>) -> Result {
    let began = Instant::now();
    while !done().await? {
        if began.elapsed() > Duration::from_secs(600) {
            return Err(format!("gave up waiting for {what}").into());
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    Ok(())
}

/// A child process, which is killed when this value is dropped.
pub struct Process(pub Child);

impl Process {
    /// Starts a server, and waits until it listens on `address`.
    pub async fn listening(command: &mut Command, address: &str) -> Result<Self> {
        let mut process = Self(command.args(["--listen", address]).stdout(Stdio::null()).spawn()?);
        wait_for(address, async || {
            process.check_alive()?;
            Ok(std::net::TcpStream::connect(address).is_ok())
        })
        .await?;
        Ok(process)
    }

    pub fn check_alive(&mut self) -> Result {
        match self.0.try_wait()? {
            Some(status) => Err(format!("the process ended early: {status}").into()),
            None => Ok(()),
        }
    }

    pub fn peak_memory(&self) -> Result<f64> {
        memory_figure(self.0.id(), "VmHWM:")
    }

    pub fn resident_memory(&self) -> Result<f64> {
        memory_figure(self.0.id(), "VmRSS:")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
