//! Seeded changes under every merge engine, made in turn by Java and by SQL, and read by both.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::support::{Db, since, sorted};

const PARTS: [&str; 2] = ["a", "b"];

/// A row's `n` and `v`.
type Values = (i64, Option<i64>);

/// What the manual of Fluss says that a merge engine keeps.
fn merge(engine: &str, old: Values, new: Values) -> Values {
    match engine {
        "first_row" => old,
        "versioned" if new.0 < old.0 => old,
        "aggregation" => (old.0 + new.0, new.1.or(old.1)),
        _ => new,
    }
}

fn create(db: &Db, table: &str, engine: &str, partitioned: bool) {
    let mut options = json!({"primary_key": ["k", "p"], "buckets": 2, "properties": {}});
    if engine != "default" {
        options["properties"]["table.merge-engine"] = json!(engine);
    }
    match engine {
        "versioned" => {
            options["properties"]["table.merge-engine.versioned.ver-column"] = json!("n")
        }
        "aggregation" => {
            options["aggregates"] = json!({"n": "sum", "v": "last_value_ignore_nulls"})
        }
        _ => {}
    }
    if partitioned {
        options["partition_keys"] = json!(["p"]);
    }
    let columns = [("k", "INT"), ("p", "STRING"), ("n", "BIGINT"), ("v", "BIGINT")];
    db.peer().create_table(table, &columns, options);
    if partitioned {
        PARTS.iter().for_each(|&p| db.peer().create_partition(table, &[("p", p)]));
    }
}

/// A row in the peer's notation, as a line of a query's result.
fn line(row: &Value) -> String {
    let cells: Vec<_> = row.as_array().unwrap().iter().map(Value::to_string).collect();
    cells.join("|").replace('"', "").replace("null", "NULL")
}

async fn agrees_with_java(db: &Db, engine: &str, partitioned: bool, seed: u64) {
    let name = format!("t{seed}");
    let (table, peer) = (db.table(&name), db.peer());
    create(db, &table, engine, partitioned);
    let mut rng = StdRng::seed_from_u64(seed);
    let key = |rng: &mut StdRng| (rng.random_range(0..8_i32), PARTS[rng.random_range(0..2_usize)]);
    let mut model: BTreeMap<(i32, &str), Values> = BTreeMap::new();
    for step in 0..6 {
        let by_java = step % 2 == 0;
        let mut rows = Vec::new();
        for _ in 0..10 {
            let (k, p) = key(&mut rng);
            let v = Some(rng.random_range(0..1000_i64)).filter(|v| v % 4 != 0);
            let new: Values = (rng.random_range(-3..4), v);
            model.entry((k, p)).and_modify(|old| *old = merge(engine, *old, new)).or_insert(new);
            rows.push(json!([k, p, new.0, new.1]));
        }
        if by_java {
            peer.upsert(&table, &rows);
        } else {
            let tuple = |row: &Value| {
                format!("({}, '{}', {}, {})", row[0], row[1].as_str().unwrap(), row[2], row[3])
            };
            let tuples: Vec<_> = rows.iter().map(tuple).collect();
            db.run(&format!("INSERT INTO {name} VALUES {}", tuples.join(", "))).await;
        }
        // Only the default engine deletes.
        if engine == "default" {
            let (k, p) = key(&mut rng);
            model.remove(&(k, p));
            if by_java {
                peer.delete(&table, [(k, p)]);
            } else {
                db.run(&format!("DELETE FROM {name} WHERE k = {k} AND p = '{p}'")).await;
            }
        }
        if step == 2 {
            db.await_snapshots(&name).await;
        }

        let case = format!("{engine}, seed {seed}, step {step}");
        let row =
            |key: &(i32, &str)| model.get(key).map(|(n, v)| line(&json!([key.0, key.1, n, v])));
        let expected = sorted(model.keys().filter_map(row));
        assert_eq!(db.rows(&format!("SELECT * FROM {name}")).await, expected, "{case}");
        let (k, p) = key(&mut rng);
        let lookup = format!("SELECT * FROM {name} WHERE k = {k} AND p = '{p}'");
        assert_eq!(db.rows(&lookup).await, sorted(row(&(k, p))), "{case}");
        assert_eq!(peer.lookup(&table, (k, p)).as_ref().map(line), row(&(k, p)), "{case}: Java");
        if step == 5 {
            db.await_snapshots(&name).await;
            assert_eq!(sorted(peer.rows(&table).iter().map(line)), expected, "{case}: Java");
        }
    }
}

#[tokio::test]
async fn random_changes_under_every_merge_engine_agree_with_java() {
    let mut engines = vec!["default", "first_row", "versioned"];
    if since(0, 9) {
        engines.push("aggregation");
    }
    let db = Db::new().await;
    let cases = engines.into_iter().flat_map(|engine| [(engine, false), (engine, true)]);
    for (seed, (engine, partitioned)) in (0..).zip(cases) {
        agrees_with_java(&db, engine, partitioned, seed).await;
    }
}
