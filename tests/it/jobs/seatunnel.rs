//! Transforms and their functions, here and in SeaTunnel itself.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::peer::jdk_tool;
use crate::support::pulsar::class_path;
use crate::support::{fluss_sql, sorted};

const VERSION: &str = "2.3.10";
const PEER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/SeaTunnelPeer.java");
const ROWS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/seatunnel/rows.conf");
const ZONE: &str = "Asia/Tokyo";

fn plugins() -> Vec<String> {
    let cases =
        include_str!("../../seatunnel/cases.txt").lines().filter(|line| !line.starts_with('#'));
    let sql = |query: String| format!("Sql {{ query = {} }}", serde_json::json!(query));
    let plugin = |case: &str| match case {
        _ if case.ends_with('}') => case.to_owned(),
        _ if case.starts_with("WHERE ") => sql(format!("SELECT id FROM dual {case}")),
        _ => sql(format!("SELECT id, {case} FROM dual")),
    };
    cases.map(plugin).collect()
}

fn in_seatunnel(plugins: &[String]) -> Vec<Vec<String>> {
    let dependency = |name| {
        format!(
            "<dependency><groupId>org.apache.seatunnel</groupId><artifactId>seatunnel-{name}</artifactId><version>{VERSION}</version></dependency>"
        )
    };
    let dependencies = format!(
        "<dependencies>{}</dependencies>",
        ["api", "transforms-v2"].map(dependency).concat()
    );
    let mut peer = Command::new(jdk_tool("java"));
    peer.args(["-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Duser.language=en", "-cp"]);
    peer.arg(class_path(&format!("seatunnel-{VERSION}"), &dependencies))
        .args([PEER, ROWS])
        .env("TZ", ZONE);
    let mut peer =
        peer.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    peer.stdin.take().unwrap().write_all(plugins.join("\n").as_bytes()).unwrap();
    let output = peer.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert_eq!(text.lines().count(), plugins.len(), "{}", String::from_utf8_lossy(&output.stderr));
    text.lines().map(|line| sorted(serde_json::from_str::<Vec<String>>(line).unwrap())).collect()
}

/// The rows, and what is logged.
fn here(plugin: &str, args: &[&str], zone: &str) -> (Option<Vec<String>>, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let rows = fs::read_to_string(ROWS).unwrap();
    fs::write(&file, format!("source {{ FakeSource {{ {rows} }} }}\ntransform {{ {plugin} }}\nsink {{ Console {{}} }}")).unwrap();
    let output = fluss_sql()
        .args(["job", "-q"])
        .arg(file.path())
        .args(args)
        .env("TZ", zone)
        .output()
        .unwrap();
    let rows =
        output.status.success().then(|| sorted(String::from_utf8(output.stdout).unwrap().lines()));
    (rows, String::from_utf8(output.stderr).unwrap())
}

/// Numbers may be spelled in other ways.
fn is_same(ours: &[String], theirs: &[String]) -> bool {
    let [ours, theirs] = [ours, theirs].map(|rows| rows.concat().replace(['[', ']'], ", "));
    let is_close = |(ours, theirs): (&str, &str)| match (ours.parse::<f64>(), theirs.parse::<f64>())
    {
        (Ok(ours), Ok(theirs)) => (ours - theirs).abs() <= 1e-12 * theirs.abs(),
        _ => ours == theirs,
    };
    ours.split(", ").count() == theirs.split(", ").count()
        && ours.split(", ").zip(theirs.split(", ")).all(is_close)
}

#[test]
fn transforms_give_seatunnels_rows_in_its_dialect_and_otherwise_warn_where_they_do_not() {
    let (plugins, mut found) = (plugins(), Vec::new());
    for (plugin, theirs) in plugins.iter().zip(in_seatunnel(&plugins)) {
        let (ours, log) = here(plugin, &["--dialect", "seatunnel"], ZONE);
        if !ours.as_ref().is_some_and(|ours| is_same(ours, &theirs)) || !log.is_empty() {
            found.push(format!("{plugin}\n       here: {ours:?} {log}\n  SeaTunnel: {theirs:?}"));
        }
        let (ours, log) = here(plugin, &[], ZONE);
        if !log.contains("--dialect seatunnel")
            && !ours.as_ref().is_some_and(|ours| is_same(ours, &theirs))
        {
            found.push(format!("{plugin}\n   unwarned: {ours:?} {log}\n  SeaTunnel: {theirs:?}"));
        }
    }
    assert!(found.is_empty(), "{} differences:\n{}", found.len(), found.join("\n"));
}

/// The values are those of SeaTunnel's manual, of Guava's Murmur3, and of arithmetic.
#[test]
fn what_later_releases_have_added_runs() {
    for (list, expected) in [
        ("MURMUR64('hello world')", "5998619086395760910"),
        ("TRIM_SCALE(m), TRIM_SCALE(n * 10)", "12.3, 70"),
        ("RAWTOHEX(CAST(t AS BYTES)), CAST(n AS BYTE), ROUND(b, -2)", "6f, 7, 1709211800"),
        ("MULTI_IF(n > 9, 'a', n > 1, 'b', 'c')", "b"),
        ("TRY_CAST(s AS INT), TRY_CAST('12' AS LONG), CAST('true' AS BOOLEAN)", "NULL, 12, true"),
        ("ARRAY_MAX(ARRAY(1, n)), ARRAY_MIN(ARRAY(1, n))", "7, 1"),
        (
            "EXTRACT(WEEK FROM d), EXTRACT(DOW FROM d), EXTRACT(CENTURY FROM d), EXTRACT(MILLISECONDS FROM at)",
            "9, 4, 21, 5678",
        ),
        ("DATEDIFF(d, DATEADD(d, 14, 'MONTH'), 'MONTH')", "14"),
        (
            "VECTOR_DIMS(ARRAY(3, 4)), VECTOR_NORM(ARRAY(3, 4)), VECTOR_NORMALIZE(ARRAY(3, 4))",
            "2, 5.0, [0.6, 0.8]",
        ),
        (
            "L1_DISTANCE(ARRAY(1, 2), ARRAY(4, 6)), L2_DISTANCE(ARRAY(1, 2), ARRAY(4, 6))",
            "7.0, 5.0",
        ),
        (
            "INNER_PRODUCT(ARRAY(1, 2), ARRAY(4, 6)), COSINE_DISTANCE(ARRAY(1, 0), ARRAY(0, 2))",
            "16.0, 1.0",
        ),
        ("VECTOR_REDUCE(ARRAY(1, 2, 3), 2, 'TRUNCATE')", "[1.0, 2.0]"),
        (
            "LENGTH(UUID()), YEAR(NOW()) = YEAR(CURRENT_DATE), RAND() < 1, CURRENT_TIME IS NULL",
            "36, true, true, false",
        ),
    ] {
        let plugin = format!("Sql {{ query = \"SELECT {list} FROM dual WHERE id = 1\" }}");
        let (rows, log) = here(&plugin, &["--dialect", "seatunnel"], "UTC");
        assert_eq!(rows, Some(vec![format!("+I[{expected}]")]), "{list}: {log}");
    }
    let plugin = r#"RegexExtract { source_field = s, regex_pattern = "(\\w+) +(\\w+)", output_fields = [a, z], default_values = [no, ""] }
                    Filter { include_fields = [z, a] }, FilterRowKind { exclude_kinds = UPDATE_AFTER }"#;
    assert_eq!(here(plugin, &[], "UTC").0.unwrap(), ["+I[World, Hello]", "-D[, no]", "-U[, no]"]);
}
