//! The schemas that producers register, and their versions.

use serde_json::{Value, json};

use super::scan;
use crate::support::Db;
use crate::support::pulsar::broker;

fn record(fields: Value) -> Value {
    json!({"type": "record", "name": "Row", "fields": fields})
}

async fn check(topic: &str, rows: &[&str]) {
    Db::new()
        .await
        .check(&format!("SELECT * EXCEPT (__row_kind) FROM {}", scan(topic, "")), rows)
        .await;
}

#[tokio::test]
async fn older_avro_messages_keep_their_values_as_java_resolves_them() {
    let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2});
    let kind =
        |symbols| json!({"type": "enum", "name": "Kind", "symbols": symbols, "default": "OTHER"});
    let inner = |fields| json!({"type": "record", "name": "Inner", "fields": fields});
    let old = record(json!([
        {"name": "gone", "type": "string", "default": ""},
        {"name": "cost", "type": decimal},
        {"name": "count", "type": "int"},
        {"name": "kind", "type": kind(json!(["A", "B", "OTHER"]))},
        {"name": "first", "type": inner(json!([{"name": "x", "type": "float"}]))},
        {"name": "more", "type": {"type": "array", "items": "Inner"}},
        {"name": "text", "type": "bytes"},
    ]));
    let new = record(json!([
        {"name": "count", "type": ["null", "long"]},
        {"name": "price", "aliases": ["cost"], "type": decimal, "default": "\u{0}"},
        {"name": "kind", "type": kind(json!(["OTHER", "A"]))},
        {"name": "first", "type": inner(json!([
            {"name": "y", "aliases": ["x"], "type": "double", "default": -1},
            {"name": "z", "type": "int", "default": 7},
        ]))},
        {"name": "more", "type": {"type": "array", "items": "Inner"}},
        {"name": "text", "type": "string"},
        {"name": "fee", "type": decimal, "default": "\u{ff}"},
    ]));
    let before = json!({
        "gone": "g", "cost": "\u{1}\u{2}", "count": 3, "kind": "B", "first": {"x": 0.5},
        "more": [{"x": 1.5}], "text": "hi",
    });
    let after = json!({
        "count": null, "price": "\u{5}", "kind": "A", "first": {"y": 2.5, "z": 1}, "more": [],
        "text": "ho", "fee": "\u{0}",
    });
    let topic = "public/brief/evolved";
    broker().call("subscribe", topic, json!({}));
    broker().send(topic, json!({"type": "AVRO", "schema": old, "values": [before]}));
    broker().send(topic, json!({"type": "AVRO", "schema": new, "values": [after]}));
    let resolved = broker().call("resolve", "", json!({"from": old, "to": new, "value": before}));
    let expected = json!({
        "count": 3, "price": "\u{1}\u{2}", "kind": "OTHER", "first": {"y": 0.5, "z": 7},
        "more": [{"y": 1.5, "z": 7}], "text": "hi", "fee": "\u{ff}",
    });
    assert_eq!(resolved, expected);
    let rows = [
        "3|2.58|OTHER|{y: 0.5, z: 7}|[{y: 1.5, z: 7}]|hi|-0.01",
        "NULL|0.05|A|{y: 2.5, z: 1}|[]|ho|0.00",
    ];
    check(topic, &rows).await;
}

#[tokio::test]
async fn times_of_java_are_read_alone_and_in_its_classes() {
    for (kind, time) in [
        ("INSTANT", "1969-12-31T23:59:58.123456789Z"),
        ("LOCAL_DATE", "2024-02-29"),
        ("LOCAL_TIME", "12:30:01.000000002"),
        ("LOCAL_DATE_TIME", "1900-02-28T12:30:01.000000002"),
    ] {
        broker().send(kind, json!({"type": kind, "values": [time]}));
        check(kind, &[time]).await;
    }
    for kind in ["JSON_EVENT", "AVRO_EVENT"] {
        let values = ["2024-02-29T12:30:00Z", "1969-12-31T23:59:58.250Z"];
        broker().send(kind, json!({"type": kind, "values": values, "batch": 2}));
        let rows = [
            "1969-12-31T23:59:58.250Z|1969-12-31|23:59:58.250|1969-12-31T23:59:58.250",
            "2024-02-29T12:30:00Z|2024-02-29|12:30:00|2024-02-29T12:30:00",
        ];
        let sql = format!("SELECT instant, day, clock, wall FROM {}", scan(kind, ""));
        Db::new().await.check(&sql, &rows).await;
    }
}

#[tokio::test]
async fn keys_and_values_are_two_columns_wherever_the_key_is_sent() {
    for encoding in ["INLINE", "SEPARATED"] {
        let values =
            json!([[1, "2024-02-29T12:30:00Z"], [2, null], [null, "1970-01-01T00:00:00Z"]]);
        for batch in [0, 3] {
            broker().send(encoding, json!({"type": encoding, "values": values, "batch": batch}));
        }
        let sql =
            format!("SELECT key, value.day, count(*) FROM {} GROUP BY 1, 2", scan(encoding, ""));
        Db::new().await.check(&sql, &["1|2024-02-29|2", "2|NULL|2", "NULL|1970-01-01|2"]).await;
    }
}

#[tokio::test]
async fn protobuf_is_read_by_either_kind_of_its_schema() {
    let file = r#"name: "row.proto" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
        enum_type { name: "Kind" value { name: "NONE" number: 0 } value { name: "BIG" number: 5 } }
        message_type { name: "Row"
          field { name: "id" number: 1 type: TYPE_UINT64 }
          field { name: "kind" number: 2 type: TYPE_ENUM type_name: "Kind" }
          field { name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
          field { name: "items" number: 4 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "Item" }
          field { name: "tags" number: 5 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: "TagsEntry" }
          nested_type { name: "Item" field { name: "n" number: 1 type: TYPE_SINT32 } }
          nested_type { name: "TagsEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_INT32 }
            field { name: "value" number: 2 type: TYPE_STRING } } }"#;
    let full = r#"id: 18446744073709551615 kind: BIG at { seconds: 1 nanos: 2 } items { n: -3 } items {}
        tags { key: 2 value: "b" } tags { key: 1 value: "a" }"#;
    broker().send("native", json!({"type": "PROTOBUF_NATIVE", "file": file, "values": [full, ""]}));
    let rows = [
        "0|NONE|NULL|[]|{}",
        "18446744073709551615|BIG|1970-01-01T00:00:01.000000002Z|[{n: -3}, {n: 0}]|{1: a, 2: b}",
    ];
    check("native", &rows).await;

    // Its class is `google.protobuf.Field`.
    let value = r#"kind: TYPE_BOOL number: 4 name: "x" options { name: "o" }"#;
    broker().send("listed", json!({"type": "PROTOBUF", "values": [value]}));
    let sql = format!("SELECT kind, number, name, packed, options FROM {}", scan("listed", ""));
    Db::new().await.check(&sql, &["8|4|x|false|[0a016f]"]).await;
}

#[tokio::test]
async fn declared_columns_read_csv_text_and_unregistered_avro() {
    let db = Db::new().await;
    let columns = "schema => 'id TINYINT, name STRING, ok BOOLEAN, tags ARRAY<INT>'";
    let rows = ["1|a,\"b\"|true|[1, 2]|+I", "2|NULL|false|NULL|+I"];
    broker().send("as-csv", json!({"values": ["1,\"a,\"\"b\"\"\",TRUE,1\u{2}2\r\n", " 2,,0,"]}));
    db.check(
        &format!("SELECT * FROM {}", scan("as-csv", &format!(", format => 'csv', {columns}"))),
        &rows,
    )
    .await;
    broker().send("as-text", json!({"values": ["1::a,\"b\"::true::1\u{2}2", "2::::false::"]}));
    let text = format!(", format => 'text', {columns}");
    db.check(
        &format!("SELECT * FROM {}", scan("as-text", &format!("{text}, field_delimiter => '::'"))),
        &rows,
    )
    .await;
    db.refuses(&format!("SELECT * FROM {}", scan("as-text", &text)), "2 fields for 4 columns")
        .await;

    let field = |name, kind| json!({"name": name, "type": kind});
    let fields = [
        field("id", json!("int")),
        field("m", json!({"type": "map", "values": "int"})),
        field("at", json!("long")),
    ];
    let schema = json!({"type": "record", "name": "r", "fields": fields});
    broker().send(
        "as-avro",
        json!({"unregistered": schema, "values": [{"id": 7, "m": {"a": 1}, "at": 1500}]}),
    );
    let avro = |columns| {
        format!(
            "SELECT * FROM {}",
            scan("as-avro", &format!(", format => 'avro', schema => '{columns}'"))
        )
    };
    db.check(
        &avro("id TINYINT, m MAP<STRING, SMALLINT>, at TIMESTAMP"),
        &["7|{a: 1}|1970-01-01T00:00:01.500|+I"],
    )
    .await;
    db.refuses(&avro("id INT"), "bytes are left").await;
}
