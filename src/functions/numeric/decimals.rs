//! Arithmetic on decimals, with Flink's precision, scale and rounding.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, i256};
use arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::error::Result;

use super::exact::{Exact, MOST_DIGITS, Rounding, decimal, divide, size};
use crate::args::Args;
use crate::udf::{Udf, as_first, fit};

/// A result that needs too many digits keeps this many places, even at the cost of its whole part.
pub(super) const LEAST_PLACES: i32 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(super) fn functions() -> Vec<Udf> {
    use Operation::*;
    let operations = [Add, Subtract, Multiply, Divide, Remainder].map(Operation::function);
    operations.into_iter().chain([as_decimal()]).collect()
}

/// An integer as a decimal, and any other number as it is.
pub(super) fn as_decimal() -> Udf {
    let coerce = |given: &[DataType]| match given {
        [number] => Some(vec![size(number).map_or(number.clone(), decimal)]),
        _ => None,
    };
    Udf::computed("flink_decimal", "a number", coerce, as_first, |args| args.array(0))
        .simplified(|args, _| Ok(args.first().cloned()))
}

impl Operation {
    pub(super) fn function(self) -> Udf {
        macro_rules! function {
            ($name:literal, $operation:ident) => {
                Udf::computed(
                    $name,
                    "two numbers",
                    operands,
                    |types, _: &[Option<&ScalarValue>]| Ok(Self::$operation.result(types)),
                    |args| Self::$operation.apply(args),
                )
            };
        }
        match self {
            Self::Add => function!("flink_add", Add),
            Self::Subtract => function!("flink_subtract", Subtract),
            Self::Multiply => function!("flink_multiply", Multiply),
            Self::Divide => function!("flink_divide", Divide),
            Self::Remainder => function!("flink_remainder", Remainder),
        }
    }

    pub(super) fn result(self, types: &[DataType]) -> DataType {
        let sizes: Option<Vec<_>> = types.iter().map(size).collect();
        let Some(&[(p1, s1), (p2, s2)]) = sizes.as_deref() else { return DataType::Float64 };
        let (whole, scale) = match self {
            Self::Add | Self::Subtract => ((p1 - s1).max(p2 - s2) + 1, s1.max(s2)),
            Self::Multiply => (p1 - s1 + p2 - s2 + 1, s1 + s2),
            Self::Divide => (p1 - s1 + s2, LEAST_PLACES.max(s1 + p2 + 1)),
            Self::Remainder => ((p1 - s1).min(p2 - s2), s1.max(s2)),
        };
        let scale = scale.min((MOST_DIGITS - whole).max(LEAST_PLACES));
        decimal((whole + scale, scale))
    }

    /// A result that does not fit its type is NULL, as in Flink.
    pub(super) fn apply(self, args: &Args) -> Result<ArrayRef> {
        let Some(result) = size(args.returns()) else {
            let kernel = match self {
                Self::Add => numeric::add,
                Self::Subtract => numeric::sub,
                Self::Multiply => numeric::mul,
                Self::Divide => numeric::div,
                Self::Remainder => numeric::rem,
            };
            return Ok(kernel(&args.array(0)?, &args.array(1)?)?);
        };
        let (left, right) = (exacts(args, 0)?, exacts(args, 1)?);
        let divides = matches!(self, Self::Divide | Self::Remainder);
        let mut values = Decimal128Array::builder(args.rows());
        for row in 0..args.rows() {
            values.append_option(match left(row).zip(right(row)) {
                Some((_, right)) if divides && right.digits == i256::ZERO => {
                    return Err(ArrowError::DivideByZero.into());
                }
                both => both
                    .and_then(|(left, right)| self.of(left, right, result.1)?.to_decimal(result)),
            });
        }
        Ok(Arc::new(values.finish().with_data_type(args.returns().clone())))
    }

    /// The exact result, or for a quotient the one with `places`.
    fn of(self, left: Exact, right: Exact, places: i32) -> Option<Exact> {
        let scale = left.scale.max(right.scale);
        let at = |number: Exact, scale| Some(number.with_scale(scale, Rounding::Nearest)?.digits);
        let (digits, scale) = match self {
            Self::Add => (at(left, scale)?.checked_add(at(right, scale)?), scale),
            Self::Subtract => (at(left, scale)?.checked_sub(at(right, scale)?), scale),
            Self::Remainder => (at(left, scale)?.checked_rem(at(right, scale)?), scale),
            Self::Multiply => (left.digits.checked_mul(right.digits), left.scale + right.scale),
            Self::Divide => {
                let scale = left.scale.max(places + right.scale);
                (divide(at(left, scale)?, at(right, scale - places)?, Rounding::Nearest), places)
            }
        };
        Some(Exact { digits: digits?, scale })
    }
}

/// Two decimals. An operand that turns out to be a float, as a `UNION` may, makes both doubles.
pub(super) fn operands(given: &[DataType]) -> Option<Vec<DataType>> {
    let [_, _] = given else { return None };
    let decimals: Option<Vec<_>> = given.iter().map(|it| size(it).map(decimal)).collect();
    decimals.or_else(|| given.iter().map(|it| fit(it, &DataType::Float64)).collect())
}

/// An argument of type `Decimal128`, by row.
pub(super) fn exacts(args: &Args, index: usize) -> Result<impl Fn(usize) -> Option<Exact>> {
    let scale = size(args.data_type(index)?).map_or(0, |(_, scale)| scale);
    let digits = args.number::<Decimal128Type>(index)?;
    Ok(move |row| Some(Exact::new(digits(row)?, scale)))
}

/// The result of a kernel that returns a decimal. What does not fit is NULL.
pub(super) fn decimals(
    rows: usize,
    to: &DataType,
    value: impl Fn(usize) -> Option<Exact>,
) -> ArrayRef {
    let result = size(to);
    let values: Decimal128Array = (0..rows).map(|row| value(row)?.to_decimal(result?)).collect();
    Arc::new(values.with_data_type(to.clone()))
}
