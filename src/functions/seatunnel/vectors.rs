//! Functions of vectors, which are arrays of numbers here.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int32Array, ListArray};
use arrow::datatypes::DataType::{self, Float32, Float64, Int32, Int64, Utf8};
use arrow::datatypes::{Float32Type, Float64Type, Int64Type};
use datafusion::common::exec_err;
use datafusion::error::Result;

use crate::args::Args;
use crate::textual::{element_type, list_type};
use crate::udf::{Udf, fit};

pub(super) fn functions() -> Vec<Udf> {
    let one = |name, returns, kernel| {
        Udf::computed(name, "an array of numbers", |given| coerce(given, 1, &[]), returns, kernel)
    };
    let two = |name| {
        Udf::computed(
            name,
            "two arrays of numbers",
            |given| coerce(given, 2, &[]),
            |_, _| Ok(Float64),
            distance,
        )
    };
    vec![
        one(
            "seatunnel_vector_dims",
            |_, _| Ok(Int32),
            |args| {
                Ok(Arc::new(
                    vectors(args, 0)?
                        .iter()
                        .map(|it| Some(it.as_ref()?.len() as i32))
                        .collect::<Int32Array>(),
                ))
            },
        ),
        one(
            "seatunnel_vector_norm",
            |_, _| Ok(Float64),
            |args| {
                Ok(Arc::new(
                    vectors(args, 0)?
                        .iter()
                        .map(|it| it.as_deref().map(norm))
                        .collect::<Float64Array>(),
                ))
            },
        ),
        one(
            "seatunnel_vector_normalize",
            |_, _| Ok(list_type(Float32)),
            |args| {
                let unit = |vector: Vec<f64>| {
                    let norm = Some(norm(&vector)).filter(|norm| *norm != 0.0).unwrap_or(1.0);
                    vector.iter().map(|part| part / norm).collect()
                };
                Ok(floats(vectors(args, 0)?.into_iter().map(|it| it.map(unit))))
            },
        ),
        Udf::computed(
            "seatunnel_vector_reduce",
            "an array of numbers, a size and a method",
            |given| coerce(given, 1, &[Int64, Utf8]),
            |_, _| Ok(list_type(Float32)),
            reduce,
        ),
        two("seatunnel_inner_product"),
        two("seatunnel_cosine_distance"),
        two("seatunnel_l1_distance"),
        two("seatunnel_l2_distance"),
    ]
}

fn coerce(given: &[DataType], vectors: usize, others: &[DataType]) -> Option<Vec<DataType>> {
    let (first, rest) =
        given.split_at_checked(vectors).filter(|(_, rest)| rest.len() == others.len())?;
    let first = first.iter().map(|it| fit(&element_type(it)?, &Float64).map(list_type));
    first.chain(rest.iter().zip(others).map(|(given, wanted)| fit(given, wanted))).collect()
}

/// A vector with a NULL in it is NULL.
fn vectors(args: &Args, index: usize) -> Result<Vec<Option<Vec<f64>>>> {
    let lists = args.array(index)?;
    Ok(lists
        .as_list::<i32>()
        .iter()
        .map(|list| list?.as_primitive::<Float64Type>().iter().collect())
        .collect())
}

fn floats(vectors: impl Iterator<Item = Option<Vec<f64>>>) -> ArrayRef {
    let narrow = |vector: Vec<f64>| vector.into_iter().map(|part| Some(part as f32));
    Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(vectors.map(|it| it.map(narrow))))
}

fn norm(vector: &[f64]) -> f64 {
    vector.iter().map(|part| part * part).sum::<f64>().sqrt()
}

fn reduce(args: &Args) -> Result<ArrayRef> {
    if !args.literal(2)?.eq_ignore_ascii_case("truncate") {
        return exec_err!("VECTOR_REDUCE has only the method 'TRUNCATE' here");
    }
    let size = args.number::<Int64Type>(1)?;
    let cut = |(row, vector): (usize, Option<Vec<f64>>)| {
        Some(vector?.into_iter().take(size(row)?.try_into().ok()?).collect())
    };
    Ok(floats(vectors(args, 0)?.into_iter().enumerate().map(cut)))
}

fn distance(args: &Args) -> Result<ArrayRef> {
    let (left, right) = (vectors(args, 0)?, vectors(args, 1)?);
    args.try_map::<Float64Array, _>(|row| {
        let Some((left, right)) = left[row].as_deref().zip(right[row].as_deref()) else {
            return Ok(None);
        };
        if left.len() != right.len() {
            return exec_err!(
                "one vector has {} dimensions, and the other {}",
                left.len(),
                right.len()
            );
        }
        let sum = |term: fn(f64, f64) -> f64| {
            left.iter().zip(right).map(|(a, b)| term(*a, *b)).sum::<f64>()
        };
        Ok(Some(match args.name() {
            "seatunnel_inner_product" => sum(|a, b| a * b),
            "seatunnel_l1_distance" => sum(|a, b| (a - b).abs()),
            "seatunnel_l2_distance" => sum(|a, b| (a - b) * (a - b)).sqrt(),
            _ if norm(left) * norm(right) == 0.0 => 1.0,
            _ => 1.0 - sum(|a, b| a * b) / (norm(left) * norm(right)),
        }))
    })
}
