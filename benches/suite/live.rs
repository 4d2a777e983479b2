//! Tables that are being written, in tiered segments of 1 MB, beside their Parquet export.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;

use arrow::array::{AsArray, Int32Array, RecordBatch};
use arrow::datatypes::Int64Type;
use datafusion_fluss::local::LocalCluster;
use futures::TryStreamExt;

use crate::data::{Cluster, LOG, ORDERS, PK, TPCH, directory};
use crate::flight::Client;
use crate::measure::{
    Cost, DEFAULT_CACHE, NO_CACHE, Process, SMALL_CACHE, cells, count, expect, fluss_sql,
    free_port, output, session,
};
use crate::report::{costs, separate, sizes};
use crate::tpch::{Series, compare, summary};
use crate::writers::{Writer, sample, write};
use crate::{Bench, Result, queries};

const TABLE: &str = "bench.orders";
const TENFOLD: &str = "bench.orders_tenfold";
const UPDATES: usize = 2000;
/// The count and the price of the orders of each status at scale factor 1.
const ORDERS_BY_STATUS: [(&str, u64, u64); 3] = [
    ("F", 729_413, 10_970_241_461_369),
    ("O", 732_044, 11_001_777_444_076),
    ("P", 38_543, 710_911_739_301),
];

fn aggregate(table: &str) -> String {
    format!(
        "SELECT o_orderstatus, count(*), sum(o_totalprice), sum(o_shippriority) FROM {table} \
         GROUP BY o_orderstatus ORDER BY o_orderstatus"
    )
}

/// Checks the aggregate of `copies` of `orders` whose priorities add up to `priorities`.
fn check(rows: &[Vec<String>], copies: u64, priorities: i64) -> Result {
    expect("groups", rows.len(), ORDERS_BY_STATUS.len())?;
    for (row, (status, count, cents)) in rows.iter().zip(ORDERS_BY_STATUS) {
        let expected = format!("{status} {} {}", count * copies, cents * copies);
        expect("group", row[..3].join(" ").replace('.', ""), expected)?;
    }
    let found = rows.iter().map(|row| row[3].parse::<i64>());
    expect("priorities", found.sum::<std::result::Result<i64, _>>()?, priorities)
}

/// Updates the priority of some orders at a time, and knows the sum of all.
struct Updates<'a> {
    cluster: &'a Cluster,
    table: &'a str,
    sample: RecordBatch,
    round: usize,
    priorities: HashMap<i64, i64>,
}

impl<'a> Updates<'a> {
    async fn new(cluster: &'a Cluster, table: &'a str) -> Result<Self> {
        // An earlier run has left its priorities.
        let reset = format!("UPDATE {table} SET o_shippriority = 0 WHERE o_shippriority <> 0");
        count(&cluster.session, &reset).await?;
        cluster.await_snapshots(table).await?;
        let sample = sample(cluster, ORDERS, "").await?;
        Ok(Self { cluster, table, sample, round: 0, priorities: HashMap::new() })
    }

    async fn next(&mut self) -> Result<i64> {
        self.round += 1;
        let rows = self.sample.slice(self.round * UPDATES % self.sample.num_rows(), UPDATES);
        let mut columns = rows.columns().to_vec();
        columns[rows.schema().index_of("o_shippriority")?] =
            Arc::new(Int32Array::from_value(self.round as i32, UPDATES));
        let keys = columns[0].as_primitive::<Int64Type>().values();
        self.priorities.extend(keys.iter().map(|key| (*key, self.round as i64)));
        write(&self.cluster.session, self.table, RecordBatch::try_new(rows.schema(), columns)?)
            .await?;
        Ok(self.priorities.values().sum())
    }
}

/// The rows that a new process prints for the last statement of `script`.
fn printed(mut command: Command, script: &[String]) -> Result<Vec<Vec<String>>> {
    command.args(["--format", "tsv"]).args(script.iter().flat_map(|sql| ["-c", sql]));
    let text = output(&mut command)?;
    Ok(text.lines().skip(1).map(|line| line.split('\t').map(str::to_owned).collect()).collect())
}

pub async fn run(bench: &Bench) -> Result {
    let builder = LocalCluster::builder(directory()?.join("live"))
        .detached(true)
        .config("kv.snapshot.interval", "30s")
        .config("log.segment.file-size", "1mb")
        .config("remote.log.task-interval-duration", "10s");
    let cluster = &Cluster::new(builder.start()?)?;
    if bench.wants("flight") || bench.wants("process") {
        load(cluster, TABLE, 1).await?;
        let updates = &mut Updates::new(cluster, TABLE).await?;
        if bench.wants("flight") {
            over_flight(bench, cluster, updates).await?;
        }
        if bench.wants("process") {
            from_disk(bench, cluster, updates).await?;
        }
    }
    if bench.wants("tiered") {
        tiered(bench, cluster).await?;
    }
    for (name, database) in [("log", LOG), ("pk", PK)] {
        if bench.wants(name) {
            cluster.load_tpch(database, &TPCH).await?;
            let reader = session(&cluster.servers, DEFAULT_CACHE, database)?;
            let writer = Writer::start(cluster, database).await?;
            compare(bench, cluster, &mut [Series::new(&format!("{name}, repeated"), reader)])
                .await?;
            writer.stop().await?;
        }
    }
    if bench.wants("tenfold") {
        tenfold(bench, cluster).await?;
    }
    Ok(())
}

async fn load(cluster: &Cluster, name: &str, copies: u64) -> Result {
    let insert = format!(
        "INSERT INTO {name} SELECT o.* REPLACE (o_orderkey + value * 10000000 AS o_orderkey) \
         FROM range({copies}), {} o",
        ORDERS.file().await?
    );
    let rows = count(&cluster.session, &insert);
    cluster.load(name, &ORDERS.definition(true), ORDERS.rows * copies, rows).await
}

/// The costs of the aggregate on the table, with updates before each run, and on the Parquet file.
async fn beside_parquet(
    bench: &Bench,
    (helper, cluster): (Option<u32>, &Cluster),
    updates: &mut Updates<'_>,
    mut query: impl AsyncFnMut(&str) -> Result<Vec<Vec<String>>>,
) -> Result<(Result<Cost>, Result<Cost>)> {
    let (who, file) = ((helper, &cluster.pids()[..]), ORDERS.file().await?);
    let live = async |priorities| check(&query(&aggregate(TABLE)).await?, 1, priorities);
    let ours = bench.cost(who, 10, async || updates.next().await, live).await;
    let export = async |_| check(&query(&aggregate(&file)).await?, 1, 0);
    Ok((ours, bench.cost(who, 10, async || updates.next().await, export).await))
}

async fn over_flight(bench: &Bench, cluster: &Cluster, updates: &mut Updates<'_>) -> Result {
    let address = format!("127.0.0.1:{}", free_port()?);
    let mut command = fluss_sql(&cluster.servers, DEFAULT_CACHE);
    let server =
        Process::listening(command.args(["serve", "--allow-external-access"]), &address).await?;
    let mut client = Client::connect(&address).await?;
    let query = async |sql: &str| cells(&client.open(sql).await?.try_collect::<Vec<_>>().await?);
    let (ours, peer) =
        beside_parquet(bench, (Some(server.0.id()), cluster), updates, query).await?;
    costs("An aggregate over Flight SQL, after 2,000 updates", &ours, "Parquet", &peer);
    Ok(())
}

async fn from_disk(bench: &Bench, cluster: &Cluster, updates: &mut Updates<'_>) -> Result {
    let dir = tempfile::tempdir_in(directory()?)?;
    let query = async |sql: &str| {
        let mut command = fluss_sql(&cluster.servers, DEFAULT_CACHE);
        command.arg("--conf").arg(format!("client.scanner.cache.dir={}", dir.path().display()));
        printed(command, &[sql.to_owned()])
    };
    let (ours, peer) = beside_parquet(bench, (None, cluster), updates, query).await?;
    costs("The same from a new process, with the disk cache", &ours, "Parquet", &peer);
    Ok(())
}

async fn tiered(bench: &Bench, cluster: &Cluster) -> Result {
    cluster.load_tpch(LOG, &TPCH).await?;
    let (writer, servers) = (Writer::start(cluster, LOG).await?, cluster.pids());
    let mut all = [Vec::new(), Vec::new()];
    for query in bench.queries().into_iter().filter(|query| [1, 3, 6, 12].contains(query)) {
        let sql = queries::text(query)?;
        let mut scripts = [vec![format!("USE {LOG}")], Vec::new()];
        for table in TPCH.iter().filter(|table| sql.contains(table.name)) {
            let (name, file) = (table.name, table.file().await?);
            scripts[1]
                .push(format!("CREATE EXTERNAL TABLE {name} STORED AS PARQUET LOCATION {file}"));
        }
        let mut both = Vec::new();
        for mut script in scripts {
            script.push(sql.clone());
            let command = || fluss_sql(&cluster.servers, DEFAULT_CACHE);
            let run = async |()| queries::check(query, &printed(command(), &script)?);
            both.push(bench.cost((None, &servers), 2, async || Ok(()), run).await);
        }
        costs(&format!("Q{query} from a new process"), &both[0], "Parquet", &both[1]);
        all.iter_mut().zip(both).for_each(|(all, cost)| all.push(cost.ok()));
    }
    costs("All four from a new process", &summary(&all[0]), "Parquet", &summary(&all[1]));
    writer.stop().await
}

/// Both sizes in a server whose cache holds only the smaller, beside the smaller without a cache.
async fn tenfold(bench: &Bench, cluster: &Cluster) -> Result {
    let measure = async |table, copies, cache| {
        load(cluster, table, copies).await?;
        let mut updates = Updates::new(cluster, table).await?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let server =
            Process::listening(fluss_sql(&cluster.servers, cache).arg("serve"), &address).await?;
        let mut client = Client::connect(&address).await?;
        let run = async |priorities| {
            let batches: Vec<_> = client.open(&aggregate(table)).await?.try_collect().await?;
            check(&cells(&batches)?, copies, priorities)
        };
        let who = (Some(server.0.id()), &cluster.pids()[..]);
        let cost = bench.cost(who, 2, async || updates.next().await, run).await?;
        Ok((cost, server.peak_memory()?))
    };
    let (once, once_peak) = separate(measure(TABLE, 1, NO_CACHE).await);
    let (large, peak) = separate(measure(TENFOLD, 10, SMALL_CACHE).await);
    costs(
        &format!("The aggregate of ten times the rows, with a cache of {SMALL_CACHE}"),
        &large,
        "once, without one",
        &once,
    );
    sizes("Its peak memory", &peak, "once, without one", &once_peak);
    Ok(())
}
