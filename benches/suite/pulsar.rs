//! A million JSON messages into Arrow, beside the official Python client and Flink's source.

use std::process::Command;

use crate::data::{Cluster, directory};
use crate::measure::{NO_CACHE, expect, free_port, number, output, peak_memory, session};
use crate::peers::{file, flink_query, python};
use crate::report::{sizes, speeds};
use crate::{Bench, Result};

const MESSAGES: u64 = 1_000_000;

const TOTALS: &str = "sum(id), max(name), max(price)";

/// A broker, which is stopped when this value is dropped.
struct Broker;

impl Broker {
    fn control(action: &str) -> Result<String> {
        output(
            Command::new("bash")
                .arg(file("pulsar"))
                .arg(action)
                .env("PULSAR_DIR", directory()?.join("pulsar")),
        )
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = Self::control("down");
    }
}

pub async fn run(bench: &Bench) -> Result {
    let _broker = Broker;
    let url = Broker::control("up")?.trim().to_owned();
    python(bench, "pulsar-load", &url)?;
    let scan = |columns: &str, topic: &str| {
        format!(
            "SELECT {columns} FROM pulsar_scan('{topic}', service_url => '{url}', format => 'json', \
             schema => 'id BIGINT, name STRING, price DOUBLE')"
        )
    };
    // A session connects to Fluss only when a statement needs it, and a scan of Pulsar does not.
    let servers = format!("127.0.0.1:{}", free_port()?);
    let reader = session(&servers, NO_CACHE, "fluss")?;
    let sum = number(&reader, &scan("sum(id)", "million")).await?;
    expect("sum of ids", sum as u64, MESSAGES * (MESSAGES - 1) / 2)?;

    let ours = bench.time_sql(&reader, &scan("*", "million"), MESSAGES).await;
    let peer = python(bench, "pulsar", &url);
    speeds("A million JSON messages", &ours, "pulsar-client and pyarrow", &peer);
    if bench.wants("flink") {
        let ours = bench.time_sql(&reader, &scan(TOTALS, "million"), 1).await;
        speeds("An aggregate of all their columns", &ours, "Flink", &flink(&url));
    }
    let large = peak_memory(&servers, NO_CACHE, &scan("*", "million"), MESSAGES);
    let small = peak_memory(&servers, NO_CACHE, &scan("*", "quarter"), MESSAGES / 4);
    sizes("Its peak memory", &large, "a quarter of them", &small);
    Ok(())
}

/// The connector's last release is for Flink 1.18. Its table is a stream that a stop does not end.
fn flink(url: &str) -> Result<f64> {
    let jars = [
        "com.fasterxml.jackson.core:jackson-annotations:2.14.2",
        "org.apache.flink:flink-connector-pulsar:4.1.0-1.18",
        "org.apache.flink:flink-json:1.20.3",
        "org.apache.pulsar:pulsar-client-all:3.0.0",
        "org.apache.pulsar:pulsar-client-api:3.0.0",
        "org.apache.pulsar:pulsar-client-admin-api:3.0.0",
    ];
    let table = format!(
        "SET 'table.exec.mini-batch.enabled' = 'true';\nSET 'table.exec.mini-batch.allow-latency' = '100ms';\n\
         SET 'table.exec.mini-batch.size' = '50000';\n\
         CREATE TEMPORARY TABLE t (id BIGINT, name STRING, price DOUBLE) WITH ('connector' = 'pulsar', \
         'service-url' = '{url}', 'topics' = 'million', 'format' = 'json', \
         'source.start.message-id' = 'earliest')"
    );
    let (rows, seconds) = flink_query(
        &Cluster::main()?.servers,
        "streaming",
        &jars,
        &table,
        &format!("SELECT {TOTALS} FROM t HAVING count(*) = {MESSAGES}"),
    )?;
    expect(
        "sum of ids",
        rows.last().and_then(|row| row.first()),
        Some(&(MESSAGES * (MESSAGES - 1) / 2).to_string()),
    )?;
    Ok(seconds)
}
