//! Bridging two rules for an unquoted name: Flink keeps its case, and DataFusion lowers it.

use std::sync::Arc;

use datafusion::common::SchemaError;
use datafusion::datasource::source_as_provider;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_client::format::TableName;
use fluss_core::error::{Error, Result};
use fluss_provider::{FlussTable, MergeTarget};

use crate::engine::Engine;
use crate::inspect::contains;
use crate::names::without_suffix;
use crate::relations::Relations;

impl Engine {
    /// DataFusion reads an unquoted `Orders` as `orders`, but DDL reads it as `Orders`. Where
    /// both tables exist, the name is ambiguous and must be quoted.
    pub(crate) async fn refuse_twins(
        &self,
        state: &SessionState,
        plan: &LogicalPlan,
        relations: &Relations,
    ) -> Result<()> {
        let config = state.config_options();
        let folded = |part: &Ident| match part.quote_style {
            None if config.sql_parser.enable_ident_normalization => part.value.to_ascii_lowercase(),
            _ => part.value.clone(),
        };
        for parts in &relations.tables {
            if parts.iter().all(|part| folded(part) == part.value) || !contains(plan, uses_fluss) {
                continue;
            }
            let (written, read) = match parts.as_slice() {
                [.., database, table] => (
                    TableName::new(&database.value, without_suffix(&table.value)),
                    TableName::new(folded(database), without_suffix(&folded(table))),
                ),
                [table] => (
                    TableName::new(&config.catalog.default_schema, without_suffix(&table.value)),
                    TableName::new(&config.catalog.default_schema, without_suffix(&folded(table))),
                ),
                [] => continue,
            };
            let catalog = match parts.as_slice() {
                [catalog, _, _] => folded(catalog),
                _ => config.catalog.default_catalog.clone(),
            };
            if written != read
                && let Ok(engine) = self.at(&catalog)
                && engine.client().table(&written).await.is_ok()
                && engine.client().find_table(&read).await.is_ok_and(|table| table.name != written)
            {
                return Err(Error::invalid(format!(
                    "{written} differs from another table only in case: quote it as \"{}\".\"{}\"",
                    written.database, written.table
                )));
            }
        }
        Ok(())
    }
}

fn uses_fluss(node: &LogicalPlan) -> bool {
    let is_fluss = |source: &Arc<dyn TableSource>| {
        source_as_provider(source)
            .is_ok_and(|table| table.is::<FlussTable>() || table.is::<MergeTarget>())
    };
    match node {
        LogicalPlan::TableScan(scan) => is_fluss(&scan.source),
        LogicalPlan::Dml(write) => is_fluss(&write.target),
        _ => false,
    }
}

/// If `error` is about a missing column, and exactly one column has that name in another case,
/// returns the existing spelling.
pub(crate) fn missed_column(error: &DataFusionError) -> Option<String> {
    let DataFusionError::SchemaError(error, _) = error.find_root() else { return None };
    let SchemaError::FieldNotFound { field, valid_fields } = error.as_ref() else { return None };
    let mut alike = valid_fields
        .iter()
        .map(|valid| &valid.name)
        .filter(|name| name.eq_ignore_ascii_case(&field.name));
    let first = alike.next()?;
    (*first != field.name && alike.all(|other| other == first)).then(|| first.clone())
}

pub(crate) fn needs_quotes(column: &str) -> Error {
    Error::invalid(format!(
        "column names are case-sensitive: quote this one as \"{}\"",
        column.replace('"', "\"\"")
    ))
}

/// Replaces the unquoted words that `means` accepts with `column` in quotes, other than names of
/// tables and functions. Returns whether it replaced any.
pub(crate) fn quote(
    tokens: &mut [TokenWithSpan],
    column: &str,
    relations: &Relations,
    means: impl Fn(&str) -> bool,
) -> bool {
    let mut changed = false;
    let mut is_called = false;
    for token in
        tokens.iter_mut().rev().filter(|token| !matches!(token.token, Token::Whitespace(_)))
    {
        if matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && means(&word.value))
            && !is_called
            && !relations.tables.iter().flatten().any(|part| part.span == token.span)
        {
            token.token = Token::make_word(column, Some('"'));
            changed = true;
        }
        is_called = token.token == Token::LParen;
    }
    changed
}
