//! Streams from `full`: the lake first, resumed anywhere, and then the log.

use arrow::array::RecordBatch;
use datafusion_fluss::local::LakeFormat;
use datafusion_fluss::{Checkpoint, FlussTable, StartCursor, StopCursor};
use futures::TryStreamExt;
use futures::future::join_all;

use super::in_both_formats;
use super::model::{EXPIRING, Kind, Model, PREFER_LAKE, assert_same, lake_db};
use crate::support::{Db, lines, sorted, take, within};

in_both_formats!(
    read_resumes_after_every_batch,
    stream_that_falls_behind_the_log_goes_on_in_the_lake,
    stream_goes_on_in_the_lake_of_a_partition_that_was_dropped,
);

async fn from_full(db: &Db, table: &str, stop: StopCursor) -> FlussTable {
    let builder = FlussTable::builder(&db.connection, &db.table(table));
    builder.start(StartCursor::Full).stop(stop).build().await.unwrap()
}

/// As [`Model::expected`] shows rows.
fn shown(batches: &[RecordBatch]) -> Vec<String> {
    lines(&Vec::from_iter(batches.iter().map(|batch| batch.project(&[0, 1, 3]).unwrap())))
}

async fn read_resumes_after_every_batch(format: LakeFormat) {
    let db = lake_db(format).await;
    let case = async |(name, kind)| {
        let mut table = Model::create(&db, name, kind, true, "").await;
        for _ in 0..2 {
            table.change(200).await;
            table.tiered().await;
        }
        table.freeze().await;
        table.change(40).await;
        // What the lake lacks of a partition goes with it.
        let in_lake = db.rows(&format!("SELECT id, v, p FROM {name}$lake WHERE p = 'a'")).await;
        db.run(&format!("ALTER TABLE {name} DROP PARTITION (p = 'a')")).await;
        let expected = sorted(table.expected(|id, _| id % 3 != 0).into_iter().chain(in_lake));

        let (mut saved, mut batches, mut in_lake) = (None::<Checkpoint>, Vec::new(), 0);
        loop {
            let table =
                from_full(&db.reconnect(&[PREFER_LAKE]).await, name, StopCursor::Latest).await;
            let mut stream = table.changes(saved.as_ref()).await.unwrap();
            let Some(batch) = within("a batch", stream.try_next()).await.unwrap() else { break };
            batches.push(batch);
            let text = stream.checkpoint().to_string();
            in_lake += usize::from(text.contains(r#""lake""#));
            saved = Some(text.parse().unwrap());
        }
        assert_same(&shown(&batches), &expected, name);
        assert!(in_lake > 5, "{in_lake} checkpoints lay in the lake");
    };
    join_all([("log", Kind::Log), ("keyed", Kind::Keyed)].map(case)).await;
}

async fn stream_that_falls_behind_the_log_goes_on_in_the_lake(format: LakeFormat) {
    let db = lake_db(format).await;
    let case = async |(name, kind)| {
        let mut table = Model::create(&db, name, kind, false, EXPIRING).await;
        table.expire().await;
        let source = from_full(&db, name, StopCursor::Never).await;
        let mut stream = source.changes(None).await.unwrap();
        let mut batches = Vec::from_iter(within("a batch", stream.try_next()).await.unwrap());
        let saved = stream.checkpoint();
        drop(stream);

        // The log that was to follow the checkpoint's snapshot expires too.
        table.expire().await;
        table.freeze().await;
        table.append(5).await;
        let mut stream = source.changes(Some(&saved)).await.unwrap();
        while batches.iter().map(RecordBatch::num_rows).sum::<usize>() < table.rows.len() {
            batches.extend(within("a batch", stream.try_next()).await.unwrap());
        }
        assert_same(&shown(&batches), &table.expected(|_, _| true), name);
        table.append(1).await;
        let last = table.rows.keys().last().unwrap();
        assert!(take(&mut stream, 1).await[0].starts_with(&format!("{last}|")));
    };
    join_all([("plain", Kind::Log), ("bucketed", Kind::BucketedLog)].map(case)).await;
}

async fn stream_goes_on_in_the_lake_of_a_partition_that_was_dropped(format: LakeFormat) {
    let db = lake_db(format).await;
    let mut table = Model::create(&db, "t", Kind::BucketedLog, true, "").await;
    table.append(90).await;
    let source = from_full(&db, "t", StopCursor::Never).await;
    let mut stream = source.changes(None).await.unwrap();
    let mut seen = take(&mut stream, 90).await;
    let saved = stream.checkpoint();
    drop(stream);

    table.append(90).await;
    table.freeze().await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'a')").await;
    seen.extend(take(&mut source.changes(Some(&saved)).await.unwrap(), 90).await);
    let ids = seen.iter().map(|row| row.split('|').next().unwrap());
    assert_eq!(sorted(ids), sorted(0..180));
}
