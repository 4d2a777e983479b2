//! The grammar of Flink's DDL. Whatever it does not recognise is left to DataFusion's parser.

mod copy;
mod names;
mod session;
mod tables;

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_core::error::{Error, Result};
use fluss_core::types::{Tokens, is_word};

pub(crate) use self::names::{Scope, options};
use self::names::{comment, database, fluss_database, fluss_table, stored, table};
use self::tables::{change, create_materialized, create_table};
use crate::FLINK_CATALOG;
use crate::command::{Command, Ddl, IfExists, Recognised, Show};
use crate::procedures::Call;

/// The words that can open a statement of this grammar.
pub(crate) const OPENERS: [&str; 17] = [
    "CREATE", "DROP", "ALTER", "SHOW", "USE", "SET", "RESET", "CALL", "ADD", "LOAD", "STOP",
    "ANALYZE", "REPLACE", "COMPILE", "COPY", "DESCRIBE", "DESC",
];

const JAVA: &str =
    "no Java runs here. Write the function's body in SQL, in a view, or register it from Rust";

/// Flink statements that are refused here, each with advice on what to do instead.
const REFUSED: [(&[&str], &str); 10] = [
    (
        &["CREATE INDEX", "CREATE UNIQUE INDEX", "DROP INDEX"],
        "Fluss finds rows by the primary key, or by the bucket key if that starts it",
    ),
    (
        &[
            "ADD JAR",
            "SHOW JARS",
            "LOAD MODULE",
            "SHOW MODULES",
            "SHOW USER FUNCTIONS",
            "CREATE TEMPORARY SYSTEM",
        ],
        JAVA,
    ),
    (&["ANALYZE TABLE"], "a query takes its statistics from the servers, so leave it out"),
    (
        &["REPLACE TABLE"],
        "Fluss cannot replace a table atomically. CREATE TABLE AS under another name first, and DROP TABLE when its rows may go",
    ),
    (
        &["COMPILE"],
        "run the script with `fluss-sql job`, which refuses a checkpoint of another plan",
    ),
    (&["SHOW CREATE CATALOG"], "its options can be passwords. SHOW CATALOGS lists the names"),
    (&["ALTER CATALOG"], "drop the catalog and create it again"),
    (
        &["ALTER MATERIALIZED"],
        "to suspend or resume it, stop or start `fluss-sql refresh`. To change its query, drop it and create it again",
    ),
    (&["ALTER DATABASE"], "a database's comment and options are given when it is created"),
    (
        &["SHOW JOBS", "STOP JOB"],
        "each job is a process of its own, which shows its progress with --metrics-listen and stops at SIGTERM",
    ),
];

pub(crate) fn recognise(statement: &[TokenWithSpan], scope: &Scope) -> Result<Option<Recognised>> {
    let tokens = &mut Tokens::new(statement);
    for (phrases, advice) in REFUSED {
        if let Some(phrase) = phrases.iter().find(|phrase| tokens.sees(phrase)) {
            return Err(Error::unsupported(format!("{phrase} is not supported: {advice}")));
        }
    }
    let command = if tokens.words("CREATE TABLE") {
        return create_table(tokens, scope, IfExists::Fail);
    } else if tokens.words("CREATE OR REPLACE TABLE") {
        return create_table(tokens, scope, IfExists::Replace);
    } else if tokens.any(&["CREATE TEMPORARY TABLE", "CREATE TEMP TABLE"]) {
        match create_table(tokens, scope, IfExists::Fail)? {
            Some(Recognised::Command(
                Command::Ddl(Ddl::CreateTable(create)) | Command::CreateTemporary(create),
            )) => Some(Command::CreateTemporary(create)),
            _ => {
                return Err(Error::unsupported(
                    "a temporary table has a connector, in a Fluss catalog. To name a query, use CREATE VIEW.",
                ));
            }
        }
    } else if tokens.words("DROP TEMPORARY TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        Some(Command::DropTemporary { name: table(tokens, scope)?, if_exists })
    } else if tokens.words("CREATE MATERIALIZED TABLE") {
        return create_materialized(tokens, scope).map(Some);
    } else if tokens.words("CREATE CATALOG") {
        Some(session::create_catalog(tokens, scope)?)
    } else if tokens.words("DROP CATALOG") {
        Some(session::drop_catalog(tokens, scope)?)
    } else if tokens.any(&["CREATE FUNCTION", "CREATE TEMPORARY FUNCTION"]) {
        // DataFusion's has a list of arguments.
        if !tokens.rest().iter().any(|it| it.token == Token::LParen) {
            return Err(Error::unsupported(format!("a function cannot be a class: {JAVA}")));
        }
        None
    } else if tokens.words("SET") {
        return session::set(tokens);
    } else if tokens.words("RESET") {
        return session::reset(tokens);
    } else if tokens.words("SHOW") {
        session::show(tokens, scope)?.map(Command::Show)
    } else if tokens.words("USE") {
        Some(session::use_name(tokens, scope)?)
    } else if tokens.words("COPY") {
        return Ok(copy::copy_from(tokens, scope)?.map(Box::new).map(Recognised::CopyFrom));
    } else if tokens.any(&["DESCRIBE", "DESC"]) {
        let is_extended =
            matches!(tokens.peek(1), Some(Token::Word(_))) && tokens.words("EXTENDED");
        is_extended.then(|| table(tokens, scope)).transpose()?.map(Show::Columns).map(Command::Show)
    } else if tokens.words("CALL") {
        return call(statement, tokens, scope).map(|call| Some(Recognised::Command(call)));
    } else {
        ddl(tokens, scope)?
    };
    command.map(|command| tokens.end().map(|()| Recognised::Command(command))).transpose()
}

/// `tokens` are those of `statement` after `CALL`.
fn call(statement: &[TokenWithSpan], tokens: &mut Tokens, scope: &Scope) -> Result<Command> {
    let mut catalog = scope.current().catalog;
    if tokens.peek(3) == Some(&Token::Period)
        && tokens.peek(2).is_some_and(|it| matches!(it, Token::Word(_)))
    {
        catalog = scope.catalog(tokens.identifier()?);
        tokens.expect(&Token::Period)?;
    }
    let verb = statement.iter().filter(|first| is_word(&first.token, "CALL")).take(1);
    let call = Call::parse(&verb.chain(tokens.rest()).cloned().collect::<Vec<_>>())?;
    Ok(Command::Call { catalog, call })
}

fn ddl(tokens: &mut Tokens, scope: &Scope) -> Result<Option<Command>> {
    let creates_catalog = tokens.sees("CREATE DATABASE");
    Ok(Some(Command::Ddl(if tokens.any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
        let if_not_exists = tokens.words("IF NOT EXISTS");
        let is_qualified = tokens.peek(1) == Some(&Token::Period);
        let database = database(tokens, scope)?;
        // DataFusion would make a catalog with a dot in its name.
        let would_mislead = creates_catalog && is_qualified;
        if !scope.is_cluster(&database.catalog) && !would_mislead {
            return Ok(None);
        }
        let comment = comment(tokens)?;
        let properties = if tokens.words("WITH") { options(tokens)? } else { BTreeMap::new() };
        Ddl::CreateDatabase { database, comment, properties, if_not_exists }
    } else if tokens.any(&["DROP DATABASE", "DROP SCHEMA"]) {
        let if_exists = tokens.words("IF EXISTS");
        let Some(database) = fluss_database(tokens, scope)? else { return Ok(None) };
        let cascade = !tokens.words("RESTRICT") && tokens.words("CASCADE");
        Ddl::DropDatabase { database, if_exists, cascade }
    } else if tokens.words("DROP TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let name = table(tokens, scope)?;
        if !scope.is_cluster(&name.catalog) {
            let is_temporary = name.catalog == FLINK_CATALOG;
            return Ok(is_temporary.then_some(Command::DropTemporary { name, if_exists }));
        }
        stored(&name.exact)?;
        Ddl::DropTable { name, if_exists }
    } else if tokens.words("DROP MATERIALIZED TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = fluss_table(tokens, scope)? else { return Ok(None) };
        Ddl::DropMaterialized { name, if_exists }
    } else if tokens.words("ALTER TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = fluss_table(tokens, scope)? else { return Ok(None) };
        stored(&name.exact)?;
        Ddl::AlterTable { name, if_exists, change: change(tokens)? }
    } else {
        return Ok(None);
    })))
}
