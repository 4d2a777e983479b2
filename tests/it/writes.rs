//! What writes leave behind, as the Java client sees it, and the values that they refuse.

use serde_json::json;

use crate::support::{Db, LOG_FORMATS, since, sorted, supported};

#[tokio::test]
async fn null_in_a_not_null_column_is_refused_by_name() {
    for (key, value) in supported(LOG_FORMATS) {
        let db = Db::new().await;
        db.run(&format!(
            "CREATE TABLE t (id INT NOT NULL) WITH ('{key}' = '{value}'); INSERT INTO t VALUES (1)"
        ))
        .await;
        db.refuses("INSERT INTO t VALUES (NULL)", "'id'").await;
        db.refuses("INSERT INTO t SELECT nullif(id, 1) FROM t", "'id'").await;
        db.check("SELECT * FROM t", &["1"]).await;
    }
}

#[tokio::test]
async fn value_that_does_not_fit_is_refused_by_column() {
    let db = Db::new().await;
    let mut cases = vec![
        ("TINYINT", "128"),
        ("INT", "'seven'"),
        ("DECIMAL(3, 1)", "100"),
        ("DECIMAL(3, 1)", "1.25"),
        ("CHAR(2)", "'abc'"),
        ("BINARY(2)", "X'010203'"),
        ("DATE", "'2023-02-29'"),
        ("TIMESTAMP(9)", "'9999-12-31T00:00:00'"),
        ("TIMESTAMP(0)", "'2024-02-29T00:00:00.5'"),
        ("TIMESTAMP(2)", "'2024-02-29T00:00:00.123'"),
    ];
    cases.extend(since(0, 9).then_some(("ARRAY<INT NOT NULL>", "[1, NULL]")));
    let columns: Vec<_> = cases.iter().enumerate().map(|(i, (t, _))| format!("c{i} {t}")).collect();
    for (table, key) in [("plain", ""), ("keyed", "PRIMARY KEY NOT ENFORCED")] {
        db.run(&format!("CREATE TABLE {table} (id INT {key}, {})", columns.join(", "))).await;
        for (i, (_, value)) in cases.iter().enumerate() {
            for source in [format!("VALUES (1, {value})"), format!("SELECT 1, {value}")] {
                let sql = format!("INSERT INTO {table} (id, c{i}) {source}");
                db.refuses(&sql, &format!("column 'c{i}")).await;
            }
        }
        db.check(&format!("SELECT count(*) FROM {table}"), &["0"]).await;
    }
}

#[tokio::test]
async fn illegal_partition_value_is_refused_by_column() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id INT, region STRING) PARTITIONED BY (region)").await;
    for value in ["NULL", "''", "'a b'", "'a/b'", "'a$b'", "'é'"] {
        db.refuses(&format!("INSERT INTO t VALUES (1, {value})"), "region").await;
    }
    let strict = db.reconnect(&[("client.writer.dynamic-create-partition.enabled", "false")]).await;
    strict.refuses("INSERT INTO t VALUES (1, 'east')", "east").await;
    db.check("SELECT * FROM t$partitions", &[]).await;
}

#[tokio::test]
async fn rows_go_to_the_bucket_that_java_picks() {
    let db = Db::new().await;
    let rows: Vec<_> = (1..=100).map(|id| [id]).collect();
    for (kind, key) in [("append", "bucket_keys"), ("upsert", "primary_key")] {
        let (java, ours) = (db.table(&format!("java_{kind}")), db.table(&format!("our_{kind}")));
        for table in [&java, &ours] {
            db.peer().create_table(table, &[("id", "INT")], json!({"buckets": 4, key: ["id"]}));
        }
        db.peer().call(json!({"op": kind, "table": java, "rows": rows}));
        db.check(&format!("INSERT INTO {ours} SELECT * FROM generate_series(1, 100)"), &["100"])
            .await;
        let expected =
            sorted(db.peer().log(&java).iter().map(|r| format!("{}|{}", r.row[0], r.bucket)));
        let sql = format!("SELECT id, __bucket FROM fluss_scan('{ours}', metadata => true)");
        assert_eq!(db.rows(&sql).await, expected);
    }
}

#[tokio::test]
async fn java_finds_the_rows_that_sql_changed() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (a STRING, k INT, b STRING, PRIMARY KEY (k) NOT ENFORCED)
           WITH ('bucket.num' = '3');
         INSERT INTO t VALUES ('a', 1, 'b'), ('a', 2, 'b'), ('a', 3, 'b');
         INSERT INTO t (b, k) VALUES ('partial', 1), ('new', 4);
         UPDATE t SET a = NULL WHERE k = 2;
         DELETE FROM t WHERE k = 3",
    )
    .await;
    let found = [1, 2, 3, 4].map(|k| db.peer().lookup(&db.table("t"), [k]));
    let expected = json!([["a", 1, "partial"], [null, 2, "b"], null, [null, 4, "new"]]);
    assert_eq!(json!(found), expected);
}

#[tokio::test]
async fn write_that_fails_midway_says_how_many_rows_it_wrote() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id BIGINT NOT NULL)").await;
    let writer = db
        .reconnect(&[
            ("client.writer.batch-size", "1kb"),
            ("client.writer.buffer.memory-size", "4kb"),
        ])
        .await;
    writer.run("SET datafusion.execution.batch_size = 100").await;
    let sql = "INSERT INTO t SELECT nullif(value, 5000) FROM generate_series(1, 5000)";
    let message = writer.error(sql).await;
    let written = db.rows("SELECT count(*) FROM t").await.remove(0);
    assert!(
        message.contains("'id'") && message.contains(&format!("{written} rows")),
        "{written}: {message}"
    );
}

#[tokio::test]
async fn table_that_is_created_again_at_once_takes_added_columns() {
    let db = Db::new().await.reconnect(&[("client.request-timeout", "20s")]).await;
    // Many buckets make the deletion slow.
    let create = "CREATE TABLE t (k INT PRIMARY KEY NOT ENFORCED) WITH ('bucket.num' = '12')";
    db.run(&format!("{create}; INSERT INTO t VALUES (0)")).await;
    db.run(&format!("DROP TABLE t; {create}; INSERT INTO t VALUES (1)")).await;
    if db.run_since(0, 9, "ALTER TABLE t ADD v INT").await {
        db.run("INSERT INTO t VALUES (2, 5)").await;
        db.check("SELECT * FROM t", &["1|NULL", "2|5"]).await;
    }
}

/// A coordinator overlooks one table in some hundreds of those that are created like this.
#[tokio::test]
async fn tables_that_are_created_at_once_can_all_be_written() {
    let db = &Db::new().await;
    let create = async |creator: usize| {
        for n in 0..25 {
            let table = format!("t{creator}_{n}");
            db.run(&format!("CREATE TABLE {table} (n INT)")).await;
            db.check(&format!("INSERT INTO {table} VALUES ({n})"), &["1"]).await;
            db.run(&format!("DROP TABLE {table}")).await;
        }
    };
    futures::future::join_all((0..4).map(create)).await;
}
