//! Reading a primary-key table: a snapshot and its tail, one key, and one partition.

use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion_fluss::FlussSession;

use crate::data::{Cluster, LINEITEM, ORDERS, PK, directory, stop_cluster};
use crate::measure::{NO_CACHE, count, expect, fetched, number, peak_memory, timed};
use crate::peers::{BareLookup, FlussRs, java_scan};
use crate::report::Target::{AtMost, Faster, Unset};
use crate::report::{FLAT, sizes, times};
use crate::{Bench, Result};

const TABLE: &str = "tpch_pk.orders";
const SCAN: &str = "SELECT * FROM tpch_pk.orders";
const POINT: &str = "SELECT * FROM tpch_pk.orders WHERE o_orderkey =";
const KEY: u8 = 7;
const LOOKUPS: u64 = 1000;

pub async fn run(bench: &Bench) -> Result {
    if ["scan", "fluss-rs", "java"].iter().any(|name| bench.wants(name)) {
        full_scan(bench, &updated_orders().await?).await?;
    }
    if bench.wants("point") {
        point(bench, &updated_orders().await?).await;
    }
    if bench.wants("memory") {
        let cluster = Cluster::main()?;
        cluster.load_tpch(PK, &[ORDERS, LINEITEM]).await?;
        let small = peak_memory(&cluster.servers, NO_CACHE, SCAN, ORDERS.rows);
        let large = peak_memory(
            &cluster.servers,
            NO_CACHE,
            "SELECT * FROM tpch_pk.lineitem",
            LINEITEM.rows,
        );
        sizes("Peak memory for the snapshot of `lineitem`", &large, "`orders`", &small, FLAT);
    }
    if bench.wants("partition") {
        partition(&Cluster::main()?).await?;
    }
    Ok(())
}

/// A cluster that takes no more snapshots, with a tenth of `orders` updated since its last one.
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
        times(what, &ours, "our scan of its `$log`", &log, Unset);
    }
    if bench.wants("fluss-rs") {
        let (client, length) =
            (FlussRs::connect(cluster, TABLE).await?, cluster.log_length(TABLE).await?);
        let peer = bench.time(rows, async || client.replay(length).await).await;
        times(what, &ours, "fluss-rs, replaying the changelog", &peer, Faster(5.0));
    }
    if bench.wants("java") {
        let peer = java_scan(bench, &cluster.servers, TABLE, rows);
        times(what, &ours, "Java, snapshot and log", &peer, Faster(2.0));
    }
    expect("offsets under the snapshots", cluster.snapshot_length(TABLE).await?, rows)
}

async fn point(bench: &Bench, cluster: &Cluster) {
    let each = |total: Result<f64>| total.map(|seconds| seconds / LOOKUPS as f64);
    // It waits for a server that has just started.
    let _ = count(&cluster.session, &format!("{POINT} {KEY}")).await;
    let bare = each(bare_lookups(bench, cluster).await);
    for (what, prepared) in [("Point query", false), ("Point query, prepared", true)] {
        let ours = bench.time(LOOKUPS, async || lookups(&cluster.session, prepared).await).await;
        times(what, &each(ours), "a bare request", &bare, AtMost(3.0));
    }
    // After a pause the session asks for the table's definition again.
    let lone = bench.median(async || {
        let mut seconds = 0.0;
        for _ in 0..LOOKUPS / 10 {
            tokio::time::sleep(Duration::from_millis(15)).await;
            seconds += 10.0 * timed(1, count(&cluster.session, &format!("{POINT} {KEY}"))).await?;
        }
        Ok(seconds)
    });
    times("Point query after a pause", &each(lone.await), "a bare request", &bare, Unset);
}

async fn bare_lookups(bench: &Bench, cluster: &Cluster) -> Result<f64> {
    let mut lookup = BareLookup::connect(cluster, TABLE, KEY).await?;
    // The server's compiler needs more than one warm-up.
    for _ in 0..10 * LOOKUPS {
        lookup.send()?;
    }
    bench
        .median(async || timed(LOOKUPS, async { (0..LOOKUPS).map(|_| lookup.send()).sum() }).await)
        .await
}

async fn lookups(session: &FlussSession, prepared: bool) -> Result<u64> {
    let (statement, sql) =
        (session.prepare(&format!("{POINT} $1")).await?, format!("{POINT} {KEY}"));
    let mut rows = 0;
    for _ in 0..LOOKUPS {
        rows += if prepared {
            statement.execute(vec![ScalarValue::Int64(Some(KEY.into()))]).await?.row_count().await?
        } else {
            count(session, &sql).await?
        };
    }
    Ok(rows)
}

async fn partition(cluster: &Cluster) -> Result {
    let (name, session) = ("bench.orders_in_20", &cluster.session);
    let definition = format!(
        "({}, p INT NOT NULL, PRIMARY KEY (p, o_orderkey) NOT ENFORCED) PARTITIONED BY (p) WITH ('bucket.num' = '1')",
        ORDERS.columns()
    );
    // Of every 32 order keys, 8 exist.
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
    sizes("Bytes fetched for one partition of 20", &one, "all", &all, AtMost(0.06));
    Ok(())
}
