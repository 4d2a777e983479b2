//! `COPY … FROM` and the functions that read files, on files as people save them.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use datafusion_fluss::FlussSession;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::support::s3::{ACCESS_KEY, BUCKET, REGION, S3, SECRET_KEY};
use crate::support::{Db, fluss_sql, sorted};

const TABLE: &str =
    "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, zip STRING, amount DECIMAL(18, 2), day DATE)";
const CLEAN: &str = "id,zip,amount,day\n1,01067,1234567890123456.78,2024-03-05\n2,é,-0.5,\n";
const ROWS: [&str; 2] = ["1|01067|1234567890123456.78|2024-03-05", "2|é|-0.50|NULL"];

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), content).unwrap();
        self.path(name)
    }
}

async fn with_table() -> (Db, Folder) {
    let db = Db::new().await;
    db.run(TABLE).await;
    (db, Folder::new())
}

#[tokio::test]
async fn every_unambiguous_spelling_of_a_file_gives_the_same_rows() {
    let (db, dir) = with_table().await;
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let json = [
        r#"{"id": 1, "zip": "01067", "amount": 1234567890123456.78, "day": "2024-03-05"}"#,
        r#"{"ID": 2.0, "amount": "-0.5", "zip": "\u00e9"}"#,
    ];
    let files: Vec<(&str, Vec<u8>)> = vec![
        ("clean.csv", CLEAN.into()),
        ("[a] b.CSV", CLEAN.replace('\n', "\r").into()),
        ("semicolons.csv", CLEAN.replace(',', ";").replace('\n', "\r\n\r\n").into()),
        ("tabs.tsv", CLEAN.replace(',', "\t").into()),
        ("padded.csv", CLEAN.replace(',', ", ").into()),
        ("trailing.csv", (CLEAN.replace('\n', ",\n") + ",,,,\n  \n").into()),
        ("title.csv", format!("Orders,,,\n,,,\n{CLEAN}").into()),
        ("excel.csv", utf16(&format!("\u{feff}sep=|\r\n{}", CLEAN.replace(',', "|")))),
        ("numbers.csv", CLEAN.replace("\n1,", "\n1.0,").replace("-0.5", "-5e-1").into()),
        ("dots.csv", CLEAN.replace("2024-03-05", "05.03.2024").into()),
        ("month.csv", CLEAN.replace("2024-03-05", "5 Mar 2024").into()),
        ("lines.jsonl", json.join("\r\n\n").into()),
        ("mac.jsonl", json.join("\r").into()),
        ("array.json", format!("[\n{}\n]\n[]", json.join(",\n")).into()),
        ("pretty.json", json.join("").replace(", ", ",\n").into()),
    ];
    for (name, content) in files {
        let file = dir.file(name, content);
        let mut loads = vec![format!("COPY t FROM '{file}'")];
        if !name.contains("json") {
            loads.push(format!("INSERT INTO t SELECT * FROM read_csv('{file}')"));
        }
        // DataFusion reads these two without an error, and a path means what it shows of them.
        if !name.contains("json") && !["padded.csv", "trailing.csv"].contains(&name) {
            loads.push(format!("INSERT INTO t SELECT * FROM '{file}'"));
        }
        for load in loads {
            db.run(&format!("TRUNCATE TABLE t; {load}")).await;
            assert_eq!(db.rows("SELECT * FROM t").await, ROWS, "{load}");
        }
    }
}

#[tokio::test]
async fn options_are_obeyed_in_each_syntax_or_refused() {
    let (db, dir) = with_table().await;
    let text = b"report\n05/03/2024;1.234.567.890.123.456,78;01067;1\nNA;-0,5;\xe9;2\n";
    let file = dir.file("odd.txt", text);
    let numbers = "decimal_separator => ',', thousands_separator => '.', encoding => 'latin1'";
    let copy = format!("COPY t (day, amount, zip, id) FROM '{file}'");
    for load in [
        format!(
            "INSERT INTO t (day, amount, zip, id) SELECT * FROM read_csv('{file}', delimiter => ';', \
             header => false, skip => 1, null => 'NA', date_format => 'dd/MM/yyyy', {numbers})"
        ),
        format!(
            "{copy} WITH (FORMAT csv, DELIMITER ';', HEADER false, SKIP 1, NULL 'NA', date_format '%d/%m/%Y', {numbers})"
        ),
        format!(
            "{copy} STORED AS CSV OPTIONS ('format.has_header' 'false', 'format.null_value' 'NA', \
             'skip' '1', 'date_format' 'd/M/yyyy', 'delimiter' ';', {numbers})"
        ),
    ] {
        db.run(&format!("TRUNCATE TABLE t; {load}")).await;
        assert_eq!(db.rows("SELECT * FROM t").await, ROWS, "{load}");
    }
    let clean = dir.file("clean.csv", CLEAN);
    for (sql, words) in [
        (
            format!("SELECT * FROM read_csv('{clean}', delimeter => ';')"),
            "Did you mean 'delimiter'?",
        ),
        (format!("SELECT * FROM read_json('{clean}', delimiter => ';')"), "unknown argument"),
        (
            format!("SELECT * FROM read_csv('{clean}', columns => 'zap STRING')"),
            "Did you mean 'zip'?",
        ),
        (format!("SELECT * FROM read_csv('{clean}', date_format => 'DD/MM')"), "the letter D"),
        (format!("SELECT * FROM read_csv('{clean}.gone')"), "there is no file"),
        (format!("COPY t FROM '{clean}' (delimiter '::')"), "not one ASCII character"),
        (format!("COPY t FROM '{clean}' (encoding 'klingon')"), "no known encoding"),
        (format!("COPY t FROM '{clean}' (format parquet, skip 1)"), "takes no option 'skip'"),
        (format!("COPY t FROM '{file}'"), "does not tell its format"),
        ("COPY t FROM STDIN".to_owned(), "only the shell reads stdin"),
    ] {
        db.refuses(&sql, words).await;
    }
}

#[tokio::test]
async fn bad_file_is_refused_by_line_and_column_before_any_row_is_written() {
    let (db, dir) = with_table().await;
    db.run("SET datafusion.execution.batch_size = 1").await;
    let lines = "id,zip,amount,day\r\n\r\n1,\"a\r\nb\",1,\r\n";
    for (rest, words) in [
        (&b"2,x,n/a,"[..], "line 5: column 'amount' of type DECIMAL(18, 2): cannot read 'n/a'"),
        (b"2,x,1.005,", "line 5: column 'amount'"),
        (b"2,x,\"1,5\",", "decimal_separator"),
        (b"2,x,1,01/02/2024", "date_format"),
        (b"2,x,1,31.02.2024", "line 5: column 'day'"),
        (b",x,1,", "line 5: column 'id' of type INT NOT NULL: NULL is not allowed"),
        (b"2,\xe9,1,", "line 5: column 'zip': the text is not UTF-8"),
        (b"2,x,y,1,", "line 5: expected 4 fields separated by ',', found 5"),
        (b"2,\"x,1,\r\n3,y,1,", "line 5: a quote is not closed"),
    ] {
        let file = dir.file("bad.csv", [lines.as_bytes(), rest].concat());
        db.refuses(&format!("COPY t FROM '{file}'"), words).await;
    }
    for (name, text, words) in [
        ("typo.csv", "id,zip,amont\n", "Did you mean 'amount'?"),
        ("twice.csv", "id,zip,zip\n", "names 'zip' twice"),
        ("bare.csv", "1,x,1,\n", "header => false"),
        ("empty.csv", "", "the file is empty"),
        ("key.json", "{\"id\": 1}\n{\"id\": 2, \"zap\": 1}", "line 2: column 'zap'"),
        ("cut.json", "[{\"id\": 1},\n{\"id\": ", "line 2"),
        ("value.json", "[{\"id\": 1},\n\n{\"id\":\n\"x\"}]", "line 3: column 'id'"),
        ("plain.csv.gz", CLEAN, "cannot read the file"),
    ] {
        db.refuses(&format!("COPY t FROM '{}'", dir.file(name, text)), words).await;
    }
    let file = dir.file("late.csv", CLEAN.to_owned() + "x,,,\n");
    db.refuses(&format!("INSERT INTO t SELECT * FROM '{file}'"), "line 4: column 'id'").await;
    db.check("SELECT * FROM t$log", &[]).await;
    db.check(&format!("INSERT INTO t SELECT * FROM read_csv('{file}') WHERE id <> 'x'"), &["2"])
        .await;
}

#[tokio::test]
async fn header_decides_the_columns_and_a_list_picks_some() {
    let (db, dir) = with_table().await;
    db.run(&format!("COPY t FROM '{}'", dir.file("all.csv", CLEAN))).await;
    db.run(&format!("COPY t FROM '{}'", dir.file("some.csv", "Zip , ID\nnew,1\n"))).await;
    let more = dir.file("more.csv", "other,day,id\n?,2025-01-01,2\n");
    db.refuses(&format!("COPY t FROM '{more}'"), "column 'other'").await;
    db.run(&format!("COPY t (id, day) FROM '{more}'")).await;
    db.check("SELECT * FROM t", &["1|new|1234567890123456.78|2024-03-05", "2|é|-0.50|2025-01-01"])
        .await;
}

/// Each row is loaded or rejected as a model says, wherever the batches and the lines end.
#[tokio::test]
async fn rejects_hold_exactly_the_bad_rows_with_their_lines() {
    let (db, dir) = with_table().await;
    let mut rng = StdRng::seed_from_u64(7);
    let (mut text, mut line) = ("id,zip,amount,day".to_owned(), 1);
    let (mut good, mut bad) = (Vec::new(), Vec::new());
    for id in 0..300 {
        let breaks = rng.random_range(1..3);
        text += &["\n", "\r\n", "\r"].choose(&mut rng).unwrap().repeat(breaks);
        line += breaks;
        let (row, column) = match rng.random_range(0..8) {
            0 => (format!("{id},x,many,"), Some("amount")),
            1 => (format!("{id},x"), Some("NULL")),
            2 => (format!("{id},\"x\ny\",1,2024-02-30"), Some("day")),
            _ => (format!("{id},\"x\r\ny\",1,"), None),
        };
        match column {
            Some(column) => bad.push(format!("{line}|{column}|{row}")),
            None => good.push(id),
        }
        line += row.matches('\n').count();
        text += &row;
    }
    let (file, rejects) = (dir.file("rows.csv", text), dir.path("rejects.csv"));
    let load = format!("COPY t FROM '{file}' (rejects '{rejects}')");
    db.run(&format!("SET datafusion.execution.batch_size = 32; {load}")).await;
    assert_eq!(db.rows("SELECT id FROM t").await, sorted(good));
    db.refuses(&load, "exists").await;
    let found = format!("SELECT line, \"column\", \"row\" FROM read_csv('{rejects}')");
    assert_eq!(db.rows(&found).await, sorted(bad));
}

#[tokio::test]
async fn guessed_types_change_no_value() {
    let (db, dir) = (Db::new().await, Folder::new());
    let text = "a,b,c,d,e,f,g,h\n1,007,1.5,1234567890123456.78,TRUE,2024-03-05,2024-03-05 10:15:00,2024-03-05T10:15:00+01:00\n";
    let file = dir.file("types.csv", text);
    db.run(&format!(
        "CREATE TABLE made AS SELECT * FROM read_csv('{file}', columns => 'a SMALLINT')"
    ))
    .await;
    let types = [
        "a|SMALLINT",
        "b|STRING",
        "c|DOUBLE",
        "d|DECIMAL(38, 2)",
        "e|BOOLEAN",
        "f|DATE",
        "g|TIMESTAMP(6)",
        "h|TIMESTAMP_LTZ(6)",
    ];
    assert_eq!(db.rows("DESCRIBE EXTENDED made").await, types.map(|it| format!("{it}|YES|||")));
    let row =
        "1|007|1.5|1234567890123456.78|true|2024-03-05|2024-03-05T10:15:00|2024-03-05T09:15:00Z";
    db.check("SELECT * FROM made", &[row]).await;

    let late = dir.file("late.csv", format!("n\n{}007\n", "1\n".repeat(30_000)));
    db.refuses(&format!("SELECT sum(n) FROM read_csv('{late}')"), "line 30002: column 'n'").await;
    let json = dir.file("nested.json", r#"{"z": "1", "tags": [1, 2], "at": {"x": 0.5}}"#);
    db.check(&format!("SELECT * FROM read_json('{json}')"), &["1|[1, 2]|{x: 0.5}"]).await;
}

#[tokio::test]
async fn exports_load_back_from_patterns_folders_and_compressed_files() {
    let (db, dir) = with_table().await;
    db.run(&format!("COPY t FROM '{}'; CREATE TABLE u LIKE t", dir.file("clean.csv", CLEAN))).await;
    for (format, options) in
        [("csv", "OPTIONS ('compression' 'gzip')"), ("json", ""), ("parquet", "")]
    {
        let (folder, zipped) = (dir.path(format), if options.is_empty() { "" } else { ".gz" });
        for id in [1, 2] {
            let query = format!("SELECT day, amount, zip, id FROM t WHERE id = {id}");
            db.run(&format!(
                "COPY ({query}) TO '{folder}/{id}/a.{format}{zipped}' STORED AS {format} {options}"
            ))
            .await;
        }
        db.run(&format!("COPY t TO '{folder}-by/' STORED AS {format} PARTITIONED BY (zip)")).await;
        for location in [format!("{folder}/*/a.*"), format!("{folder}-by")] {
            db.run(&format!("TRUNCATE TABLE u; COPY u FROM '{location}'")).await;
            assert_eq!(db.rows("SELECT * FROM u").await, ROWS, "{location}");
            db.check(&format!("SELECT id FROM read_{format}('{location}')"), &["1", "2"]).await;
        }
    }
}

#[tokio::test]
async fn shell_loads_its_own_json_from_stdin_and_files_from_a_bucket() {
    let (db, dir, s3) = (Db::new().await, Folder::new(), S3::start());
    let columns =
        "(b BYTES, m MAP<STRING, DECIMAL(20, 2)>, r ROW<at TIMESTAMP(3), n ARRAY<BIGINT>>)";
    db.run(&format!(
        "{TABLE}; CREATE TABLE a {columns}; CREATE TABLE b {columns};
         INSERT INTO a VALUES (X'00ff', MAP {{'k': CAST('123456789012345678.91' AS DECIMAL(20, 2))}},
             named_struct('at', TIMESTAMP '2024-03-05 10:15:00.125', 'n', [9007199254740993, NULL])), (NULL, NULL, NULL)"
    ))
    .await;
    let shell = |sql: String, input: &[u8]| {
        let mut command = fluss_sql();
        command.envs([
            ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY),
            ("AWS_REGION", REGION),
        ]);
        command.envs([
            ("AWS_ENDPOINT", &*s3.endpoint()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        command.current_dir(&dir.0).args([
            "--bootstrap-servers",
            &db.bootstrap(),
            "--format",
            "json",
            "-q",
        ]);
        command.args(["-c", &format!("USE {}; {sql}", db.name)]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{sql}");
        output.stdout
    };
    shell("COPY b FROM STDIN (FORMAT json)".to_owned(), &shell("SELECT * FROM a".to_owned(), b""));
    assert_eq!(db.rows("SELECT * FROM b").await, db.rows("SELECT * FROM a").await);

    shell(
        format!("COPY (SELECT * FROM read_csv('-')) TO 's3://{BUCKET}/in/1.csv'"),
        CLEAN.as_bytes(),
    );
    shell(format!("COPY t FROM 's3://{BUCKET}/in/*.csv'"), b"");
    db.check("SELECT * FROM t", &ROWS).await;
}

#[tokio::test]
async fn guarded_sessions_neither_read_files_nor_write_rejects() {
    let (db, dir) = with_table().await;
    let (file, builder) =
        (dir.file("clean.csv", CLEAN), || FlussSession::builder(db.connection.clone()));
    let closed = db.through(builder().external_access(false).build().unwrap()).await;
    closed.refuses(&format!("COPY t FROM '{file}'"), "external access is off").await;
    closed.refuses(&format!("SELECT * FROM read_csv('{file}')"), "external access is off").await;
    let reader = db.through(builder().read_only(true).build().unwrap()).await;
    reader.refuses(&format!("COPY t FROM '{file}'"), "read-only").await;
    reader
        .refuses(&format!("SELECT * FROM read_csv('{file}', rejects => '{file}.bad')"), "read-only")
        .await;
    reader.check(&format!("SELECT count(*) FROM read_csv('{file}')"), &["2"]).await;
}

#[tokio::test]
async fn external_table_reads_and_writes_its_text_for_null() {
    let (db, dir) = (Db::new().await, Folder::new());
    dir.file("a.csv", "n,s\n1,NA\nNA,NAN\n");
    for (name, columns) in [("guessed", ""), ("declared", "(n INT, s STRING)")] {
        let folder = dir.path("");
        db.run(&format!("CREATE EXTERNAL TABLE {name} {columns} STORED AS CSV LOCATION '{folder}' OPTIONS ('format.null_value' 'NA')")).await;
        db.check(&format!("SELECT n + 1, s FROM {name}"), &["2|NULL", "NULL|NAN"]).await;
    }
    db.run("INSERT INTO declared VALUES (NULL, NULL)").await;
    db.check("SELECT count(*), count(n), count(s) FROM declared", &["3|1|1"]).await;
}

#[tokio::test]
async fn copy_replaces_earlier_files_only_when_it_has_succeeded() {
    let (db, dir) = (Db::new().await, Folder::new());
    let failing = "(SELECT CAST(s AS INT) AS n, s FROM (VALUES ('1'), ('x')) AS v (s))";
    let file = dir.file("kept.csv", "n\n7\n");
    db.refuses(&format!("COPY {failing} TO '{file}'"), "'x'").await;
    assert_eq!(fs::read_to_string(&file).unwrap(), "n\n7\n");

    let to = |folder: &str| {
        format!("TO '{folder}' STORED AS PARQUET PARTITIONED BY (s) OPTIONS ('overwrite' 'true')")
    };
    let folder = dir.path("out/");
    for n in ["1", "2"] {
        db.run(&format!("COPY (SELECT {n} AS n, 's{n}' AS s) {}", to(&folder))).await;
        db.check(&format!("SELECT n FROM read_parquet('{folder}')"), &[n]).await;
    }
    let own = dir.file("customers2024jan.parquet", "mine");
    db.refuses(
        &format!("COPY (SELECT 1 AS n, 'a' AS s) {}", to(&dir.path(""))),
        "is not named like one",
    )
    .await;
    assert_eq!(fs::read_to_string(own).unwrap(), "mine");

    fs::create_dir(dir.path("Data [2024]")).unwrap();
    let mut shell = fluss_sql();
    shell
        .current_dir(dir.path("Data [2024]"))
        .args(["-c", "COPY (SELECT 3 AS n) TO 'a.csv.gz' STORED AS CSV"]);
    assert!(shell.output().unwrap().status.success());
    db.check(&format!("SELECT n FROM read_csv('{}')", dir.path("Data [2024]/a.csv.gz")), &["3"])
        .await;
}

#[tokio::test]
async fn field_is_parsed_for_each_use_wherever_the_query_passes_it_on() {
    let (db, dir) = (Db::new().await, Folder::new());
    let file = dir.file("a.csv", "x,z\n16777217,007\n");
    let odd = format!(
        "read_csv('{}', decimal_separator => ',', thousands_separator => '.')",
        dir.file("b.csv", "x;z\n1.234;7\nnone;8\n")
    );
    for (at, (query, rows)) in [
        (format!("SELECT x, x + 0, z FROM '{file}'"), &["16777216.0|16777217|007"][..]),
        (format!("SELECT z, z, '#' || z FROM read_csv('{file}')"), &["7.0|7|#007"]),
        (format!("SELECT x, x, z FROM {odd} WHERE z = 7"), &["1234.0|1234|7"]),
        (format!("SELECT 1, n, f.z FROM (VALUES (7)) v (n) JOIN '{file}' f ON n = f.z"), &["1.0|7|007"]),
        (format!("SELECT 1, z, z AS y FROM '{file}' UNION ALL SELECT 2, x, z FROM '{file}' WHERE x > 0"), &["1.0|7|007", "2.0|16777217|007"]),
    ]
    .into_iter()
    .enumerate()
    {
        db.run(&format!("CREATE TABLE t{at} (a FLOAT, b BIGINT, c STRING); PREPARE p{at} AS INSERT INTO t{at} {query}; EXECUTE p{at}")).await;
        db.check(&format!("SELECT * FROM t{at}"), rows).await;
    }
}

#[tokio::test]
async fn insert_from_a_path_writes_the_rows_that_a_query_of_it_shows() {
    let (db, dir) = (Db::new().await, Folder::new());
    fs::create_dir_all(dir.path("all/archive")).unwrap();
    for (name, text) in [
        ("1.csv", "a,b\n1, x\n,\n"),
        ("2.csv", ""),
        ("_3.csv", "a,b\n3,y\n"),
        ("archive/1.csv", "a,b\n1,old\n"),
    ] {
        dir.file(&format!("all/{name}"), text);
    }
    let roles = dir.file("roles.csv", "roles\nread|write|admin\nread|write|x\nread|list|y\n");
    for (at, (path, rows)) in
        [(dir.path("all/"), 3), (dir.path("all/*.csv"), 3), (roles, 3)].into_iter().enumerate()
    {
        let shown = db.rows(&format!("SELECT * FROM '{path}'")).await;
        assert_eq!(shown.len(), rows, "{path}");
        db.run(&format!("CREATE TABLE t{at} AS SELECT * FROM '{path}'")).await;
        assert_eq!(db.rows(&format!("SELECT * FROM t{at}")).await, shown);
    }
    db.check(&format!("SELECT count(*) FROM '{}'", dir.file("none.json", "")), &["0"]).await;
}

#[tokio::test]
async fn folders_give_their_values_to_rows_that_lack_them() {
    let (db, dir) = (Db::new().await, Folder::new());
    fs::create_dir_all(dir.path("j=7/k=1")).unwrap();
    dir.file("j=7/k=1/a.json", r#"{"a": 1} {"a": 2, "k": 5} {"a": 3}"#);
    let sql = format!("SELECT a, j, k FROM read_json('{}')", dir.path(""));
    db.check(&sql, &["1|7|1", "2|7|5", "3|7|1"]).await;
}
