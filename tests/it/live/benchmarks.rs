//! The queries of Nexmark and TPC-H as live queries, against their batch answers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::catalog::MemTable;
use futures::StreamExt;
use rand::prelude::*;
use tpchgen::generators::*;
use tpchgen_arrow::*;

use super::{Answer, streaming};
use crate::support::{Db, cells, nexmark, tpch};

/// Makes `batches` the table `memory.public.name`, from which rows can be copied.
fn hold(db: &Db, name: &str, batches: Vec<RecordBatch>) {
    use datafusion::catalog::{CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider};

    let context = db.session.context();
    if context.catalog("memory").is_none() {
        let catalog = MemoryCatalogProvider::new();
        catalog.register_schema("public", Arc::new(MemorySchemaProvider::new())).unwrap();
        context.register_catalog("memory", Arc::new(catalog));
    }
    let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    context.register_table(format!("memory.public.{name}"), Arc::new(table)).unwrap();
}

/// Checks `queries` after each of some rounds of random inserts, updates and deletes. Each table comes
/// with a column of whole numbers that picks rows, and an assignment.
async fn follow(db: &Db, queries: Vec<String>, tables: &[(&str, &str, &str)]) {
    let (live, mut rng, mut answers) = (streaming(db).await, StdRng::seed_from_u64(1), Vec::new());
    for (table, number, _) in tables {
        db.run(&format!(
            "INSERT INTO {table} SELECT * FROM memory.public.{table} WHERE {number} % 11 <> 1"
        ))
        .await;
    }
    for sql in &queries {
        answers.push(Answer::of(&live, sql).await);
    }
    let mut has_rows = vec![false; queries.len()];
    for round in 0..3 {
        for (table, number, assignment) in tables.iter().filter(|_| round > 0) {
            let mut some = || format!("{number} % 13 = {}", rng.random_range(0..13));
            let (deleted, updated, inserted) = (some(), some(), some());
            db.run(&format!(
                "DELETE FROM {table} WHERE {deleted}; UPDATE {table} SET {assignment} WHERE {updated};
                 INSERT INTO {table} SELECT * FROM memory.public.{table} WHERE {inserted} OR {number} % 22 = {}",
                round * 11 - 10
            ))
            .await;
        }
        for (answer, has_rows) in answers.iter_mut().zip(&mut has_rows) {
            let expected = db.rows(&answer.sql).await;
            *has_rows |= !expected.is_empty();
            answer.reaches(&expected).await;
        }
    }
    let empty: Vec<_> = queries.iter().zip(has_rows).filter(|(_, has_rows)| !has_rows).collect();
    assert!(empty.is_empty(), "these prove nothing: {empty:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tpch_queries_follow_inserts_updates_and_deletes() {
    const SCALE: f64 = 0.005;
    let db = Db::new().await;
    let tables: [(_, _, Vec<_>); 8] = [
        (
            "nation",
            "n_nationkey",
            NationArrow::new(NationGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "region",
            "r_regionkey",
            RegionArrow::new(RegionGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "part",
            "p_partkey",
            PartArrow::new(PartGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "supplier",
            "s_suppkey",
            SupplierArrow::new(SupplierGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "partsupp",
            "ps_partkey, ps_suppkey",
            PartSuppArrow::new(PartSuppGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "customer",
            "c_custkey",
            CustomerArrow::new(CustomerGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "orders",
            "o_orderkey",
            OrderArrow::new(OrderGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
        (
            "lineitem",
            "l_orderkey, l_linenumber",
            LineItemArrow::new(LineItemGenerator::new(SCALE, 1, 1)).map(Result::unwrap).collect(),
        ),
    ];
    for (name, key, batches) in tables {
        hold(&db, name, batches);
        let rows = format!(
            "SELECT * FROM memory.public.{name} WHERE {}",
            name == "nation" || name == "region"
        );
        db.run(&format!("CREATE TABLE {name} (PRIMARY KEY ({key}) NOT ENFORCED) WITH ('bucket.num' = '2') AS {rows}")).await;
    }
    // With the published parameters, some queries have no rows at this scale.
    let loosened = [
        ("> 300", "> 250"),
        ("p_size = 15", "p_size < 15"),
        ("'forest%'", "'%'"),
        ("'SAUDI ARABIA'", "'PERU'"),
        ("'GERMANY'", "'PERU'"),
        ("'CANADA'", "'PERU'"),
        ("'FRANCE'", "'IRAN'"),
    ];
    let text = |number| {
        loosened.iter().fold(tpch::text(number).unwrap(), |sql, (old, new)| sql.replace(old, new))
    };
    let changes = [
        ("part", "p_partkey", "p_size = p_size + 1"),
        ("supplier", "s_suppkey", "s_nationkey = (s_nationkey + 1) % 25"),
        (
            "partsupp",
            "(ps_partkey + ps_suppkey)",
            "ps_supplycost = ps_supplycost - 1, ps_availqty = ps_availqty / 2",
        ),
        ("customer", "c_custkey", "c_acctbal = -c_acctbal, c_mktsegment = 'BUILDING'"),
        ("orders", "o_orderkey", "o_custkey = o_custkey + 1, o_orderstatus = 'F'"),
        (
            "lineitem",
            "(l_orderkey + l_linenumber)",
            "l_quantity = l_quantity + 9, l_shipdate = l_receiptdate",
        ),
    ];
    follow(&db, (1..=22).map(text).collect(), &changes).await;
}

const EVENTS: usize = 6000;
/// So that the events span a minute.
const RATE: usize = 100;

async fn auction_site(constraint: &str) -> Db {
    let db = Db::new().await;
    for ((name, columns), rows) in nexmark::TABLES.into_iter().zip(nexmark::events(0..EVENTS, RATE))
    {
        db.run(&format!("CREATE TABLE {name} ({columns}, {constraint}) WITH ('bucket.num' = '2')"))
            .await;
        hold(&db, name, vec![rows]);
    }
    db.run(&format!(
        "CREATE TABLE side {}; INSERT INTO side SELECT value, 'v' FROM generate_series(1000, 1300)",
        nexmark::SIDE
    ))
    .await;
    db
}

/// All but number 12, whose windows are those of the clock.
fn repeatable() -> Vec<String> {
    (0..=22).filter(|number| *number != 12).map(|number| nexmark::query(number, false).0).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn nexmark_queries_follow_inserts_updates_and_deletes() {
    let changes = [
        ("person", "id", "state = 'CA'"),
        ("auction", "id", "category = 10, expires = expires + INTERVAL '5' SECOND"),
        ("bid", "id", "price = price * 3, ts = ts + INTERVAL '7' SECOND"),
    ];
    follow(&auction_site("PRIMARY KEY (id) NOT ENFORCED").await, repeatable(), &changes).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nexmark_queries_on_logs_close_their_windows() {
    let db = auction_site(nexmark::WATERMARK).await;
    let (live, mut answers) = (streaming(&db).await, Vec::new());
    for (table, _) in nexmark::TABLES {
        db.run(&format!("INSERT INTO {table} SELECT * FROM memory.public.{table} ORDER BY ts"))
            .await;
    }
    let mut by_clock = live.start(&nexmark::query(12, false).0.replace("'10'", "'1'")).await;
    let mut bids = db.rows("SELECT count(*) FROM bid").await[0].parse::<usize>().unwrap();
    while bids > 0 {
        let rows =
            cells(&[crate::support::within("a window", by_clock.next()).await.unwrap().unwrap()]);
        bids -= rows.iter().map(|row| row[1].parse::<usize>().unwrap()).sum::<usize>();
    }
    for sql in repeatable() {
        let is_windowed = sql.contains("DESCRIPTOR") || sql.contains("SESSION");
        answers.push((is_windowed.then_some(db.rows(&sql).await), sql));
    }
    // These rows close all windows but their own.
    for (table, _) in nexmark::TABLES {
        db.run(&format!("INSERT INTO {table} (id, ts) VALUES (-1, '2026-01-01 12:00:00')")).await;
    }
    for (closed, sql) in answers {
        let expected = match closed {
            Some(closed) => closed,
            None => db.rows(&sql).await,
        };
        Answer::of(&live, &sql).await.reaches(&expected).await;
    }
}
