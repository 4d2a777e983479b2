//! Flight's actions: preparing, cancelling, and the options and end of a session.

use std::collections::BTreeMap;

use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, Any, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo,
};
use bytes::Bytes;
use prost::Message;

use crate::names::{current, quote};
use crate::queries;
use crate::service::Service;
use crate::sessions::Client;
use crate::status::{Answer, malformed, no_transactions, outside_transaction, unsupported};

pub(crate) const HEALTH: &str = "Health";

pub(crate) fn list() -> Vec<ActionType> {
    [
        ("CreatePreparedStatement", "Prepares a statement"),
        ("ClosePreparedStatement", "Forgets a prepared statement"),
        ("CancelFlightInfo", "Stops a query"),
        ("CancelQuery", "Stops a query"),
        ("SetSessionOptions", "Sets the current catalog and schema"),
        ("GetSessionOptions", "Tells the current catalog and schema"),
        ("CloseSession", "Ends the session and its queries"),
        (HEALTH, "Answers SERVING if the Fluss cluster can be reached"),
    ]
    .map(|(name, text)| ActionType { r#type: name.to_owned(), description: text.to_owned() })
    .into()
}

// `arrow_flight` lacks the messages of Flight.proto that concern sessions.

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Clone, PartialEq, Message)]
struct SessionOptions {
    #[prost(btree_map = "string, message", tag = "1")]
    options: BTreeMap<String, OptionValue>,
}

#[derive(Clone, PartialEq, Message)]
struct OptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
struct SetSessionOptionsResult {
    #[prost(btree_map = "string, message", tag = "1")]
    errors: BTreeMap<String, Outcome>,
}

/// Both `CloseSessionResult` and the error of one option.
#[derive(Clone, PartialEq, Message)]
struct Outcome {
    #[prost(int32, tag = "1")]
    code: i32,
}

const CLOSED: Outcome = Outcome { code: 1 };
const INVALID_NAME: Outcome = Outcome { code: 1 };
const INVALID_VALUE: Outcome = Outcome { code: 2 };

fn unpack<M: ProstMessageExt>(body: Bytes) -> Answer<M> {
    let message = Any::decode(body).map_err(malformed)?.unpack::<M>().map_err(malformed)?;
    message.ok_or_else(|| malformed(format!("the action's body is not {}", M::type_url())))
}

fn cancel(client: &Client, info: &FlightInfo) -> Answer<CancelStatus> {
    let found = queries::cancel(client, info)?;
    Ok(if found { CancelStatus::Cancelled } else { CancelStatus::NotCancellable })
}

impl Service {
    /// Does an action, and returns its encoded result if it has one.
    pub(crate) async fn act(&self, client: &Client, action: Action) -> Answer<Option<Vec<u8>>> {
        let Action { r#type: name, body } = action;
        Ok(Some(match name.as_str() {
            "CreatePreparedStatement" => {
                let request: ActionCreatePreparedStatementRequest = unpack(body)?;
                outside_transaction(request.transaction_id.as_ref())?;
                self.prepare(client, request.query).await?.as_any().encode_to_vec()
            }
            "ClosePreparedStatement" => {
                let request: ActionClosePreparedStatementRequest = unpack(body)?;
                client.session.prepared.close(&request.prepared_statement_handle);
                return Ok(None);
            }
            "CancelFlightInfo" => {
                let request = CancelFlightInfoRequest::decode(body).map_err(malformed)?;
                let status = cancel(client, &request.info.unwrap_or_default())?;
                CancelFlightInfoResult::new(status).encode_to_vec()
            }
            "CancelQuery" => {
                let request: ActionCancelQueryRequest = unpack(body)?;
                // `CancelResult` numbers its values as `CancelStatus` does.
                let status = cancel(client, &FlightInfo::decode(request.info).map_err(malformed)?)?;
                ActionCancelQueryResult { result: status.into() }.as_any().encode_to_vec()
            }
            "SetSessionOptions" => {
                let request = SessionOptions::decode(body).map_err(malformed)?;
                self.set_options(client, request).await?.encode_to_vec()
            }
            "GetSessionOptions" => {
                let (catalog, schema) = current(&client.session.sql);
                let options = [("catalog", catalog), ("schema", schema)]
                    .map(|(key, text)| (key.to_owned(), OptionValue { text: Some(text) }));
                SessionOptions { options: options.into() }.encode_to_vec()
            }
            "CloseSession" => {
                self.sessions.close(client).await;
                CLOSED.encode_to_vec()
            }
            "BeginTransaction" | "EndTransaction" | "BeginSavepoint" | "EndSavepoint" => {
                return Err(no_transactions());
            }
            other => return Err(unsupported(&format!("the action '{other}'"))),
        }))
    }

    async fn set_options(
        &self,
        client: &Client,
        request: SessionOptions,
    ) -> Answer<SetSessionOptionsResult> {
        let mut errors = BTreeMap::new();
        // The map is sorted by key, so the catalog is set before the schema.
        for (key, value) in request.options {
            let sql = match (key.as_str(), value.text) {
                ("catalog", Some(name)) => Ok(format!("USE CATALOG {}", quote(&name))),
                ("schema", Some(name)) => Ok(format!("USE {}", quote(&name))),
                ("catalog" | "schema", None) => Err(INVALID_VALUE),
                _ => Err(INVALID_NAME),
            };
            match sql {
                Ok(sql) => {
                    self.update(client, sql.into()).await?;
                }
                Err(error) => {
                    errors.insert(key, error);
                }
            }
        }
        Ok(SetSessionOptionsResult { errors })
    }
}
