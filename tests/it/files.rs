//! Loading files into tables, and exporting tables to files.

mod loads;

use std::fs;

use serde_json::json;

use crate::support::{Db, fluss_sql, sorted};
use crate::types::table_of_every_type;

#[tokio::test]
async fn every_type_survives_parquet_and_arrow() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    table_of_every_type(&db, "t", &json!({}));
    let original = sorted(db.peer().rows(&db.table("t")));
    for format in ["parquet", "arrow"] {
        let file = dir.path().join(format!("t.{format}")).display().to_string();
        db.check(&format!("COPY t TO '{file}'"), &["8"]).await;
        db.run(&format!("CREATE TABLE from_{format} LIKE t")).await;
        db.check(&format!("INSERT INTO from_{format} SELECT * FROM '{file}'"), &["8"]).await;
        assert_eq!(
            sorted(db.peer().rows(&db.table(&format!("from_{format}")))),
            original,
            "{format}"
        );
    }
}

#[tokio::test]
async fn text_files_load_as_people_save_them() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    db.run("CREATE TABLE t (id INT, note STRING, PRIMARY KEY (id) NOT ENFORCED)").await;
    for (name, text) in [
        ("clean.csv", "id,note\n1,\"a;b, c\"\n2,é\n"),
        ("windows.csv", "\u{feff}id,note\r\n1,\"a;b, c\"\r\n2,é\r\n"),
        ("unfinished.csv", "id,note\n1,\"a;b, c\"\n2,é"),
        ("lines.json", "{\"id\":1,\"note\":\"a;b, c\"}\r\n{\"id\":2,\"note\":\"é\"}"),
    ] {
        let file = dir.path().join(name);
        fs::write(&file, text).unwrap();
        db.run(&format!(
            "TRUNCATE TABLE t; INSERT INTO t SELECT id, note FROM '{}'",
            file.display()
        ))
        .await;
        assert_eq!(db.rows("SELECT * FROM t").await, ["1|a;b, c", "2|é"], "{name}");
    }
}

#[tokio::test]
async fn csv_fields_reach_their_columns_without_a_guessed_type() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    let file = dir.path().join("rows.csv");
    let rows = "1.0,01067,1234567890123456.78,TRUE\n2.0,,0.1,\n";
    fs::write(&file, format!("n,zip,amount,flag\n{rows}")).unwrap();
    let (file, columns) =
        (file.display(), "(n INT, zip STRING, amount DECIMAL(18, 2), flag STRING)");
    let expected = ["1|01067|1234567890123456.78|TRUE", "2|NULL|0.10|NULL"];
    db.run(&format!("CREATE TABLE t {columns} AS SELECT * FROM '{file}'")).await;
    db.check("SELECT * FROM t", &expected).await;
    for (at, (query, rows)) in [
        (format!("SELECT * FROM '{file}'"), 2),
        (format!("SELECT f.* FROM '{file}' f WHERE zip > 999 AND amount > 1"), 1),
        (format!("SELECT DISTINCT n, zip AS z, amount, flag FROM '{file}' ORDER BY amount DESC LIMIT 1"), 1),
        (format!("(flag, zip, n, amount) SELECT flag, zip, zip - 1066, amount FROM '{file}' LIMIT 1"), 1),
    ]
    .into_iter()
    .enumerate()
    {
        db.run(&format!("CREATE TABLE t{at} {columns}; INSERT INTO t{at} {query}")).await;
        db.check(&format!("SELECT * FROM t{at}"), &expected[..rows]).await;
    }
}

#[tokio::test]
async fn swapped_header_and_folder_of_an_earlier_copy_get_warnings() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    db.run("CREATE TABLE t (city STRING, name STRING)").await;
    fs::write(dir.path().join("rows.csv"), "Name,city\nAda,Oslo\n").unwrap();
    let table = db.table("t");
    let copy = format!("COPY {table} TO 'out' STORED AS PARQUET PARTITIONED BY (city)");
    for (sql, warning) in [
        (format!("INSERT INTO {table} (name, city) SELECT * FROM 'rows.csv'"), None),
        (format!("INSERT INTO {table} SELECT * FROM 'rows.csv'"), Some("'Name' goes into 'city'")),
        (copy.clone(), None),
        (copy, Some("already holds files")),
    ] {
        let mut command = fluss_sql();
        command.current_dir(&dir).args(["--bootstrap-servers", &db.bootstrap(), "-c", &sql]);
        let output = command.output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{said}");
        assert!(
            warning.map_or(!said.contains("warning"), |words| said.contains(words)),
            "{sql}: {said}"
        );
    }
}

#[tokio::test]
async fn last_row_of_a_file_wins_for_each_key() {
    let (db, dir) = (Db::new().await, tempfile::tempdir().unwrap());
    let file = dir.path().join("rows.csv");
    let rows: Vec<_> = (0..20_000).map(|n| format!("{},{n}", n % 10)).collect();
    fs::write(&file, format!("k,n\n{}", rows.join("\n"))).unwrap();
    // These settings tempt the planner to split the file, and to shuffle its batches.
    db.run(&format!(
        "SET datafusion.execution.target_partitions = 8;
         SET datafusion.execution.batch_size = 500;
         SET datafusion.optimizer.repartition_file_min_size = 1;
         CREATE TABLE t (k INT, n INT, PRIMARY KEY (k) NOT ENFORCED) WITH ('bucket.num' = '3');
         INSERT INTO t SELECT k, n FROM '{}' WHERE n >= 0",
        file.display()
    ))
    .await;
    assert_eq!(db.rows("SELECT n FROM t").await, sorted(19_990..20_000));
    let disorder = "SELECT count(*) FROM t$binlog WHERE \"after\"['n'] <> \"before\"['n'] + 10";
    db.check(disorder, &["0"]).await;
}
