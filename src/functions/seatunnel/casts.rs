//! SeaTunnel's `CAST`, which goes by way of a value's text.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, StringArray, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, concat};
use arrow::datatypes::DataType::{
    self, Date32, Decimal128, Int32, Int64, Time32, Time64, Timestamp, Utf8,
};
use arrow::datatypes::{Int32Type, TimeUnit};
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use fluss_core::type_names::sql_name;

use super::spelling::java_texts;
use crate::args::Args;
use crate::numeric::exact::{Exact, Rounding};
use crate::numeric::time::{Times, build};
use crate::udf::Udf;

/// The second argument is a NULL of the type to cast to.
pub(super) fn functions() -> Vec<Udf> {
    let coerce = |given: &[DataType]| (given.len() == 2).then(|| given.to_vec());
    let returns = |types: &[DataType], _: &[Option<&ScalarValue>]| {
        Ok(types.last().cloned().unwrap_or(DataType::Null))
    };
    vec![
        Udf::computed("seatunnel_cast", "a value and a type", coerce, returns, |args| {
            cast(args, &args.array(0)?)
        }),
        Udf::computed("seatunnel_try_cast", "a value and a type", coerce, returns, |args| {
            try_cast(args, &args.array(0)?)
        }),
    ]
}

pub(super) fn strict(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Each number by its digits. One that has none, such as NaN, is `None`.
pub(super) fn exact(numbers: &dyn Array) -> Result<Vec<Option<Exact>>> {
    Ok(java_texts(numbers)?.iter().map(|text| Exact::parse(text?)).collect())
}

pub(super) fn from_exact(numbers: Vec<Option<Exact>>, to: &DataType) -> Result<ArrayRef> {
    if to.is_floating() {
        return strict(
            &numbers.into_iter().map(|it| it.map(Exact::to_double)).collect::<Float64Array>(),
            to,
        );
    }
    let (precision, scale) =
        if let Decimal128(precision, scale) = *to { (precision, scale) } else { (38, 0) };
    let digits = |number: Exact| {
        let digits = number.to_decimal((precision.into(), scale.into()));
        digits.ok_or_else(|| {
            exec_datafusion_err!("{} does not fit in {}", number.to_double(), sql_name(to))
        })
    };
    let digits = numbers
        .into_iter()
        .map(|number| number.map(digits).transpose())
        .collect::<Result<Vec<_>>>()?;
    strict(&Decimal128Array::from(digits).with_precision_and_scale(precision, scale)?, to)
}

fn cast(args: &Args, values: &ArrayRef) -> Result<ArrayRef> {
    match (values.data_type(), args.returns()) {
        (_, Utf8) => Ok(Arc::new(java_texts(values)?)),
        (from, to) if to.is_binary() && !from.is_binary() => strict(&java_texts(values)?, to),
        // It rounds towards the ceiling.
        (_, to @ Decimal128(_, scale)) => {
            let number = |text: &str| {
                let number = Exact::parse(text.trim())
                    .and_then(|it| it.with_scale((*scale).into(), Rounding::Up));
                number.ok_or_else(|| exec_datafusion_err!("'{text:.100}' is no {}", sql_name(to)))
            };
            from_exact(
                java_texts(values)?
                    .iter()
                    .map(|text| text.map(number).transpose())
                    .collect::<Result<_>>()?,
                to,
            )
        }
        (Int64, to @ Timestamp(..)) => {
            let instants = strict(values, &Timestamp(TimeUnit::Millisecond, Some("UTC".into())))?;
            let times = Times::new(&instants, args.config())?;
            build(values.len(), to, |row| Ok(times.local(row)))
        }
        // The digits are those of yyyyMMdd, or of HHmmss.
        (Int32, to @ (Date32 | Time32(_) | Time64(_))) => {
            let text = |it: i32| match (it / 10_000, it / 100 % 100, it % 100) {
                (year, month, day) if *to == Date32 => format!("{year:04}-{month:02}-{day:02}"),
                (hour, minute, second) => format!("{hour:02}:{minute:02}:{second:02}"),
            };
            strict(
                &values
                    .as_primitive::<Int32Type>()
                    .iter()
                    .map(|it| it.map(text))
                    .collect::<StringArray>(),
                to,
            )
        }
        (DataType::Float32, to @ DataType::Float64) => strict(&java_texts(values)?, to),
        (_, to) => strict(values, to),
    }
}

/// Halves `values` until those that fail stand alone.
fn try_cast(args: &Args, values: &ArrayRef) -> Result<ArrayRef> {
    cast(args, values).or_else(|_| {
        let half = values.len() / 2;
        if half == 0 {
            return Ok(new_null_array(args.returns(), values.len()));
        }
        let [left, right] = [values.slice(0, half), values.slice(half, values.len() - half)]
            .map(|part| try_cast(args, &part));
        Ok(concat(&[&left?, &right?])?)
    })
}
