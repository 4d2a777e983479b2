//! `CALL sys.*`: the procedures with which a cluster is run, with the arguments and the results
//! that they have in Flink.

mod arguments;
mod request;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_client::meta::{Acl, Alteration, Client, Setting, shown_value};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::types::Tokens;

use self::arguments::Arguments;
use self::request::{PROCEDURES, Request};
use crate::output::{Output, StatementKind};

type Row = Vec<Option<String>>;

pub(crate) struct Call {
    name: String,
    request: Request,
}

/// The full name of every procedure.
pub(crate) fn names() -> Vec<String> {
    PROCEDURES.iter().map(|(name, _)| format!("sys.{name}")).collect()
}

impl Call {
    /// `tokens` begin with `CALL`, and name no catalog.
    pub(crate) fn parse(tokens: &[TokenWithSpan]) -> Result<Self> {
        let mut tokens = Tokens::new(tokens);
        tokens.advance();
        let mut parts = vec![tokens.identifier()?];
        while tokens.take(&Token::Period) {
            parts.push(tokens.identifier()?);
        }
        let (name, known) = (parts.join(".").to_lowercase(), names());
        let Some(index) = known.iter().position(|known| *known == name) else {
            let hint = did_you_mean(&name, known.iter().map(String::as_str));
            return Err(Error::not_found(format!(
                "there is no procedure {name}: SHOW PROCEDURES lists them.{hint}"
            )));
        };
        let arguments = Arguments::parse(&mut tokens)?;
        tokens.end()?;
        let request = PROCEDURES[index].1(arguments).map_err(|e| e.context(&name))?;
        Ok(Self { name, request })
    }

    pub(crate) fn changes_cluster(&self) -> bool {
        use Request::{GetSettings, ListAcls, ListRebalance};
        !matches!(self.request, ListAcls(_) | GetSettings(_) | ListRebalance(_))
    }

    /// A setting can name a lake's warehouse or catalog, which the servers then open, and this
    /// process too.
    pub(crate) fn reaches_beyond_cluster(&self) -> bool {
        matches!(self.request, Request::AlterSettings(..))
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        let names: &[&str] = match self.request {
            Request::GetSettings(_) => &["config_key", "config_value", "config_source"],
            Request::ListRebalance(_) => {
                &["rebalance_id", "rebalance_status", "rebalance_progress", "rebalance_plan"]
            }
            _ => &["result"],
        };
        let fields = names.iter().map(|name| Field::new(*name, DataType::Utf8, true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Has done all its work when it returns, so it does not matter who reads the rows.
    pub(crate) async fn run(&self, client: &Client) -> Result<Output> {
        let rows = self.rows(client).await.map_err(|e| e.context(&self.name))?;
        let schema = self.schema();
        let column = |index: usize| -> ArrayRef {
            Arc::new(rows.iter().map(|row| row[index].as_deref()).collect::<StringArray>())
        };
        let columns = (0..schema.fields().len()).map(column).collect();
        Ok(Output::of(StatementKind::Query, RecordBatch::try_new(schema, columns)?))
    }

    async fn rows(&self, client: &Client) -> Result<Vec<Row>> {
        match &self.request {
            Request::AddAcl(acl) => client.add_acl(acl).await?,
            Request::DropAcls(filter) => client.drop_acls(filter).await?,
            Request::AddTag(servers, tag) => client.add_server_tag(servers.clone(), tag).await?,
            Request::RemoveTag(servers, tag) => {
                client.remove_server_tag(servers.clone(), tag).await?
            }
            Request::CancelRebalance(id) => client.cancel_rebalance(id.clone()).await?,
            Request::DropLease(id) => client.drop_lease(id).await?,
            Request::ListAcls(filter) => {
                return Ok(client.acls(filter).await?.iter().map(acl_row).collect());
            }
            Request::GetSettings(keys) => return Ok(setting_rows(&client.settings().await?, keys)),
            Request::AlterSettings(how, changes) => {
                client.alter_settings(*how, changes).await?;
                return Ok(changes.iter().map(|change| altered_row(*how, change)).collect());
            }
            Request::Rebalance(goals) => {
                let goals: Vec<_> = goals.split(',').collect();
                return Ok(vec![vec![Some(client.start_rebalance(&goals).await?)]]);
            }
            Request::ListRebalance(id) => {
                let Some(found) = client.rebalance(id.clone()).await? else {
                    return Ok(Vec::new());
                };
                let (status, plan) = (found.status(), found.to_json()?);
                return Ok(vec![[found.id, status, found.progress, plan].map(Some).to_vec()]);
            }
        }
        Ok(vec![vec![Some("success".to_owned())]])
    }
}

fn acl_row(acl: &Acl) -> Row {
    let (resource, Acl { permission, principal, operation, host, .. }) = (acl.resource(), acl);
    vec![Some(format!(
        "resource=\"{resource}\";permission=\"{permission}\";principal=\"{principal}\";\
         operation=\"{operation}\";host=\"{host}\""
    ))]
}

/// The settings with these `keys`, in their order, or else all.
fn setting_rows(settings: &[Setting], keys: &[String]) -> Vec<Row> {
    let row = |it: &Setting| vec![Some(it.key.clone()), it.value.clone(), Some(it.source.clone())];
    match keys {
        [] => settings.iter().map(row).collect(),
        _ => keys
            .iter()
            .filter_map(|key| settings.iter().find(|it| it.key == *key))
            .map(row)
            .collect(),
    }
}

fn altered_row(how: Alteration, (key, value): &(String, Option<String>)) -> Row {
    let value = shown_value(key, value.as_deref().unwrap_or_default());
    let done = match how {
        Alteration::Set => format!("set to '{value}'"),
        Alteration::Reset => "deleted (reset to default)".to_owned(),
        Alteration::Append => format!("appended '{value}' to"),
        Alteration::Subtract => format!("subtracted '{value}' from"),
    };
    vec![Some(format!("Successfully {done} configuration '{key}'. "))]
}
