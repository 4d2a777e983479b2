//! `CREATE EXTERNAL TABLE … STORED AS FLUSS`.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::CreateExternalTable;
use fluss_client::read::{FlussSource, ReadOptions, ReadSpec, StopCursor};
use fluss_client::{ClientOptions, FlussConnection, unknown_option};
use fluss_core::error::{Error, Result};
use fluss_core::forward_async;
use futures::future::BoxFuture;

use super::arguments::with_session_zone;
use crate::table::FlussTable;

type Table = Arc<dyn TableProvider>;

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
        match &self.connection {
            Some(ours) => ours.derive(client),
            None if client.contains_key("bootstrap.servers") => {
                FlussConnection::new(ClientOptions::default()).derive(client)
            }
            None => Err(Error::invalid("option 'bootstrap.servers' is missing")),
        }
    }

    fn create_table<'a>(
        &'a self,
        state: &dyn Session,
        command: &CreateExternalTable,
    ) -> BoxFuture<'a, DataFusionResult<Table>> {
        let read = with_session_zone(command, state.config_options())
            .and_then(|command| self.read(&command));
        Box::pin(async move {
            let (connection, spec) = read?;
            Ok(Arc::new(FlussTable::new(FlussSource::load(&connection, spec).await?)) as Table)
        })
    }

    /// What `command` reads, and through which connection.
    fn read(&self, command: &CreateExternalTable) -> Result<(FlussConnection, ReadSpec)> {
        if !command.schema.fields().is_empty()
            || !command.table_partition_cols.is_empty()
            || !command.order_exprs.is_empty()
        {
            return Err(Error::invalid(
                "a Fluss table brings its own columns, partitions and order. Leave them out.",
            ));
        }
        let (mut read, mut client) = (ReadOptions::default(), BTreeMap::new());
        for (key, value) in &command.options {
            // DataFusion puts `format.` before a key that has no dot.
            let key = key
                .strip_prefix("format.")
                .or_else(|| key.strip_prefix("client.config."))
                .unwrap_or(key);
            if ReadOptions::names().contains(&key) {
                read.set(key, value)?;
            } else if ClientOptions::knows(key) {
                client.insert(key, value.as_str());
            } else {
                return Err(unknown_option(key, &ReadOptions::names()));
            }
        }
        if command.locations.len() > 1 {
            return Err(Error::invalid(
                "give one LOCATION. To read several tables, use the option 'pattern'.",
            ));
        }
        let mut locations = command.locations.iter().map(|location| location.trim());
        if let Some(location) = locations.find(|location| !location.is_empty()) {
            let servers = location.trim_start_matches("fluss://");
            if read.tables.is_empty() && read.pattern.is_none() {
                read.tables.push(location.to_owned());
            } else if ClientOptions::new(servers).is_ok() {
                // Plain DataFusion insists on a location, so it may hold the cluster, or anything.
                client.entry("bootstrap.servers").or_insert(servers);
            }
        }
        if command.unbounded {
            read.stop.get_or_insert(StopCursor::Never);
        }
        Ok((self.connection(&client)?, read.spec(None)?))
    }
}

impl TableProviderFactory for FlussTableFactory {
    forward_async!(fn create<'s, 'a, 'b>(
        &self, state: &'a dyn Session, command: &'b CreateExternalTable,
    ) -> DataFusionResult<Table> => create_table);
}

#[cfg(test)]
mod tests {
    use datafusion::logical_expr::{DdlStatement, LogicalPlan};
    use datafusion::prelude::SessionContext;
    use fluss_client::format::TableName;
    use fluss_client::read::{Shape, StartCursor};

    use super::*;

    async fn read(clauses: &str) -> Result<(FlussConnection, ReadSpec)> {
        let sql = format!("CREATE EXTERNAL TABLE e STORED AS FLUSS {clauses}");
        let plan = SessionContext::new().state().create_logical_plan(&sql).await?;
        let LogicalPlan::Ddl(DdlStatement::CreateExternalTable(command)) = plan else {
            panic!("{sql} is no external table");
        };
        let options = ClientOptions::new("ours:1")?.with("client.fs.s3.secret-key", "secret")?;
        FlussTableFactory::default().with_connection(FlussConnection::new(options)).read(&command)
    }

    #[tokio::test]
    async fn location_and_options_name_the_same_read() {
        let log = ReadSpec::of(TableName::new("db", "t"), Shape::Log { metadata: false });
        let expected = ReadSpec { start: StartCursor::Full, ..log };
        for clauses in [
            "LOCATION 'db.t' OPTIONS ('start' 'full')",
            "LOCATION 't' OPTIONS ('database' 'db', 'start_mode' 'FULL')",
            "LOCATION 'fluss://ours:1' OPTIONS ('table' 'db.t', 'start' 'full')",
        ] {
            assert_eq!(read(clauses).await.unwrap().1, expected, "{clauses}");
        }
    }

    #[tokio::test]
    async fn another_cluster_gets_none_of_the_sessions_secrets() {
        let clauses = "LOCATION 'db.t' OPTIONS ('bootstrap.servers' 'theirs:1')";
        let (connection, _) = read(clauses).await.unwrap();
        assert_eq!(*connection.options(), ClientOptions::new("theirs:1").unwrap());
    }

    #[tokio::test]
    async fn bad_option_is_named() {
        for (clauses, words) in [
            ("LOCATION 't'", "'database' is missing"),
            ("LOCATION 'db.t' OPTIONS ('strat' 'full')", "Did you mean 'start'?"),
            ("LOCATION 'db.t' OPTIONS ('stop' ' ')", "'stop' must not be blank"),
            ("LOCATION 'db.t' OPTIONS ('start' 'full', 'start_mode' 'full')", "not both"),
            ("LOCATION '' OPTIONS ('table' 'db.t', 'pattern' 'db.*')", "not both"),
        ] {
            let message = read(clauses).await.unwrap_err().to_string();
            assert!(message.contains(words), "{clauses}: {message}");
        }
    }
}
