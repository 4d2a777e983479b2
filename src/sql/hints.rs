//! Flink's hints, which look like comments.
//!
//! ```text
//! t /*+ OPTIONS('k' = 'v') */ ─take─▶ Hint ─attach─▶ t WITH (mark, 'k', 'v') ─Hints─▶ a provider with them
//! ```

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Statement, TableFactor, TableObject, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan, Tokenizer, Whitespace};
use fluss_client::ClientOptions;
use fluss_client::read::{FlussSource, ReadSpec, Shape, StartCursor};
use fluss_core::error::{Error, Result};
use fluss_core::source::Source;
use fluss_core::types::Tokens;
use fluss_functions::Dialect;
use fluss_live::Settings;
use fluss_live::tables::ConnectorOptions;
use fluss_provider::FlussTable;
use parking_lot::Mutex;

use crate::access::Access;
use crate::grammar::{Scope, options};

type Options = BTreeMap<String, String>;

/// An `OPTIONS` hint, and where the word before it stands.
pub(crate) struct Hint {
    after: Span,
    options: Options,
}

/// What stands between `/*+` and `*/`.
pub(crate) fn text_of(token: &Token) -> Option<&str> {
    let Token::Whitespace(Whitespace::MultiLineComment(text)) = token else { return None };
    text.strip_prefix('+')
}

pub(crate) fn is_options(token: &Token) -> bool {
    text_of(token).is_some_and(|text| text.to_uppercase().contains("OPTIONS"))
}

pub(crate) fn misplaced() -> Error {
    Error::invalid(
        "an OPTIONS hint goes right after the name of a table that is read or inserted into, before any alias",
    )
}

/// Removes the hints from a statement's tokens, and returns those that give options.
pub(crate) fn take(tokens: &mut [TokenWithSpan], scope: &Scope) -> Result<Vec<Hint>> {
    let (mut hints, mut after) = (Vec::new(), Span::empty());
    for token in tokens {
        let Some(text) = text_of(&token.token) else {
            if !matches!(token.token, Token::Whitespace(_)) {
                after = token.span;
            }
            continue;
        };
        let shout = text.to_uppercase();
        // These two would change the result of a live query. All others only guide a planner.
        let changes_result = shout.contains("STATE_TTL") || shout.contains("RETRY-PREDICATE");
        if changes_result && (scope.is_streaming || scope.dialect == Dialect::Flink) {
            return Err(Error::unsupported(
                "the hints STATE_TTL and LOOKUP with retries are not supported. SET 'table.exec.state.ttl' for the \
                 whole query. To wait for a row that comes late, join its table without FOR SYSTEM_TIME AS OF.",
            ));
        }
        if is_options(&token.token) {
            let options = options_in(text).map_err(|e| e.context("in an OPTIONS hint"))?;
            hints.push(Hint { after, options });
        } else {
            log::warn!(
                "the hint /*+{text}*/ has no effect: the planner chooses how to run a query"
            );
        }
        token.token = Token::Whitespace(Whitespace::Space);
    }
    Ok(hints)
}

fn options_in(text: &str) -> Result<Options> {
    let all = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let all = all.map_err(|e| Error::invalid(format!("syntax error: {e}")))?;
    let tokens = &mut Tokens::new(&all);
    if !tokens.words("OPTIONS") {
        return Err(tokens.expected("OPTIONS, with no other hint beside it"));
    }
    let options = options(tokens)?;
    tokens.end().map(|()| options)
}

/// Gives each hint to the table that it follows, and returns the one that follows an `INSERT`'s target.
pub(crate) fn attach(syntax: &mut impl VisitMut, hints: Vec<Hint>) -> Result<Option<Hint>> {
    let mut attacher = Attacher { hints, target: None };
    if !attacher.hints.is_empty() {
        let _ = syntax.visit(&mut attacher);
    }
    if attacher.hints.is_empty() { Ok(attacher.target) } else { Err(misplaced()) }
}

struct Attacher {
    hints: Vec<Hint>,
    target: Option<Hint>,
}

impl Attacher {
    fn after(&mut self, name: &ObjectName) -> Option<Hint> {
        let last = name.0.last()?.as_ident()?.span;
        let at = self.hints.iter().position(|hint| hint.after == last && last != Span::empty())?;
        Some(self.hints.swap_remove(at))
    }
}

const MARK: &str = "OPTIONS hint";

impl VisitorMut for Attacher {
    type Break = ();

    fn pre_visit_statement(&mut self, statement: &mut Statement) -> ControlFlow<()> {
        match statement {
            Statement::Insert(insert) => {
                if let TableObject::TableName(name) = &insert.table {
                    self.target = self.after(name);
                }
            }
            // Their targets are table factors, which no relation planner sees.
            Statement::Update { .. } | Statement::Delete(_) | Statement::Merge { .. } => {
                return ControlFlow::Break(());
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, args: None, with_hints, .. } = factor
            && let Some(hint) = self.after(name)
        {
            let texts = hint.options.into_iter().flat_map(<[String; 2]>::from);
            let texts = [MARK.to_owned()].into_iter().chain(texts);
            *with_hints = texts.map(|text| Expr::value(Value::SingleQuotedString(text))).collect();
        }
        ControlFlow::Continue(())
    }
}

/// The options that [`attach`] has left in a table's hints.
fn attached(hints: &[Expr]) -> Option<Options> {
    let text = |expr: &Expr| match expr {
        Expr::Value(value) => value.value.clone().into_string(),
        _ => None,
    };
    let texts = hints.iter().map(text).collect::<Option<Vec<_>>>()?;
    let (_, pairs) = texts.split_first().filter(|(mark, _)| *mark == MARK)?;
    Some(pairs.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect())
}

/// Plans the tables that have a hint.
#[derive(Debug)]
pub(crate) struct Hints {
    pub(crate) access: Access,
    pub(crate) settings: Arc<Mutex<Settings>>,
}

impl Hints {
    /// The source of `table`, as if `options` were stored with it and given to its connection.
    fn overlaid(&self, table: &Arc<dyn TableProvider>, options: &Options) -> Result<FlussSource> {
        let source =
            table.downcast_ref::<FlussTable>().map(FlussTable::source).ok_or_else(not_fluss)?;
        let (client, own): (Vec<_>, Vec<_>) =
            options.iter().partition(|(key, _)| ClientOptions::knows(key));
        if client
            .iter()
            .any(|(key, _)| *key == "bootstrap.servers" || key.starts_with("client.security."))
        {
            return Err(Error::unsupported(
                "for other servers or another user, use CREATE CATALOG",
            ));
        }
        let client = client.into_iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let connection = self.access.derive(source.connection(), &client.collect())?;
        let mut info = source.first_table().as_ref().clone();
        for (key, value) in own {
            ConnectorOptions::check_key(key)?;
            info.definition.custom_properties.insert(key.clone(), value.clone());
        }
        FlussSource::new(&connection, source.spec().clone(), vec![Arc::new(info)])
    }

    /// `plan` with `hint` on the table that it inserts into.
    pub(crate) fn on_target(&self, plan: LogicalPlan, hint: Option<&Hint>) -> Result<LogicalPlan> {
        let Some(hint) = hint else { return Ok(plan) };
        let retarget = |node| {
            let LogicalPlan::Dml(mut write) = node else { return Ok(Transformed::no(node)) };
            let source = self.overlaid(&source_as_provider(&write.target)?, &hint.options);
            let source =
                source.map_err(|e| e.context(format_args!("the hint on {}", write.table_name)))?;
            ConnectorOptions::of(source.first_table()).ignores_deletes()?;
            write.target = provider_as_source(Arc::new(FlussTable::new(source)));
            Ok(Transformed::yes(LogicalPlan::Dml(write)))
        };
        Ok(plan.transform_down(retarget).data()?)
    }

    /// `plan`, which is that of the table `name`, with `options`.
    fn on_scan(
        &self,
        plan: LogicalPlan,
        options: &Options,
        zone: Option<&str>,
    ) -> Result<LogicalPlan> {
        let rescan = |node| {
            let LogicalPlan::TableScan(scan) = node else { return Ok(Transformed::no(node)) };
            let source = self.overlaid(&source_as_provider(&scan.source)?, options)?;
            let (table, mut spec) = (Arc::clone(source.first_table()), source.spec().clone());
            let start = ConnectorOptions::of(&table).start(zone)?;
            let is_hinted = options.keys().any(|key| key.starts_with("scan.startup."));
            let mut columns = None;
            match start {
                // The dataflow reads the start from the table's options.
                _ if !is_hinted
                    || (spec.shape == Shape::Current && self.settings.lock().is_streaming) => {}
                StartCursor::Full => {}
                StartCursor::Latest if !source.is_unbounded() => {
                    return Err(needs_streaming("'latest' has no rows in batch mode").into());
                }
                _ if spec.shape.is_log() => spec.start = start,
                _ if spec.shape == Shape::Current && !table.has_changes() => {
                    spec = ReadSpec { shape: Shape::Log { metadata: false }, start, ..spec };
                    columns = Some((0..scan.source.schema().fields().len()).collect());
                }
                _ => {
                    return Err(needs_streaming(
                        "a start gives changes, which in batch mode are not the table's rows",
                    )
                    .into());
                }
            }
            let hinted = Arc::new(FlussTable::new(FlussSource::new(
                source.connection(),
                spec,
                vec![table],
            )?));
            let scan =
                LogicalPlanBuilder::scan(scan.table_name, provider_as_source(hinted), columns)?;
            Ok(Transformed::yes(scan.build()?))
        };
        Ok(plan.transform_up(rescan).data()?)
    }
}

fn not_fluss() -> Error {
    Error::unsupported(
        "only a Fluss table takes an OPTIONS hint. Give the options where the table or view is created.",
    )
}

fn needs_streaming(problem: &str) -> Error {
    Error::invalid(format!(
        "'scan.startup.mode': {problem}. SET 'execution.runtime-mode' = 'streaming', or read table$changelog from an earlier start."
    ))
}

impl RelationPlanner for Hints {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::error::Result<RelationPlanning> {
        let TableFactor::Table { name, alias, with_hints, .. } = &mut relation else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let Some(options) = attached(with_hints) else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        with_hints.clear();
        let (alias, name) = (alias.take(), context.object_name_to_table_reference(name.clone())?);
        // A table with computed columns is a view too, but one without a definition.
        let is_table =
            context.context_provider().get_table_source(name.clone()).is_ok_and(|source| {
                source_as_provider(&source)
                    .is_ok_and(|table| table.get_table_definition().is_none())
            });
        let plan = context.plan(relation)?;
        let zone = context.context_provider().options().execution.time_zone.as_deref();
        let plan = if is_table { self.on_scan(plan, &options, zone) } else { Err(not_fluss()) };
        let plan = plan.map_err(|e| e.context(format_args!("the hint on {name}")))?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}
