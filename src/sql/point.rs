//! A short cut for `SELECT columns FROM table WHERE key = value`.
//!
//! Planning such a query takes twenty times as long as the lookup that answers it. Whatever is not
//! plainly of this form is left to the planner, and so is every mistake.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use datafusion::catalog::TableProvider;
use datafusion::common::{ResolvedTableReference, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement as Ast;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Expr, SelectItem, SetExpr, TableFactor, UnaryOperator, Value,
};
use parking_lot::Mutex;

use super::parse::{Parsed, parse, tokenize};
use super::planning::{fluss_name, resolve};
use super::{FLUSS, FlussSession, Output};
use crate::error::Result;
use crate::fluss::DEFINITION_LIFE;
use crate::table::FlussTable;

/// A longer statement is not parsed twice on the chance that it is a point query.
const LONGEST: usize = 2048;

type Table = Arc<dyn TableProvider>;

/// A query that has the form of a point query. Whether it is one depends on the table's key.
#[derive(Debug)]
pub(super) struct Point {
    table: ResolvedTableReference,
    /// `None` stands for `*`.
    columns: Option<Vec<String>>,
    equalities: Vec<(String, Operand)>,
}

#[derive(Debug)]
enum Operand {
    Value(ScalarValue),
    Parameter(usize),
}

/// What a session keeps for its point queries.
#[derive(Debug)]
pub(super) struct Points {
    /// How many rules it was made with. One that a user adds may rewrite any query.
    rules: usize,
    /// The tables that were looked up last, each with the time just before that.
    recent: Mutex<HashMap<ResolvedTableReference, (Instant, Table)>>,
}

impl Points {
    pub(super) fn new(state: &SessionState) -> Self {
        Self { rules: count_rules(state), recent: Mutex::default() }
    }
}

fn count_rules(state: &SessionState) -> usize {
    state.analyzer().rules.len() + state.optimizers().len() + state.relation_planners().len()
}

impl Point {
    pub(super) fn of(sql: &str, state: &SessionState) -> Option<Self> {
        let config = state.config_options();
        let tokens = (sql.len() <= LONGEST).then(|| tokenize(sql, config))?.ok()?;
        let Ok(Parsed::Planned(statement, None)) = parse(tokens, config) else { return None };
        let Ast::Statement(statement) = *statement else { return None };
        let ast::Statement::Query(query) = *statement else { return None };
        let SetExpr::Select(select) = &*query.body else { return None };
        let TableFactor::Table { name, .. } = &select.from.first()?.relation else { return None };
        let condition = select.selection.as_ref()?;

        let folds = config.sql_parser.enable_ident_normalization;
        let column = |expr: &Expr| match expr {
            Expr::Identifier(name) if !name.value.starts_with('@') => {
                Some(IdentNormalizer::new(folds).normalize(name.clone()))
            }
            _ => None,
        };
        let mut equalities = Vec::new();
        let mut conjuncts = vec![condition];
        while let Some(conjunct) = conjuncts.pop() {
            match conjunct {
                Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
                    conjuncts.extend([&**left, right]);
                }
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    equalities.push((column(left)?, Operand::of(right)?));
                }
                _ => return None,
            }
        }
        let items: Vec<_> = select.projection.iter().map(ToString::to_string).collect();
        let plain = |item: &SelectItem| match item {
            SelectItem::UnnamedExpr(expr) => column(expr),
            _ => None,
        };
        let columns = match items == ["*"] {
            true => None,
            false => Some(select.projection.iter().map(plain).collect::<Option<_>>()?),
        };
        // Any other clause, also one that the parser learns later, shows in the text.
        let is_bare = query.to_string()
            == format!("SELECT {} FROM {name} WHERE {condition}", items.join(", "));
        // A name that folding changes may have a twin, which the planner looks for.
        let [table, unfolded] =
            [folds, false].map(|folds| object_name_to_table_reference(name.clone(), folds).ok());
        let table = resolve(state, table.filter(|table| Some(table) == unfolded.as_ref())?);
        let is_in_fluss = fluss_name(&table)
            .is_some_and(|name| name.is_valid() && name.database != "information_schema");
        (is_bare && is_in_fluss).then_some(Self { table, columns, equalities })
    }

    /// Starts the query, if its equalities are just the table's key, or a prefix of it.
    pub(super) async fn start(
        &self,
        session: &FlussSession,
        parameters: &[ScalarValue],
    ) -> Result<Option<Output>> {
        let key = self.equalities.iter().map(|(column, operand)| match operand {
            Operand::Value(value) => Some((column.as_str(), value)),
            Operand::Parameter(index) => Some((column.as_str(), parameters.get(*index)?)),
        });
        let Some(key) = key.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let Some(table) = self.provider(session).await? else { return Ok(None) };
        let table = table.downcast_ref::<FlussTable>();
        let lookup = table.and_then(|table| table.point(&key, self.columns.as_deref()));
        Ok(lookup.map(Output::of_lookup))
    }

    /// The table, as the catalog gave it [`DEFINITION_LIFE`] ago at most.
    async fn provider(&self, session: &FlussSession) -> Result<Option<Table>> {
        let Points { rules, recent } = &*session.points;
        let is_young = |asked: &Instant| asked.elapsed() < DEFINITION_LIFE;
        if count_rules(&session.context().state_ref().read()) != *rules {
            return Ok(None);
        }
        if let Some((_, table)) = recent.lock().get(&self.table).filter(|(at, _)| is_young(at)) {
            return Ok(Some(Arc::clone(table)));
        }
        let asked = Instant::now();
        let catalog = session.context().catalog(FLUSS);
        let Some(database) = catalog.and_then(|catalog| catalog.schema(&self.table.schema)) else {
            return Ok(None);
        };
        // A view or an external table was made earlier, and can be replaced without a pause.
        let table = database.table(&self.table.table).await?.filter(|table| {
            table.downcast_ref::<FlussTable>().is_some_and(|table| table.made_since(asked))
        });
        let mut recent = recent.lock();
        recent.retain(|_, (at, _)| is_young(at));
        recent.extend(table.clone().map(|table| (self.table.clone(), (asked, table))));
        Ok(table)
    }
}

impl Operand {
    fn of(expr: &Expr) -> Option<Self> {
        let (sign, literal) = match expr {
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => ("-", &**expr),
            other => ("", other),
        };
        let Expr::Value(literal) = literal else { return None };
        Some(match (&literal.value, sign) {
            (Value::Number(digits, false), _) => {
                Self::Value(format!("{sign}{digits}").parse::<i64>().ok()?.into())
            }
            (Value::SingleQuotedString(text), "") => Self::Value(text.as_str().into()),
            (Value::Placeholder(name), "") => {
                Self::Parameter(name.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1)?)
            }
            _ => return None,
        })
    }
}
