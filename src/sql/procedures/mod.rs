//! `CALL sys.*`: the procedures with which a cluster is run.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::sql::sqlparser::tokenizer::TokenWithSpan;
use fluss_client::meta::Client;
use fluss_core::error::{Error, Result};

use crate::output::Output;

pub(crate) struct Call;

impl Call {
    /// `tokens` begin with `CALL`.
    pub(crate) fn parse(tokens: &[TokenWithSpan]) -> Result<Self> {
        tokens.is_empty().then_some(Self).ok_or_else(|| Error::unsupported("CALL is not supported"))
    }

    pub(crate) fn changes_cluster(&self) -> bool {
        true
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    pub(crate) async fn run(&self, _: &Client) -> Result<Output> {
        Ok(Output::done())
    }
}
