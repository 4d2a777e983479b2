//! Loading a text file whose types were guessed: each field is parsed as the type of its column.
//!
//! Through a guessed type, `01067` would reach a STRING as `1067`, and a long DECIMAL as a float.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Distinct, DmlStatement, Expr, LogicalPlan, LogicalPlanBuilder, WriteOp, cast,
};
use fluss_client::format::type_mapper;
use fluss_core::types::{SqlType, TypeKind};
use fluss_files::FileTable;
use fluss_provider::FlussTable;

use crate::inspect::contains;

/// The type that each of some columns is needed in, by its place.
type Types = BTreeMap<usize, SqlType>;

/// `insert`, with each field that goes to a Fluss table unchanged parsed for its column.
pub(crate) fn unguessed(state: &SessionState, mut insert: DmlStatement) -> Result<DmlStatement> {
    let is_fluss = source_as_provider(&insert.target).is_ok_and(|it| it.is::<FlussTable>());
    let (WriteOp::Insert(_), LogicalPlan::Projection(values)) = (&insert.op, &*insert.input) else {
        return Ok(insert);
    };
    let reads_files = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return false };
        source_as_provider(&scan.source)
            .is_ok_and(|it| it.is::<ListingTable>() || it.is::<FileTable>())
    };
    if !is_fluss || !contains(&values.input, reads_files) {
        return Ok(insert);
    }
    let (from, target) = (values.input.schema(), insert.target.schema());
    let (mut wanted, mut kept) = (Types::new(), BTreeSet::new());
    for (at, (expr, to)) in values.expr.iter().zip(target.fields()).enumerate() {
        let Some(source) = source(expr, from, true) else { continue };
        let name = from.field(source).name();
        let is_named = |column: &Field| column.name().eq_ignore_ascii_case(name.trim());
        if !is_named(to) && target.fields().iter().any(|column| is_named(column)) {
            log::warn!(
                "the file's column '{name}' goes into '{}', because INSERT goes by position. \
                 COPY … FROM goes by name.",
                to.name()
            );
        }
        if let Some(needed) =
            needed(from.field(source).data_type(), type_mapper::to_column(to)?.data_type)
        {
            // Text serves a field that goes into several columns.
            wanted.entry(source).and_modify(|it| *it = SqlType::STRING).or_insert(needed);
            kept.insert(at);
        }
    }
    if let Some(plan) =
        (Retyper { state, is_whole: true }).rebuilt(&insert.input, &wanted, &kept)?
    {
        insert.input = Arc::new(plan);
    }
    Ok(insert)
}

/// The type to parse a field as, unless the write needs the `guessed` one.
fn needed(guessed: &DataType, column: SqlType) -> Option<SqlType> {
    match column.kind {
        // `true` goes into an INT, and `2` into a BOOLEAN, only as what they seem to be.
        TypeKind::Boolean if guessed.is_numeric() => None,
        _ if *guessed == DataType::Boolean && type_mapper::to_arrow(&column).is_numeric() => None,
        // An INSERT matches the fields of a row by position too, and a parser does not.
        TypeKind::Row(_) if guessed.is_nested() => None,
        // An INSERT stores the bytes of a text.
        TypeKind::Bytes | TypeKind::Binary(_) => Some(SqlType::STRING),
        _ => Some(column),
    }
}

/// The column of `input` that `expr` passes on, if it does nothing else.
fn source(expr: &Expr, input: &DFSchema, may_cast: bool) -> Option<usize> {
    match expr {
        Expr::Alias(alias) => source(&alias.expr, input, may_cast),
        Expr::Cast(cast) if may_cast => source(&cast.expr, input, false),
        _ => input.maybe_index_of_column(expr.try_as_col()?),
    }
}

#[derive(Clone, Copy)]
struct Retyper<'a> {
    state: &'a SessionState,
    /// Whether every row of the plan at hand is written.
    is_whole: bool,
}

impl Retyper<'_> {
    /// `plan`, with those of the `wanted` columns retyped that come straight from a text file.
    fn retyped(self, plan: &LogicalPlan, wanted: &Types) -> Result<Option<LogicalPlan>> {
        match plan {
            LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
                let table = source_as_provider(&scan.source).ok();
                let files = table
                    .and_then(|it| FileTable::behind(self.state, &*it, scan.table_name.table()));
                let Some(files) = files else { return Ok(None) };
                let mut wanted = wanted.clone();
                if !self.is_whole {
                    // A row that is left out need not fit the table. So the write parses what
                    // remains, from text unless the guess has already applied the file's options.
                    let schema = scan.source.schema();
                    wanted.retain(|at, to| {
                        match (schema.field(*at).data_type(), type_mapper::to_arrow(to)) {
                            (from, _) if from.is_nested() => false,
                            (_, DataType::Utf8) => true,
                            (from, to) => {
                                !(from.is_temporal()
                                    || to.is_integer()
                                    || to.is_floating()
                                    || files.has_separators())
                            }
                        }
                    });
                    wanted.values_mut().for_each(|to| *to = SqlType::STRING);
                }
                let source = provider_as_source(Arc::new(files.retyped(&wanted, self.is_whole)));
                LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build().map(Some)
            }
            LogicalPlan::Projection(projection) => {
                let (mut below, mut kept) = (Types::new(), BTreeSet::new());
                for (at, to) in wanted {
                    if let Some(source) =
                        source(&projection.expr[*at], projection.input.schema(), false)
                    {
                        below
                            .entry(source)
                            .and_modify(|it| *it = SqlType::STRING)
                            .or_insert(to.clone());
                        kept.insert(*at);
                    }
                }
                self.rebuilt(plan, &below, &kept)
            }
            LogicalPlan::Sort(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Distinct(Distinct::All(_)) => {
                self.rebuilt(plan, wanted, &BTreeSet::new())
            }
            LogicalPlan::Filter(_) | LogicalPlan::Limit(_) => {
                Self { is_whole: false, ..self }.rebuilt(plan, wanted, &BTreeSet::new())
            }
            _ => Ok(None),
        }
    }

    /// `plan` over its input with the `wanted` columns retyped. Its expressions still see the guessed
    /// types, other than those at `kept`.
    fn rebuilt(
        self,
        plan: &LogicalPlan,
        wanted: &Types,
        kept: &BTreeSet<usize>,
    ) -> Result<Option<LogicalPlan>> {
        let [old] = plan.inputs()[..] else { return Ok(None) };
        // A subquery's references to these columns have their types in them.
        let mut is_correlated = false;
        plan.apply_subqueries(|subquery| {
            is_correlated |= contains(subquery, LogicalPlan::contains_outer_reference);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let Some(input) = self.retyped(old, wanted)?.filter(|_| !is_correlated) else {
            return Ok(None);
        };
        let guessed = |expr: Expr| {
            let at =
                expr.try_as_col().and_then(|column| old.schema().maybe_index_of_column(column));
            Ok(
                match at.map(|at| {
                    (old.schema().field(at).data_type(), input.schema().field(at).data_type())
                }) {
                    Some((old, new)) if old != new && !old.is_null() => {
                        Transformed::yes(cast(expr, old.clone()))
                    }
                    _ => Transformed::no(expr),
                },
            )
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
        plan.with_new_exprs(exprs, vec![input]).map(Some)
    }
}
