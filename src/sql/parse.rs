//! From text to one parsed statement, of Flink's grammar or DataFusion's.

use datafusion::common::config::ConfigOptions;
use datafusion::error::DataFusionError;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, DFParserBuilder, Statement as Ast};
use datafusion::sql::sqlparser::ast::VisitMut;
use datafusion::sql::sqlparser::dialect::{Dialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};
use fluss_core::error::{Error, Result};
use fluss_core::types::{Tokens, is_word};

use crate::command::{Command, CopyFrom, CreateTable, Recognised};
use crate::depth::check_depth;
use crate::grammar::Scope;
use crate::hints::Hint;
use crate::script::SET_OPENERS;
use crate::{flink, grammar, group_windows, hints, spellings};

/// A limit is needed because DataFusion allocates a slot for every number up to the highest.
const MAX_PARAMETER: usize = 65_535;

const COPY_TO: &str =
    "(An export is written COPY t TO 'path' STORED AS CSV OPTIONS ('delimiter' ';').)";

pub(crate) enum Parsed {
    Command(Command),
    Set(String, String),
    CopyFrom(Box<CopyFrom>),
    /// A statement for DataFusion's planner, the table to make of its rows, and its target's hint.
    Planned(Box<Ast>, Option<Box<CreateTable>>, Option<Hint>),
    /// The tokens of each statement of a set.
    Together(Vec<Vec<TokenWithSpan>>),
}

fn dialect(config: &ConfigOptions) -> Result<Box<dyn Dialect>> {
    let name = &config.sql_parser.dialect;
    dialect_from_str(name)
        .ok_or_else(|| Error::unsupported(format!("unknown SQL dialect '{name}'")))
}

fn is_blank(token: &TokenWithSpan) -> bool {
    matches!(token.token, Token::Whitespace(_) | Token::SemiColon)
        && !hints::is_options(&token.token)
}

/// The tokens of one statement, without semicolons around it, and with each `?` numbered.
pub(crate) fn tokenize(sql: &str, config: &ConfigOptions) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Tokenizer::new(dialect(config)?.as_ref(), sql.trim_start_matches('\u{feff}'))
        .tokenize_with_location()
        .map_err(|e| Error::invalid(format!("syntax error: {e}")))?;
    let (mut anonymous, mut numbered) = (0, false);
    for token in &mut tokens {
        if let Token::Placeholder(name) = &mut token.token {
            if name == "?" {
                anonymous += 1;
                *name = format!("${anonymous}");
            } else {
                numbered = true;
            }
            if name.get(1..).and_then(|number| number.parse::<usize>().ok()) > Some(MAX_PARAMETER) {
                return Err(Error::invalid(format!(
                    "a statement has at most {MAX_PARAMETER} parameters"
                )));
            }
        }
    }
    if anonymous > 0 && numbered {
        return Err(Error::invalid("write parameters either as ? or as $1, $2, ..., not both"));
    }
    tokens.truncate(tokens.iter().rposition(|token| !is_blank(token)).map_or(0, |last| last + 1));
    let first = tokens.iter().position(|token| !is_blank(token));
    tokens.drain(..first.ok_or_else(|| Error::invalid("the statement is empty"))?);
    if tokens.iter().any(|token| token.token == Token::SemiColon)
        && !opens_set(&mut Tokens::new(&tokens))
    {
        return Err(Error::invalid(
            "expected one statement, found several: send them one at a time",
        ));
    }
    Ok(tokens)
}

pub(crate) fn parse(mut tokens: Vec<TokenWithSpan>, scope: &Scope) -> Result<Parsed> {
    let (config, mut create) = (scope.config, None);
    if tokens
        .first()
        .is_some_and(|first| is_word(&first.token, "BEGIN") || is_word(&first.token, "EXECUTE"))
    {
        let mut rest = Tokens::new(&tokens);
        if opens_set(&mut rest) {
            return members(rest.rest()).map(Parsed::Together);
        }
    }
    if tokens
        .first()
        .is_some_and(|first| grammar::OPENERS.iter().any(|word| is_word(&first.token, word)))
    {
        match grammar::recognise(&tokens, scope)? {
            Some(Recognised::Command(command)) => return Ok(Parsed::Command(command)),
            Some(Recognised::Set(key, value)) => return Ok(Parsed::Set(key, value)),
            Some(Recognised::CopyFrom(copy)) => return Ok(Parsed::CopyFrom(copy)),
            Some(Recognised::CreateAs(table, query)) => (create, tokens) = (Some(table), query),
            None if lacks_location(&tokens) => {
                let clause =
                    [Token::make_keyword("LOCATION"), Token::SingleQuotedString(String::new())];
                tokens.extend(clause.map(TokenWithSpan::wrap));
            }
            None => {}
        }
    }
    warn_of_bare_date(&tokens);
    spellings::respell(&mut tokens)?;
    let hints = hints::take(&mut tokens, scope)?;
    let tokens = fluss_functions::respell(flink::rewrite(tokens)?, scope.dialect)?;
    check_depth(&tokens, config.sql_parser.recursion_limit.get())?;
    let has_options = tokens
        .iter()
        .any(|token| is_word(&token.token, "OPTIONS") || is_word(&token.token, "PULSAR_SCAN"));
    let is_copy = tokens.first().is_some_and(|first| is_word(&first.token, "COPY"));
    let dialect = dialect(config)?;
    let parsed = DFParserBuilder::new(tokens)
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(config.sql_parser.recursion_limit.get())
        .build()
        .and_then(|mut parser| parser.parse_statements());
    let mut statements = parsed
        .map_err(syntax_error)
        .map_err(|e| if has_options { without_found(e) } else { e })
        .map_err(|e| if is_copy { e.with_advice(COPY_TO) } else { e })?;
    let mut statement =
        statements.pop_front().ok_or_else(|| Error::invalid("expected a query after AS"))?;
    group_windows::rewrite(&mut statement)?;
    let target = rewrite(&mut statement, hints, scope)?;
    Ok(Parsed::Planned(Box::new(statement), create, target))
}

/// Gives the statement its hints and its dialect's meaning, and returns the hint of its target.
fn rewrite(statement: &mut Ast, hints: Vec<Hint>, scope: &Scope) -> Result<Option<Hint>> {
    fn both(syntax: &mut impl VisitMut, hints: Vec<Hint>, scope: &Scope) -> Result<Option<Hint>> {
        spellings::rewrite(syntax, scope.config)?;
        fluss_functions::rewrite(syntax, scope.dialect)?;
        hints::attach(syntax, hints)
    }
    match statement {
        Ast::Statement(statement) => both(statement, hints, scope),
        Ast::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            both(query, hints, scope)
        }
        Ast::Explain(explain) => rewrite(&mut explain.statement, hints, scope),
        _ if hints.is_empty() => Ok(None),
        _ => Err(hints::misplaced()),
    }
}

/// Without quotes a date is a subtraction, and a DATE compares with its result as days since 1970.
fn warn_of_bare_date(tokens: &[TokenWithSpan]) {
    for five in tokens.array_windows::<5>() {
        if let [
            Token::Number(year, _),
            Token::Minus,
            Token::Number(month, _),
            Token::Minus,
            Token::Number(day, _),
        ] = five.each_ref().map(|it| &it.token)
            && [year.len(), month.len(), day.len()] == [4, 2, 2]
        {
            log::warn!(
                "{year}-{month}-{day} is a subtraction. A date is written DATE '{year}-{month}-{day}'."
            );
        }
    }
}

/// Takes the words that open a statement set, if they come next.
fn opens_set(tokens: &mut Tokens) -> bool {
    tokens.any(&SET_OPENERS)
}

/// The statements of a set, from the tokens after its opening words.
fn members(tokens: &[TokenWithSpan]) -> Result<Vec<Vec<TokenWithSpan>>> {
    let Some((_, body)) = tokens.split_last().filter(|(last, _)| is_word(&last.token, "END"))
    else {
        return Err(Error::invalid("a statement set has to end with END"));
    };
    let each = body.split(|token| token.token == Token::SemiColon);
    let each = each.map(|tokens| {
        tokens.iter().skip_while(|token| is_blank(token)).cloned().collect::<Vec<_>>()
    });
    let each: Vec<_> = each.filter(|tokens| !tokens.is_empty()).collect();
    match !each.is_empty() && each.iter().all(|tokens| is_word(&tokens[0].token, "INSERT")) {
        true => Ok(each),
        false => Err(Error::invalid(
            "a statement set holds one or more INSERT statements, and nothing else",
        )),
    }
}

/// Whether this is `CREATE EXTERNAL TABLE ... STORED AS FLUSS` with no `LOCATION` clause.
fn lacks_location(tokens: &[TokenWithSpan]) -> bool {
    let mut rest = Tokens::new(tokens);
    let (mut fluss, mut depth) = (false, 0_isize);
    while let Some(token) = rest.peek(0) {
        let has_value = matches!(
            rest.peek(1),
            Some(Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
        ) || (fluss && rest.peek(1).is_some());
        if depth == 0 && has_value && is_word(token, "LOCATION") {
            return false;
        }
        fluss |= rest.sees("STORED AS FLUSS");
        depth += isize::from(*token == Token::LParen) - isize::from(*token == Token::RParen);
        rest.advance();
    }
    fluss
}

/// DataFusion would show the parser's error in its `Debug` form.
fn syntax_error(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::SQL(cause, _) => match &**cause {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => {
                // The parser shows such a token in its `Debug` form.
                let text = match text.strip_prefix("No infix parser for token") {
                    Some(rest) => format!(
                        "this operator is not supported{}",
                        rest.rfind(" at Line: ").map_or("", |at| &rest[at..])
                    ),
                    None => text.clone(),
                };
                Error::invalid(format!("syntax error: {text}"))
            }
            ParserError::RecursionLimitExceeded => error.into(),
        },
        _ => error.into(),
    }
}

/// Keeps the place of a syntax error but not the text found there, which may be a password.
fn without_found(error: Error) -> Error {
    let message = error.to_string();
    let Some((expected, found)) = message.split_once(", found: ") else { return error };
    let place = found.rfind(" at Line: ").map_or("", |at| &found[at..]);
    Error::invalid(format!(
        "syntax error: expected {}{place}",
        expected.rsplit("Expected: ").next().unwrap_or(expected)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relations::Relations;

    fn read(sql: &str) -> Result<Parsed> {
        let mut config = ConfigOptions::default();
        config.catalog.default_catalog = crate::FLUSS.to_owned();
        let clusters = vec![crate::FLUSS.to_owned()];
        let scope =
            Scope { config: &config, clusters, dialect: Default::default(), is_streaming: false };
        parse(tokenize(sql, &config)?, &scope)
    }

    #[test]
    fn external_fluss_table_needs_no_location() {
        assert!(
            read("CREATE EXTERNAL TABLE location STORED AS FLUSS OPTIONS ('table' 't'); -- done")
                .is_ok()
        );
        assert!(read("CREATE EXTERNAL TABLE t STORED AS FLUSS LOCATION 'db.t'").is_ok());
    }

    #[test]
    fn syntax_error_does_not_repeat_a_password() {
        let sql = "CREATE EXTERNAL TABLE t STORED AS FLUSS OPTIONS ('table' 'client.security.sasl.password' 'hunter2')";
        let message = read(sql).err().unwrap().to_string();
        assert!(message.contains("Line: 1") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn deep_types_are_refused_in_both_grammars() {
        for (start, piece) in [
            ("SELECT 1::", "ARRAY<"),
            ("CREATE TABLE t (a ", "ROW<a "),
            ("CREATE TABLE t AS SELECT 1::", "STRUCT<a "),
        ] {
            let message =
                read(&format!("{start}{}", piece.repeat(2_000))).err().unwrap().to_string();
            assert!(message.contains("nest"), "{piece}: {message}");
        }
    }

    #[test]
    fn damaged_statement_is_refused_or_parsed() {
        for valid in [
            "CREATE TABLE IF NOT EXISTS db.t (a INT NOT NULL COMMENT 'é', b MAP<STRING, ARRAY<DECIMAL(9, 2)>>, \
         PRIMARY KEY (a) NOT ENFORCED) PARTITIONED BY (a) WITH ('bucket.num' = '3')",
            "CREATE OR REPLACE TABLE t WITH () AS SELECT a + ? FROM (SELECT 1 AS a)",
            "CREATE TABLE t LIKE fluss.db.`u` (EXCLUDING OPTIONS)",
            "CREATE EXTERNAL TABLE t STORED AS FLUSS OPTIONS ('table' 't')",
            "CREATE DATABASE IF NOT EXISTS fluss.db COMMENT 'c' WITH ('a' = -1)",
            "ALTER TABLE t ADD IF NOT EXISTS PARTITION (d = DATE '2025-03-05'), PARTITION (d = X'0A')",
            "ALTER TABLE t ADD (a ROW<b TIMESTAMP(3) 'c'>, d CHAR(2)[])",
            "DROP DATABASE IF EXISTS db CASCADE",
            "SHOW PARTITIONS t PARTITION (a = TRUE)",
            "SET 'table.local-time-zone' = 'UTC'",
            "SET execution.runtime-mode = batch",
            "CREATE CATALOG IF NOT EXISTS c WITH ('type' = 'fluss')",
            "INSERT INTO t /*+ OPTIONS('a' = 'b') */ SELECT * FROM u /*+ OPTIONS('c' = 'd') */ x",
        ] {
            assert!(read(valid).is_ok(), "{valid}");
            for sql in fluss_testkit::fuzz::texts(valid, 150) {
                if let Ok(Parsed::Planned(statement, ..)) = read(&sql) {
                    Relations::of(&statement);
                }
            }
        }
    }
}
