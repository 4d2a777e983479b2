//! TPC-H on tables whose rows are mostly in a lake, beside Parquet files and Flink's union read.

use std::fs;

use datafusion_fluss::local::{LakeFormat, LocalCluster, Server};
use fluss_client::format::TableName;

use crate::data::{Cluster, LINEITEM, LOG, PK, TPCH, Table, directory};
use crate::measure::{DEFAULT_CACHE, NO_CACHE, count, expect, peak_memory, session, wait_for};
use crate::report::{sizes, speeds};
use crate::tpch::{Engine, Series, compare};
use crate::{Bench, Result, peers, queries};

/// `lineitem` with a quarter of the lake, and as long a tail.
const QUARTER: &str = "tpch_quarter";

pub async fn run(bench: &Bench) -> Result {
    let formats = [LakeFormat::Paimon, LakeFormat::Iceberg];
    let is_named = |format: &LakeFormat| bench.only.contains(&format.to_string());
    let names_a_part = bench.only.len() > formats.iter().filter(|format| is_named(format)).count();
    let wants = |part| !names_a_part || bench.wants(part);
    for format in formats.into_iter().filter(|f| is_named(f) || !formats.iter().any(is_named)) {
        let dir = directory()?.join(format.to_string());
        let cluster =
            Cluster::new(LocalCluster::builder(dir).detached(true).lake(format).start()?)?;
        let mut series = Vec::new();
        for (name, database, cache) in
            [("log", LOG, NO_CACHE), ("pk", PK, NO_CACHE), ("cached", PK, DEFAULT_CACHE)]
        {
            load(&cluster, database, &TPCH).await?;
            if wants(name) {
                let session = session(&cluster.servers, cache, database)?;
                series.push(Series::new(&format!("{format}, {name}"), session));
            }
        }
        if wants("memory") {
            load(&cluster, QUARTER, &[LINEITEM]).await?;
        }
        cluster.local.kill(Server::Tiering)?;
        if !series.is_empty() {
            compare(bench, &cluster, &mut series).await?;
        }
        if wants("memory") {
            memory(&cluster, format).await?;
        }
        // Flink refuses Iceberg's primary-key tables.
        let databases = if format == LakeFormat::Paimon { &[LOG, PK][..] } else { &[LOG] };
        for database in databases.iter().filter(|_| wants("flink")) {
            let ours = Engine::Fluss(session(&cluster.servers, NO_CACHE, database)?);
            for query in [1, 6] {
                let (ours, peer) =
                    (ours.time(bench, query).await, flink(&cluster, format, database, query));
                speeds(&format!("Q{query}, {format}, {database}"), &ours, "Flink", &peer);
            }
        }
        if !bench.keep {
            cluster.local.stop()?;
        }
    }
    Ok(())
}

fn first_key(table: &Table) -> &str {
    table.key.split(',').next().unwrap_or_default()
}

/// The rows of `table` that go into the lake, and those that stay in the log.
///
/// A log table has its last tenth in the log. A primary-key table has every key in the lake, a
/// scattered tenth of them with wrong amounts, which the log corrects.
async fn parts(database: &str, table: &Table) -> Result<[String; 2]> {
    let (file, columns) = (table.file().await?, table.columns());
    let first_key = first_key(table);
    let (kept, changed) = match database {
        LOG => {
            let rows = table.rows / 10 * 9;
            return Ok([
                format!("SELECT * FROM {file} LIMIT {rows}"),
                format!("SELECT * FROM {file} OFFSET {rows}"),
            ]);
        }
        QUARTER => (format!("{first_key} <= 1500000"), format!("{first_key} % 5 < 2")),
        _ => ("true".to_owned(), format!("{first_key} % 10 = 1")),
    };
    let stale = columns.split(" NOT NULL").filter_map(|column| {
        let (name, data_type) = column.trim_start_matches(", ").split_once(' ')?;
        Some(match data_type.starts_with("DECIMAL") {
            true => format!("CASE WHEN {changed} THEN {name} + 1 ELSE {name} END"),
            false => name.to_owned(),
        })
    });
    Ok([
        format!("SELECT {} FROM {file} WHERE {kept}", stale.collect::<Vec<_>>().join(", ")),
        format!("SELECT * FROM {file} WHERE {kept} AND {changed}"),
    ])
}

/// Writes the tables while the tiering job commits, and then their tails after it has let them be. A
/// lake outlives its table, so after a load that broke off, the cluster's directory must be deleted.
async fn load(cluster: &Cluster, database: &str, tables: &[Table]) -> Result {
    if cluster.marker(database).exists() {
        return Ok(());
    }
    // With one partition the rows keep their order, so keys rise with the offset.
    let loader = session(&cluster.servers, NO_CACHE, "fluss")?;
    count(&loader, "SET datafusion.execution.target_partitions = 1").await?;
    let name = |table: &Table| format!("{database}.{}", table.name);
    let insert = async |table: &Table, part: usize| {
        count(
            &loader,
            &format!("INSERT INTO {} {}", name(table), parts(database, table).await?[part]),
        )
        .await
    };
    for table in tables {
        eprintln!("Loading {}", name(table));
        let mut options =
            "WITH ('table.datalake.enabled' = 'true', 'table.datalake.freshness' = '20s', "
                .to_owned();
        // Iceberg takes no bucket key of several columns.
        if database != LOG && cluster.local.lake() == Some(LakeFormat::Iceberg) {
            options += &format!("'bucket.key' = '{}', ", first_key(table));
        }
        cluster
            .create(&name(table), &table.definition(database != LOG).replace("WITH (", &options))
            .await?;
        insert(table, 0).await?;
    }
    let client = loader.connection().client();
    for table in tables {
        let info = client.table(&TableName::new(database, table.name)).await?;
        let written = cluster.log_length(&name(table)).await?;
        wait_for("tiering", async || {
            Ok(client.tiered(&info).await?.map_or(0, |t| t.offsets()) == written)
        })
        .await?;
        count(
            &loader,
            &format!("ALTER TABLE {} SET ('table.datalake.freshness' = '3650d')", name(table)),
        )
        .await?;
    }
    // A table may still be in the job's queue.
    tokio::time::sleep(std::time::Duration::from_secs(10)).await;
    for table in tables {
        let written = cluster.log_length(&name(table)).await?;
        insert(table, 1).await?;
        let info = client.table(&TableName::new(database, table.name)).await?;
        expect(
            "offsets in the lake",
            client.tiered(&info).await?.map_or(0, |t| t.offsets()),
            written,
        )?;
    }
    Ok(fs::write(cluster.marker(database), "")?)
}

async fn memory(cluster: &Cluster, format: LakeFormat) -> Result {
    let peak = async |database: &str, relation: &str| {
        let from = format!("FROM {database}.lineitem{relation}");
        let rows = count(&cluster.session, &format!("SELECT l_linenumber {from}")).await?;
        peak_memory(&cluster.servers, NO_CACHE, &format!("SELECT * {from}"), rows)
    };
    let (what, whole) = (format!("Peak memory for `lineitem`, {format}, pk"), peak(PK, "").await);
    sizes(&what, &whole, "a quarter of the lake, the same tail", &peak(QUARTER, "").await);
    sizes("The same", &whole, "no tail", &peak(PK, "$lake").await);
    Ok(())
}

/// The seconds of Flink's second run of a query, so without its start-up.
fn flink(cluster: &Cluster, format: LakeFormat, database: &str, query: i32) -> Result<f64> {
    let plugin = format!("org.apache.fluss:fluss-lake-{format}:0.9.1-incubating");
    let mut jars = vec![
        &*plugin,
        "org.apache.hadoop:hadoop-client-api:3.3.6",
        "org.apache.hadoop:hadoop-client-runtime:3.3.6",
        "commons-logging:commons-logging:1.2",
    ];
    if format == LakeFormat::Paimon {
        jars.insert(0, "org.apache.paimon:paimon-flink-1.20:1.3.1");
    }
    let setup = format!("USE {database}");
    let (rows, seconds) =
        peers::flink_query(&cluster.servers, "batch", &jars, &setup, &queries::text(query)?)?;
    queries::check(query, &rows)?;
    Ok(seconds)
}
