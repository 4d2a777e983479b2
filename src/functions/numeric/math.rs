//! Rounding, and the other functions of one or two numbers.

use std::f64::consts::E;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Float64Type, Int64Type, i256};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;

use super::decimals::{decimals, exacts};
use super::exact::{Exact, Rounding, decimal, size};
use crate::args::Args;
use crate::udf::{Udf, as_first, fit};

pub(super) fn functions() -> Vec<Udf> {
    use DataType::Float64;
    let with_places = ["flink_round", "truncate"].map(|name| {
        let coerce = |given: &[DataType]| match given {
            [number, places] => Some(vec![as_number(number)?, fit(places, &DataType::Int64)?]),
            _ => one_number(given),
        };
        Udf::computed(name, "a number, and perhaps an integer", coerce, rounded_type, round)
    });
    let to_whole = ["flink_floor", "flink_ceil"].map(|name| {
        let returns = |types: &[DataType], literals: &[Option<&ScalarValue>]| match types {
            [DataType::Decimal128(precision, _)] => Ok(DataType::Decimal128(*precision, 0)),
            _ => as_first(types, literals),
        };
        Udf::computed(name, "a number", one_number, returns, round)
    });
    let others = [
        Udf::computed("sign", "a number", one_number, signed_type, sign),
        Udf::fixed("e", &[&[]], Float64, |args| args.map::<Float64Array, _>(|_| Some(E))),
        // DataFusion's own simplify `power(x, 0)` and `log(x, 1)` without regard to NULL.
        Udf::fixed("flink_power", &[&[Float64, Float64]], Float64, |args| of_two(args, f64::powf)),
        Udf::fixed("flink_log", &[&[Float64, Float64]], Float64, |args| {
            of_two(args, |base, number| number.ln() / base.ln())
        }),
    ];
    with_places.into_iter().chain(to_whole).chain(others).collect()
}

fn as_number(given: &DataType) -> Option<DataType> {
    match given {
        DataType::Null | DataType::UInt64 => Some(DataType::Int64),
        _ if given.is_decimal() => size(given).map(decimal),
        _ => given.is_numeric().then(|| given.clone()),
    }
}

fn one_number(given: &[DataType]) -> Option<Vec<DataType>> {
    let [number] = given else { return None };
    Some(vec![as_number(number)?])
}

fn rounded_type(types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    let [DataType::Decimal128(precision, scale), ..] = *types else {
        return as_first(types, literals);
    };
    let (precision, scale) = (i32::from(precision), i32::from(scale));
    let places = match literals.get(1) {
        None => 0,
        Some(Some(ScalarValue::Int64(Some(places)))) => {
            (*places).clamp(0, scale.max(0).into()) as i32
        }
        Some(_) => scale,
    };
    Ok(decimal((precision - scale + places + i32::from(places < scale), places)))
}

/// A decimal without a whole part has no room for 1.
fn signed_type(types: &[DataType], literals: &[Option<&ScalarValue>]) -> Result<DataType> {
    match *types {
        [DataType::Decimal128(precision, scale)] => {
            let scale = i32::from(scale).min(37);
            Ok(decimal((i32::from(precision).max(scale + 1), scale)))
        }
        _ => as_first(types, literals),
    }
}

fn of_two(args: &Args, function: fn(f64, f64) -> f64) -> Result<ArrayRef> {
    let (first, second) = (args.number::<Float64Type>(0)?, args.number::<Float64Type>(1)?);
    args.map::<Float64Array, _>(|row| Some(function(first(row)?, second(row)?)))
}

/// Changes each number of the first argument, by `exact` or, if it is a float, by `double`.
fn each(
    args: &Args,
    exact: impl Fn(usize, Exact) -> Option<Exact>,
    double: impl Fn(usize, f64) -> Option<f64>,
) -> Result<ArrayRef> {
    let (numbers, to) = (args.array(0)?, args.returns());
    let wide = if to.is_decimal() {
        let number = exacts(args, 0)?;
        return Ok(decimals(args.rows(), to, |row| exact(row, number(row)?)));
    } else if to.is_floating() {
        let numbers = cast(&numbers, &DataType::Float64)?;
        let mut numbers = numbers.as_primitive::<Float64Type>().iter();
        args.map::<Float64Array, _>(|row| double(row, numbers.next()??))?
    } else {
        let numbers = cast(&numbers, &DataType::Int64)?;
        let mut numbers = numbers.as_primitive::<Int64Type>().iter();
        args.try_map::<Int64Array, _>(|row| {
            let Some(number) = numbers.next().flatten() else { return Ok(None) };
            let whole = |it: Exact| i64::try_from(it.to_decimal((38, 0))?).ok();
            let too_large =
                || exec_datafusion_err!("{number} is too large for a BIGINT when rounded");
            exact(row, Exact::new(number.into(), 0))
                .map(|it| whole(it).ok_or_else(too_large))
                .transpose()
        })?
    };
    Ok(cast_with_options(&wide, to, &CastOptions { safe: false, ..Default::default() })?)
}

fn sign(args: &Args) -> Result<ArrayRef> {
    each(
        args,
        |_, number| Some(Exact::new(number.digits.cmp(&i256::ZERO) as i128, 0)),
        |_, number| Some(if number == 0.0 { number } else { number.signum() }),
    )
}

fn round(args: &Args) -> Result<ArrayRef> {
    let rounding = match args.name() {
        "flink_round" => Rounding::Nearest,
        "flink_floor" => Rounding::Down,
        "flink_ceil" => Rounding::Up,
        _ => Rounding::ToZero,
    };
    let given = (args.count() == 2).then(|| args.number::<Int64Type>(1)).transpose()?;
    // No number has digits further from its point.
    let places =
        |row| Some(given.as_ref().map_or(Some(0), |given| given(row))?.clamp(-400, 400) as i32);
    let exact = |row, number: Exact| number.with_scale(places(row)?.min(number.scale), rounding);
    each(args, exact, |row, number| match rounding {
        Rounding::Down => Some(number.floor()),
        Rounding::Up => Some(number.ceil()),
        _ => round_in_binary(number, places(row)?, rounding).or_else(|| {
            // Flink rounds the digits that a double is spelled with, so 1.005 becomes 1.01.
            Exact::of_double(number).map_or(Some(number), |it| Some(exact(row, it)?.to_double()))
        }),
    })
}

/// The rounded number, unless it is so near an edge that only its digits can tell.
fn round_in_binary(number: f64, places: i32, rounding: Rounding) -> Option<f64> {
    let factor = 10_u64.checked_pow(places.try_into().ok()?)? as f64;
    let moved = (number * factor).abs() + if rounding == Rounding::Nearest { 0.5 } else { 0.0 };
    let is_clear = moved < 1e11 && (0.001..0.999).contains(&moved.fract());
    // Adding zero drops the sign of a result of zero.
    is_clear.then(|| (moved.trunc() / factor).copysign(number) + 0.0)
}
