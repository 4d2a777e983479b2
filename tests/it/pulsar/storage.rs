//! What brokers do to topics, and how messages lie in them: chunks, compaction, unloading, deletion.

use datafusion_fluss::{Checkpoint, PulsarStop, PulsarTable};
use futures::StreamExt;
use serde_json::json;

use super::{IDS, backlogs, follow, inserts, publish, scan};
use crate::support::pulsar::broker;
use crate::support::{Db, eventually, lines, sorted, take, within};

#[tokio::test]
async fn message_in_chunks_is_one_row_and_a_cursor() {
    let db = Db::new().await;
    let large = json!({"id": 1, "text": "x".repeat(12_000_000)});
    let mut ids =
        broker().send("chunked", json!({"values": [{"id": 0}, large], "chunk": 4_000_000}));
    let noise: String = (0..5000).map(|_| rand::random_range('a'..='z')).collect();
    let values = json!([{"id": 2, "text": noise}, {"id": 3}]);
    ids.extend(
        broker().send("chunked", json!({"values": values, "chunk": 1000, "compression": "ZSTD"})),
    );
    let select = |more: String| {
        let from =
            scan("chunked", &format!(", schema => 'id INT, text STRING', metadata => true{more}"));
        format!("SELECT id, length(text), __message_id FROM {from}")
    };
    let lengths = ["NULL", "12000000", "5000", "NULL"];
    let rows: Vec<_> = (0..4).map(|id| format!("{id}|{}|{}", lengths[id], ids[id])).collect();
    assert!(ids[1].contains(';') && ids[2].contains(';'), "{ids:?}");
    assert_eq!(db.rows(&select(String::new())).await, rows);
    let between = format!(", start => '{}', stop => 'after {}'", ids[1], ids[2]);
    assert_eq!(db.rows(&select(between)).await, rows[1..3]);
    assert_eq!(db.rows(&select(format!(", stop => '{}'", ids[2]))).await, rows[..2]);
}

#[tokio::test]
async fn read_resumes_between_the_chunks_of_several_producers() {
    // Without retention, whatever is acknowledged too early is gone.
    let topic = "public/brief/interleaved";
    let table = || follow(broker(), topic).option("subscription", "s").build();
    broker().call("create", topic, json!({}));
    let mut checkpoint = table().await.unwrap().changes(None).await.unwrap().checkpoint();
    let values = |first: i64| -> Vec<_> {
        (first..first + 10).map(|id| json!({"id": id, "text": "x".repeat(40_000)})).collect()
    };
    let sends = [0, 10, 20].map(|first| json!({"values": values(first), "chunk": 1000}));
    broker().call("together", topic, json!({"sends": sends}));
    let (mut rows, mut was_between) = (Vec::new(), false);
    while rows.len() < 30 {
        let table = table().await.unwrap();
        let mut stream = table.changes(Some(&checkpoint)).await.unwrap();
        rows.extend(take(&mut stream, 1).await);
        was_between |= stream.checkpoint().to_string().contains("first_chunk");
        checkpoint = stream.checkpoint().to_string().parse::<Checkpoint>().unwrap();
        table.commit(&checkpoint).await.unwrap();
    }
    assert_eq!((sorted(rows), was_between), (inserts(0..30), true));
    eventually("all is acknowledged", || backlogs(topic)["s"] == 0).await;
}

#[tokio::test]
async fn compacted_topic_gives_all_that_is_kept() {
    let db = Db::new().await;
    let topic = "public/brief/compacted";
    let ids = async |more: &str| {
        db.rows(&format!("SELECT * FROM {}", scan(topic, &format!("{IDS}{more}")))).await
    };
    broker().call("subscribe", topic, json!({}));
    // Each round has the keys k0, k1 and so on.
    publish(broker(), topic, 0..25);
    publish(broker(), topic, 25..40);
    broker().call("compact", topic, json!({}));
    assert_eq!(ids("").await, inserts(0..40));
    assert_eq!(ids(", read_compacted => true").await, inserts(15..40));

    broker().call("trim", topic, json!({}));
    assert_eq!(ids(", read_compacted => false").await, inserts(0..0));
    assert_eq!(ids("").await, inserts(15..40));
    let builder = follow(broker(), topic);
    let from_now = builder.clone().option("start", "latest").build().await.unwrap();
    let mut from_now = from_now.changes(None).await.unwrap();
    let all = builder.option("subscription", "late").build().await.unwrap();
    let mut stream = all.changes(None).await.unwrap();
    assert_eq!(take(&mut stream, 25).await, inserts(15..40));
    all.commit(&stream.checkpoint()).await.unwrap();
    publish(broker(), topic, 40..43);
    assert_eq!(take(&mut stream, 3).await, inserts(40..43));
    assert_eq!(take(&mut from_now, 3).await, inserts(40..43));
    assert_eq!(ids("").await, inserts(15..43));
    assert_eq!(ids(", start => '2020-01-01'").await, inserts(15..43));
}

#[tokio::test]
async fn partition_that_was_cleaned_up_is_empty_until_it_is_written_again() {
    let db = Db::new().await;
    broker().call("create", "idle", json!({"partitions": 3}));
    publish(broker(), "idle-partition-0", 0..5);
    broker().call("delete", "idle-partition-1", json!({}));
    assert_eq!(db.rows(&format!("SELECT * FROM {}", scan("idle", IDS))).await, inserts(0..5));
    let mut streams = Vec::new();
    for kind in ["exclusive", "shared"] {
        let table = follow(broker(), "idle").option("discovery_interval", "100ms");
        let table = table.option("subscription", kind).option("subscription_type", kind);
        let table = table.build().await.unwrap();
        let mut stream = table.changes(None).await.unwrap();
        assert_eq!(take(&mut stream, 5).await, inserts(0..5));
        streams.push((table, stream));
    }
    broker().call("delete", "idle-partition-0", json!({}));
    publish(broker(), "idle-partition-1", 5..8);
    for (table, stream) in &mut streams {
        assert_eq!(take(stream, 3).await, inserts(5..8));
        table.commit(&stream.checkpoint()).await.unwrap();
    }
    assert!(!broker().call("topics", "", json!({})).to_string().contains("idle-partition-0"));
}

#[tokio::test]
async fn stream_outlives_a_topic_that_its_pattern_matched_but_not_one_that_it_named() {
    publish(broker(), "fleeting-a", 0..3);
    publish(broker(), "fleeting-b", 3..6);
    let matching = PulsarTable::matching(&broker().url, "fleeting-.*")
        .option("token", &broker().token)
        .option("schema", "id BIGINT")
        .option("discovery_interval", "100ms");
    let matching = matching.stop(PulsarStop::Never).build().await.unwrap();
    let mut stream = matching.changes(None).await.unwrap();
    let named = follow(broker(), "fleeting-a").build().await.unwrap();
    let mut named = named.changes(None).await.unwrap();
    assert_eq!(
        (take(&mut stream, 6).await, take(&mut named, 3).await),
        (inserts(0..6), inserts(0..3))
    );

    broker().call("delete", "fleeting-a", json!({}));
    let error = within("the error", named.next()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("does not exist"), "{error}");
    publish(broker(), "fleeting-b", 6..9);
    assert_eq!(take(&mut stream, 3).await, inserts(6..9));
    publish(broker(), "fleeting-a", 9..12);
    assert_eq!(take(&mut stream, 3).await, inserts(9..12));
}

#[tokio::test]
async fn unloading_a_topic_repeats_no_row() {
    for kind in ["exclusive", "shared", "key_shared"] {
        let topic = &format!("unloaded-{kind}");
        broker().call("create", topic, json!({}));
        let table =
            follow(broker(), topic).option("subscription", "s").option("subscription_type", kind);
        let table = table.build().await.unwrap();
        let mut stream = table.changes(None).await.unwrap();
        for round in 0..3 {
            publish(broker(), topic, round * 30..round * 30 + 30);
            assert_eq!(take(&mut stream, 30).await, inserts(round * 30..round * 30 + 30), "{kind}");
            if round > 0 {
                table.commit(&stream.checkpoint()).await.unwrap();
            }
            broker().call("unload", topic, json!({}));
        }
        publish(broker(), topic, 90..91);
        let last = within("the last row", stream.next()).await.unwrap().unwrap();
        assert_eq!(lines(&[last]), inserts(90..91), "{kind}");
    }
}
