//! A lake that cannot be read gives the whole table from Fluss, or an error that names the cause.

use std::fs;

use datafusion_fluss::FlussTable;
use datafusion_fluss::local::LakeFormat;
use futures::TryStreamExt;

use super::in_both_formats;
use super::model::{EXPIRING, Kind, Model, PREFER_LAKE, lake_db};
use crate::support::{files_below, within};

in_both_formats!(lake_that_is_out_of_reach_or_damaged_never_gives_part_of_a_table);

async fn lake_that_is_out_of_reach_or_damaged_never_gives_part_of_a_table(format: LakeFormat) {
    let db = lake_db(format).await;
    let mut old = Model::create(&db, "old", Kind::Log, false, EXPIRING).await;
    let mut young = Model::create(&db, "young", Kind::Keyed, false, "").await;
    young.change(100).await;
    old.expire().await;
    tokio::join!(old.freeze(), young.freeze());

    let kind =
        if format == LakeFormat::Paimon { "client.lake.metastore" } else { "client.lake.type" };
    let store = [
        ("client.lake.warehouse", "s3://bucket/warehouse"),
        ("client.lake.s3.endpoint", "http://127.0.0.1:1"),
        ("client.lake.s3.access-key", "key"),
        ("client.lake.s3.secret-key", "secret"),
    ];
    for (options, cause) in [
        (&[("client.lake.warehouse", "/not/mounted")][..], "there is no table at /not/mounted/"),
        (&[("client.lake.warehouse", "ftp://127.0.0.1/x")], "files on 'ftp' cannot be read"),
        (&[(kind, "hive")], "its catalog is of the kind 'hive'"),
        (&store, "127.0.0.1:1"),
    ] {
        let reader = db.reconnect(&[options, &[PREFER_LAKE]].concat()).await;
        for sql in ["SELECT * FROM old", "SELECT count(*) FROM old"] {
            let message = reader.error(sql).await;
            assert!(
                message.contains("live only in the lake") && message.contains(cause),
                "{message}"
            );
        }
        reader.refuses("SELECT * FROM young$lake", cause).await;
        reader.check("SELECT count(*) > 0 FROM old$log", &["true"]).await;
        young.check(&reader, "").await;
    }

    let mut files = files_below(&old.folder(format));
    files.retain(|file| !file.file_name().unwrap().to_string_lossy().starts_with('.'));
    let data = files.iter().find(|file| file.extension().is_some_and(|e| e == "parquet")).unwrap();
    let is_manifest = |name: &str| {
        name.ends_with("-m0.avro") || name.starts_with("manifest-") && !name.contains("list")
    };
    let manifest = files
        .iter()
        .find(|file| is_manifest(&file.file_name().unwrap().to_string_lossy()))
        .unwrap();
    for file in [data, manifest] {
        let (name, bytes) = (file.file_name().unwrap().to_string_lossy(), fs::read(file).unwrap());
        for damaged in [None, Some(&bytes[..bytes.len() / 2]), Some(&vec![0; bytes.len()][..])] {
            damaged.map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
            let message = db.reconnect(&[]).await.error("SELECT sum(v) FROM old").await;
            assert!(
                message.contains(&*name) || (file == manifest && damaged.is_some()),
                "{message}"
            );
        }
        fs::write(file, bytes).unwrap();
    }
    old.check(&db, "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn snapshot_that_expires_during_a_read_is_named() {
    let db = lake_db(LakeFormat::Paimon).await;
    let brief = ", 'table.datalake.auto-compaction' = 'true', 'table.datalake.auto-expire-snapshot' = 'true',
        'paimon.full-compaction.delta-commits' = '1', 'paimon.num-sorted-run.compaction-trigger' = '2',
        'paimon.snapshot.num-retained.min' = '1', 'paimon.snapshot.num-retained.max' = '1'";
    let mut table = Model::create(&db, "t", Kind::Keyed, false, brief).await;
    table.append(100).await;
    table.tiered().await;
    let mut files = files_below(&table.folder(LakeFormat::Paimon));
    files.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with("data-"));
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    let source = FlussTable::current(&reader.connection, &db.table("t")).await.unwrap();
    let planned = source.changes(None).await.unwrap();
    let saved = planned.checkpoint();

    within("the expiry", async {
        while files.iter().any(|file| file.exists()) {
            table.change(100).await;
            table.tiered().await;
        }
    })
    .await;
    table.freeze().await;
    let message = planned.try_collect::<Vec<_>>().await.unwrap_err().to_string();
    assert!(message.contains("no such file") && message.contains("has expired"), "{message}");
    let source = FlussTable::current(&db.connection, &db.table("t")).await.unwrap();
    let resumed = source.changes(Some(&saved)).await.unwrap().try_next().await;
    assert!(resumed.unwrap_err().to_string().contains("has expired. A new query"));
    table.check(&reader, "").await;
}
