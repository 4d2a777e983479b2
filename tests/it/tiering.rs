//! Rows that live in files: tiered segments and snapshots, whole, missing, damaged and expired.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_fluss::FlussSession;

use crate::proxied::{Proxied, api};
use crate::support::{
    Db, LOG_FORMATS, cluster, connect, eventually, files_below, since, supported, within,
};

const KEY: &str = "PRIMARY KEY NOT ENFORCED";
const TOTALS: &str = "SELECT count(id), sum(id), sum(length(pad)) FROM t";
const ALL: &str = "1200|720600|153600";

/// A table `t` of 1,200 rows in six batches, each of which fills most of a segment.
async fn segmented(key: &str, properties: &[(&str, &str)]) -> Db {
    fill(Db::new().await, key, properties).await
}

async fn fill(db: Db, key: &str, properties: &[(&str, &str)]) -> Db {
    let mut all = vec![("table.log.tiered.local-segments", "1")];
    all.extend(properties);
    let all: Vec<_> = all.iter().map(|(key, value)| format!("'{key}' = '{value}'")).collect();
    db.run(&format!("CREATE TABLE t (id BIGINT {key}, pad STRING) WITH ({})", all.join(", ")))
        .await;
    for first in (1..1200).step_by(200) {
        db.run(&format!(
            "INSERT INTO t SELECT value, encode(sha512(CAST(value AS VARCHAR)), 'hex')
             FROM generate_series({first}, {})",
            first + 199
        ))
        .await;
    }
    db
}

/// The database's folder of `log` segments or of `kv` snapshots.
fn remote(db: &Db, kind: &str) -> PathBuf {
    cluster().remote_data_dir().join(kind).join(&db.name)
}

/// Waits until the tablet server has given up its own copy of the first segment.
async fn await_tiering(db: &Db) -> PathBuf {
    let first = |dir: PathBuf| {
        files_below(&dir).into_iter().find(|file| file.ends_with(format!("{:020}.log", 0)))
    };
    eventually("tiering", || {
        let mut homes = fs::read_dir(cluster().dir()).unwrap().flatten();
        homes.all(|home| first(home.path().join("data").join(&db.name)).is_none())
    })
    .await;
    first(remote(db, "log")).unwrap()
}

/// Waits until all but the last batch have expired.
async fn await_expiry(db: &Db) {
    db.until("SELECT earliest_offset = 1000 FROM t$buckets").await;
}

/// Waits for the last snapshot of `t`, and then takes all its files out of reach.
async fn hide_snapshots(db: &Db) {
    db.await_snapshots("t").await;
    let dir = remote(db, "kv");
    fs::rename(&dir, dir.with_extension("hidden")).unwrap();
}

/// Ways to damage a file: a flipped byte, a lost half, and nothing left.
const DAMAGE: [fn(&mut Vec<u8>); 3] = [
    |bytes| {
        let at = bytes.len() / 4;
        bytes[at] ^= 0xff;
    },
    |bytes| bytes.truncate(bytes.len() / 2),
    Vec::clear,
];
const PLAIN: (&str, &str) = ("table.log.arrow.compression.type", "NONE");
const BRIEF: (&str, &str) = ("table.log.ttl", "5s");

#[tokio::test]
async fn tiered_segments_are_read_in_every_format() {
    let mut databases = Vec::new();
    for format in supported(LOG_FORMATS) {
        databases.push(segmented("", &[format]).await);
    }
    for db in databases {
        await_tiering(&db).await;
        if db.run_since(0, 9, "ALTER TABLE t ADD extra INT").await {
            db.run("INSERT INTO t VALUES (NULL, NULL, 7)").await;
            db.reconnect(&[])
                .await
                .check("SELECT count(extra), count(*) FROM t", &["1|1201"])
                .await;
        }
        let range = format!("fluss_scan('{}.t', start => '0:250', stop => '0:1100')", db.name);
        db.check(&format!("SELECT min(id), max(id), count(pad) FROM {range}"), &["251|1100|850"])
            .await;
        db.check(TOTALS, &[ALL]).await;
        assert_eq!(db.rows("SELECT * FROM t LIMIT 3").await.len(), 3);
    }
}

#[tokio::test]
async fn damaged_segment_is_an_error_that_names_it() {
    let db = segmented("", &[PLAIN]).await;
    let file = await_tiering(&db).await;
    let whole = fs::read(&file).unwrap();
    for damage in DAMAGE {
        let mut bytes = whole.clone();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        db.reconnect(&[]).await.refuses(TOTALS, file.file_name().unwrap().to_str().unwrap()).await;
    }
    fs::write(&file, whole).unwrap();
    db.check(TOTALS, &[ALL]).await;
}

#[tokio::test]
async fn gap_between_segments_is_an_error_unless_skipping_is_asked_for() {
    let fluss = Proxied::shared().await;
    let db = fill(fluss.db(&[]).await, "", &[PLAIN]).await;
    // In Protobuf, the segment from 200 to 400 becomes one from 200 to 200.
    fluss.rewrite(|answer| {
        let whole = answer.body.windows(6).position(|field| field == b"\x10\xc8\x01\x18\x90\x03");
        if let Some(at) = whole.filter(|_| answer.key == api::FETCH) {
            answer.body[at + 4..at + 6].copy_from_slice(b"\xc8\x01");
        }
    });
    let sql =
        format!("SELECT min(id), count(pad) FROM fluss_scan('{}.t', start => '0:200')", db.name);
    within("tiering", async {
        while db.try_batches(&sql).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    })
    .await;
    db.refuses(&sql, "has lost the offsets from 200 up to 400").await;
    let lenient = db.reconnect(&[("auto.offset.reset", "earliest")]).await;
    assert_eq!(lenient.measure(&sql, "skipped").await, (vec!["401|800".to_owned()], 200));
}

#[tokio::test]
async fn expired_offset_is_an_error_unless_skipping_is_asked_for() {
    let db = segmented("", &[PLAIN, BRIEF]).await;
    db.check("SELECT count(pad) > 0 FROM t", &["true"]).await;
    await_expiry(&db).await;
    db.check("SELECT min(id), count(pad) FROM t", &["1001|200"]).await;
    db.check("SELECT count(*) FROM t", &["200"]).await;
    let from = format!("FROM fluss_scan('{}.t', start => '0:10')", db.name);
    db.refuses(&format!("SELECT id {from}"), "offset 10 has expired").await;
    // The cache still holds this column.
    db.refuses(&format!("SELECT pad {from}"), "offset 10 has expired").await;
    db.refuses(&format!("SELECT count(*) {from}"), "offset 10 has expired").await;
    let lenient = db.reconnect(&[("auto.offset.reset", "earliest")]).await;
    let (rows, skipped) = lenient.measure(&format!("SELECT id {from}"), "skipped").await;
    assert_eq!((rows.len(), skipped), (200, 990));
    lenient
        .refuses(&format!("SELECT id {}", from.replace("0:10", "0:5000")), "beyond the end")
        .await;
}

#[tokio::test]
async fn table_with_an_expired_log_depends_on_its_snapshot() {
    let db = segmented(KEY, &[PLAIN, BRIEF]).await;
    await_expiry(&db).await;
    db.await_snapshots("t").await;
    db.check(TOTALS, &[ALL]).await;

    // An SST file ends in this magic number, and the server stores it under a random name.
    let magic = 0x88e2_41b7_85f4_cff7_u64.to_le_bytes();
    let files = files_below(&remote(&db, "kv")).into_iter();
    let files = files.filter_map(|file| Some((fs::read(&file).ok()?, file)));
    let files: Vec<_> = files.filter(|(bytes, _)| bytes.ends_with(&magic)).collect();
    assert!(!files.is_empty());
    for damage in DAMAGE {
        for (whole, file) in &files {
            let mut bytes = whole.clone();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        let message = db.reconnect(&[]).await.error(TOTALS).await;
        let mut names = files.iter().map(|(_, file)| file.file_name().unwrap().to_str().unwrap());
        assert!(names.any(|name| message.contains(name)), "{message}");
    }

    hide_snapshots(&db).await;
    let db = db.reconnect(&[]).await;
    if since(1, 0) {
        // The leader reads the rows out instead.
        db.check(TOTALS, &[ALL]).await;
    } else {
        db.refuses(TOTALS, "starts at offset 1000").await;
    }
}

#[tokio::test]
async fn whole_log_stands_in_for_a_snapshot_out_of_reach() {
    let db = segmented(KEY, &[]).await;
    db.run("INSERT INTO t VALUES (0, 'gone'); DELETE FROM t WHERE id = 0").await;
    hide_snapshots(&db).await;
    db.reconnect(&[]).await.check(TOTALS, &[ALL]).await;
}

#[tokio::test]
async fn log_far_larger_than_the_memory_pool_is_merged() {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE t (id BIGINT {KEY}, pad STRING)")).await;
    let writer = db.reconnect(&[("client.writer.batch-size", "256kb")]).await;
    writer
        .run(
            "INSERT INTO t SELECT value, repeat('x', 8000) FROM generate_series(1, 8000);
             INSERT INTO t SELECT value, 'y' FROM generate_series(1, 200)",
        )
        .await;
    // Without the snapshot, all 64 MB are the log's tail.
    hide_snapshots(&db).await;
    let session = FlussSession::builder(connect(&db.bootstrap(), &[]))
        .config(SessionConfig::new().with_target_partitions(1).with_batch_size(128))
        .runtime(RuntimeEnvBuilder::new().with_memory_limit(16 << 20, 1.0).build_arc().unwrap());
    let small = db.through(session.build().unwrap()).await;
    small.check(TOTALS, &["8000|32004000|62400200"]).await;
}
