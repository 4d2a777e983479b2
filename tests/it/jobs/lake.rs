//! Jobs that start from `full` on a table with a lake.

use datafusion_fluss::local::LakeFormat;

use super::Job;
use crate::lake::{Kind, Model, in_both_formats, lake_db};

in_both_formats!(job_that_is_killed_in_the_lake_copies_each_row_once);

async fn job_that_is_killed_in_the_lake_copies_each_row_once(format: LakeFormat) {
    let db = lake_db(format).await;
    let mut table = Model::create(&db, "t", Kind::BucketedLog, true, "").await;
    table.append(150_000).await;
    table.freeze().await;
    db.run(
        "ALTER TABLE t DROP PARTITION (p = 'a'); ALTER TABLE t DROP PARTITION (p = 'b');
         CREATE TABLE copy (id BIGINT, v BIGINT, pad STRING, p STRING)",
    )
    .await;
    let job = Job::new(
        &db,
        r#"env { job.mode = STREAMING, checkpoint.interval = 20 }
           source { Fluss { FLUSS, table = t, start_mode = full } }
           sink { Fluss { FLUSS, table = copy } }"#,
    );
    let arguments = ["--checkpoint-dir", "state"];
    loop {
        let copied = db.rows("SELECT count(*) FROM copy").await.remove(0);
        if copied == "150000" {
            break;
        }
        let _killed = job.spawn(&arguments);
        db.until(&format!("SELECT count(*) > {copied} FROM copy")).await;
    }
    let mut run = job.start(&arguments).await;
    db.run("INSERT INTO t VALUES (150000, 0, '', 'c'), (150001, 0, '', 'new')").await;
    db.until("SELECT max(id) = 150001 AND count(DISTINCT id) = 150002 FROM copy").await;
    run.terminate().await;
    db.check("SELECT count(*) FROM copy", &["150002"]).await;
}
