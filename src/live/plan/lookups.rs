//! Joins that look each row's key up in a primary-key table.

use std::sync::Arc;

use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self, Expr, LogicalPlan, Operator, TableScan};
use fluss_client::read::{FlussSource, Lookups};
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use fluss_provider::FlussTable;

use super::builder::{Builder, Scope};
use super::filters::comparison;
use super::joins::{describe, side_of};
use super::rel::{Rel, column_of};
use crate::calc::Calc;
use crate::codec::Codec;
use crate::delta::loose;
use crate::operators::join::{Lone, Lookup};
use crate::tables::AsOf;

/// The scan below `plan`, if only filters and projections lie between them.
fn scan_of(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            scan_of(plan.inputs().first()?)
        }
        _ => None,
    }
}

/// The table's column whose values column `index` of such a plan has.
fn origin(plan: &LogicalPlan, index: usize) -> Option<usize> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            Some(scan.projection.as_ref().map_or(index, |columns| columns[index]))
        }
        LogicalPlan::Projection(node) => {
            origin(&node.input, column_of(&node.expr[index], node.input.schema())?)
        }
        other => origin(other.inputs().first()?, index),
    }
}

/// The table's columns that the filters of such a plan fix, each with its value.
fn constants(plan: &LogicalPlan) -> Vec<(usize, &Expr)> {
    let mut found = plan.inputs().first().map_or_else(Vec::new, |input| constants(input));
    if let LogicalPlan::Filter(filter) = plan {
        for condition in split_conjunction(&filter.predicate) {
            if let Some((column, Operator::Eq, value)) =
                comparison(condition, |_, value| value.as_literal().is_some())
            {
                found.extend(
                    column_of(column, plan.schema())
                        .and_then(|at| origin(plan, at))
                        .map(|column| (column, value)),
                );
            }
        }
    }
    found
}

/// Whether `plan` reads a table that is marked to be looked up.
pub(super) fn is_marked(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| table.is::<AsOf>()))
}

impl Builder<'_> {
    /// The table to look up in place of `scan`, and whether the query demands that.
    fn looked_up(&self, scan: &TableScan) -> Result<Option<(FlussSource, bool)>> {
        let Ok(table) = source_as_provider(&scan.source) else { return Ok(None) };
        let marked = table.downcast_ref::<AsOf>();
        let Some(source) = marked
            .map_or(&table, |it| &it.table)
            .downcast_ref::<FlussTable>()
            .map(|it| it.source().clone())
        else {
            return Ok(None);
        };
        Ok(match (self.scope, source.only_table()) {
            (Scope::Bounded, _) => None,
            _ if marked.is_some() => Some((source, true)),
            (Scope::Streams, Some(table))
                if table.has_primary_key() && source.client().lookup_join_rows() > 0 =>
            {
                let asked = source.clone();
                runtime::block_on(async move { asked.is_all_in_fluss(&table).await })?
                    .then_some((source, false))
            }
            _ => None,
        })
    }

    fn chain(&self, plan: &LogicalPlan) -> Result<Calc> {
        let mut calc =
            plan.inputs().first().map_or_else(|| Ok(Calc::default()), |input| self.chain(input))?;
        match plan {
            LogicalPlan::Filter(node) => {
                calc.filter(self.physical(&node.predicate, node.input.schema())?)
            }
            LogicalPlan::Projection(node) => {
                let exprs = node.expr.iter().map(|expr| self.physical(expr, node.input.schema()));
                calc.project(exprs.collect::<Result<_>>()?, loose(node.schema.fields()));
            }
            _ => {}
        }
        Ok(calc)
    }

    /// `join` as a lookup, if it is to be one.
    pub(super) fn lookup(&mut self, join: &logical_expr::Join) -> Result<Option<Rel>> {
        for (side, input, table) in [(0, &join.left, &join.right), (1, &join.right, &join.left)] {
            let Some(scan) = scan_of(table).filter(|_| !self.moves(table)) else { continue };
            let Some((source, is_demanded)) = self.looked_up(scan)? else { continue };
            let joined = join.on.iter().filter_map(|pair| {
                Some((
                    origin(table, column_of(side_of(pair, 1 - side), table.schema())?)?,
                    side_of(pair, side),
                ))
            });
            let known: Vec<_> = joined.chain(constants(table)).collect();
            let value =
                |column| known.iter().find(|(known, _)| *known == column).map(|(_, value)| *value);
            let lookups = Lookups::new(&source, |column| value(column).is_some(), false);
            let Some(lookups) =
                lookups.filter(|_| Lone::of(join.join_type)[1 - side] == Lone::Nothing)
            else {
                if !is_demanded {
                    continue;
                }
                let table = source.first_table();
                return Err(Error::invalid(format!(
                    "FOR SYSTEM_TIME AS OF needs an inner or a left join in which the primary key of {} ({}) is equal to values \
                     of the other side, or else its bucket key, if that begins the primary key. Without the clause, the join takes any condition.",
                    table.name,
                    table.definition.primary_key.join(", ")
                )));
            };
            let (rel, found, shape) =
                (self.lower(input, None)?, Rel::new(0, table.schema(), false), self.shape(join)?);
            let offset = if shape.emits_pairs() { side * found.width() } else { 0 };
            let is_single = !shape.emits_pairs() || lookups.way() == "key";
            let codecs = [Codec::of(rel.schema.fields())?, Codec::of(join.schema.fields())?];
            let operator = Lookup {
                keys: [
                    self.keys(join.on.iter().map(|pair| side_of(pair, side)), &rel)?,
                    self.keys(join.on.iter().map(|pair| side_of(pair, 1 - side)), &found)?,
                ],
                wanted: self.compile_all(lookups.columns().into_iter().filter_map(value), &rel)?,
                projection: scan
                    .projection
                    .clone()
                    .unwrap_or_else(|| (0..source.layout().width).collect()),
                calc: self.chain(table)?,
                emitted: rel.retracts.then(|| (self.layout.table(), codecs)),
                lookups: Arc::new(lookups),
                shape,
                side,
            };
            let rows = table.display_indent().to_string();
            let detail = format!(
                "{} by {}, {}",
                source.first_table().name,
                operator.lookups.way(),
                describe(join)
            );
            let node = self.node("LookupJoin", detail, operator, &[&rel]);
            let steps = rows
                .lines()
                .map(str::trim)
                .filter(|line| line.starts_with("Filter") || line.starts_with("Projection"));
            self.labels[node].lines[0].extend(steps.map(|line| format!(", {line}")));
            let mut joined = Rel::new(node, &join.schema, rel.retracts);
            joined.timings[offset..offset + rel.width()].clone_from_slice(&rel.timings);
            joined.add_keys(
                rel.keys
                    .iter()
                    .filter(|_| is_single)
                    .map(|key| key.iter().map(|column| column + offset).collect()),
            );
            return Ok(Some(joined));
        }
        Ok(None)
    }
}
