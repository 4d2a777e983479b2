//! A statement's parameters: their types, and binding values to them.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, Prepare};
use fluss_core::error::{Error, Result};
use fluss_core::type_names::sql_type;
use fluss_provider::meaning::session_zone;

use crate::inspect::contains;

/// One field for each parameter from `$1` to the highest. A type that cannot be inferred is `Null`.
pub(crate) fn describe(plan: &LogicalPlan) -> Result<Schema> {
    // The parameters inside PREPARE belong to a later EXECUTE.
    if matches!(plan, LogicalPlan::Statement(_)) {
        return Ok(Schema::empty());
    }
    let found = plan.get_parameter_fields()?;
    // DataFusion infers no type for `LIMIT ?`.
    let mut counts = Vec::new();
    contains(plan, |node| {
        if let LogicalPlan::Limit(limit) = node {
            counts.extend([&limit.skip, &limit.fetch].into_iter().filter_map(|it| {
                match it.as_deref()? {
                    Expr::Placeholder(parameter) => Some(parameter.id.clone()),
                    _ => None,
                }
            }));
        }
        false
    });
    let mut count = 0_u16;
    for name in found.keys() {
        let number = name.strip_prefix('$').and_then(|number| number.parse::<u16>().ok());
        count = count.max(number.ok_or_else(|| {
            Error::invalid(format!("write the parameter {name} as ? or as $1, $2, ..."))
        })?);
    }
    let field = |number: u16| {
        let name = format!("${number}");
        let data_type = found.get(&name).and_then(Option::as_ref).map_or(
            if counts.contains(&name) { DataType::Int64 } else { DataType::Null },
            |field| field.data_type().clone(),
        );
        Field::new(name, data_type, true)
    };
    Ok(Schema::new((1..=count).map(field).collect::<Vec<_>>()))
}

pub(crate) fn check_count(expected: usize, given: usize) -> Result<()> {
    if expected != given {
        return Err(Error::invalid(format!(
            "the statement has {expected} parameters, but {given} values were given"
        )));
    }
    Ok(())
}

pub(crate) fn bind(
    state: &SessionState,
    plan: &Arc<LogicalPlan>,
    parameters: &Schema,
    values: Vec<ScalarValue>,
) -> Result<Arc<LogicalPlan>> {
    let values = convert_all(state, plan, parameters, values)?;
    if values.is_empty() {
        return Ok(Arc::clone(plan));
    }
    Ok(Arc::new(plan.as_ref().clone().with_param_values(values)?))
}

/// One value for each of the `parameters` of `plan`, as it is bound.
pub(crate) fn convert_all(
    state: &SessionState,
    plan: &LogicalPlan,
    parameters: &Schema,
    values: Vec<ScalarValue>,
) -> Result<Vec<ScalarValue>> {
    check_count(parameters.fields().len(), values.len())?;
    let (stored, zone) =
        (matches!(plan, LogicalPlan::Dml(_)), session_zone(state.config_options()));
    let values = values.into_iter().zip(parameters.fields());
    values.map(|(value, field)| convert(value, field, stored, zone)).collect()
}

/// Gives a value its parameter's type if that loses nothing. Otherwise a write refuses the value,
/// and a query compares it unconverted, so that `id = 1.5` does not find 1.
fn convert(
    value: ScalarValue,
    field: &Field,
    stored: bool,
    zone: Option<&str>,
) -> Result<ScalarValue> {
    let to = field.data_type();
    if value.data_type() == *to || to.is_null() {
        return Ok(value);
    }
    // A time that names no zone is in the session's.
    let local = match (to, zone) {
        (DataType::Timestamp(unit, Some(_)), Some(zone)) => {
            DataType::Timestamp(*unit, Some(zone.into()))
        }
        _ => to.clone(),
    };
    // A float means the number of its shortest spelling, and not that of its bits.
    let given: ScalarValue = match (&value, to) {
        (ScalarValue::Float64(Some(float)), DataType::Decimal128(..)) => float.to_string().into(),
        (ScalarValue::Float32(Some(float)), DataType::Decimal128(..)) => float.to_string().into(),
        _ => match (value.data_type(), &local) {
            (DataType::Timestamp(unit, None), DataType::Timestamp(_, zone @ Some(_))) => {
                value.cast_to(&DataType::Timestamp(unit, zone.clone()))?
            }
            _ => value.clone(),
        },
    };
    match cast_exactly(&given, &local, stored).and_then(|cast| cast.cast_to(to).ok()) {
        Some(cast) => Ok(cast),
        None if stored => Err(Error::invalid(format!(
            "parameter {}: {value} does not fit the type {}",
            field.name(),
            sql_type(to)
        ))),
        None => Ok(value),
    }
}

/// `value` in the type `to`, if that loses nothing. Only a float that is `stored` may be rounded.
fn cast_exactly(value: &ScalarValue, to: &DataType, stored: bool) -> Option<ScalarValue> {
    let cast = value.cast_to(to).ok()?;
    let survives =
        |value: &ScalarValue| cast.cast_to(&value.data_type()).is_ok_and(|back| back == *value);
    if value.try_as_str().is_none() {
        return (value.is_null() || (stored && to.is_floating()) || survives(value))
            .then_some(cast);
    }
    // Parsing text into these types silently drops extra digits. Parsing it into the finest type of
    // the same kind that can hold it shows whether any were lost.
    let timestamps = |zone: Option<Arc<str>>| {
        [TimeUnit::Nanosecond, TimeUnit::Microsecond]
            .map(|unit| DataType::Timestamp(unit, zone.clone()))
            .to_vec()
    };
    let finer = match to {
        DataType::Timestamp(_, zone) => timestamps(zone.clone()),
        DataType::Date32 => timestamps(None),
        DataType::Time32(_) | DataType::Time64(_) => vec![DataType::Time64(TimeUnit::Nanosecond)],
        DataType::Decimal128(..) => vec![DataType::Decimal256(76, 38)],
        _ => Vec::new(),
    };
    let exact = finer.iter().find_map(|finer| value.cast_to(finer).ok());
    exact.as_ref().is_none_or(survives).then_some(cast)
}

/// The plan that `EXECUTE` runs.
pub(crate) fn call(
    state: &SessionState,
    prepared: &Prepare,
    arguments: Vec<Expr>,
) -> Result<LogicalPlan> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let one_row =
        RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    let mut values = Vec::new();
    for argument in arguments {
        let array = state
            .create_physical_expr(argument, &DFSchema::empty())?
            .evaluate(&one_row)?
            .into_array(1)?;
        values.push(ScalarValue::try_from_array(&array, 0)?);
    }
    Ok(Arc::unwrap_or_clone(bind(state, &prepared.input, &describe(&prepared.input)?, values)?))
}

pub(crate) fn not_prepared(name: &str) -> Error {
    Error::not_found(format!("prepared statement '{name}' does not exist"))
}
