//! What Fluss 1.0 adds to the protocol, shown by a proxy that rewrites an older server's answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fluss_rs::config::Config;
use fluss_rs::metadata::TablePath;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};

use crate::proxied::{NO_CACHE, Proxied, api};
use crate::support::eventually;
use crate::support::proxy::Answer;

const CREATE_TABLE: i16 = 1005;
const PRODUCE: i16 = 1014;

/// Declares messages, with the tags that `FlussApi.proto` of the `fluss-rs` crate gives.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($prost:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, Message)]
        struct $name {
            $(#[prost($($prost)*)] $field: $type,)*
        }
    )*};
}

messages! {
    Failure { code: i32 = (int32, tag = "1"), }
    TableInfo { json: String = (string, tag = "3"), }
    TableMetadata { json: String = (string, tag = "4"), }
    Partitions { all: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "1"), }
    Metadata {
        coordinator: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "1"),
        tablets: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "2"),
        tables: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "3"),
        partitions: Vec<Vec<u8>> = (bytes = "vec", repeated, tag = "4"),
    }
    ListOffsets { count: i32 = (int32, tag = "7"), }
    Fetch { tables: Vec<FetchTable> = (message, repeated, tag = "3"), }
    FetchTable { buckets: Vec<Routed> = (message, repeated, tag = "4"), }
    Lookup { buckets: Vec<Routed> = (message, repeated, tag = "2"), }
    Produce { buckets: Vec<Produced> = (message, repeated, tag = "4"), }
    Produced { records: Vec<u8> = (bytes = "vec", tag = "3"), }
    Routed { count: i32 = (int32, tag = "5"), }
}

fn fail(answer: &mut Answer, code: i32) {
    (answer.failed, answer.body) = (true, Failure { code }.encode_to_vec());
}

/// Changes the table that `answer` describes, if it describes one.
fn alter(answer: &mut Answer, change: impl Fn(&mut Value)) {
    if answer.key == api::TABLE_INFO && !answer.failed {
        let json = TableInfo::decode(&answer.body[..]).unwrap().json;
        let mut table: Value = serde_json::from_str(&json).unwrap();
        change(&mut table);
        // The last value of a field wins.
        answer.body.extend(TableInfo { json: table.to_string() }.encode_to_vec());
    }
}

/// Shows tables whose bucket count has become 5, while their partitions keep 2.
fn rescaled(answer: &mut Answer) {
    alter(answer, |table| table["bucket_count"] = json!(5));
    let request = answer.request.clone();
    let counts = |buckets: Vec<Routed>| buckets.into_iter().map(|bucket| bucket.count);
    let named: Vec<i32> = match answer.key {
        _ if answer.failed => Vec::new(),
        api::PARTITIONS => {
            let mut partitions = Partitions::decode(&answer.body[..]).unwrap();
            partitions.all.iter_mut().for_each(|partition| partition.extend([4_u8 << 3, 2]));
            answer.body = partitions.encode_to_vec();
            Vec::new()
        }
        api::METADATA => {
            let mut metadata = Metadata::decode(&answer.body[..]).unwrap();
            metadata.partitions.iter_mut().for_each(|partition| partition.extend([5_u8 << 3, 2]));
            answer.body = metadata.encode_to_vec();
            Vec::new()
        }
        api::OFFSETS => vec![ListOffsets::decode(&request[..]).unwrap().count],
        api::FETCH => {
            let tables = Fetch::decode(&request[..]).unwrap().tables;
            tables.into_iter().flat_map(|table| counts(table.buckets)).collect()
        }
        api::LOOKUP => counts(Lookup::decode(&request[..]).unwrap().buckets).collect(),
        _ => Vec::new(),
    };
    if named.iter().any(|count| *count != 2) {
        fail(answer, 74);
    }
}

#[tokio::test]
async fn reads_name_the_bucket_count_of_their_partition() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[]).await;
    db.run(
        "CREATE TABLE t (id BIGINT, p STRING, PRIMARY KEY (id, p) NOT ENFORCED) PARTITIONED BY (p)
           WITH ('bucket.num' = '2');
         INSERT INTO t SELECT value, 'a' FROM generate_series(1, 20)",
    )
    .await;
    fluss.rewrite(rescaled);
    let db = db.reconnect(&[NO_CACHE, ("client.request-timeout", "5s")]).await;
    for relation in ["t", "t$log", "fluss_scan('t', start => '2020-01-01')"] {
        db.check(&format!("SELECT sum(id) FROM {relation}"), &["210"]).await;
    }
    db.check("SELECT id FROM t WHERE p = 'a' AND id IN (1, 2, 3)", &["1", "2", "3"]).await;
}

#[tokio::test]
async fn passing_refusals_are_retried() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[NO_CACHE]).await;
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (7)").await;
    let select = "SELECT id FROM t";
    let mut cases = vec![
        (api::TABLE_INFO, 9, select),
        (api::TABLE_INFO, 65, select),
        (CREATE_TABLE, 65, "CREATE TABLE IF NOT EXISTS u (id INT)"),
    ];
    for key in [api::OFFSETS, api::FETCH] {
        cases.extend([3, 9, 14, 70, 74].map(|code| (key, code, select)));
    }
    for (key, code, sql) in cases {
        let db = db.reconnect(&[NO_CACHE]).await;
        let answers = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&answers);
        fluss.rewrite(move |answer| {
            if answer.key == key && count.fetch_add(1, Ordering::SeqCst) < 2 {
                fail(answer, code);
            }
        });
        let rows = db.rows(sql).await;
        assert!(sql != select || rows == ["7"], "call {key}, error {code}: {rows:?}");
        assert!(answers.load(Ordering::SeqCst) > 2, "call {key}, error {code}");
    }
}

#[tokio::test]
async fn value_layout_concerns_snapshots_alone() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[]).await;
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, v STRING); INSERT INTO t VALUES (1, 'a')",
    )
    .await;
    db.await_snapshots("t").await;
    let layout = |version: &'static str| {
        fluss.rewrite(move |answer| {
            alter(answer, |table| {
                table["properties"]["table.kv.value-layout-version"] = json!(version)
            });
        });
    };
    layout("2");
    db.reconnect(&[]).await.check("SELECT v FROM t WHERE id = 1", &["a"]).await;
    layout("99");
    db.reconnect(&[]).await.refuses("SELECT v FROM t", "value-layout-version").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn statistics_of_a_batch_are_those_that_the_official_client_writes() {
    let fluss = Proxied::shared().await;
    let db = fluss.db(&[("client.request-timeout", "2s")]).await;
    let columns = "(b BOOLEAN, t TINYINT, i INT, n BIGINT, f FLOAT, d DOUBLE, s STRING, m DECIMAL(9, 2),
        w DECIMAL(30, 4), day DATE, at TIME(3), t0 TIMESTAMP(0), t9 TIMESTAMP(9), z TIMESTAMP_LTZ(6),
        raw BYTES, nothing INT)";
    db.run(&format!(
        "CREATE TABLE rows {columns}; CREATE TABLE t {columns}; SELECT * FROM t;
         INSERT INTO rows VALUES
         (true, -1, 7, 5000000000, 0.5, -2.5, 'é, and longer than a slot', -1.25, -12345678901234567890.5,
          '1969-12-31', '23:59:59.999', '2024-01-01 00:00:01', '2024-01-01 00:00:01.000000001',
          '2024-01-01T00:00:01.000001Z', X'00', NULL),
         (false, 3, NULL, -1, -0.5, 1e300, 'a', 99.5, 1, '2024-02-29', '00:00:00', '1999-01-01 00:00:00',
          '1999-01-01 00:00:00', '2030-01-01T00:00:00Z', NULL, NULL)"
    ))
    .await;
    let rows = db.batches("SELECT * FROM rows").await.remove(0);
    let batches = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&batches);
    fluss.rewrite(move |answer| {
        let ask = |table: &mut Value| table["properties"]["table.statistics.columns"] = json!("*");
        alter(answer, ask);
        // The other client takes a table's definition from here.
        if answer.key == api::METADATA && !answer.failed {
            let mut metadata = Metadata::decode(&answer.body[..]).unwrap();
            for table in &mut metadata.tables {
                let mut json = TableMetadata::decode(&table[..]).unwrap().json.parse().unwrap();
                ask(&mut json);
                table.extend(TableMetadata { json: json.to_string() }.encode_to_vec());
            }
            answer.body = metadata.encode_to_vec();
        }
        if answer.key == PRODUCE {
            seen.lock()
                .push(Produce::decode(&answer.request[..]).unwrap().buckets.remove(0).records);
        }
    });
    // The magic, and the statistics after their length. A server before 1.0 refuses such a batch.
    let next = async || {
        eventually("a batch", || !batches.lock().is_empty()).await;
        let batch = batches.lock().pop().unwrap();
        let length = u32::from_le_bytes(batch[48..52].try_into().unwrap()) as usize;
        (batch[12], batch[52..52 + length].to_vec())
    };
    let _ = db.try_batches("INSERT INTO t SELECT * FROM rows").await;
    let ours = next().await;
    batches.lock().clear();

    let config =
        Config { bootstrap_servers: db.bootstrap(), writer_retries: 1, ..Config::default() };
    let client = fluss_rs::client::FlussConnection::new(config).await.unwrap();
    let table = client.get_table(&TablePath::new(db.name.as_str(), "t")).await.unwrap();
    let writer = table.new_append().unwrap().create_writer().unwrap();
    let _written = writer.append_arrow_batch(rows).unwrap();
    assert_eq!(ours, next().await);
    assert_eq!((ours.0, ours.1[1]), (1, 15));
}
