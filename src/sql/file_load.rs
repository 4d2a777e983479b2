//! Loading a text file whose types were guessed: each field is parsed as the type of its column.
//!
//! Through a guessed type, `01067` would reach a STRING as `1067`, and a long DECIMAL as a float. So the
//! scan gives each such field a second time, in the type that it is needed in, and the plan carries
//! that twin up to the write. Expressions keep the guessed column.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, Result};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Distinct, DmlStatement, Expr, ExprSchemable, JoinType, LogicalPlan, LogicalPlanBuilder,
    Projection, ScalarUDF, TableScan, Union, WriteOp,
};
use fluss_client::format::type_mapper;
use fluss_core::types::{SqlType, TypeKind};
use fluss_files::FileTable;
use fluss_provider::FlussTable;

use crate::inspect::contains;

/// A column of a plan, and the type that the write needs its field in.
#[derive(Clone)]
struct Need {
    at: usize,
    data_type: SqlType,
    /// The name of its twin, which no other column has.
    twin: String,
}

/// A plan with more columns: the twins for these needs, each with the function that parses it if it is text.
type Twinned = (LogicalPlan, Vec<(String, Option<ScalarUDF>)>);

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
    let twin = |column: usize| format!("__load_{column}");
    let mut needs = Vec::new();
    for (column, (expr, to)) in values.expr.iter().zip(target.fields()).enumerate() {
        let Some(at) = passed_on(expr, true).and_then(|it| from.maybe_index_of_column(it)) else {
            continue;
        };
        let name = from.field(at).name();
        let is_named = |column: &Field| column.name().eq_ignore_ascii_case(name.trim());
        if !is_named(to) && target.fields().iter().any(|column| is_named(column)) {
            log::warn!(
                "the file's column '{name}' goes into '{}', because INSERT goes by position. \
                 COPY … FROM goes by name.",
                to.name()
            );
        }
        let needed = needed(from.field(at).data_type(), type_mapper::to_column(to)?.data_type);
        needs.extend(needed.map(|data_type| Need { at, data_type, twin: twin(column) }));
    }
    let (input, twins) = Twinner { state, is_whole: true }.twinned(&values.input, &needs)?;
    let mut exprs = values.expr.clone();
    for (column, (expr, to)) in exprs.iter_mut().zip(values.schema.fields()).enumerate() {
        if let Some((name, parser)) = twins.iter().find(|(name, _)| *name == twin(column)) {
            *expr = value(&input, name, parser)?
                .cast_to(to.data_type(), input.schema())?
                .alias(to.name());
        }
    }
    insert.input = Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?));
    Ok(insert)
}

/// The type to parse a field as, unless the write needs the `guessed` one.
fn needed(guessed: &DataType, column: SqlType) -> Option<SqlType> {
    match column.kind {
        // `true` goes into an INT, and `2` into a BOOLEAN, only as what they seem to be.
        TypeKind::Boolean if guessed.is_numeric() => None,
        _ if *guessed == DataType::Boolean && type_mapper::to_arrow(&column).is_numeric() => None,
        // An INSERT stores the bytes of a text.
        TypeKind::Bytes | TypeKind::Binary(_) => Some(SqlType::STRING),
        _ => Some(column).filter(|column| !renames_fields(guessed, column)),
    }
}

/// Whether a row has fields that its column lacks. An `INSERT` then matches them by position.
fn renames_fields(guessed: &DataType, column: &SqlType) -> bool {
    match (guessed, &column.kind) {
        (DataType::List(item), TypeKind::Array(element)) => {
            renames_fields(item.data_type(), element)
        }
        (DataType::Struct(fields), TypeKind::Row(known)) => fields.iter().any(|field| {
            let same = known.iter().find(|it| it.name == *field.name());
            same.is_none_or(|it| renames_fields(field.data_type(), &it.data_type))
        }),
        _ => false,
    }
}

/// The column that `expr` passes on, if it does nothing else.
fn passed_on(expr: &Expr, may_cast: bool) -> Option<&Column> {
    match expr {
        Expr::Alias(alias) => passed_on(&alias.expr, may_cast),
        Expr::Cast(cast) if may_cast => passed_on(&cast.expr, false),
        _ => expr.try_as_col(),
    }
}

/// The twin called `name` in `plan`, in the type that it is needed in.
fn value(plan: &LogicalPlan, name: &str, parser: &Option<ScalarUDF>) -> Result<Expr> {
    let twin = Expr::Column(plan.schema().qualified_field_with_unqualified_name(name)?.into());
    Ok(match parser {
        Some(parser) => parser.call(vec![twin]),
        None => twin,
    })
}

#[derive(Clone, Copy)]
struct Twinner<'a> {
    state: &'a SessionState,
    /// Whether every row of the plan at hand is written.
    is_whole: bool,
}

impl Twinner<'_> {
    /// `plan` with a twin for each of `needs` whose column comes straight from a text file.
    fn twinned(self, plan: &LogicalPlan, needs: &[Need]) -> Result<Twinned> {
        let partial = Self { is_whole: false, ..self };
        let over = |(input, twins): Twinned| {
            Ok((plan.with_new_exprs(plan.expressions(), vec![input])?, twins))
        };
        match plan {
            _ if needs.is_empty() => Ok((plan.clone(), Vec::new())),
            LogicalPlan::TableScan(scan) if scan.projection.is_none() => {
                Ok(self.rescanned(scan, needs)?.unwrap_or_else(|| (plan.clone(), Vec::new())))
            }
            LogicalPlan::Projection(Projection { expr, input, .. }) => {
                let below = |need: &Need| {
                    let at =
                        input.schema().maybe_index_of_column(passed_on(&expr[need.at], false)?)?;
                    Some(Need { at, ..need.clone() })
                };
                let (input, twins) =
                    self.twinned(input, &needs.iter().filter_map(below).collect::<Vec<_>>())?;
                let more = twins.iter().map(|(name, _)| value(&input, name, &None));
                let exprs = expr.iter().cloned().map(Ok).chain(more).collect::<Result<_>>()?;
                Ok((LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?), twins))
            }
            LogicalPlan::SubqueryAlias(alias) => over(self.twinned(&alias.input, needs)?),
            LogicalPlan::Sort(sort) => over(self.twinned(&sort.input, needs)?),
            LogicalPlan::Distinct(Distinct::All(input)) => over(self.twinned(input, needs)?),
            LogicalPlan::Filter(filter) => over(partial.twinned(&filter.input, needs)?),
            LogicalPlan::Limit(limit) => over(partial.twinned(&limit.input, needs)?),
            LogicalPlan::Join(join)
                if matches!(
                    join.join_type,
                    JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
                ) =>
            {
                let width = join.left.schema().fields().len();
                let (left, mut right): (Vec<_>, Vec<_>) =
                    needs.iter().cloned().partition(|it| it.at < width);
                right.iter_mut().for_each(|need| need.at -= width);
                let (left, right) =
                    (partial.twinned(&join.left, &left)?, partial.twinned(&join.right, &right)?);
                Ok((
                    plan.with_new_exprs(plan.expressions(), vec![left.0, right.0])?,
                    [left.1, right.1].concat(),
                ))
            }
            LogicalPlan::Union(union) if self.is_whole => self.united(union, needs),
            _ => Ok((plan.clone(), Vec::new())),
        }
    }

    /// A union has the twins that all its inputs have.
    fn united(self, union: &Union, needs: &[Need]) -> Result<Twinned> {
        let inputs = union
            .inputs
            .iter()
            .map(|input| self.twinned(input, needs))
            .collect::<Result<Vec<_>>>()?;
        let is_shared =
            |name: &&String| inputs.iter().all(|(_, twins)| twins.iter().any(|it| it.0 == **name));
        let shared: Vec<_> = needs.iter().map(|need| &need.twin).filter(is_shared).collect();
        if shared.is_empty() {
            return Ok((LogicalPlan::Union(union.clone()), Vec::new()));
        }
        let mut all = Vec::new();
        for ((input, twins), old) in inputs.iter().zip(&union.inputs) {
            let mut exprs: Vec<_> = old.schema().columns().into_iter().map(Expr::Column).collect();
            for (name, parser) in
                shared.iter().filter_map(|name| twins.iter().find(|it| it.0 == **name))
            {
                exprs.push(value(input, name, parser)?.alias(name));
            }
            all.push(Arc::new(LogicalPlan::Projection(Projection::try_new(
                exprs,
                Arc::new(input.clone()),
            )?)));
        }
        let twins = shared.into_iter().map(|name| (name.clone(), None)).collect();
        Ok((LogicalPlan::Union(Union::try_new_with_loose_types(all)?), twins))
    }

    fn rescanned(self, scan: &TableScan, needs: &[Need]) -> Result<Option<Twinned>> {
        let table = source_as_provider(&scan.source).ok();
        let files = table.and_then(|it| {
            FileTable::for_load(self.state, it, scan.table_name.table(), self.is_whole)
        });
        let Some(mut files) = files else { return Ok(None) };
        let twin = |need: &Need| {
            Some((
                need.twin.clone(),
                files.add_twin(self.state, need.at, &need.twin, &need.data_type)?,
            ))
        };
        let twins = needs.iter().filter_map(twin).collect();
        let source = provider_as_source(Arc::new(files));
        Ok(Some((LogicalPlanBuilder::scan(scan.table_name.clone(), source, None)?.build()?, twins)))
    }
}
