//! Live queries on Nexmark's events, beside Flink running the same script.

use std::process::Stdio;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_fluss::InsertMode;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::data::Cluster;
use crate::measure::{
    DEFAULT_CACHE, NO_CACHE, Process, cells, count, cpu_seconds, expect, fluss_sql, number,
    session, wait_for,
};
use crate::nexmark_data::{SIDE, TABLES, WATERMARK, events, query};
use crate::peers::flink_with_heap;
use crate::report::{separate, sizes, speeds, time, times};
use crate::{Bench, Result};

const EVENTS: usize = 4_000_000;
const RATE: usize = 10_000;
const BUCKETS: &str = "WITH ('bucket.num' = '2')";
/// Flink's usual settings for this benchmark. It takes no checkpoints, and has its state on the heap.
const TUNING: &str = "SET 'table.exec.mini-batch.enabled' = 'true';
SET 'table.exec.mini-batch.allow-latency' = '2s';
SET 'table.exec.mini-batch.size' = '50000';
SET 'table.optimizer.distinct-agg.split.enabled' = 'true';
SET 'pipeline.object-reuse' = 'true';";
/// The queries whose results depend on when each engine moves its watermark.
const TIMED: [usize; 5] = [5, 7, 8, 11, 12];

pub async fn run(bench: &Bench) -> Result {
    let cluster = Cluster::main()?;
    let numbers: Vec<_> = (0..=22)
        .filter(|it| bench.queries.is_empty() || bench.queries.contains(&(*it as i32)))
        .collect();
    for (name, into_fluss) in [("discard", false), ("fluss", true)] {
        if bench.wants(name) {
            load(&cluster, "nexmark", EVENTS).await?;
            load(&cluster, "nexmark_start", 100).await?;
            throughput(&cluster, &numbers, into_fluss, bench.wants("flink")).await?;
        }
    }
    if bench.wants("delay") {
        let (median, p99) = separate(delays(&cluster, false).await);
        let (peer_median, peer_p99) = separate(if bench.wants("flink") {
            delays(&cluster, true).await
        } else {
            Err("not run".into())
        });
        times("From acknowledged write to updated target, median", &median, "Flink", &peer_median);
        times("The same, p99", &p99, "Flink", &peer_p99);
    }
    if bench.wants("restart") {
        load(&cluster, "nexmark", EVENTS).await?;
        let (seconds, bytes) = restart(&cluster).await?;
        time(
            &format!("From a kill to the next result, with {:.2} GB of state", bytes / 1e9),
            &Ok(seconds),
        );
    }
    Ok(())
}

async fn write(cluster: &Cluster, name: &str, rows: RecordBatch) -> Result<u64> {
    let rows = RecordBatchStreamAdapter::new(rows.schema(), futures::stream::iter([Ok(rows)]));
    Ok(cluster.session.insert(name.into(), Box::pin(rows), InsertMode::Append).await?)
}

async fn load(cluster: &Cluster, database: &str, total: usize) -> Result {
    let side = format!("{database}.side");
    let fill = format!(
        "INSERT INTO {side} SELECT value, CAST(value AS STRING) FROM generate_series(0, 9999)"
    );
    cluster.load(&side, SIDE, 10_000, count(&cluster.session, &fill)).await?;
    if !cluster.marker(database).exists() {
        for (name, columns) in TABLES {
            let buckets = "WITH ('bucket.num' = '2', 'bucket.key' = 'id')";
            cluster
                .create(
                    &format!("{database}.{name}"),
                    &format!("({columns}, {WATERMARK}) {buckets}"),
                )
                .await?;
        }
        for start in (0..total).step_by(2 * RATE) {
            for ((name, _), rows) in
                TABLES.iter().zip(events(start..total.min(start + 2 * RATE), RATE))
            {
                write(cluster, &format!("{database}.{name}"), rows).await?;
            }
        }
        std::fs::write(cluster.marker(database), "")?;
    }
    Ok(())
}

/// Starts a script as our job, whose checkpoints are in `dir`, or on Flink.
fn start(cluster: &Cluster, script: &str, dir: &TempDir, is_flink: bool) -> Result<Process> {
    if is_flink {
        return flink_with_heap(
            &cluster.servers,
            std::thread::available_parallelism()?.get().min(2),
            "8g",
            script,
        );
    }
    let file = dir.path().join("job.sql");
    std::fs::write(&file, script)?;
    Ok(Process(
        fluss_sql(&cluster.servers, DEFAULT_CACHE)
            .arg("job")
            .arg(file)
            .stdout(Stdio::null())
            .spawn()?,
    ))
}

/// Waits until a process and the servers have gone quiet, and gives the process's CPU seconds until then.
async fn settle(cluster: &Cluster, process: &mut Process) -> Result<f64> {
    let (mut samples, servers) = (Vec::new(), cluster.pids());
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        process.check_alive()?;
        samples.push((cpu_seconds(&[process.0.id()])?, cpu_seconds(&servers)?));
        // Longer than Flink holds a mini-batch back.
        if let [.., then, _, _, _, _, _, _, _, _, _, now] = samples[..]
            && now.0 - then.0 < 0.3
            && now.1 - then.1 < 0.8
        {
            return Ok(now.0);
        }
    }
}

/// The CPU seconds and the peak memory of one query, and how many rows it has left in a table.
async fn measure(
    cluster: &Cluster,
    database: &str,
    number: usize,
    into_fluss: bool,
    is_flink: bool,
) -> Result<(f64, f64, f64)> {
    let (planner, (ours, key)) =
        (session(&cluster.servers, NO_CACHE, database)?, query(number, false));
    count(&planner, "CREATE DATABASE IF NOT EXISTS bench").await?;
    cluster.remove("bench.shape").await?;
    count(&planner, &format!("CREATE TABLE bench.shape AS SELECT * FROM ({ours}) WHERE false"))
        .await?;
    let definition =
        cells(&planner.sql("SHOW CREATE TABLE bench.shape").await?.collect_batches().await?)?
            .concat()
            .concat();
    let columns = definition
        .split_once("(\n")
        .and_then(|(_, rest)| rest.split_once("\n)"))
        .ok_or("no columns")?
        .0
        .replace(" NOT NULL", "");
    let key =
        if key.is_empty() { String::new() } else { format!(", PRIMARY KEY ({key}) NOT ENFORCED") };
    let mut script = format!("USE {database};\n{TUNING}\n");
    if into_fluss {
        cluster.create("bench.target", &format!("({columns}{key}) {BUCKETS}")).await?;
        script += "INSERT INTO bench.target";
    } else {
        script += &format!(
            "CREATE TEMPORARY TABLE discarded ({columns}) WITH ('connector' = 'blackhole');\nINSERT INTO discarded"
        );
    }
    let dir = tempfile::tempdir()?;
    let mut process =
        start(cluster, &format!("{script} {};", query(number, is_flink).0), &dir, is_flink)?;
    let (cpu, memory) = (settle(cluster, &mut process).await?, process.peak_memory()?);
    drop(process);
    let rows = if into_fluss {
        crate::measure::number(&planner, "SELECT count(*) FROM bench.target").await?
    } else {
        0.0
    };
    Ok((cpu, memory, rows))
}

/// Each engine's CPU time is less what it takes to start, on tables of a hundred events.
async fn throughput(
    cluster: &Cluster,
    numbers: &[usize],
    into_fluss: bool,
    with_flink: bool,
) -> Result {
    let (mut means, mut count, mut starts) = ([0.0; 4], 0.0, [0.0; 2]);
    for is_flink in [false, true].into_iter().filter(|is_flink| with_flink || !is_flink) {
        starts[usize::from(is_flink)] =
            measure(cluster, "nexmark_start", 0, into_fluss, is_flink).await?.0;
    }
    let place = if into_fluss { "into Fluss" } else { "output discarded" };
    for &number in numbers {
        let ours = measure(cluster, "nexmark", number, into_fluss, false).await;
        let theirs = if with_flink {
            measure(cluster, "nexmark", number, into_fluss, true).await
        } else {
            Err("not run".into())
        };
        if let (Ok(ours), Ok(theirs)) = (&ours, &theirs) {
            if !TIMED.contains(&number) {
                expect(&format!("rows of q{number}"), ours.2, theirs.2)?;
            }
            let figures = [ours.0 - starts[0], theirs.0 - starts[1], ours.1, theirs.1];
            means.iter_mut().zip(figures).for_each(|(mean, figure)| *mean += figure.max(0.01).ln());
            count += 1.0;
        }
        let (cpu, memory) = separate(ours.map(|it| (it.0 - starts[0], it.1)));
        let (peer_cpu, peer_memory) = separate(theirs.map(|it| (it.0 - starts[1], it.1)));
        speeds(&format!("q{number}, {place}: CPU"), &cpu, "Flink", &peer_cpu);
        sizes("Its peak memory", &memory, "Flink", &peer_memory);
    }
    if count == 0.0 {
        return Ok(());
    }
    let [cpu, peer_cpu, memory, peer_memory] = means.map(|sum| Ok((sum / count).exp()));
    speeds(&format!("Geometric mean of {count} queries, {place}: CPU"), &cpu, "Flink", &peer_cpu);
    sizes("Their peak memory", &memory, "Flink", &peer_memory);
    Ok(())
}

/// The median and the 99th percentile of the seconds from a write's acknowledgement until a reader of
/// the target sees a total that includes it, while `RATE` events a second are written.
async fn delays(cluster: &Cluster, is_flink: bool) -> Result<(f64, f64)> {
    const BATCH: usize = 100;
    const WARM_UP: usize = 1000;
    const BATCHES: usize = 3000;
    cluster.create("bench.bids", &format!("({}) {BUCKETS}", TABLES[2].1)).await?;
    cluster.create("bench.target", &format!("(auction BIGINT, n BIGINT, latest BIGINT, PRIMARY KEY (auction) NOT ENFORCED) {BUCKETS}")).await?;
    let (dir, script) = (
        tempfile::tempdir()?,
        "INSERT INTO bench.target SELECT auction, count(*), max(id) FROM bench.bids GROUP BY auction;",
    );
    let mut process = start(cluster, script, &dir, is_flink)?;
    settle(cluster, &mut process).await?;
    let [.., bids] = events(0..BATCH * BATCHES * 50 / 46 + BATCH, RATE);
    let mut target = cluster
        .session
        .sql("SELECT n, __row_kind FROM fluss_scan('bench.target', stop => 'never')")
        .await?;
    let reader = tokio::spawn(async move {
        let (mut total, mut seen) = (0, Vec::new());
        while seen.len() < BATCHES {
            for row in cells(&[target.try_next().await?.ok_or("the target has ended")?])? {
                total += row[0].parse::<i64>()? * if row[1].starts_with('-') { -1 } else { 1 };
            }
            seen.resize(seen.len().max(total as usize / BATCH), Instant::now());
        }
        Result::Ok(seen)
    });
    let (mut ticks, mut acknowledged) =
        (tokio::time::interval(Duration::from_secs(1) / (RATE / BATCH) as u32), Vec::new());
    for batch in 0..BATCHES {
        ticks.tick().await;
        write(cluster, "bench.bids", bids.slice(batch * BATCH, BATCH)).await?;
        acknowledged.push(Instant::now());
    }
    let seen = tokio::time::timeout(Duration::from_secs(120), reader).await???;
    let mut delays: Vec<_> = seen
        .iter()
        .zip(acknowledged)
        .skip(WARM_UP)
        .map(|(seen, at)| seen.saturating_duration_since(at).as_secs_f64())
        .collect();
    delays.sort_by(f64::total_cmp);
    Ok((delays[delays.len() / 2], delays[delays.len() * 99 / 100]))
}

/// The seconds from a kill until a row that is written then has its result, and the size of the state.
async fn restart(cluster: &Cluster) -> Result<(f64, f64)> {
    cluster.create("bench.asked", "(id BIGINT)").await?;
    cluster
        .create(
            "bench.target",
            "(id BIGINT, channel STRING, url STRING, extra STRING, padding STRING)",
        )
        .await?;
    let script = "INSERT INTO bench.target SELECT b.* FROM bench.asked a
        JOIN (SELECT id, channel, url, extra, concat(url, '.') AS padding FROM nexmark.bid) b ON a.id = b.id;";
    let (dir, last) =
        (tempfile::tempdir()?, number(&cluster.session, "SELECT max(id) FROM nexmark.bid").await?);
    let ask = async |answers: u64| {
        count(&cluster.session, &format!("INSERT INTO bench.asked VALUES ({last})")).await?;
        wait_for("the answer", async || Ok(cluster.log_length("bench.target").await? >= answers))
            .await
    };
    let mut process = start(cluster, script, &dir, false)?;
    settle(cluster, &mut process).await?;
    ask(1).await?;
    drop(process);
    let (killed, _process) = (Instant::now(), start(cluster, script, &dir, false)?);
    ask(2).await?;
    let (seconds, mut bytes) = (killed.elapsed().as_secs_f64(), 0);
    for file in std::fs::read_dir(dir.path().join("job.sql.checkpoints"))? {
        bytes += file?.metadata()?.len();
    }
    expect("answers", cluster.log_length("bench.target").await?, 2)?;
    Ok((seconds, bytes as f64))
}
