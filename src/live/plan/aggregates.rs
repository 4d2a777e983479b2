//! `GROUP BY`, with windows and with grouping sets.

use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{self, Expr, GroupingSet};
use datafusion::physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion::physical_expr::expressions::Literal;
use fluss_core::error::{Error, Result};

use super::builder::{Builder, check_repeatable, list};
use super::rel::Rel;
use super::scans::columns;
use crate::calc::Calc;
use crate::delta::loose;
use crate::operators::aggregate::{Aggregate, Call};
use crate::operators::{Expand, Keys};
use crate::time::Role;

/// For each grouping set, which of `all` it groups by.
fn sets(grouping: &GroupingSet, all: &[&Expr]) -> Result<Vec<Vec<bool>>> {
    let of = |set: &[Expr]| all.iter().map(|expr| set.contains(expr)).collect();
    Ok(match grouping {
        GroupingSet::GroupingSets(sets) => sets.iter().map(|set| of(set)).collect(),
        GroupingSet::Rollup(exprs) => (0..=exprs.len()).map(|count| of(&exprs[..count])).collect(),
        GroupingSet::Cube(exprs) if exprs.len() > 12 => {
            return Err(Error::invalid("a live CUBE has at most 12 columns"));
        }
        GroupingSet::Cube(exprs) => {
            let subset = |bits: usize| {
                exprs
                    .iter()
                    .enumerate()
                    .filter(|(at, _)| bits >> at & 1 == 1)
                    .map(|(_, it)| it.clone())
                    .collect::<Vec<_>>()
            };
            (0..1 << exprs.len()).map(|bits| of(&subset(bits))).collect()
        }
    })
}

impl Builder<'_> {
    pub(super) fn aggregate(&mut self, plan: &logical_expr::Aggregate) -> Result<Rel> {
        let mut input = self.lower(&plan.input, None)?;
        let width = plan.schema.fields().len() - plan.aggr_expr.len();
        let (key, lasting, closing) = match plan.group_expr.as_slice() {
            [Expr::GroupingSet(grouping)] => {
                let (key, lasting) = self.expand(&mut input, plan, grouping)?;
                (key, lasting, None)
            }
            keys => (
                self.keys(keys, &input)?,
                Vec::from_iter(keys.is_empty().then(Vec::new)),
                self.closing(keys, &input)?,
            ),
        };
        let (schema, context, mut calls) =
            (input.arrow(), PhysicalPlanningContext::default(), Vec::new());
        for expr in &plan.aggr_expr {
            if input.retracts {
                check_repeatable(expr, "is computed again when its row is updated or deleted")?;
            }
            let lowered = LoweredAggregateBuilder::new(
                expr,
                &input.schema,
                &schema,
                self.state.execution_props(),
                &context,
            );
            calls.push(Call::new(lowered.build()?, &schema, input.retracts, &mut self.layout)?);
        }
        let (closes, groups) = (closing.is_some(), self.layout.table());
        let operator =
            Aggregate::new(loose(plan.schema.fields()), key, calls, groups, lasting, closing);
        let detail = format!("by [{}], [{}]", list(&plan.group_expr), list(&plan.aggr_expr));
        let node = self.node(
            if closes { "WindowAggregate" } else { "Aggregate" },
            detail,
            operator,
            &[&input],
        );
        let mut rel = Rel::new(node, &plan.schema, !closes);
        let timings: Vec<_> = plan.group_expr.iter().map(|key| self.timing(key, &input)).collect();
        let is_derived = |at: &usize| {
            timings
                .get(*at)
                .is_some_and(|it| it.as_ref().is_some_and(|it| it.role == Role::WindowTime))
        };
        rel.add_keys([(0..width).filter(|at| !closes || !is_derived(at)).collect()]);
        if closes {
            rel.timings[..width].clone_from_slice(&timings);
            rel.timings = rel.window_timings();
        }
        Ok(rel)
    }

    /// Gives each row of `input` once for each set, with the set's key after its own columns. Returns
    /// that key, and its values for the sets that have a group even without rows.
    fn expand(
        &mut self,
        input: &mut Rel,
        plan: &logical_expr::Aggregate,
        grouping: &GroupingSet,
    ) -> Result<(Keys, Vec<Vec<u8>>)> {
        let exprs = grouping_set_to_exprlist(&plan.group_expr)?;
        let (sets, values) =
            (sets(grouping, &exprs)?, self.compile_all(exprs.iter().copied(), input)?);
        let key_fields = &plan.schema.fields()[..=exprs.len()];
        let schema =
            loose(&input.schema.fields().iter().chain(key_fields).cloned().collect::<Fields>());
        let key = Keys::new(columns(&schema, input.width()..schema.fields().len()), &schema)?;
        let (mut calcs, mut lasting) = (Vec::new(), Vec::new());
        for (at, set) in sets.iter().enumerate() {
            // DataFusion's number of a set: how many like it came before, then a bit for each key left out.
            let before = sets[..at].iter().filter(|other| *other == set).count() as u64;
            let id =
                ScalarValue::from(set.iter().fold(before, |id, is_in| id << 1 | u64::from(!is_in)));
            let mut constants = key_fields
                .iter()
                .map(|field| ScalarValue::try_from(field.data_type()))
                .collect::<Result<Vec<_>, _>>()?;
            constants[exprs.len()] = id.cast_to(key_fields[exprs.len()].data_type())?;
            if !set.contains(&true) {
                let arrays =
                    constants.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?;
                lasting.push(key.codec.encode(&arrays)?.get(0).to_vec());
            }
            let mut projected = columns(&schema, 0..input.width());
            for (column, constant) in constants.into_iter().enumerate() {
                projected.push(if set.get(column) == Some(&true) {
                    Arc::clone(&values[column])
                } else {
                    Arc::new(Literal::new(constant))
                });
            }
            let mut calc = Calc::default();
            calc.project(projected, Arc::clone(&schema));
            calcs.push(calc);
        }
        input.node = self.node("Expand", format!("{} sets", sets.len()), Expand(calcs), &[input]);
        Ok((key, lasting))
    }
}
