//! `CREATE TABLE`, and the changes of `ALTER TABLE`.

use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use fluss_client::format::Column;
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_duration;
use fluss_core::types::{SqlType, Tokens, TypeParser, is_word, quote_name, quote_text, render};
use fluss_live::tables::{Computed, Strategy};

use super::names::{Scope, comment, options, stored, table};
use crate::FLINK_CATALOG;
use crate::command::{
    Change, Command, CreateTable, Ddl, IfExists, Name, PartitionSpec, Recognised, is_connector,
};
use crate::depth::check_depth;
use crate::table_spec::{Feature, TableSpec};

/// How deeply the expression of a computed column or a watermark may nest.
const MAX_DEPTH: usize = 50;

/// A table's name, its elements and its clauses. `None` leaves the statement to DataFusion.
fn table_head(
    tokens: &mut Tokens,
    scope: &Scope,
    otherwise: IfExists,
) -> Result<Option<Box<CreateTable>>> {
    let if_exists = if tokens.words("IF NOT EXISTS") { IfExists::Keep } else { otherwise };
    let Name { catalog, exact: name, .. } = table(tokens, scope)?;
    if !scope.is_cluster(&catalog) && catalog != FLINK_CATALOG {
        return Ok(None);
    }
    stored(&name)?;
    let mut create =
        Box::new(CreateTable { catalog, name, spec: TableSpec::default(), if_exists, like: None });
    let spec = &mut create.spec;
    if tokens.peek(0) == Some(&Token::LParen) {
        tokens.list(|tokens| element(tokens, spec))?;
    }
    let mut buckets = Vec::new();
    loop {
        if spec.comment.is_none() && tokens.sees("COMMENT") {
            spec.comment = comment(tokens)?;
        } else if spec.partition_keys.is_empty() && tokens.words("PARTITIONED BY") {
            spec.partition_keys = tokens.list(|tokens| tokens.identifier())?;
        } else if spec.options.is_empty() && tokens.words("WITH") {
            spec.options = options(tokens)?;
        } else if buckets.is_empty() && tokens.words("DISTRIBUTED") {
            buckets = distribution(tokens)?;
        } else {
            break;
        }
    }
    for (key, value) in buckets {
        if spec.options.insert(key.clone(), value).is_some() {
            return Err(Error::invalid(format!("give DISTRIBUTED or '{key}', not both")));
        }
    }
    Ok(Some(create))
}

pub(super) fn create_materialized(tokens: &mut Tokens, scope: &Scope) -> Result<Recognised> {
    let create = table_head(tokens, scope, IfExists::Fail)?;
    let create =
        create.ok_or_else(|| Error::invalid("a materialized table belongs in a Fluss catalog"))?;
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

/// The text of the expression that comes next, up to the end of its element or its `COMMENT`.
fn expression(tokens: &mut Tokens) -> Result<String> {
    let (rest, mut depth) = (tokens.rest(), 0_usize);
    while let Some(token) = tokens.peek(0) {
        let is_comment = is_word(token, "COMMENT")
            && matches!(tokens.peek(1), Some(Token::SingleQuotedString(_)));
        match token {
            Token::Comma | Token::RParen if depth == 0 => break,
            _ if depth == 0 && is_comment => break,
            Token::LParen | Token::LBracket | Token::LBrace => depth += 1,
            Token::RParen | Token::RBracket | Token::RBrace => depth = depth.saturating_sub(1),
            _ => {}
        }
        tokens.advance();
    }
    // A comment at its end would swallow what SHOW CREATE TABLE puts after it.
    let taken = &rest[..rest.len() - tokens.rest().len()];
    let last = taken.iter().rposition(|it| !matches!(it.token, Token::Whitespace(_)));
    let taken = &taken[..=last.ok_or_else(|| tokens.expected("an expression"))?];
    check_depth(taken, MAX_DEPTH)?;
    Ok(text_of(taken))
}

pub(super) fn create_table(
    tokens: &mut Tokens,
    scope: &Scope,
    otherwise: IfExists,
) -> Result<Option<Recognised>> {
    let Some(mut create) = table_head(tokens, scope, otherwise)? else { return Ok(None) };
    if tokens.words("AS") {
        return Ok(Some(Recognised::CreateAs(create, tokens.rest().to_vec())));
    }
    if tokens.words("LIKE") {
        let model = table(tokens, scope)?;
        create.like = Some((model, excluded(tokens)?));
    }
    tokens.end()?;
    // Flink keeps another system's table in memory, for as long as its session lasts.
    let is_foreign = create.spec.options.get("connector").is_some_and(|it| is_connector(it));
    Ok(Some(Recognised::Command(match is_foreign {
        true => Command::CreateTemporary(create),
        false => Command::Ddl(Ddl::CreateTable(create)),
    })))
}

/// The features that the clauses after `LIKE model` leave out. One that names a feature outweighs `ALL`.
fn excluded(tokens: &mut Tokens) -> Result<Vec<Feature>> {
    const FEATURES: [(&str, Feature); 5] = [
        ("CONSTRAINTS", Feature::Constraints),
        ("GENERATED", Feature::Generated),
        ("OPTIONS", Feature::Options),
        ("PARTITIONS", Feature::Partitions),
        ("WATERMARKS", Feature::Watermarks),
    ];
    let (mut excludes_all, mut named) = (false, Vec::new());
    let mut is_open = tokens.take(&Token::LParen);
    while is_open {
        let excludes = tokens.words("EXCLUDING");
        if !excludes && !tokens.any(&["INCLUDING", "OVERWRITING"]) {
            return Err(tokens.expected("INCLUDING, EXCLUDING or OVERWRITING"));
        }
        match FEATURES.iter().find(|(word, _)| tokens.words(word)) {
            Some((_, feature)) => named.push((*feature, excludes)),
            None if tokens.words("ALL") => excludes_all = excludes,
            // They count as generated columns.
            None if tokens.words("METADATA") => {}
            None => {
                return Err(tokens
                    .expected("ALL, CONSTRAINTS, GENERATED, OPTIONS, PARTITIONS or WATERMARKS"));
            }
        }
        is_open = !tokens.take(&Token::RParen);
    }
    let is_excluded = |feature: &Feature| {
        named.iter().rfind(|it| it.0 == *feature).map_or(excludes_all, |it| it.1)
    };
    Ok(FEATURES.map(|(_, feature)| feature).into_iter().filter(is_excluded).collect())
}

/// The options that `DISTRIBUTED [BY [HASH] (columns)] [INTO n BUCKETS]` stands for.
fn distribution(tokens: &mut Tokens) -> Result<Vec<(String, String)>> {
    let mut options = Vec::new();
    if tokens.any(&["BY HASH", "BY"]) {
        options
            .push(("bucket.key".to_owned(), tokens.list(|tokens| tokens.identifier())?.join(",")));
    }
    if tokens.words("INTO") {
        options.push(("bucket.num".to_owned(), tokens.number()?.to_string()));
        tokens.words("BUCKETS");
    }
    if options.is_empty() { Err(tokens.expected("BY or INTO")) } else { Ok(options) }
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
        let failed = |error: Error| error.context(format_args!("column '{name}'"));
        let data_type = TypeParser::FLUSS.parse(tokens).map_err(failed)?;
        if tokens.words("METADATA") {
            let computed = metadata(tokens, &name, &data_type).map_err(failed)?;
            spec.declared
                .computed
                .insert(spec.columns.len() + spec.declared.computed.len(), computed);
            spec.has_metadata = true;
            return Ok(());
        }
        let (column, is_key) = column(tokens, &name, data_type).map_err(failed)?;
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

/// What follows `METADATA`, as a column that is computed from one that a connector adds.
fn metadata(tokens: &mut Tokens, name: &str, data_type: &SqlType) -> Result<Computed> {
    let key = if tokens.words("FROM") { tokens.string()? } else { name.to_owned() };
    tokens.words("VIRTUAL");
    let added = quote_name(&format!("__{key}"));
    let expr = format!("CAST({added} AS {})", render(&data_type.clone().with_nullable(true)));
    Ok(Computed { name: name.to_owned(), expr, comment: comment(tokens)?, ..Computed::default() })
}

/// What follows a column's type, and whether the column is the primary key.
fn column(tokens: &mut Tokens, name: &str, data_type: SqlType) -> Result<(Column, bool)> {
    let mut column = Column { name: name.to_owned(), data_type, comment: None, aggregate: None };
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
        Some("UNSIGNED") => Err(Error::unsupported(
            "Fluss does not support UNSIGNED on a column: use the next wider type, or DECIMAL(20, 0) for a BIGINT",
        )),
        Some(word) => Err(Error::unsupported(format!(
            "Fluss does not support {word} on a column: leave it out"
        ))),
        None => Ok((column, is_key)),
    }
}

pub(super) fn change(tokens: &mut Tokens) -> Result<Change> {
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

pub(super) fn partition(tokens: &mut Tokens) -> Result<PartitionSpec> {
    tokens.list(|tokens| {
        let key = tokens.identifier()?;
        tokens.expect(&Token::Eq)?;
        Ok((key, tokens.literal()?))
    })
}
