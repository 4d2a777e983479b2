//! Names of catalogs, databases and tables, and lists of options.

use std::collections::BTreeMap;

use datafusion::common::TableReference;
use datafusion::common::config::ConfigOptions;
use datafusion::sql::sqlparser::tokenizer::Token;
use fluss_client::format::TableName;
use fluss_core::error::{Error, Result};
use fluss_core::types::Tokens;
use fluss_functions::Dialect;

use crate::command::{Database, Name};

/// What the meaning of a statement depends on.
pub(crate) struct Scope<'a> {
    pub(crate) config: &'a ConfigOptions,
    /// The catalogs that are Fluss clusters.
    pub(crate) clusters: Vec<String>,
    pub(crate) dialect: Dialect,
    pub(crate) is_streaming: bool,
}

impl Scope<'_> {
    pub(super) fn is_cluster(&self, catalog: &str) -> bool {
        self.clusters.iter().any(|known| known == catalog)
    }

    /// `name` as the session spells it, if it is a cluster's in another case.
    pub(super) fn catalog(&self, name: String) -> String {
        let twin = self.clusters.iter().find(|known| known.eq_ignore_ascii_case(&name));
        twin.filter(|_| !self.is_cluster(&name)).cloned().unwrap_or(name)
    }

    pub(super) fn current(&self) -> Database {
        let defaults = &self.config.catalog;
        Database {
            catalog: defaults.default_catalog.clone(),
            name: defaults.default_schema.clone(),
        }
    }
}

/// A name as it is written, and as a query would read it.
pub(super) fn part(tokens: &mut Tokens, scope: &Scope) -> Result<(String, String)> {
    let is_bare = matches!(tokens.peek(0), Some(Token::Word(word)) if word.quote_style.is_none());
    let exact = tokens.identifier()?;
    let folds = is_bare && scope.config.sql_parser.enable_ident_normalization;
    let folded = if folds { exact.to_ascii_lowercase() } else { exact.clone() };
    Ok((exact, folded))
}

/// Reads `[catalog.]database`.
pub(super) fn database(tokens: &mut Tokens, scope: &Scope) -> Result<Database> {
    let first = tokens.identifier()?;
    Ok(match tokens.take(&Token::Period) {
        true => Database { catalog: scope.catalog(first), name: tokens.identifier()? },
        false => Database { name: first, ..scope.current() },
    })
}

/// A database, unless its catalog is no cluster.
pub(super) fn fluss_database(tokens: &mut Tokens, scope: &Scope) -> Result<Option<Database>> {
    Ok(Some(database(tokens, scope)?).filter(|it| scope.is_cluster(&it.catalog)))
}

pub(super) fn table(tokens: &mut Tokens, scope: &Scope) -> Result<Name> {
    let (mut exact, mut folded) = (Vec::new(), Vec::new());
    while exact.is_empty() || tokens.take(&Token::Period) {
        let part = part(tokens, scope)?;
        exact.push(part.0);
        folded.push(part.1);
    }
    let folded = match folded.as_slice() {
        [table] => TableReference::bare(table.as_str()),
        [database, table] => TableReference::partial(database.as_str(), table.as_str()),
        [catalog, database, table] => {
            TableReference::full(catalog.as_str(), database.as_str(), table.as_str())
        }
        _ => {
            return Err(Error::invalid(format!(
                "{} has more parts than catalog.database.table",
                exact.join(".")
            )));
        }
    };
    let Database { catalog, name: database } = scope.current();
    let table = exact.pop().unwrap_or_default();
    let exact = TableName::new(exact.pop().unwrap_or(database), table);
    Ok(Name { catalog: folded.catalog().map_or(catalog, str::to_owned), exact, folded })
}

/// A table, unless its catalog is no cluster.
pub(super) fn fluss_table(tokens: &mut Tokens, scope: &Scope) -> Result<Option<Name>> {
    Ok(Some(table(tokens, scope)?).filter(|it| scope.is_cluster(&it.catalog)))
}

/// Refuses a `$` relation, which is only a way to look at a table.
pub(super) fn stored(name: &TableName) -> Result<()> {
    match name.table.split_once('$') {
        None => Ok(()),
        Some((table, _)) => Err(Error::invalid(format!(
            "{name} names a read-only relation of the table {}.{table}: it cannot be created, altered or dropped",
            name.database
        ))),
    }
}

pub(super) fn comment(tokens: &mut Tokens) -> Result<Option<String>> {
    tokens.words("COMMENT").then(|| tokens.string()).transpose()
}

pub(crate) fn options(tokens: &mut Tokens) -> Result<BTreeMap<String, String>> {
    let mut options = BTreeMap::new();
    if tokens.peek(0) == Some(&Token::LParen) && tokens.peek(1) == Some(&Token::RParen) {
        tokens.advance();
        tokens.advance();
        return Ok(options);
    }
    tokens.list(|tokens| {
        let key = tokens.string()?;
        tokens.expect(&Token::Eq)?;
        match options.insert(key.clone(), tokens.literal()?) {
            Some(_) => Err(Error::invalid(format!("the option '{key}' is given twice"))),
            None => Ok(()),
        }
    })?;
    Ok(options)
}
