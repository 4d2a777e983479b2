//! The grammar of Flink's DDL. Whatever it does not recognise is left to DataFusion's parser.

use std::collections::BTreeMap;

use arrow::array::timezone::Tz;
use datafusion::common::TableReference;
use datafusion::common::config::ConfigOptions;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_client::format::{Column, TableName};
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{either, parse_duration};
use fluss_core::types::{Tokens, TypeParser, is_word, quote_name, quote_text};
use fluss_functions::Dialect;
use fluss_live::Settings;
use fluss_live::tables::{Computed, Strategy};

use crate::command::{Change, Command, CreateTable, Ddl, IfExists, Name, PartitionSpec, Show};
use crate::table_spec::TableSpec;
use crate::{FLUSS, flink};

/// The words that can open a statement of this grammar.
pub(crate) const OPENERS: [&str; 6] = ["CREATE", "DROP", "ALTER", "SHOW", "USE", "SET"];

/// Flink statements that are refused here, each with advice on what to do instead.
const REFUSED: [(&[&str], &str); 2] = [
    (
        &["CREATE CATALOG", "DROP CATALOG", "ALTER CATALOG"],
        "the cluster that this session connects to is already the catalog `fluss`",
    ),
    (
        &["ALTER MATERIALIZED"],
        "`fluss-sql refresh` keeps it current for as long as it runs. To change its query, drop it and create it again",
    ),
];

const TYPE_NAMES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL CHAR STRING \
                          BINARY BYTES DATE TIME TIMESTAMP TIMESTAMP_LTZ ARRAY MAP ROW";

/// Reads a column's type as Fluss's Flink catalog does.
const TYPES: TypeParser = TypeParser {
    // The limit keeps the JSON that describes the table shallow.
    max_depth: 24,
    time_precision: 0,
    lenient: false,
    unknown: |name| {
        let hint = did_you_mean(name, TYPE_NAMES.split(' '));
        Error::unsupported(format!("Fluss has no type {name}.{hint}"))
    },
};

pub(crate) enum Recognised {
    Command(Command),
    /// `CREATE TABLE ... AS`, with the tokens of its query.
    CreateAs(Box<CreateTable>, Vec<TokenWithSpan>),
    /// One of DataFusion's settings, and its value.
    Set(String, String),
}

pub(crate) fn recognise(
    statement: &[TokenWithSpan],
    config: &ConfigOptions,
) -> Result<Option<Recognised>> {
    let tokens = &mut Tokens::new(statement);
    for (phrases, advice) in REFUSED {
        if let Some(phrase) = phrases.iter().find(|phrase| tokens.sees(phrase)) {
            return Err(Error::unsupported(format!("{phrase} is not supported: {advice}")));
        }
    }
    let command = if tokens.words("CREATE TABLE") {
        return create_table(tokens, config, IfExists::Fail);
    } else if tokens.words("CREATE OR REPLACE TABLE") {
        return create_table(tokens, config, IfExists::Replace);
    } else if tokens.any(&["CREATE TEMPORARY TABLE", "CREATE TEMP TABLE"]) {
        match create_table(tokens, config, IfExists::Fail)? {
            Some(Recognised::Command(Command::Ddl(Ddl::CreateTable(create)))) => {
                Some(Command::CreateTemporary(create))
            }
            _ => {
                return Err(Error::unsupported(
                    "a temporary table has a connector, in the catalog `fluss`. To name a query, use CREATE VIEW.",
                ));
            }
        }
    } else if tokens.words("DROP TEMPORARY TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        table(tokens, config)?.map(|name| Command::DropTemporary { name, if_exists })
    } else if tokens.words("CREATE MATERIALIZED TABLE") {
        return create_materialized(tokens, config).map(Some);
    } else if tokens.words("SET") {
        return set(tokens);
    } else if tokens.words("SHOW") {
        show(tokens, config)?.map(Command::Show)
    } else if tokens.words("USE") {
        Some(use_name(tokens, config)?)
    } else {
        ddl(tokens, config)?.map(Command::Ddl)
    };
    command.map(|command| tokens.end().map(|()| Recognised::Command(command))).transpose()
}

fn ddl(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Option<Ddl>> {
    Ok(Some(if tokens.any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
        let if_not_exists = tokens.words("IF NOT EXISTS");
        let Some(name) = fluss_database(tokens, config)? else { return Ok(None) };
        let comment = comment(tokens)?;
        let properties = if tokens.words("WITH") { options(tokens)? } else { BTreeMap::new() };
        Ddl::CreateDatabase { name, comment, properties, if_not_exists }
    } else if tokens.any(&["DROP DATABASE", "DROP SCHEMA"]) {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = fluss_database(tokens, config)? else { return Ok(None) };
        let cascade = !tokens.words("RESTRICT") && tokens.words("CASCADE");
        Ddl::DropDatabase { name, if_exists, cascade }
    } else if tokens.words("DROP TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = table(tokens, config)? else { return Ok(None) };
        stored(&name.exact)?;
        Ddl::DropTable { name, if_exists }
    } else if tokens.words("DROP MATERIALIZED TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = table(tokens, config)? else { return Ok(None) };
        Ddl::DropMaterialized { name, if_exists }
    } else if tokens.words("ALTER TABLE") {
        let if_exists = tokens.words("IF EXISTS");
        let Some(name) = table(tokens, config)? else { return Ok(None) };
        stored(&name.exact)?;
        Ddl::AlterTable { name: name.exact, if_exists, change: change(tokens)? }
    } else {
        return Ok(None);
    }))
}

/// Refuses a `$` relation, which is only a way to look at a table.
fn stored(name: &TableName) -> Result<()> {
    match name.table.split_once('$') {
        None => Ok(()),
        Some((table, _)) => Err(Error::invalid(format!(
            "{name} names a read-only relation of the table {}.{table}: it cannot be created, altered or dropped",
            name.database
        ))),
    }
}

fn catalog(name: String) -> String {
    if name.eq_ignore_ascii_case(FLUSS) { FLUSS.to_owned() } else { name }
}

/// Reads `[catalog.]database`, and gives both names.
fn database(tokens: &mut Tokens, config: &ConfigOptions) -> Result<(String, String)> {
    let first = tokens.identifier()?;
    if tokens.take(&Token::Period) {
        Ok((catalog(first), tokens.identifier()?))
    } else {
        Ok((config.catalog.default_catalog.clone(), first))
    }
}

/// A database's name, unless it lies in another catalog.
fn fluss_database(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Option<String>> {
    let (catalog, database) = database(tokens, config)?;
    Ok((catalog == FLUSS).then_some(database))
}

/// A table's name, unless it lies in another catalog.
fn table(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Option<Name>> {
    let (mut exact, mut folded) = (Vec::new(), Vec::new());
    while exact.is_empty() || tokens.take(&Token::Period) {
        let bare = matches!(tokens.peek(0), Some(Token::Word(word)) if word.quote_style.is_none());
        let part = tokens.identifier()?;
        let fold = bare && config.sql_parser.enable_ident_normalization;
        folded.push(if fold { part.to_ascii_lowercase() } else { part.clone() });
        exact.push(part);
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
    let table = exact.pop().unwrap_or_default();
    let database = exact.pop().unwrap_or_else(|| config.catalog.default_schema.clone());
    let ours = folded.catalog().unwrap_or(&config.catalog.default_catalog) == FLUSS;
    Ok(ours.then_some(Name { exact: TableName::new(database, table), folded }))
}

fn fluss_table(tokens: &mut Tokens, config: &ConfigOptions, clause: &str) -> Result<TableName> {
    let name = table(tokens, config)?.map(|name| name.exact);
    name.ok_or_else(|| Error::invalid(format!("{clause} needs a table of the catalog `fluss`")))
}

fn comment(tokens: &mut Tokens) -> Result<Option<String>> {
    tokens.words("COMMENT").then(|| tokens.string()).transpose()
}

fn options(tokens: &mut Tokens) -> Result<BTreeMap<String, String>> {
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

/// A table's name, its elements and its clauses, unless it lies in another catalog.
fn table_head(
    tokens: &mut Tokens,
    config: &ConfigOptions,
    otherwise: IfExists,
) -> Result<Option<Box<CreateTable>>> {
    let if_exists = if tokens.words("IF NOT EXISTS") { IfExists::Keep } else { otherwise };
    let Some(Name { exact: name, .. }) = table(tokens, config)? else { return Ok(None) };
    stored(&name)?;
    let mut create =
        Box::new(CreateTable { name, spec: TableSpec::default(), if_exists, like: None });
    let spec = &mut create.spec;
    if tokens.peek(0) == Some(&Token::LParen) {
        tokens.list(|tokens| element(tokens, spec))?;
    }
    loop {
        if spec.comment.is_none() && tokens.sees("COMMENT") {
            spec.comment = comment(tokens)?;
        } else if spec.partition_keys.is_empty() && tokens.words("PARTITIONED BY") {
            spec.partition_keys = tokens.list(|tokens| tokens.identifier())?;
        } else if spec.options.is_empty() && tokens.words("WITH") {
            spec.options = options(tokens)?;
        } else if tokens.sees("DISTRIBUTED") {
            return Err(Error::unsupported(
                "DISTRIBUTED is not supported: set the options 'bucket.key' and 'bucket.num'",
            ));
        } else {
            break;
        }
    }
    Ok(Some(create))
}

fn create_materialized(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Recognised> {
    let create = table_head(tokens, config, IfExists::Fail)?;
    let create = create
        .ok_or_else(|| Error::invalid("a materialized table belongs in the catalog `fluss`"))?;
    let mut freshness = None;
    if tokens.words("FRESHNESS") {
        tokens.expect(&Token::Eq)?;
        let unit = tokens.words("INTERVAL");
        let length = tokens.string()? + &if unit { tokens.identifier()? } else { String::new() };
        freshness = Some(parse_duration(&length).map_err(|e| e.context("FRESHNESS"))?);
    }
    if tokens.words("REFRESH_MODE") && !(tokens.take(&Token::Eq) && tokens.words("CONTINUOUS")) {
        return Err(Error::unsupported(
            "REFRESH_MODE can only be CONTINUOUS. To refresh now and then, run `fluss-sql refresh --once`.",
        ));
    }
    if !tokens.words("AS") {
        return Err(tokens.expected("AS and a query"));
    }
    Ok(Recognised::Command(Command::Ddl(Ddl::CreateMaterialized(
        create,
        text_of(tokens.rest()),
        freshness,
    ))))
}

/// Text that gives these tokens again.
fn text_of(tokens: &[TokenWithSpan]) -> String {
    let text = |token: &TokenWithSpan| match &token.token {
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => quote_text(text),
        Token::Word(word) if word.quote_style.is_some() => quote_name(&word.value),
        other => other.to_string(),
    };
    tokens.iter().map(text).collect::<String>().trim().to_owned()
}

/// The text of the expression that comes next.
fn expression(tokens: &mut Tokens) -> Result<String> {
    let rest = tokens.rest();
    let length = flink::expression(rest)?.1;
    while tokens.rest().len() > rest.len() - length {
        tokens.advance();
    }
    Ok(text_of(&rest[..length]))
}

fn create_table(
    tokens: &mut Tokens,
    config: &ConfigOptions,
    otherwise: IfExists,
) -> Result<Option<Recognised>> {
    let Some(mut create) = table_head(tokens, config, otherwise)? else { return Ok(None) };
    if tokens.words("AS") {
        return Ok(Some(Recognised::CreateAs(create, tokens.rest().to_vec())));
    }
    if tokens.words("LIKE") {
        let model = fluss_table(tokens, config, "LIKE")?;
        let mut with_options = true;
        if tokens.take(&Token::LParen) {
            with_options = !tokens.words("EXCLUDING OPTIONS");
            if with_options
                && !tokens.any(&["INCLUDING ALL", "INCLUDING OPTIONS", "OVERWRITING OPTIONS"])
            {
                return Err(tokens.expected("EXCLUDING OPTIONS or INCLUDING ALL"));
            }
            tokens.expect(&Token::RParen)?;
        }
        create.like = Some((model, with_options));
    }
    tokens.end()?;
    Ok(Some(Recognised::Command(Command::Ddl(Ddl::CreateTable(create)))))
}

/// Adds the column or the constraint that comes next to `spec`.
fn element(tokens: &mut Tokens, spec: &mut TableSpec) -> Result<()> {
    if tokens.words("WATERMARK FOR") {
        let column = tokens.identifier()?;
        if !tokens.words("AS") {
            return Err(tokens.expected("AS"));
        }
        let strategy = Strategy { column, expr: expression(tokens)?, ..Strategy::default() };
        return spec
            .declared
            .watermark
            .replace(strategy)
            .map_or(Ok(()), |_| Err(Error::invalid("a table has one WATERMARK")));
    }
    if tokens.peek(1).is_some_and(|second| is_word(second, "AS")) {
        let name = tokens.identifier()?;
        tokens.advance();
        let computed = Computed {
            name,
            expr: expression(tokens)?,
            comment: comment(tokens)?,
            ..Computed::default()
        };
        spec.declared.computed.insert(spec.columns.len() + spec.declared.computed.len(), computed);
        return Ok(());
    }
    if tokens.words("CONSTRAINT") {
        tokens.identifier()?;
    }
    if tokens.any(&["UNIQUE", "FOREIGN KEY", "CHECK"]) {
        return Err(Error::unsupported("Fluss has no constraints but PRIMARY KEY and NOT NULL"));
    }
    let key = if tokens.words("PRIMARY KEY") {
        let key = tokens.list(|tokens| tokens.identifier())?;
        tokens.words("NOT ENFORCED");
        key
    } else {
        let name = tokens.identifier()?;
        let (column, is_key) =
            column(tokens, &name).map_err(|e| e.context(format_args!("column '{name}'")))?;
        spec.columns.push(column);
        if !is_key {
            return Ok(());
        }
        vec![name]
    };
    if !spec.primary_key.is_empty() {
        return Err(Error::invalid(
            "a table has one primary key: list its columns in one PRIMARY KEY (a, b)",
        ));
    }
    spec.primary_key = key;
    Ok(())
}

/// A column, and whether it is the primary key.
fn column(tokens: &mut Tokens, name: &str) -> Result<(Column, bool)> {
    let mut column = Column {
        name: name.to_owned(),
        data_type: TYPES.parse(tokens)?,
        comment: None,
        aggregate: None,
    };
    let mut is_key = false;
    loop {
        if tokens.words("NOT NULL") {
            column.data_type = column.data_type.as_non_nullable();
        } else if tokens.words("PRIMARY KEY") {
            tokens.words("NOT ENFORCED");
            is_key = true;
        } else if tokens.words("CONSTRAINT") {
            tokens.identifier()?;
        } else if tokens.sees("COMMENT") {
            column.comment = comment(tokens)?;
        } else {
            break;
        }
    }
    let refused =
        ["METADATA", "DEFAULT", "UNIQUE", "UNSIGNED", "CHECK", "REFERENCES", "FIRST", "AFTER"];
    match refused.into_iter().find(|word| tokens.sees(word)) {
        Some(word) => Err(Error::unsupported(format!(
            "Fluss does not support {word} on a column: leave it out"
        ))),
        None => Ok((column, is_key)),
    }
}

fn change(tokens: &mut Tokens) -> Result<Change> {
    if tokens.words("SET") {
        Ok(Change::Properties(
            options(tokens)?.into_iter().map(|(key, value)| (key, Some(value))).collect(),
        ))
    } else if tokens.words("RESET") {
        Ok(Change::Properties(tokens.list(|tokens| Ok((tokens.string()?, None)))?))
    } else if tokens.sees("ADD PARTITION") || tokens.sees("ADD IF NOT EXISTS PARTITION") {
        tokens.advance();
        let if_not_exists = tokens.words("IF NOT EXISTS");
        Ok(Change::AddPartitions { partitions: partitions(tokens)?, if_not_exists })
    } else if tokens.sees("DROP PARTITION") || tokens.sees("DROP IF EXISTS PARTITION") {
        tokens.advance();
        let if_exists = tokens.words("IF EXISTS");
        Ok(Change::DropPartitions { partitions: partitions(tokens)?, if_exists })
    } else if tokens.any(&["ADD COLUMN", "ADD COLUMNS", "ADD"]) {
        let mut added = TableSpec::default();
        if tokens.peek(0) == Some(&Token::LParen) {
            tokens.list(|tokens| element(tokens, &mut added))?;
        } else {
            element(tokens, &mut added)?;
        }
        if !added.primary_key.is_empty() {
            return Err(Error::unsupported(
                "Fluss cannot change a table's primary key: create another table",
            ));
        }
        if added.declared != Default::default() {
            return Err(Error::unsupported(
                "a computed column or a WATERMARK is given when its table is created. To add one, use a view, or CREATE TABLE … LIKE.",
            ));
        }
        Ok(Change::AddColumns(added.columns))
    } else {
        Err(Error::unsupported(
            "ALTER TABLE can only ADD a column, SET or RESET options, and ADD or DROP a PARTITION",
        ))
    }
}

fn partitions(tokens: &mut Tokens) -> Result<Vec<PartitionSpec>> {
    let mut partitions = Vec::new();
    while tokens.words("PARTITION") {
        partitions.push(partition(tokens)?);
        tokens.take(&Token::Comma);
    }
    Ok(partitions)
}

fn partition(tokens: &mut Tokens) -> Result<PartitionSpec> {
    tokens.list(|tokens| {
        let key = tokens.identifier()?;
        tokens.expect(&Token::Eq)?;
        Ok((key, tokens.literal()?))
    })
}

fn show(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Option<Show>> {
    Ok(if tokens.words("CATALOGS") {
        Some(Show::Catalogs)
    } else if tokens.words("CURRENT CATALOG") {
        Some(Show::CurrentCatalog)
    } else if tokens.words("CURRENT DATABASE") {
        Some(Show::CurrentDatabase)
    } else if tokens.any(&["DATABASES", "SCHEMAS"]) {
        Some(Show::Databases)
    } else if tokens.any(&["TABLES FROM", "TABLES IN"]) {
        fluss_database(tokens, config)?.map(|database| Show::Tables { database })
    } else if tokens.words("PARTITIONS") {
        let table = fluss_table(tokens, config, "SHOW PARTITIONS")?;
        let filter = if tokens.words("PARTITION") { partition(tokens)? } else { Vec::new() };
        Some(Show::Partitions { table, filter })
    } else if tokens.any(&["MATERIALIZED TABLES FROM", "MATERIALIZED TABLES IN"]) {
        fluss_database(tokens, config)?.map(|database| Show::Materialized { database })
    } else if tokens.words("MATERIALIZED TABLES") {
        Some(Show::Materialized { database: config.catalog.default_schema.clone() })
    } else if tokens.any(&["CREATE TABLE", "CREATE VIEW", "CREATE MATERIALIZED TABLE"]) {
        table(tokens, config)?.map(Show::Create)
    } else {
        None
    })
}

fn use_name(tokens: &mut Tokens, config: &ConfigOptions) -> Result<Command> {
    if matches!(tokens.peek(1), Some(Token::Word(_))) {
        if tokens.words("CATALOG") {
            return Ok(Command::Use { catalog: catalog(tokens.identifier()?), database: None });
        }
        tokens.any(&["DATABASE", "SCHEMA"]);
    }
    let (catalog, database) = database(tokens, config)?;
    Ok(Command::Use { catalog, database: Some(database) })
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

/// Flink's `SET 'key' = 'value'`.
fn set(tokens: &mut Tokens) -> Result<Option<Recognised>> {
    let Ok(key) = tokens.string() else { return Ok(None) };
    tokens.expect(&Token::Eq)?;
    let value = tokens.literal()?;
    tokens.end()?;
    Ok(Some(match key.as_str() {
        "table.local-time-zone" => {
            Recognised::Set("datafusion.execution.time_zone".to_owned(), time_zone(&value)?)
        }
        "table.sql-dialect" => {
            Recognised::Command(Command::Dialect(match either(&value, "datafusion", "flink")? {
                true => Dialect::Flink,
                false => Dialect::DataFusion,
            }))
        }
        _ if Settings::default()
            .set(&key, &value)
            .map_err(|e| e.context(format_args!("'{key}'")))? =>
        {
            Recognised::Command(Command::Set(key, value))
        }
        _ if key.starts_with("datafusion.") => Recognised::Set(key, value),
        _ => {
            return Err(Error::invalid(format!(
                "'{key}' is not a setting of the session: SHOW ALL lists those. \
                 Client options are given when connecting, and table options with ALTER TABLE.{}",
                did_you_mean(&key, Settings::NAMES)
            )));
        }
    }))
}
