//! What the formats can store: every type, added columns, other files and deletion vectors.

use datafusion_fluss::local::LakeFormat;
use futures::future::join_all;
use serde_json::{Value, json};

use super::in_both_formats;
use super::model::{
    Kind, Model, PREFER_LAKE, TIERED, await_tiering, freeze, lake_cluster, lake_db,
};
use super::stores::engine;
use crate::support::files_below;
use crate::support::peer::Peer;
use crate::types::{canonical, edges, read};

in_both_formats!(edge_values_come_back_from_the_lake, log_without_old_rows_never_gives_a_key_twice);

async fn log_without_old_rows_never_gives_a_key_twice(format: LakeFormat) {
    let db = lake_db(format).await;
    let mut table =
        Model::create(&db, "t", Kind::Keyed, true, ", 'table.changelog.image' = 'WAL'").await;
    for _ in 0..2 {
        table.change(100).await;
        table.tiered().await;
    }
    table.freeze().await;
    table.check(&db.reconnect(&[PREFER_LAKE]).await, "").await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    if format == LakeFormat::Paimon {
        return table.check(&db, "").await;
    }
    // This fails once Fluss has mended its tiering, and the refusal can go.
    db.check("SELECT count(*) > count(DISTINCT id) FROM t$lake", &["true"]).await;
    db.refuses("SELECT * FROM t", "leaves the old versions of each row in Iceberg").await;
}

async fn edge_values_come_back_from_the_lake(format: LakeFormat) {
    let db = lake_db(format).await;
    let java = Peer::start(&db.bootstrap(), &[]);
    let mut edges = edges();
    for (name, values) in &mut edges {
        // Iceberg keeps microseconds.
        if format == LakeFormat::Iceberg && name.starts_with("TIMESTAMP") && name.ends_with("(9)") {
            let zone = if name.contains("LTZ") { "Z" } else { "" };
            *values = json!([format!("2024-02-29T01:02:03.123456{zone}")]);
        }
    }
    let names: Vec<_> = (0..=edges.len()).map(|i| format!("c{i}")).collect();
    let types = ["INT"].into_iter().chain(edges.iter().map(|(name, _)| *name));
    let columns: Vec<_> = names.iter().map(String::as_str).zip(types).collect();
    let row = |i: usize| -> Value {
        [json!(i)].into_iter().chain(edges.iter().map(|(_, values)| values[i].clone())).collect()
    };
    let rows: Vec<_> = (0..8).map(row).collect();
    let properties = json!({"table.datalake.enabled": "true", "table.datalake.freshness": "1s"});
    java.create_table(&db.table("log"), &columns, json!({"properties": properties}));
    java.create_table(
        &db.table("keyed"),
        &columns,
        json!({"primary_key": ["c0"], "properties": properties}),
    );
    java.append(&db.table("log"), &rows);
    java.upsert(&db.table("keyed"), &rows);

    let reader = db.reconnect(&[PREFER_LAKE, ("client.scanner.cache.memory-size", "0")]).await;
    for table in ["log", "keyed"] {
        freeze(&db, table).await;
        assert!(reader.explain(&format!("SELECT * FROM {table}")).await.contains("0:lake "));
        assert_eq!(
            read(&reader, &format!("SELECT * FROM {table}")).await,
            canonical(&rows),
            "{table}"
        );
        // No statistic may rule out the least or the greatest value, or NULL.
        for (name, _) in columns.iter().filter(|(_, data_type)| !data_type.contains('<')) {
            for test in [
                "IS NULL".to_owned(),
                format!("<= (SELECT min({name}) FROM {table}$log)"),
                format!(">= (SELECT max({name}) FROM {table}$log)"),
            ] {
                let sql = |from: &str| format!("SELECT c0 FROM {table}{from} WHERE {name} {test}");
                assert_eq!(
                    reader.rows(&sql("$lake")).await,
                    reader.rows(&sql("$log")).await,
                    "{}",
                    sql("")
                );
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn paimon_partitions_of_many_types_keep_their_names() {
    let db = lake_db(LakeFormat::Paimon).await;
    db.run(&format!(
        "CREATE TABLE t (id INT, a TINYINT, b BOOLEAN, c DATE, d TIMESTAMP(6), e TIMESTAMP_LTZ(3), f TIME(3),
           g CHAR(2), h BIGINT, PRIMARY KEY (id, a, b, c, d, e, f, g, h) NOT ENFORCED)
         PARTITIONED BY (a, b, c, d, e, f, g, h) WITH ({TIERED});
         INSERT INTO t SELECT value, -value, value = 1, DATE '2024-02-29', TIMESTAMP '1999-12-31 23:59:59.000001',
           '2024-01-01T00:00:00.5Z', TIME '01:02:03.004', 'eu', 7 FROM generate_series(1, 2)"
    ))
    .await;
    freeze(&db, "t").await;
    let rows = db.rows("SELECT * FROM t").await;
    let name = db.rows("SELECT partition FROM t$partitions").await.remove(0);
    let spec: Vec<_> =
        ["a", "b", "c", "d", "e", "f", "g", "h"].into_iter().zip(name.split('$')).collect();
    Peer::start(&db.bootstrap(), &[]).drop_partition(&db.table("t"), &spec);
    db.until("SELECT count(*) = 1 FROM t$partitions").await;
    assert_eq!(db.rows("SELECT * FROM t").await, rows);
    db.check("SELECT id FROM t WHERE a = -1 AND c = '2024-02-29'", &["1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn paimon_that_cannot_be_read_says_why() {
    let db = lake_db(LakeFormat::Paimon).await;
    db.run(&format!(
        "CREATE TABLE plain (id INT);
         CREATE TABLE t (id INT, p DOUBLE) PARTITIONED BY (p) WITH ({TIERED});
         INSERT INTO t VALUES (1, 1.5)"
    ))
    .await;
    db.refuses("SELECT * FROM plain$lake", "'table.datalake.enabled' is not 'true'").await;
    await_tiering(&db, "t").await;
    db.refuses("SELECT * FROM t$lake", "partition key 'p' is a FLOAT or a DOUBLE").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn paimon_files_from_before_an_added_column_have_null_there() {
    let db = lake_db(LakeFormat::Paimon).await;
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    let case = async |(t, key)| {
        db.run(&format!(
            "CREATE TABLE {t} (id INT {key}) WITH ({TIERED}); INSERT INTO {t} VALUES (1)"
        ))
        .await;
        await_tiering(&db, t).await;
        db.run(&format!("ALTER TABLE {t} ADD COLUMN note STRING")).await;
        reader.check(&format!("SELECT * FROM {t}"), &["1|NULL"]).await;
        db.run(&format!("INSERT INTO {t} VALUES (2, 'b')")).await;
        freeze(&db, t).await;
        db.run(&format!("INSERT INTO {t} VALUES (3, 'c')")).await;
        reader.check(&format!("SELECT * FROM {t}"), &["1|NULL", "2|b", "3|c"]).await;
        reader
            .check(&format!("SELECT id FROM {t} WHERE note IS NULL OR note = 'b'"), &["1", "2"])
            .await;
        reader
            .check(&format!("SELECT id, __offset FROM {t}$lake WHERE __offset = 1"), &["2|1"])
            .await;
    };
    join_all([("log", ""), ("keyed", "PRIMARY KEY NOT ENFORCED")].map(case)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn paimon_is_read_with_deletion_vectors_compaction_and_other_file_formats() {
    let db = lake_db(LakeFormat::Paimon).await;
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    let (vectors, compacted) = (
        ", 'paimon.deletion-vectors.enabled' = 'true'",
        ", 'table.datalake.auto-compaction' = 'true'",
    );
    let cases = [
        (Kind::Keyed, format!("{vectors}{compacted}"), "index-"),
        (
            Kind::Keyed,
            format!("{vectors}{compacted}, 'paimon.deletion-vectors.bitmap64' = 'true'"),
            "index-",
        ),
        // Nothing compacts this one, so Paimon's own readers see no row of it.
        (Kind::Keyed, vectors.to_owned(), ".parquet"),
        (
            Kind::Keyed,
            format!("{compacted}, 'paimon.num-sorted-run.compaction-trigger' = '2'"),
            ".parquet",
        ),
        (Kind::Keyed, format!("{vectors}{compacted}, 'paimon.file.format' = 'orc'"), ".orc"),
        (Kind::Keyed, ", 'paimon.file.format' = 'avro'".to_owned(), ".avro"),
        (Kind::Log, ", 'paimon.file.format' = 'orc'".to_owned(), ".orc"),
    ];
    let case = async |(i, (kind, options, file)): (usize, (Kind, String, &str))| {
        let mut table = Model::create(&db, &format!("t{i}"), kind, false, &options).await;
        for rows in [1500, 50, 50] {
            table.change(rows).await;
            table.tiered().await;
        }
        table.freeze().await;
        let files = files_below(&table.folder(LakeFormat::Paimon));
        assert!(files.iter().any(|path| path.to_string_lossy().contains(file)), "{options}");
        table.check(&reader, "$lake").await;
        table.change(50).await;
        table.check(&reader, "").await;
    };
    join_all(cases.into_iter().enumerate().map(case)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn iceberg_is_read_after_another_engine_has_deleted_rows_and_expired_snapshots() {
    let db = lake_db(LakeFormat::Iceberg).await;
    let mut table = Model::create(&db, "t", Kind::BucketedLog, true, "").await;
    table.append(300).await;
    table.freeze().await;
    let warehouse = lake_cluster(LakeFormat::Iceberg).warehouse_dir();
    let mut java = engine(&["delete", &warehouse.to_string_lossy(), &db.name, "t"]);
    let survivors: Vec<i64> = serde_json::from_str(&java.answer()).unwrap();
    assert!((100..290).contains(&survivors.len()), "{survivors:?}");

    // Fluss still has all rows, and the snapshot that it tiered is gone.
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    table.check(&reader, "").await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    reader.refuses("SELECT * FROM t", "has expired").await;
    table.rows.retain(|id, _| survivors.contains(id));
    table.check(&reader, "$lake").await;
    db.check("SELECT operation, summary['added-dvs'] FROM t$lake$snapshots", &["delete|9"]).await;
}
