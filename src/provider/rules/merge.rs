//! The plan of a write that joins its table to a source, and changes each row by one of its clauses.
//!
//! Its input has the number of each row's clause, and then the values of every clause. No two
//! clauses share a computed column, because a type that both values fit could lose digits.

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{
    Case, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableType, WriteOp, lit,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use fluss_client::meta::TableInfo;
use fluss_client::read::{FlussSource, Lookups, Shape};
use fluss_client::write::Operation;
use fluss_core::error::Error;
use fluss_core::forward_async;
use futures::future::BoxFuture;

use super::target::{Planned, Unread};
use super::values::{proposed, updated_columns};
use crate::exec::{Clause, Merge, MergeKind, WriteExec};
use crate::table::FlussTable;
use crate::table::write::{warn_of_changelogs, writable};

const CLAUSE: &str = "__clause";
/// The name of the rows of an `INSERT ... ON CONFLICT`, until their values have been converted.
const PROPOSED: &str = "__proposed";

/// What a clause does to a row. Each value comes with its table column.
#[derive(Debug, Clone)]
pub enum Change<E> {
    Insert(Vec<(usize, E)>),
    Update(Vec<(usize, E)>),
    Delete,
    Nothing,
}

/// One or more clauses for the rows that pass `test`. The first whose condition holds is taken.
#[derive(Debug)]
pub struct Branch {
    pub test: Expr,
    pub clauses: Vec<(Expr, Change<Expr>)>,
}

/// What the plan of a merge has in place of its [`FlussTable`].
#[derive(Debug)]
pub struct MergeTarget {
    table: FlussTable,
    kind: MergeKind,
    clauses: Vec<Clause>,
}

impl MergeTarget {
    pub fn new(table: &FlussTable, kind: MergeKind) -> Result<Self> {
        writable(table.source())?;
        Ok(Self { table: table.duplicate(), kind, clauses: Vec::new() })
    }

    pub fn kind(&self) -> MergeKind {
        self.kind
    }

    /// The table's rows, and then [`Shape::FOUND_IN`], which is never NULL.
    pub fn rows(&self, name: TableReference) -> Result<LogicalPlan> {
        let scan =
            |table| LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None);
        if self.info().has_primary_key() {
            return scan(self.table.located()?)?.build();
        }
        with_column(scan(self.table.duplicate())?.build()?, lit(0).alias(Shape::FOUND_IN))
    }

    /// The rows of an `INSERT` into the table, to be read as the source of a merge. They get the
    /// values that the `INSERT` would store.
    pub fn proposed_by(insert: DmlStatement) -> Result<LogicalPlan> {
        LogicalPlanBuilder::new_from_arc(insert.input).alias(PROPOSED)?.build()
    }

    /// The statement that changes `rows`, in which the table's own columns are those of `alias`.
    pub fn plan(
        mut self,
        (name, alias): (TableReference, TableReference),
        rows: LogicalPlan,
        branches: Vec<Branch>,
    ) -> Result<LogicalPlan> {
        let mut values = Values { alias, exprs: vec![clause()] };
        let mut choices = Vec::new();
        for Branch { test, clauses } in branches {
            let mut numbers = Vec::new();
            for (condition, change) in clauses {
                numbers.push((condition, lit(ScalarValue::Int32(self.add(change, &mut values)?))));
            }
            // A CASE evaluates only what a row reaches. An AND could fail on a row that it rules out.
            choices.push((test, case(numbers)));
        }
        let choice = case(choices);
        let rows = with_column(rows, choice.alias(CLAUSE))?;
        let exprs = values.exprs.into_iter().enumerate();
        let exprs =
            exprs.map(|(at, expr)| if at == 0 { expr } else { expr.alias(format!("__{at}")) });
        let input = Arc::new(LogicalPlanBuilder::from(rows).project(exprs)?.build()?);
        // Until it is analysed it must not pass for an INSERT, which a dataflow could run.
        let target = provider_as_source(Arc::new(self));
        Ok(LogicalPlan::Dml(DmlStatement::new(name, target, WriteOp::Update, input)))
    }

    fn info(&self) -> &Arc<TableInfo> {
        self.table.source().first_table()
    }

    /// Adds a clause and its values, and gives its number, unless it does nothing.
    fn add(&mut self, change: Change<Expr>, values: &mut Values) -> Result<Option<i32>> {
        let (table, number) = (Arc::clone(self.info()), self.clauses.len() as i32);
        let (operation, given) = match change {
            Change::Nothing => return Ok(None),
            Change::Delete => (Operation::Delete, Vec::new()),
            Change::Update(given) => {
                let is_set = |column| given.iter().any(|(set, _)| *set == column);
                (Operation::Update(updated_columns(&table, is_set)?), given)
            }
            Change::Insert(given) => {
                Operation::Put(given.iter().map(|(column, _)| *column).collect()).check(&table)?;
                // The key is new, so whole rows can be written, which every table takes.
                let by_server = &table.definition.auto_increment;
                let columns = (0..table.columns().len())
                    .filter(|&column| !by_server.contains(&table.columns()[column].name));
                (Operation::Put(columns.collect()), given)
            }
        };
        operation.check(&table)?;
        let (mut inputs, mut set_keys) = (Vec::new(), Vec::new());
        for &column in operation.columns(&table) {
            let field = &table.schema.fields()[column];
            let new = given.iter().find(|(set, _)| *set == column).map(|(_, value)| match value {
                Expr::Placeholder(untyped) if untyped.field.is_none() => {
                    let mut typed = untyped.clone();
                    typed.field = Some(Arc::clone(field));
                    Expr::Placeholder(typed)
                }
                other => other.clone(),
            });
            let new = new.map(|value| values.of_clause(number, value));
            inputs.push(match new {
                _ if !operation.is_in_place() => {
                    new.unwrap_or_else(|| values.place(lit(ScalarValue::Null)))
                }
                Some(new) if !table.primary_key.contains(&column) => new,
                _ => {
                    set_keys.extend(new.map(|new| (column, new)));
                    values.old(field.name())
                }
            });
        }
        inputs.extend(operation.is_in_place().then(|| values.old(Shape::FOUND_IN)));
        self.clauses.push(Clause { operation, inputs, set_keys });
        Ok(Some(number))
    }

    /// What the analyzer makes of a statement with this target.
    pub(super) fn analyze(&self, dml: &DmlStatement, zone: Option<&str>) -> Result<LogicalPlan> {
        let mut input = dml.input.as_ref().clone();
        if matches!(self.kind, MergeKind::DoUpdate | MergeKind::DoNothing) {
            let convert = |node: LogicalPlan| {
                let LogicalPlan::SubqueryAlias(named) = &node else {
                    return Ok(Transformed::no(node));
                };
                let (PROPOSED, LogicalPlan::Projection(rows)) =
                    (named.alias.table(), &*named.input)
                else {
                    return Ok(Transformed::no(node));
                };
                let rows = LogicalPlanBuilder::from(proposed(self.info(), rows, zone)?);
                Ok(Transformed::new(rows.alias(PROPOSED)?.build()?, true, TreeNodeRecursion::Stop))
            };
            input = input.transform_down(convert).data()?;
        }
        let op = WriteOp::Insert(InsertOp::Append);
        Ok(LogicalPlan::Dml(DmlStatement { op, input: Arc::new(input), ..dml.clone() }))
    }

    fn plan_write(
        &self,
        _: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> BoxFuture<'_, Planned> {
        Box::pin(async move {
            if input.boundedness().is_unbounded() {
                return Err(Error::invalid(format!(
                    "{} would never finish, because its source is unbounded. Give the scan a stop \
                     such as stop => 'latest'. To follow a stream, use a plain INSERT.",
                    self.kind.name()
                ))
                .into());
            }
            let source = self.table.live().await?;
            let table = writable(&source)?;
            self.clauses.iter().try_for_each(|clause| clause.operation.check(&table))?;
            warn_of_changelogs(&input, &table);
            let inserts = self.clauses.iter().any(|clause| !clause.operation.is_in_place());
            // The query of DO UPDATE joins by the key, so it inserts only keys that are new.
            let lookups =
                match inserts && table.has_primary_key() && self.kind != MergeKind::DoUpdate {
                    true => Some(self.lookups(&source, &table).await?),
                    false => None,
                };
            let merge = Merge { kind: self.kind, clauses: self.clauses.clone(), lookups };
            Ok(Arc::new(WriteExec::merging(source.client().clone(), table, merge, input)) as _)
        })
    }

    async fn lookups(&self, source: &FlussSource, table: &TableInfo) -> Result<Lookups> {
        let why = match Lookups::new(source, |_| true, false) {
            Some(lookups) if source.is_all_in_fluss(table).await? => return Ok(lookups),
            Some(_) => "some of its rows live only in the lake",
            None => "its key cannot be looked up, as one with a FLOAT or DOUBLE cannot",
        };
        Err(Error::unsupported(format!(
            "{} cannot tell which keys are new to {}, because {why}. Use INSERT ... SELECT with \
             WHERE NOT EXISTS.",
            self.kind.name(),
            table.name
        ))
        .into())
    }
}

fn clause() -> Expr {
    Expr::Column(Column::from_name(CLAUSE))
}

/// The value of the first condition that holds, or NULL.
fn case(mut choices: Vec<(Expr, Expr)>) -> Expr {
    let otherwise =
        choices.pop_if(|(condition, _)| *condition == lit(true)).map(|(_, value)| value);
    let boxed = |(condition, value)| (Box::new(condition), Box::new(value));
    match otherwise {
        Some(value) if choices.is_empty() => value,
        _ => Expr::Case(Case::new(
            None,
            choices.into_iter().map(boxed).collect(),
            otherwise.map(Box::new),
        )),
    }
}

/// `rows` with one more column.
pub fn with_column(rows: LogicalPlan, column: Expr) -> Result<LogicalPlan> {
    let exprs: Vec<_> = rows.schema().columns().into_iter().map(Expr::Column).collect();
    LogicalPlanBuilder::from(rows).project(exprs.into_iter().chain([column]))?.build()
}

/// The columns of a merge's input. Each method gives the place of one.
struct Values {
    alias: TableReference,
    exprs: Vec<Expr>,
}

impl Values {
    fn place(&mut self, expr: Expr) -> usize {
        let known = self.exprs.iter().position(|known| *known == expr);
        known.filter(|_| !expr.is_volatile()).unwrap_or_else(|| {
            self.exprs.push(expr);
            self.exprs.len() - 1
        })
    }

    /// A column of the row that is changed.
    fn old(&mut self, name: &str) -> usize {
        self.place(Expr::Column(Column::new(Some(self.alias.clone()), name)))
    }

    /// A value that is worked out only for the rows of one clause.
    fn of_clause(&mut self, number: i32, value: Expr) -> usize {
        self.place(match value {
            Expr::Column(_) | Expr::Literal(..) | Expr::Placeholder(_) => value,
            _ => case(vec![(clause().eq(lit(number)), value)]),
        })
    }
}

impl Unread for MergeTarget {}

impl TableProvider for MergeTarget {
    /// No columns, so that nothing casts the input to them.
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    forward_async!(fn scan<'s, 'a, 'b, 'c>(
        &self, state: &'a dyn Session, projection: Option<&'b Vec<usize>>, filters: &'c [Expr], limit: Option<usize>,
    ) -> Planned => refuse_scan);

    forward_async!(fn insert_into<'s, 'a>(
        &self, state: &'a dyn Session, input: Arc<dyn ExecutionPlan>, op: InsertOp,
    ) -> Planned => plan_write);
}
