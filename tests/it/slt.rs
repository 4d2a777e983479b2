//! Runs each file of `tests/slt` in a database of its own, which `${DB}` names.
//!
//! A record under `onlyif since-0.9` is for servers of that release or a later one, and a record
//! under `skipif since-0.9` for the others. `FLUSS_SLT=text` runs only the files with that text in their names.

use std::path::Path;

use async_trait::async_trait;
use datafusion_fluss::{Error, StatementKind};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Db, cells, files_below, since, within};

struct Engine(Db);

#[async_trait]
impl AsyncDB for Engine {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let output = within(sql, self.0.session.sql(sql)).await?;
        if output.kind() != StatementKind::Query {
            return Ok(DBOutput::StatementComplete(within(sql, output.row_count()).await?));
        }
        let types = vec![DefaultColumnType::Any; output.schema().fields().len()];
        Ok(DBOutput::Rows { types, rows: cells(&within(sql, output.collect_batches()).await?) })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test]
async fn sql_files_give_their_answers() {
    let mut files = files_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/slt"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    if let Ok(wanted) = std::env::var("FLUSS_SLT") {
        files.retain(|file| file.file_name().unwrap().to_string_lossy().contains(&wanted));
    }
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let db = Db::new().await;
        let name = db.name.clone();
        let mut runner =
            Runner::new(move || std::future::ready(Ok::<_, Error>(Engine(db.clone()))));
        runner.set_var("DB".to_owned(), name);
        if since(0, 9) {
            runner.add_label("since-0.9");
        }
        if let Err(error) = runner.run_file_async(&file).await {
            failures.push(error.display(false).to_string());
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
