//! The Flight SQL commands that arrive inside Flight's calls.

use arrow_flight::sql::{Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult};
use arrow_flight::{FlightData, FlightDescriptor, FlightInfo};
use bytes::Bytes;
use futures::{StreamExt, stream};
use prost::Message;
use tonic::Streaming;

use crate::encode::schema_bytes;
use crate::prepared::{Bound, Parameters};
use crate::service::Service;
use crate::sessions::Client;
use crate::status::{Answer, malformed, outside_transaction, unsupported};
use crate::{ingest, metadata, queries};

pub(crate) fn command(descriptor: &FlightDescriptor) -> Answer<Command> {
    if descriptor.cmd.is_empty() {
        return Err(malformed("its descriptor holds no command"));
    }
    Command::try_from(Any::decode(descriptor.cmd.clone()).map_err(malformed)?).map_err(malformed)
}

/// The SQL that a command asks to run as a query, or `None` for any other command.
fn statement(client: &Client, command: &Command) -> Answer<Option<Bound>> {
    match command {
        Command::CommandStatementQuery(query) => {
            outside_transaction(query.transaction_id.as_ref())?;
            Ok(Some(query.query.clone().into()))
        }
        Command::CommandPreparedStatementQuery(query) => {
            client.session.prepared.get(&query.prepared_statement_handle, None).map(Some)
        }
        _ => Ok(None),
    }
}

impl Service {
    /// Starts a command, and describes the result that the client can then fetch.
    pub(crate) async fn start(&self, client: &Client, command: Command) -> Answer<FlightInfo> {
        if let Some(bound) = statement(client, &command)? {
            // JDBC prepares every statement.
            let is_prepared = matches!(command, Command::CommandPreparedStatementQuery(_));
            return self.query(client, bound, client.is_java && is_prepared).await;
        }
        let slot = self.slots.take()?;
        let batch = metadata::answer(&client.session.sql, &self.info, command).await?;
        queries::offer(client, batch.into(), slot, self.shutdown.clone())
    }

    /// The encoded schema of a command's result. A statement is planned, but does not run.
    pub(crate) async fn describe(&self, client: &Client, command: Command) -> Answer<Bytes> {
        let _slot = self.slots.take()?;
        let schema = match statement(client, &command)? {
            Some(bound) => self.plan(client, &bound.sql).await?.schema(),
            None => metadata::answer(&client.session.sql, &self.info, command).await?.schema(),
        };
        schema_bytes(&schema)
    }

    /// Takes an upload, and returns the encoded answer.
    pub(crate) async fn put(
        &self,
        client: &Client,
        mut messages: Streaming<FlightData>,
    ) -> Answer<Vec<u8>> {
        let first = messages.message().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref();
        let command =
            command(descriptor.ok_or_else(|| malformed("the upload has no descriptor"))?)?;
        let messages = stream::iter([Ok(first)]).chain(messages).boxed();
        let session = &client.session;
        let record_count = match command {
            Command::CommandStatementUpdate(update) => {
                outside_transaction(update.transaction_id.as_ref())?;
                self.update(client, update.query.into()).await?
            }
            Command::CommandPreparedStatementUpdate(update) => {
                let uploaded = Parameters::read(&session.sql, messages).await?;
                let mut bound = session.prepared.get(&update.prepared_statement_handle, None)?;
                bound.parameters = uploaded.or(bound.parameters);
                self.update(client, bound).await?
            }
            Command::CommandPreparedStatementQuery(query) => {
                let uploaded = Parameters::read(&session.sql, messages).await?;
                let handle = query.prepared_statement_handle;
                session.prepared.get(&handle, uploaded)?;
                let result =
                    DoPutPreparedStatementResult { prepared_statement_handle: Some(handle) };
                return Ok(result.encode_to_vec());
            }
            Command::CommandStatementIngest(command) => {
                let _slot = self.slots.take()?;
                let count = ingest::run(&session.sql, command, messages).await?;
                i64::try_from(count).unwrap_or(i64::MAX)
            }
            other => return Err(unsupported(&format!("{} in DoPut", other.type_url()))),
        };
        Ok(DoPutUpdateResult { record_count }.encode_to_vec())
    }
}
