//! Queries Fluss from a plain `SessionContext`: the whole cluster as a catalog, and one table.
//!
//! ```sh
//! cargo run --example embed -- 127.0.0.1:9123 shop.orders
//! ```

use std::error::Error;
use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_fluss::{FlussCatalog, FlussConnection, FlussTable};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [servers, table] = args.as_slice() else {
        return Err("usage: embed HOST:PORT DATABASE.TABLE".into());
    };
    let fluss = FlussConnection::connect(servers).await?;
    let ctx = SessionContext::new();

    // Every table of the cluster, as `fluss.database.table`.
    ctx.register_catalog("fluss", Arc::new(FlussCatalog::new(fluss.clone())));
    ctx.table(format!("fluss.{table}")).await?.show_limit(10).await?;

    // One table's log, under a name of our choice.
    ctx.register_table("changes", Arc::new(FlussTable::log(&fluss, table).await?))?;
    let kinds = "SELECT __row_kind, count(*) FROM changes GROUP BY __row_kind ORDER BY __row_kind";
    ctx.sql(kinds).await?.show().await?;

    fluss.close().await;
    Ok(())
}
