//! The provider and the catalog on an application's own `SessionContext`.

use std::net::TcpListener;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::prelude::SessionContext;
use datafusion_fluss::{ErrorKind, FlussCatalog, FlussTable, install};

use crate::support::{Db, connect, lines, within};

async fn query(context: &SessionContext, sql: &str) -> Result<Vec<String>, DataFusionError> {
    within(sql, async { Ok(lines(&context.sql(sql).await?.collect().await?)) }).await
}

async fn filled() -> Db {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (k INT, a STRING, b STRING, PRIMARY KEY (k) NOT ENFORCED);
         INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', 'b'), (1, 'c', 'd')",
    )
    .await;
    db
}

#[tokio::test]
async fn registered_tables_see_later_writes() {
    let (db, context) = (filled().await, SessionContext::new());
    let name = db.table("t");
    let current = FlussTable::current(&db.connection, name.as_str()).await.unwrap();
    let log = FlussTable::log(&db.connection, name.as_str()).await.unwrap();
    context.register_table("now", Arc::new(current)).unwrap();
    context.register_table("changes", Arc::new(log)).unwrap();
    assert_eq!(query(&context, "SELECT k, a FROM now").await.unwrap(), ["1|c", "2|a"]);
    assert_eq!(query(&context, "INSERT INTO now VALUES (3, 'e', 'f')").await.unwrap(), ["1"]);
    assert_eq!(
        query(&context, "SELECT k, __row_kind FROM changes").await.unwrap(),
        ["1|+I", "1|+U", "1|-U", "2|+I", "3|+I"]
    );
}

#[tokio::test]
async fn catalog_finds_a_table_created_after_it() {
    let (db, context) = (Db::new().await, SessionContext::new());
    context.register_catalog("fluss", Arc::new(FlussCatalog::new(db.connection.clone())));
    let sql = format!("SELECT * FROM fluss.{}.t", db.name);
    query(&context, &sql).await.unwrap_err();
    db.run("CREATE TABLE t (id INT); INSERT INTO t VALUES (1)").await;
    assert_eq!(query(&context, &sql).await.unwrap(), ["1"]);
}

#[tokio::test]
async fn catalog_alone_refuses_what_it_could_misread() {
    let (db, context) = (filled().await, SessionContext::new());
    context.register_catalog("fluss", Arc::new(FlussCatalog::new(db.connection.clone())));
    let t = format!("fluss.{}.t", db.name);
    for sql in [
        format!("DELETE FROM {t} WHERE k IN (SELECT 2)"),
        format!("DELETE FROM {t} WHERE false"),
        format!("UPDATE {t} SET a = 'x' WHERE k IN (SELECT 2)"),
        format!("INSERT OVERWRITE {t} VALUES (9, 'x', 'y')"),
        format!("CREATE TABLE fluss.{}.in_memory (id INT)", db.name),
    ] {
        assert!(query(&context, &sql).await.is_err(), "{sql}");
    }
    // Done or refused, an insert of some columns must not blank the others.
    let _ = query(&context, &format!("INSERT INTO {t} (k, a) VALUES (1, 'c')")).await;
    db.check("SELECT * FROM t", &["1|c|d", "2|a|b"]).await;
}

#[tokio::test]
async fn one_call_installs_dml_functions_and_external_tables() {
    let (db, context) = (filled().await, SessionContext::new());
    install(&context, &db.connection).unwrap();
    let t = db.table("t");
    for (sql, answer) in [
        (format!("DELETE FROM fluss.{t} WHERE k IN (SELECT 2)"), "1"),
        (format!("INSERT INTO fluss.{t} (k, a) VALUES (1, 'x')"), "1"),
        (format!("SELECT * FROM fluss.{t}"), "1|x|d"),
        (format!("SELECT k FROM fluss_scan('{t}') WHERE __row_kind = '-D'"), "2"),
    ] {
        assert_eq!(query(&context, &sql).await.unwrap(), [answer], "{sql}");
    }
    let create = format!(
        "CREATE EXTERNAL TABLE e STORED AS FLUSS LOCATION '{t}'
         OPTIONS ('bootstrap.servers' '{}', 'read' 'current')",
        db.bootstrap()
    );
    query(&context, &create).await.unwrap();
    assert_eq!(query(&context, "SELECT * FROM e").await.unwrap(), ["1|x|d"]);
}

#[tokio::test]
async fn silent_address_is_an_error_or_is_passed_over() {
    let db = filled().await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (silent, name) = (listener.local_addr().unwrap().to_string(), db.table("t"));
    let options = [("client.connect-timeout", "2s")];
    let alone = connect(&silent, &options);
    let error = within("connecting", FlussTable::current(&alone, name.as_str())).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains(&silent), "{error}");
    let both = connect(&format!("{silent},{}", db.bootstrap()), &options);
    within("connecting", FlussTable::current(&both, name.as_str())).await.unwrap();
}
