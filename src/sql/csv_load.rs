//! Loading a CSV file whose types were guessed: its fields go to a table's columns as text.
//!
//! Through a guessed type, `01067` would reach a STRING as `1067`, and a long DECIMAL as a float.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::datasource::{TableProvider, provider_as_source, source_as_provider};
use datafusion::logical_expr::{
    Distinct, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, TableScan, WriteOp, cast,
};
use fluss_provider::FlussTable;

use crate::inspect::contains;

/// `insert`, with each field that goes to a Fluss table unchanged read as text.
pub(crate) fn as_text(mut insert: DmlStatement) -> Result<DmlStatement> {
    let is_fluss = source_as_provider(&insert.target).is_ok_and(|it| it.is::<FlussTable>());
    let (WriteOp::Insert(_), LogicalPlan::Projection(values)) = (&insert.op, &*insert.input) else {
        return Ok(insert);
    };
    let reads_files =
        |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(s) if files(s).is_some());
    if !is_fluss || !contains(&values.input, reads_files) {
        return Ok(insert);
    }
    let (from, to) = (values.input.schema(), values.schema.fields());
    let sources: Vec<_> = values.expr.iter().map(|expr| source(expr, from, true)).collect();
    for (source, target) in sources.iter().zip(to) {
        let Some(name) = source.map(|at| from.field(at).name()) else { continue };
        let is_named = |column: &Field| column.name().eq_ignore_ascii_case(name.trim());
        if !is_named(target) && to.iter().any(|column| is_named(column)) {
            log::warn!(
                "the file's column '{name}' goes into '{}', because INSERT goes by position. To go by \
                 name, list the file's columns in their order after the table's name.",
                target.name()
            );
        }
    }
    // As a number, `1.0` can still go into an INT.
    let needs_text =
        |to: &DataType| !(to.is_integer() || to.is_floating() || *to == DataType::Boolean);
    let casts = |at: &usize| matches!(values.expr[*at].clone().unalias(), Expr::Cast(_));
    let kept: BTreeSet<_> =
        (0..to.len()).filter(|at| needs_text(to[*at].data_type())).filter(casts).collect();
    let wanted = kept.iter().filter_map(|at| sources[*at]).collect();
    insert.input = Arc::new(rebuilt(&insert.input, &wanted, &kept)?);
    Ok(insert)
}

fn files(scan: &TableScan) -> Option<Arc<dyn TableProvider>> {
    source_as_provider(&scan.source).ok().filter(|provider| provider.is::<ListingTable>())
}

/// The column of `input` that `expr` passes on, if it does nothing else.
fn source(expr: &Expr, input: &DFSchema, may_cast: bool) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => source(&alias.expr, input, may_cast),
        Expr::Cast(cast) if may_cast => source(&cast.expr, input, false),
        _ => input.maybe_index_of_column(expr.try_as_col()?),
    }
}

/// `plan`, with those of the `wanted` columns as text that come straight from a guessed type.
fn retyped(plan: &LogicalPlan, wanted: &BTreeSet<usize>) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::TableScan(scan) => {
            Ok(rescanned(scan, wanted)?.unwrap_or_else(|| plan.clone()))
        }
        LogicalPlan::Projection(projection) => {
            let source =
                |at: &usize| source(&projection.expr[*at], projection.input.schema(), false);
            let kept: BTreeSet<_> =
                wanted.iter().copied().filter(|at| source(at).is_some()).collect();
            rebuilt(plan, &kept.iter().filter_map(source).collect(), &kept)
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => rebuilt(plan, wanted, &BTreeSet::new()),
        _ => Ok(plan.clone()),
    }
}

/// `plan` over its input with the `wanted` columns as text. Its expressions still see the guessed
/// types, other than those at `kept`.
fn rebuilt(
    plan: &LogicalPlan,
    wanted: &BTreeSet<usize>,
    kept: &BTreeSet<usize>,
) -> Result<LogicalPlan> {
    let [old] = plan.inputs()[..] else { return Ok(plan.clone()) };
    let input = retyped(old, wanted)?;
    // A subquery's references to these columns have their types in them.
    let mut is_correlated = false;
    plan.apply_subqueries(|subquery| {
        is_correlated |= contains(subquery, LogicalPlan::contains_outer_reference);
        Ok(TreeNodeRecursion::Continue)
    })?;
    if input.schema() == old.schema() || is_correlated {
        return Ok(plan.clone());
    }
    let guessed = |expr: Expr| {
        let at = expr.try_as_col().and_then(|column| old.schema().maybe_index_of_column(column));
        Ok(match at.map(|at| (old.schema().field(at), input.schema().field(at))) {
            Some((old, new)) if old != new => Transformed::yes(cast(expr, old.data_type().clone())),
            _ => Transformed::no(expr),
        })
    };
    let is_projection = matches!(plan, LogicalPlan::Projection(_));
    let expr = |(at, expr): (usize, Expr)| {
        if kept.contains(&at) {
            return Ok(expr);
        }
        let expr = expr.transform_up(guessed).data()?;
        let (table, field) = match is_projection {
            true => plan.schema().qualified_field(at),
            false => return Ok(expr),
        };
        Ok(expr.unalias().alias_qualified(table.cloned(), field.name()))
    };
    let exprs = plan.expressions().into_iter().enumerate().map(expr).collect::<Result<_>>()?;
    plan.with_new_exprs(exprs, vec![input])
}

fn rescanned(scan: &TableScan, wanted: &BTreeSet<usize>) -> Result<Option<LogicalPlan>> {
    let provider = files(scan);
    let table = provider.as_ref().and_then(|provider| provider.downcast_ref::<ListingTable>());
    // An external table may have declared its types, and a file in `FROM` cannot.
    let is_guessed = |table: &&ListingTable| {
        table.options().format.get_ext() == "csv" && scan.table_name.table().contains(['.', '/'])
    };
    let Some(table) = table.filter(is_guessed).filter(|_| scan.projection.is_none()) else {
        return Ok(None);
    };
    let (schema, options) = (table.schema(), table.options().clone());
    let in_files = schema.fields().len() - options.table_partition_cols.len();
    let field = |at: usize| match schema.field(at).clone() {
        field if wanted.contains(&at) => field.with_data_type(DataType::Utf8),
        field => field,
    };
    let config = ListingTableConfig::new_with_multi_paths(table.table_paths().clone())
        .with_listing_options(options)
        .with_schema(Arc::new(Schema::new((0..in_files).map(field).collect::<Vec<_>>())));
    let source = provider_as_source(Arc::new(ListingTable::try_new(config)?));
    LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build().map(Some)
}
