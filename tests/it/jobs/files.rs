//! File sinks as text, and in partitions.

use std::fs;
use std::path::Path;

use super::{Job, SOURCE, appends, torment};
use crate::support::{Db, files_below, sorted};

/// Each line of each file, after the file's folder.
pub(super) fn lines_below(dir: &Path) -> Vec<String> {
    let mut all = Vec::new();
    for path in files_below(dir) {
        let folder = path.parent().unwrap().strip_prefix(dir).unwrap().display().to_string();
        all.extend(
            fs::read_to_string(&path).unwrap().lines().map(|line| format!("{folder}|{line}")),
        );
    }
    sorted(all)
}

#[tokio::test]
async fn killed_job_fills_partitions_exactly_once() {
    let db = Db::new().await;
    db.run(SOURCE).await;
    let sink = "LocalFile { path = out, file_format_type = csv, have_partition = true, partition_by = [k], batch_size = 20 }";
    let job = torment(&db, "", sink, 5, appends()).await;
    assert_eq!(lines_below(&job.path("out")), db.rows("SELECT concat('k=', k), id FROM src").await);
}

#[tokio::test]
async fn values_stay_whole_in_each_format_and_in_folders() {
    let db = Db::new().await;
    let source = r#"FakeSource { schema.fields { k = string, s = string, b = bytes, at = timestamp, l = "array<int>" }
        rows = [{ fields = ["../a/b", "x,\"y\"", "AQID", "2024-02-29T13:04:05.678", [1, 2]] }, { fields = [null, "", null, null, null] }] }"#;
    let (up, none) = ("k=%2E.%2Fa%2Fb", "k=__HIVE_DEFAULT_PARTITION__");
    for (options, name, expected) in [
        (
            "enable_header_write = true, sink_columns = [s, b]",
            ".csv",
            vec![
                format!("{up}|\"x,\"\"y\"\"\",AQID"),
                format!("{up}|s,b"),
                format!("{none}|,"),
                format!("{none}|s,b"),
            ],
        ),
        (
            "file_format_type = text, field_delimiter = \"\\t\", null_format = NA, datetime_format = \"dd.MM.yy\"",
            ".txt",
            vec![format!("{up}|x,\"y\"\tAQID\t29.02.24\t1\u{2}2"), format!("{none}|\tNA\tNA\tNA")],
        ),
        (
            "file_format_type = JSON, custom_filename = true, file_name_expression = \"${table_name}_${now}\", filename_time_format = \"'day'\"",
            "/fake_day_",
            vec![
                format!(
                    r#"{up}|{{"s":"x,\"y\"","b":"AQID","at":"2024-02-29T13:04:05.678","l":[1,2]}}"#
                ),
                format!(r#"{none}|{{"s":"","b":null,"at":null,"l":null}}"#),
            ],
        ),
    ] {
        let job = Job::new(
            &db,
            &format!(
                "source {{ {source} }}\nsink {{ LocalFile {{ path = out, partition_by = [k], {options} }} }}"
            ),
        );
        job.succeeds(&[]).await;
        assert_eq!(lines_below(&job.path("out")), sorted(expected));
        assert!(
            files_below(&job.path("out")).iter().all(|path| path.to_str().unwrap().contains(name)),
            "{name}"
        );
    }
    for (options, words) in [
        ("file_format_type = text, field_delimiter = \",\"", "holds a delimiter"),
        ("partition_by = k, partition_dir_expression = \"../${v0}\"", "no path below"),
        ("data_save_mode = DROP_DATA", "APPEND_DATA"),
    ] {
        Job::new(
            &db,
            &format!("source {{ {source} }}\nsink {{ LocalFile {{ path = out, {options} }} }}"),
        )
        .fails(&[], words)
        .await;
    }
}
