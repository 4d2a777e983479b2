//! Every type and table layout, exchanged with the Java client in both directions.

use arrow::array::{Array, AsArray};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use arrow::util::display::array_value_to_string;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Db, KEYED_FORMATS, LOG_FORMATS, since, sorted, supported};

/// Each type with its edge values, in the peer's notation. Java cannot read a time before 1970
/// with digits below the millisecond from an Arrow log, so there is none.
pub fn edges() -> Vec<(&'static str, Value)> {
    let (first, last) = ("0001-01-01T00:00:00", "9999-12-31T23:59:59");
    let nines = "9".repeat(38);
    let mut edges = vec![
        ("BOOLEAN", json!([true, false])),
        ("TINYINT", json!([i8::MIN, i8::MAX, 0, -1])),
        ("SMALLINT", json!([i16::MIN, i16::MAX, 0, -1])),
        ("INT", json!([i32::MIN, i32::MAX, 0, -1, 128])),
        ("BIGINT", json!([i64::MIN, i64::MAX, 0, -1, 1_i64 << 32])),
        ("CHAR(3)", json!(["abc", "x y"])),
        ("STRING", json!(["", "seven77", "eight888", "é漢🙂", "it's\n\"x\"", "long".repeat(50)])),
        ("BINARY(3)", json!(["000000", "ff0080"])),
        ("BYTES", json!(["", "00", "ff".repeat(130)])),
        ("DECIMAL(5, 2)", json!(["999.99", "-999.99", "0.00", "-0.01"])),
        ("DECIMAL(18, 0)", json!(["999999999999999999", "-999999999999999999"])),
        ("DECIMAL(19, 4)", json!(["999999999999999.9999", "-0.0128", "0.0128"])),
        ("DECIMAL(38, 0)", json!([nines, format!("-{nines}"), "0", "-1"])),
        ("DATE", json!(["0001-01-01", "1969-12-31", "2024-02-29", "9999-12-31"])),
        ("TIME(0)", json!(["00:00:00", "23:59:59"])),
        ("TIME(3)", json!(["00:00:00.001", "23:59:59.999"])),
        ("TIME(6)", json!(["00:00:00", "01:02:03.12"])),
        ("TIME(9)", json!(["00:00:00", "23:59:59.999"])),
        ("TIMESTAMP(0)", json!([first, last, "1969-12-31T23:59:59"])),
        ("TIMESTAMP(3)", json!([first, format!("{last}.999"), "1969-12-31T23:59:59.999"])),
        ("TIMESTAMP(6)", json!([first, format!("{last}.999999"), "1970-01-01T00:00:00.000001"])),
        ("TIMESTAMP(9)", json!(["1678-01-01T00:00:00", "2262-04-11T23:47:16.854775807"])),
        ("TIMESTAMP_LTZ(3)", json!([format!("{first}Z"), format!("{last}.999Z")])),
        ("TIMESTAMP_LTZ(9)", json!(["1970-01-01T00:00:00Z", "2024-02-29T01:02:03.123456789Z"])),
        ("FLOAT", json!(["NaN", "Infinity", "-Infinity", -0.0, 0.1, 3.4028235e38])),
        ("DOUBLE", json!(["NaN", "Infinity", "-Infinity", -0.0, 0.1, 1.5e308, 1e-300])),
        ("ARRAY<INT>", json!([[], [null], [1, null, i32::MIN]])),
        ("ARRAY<ARRAY<STRING>>", json!([[[]], [null, ["a", null, "more than eight"]]])),
        ("MAP<STRING, BIGINT>", json!([[], [["a", 1], ["b", null]]])),
        ("ROW<a INT, b STRING>", json!([[null, null], [1, "more than eight"]])),
        ("ARRAY<ROW<d DECIMAL(20, 2), e DATE>>", json!([[null], [["-1.50", "2024-02-29"]]])),
    ];
    edges.retain(|(name, _)| since(0, 9) || !name.contains('<'));
    edges
}

/// So many of the first [`edges`] serve as keys.
const KEY_TYPES: usize = 24;

fn to_json(array: &dyn Array, row: usize) -> Value {
    let items = |array: &dyn Array| (0..array.len()).map(|i| to_json(array, i)).collect();
    let text = || array_value_to_string(array, row).unwrap();
    let float = |text: String| match text.as_str() {
        "NaN" => json!("NaN"),
        "inf" => json!("Infinity"),
        "-inf" => json!("-Infinity"),
        _ => json!(text.parse::<f64>().unwrap()),
    };
    match array.data_type() {
        _ if array.is_null(row) => Value::Null,
        DataType::Float32 => float(array.as_primitive::<Float32Type>().value(row).to_string()),
        DataType::Float64 => float(array.as_primitive::<Float64Type>().value(row).to_string()),
        DataType::List(_) => Value::Array(items(&array.as_list::<i32>().value(row))),
        DataType::Map(..) => Value::Array(items(&array.as_map().value(row))),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| to_json(field, row)).collect()
        }
        other if other.is_integer() || *other == DataType::Boolean => text().parse().unwrap(),
        other if other.is_temporal() => {
            let text = text();
            let (time, zone) = text.split_at(text.trim_end_matches('Z').len());
            let time = if time.contains('.') { time.trim_end_matches('0') } else { time };
            json!(format!("{time}{zone}"))
        }
        _ => json!(text()),
    }
}

/// Rows as sorted text. Floats are rounded, as JSON parsers differ in their last digit.
pub fn canonical<'a>(rows: impl IntoIterator<Item = &'a Value>) -> Vec<String> {
    fn round(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(round).collect(),
            _ if value.is_f64() => json!(format!("{:.13e}", value.as_f64().unwrap())),
            _ => value.clone(),
        }
    }
    sorted(rows.into_iter().map(round))
}

pub async fn read(db: &Db, sql: &str) -> Vec<String> {
    let mut rows: Vec<Value> = Vec::new();
    for batch in db.batches(sql).await {
        for row in 0..batch.num_rows() {
            rows.push(batch.columns().iter().map(|column| to_json(column, row)).collect());
        }
    }
    canonical(&rows)
}

fn create(db: &Db, table: &str, types: &[&str], options: &Value) {
    let names: Vec<_> = (0..types.len()).map(|i| format!("c{i}")).collect();
    let columns: Vec<_> = names.iter().map(String::as_str).zip(types.iter().copied()).collect();
    db.peer().create_table(&db.table(table), &columns, options.clone());
}

/// Has Java create a table with an INT `c0` and every type, and fill it with the edge values and
/// NULLs. Returns the rows.
pub fn table_of_every_type(db: &Db, table: &str, options: &Value) -> Vec<Value> {
    let edges = edges();
    let types: Vec<_> = ["INT"].into_iter().chain(edges.iter().map(|(name, _)| *name)).collect();
    create(db, table, &types, options);
    let row = |i: usize| -> Value {
        [json!(i)].into_iter().chain(edges.iter().map(|(_, values)| values[i].clone())).collect()
    };
    let rows: Vec<_> = (0..8).map(row).collect();
    if options["primary_key"].is_null() {
        db.peer().append(&db.table(table), &rows);
    } else {
        db.peer().upsert(&db.table(table), &rows);
    }
    rows
}

#[tokio::test]
async fn edge_values_survive_every_log_format_both_ways() {
    let db = Db::new().await;
    for (i, (key, value)) in supported(LOG_FORMATS).into_iter().enumerate() {
        let rows = table_of_every_type(&db, &format!("t{i}"), &json!({"properties": {key: value}}));
        assert_eq!(read(&db, &format!("SELECT * FROM t{i}")).await, canonical(&rows), "{value}");
        db.run(&format!("CREATE TABLE u{i} LIKE t{i}; INSERT INTO u{i} SELECT * FROM t{i}")).await;
        let copied = db.peer().rows(&db.table(&format!("u{i}")));
        // Java's reader of INDEXED rows drops a BINARY's trailing zeros, whoever wrote them.
        let original = db.peer().rows(&db.table(&format!("t{i}")));
        let expected = if value == "INDEXED" { &original } else { &rows };
        assert_eq!(canonical(&copied), canonical(expected), "{value}");
    }
}

#[tokio::test]
async fn each_type_can_be_read_alone() {
    let db = Db::new().await;
    for (table, format) in supported([("a", "ARROW"), ("b", "INDEXED"), ("c", "COMPACTED")]) {
        let options = json!({"properties": {"table.log.format": format}});
        let rows = table_of_every_type(&db, table, &options);
        for column in 0..=edges().len() {
            let expected: Vec<_> = rows.iter().map(|row| json!([row[column]])).collect();
            let sql = format!("SELECT c{column} FROM {table}");
            assert_eq!(read(&db, &sql).await, canonical(&expected), "{sql}");
        }
    }
}

#[tokio::test]
async fn edge_values_survive_changelog_snapshot_and_lookup_both_ways() {
    let db = Db::new().await;
    for (i, (key, value)) in supported(KEYED_FORMATS).into_iter().enumerate() {
        let options = json!({"primary_key": ["c0"], "properties": {key: value}});
        let rows = canonical(&table_of_every_type(&db, &format!("t{i}"), &options));
        db.await_snapshots(&format!("t{i}")).await;
        for sql in [
            format!("SELECT * EXCEPT (__row_kind) FROM t{i}$log"),
            format!("SELECT * FROM t{i}"),
            format!("SELECT * FROM t{i} WHERE c0 IN (0, 1, 2, 3, 4, 5, 6, 7, 8)"),
        ] {
            assert_eq!(read(&db, &sql).await, rows, "{sql}");
        }
        db.run(&format!("CREATE TABLE u{i} LIKE t{i}; INSERT INTO u{i} SELECT * FROM t{i}")).await;
        assert_eq!(canonical(&db.peer().rows(&db.table(&format!("u{i}")))), rows, "{value}");
    }
}

/// Each row of a table's log with its partition and bucket, as Java reads them.
fn placement(db: &Db, table: &str) -> Vec<String> {
    let log = db.peer().log(&db.table(table));
    let rows: Vec<_> = log.iter().map(|r| json!([r.partition, r.bucket, r.row])).collect();
    canonical(&rows)
}

#[tokio::test]
async fn key_of_every_type_goes_to_the_bucket_that_java_picks() {
    let db = Db::new().await;
    let edges = edges();
    let keys = &edges[..KEY_TYPES];
    let types: Vec<_> = keys.iter().map(|(name, _)| *name).collect();
    let names: Vec<_> = (0..KEY_TYPES).map(|i| format!("c{i}")).collect();
    let mut rng = StdRng::seed_from_u64(1);
    let mut pick = |values: &Value| values.as_array().unwrap().choose(&mut rng).unwrap().clone();
    let rows: Vec<Value> = (0..60).map(|_| keys.iter().map(|(_, v)| pick(v)).collect()).collect();
    create(&db, "t", &types, &json!({"buckets": 5, "bucket_keys": names}));
    db.peer().append(&db.table("t"), &rows);
    db.run("CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t").await;
    assert_eq!(placement(&db, "u"), placement(&db, "t"));
}

#[tokio::test]
async fn random_tables_agree_with_java() {
    let (db, edges) = (Db::new().await, edges());
    let peer = db.peer();
    for seed in 0..8 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (keyed, partitioned) = (seed % 2 == 0, seed % 4 >= 2);
        let partition = ("STRING", json!(["east", "west"]));
        // Each column, and whether it is part of the key.
        let mut columns = Vec::new();
        for is_key in [true, true, false, false, false, false] {
            let choices = if is_key { &edges[..KEY_TYPES] } else { &edges[..] };
            columns.push((choices.choose(&mut rng).unwrap(), is_key));
        }
        columns.shuffle(&mut rng);
        let mut key: Vec<_> = (0..6).filter(|i| columns[*i].1).map(|i| format!("c{i}")).collect();
        key.shuffle(&mut rng);
        let formats = if keyed { supported(KEYED_FORMATS) } else { supported(LOG_FORMATS) };
        let (property, format) = *formats.choose(&mut rng).unwrap();
        let mut options =
            json!({"buckets": 3, "bucket_keys": key, "properties": {property: format}});
        if partitioned {
            columns.push((&partition, true));
            key.push("c6".to_owned());
            options["partition_keys"] = json!(["c6"]);
        }
        if keyed {
            options["primary_key"] = json!(key);
        }
        let types: Vec<_> = columns.iter().map(|(column, _)| column.0).collect();
        let case = format!("seed {seed}: {types:?} {options}");
        let (t, u) = (format!("t{seed}"), format!("u{seed}"));
        create(&db, &t, &types, &options);
        if partitioned {
            for name in ["east", "west"] {
                peer.create_partition(&db.table(&t), &[("c6", name)]);
            }
        }
        let mut random_rows = |count: usize| -> Vec<Value> {
            let mut value = |values: &Value, is_key: bool| {
                // An index past the end gives NULL.
                let choices = values.as_array().unwrap().len() + usize::from(!is_key);
                values[rng.random_range(0..choices)].clone()
            };
            let row = |_| columns.iter().map(|(column, key)| value(&column.1, *key)).collect();
            (0..count).map(row).collect()
        };
        if keyed {
            peer.upsert(&db.table(&t), random_rows(30));
            db.await_snapshots(&t).await;
            peer.upsert(&db.table(&t), random_rows(5));
            peer.delete(&db.table(&t), random_rows(3));
        } else {
            peer.append_in_batches(&db.table(&t), random_rows(30), 10);
        }
        let ours = read(&db, &format!("SELECT * FROM {t}")).await;
        assert_eq!(ours, canonical(&peer.rows(&db.table(&t))), "{case}");

        db.run(&format!("CREATE TABLE {u} LIKE {t}; INSERT INTO {u} SELECT * FROM {t}")).await;
        let (original, copy) = (placement(&db, &t), placement(&db, &u));
        assert_eq!(copy.len(), ours.len(), "{case}");
        assert!(copy.iter().all(|row| original.contains(row)), "{case}\n{copy:?}\n{original:?}");
        assert_eq!(canonical(&peer.rows(&db.table(&u))), ours, "{case}");
    }
}

#[tokio::test]
async fn show_create_table_makes_the_same_table_again() {
    let db = Db::new().await;
    let options = json!({"primary_key": ["c0"], "buckets": 2, "comment": "it's all here",
        "properties": {"table.log.ttl": "3d", "owner": "o'neil"}});
    table_of_every_type(&db, "t", &options);
    let (definition, table_options) =
        (db.rows("SHOW CREATE TABLE t").await, db.rows("SELECT * FROM t$options").await);
    let schema = db.start("SELECT * FROM t").await.schema();
    db.run(&format!("DROP TABLE t; {}", definition[0])).await;
    assert_eq!(db.rows("SHOW CREATE TABLE t").await, definition);
    assert_eq!(db.rows("SELECT * FROM t$options").await, table_options);
    assert_eq!(db.start("SELECT * FROM t").await.schema(), schema);
}
