//! Partitioned tables: where rows go, and which partitions a query reads.

use serde_json::json;

use crate::support::{Db, sorted, take, within};

#[tokio::test]
async fn partitions_are_pruned_by_typed_value() {
    let db = Db::new().await;
    // Ascending values, whose names sort otherwise wherever the type allows that.
    let keys = [
        ("TINYINT", ["-3", "9", "20"]),
        ("SMALLINT", ["-30", "-4", "100"]),
        ("INT", ["3", "9", "20"]),
        ("BIGINT", ["3", "9", "20000000000"]),
        ("FLOAT", ["-1.5", "9.25", "20.0"]),
        ("DOUBLE", ["-1.5", "9.25", "2e10"]),
        ("STRING", ["'B'", "'a-1'", "'a_1'"]),
        ("CHAR(2)", ["'aa'", "'ab'", "'b0'"]),
        ("BYTES", ["X'00'", "X'0a'", "X'ff00'"]),
        ("BINARY(1)", ["X'00'", "X'0a'", "X'ff'"]),
        ("DATE", ["'1969-12-31'", "'2024-02-29'", "'2024-10-01'"]),
        ("TIME(3)", ["'01:02:03'", "'01:02:03.120'", "'23:00:00'"]),
        (
            "TIMESTAMP(3)",
            ["'1969-12-31T01:02:03'", "'2024-02-29T01:02:03.12'", "'2024-02-29T01:02:03.2'"],
        ),
        (
            "TIMESTAMP_LTZ(3)",
            ["'2023-01-01T00:00:00Z'", "'2024-02-29T01:02:03.12Z'", "'2025-01-01T00:00:00Z'"],
        ),
    ];
    for (i, (key, [low, middle, high])) in keys.into_iter().enumerate() {
        let create = format!(
            "CREATE TABLE t{i} (id INT, p {key}) PARTITIONED BY (p) WITH ('bucket.num' = '1')"
        );
        if !db.run_since(0, if key == "STRING" { 7 } else { 8 }, &create).await {
            continue;
        }
        db.run(&format!("INSERT INTO t{i} VALUES (1, {low}), (2, {middle}), (3, {high})")).await;
        for (predicate, ids) in
            [(format!("p > {low}"), &["2", "3"][..]), (format!("p = {middle}"), &["2"][..])]
        {
            let sql = format!("SELECT id FROM t{i} WHERE {predicate}");
            db.check(&sql, ids).await;
            let plan = db.explain(&sql).await;
            assert!(plan.contains(&format!("splits={} ", ids.len())), "{key}: {plan}");
        }
    }
}

#[tokio::test]
async fn any_predicate_on_several_keys_prunes() {
    let db = Db::new().await;
    let create = "CREATE TABLE t (id INT, d DATE, b BOOLEAN, PRIMARY KEY (id, d, b) NOT ENFORCED)
                  PARTITIONED BY (d, b) WITH ('bucket.num' = '1')";
    if !db.run_since(0, 8, create).await {
        return;
    }
    db.run(
        "INSERT INTO t VALUES (1, '2024-02-29', true), (2, '2024-02-29', false), (3, '2023-02-01', true)",
    )
    .await;
    db.check(
        "SELECT \"partition\", buckets FROM t$partitions",
        &["2024-02-29$true|1", "2024-02-29$false|1", "2023-02-01$true|1"],
    )
    .await;
    for (predicate, id) in [("NOT b", "2"), ("date_part('year', d) = 2024 AND b", "1")] {
        let sql = format!("SELECT id FROM t WHERE {predicate}");
        db.check(&sql, &[id]).await;
        assert!(db.explain(&sql).await.contains("splits=1 "), "{sql}");
    }
    db.check("SELECT id FROM t WHERE NOT b OR id = 3", &["2", "3"]).await;
    db.check("SELECT id FROM t WHERE d = '2000-01-01'", &[]).await;
    db.check("SELECT id FROM t WHERE id = 1 AND d = '2000-01-01' AND b = true", &[]).await;
}

#[tokio::test]
async fn one_insert_gives_each_partition_its_own_rows() {
    for key in ["", ", PRIMARY KEY (id, p) NOT ENFORCED"] {
        let db = Db::new().await;
        db.run(&format!(
            "CREATE TABLE t (id INT, p STRING{key}) PARTITIONED BY (p) WITH ('bucket.num' = '2');
             ALTER TABLE t ADD PARTITION (p = 'a') PARTITION (p = 'b');
             INSERT INTO t VALUES (1, 'a'), (2, 'new'), (3, 'b'), (4, 'a')"
        ))
        .await;
        let log = db.peer().log(&db.table("t"));
        let found = log.iter().map(|r| format!("{} {}", r.partition.as_ref().unwrap(), r.row[0]));
        assert_eq!(sorted(found), ["a 1", "a 4", "b 3", "new 2"]);
    }
}

#[tokio::test]
async fn partition_names_are_those_of_java() {
    let db = Db::new().await;
    let create =
        "CREATE TABLE t (id INT, d DOUBLE, ts TIMESTAMP(3), b BYTES) PARTITIONED BY (d, ts, b)";
    if !db.run_since(0, 8, create).await {
        return;
    }
    db.peer().append(&db.table("t"), json!([[1, -1.5, "2024-02-29T01:02:03.12", "00ff"]]));
    db.run("INSERT INTO t SELECT id + 1, d, ts, b FROM t").await;
    db.check("SELECT count(*) FROM t$partitions", &["1"]).await;
    db.check("SELECT id FROM t WHERE d < 0 AND ts > '2024-02-29T01:02:03.1'", &["1", "2"]).await;
}

#[tokio::test]
async fn partition_dropped_under_a_bounded_scan_is_an_error() {
    let db = Db::new().await.reconnect(&[("scan.partition.discovery.interval", "200ms")]).await;
    db.run("CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p); INSERT INTO t VALUES (1, 'a')")
        .await;
    let sql = format!("SELECT id FROM fluss_scan('{}.t', stop => 'a/0:5')", db.name);
    let mut scan = db.start(&sql).await;
    assert_eq!(take(&mut scan, 1).await, ["1"]);
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    let message = within(&sql, scan.row_count()).await.unwrap_err().to_string();
    assert!(message.contains("dropped"), "{message}");
}

#[tokio::test]
async fn advice_for_another_bucket_count_keeps_keys_partitions_and_options() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (k INT, p STRING, v INT, PRIMARY KEY (k, p) NOT ENFORCED) PARTITIONED BY (p)
           WITH ('bucket.num' = '2', 'table.log.ttl' = '3d');
         INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2)",
    )
    .await;
    let refusal = db.error("ALTER TABLE t SET ('bucket.num' = '5')").await;
    db.run(refusal.split_once("run: ").unwrap().1).await;
    db.check("SELECT * FROM t_new", &["1|a|1", "2|b|2"]).await;
    let old = db.rows("SHOW CREATE TABLE t").await.concat();
    let new = db.rows("SHOW CREATE TABLE t_new").await.concat();
    assert_eq!(new.replace("t_new", "t").replace("'5'", "'2'"), old);
}
