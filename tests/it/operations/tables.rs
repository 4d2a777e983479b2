//! What the system tables say, against what was written and what is on disk.

use std::fs;

use chrono::{Days, Utc};
use datafusion_fluss::local::{LakeFormat, Server};

use crate::lake::{Kind, Model, lake_db};
use crate::support::{Db, cluster, cluster_builder, files_below, since};

/// The manual's query that follows `question`.
fn answer_to(question: &str) -> &'static str {
    let (_, rest) = include_str!("../../../docs/operations.md").split_once(question).unwrap();
    rest.split("```").nth(1).unwrap().strip_prefix("sql\n").unwrap()
}

#[tokio::test]
async fn manual_answers_its_questions_while_a_server_fails() {
    let cluster = cluster_builder().tablet_servers(2).start().unwrap();
    let db = Db::on(&cluster, &[]).await;
    let name = &db.name;
    let day = |ahead| Utc::now().date_naive() + Days::new(ahead);
    let (today, later) = (day(0), day(3).format("%Y%m%d"));
    db.run(&format!(
        "CREATE TABLE big (n BIGINT) WITH ('bucket.num' = '2', 'bucket.key' = 'n');
         INSERT INTO big SELECT * FROM range(100);
         CREATE TABLE days (d STRING) PARTITIONED BY (d) WITH (
           'table.auto-partition.enabled' = 'true', 'table.auto-partition.time-zone' = 'UTC',
           'table.auto-partition.num-precreate' = '0', 'table.auto-partition.num-retention' = '0');
         INSERT INTO days VALUES ('{0}'), ('{0}'), ('{later}')",
        today.format("%Y%m%d")
    ))
    .await;
    let expiring = db.rows(answer_to("What expires tonight?")).await;
    let expected = format!("{name}|days|{}|{}T00:00:00Z|2", today.format("%Y%m%d"), day(1));
    // At midnight it has expired for real.
    assert!(expiring == [expected] || day(0) != today, "{expiring:?}");
    db.run("DROP TABLE days; CREATE TABLE small (n INT); INSERT INTO small VALUES (1)").await;
    let sizes = [format!("{name}|big|100|100|NULL"), format!("{name}|small|1|1|NULL")];
    assert_eq!(db.rows(answer_to("Which table is largest?")).await, sizes);
    db.run("DROP TABLE small").await;
    db.check(answer_to("How far is the lake behind?"), &[]).await;
    let leading = db.rows(answer_to("How many buckets does each server lead?")).await;
    assert!(leading.len() == 2 && leading.iter().all(|row| row.ends_with("|1")), "{leading:?}");
    let stuck = answer_to("Is a bucket stuck?");
    db.check(stuck, &[]).await;

    let bucket = db.rows("SELECT bucket FROM big$buckets WHERE leader = 1").await.remove(0);
    let hasty = db.reconnect(&[("client.request-timeout", "3s")]).await;
    cluster.pause(Server::Tablet(1)).unwrap();
    let troubled = "SELECT bucket, latest_offset FROM sys.buckets WHERE problem IS NOT NULL";
    let rows = hasty.rows(troubled).await;
    assert!(rows.contains(&format!("{bucket}|NULL")), "{rows:?}");

    cluster.kill(Server::Tablet(1)).unwrap();
    db.check("SELECT server_id FROM sys.servers WHERE problem IS NULL", &["0", "NULL"]).await;
    db.until("SELECT count(*) = 2 FROM sys.servers").await;
    let expected = format!("{name}|big|NULL|{bucket}|NULL|[1]|NULL|the bucket has no live leader");
    db.check(stuck, &[&expected]).await;
    db.check("SELECT buckets, row_count, latest_write FROM sys.tables", &["2|NULL|NULL"]).await;
}

#[tokio::test]
async fn size_of_a_snapshot_is_that_of_its_files() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (k BIGINT PRIMARY KEY NOT ENFORCED, v STRING) WITH ('bucket.num' = '1');
         INSERT INTO t SELECT value, md5(CAST(value AS STRING)) FROM range(500)",
    )
    .await;
    db.await_snapshots("t").await;
    let from = |table: &str| format!("FROM sys.{table} WHERE database_name = '{}'", db.name);
    let dir = cluster().remote_data_dir().join("kv").join(&db.name);
    // The snapshot's own list of its files has their sizes too.
    let mut lists = files_below(&dir);
    lists.retain(|file| file.ends_with("_METADATA"));
    let list = lists.iter().max_by_key(|file| file.metadata().unwrap().modified().unwrap());
    let list = fs::read_to_string(list.unwrap()).unwrap();
    let size = |rest: &str| rest.split([',', '}']).next().unwrap().parse::<u64>().unwrap();
    let bytes: u64 = list.split("\"size\":").skip(1).map(size).sum();
    assert!(bytes > 500 * 16, "{list}");

    let snapshots = format!("SELECT log_offset, snapshot_bytes, problem {}", from("snapshots"));
    db.check(&snapshots, &[&format!("500|{bytes}|NULL")]).await;
    let tables = format!("SELECT row_count, snapshot_bytes {}", from("tables"));
    let rows = if since(0, 9) { "500" } else { "NULL" };
    db.check(&tables, &[&format!("{rows}|{bytes}")]).await;

    files_below(&dir).iter().filter(|file| !file.ends_with("_METADATA")).for_each(|file| {
        fs::remove_file(file).unwrap();
    });
    let row = db.rows(&snapshots).await.remove(0);
    assert!(row.starts_with("500|NULL|") && row.contains("remote.data.dir"), "{row}");
    db.check(&tables, &[&format!("{rows}|NULL")]).await;
    db.run("DROP TABLE t").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lag_of_a_lake_is_what_was_written_after_its_snapshot() {
    let db = lake_db(LakeFormat::Paimon).await;
    let mut table = Model::create(&db, "t", Kind::BucketedLog, false, "").await;
    table.append(30).await;
    table.freeze().await;
    let lag = format!("sys.lake_lag WHERE database_name = '{}' AND table_name = 't'", db.name);
    let totals =
        format!("SELECT sum(lake_offset), sum(pending_records), count(pending_since) FROM {lag}");
    db.check(&totals, &["30|0|0"]).await;

    table.append(20).await;
    table.append(20).await;
    db.check(&totals, &["30|40|3"]).await;
    let oldest = "SELECT min(_commit_timestamp) FROM t$changelog WHERE id >= 30";
    assert_eq!(
        db.rows(&format!("SELECT min(pending_since) FROM {lag}")).await,
        db.rows(oldest).await
    );
}
