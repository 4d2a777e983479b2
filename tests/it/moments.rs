//! All scans of a table in one query see the same rows, while the table is being written.

use datafusion::prelude::SessionContext;
use futures::future::join_all;

use crate::support::{Db, lines};

/// Each is 0 for any one state of the table. DataFusion plans a subquery before the rest.
const QUERIES: [&str; 3] = [
    "SELECT sum(v) - (SELECT sum(v) FROM t) FROM t",
    "SELECT count(*) - (SELECT count(*) FROM t) FROM t",
    "SELECT count(*) FROM (SELECT * FROM t EXCEPT SELECT * FROM w)",
];

async fn scans_agree(definition: &str) {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE t {definition}; INSERT INTO t VALUES (0, 'p0', 0)")).await;
    db.run("CREATE VIEW w AS SELECT * FROM t").await;
    let context = SessionContext::new();
    datafusion_fluss::install(&context, &db.connection).unwrap();
    let writer = db.reconnect(&[]).await;
    let writes = async {
        for round in 1.. {
            let (key, part) = (round % 40, (round / 20).min(5));
            writer.run(&format!("INSERT INTO t VALUES ({key}, 'p{part}', {round})")).await;
        }
    };
    let reads = async {
        for _ in 0..15 {
            for query in QUERIES {
                db.check(query, &["0"]).await;
            }
            let sql = QUERIES[0].replace("FROM t", &format!("FROM fluss.{}.t", db.name));
            let batches = context.sql(&sql).await.unwrap().collect().await.unwrap();
            assert_eq!(lines(&batches), ["0"], "{definition}");
        }
    };
    tokio::select! {
        () = writes => unreachable!(),
        () = reads => {}
    }
    db.check("SELECT max(v) > 5 FROM t", &["true"]).await;
}

#[tokio::test]
async fn scans_of_a_table_that_is_being_written_agree() {
    let definitions = [
        "(k INT, p STRING, v BIGINT) WITH ('bucket.num' = '2')",
        "(k INT, p STRING, v BIGINT, PRIMARY KEY (k, p) NOT ENFORCED) WITH ('bucket.num' = '2')",
        "(k INT, p STRING, v BIGINT, PRIMARY KEY (k, p) NOT ENFORCED) PARTITIONED BY (p)",
    ];
    join_all(definitions.map(scans_agree)).await;
}

#[tokio::test]
async fn each_run_of_a_query_has_its_own_moment() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (v BIGINT)").await;
    let sql = "SELECT sum(v), (SELECT count(v) FROM t) FROM t";
    let (frame, prepared) =
        (db.session.context().sql(sql).await.unwrap(), db.session.prepare(sql).await.unwrap());
    for expected in ["5|1", "10|2"] {
        db.run("INSERT INTO t VALUES (5)").await;
        assert_eq!(lines(&frame.clone().collect().await.unwrap()), [expected]);
        let output = prepared.execute(Vec::new()).await.unwrap();
        assert_eq!(lines(&output.collect_batches().await.unwrap()), [expected]);
    }
}
