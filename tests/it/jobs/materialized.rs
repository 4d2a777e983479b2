//! Materialized tables, and `fluss-sql refresh`.

use super::scripts::until_equal;
use super::*;

const ORDERS: &str = "CREATE TABLE orders (id INT, who STRING, amount INT, PRIMARY KEY (id) NOT ENFORCED) WITH ('bucket.num' = '2');
    INSERT INTO orders VALUES (1, 'it''s', 5), (2, 'b', 7), (3, 'b', 1)";

fn refresh(db: &Db, tables: &[&str]) -> Job {
    let tables: Vec<_> = tables.iter().map(|table| db.table(table)).collect();
    Job::of(
        db,
        &[
            &["refresh", "--checkpoint-dir", "kept"],
            &tables.iter().map(String::as_str).collect::<Vec<_>>()[..],
        ]
        .concat(),
    )
}

#[tokio::test]
async fn tables_catch_up_once_and_are_then_kept_current() {
    let (db, totals) = (
        Db::new().await,
        "SELECT who, sum(amount) AS total FROM orders WHERE who <> 'nobody''s' GROUP BY who",
    );
    db.run(&format!(
        "{ORDERS}; CREATE MATERIALIZED TABLE totals WITH ('bucket.num' = '2') FRESHNESS = INTERVAL '10' SECOND AS {totals};
         CREATE MATERIALIZED TABLE best AS SELECT max(total) AS most FROM totals"
    ))
    .await;
    let definition = db.rows("SHOW CREATE MATERIALIZED TABLE totals").await.concat();
    assert!(
        definition.contains("PRIMARY KEY (`who`)")
            && definition.ends_with(&format!("'10' SECOND\nAS {totals}")),
        "{definition}"
    );
    assert!(
        db.rows("SHOW MATERIALIZED TABLES").await[1]
            .starts_with("totals|10.0|NULL|NULL|SELECT who")
    );
    let job = refresh(&db, &["totals", "best"]);
    for change in [
        "SELECT 1",
        "DELETE FROM orders WHERE id = 2",
        "SELECT 1",
        "INSERT INTO orders VALUES (1, 'c', 9)",
    ] {
        db.run(change).await;
        job.succeeds(&["--once"]).await;
        assert_eq!(db.rows("SELECT * FROM totals").await, db.rows(totals).await);
        assert_eq!(
            db.rows("SELECT most FROM best").await,
            db.rows("SELECT max(total) FROM totals").await
        );
    }
    let listed =
        async || db.rows("SHOW MATERIALIZED TABLES").await[1].split('|').nth(2).unwrap().to_owned();
    let (caught_up, mut run) = (listed().await, job.start(&[]).await);
    assert_ne!(caught_up, "NULL");
    db.run("UPDATE orders SET amount = 100 WHERE id = 3").await;
    until_equal(&db, "best", "SELECT 100, 0").await;
    job.fails(&["--once"], "already running").await;
    crate::support::within("the next record", async { while listed().await == caught_up {} }).await;
    run.terminate().await;

    refresh(&db, &["totals"]).fails(&["--once"], "no checkpoint").await;
    db.run(&format!("DROP MATERIALIZED TABLE totals; {}", definition.replace("sum(", "count(")))
        .await;
    let mut again = refresh(&db, &["totals"]);
    again.dir = job.dir;
    again.succeeds(&["--once"]).await;
    db.check("SELECT * FROM totals", &["b|1", "c|1"]).await;
}

#[tokio::test]
async fn catching_up_leaves_an_open_window_open() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE e (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('bucket.num' = '3');
         CREATE MATERIALIZED TABLE days AS SELECT TUMBLE_START(ts, INTERVAL '1' DAY) AS starts, count(*) AS n FROM e GROUP BY TUMBLE(ts, INTERVAL '1' DAY)",
    )
    .await;
    let job = refresh(&db, &["days"]);
    for (times, expected) in [
        ("('2026-01-01'), ('2026-01-02')", &["1"][..]),
        ("('2026-01-02 10:00:00'), ('2026-01-03')", &["1", "2"]),
    ] {
        db.run(&format!("INSERT INTO e VALUES {times}")).await;
        job.succeeds(&["--once"]).await;
        db.check("SELECT n FROM days", expected).await;
    }
}

#[tokio::test]
async fn what_cannot_be_a_materialized_table_says_why() {
    let db = Db::new().await;
    db.run(&format!("{ORDERS}; CREATE VIEW v AS SELECT * FROM orders")).await;
    db.refuses("CREATE MATERIALIZED TABLE m AS SELECT amount FROM orders", "name a key").await;
    db.refuses("CREATE MATERIALIZED TABLE m AS SELECT * FROM v", "session's views").await;
    db.refuses("DROP MATERIALIZED TABLE orders", "not a materialized table").await;
    refresh(&db, &["orders"]).fails(&[], "not a materialized table").await;
    db.run("CREATE MATERIALIZED TABLE m AS SELECT who, count(*) AS n FROM orders GROUP BY who; INSERT INTO orders VALUES (4, NULL, 1)").await;
    refresh(&db, &["m"]).fails(&["--once"], "coalesce").await;
}
