//! The past of tables whose rows have gone on to a lake.

use datafusion_fluss::local::LakeFormat;
use futures::future::join_all;

use super::{Timeline, reach};
use crate::lake::{EXPIRING, PREFER_LAKE, TIERED, await_tiering, in_both_formats, lake_db};

in_both_formats!(
    log_table_is_read_from_its_lake_by_commit_time,
    keyed_rows_come_from_the_lake_if_the_log_leads_there_or_they_are_unchanged,
);

async fn log_table_is_read_from_its_lake_by_commit_time(format: LakeFormat) {
    let db = lake_db(format).await;
    let expired = async {
        let shape = format!(") WITH ('bucket.num' = '2', {TIERED}{EXPIRING})");
        let mut table = Timeline::create(&db, "expired", &shape).await;
        let early = [0, table.change(20).await, table.change(20).await];
        table.expire().await;
        let last = table.change(10).await;
        for moment in early.into_iter().chain([last / 2, last - 1, last]) {
            table.check(&db, moment).await;
        }
        let sql = format!("SELECT id FROM {}", table.at(0));
        assert_eq!(db.measure(&sql, "rows_read").await, (Vec::new(), 0), "no file is that old");
    };
    let dropped = async {
        let shape = format!(") PARTITIONED BY (p) WITH ({TIERED})");
        let mut table = Timeline::create(&db, "dropped", &shape).await;
        table.change(30).await;
        table.change(30).await;
        await_tiering(&db, "dropped").await;
        db.run("ALTER TABLE dropped DROP PARTITION (p = 'b')").await;
        table.check_all(&db).await;
        // The partition is made again.
        table.change(30).await;
        table.check_all(&db).await;
    };
    futures::join!(expired, dropped);
}

async fn keyed_rows_come_from_the_lake_if_the_log_leads_there_or_they_are_unchanged(
    format: LakeFormat,
) {
    let db = lake_db(format).await;
    let shape = format!(
        ", PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p) WITH ('bucket.num' = '2', {TIERED})"
    );
    let mut table = Timeline::create(&db, "t", &shape).await;
    table.change(90).await;
    await_tiering(&db, "t").await;
    let (early, tiered) = (table.change(60).await, table.change(60).await);
    await_tiering(&db, "t").await;
    let reader = db.reconnect(&[PREFER_LAKE]).await;
    assert!(table.plan(&reader, early).await.contains(":lake "));
    join_all([&db, &reader].map(|reader| table.check_all(reader))).await;

    let settled = table.mark().await;
    db.run("ALTER TABLE t DROP PARTITION (p = 'b'); DELETE FROM t WHERE p = 'a' AND id < 99").await;
    await_tiering(&db, "t").await;
    table.check(&db, settled).await;
    let message = db.error(&format!("SELECT * FROM {}", table.at(early))).await;
    assert!(message.contains("partition 'b'"), "{message}");
    db.run(&format!("SELECT * FROM t FOR SYSTEM_TIME AS OF {}", reach(&message))).await;
    for moment in [early, tiered] {
        let sql = format!("SELECT id, v FROM {} WHERE p <> 'b'", table.at(moment));
        assert_eq!(db.rows(&sql).await, table.expected(moment, |id, _| id % 3 != 1));
    }
}
