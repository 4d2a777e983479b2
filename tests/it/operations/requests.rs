//! What a query of a system table asks of the servers, and how it takes a stale answer.

use std::path::Path;
use std::sync::{Arc, Mutex};

use prost::encoding::{int32, string};

use crate::proxied::{Proxied, api};
use crate::support::{Db, eventually, files_below};

const LIST_TABLES: i16 = 1008;

/// Tables `t` and `u`, each with a row in each of the partitions 0 to 5.
async fn partitioned(fluss: &Proxied) -> Db {
    let db = fluss.db(&[]).await;
    for table in ["t", "u"] {
        db.run(&format!(
            "CREATE TABLE {table} (p STRING) PARTITIONED BY (p) WITH ('bucket.num' = '2');
             INSERT INTO {table} SELECT CAST(value AS STRING) FROM range(6)"
        ))
        .await;
    }
    db.until(&query(&db, "count(problem) = 0", "")).await;
    db
}

fn query(db: &Db, columns: &str, more: &str) -> String {
    format!("SELECT {columns} FROM sys.buckets WHERE database_name = '{}' {more}", db.name)
}

#[tokio::test]
async fn only_the_columns_and_the_names_of_a_query_cost_requests() {
    let fluss = Proxied::shared().await;
    let db = partitioned(&fluss).await;
    let calls = [LIST_TABLES, api::TABLE_INFO, api::METADATA, api::OFFSETS, api::FETCH];
    let counts = || calls.map(|key| fluss.requests(Some(key)));
    for (columns, more, answer, expected) in [
        ("count(*)", "", "24", [1, 2, 0, 0, 0]),
        ("count(leader)", "AND upper(table_name) LIKE 'T%'", "12", [1, 1, 1, 0, 0]),
        (
            "sum(latest_offset)",
            "AND table_name = 't' AND partition_name > '3'",
            "2",
            [1, 1, 1, 4, 1],
        ),
        ("count(latest_write)", "", "12", [1, 2, 2, 24, 4]),
    ] {
        let before = counts();
        db.check(&query(&db, columns, more), &[answer]).await;
        let made: Vec<_> = counts().iter().zip(before).map(|(now, before)| now - before).collect();
        assert_eq!(made, expected, "{columns} {more}");
    }
    db.run(&format!("DROP DATABASE {} CASCADE", db.name)).await;
}

/// The message is the one that a 0.9.1 server gives between its two writes of a new table.
#[tokio::test]
async fn table_that_is_being_created_is_left_out() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[]).await;
    db.run("CREATE TABLE ready (n INT); CREATE TABLE unfinished (n INT)").await;
    fluss.rewrite(|answer| {
        if answer.key == api::TABLE_INFO && answer.request.ends_with(b"unfinished") {
            let mut body = Vec::new();
            int32::encode(1, &-1, &mut body);
            string::encode(2, &"No content to map due to end-of-input".to_owned(), &mut body);
            (answer.failed, answer.body) = (true, body);
        }
    });
    db.check(&query(&db, "DISTINCT table_name", ""), &["ready"]).await;
}

#[tokio::test]
async fn what_is_dropped_after_it_was_listed_is_left_out() {
    let fluss = Proxied::shared().await;
    let db = partitioned(&fluss).await;
    let sql = query(&db, "count(*), sum(latest_offset), count(problem)", "");
    for (change, (table, partition), left) in [
        ("ALTER TABLE t DROP PARTITION (p = '2')", ("t", "/2-p"), "22|11|0"),
        ("DROP TABLE u", ("u", ""), "10|5|0"),
    ] {
        let folder = format!("/{}/{table}-", db.name);
        let is_dropped = |file: &Path| {
            file.to_str().is_some_and(|it| it.contains(&folder) && it.contains(partition))
        };
        let recorded = Arc::new(Mutex::new(Vec::new()));
        let answers = Arc::clone(&recorded);
        fluss.rewrite(move |answer| {
            if [LIST_TABLES, api::TABLE_INFO, api::PARTITIONS].contains(&answer.key) {
                answers.lock().unwrap().push((
                    answer.key,
                    answer.request.clone(),
                    answer.body.clone(),
                ));
            }
        });
        db.rows(&sql).await;
        fluss.rewrite(|_| {});
        db.run(change).await;
        // The servers delete the buckets a moment later.
        let has_logs = || files_below(fluss.cluster.dir()).iter().any(|file| is_dropped(file));
        eventually("the deletion", || !has_logs()).await;
        // Each listing is answered once more as it was before the change.
        let answers = Arc::clone(&recorded);
        fluss.rewrite(move |answer| {
            let mut answers = answers.lock().unwrap();
            let same = answers.iter().position(|it| (it.0, &it.1) == (answer.key, &answer.request));
            if let Some(index) = same {
                (answer.failed, answer.body) = (false, answers.remove(index).2);
            }
        });
        db.check(&sql, &[left]).await;
        assert!(recorded.lock().unwrap().is_empty());
    }
    db.run(&format!("DROP DATABASE {} CASCADE", db.name)).await;
}
