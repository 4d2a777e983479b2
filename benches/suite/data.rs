//! The clusters and the data sets, each made once and kept.

use std::fs;
use std::path::PathBuf;

use arrow::array::RecordBatchReader;
use arrow::datatypes::DataType;
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::prelude::SessionContext;
use datafusion_fluss::FlussSession;
use datafusion_fluss::local::{LocalCluster, Server};
use tpchgen::generators as g;
use tpchgen_arrow as a;

use crate::Result;
use crate::measure::{NO_CACHE, count, expect, free_port, number, session, wait_for};
use crate::proxy::Proxy;

/// The databases of TPC-H as log tables and as primary-key tables.
pub const LOG: &str = "tpch_log";
pub const PK: &str = "tpch_pk";

/// A table of TPC-H at scale factor 1.
#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub rows: u64,
    pub key: &'static str,
    generate: fn() -> Box<dyn RecordBatchReader>,
}

macro_rules! table {
    ($name:literal, $rows:literal, $key:literal, $reader:ident, $generator:ident) => {
        Table {
            name: $name,
            rows: $rows,
            key: $key,
            generate: || Box::new(a::$reader::new(g::$generator::new(1.0, 1, 1))),
        }
    };
}

pub const LINEITEM: Table =
    table!("lineitem", 6_001_215, "l_orderkey, l_linenumber", LineItemArrow, LineItemGenerator);
pub const ORDERS: Table = table!("orders", 1_500_000, "o_orderkey", OrderArrow, OrderGenerator);
pub const NATION: Table = table!("nation", 25, "n_nationkey", NationArrow, NationGenerator);
pub const TPCH: [Table; 8] = [
    LINEITEM,
    ORDERS,
    table!("partsupp", 800_000, "ps_partkey, ps_suppkey", PartSuppArrow, PartSuppGenerator),
    table!("part", 200_000, "p_partkey", PartArrow, PartGenerator),
    table!("customer", 150_000, "c_custkey", CustomerArrow, CustomerGenerator),
    table!("supplier", 10_000, "s_suppkey", SupplierArrow, SupplierGenerator),
    NATION,
    table!("region", 5, "r_regionkey", RegionArrow, RegionGenerator),
];

pub fn directory() -> Result<PathBuf> {
    let cache = || Some(dirs::cache_dir()?.join("datafusion-fluss/bench"));
    let chosen = std::env::var_os("BENCH_DIR").map(PathBuf::from).or_else(cache);
    let directory =
        std::path::absolute(chosen.ok_or("there is no cache directory. Set BENCH_DIR.")?)?;
    fs::create_dir_all(&directory)?;
    Ok(directory)
}

impl Table {
    /// The path of the table's Parquet file, written with DataFusion's default settings.
    pub async fn parquet(&self) -> Result<String> {
        let path = directory()?.join(format!("{}.parquet", self.name));
        if !path.exists() {
            eprintln!("Generating {}", path.display());
            let draft = path.with_file_name("draft.parquet").display().to_string();
            let batches = (self.generate)().collect::<std::result::Result<Vec<_>, _>>()?;
            let options = DataFrameWriteOptions::new().with_single_file_output(true);
            SessionContext::new()
                .read_batches(batches)?
                .write_parquet(&draft, options, None)
                .await?;
            fs::rename(draft, &path)?;
        }
        Ok(path.display().to_string())
    }

    /// The Parquet file as an SQL literal, which can also stand for a table.
    pub async fn file(&self) -> Result<String> {
        Ok(format!("'{}'", self.parquet().await?.replace('\'', "''")))
    }

    /// The columns, as `CREATE TABLE` lists them.
    pub fn columns(&self) -> String {
        let schema = (self.generate)().schema();
        let columns = schema.fields().iter().map(|field| {
            let data_type = match field.data_type() {
                DataType::Int32 => "INT",
                DataType::Int64 => "BIGINT",
                DataType::Decimal128(..) => "DECIMAL(15, 2)",
                DataType::Date32 => "DATE",
                _ => "STRING",
            };
            format!("{} {data_type} NOT NULL", field.name())
        });
        columns.collect::<Vec<_>>().join(", ")
    }

    /// What follows the name in `CREATE TABLE`.
    pub fn definition(&self, keyed: bool) -> String {
        let key = if keyed {
            format!(", PRIMARY KEY ({}) NOT ENFORCED", self.key)
        } else {
            String::new()
        };
        let buckets = if self.rows > 10_000 { 4 } else { 1 };
        format!("({}{key}) WITH ('bucket.num' = '{buckets}')", self.columns())
    }
}

/// A running cluster, and a session on it that caches nothing.
pub struct Cluster {
    pub local: LocalCluster,
    pub servers: String,
    pub session: FlussSession,
}

impl Cluster {
    /// The cluster with most of the data.
    pub fn main() -> Result<Self> {
        Self::detached("main", "10s")
    }

    /// A cluster that outlives this process. If it runs already, `snapshot_interval` is ignored.
    pub fn detached(name: &str, snapshot_interval: &str) -> Result<Self> {
        let builder = LocalCluster::builder(directory()?.join(name))
            .detached(true)
            .config("kv.snapshot.interval", snapshot_interval)
            .config("max.partition.num", "2000");
        Self::new(builder.start()?)
    }

    /// A cluster whose tablet server is behind a proxy. It stops when it is dropped.
    pub fn proxied() -> Result<(Self, Proxy)> {
        let port = free_port()?;
        let proxy = Proxy::start(format!("127.0.0.1:{port}"));
        let builder = LocalCluster::builder(directory()?.join("proxied"))
            .tablet_ports(&[port])
            .server_config(
                Server::Tablet(0),
                "advertised.listeners",
                format!("FLUSS://{}", proxy.address()),
            );
        Ok((Self::new(builder.start()?)?, proxy))
    }

    pub fn new(local: LocalCluster) -> Result<Self> {
        let servers = local.bootstrap_servers();
        Ok(Self { session: session(&servers, NO_CACHE, "fluss")?, servers, local })
    }

    /// The processes of its servers.
    pub fn pids(&self) -> Vec<u32> {
        self.local.status().iter().filter_map(|server| server.pid).collect()
    }

    /// Makes `database.table` anew, empty.
    pub async fn create(&self, name: &str, definition: &str) -> Result {
        let (database, _) = name.split_once('.').ok_or("the table needs a database")?;
        count(&self.session, &format!("CREATE DATABASE IF NOT EXISTS {database}")).await?;
        self.remove(name).await?;
        count(&self.session, &format!("CREATE TABLE {name} {definition}")).await?;
        // Listing offsets waits until the buckets have leaders, so a timed write need not wait.
        self.log_length(name).await?;
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> Result {
        count(&self.session, &format!("DROP TABLE IF EXISTS {name}")).await?;
        Ok(())
    }

    /// The file that says that a data set is complete.
    pub fn marker(&self, name: &str) -> PathBuf {
        self.local.dir().join(format!("{name}.loaded"))
    }

    /// Makes a table and has `fill` write `rows` rows to it, unless an earlier run has loaded it.
    pub async fn load(
        &self,
        name: &str,
        definition: &str,
        rows: u64,
        fill: impl Future<Output = Result<u64>>,
    ) -> Result {
        if !self.marker(name).exists() {
            eprintln!("Loading {name}");
            self.create(name, definition).await?;
            expect("rows loaded", Box::pin(fill).await?, rows)?;
            fs::write(self.marker(name), "")?;
        }
        Ok(())
    }

    /// Loads TPC-H tables into [`LOG`] or [`PK`].
    pub async fn load_tpch(&self, database: &str, tables: &[Table]) -> Result {
        // With one partition the rows keep their order, so keys rise with the offset.
        let loader = session(&self.servers, NO_CACHE, "fluss")?;
        count(&loader, "SET datafusion.execution.target_partitions = 1").await?;
        for table in tables {
            let name = format!("{database}.{}", table.name);
            let insert = format!("INSERT INTO {name} SELECT * FROM {}", table.file().await?);
            self.load(
                &name,
                &table.definition(database == PK),
                table.rows,
                count(&loader, &insert),
            )
            .await?;
        }
        for table in tables.iter().filter(|_| database == PK) {
            self.await_snapshots(&format!("{PK}.{}", table.name)).await?;
        }
        Ok(())
    }

    /// The number of offsets in all of a table's buckets.
    pub async fn log_length(&self, name: &str) -> Result<u64> {
        let sql = format!("SELECT coalesce(sum(latest_offset), 0) FROM {name}$buckets");
        Ok(number(&self.session, &sql).await? as u64)
    }

    /// The number of offsets that a table's latest snapshots cover.
    pub async fn snapshot_length(&self, name: &str) -> Result<u64> {
        let sql = format!("SELECT coalesce(sum(log_offset), 0) FROM {name}$snapshots");
        Ok(number(&self.session, &sql).await? as u64)
    }

    pub async fn await_snapshots(&self, name: &str) -> Result {
        let length = self.log_length(name).await?;
        wait_for("snapshots", async || Ok(self.snapshot_length(name).await? == length)).await
    }
}

pub fn stop_cluster(name: &str) -> Result {
    if let Some(cluster) = LocalCluster::open(directory()?.join(name))? {
        cluster.stop()?;
    }
    Ok(())
}
