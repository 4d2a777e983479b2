//! Pulsar topics that the official Java client wrote, read from a real broker.

mod credentials;
mod schemas;
mod storage;
mod subscriptions;

use std::ops::Range;

use datafusion_fluss::{Checkpoint, PulsarMessageId, PulsarStop, PulsarTable, PulsarTableBuilder};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::pulsar::{Broker, broker};
use crate::support::{Db, eventually, sorted, take};

const IDS: &str = ", schema => 'id BIGINT'";

fn scan(topic: &str, more: &str) -> String {
    format!(
        "pulsar_scan('{topic}', service_url => '{}', token => '{}'{more})",
        broker().url,
        broker().token
    )
}

/// Publishes an object for each id, in batches of ten.
fn publish(broker: &Broker, topic: &str, ids: Range<i64>) -> Vec<String> {
    let values: Vec<_> = ids.map(|id| json!({"id": id})).collect();
    broker.send(topic, json!({"values": values, "batch": 10, "spread": true}))
}

/// The rows of a table with the one column `id`.
fn inserts(ids: Range<i64>) -> Vec<String> {
    sorted(ids.map(|id| format!("{id}|+I")))
}

fn follow(broker: &Broker, topic: &str) -> PulsarTableBuilder {
    PulsarTable::builder(&broker.url, topic)
        .option("token", &broker.token)
        .option("schema", "id BIGINT")
        .stop(PulsarStop::Never)
}

fn backlogs(topic: &str) -> Value {
    broker().call("backlogs", topic, json!({}))
}

#[tokio::test]
async fn every_compression_reads_batched_and_not() {
    let db = Db::new().await;
    let text = "x".repeat(5000);
    for compression in ["NONE", "LZ4", "ZLIB", "ZSTD", "SNAPPY"] {
        for batch in [0, 2] {
            let values = json!([{"id": 1, "text": text, "extra": [1]}, {"text": text}, null]);
            broker().send(
                "packed",
                json!({"values": values, "batch": batch, "compression": compression}),
            );
        }
    }
    let from = scan("packed", ", format => 'json', schema => 'id INT, text STRING'");
    db.check(&format!("SELECT count(*), sum(id), count(text) FROM {from}"), &["30|10|20"]).await;
    eventually("no subscription is left", || backlogs("packed") == json!({})).await;
}

#[tokio::test]
async fn cursors_are_exact_inside_a_batch() {
    let db = Db::new().await;
    let ids = publish(broker(), "cursors", 0..30);
    assert_eq!(ids[13].parse::<PulsarMessageId>().unwrap().to_string(), ids[13]);
    let between = |start: String, stop: String| {
        format!(
            "SELECT * FROM {}",
            scan("cursors", &format!("{IDS}, start => '{start}', stop => '{stop}'"))
        )
    };
    assert_eq!(db.rows(&between(ids[13].clone(), ids[25].clone())).await, inserts(13..25));
    assert_eq!(
        db.rows(&between(format!("after {}", ids[9]), format!("after {}", ids[29]))).await,
        inserts(10..30)
    );

    let time = chrono::Utc::now() + chrono::Duration::milliseconds(2);
    eventually("the time has passed", || {
        chrono::Utc::now() > time + chrono::Duration::milliseconds(2)
    })
    .await;
    publish(broker(), "cursors", 30..45);
    assert_eq!(db.rows(&between(time.to_rfc3339(), "latest".into())).await, inserts(30..45));
    assert_eq!(db.rows(&between("earliest".into(), time.to_rfc3339())).await, inserts(0..30));
    assert_eq!(db.rows(&between("2100-01-01".into(), "latest".into())).await, inserts(0..0));
}

#[tokio::test]
async fn stop_can_be_an_event_time() {
    for (id, time) in [(0, 1000), (1, 2000), (2, 3000), (3, 1500)] {
        broker().send("timed", json!({"values": [{"id": id}], "key": "k", "time": time}));
    }
    let stop = format!("{IDS}, stop => '1970-01-01T00:00:03Z', stop_by => 'event_time'");
    assert_eq!(
        Db::new().await.rows(&format!("SELECT * FROM {}", scan("timed", &stop))).await,
        inserts(0..2)
    );
}

#[tokio::test]
async fn partitions_lists_and_patterns_cover_every_message() {
    let db = Db::new().await;
    broker().call("create", "many-a", json!({"partitions": 3}));
    broker().call("create", "many-empty", json!({}));
    publish(broker(), "many-a", 0..100);
    publish(broker(), "many-b", 100..120);
    assert_eq!(
        db.rows(&format!("SELECT * FROM {}", scan("many-a,many-b", IDS))).await,
        inserts(0..120)
    );
    db.check(&format!("SELECT count(*) FROM {}", scan("many-empty", "")), &["0"]).await;
    let (url, token) = (&broker().url, &broker().token);
    db.run(&format!("CREATE EXTERNAL TABLE many (id BIGINT) STORED AS PULSAR LOCATION '{url}' OPTIONS ('pattern' 'many-.*', 'token' '{token}')")).await;
    assert_eq!(db.rows("SELECT * FROM many").await, inserts(0..120));
}

#[tokio::test]
async fn registered_schemas_give_the_columns_across_versions() {
    let db = Db::new().await;
    let id = json!({"name": "id", "type": "long"});
    let tags = json!({"name": "tags", "type": {"type": "array", "items": "string"}, "default": []});
    let record = |fields: Value| json!({"type": "record", "name": "Row", "fields": fields});
    broker().send(
        "avro",
        json!({"type": "AVRO", "schema": record(json!([id])), "values": [{"id": 1}]}),
    );
    broker().send("avro", json!({"type": "AVRO", "schema": record(json!([id, tags])), "values": [{"id": 2, "tags": ["a", "b"]}]}));
    db.check(&format!("SELECT * FROM {}", scan("avro", "")), &["1|[]|+I", "2|[a, b]|+I"]).await;
    broker().send(
        "json",
        json!({"type": "JSON", "schema": record(json!([id])), "values": [{"id": 3}]}),
    );
    db.check(&format!("SELECT * FROM {}", scan("json", "")), &["3|+I"]).await;

    let ids = broker().send("long", json!({"type": "INT64", "values": [-4], "key": "k"}));
    let columns = "value, __topic, __partition, __message_id, __key, __event_time, __properties";
    let row = format!(
        "-4|persistent://public/default/long|-1|{}|k|1970-01-01T00:00:01Z|{{origin: java}}",
        ids[0]
    );
    db.check(
        &format!("SELECT {columns} FROM {}", scan("long", ", metadata => true")),
        &[row.as_str()],
    )
    .await;
}

#[tokio::test]
async fn bad_input_is_named_or_skipped() {
    let db = Db::new().await;
    db.refuses(&format!("SELECT * FROM {}", scan("missing", IDS)), "does not exist").await;
    assert!(!broker().call("topics", "", json!({})).to_string().contains("missing"));

    let ids = broker().send("bad", json!({"values": [{"id": 0}, "{\"id\":", "1}", "{}{}", "", {"id": "x"}, {"id": 1}], "batch": 10}));
    db.refuses(&format!("SELECT * FROM {}", scan("bad", IDS)), &format!("message {} ", ids[1]))
        .await;
    let mut stream = follow(broker(), "bad")
        .option("on_error", "skip")
        .build()
        .await
        .unwrap()
        .changes(None)
        .await
        .unwrap();
    assert_eq!((take(&mut stream, 2).await, stream.skipped()), (inserts(0..2), 5));
}

#[tokio::test]
async fn fraction_in_an_integer_column_is_an_error_that_names_it() {
    let db = Db::new().await;
    broker().send("fraction", json!({"values": [{"id": 1}, {"id": 2.5}, {"id": 3}], "batch": 10}));
    let select = |more: &str| format!("SELECT id FROM {}", scan("fraction", more));
    db.refuses(&select(IDS), "column 'id': BIGINT cannot hold '2.5'").await;
    db.check(&select(&format!("{IDS}, on_error => 'skip'")), &["1", "3"]).await;
}

#[tokio::test]
async fn example_of_the_manual_runs() {
    let db = Db::new().await;
    publish(broker(), "clicks", 0..3);
    let (url, token) = (&broker().url, &broker().token);
    let page = include_str!("../../docs/pulsar.md");
    let example = page.split("```").find_map(|block| block.strip_prefix("sql\n")).unwrap();
    let example = example
        .replace("pulsar://127.0.0.1:6650", url)
        .replace("service_url =>", &format!("token => '{token}', service_url =>"))
        .replace("'service_url'", &format!("'token' '{token}', 'service_url'"));
    assert_eq!(example.matches("pulsar://").count(), example.matches(url.as_str()).count());
    db.run(&example).await;
}

#[tokio::test]
async fn stream_takes_on_new_topics_and_resumes_from_its_checkpoint() {
    publish(broker(), "grow-a", 0..5);
    let builder = PulsarTable::matching(&broker().url, "grow-.*")
        .option("token", &broker().token)
        .option("schema", "id BIGINT");
    let table = builder
        .option("discovery_interval", "200ms")
        .stop(PulsarStop::Never)
        .build()
        .await
        .unwrap();
    let mut stream = table.changes(None).await.unwrap();
    publish(broker(), "grow-b", 5..9);
    assert_eq!(take(&mut stream, 9).await, inserts(0..9));
    let checkpoint: Checkpoint = stream.checkpoint().to_string().parse().unwrap();
    publish(broker(), "grow-a", 9..12);
    assert_eq!(take(&mut table.changes(Some(&checkpoint)).await.unwrap(), 3).await, inserts(9..12));
}

#[tokio::test]
async fn broker_restart_loses_and_repeats_nothing() {
    let mut broker = Broker::start();
    publish(&broker, "restart", 0..25);
    let mut stream = follow(&broker, "restart").build().await.unwrap().changes(None).await.unwrap();
    assert_eq!(take(&mut stream, 25).await, inserts(0..25));
    broker.restart();
    publish(&broker, "restart", 25..50);
    assert_eq!(take(&mut stream, 25).await, inserts(25..50));
}

#[tokio::test]
async fn read_up_to_a_time_takes_on_new_topics_and_fails_if_it_loses_one() {
    publish(broker(), "until-a", 0..5);
    let until = |pattern, millis| {
        let table = PulsarTable::matching(&broker().url, pattern).option("token", &broker().token);
        let table = table.option("schema", "id BIGINT").option("discovery_interval", "200ms");
        table.option("receiver_queue_size", "10").stop(PulsarStop::Timestamp(millis)).build()
    };
    let now = chrono::Utc::now().timestamp_millis();
    let mut stream = until("until-.*", now + 3_600_000).await.unwrap().changes(None).await.unwrap();
    publish(broker(), "until-b", 5..9);
    assert_eq!(take(&mut stream, 9).await, inserts(0..9));

    publish(broker(), "lost-a", 0..1000);
    let now = chrono::Utc::now().timestamp_millis();
    let mut stream = until("lost-.*", now + 1).await.unwrap().changes(None).await.unwrap();
    assert!(stream.try_next().await.unwrap().is_some());
    broker().call("delete", "lost-a", json!({}));
    let error = stream.try_collect::<Vec<_>>().await.unwrap_err();
    assert!(error.to_string().contains("deleted while it was read"), "{error}");
}
