//! Snapshots and tiered segments on a real S3 server, read with right and wrong keys.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use datafusion_fluss::local::LocalCluster;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::s3::{ACCESS_KEY, BUCKET, REGION, S3, SECRET_KEY};
use crate::support::{Db, cluster_builder, eventually, files_below, sorted};

const WRONG_SECRET: &str = "not-the-secret";

/// A table's `pad` by its `id`.
type Model = BTreeMap<i64, String>;

/// Writes rows that compress badly, in batches of which a segment holds one or two.
async fn fill(db: &Db, table: &str, ids: Range<i64>, model: &mut Model) {
    let mut rng = StdRng::seed_from_u64(model.len() as u64);
    for ids in ids.collect::<Vec<_>>().chunks(200) {
        let mut values = Vec::new();
        for &id in ids {
            let pad = [(); 4].map(|()| format!("{:032x}", rng.random::<u128>())).concat();
            values.push(format!("({id}, '{pad}')"));
            model.insert(id, pad);
        }
        db.run(&format!("INSERT INTO {table} VALUES {}", values.join(", "))).await;
    }
}

fn rows(model: &Model) -> Vec<String> {
    sorted(model.iter().map(|(id, pad)| format!("{id}|{pad}")))
}

/// The first log segment of a table, given its database's folder. Tables are in `<name>-<id>`.
fn first_segment(database: &Path, table: &str) -> Option<PathBuf> {
    let (folder, name) = (format!("{table}-"), format!("{:020}.log", 0));
    files_below(database).into_iter().find(|file| {
        let below = file.strip_prefix(database).unwrap();
        below.to_string_lossy().starts_with(&folder) && file.ends_with(&name)
    })
}

/// Waits until S3 has the only copy of a table's first segment, and returns that object's key.
async fn await_tiering(cluster: &LocalCluster, s3: &S3, db: &Db, table: &str) -> String {
    eventually("tiering", || {
        let mut homes = fs::read_dir(cluster.dir()).unwrap().flatten();
        homes.all(|home| first_segment(&home.path().join("data").join(&db.name), table).is_none())
    })
    .await;
    let bucket = s3.bucket_dir();
    let file = first_segment(&bucket.join("remote/log").join(&db.name), table).unwrap();
    file.strip_prefix(&bucket).unwrap().display().to_string()
}

/// One test, because its cluster is costly to start.
#[tokio::test]
async fn files_on_s3_are_read_with_the_right_keys_and_never_misread_with_wrong_ones() {
    let s3 = S3::start();
    let cluster = s3
        .configure(cluster_builder())
        .config("kv.snapshot.interval", "1s")
        .config("log.segment.file-size", "32kb")
        .config("remote.log.task-interval-duration", "1s")
        .start()
        .unwrap();
    let endpoint = s3.endpoint();
    let options = |secret: &'static str| {
        [
            ("client.fs.s3.endpoint", endpoint.as_str()),
            ("client.fs.s3.region", REGION),
            ("client.fs.s3.access-key", ACCESS_KEY),
            ("client.fs.s3.secret-key", secret),
        ]
    };
    let db = Db::on(&cluster, &options(SECRET_KEY)).await;
    db.run(
        "CREATE TABLE clicks (id BIGINT, pad STRING)
           WITH ('table.log.tiered.local-segments' = '1');
         CREATE TABLE keyed (id BIGINT PRIMARY KEY NOT ENFORCED, pad STRING)
           WITH ('table.log.tiered.local-segments' = '1');
         CREATE TABLE small (id BIGINT PRIMARY KEY NOT ENFORCED, pad STRING)",
    )
    .await;
    let (mut clicks, mut keyed, mut small) = (Model::new(), Model::new(), Model::new());
    fill(&db, "clicks", 0..1600, &mut clicks).await;
    fill(&db, "keyed", 0..1600, &mut keyed).await;
    db.await_snapshots("keyed").await;
    fill(&db, "keyed", 100..150, &mut keyed).await;
    db.run("DELETE FROM keyed WHERE id = 7").await;
    keyed.remove(&7);
    fill(&db, "small", 0..10, &mut small).await;
    db.await_snapshots("keyed").await;
    db.await_snapshots("small").await;
    let clicks_segment = await_tiering(&cluster, &s3, &db, "clicks").await;
    let keyed_segment = await_tiering(&cluster, &s3, &db, "keyed").await;

    // The log of `small` is still on its server, so it stands in for the snapshot.
    let stranger = db.reconnect(&options(WRONG_SECRET)).await;
    assert_eq!(stranger.rows("SELECT * FROM small").await, rows(&small));
    for (table, segment) in [("clicks", &clicks_segment), ("keyed", &keyed_segment)] {
        let message = stranger.error(&format!("SELECT * FROM {table}")).await;
        assert!(message.contains(&format!("s3://{BUCKET}/{segment}")), "{message}");
        assert!(message.contains("client.fs."), "{message}");
        assert!(!message.contains(WRONG_SECRET) && !message.contains(SECRET_KEY), "{message}");
    }

    // Without the start of its log, the rows of `keyed` can come only from its snapshot.
    fs::remove_file(s3.bucket_dir().join(keyed_segment)).unwrap();
    let reader = db.reconnect(&options(SECRET_KEY)).await;
    let plan = reader.explain("SELECT * FROM keyed").await;
    assert!(plan.contains("0:snapshot") && !plan.contains(SECRET_KEY), "{plan}");
    assert_eq!(reader.rows("SELECT * FROM keyed").await, rows(&keyed));
    assert_eq!(reader.rows("SELECT * FROM clicks").await, rows(&clicks));
}
