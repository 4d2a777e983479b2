//! Computed columns and the watermark, which Flink's catalog keeps in a table's custom properties.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use fluss_core::error::{Error, Result};
use fluss_functions::Dialect;

use super::rowtime::RowTime;

const WATERMARK: &str = "schema.watermark.0";
const HIDDEN: &str = "fluss.hidden";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Declared {
    /// By their places among all columns, stored and computed.
    pub computed: BTreeMap<usize, Computed>,
    pub watermark: Option<Strategy>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Computed {
    pub name: String,
    /// SQL over the stored columns.
    pub expr: String,
    pub data_type: String,
    pub comment: Option<String>,
}

/// `WATERMARK FOR column AS expr`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Strategy {
    pub column: String,
    pub expr: String,
    pub data_type: String,
}

/// Parses an expression as Flink does: in its dialect, and with names that keep their case.
fn parse(state: &SessionState, sql: &str, columns: &DFSchema) -> Result<Expr> {
    let mut state = state.clone();
    state.config_mut().options_mut().sql_parser.enable_ident_normalization = false;
    state.config_mut().options_mut().sql_parser.map_string_types_to_utf8view = false;
    let syntax_error = |error: &dyn Display| Error::invalid(format!("syntax error: {error}"));
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize_with_location();
    let tokens = fluss_functions::respell(tokens.map_err(|e| syntax_error(&e))?, Dialect::Flink)?;
    let mut parser = Parser::new(&GenericDialect).with_tokens_with_locations(tokens);
    let expr = parser.parse_expr().and_then(|expr| parser.expect_token(&Token::EOF).map(|_| expr));
    let mut expr = expr.map_err(|e| syntax_error(&e))?;
    fluss_functions::rewrite(&mut expr, Dialect::Flink)?;
    Ok(state
        .create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, columns)?
        .unalias())
}

impl Declared {
    /// `stored` with the other columns of `source`, which computed columns can read and no query sees.
    pub fn with_hidden(stored: &Schema, source: &Schema) -> Schema {
        let others = source.fields().iter().skip(stored.fields().len());
        let mark = || [(HIDDEN.to_owned(), String::new())].into();
        let others = others.map(|field| Arc::new(field.as_ref().clone().with_metadata(mark())));
        Schema::new(stored.fields().iter().cloned().chain(others).collect::<Vec<_>>())
    }

    pub fn of(properties: &BTreeMap<String, String>) -> Self {
        let get = |owner: &str, part: &str| properties.get(&format!("{owner}.{part}")).cloned();
        let column = |key: &String| {
            let owner = key.strip_suffix(".expr")?;
            let place = owner.strip_prefix("schema.")?.parse().ok()?;
            let (data_type, comment) =
                (get(owner, "data-type").unwrap_or_default(), get(owner, "comment"));
            Some((
                place,
                Computed {
                    name: get(owner, "name")?,
                    expr: get(owner, "expr")?,
                    data_type,
                    comment,
                },
            ))
        };
        let watermark =
            get(WATERMARK, "rowtime").zip(get(WATERMARK, "strategy.expr")).map(|(column, expr)| {
                Strategy {
                    column,
                    expr,
                    data_type: get(WATERMARK, "strategy.data-type").unwrap_or_default(),
                }
            });
        Self { computed: properties.keys().filter_map(column).collect(), watermark }
    }

    pub fn properties(&self) -> BTreeMap<String, String> {
        let mut properties = BTreeMap::new();
        let mut put = |owner: &str, part: &str, value: &String| {
            properties.insert(format!("{owner}.{part}"), value.clone())
        };
        for (place, Computed { name, expr, data_type, comment }) in &self.computed {
            let parts = [("name", name), ("expr", expr), ("data-type", data_type)];
            for (part, value) in
                parts.into_iter().chain(comment.as_ref().map(|comment| ("comment", comment)))
            {
                put(&format!("schema.{place}"), part, value);
            }
        }
        if let Some(Strategy { column, expr, data_type }) = &self.watermark {
            for (part, value) in
                [("rowtime", column), ("strategy.expr", expr), ("strategy.data-type", data_type)]
            {
                put(WATERMARK, part, value);
            }
        }
        properties
    }

    /// The name and the expression of every column, in their order.
    pub fn columns(&self, stored: &Schema, state: &SessionState) -> Result<Vec<(String, Expr)>> {
        let schema = DFSchema::try_from(stored.clone())?;
        let own = |name: &String| (name.clone(), Expr::Column(Column::from_name(name)));
        let mut columns: Vec<_> = stored
            .fields()
            .iter()
            .filter(|field| !field.metadata().contains_key(HIDDEN))
            .map(|field| own(field.name()))
            .collect();
        for (place, Computed { name, expr, .. }) in &self.computed {
            let expr = parse(state, expr, &schema)
                .map_err(|e| e.context(format_args!("computed column '{name}'")))?;
            columns.insert(columns.len().min(*place), (name.clone(), expr));
        }
        Ok(columns)
    }

    /// Drops what cannot be planned here, such as a call of one of Flink's own functions, and tells `dropped` why.
    pub fn keep_usable(&mut self, stored: &Schema, state: &SessionState, dropped: impl Fn(Error)) {
        self.computed.retain(|_, computed| {
            let alone = Self { computed: [(0, computed.clone())].into(), watermark: None };
            alone.columns(stored, state).map_err(&dropped).is_ok()
        });
        if self.watermark(stored, state).map_err(dropped).is_err() {
            self.watermark = None;
        }
    }

    /// The watermark that each row brings, over the stored columns.
    pub fn watermark(&self, stored: &Schema, state: &SessionState) -> Result<Option<Expr>> {
        let Some(Strategy { column, expr, .. }) = &self.watermark else { return Ok(None) };
        // The other computed columns may use functions that only Flink has.
        let mut needed = self.clone();
        needed
            .computed
            .retain(|_, computed| expr.contains(&computed.name) || computed.name == *column);
        let (columns, schema) =
            (needed.columns(stored, state)?, DFSchema::try_from(stored.clone())?);
        let fields = columns
            .iter()
            .map(|(name, expr)| Ok(expr.to_field(&schema)?.1.as_ref().clone().with_name(name)));
        let all = DFSchema::try_from(Schema::new(fields.collect::<Result<Vec<_>>>()?))?;
        let parsed = || {
            let expr = parse(state, expr, &all)?;
            for time in [&Expr::Column(Column::from_name(column)), &expr] {
                if !matches!(time.get_type(&all)?, DataType::Timestamp(..)) {
                    return Err(Error::invalid(format!(
                        "{time} must be a TIMESTAMP or a TIMESTAMP_LTZ"
                    )));
                }
            }
            Ok(expr)
        };
        let inline = |expr: Expr| {
            let found = columns
                .iter()
                .find(|(name, _)| expr.try_as_col().is_some_and(|it| it.name == *name));
            Ok(found.map_or(Transformed::no(expr), |(_, inner)| Transformed::yes(inner.clone())))
        };
        Ok(Some(parsed().map_err(|e| e.context("WATERMARK"))?.transform_up(inline).data()?))
    }

    /// The columns `stored` of `table` with the computed ones, as a view whose event time is marked.
    pub fn view(
        &self,
        table: Arc<dyn TableProvider>,
        stored: &Schema,
        state: &SessionState,
    ) -> Result<Arc<dyn TableProvider>> {
        let time = self
            .watermark
            .as_ref()
            .map(|strategy| &strategy.column)
            .zip(self.watermark(stored, state)?);
        let columns = self.columns(stored, state)?.into_iter().map(|(name, expr)| match &time {
            Some((column, watermark)) if **column == name => {
                RowTime::mark(expr, watermark.clone()).alias(name)
            }
            _ if expr.try_as_col().is_some_and(|column| column.name == name) => expr,
            _ => expr.alias(name),
        });
        let plan = LogicalPlanBuilder::scan("stored", provider_as_source(table), None)?
            .project(columns)?;
        Ok(Arc::new(ViewTable::new(plan.build()?, None)))
    }
}
