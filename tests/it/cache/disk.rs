//! The cache on disk serves other processes, and no fault of it changes an answer.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::images::keyed;
use crate::support::peer::Peer;
use crate::support::{Db, cluster_builder, files_below, fluss_sql, since, within};

const BOTH: &str = "SELECT sum(v), count(s) FROM t UNION ALL SELECT sum(v), count(s) FROM log";

pub(super) fn on(dir: &TempDir) -> (&'static str, &str) {
    ("client.scanner.cache.dir", dir.path().to_str().unwrap())
}

async fn both_kinds(db: &Db) {
    keyed(db).await;
    db.run("CREATE TABLE log WITH ('bucket.num' = '2') AS SELECT * FROM t").await;
}

/// Checks the rows of a connection that has nothing in memory, and gives the bytes that it fetched.
async fn fetched(db: &Db, options: &[(&str, &str)], expected: [&str; 2]) -> usize {
    let (rows, bytes) = db.reconnect(options).await.measure(BOTH, "bytes_fetched").await;
    assert_eq!(rows, expected);
    bytes
}

const UNCHANGED: [&str; 2] = ["20000|20000"; 2];

#[tokio::test]
async fn new_process_fetches_only_what_is_new() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    both_kinds(&db).await;
    let whole = fetched(&db, &[], UNCHANGED).await;
    let (key, path) = on(&dir);
    let mut shell = fluss_sql();
    shell.args(["--bootstrap-servers", &db.bootstrap(), "--conf", &format!("{key}={path}")]);
    shell.args(["-c", &format!("USE {}", db.name), "-c", BOTH]);
    assert!(shell.output().unwrap().status.success());
    assert_eq!(fetched(&db, &[on(&dir)], UNCHANGED).await, 0);

    db.run("UPDATE t SET v = 2 WHERE id = 5; INSERT INTO log VALUES (0, 7, NULL)").await;
    let bytes = fetched(&db, &[on(&dir)], ["20001|20000", "20007|20000"]).await;
    assert!(bytes > 0 && bytes < whole / 50, "{bytes} of {whole}");

    // So many changes are stored in turn.
    db.run("UPDATE t SET v = 2 WHERE id <= 5000; INSERT INTO log SELECT id, 0, NULL FROM t").await;
    let changed = ["20007|20000", "25000|20000"];
    assert!(fetched(&db, &[on(&dir)], changed).await > 0);
    assert_eq!(fetched(&db, &[on(&dir)], changed).await, 0);

    db.run("DROP TABLE t; DROP TABLE log; CREATE TABLE log AS SELECT 1 AS id, 5 AS v, 's' AS s")
        .await;
    db.run("CREATE TABLE t (id BIGINT PRIMARY KEY NOT ENFORCED, v BIGINT, s STRING)").await;
    fetched(&db, &[on(&dir)], ["5|1", "NULL|0"]).await;
}

#[tokio::test]
async fn damage_costs_one_fetch() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    both_kinds(&db).await;
    let options = [on(&dir), ("client.scanner.cache.memory-size", "0")];
    let session = db.reconnect(&options).await;
    session.run(BOTH).await;
    let flip = |mut bytes: Vec<u8>| {
        bytes.iter_mut().step_by(500).for_each(|byte| *byte ^= 1);
        Some(bytes)
    };
    let damages = [flip, |bytes: Vec<u8>| Some(bytes[..bytes.len() / 2].to_vec()), |_| None];
    for (damage, kind) in damages.iter().flat_map(|damage| [(damage, "pack"), (damage, "index")]) {
        for file in files_below(dir.path()).iter().filter(|f| f.extension().unwrap() == kind) {
            match damage(fs::read(file).unwrap()) {
                Some(bytes) => fs::write(file, bytes).unwrap(),
                None => fs::remove_file(file).unwrap(),
            }
        }
        assert!(fetched(&db, &options, UNCHANGED).await > 0, "{kind}");
        assert_eq!(fetched(&db, &options, UNCHANGED).await, 0, "{kind}");
    }
    fs::remove_dir_all(dir.path()).unwrap();
    session.check(BOTH, &UNCHANGED).await;
    assert_eq!(session.measure(BOTH, "bytes_fetched").await.1, 0);

    fs::remove_dir_all(dir.path()).unwrap();
    fs::write(dir.path(), "a file is in the way").unwrap();
    fetched(&db, &options, UNCHANGED).await;
    fs::remove_file(dir.path()).unwrap();
}

#[tokio::test]
async fn files_stay_within_their_size() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    both_kinds(&db).await;
    for _ in 0..3 {
        fetched(&db, &[on(&dir), ("client.scanner.cache.disk-size", "700kb")], UNCHANGED).await;
        let sizes = files_below(dir.path()).into_iter().map(|file| file.metadata().unwrap().len());
        assert!(sizes.sum::<u64>() <= 700 << 10);
    }
}

#[tokio::test]
async fn cached_rows_are_refused_once_the_cluster_refuses_them() {
    let package = if since(0, 8) { "org.apache.fluss" } else { "com.alibaba.fluss" };
    let module = format!("{package}.security.auth.sasl.plain.PlainLoginModule");
    let cluster = cluster_builder()
        .config("security.protocol.map", "FLUSS:SASL")
        .config("security.sasl.enabled.mechanisms", "PLAIN")
        .config(
            "security.sasl.plain.jaas.config",
            format!(r#"{module} required user_admin="p" user_ann="p";"#),
        )
        .config("authorizer.enabled", "true")
        .config("super.users", "User:admin")
        .start()
        .unwrap();
    let login = |user| {
        vec![
            ("client.security.protocol", "SASL"),
            ("client.security.sasl.mechanism", "PLAIN"),
            ("client.security.sasl.username", user),
            ("client.security.sasl.password", "p"),
        ]
    };
    let db = Db::on(&cluster, &login("admin")).await;
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED); INSERT INTO t VALUES (1), (2);
         CREATE TABLE log AS SELECT * FROM t",
    )
    .await;
    let peer = Peer::start(&db.bootstrap(), &login("admin"));
    let acl = |op, operation| {
        peer.call(json!({"op": op, "database": db.name, "user": "ann", "operation": operation}))
    };
    acl("grant", "DESCRIBE");
    acl("grant", "READ");
    let dir = tempfile::tempdir().unwrap();
    let options = [login("ann"), vec![on(&dir)]].concat();
    let may_read = async |reader: &Db, sql: &str, wanted: bool| {
        // Each server hears of a change of rights on its own.
        while reader.try_batches(sql).await.is_ok() != wanted {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let (ann, probe) = (db.reconnect(&options).await, db.reconnect(&login("ann")).await);
    let uncached = "SELECT max(_log_offset) FROM t$changelog";
    within("the grant", may_read(&probe, uncached, true)).await;
    let queries = ["SELECT sum(id) FROM t", "SELECT sum(id) FROM log"];
    for sql in queries {
        ann.check(sql, &["3"]).await;
        assert_eq!(ann.measure(sql, "rows_from_cache").await.1, 2);
    }
    acl("revoke", "READ");
    within("the revocation", may_read(&probe, uncached, false)).await;
    for reader in [db.reconnect(&options).await, ann] {
        for sql in queries {
            reader.refuses(sql, "READ").await;
        }
    }
}
