//! `t CROSS JOIN UNNEST(t.list)`, which DataFusion parses but cannot run.
//!
//! The `UNNEST` is planned over one empty row, with references to the join's other side. The rule
//! then puts that side in the row's place.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, JoinType, NullHandling, Result, UnnestOptions};
use datafusion::config::ConfigOptions;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_nested::expr_fn::{array_length, gen_series, map_keys, map_values};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Join, LogicalPlan, LogicalPlanBuilder, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::TableFactor;
use fluss_core::error::Error;

/// How the names of the unnested columns begin.
const LIST: &str = "__unnest_list_";

pub(crate) fn install(context: &SessionContext) -> Result<()> {
    context.add_analyzer_rule(Arc::new(Lateral));
    context.register_relation_planner(Arc::new(Lateral))
}

#[derive(Debug)]
struct Lateral;

impl RelationPlanner for Lateral {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality, .. } =
            &relation
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let [given] = array_exprs.as_slice() else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let nothing = DFSchema::empty();
        let collection = context.sql_expr_to_logical_expr(given.clone(), &nothing)?;
        let data_type = collection.get_type(&nothing)?;
        let names = alias.as_ref().map_or(0, |alias| alias.columns.len());
        let is_map = matches!(data_type, DataType::Map(..));
        // DataFusion runs the plain call, and its columns stay as they are.
        if !(collection.contains_outer() || *with_ordinality || is_map || names > 1) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let (mut lists, mut columns) = (Vec::new(), Vec::new());
        let mut add = |list: Expr| {
            let name = format!("{LIST}{}", lists.len());
            lists.push(list.alias(&name));
            Expr::Column(Column::new_unqualified(name))
        };
        let counted = match &data_type {
            DataType::Map(..) => {
                columns.push(add(map_keys(collection.clone())).alias("key"));
                columns.push(add(map_values(collection.clone())).alias("value"));
                map_keys(collection)
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
                let element = add(collection.clone());
                match item.data_type() {
                    DataType::Struct(fields)
                        if names == 0 || names == fields.len() + usize::from(*with_ordinality) =>
                    {
                        columns.extend(fields.iter().map(|it| {
                            get_field(element.clone(), it.name().as_str()).alias(it.name())
                        }));
                    }
                    _ => columns.push(element.alias(match alias {
                        Some(alias) => context.normalize_ident(alias.name.clone()),
                        None => "value".to_owned(),
                    })),
                }
                collection
            }
            _ => {
                return Err(Error::invalid(format!(
                    "UNNEST takes an ARRAY or a MAP, and {given} is neither"
                ))
                .into());
            }
        };
        if *with_ordinality {
            let places =
                gen_series(lit(1_i64), cast(array_length(counted), DataType::Int64), lit(1_i64));
            columns.push(cast(add(places), DataType::Int32).alias("ordinality"));
        }
        let lists = LogicalPlanBuilder::empty(true).project(lists)?;
        let (all, options) =
            (lists.schema().columns(), UnnestOptions::new().with_null_handling(NullHandling::Drop));
        let plan = lists.unnest_columns_with_options(all, options)?.project(columns)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias.clone()))))
    }
}

impl AnalyzerRule for Lateral {
    fn name(&self) -> &str {
        "fluss_lateral_unnest"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let each = |node| match node {
            LogicalPlan::Join(join) if is_lateral_unnest(&join.right) => {
                joined(&join).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        };
        plan.transform_up_with_subqueries(each).data()
    }
}

/// The nodes of `plan` from the top down, if they are a chain of row-wise steps over one empty row.
fn chain(mut plan: &LogicalPlan) -> Option<Vec<&LogicalPlan>> {
    let mut steps = Vec::new();
    loop {
        steps.push(plan);
        plan = match plan {
            LogicalPlan::EmptyRelation(empty) => return empty.produce_one_row.then_some(steps),
            LogicalPlan::Subquery(node) => &node.subquery,
            LogicalPlan::SubqueryAlias(node) => &node.input,
            LogicalPlan::Projection(node) => &node.input,
            LogicalPlan::Unnest(node)
                if node.exec_columns.iter().all(|it| it.name.starts_with(LIST)) =>
            {
                &node.input
            }
            _ => return None,
        };
    }
}

fn is_lateral_unnest(plan: &LogicalPlan) -> bool {
    chain(plan).is_some_and(|steps| {
        steps.iter().any(|step| matches!(step, LogicalPlan::Subquery(_)))
            && steps.iter().any(|step| matches!(step, LogicalPlan::Unnest(_)))
    })
}

/// The steps of the join's right side, run over its left side, whose columns they carry along.
fn joined(join: &Join) -> Result<LogicalPlan> {
    let equalities = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    let condition =
        conjunction(equalities.chain(join.filter.clone())).filter(|it| *it != lit(true));
    let steps = chain(&join.right).unwrap_or_default();
    let keeps_empty = match join.join_type {
        JoinType::Inner => false,
        JoinType::Left if condition.is_none() => true,
        _ => {
            let message = "UNNEST can be joined by CROSS JOIN, JOIN, or LEFT JOIN … ON TRUE. Filter the array first, or the rows afterwards.";
            return Err(Error::unsupported(message).into());
        }
    };
    let left = || join.left.schema().columns().into_iter().map(Expr::Column);
    // The right side's columns go by their places, since their names may be the left side's too.
    let placed =
        |depth: usize, index: usize| Column::new_unqualified(format!("__lateral_{depth}_{index}"));
    let (mut plan, mut depth) = (LogicalPlanBuilder::from(Arc::clone(&join.left)), 0);
    for step in steps.into_iter().rev() {
        let place_of = |input: &LogicalPlan, column: &Column| {
            Ok(placed(depth, input.schema().index_of_column(column)?))
        };
        match step {
            LogicalPlan::Projection(node) => {
                let bind = |part| match part {
                    Expr::Column(column) => {
                        place_of(&node.input, &column).map(|it| Transformed::yes(it.into()))
                    }
                    Expr::OuterReferenceColumn(_, column)
                        if join.left.schema().has_column(&column) =>
                    {
                        Ok(Transformed::yes(column.into()))
                    }
                    other => Ok(Transformed::no(other)),
                };
                let own = node.expr.iter().enumerate().map(|(index, expr)| {
                    Ok(expr
                        .clone()
                        .unalias()
                        .transform_up(bind)
                        .data()?
                        .alias(placed(depth + 1, index).name))
                });
                let own = own.collect::<Result<Vec<_>>>()?;
                plan = plan.project(left().chain(own))?;
                depth += 1;
            }
            LogicalPlan::Unnest(node) => {
                let lists = node.exec_columns.iter().map(|column| place_of(&node.input, column));
                let mut options = node.options.clone();
                if keeps_empty {
                    options.null_handling = NullHandling::PreserveAndExpandEmpty;
                }
                plan = plan.unnest_columns_with_options(lists.collect::<Result<_>>()?, options)?;
            }
            _ => {}
        }
    }
    let right = join.right.schema().iter().enumerate().map(|(index, (table, field))| {
        Expr::Column(placed(depth, index)).alias_qualified(table.cloned(), field.name())
    });
    let plan = plan.project(left().chain(right))?;
    condition.into_iter().try_fold(plan, LogicalPlanBuilder::filter)?.build()
}
