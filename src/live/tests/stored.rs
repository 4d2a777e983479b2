//! State that was stored earlier, with the descriptions by which its checkpoints are accepted.
//!
//! The fixture holds two steps of changes to each table, and the checkpoint of each query after the
//! first. A new Arrow must still decode its rows, and a new DataFusion must still plan the same dataflow.

use std::fs::{self, File};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::ipc::reader::FileReader;

use super::run::Run;
use super::tables::NAMES;

const QUERIES: [&str; 7] = [
    "SELECT s, count(*), sum(b), avg(f), sum(d), max(l), min(b), count(DISTINCT b), median(f) FROM keyed GROUP BY s",
    "SELECT x.k, x.s, x.d, y.ts, y.l FROM keyed x FULL JOIN log y ON x.a = y.b",
    "SELECT * FROM (SELECT k, a, row_number() OVER (PARTITION BY a ORDER BY b DESC, k) n FROM keyed) WHERE n <= 2",
    "SELECT window_end, a, count(*), max(b), sum(f), stddev(f) FROM hopped GROUP BY window_start, window_end, a",
    "SELECT window_end, a, count(*) FROM sessions GROUP BY window_start, window_end, a",
    "SELECT x.k, y.k FROM log x LEFT JOIN log y ON x.a = y.b AND y.ts BETWEEN x.ts AND x.ts + INTERVAL '5' SECOND",
    "SELECT k, sum(b) OVER (PARTITION BY a ORDER BY ts ROWS 2 PRECEDING) FROM log",
];

#[tokio::test]
async fn format_3_goes_on_as_if_it_had_never_stopped() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/checkpoint/job-v3");
    let step = |number: usize| -> [(&str, RecordBatch); NAMES.len()] {
        NAMES.map(|name| {
            let file = File::open(dir.join(format!("{name}.arrow"))).unwrap();
            (name, FileReader::try_new(file, None).unwrap().nth(number).unwrap().unwrap())
        })
    };
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(&dir).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    for (slot, sql) in QUERIES.into_iter().enumerate() {
        let mut runs = [Run::start(sql, usize::MAX).await, Run::start(sql, usize::MAX).await];
        runs.iter_mut().for_each(|run| run.step(&step(0), i64::MIN));
        runs[1].restore_from(copy.path(), slot).await;
        runs.iter_mut().for_each(|run| run.step(&step(1), i64::MAX));
        assert!(!runs[0].rows().is_empty(), "{sql}");
        assert_eq!(runs[1].rows(), runs[0].rows(), "{sql}");
    }
}
