//! Window functions, each by the cheapest operator that is right for it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    self, Expr, SortExpr, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, WindowExpr};
use datafusion::physical_planner::create_window_expr;
use fluss_core::error::{Error, Result};

use super::builder::{Builder, check_repeatable, list};
use super::lower::{Ceiling, options};
use super::rel::Rel;
use crate::codec::Codec;
use crate::delta::loose;
use crate::operators::aggregate::Folder;
use crate::operators::{Agenda, Keys, Over, Partitions, Reach, Sessions, Ties, Top, Window};
use crate::time::{Role, Timing};
use crate::windows::{Edge, SessionEdge, length};

/// `PARTITION BY` and `ORDER BY`.
type Arrangement<'a> = (&'a [Expr], &'a [SortExpr]);

fn call(expr: &Expr) -> Result<&WindowFunction> {
    match expr {
        Expr::Alias(alias) => call(&alias.expr),
        Expr::WindowFunction(call) => Ok(call),
        other => Err(Error::other(format!("{other} is not a window function"))),
    }
}

fn arrangement(call: &WindowFunction) -> Arrangement<'_> {
    (&call.params.partition_by, &call.params.order_by)
}

fn session_edge(call: &WindowFunction) -> Option<&SessionEdge> {
    let WindowFunctionDefinition::WindowUDF(function) = &call.fun else { return None };
    function.inner().downcast_ref()
}

impl Builder<'_> {
    pub(super) fn window(&mut self, plan: &logical_expr::Window, ceiling: Ceiling) -> Result<Rel> {
        let mut rel = self.lower(&plan.input, None)?;
        let calls = plan
            .window_expr
            .iter()
            .map(|expr| Ok((expr, call(expr)?)))
            .collect::<Result<Vec<_>>>()?;
        for alike in calls.chunk_by(|a, b| arrangement(a.1) == arrangement(b.1)) {
            let columns = plan
                .schema
                .iter()
                .take(rel.width() + alike.len())
                .map(|(table, field)| (table.cloned(), Arc::clone(field)));
            let schema =
                Arc::new(DFSchema::new_with_metadata(columns.collect(), Default::default())?);
            rel = match (alike, ceiling) {
                ([(_, only)], Some((column, most)))
                    if column == rel.width() && only.fun.name() == "row_number" =>
                {
                    self.top(rel, arrangement(only), 0..most, &schema)?
                }
                _ => self.functions(rel, alike, &schema)?,
            };
        }
        Ok(rel)
    }

    fn partitions(
        &mut self,
        rel: &Rel,
        (keys, order): Arrangement<'_>,
    ) -> Result<(Partitions, bool)> {
        let by = order
            .iter()
            .map(|by| Ok(PhysicalSortExpr::new(self.compile(&by.expr, rel)?, options(by))));
        let both =
            (self.keys(keys, rel)?, Keys::sorted(&by.collect::<Result<Vec<_>>>()?, &rel.arrow())?);
        let closing = self.closing(keys, rel)?;
        let closes = closing.is_some();
        Ok((Partitions::new(rel.arrow(), both, closing, &mut self.layout)?, closes))
    }

    /// What is known of the rows of `input` once `node` has given them more columns.
    fn widened(node: usize, input: &Rel, schema: &DFSchemaRef, closes: bool) -> Rel {
        let mut rel = Rel { keys: input.keys.clone(), ..Rel::new(node, schema, !closes) };
        if closes {
            rel.timings[..input.width()].clone_from_slice(&input.window_timings());
        }
        rel
    }

    /// The rows at `places` of each key. If `schema` has one more column, that is the place.
    pub(super) fn top(
        &mut self,
        input: Rel,
        (keys, order): Arrangement<'_>,
        places: Range<usize>,
        schema: &DFSchemaRef,
    ) -> Result<Rel> {
        let time = order.first().and_then(|by| Some((self.timing(&by.expr, &input)?, by.asc)));
        let keeps_last = matches!(time, Some((_, false)));
        // Rows come in the order of the clock, so none that is among the first is ever displaced.
        let is_final = !input.retracts
            && order.len() == 1
            && time.is_some_and(|(time, asc)| asc && time.is_clock() && time.role == Role::Instant);
        let (partitions, closes) = self.partitions(&input, (keys, order))?;
        let ties = (!input.retracts)
            .then(|| (if keeps_last { Ties::Later } else { Ties::Earlier })(self.layout.table()));
        let detail =
            format!("places {places:?} by [{}] in the order [{}]", list(keys), list(order));
        let operator = Top::new(partitions, places.clone(), ties, loose(schema.fields()));
        let node = self.node(if closes { "WindowTop" } else { "Top" }, detail, operator, &[&input]);
        let mut rel = Self::widened(node, &input, schema, closes);
        if is_final && !closes {
            rel.retracts = false;
            rel.timings[..input.width()].clone_from_slice(&input.timings);
        }
        if let Some(mut key) = keys.iter().map(|key| input.column(key)).collect::<Option<Vec<_>>>()
        {
            key.extend((places.len() > 1).then_some(input.width()));
            rel.add_keys(key.iter().all(|column| *column < rel.width()).then_some(key));
        }
        Ok(rel)
    }

    fn functions(
        &mut self,
        input: Rel,
        calls: &[(&Expr, &WindowFunction)],
        schema: &DFSchemaRef,
    ) -> Result<Rel> {
        let ((keys, order), context) =
            (arrangement(calls[0].1), PhysicalPlanningContext::default());
        let (detail, mut functions) = (list(calls.iter().map(|(expr, _)| expr)), Vec::new());
        for (expr, _) in calls {
            check_repeatable(
                expr,
                "stands in a window function, which is computed again as rows come",
            )?;
            functions.push(create_window_expr(
                expr,
                &input.schema,
                self.state.execution_props(),
                &context,
            )?);
        }
        let time = match order {
            [by] if by.asc => self
                .timing(&by.expr, &input)
                .filter(|it| matches!(it.role, Role::Instant | Role::WindowTime))
                .map(|it| (&by.expr, it)),
            _ => None,
        };
        if let Some((time, timing)) = time {
            if let Some(edges) =
                calls.iter().map(|(_, call)| session_edge(call)).collect::<Option<Vec<_>>>()
            {
                return self.sessions(input, keys, (time, timing), &edges, (schema, detail));
            }
            let reaches =
                calls.iter().zip(&functions).map(|((_, call), function)| reach(call, &**function));
            if let Some(reaches) = reaches.collect::<Option<Vec<_>>>().filter(|_| !input.retracts) {
                self.awaits(&timing);
                let mut both = Vec::new();
                for (function, reach) in functions.into_iter().zip(reaches) {
                    both.push((
                        Arc::clone(&function),
                        reach.map_or_else(|has_peers| self.folded(&*function, has_peers), Ok)?,
                    ));
                }
                let (key, by) =
                    (self.keys(keys, &input)?, (self.compile(time, &input)?, timing.clone()));
                let operator = Over::new(
                    [input.arrow(), loose(schema.fields())],
                    key,
                    by,
                    both,
                    &mut self.layout,
                )?;
                let node = self.node("Over", detail, operator, &[&input]);
                let mut rel = Self::widened(node, &input, schema, true);
                rel.timings.fill(None);
                input
                    .column(time)
                    .into_iter()
                    .for_each(|column| rel.timings[column] = Some(timing.clone()));
                return Ok(rel);
            }
        }
        let (partitions, closes) = self.partitions(&input, (keys, order))?;
        let node = self.node(
            "Window",
            detail,
            Window::new(partitions, functions, loose(schema.fields()))?,
            &[&input],
        );
        Ok(Self::widened(node, &input, schema, closes))
    }

    fn folded(&mut self, function: &dyn WindowExpr, has_peers: bool) -> Result<Reach> {
        let plain = function.as_any().downcast_ref::<PlainAggregateWindowExpr>();
        let aggregate = plain
            .ok_or_else(|| Error::other("a running aggregate has an unknown form"))?
            .get_aggregate_expr();
        Ok(Reach::Beginning {
            folder: Folder::new(Arc::new(aggregate.clone()))?,
            table: self.layout.table(),
            has_peers,
        })
    }

    fn sessions(
        &mut self,
        input: Rel,
        keys: &[Expr],
        (time, timing): (&Expr, Timing),
        edges: &[&SessionEdge],
        (schema, detail): (&DFSchemaRef, String),
    ) -> Result<Rel> {
        self.awaits(&timing);
        let operator = Sessions {
            schema: loose(schema.fields()),
            edges: edges.iter().map(|it| it.edge).collect(),
            key: self.keys(keys, &input)?,
            time: (self.compile(time, &input)?, timing.clone()),
            gap: edges[0].gap,
            codec: Codec::of(input.schema.fields())?,
            rows: self.layout.table(),
            agenda: Agenda::new(&mut self.layout),
        };
        let node = self.node("Sessions", detail, operator, &[&input]);
        let mut rel = Rel { keys: input.keys.clone(), ..Rel::new(node, schema, false) };
        for (own, it) in rel.timings[input.width()..].iter_mut().zip(edges) {
            *own = Some(Timing {
                role: if it.edge == Edge::Start { Role::WindowStart } else { Role::WindowEnd },
                ..timing.clone()
            });
        }
        Ok(rel)
    }
}

/// How far back a function looks, unless it looks ahead. For one that looks to the beginning, the
/// `Err` says whether rows of one time share their value.
fn reach(call: &WindowFunction, function: &dyn WindowExpr) -> Option<Result<Reach, bool>> {
    let (parameters, frame) = (&call.params, &call.params.window_frame);
    if call.fun.name() == "lag" && parameters.null_treatment.is_none() {
        let rows = parameters
            .args
            .get(1)
            .map_or(Some(ScalarValue::from(1_i64)), |rows| rows.as_literal().cloned())?;
        return Some(Ok(Reach::Rows(usize::try_from(i64::try_from(rows).ok()?).ok()?)));
    }
    let (WindowFunctionDefinition::AggregateUDF(_), WindowFrameBound::CurrentRow) =
        (&call.fun, &frame.end_bound)
    else {
        return None;
    };
    match (frame.units, &frame.start_bound) {
        (WindowFrameUnits::Groups, _) => None,
        (units, start) if start.is_unbounded() => {
            let can_fold =
                parameters.filter.is_none() && function.as_any().is::<PlainAggregateWindowExpr>();
            can_fold.then_some(Err(units == WindowFrameUnits::Range))
        }
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows)))) => {
            Some(Ok(Reach::Rows(*rows as usize)))
        }
        (WindowFrameUnits::Range, WindowFrameBound::Preceding(back)) => {
            Some(Ok(Reach::Millis(length(back)?)))
        }
        _ => None,
    }
}
