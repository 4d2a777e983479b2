//! Each statement with its answer by the rules of SQL.

use arrow::array::Array;
use arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::config::Dialect;
use datafusion::prelude::SessionContext;

const TABLES: [&str; 4] = [
    "CREATE TABLE t (k INT PRIMARY KEY, x INT, b BIGINT, d DECIMAL(3, 1), c DECIMAL(18, 2), f FLOAT, t0 TIMESTAMP(0), day DATE, a ARRAY<INT>)",
    "INSERT INTO t VALUES
     (1, 1, 9007199254740993, 1.0, '1234567890123456.78', 0.1, '2024-01-01 00:00:01', '2024-01-01', [1, 2]),
     (2, 2, 1000, 1.4, '12345678901234.56', 16777216, '9999-12-31 23:59:59', '9999-12-31', [3]),
     (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
    "CREATE TABLE s (g INT, y INT)",
    "INSERT INTO s VALUES (1, 5), (2, NULL), (2, 1)",
];

async fn context(is_corrected: bool) -> SessionContext {
    let ctx = SessionContext::new();
    if is_corrected {
        crate::install_planner(&ctx);
    }
    for sql in TABLES {
        answer(&ctx, sql).await.unwrap();
    }
    ctx
}

/// The rows with `; ` between them.
async fn answer(ctx: &SessionContext, sql: &str) -> Result<String> {
    let mut rows = Vec::new();
    let state = ctx.state();
    let mut statement = state.sql_to_statement(sql, &Dialect::Generic)?;
    if state.optimizers().iter().any(|rule| rule.name() == super::NAME) {
        super::prepare(&mut statement);
    }
    let plan = state.statement_to_plan(statement).await?;
    for batch in ctx.execute_logical_plan(plan).await?.collect().await? {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| match column.is_null(row) {
                true => "NULL".to_owned(),
                false => array_value_to_string(column, row).unwrap(),
            });
            rows.push(cells.collect::<Vec<_>>().join(" "));
        }
    }
    Ok(rows.join("; "))
}

/// Checks that the rules give each answer, and that DataFusion alone still does not.
async fn corrects(cases: &[(&str, &str)]) {
    let (ours, plain) = (context(true).await, context(false).await);
    let mut fixed = Vec::new();
    for (sql, right) in cases {
        assert_eq!(answer(&ours, sql).await.expect(sql), *right, "{sql}");
        if answer(&plain, sql).await.is_ok_and(|theirs| theirs == *right) {
            fixed.push(sql);
        }
    }
    assert!(fixed.is_empty(), "DataFusion gets these right, so their correction may go: {fixed:?}");
}

#[tokio::test]
async fn time_is_compared_with_every_digit_of_a_constant() {
    corrects(&[
        ("SELECT k FROM t WHERE t0 = '2024-01-01 00:00:01.5' ORDER BY k", ""),
        ("SELECT k FROM t WHERE t0 <> '2024-01-01 00:00:01.5' ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE t0 < TIMESTAMP '2024-01-01 00:00:01.5' ORDER BY k", "1"),
        (
            "SELECT k FROM t WHERE t0 BETWEEN '2024-01-01 00:00:01.5' AND '2025-01-01' ORDER BY k",
            "",
        ),
        (
            "SELECT k FROM t WHERE t0 NOT IN ('2024-01-01 00:00:01.5', '2020-01-01') ORDER BY k",
            "1; 2",
        ),
        ("SELECT k FROM t WHERE t0 = TIMESTAMP '9999-12-31 23:59:59' ORDER BY k", "2"),
        ("SELECT k FROM t WHERE t0 >= DATE '9999-12-31' ORDER BY k", "2"),
        (
            "SELECT TIMESTAMP '0001-01-01 08:00:00' < v
             FROM (SELECT arrow_cast(t0, 'Timestamp(ns, \"+08:00\")') AS v FROM t WHERE k = 1)",
            "true",
        ),
        ("SELECT k FROM t WHERE day < '2024-01-01 10:00:00' ORDER BY k", "1"),
        ("SELECT k FROM t WHERE day > TIMESTAMP '2024-01-01 10:00:00' ORDER BY k", "2"),
        ("SELECT * FROM (VALUES (TIMESTAMP '9999-12-31 23:59:59'))", "9999-12-31T23:59:59"),
    ])
    .await;
}

#[tokio::test]
async fn number_is_compared_with_every_digit_of_a_constant() {
    corrects(&[
        ("SELECT k FROM t WHERE d = '1.44' ORDER BY k", ""),
        ("SELECT k FROM t WHERE c = 12345678901234.56 ORDER BY k", "2"),
        ("SELECT k FROM t WHERE c IN (0.5, 12345678901234.56) ORDER BY k", "2"),
        ("SELECT k FROM t WHERE b > 9007199254740992.0 ORDER BY k", "1"),
        ("SELECT k FROM t WHERE f = 16777217 ORDER BY k", ""),
        ("SELECT k FROM t WHERE k < '1.5' ORDER BY k", "1"),
        ("SELECT k FROM t WHERE d = 1.4 + 1e-16 ORDER BY k", ""),
    ])
    .await;
}

#[tokio::test]
async fn cast_that_loses_something_stays_in_a_comparison() {
    corrects(&[
        ("SELECT k FROM t WHERE CAST(d AS INT) = 1 ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE CAST(d AS DECIMAL(3, 0)) IN (1, 5, 6, 7) ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE CAST(d AS INT) BETWEEN 0 AND 1 ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE TRY_CAST(b AS TINYINT) > 5 ORDER BY k", ""),
        ("SELECT count(*) FROM (VALUES (TIMESTAMP '2024-01-01 00:00:01')) AS u(v) WHERE v AT TIME ZONE '+08:00' < TIMESTAMP '2024-01-01 00:00:00' AT TIME ZONE '+01:00'", "1"),
    ]).await;
}

#[tokio::test]
async fn literal_is_exact_beside_a_decimal() {
    corrects(&[
        ("SELECT c + 0.01 FROM t WHERE k = 1", "1234567890123456.79"),
        ("SELECT d * 0.1 FROM t WHERE k = 2", "0.14"),
        ("SELECT CAST(c / 2.0 AS DECIMAL(18, 2)) FROM t WHERE k = 1", "617283945061728.39"),
        ("SELECT CAST(1234567890123.45 AS DECIMAL(30, 10))", "1234567890123.4500000000"),
        (
            "SELECT c + CASE WHEN k = 1 THEN 0.01 ELSE 0.02 END FROM t WHERE k = 1",
            "1234567890123456.79",
        ),
    ])
    .await;
}

#[tokio::test]
async fn in_is_unknown_where_a_null_could_match() {
    corrects(&[
        ("SELECT k FROM t WHERE k = 0 OR x NOT IN (SELECT y FROM s) ORDER BY k", ""),
        (
            "SELECT k FROM t WHERE k = 0 OR x NOT IN (SELECT y FROM s WHERE g = 1) ORDER BY k",
            "1; 2",
        ),
        ("SELECT k FROM t WHERE 7 NOT IN (SELECT y FROM s) ORDER BY k", ""),
        ("SELECT k FROM t WHERE x NOT IN (SELECT y FROM s WHERE g = k) ORDER BY k", "1; 3"),
        ("SELECT k FROM t WHERE (x IN (SELECT y FROM s)) IS NULL ORDER BY k", "2; 3"),
        ("SELECT k FROM t WHERE x NOT IN (SELECT max(y) FROM s WHERE g = k) ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE x >= ALL (SELECT x FROM t WHERE k < 3) ORDER BY k", "2"),
        ("SELECT x NOT IN (SELECT y FROM s) FROM t ORDER BY k", "false; NULL; NULL"),
        ("SELECT k FROM t WHERE (k, x) NOT IN ((1, NULL), (2, 2)) ORDER BY k", "3"),
        ("SELECT k FROM t WHERE x IN (1, 2, 3, 4) AND x NOT IN (5, NULL, 6, 7) ORDER BY k", ""),
        ("SELECT k FROM t WHERE x NOT IN (1, 2) OR x NOT IN (3, 4) ORDER BY k", "1; 2"),
        ("SELECT k FROM t WHERE b IN (b, 7) AND b IN (1000, 8) ORDER BY k", "2"),
    ])
    .await;
}

#[tokio::test]
async fn key_ends_where_its_rows_repeat() {
    corrects(&[
        ("SELECT DISTINCT k FROM (SELECT k, unnest(a) FROM t) WHERE k = 1", "1"),
        ("SELECT k, unnest(a) AS u FROM t WHERE k = 1 ORDER BY k, u DESC", "1 2; 1 1"),
        ("SELECT count(*) FROM (SELECT k, unnest(a) AS u FROM t WHERE k = 1) GROUP BY k, u", "1; 1"),
        ("SELECT DISTINCT k FROM (SELECT k, g FROM t, s WHERE k = 1 GROUP BY k, g)", "1"),
        ("SELECT k, v FROM t, (VALUES (1), (2)) AS u(v) WHERE k < 3 GROUP BY k, v ORDER BY k, v DESC", "1 2; 1 1; 2 2; 2 1"),
    ]).await;
}

#[tokio::test]
async fn answer_that_was_right_stays() {
    let ctx = context(true).await;
    for (sql, right) in [
        ("SELECT k FROM t WHERE nullif(k, 1) NOT IN (SELECT k FROM t WHERE k = 2) ORDER BY k", "3"),
        ("SELECT 1.0 / 3", "0.3333333333333333"),
        ("SELECT k FROM t WHERE f = 0.1 ORDER BY k", ""),
        ("SELECT k FROM t WHERE d BETWEEN 1.5 - 0.1 AND 2 ORDER BY k", "2"),
        (
            "SELECT arrow_typeof(d * 0.5), arrow_typeof(100.0 * c / c) FROM t WHERE k = 1",
            "Float64 Float64",
        ),
        ("SELECT k FROM t WHERE x NOT IN (SELECT y FROM s WHERE g = 9) ORDER BY k", "1; 2; 3"),
        ("SELECT k FROM t WHERE CASE WHEN k = 1 THEN 1 ELSE 0.5 END = 0.5 ORDER BY k", "2; 3"),
        (
            "SELECT k, x, count(*) FROM (SELECT k, x, unnest(a) FROM t WHERE k = 1) GROUP BY k",
            "1 1 2",
        ),
    ] {
        assert_eq!(answer(&ctx, sql).await.expect(sql), right, "{sql}");
    }
}

#[tokio::test]
async fn extreme_of_a_group_may_be_infinite() {
    corrects(&[
        ("SELECT max(CAST('-inf' AS DOUBLE) * y) FROM s GROUP BY g", "-inf; -inf"),
        ("SELECT min(CAST('inf' AS FLOAT) * CAST(y AS FLOAT)) FROM s GROUP BY g", "inf; inf"),
    ])
    .await;
}

#[tokio::test]
async fn times_of_different_precisions_meet() {
    let noon = "(SELECT arrow_cast('12:00:00', 'Time32(Second)') AS v)";
    corrects(&[
        (&format!("SELECT v < TIME '12:00:00.5' FROM {noon}"), "true"),
        (&format!("SELECT v FROM {noon} WHERE NOT (v >= TIME '12:00:00.5')"), "12:00:00"),
        (&format!("SELECT v IS DISTINCT FROM TIME '12:00:00.5' FROM {noon}"), "true"),
        (&format!("SELECT v FROM {noon} WHERE NOT (v IS NOT DISTINCT FROM TIME '12:00:00')"), ""),
        (&format!("SELECT v <=> TIME '12:00:00' FROM {noon}"), "true"),
        (&format!("SELECT v FROM {noon} UNION SELECT TIME '12:00:00'"), "12:00:00"),
    ])
    .await;
}

#[tokio::test]
async fn filter_above_a_join_stays_on_its_own_column_of_two_with_one_name() {
    corrects(&[(
        "SELECT a.k, b.v FROM (VALUES (0, 1), (1, 2), (2, 3), (7, 8)) a(k, v)
         RIGHT JOIN (SELECT * FROM (VALUES (1, 10), (2, 20), (3, 0)) t(k, v) WHERE v >= 0) b ON a.v = b.k
         WHERE a.k IS NOT DISTINCT FROM 1",
        "1 20",
    )])
    .await;
}

#[tokio::test]
async fn fields_of_structs_are_filtered_and_counted_across_a_join() {
    corrects(&[(
        "WITH u AS (SELECT unnest([{x: 1, y: 2}, {x: 3, y: 4}]) AS r, 1 AS k)
         SELECT a.k, count(a.r['x']), count(b.y) FROM u AS a RIGHT JOIN s AS b ON a.k = b.g
         WHERE a.r['y'] = 2 GROUP BY a.k",
        "1 1 1",
    )])
    .await;
}
