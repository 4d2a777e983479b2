//! Joins, and what is known of their results.

use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::{DFSchema, JoinType, NullEquality};
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{self, Expr, LogicalPlan, LogicalPlanBuilder, Operator, col, lit};
use fluss_core::error::Result;

use super::builder::{Builder, check_repeatable, list, refusal};
use super::filters::comparison;
use super::rel::Rel;
use crate::codec::Codec;
use crate::delta::loose;
use crate::operators::Agenda;
use crate::operators::join::{Deadline, Join, Lone, Shape, Side};
use crate::time::{Role, Timing};

fn reads_only(expr: &Expr, schema: &DFSchema) -> bool {
    expr.column_refs().iter().all(|column| schema.has_column(column))
}

pub(super) fn side_of(pair: &(Expr, Expr), side: usize) -> &Expr {
    if side == 0 { &pair.0 } else { &pair.1 }
}

pub(super) fn describe(join: &logical_expr::Join) -> String {
    let equals = if join.null_equality == NullEquality::NullEqualsNull { "<=>" } else { "=" };
    let on = join.on.iter().map(|(left, right)| format!("{left} {equals} {right}"));
    format!("{} on [{}]", join.join_type, list(on.chain(join.filter.iter().map(Expr::to_string))))
}

/// `x NOT IN (SELECT y …)` as two plain anti joins. The second drops every row if some `y` is NULL,
/// and a row whose `x` is NULL if there is any `y`.
fn without_null_awareness(join: &logical_expr::Join) -> Result<LogicalPlan> {
    let ([(x, y)], None, JoinType::LeftAnti) = (join.on.as_slice(), &join.filter, join.join_type)
    else {
        return Err(refusal(
            "its NOT IN has conditions that NULL makes unknown",
            "Write it with NOT EXISTS.",
        ));
    };
    let counts = [count(lit(1)).alias("__all"), count(y.clone()).alias("__known")];
    let summary = LogicalPlanBuilder::new_from_arc(Arc::clone(&join.right))
        .aggregate(Vec::<Expr>::new(), counts)?
        .project([
            col("__all").gt(col("__known")).alias("__has_null"),
            col("__all").gt(lit(0_i64)).alias("__has_any"),
        ])?;
    let is_unknown = col("__has_null").or(x.clone().is_null().and(col("__has_any")));
    let plain = LogicalPlan::Join(logical_expr::Join { null_aware: false, ..join.clone() });
    Ok(LogicalPlanBuilder::from(plain)
        .join_on(summary.build()?, JoinType::LeftAnti, [is_unknown])?
        .build()?)
}

impl Builder<'_> {
    /// `used` are the expressions that read the result, if those are known.
    pub(super) fn join(&mut self, join: &logical_expr::Join, used: Option<&[Expr]>) -> Result<Rel> {
        if join.null_aware {
            return self.lower(&without_null_awareness(join)?, None);
        }
        if let Some(rel) = self.lookup(join)? {
            return Ok(rel);
        }
        let rels = [self.lower(&join.left, None)?, self.lower(&join.right, None)?];
        for own in (0..2).filter(|_| join.on.is_empty() && join.join_type == JoinType::Inner) {
            let (rel, other) = (&rels[own], &rels[1 - own]);
            let is_apart = |value: &Expr, bound: &Expr| {
                reads_only(value, &rel.schema) && reads_only(bound, &other.schema)
            };
            if !other.is_fixed
                && other.is_unique_in(&[])
                && used.is_some_and(|used| used.iter().all(|expr| reads_only(expr, &rel.schema)))
                && let Some((value, op, bound)) =
                    join.filter.as_ref().and_then(|it| comparison(it, is_apart))
                && op != Operator::Eq
            {
                return self.threshold((rel.clone(), value), op, (other, bound), false);
            }
        }
        self.symmetric(join, rels)
    }

    pub(super) fn shape(&self, join: &logical_expr::Join) -> Result<Shape> {
        let (left, right) = (join.left.schema(), join.right.schema());
        let both = left.iter().chain(right.iter()).map(|(table, field)| {
            (table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))
        });
        let filter = join.filter.as_ref().map(|filter| {
            self.physical(filter, &DFSchema::new_with_metadata(both.collect(), Default::default())?)
        });
        Ok(Shape {
            schema: loose(join.schema.fields()),
            both: loose(&left.fields().iter().chain(right.fields()).cloned().collect::<Fields>()),
            filter: filter.transpose()?,
            lone: Lone::of(join.join_type),
            nulls_match: join.null_equality == NullEquality::NullEqualsNull,
        })
    }

    /// An expression of side `own` that no matching row's time lies after, with its timing and that time's.
    fn reach(
        &mut self,
        join: &logical_expr::Join,
        rels: &[Rel; 2],
        own: usize,
    ) -> Option<(Expr, Timing, Timing)> {
        let (rel, other) = (&rels[own], &rels[1 - own]);
        let is_apart =
            |a: &Expr, b: &Expr| reads_only(a, &rel.schema) && reads_only(b, &other.schema);
        let conditions = join
            .filter
            .iter()
            .flat_map(split_conjunction)
            .filter_map(|it| comparison(it, is_apart));
        let bounds = conditions
            .filter(|(_, op, _)| matches!(op, Operator::Eq | Operator::Gt | Operator::GtEq));
        let equal =
            join.on.iter().map(|pair| (side_of(pair, own), Operator::Eq, side_of(pair, 1 - own)));
        equal.chain(bounds).find_map(|(time, _, others)| {
            let (a, b) = (self.timing(time, rel)?, self.timing(others, other)?);
            (a.zone == b.zone && ![a.role, b.role].contains(&Role::WindowStart))
                .then(|| (time.clone(), a, b))
        })
    }

    fn symmetric(&mut self, join: &logical_expr::Join, rels: [Rel; 2]) -> Result<Rel> {
        let (shape, has_fixed) = (self.shape(join)?, rels.iter().any(|rel| rel.is_fixed));
        let appends = rels.iter().all(|rel| !rel.retracts);
        if !(has_fixed && appends) {
            let mut exprs =
                join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter);
            exprs
                .try_for_each(|expr| check_repeatable(expr, "stands in the condition of a join"))?;
        }
        let reaches = self
            .reach(join, &rels, 0)
            .zip(self.reach(join, &rels, 1))
            .filter(|_| appends)
            .map(<[_; 2]>::from);
        let (lone, emits_pairs) = (shape.lone, shape.emits_pairs());
        let mut timings = rels.clone().map(|rel| vec![None; rel.width()]);
        let mut side = |own: usize| -> Result<Side> {
            let (rel, other, mut deadline) = (&rels[own], &rels[1 - own], None);
            if let Some((time, own_timing, others)) = reaches.as_ref().map(|both| &both[own]) {
                // A row may still come whose time equals the watermark, unless it is of a window.
                let grace = i64::from(others.role != Role::WindowEnd);
                let other = Timing {
                    inputs: &others.inputs | &own_timing.inputs,
                    lag: others.lag + grace,
                    ..others.clone()
                };
                self.awaits(&other);
                let held = |it: &Timing| Timing {
                    inputs: &it.inputs | &other.inputs,
                    lag: it.lag + (other.lag - own_timing.lag).max(0),
                    ..it.clone()
                };
                timings[own] = rel.timings.iter().map(|timing| timing.as_ref().map(held)).collect();
                deadline = Some(Deadline {
                    time: self.compile(time, rel)?,
                    own: own_timing.clone(),
                    other,
                    agenda: Agenda::new(&mut self.layout),
                });
            } else if other.is_fixed && lone[1 - own] == Lone::Nothing {
                timings[own].clone_from(&rel.timings);
            }
            Ok(Side {
                key: self.keys(join.on.iter().map(|pair| side_of(pair, own)), rel)?,
                codec: Codec::of(rel.schema.fields())?,
                rows: (!other.is_fixed).then(|| self.layout.table()),
                deadline,
            })
        };
        let (sides, is_timed) = ([side(0)?, side(1)?], reaches.is_some());
        let operator = Join { shape, sides, expires: !is_timed && !has_fixed };
        let node = self.node(
            if is_timed { "IntervalJoin" } else { "Join" },
            describe(join),
            operator,
            &[&rels[0], &rels[1]],
        );
        let takes_back =
            (0..2).any(|own| lone[own].awaits() && !rels[1 - own].is_fixed && !is_timed);
        let mut rel = Rel::new(node, &join.schema, !appends || takes_back);
        if emits_pairs {
            rel.timings = timings.concat();
            rel.add_keys(pair_keys(join, &rels, lone));
        } else {
            let own = usize::from(lone[0] == Lone::Nothing);
            rel.timings[..rels[own].width()].clone_from_slice(&timings[own]);
            rel.add_keys(rels[own].keys.clone());
        }
        Ok(rel)
    }
}

/// The keys of a join's result that has the columns of both sides.
fn pair_keys(join: &logical_expr::Join, rels: &[Rel; 2], lone: [Lone; 2]) -> Vec<Vec<usize>> {
    let shifted = |own: usize| {
        rels[own].keys.iter().map(move |key| {
            key.iter().map(|column| column + own * rels[0].width()).collect::<Vec<_>>()
        })
    };
    let mut keys = Vec::new();
    for own in (0..2).filter(|own| lone[1 - own] == Lone::Nothing) {
        let joined: Vec<_> = join
            .on
            .iter()
            .filter_map(|pair| rels[1 - own].column(side_of(pair, 1 - own)))
            .collect();
        keys.extend(shifted(own).filter(|_| rels[1 - own].is_unique_in(&joined)));
    }
    // In a full join, the padded rows of the two sides differ only if a key cannot be NULL.
    let is_strict = |column: &usize| match column.checked_sub(rels[0].width()) {
        Some(column) => !rels[1].schema.field(column).is_nullable(),
        None => !rels[0].schema.field(*column).is_nullable(),
    };
    let both =
        shifted(0).flat_map(|left| shifted(1).map(move |right| [left.clone(), right].concat()));
    keys.extend(both.filter(|key| lone.contains(&Lone::Nothing) || key.iter().any(is_strict)));
    if join.join_type == JoinType::Inner {
        let equal = join.on.iter().filter_map(|(left, right)| {
            Some((rels[0].column(left)?, rels[1].column(right)? + rels[0].width()))
        });
        let equal: Vec<_> = equal.collect();
        let twin = |column: &usize, to_right: bool| {
            let pair = equal.iter().find(|(left, right)| column == left || column == right);
            pair.map_or(*column, |(left, right)| if to_right { *right } else { *left })
        };
        let twins = keys.iter().flat_map(|key| {
            [false, true].map(|to_right| key.iter().map(|it| twin(it, to_right)).collect())
        });
        keys.extend(twins.collect::<Vec<_>>());
    }
    keys
}
