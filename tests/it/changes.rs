//! Changes that are large, that meet other clients' rows, or whose table changes under them.

use std::fs;
use std::process::{Child, Stdio};

use fluss_rs::config::Config;
use fluss_rs::metadata::TablePath;
use fluss_rs::row::GenericRow;
use serde_json::json;
use tempfile::TempDir;

use crate::support::{Db, fluss_sql, since, within};

const KEYED: &str = "(k INT, v STRING, PRIMARY KEY (k) NOT ENFORCED)";

#[tokio::test(flavor = "multi_thread")]
async fn bucket_takes_more_changes_than_fit_one_batch_of_its_log() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (k INT, v INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '1')")
        .await;
    db.check("INSERT INTO t SELECT value, 0 FROM generate_series(1, 140000)", &["140000"]).await;
    db.check("UPDATE t SET v = 1 WHERE k <= 70000", &["70000"]).await;
    db.check("SELECT count(*), sum(v) FROM t", &["140000|70000"]).await;
    db.check("TRUNCATE TABLE t", &["140000"]).await;
    db.check("SELECT count(*) FROM t", &["0"]).await;
}

/// The most records of a table's log that have one commit time, as those of one batch do.
async fn fullest_batch(db: &Db, table: &str) -> usize {
    let sql = format!(
        "SELECT max(n) FROM (SELECT count(*) AS n FROM {table}$changelog GROUP BY _commit_timestamp)"
    );
    db.rows(&sql).await[0].parse().unwrap()
}

#[tokio::test]
async fn wide_old_rows_make_small_batches() {
    let db = Db::new().await.reconnect(&[("client.writer.batch-changelog-size", "64kb")]).await;
    let narrow = "INSERT INTO t SELECT value, 'x' FROM generate_series(1, 200)";
    for change in ["TRUNCATE TABLE t", "UPDATE t SET v = 'x'", narrow] {
        db.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {KEYED} WITH ('bucket.num' = '1');
             INSERT INTO t SELECT value, repeat('w', 20000) FROM generate_series(1, 200)"
        ))
        .await;
        db.check(change, &["200"]).await;
        // Three rows fit a batch. Several batches can share a millisecond, but not dozens.
        assert!(fullest_batch(&db, "t").await < 100, "{change}");
        db.check("SELECT count(*) FROM t WHERE v <> 'x'", &["0"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_are_found_and_changed_in_the_bucket_where_fluss_rs_put_them() {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE t {KEYED} WITH ('bucket.num' = '4')")).await;
    within("the other client's rows", async {
        let config = Config { bootstrap_servers: db.bootstrap(), ..Config::default() };
        let client = fluss_rs::client::FlussConnection::new(config).await.unwrap();
        // A statement waits for the new table's leaders, which the other client would not.
        db.check("SELECT k FROM t", &[]).await;
        let table = client.get_table(&TablePath::new(db.name.as_str(), "t")).await.unwrap();
        let writer = table.new_upsert().unwrap().create_writer().unwrap();
        for k in 0..1000_i32 {
            let mut row = GenericRow::new(2);
            row.set_field(0, k);
            row.set_field(1, "old");
            drop(writer.upsert(&row).unwrap());
        }
        writer.flush().await.unwrap();
    })
    .await;
    let keys = Vec::from_iter((120..160).map(|k| k.to_string())).join(", ");
    let log = format!("fluss_scan('{}')", db.table("t"));
    db.check("SELECT v FROM t WHERE k = 128", &["old"]).await;
    db.check(&format!("SELECT count(v) FROM t WHERE k IN ({keys})"), &["40"]).await;
    db.check(&format!("SELECT v FROM {log} WHERE k = 128"), &["old"]).await;
    db.check("SELECT v FROM (VALUES (128)) s(k) JOIN t USING (k)", &["old"]).await;
    let insert = "INSERT INTO t SELECT value, 'x' FROM generate_series(0, 999) ON CONFLICT";
    db.check(&format!("{insert} DO NOTHING"), &["0"]).await;
    db.check(&format!("{insert} DO UPDATE SET v = excluded.v"), &["1000"]).await;
    db.check("UPDATE t SET v = 'new'", &["1000"]).await;
    db.check("SELECT v, count(*) FROM t GROUP BY v", &["new|1000"]).await;

    // Java's client puts this key in another bucket, so the table gets two rows for it.
    db.peer().upsert(&db.table("t"), json!([[128, "java"]]));
    db.check("UPDATE t AS a SET v = a.v || '!' WHERE k = 128", &["2"]).await;
    db.check("UPDATE t SET v = v FROM (VALUES (128)) s(id) WHERE k = id", &["2"]).await;
    db.check("DELETE FROM t WHERE v = 'new!'", &["1"]).await;
    db.check("SELECT v FROM t WHERE k = 128", &["java!"]).await;
    db.check(&format!("DELETE FROM t WHERE k IN ({keys})"), &["40"]).await;
    db.check("TRUNCATE TABLE t", &["960"]).await;
    db.check("SELECT k FROM t", &[]).await;
}

#[tokio::test]
async fn key_with_hidden_digits_is_found_and_its_change_refused() {
    let db = Db::new().await;
    let table = db.table("t");
    let options = json!({"primary_key": ["k"], "buckets": 4});
    db.peer().create_table(&table, &[("k", "TIME(0)"), ("v", "INT")], options);
    db.peer().upsert(&table, json!([["01:02:03.5", 1], ["04:05:06", 2]]));
    db.await_snapshots("t").await;
    db.check("SELECT v FROM t WHERE k = '01:02:03'", &["1"]).await;
    db.check("DELETE FROM t WHERE v = 2", &["1"]).await;
    for sql in ["UPDATE t SET v = 3", "TRUNCATE TABLE t"] {
        db.refuses(sql, "more precision than its type").await;
    }
    db.check("SELECT v FROM t", &["1"]).await;
}

#[tokio::test]
async fn changelog_written_as_rows_is_warned_of() {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE t {KEYED}; CREATE TABLE other {KEYED}")).await;
    for (query, warns) in [
        ("SELECT k, v FROM t$log", true),
        ("SELECT k, v FROM (SELECT * FROM t$changelog) WHERE k > 0", true),
        ("SELECT k, v FROM t$log WHERE __row_kind = '+I'", false),
        ("SELECT k, v FROM t", false),
    ] {
        let sql = format!("USE {}; INSERT INTO other {query}", db.name);
        let output = fluss_sql()
            .args(["--bootstrap-servers", &db.bootstrap(), "-c", &sql])
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{errors}");
        assert_eq!(errors.contains("-D and -U rows"), warns, "{query}: {errors}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn inserts_go_on_while_columns_are_added() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (k INT, v INT, PRIMARY KEY (k) NOT ENFORCED)").await;
    let other = db.reconnect(&[]).await;
    let alter = async {
        for column in (0..10).filter(|_| since(0, 9)).collect::<Vec<_>>() {
            other.run(&format!("ALTER TABLE t ADD COLUMN c{column} INT")).await;
        }
    };
    let insert = async {
        for k in 0..40 {
            db.run(&format!("INSERT INTO t (k, v) VALUES ({k}, 1)")).await;
        }
    };
    tokio::join!(alter, insert);
    db.check("SELECT sum(v) FROM t", &["40"]).await;
}

/// A streaming job from `src` to `dst`. Dropping it is `kill -9`.
struct Copying(Child);

impl Copying {
    fn start(db: &Db, dir: &TempDir) -> Self {
        let fluss = format!("bootstrap.servers = \"{}\", database = {}", db.bootstrap(), db.name);
        let text = format!(
            "env {{ job.mode = STREAMING }}
             source {{ Fluss {{ {fluss}, table = src, start_mode = earliest }} }}
             sink {{ Fluss {{ {fluss}, table = dst,
                              client.config {{ client.writer.batch-changelog-size = \"1kb\" }} }} }}"
        );
        fs::write(dir.path().join("job.conf"), text).unwrap();
        let mut command = fluss_sql();
        command.args(["job", "job.conf", "--bootstrap-servers", &db.bootstrap()]);
        Self(command.current_dir(dir.path()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
async fn job_sends_many_batches_of_one_bucket_again_without_repeating_them() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    db.run(&format!(
        "CREATE TABLE src (k INT, v STRING); CREATE TABLE dst {KEYED} WITH ('bucket.num' = '1');
         INSERT INTO src SELECT value, repeat('w', 100) FROM generate_series(1, 500)"
    ))
    .await;
    let job = Copying::start(&db, &dir);
    db.until("SELECT count(*) > 100 FROM dst").await;
    drop(job);
    db.run("INSERT INTO src VALUES (0, 'last')").await;
    let _job = Copying::start(&db, &dir);
    db.until("SELECT count(*) = 501 FROM dst").await;
    db.check("SELECT count(k) FROM dst$log", &["501"]).await;
}

#[tokio::test]
async fn job_and_streaming_insert_go_on_after_their_partition_is_dropped() {
    for (key, is_job) in [("", true), (", PRIMARY KEY (k, p) NOT ENFORCED", true), ("", false)] {
        let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
        db.run(&format!(
            "CREATE TABLE src (k INT, p STRING);
             CREATE TABLE dst (k INT, p STRING{key}) PARTITIONED BY (p) WITH ('bucket.num' = '1');
             INSERT INTO src VALUES (0, 'a')"
        ))
        .await;
        let _job = is_job.then(|| Copying::start(&db, &dir));
        let stream = format!("fluss_scan('{}', stop => 'never')", db.table("src"));
        let insert = async {
            if !is_job {
                db.run(&format!("INSERT INTO dst SELECT k, p FROM {stream}")).await;
            }
            std::future::pending::<()>().await;
        };
        let drops = async {
            db.until("SELECT count(*) = 1 FROM dst").await;
            for round in 1..=2 {
                db.run("ALTER TABLE dst DROP PARTITION (p = 'a')").await;
                // A leader takes rows until it hears of the drop, so rows come until one stays.
                let mut k = 1000 * round;
                while db.rows("SELECT count(*) FROM dst$partitions").await == ["0"] {
                    db.run(&format!("INSERT INTO src VALUES ({k}, 'a')")).await;
                    k += 1;
                }
                db.run(&format!("INSERT INTO src VALUES (-{round}, 'a')")).await;
                db.until(&format!("SELECT count(*) = 1 FROM dst WHERE k = -{round}")).await;
                db.check("SELECT k FROM dst$log GROUP BY k HAVING count(*) > 1", &[]).await;
            }
        };
        tokio::select! {
            () = Box::pin(insert) => {}
            () = within("the job's recovery", drops) => {}
        }
    }
}
