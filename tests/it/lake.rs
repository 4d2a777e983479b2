//! Tables whose older rows live only in a lake.
//!
//! A server refuses to make such a table without a lake plugin, so a proxy rewrites its answers.

use prost::Message;
use serde_json::{Value, json};

use crate::proxied::{Proxied, api};
use crate::support::proxy::Answer;

#[derive(Clone, PartialEq, Message)]
struct TableInfo {
    #[prost(string, tag = "3")]
    json: String,
}

#[derive(Clone, PartialEq, Message)]
struct LakeSnapshot {
    #[prost(message, repeated, tag = "3")]
    buckets: Vec<LakeBucket>,
}

#[derive(Clone, PartialEq, Message)]
struct LakeBucket {
    #[prost(int64, tag = "1")]
    partition_id: i64,
    #[prost(string, tag = "4")]
    partition_name: String,
}

/// Gives every table a lake, with a partition `old` that Fluss does not have.
fn with_lake(answer: &mut Answer) {
    if answer.key == api::TABLE_INFO && !answer.failed {
        let json = TableInfo::decode(&answer.body[..]).unwrap().json;
        let mut table: Value = serde_json::from_str(&json).unwrap();
        table["properties"]["table.datalake.enabled"] = json!("true");
        // The last value of a field wins.
        answer.body.extend(TableInfo { json: table.to_string() }.encode_to_vec());
    } else if answer.key == api::LAKE_SNAPSHOT {
        let old = LakeBucket { partition_id: 1 << 40, partition_name: "old".to_owned() };
        (answer.failed, answer.body) = (false, LakeSnapshot { buckets: vec![old] }.encode_to_vec());
    }
}

#[tokio::test]
async fn table_whose_log_has_expired_into_a_lake_is_refused() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[]).await;
    db.run(
        "CREATE TABLE whole (id INT); INSERT INTO whole VALUES (1);
         CREATE TABLE t (id BIGINT, pad STRING) WITH (
           'table.log.ttl' = '5s', 'table.log.tiered.local-segments' = '1',
           'table.log.arrow.compression.type' = 'NONE')",
    )
    .await;
    // Each batch fills most of a segment, and all segments but the last expire.
    for first in [0, 200, 400] {
        db.run(&format!(
            "INSERT INTO t SELECT value + {first}, repeat('x', 128) FROM generate_series(1, 200)"
        ))
        .await;
    }
    db.until("SELECT earliest_offset = 400 FROM t$buckets").await;
    db.check("SELECT min(id), count(*) FROM t", &["401|200"]).await;

    fluss.rewrite(with_lake);
    let db = db.reconnect(&[]).await;
    for sql in ["SELECT * FROM t", "SELECT count(*) FROM t"] {
        db.refuses(sql, "its older rows live only in the lake").await;
    }
    db.check("SELECT min(id), count(*) FROM t$log", &["401|200"]).await;
    db.check("SELECT * FROM whole", &["1"]).await;
}

#[tokio::test]
async fn query_that_needs_a_partition_in_the_lake_is_refused() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[]).await;
    db.run(
        "CREATE TABLE t (id INT, p STRING, PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p);
         INSERT INTO t VALUES (1, 'new')",
    )
    .await;

    fluss.rewrite(with_lake);
    let db = db.reconnect(&[]).await;
    for filter in ["true", "p = 'old'", "id = 1 AND p = 'old'"] {
        let sql = format!("SELECT * FROM t WHERE {filter}");
        db.refuses(&sql, "some of its partitions live only in the lake").await;
    }
    for filter in ["p = 'new'", "id = 1 AND p = 'new'"] {
        db.check(&format!("SELECT * FROM t WHERE {filter}"), &["1|new"]).await;
    }
}
