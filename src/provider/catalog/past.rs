//! `t FOR SYSTEM_TIME AS OF time`: the plan of a table's or a view's name, as of a constant time.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::{DataFusionError, Result as DataFusionResult};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    Cast, Expr, LogicalPlan, LogicalPlanBuilder, TableScan, Volatility,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast::{self, TableFactor, TableVersion};
use fluss_client::read::Shape;
use fluss_core::error::{Error, Result};
use fluss_core::options::parse_timestamp;

use super::arguments::{constant, varies, with_zone};
use super::call::called;
use crate::rules::meaning::{analyze, session_zone};
use crate::table::FlussTable;

const CLAUSE: &str = "FOR SYSTEM_TIME AS OF";

/// `plan` with each of its tables as it was at `time`.
pub fn travel(
    plan: LogicalPlan,
    time: &ast::Expr,
    context: &mut dyn RelationPlannerContext,
) -> Result<LogicalPlan> {
    let time = context.sql_to_expr(time.clone(), &DFSchema::empty());
    let config = context.context_provider().options();
    let time =
        time.and_then(|time| analysed(time, config)).map_err(|error| match error.find_root() {
            DataFusionError::SchemaError(..) => not_a_time(),
            _ => Error::from(error).context(CLAUSE),
        })?;
    let plan = plan.transform_up_with_subqueries(|node| {
        refuse_clocks(&node)?;
        let LogicalPlan::TableScan(scan) = node else { return Ok(Transformed::no(node)) };
        Ok(Transformed::yes(LogicalPlan::TableScan(past_scan(scan, &time, config)?)))
    });
    Ok(plan?.data)
}

/// `time` with the meaning that it has in a query, except that a literal keeps its offset.
fn analysed(time: Expr, config: &ConfigOptions) -> DataFusionResult<Expr> {
    let has_offset = |text: &str| {
        let read = |zone: &str| string_to_datetime(&zone.parse::<Tz>().ok()?, text).ok();
        read("+00:00").is_some_and(|time| Some(time) == read("+01:00"))
    };
    let time = time.transform_up(|part| match part {
        Expr::Cast(Cast { ref expr, ref field })
            if let DataType::Timestamp(unit, None) = field.data_type()
                && expr.as_literal().and_then(|it| it.try_as_str()?).is_some_and(has_offset) =>
        {
            let zone = session_zone(config).unwrap_or("UTC");
            let instant = DataType::Timestamp(*unit, Some(zone.into()));
            Ok(Transformed::yes(Expr::Cast(Cast::new(expr.clone(), instant))))
        }
        other => Ok(Transformed::no(other)),
    })?;
    let plan = LogicalPlanBuilder::empty(true).project([time.data])?.build()?;
    Ok(analyze(plan, config)?.expressions().pop().ok_or_else(not_a_time)?)
}

fn past_scan(scan: TableScan, time: &Expr, config: &ConfigOptions) -> Result<TableScan> {
    let provider = source_as_provider(&scan.source).ok();
    let table = provider.as_ref().and_then(|it| it.downcast_ref::<FlussTable>()).filter(|table| {
        table.source().spec().shape == Shape::Current && table.source().only_table().is_some()
    });
    let Some(table) = table.map(FlussTable::duplicate) else {
        return Err(Error::invalid(format!(
            "{CLAUSE} reads the past of a Fluss table, or of a view of such tables, and {} is not \
             one. For a log up to a time, read fluss_scan('db.table', stop => …).",
            scan.table_name
        )));
    };
    let (repeats, time) = (varies(time), time.clone());
    let open = move |context| Ok(Arc::new(table.at(millis(&time, context)?)) as _);
    Ok(TableScan { source: provider_as_source(called(CLAUSE, config, repeats, open)?), ..scan })
}

/// The time in milliseconds since 1970. One that names no zone is in the session's.
fn millis(time: &Expr, context: SimplifyContext) -> Result<i64> {
    let config = Arc::clone(context.config_options());
    let text = constant(time, &ExprSimplifier::new(context)).map_err(|e| e.context(CLAUSE))?;
    let text = with_zone(CLAUSE, text.ok_or_else(not_a_time)?, &config)?;
    parse_timestamp(&text).ok_or_else(|| {
        Error::invalid(format!(
            "{CLAUSE}: '{text}' is not a time. Write one like TIMESTAMP '2024-02-29 12:00:00'."
        ))
    })
}

fn not_a_time() -> Error {
    Error::invalid(format!(
        "{CLAUSE} takes a constant time other than NULL, such as TIMESTAMP '2024-02-29 12:00:00' or \
         now() - INTERVAL '1' HOUR, and no column, parameter or subquery. In a join, it takes PROCTIME() too."
    ))
}

/// A view that asks for the present time would mix that with its tables' past.
fn refuse_clocks(node: &LogicalPlan) -> DataFusionResult<TreeNodeRecursion> {
    node.apply_expressions(|expr| {
        expr.apply(|part| match part {
            Expr::ScalarFunction(call)
                if call.args.is_empty() && call.func.signature().volatility == Volatility::Stable =>
            {
                Err(Error::unsupported(format!(
                    "{CLAUSE} cannot read a view or a computed column that calls {}(). Put the clause \
                     on the tables inside a query of your own.",
                    call.name()
                ))
                .into())
            }
            _ => Ok(TreeNodeRecursion::Continue),
        })
    })
}

/// Some of DataFusion's dialects parse a table's version, which its planner then ignores.
#[derive(Debug)]
pub(super) struct Versions;

impl RelationPlanner for Versions {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> DataFusionResult<RelationPlanning> {
        let original = |relation| Ok(RelationPlanning::Original(Box::new(relation)));
        let TableFactor::Table { version: Some(version), .. } = &relation else {
            return original(relation);
        };
        let mut present = relation.clone();
        if let TableFactor::Table { version, .. } = &mut present {
            *version = None;
        }
        let plan = context.plan(present)?;
        let mut reads_fluss = false;
        plan.apply_with_subqueries(|node| {
            reads_fluss |= matches!(node, LogicalPlan::TableScan(scan)
                if source_as_provider(&scan.source).is_ok_and(|table| table.is::<FlussTable>()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        let plan = match version {
            _ if !reads_fluss => return original(relation),
            TableVersion::ForSystemTimeAsOf(time) | TableVersion::TimestampAsOf(time) => {
                travel(plan, time, context)?
            }
            _ => {
                let message = format!("a Fluss table has no versions: use {CLAUSE} and a time");
                return Err(Error::unsupported(message).into());
            }
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
