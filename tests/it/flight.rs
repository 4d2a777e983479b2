//! The Flight SQL server, as `fluss-sql serve`, through Arrow's Rust and JDBC clients.

mod clients;

use std::future::poll_fn;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::pin::Pin;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::{FlightError, Result};
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{
    CommandGetDbSchemas, CommandGetPrimaryKeys, CommandGetTables, CommandGetXdbcTypeInfo,
    CommandStatementIngest, SqlInfo, TableDefinitionOptions, TableExistsOption,
    TableNotExistOption,
};
use arrow_flight::{Action, CancelFlightInfoRequest, FlightInfo};
use futures::{TryStreamExt, stream};
use prost::Message;
use tonic::body::Body;
use tonic::codegen::{Body as _, Service as _, http};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::security;
use crate::support::{Db, eventually, fluss_sql, lines, within};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

type Client = FlightSqlServiceClient<Channel>;

struct Server {
    process: Child,
    address: String,
}

impl Server {
    fn start(db: &Db, flags: &[&str]) -> Self {
        Self::with_env(db, flags, &[])
    }

    fn with_env(db: &Db, flags: &[&str], env: &[(&str, &str)]) -> Self {
        let process = fluss_sql()
            .args(["--bootstrap-servers", &db.bootstrap(), "serve", "--listen", "127.0.0.1:0"])
            .args(flags)
            .envs(env.iter().copied())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut server = Self { process, address: String::new() };
        let mut line = String::new();
        BufReader::new(server.process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        server.address = line.trim().split_once("://").expect("no address").1.to_owned();
        server
    }

    async fn channel(&self) -> Channel {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.address)).unwrap();
        endpoint.connect().await.unwrap()
    }

    async fn client(&self) -> Client {
        Client::new(self.channel().await)
    }

    /// The bytes that answer gRPC's standard health check with an empty request.
    async fn health(&self) -> Vec<u8> {
        let request = http::Request::post("/grpc.health.v1.Health/Check")
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .body(Body::new("\0".repeat(5)))
            .unwrap();
        let mut channel = self.channel().await;
        poll_fn(|cx| channel.poll_ready(cx)).await.unwrap();
        let mut body = channel.call(request).await.unwrap().into_body();
        let mut bytes = Vec::new();
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
            match frame.unwrap().into_data() {
                Ok(data) => bytes.extend_from_slice(&data),
                Err(last) => assert_eq!(last.into_trailers().unwrap()["grpc-status"], "0"),
            }
        }
        bytes
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn open(client: &mut Client, info: &FlightInfo) -> Result<FlightRecordBatchStream> {
    client.do_get(info.endpoint[0].ticket.clone().unwrap()).await
}

async fn fetch(client: &mut Client, info: &FlightInfo) -> Result<Vec<RecordBatch>> {
    open(client, info).await?.try_collect().await
}

async fn query(client: &mut Client, sql: &str) -> Result<Vec<String>> {
    let info = client.execute(sql.to_owned(), None).await?;
    Ok(lines(&fetch(client, &info).await?))
}

async fn refuses(client: &mut Client, sql: &str, words: &str) {
    let error = query(client, sql).await.expect_err(sql).to_string();
    assert!(error.contains(words), "{sql}: {error}");
}

/// Follows a new table of one row, and returns once that row has come and the query is idle.
async fn follow(db: &Db, client: &mut Client) -> (FlightInfo, FlightRecordBatchStream) {
    let table = format!("{}.events", db.name);
    db.run(&format!("CREATE TABLE {table} AS SELECT 1 AS id")).await;
    let sql = format!("SELECT id FROM fluss_scan('{table}', stop => 'never')");
    let info = client.execute(sql, None).await.unwrap();
    let mut rows = open(client, &info).await.unwrap();
    let first = within("the first row", rows.try_next()).await.unwrap().unwrap();
    assert_eq!(lines(&[first]), ["1"]);
    (info, rows)
}

async fn until_served(client: &mut Client) {
    until_answered(client, "SELECT 1").await;
}

async fn until_answered(client: &mut Client, sql: &str) {
    within("the server to answer", async {
        while query(client, sql).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

fn users(ids: &[i32], names: &[&str]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int32Array::from(ids.to_vec()));
    let names: ArrayRef = Arc::new(StringArray::from(names.to_vec()));
    RecordBatch::try_from_iter([("id", ids), ("name", names)]).unwrap()
}

#[tokio::test]
async fn write_sent_as_a_query_runs_once_however_often_it_is_fetched() {
    let db = Db::new().await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;
    let table = format!("{}.t", db.name);
    client.execute(format!("CREATE TABLE {table} (id INT)"), None).await.unwrap();
    let info = client.execute(format!("INSERT INTO {table} VALUES (1), (2)"), None).await.unwrap();
    assert_eq!(db.rows(&format!("SELECT id FROM {table}")).await, ["1", "2"]);
    for _ in 0..2 {
        assert_eq!(lines(&fetch(&mut client, &info).await.unwrap()), ["2"]);
    }
    assert_eq!(db.rows(&format!("SELECT id FROM {table}")).await, ["1", "2"]);
}

#[tokio::test]
async fn session_in_streaming_mode_gives_the_changes_of_an_aggregate() {
    let db = Db::new().await;
    db.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;
    client.execute("SET 'execution.runtime-mode' = 'streaming'".to_owned(), None).await.unwrap();
    let sql = format!("SELECT id, count(*) FROM {}.t GROUP BY id", db.name);
    let info = client.execute(sql, None).await.unwrap();
    let mut rows = open(&mut client, &info).await.unwrap();
    let mut next = async || lines(&[within("changes", rows.try_next()).await.unwrap().unwrap()]);
    assert_eq!(next().await, ["1|1|+I"]);
    db.run("INSERT INTO t VALUES (1)").await;
    assert_eq!(next().await, ["1|1|-U", "1|2|+U"]);
}

#[tokio::test]
async fn prepared_statements_take_parameters_and_metadata_names_the_key() {
    let db = Db::new().await;
    let table = format!("{}.users", db.name);
    db.run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY NOT ENFORCED, name STRING)")).await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;

    let mut insert =
        client.prepare(format!("INSERT INTO {table} VALUES (?, ?)"), None).await.unwrap();
    insert.set_parameters(users(&[1, 2], &["Ada", "Bo"])).unwrap();
    assert_eq!(insert.execute_update().await.unwrap(), 2);
    let mut select =
        client.prepare(format!("SELECT name FROM {table} WHERE id = $1"), None).await.unwrap();
    for (id, name) in [(2, "Bo"), (1, "Ada")] {
        select.set_parameters(users(&[id], &[""]).project(&[0]).unwrap()).unwrap();
        let info = select.execute().await.unwrap();
        assert_eq!(lines(&fetch(&mut client, &info).await.unwrap()), [name]);
    }

    let database = Some(db.name.clone());
    let tables =
        CommandGetTables { db_schema_filter_pattern: database.clone(), ..Default::default() };
    let info = client.get_tables(tables).await.unwrap();
    assert_eq!(
        lines(&fetch(&mut client, &info).await.unwrap()),
        [format!("fluss|{}|users|TABLE", db.name)]
    );
    let keys = CommandGetPrimaryKeys { catalog: None, db_schema: database, table: "users".into() };
    let info = client.get_primary_keys(keys).await.unwrap();
    assert_eq!(
        lines(&fetch(&mut client, &info).await.unwrap()),
        [format!("fluss|{}|users|id|PK_id|1", db.name)]
    );
}

#[tokio::test]
async fn metadata_lists_catalogs_databases_types_and_the_servers_name() {
    let db = Db::new().await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;

    let info = client.get_catalogs().await.unwrap();
    assert!(lines(&fetch(&mut client, &info).await.unwrap()).iter().any(|name| name == "fluss"));
    let databases =
        CommandGetDbSchemas { catalog: None, db_schema_filter_pattern: Some(db.name.clone()) };
    let info = client.get_db_schemas(databases).await.unwrap();
    assert_eq!(lines(&fetch(&mut client, &info).await.unwrap()), [format!("fluss|{}", db.name)]);

    // 4 is `java.sql.Types.INTEGER`.
    let info =
        client.get_xdbc_type_info(CommandGetXdbcTypeInfo { data_type: Some(4) }).await.unwrap();
    let types = lines(&fetch(&mut client, &info).await.unwrap());
    assert!(types.len() == 1 && types[0].starts_with("INT|4|"), "{types:?}");
    let info = client.get_sql_info(vec![SqlInfo::FlightSqlServerName]).await.unwrap();
    let names = lines(&fetch(&mut client, &info).await.unwrap());
    assert!(names.len() == 1 && names[0].contains("datafusion-fluss"), "{names:?}");
}

#[tokio::test]
async fn ingest_creates_appends_and_replaces() {
    let db = Db::new().await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;
    for (id, if_exists, expected) in [
        (1, TableExistsOption::Fail, vec!["1"]),
        (2, TableExistsOption::Append, vec!["1", "2"]),
        (3, TableExistsOption::Replace, vec!["3"]),
    ] {
        let command = CommandStatementIngest {
            table_definition_options: Some(TableDefinitionOptions {
                if_not_exist: TableNotExistOption::Create.into(),
                if_exists: if_exists.into(),
            }),
            table: "t".into(),
            schema: Some(db.name.clone()),
            ..Default::default()
        };
        let rows = stream::iter([Ok::<_, FlightError>(users(&[id], &["x"]))]);
        assert_eq!(client.execute_ingest(command.clone(), rows).await.unwrap(), 1);
        if if_exists == TableExistsOption::Replace {
            let times = |nanos: i64| {
                let times = Arc::new(arrow::array::Time64NanosecondArray::from(vec![nanos]));
                Ok(RecordBatch::try_from_iter([("t", times as _)]).unwrap())
            };
            let rows = stream::iter([times(1), times(-1)]);
            let error = client.execute_ingest(command, rows).await.unwrap_err();
            assert!(error.to_string().contains("column 't'"), "{error}");
        }
        assert_eq!(db.rows(&format!("SELECT id FROM {}.t", db.name)).await, expected);
    }
}

#[tokio::test]
async fn a_few_long_rows_fit_the_default_message_limit() {
    let db = Db::new().await;
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;
    let sql = "SELECT repeat('x', CASE WHEN value < 8 THEN 1000000 ELSE 1 END) FROM range(4000)";
    let info = client.execute(sql.into(), None).await.unwrap();
    let batches = fetch(&mut client, &info).await.unwrap();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 4000);
}

#[tokio::test]
async fn clients_share_no_settings_views_or_tickets() {
    let db = Db::new().await;
    let server = Server::start(&db, &[]);
    let (mut one, mut other) = (server.client().await, server.client().await);
    query(&mut one, "CREATE VIEW mine AS SELECT 7").await.unwrap();
    query(&mut one, "SET datafusion.execution.batch_size = 123").await.unwrap();
    assert_eq!(query(&mut one, "SELECT * FROM mine").await.unwrap(), ["7"]);
    refuses(&mut other, "SELECT * FROM mine", "mine").await;
    let show = "SHOW datafusion.execution.batch_size";
    assert!(query(&mut one, show).await.unwrap()[0].ends_with("|123"));
    assert!(!query(&mut other, show).await.unwrap()[0].ends_with("|123"));

    let info = one.execute("SELECT 1".into(), None).await.unwrap();
    assert!(fetch(&mut other, &info).await.is_err());
    assert_eq!(lines(&fetch(&mut one, &info).await.unwrap()), ["1"]);
}

#[tokio::test]
async fn each_limit_is_named_in_its_refusal() {
    let db = Db::new().await;
    let server =
        Server::start(&db, &["--max-statement-size", "200", "--max-sessions", "1", "-m", "1m"]);
    let mut client = server.client().await;
    refuses(&mut client, &format!("SELECT '{}'", "x".repeat(200)), "--max-statement-size").await;
    refuses(&mut client, "SELECT array_agg(value) FROM range(5000000)", "Resources exhausted")
        .await;
    let mut second = server.client().await;
    refuses(&mut second, "SELECT 1", "--max-sessions").await;
    drop(client);
    until_served(&mut second).await;
}

#[tokio::test]
async fn client_hears_that_its_idle_session_expired() {
    let db = Db::new().await;
    let server = Server::start(&db, &["--session-timeout", "50ms"]);
    let mut client = server.client().await;
    client.execute_update("CREATE VIEW mine AS SELECT 7".into(), None).await.unwrap();
    let error = within("the session to expire", async {
        loop {
            tokio::time::sleep(Duration::from_millis(300)).await;
            if let Err(error) = query(&mut client, "SELECT * FROM mine").await {
                break error.to_string();
            }
        }
    })
    .await;
    assert!(error.contains("expired"), "{error}");
}

#[tokio::test]
async fn leaving_an_idle_unbounded_query_frees_its_slot() {
    let db = Db::new().await;
    let server = Server::start(&db, &["--max-queries", "1"]);
    let (mut follower, mut other) = (server.client().await, server.client().await);
    let (_, rows) = follow(&db, &mut follower).await;
    refuses(&mut other, "SELECT 1", "--max-queries").await;
    drop((rows, follower));
    until_served(&mut other).await;
}

#[tokio::test]
async fn cancelled_query_ends_with_an_error() {
    let db = Db::new().await;
    let server = Server::start(&db, &["--max-queries", "1"]);
    let mut client = server.client().await;
    let (info, mut rows) = follow(&db, &mut client).await;
    let body = CancelFlightInfoRequest::new(info).encode_to_vec();
    client.do_action(Action::new("CancelFlightInfo", body)).await.unwrap();
    let error = within("the cancellation", rows.try_next()).await.unwrap_err().to_string();
    assert!(error.contains("cancelled"), "{error}");
    query(&mut client, "SELECT 1").await.unwrap();
}

#[tokio::test]
async fn only_the_health_check_goes_without_a_password_or_token() {
    let db = Db::new().await;
    let secrets = [("FLUSS_SERVE_PASSWORD", "open sesame"), ("FLUSS_SERVE_TOKEN", "t0ken")];
    let server = Server::with_env(&db, &["--user", "ada"], &secrets);
    let mut client = server.client().await;
    let mut health = client.do_action(Action::new("Health", "")).await.unwrap();
    assert_eq!(health.message().await.unwrap().unwrap().body, "SERVING");
    refuses(&mut client, "SELECT 1", "needs authentication").await;
    for (user, password) in [("ada", "open"), ("bo", "open sesame"), ("ada", "")] {
        client.handshake(user, password).await.unwrap_err();
    }
    client.handshake("ada", "open sesame").await.unwrap();
    query(&mut client, "CREATE VIEW mine AS SELECT 7").await.unwrap();

    let mut other = server.client().await;
    other.set_token(client.token().unwrap().clone());
    assert_eq!(query(&mut other, "SELECT * FROM mine").await.unwrap(), ["7"]);
    other.set_token("t0kent0ken".into());
    refuses(&mut other, "SELECT 1", "wrong token").await;
    other.set_token("t0ken".into());
    query(&mut other, "SELECT 1").await.unwrap();
    refuses(&mut other, "SELECT * FROM mine", "mine").await;
}

#[tokio::test]
async fn every_session_starts_with_the_scripts_even_if_it_is_read_only() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    db.run("CREATE TABLE t AS SELECT 7 AS n").await;
    let path = dir.path().join("team.sql");
    let flags = ["--read-only", "--rc", path.to_str().unwrap()];
    std::fs::write(&path, format!("USE {};\nCREATE VIEW team AS SELECT n + 1 FROM t;", db.name))
        .unwrap();
    let server = Server::start(&db, &flags);
    for _ in 0..2 {
        let mut client = server.client().await;
        assert_eq!(query(&mut client, "SELECT * FROM team").await.unwrap(), ["8"]);
        refuses(&mut client, "DROP VIEW team", "read-only").await;
    }
    db.run("DROP TABLE t").await;
    refuses(&mut server.client().await, "SELECT * FROM team", "does not exist").await;

    for (script, words) in [
        ("\nCREATE VIEW v AS SELECT * FROM gone", "team.sql, line 2"),
        ("DROP DATABASE gone", "may only set the session up"),
    ] {
        std::fs::write(&path, script).unwrap();
        let serve = ["--bootstrap-servers", &db.bootstrap(), "serve", "--listen", "127.0.0.1:0"];
        let output = fluss_sql().args(serve).args(flags).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(words), "{said}");
    }
}

#[tokio::test]
async fn logins_go_on_to_fluss_whose_rights_also_guard_cached_rows() {
    let (_alone, admin) = (security::GRANTS.lock().await, security::admin().await);
    let (name, password) = (&admin.name, security::PASSWORD);
    admin.run("CREATE TABLE open AS SELECT 1 AS n; CREATE TABLE closed AS SELECT 2 AS n").await;
    admin
        .run(&format!("CALL sys.add_acl('cluster.{name}.open', 'ALLOW', 'User:cy', 'READ')"))
        .await;
    let server = Server::start(&admin, &["--fluss-logins"]);
    assert_eq!(server.health().await.last(), Some(&1));
    let (mut root, mut cy) = (server.client().await, server.client().await);
    refuses(&mut root, "SELECT 1", "needs authentication").await;
    root.handshake("admin", password).await.unwrap();
    let closed = format!("SELECT n FROM {name}.closed");
    for _ in 0..3 {
        assert_eq!(query(&mut root, &closed).await.unwrap(), ["2"]);
    }
    for (user, password) in [("admin", "wrong"), ("admin", ""), ("nobody", password)] {
        cy.handshake(user, password).await.unwrap_err();
    }
    cy.handshake("cy", password).await.unwrap();
    until_answered(&mut cy, &format!("SELECT n FROM {name}.open")).await;
    assert_eq!(query(&mut cy, &format!("SELECT n FROM {name}.open")).await.unwrap(), ["1"]);
    refuses(&mut cy, &closed, "cy").await;
    // Offsets alone would answer this, as files would answer for a table with a snapshot or a lake.
    admin
        .run(&format!("CALL sys.add_acl('cluster.{name}.closed', 'ALLOW', 'User:cy', 'DESCRIBE')"))
        .await;
    until_answered(&mut cy, &format!("DESCRIBE {name}.closed")).await;
    refuses(&mut cy, &format!("SELECT count(*) FROM {name}.closed"), "READ").await;
    refuses(&mut cy, &format!("INSERT INTO {name}.open VALUES (3)"), "No WRITE permission").await;
    admin.run("CALL sys.drop_acl('ANY', 'ANY', 'User:cy', 'ANY', 'ANY')").await;

    let unguarded = Server::start(&Db::new().await, &["--fluss-logins"]);
    let error = unguarded.client().await.handshake("anyone", "anything").await.unwrap_err();
    assert!(error.to_string().contains("does not check passwords"), "{error}");
}

#[tokio::test]
async fn grpc_health_check_says_whether_the_cluster_answers() {
    // gRPC's frame of two bytes, around a `HealthCheckResponse`: 1 is SERVING, 2 NOT_SERVING.
    let answer = |status: u8| [0, 0, 0, 0, 2, 0x08, status];
    let db = Db::new().await;
    let server = Server::with_env(&db, &[], &[("FLUSS_SERVE_TOKEN", "t0ken")]);
    assert_eq!(within("the health check", server.health()).await, answer(1));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let servers = format!("bootstrap.servers={}", silent.local_addr().unwrap());
    let server = Server::start(&db, &["--conf", &servers]);
    assert_eq!(within("the health check", server.health()).await, answer(2));
}

#[tokio::test]
async fn tls_server_answers_only_encrypted_clients() {
    let db = Db::new().await;
    let [cert, key] = ["cert", "key"].map(|name| format!("{ROOT}/tests/fixtures/tls/{name}.pem"));
    let server = Server::start(&db, &["--tls-cert", &cert, "--tls-key", &key]);
    let trusted = Certificate::from_pem(std::fs::read(&cert).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(trusted).domain_name("localhost");
    let endpoint = Endpoint::from_shared(format!("https://{}", server.address)).unwrap();
    let mut client = Client::new(endpoint.tls_config(tls).unwrap().connect().await.unwrap());
    assert_eq!(query(&mut client, "SELECT 1").await.unwrap(), ["1"]);
    let plain = Endpoint::from_shared(format!("http://{}", server.address)).unwrap();
    query(&mut Client::new(plain.connect_lazy()), "SELECT 1").await.unwrap_err();
}

#[tokio::test]
async fn read_only_server_changes_nothing() {
    let db = Db::new().await;
    let table = format!("{}.t", db.name);
    db.run(&format!("CREATE TABLE {table} AS SELECT 1 AS id")).await;
    let server = Server::start(&db, &["--read-only"]);
    let mut client = server.client().await;
    refuses(&mut client, &format!("INSERT INTO {table} VALUES (2)"), "read-only").await;
    refuses(&mut client, &format!("DROP TABLE {table}"), "read-only").await;
    assert_eq!(query(&mut client, &format!("SELECT id FROM {table}")).await.unwrap(), ["1"]);
}

#[tokio::test]
async fn files_are_out_of_reach_unless_allowed() {
    let db = Db::new().await;
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("rows.csv").display().to_string();
    let statements = [
        format!("COPY (SELECT 1 AS id) TO '{path}'"),
        format!("SELECT * FROM '{path}'"),
        format!("CREATE EXTERNAL TABLE copied STORED AS CSV LOCATION '{path}'"),
    ];
    let (closed, allowing) =
        (Server::start(&db, &[]), Server::start(&db, &["--allow-external-access"]));
    let (mut refused, mut allowed) = (closed.client().await, allowing.client().await);
    for sql in &statements {
        refuses(&mut refused, sql, "external access is off").await;
        query(&mut allowed, sql).await.unwrap();
    }
}

#[tokio::test]
async fn table_functions_cannot_make_the_server_connect_elsewhere() {
    let db = Db::new().await;
    let table = db.table("t");
    db.run(&format!("CREATE TABLE {table} (id INT)")).await;
    let elsewhere = TcpListener::bind("127.0.0.1:0").unwrap();
    elsewhere.set_nonblocking(true).unwrap();
    let address = elsewhere.local_addr().unwrap();
    let server = Server::start(&db, &[]);
    let mut client = server.client().await;

    let sql = format!("SELECT * FROM pulsar_scan('t', service_url => 'pulsar://{address}')");
    refuses(&mut client, &sql, "external access is off").await;
    let sql = format!("SELECT * FROM fluss_scan('{table}', bootstrap_servers => '{address}')");
    refuses(&mut client, &sql, "bootstrap_servers").await;
    assert_eq!(elsewhere.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[cfg(unix)]
#[tokio::test]
async fn sigterm_ends_unbounded_queries_and_exits_cleanly() {
    let db = Db::new().await;
    let mut server = Server::start(&db, &[]);
    let mut client = server.client().await;
    let (_, mut rows) = follow(&db, &mut client).await;
    let pid = rustix::process::Pid::from_child(&server.process);
    rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
    let error = within("the shutdown", rows.try_next()).await.unwrap_err().to_string();
    assert!(error.contains("shutting down"), "{error}");
    eventually("the exit", || server.process.try_wait().unwrap().is_some()).await;
    assert!(server.process.wait().unwrap().success());
}
