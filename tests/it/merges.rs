//! `MERGE` and the statements that run as one: against a model, and in sessions with limits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_fluss::{FlussCatalog, FlussSession, install_planner};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::{Db, sorted, within};

const KEYED: &str = "(k INT, v INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '3')";

/// Each key's value.
type Model = BTreeMap<i32, Option<i32>>;
/// A key and a value.
type Row = (Option<i32>, Option<i32>);

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Both,
    Source,
    Target,
}

#[derive(Clone, Copy, PartialEq)]
enum Action {
    /// Inserts or updates, and adds this to the value.
    Write(i32),
    Delete,
    Nothing,
}

/// A clause, which holds where the value is above the number, if it has one.
type Clause = (Side, Option<i32>, Action);

fn text(value: Option<i32>) -> String {
    value.map_or("NULL".to_owned(), |value| value.to_string())
}

fn when(&(side, above, action): &Clause) -> String {
    let (matched, value) = match side {
        Side::Both => ("MATCHED", "s.v"),
        Side::Source => ("NOT MATCHED", "v"),
        Side::Target => ("NOT MATCHED BY SOURCE", "v"),
    };
    let action = match (action, side) {
        (Action::Write(more), Side::Source) => format!("INSERT VALUES (k, v + {more})"),
        (Action::Write(more), _) => format!("UPDATE SET v = {value} + {more}"),
        (Action::Delete, _) => "DELETE".to_owned(),
        (Action::Nothing, _) => "DO NOTHING".to_owned(),
    };
    let condition = above.map_or(String::new(), |above| format!(" AND {value} > {above}"));
    format!("WHEN {matched}{condition} THEN {action}")
}

/// The table after a merge and the number of changes, unless the merge must fail.
fn merged(
    table: &Model,
    source: &[Row],
    clauses: &[Clause],
    skips: bool,
) -> Option<(Model, usize)> {
    let side = |key: Option<i32>| match key.is_some_and(|key| table.contains_key(&key)) {
        true => Side::Both,
        false => Side::Source,
    };
    let left = table.iter().filter(|(key, _)| source.iter().all(|row| row.0 != Some(**key)));
    let left = left.map(|(key, value)| (Side::Target, Some(*key), *value));
    let (mut after, mut changed) = (table.clone(), BTreeSet::new());
    for (side, key, value) in source.iter().map(|&(key, value)| (side(key), key, value)).chain(left)
    {
        let holds = |it: &&Clause| it.0 == side && (it.1.is_none() || value > it.1);
        let action = clauses.iter().find(holds).map_or(Action::Nothing, |clause| clause.2);
        match action {
            Action::Nothing => {}
            _ if !changed.insert(key?) => skips.then_some(())?,
            Action::Write(more) => _ = after.insert(key?, value.map(|value| value + more)),
            Action::Delete => _ = after.remove(&key?),
        }
    }
    Some((after, changed.len()))
}

/// A statement over the source `s`, the clauses that it amounts to, and whether it skips repeats.
fn statement(rng: &mut StdRng, s: &str) -> (String, Vec<Clause>, bool) {
    let (above, more) = (rng.random_range(0..6), rng.random_range(0..3));
    let update = (Side::Both, Some(above), Action::Write(more));
    let insert = (Side::Source, None, Action::Write(0));
    let (matches, conflict) = (
        format!("t.k = s.k AND s.v > {above}"),
        format!("INSERT INTO t SELECT * FROM {s} ON CONFLICT"),
    );
    match rng.random_range(0..8) {
        0 => {
            (format!("UPDATE t SET v = s.v + {more} FROM {s} WHERE {matches}"), vec![update], false)
        }
        1 => {
            let delete = (Side::Both, Some(above), Action::Delete);
            (format!("DELETE FROM t USING {s} WHERE {matches}"), vec![delete], true)
        }
        2 => (format!("{conflict} DO NOTHING"), vec![insert], true),
        3 => {
            let set = format!("SET v = excluded.v + {more} WHERE excluded.v > {above}");
            (format!("{conflict} DO UPDATE {set}"), vec![update, insert], false)
        }
        _ => {
            let mut clauses: Vec<Clause> = Vec::new();
            for _ in 0..rng.random_range(1..7) {
                let side = [Side::Both, Side::Source, Side::Target][rng.random_range(0..3)];
                let action = match rng.random_range(0..5) {
                    0 => Action::Nothing,
                    1 if side != Side::Source => Action::Delete,
                    more => Action::Write(more),
                };
                if !clauses.iter().any(|it| it.0 == side && it.1.is_none()) {
                    clauses.push((
                        side,
                        rng.random_bool(0.6).then(|| rng.random_range(0..10)),
                        action,
                    ));
                }
            }
            let whens = Vec::from_iter(clauses.iter().map(when)).join(" ");
            (format!("MERGE INTO t USING {s} ON t.k = s.k {whens}"), clauses, false)
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_merges_do_what_a_model_does() {
    let looks_up = Db::new().await;
    looks_up.run(&format!("CREATE TABLE t {KEYED}")).await;
    let scans = looks_up.reconnect(&[("client.lookup.join.max-rows", "0")]).await;
    let (mut rng, mut table, mut failures) = (StdRng::seed_from_u64(7), Model::new(), 0);
    for round in 0..80 {
        let db = if round % 2 == 0 { &looks_up } else { &scans };
        let count = rng.random_range(1..6);
        let mut maybe = |chance, most| rng.random_bool(chance).then(|| rng.random_range(0..most));
        let source: Vec<Row> = (0..count).map(|_| (maybe(0.97, 16), maybe(0.85, 10))).collect();
        let cell = |value| format!("CAST({} AS INT)", text(value));
        let rows =
            Vec::from_iter(source.iter().map(|&(k, v)| format!("({}, {})", cell(k), cell(v))));
        let (sql, clauses, skips) =
            statement(&mut rng, &format!("(VALUES {}) s(k, v)", rows.join(", ")));
        match merged(&table, &source, &clauses, skips) {
            Some((after, count)) => {
                db.check(&sql, &[&count.to_string()]).await;
                table = after;
            }
            None => {
                db.refuses(&sql, "No rows were written").await;
                failures += 1;
            }
        }
        let expected = sorted(table.iter().map(|(k, v)| format!("{k}|{}", text(*v))));
        assert_eq!(db.rows("SELECT * FROM t").await, expected, "{sql}");
    }
    assert!((4..40).contains(&failures), "{failures}");
}

/// Each statement, with a source that has the columns `k` and `v`.
fn with_source(source: &str) -> [String; 5] {
    [
        format!("MERGE INTO t USING {source} s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = s.v"),
        format!("UPDATE t SET v = s.v FROM {source} s WHERE t.k = s.k"),
        format!("INSERT INTO t SELECT * FROM {source} s ON CONFLICT DO UPDATE SET v = excluded.v"),
        format!("DELETE FROM t USING {source} s WHERE t.k = s.k"),
        format!("INSERT INTO t SELECT * FROM {source} s ON CONFLICT DO NOTHING"),
    ]
}

const ONE_ROW: &str = "(SELECT * FROM (VALUES (1, 1)) AS one(k, v))";

async fn filled() -> Db {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE t {KEYED}; INSERT INTO t SELECT value, 0 FROM generate_series(1, 100)"
    ))
    .await;
    db
}

#[tokio::test(flavor = "multi_thread")]
async fn small_source_does_not_scan_the_table() {
    let db = filled().await;
    for sql in with_source(ONE_ROW) {
        let plan = db.explain(&sql).await;
        assert!(plan.contains("FlussWriteExec") && !plan.contains("FlussScanExec"), "{plan}");
        db.check(&sql, &["1"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_of_access_cover_the_statements_and_their_sources() {
    let db = filled().await;
    let builder = || FlussSession::builder(db.connection.clone());
    let read_only = db.through(builder().read_only(true).build().unwrap()).await;
    for sql in
        with_source(ONE_ROW).into_iter().chain(["DELETE FROM t AS a WHERE a.k = 1".to_owned()])
    {
        for prefix in ["", "EXPLAIN ANALYZE ", "PREPARE p AS ", "WITH w AS (SELECT 1) "] {
            read_only.refuses(&format!("{prefix}{sql}"), "read-only").await;
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("rows.csv");
    std::fs::write(&file, "k,v\n1,1\n").unwrap();
    let (file, enclosed) = (format!("'{}'", file.display()), builder().external_access(false));
    let enclosed = db.through(enclosed.build().unwrap()).await;
    let in_clause = format!(
        "MERGE INTO t USING {ONE_ROW} s ON t.k = s.k WHEN MATCHED THEN UPDATE SET v = (SELECT max(v) FROM {file})"
    );
    let in_with = with_source("w").map(|sql| format!("WITH w AS (SELECT * FROM {file}) {sql}"));
    let reading: Vec<_> =
        [in_clause].into_iter().chain(with_source(&file)).chain(in_with).collect();
    for sql in &reading {
        enclosed.refuses(sql, "external access is off").await;
    }
    db.check("SELECT count(*), sum(v) FROM t", &["100|0"]).await;
    for sql in &reading {
        db.check(sql, &["1"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn context_without_a_session_refuses_them() {
    let db = filled().await;
    let config = SessionConfig::new().with_default_catalog_and_schema("fluss", &db.name);
    let context = SessionContext::new_with_config(config);
    context.register_catalog("fluss", Arc::new(FlussCatalog::new(db.connection.clone())));
    for _ in 0..2 {
        assert!(context.sql("SELECT * FROM t").await.is_ok());
        for sql in with_source(ONE_ROW) {
            assert!(async { context.sql(&sql).await?.collect().await }.await.is_err(), "{sql}");
        }
        install_planner(&context);
    }
    db.check("SELECT count(*), sum(v) FROM t", &["100|0"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn changes_beyond_the_memory_limit_wait_on_disk() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (k BIGINT, v STRING, PRIMARY KEY (k) NOT ENFORCED)").await;
    let session = FlussSession::builder(db.connection.clone())
        .config(SessionConfig::new().with_batch_size(128))
        .runtime(RuntimeEnvBuilder::new().with_memory_limit(16 << 20, 1.0).build_arc().unwrap());
    let small = db.through(session.build().unwrap()).await;
    let merge = |last: &str| {
        format!(
            "MERGE INTO t USING generate_series(1, 4000) s ON k = value
             WHEN NOT MATCHED THEN INSERT VALUES (CASE value WHEN 4000 THEN {last} ELSE value END, repeat('x', 6000) || value)"
        )
    };
    small.refuses(&merge("1"), "the key (k) = (1)").await;
    db.check("SELECT count(*) FROM t", &["0"]).await;
    let output = small.start(&merge("0")).await;
    let write = output.plan().unwrap();
    assert_eq!(within("the merge", output.row_count()).await.unwrap(), 4000);
    assert!(write.metrics().unwrap().spilled_rows() > Some(3000));
    db.check("SELECT count(*), sum(k), min(length(v)) FROM t", &["4000|7998000|6001"]).await;
}
