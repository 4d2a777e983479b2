//! Reading log tables, in every format.

use futures::TryStreamExt;
use serde_json::json;

use crate::support::{Db, LOG_FORMATS, since, sorted, supported, within};

#[tokio::test]
async fn counts_tell_nulls_from_rows() {
    for (key, value) in supported(LOG_FORMATS) {
        let db = Db::new().await;
        db.run(&format!(
            "CREATE TABLE t (id INT, note STRING) WITH ('{key}' = '{value}');
             INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, 'c')"
        ))
        .await;
        db.check("SELECT count(note) FROM t", &["2"]).await;
        db.check("SELECT count(*) FROM t", &["3"]).await;
        db.check("SELECT 1 FROM t", &["1", "1", "1"]).await;
        db.check("SELECT __row_kind FROM t$log", &["+I", "+I", "+I"]).await;
    }
}

#[tokio::test]
async fn empty_buckets_do_not_hold_up_a_scan() {
    let db = Db::new().await.reconnect(&[("poll.timeout.ms", "600000")]).await;
    for (table, key) in [("plain", ""), ("keyed", "PRIMARY KEY NOT ENFORCED")] {
        db.run(&format!("CREATE TABLE {table} (id INT {key}) WITH ('bucket.num' = '4')")).await;
        db.check(&format!("SELECT * FROM {table}"), &[]).await;
        db.check(&format!("SELECT count(*) FROM {table}"), &["0"]).await;
        db.run(&format!("INSERT INTO {table} VALUES (7)")).await;
        db.check(&format!("SELECT * FROM {table}"), &["7"]).await;
        db.check(&format!("SELECT * FROM {table}$log"), &["7|+I"]).await;
    }
}

#[tokio::test]
async fn rows_older_than_a_column_have_null_in_it() {
    for (key, value) in supported(LOG_FORMATS) {
        let db = Db::new().await.reconnect(&[("client.scanner.cache.memory-size", "0")]).await;
        db.run(&format!(
            "CREATE TABLE t (id INT, note STRING) WITH ('{key}' = '{value}');
             INSERT INTO t VALUES (1, 'a')"
        ))
        .await;
        if !db.run_since(0, 9, "ALTER TABLE t ADD score INT").await {
            continue;
        }
        db.check("SELECT score FROM t", &["NULL"]).await;
        db.run("INSERT INTO t VALUES (2, 'b', 7)").await;
        db.check("SELECT id, score FROM t", &["1|NULL", "2|7"]).await;
        db.check("SELECT score FROM t", &["NULL", "7"]).await;
        db.check("SELECT * FROM t LIMIT 10", &["1|a|NULL", "2|b|7"]).await;
        db.check("SELECT id FROM t WHERE score IS NULL", &["1"]).await;
    }
}

#[tokio::test]
async fn columns_come_in_the_order_asked_for() {
    let db = Db::new().await;
    let (tags, written) =
        if since(0, 9) { ("ARRAY<INT>", json!([4, 5])) } else { ("STRING", json!("[4, 5]")) };
    let columns = [("id", "INT"), ("at", "TIMESTAMP"), ("name", "STRING"), ("tags", tags)];
    for (i, (key, value)) in supported(LOG_FORMATS).into_iter().enumerate() {
        let table = db.table(&format!("t{i}"));
        db.peer().create_table(&table, &columns, json!({"properties": {key: value}}));
        db.peer().append(&table, json!([[1, "2024-02-29T01:02:03", "a", written]]));
        db.check(&format!("SELECT tags, \"at\" FROM {table}"), &["[4, 5]|2024-02-29T01:02:03"])
            .await;
        db.check(&format!("SELECT __row_kind, name, id FROM {table}$log"), &["+I|a|1"]).await;
    }
}

#[tokio::test]
async fn metadata_columns_agree_with_java() {
    let db = Db::new().await;
    let table = db.table("t");
    db.peer().create_table(&table, &[("id", "INT")], json!({"buckets": 3, "bucket_keys": ["id"]}));
    db.peer().append_in_batches(&table, (0..30).map(|id| [id]).collect::<Vec<_>>(), 10);
    let log = db.peer().log(&table);
    let expected =
        log.iter().map(|r| format!("{}|{}|{}|{}", r.row[0], r.bucket, r.offset, r.timestamp_ms));
    let sql = format!(
        "SELECT id, __bucket, __offset, CAST(__timestamp AS BIGINT)
         FROM fluss_scan('{table}', metadata => true)"
    );
    assert_eq!(db.rows(&sql).await, sorted(expected));
}

#[tokio::test]
async fn batch_larger_than_a_fetch_is_read_whole() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (id BIGINT, pad STRING) WITH ('table.log.arrow.compression.type' = 'NONE');
         INSERT INTO t SELECT value, repeat('x', 300000) FROM generate_series(1, 10)",
    )
    .await;
    let db = db.reconnect(&[("client.scanner.log.fetch.max-bytes-for-bucket", "1kb")]).await;
    db.check("SELECT sum(id), sum(length(pad)) FROM t", &["55|3000000"]).await;
}

#[tokio::test]
async fn scan_ends_where_the_log_ended_at_planning() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)").await;
    let scan = db.start("SELECT id FROM t").await;
    db.run("INSERT INTO t VALUES (2)").await;
    assert_eq!(within("the scan", scan.row_count()).await.unwrap(), 1);
}

#[tokio::test]
async fn table_recreated_under_a_scan_is_an_error() {
    for key in ["", "PRIMARY KEY NOT ENFORCED"] {
        let db = Db::new().await;
        let create = format!("CREATE TABLE t (id INT {key}); INSERT INTO t VALUES (1), (2)");
        db.run(&create).await;
        let mut scan =
            db.start(&format!("SELECT * FROM fluss_scan('{}.t', stop => 'never')", db.name)).await;
        within("the first rows", scan.try_next()).await.unwrap();
        db.run(&format!("DROP TABLE t; {create}")).await;
        let message = within("the scan", scan.row_count()).await.unwrap_err().to_string();
        assert!(message.contains(&db.table("t")) && message.contains("dropped"), "{message}");
    }
}

#[tokio::test]
async fn feature_that_the_server_lacks_names_its_release() {
    let db = Db::new().await;
    for (major, minor, sql) in [
        (0, 8, "CREATE TABLE a (id INT, p INT) PARTITIONED BY (p)"),
        (0, 9, "CREATE TABLE b (tags ARRAY<INT>)"),
        (0, 9, "CREATE TABLE c (id INT) WITH ('table.log.format' = 'compacted')"),
        (1, 0, "CREATE TABLE d (id INT) WITH ('table.statistics.columns' = '*')"),
    ] {
        db.run_since(major, minor, sql).await;
    }
    db.run("CREATE TABLE t (id INT)").await;
    db.run_since(0, 8, "ALTER TABLE t SET ('owner' = 'me')").await;
}
