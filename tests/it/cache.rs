//! The cache of decoded columns saves bytes, and never serves a stale row.

mod disk;
mod images;

use std::fs;

use datafusion_fluss::local::Server;

use crate::support::{Db, cluster_builder, files_below, since};

const SUM: &str = "SELECT sum(id) FROM t";

#[tokio::test]
async fn repeated_query_fetches_only_what_is_new() {
    let db = Db::new().await;
    db.run("CREATE TABLE t AS SELECT value AS id FROM generate_series(1, 2000)").await;
    let (_, first) = db.measure(SUM, "bytes_fetched").await;
    assert_eq!(db.measure(SUM, "bytes_fetched").await, (vec!["2001000".to_owned()], 0));
    assert_eq!(db.measure(SUM, "rows_from_cache").await.1, 2000);
    db.reconnect(&[]).await.run("INSERT INTO t VALUES (7)").await;
    let (rows, bytes) = db.measure(SUM, "bytes_fetched").await;
    assert_eq!(rows, ["2001007"]);
    assert!(bytes > 0 && bytes < first / 2, "{bytes} of {first}");

    let uncached = db.reconnect(&[("client.scanner.cache.memory-size", "0")]).await;
    uncached.run(SUM).await;
    assert_eq!(uncached.measure(SUM, "rows_from_cache").await.1, 0);
}

#[tokio::test]
async fn changes_by_another_client_are_seen() {
    for key in ["", "PRIMARY KEY NOT ENFORCED"] {
        let reader = Db::new().await;
        let writer = reader.reconnect(&[]).await;
        let create = format!("CREATE TABLE t (id INT {key})");
        for (minor, change, rows) in [
            (7, format!("{create}; INSERT INTO t VALUES (1), (2)"), &["1", "2"][..]),
            (7, format!("DROP TABLE t; {create}; INSERT INTO t VALUES (3), (4)"), &["3", "4"][..]),
            (7, "INSERT INTO t VALUES (5)".to_owned(), &["3", "4", "5"][..]),
            (9, "ALTER TABLE t ADD n INT".to_owned(), &["3|NULL", "4|NULL", "5|NULL"][..]),
        ] {
            if !writer.run_since(0, minor, &change).await {
                continue;
            }
            for _ in ["fetched", "cached"] {
                reader.check("SELECT * FROM t", rows).await;
            }
        }
        if !key.is_empty() {
            writer.run("DELETE FROM t WHERE id = 4").await;
            reader.check("SELECT id FROM t", &["3", "5"]).await;
            if since(0, 9) {
                writer.run("UPDATE t SET n = 1 WHERE id = 3").await;
                reader.check("SELECT * FROM t", &["3|1", "5|NULL"]).await;
            }
        }
    }
}

#[tokio::test]
async fn recreated_partition_is_read_afresh() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p); INSERT INTO t VALUES (1, 'a')")
        .await;
    db.check(SUM, &["1"]).await;
    let other = db.reconnect(&[]).await;
    other.run("ALTER TABLE t DROP PARTITION (p = 'a'); INSERT INTO t VALUES (2, 'a')").await;
    db.check(SUM, &["2"]).await;
}

#[tokio::test]
async fn offsets_reused_after_a_crash_are_read_afresh() {
    // The snapshot of a table would outlive the crash.
    let cluster = cluster_builder().config("kv.snapshot.interval", "1h").start().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let options = [("client.request-timeout", "60s"), disk::on(&dir)];
    let db = Db::on(&cluster, &options).await;
    db.run("CREATE TABLE t (id INT); CREATE TABLE k (id INT PRIMARY KEY NOT ENFORCED)").await;
    db.run("INSERT INTO t VALUES (1), (2); INSERT INTO k VALUES (1), (2)").await;
    let both = "SELECT sum(id) FROM t UNION ALL SELECT sum(id) FROM k";
    db.check(both, &["3", "3"]).await;
    let in_memory = db.reconnect(&options[..1]).await;
    in_memory.check(both, &["3", "3"]).await;

    // The crash loses all that was written.
    cluster.kill(Server::Tablet(0)).unwrap();
    let mut segments = files_below(cluster.dir());
    segments.retain(|file| file.ends_with(format!("{:020}.log", 0)));
    segments.retain(|file| file.iter().any(|part| part == db.name.as_str()));
    assert_eq!(segments.len(), 2);
    segments.iter().for_each(|segment| fs::write(segment, "").unwrap());
    cluster.restart(Server::Tablet(0)).unwrap();

    let later = db.reconnect(&options).await;
    later.run("INSERT INTO t VALUES (10), (20); INSERT INTO k VALUES (10), (20)").await;
    for reader in [later, db, in_memory] {
        reader.check(both, &["30", "30"]).await;
    }
}
