//! Flink's `SUM`, `AVG` and variances, as functions of DataFusion's aggregates. A live query keeps
//! those up to date cheaply, and knows nothing of these.

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use arrow::compute::cast as cast_array;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, simplify::SimplifyContext};

use super::decimals::{LEAST_PLACES, Operation, decimals, operands};
use super::exact::{Exact, MOST_DIGITS, Rounding, decimal, size};
use crate::args::Args;
use crate::udf::{Udf, as_first};

pub(super) fn functions() -> Vec<Udf> {
    let total = Udf::computed(
        "flink_sum",
        "a number",
        |given| (given.len() == 1).then(|| given.to_vec()),
        |types, literals| Ok(widest(&as_first(types, literals)?, 0)),
        |args| Ok(cast_array(&args.array(0)?, args.returns())?),
    );
    let mean = Udf::computed(
        "flink_avg",
        "a number",
        |given| match given {
            [sum, _] if sum.is_integer() => Some(vec![DataType::Int64; 2]),
            _ => operands(given),
        },
        fractional,
        mean,
    );
    let spreads =
        ["flink_var_pop", "flink_var_samp", "flink_stddev_pop", "flink_stddev_samp"].map(|name| {
            let coerce = |given: &[DataType]| match given {
                [sum, _, _] if sum.is_numeric() => {
                    let sum = if sum.is_integer() { DataType::Int64 } else { sum.clone() };
                    Some(vec![sum, DataType::Int64, DataType::Float64])
                }
                _ => None,
            };
            Udf::computed(name, "a number", coerce, fractional, spread)
        });
    [total.simplified(only_cast), mean].into_iter().chain(spreads).collect()
}

/// A decimal with all digits and at least `places`, and any other type as it is.
fn widest(data_type: &DataType, places: i32) -> DataType {
    match data_type {
        DataType::Decimal128(_, scale) => decimal((MOST_DIGITS, places.max((*scale).into()))),
        other => other.clone(),
    }
}

fn fractional(types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    Ok(widest(&as_first(types, literals)?, LEAST_PLACES))
}

fn only_cast(args: &[Expr], context: &SimplifyContext) -> Result<Option<Expr>> {
    let [sum] = args else { return Ok(None) };
    sum.clone().cast_to(&widest(&context.get_data_type(sum)?, 0), context.schema()).map(Some)
}

/// From a sum and a count. The sum of no rows is NULL.
fn mean(args: &Args) -> Result<ArrayRef> {
    if !args.returns().is_integer() {
        return Operation::Divide.apply(args);
    }
    let (sum, count) = (args.number::<Int64Type>(0)?, args.number::<Int64Type>(1)?);
    args.map::<Int64Array, _>(|row| sum(row)?.checked_div(count(row)?))
}

/// From a sum, a count and the population's variance.
fn spread(args: &Args) -> Result<ArrayRef> {
    let (count, variance) = (args.number::<Int64Type>(1)?, args.number::<Float64Type>(2)?);
    let (is_sample, is_root) = (args.name().ends_with("samp"), args.name().contains("stddev"));
    let sum = args.returns().is_integer().then(|| args.number::<Int64Type>(0)).transpose()?;
    let value = |row| {
        let count = count(row).filter(|count| *count > i64::from(is_sample))?;
        let (mut squares, divisor) =
            (variance(row)? * count as f64, (count - i64::from(is_sample)) as f64);
        if let Some(sum) = &sum {
            // Flink divides the squared sum by the count in integers, and so keeps the remainder.
            let remainder = i128::from(sum(row)?).pow(2) % i128::from(count);
            squares = (squares + remainder as f64 / count as f64).round();
        }
        // Flink rounds each step of a decimal.
        let step = |number: f64| match *args.returns() {
            DataType::Decimal128(_, scale) => Some(
                Exact::of_double(number)?.with_scale(scale.into(), Rounding::Nearest)?.to_double(),
            ),
            _ => Some(number),
        };
        let variance = step(step(squares)? / divisor)?;
        Some(if is_root { variance.sqrt() } else { variance })
    };
    match args.returns() {
        DataType::Int64 => args.map::<Int64Array, _>(|row| Some(value(row)? as i64)),
        to if size(to).is_some() => {
            Ok(decimals(args.rows(), to, |row| Exact::of_double(value(row)?)))
        }
        _ => args.map::<Float64Array, _>(value),
    }
}
