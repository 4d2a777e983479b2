//! Writers that keep tables busy while they are queried.

use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_fluss::{FlussSession, InsertMode};
use futures::stream;
use tokio::task::JoinHandle;

use crate::Result;
use crate::data::{Cluster, LINEITEM, ORDERS, PK, Table};
use crate::measure::expect;

/// Each table gets so many rows in each interval.
const ROWS: usize = 500;
const INTERVAL: Duration = Duration::from_millis(250);

pub async fn write(session: &FlussSession, table: &str, rows: RecordBatch) -> Result {
    let count = rows.num_rows() as u64;
    let rows = Box::pin(RecordBatchStreamAdapter::new(rows.schema(), stream::iter([Ok(rows)])));
    expect("rows written", session.insert(table.into(), rows, InsertMode::Append).await?, count)
}

/// A scattered sample of a table's rows, with the `changes` of a `REPLACE` clause.
pub async fn sample(cluster: &Cluster, table: Table, changes: &str) -> Result<RecordBatch> {
    let (file, key) = (table.file().await?, table.key);
    let sql = format!(
        "SELECT * {changes} FROM {file} WHERE {} % 13 = 0 ORDER BY md5(concat({key})) LIMIT 100000",
        key.split(',').next().unwrap_or(key)
    );
    let batches = cluster.session.sql(&sql).await?.collect_batches().await?;
    Ok(arrow::compute::concat_batches(&batches[0].schema(), &batches)?)
}

/// Writes to `lineitem` and `orders` until it is stopped, and changes no answer of TPC-H. Primary-key
/// tables get their own rows again. Log tables get rows whose keys and dates no query asks for.
pub struct Writer(JoinHandle<Result>);

impl Writer {
    pub async fn start(cluster: &Cluster, database: &str) -> Result<Self> {
        let far = "DATE '2999-01-01'";
        let unseen = [
            (
                LINEITEM,
                format!("-1 AS l_orderkey, -1 AS l_partkey, -1 AS l_suppkey, {far} AS l_shipdate"),
            ),
            (ORDERS, format!("-2 AS o_orderkey, -2 AS o_custkey, {far} AS o_orderdate")),
        ];
        let mut tables = Vec::new();
        for (table, changes) in unseen {
            let changes =
                if database == PK { String::new() } else { format!("REPLACE ({changes})") };
            tables.push((
                format!("{database}.{}", table.name),
                sample(cluster, table, &changes).await?,
            ));
        }
        let session = cluster.session.clone();
        Ok(Self(tokio::spawn(async move {
            let mut ticks = tokio::time::interval(INTERVAL);
            for round in 0.. {
                ticks.tick().await;
                for (table, rows) in &tables {
                    write(&session, table, rows.slice(round * ROWS % rows.num_rows(), ROWS))
                        .await?;
                }
            }
            Ok(())
        })))
    }

    /// Fails if a write has failed.
    pub async fn stop(self) -> Result {
        self.0.abort();
        self.0.await.unwrap_or(Ok(()))
    }
}
