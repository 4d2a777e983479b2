//! Point queries, which pass the planner by, give what the planner would.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::optimizer::AnalyzerRule;

use crate::support::{Db, lines};

const TABLE: &str = "CREATE TABLE t (a INT, b STRING, v BIGINT, PRIMARY KEY (a, b) NOT ENFORCED)
    WITH ('bucket.key' = 'a', 'bucket.num' = '3');
    INSERT INTO t VALUES (1, 'x', 10), (1, 'xy', 11), (-1, 'x', NULL), (2, 'it''s', 20), (0, '7', 7)";

#[tokio::test]
async fn point_query_agrees_with_the_planner() {
    let db = Db::new().await;
    db.run(TABLE).await;
    let mut shortened = 0;
    for (columns, rest) in [
        ("*", "a = 1 AND b = 'x'"),
        ("v, A", "b = 'x' AND a = -1"),
        ("\"b\"", "a = 2 AND b = 'it''s'"),
        ("*", "a = 1"),
        ("*", "a = 9"),
        ("*", "a = 4294967297"),
        ("*", "a = 1.5"),
        ("*", "a = '1'"),
        ("*", "a = 0 AND b = 7"),
        ("*", "a = NULL"),
        ("*", "a = 1 AND v = 10"),
        ("*", "a = 1 AND a = 2"),
        ("*", "a = 1 OR a = 2"),
        ("*", "b = 'x'"),
        ("*", "a = 1 LIMIT 0"),
        ("DISTINCT a", "a = 1"),
        ("a", "a = 1 GROUP BY a"),
        ("* EXCEPT (v)", "a = 1"),
        ("v AS w", "a = 1"),
    ] {
        let direct = db.start(&format!("SELECT {columns} FROM t WHERE {rest}")).await;
        let planned = db.start(&format!("SELECT {columns} FROM t AS t WHERE {rest}")).await;
        assert_eq!(direct.schema(), planned.schema(), "{columns}, {rest}");
        shortened += usize::from(direct.plan().unwrap().name() == "FlussLookupExec");
        assert_eq!(
            lines(&direct.collect_batches().await.unwrap()),
            lines(&planned.collect_batches().await.unwrap()),
            "{columns}, {rest}"
        );
    }
    assert_eq!(shortened, 5);
    db.refuses("SELECT w FROM t WHERE a = 1", "No field named w").await;
    db.refuses("SELECT * FROM t WHERE a = $1", "1 parameters").await;
    db.refuses("SELECT * FROM u WHERE a = 1", "does not exist").await;
}

#[tokio::test]
async fn point_query_follows_ddl_of_another_client_at_once() {
    let db = Db::new().await;
    db.run(TABLE).await;
    let (other, sql) = (db.reconnect(&[]).await, "SELECT * FROM t WHERE a = 2");
    let prepared = db.session.prepare("SELECT * FROM t WHERE a = ?").await.unwrap();
    let run = async |key: ScalarValue| {
        lines(&prepared.execute(vec![key]).await.unwrap().collect_batches().await.unwrap())
    };
    assert_eq!(run(2_i64.into()).await, ["2|it's|20"]);
    assert!(run(ScalarValue::Int32(None)).await.is_empty());
    if other.run_since(0, 9, "ALTER TABLE t ADD COLUMN w INT").await {
        db.check(sql, &["2|it's|20|NULL"]).await;
    }
    assert_eq!(run(2_i8.into()).await, ["2|it's|20"]);
    other.run("DROP TABLE t").await;
    db.refuses(sql, "does not exist").await;
    db.run("CREATE VIEW t AS SELECT 2 AS a").await;
    db.check(sql, &["2"]).await;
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
    db.check("SELECT v FROM t WHERE a = 2", &["20"]).await;
    db.session.context().add_analyzer_rule(Arc::new(HideAll));
    db.check("SELECT v FROM t WHERE a = 2", &[]).await;
}
