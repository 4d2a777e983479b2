//! The statements that show or change the session: `SHOW`, `USE`, `SET`, and those of catalogs.

use arrow::array::timezone::Tz;
use datafusion::sql::sqlparser::tokenizer::Token;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::either;
use fluss_core::types::Tokens;
use fluss_functions::Dialect;
use fluss_live::Settings;

use super::names::{Scope, comment, database, fluss_database, fluss_table, options, part, table};
use super::tables::partition;
use crate::FLINK_CATALOG;
use crate::command::{Command, Recognised, Show};

const ZONE: &str = "table.local-time-zone";
const DIALECT: &str = "table.sql-dialect";

pub(super) fn show(tokens: &mut Tokens, scope: &Scope) -> Result<Option<Show>> {
    let Some(show) = shown(tokens, scope)? else { return Ok(None) };
    let is_negated = tokens.words("NOT LIKE");
    Ok(Some(match is_negated || tokens.words("LIKE") {
        true => Show::Matching { show: Box::new(show), pattern: tokens.string()?, is_negated },
        false => show,
    }))
}

fn shown(tokens: &mut Tokens, scope: &Scope) -> Result<Option<Show>> {
    Ok(if tokens.words("CATALOGS") {
        Some(Show::Catalogs)
    } else if tokens.words("CURRENT CATALOG") {
        Some(Show::CurrentCatalog)
    } else if tokens.words("CURRENT DATABASE") {
        Some(Show::CurrentDatabase)
    } else if tokens.any(&["DATABASES", "SCHEMAS"]) {
        Some(Show::Databases)
    } else if tokens.words("PROCEDURES") {
        if tokens.any(&["FROM", "IN"]) && !database(tokens, scope)?.name.eq_ignore_ascii_case("sys")
        {
            return Err(Error::not_found("every procedure is in the database sys"));
        }
        Some(Show::Procedures)
    } else if tokens.any(&["TABLES FROM", "TABLES IN"]) {
        fluss_database(tokens, scope)?.map(Show::Tables)
    } else if tokens.words("TABLES") {
        // DataFusion's lists every database.
        let is_flinks =
            scope.dialect == Dialect::Flink || tokens.sees("LIKE") || tokens.sees("NOT");
        Some(scope.current())
            .filter(|it| is_flinks && scope.is_cluster(&it.catalog))
            .map(Show::Tables)
    } else if tokens.words("VIEWS") {
        Some(Show::Views(if tokens.any(&["FROM", "IN"]) {
            database(tokens, scope)?
        } else {
            scope.current()
        }))
    } else if tokens.words("PARTITIONS") {
        let table = fluss_table(tokens, scope)?
            .ok_or_else(|| Error::invalid("SHOW PARTITIONS needs a table of a Fluss catalog"))?;
        let filter = if tokens.words("PARTITION") { partition(tokens)? } else { Vec::new() };
        Some(Show::Partitions { table, filter })
    } else if tokens.any(&["MATERIALIZED TABLES FROM", "MATERIALIZED TABLES IN"]) {
        fluss_database(tokens, scope)?.map(Show::Materialized)
    } else if tokens.words("MATERIALIZED TABLES") {
        Some(Show::Materialized(scope.current()))
    } else if tokens.any(&["CREATE TABLE", "CREATE VIEW", "CREATE MATERIALIZED TABLE"]) {
        let name = table(tokens, scope)?;
        (scope.is_cluster(&name.catalog) || name.catalog == FLINK_CATALOG)
            .then_some(Show::Create(name))
    } else {
        None
    })
}

pub(super) fn use_name(tokens: &mut Tokens, scope: &Scope) -> Result<Command> {
    if matches!(tokens.peek(1), Some(Token::Word(_))) {
        if tokens.words("CATALOG") {
            let catalog = scope.catalog(tokens.identifier()?);
            return Ok(Command::Use { catalog, database: None });
        }
        tokens.any(&["DATABASE", "SCHEMA"]);
    }
    let database = database(tokens, scope)?;
    Ok(Command::Use { catalog: database.catalog, database: Some(database.name) })
}

pub(super) fn create_catalog(tokens: &mut Tokens, scope: &Scope) -> Result<Command> {
    let if_not_exists = tokens.words("IF NOT EXISTS");
    let name = part(tokens, scope)?.1;
    comment(tokens)?;
    if !tokens.words("WITH") {
        return Err(tokens.expected("WITH ('type' = 'fluss', 'bootstrap.servers' = …)"));
    }
    // The text at which a list goes wrong may be a password.
    let options = options(tokens).map_err(|_| {
        Error::invalid("syntax error: WITH takes ('key' = 'value', …), with each key once")
    })?;
    Ok(Command::CreateCatalog { name, options, if_not_exists })
}

pub(super) fn drop_catalog(tokens: &mut Tokens, scope: &Scope) -> Result<Command> {
    let if_exists = tokens.words("IF EXISTS");
    Ok(Command::DropCatalog { name: part(tokens, scope)?.1, if_exists })
}

/// Arrow's name for a time zone. Flink writes an offset as `GMT+08:00`.
fn time_zone(name: &str) -> Result<String> {
    let offset = ["GMT", "UTC"].into_iter().find_map(|prefix| name.strip_prefix(prefix));
    let zone = offset.filter(|offset| offset.starts_with(['+', '-'])).unwrap_or(name);
    // Flink's word for the machine's zone. A session's zone is UTC until it is set.
    let zone = if zone == "default" { "UTC" } else { zone };
    zone.parse::<Tz>().map(|_| zone.to_owned()).map_err(|_| {
        Error::invalid(format!(
            "'{name}' is not a time zone: give a name such as 'Asia/Shanghai', or an offset such as '+08:00'"
        ))
    })
}

/// The text of the words and signs up to the next `=`, or to the end.
fn bare(tokens: &mut Tokens) -> String {
    let mut text = String::new();
    while let Some(token) = tokens.peek(0).filter(|token| **token != Token::Eq) {
        text += &token.to_string();
        tokens.advance();
    }
    text
}

/// A key in quotes, or one of Flink's without them. Other bare keys are DataFusion's to read.
fn key(tokens: &mut Tokens) -> Option<String> {
    const FLINK: [&str; 8] = [
        "execution.",
        "table.",
        "sql-client.",
        "pipeline.",
        "parallelism.",
        "state.",
        "scan.",
        "restart-",
    ];
    let is_flinks = |key: &String| FLINK.iter().any(|prefix| key.starts_with(prefix));
    tokens.string().ok().or_else(|| Some(bare(tokens).to_ascii_lowercase()).filter(is_flinks))
}

/// Flink's `SET 'key' = 'value'`, with or without the quotes.
pub(super) fn set(tokens: &mut Tokens) -> Result<Option<Recognised>> {
    if tokens.peek(0).is_none() {
        return Err(tokens
            .expected("'key' = 'value'")
            .with_advice("SHOW ALL lists DataFusion's settings."));
    }
    if tokens.any(&["TIME ZONE", "SESSION TIME ZONE", "LOCAL TIME ZONE"]) {
        let zone = if tokens.any(&["LOCAL", "DEFAULT"]) {
            "default".to_owned()
        } else {
            tokens.string()?
        };
        tokens.end()?;
        return setting(ZONE.to_owned(), zone).map(Some);
    }
    let Some(key) = key(tokens) else { return Ok(None) };
    tokens.expect(&Token::Eq)?;
    let value = match tokens.peek(0) {
        Some(Token::SingleQuotedString(_)) | None => tokens.literal()?,
        _ if key.starts_with("datafusion.") => tokens.literal()?,
        _ => bare(tokens),
    };
    tokens.end()?;
    setting(key, value).map(Some)
}

/// Flink's `RESET 'key'`.
pub(super) fn reset(tokens: &mut Tokens) -> Result<Option<Recognised>> {
    if tokens.peek(0).is_none() {
        return Err(tokens.expected("the 'key' to reset"));
    }
    let Some(key) = key(tokens) else { return Ok(None) };
    tokens.end()?;
    let value = match key.as_str() {
        ZONE | DIALECT => "default",
        _ if key.starts_with("datafusion.") => {
            return Err(Error::invalid(format!("write RESET {key}, without quotes")));
        }
        _ => Settings::default_of(&key),
    };
    setting(key, value.to_owned()).map(Some)
}

fn setting(key: String, value: String) -> Result<Recognised> {
    let named = |error: Error| error.context(format_args!("'{key}'"));
    Ok(match key.as_str() {
        ZONE => Recognised::Set("datafusion.execution.time_zone".to_owned(), time_zone(&value)?),
        // A script for Flink says `default` for Flink's, which is what its session began with.
        DIALECT if value.eq_ignore_ascii_case("default") => {
            Recognised::Command(Command::Dialect(None))
        }
        DIALECT => {
            let is_flink = either(&value, "datafusion", "flink").map_err(named)?;
            let dialect = if is_flink { Dialect::Flink } else { Dialect::DataFusion };
            Recognised::Command(Command::Dialect(Some(dialect)))
        }
        _ if Settings::default().set(&key, &value).map_err(named)? => {
            Recognised::Command(Command::Set(key, value))
        }
        _ if key.starts_with("datafusion.") => Recognised::Set(key, value),
        _ => {
            return Err(Error::invalid(format!(
                "'{key}' is not a setting of the session: SHOW ALL lists those. \
                 Client options are given when connecting, and table options with ALTER TABLE.{}",
                did_you_mean(&key, Settings::NAMES.into_iter().chain([ZONE, DIALECT]))
            )));
        }
    })
}
