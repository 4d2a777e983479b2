//! Statements that differ only in their keys, and what a session knows of each such shape.

use std::num::NonZero;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::config::ConfigOptions;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};
use fluss_core::error::Result;
use fluss_core::types::is_word;
use fluss_functions::Dialect;
use lru::LruCache;
use parking_lot::Mutex;

use super::point::Point;
use super::template::Template;
use crate::engine::Engine;
use crate::output::Output;
use crate::parse::{Parsed, tokenize};
use crate::planning::Action;
use crate::relations::Relations;
use crate::{hints, parameters};

const KEPT_SHAPES: NonZero<usize> = NonZero::new(64).unwrap();
/// A longer statement is not worth looking at twice.
const LONGEST: usize = 4096;

/// A `SELECT` with a parameter in place of each literal that follows `=` after `WHERE`.
pub(crate) struct Shape {
    tokens: Vec<Token>,
    literals: Vec<ScalarValue>,
}

pub(crate) struct Shapes(Mutex<LruCache<Vec<Token>, Arc<Point>>>);

impl Default for Shapes {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(KEPT_SHAPES)))
    }
}

impl Shapes {
    /// The rows of a statement from the plan that is kept for its shape, if there is one and it holds.
    pub(crate) async fn run(&self, engine: &Engine, shape: &Shape) -> Result<Option<Output>> {
        let Some(point) = self.0.lock().get(&shape.tokens).cloned() else { return Ok(None) };
        let Some(template) = point.template(engine, shape.template(engine)).await else {
            return Ok(None);
        };
        let Some(values) = shape.values(&template.parameters) else { return Ok(None) };
        let output = template.run_by_name(engine, &values).await?;
        if output.is_none() {
            point.forget();
        }
        Ok(output)
    }

    /// Takes note of a statement that was planned afresh.
    pub(crate) fn note(&self, shape: Shape, output: &Output) {
        let point = self.0.lock().get(&shape.tokens).cloned().unwrap_or_default();
        if point.note(output) {
            self.0.lock().put(shape.tokens, point);
        }
    }
}

/// The integer or the string that `tokens` begin with, and the tokens after it.
fn literal(tokens: &[Token]) -> Option<(ScalarValue, &[Token])> {
    let integer = |digits: &str| digits.parse::<i64>().ok();
    Some(match tokens {
        [Token::SingleQuotedString(text), rest @ ..] => (text.as_str().into(), rest),
        [Token::Number(digits, false), rest @ ..] => (integer(digits)?.into(), rest),
        [Token::Minus, Token::Number(digits, false), rest @ ..] => {
            ((-integer(digits)?).into(), rest)
        }
        _ => return None,
    })
}

impl Shape {
    pub(crate) fn of(sql: &str, config: &ConfigOptions, dialect: Option<Dialect>) -> Option<Self> {
        let all = (sql.len() <= LONGEST).then(|| tokenize(sql, config).ok())??;
        if all.iter().any(|token| hints::text_of(&token.token).is_some()) {
            return None;
        }
        let all = all.into_iter().map(|token| token.token);
        let all: Vec<_> = all.filter(|token| !matches!(token, Token::Whitespace(_))).collect();
        if !is_word(all.first()?, "SELECT")
            || all.iter().any(|t| matches!(t, Token::Placeholder(_)))
        {
            return None;
        }
        // Before that, a literal can be part of a column's name.
        let (head, mut rest) = all.split_at(all.iter().position(|token| is_word(token, "WHERE"))?);
        let mut shape = Self { tokens: head.to_vec(), literals: Vec::new() };
        while let Some(token) = rest.split_off_first() {
            shape.tokens.push(token.clone());
            if let Some((value, after)) = literal(rest).filter(|_| *token == Token::Eq) {
                shape.literals.push(value);
                shape.tokens.push(Token::Placeholder(format!("${}", shape.literals.len())));
                rest = after;
            }
        }
        // The same text has another plan in another dialect, so this mark keeps the two apart.
        shape.tokens.extend(
            (dialect == Some(Dialect::Flink)).then_some(Token::Whitespace(Whitespace::Space)),
        );
        Some(shape)
    }

    /// The literals as values of `types`, if each is exactly such a value.
    fn values(&self, types: &[DataType]) -> Option<Vec<ScalarValue>> {
        let value = |(literal, to): (&ScalarValue, &DataType)| match (literal, to) {
            (ScalarValue::Utf8(_), DataType::Utf8) => Some(literal.clone()),
            (ScalarValue::Int64(_), to) if to.is_integer() => literal.cast_to(to).ok(),
            (ScalarValue::Utf8(Some(text)), DataType::Date32) => {
                literal.cast_to(to).ok().filter(|date| date.to_string() == *text)
            }
            _ => None,
        };
        self.literals.iter().zip(types).map(value).collect()
    }

    async fn template(&self, engine: &Engine) -> Option<Template> {
        let state = engine.context.state();
        let tokens = || Ok(self.tokens.iter().cloned().map(TokenWithSpan::wrap).collect());
        let Action::Plan(plan) = engine.plan(&state, &tokens).await.ok()? else { return None };
        let parameters = parameters::describe(&plan).ok()?;
        let types: Vec<_> = parameters.fields().iter().map(|f| f.data_type().clone()).collect();
        let template = Template::new(state, &engine.rules, &plan, types).await?;
        // A view's plan is pasted in, and only its table would be checked for changes.
        let config = template.state.config_options();
        let Parsed::Planned(statement, ..) = engine.parse(&template.state, tokens().ok()?).ok()?
        else {
            return None;
        };
        let [name] = <[_; 1]>::try_from(Relations::of(&statement).tables).ok()?;
        let normalizes = config.sql_parser.enable_ident_normalization;
        let name = object_name_to_table_reference(name.into(), normalizes).ok()?;
        (name == template.name && template.parameters.len() == self.literals.len())
            .then_some(template)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_have_one_shape_if_they_differ_only_in_keys_and_spacing() {
        let of = |sql: &str| Shape::of(sql, &ConfigOptions::default(), None);
        let shape = of("SELECT v = 1 FROM t WHERE a = -7 AND b = 'it''s' AND c > 2").unwrap();
        assert_eq!(shape.literals, [ScalarValue::from(-7_i64), "it's".into()]);
        for (sql, is_same) in [
            ("SELECT v=1 FROM t /* */ WHERE a=8 AND b='' AND c>2;", true),
            ("SELECT v = 2 FROM t WHERE a = 8 AND b = '' AND c > 2", false),
            ("SELECT v = 1 FROM t WHERE a = 8 AND b = '' AND c > 3", false),
            ("SELECT v = 1 FROM t WHERE a = 8.5 AND b = '' AND c > 2", false),
        ] {
            assert_eq!(of(sql).unwrap().tokens == shape.tokens, is_same, "{sql}");
        }
        assert!(of("DELETE FROM t WHERE a = 1").is_none() && of("SELECT 1 WHERE a = $1").is_none());
    }
}
