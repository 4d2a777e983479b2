//! Reads types as Flink SQL spells them, and in the common spellings of other systems.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use sqlparser::tokenizer::Token;

use super::lexer::tokenize;
use super::sql_type::{MAX_TIME_PRECISION, RowField, SqlType};
use super::tokens::Tokens;
use crate::error::{Error, Result, did_you_mean};

const LENGTHS: RangeInclusive<u32> = 1..=i32::MAX as u32;
const PRECISIONS: RangeInclusive<u32> = 0..=MAX_TIME_PRECISION;

/// The type parser, with the settings on which its callers differ.
#[derive(Debug, Clone, Copy)]
pub struct TypeParser {
    /// How deep types may nest. The limit also bounds the parser's stack.
    pub max_depth: usize,
    /// The precision of a `TIME` that states none.
    pub time_precision: u32,
    /// For types that describe another system's data and are never stored. Any scalar type may
    /// have sizes, as in `INT(11)`, and the caller checks their range. A field's name may be blank,
    /// and SeaTunnel's `TIMESTAMP_TZ` means `TIMESTAMP_LTZ`.
    pub lenient: bool,
    /// Makes the error for a name, in upper case, that is no type.
    pub unknown: fn(&str) -> Error,
}

const FLUSS_TYPES: &str = "BOOLEAN TINYINT SMALLINT INT BIGINT FLOAT DOUBLE DECIMAL CHAR STRING \
                           BINARY BYTES DATE TIME TIMESTAMP TIMESTAMP_LTZ ARRAY MAP ROW";

impl TypeParser {
    /// Reads a column's type as Fluss's Flink catalog does.
    pub const FLUSS: Self = Self {
        // The limit keeps the JSON that describes a table shallow.
        max_depth: 24,
        time_precision: 0,
        lenient: false,
        unknown: |name| {
            let hint = did_you_mean(name, FLUSS_TYPES.split(' '));
            Error::unsupported(format!("Fluss has no type {name}.{hint}"))
        },
    };

    /// Takes the type that comes next in a statement.
    pub fn parse(&self, tokens: &mut Tokens) -> Result<SqlType> {
        self.nested(tokens, 0)
    }

    /// Reads a whole text of the form `id BIGINT, tags ARRAY<STRING>`.
    pub fn parse_columns(&self, text: &str) -> Result<Vec<RowField>> {
        let all = tokenize(text)?;
        let tokens = &mut Tokens::new(&all).called("text");
        let columns = self.fields(tokens, 0)?;
        if tokens.peek(0).is_none() { Ok(columns) } else { Err(tokens.expected("a comma")) }
    }

    /// A type with what may follow its name: `NOT NULL`, `[]` and `ARRAY`.
    fn nested(&self, tokens: &mut Tokens, depth: usize) -> Result<SqlType> {
        let most = self.max_depth;
        let too_deep = || Error::invalid(format!("types cannot nest more than {most} deep"));
        if depth > most {
            return Err(too_deep());
        }
        let mut parsed = self.named(tokens, depth + 1)?;
        loop {
            if tokens.words("NOT NULL") {
                parsed = parsed.with_nullable(false);
            } else {
                tokens.words("NULL");
            }
            if tokens.take(&Token::LBracket) {
                tokens.expect(&Token::RBracket)?;
            } else if !tokens.words("ARRAY") {
                return Ok(parsed);
            }
            parsed = SqlType::array(parsed);
            if depth + height(&parsed) > most {
                return Err(too_deep());
            }
        }
    }

    /// A type's name with its sizes, or with its children, which lie at `depth`.
    fn named(&self, tokens: &mut Tokens, depth: usize) -> Result<SqlType> {
        let Some(Token::Word(word)) = tokens.peek(0) else { return Err(tokens.expected("a type")) };
        tokens.advance();
        let name = word.value.to_uppercase();
        if let Some(plain) = without_size(&name) {
            if plain == SqlType::DOUBLE {
                tokens.words("PRECISION");
            }
            if self.lenient {
                unchecked_sizes(tokens)?;
            }
            return Ok(plain);
        }
        Ok(match name.as_str() {
            "DECIMAL" | "DEC" | "NUMERIC" => self.decimal(tokens)?,
            "CHAR" | "CHARACTER" if !tokens.words("VARYING") => {
                SqlType::char(self.size(tokens, &name, LENGTHS, 1)?)
            }
            // No type is a string of varying length with a bound, so the bound is dropped.
            "STRING" | "TEXT" | "VARCHAR" | "CHAR" | "CHARACTER" => {
                self.size(tokens, &name, LENGTHS, 1)?;
                SqlType::STRING
            }
            "BINARY" => SqlType::binary(self.size(tokens, &name, LENGTHS, 1)? as usize),
            "BYTES" | "VARBINARY" | "BYTEA" => {
                self.size(tokens, &name, LENGTHS, 1)?;
                SqlType::BYTES
            }
            "TIME" => {
                let precision = self.size(tokens, &name, PRECISIONS, self.time_precision)?;
                tokens.words("WITHOUT TIME ZONE");
                SqlType::time(precision)
            }
            "TIMESTAMP" | "DATETIME" => {
                let precision = self.size(tokens, &name, PRECISIONS, 6)?;
                if tokens.any(&["WITH LOCAL TIME ZONE", "WITH TIME ZONE"]) {
                    SqlType::timestamp_ltz(precision)
                } else {
                    tokens.words("WITHOUT TIME ZONE");
                    SqlType::timestamp(precision)
                }
            }
            "TIMESTAMP_TZ" if !self.lenient => return Err((self.unknown)(&name)),
            "TIMESTAMP_LTZ" | "TIMESTAMPTZ" | "TIMESTAMP_TZ" => {
                SqlType::timestamp_ltz(self.size(tokens, &name, PRECISIONS, 6)?)
            }
            "ARRAY" => SqlType::array(enclosed(tokens, |tokens| self.nested(tokens, depth))?),
            "MAP" => enclosed(tokens, |tokens| {
                let key = self.nested(tokens, depth)?;
                tokens.expect(&Token::Comma)?;
                Ok(SqlType::map(key, self.nested(tokens, depth)?))
            })?,
            "ROW" | "STRUCT" => {
                SqlType::row(enclosed(tokens, |tokens| self.fields(tokens, depth))?)
            }
            _ => return Err((self.unknown)(&name)),
        })
    }

    /// The length or precision in parentheses after the type `name`, or else `default`.
    fn size(
        &self,
        tokens: &mut Tokens,
        name: &str,
        range: RangeInclusive<u32>,
        default: u32,
    ) -> Result<u32> {
        if self.lenient {
            return Ok(unchecked_sizes(tokens)?.first().copied().unwrap_or(default));
        }
        if !tokens.take(&Token::LParen) {
            return Ok(default);
        }
        let size = tokens.number()?;
        tokens.expect(&Token::RParen)?;
        if !range.contains(&size) {
            let (least, most) = range.into_inner();
            return Err(Error::invalid(format!(
                "{name}({size}) is out of range: use {least} to {most}"
            )));
        }
        Ok(size)
    }

    fn decimal(&self, tokens: &mut Tokens) -> Result<SqlType> {
        let (mut precision, mut scale) = (10, 0);
        if self.lenient {
            let mut sizes = unchecked_sizes(tokens)?.into_iter();
            precision = sizes.next().unwrap_or(precision);
            return Ok(SqlType::decimal(precision, sizes.next().unwrap_or(scale)));
        }
        if tokens.take(&Token::LParen) {
            precision = tokens.number()?;
            if tokens.take(&Token::Comma) {
                scale = tokens.number()?;
            }
            tokens.expect(&Token::RParen)?;
        }
        SqlType::checked_decimal(precision, scale).ok_or_else(|| {
            Error::invalid(format!(
                "DECIMAL({precision}, {scale}) is out of range: use a precision of 1 to 38, and a scale no larger"
            ))
        })
    }

    /// The fields of a row, or at depth 0 the columns of a table.
    fn fields(&self, tokens: &mut Tokens, depth: usize) -> Result<Vec<RowField>> {
        let what = if depth == 0 { "column" } else { "field" };
        let mut seen = HashSet::new();
        tokens.separated(|tokens| {
            let name = tokens.identifier()?;
            if !self.lenient && name.trim().is_empty() {
                return Err(Error::invalid(format!("a {what}'s name cannot be blank")));
            }
            if !seen.insert(name.clone()) {
                return Err(Error::invalid(format!("the {what} '{name}' is declared twice")));
            }
            let mut field = RowField::new(name, self.nested(tokens, depth)?);
            if tokens.words("COMMENT")
                || matches!(tokens.peek(0), Some(Token::SingleQuotedString(_)))
            {
                field.description = Some(tokens.string()?);
            }
            Ok(field)
        })
    }
}

/// The type of this name, if it has neither a size nor children.
fn without_size(name: &str) -> Option<SqlType> {
    Some(match name {
        "BOOLEAN" | "BOOL" => SqlType::BOOLEAN,
        "TINYINT" => SqlType::TINYINT,
        "SMALLINT" | "INT2" => SqlType::SMALLINT,
        "INT" | "INTEGER" | "INT4" => SqlType::INT,
        "BIGINT" | "INT8" => SqlType::BIGINT,
        "FLOAT" | "REAL" | "FLOAT4" => SqlType::FLOAT,
        "DOUBLE" | "FLOAT8" => SqlType::DOUBLE,
        "DATE" => SqlType::DATE,
        _ => return None,
    })
}

/// The numbers in the parentheses that come next, if any do. Each is capped at `u32::MAX`.
fn unchecked_sizes(tokens: &mut Tokens) -> Result<Vec<u32>> {
    if tokens.peek(0) != Some(&Token::LParen) {
        return Ok(Vec::new());
    }
    tokens.list(|tokens| {
        // In a list of columns, digits make a word.
        if let Some(Token::Word(word)) = tokens.peek(0)
            && let Ok(size) = word.value.parse::<u64>()
        {
            tokens.advance();
            return Ok(u32::try_from(size).unwrap_or(u32::MAX));
        }
        tokens.number()
    })
}

/// How many levels of types lie inside this type.
fn height(data_type: &SqlType) -> usize {
    data_type.children().into_iter().map(|child| 1 + height(child)).max().unwrap_or(0)
}

/// Something between `<` and `>`, or in parentheses.
fn enclosed<T>(tokens: &mut Tokens, inner: impl FnOnce(&mut Tokens) -> Result<T>) -> Result<T> {
    let close = if tokens.take(&Token::LParen) {
        Token::RParen
    } else {
        tokens.expect(&Token::Lt)?;
        Token::Gt
    };
    let inner = inner(tokens)?;
    tokens.expect(&close)?;
    Ok(inner)
}
