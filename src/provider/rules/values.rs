//! Which columns a write gives, and its values without the casts that would round or cut them.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, Projection, Values, Volatility, create_udf,
    lit,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use fluss_client::format::{Column, conform_in, type_mapper};
use fluss_client::meta::TableInfo;
use fluss_client::write::Operation;
use fluss_core::error::Error;
use fluss_core::types::{SqlType, TypeKind};

use crate::table::write::is_omitted;

/// Values, each with its table column.
type Given = Vec<(usize, Expr)>;

/// An expression without its alias and without the cast that DataFusion put around it. That cast
/// would round or cut a value in silence. The writer refuses such a value and names its column.
pub(super) fn uncast(expr: &Expr) -> &Expr {
    match expr {
        Expr::Alias(alias) => uncast(&alias.expr),
        Expr::Cast(cast) => &cast.expr,
        other => other,
    }
}

/// The columns that an update writes, if it changes those that pass `is_set`.
pub(super) fn updated_columns(
    table: &TableInfo,
    is_set: impl Fn(usize) -> bool,
) -> Result<Vec<usize>> {
    if !table.has_primary_key() {
        Operation::Delete.check(table)?;
    }
    if let Some(engine) = table.merge_engine() {
        return Err(Error::invalid(format!(
            "{} merges rows by its {engine} engine, which would not take an UPDATE as it is meant. Use INSERT.",
            table.name
        ))
        .into());
    }
    // Where the server allows a partial update, a concurrent change to another column survives.
    let partial = Operation::takes_partial_updates(table);
    let is_written = |&column: &usize| {
        let by_server = table.definition.auto_increment.contains(&table.columns()[column].name);
        table.primary_key.contains(&column) || is_set(column) || !(partial || by_server)
    };
    Ok((0..table.columns().len()).filter(is_written).collect())
}

/// The values that the `projection` of an `INSERT` gives, and the rows that they are made of.
pub(super) fn inserted(
    table: &TableInfo,
    projection: &Projection,
    zone: Option<&str>,
) -> Result<(Given, Arc<LogicalPlan>)> {
    if projection.expr.len() > table.columns().len() {
        return Err(Error::invalid(format!(
            "{} has only {} columns",
            table.name,
            table.columns().len()
        ))
        .into());
    }
    let given = projection.expr.iter().map(|expr| uncast(expr).clone()).enumerate();
    let values: Vec<_> = given.filter(|(_, expr)| !is_omitted(expr)).collect();
    let input = match &*projection.input {
        LogicalPlan::Values(rows) => {
            Arc::new(conform_literals(table, &values, rows.clone(), zone)?)
        }
        _ => Arc::clone(&projection.input),
    };
    Ok((values, input))
}

/// The `projection` of an `INSERT`, with each value converted as the writer would convert it.
pub(super) fn proposed(
    table: &TableInfo,
    projection: &Projection,
    zone: Option<&str>,
) -> Result<LogicalPlan> {
    let (values, input) = inserted(table, projection, zone)?;
    let mut exprs = Vec::new();
    for (at, (field, column)) in projection.schema.fields().iter().zip(table.columns()).enumerate()
    {
        let to = table.schema.field(at).data_type();
        let value = match values.iter().find(|(given, _)| *given == at) {
            None => lit(ScalarValue::try_from(to)?),
            Some((_, value)) => match value.get_type(input.schema())? {
                from if from == *to => value.clone(),
                from => {
                    converted(value.clone(), from, &column.name, column.data_type.clone(), zone)
                }
            },
        };
        exprs.push(value.cast_to(field.data_type(), input.schema())?.alias(field.name()));
    }
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, input)?))
}

/// Converts the literals of a VALUES list as the writer would, in place of DataFusion's casts.
fn conform_literals(
    table: &TableInfo,
    uses: &[(usize, Expr)],
    mut rows: Values,
    zone: Option<&str>,
) -> Result<LogicalPlan> {
    for (column, expr) in uses {
        let Some(index) =
            expr.try_as_col().and_then(|used| rows.schema.maybe_index_of_column(used))
        else {
            continue;
        };
        if rows.schema.field(index).data_type() != table.schema.field(*column).data_type() {
            continue;
        }
        let column = &table.columns()[*column];
        for cell in rows.values.iter_mut().filter_map(|row| row.get_mut(index)) {
            // Typed literals, arrays, maps and rows are written as casts and calls. What cannot be
            // worked out here, such as `now()`, keeps DataFusion's cast.
            let value = match uncast(cell).clone() {
                literal @ Expr::Literal(..) => literal,
                other => {
                    let simplifier = ExprSimplifier::new(SimplifyContext::default());
                    let value = simplifier
                        .coerce(other, &DFSchema::empty())
                        .and_then(|expr| simplifier.simplify(expr));
                    let Ok(value) = value else { continue };
                    value
                }
            };
            if let Expr::Literal(value, _) = value {
                let fitted = conform_in(zone, &column.name, &column.data_type, &value.to_array()?)?;
                *cell = Expr::Literal(ScalarValue::try_from_array(&fitted, 0)?, None);
            } else if let (Some(zone), Expr::Cast(cast)) = (zone, cell) {
                *cast.expr = in_zone(cast.expr.as_ref().clone(), column, zone)?;
            }
        }
    }
    Ok(LogicalPlan::Values(rows))
}

/// `value` as a timestamp of the kind that `column` holds, converted in `zone`. The cast to the
/// column's type, which would convert it in UTC, then only drops digits.
fn in_zone(value: Expr, column: &Column, zone: &str) -> Result<Expr> {
    let from = value.get_type(&DFSchema::empty())?;
    let digits = if matches!(from, DataType::Timestamp(TimeUnit::Nanosecond, _)) { 9 } else { 6 };
    let to = match column.data_type.kind {
        _ if !from.is_temporal() && !from.is_string() => return Ok(value),
        TypeKind::TimestampLtz(_) => SqlType::timestamp_ltz(digits),
        TypeKind::Timestamp(_) | TypeKind::Date => SqlType::timestamp(digits),
        _ => return Ok(value),
    };
    Ok(converted(value, from, &column.name, to, Some(zone)))
}

/// `value`, which is of the type `from`, as the writer converts it for a column of the type `to`.
fn converted(value: Expr, from: DataType, column: &str, to: SqlType, zone: Option<&str>) -> Expr {
    let (returns, name) = (type_mapper::to_arrow(&to), column.to_owned());
    let zone = zone.map(str::to_owned);
    let convert = Arc::new(move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
        let convert = |values: ArrayRef| conform_in(zone.as_deref(), &name, &to, &values);
        match arguments {
            [ColumnarValue::Array(values)] => {
                Ok(ColumnarValue::Array(convert(Arc::clone(values))?))
            }
            [ColumnarValue::Scalar(value)] => Ok(ColumnarValue::Scalar(
                ScalarValue::try_from_array(&convert(value.to_array()?)?, 0)?,
            )),
            _ => internal_err!("one value is converted at a time"),
        }
    });
    create_udf("fluss_convert", vec![from], returns, Volatility::Stable, convert).call(vec![value])
}
