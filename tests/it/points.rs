//! Queries of one key give the right rows, under the current definition of their table.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion_fluss::{FlussSession, Output};
use futures::future::join_all;

use crate::support::{Db, lines, within};

const TABLE: &str = "CREATE TABLE t (a INT, b STRING, v BIGINT, PRIMARY KEY (a, b) NOT ENFORCED)
    WITH ('bucket.key' = 'a', 'bucket.num' = '3');
    INSERT INTO t VALUES (1, 'x', 10), (1, 'xy', 11), (-1, 'x', NULL), (2, 'it''s', 20), (0, '7', 7)";

#[tokio::test]
async fn point_query_gives_the_rows_that_match() {
    let db = Db::new().await;
    db.run(TABLE).await;
    let cases: &[(&str, &str, &[&str])] = &[
        ("*", "a = 1 AND b = 'x'", &["1|x|10"]),
        ("v, A", "b = 'x' AND a = -1", &["NULL|-1"]),
        ("\"b\"", "a = 2 AND b = 'it''s'", &["it's"]),
        ("*", "a = 1", &["1|x|10", "1|xy|11"]),
        ("*", "a = 9", &[]),
        // Both values would be 1 if they were cut to an INT.
        ("*", "a = 4294967297", &[]),
        ("*", "a = 1.5", &[]),
        ("*", "a = '1'", &["1|x|10", "1|xy|11"]),
        ("*", "a = 0 AND b = 7", &["0|7|7"]),
        ("*", "a = NULL", &[]),
        ("*", "a = 1 AND v = 10", &["1|x|10"]),
        ("*", "a = 1 AND a = 2", &[]),
        ("*", "a = 1 OR a = 2", &["1|x|10", "1|xy|11", "2|it's|20"]),
        ("*", "b = 'x'", &["1|x|10", "-1|x|NULL"]),
        ("*", "a = 1 LIMIT 0", &[]),
        ("DISTINCT a", "a = 1", &["1"]),
        ("a", "a = 1 GROUP BY a", &["1"]),
        ("* EXCEPT (v)", "a = 1", &["1|x", "1|xy"]),
        ("v AS w", "a = 1", &["10", "11"]),
    ];
    for (columns, rest, expected) in cases {
        for _ in ["planned afresh", "planned with parameters", "from the kept plan"] {
            db.check(&format!("SELECT {columns} FROM t WHERE {rest}"), expected).await;
        }
    }
    db.refuses("SELECT w FROM t WHERE a = 1", "there is no column 'w'").await;
    db.refuses("SELECT * FROM t WHERE a = $1", "1 parameters").await;
    db.refuses("SELECT * FROM u WHERE a = 1", "does not exist").await;
}

/// Only a kept plan has looked its key up by the time that the rows are handed out.
fn is_from_kept_plan(output: &Output) -> bool {
    let mut plan = output.plan().unwrap();
    while let [child] = plan.children()[..] {
        plan = Arc::clone(child);
    }
    plan.metrics().is_some_and(|metrics| metrics.output_rows().is_some_and(|rows| rows > 0))
}

#[tokio::test]
async fn point_query_is_run_from_a_kept_plan_from_its_second_time_on() {
    let db = Db::new().await;
    db.run(TABLE).await;
    let prepared = db.session.prepare("SELECT v FROM t WHERE a = ?").await.unwrap();
    for (key, is_kept) in [(2_i32, false), (0, true), (-1, true)] {
        let text = db.session.sql(&format!("SELECT v FROM t WHERE a = {key}")).await.unwrap();
        assert_eq!(is_from_kept_plan(&text), is_kept, "{key}");
        let prepared = prepared.execute(vec![key.into()]).await.unwrap();
        assert_eq!(is_from_kept_plan(&prepared), is_kept, "{key}");
    }
}

#[tokio::test]
async fn kept_plan_gives_the_rows_of_a_table_in_memory_for_many_keys_at_once() {
    let db = Db::new().await;
    db.run(
        "CREATE VIEW m AS SELECT CAST(value % 7 AS INT) AS a, 'k' || value AS b,
            CAST(DATE '2024-01-01' + CAST(value % 2 AS INT) * INTERVAL '1' DAY AS DATE) AS d,
            NULLIF(value % 3, 0) AS s, value * 37 % 101 + 1000 * (value % 7) AS v FROM range(84);
        CREATE TABLE t (a INT, b STRING, d DATE, s BIGINT, v BIGINT, PRIMARY KEY (a, b, d) NOT ENFORCED)
            PARTITIONED BY (d) WITH ('bucket.key' = 'a', 'bucket.num' = '3');
        INSERT INTO t SELECT * FROM m",
    )
    .await;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(256 << 20, 1.0).build_arc().unwrap();
    let limited = FlussSession::builder(db.connection.clone()).runtime(runtime).build().unwrap();
    for session in [db.session.clone(), db.through(limited).await.session] {
        for query in [
            "SELECT * FROM {t} WHERE a = {a} AND d = '{d}' AND b = 'k{n}'",
            "SELECT 1 FROM {t} x WHERE x.b = 'k{n}' AND x.a = {a} AND d = '{d}'",
            "SELECT v, b AS name, v + a AS sum FROM {t} WHERE a = {a} AND d = '{d}' AND s = 1",
            "SELECT b FROM {t} WHERE a = {a} AND a = {a} AND d = '{d}' AND s IS NOT NULL AND v > 20",
            // A threshold that one key's run left behind would hide another key's rows.
            "SELECT v FROM {t} WHERE a = {a} AND d = '{d}' ORDER BY v LIMIT 2",
            "SELECT v FROM {t} WHERE a = {a} AND d = '{d}' ORDER BY b DESC LIMIT 3 OFFSET 1",
        ] {
            let sql = |table: &str, n: i32| {
                (query.replace("{t}", table).replace("{n}", &n.to_string()))
                    .replace("{a}", &(n % 7).to_string())
                    .replace("{d}", &format!("2024-01-0{}", 1 + n % 2))
            };
            let run = async |n| {
                let output = session.sql(&sql("t", n)).await.unwrap();
                (is_from_kept_plan(&output), lines(&output.collect_batches().await.unwrap()))
            };
            run(0).await;
            let found = join_all((0..14).map(run)).await;
            for (n, found) in (0..).zip(found) {
                assert_eq!(found, (true, db.rows(&sql("m", n)).await), "{query} for {n}");
            }
        }
    }
    let some = "SELECT b FROM t WHERE a IN (1, 2) AND d = DATE '2024-01-02' AND b = ? AND s = ?";
    let prepared = db.session.prepare(some).await.unwrap();
    for (b, s, expected) in
        [("k1", 1_i64, "k1"), ("k23", 2, "k23"), ("k23", 1, ""), ("k9", 0, ""), ("k5", 2, "")]
    {
        let output = prepared.execute(vec![b.into(), s.into()]).await.unwrap();
        assert_eq!(lines(&output.collect_batches().await.unwrap()).concat(), expected, "{b} {s}");
    }
}

/// Runs a query often enough for its plan to be kept.
async fn warm(db: &Db, sql: &str, expected: &[&str]) {
    for _ in 0..3 {
        db.check(sql, expected).await;
    }
}

#[tokio::test]
async fn point_query_follows_ddl_of_another_client_at_once() {
    let db = Db::new().await;
    db.run(TABLE).await;
    let (other, sql) = (db.reconnect(&[]).await, "SELECT * FROM t WHERE a = 2");
    let prepared = db.session.prepare("SELECT * FROM t WHERE a = ?").await.unwrap();
    let run = async |key: ScalarValue| {
        let rows = async { prepared.execute(vec![key]).await?.collect_batches().await };
        rows.await.map(|batches| lines(&batches).join(";"))
    };
    for _ in 0..3 {
        assert_eq!(run(2_i64.into()).await.unwrap(), "2|it's|20");
        assert_eq!(run(0_i32.into()).await.unwrap(), "0|7|7");
        assert_eq!(run(0.5.into()).await.unwrap(), "");
        assert_eq!(run(ScalarValue::Int32(None)).await.unwrap(), "");
    }
    warm(&db, sql, &["2|it's|20"]).await;
    if other.run_since(0, 9, "ALTER TABLE t ADD COLUMN w INT").await {
        warm(&db, sql, &["2|it's|20|NULL"]).await;
    }
    // A prepared statement keeps the columns that it was planned with.
    for _ in 0..3 {
        assert_eq!(run(2_i8.into()).await.unwrap(), "2|it's|20");
    }
    other.run("DROP TABLE t; CREATE TABLE t (a INT PRIMARY KEY NOT ENFORCED, z INT)").await;
    warm(&db, sql, &[]).await;
    assert!(run(2_i8.into()).await.unwrap_err().to_string().contains("re-created"));
    other.run("DROP TABLE t").await;
    db.refuses(sql, "does not exist").await;
    db.run("CREATE VIEW t AS SELECT 2 AS a").await;
    db.check(sql, &["2"]).await;
}

const MAX_AGE: &str = "client.lookup.definition.max-age";

#[tokio::test]
async fn definition_within_its_max_age_is_given_up_when_a_lookup_shows_a_change() {
    let other = Db::new().await;
    other.run(TABLE).await;
    let (db, sql) = (other.reconnect(&[(MAX_AGE, "1h")]).await, "SELECT * FROM t WHERE a = 2");
    warm(&db, sql, &["2|it's|20"]).await;
    other.run("INSERT INTO t VALUES (2, 'it''s', 21)").await;
    db.check(sql, &["2|it's|21"]).await;
    if other.run_since(0, 9, "ALTER TABLE t ADD COLUMN w INT").await {
        db.check(sql, &["2|it's|21"]).await;
        other.run("INSERT INTO t VALUES (2, 'it''s', 22, 5)").await;
        warm(&db, sql, &["2|it's|22|5"]).await;
    }
    other.run("DROP TABLE t; CREATE TABLE t (a INT PRIMARY KEY NOT ENFORCED, z INT)").await;
    other.run("INSERT INTO t VALUES (2, 3)").await;
    within(sql, async { while db.rows(sql).await != ["2|3"] {} }).await;
}

#[tokio::test]
async fn definition_is_asked_for_again_after_its_max_age_or_the_sessions_own_ddl() {
    let other = Db::new().await;
    other.run(TABLE).await;
    let sql = "SELECT * FROM t WHERE a = 2";
    let (own, brief) =
        (other.reconnect(&[(MAX_AGE, "1h")]).await, other.reconnect(&[(MAX_AGE, "300ms")]).await);
    warm(&own, sql, &["2|it's|20"]).await;
    warm(&brief, sql, &["2|it's|20"]).await;
    if own.run_since(0, 9, "ALTER TABLE t ADD COLUMN w INT").await {
        warm(&own, sql, &["2|it's|20|NULL"]).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
        brief.check(sql, &["2|it's|20|NULL"]).await;
    }
    own.run("DROP TABLE t").await;
    own.refuses(sql, "does not exist").await;
}

#[tokio::test]
async fn point_query_follows_its_session() {
    let (db, other) = (Db::new().await, Db::new().await);
    db.run(TABLE).await;
    other.run(&TABLE.replace("20)", "21)")).await;
    db.run("CREATE VIEW w AS SELECT a, v FROM t").await;
    warm(&db, "SELECT v FROM w WHERE a = 2", &["20"]).await;
    db.run("CREATE OR REPLACE VIEW w AS SELECT a, -v AS v FROM t").await;
    db.check("SELECT v FROM w WHERE a = 2", &["-20"]).await;

    let clock = "SELECT now() FROM t WHERE a = 2";
    let times = [db.rows(clock).await, db.rows(clock).await, db.rows(clock).await];
    assert!(times[0] < times[1] && times[1] < times[2], "{times:?}");

    warm(&db, "SELECT v FROM t WHERE a = 2", &["20"]).await;
    db.run(&format!("USE {}", other.name)).await;
    db.check("SELECT v FROM t WHERE a = 2", &["21"]).await;
}

#[derive(Debug)]
struct HideAll;

impl AnalyzerRule for HideAll {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        LogicalPlanBuilder::from(plan).filter(lit(false))?.build()
    }

    fn name(&self) -> &str {
        "hide_all"
    }
}

#[tokio::test]
async fn point_query_obeys_a_rule_that_the_application_adds() {
    let db = Db::new().await;
    db.run(TABLE).await;
    warm(&db, "SELECT v FROM t WHERE a = 2", &["20"]).await;
    db.session.context().add_analyzer_rule(Arc::new(HideAll));
    db.check("SELECT v FROM t WHERE a = 2", &[]).await;
}
