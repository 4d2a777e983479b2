//! Queries of one key give the right rows, under the current definition of their table.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion_fluss::Output;

use crate::support::{Db, lines};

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

#[tokio::test]
async fn point_query_is_run_from_a_kept_plan_from_its_second_time_on() {
    let db = Db::new().await;
    db.run(TABLE).await;
    // Only a kept plan has looked its key up by the time that the rows are handed out.
    let has_run = |output: Output| {
        let mut plan = output.plan().unwrap();
        while let [child] = plan.children()[..] {
            plan = Arc::clone(child);
        }
        plan.metrics().and_then(|metrics| metrics.output_rows()) == Some(1)
    };
    let prepared = db.session.prepare("SELECT v FROM t WHERE a = ?").await.unwrap();
    for (key, is_kept) in [(2_i32, false), (0, true), (-1, true)] {
        let text = db.session.sql(&format!("SELECT v FROM t WHERE a = {key}")).await.unwrap();
        assert_eq!(has_run(text), is_kept, "{key}");
        assert_eq!(has_run(prepared.execute(vec![key.into()]).await.unwrap()), is_kept, "{key}");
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
