//! Functions of numbers, and the types in which SeaTunnel computes.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int32Array, StringArray};
use arrow::compute::kernels::numeric::{div, rem};
use arrow::datatypes::DataType::{
    self, Decimal128, Float32, Float64, Int8, Int16, Int32, Int64, Null, Utf8,
};
use arrow::datatypes::{Float64Type, Int64Type};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;

use super::casts::{exact, from_exact, strict};
use super::spelling::java_texts;
use crate::args::Args;
use crate::numeric::exact::{Exact, Rounding, divide, power_of_ten};
use crate::numeric::random::Generator;
use crate::textual::integer_or;
use crate::udf::{Udf, as_first};

pub(super) fn functions() -> Vec<Udf> {
    let rounded = |name| {
        Udf::computed(
            name,
            "a number, and perhaps how many places",
            number_and_places,
            as_first,
            round,
        )
    };
    let numbers = |given: &[DataType]| match given {
        [left, right] if is_number(left) && is_number(right) => {
            Some(vec![operand(left), operand(right)])
        }
        _ => None,
    };
    vec![
        rounded("seatunnel_round"),
        rounded("seatunnel_trunc"),
        rounded("seatunnel_ceil"),
        rounded("seatunnel_floor"),
        Udf::computed(
            "seatunnel_mod",
            "two numbers",
            numbers,
            |types, _| Ok(types.last().cloned().unwrap_or(Null)),
            modulus,
        ),
        Udf::computed(
            "seatunnel_divide",
            "two numbers",
            numbers,
            |types, _| Ok(common(types)),
            quotient,
        ),
        Udf::computed(
            "seatunnel_operand",
            "one value",
            |given| Some(given.iter().map(operand).collect()),
            as_first,
            |args| args.array(0),
        )
        .simplified(|args, _| Ok(args.first().cloned())),
        Udf::fixed("seatunnel_sign", &[&[Float64]], Int32, |args| {
            let number = args.number::<Float64Type>(0)?;
            args.map::<Int32Array, _>(|row| {
                number(row).map(|it| i32::from(it > 0.0) - i32::from(it < 0.0))
            })
        }),
        Udf::fixed("seatunnel_trim_scale", &[&[Null]], Utf8, trim_scale),
        // SeaTunnel seeds a new generator for each row.
        Udf::fixed("seatunnel_rand", &[&[Int64]], Float64, |args| {
            let seed = args.number::<Int64Type>(0)?;
            args.map::<Float64Array, _>(|row| {
                seed(row).map(|seed| Generator::new(seed as i32).fraction())
            })
        }),
    ]
}

fn is_number(data_type: &DataType) -> bool {
    data_type.is_numeric() || *data_type == Null
}

fn number_and_places(given: &[DataType]) -> Option<Vec<DataType>> {
    let (number, places) = given.split_first()?;
    let fits = is_number(number) && places.len() <= 1 && places.iter().all(DataType::is_integer);
    fits.then(|| [number.clone()].into_iter().chain(places.iter().map(|_| Int64)).collect())
}

/// No arithmetic is narrower than `INT` or `DOUBLE`.
fn operand(given: &DataType) -> DataType {
    match given {
        Int8 | Int16 | Null => Int32,
        Float32 => Float64,
        other => other.clone(),
    }
}

/// A decimal outweighs a double, and keeps its places.
fn common(types: &[DataType]) -> DataType {
    let scale = types
        .iter()
        .filter_map(|it| if let Decimal128(_, scale) = it { Some(*scale) } else { None })
        .max();
    match scale {
        Some(scale) => Decimal128(38, scale),
        None if types.iter().any(DataType::is_floating) => Float64,
        None if types.iter().all(|it| *it == Int32) => Int32,
        None => Int64,
    }
}

fn round(args: &Args) -> Result<ArrayRef> {
    let rounding = match args.name() {
        "seatunnel_round" => Rounding::Nearest,
        "seatunnel_trunc" => Rounding::ToZero,
        "seatunnel_ceil" => Rounding::Up,
        _ => Rounding::Down,
    };
    let (numbers, places) = (args.array(0)?, integer_or(args, 1, 0)?);
    let rounded = exact(&numbers)?.into_iter().enumerate().map(|(row, number)| {
        let (number, places) = (number?, places(row).unwrap_or(0).clamp(-400, 400) as i32);
        if number.scale <= places { Some(number) } else { number.with_scale(places, rounding) }
    });
    let rounded = from_exact(rounded.collect(), args.returns())?;
    // What has no digits, such as NaN, stays as it is.
    Ok(arrow::compute::kernels::zip::zip(&arrow::compute::is_null(&rounded)?, &numbers, &rounded)?)
}

fn modulus(args: &Args) -> Result<ArrayRef> {
    let (left, right) = (args.array(0)?, args.array(1)?);
    let wide = match common(&[left.data_type().clone(), right.data_type().clone()]) {
        Decimal128(..) if left.data_type().is_floating() || right.data_type().is_floating() => {
            Float64
        }
        wide => wide,
    };
    let rest = rem(&strict(&left, &wide)?, &strict(&right, &wide)?)?;
    let cut = exact(&rest)?.into_iter().map(|it| {
        if args.returns().is_integer() { it?.with_scale(0, Rounding::ToZero) } else { it }
    });
    from_exact(cut.collect(), args.returns())
}

/// A quotient of decimals is rounded away from zero.
fn quotient(args: &Args) -> Result<ArrayRef> {
    let (left, right, to) = (args.array(0)?, args.array(1)?, args.returns());
    let Decimal128(_, scale) = *to else {
        return Ok(div(&strict(&left, to)?, &strict(&right, to)?)?);
    };
    let divided = |left: Exact, right: Exact| {
        let shift = i32::from(scale) + right.scale - left.scale;
        let dividend = left.digits.checked_mul(power_of_ten(shift.max(0))?)?;
        let divisor = right.digits.checked_mul(power_of_ten((-shift).max(0))?)?;
        let rounding = if dividend.is_negative() == divisor.is_negative() {
            Rounding::Up
        } else {
            Rounding::Down
        };
        Some(Exact { digits: divide(dividend, divisor, rounding)?, scale: scale.into() })
    };
    let failed = || exec_datafusion_err!("a division is by zero, or its result is too large");
    let pairs = exact(&left)?.into_iter().zip(exact(&right)?);
    let quotients = pairs.map(|(left, right)| {
        left.zip(right).map(|(left, right)| divided(left, right).ok_or_else(failed)).transpose()
    });
    from_exact(quotients.collect::<Result<_>>()?, to)
}

fn trim_scale(args: &Args) -> Result<ArrayRef> {
    fn trim(text: &str) -> &str {
        let has_places = text.contains('.') && !text.contains('E');
        if has_places { text.trim_end_matches('0').trim_end_matches('.') } else { text }
    }
    Ok(Arc::new(
        java_texts(&args.array(0)?)?.iter().map(|text| text.map(trim)).collect::<StringArray>(),
    ))
}
