//! The `fluss-sql` binary, run as a user would run it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Db, fluss_sql};

fn text(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

fn stdout(output: &Output) -> String {
    assert!(output.status.success(), "{}", text(&output.stderr));
    text(&output.stdout)
}

/// The stdout of a run that succeeds.
fn ok(command: &mut Command) -> String {
    stdout(&command.output().unwrap())
}

/// The stderr of a run that fails cleanly.
fn failure(command: &mut Command) -> String {
    let output = command.env("RUST_BACKTRACE", "1").output().unwrap();
    let message = text(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert_eq!(message.lines().filter(|line| line.starts_with("error: ")).count(), 1, "{message}");
    for noise in ["backtrace", "panicked", "External error"] {
        assert!(!message.contains(noise), "{message}");
    }
    message
}

fn on(servers: &str, format: &str) -> Command {
    let mut command = fluss_sql();
    command.args(["--bootstrap-servers", servers, "--format", format]);
    command
}

/// An address that was ours a moment ago, and where nothing listens.
fn dead_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn offline(format: &str) -> Command {
    on(&dead_address(), format)
}

fn path(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// A process that does not outlive a failed test.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).spawn().unwrap())
    }

    fn lines(&mut self) -> mpsc::Receiver<String> {
        let (sender, lines) = mpsc::channel();
        let reader = BufReader::new(self.0.stdout.take().unwrap());
        std::thread::spawn(move || {
            for line in reader.lines().map_while(Result::ok) {
                let _ = sender.send(line);
            }
        });
        lines
    }

    fn interrupt(&mut self) -> Option<i32> {
        let pid = self.0.id().to_string();
        ok(Command::new("sh").args(["-c", r#"kill -INT "$0""#, pid.as_str()]));
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

const TWO_ROWS: &str = "SELECT * FROM (VALUES (1, 'a,b'), (2, NULL)) AS t (id, name)";

#[test]
fn every_format_prints_only_the_result_on_stdout() {
    let table = "+----+------+\n| id | name |\n+----+------+\n| 1  | a,b  |\n| 2  | NULL |\n\
                 +----+------+\n";
    for (format, expected) in [
        ("table", table),
        ("csv", "id,name\n1,\"a,b\"\n2,\n"),
        ("tsv", "id\tname\n1\ta,b\n2\t\n"),
        ("json", "[{\"id\":1,\"name\":\"a,b\"},{\"id\":2,\"name\":null}]\n"),
        ("nd-json", "{\"id\":1,\"name\":\"a,b\"}\n{\"id\":2,\"name\":null}\n"),
    ] {
        let output = offline(format).args(["-c", TWO_ROWS]).output().unwrap();
        assert_eq!(stdout(&output), expected);
        assert!(text(&output.stderr).contains("2 rows"));
    }
    assert!(offline("csv").args(["-q", "-c", TWO_ROWS]).output().unwrap().stderr.is_empty());
}

#[test]
fn empty_results_keep_their_header_or_brackets() {
    for (format, expected) in [("csv", "a\n"), ("tsv", "a\n"), ("json", "[]\n"), ("nd-json", "")] {
        assert_eq!(ok(offline(format).args(["-c", "SELECT 1 AS a WHERE false"])), expected);
    }
}

#[test]
fn values_that_a_format_lacks_print_as_text() {
    assert_eq!(ok(offline("csv").args(["-c", "SELECT [1, NULL] AS a"])), "a\n\"[1, NULL]\"\n");
    let map = ok(offline("nd-json").args(["-c", "SELECT map([1], ['x']) AS m"]));
    assert_eq!(map, "{\"m\":\"{1: x}\"}\n");
}

#[test]
fn maxrows_cuts_only_the_table_format() {
    let args = ["--maxrows", "3", "-b", "7", "-c", "SELECT value FROM generate_series(1, 100)"];
    let table = ok(offline("table").args(args));
    assert!(table.contains("| 3 ") && !table.contains("| 4 "), "{table}");
    assert_eq!(ok(offline("csv").args(args)).lines().count(), 101);
    assert_eq!(ok(offline("nd-json").args(args)).lines().count(), 100);
    let rows: Vec<Value> = serde_json::from_str(&ok(offline("json").args(args))).unwrap();
    assert_eq!(rows, (1..=100).map(|value| json!({ "value": value })).collect::<Vec<_>>());
}

#[tokio::test]
async fn csv_of_a_log_table_has_a_header_and_every_row() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (id BIGINT) WITH ('bucket.num' = '3')").await;
    db.run("INSERT INTO t SELECT value FROM generate_series(1, 100000)").await;
    let sql = format!("SELECT * FROM {}.t", db.name);
    let csv = ok(on(&db.bootstrap(), "csv").args(["-c", &sql]));
    let mut lines = csv.lines();
    assert_eq!(lines.next(), Some("id"));
    let mut ids: Vec<i64> = lines.map(|line| line.parse().unwrap()).collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(1..=100_000));
}

#[tokio::test]
async fn describe_keeps_its_columns_for_programs_and_adds_fluss_types_and_keys() {
    let db = Db::new().await;
    db.run(
        "CREATE TABLE t (id INT, name CHAR(3) COMMENT 'in full', day DATE, at TIMESTAMP_LTZ(2), twice AS id * 2,
         PRIMARY KEY (id, day) NOT ENFORCED) PARTITIONED BY (day)",
    )
    .await;
    let columns = [
        "id|INT|NO|primary, bucket||",
        "name|CHAR(3)|YES|||in full",
        "day|DATE|NO|primary, partition||",
        "at|TIMESTAMP_LTZ(2)|YES|||",
        "twice|BIGINT|YES||AS id * 2|",
    ];
    db.check("DESCRIBE EXTENDED t", &columns).await;
    let mut shell = fluss_sql();
    shell.args([
        "--bootstrap-servers",
        &db.bootstrap(),
        "-c",
        &format!("DESCRIBE {}", db.table("t")),
    ]);
    let output = shell.output().unwrap();
    assert!(stdout(&output).contains("| column_name | data_type            | is_nullable |\n"));
    assert!(text(&output.stderr).contains("primary, partition"));
}

#[test]
fn commands_and_files_run_in_the_order_given() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a script.sql");
    let script =
        "\u{feff}-- one; two\r\nSELECT ';' AS b;\r\n\\pset format nd-json\r\nSELECT 3 AS c";
    std::fs::write(&file, script).unwrap();
    let args = ["-c", "SELECT 0 AS z; SELECT 1 AS a", "-f", path(&file), "-c", "SELECT 4 AS d"];
    assert_eq!(ok(offline("csv").args(args)), "z\n0\na\n1\nb\n;\n{\"c\":3}\n{\"d\":4}\n");
}

#[test]
fn piped_stdin_is_a_script() {
    let mut command = offline("csv");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"SELECT 1 AS a;\nSELECT 'x\n\\q' AS b").unwrap();
    assert_eq!(stdout(&child.wait_with_output().unwrap()), "a\n1\nb\n\"x\n\\q\"\n");
}

#[test]
fn failure_stops_a_script_and_names_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("bad.sql");
    std::fs::write(&file, "SELECT 1 AS a;\n\\quiet true\nSELECT nope;\nSELECT 2 AS b;\n").unwrap();
    let mut command = offline("csv");
    let message = failure(command.args(["-f", path(&file)]));
    assert!(message.contains("bad.sql, line 3") && message.contains("nope"), "{message}");
    assert_eq!(text(&command.output().unwrap().stdout), "a\n1\n");
}

#[test]
fn unreadable_scripts_name_the_cause() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("script.sql");
    let run = || failure(offline("csv").args(["-f", path(&file)]));
    assert!(run().contains("cannot read"));
    let utf16: Vec<u8> = "\u{feff}SELECT 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(&file, utf16).unwrap();
    assert!(run().contains("UTF-16"));
    std::fs::write(&file, b"SELECT 1;\nSELECT '\xe9';").unwrap();
    assert!(run().contains("line 2 is not valid UTF-8"));
    std::fs::write(&file, format!("\\i {}", path(&file))).unwrap();
    assert!(run().contains("include each other"));
}

#[test]
fn files_are_written_and_queried_without_a_cluster() {
    let dir = tempfile::tempdir().unwrap();
    let sql = format!("COPY ({TWO_ROWS}) TO 't.parquet'; SELECT sum(id) AS total FROM 't.parquet'");
    let printed = ok(offline("csv").args(["-p", path(dir.path()), "-c", &sql]));
    assert_eq!(printed, "count\n2\ntotal\n3\n");
}

#[test]
fn closed_pipe_ends_the_run_quietly() {
    let mut command = offline("csv");
    command.args(["-c", "SELECT value FROM generate_series(1, 100000000)"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), text(&output.stderr)), (Some(0), String::new()));
}

#[test]
fn dead_and_silent_addresses_are_named() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for address in [dead_address(), silent.local_addr().unwrap().to_string()] {
        let args = ["--conf", "client.connect-timeout=1s", "-c", "SELECT * FROM shop.orders"];
        let message = failure(fluss_sql().env("FLUSS_BOOTSTRAP_SERVERS", &address).args(args));
        assert!(message.contains(&address) && !message.contains("local up"), "{message}");
    }
}

#[test]
fn bad_options_are_named_and_passwords_are_not() {
    let refusal = |args: &[&str]| failure(offline("csv").args(["-c", "SELECT 1"]).args(args));
    assert!(refusal(&["--conf", "client.request-timout=1s"]).contains("'client.request-timeout'"));
    assert!(refusal(&["--conf", "poll.timeout.ms=0"]).contains("poll.timeout.ms"));
    assert!(refusal(&["--conf", "client.id="]).contains("blank"));
    for args in [
        &["--conf", "client.security.sasl.pasword=hunter2"][..],
        &["--conf", "client.security.sasl.password:hunter2"],
        &["--conf", "client.security.sasl.password:hunter2=="],
        &["--conf", "client.security.sasl.password", "hunter2"],
        &["--conf", "client.security.sasl.jaas.config=hunter2"],
    ] {
        assert!(!refusal(args).contains("hunter2"), "{args:?}");
    }
}

#[test]
fn conf_counts_both_before_and_after_a_subcommand() {
    for [before, after] in [["nonsense=1", "client.id=a"], ["client.id=a", "nonsense=1"]] {
        let message = failure(offline("csv").args(["--conf", before, "demo", "--conf", after]));
        assert!(message.contains("'nonsense'"), "{message}");
    }
}

#[test]
fn java_only_option_is_a_warning() {
    let args = ["-q", "--conf", "client.writer.acks=all", "-c", "SELECT 1 AS a"];
    let output = offline("csv").args(args).output().unwrap();
    assert_eq!(stdout(&output), "a\n1\n");
    assert!(text(&output.stderr).starts_with("warning: option 'client.writer.acks'"));
}

#[tokio::test]
async fn streams_print_live_in_every_format_until_interrupted() {
    let db = Db::new().await;
    db.run("CREATE TABLE t (word STRING); INSERT INTO t VALUES ('first')").await;
    let sql = format!("SELECT word FROM fluss_scan('{}.t', stop => 'never')", db.name);
    for format in ["json", "table", "csv", "tsv", "nd-json"] {
        let mut shell = Running::start(on(&db.bootstrap(), format).args(["-c", &sql]));
        let lines = shell.lines();
        let mut seen = String::new();
        let mut wait_for = |word: &str| {
            while !seen.contains(word) {
                seen.push_str(&lines.recv_timeout(Duration::from_secs(120)).unwrap());
            }
        };
        wait_for("first");
        db.run(&format!("INSERT INTO t VALUES ('for {format}')")).await;
        wait_for(&format!("for {format}"));

        assert_eq!(shell.interrupt(), Some(130));
        seen.extend(lines);
        if format == "json" {
            let rows: Value = serde_json::from_str(&seen).unwrap();
            assert_eq!(rows, json!([{ "word": "first" }, { "word": "for json" }]));
        }
    }
}

#[test]
fn completions_cover_the_subcommands() {
    let script = ok(fluss_sql().args(["completions", "bash"]));
    assert!(script.contains("--bootstrap-servers") && script.contains("demo"));
}

/// A directory whose cluster is stopped even if the test fails.
struct LocalDir(tempfile::TempDir);

impl LocalDir {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = fluss_sql();
        command.args(args).args(["--dir", path(self.0.path())]);
        command
    }
}

impl Drop for LocalDir {
    fn drop(&mut self) {
        let _ = self.command(&["local", "down"]).output();
    }
}

#[test]
fn demo_and_local_cluster_keep_the_users_data() {
    let dir = LocalDir(tempfile::tempdir().unwrap());
    assert!(failure(&mut dir.command(&["local", "status"])).contains("down"));

    let demo = dir.command(&["demo", "--port", "0"]).output().unwrap();
    let tour = stdout(&demo);
    for shown in ["__row_kind", "| +I", "| -U", "| +U", "| -D", "/checkout"] {
        assert!(tour.contains(shown), "{tour}");
    }
    assert!(text(&demo.stderr).contains("fluss-sql local down"));

    let address = ok(&mut dir.command(&["local", "up"]));
    assert!(ok(&mut dir.command(&["local", "status"])).contains(address.trim()));
    let insert = "INSERT INTO shop.orders VALUES (6, 'Me', 1.00, 'placed')";
    ok(on(address.trim(), "csv").args(["-c", insert]));

    ok(&mut dir.command(&["local", "down"]));
    failure(&mut dir.command(&["local", "status"]));
    let address = ok(&mut dir.command(&["local", "up", "--port", "0"]));
    ok(fluss_sql().args(["demo", "--bootstrap-servers", address.trim()]));
    let sql = "SELECT order_id FROM shop.orders ORDER BY 1; SELECT count(*) AS n FROM shop.clicks; \
               SELECT count(*) AS n FROM shop.orders_copy";
    let kept = ok(on(address.trim(), "csv").args(["-c", sql]));
    assert_eq!(kept, "order_id\n1\n2\n4\n5\n6\nn\n1000\nn\n0\n");

    let mut dashboard = Running::start(on(address.trim(), "csv").args(["demo", "--dashboard"]));
    let lines = dashboard.lines();
    while !lines.recv_timeout(Duration::from_secs(120)).unwrap().contains("+U") {}
    assert_eq!(dashboard.interrupt(), Some(130));
    let tables = ok(on(address.trim(), "csv").args(["-c", "SHOW TABLES FROM shop"]));
    assert!(tables.contains("orders") && !tables.contains("baskets"), "{tables}");
}
