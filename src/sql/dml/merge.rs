//! Plans a write that has a source and clauses, whichever statement it was written as.

use std::vec;

use datafusion::common::{Column, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use datafusion::sql::sqlparser::ast::{
    self, Ident, Join, JoinConstraint, JoinOperator, TableFactor, TableWithJoins,
};
use fluss_client::read::Shape;
use fluss_core::error::Error;
use fluss_provider::exec::MergeKind;
use fluss_provider::{Branch, Change, MergeTarget, with_column};

use super::target::{Target, alone, named};

/// The column that is NULL in a row of the target that no row of the source matches.
const IN_SOURCE: &str = "__in_source";

/// The rows that a clause is for. It can name the columns only of the tables that such a row is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Both,
    Source,
    Target,
}

pub(super) struct When {
    pub(super) side: Side,
    pub(super) condition: Option<ast::Expr>,
    pub(super) change: Change<ast::Expr>,
}

impl When {
    pub(super) fn always(side: Side, change: Change<ast::Expr>) -> Self {
        Self { side, condition: None, change }
    }

    fn exprs(&self) -> impl Iterator<Item = ast::Expr> {
        let values = match &self.change {
            Change::Insert(values) | Change::Update(values) => &values[..],
            Change::Delete | Change::Nothing => &[],
        };
        self.condition.iter().chain(values.iter().map(|(_, value)| value)).cloned()
    }

    /// The clause, with the plans of [`Self::exprs`] taken from `planned`.
    fn planned(&self, planned: &mut vec::IntoIter<Expr>) -> Result<(Expr, Change<Expr>)> {
        let mut next = || planned.next().ok_or_else(|| internal_datafusion_err!("a value is lost"));
        let condition = if self.condition.is_some() { next()? } else { lit(true) };
        let mut values = |values: &[(usize, ast::Expr)]| {
            values.iter().map(|(column, _)| Ok((*column, next()?))).collect::<Result<Vec<_>>>()
        };
        let change = match &self.change {
            Change::Insert(given) => Change::Insert(values(given)?),
            Change::Update(given) => Change::Update(values(given)?),
            Change::Delete => Change::Delete,
            Change::Nothing => Change::Nothing,
        };
        Ok((condition, change))
    }
}

/// Which rows a write's clauses see.
pub(super) enum Rows {
    /// Those of a source that is joined to the target `ON` a condition, and those left over.
    Joined(Box<TableFactor>, Box<ast::Expr>),
    /// The combinations of the target and other tables that pass a `WHERE`.
    Matched(Vec<TableWithJoins>, Option<Box<ast::Expr>>),
    /// Those of a source, whatever the target holds.
    Source(Box<TableFactor>),
}

pub(super) async fn plan(
    mut target: Target,
    kind: MergeKind,
    rows: Rows,
    whens: Vec<When>,
) -> Result<LogicalPlan> {
    let merge = MergeTarget::new(target.fluss()?, kind)?;
    let table = target.relation(merge.rows(target.name.clone())?, target.alias.clone());
    let of = |side| whens.iter().filter(move |when| when.side == side);
    let (keeps_source, keeps_target) = (of(Side::Source).count() > 0, of(Side::Target).count() > 0);
    let mut scopes = Vec::new();
    match rows {
        Rows::Joined(mut source, on) => {
            name_apart(&mut source, &target)?;
            let on = JoinConstraint::On(*on);
            let join_operator = match (keeps_source, keeps_target) {
                (false, false) => JoinOperator::Inner(on),
                (true, false) => JoinOperator::LeftOuter(on),
                (false, true) => JoinOperator::RightOuter(on),
                (true, true) => JoinOperator::FullOuter(on),
            };
            let joins = vec![Join { relation: table.clone(), global: false, join_operator }];
            scopes.push((
                Side::Both,
                vec![TableWithJoins { relation: (*source).clone(), joins }],
                None,
            ));
            scopes.extend(keeps_source.then(|| (Side::Source, vec![alone(*source)], None)));
            scopes.extend(keeps_target.then(|| (Side::Target, vec![alone(table)], None)));
        }
        Rows::Matched(mut others, selection) => {
            others.iter_mut().try_for_each(|other| name_all_apart(other, &target))?;
            others.insert(0, alone(table));
            scopes.push((Side::Both, others, selection.map(|selection| *selection)));
        }
        Rows::Source(source) => scopes.push((Side::Both, vec![alone(*source)], None)),
    }

    let in_target = Expr::Column(Column::new(Some(target.qualifier.clone()), Shape::FOUND_IN));
    let in_source = Expr::Column(Column::from_name(IN_SOURCE));
    let (mut joined, mut branches) = (None, Vec::new());
    for (side, from, selection) in scopes {
        let items = of(side).flat_map(When::exprs).collect();
        let (exprs, rows) = target.select(items, from, selection).await?;
        joined.get_or_insert(rows);
        let mut exprs = exprs.into_iter();
        let clauses = of(side).map(|when| when.planned(&mut exprs)).collect::<Result<Vec<_>>>()?;
        let test = match side {
            Side::Source => in_target.clone().is_null(),
            Side::Target => in_source.clone().is_null(),
            Side::Both => {
                let doubts = [(keeps_source, &in_target), (keeps_target, &in_source)].into_iter();
                let tests = doubts.filter(|(may_lack, _)| *may_lack);
                conjunction(tests.map(|(_, mark)| mark.clone().is_not_null())).unwrap_or(lit(true))
            }
        };
        branches.extend((!clauses.is_empty()).then_some(Branch { test, clauses }));
    }
    let mut joined = joined.ok_or_else(|| internal_datafusion_err!("a write has no rows"))?;
    if keeps_target {
        let [source, table] = joined.inputs()[..] else {
            return Err(internal_datafusion_err!("a source is not joined to its target"));
        };
        let source = with_column(source.clone(), lit(true).alias(IN_SOURCE))?;
        joined = joined.with_new_exprs(joined.expressions(), vec![source, table.clone()])?;
    }
    merge.plan((target.name, target.qualifier), joined, branches)
}

fn name_all_apart(tables: &mut TableWithJoins, target: &Target) -> Result<()> {
    name_apart(&mut tables.relation, target)?;
    tables.joins.iter_mut().try_for_each(|join| name_apart(&mut join.relation, target))
}

/// Makes sure that no column of `source` can be taken for one of the target.
fn name_apart(source: &mut TableFactor, target: &Target) -> Result<()> {
    let name = match source {
        TableFactor::Derived { alias: alias @ None, .. } => {
            *alias = Some(named(Ident::new("__source")));
            None
        }
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } => Some(&alias.name),
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        TableFactor::NestedJoin { table_with_joins, .. } => {
            return name_all_apart(table_with_joins, target);
        }
        _ => None,
    };
    match name.filter(|name| target.is_called(name)) {
        Some(name) => Err(Error::invalid(format!(
            "the table that is changed and its source are both called {name}: give one of them another alias"
        ))
        .into()),
        None => Ok(()),
    }
}
