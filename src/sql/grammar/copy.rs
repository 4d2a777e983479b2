//! `COPY … FROM`, with options as PostgreSQL, DuckDB, DataFusion and our functions write them.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Token;
use fluss_core::error::{Error, Result};
use fluss_core::types::{Tokens, is_word};

use super::names::{Scope, table};
use crate::command::CopyFrom;

/// `tokens` are those after `COPY`. `None` leaves the statement to DataFusion.
pub(super) fn copy_from(tokens: &mut Tokens, scope: &Scope) -> Result<Option<CopyFrom>> {
    let mut words = tokens.rest().iter().map(|it| &it.token);
    let direction = words.find(|it| is_word(it, "FROM") || is_word(it, "TO"));
    if tokens.peek(0) == Some(&Token::LParen) || !direction.is_some_and(|it| is_word(it, "FROM")) {
        return Ok(None);
    }
    if matches!(tokens.peek(1), Some(Token::Word(_)))
        && !matches!(tokens.peek(1), Some(it) if is_word(it, "FROM"))
    {
        tokens.words("INTO");
    }
    let table = table(tokens, scope)?;
    let is_listed = tokens.peek(0) == Some(&Token::LParen);
    let columns = if is_listed { tokens.list(Tokens::identifier)? } else { Vec::new() };
    if !tokens.words("FROM") {
        return Err(tokens.expected("FROM"));
    }
    let locations = if tokens.words("STDIN") {
        vec!["-".to_owned()]
    } else {
        tokens.separated(Tokens::string)?
    };
    let mut options = BTreeMap::new();
    while tokens.peek(0).is_some() {
        let given = if tokens.words("STORED AS") {
            vec![("format".to_owned(), tokens.identifier()?)]
        } else if tokens.any(&["WITH", "OPTIONS"]) {
            continue;
        } else if tokens.peek(0) == Some(&Token::LParen) {
            tokens.list(option)?
        } else {
            vec![option(tokens)?]
        };
        for (name, value) in given {
            if options.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(format!("the option '{name}' is given twice")));
            }
        }
    }
    if options.get("format").is_some_and(|format| format.eq_ignore_ascii_case("tsv")) {
        options.entry("delimiter".to_owned()).or_insert_with(|| "\t".to_owned());
    }
    Ok(Some(CopyFrom { table, columns, locations, options }))
}

fn option(tokens: &mut Tokens) -> Result<(String, String)> {
    if tokens.words("CSV") {
        return Ok(("format".to_owned(), "csv".to_owned()));
    }
    let name = tokens
        .string()
        .or_else(|_| tokens.identifier())
        .map_err(|_| tokens.expected("an option"))?;
    let name = match name.to_ascii_lowercase().trim_start_matches("format.") {
        "has_header" => "header".to_owned(),
        "null_value" => "null".to_owned(),
        name => name.to_owned(),
    };
    let is_assigned = tokens.take(&Token::RArrow) || tokens.take(&Token::Eq) || tokens.words("AS");
    let value = match tokens.peek(0) {
        Some(Token::EscapedStringLiteral(text)) => {
            tokens.advance();
            text.clone()
        }
        Some(Token::Word(_)) if is_assigned || name != "header" => tokens.identifier()?,
        _ if name == "header" && !is_assigned => {
            tokens.literal().unwrap_or_else(|_| "true".to_owned())
        }
        _ => tokens.literal()?,
    };
    Ok((name, value))
}
