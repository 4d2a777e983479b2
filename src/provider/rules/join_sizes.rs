//! How many rows a join of our scans gives, for the choice of the side that the next join holds.
//!
//! Fluss counts no distinct values. DataFusion then takes every key for unique, so a join never has more
//! rows than its smaller input, and all of a fact table can become a hash table. Here the keys are those of
//! the smaller of the two tables that they come from, as with a foreign key.

use std::sync::Arc;

use datafusion::common::stats::Precision;
use datafusion::common::{JoinSide, JoinType, Result, Statistics};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsResult,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};

use crate::exec::{ScanExec, selectivity};

/// Gives the rows of the nodes from a join upwards. DataFusion estimates all others.
#[derive(Debug)]
pub(super) struct JoinSizes;

struct Size {
    rows: f64,
    /// For each column, the rows of the table that it comes from, if it does.
    domains: Vec<Option<f64>>,
    has_join: bool,
}

impl StatisticsProvider for JoinSizes {
    fn compute_statistics(
        &self,
        plan: &dyn ExecutionPlan,
        inputs: &[ExtendedStatistics],
    ) -> Result<StatisticsResult> {
        let inputs = inputs.iter().map(|input| input.get_extension()).collect::<Option<Vec<_>>>();
        let Some(size) = inputs.and_then(|inputs| Size::of(plan, &inputs)) else {
            return Ok(StatisticsResult::Delegate);
        };
        let mut statistics = ExtendedStatistics::new_arc(match size.has_join {
            true => Arc::new(
                Statistics::new_unknown(&plan.schema())
                    .with_num_rows(Precision::Inexact(size.rows.ceil() as usize)),
            ),
            false => StatisticsContext::new().compute(plan, &StatisticsArgs::new())?,
        });
        statistics.set_extension(size);
        Ok(StatisticsResult::Computed(statistics))
    }
}

/// The rows that `plan` is expected to give, if it has only our scans and operators that are known here.
pub(super) fn rows(plan: &dyn ExecutionPlan) -> Option<f64> {
    Size::of_all(plan).map(|size| size.rows)
}

impl Size {
    fn of_all(plan: &dyn ExecutionPlan) -> Option<Self> {
        let inputs = plan.children().into_iter().map(|input| Self::of_all(&**input));
        Self::of(plan, &inputs.collect::<Option<Vec<_>>>()?.iter().collect::<Vec<_>>())
    }

    fn of(plan: &dyn ExecutionPlan, inputs: &[&Self]) -> Option<Self> {
        let size = match *inputs {
            [] => {
                let (all, kept) = plan.downcast_ref::<ScanExec>()?.rows()?;
                let domains = vec![Some(all); plan.schema().fields().len()];
                Self { rows: kept, domains, has_join: false }
            }
            [input] => input.through(plan)?,
            [left, right] => Self::of_join(plan.downcast_ref()?, left, right),
            _ => return None,
        };
        Some(Self { rows: size.rows.min(plan.fetch().map_or(f64::MAX, |n| n as f64)), ..size })
    }

    fn domain(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<f64> {
        match expr.downcast_ref::<CastExpr>() {
            Some(cast) => self.domain(cast.expr()),
            None => *self.domains.get(expr.downcast_ref::<Column>()?.index())?,
        }
    }

    fn through(&self, plan: &dyn ExecutionPlan) -> Option<Self> {
        let (rows, domains) = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            (self.rows, projection.expr().iter().map(|it| self.domain(&it.expr)).collect())
        } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            let rows = self.rows * selectivity::of(&**filter.predicate());
            (rows, projected(&self.domains, filter.projection().as_deref()))
        } else {
            let aggregate = plan.downcast_ref::<AggregateExec>()?;
            let keys = Some(aggregate.group_expr()).filter(|keys| keys.is_single())?.expr();
            let domains: Vec<_> = keys.iter().map(|(key, _)| self.domain(key)).collect();
            let groups = domains.iter().map(|domain| domain.unwrap_or(self.rows)).product();
            let is_partial = *aggregate.mode() == AggregateMode::Partial;
            (if is_partial { self.rows } else { self.rows.min(groups) }, domains)
        };
        Some(Self { rows, domains, has_join: self.has_join })
    }

    fn of_join(join: &HashJoinExec, left: &Self, right: &Self) -> Self {
        let keys = join.on().iter().map(|(l, r)| {
            left.domain(l).unwrap_or(left.rows).min(right.domain(r).unwrap_or(right.rows))
        });
        let pairs = left.rows * right.rows / keys.fold(1.0, f64::max);
        let rows = match join.join_type() {
            JoinType::Inner => pairs,
            JoinType::Left => pairs.max(left.rows),
            JoinType::Right => pairs.max(right.rows),
            JoinType::Full => pairs.max(left.rows).max(right.rows),
            JoinType::LeftSemi => pairs.min(left.rows),
            JoinType::RightSemi => pairs.min(right.rows),
            JoinType::LeftAnti | JoinType::LeftMark => left.rows,
            JoinType::RightAnti | JoinType::RightMark => right.rows,
        };
        let (_, columns) =
            build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
        let domains = columns.iter().map(|column| match column.side {
            JoinSide::Left => *left.domains.get(column.index)?,
            JoinSide::Right => *right.domains.get(column.index)?,
            JoinSide::None => None,
        });
        let domains = projected(&domains.collect::<Vec<_>>(), join.projection.as_deref());
        Self { rows, domains, has_join: true }
    }
}

fn projected(domains: &[Option<f64>], projection: Option<&[usize]>) -> Vec<Option<f64>> {
    match projection {
        Some(columns) => columns.iter().map(|column| *domains.get(*column)?).collect(),
        None => domains.to_vec(),
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{explain, sized_tables};

    #[tokio::test]
    async fn facts_that_are_joined_to_a_small_table_are_still_many() {
        let ctx = sized_tables();
        for (filter, built) in [("true", "db.keyed"), ("m.note = 'a'", "db.medium")] {
            let sql = format!(
                "SELECT m.price, l.price AS p, o.price AS q FROM medium m JOIN large l ON m.k = l.k \
                 JOIN keyed o ON l.day = o.day WHERE {filter}"
            );
            let plan = explain(&ctx, &sql).await;
            let first = plan.lines().find(|line| line.contains("FlussScanExec")).unwrap();
            assert!(first.contains(built), "{plan}");
        }
    }
}
