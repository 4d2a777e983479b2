//! Reading less gives the same answers, and really reads less.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{Db, lines, since, take};

const ROWS: &str = "SELECT CAST(value % 20 AS INT) AS a, CAST(value / 20 AS INT) AS b,
    CAST(value % 3 AS INT) AS p, CAST(nullif(value % 7, 0) AS BIGINT) AS n,
    CASE WHEN value % 5 > 0 THEN 's' || CAST(value % 11 AS VARCHAR) END AS s
    FROM generate_series(0, 199)";

fn predicate(rng: &mut StdRng, depth: u32, numbers: &[&str]) -> String {
    let column = *numbers.choose(rng).unwrap();
    let mut number = || rng.random_range(-1..11_i32);
    let (x, y, z) = (number(), number(), number());
    let operator = *["=", "=", "<", "<=", ">", ">=", "<>"].choose(rng).unwrap();
    let choice: u8 = rng.random_range(if depth == 0 { 0..10 } else { 6..16 });
    let mut inner = || predicate(rng, depth - 1, numbers);
    match choice {
        0 => format!("{column} IN ({x}, {y}, {x}, {z}, NULL)"),
        1 => format!("{column} NOT IN ({x}, {y})"),
        2 => format!("{column} BETWEEN {x} AND {y}"),
        3 => format!("(s {operator} 's{x}' OR s IS NULL)"),
        4 => format!("{x}.5 {operator} {column}"),
        5 => format!("{column} {operator} 5000000000"),
        6 => format!("a IN ({x}, {y}) AND b = {z} AND p IN (0, 1, 2)"),
        7 => format!("a = {x} AND p = {}", y % 3),
        8 | 9 => format!("{column} {operator} {x}"),
        10..=12 => format!("({} AND {})", inner(), inner()),
        13 | 14 => format!("({} OR {})", inner(), inner()),
        _ => format!("NOT ({})", inner()),
    }
}

/// Compares random queries of `relation` with the same queries of `oracle`'s table `m`.
async fn agrees(db: &Db, relation: &str, oracle: &SessionContext, numbers: &[&str], seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    for _ in 0..40 {
        let depth: u32 = rng.random_range(0..3);
        let filter = predicate(&mut rng, depth, numbers);
        let shape = *[
            "SELECT a, b, p, n, s FROM @ WHERE ?",
            "SELECT s, a FROM @ WHERE ?",
            "SELECT count(*) FROM @ WHERE ?",
            "SELECT count(*) FROM (SELECT n FROM @ WHERE ? LIMIT 7)",
            "SELECT b, a FROM @ WHERE ? ORDER BY b DESC, a LIMIT 5",
            "SELECT x, s FROM (VALUES (1, 0), (1, 0), (4, 2), (99, 0), (NULL, 1)) v (x, y)
             LEFT JOIN (SELECT * FROM @ WHERE ?) r ON a = x AND b = y",
        ]
        .choose(&mut rng)
        .unwrap();
        let sql = shape.replace('?', &filter);
        let expected = oracle.sql(&sql.replace('@', "m")).await.unwrap().collect().await.unwrap();
        let sql = sql.replace('@', relation);
        assert_eq!(db.rows(&sql).await, lines(&expected), "{sql}");
    }
}

async fn agrees_with_memory(seed: u64, key: &str, rest: &str) {
    let db = Db::new().await;
    let create = format!("CREATE TABLE t (a INT, b INT, p INT, n BIGINT, s STRING{key}) {rest}");
    // The oldest servers partition only by strings.
    db.run(&if since(0, 8) { create } else { create.replace("PARTITIONED BY (p)", "") }).await;
    for band in ["b < 3", "b BETWEEN 3 AND 6", "b > 6"] {
        db.run(&format!("INSERT INTO t SELECT * FROM ({ROWS}) WHERE {band}")).await;
    }
    let oracle = SessionContext::new();
    oracle.sql(&format!("CREATE TABLE m AS {ROWS}")).await.unwrap();
    agrees(&db, "t", &oracle, &["a", "b", "p", "n"], seed).await;
}

#[tokio::test]
async fn random_queries_of_a_log_table_agree_with_memory() {
    agrees_with_memory(1, "", "PARTITIONED BY (p) WITH ('bucket.num' = '3', 'bucket.key' = 'a')")
        .await;
}

#[tokio::test]
async fn random_queries_of_a_keyed_table_agree_with_memory() {
    let key = ", PRIMARY KEY (a, b) NOT ENFORCED";
    agrees_with_memory(2, key, "WITH ('bucket.num' = '3', 'bucket.key' = 'a')").await;
}

#[tokio::test]
async fn random_queries_of_a_partitioned_keyed_table_agree_with_memory() {
    let key = ", PRIMARY KEY (a, p, b) NOT ENFORCED";
    agrees_with_memory(3, key, "PARTITIONED BY (p) WITH ('bucket.num' = '2', 'bucket.key' = 'a')")
        .await;
}

#[tokio::test]
async fn random_queries_of_a_changelog_agree_with_memory() {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE t (PRIMARY KEY (a, b) NOT ENFORCED) WITH ('bucket.num' = '4') AS {ROWS};
         UPDATE t SET n = 1 WHERE a < 5; DELETE FROM t WHERE b = 2"
    ))
    .await;
    let relation = format!("fluss_scan('{}.t', metadata => true)", db.name);
    let all = db.batches(&format!("SELECT * FROM {relation}")).await;
    let oracle = SessionContext::new();
    let memory = MemTable::try_new(all[0].schema(), vec![all]).unwrap();
    oracle.register_table("m", Arc::new(memory)).unwrap();
    agrees(&db, &relation, &oracle, &["a", "b", "__offset", "__offset", "__bucket"], 4).await;
}

#[tokio::test]
async fn explain_shows_the_cheapest_way() {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE keyed (PRIMARY KEY (a, b) NOT ENFORCED)
           WITH ('bucket.num' = '4', 'bucket.key' = 'a') AS {ROWS};
         CREATE TABLE plain WITH ('bucket.num' = '4', 'bucket.key' = 'a') AS {ROWS};
         CREATE TABLE single WITH ('bucket.num' = '1') AS {ROWS};
         CREATE TABLE few (a INT, b INT); INSERT INTO few VALUES (1, 2)"
    ))
    .await;
    for (sql, way, rows) in [
        ("SELECT s FROM keyed WHERE a = 1 AND b IN (2, 3)", "lookup=key, keys=2", 2),
        ("SELECT s FROM keyed WHERE a = 1", "lookup=prefix, keys=1", 10),
        ("SELECT s FROM few JOIN keyed USING (a, b)", "FlussJoinExec", 1),
        ("SELECT s FROM plain WHERE a = 1", "splits=1 ", 10),
        ("SELECT b, s FROM plain", "columns=[b, s]", 200),
        ("SELECT s FROM single$changelog WHERE _log_offset BETWEEN 50 AND 59", "0:50..60", 10),
    ] {
        let plan = db.explain(sql).await;
        assert!(plan.contains(way), "{sql}\n{plan}");
        assert_eq!(db.rows(sql).await.len(), rows, "{sql}");
    }
    assert!(!db.explain("SELECT count(*) FROM plain").await.contains("FlussScanExec"));
    assert!(db.explain("SELECT count(*) FROM keyed$log").await.contains("FlussScanExec"));
}

#[tokio::test]
async fn narrow_projection_fetches_fewer_bytes() {
    let db = Db::new().await.reconnect(&[("client.scanner.cache.memory-size", "0")]).await;
    db.run(
        "CREATE TABLE t WITH ('table.log.arrow.compression.type' = 'NONE')
         AS SELECT value AS id, repeat('x', 200) AS pad FROM generate_series(1, 100)",
    )
    .await;
    let (_, narrow) = db.measure("SELECT id FROM t", "bytes_fetched").await;
    let (_, whole) = db.measure("SELECT * FROM t", "bytes_fetched").await;
    assert!(narrow > 0 && narrow * 5 < whole, "{narrow} of {whole}");
}

#[tokio::test(flavor = "multi_thread")]
async fn server_leaves_out_only_batches_that_cannot_match() {
    let cached = Db::new().await;
    let db = cached.reconnect(&[("client.scanner.cache.memory-size", "0")]).await;
    let statistics = if since(1, 0) { ", 'table.statistics.columns' = '*'" } else { "" };
    db.run(&format!(
        "CREATE TABLE t (a INT, b INT, p INT, n BIGINT, s STRING, d DATE)
           WITH ('bucket.num' = '1'{statistics})"
    ))
    .await;
    // Batch `b` has the offsets from `20 * b` on. In the fourth, `n` is NULL throughout.
    let rows = format!(
        "SELECT a, b, p, CASE WHEN b <> 3 THEN n + b END AS n,
                arrow_cast(CASE WHEN b = 5 THEN 'é' ELSE s END, 'Utf8') AS s, CAST(b AS DATE) AS d
         FROM ({ROWS})"
    );
    for b in 0..10 {
        db.run(&format!("INSERT INTO t SELECT * FROM ({rows}) WHERE b = {b}")).await;
    }
    let (all, whole) = db.measure("SELECT * FROM t", "bytes_fetched").await;
    for (filter, count) in [
        ("b = 4", 20),
        ("b IN (0, 9)", 40),
        ("b > 2 AND b <= 4", 40),
        ("b < 0", 0),
        ("d >= DATE '1970-01-10'", 20),
        ("s > 'z'", 20),
        ("n > 99", 0),
    ] {
        let sql = format!("SELECT * FROM t WHERE {filter}");
        let (found, bytes) = db.measure(&sql, "bytes_fetched").await;
        assert_eq!((found.len(), bytes * 3 < whole), (count, since(1, 0)), "{sql}: {bytes} bytes");
        assert_eq!(cached.rows(&sql).await, found, "{sql}");
    }
    assert_eq!(cached.rows("SELECT * FROM t").await, all);

    let scan = |ends: &str| format!("fluss_scan('{}.t', {ends})", db.name);
    let range = scan("start => '0:30', stop => '0:110'");
    db.check(&format!("SELECT count(a) FROM {range} WHERE b IN (1, 5, 9)"), &["20"]).await;
    db.check(&format!("SELECT count(a) FROM {range} WHERE b = 9"), &["0"]).await;

    let oracle = SessionContext::new();
    oracle.sql(&format!("CREATE TABLE m AS {rows}")).await.unwrap();
    agrees(&db, "t", &oracle, &["a", "b", "b", "n"], 5).await;

    let live = scan("stop => 'never'");
    let mut stream = db.start(&format!("SELECT a FROM {live} WHERE b > 9")).await;
    db.run("INSERT INTO t (a, b) VALUES (7, 10)").await;
    assert_eq!(take(&mut stream, 1).await, ["7"]);
}
