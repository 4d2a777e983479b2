//! `CREATE EXTERNAL TABLE … STORED AS FLUSS`.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::logical_expr::CreateExternalTable;

use crate::error::{Error, Result};
use crate::fluss::FlussConnection;
use crate::options::{ClientOptions, unknown_option};
use crate::table::{FlussTable, FlussTableBuilder};

/// The options that say what to read, beside the client's.
const READ_OPTIONS: [&str; 8] =
    ["database", "table", "pattern", "start", "start_mode", "stop", "metadata", "read"];

/// Makes the tables of `CREATE EXTERNAL TABLE … STORED AS FLUSS`.
///
/// ```sql
/// CREATE EXTERNAL TABLE orders STORED AS FLUSS LOCATION 'shop.orders'
/// OPTIONS ('bootstrap.servers' '127.0.0.1:9123', 'start_mode' 'earliest')
/// ```
///
/// [`install`](crate::install) registers it.
#[derive(Debug, Default)]
pub struct FlussTableFactory {
    connection: Option<FlussConnection>,
}

impl FlussTableFactory {
    /// Lets tables leave `bootstrap.servers` out, and then read through `connection`.
    #[must_use]
    pub fn with_connection(self, connection: FlussConnection) -> Self {
        Self { connection: Some(connection) }
    }

    fn connection(&self, client: &BTreeMap<&str, &str>) -> Result<FlussConnection> {
        // The session's password goes to the session's cluster, and nowhere else.
        let base = match (&self.connection, client.get("bootstrap.servers")) {
            (Some(ours), _) if client.is_empty() => return Ok(ours.clone()),
            (Some(ours), None) => ours.options().clone(),
            (Some(ours), Some(servers)) if *servers == ours.options().bootstrap_servers() => {
                ours.options().clone()
            }
            (Some(ours), Some(_)) => ours.options().anonymous(),
            (None, Some(_)) => ClientOptions::default(),
            (None, None) => return Err(Error::invalid("option 'bootstrap.servers' is missing")),
        };
        Ok(FlussConnection::new(
            client.iter().try_fold(base, |options, (key, value)| options.with(key, value))?,
        ))
    }

    async fn table(&self, command: &CreateExternalTable) -> Result<FlussTable> {
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
        {
            return Err(Error::invalid(
                "a Fluss table brings its own columns, partitions and order. Leave them out.",
            ));
        }
        let (mut read, mut client) = (BTreeMap::new(), BTreeMap::new());
        for (key, value) in &command.options {
            // DataFusion puts `format.` before a key that has no dot.
            let key = key
                .strip_prefix("format.")
                .or_else(|| key.strip_prefix("client.config."))
                .unwrap_or(key);
            if READ_OPTIONS.contains(&key) {
                if value.trim().is_empty() {
                    return Err(Error::invalid(format!("option '{key}' must not be blank")));
                }
                read.insert(key, value.as_str());
            } else if ClientOptions::knows(key) {
                client.insert(key, value.as_str());
            } else {
                return Err(unknown_option(key, &READ_OPTIONS));
            }
        }
        if command.locations.len() > 1 {
            return Err(Error::invalid(
                "give one LOCATION. To read several tables, use the option 'pattern'.",
            ));
        }
        let mut location = command
            .locations
            .iter()
            .map(|location| location.trim())
            .find(|location| !location.is_empty());
        if read.contains_key("table") || read.contains_key("pattern") {
            // Plain DataFusion insists on a location, so it may hold the cluster, or anything.
            if let Some(servers) = location
                .take()
                .map(|text| text.trim_start_matches("fluss://"))
                .filter(|text| ClientOptions::new(text).is_ok())
            {
                client.entry("bootstrap.servers").or_insert(servers);
            }
        }
        let mut builder = FlussTableBuilder::new(&self.connection(&client)?);
        match (read.remove("database"), read.remove("table").or(location)) {
            (Some(database), Some(table)) => {
                builder = builder.and_table(&format!("{database}.{table}"))
            }
            (None, Some(table)) if table.contains('.') => builder = builder.and_table(table),
            (None, Some(_)) => return Err(Error::invalid("option 'database' is missing")),
            (None, None) if read.contains_key("pattern") => {}
            (_, None) => return Err(Error::invalid("option 'table' is missing")),
        }
        if read.contains_key("start") && read.contains_key("start_mode") {
            return Err(Error::invalid("give 'start' or 'start_mode', not both"));
        }
        if command.unbounded {
            read.entry("stop").or_insert("never");
        }
        for (key, value) in read {
            builder =
                builder.set(key, value).map_err(|e| e.context(format_args!("option '{key}'")))?;
        }
        builder.build().await
    }
}

#[async_trait]
impl TableProviderFactory for FlussTableFactory {
    async fn create(
        &self,
        _: &dyn Session,
        command: &CreateExternalTable,
    ) -> datafusion::error::Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(self.table(command).await?))
    }
}
