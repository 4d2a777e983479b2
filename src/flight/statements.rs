//! Preparing and running SQL statements.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use arrow_flight::FlightInfo;
use arrow_flight::sql::ActionCreatePreparedStatementResult;
use bytes::Bytes;
use fluss_sql::{Output, Statement, StatementKind};
use futures::StreamExt;
use tonic::Status;

use crate::encode::schema_bytes;
use crate::limits::reserve;
use crate::prepared::Bound;
use crate::queries;
use crate::queries::QueryResult;
use crate::service::Service;
use crate::sessions::{Client, random_id};
use crate::status::{Answer, unsupported};

/// A decimal of at most this many digits is the shortest spelling of the nearest `f64`.
const DOUBLE_DIGITS: u8 = f64::DIGITS as u8;

impl Service {
    pub(crate) async fn plan(&self, client: &Client, sql: &str) -> Answer<Statement> {
        if sql.len() > self.max_statement_size {
            return Err(Status::resource_exhausted(format!(
                "the statement has {} bytes, and the server's limit is {}: send data as \
                 parameters or by bulk ingest, or raise --max-statement-size",
                sql.len(),
                self.max_statement_size
            )));
        }
        Ok(client.session.sql.prepare(sql).await?)
    }

    pub(crate) async fn prepare(
        &self,
        client: &Client,
        sql: String,
    ) -> Answer<ActionCreatePreparedStatementResult> {
        let _slot = self.slots.take()?;
        let statement = self.plan(client, &sql).await?;
        // JDBC takes a statement without result columns for an update.
        let columns = match statement.kind() {
            StatementKind::Query => statement.schema(),
            _ => Arc::new(Schema::empty()),
        };
        let parameters = statement.parameters();
        let parameters = parameters.fields().iter().map(|field| {
            Field::clone(field).with_data_type(declared(field.data_type(), client.is_java))
        });
        let handle = Bytes::from(random_id());
        let result = ActionCreatePreparedStatementResult {
            prepared_statement_handle: handle.clone(),
            dataset_schema: schema_bytes(&columns)?,
            parameter_schema: schema_bytes(&Schema::new(parameters.collect::<Vec<_>>()))?,
        };
        let memory = reserve(&client.session.sql, sql.len())?;
        client.session.prepared.add(handle, sql, memory);
        Ok(result)
    }

    /// Starts a query. Any other statement runs to its end here, because a client may fetch a
    /// result twice, or never.
    pub(crate) async fn query(
        &self,
        client: &Client,
        bound: Bound,
        is_jdbc: bool,
    ) -> Answer<FlightInfo> {
        let slot = self.slots.take()?;
        let statement = self.plan(client, &bound.sql).await?;
        if statement.kind() != StatementKind::Query {
            let count = self.run_all(&statement, &bound).await?;
            return match statement.kind() {
                StatementKind::Write => queries::written(count),
                _ => queries::done(),
            };
        }
        let values = match &bound.parameters {
            None => Vec::new(),
            Some(parameters) => {
                let mut rows = parameters.rows();
                match (rows.next(), rows.next()) {
                    (Some(values), None) => values?,
                    _ => return Err(unsupported("a query with other than one row of parameters")),
                }
            }
        };
        let output = Box::pin(statement.execute(values)).await?;
        let (schema, unbounded) = (output.schema(), output.is_unbounded());
        // Partitions that are merged each have one batch in the queue, and one that waits for it.
        let partitions = output.plan().map(|plan| plan.properties().partitioning.partition_count());
        let queued = partitions.filter(|count| *count > 1).map_or(0, |count| 2 * count);
        let announced = is_jdbc.then(|| schema_bytes(&without_zones(&schema))).transpose()?;
        let rows = QueryResult { schema, unbounded, queued, batches: output.boxed() };
        let mut info = queries::offer(client, rows, slot, self.shutdown.clone())?;
        if let Some(schema) = announced {
            info.schema = schema;
        }
        Ok(info)
    }

    /// Runs a statement to its end, and returns how many rows it wrote.
    pub(crate) async fn update(&self, client: &Client, bound: Bound) -> Answer<i64> {
        let _slot = self.slots.take()?;
        let statement = self.plan(client, &bound.sql).await?;
        self.run_all(&statement, &bound).await
    }

    /// Runs a statement once for each row of parameters.
    async fn run_all(&self, statement: &Statement, bound: &Bound) -> Answer<i64> {
        let Some(parameters) = &bound.parameters else {
            let output = Box::pin(statement.execute(Vec::new())).await?;
            return self.drain(output).await;
        };
        let mut count = 0_i64;
        for values in parameters.rows() {
            let output = Box::pin(statement.execute(values?)).await?;
            count = count.saturating_add(self.drain(output).await?);
        }
        Ok(count)
    }

    async fn drain(&self, output: Output) -> Answer<i64> {
        let unbounded = output.is_unbounded();
        if unbounded && output.kind() == StatementKind::Query {
            return Err(Status::invalid_argument(
                "an unbounded query sent as an update would never end: run it as a query",
            ));
        }
        let count =
            self.shutdown.bound(unbounded, async move { Ok(output.row_count().await?) }).await?;
        Ok(i64::try_from(count).unwrap_or(i64::MAX))
    }
}

/// The columns that JDBC is told ahead of the rows. Before version 19 its `getObject` throws for a
/// column that was announced with a zone. Its getters take the zone from the rows, which keep it.
fn without_zones(schema: &Schema) -> Schema {
    let fields = schema.fields().iter().map(|field| match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            Field::clone(field).with_data_type(DataType::Timestamp(*unit, None))
        }
        _ => Field::clone(field),
    });
    Schema::new(fields.collect::<Vec<_>>())
}

/// The type that a client is told for a parameter. It may bind a value of any other.
fn declared(data_type: &DataType, is_java: bool) -> DataType {
    match data_type {
        // JDBC binds only null to `Null`.
        DataType::Null => DataType::Utf8,
        // It also sends every time as a count of milliseconds, whatever unit it was told.
        DataType::Timestamp(_, zone) if is_java => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::Time32(_) | DataType::Time64(_) if is_java => {
            DataType::Time32(TimeUnit::Millisecond)
        }
        // It refuses a `BigDecimal` of another scale than it was told, but sends any as a double,
        // from which binding recovers the digits.
        DataType::Decimal128(..=DOUBLE_DIGITS, _) if is_java => DataType::Float64,
        DataType::List(item) if is_java => {
            let item = Field::clone(item).with_data_type(declared(item.data_type(), is_java));
            DataType::List(Arc::new(item))
        }
        other => other.clone(),
    }
}
