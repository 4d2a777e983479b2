//! The walk over a plan, and the nodes that need little.

use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{self, Expr, FetchType, LogicalPlan, SkipType, SortExpr};
use fluss_core::error::Result;

use super::builder::{Builder, list, refusal};
use super::rel::Rel;
use crate::calc::Calc;
use crate::delta::loose;
use crate::operators::{Limit, Unnest};
use crate::time::Timing;

/// A column of a plan, and the greatest value of it that a filter above lets through.
pub(super) type Ceiling = Option<(usize, usize)>;

/// Refuses a subquery that stands for one value and may have several rows. As a join it would
/// multiply rows in silence.
pub(super) fn check_subqueries(plan: &LogicalPlan) -> Result<()> {
    use datafusion::common::tree_node::TreeNode;

    let is_loose = |expr: &Expr| {
        Ok(
            matches!(expr, Expr::ScalarSubquery(it) if it.outer_ref_columns.is_empty() && it.subquery.max_rows().is_none_or(|rows| rows > 1)),
        )
    };
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| match expr.exists(is_loose)? {
            true => Err(refusal(
                "a subquery that stands for one value may come to have several rows",
                "Give it an aggregate such as max(), or LIMIT 1.",
            )
            .into()),
            false => Ok(TreeNodeRecursion::Continue),
        })
    })?;
    Ok(())
}

pub(super) fn options(sort: &SortExpr) -> SortOptions {
    SortOptions { descending: !sort.asc, nulls_first: sort.nulls_first }
}

impl Builder<'_> {
    pub(super) fn lower(&mut self, plan: &LogicalPlan, ceiling: Ceiling) -> Result<Rel> {
        if !self.moves(plan) {
            return Ok(self.fixed(plan));
        }
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan),
            LogicalPlan::SubqueryAlias(node) => {
                Ok(Rel { schema: Arc::clone(&node.schema), ..self.lower(&node.input, ceiling)? })
            }
            LogicalPlan::Repartition(node) => self.lower(&node.input, ceiling),
            LogicalPlan::Projection(node) => {
                let below = ceiling.and_then(|(at, most)| {
                    Some((super::rel::column_of(&node.expr[at], node.input.schema())?, most))
                });
                let rel = match &*node.input {
                    LogicalPlan::Join(join) => self.join(join, Some(&node.expr))?,
                    input => self.lower(input, below)?,
                };
                self.project(rel, &node.expr, &node.schema)
            }
            LogicalPlan::Filter(node) => self.filter(node),
            LogicalPlan::Union(node) => self.union(node),
            LogicalPlan::Unnest(node) => self.unnest(node),
            LogicalPlan::Aggregate(node) => self.aggregate(node),
            LogicalPlan::Join(node) => self.join(node, None),
            LogicalPlan::Window(node) => self.window(node, ceiling),
            LogicalPlan::Sort(node) => self.sort(node, 0, node.fetch),
            LogicalPlan::Limit(node) => self.limit(node),
            LogicalPlan::RecursiveQuery(_) => Err(refusal(
                "it is recursive",
                "Run it in batch mode, or write a join for each level.",
            )),
            other => Err(refusal(
                format!("no operator follows '{}'", other.display()),
                "Run it in batch mode.",
            )),
        }
    }

    pub(super) fn project(
        &mut self,
        mut rel: Rel,
        exprs: &[Expr],
        schema: &DFSchemaRef,
    ) -> Result<Rel> {
        let mut calc = Calc::default();
        calc.project(self.compile_all(exprs, &rel)?, loose(schema.fields()));
        let origins: Vec<_> = exprs.iter().map(|expr| rel.column(expr)).collect();
        let place = |column: &usize| origins.iter().position(|origin| *origin == Some(*column));
        let is_plain = |at: &usize| {
            schema.field(*at).data_type() == rel.schema.field(origins[*at].unwrap_or(0)).data_type()
        };
        let order = rel.order.as_ref().map(|(order, is_whole)| {
            let kept: Vec<_> = order
                .iter()
                .map_while(|(column, options)| Some((place(column).filter(is_plain)?, *options)))
                .collect();
            let is_whole = *is_whole && kept.len() == order.len();
            (kept, is_whole)
        });
        rel.timings = exprs.iter().map(|expr| self.timing(expr, &rel)).collect();
        let keys = std::mem::take(&mut rel.keys);
        rel.add_keys(keys.iter().filter_map(|key| key.iter().map(place).collect()));
        self.calc(&mut rel, "Projection", list(exprs), calc);
        Ok(Rel { schema: Arc::clone(schema), order, ..rel })
    }

    fn union(&mut self, union: &logical_expr::Union) -> Result<Rel> {
        let mut parts = Vec::new();
        for input in &union.inputs {
            let mut part = self.lower(input, None)?;
            if part.arrow() != loose(union.schema.fields()) {
                let mut calc = Calc::default();
                calc.project(
                    super::scans::columns(&part.arrow(), 0..part.width()),
                    loose(union.schema.fields()),
                );
                self.calc(&mut part, "Projection", list(union.schema.columns()), calc);
            }
            parts.push(part);
        }
        let node =
            self.node("Union", String::new(), Calc::default(), &parts.iter().collect::<Vec<_>>());
        let mut rel = Rel::new(node, &union.schema, parts.iter().any(|part| part.retracts));
        let both = |a: Option<Timing>, b: Option<Timing>| {
            let (mut a, b) = a.zip(b).filter(|(a, b)| (a.role, &a.zone) == (b.role, &b.zone))?;
            a.inputs.extend(b.inputs);
            Some(Timing { lag: a.lag.max(b.lag), ..a })
        };
        for (column, timing) in rel.timings.iter_mut().enumerate() {
            *timing = parts.iter().map(|part| part.timings[column].clone()).reduce(both).flatten();
        }
        Ok(rel)
    }

    fn unnest(&mut self, unnest: &logical_expr::Unnest) -> Result<Rel> {
        let input = self.lower(&unnest.input, None)?;
        let node = self.node(
            "Unnest",
            list(&unnest.exec_columns),
            Unnest::new(unnest, self.state.task_ctx()),
            &[&input],
        );
        let timings =
            unnest.dependency_indices.iter().map(|from| input.timings[*from].clone()).collect();
        Ok(Rel { timings, input: input.input, ..Rel::new(node, &unnest.schema, input.retracts) })
    }

    /// Changes have no order, so `ORDER BY` counts only for a limit, and for showing the result.
    fn sort(&mut self, sort: &logical_expr::Sort, skip: usize, end: Option<usize>) -> Result<Rel> {
        let mut rel = self.lower(&sort.input, None)?;
        if skip > 0 || end.is_some() {
            let schema = Arc::clone(&rel.schema);
            rel = self.top(rel, (&[], &sort.expr), skip..end.unwrap_or(usize::MAX), &schema)?;
        }
        let plain = |by: &SortExpr| {
            Some((rel.schema.maybe_index_of_column(by.expr.try_as_col()?)?, options(by)))
        };
        let order: Vec<_> = sort.expr.iter().map_while(plain).collect();
        let is_whole = order.len() == sort.expr.len();
        Ok(Rel { order: Some((order, is_whole)), ..rel })
    }

    fn limit(&mut self, limit: &logical_expr::Limit) -> Result<Rel> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return Err(refusal("its LIMIT or OFFSET is not a number", "Give a constant."));
        };
        let end = fetch.map(|fetch| fetch.saturating_add(skip));
        if let LogicalPlan::Sort(sort) = &*limit.input {
            return self.sort(sort, skip, end.into_iter().chain(sort.fetch).min());
        }
        let (rel, end) = (self.lower(&limit.input, None)?, end.unwrap_or(usize::MAX));
        if rel.retracts || rel.order.is_some() {
            let (order, true) = rel.order.clone().unwrap_or((Vec::new(), true)) else {
                return Err(refusal(
                    "its LIMIT stands apart from its ORDER BY",
                    "Put both in one SELECT.",
                ));
            };
            let by = |(column, it): &(usize, SortOptions)| {
                Expr::from(rel.schema.qualified_field(*column)).sort(!it.descending, it.nulls_first)
            };
            let (by, schema, order) = (
                order.iter().map(by).collect::<Vec<_>>(),
                Arc::clone(&rel.schema),
                rel.order.clone(),
            );
            return Ok(Rel { order, ..self.top(rel, (&[], &by), skip..end, &schema)? });
        }
        let range = skip as i64..i64::try_from(end).unwrap_or(i64::MAX);
        let operator = Limit { count: self.layout.table(), is_spent: false, range: range.clone() };
        let node = self.node("Limit", format!("rows {range:?}"), operator, &[&rel]);
        Ok(Rel { node, branch: None, limit: fetch.map(|_| node).or(rel.limit), ..rel })
    }
}
