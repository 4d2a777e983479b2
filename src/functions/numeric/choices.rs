//! `GREATEST` and `LEAST`, and the tests of what a string holds.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::cmp;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif, or};
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;

use super::cast::java_double;
use crate::args::Args;
use crate::udf::{Udf, as_first};

pub(super) fn functions() -> Vec<Udf> {
    let extremes = ["flink_greatest", "flink_least"]
        .map(|name| Udf::computed(name, "values of one kind", common, as_first, extreme));
    let tests = ["is_alpha", "is_decimal", "is_digit"]
        .map(|name| Udf::fixed(name, &[&[DataType::Utf8]], DataType::Boolean, holds));
    extremes.into_iter().chain(tests).collect()
}

fn common(given: &[DataType]) -> Option<Vec<DataType>> {
    // DataFusion would compare a float and a decimal as decimals, with 15 places.
    let is_mixed =
        given.iter().any(DataType::is_floating) && given.iter().any(DataType::is_decimal);
    let each =
        |it: &DataType| if is_mixed && it.is_numeric() { DataType::Float64 } else { it.clone() };
    let mut types = given.iter().map(each);
    let common =
        types.next().and_then(|first| types.try_fold(first, |a, b| comparison_coercion(&a, &b)))?;
    let common = if common.is_null() { DataType::Int64 } else { common };
    (!common.is_nested()).then(|| vec![common; given.len()])
}

fn extreme(args: &Args) -> Result<ArrayRef> {
    let beats = if args.name() == "flink_greatest" { cmp::gt } else { cmp::lt };
    (1..args.count()).try_fold(args.array(0)?, |best, index| {
        let next = args.array(index)?;
        let has_null = or(&is_null(&best)?, &is_null(&next)?)?;
        Ok(nullif(&zip(&beats(&next, &best)?, &next, &best)?, &has_null)?)
    })
}

fn holds(args: &Args) -> Result<ArrayRef> {
    let test: fn(&str) -> bool = match args.name() {
        "is_alpha" => |text| text.chars().all(char::is_alphabetic),
        "is_digit" => |text| text.bytes().all(|byte| byte.is_ascii_digit()),
        _ => |text| java_double::<f64>(text).is_some(),
    };
    let text = args.text(0)?;
    args.map::<BooleanArray, _>(|row| {
        Some(text(row).is_some_and(|text| !text.is_empty() && test(text)))
    })
}
