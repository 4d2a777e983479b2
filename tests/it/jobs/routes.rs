//! Sources of several tables, each of which goes its own way.

use super::Job;
use crate::support::Db;

const TABLES: &str = "CREATE TABLE in_a (id INT); CREATE TABLE in_b (id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED);
    CREATE TABLE out_in_a (id INT); CREATE TABLE out_in_b (id INT, name STRING, PRIMARY KEY (id) NOT ENFORCED);
    CREATE TABLE out_in_c (day DATE); INSERT INTO in_a VALUES (1); INSERT INTO in_b VALUES (2, 'x')";

async fn tables() -> Db {
    let db = Db::new().await;
    db.run(TABLES).await;
    db
}

#[tokio::test]
async fn pattern_routes_tables_with_other_columns_and_takes_on_new_ones() {
    let db = tables().await;
    let job = Job::new(
        &db,
        &format!(
            r#"env {{ job.mode = STREAMING }}
        source {{ Fluss {{ bootstrap.servers = "x:1", pattern = "{}\\.in_.*", scan.partition.discovery.interval = 100ms }} }}
        sink {{ Fluss {{ FLUSS, table = "out_${{table_name}}" }} }}"#,
            db.name
        ),
    );
    let run = job.start(&[]).await;
    db.run("CREATE TABLE in_c (day DATE); INSERT INTO in_c VALUES (DATE '2024-02-29')").await;
    db.until("SELECT count(*) = 1 FROM out_in_c").await;
    drop(run);
    db.run("INSERT INTO in_a VALUES (3); UPDATE in_b SET name = 'y' WHERE id = 2; INSERT INTO in_c VALUES (NULL)").await;
    let mut run = job.start(&[]).await;
    for (table, rows) in [("a", 2), ("c", 2)] {
        db.until(&format!("SELECT count(*) >= {rows} FROM out_in_{table}")).await;
    }
    db.until("SELECT max(name) = 'y' FROM out_in_b").await;
    run.terminate().await;
    for table in ["in_a", "in_b", "in_c"] {
        assert_eq!(
            db.rows(&format!("SELECT * FROM out_{table}")).await,
            db.rows(&format!("SELECT * FROM {table}")).await
        );
    }
}

#[tokio::test]
async fn table_that_joins_a_list_starts_while_the_others_go_on() {
    let db = tables().await;
    let file = |tables: &str| {
        format!(
            "env {{ job.mode = STREAMING }}\nsource {{ Fluss {{ FLUSS, tables = [{tables}] }} }}
            sink {{ Fluss {{ FLUSS, table = \"out_${{table_name}}\" }} }}"
        )
    };
    let job = Job::new(&db, &file("in_a, in_b"));
    let mut run = job.start(&[]).await;
    db.until("SELECT count(*) = 1 FROM out_in_a").await;
    run.terminate().await;
    db.run("CREATE TABLE in_c (day DATE); INSERT INTO in_c VALUES (NULL)").await;
    job.rewrite(&db, &file("in_c, in_b, in_a").replace("STREAMING", "BATCH"));
    job.succeeds(&[]).await;
    db.check("SELECT count(*) FROM out_in_a UNION ALL SELECT count(*) FROM out_in_c", &["1", "1"])
        .await;
    // Its one table would be copied again.
    job.rewrite(&db, &file("in_a").replace("STREAMING", "BATCH"));
    job.fails(&[], "another job").await;
}

#[tokio::test]
async fn transforms_pick_rename_and_merge_tables() {
    let db = Db::new().await;
    let table = |name: &str, id: i32| {
        format!(
            "{{ schema {{ table = {name}, fields.id = int }}, rows = [{{ fields = [{id}] }}] }}"
        )
    };
    let tables =
        [table("d.user_1", 1), table("d.user_2", 2), table("d.item", 3), table("e.item", 4)]
            .join(", ");
    let job = Job::new(
        &db,
        &format!(
            r#"source {{ FakeSource {{ tables_configs = [{tables}] }} }}
        transform {{
          TableFilter {{ database_pattern = e, pattern_mode = EXCLUDE }}
          TableMerge {{ table_match_regex = "d.user_.*", database = d, table = users }}
          TableRename {{ convert_case = UPPER, prefix = x_, replacements_with_regex = [{{ replace_from = "s$", replace_to = z }}] }}
          Sql {{ table_transform = [{{ table_path = D.x_ITEM, query = "SELECT id * 10 AS id, 'other' AS more FROM dual" }}] }}
          Metadata {{ metadata_fields {{ Table = name }} }}
        }}
        sink {{
          Console {{}}
          Assert {{ rules {{ table-names = [D.x_USERz, D.x_ITEM]
            tables_configs = [{{ table_path = D.x_USERz, row_rules = [{{ rule_type = MIN_ROW, rule_value = 2 }}] }}] }} }}
        }}"#
        ),
    );
    assert_eq!(
        job.succeeds(&[]).await.stdout(),
        ["+I[1, x_USERz]", "+I[2, x_USERz]", "+I[30, other, x_ITEM]"]
    );
}

/// The first release replaced the placeholder as it read the file, so its checkpoint is the first job's.
#[tokio::test]
async fn checkpoint_of_a_run_that_took_a_placeholders_default_goes_on_there() {
    let db = tables().await;
    db.run("CREATE TABLE out_all LIKE in_a").await;
    let file = |table: &str| {
        format!(
            r#"env {{ job.mode = STREAMING }}
            source {{ Fluss {{ FLUSS, table = in_a }} }}
            sink {{ Fluss {{ FLUSS, table = "out_{table}" }} }}"#
        )
    };
    let job = Job::new(&db, &file("all"));
    let mut run = job.start(&[]).await;
    db.until("SELECT count(*) = 1 FROM out_all").await;
    run.terminate().await;

    job.rewrite(&db, &file("${table_name:all}"));
    let mut run = job.start(&[]).await;
    db.run("INSERT INTO in_a VALUES (2)").await;
    db.until("SELECT max(id) = 2 FROM out_all").await;
    run.terminate().await;
    db.check("SELECT * FROM out_all", &["1", "2"]).await;
    db.check("SELECT * FROM out_in_a", &[]).await;
}
