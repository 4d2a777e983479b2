//! What a scan of a primary-key table asks of the server: a lease, or else its own scan.

use std::fs;

use datafusion_fluss::Output;

use crate::proxied::{NO_CACHE, Proxied, api};
use crate::support::{Db, eventually, files_below, lines, sorted, take, within};

const ROWS: usize = 5000;

/// A table `t` whose rows are all in a snapshot, and fill several pages of a server's scan.
async fn snapshotted(fluss: &Proxied) -> Db {
    let db = fluss.db(&[NO_CACHE]).await;
    db.run(&format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, pad STRING) WITH ('bucket.num' = '1');
         INSERT INTO t SELECT value, repeat('x', 1000) FROM generate_series(1, {ROWS});
         SET datafusion.execution.batch_size = 10"
    ))
    .await;
    db.await_snapshots("t").await;
    db
}

/// A scan that is left in the middle of its snapshot, and the rows that it gave.
async fn begin_scan(db: &Db) -> (Output, Vec<String>) {
    let mut scan = db.start("SELECT id FROM t").await;
    let rows = take(&mut scan, 1).await;
    (scan, rows)
}

async fn newer_snapshot(db: &Db) {
    db.run("INSERT INTO t VALUES (0, 'newer')").await;
    db.await_snapshots("t").await;
}

#[tokio::test]
async fn scan_holds_a_lease_until_it_ends_or_is_dropped() {
    let fluss = Proxied::shared().await;
    let leases = usize::from(fluss.offers(api::ACQUIRE_LEASE).await);
    let db = snapshotted(&fluss).await;
    let mut snapshots = files_below(&fluss.cluster.remote_data_dir().join("kv").join(&db.name));
    snapshots.retain(|file| file.ends_with("_METADATA"));
    let is_kept = || snapshots.iter().any(|file| file.exists());
    assert!(is_kept());
    eventually("no lease before the scan", || fluss.leases() == 0).await;

    let (scan, mut rows) = begin_scan(&db).await;
    eventually("the lease", || fluss.leases() == leases).await;
    // A server keeps two snapshots of its own accord.
    for _ in 0..4 {
        newer_snapshot(&db).await;
    }
    assert_eq!(fluss.leases(), leases);
    assert!(is_kept() || leases == 0, "the leased snapshot was deleted");
    let plan = scan.plan();
    rows.extend(lines(&within("the scan", scan.collect_batches()).await.unwrap()));
    assert!(sorted(rows) == sorted(1..=ROWS), "the rows are not those of the scan's start");
    // The plan is still alive: it is the end of the rows that gives the lease back.
    eventually("the lease's return at the end", || fluss.leases() == 0).await;
    drop(plan);
    within("the snapshot's deletion", async {
        while is_kept() {
            newer_snapshot(&db).await;
        }
    })
    .await;

    let (scan, _) = begin_scan(&db).await;
    eventually("the second lease", || fluss.leases() == leases).await;
    drop(scan);
    eventually("the lease's return on a drop", || fluss.leases() == 0).await;
    assert_eq!(fluss.requests(Some(api::ACQUIRE_LEASE)) > 0, leases > 0);
}

#[tokio::test]
async fn lease_is_dropped_by_its_id() {
    let fluss = Proxied::shared().await;
    let db = snapshotted(&fluss).await;
    if db.run_since(0, 9, "CALL sys.drop_kv_snapshot_lease('unknown')").await {
        eventually("no lease before the scan", || fluss.leases() == 0).await;
        let _scan = begin_scan(&db).await;
        eventually("the lease", || fluss.leases() == 1).await;
        let files = files_below(&fluss.cluster.remote_data_dir().join("lease"));
        let mut folders = files.iter().flat_map(|file| file.iter().filter_map(|it| it.to_str()));
        let id = folders.find(|name| name.starts_with("datafusion-fluss-")).unwrap();
        db.check(&format!("CALL sys.drop_kv_snapshot_lease(leaseId => '{id}')"), &["success"])
            .await;
        assert_eq!(fluss.leases(), 0);
    }
}

#[tokio::test]
async fn server_scans_a_table_only_if_it_can_and_the_snapshot_is_out_of_reach() {
    let fluss = Proxied::shared().await;
    let offered = fluss.offers(api::SCAN_KV).await;
    let db = snapshotted(&fluss).await;
    db.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (2, 'y')").await;
    db.await_snapshots("t").await;
    let sql = "SELECT id, length(pad) FROM t";
    let expected = sorted((2..=ROWS).map(|id| format!("{id}|{}", if id == 2 { 1 } else { 1000 })));
    let counts = || [api::SCAN_KV, api::FETCH].map(|key| fluss.requests(Some(key)));

    let before = counts();
    assert!(db.reconnect(&[]).await.rows(sql).await == expected, "wrong rows from the files");
    assert_eq!(counts()[0], before[0]);

    let files = fluss.cluster.remote_data_dir().join("kv").join(&db.name);
    fs::rename(&files, files.with_extension("hidden")).unwrap();
    let before = counts();
    assert!(db.reconnect(&[]).await.rows(sql).await == expected, "wrong rows without the files");
    let (pages, fetches) = (counts()[0] - before[0], counts()[1] - before[1]);
    if offered {
        assert!(pages > 1, "{pages} pages of the server's scan");
    } else {
        assert!(pages == 0 && fetches > 0, "{pages} pages, and {fetches} fetches of the log");
    }
}
