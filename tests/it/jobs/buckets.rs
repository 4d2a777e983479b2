//! Checkpoints in an object store. Each run has a directory of its own, as in a new container.

use std::fs;
use std::process::Command;

use rand::prelude::*;

use super::files::lines_below;
use super::{Job, Run, SOURCE, appends, text};
use crate::support::s3::{ACCESS_KEY, BUCKET, S3, SECRET_KEY};
use crate::support::{Db, eventually, files_below};

fn job(db: &Db, server: &S3, name: &str, text: &str) -> Job {
    let options = [
        ("endpoint", server.endpoint()),
        ("access-key", ACCESS_KEY.to_owned()),
        ("secret-key", SECRET_KEY.to_owned()),
    ];
    let mut job = Job::of(db, &["job", name, "--checkpoint-dir", &format!("s3://{BUCKET}/job")]);
    job.command
        .extend(options.iter().map(|(key, value)| format!("--conf=client.fs.s3.{key}={value}")));
    job.rewrite(db, text);
    fs::rename(job.path("job.conf"), job.path(name)).unwrap();
    job
}

fn signal(run: &Run, name: &str) {
    let id = run.child.id().to_string();
    assert!(
        Command::new("sh")
            .args(["-c", "kill -s \"$0\" \"$1\"", name, &id])
            .status()
            .unwrap()
            .success()
    );
}

/// Stands in for the ten seconds after which a killed run's lock counts as free.
fn release(server: &S3) {
    for path in files_below(&server.bucket_dir().join("job")) {
        if path.file_name().unwrap().to_str().unwrap().starts_with("lock.") {
            let _ = fs::write(path, "released");
        }
    }
}

#[tokio::test]
async fn killed_job_fills_a_table_and_a_bucket_exactly_once() {
    let (db, server) = (Db::new().await, S3::start());
    db.run(&format!("{SOURCE}; CREATE TABLE dst (id INT, k INT)")).await;
    let sinks = format!(
        "Fluss {{ FLUSS, table = dst }}, S3File {{ bucket = {BUCKET}, path = /out, partition_by = k, \
         fs.s3a.endpoint = \"{}\", access_key = {ACCESS_KEY}, secret_key = {SECRET_KEY} }}",
        server.endpoint()
    );
    let (mut rng, mut change) = (StdRng::seed_from_u64(6), appends());
    for _ in 0..5 {
        let job = job(&db, &server, "job.conf", &text("STREAMING", "", &sinks));
        let mut run = job.start(&[]).await;
        for _ in 0..rng.random_range(2..6) {
            db.run(&change(&mut rng)).await;
        }
        tokio::time::sleep(std::time::Duration::from_millis(rng.random_range(0..200))).await;
        run.assert_alive();
        drop(run);
        release(&server);
    }
    let job = job(&db, &server, "job.conf", &text("BATCH", "", &sinks));
    job.succeeds(&[]).await;
    job.succeeds(&["--check"]).await;
    assert!(job.succeeds(&[]).await.stderr().contains("already finished"));
    assert_eq!(db.rows("SELECT * FROM dst").await, db.rows("SELECT * FROM src").await);
    // The server may keep the remains of an upload that was cut off.
    let out = server.bucket_dir().join("out");
    files_below(&out)
        .iter()
        .filter(|path| path.extension().is_none_or(|it| it != "csv"))
        .for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(lines_below(&out), db.rows("SELECT concat('k=', k), id FROM src").await);
    assert!(!job.path("s3:").exists());
}

#[tokio::test]
async fn second_copy_is_kept_out_and_a_paused_one_is_fenced_with_its_state_taken_over() {
    let (db, server) = (Db::new().await, S3::start());
    db.run(&format!("{SOURCE}; CREATE TABLE dst (k INT, n BIGINT, PRIMARY KEY (k) NOT ENFORCED)"))
        .await;
    let script =
        format!("USE {}; INSERT INTO dst SELECT k, count(*) FROM src GROUP BY k;", db.name);
    let [first, second] = [(); 2].map(|()| job(&db, &server, "job.sql", &script));
    let (mut rng, mut change) = (StdRng::seed_from_u64(7), appends());
    let mut grow = async |times| {
        for _ in 0..times {
            db.run(&change(&mut rng)).await;
            db.until("SELECT (SELECT sum(n) FROM dst) = (SELECT count(*) FROM src)").await;
        }
    };
    let mut paused = first.start(&[]).await;
    grow(20).await;
    second.fails(&[], "already running").await;
    signal(&paused, "STOP");
    let mut run = second.start(&[]).await;
    grow(2).await;
    signal(&paused, "CONT");
    eventually("the fence", || paused.stderr().contains("has taken over")).await;
    assert_eq!(paused.exit().await, Some(1));
    grow(1).await;
    run.terminate().await;
    assert_eq!(
        db.rows("SELECT * FROM dst").await,
        db.rows("SELECT k, count(*) FROM src GROUP BY k").await
    );
    let kept = files_below(&server.bucket_dir().join("job"));
    assert!(kept.len() < 14, "{kept:?}");
}
