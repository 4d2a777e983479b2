//! Joins and aggregates that hold a table's strings as views.

use crate::support::{Db, sorted};

const ROWS: usize = 3000;

/// NULL, empty, short enough to lie in a view, or longer.
fn text(id: usize) -> Option<String> {
    (!id.is_multiple_of(11)).then(|| "é".repeat(id % 10))
}

fn shown(text: Option<String>) -> String {
    text.unwrap_or_else(|| "NULL".to_owned())
}

/// `t` has the ids below `ROWS`, and `u` every third id up to sixty times that.
async fn tables() -> Db {
    let db = Db::new().await;
    db.run(&format!(
        "CREATE TABLE t (id BIGINT, s STRING, b BYTES) WITH ('bucket.num' = '3');
         INSERT INTO t SELECT value, s, CAST(s AS BYTEA) FROM (
             SELECT value, CASE WHEN value % 11 > 0 THEN repeat('é', value % 10) END AS s FROM range({ROWS}));
         CREATE TABLE u (id BIGINT);
         INSERT INTO u SELECT value * 3 FROM range({})",
        20 * ROWS
    ))
    .await;
    db
}

async fn check(db: &Db, sql: &str, expected: impl IntoIterator<Item = String>) {
    let plan = db.explain(sql).await;
    assert!(plan.contains("Utf8View"), "{plan}");
    assert_eq!(sorted(db.rows(sql).await), sorted(expected), "{sql}");
}

#[tokio::test]
async fn views_change_no_row_and_no_type() {
    let db = tables().await;
    let columns = "t.id, s, CAST(b AS VARCHAR), arrow_typeof(s), arrow_typeof(b)";
    for (join, remainders) in [
        ("JOIN u ON t.id = u.id", &[0][..]),
        ("LEFT JOIN u ON t.id = u.id", &[0, 1, 2]),
        ("WHERE id IN (SELECT id FROM u)", &[0]),
        ("WHERE id NOT IN (SELECT id FROM u)", &[1, 2]),
    ] {
        let ids = (0..ROWS).filter(|id| remainders.contains(&(id % 3)));
        let rows = ids.map(|id| format!("{id}|{0}|{0}|Utf8|Binary", shown(text(id))));
        check(&db, &format!("SELECT {columns} FROM t {join}"), rows).await;
    }

    // The planner cannot tell how many rows `unnest` gives.
    let sql =
        "SELECT s, sum(n), arrow_typeof(s) FROM (SELECT s, unnest([1, 2]) AS n FROM t) GROUP BY s";
    let group = |key: Option<String>| {
        let count = (0..ROWS).filter(|id| text(*id) == key).count();
        format!("{}|{}|Utf8", shown(key), 3 * count)
    };
    check(&db, sql, (0..=10).map(text).map(group)).await;
}

#[tokio::test]
async fn hash_table_holds_more_than_2_gib_of_strings() {
    let db = tables().await;
    db.run(
        "SET datafusion.execution.target_partitions = 1; SET datafusion.execution.batch_size = 64",
    )
    .await;
    let width = (1 << 31) / ROWS + 1;
    let sql = format!(
        "SELECT count(*), sum(octet_length(wide)) FROM (
             SELECT id, repeat(CAST(id % 10 AS VARCHAR), {width}) AS wide FROM t
         ) w JOIN u ON w.id = u.id"
    );
    check(&db, &sql, [format!("{}|{}", ROWS / 3, ROWS / 3 * width)]).await;
}
