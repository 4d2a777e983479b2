//! Runs the SQL examples of the manual, except the blocks marked `sql,no_run`, which need tables
//! or files that their page does not make.

use crate::support::Db;

#[tokio::test]
async fn sql_examples_run() {
    let pages = [
        include_str!("../../docs/ddl.md"),
        include_str!("../../docs/flink-sql.md"),
        include_str!("../../docs/functions.md"),
        include_str!("../../docs/functions-text.md"),
        include_str!("../../docs/live.md"),
        include_str!("../../docs/reading.md"),
        include_str!("../../docs/streams.md"),
        include_str!("../../docs/writing.md"),
    ];
    for page in pages {
        let db = Db::new().await;
        let blocks: Vec<_> =
            page.split("```").filter_map(|block| block.strip_prefix("sql\n")).collect();
        assert!(!blocks.is_empty());
        for block in blocks {
            db.run(&block.replace("'database' 'fluss'", &format!("'database' '{}'", db.name)))
                .await;
        }
    }
}
