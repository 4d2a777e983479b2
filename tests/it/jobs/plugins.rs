//! SeaTunnel's test plugins, its SQL form, and the options that any job can have.

use std::fs;
use std::time::Instant;

use super::{Job, SOURCE, text};
use crate::support::Db;

const FAKE: &str = r#"FakeSource {
  schema { table = "shop.things", fields { id = int, raw = bytes, price = "decimal(30, 8)", at = timestamp_tz, tags = "array<string>" } }
  rows = [
    { kind = INSERT, fields = [1, "AQID", 1234567890123456789012.12345678, "2025-09-28T02:54:08+08:00", ["a,b", null]] }
    { kind = INSERT, fields = [2, null, 1, null, []] }
    { kind = UPDATE_BEFORE, fields = [2, null, 1, null, []] }
    { kind = UPDATE_AFTER, fields = [2, "", 2, null, null] }
    { kind = INSERT, fields = [3, null, 3, null, null] }
    { kind = DELETE, fields = [3, null, 3, null, null] }
  ]
}"#;
const COLUMNS: &str = "k INT, b BYTES, p DECIMAL(30, 8), t TIMESTAMP_LTZ(6), l ARRAY<STRING>";
const FIRST: &str = "1|010203|1234567890123456789012.12345678|2025-09-27T18:54:08Z|[a,b, NULL]";

#[tokio::test]
async fn in_seatunnels_dialect_a_sink_goes_by_places_and_is_named_like_its_source() {
    let db = Db::new().await;
    db.run(&format!("CREATE TABLE things ({COLUMNS}, PRIMARY KEY (k) NOT ENFORCED); CREATE TABLE log ({COLUMNS})")).await;
    let job = Job::new(
        &db,
        &format!(
            "source {{ {FAKE} }}\nsink {{ Fluss {{ FLUSS }}, Fluss {{ FLUSS, table = log }} }}"
        ),
    );
    job.fails(&[], "'table' is missing. With --dialect seatunnel").await;
    job.succeeds(&["--dialect", "seatunnel"]).await;
    db.check("SELECT * FROM things", &[FIRST, "2||2.00000000|NULL|NULL"]).await;
    db.check("SELECT k, p FROM log WHERE k > 1", &["2|1.00000000", "2|2.00000000", "3|3.00000000"])
        .await;

    let job = Job::new(
        &db,
        &format!("source {{ {FAKE} }}\nsink {{ Fluss {{ FLUSS, table = things }} }}"),
    );
    job.fails(&[], "in SeaTunnel by their places").await;
}

#[tokio::test]
async fn assert_names_the_rule_that_is_broken() {
    let db = Db::new().await;
    let source = r#"FakeSource { row.num = 2000, parallelism = 2, int.min = 3, int.max = 9, string.length = 4
      tinyint.fake.mode = template, tinyint.template = [5], auto.increment.enabled = true
      schema { primaryKey { name = key, columnNames = [id] }
        fields { id = bigint, n = int, s = string, y = tinyint, m = "map<string, array<float>>", o = "array<{a = int\nb: string}>", r { d = date, at = timestamp }, z = "null" } } }"#;
    let job = |rules: &str| {
        Job::new(
            &db,
            &format!("source {{ {source} }}\nsink {{ Assert {{ rules {{ {rules} }} }} }}"),
        )
    };
    let field =
        |name: &str, rest: &str| format!("field_rules = [{{ field_name = {name}, {rest} }}]");
    let bound = |kind: &str, value: i32| format!("{{ rule_type = {kind}, rule_value = {value} }}");
    let value = |name: &str, rule: &str| field(name, &format!("field_value = [{rule}]"));
    for rules in [
        format!("row_rules = [{}, {}]", bound("MIN_ROW", 4000), bound("MAX_ROW", 4000)),
        value("id", &format!("{}, {}", bound("MIN", 1), bound("MAX", 4000))),
        value(
            "n",
            &format!("{}, {}, {{ rule_type = NOT_NULL }}", bound("MIN", 3), bound("MAX", 9)),
        ),
        value("s", &format!("{}, {}", bound("MIN_LENGTH", 4), bound("MAX_LENGTH", 4))),
        value("y", "{ equals_to = 5 }"),
        value("z", "{ rule_type = \"NULL\" }"),
        field("m", "field_type = \"map<string, array<float>>\""),
        field("o", "field_type = \"array<row<a int, b string>>\""),
        field("r", "field_type { d = date, at = timestamp }"),
    ] {
        job(&rules).succeeds(&[]).await;
    }
    for (rules, words) in [
        (
            format!("row_rules = [{}]", bound("MIN_ROW", 4001)),
            "4000 rows breaks the rule MIN_ROW 4001",
        ),
        (format!("row_rules = [{}]", bound("MAX_ROW", 3999)), "breaks the rule MAX_ROW 3999"),
        (value("n", &bound("MAX", 8)), "column 'n': 9 breaks the rule MAX 8"),
        (value("y", "{ equals_to = 6 }"), "5 breaks the rule equals_to 6"),
        (field("n", "field_type = long"), "it is of type INT, and the rules say BIGINT"),
        ("table-names = [other]".to_owned(), "it is fed by: fake"),
    ] {
        job(&rules).fails(&[], words).await;
    }
}

#[tokio::test]
async fn sql_form_runs_with_its_config_and_a_datasource() {
    let db = Db::new().await;
    db.run("CREATE TABLE dst (id INT, name STRING)").await;
    let job = Job::of(&db, &["job", "job.sql", "--datasources", "datasources.conf"]);
    fs::write(
        job.path("datasources.conf"),
        format!("lake {{ bootstrap.servers = \"127.0.0.1:1\", database = {} }}", db.name),
    )
    .unwrap();
    let script = r#"/* config
        env { job.mode = "BATCH" }
        */
        CREATE TABLE a WITH ('connector' = 'FakeSource', 'type' = 'source', -- Two rows.
          'schema' = '{ fields { id = int, s = string } }',
          'rows' = '[{ fields = [1, "it''s; \"so\""] }, { fields = [2, null] }]');
        CREATE TABLE b AS SELECT id + 1 AS id, s || '!''?' AS s FROM a;
        create table c with ('connector' = 'Fluss', 'type' = 'sink', 'metadata_datasource_id' = 'lake', 'table' = 'dst');
        CREATE TABLE d WITH ('connector' = 'console', 'type' = 'sink');
        INSERT INTO c SELECT b;
        INSERT INTO d SELECT EXTRACT(YEAR FROM CAST(20240101 AS DATE)) + id FROM b WHERE id = 2;"#;
    fs::write(job.path("job.sql"), script).unwrap();
    assert_eq!(job.succeeds(&[]).await.stdout(), ["+I[2026]"]);
    db.check("SELECT * FROM dst", &["2|it's; \"so\"!'?", "3|!'?"]).await;
    fs::write(job.path("job.sql"), script.replace("'lake'", "'lakes'")).unwrap();
    job.fails(&[], "Did you mean 'lake'?").await;
    fs::write(job.path("job.sql"), script.replace("'console'", "'Jdbc'")).unwrap();
    job.fails(&[], "sink Jdbc: there is no such plugin").await;
}

/// A limit can only make a job slower, so a busy machine does not fail this.
#[tokio::test]
async fn read_limit_slows_a_job_down() {
    let db = Db::new().await;
    let file = "env { read_limit.rows_per_second = 100 }
        source { FakeSource { row.num = 200, schema.fields.id = int } }\nsink { Console {} }";
    let began = Instant::now();
    assert_eq!(Job::new(&db, file).succeeds(&[]).await.stdout().len(), 200);
    assert!(began.elapsed().as_millis() >= 1800);
}

#[tokio::test]
async fn difference_is_warned_of_until_a_dialect_is_chosen() {
    let db = Db::new().await;
    db.run(&format!("{SOURCE}; INSERT INTO src VALUES (1, NULL)")).await;
    let job = Job::new(&db, &text("BATCH", "SELECT id FROM dual WHERE k <> 5", "Console {}"));
    for (args, rows, warns) in [
        (&[][..], 0, true),
        (&["--dialect", "datafusion"], 0, false),
        (&["--dialect", "seatunnel"], 1, false),
    ] {
        let run = job.succeeds(args).await;
        assert_eq!(
            (run.stdout().len(), run.stderr().contains("<> and != are true where")),
            (rows, warns),
            "{args:?}"
        );
    }
}
