//! Clients with ways of their own: Arrow's JDBC driver, and one that stops reading.

use std::process::Command;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use arrow_flight::{Action, CancelFlightInfoRequest};
use futures::TryStreamExt;
use prost::Message;

use super::{ROOT, Server, open};
use crate::support::peer::jdk_tool;
use crate::support::{Db, within};

#[tokio::test]
async fn jdbc_driver_binds_reads_and_lists_every_type() {
    let db = Db::new().await;
    let server = Server::with_env(&db, &["--user", "ada"], &[("FLUSS_SERVE_PASSWORD", "secret")]);
    let jars =
        datafusion_fluss::local::maven_jars(&["org.apache.arrow:flight-sql-jdbc-driver:18.3.0"]);
    let output = Command::new(jdk_tool("java"))
        .args(["--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1"])
        .args(["-Duser.timezone=UTC", "-cp"])
        .arg(std::env::join_paths(jars.unwrap()).unwrap())
        .arg(format!("{ROOT}/tests/peers/Jdbc.java"))
        .args([&server.address, &db.name])
        .env("PASSWORD", "secret")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>().join(", "),
        "statements, limit, types, decimals, casts, session zone, east, west, metadata, dbeaver"
    );
    db.check("SELECT name FROM app_users WHERE id = 4", &["Di"]).await;
}

/// Two clients stop reading a result of many times the memory limit. While they do, a third reads
/// all of it, so the server has had the time to produce theirs.
#[tokio::test]
async fn query_pauses_while_its_client_does_not_read() {
    const ROWS: i64 = 500_000;
    const ROW_BYTES: usize = 256;
    const LIMIT: usize = 16 << 20;
    let db = Db::new().await;
    let server = Server::start(&db, &["-m", &format!("{}m", LIMIT >> 20)]);
    let sql = format!("SELECT value, repeat('x', {ROW_BYTES}) FROM range({ROWS})");
    let start = async || {
        let mut client = server.client().await;
        let info = client.execute(sql.clone(), None).await.unwrap();
        let rows = open(&mut client, &info).await.unwrap();
        (client, info, rows)
    };
    let (mut cancelling, info, mut cancelled) = start().await;
    let (_resuming, _, resumed) = start().await;
    let (_reading, _, read) = start().await;

    for mut rows in [read, resumed] {
        let mut next = 0;
        while let Some(batch) = within("a batch", rows.try_next()).await.unwrap() {
            let values = batch.column(0).as_primitive::<Int64Type>().values();
            let end = next + i64::try_from(values.len()).unwrap();
            assert!(values.iter().copied().eq(next..end), "from {next}");
            next = end;
        }
        assert_eq!(next, ROWS);
    }

    // What the server has produced for a client still reaches it, ahead of the cancellation.
    let body = CancelFlightInfoRequest::new(info).encode_to_vec();
    cancelling.do_action(Action::new("CancelFlightInfo", body)).await.unwrap();
    let mut produced = 0;
    let error = loop {
        match within("a batch", cancelled.try_next()).await {
            Ok(batch) => produced += batch.expect("the query ran to its end").num_rows(),
            Err(error) => break error.to_string(),
        }
    };
    assert!(error.contains("cancelled"), "{error}");
    assert!(produced * ROW_BYTES < LIMIT, "{produced} rows");
}
