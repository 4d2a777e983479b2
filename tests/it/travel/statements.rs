//! The clause in statements of every kind.

use datafusion::prelude::SessionContext;

use super::now;
use crate::support::{Db, lines, take};

/// A table `t` that had three rows at the time that is returned, and has since been changed.
async fn changed() -> (Db, String) {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, v STRING) WITH ('bucket.num' = '2');
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    )
    .await;
    let then = now().await;
    db.run("DELETE FROM t WHERE id < 3; INSERT INTO t VALUES (3, 'new'), (4, 'd')").await;
    (db, then)
}

const THEN: [&str; 3] = ["1|a", "2|b", "3|c"];

#[tokio::test]
async fn delete_is_undone_by_one_insert() {
    let (db, then) = changed().await;
    db.run(&format!(
        "INSERT INTO t SELECT * FROM t FOR SYSTEM_TIME AS OF {then}
         WHERE id NOT IN (SELECT id FROM t)"
    ))
    .await;
    db.check("SELECT * FROM t", &["1|a", "2|b", "3|new", "4|d"]).await;
    db.run(&format!("CREATE TABLE copy AS SELECT * FROM t FOR SYSTEM_TIME AS OF {then}")).await;
    db.check("SELECT * FROM copy", &THEN).await;
}

#[tokio::test]
async fn past_is_joined_and_looked_up_without_seeing_the_present() {
    let (db, then) = changed().await;
    let past = format!("t FOR SYSTEM_TIME AS OF {then}");
    let both = format!("SELECT o.id, o.v, t.v FROM {past} o FULL JOIN t ON o.id = t.id");
    db.check(&both, &["1|a|NULL", "2|b|NULL", "3|c|new", "NULL|NULL|d"]).await;
    let small = format!("SELECT o.v FROM (VALUES (1), (4)) k(id) JOIN {past} AS o ON o.id = k.id");
    db.check(&small, &["a"]).await;
    db.check(&format!("SELECT * FROM {}.{past} EXCEPT SELECT * FROM t", db.name), &THEN).await;
    db.check(&format!("SELECT v FROM t WHERE id IN (SELECT id FROM {past})"), &["new"]).await;
    db.check(&format!("SELECT * FROM {past} ORDER BY id LIMIT 1"), &["1|a"]).await;
    db.run(&format!("PREPARE one(INT) AS SELECT t.v FROM {past} WHERE t.id = $1")).await;
    // A point query runs from a kept plan after its second time.
    for (id, v) in [(1, "a"), (2, "b"), (3, "c"), (1, "a")] {
        db.check(&format!("SELECT v FROM {past} WHERE id = {id}"), &[v]).await;
        db.check(&format!("EXECUTE one({id})"), &[v]).await;
    }

    db.run("SET 'execution.runtime-mode' = 'streaming'").await;
    db.check(&format!("SELECT * FROM {past}"), &["1|a|+I", "2|b|+I", "3|c|+I"]).await;
    let mut live = db.start(&format!("SELECT t.v, o.v FROM t JOIN {past} o ON o.id = t.id")).await;
    assert_eq!(take(&mut live, 1).await, ["new|c|+I"]);
}

#[tokio::test]
async fn time_is_any_constant_in_the_sessions_zone() {
    let (db, then) = changed().await;
    let utc = then.split('\'').nth(1).unwrap();
    let local = db.rows(&format!("SELECT {then} + INTERVAL '8' HOUR")).await.remove(0);
    let at = |time: &str| format!("SELECT * FROM t FOR SYSTEM_TIME AS OF {time}");
    db.check(&at(&format!("'{utc}'")), &THEN).await;
    db.run("SET 'table.local-time-zone' = 'Asia/Shanghai'").await;
    for time in [
        format!("'{local}'"),
        format!("TIMESTAMP '{local}'"),
        format!("TIMESTAMP '{utc}+00:00'"),
        format!("TIMESTAMP '{local}Z' - INTERVAL '8' HOUR"),
        format!("{then} + INTERVAL '8' HOUR"),
        format!("CAST(CAST('{utc}Z' AS TIMESTAMP WITH TIME ZONE) AS TIMESTAMP)"),
        format!("CAST('{local}' AS TIMESTAMP WITH TIME ZONE)"),
    ] {
        db.check(&at(&time), &THEN).await;
    }
    db.refuses(&at(&then), "it was created later").await;

    db.run(&format!("CREATE VIEW lately AS {}", at("now()"))).await;
    db.run("DELETE FROM t WHERE id = 3").await;
    db.check("SELECT * FROM lately", &["4|d"]).await;
    db.run("SET 'table.sql-dialect' = 'flink'").await;
    db.check(&at("CURRENT_TIMESTAMP"), &["4|d"]).await;
    db.check(&at(&format!("TIMESTAMP '{local}+08:00'")), &THEN).await;
}

#[tokio::test]
async fn view_is_read_over_the_past_of_its_tables() {
    let (db, then) = changed().await;
    db.run("CREATE VIEW w AS SELECT upper(v) AS v FROM t WHERE id < (SELECT max(id) FROM t)").await;
    db.check(&format!("SELECT w.v FROM w FOR SYSTEM_TIME AS OF {then}"), &["A", "B"]).await;
    db.check("SELECT * FROM w", &["NEW"]).await;
}

#[tokio::test]
async fn version_that_another_dialect_parses_is_never_ignored() {
    let (db, then) = changed().await;
    let ctx = SessionContext::new();
    datafusion_fluss::install(&ctx, &db.connection).unwrap();
    let from = format!("SELECT * FROM fluss.{}", db.table("t"));
    let past = format!("{from} FOR SYSTEM_TIME AS OF {then}");
    ctx.sql(&past).await.unwrap_err();
    ctx.sql("SET datafusion.sql_parser.dialect = 'databricks'").await.unwrap();
    for sql in [past, format!("{from} TIMESTAMP AS OF {then} AS o WHERE o.id > 0")] {
        assert_eq!(lines(&ctx.sql(&sql).await.unwrap().collect().await.unwrap()), THEN);
    }
    let error = ctx.sql(&format!("{from} VERSION AS OF 1")).await.unwrap_err();
    assert!(error.to_string().contains("has no versions"), "{error}");
}
