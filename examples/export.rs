//! Streams a table's log, as Arrow batches that end in `__row_kind`, into an Arrow IPC file.
//!
//! ```sh
//! cargo run --example export -- 127.0.0.1:9123 shop.orders orders.arrow
//! ```

use std::error::Error;
use std::fs::File;

use arrow::ipc::writer::FileWriter;
use datafusion_fluss::{FlussConnection, FlussTable};
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [servers, table, path] = args.as_slice() else {
        return Err("usage: export HOST:PORT DATABASE.TABLE FILE".into());
    };
    let fluss = FlussConnection::connect(servers).await?;
    let log = FlussTable::log(&fluss, table).await?;
    let mut changes = log.changes(None).await?;

    let mut file = FileWriter::try_new_buffered(File::create(path)?, &changes.schema())?;
    let mut rows = 0;
    while let Some(batch) = changes.try_next().await? {
        rows += batch.num_rows();
        file.write(&batch)?;
    }
    file.finish()?;
    println!("Wrote {rows} rows to {path}");

    // Given to `changes`, this checkpoint makes a later export go on from here.
    println!("Checkpoint: {}", changes.checkpoint());
    fluss.close().await;
    Ok(())
}
