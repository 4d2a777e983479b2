//! Computed columns and watermarks in DDL, and the statements that see those columns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::datatypes::{DataType, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::execution::context::SessionContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::sqlparser::ast::{Statement, TableObject};
use fluss_client::format::{Column, TableDefinition, type_mapper};
use fluss_client::read::{FlussSource, ReadSpec, Shape, StopCursor};
use fluss_core::error::{Error, Result};
use fluss_core::types::render;
use fluss_live::tables::Declared;
use fluss_provider::{Dress, FlussTable};

use crate::properties::ALWAYS_SHOWN;

pub(crate) fn stored_schema(columns: &[Column]) -> Schema {
    type_mapper::to_schema(&TableDefinition {
        columns: columns.to_vec(),
        ..TableDefinition::default()
    })
}

/// Checks the expressions against the stored columns, and fills in their types.
pub(crate) fn settle(declared: &mut Declared, stored: &Schema, state: &SessionState) -> Result<()> {
    let (all, schema) = (declared.columns(stored, state)?, DFSchema::try_from(stored.clone())?);
    let type_of = |expr: &Expr| -> Result<String> {
        let field = expr.to_field(&schema)?.1.as_ref().clone().with_nullable(true);
        // Flink's times of windows and watermarks have milliseconds.
        Ok(match field.data_type() {
            DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, None) => {
                "TIMESTAMP(3)".to_owned()
            }
            _ => render(&type_mapper::to_column(&field)?.data_type),
        })
    };
    for computed in declared.computed.values_mut() {
        let mut named = all.iter().filter(|(name, _)| *name == computed.name);
        let (Some((_, expr)), None) = (named.next(), named.next()) else {
            return Err(Error::invalid(format!(
                "two columns are called '{}': rename one",
                computed.name
            )));
        };
        computed.data_type = type_of(expr)
            .map_err(|e| e.context(format_args!("computed column '{}'", computed.name)))?;
    }
    if let Some(strategy) = &mut declared.watermark {
        let index = crate::table_spec::position(&strategy.column, all.iter().map(|(name, _)| name));
        let (name, time) = &all[index.map_err(|e| e.context("WATERMARK"))?];
        if time.is_volatile() {
            return Err(Error::invalid(format!(
                "WATERMARK: '{name}' is the time of processing, which needs no watermark"
            )));
        }
        strategy.column.clone_from(name);
    }
    let data_type = declared.watermark(stored, state)?.as_ref().map(type_of).transpose()?;
    declared
        .watermark
        .iter_mut()
        .zip(data_type)
        .for_each(|(strategy, data_type)| strategy.data_type = data_type);
    Ok(())
}

/// Which tables a statement sees with their computed columns.
pub(crate) struct Showing {
    pub(crate) shows_all: bool,
    /// Whether Flink's `$changelog` and `$binlog` are streams.
    pub(crate) is_streaming: bool,
    /// Set when a table's computed columns were left out.
    pub(crate) has_hidden: Arc<AtomicBool>,
}

/// The name of the table that `statement` writes to, if any. It is empty if it changes rows in place.
fn target(statement: &Ast) -> Option<String> {
    fn within(statement: &Statement) -> Option<String> {
        match statement {
            Statement::Insert(insert) => match &insert.table {
                TableObject::TableName(name) => Some(name.0.last()?.as_ident()?.value.clone()),
                _ => None,
            },
            Statement::Update { .. } | Statement::Delete(_) | Statement::Truncate { .. } => {
                Some(String::new())
            }
            Statement::Prepare { statement, .. } | Statement::Explain { statement, .. } => {
                within(statement)
            }
            _ => None,
        }
    }
    match statement {
        Ast::Statement(statement) => within(statement),
        Ast::Explain(explain) => target(&explain.statement),
        _ => None,
    }
}

impl Showing {
    pub(crate) fn new(is_streaming: bool) -> Self {
        Self { shows_all: is_streaming, is_streaming, has_hidden: Arc::default() }
    }

    pub(crate) fn dress(&self, context: &SessionContext, statement: &Ast) -> Dress {
        let (context, target) = (context.clone(), target(statement));
        let (shows_all, has_hidden) = (self.shows_all, Arc::clone(&self.has_hidden));
        let is_streaming = self.is_streaming;
        Arc::new(move |table: Arc<dyn TableProvider>| {
            let source = table.downcast_ref::<FlussTable>().map(FlussTable::source);
            if let Some(source) = source.filter(|_| is_streaming)
                && matches!(source.spec().shape, Shape::Changelog | Shape::Binlog)
            {
                let spec = ReadSpec { stop: StopCursor::Never, ..source.spec().clone() };
                let stream = FlussSource::new(source.connection(), spec, source.tables())?;
                return Ok(Arc::new(FlussTable::new(stream)));
            }
            let source = source.filter(|it| it.spec().shape == Shape::Current);
            let Some(info) = source.map(|source| Arc::clone(source.first_table())) else {
                return Ok(table);
            };
            let properties = &info.definition.custom_properties;
            let mut declared = Declared::of(properties);
            let is_written = target
                .as_ref()
                .is_some_and(|it| it.is_empty() || it.eq_ignore_ascii_case(&info.name.table));
            if declared.computed.is_empty() || is_written {
                return Ok(table);
            }
            if !shows_all && !properties.contains_key(ALWAYS_SHOWN) {
                has_hidden.store(true, Ordering::Relaxed);
                return Ok(table);
            }
            let (state, stored) = (context.state(), table.schema());
            declared.keep_usable(&stored, &state, |error| {
                log::warn!("{}: {error}. It is left out.", info.name)
            });
            declared.view(table, &stored, &state)
        })
    }
}
