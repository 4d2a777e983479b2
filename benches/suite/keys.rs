//! Reading a primary-key table: a snapshot and its tail, one key, and one partition.

use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion_fluss::{ClientOptions, FlussConnection, FlussSession};
use fluss_client::format::TableName;

use crate::data::{Cluster, LINEITEM, ORDERS, PK, directory, stop_cluster};
use crate::measure::{NO_CACHE, count, expect, fetched, middle, number, peak_memory, timed};
use crate::peers::{BareLookup, FlussRs, java_scan};
use crate::report::{sizes, speeds, times};
use crate::{Bench, Result};

const TABLE: &str = "tpch_pk.orders";
const SCAN: &str = "SELECT * FROM tpch_pk.orders";
const POINT: &str = "SELECT * FROM tpch_pk.orders WHERE o_orderkey =";
const MAX_AGE: &str = "client.lookup.definition.max-age";
const KEY: u8 = 7;
const LOOKUPS: usize = 10_000;
const PAUSE: Duration = Duration::from_secs(2);
const PAUSES: usize = 15;

pub async fn run(bench: &Bench) -> Result {
    if ["scan", "fluss-rs", "java"].iter().any(|name| bench.wants(name)) {
        full_scan(bench, &updated_orders().await?).await?;
    }
    if bench.wants("point") {
        point(&updated_orders().await?).await?;
    }
    if bench.wants("memory") {
        memory(&Cluster::main()?).await?;
    }
    if bench.wants("partition") {
        partition(&Cluster::main()?).await?;
    }
    Ok(())
}

/// A cluster that takes no more snapshots. A tenth of `orders` was updated after the last.
async fn updated_orders() -> Result<Cluster> {
    const NEVER: &str = "365d";
    let marker = directory()?.join("keys/updates.loaded");
    if marker.exists() {
        return Cluster::detached("keys", NEVER);
    }
    stop_cluster("keys")?;
    let cluster = Cluster::detached("keys", "5s")?;
    // An interrupted attempt may have updated some rows.
    let _ = std::fs::remove_file(cluster.marker(TABLE));
    cluster.load_tpch(PK, &[ORDERS]).await?;
    cluster.local.stop()?;
    let cluster = Cluster::detached("keys", NEVER)?;
    let tenth = format!(
        "INSERT INTO {TABLE} SELECT * REPLACE (1 AS o_shippriority) FROM {} WHERE o_orderkey % 10 = 1",
        ORDERS.file().await?
    );
    expect("rows updated", count(&cluster.session, &tenth).await?, ORDERS.rows / 10)?;
    std::fs::write(marker, "")?;
    Ok(cluster)
}

async fn full_scan(bench: &Bench, cluster: &Cluster) -> Result {
    let (what, rows) = ("Full scan of `orders`, a tenth updated", ORDERS.rows);
    let updated =
        number(&cluster.session, &format!("SELECT sum(o_shippriority) FROM {TABLE}")).await?;
    expect("updated rows", updated as u64, rows / 10)?;
    let ours = bench.time_sql(&cluster.session, SCAN, rows).await;
    if bench.wants("scan") {
        let log = bench.time_sql(&cluster.session, &format!("{SCAN}$log"), rows + rows / 5).await;
        times(what, &ours, "our scan of its `$log`", &log);
    }
    if bench.wants("fluss-rs") {
        let (client, length) =
            (FlussRs::connect(cluster, TABLE).await?, cluster.log_length(TABLE).await?);
        let peer = bench.time(rows, async || client.replay(length).await).await;
        speeds(what, &ours, "fluss-rs, replaying the changelog", &peer);
    }
    if bench.wants("java") {
        let peer = java_scan(bench, &cluster.servers, TABLE, rows);
        speeds(what, &ours, "Java, snapshot and log", &peer);
    }
    expect("offsets under the snapshots", cluster.snapshot_length(TABLE).await?, rows)
}

async fn memory(cluster: &Cluster) -> Result {
    let (name, rows) = ("bench.keyed_quarter", LINEITEM.rows / 4);
    cluster.load_tpch(PK, &[LINEITEM]).await?;
    let insert =
        format!("INSERT INTO {name} SELECT * FROM {} LIMIT {rows}", LINEITEM.file().await?);
    cluster.load(name, &LINEITEM.definition(true), rows, count(&cluster.session, &insert)).await?;
    cluster.await_snapshots(name).await?;
    let peak = |table: &str, rows| {
        peak_memory(&cluster.servers, NO_CACHE, &format!("SELECT * FROM {table}"), rows)
    };
    let (small, large) = (peak(name, rows), peak("tpch_pk.lineitem", LINEITEM.rows));
    sizes("Peak memory for the snapshot of `lineitem`", &large, "a quarter of it", &small);
    Ok(())
}

async fn point(cluster: &Cluster) -> Result {
    let sql = format!("{POINT} {KEY}");
    // This first query waits for a server that has just started.
    count(&cluster.session, &sql).await?;
    let options = ClientOptions::new(&cluster.servers)?.with(MAX_AGE, "1min")?;
    let trusting = FlussSession::new(FlussConnection::new(options))?;
    for (what, session) in
        [("Point query", &cluster.session), ("With a definition up to a minute old", &trusting)]
    {
        let mut lookup = BareLookup::connect(cluster, TABLE, KEY).await?;
        let bare = latency(async || lookup.send()).await?;
        let plain = latency(async || count(session, &sql).await).await?;
        let statement = session.prepare(&format!("{POINT} $1")).await?;
        let key = || vec![ScalarValue::Int64(Some(KEY.into()))];
        let prepared = latency(async || Ok(statement.execute(key()).await?.row_count().await?));
        for (how, ours) in [("as text", plain), ("prepared", prepared.await?)] {
            for (at, figure) in ["median", "mean"].into_iter().enumerate() {
                let what = format!("{what}, {how}, {figure}");
                times(&what, &Ok(ours[at]), "a bare request", &Ok(bare[at]));
            }
        }
        let ours = after_pauses(async || count(session, &sql).await).await;
        let bare = after_pauses(async || lookup.send()).await;
        times(&format!("{what}, after a pause, median"), &ours, "a bare request", &bare);
    }
    // By default each query asks this too, so that its plan is never stale.
    let (client, name) = (cluster.session.connection().client(), TableName::new(PK, ORDERS.name));
    let definition = latency(async || Ok(client.table(&name).await.map(|_| 1)?)).await;
    let [definition, bare] =
        [definition, bare_lookups(cluster).await].map(|pair| pair.map(|[median, _]| median));
    times("The table's definition alone, median", &definition, "a bare request", &bare);
    Ok(())
}

async fn after_pauses(mut query: impl AsyncFnMut() -> Result<u64>) -> Result<f64> {
    let mut seconds = Vec::new();
    for _ in 0..PAUSES {
        tokio::time::sleep(PAUSE).await;
        seconds.push(timed(1, query()).await?);
    }
    Ok(middle(seconds))
}

async fn bare_lookups(cluster: &Cluster) -> Result<[f64; 2]> {
    let mut lookup = BareLookup::connect(cluster, TABLE, KEY).await?;
    latency(async || lookup.send()).await
}

/// The median and the mean seconds of `LOOKUPS` calls of `query`. As many calls before them warm
/// the server up.
async fn latency(mut query: impl AsyncFnMut() -> Result<u64>) -> Result<[f64; 2]> {
    let mut all = Vec::new();
    for _ in 0..2 * LOOKUPS {
        all.push(timed(1, query()).await?);
    }
    let seconds = &mut all[LOOKUPS..];
    seconds.sort_by(f64::total_cmp);
    Ok([seconds[LOOKUPS / 2], seconds.iter().sum::<f64>() / LOOKUPS as f64])
}

async fn partition(cluster: &Cluster) -> Result {
    let (name, session) = ("bench.orders_in_20", &cluster.session);
    let definition = format!(
        "({}, p INT NOT NULL, PRIMARY KEY (p, o_orderkey) NOT ENFORCED) PARTITIONED BY (p) WITH ('bucket.num' = '1')",
        ORDERS.columns()
    );
    // TPC-H uses 8 of every 32 order keys, so these rows have the keys up to `4 * rows`.
    let rows = 300_000;
    let insert = format!(
        "INSERT INTO {name} SELECT *, o_orderkey / 32 % 20 FROM {} WHERE o_orderkey <= {}",
        ORDERS.file().await?,
        4 * rows
    );
    cluster.load(name, &definition, rows, count(session, &insert)).await?;
    cluster.await_snapshots(name).await?;
    let all = fetched(session, &format!("SELECT * FROM {name}"), rows).await;
    let one = fetched(session, &format!("SELECT * FROM {name} WHERE p = 7"), rows / 20).await;
    sizes("Bytes fetched for one partition of 20", &one, "all", &all);
    Ok(())
}
