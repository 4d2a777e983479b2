//! Flink's functions of arrays. A NULL array gives NULL, and a NULL element equals another.

use std::collections::HashSet;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::DataType::{self, Boolean, Int32, Int64, Utf8};
use arrow::datatypes::Int64Type;
use datafusion::common::cast::as_string_array;
use datafusion::common::{ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::binary::type_union_resolution;

use super::lists::{Lists, Pick, comparable, element_type, entry_types, list_type, picked};
use super::strings::integer_or;
use super::texts::texts;
use crate::args::Args;
use crate::udf::{Kernel, Returns, Udf, fit};

pub(super) fn functions() -> Vec<Udf> {
    let with_element = |name, returns: Returns, kernel: Kernel| {
        Udf::computed(name, "an array and an element", array_and_element, returns, kernel)
    };
    let of_two = |name, kernel: Kernel| {
        let coerce = |given: &[DataType]| arrays(given).filter(|types| types.len() == 2);
        Udf::computed(name, "two arrays of one type", coerce, first_type, kernel)
    };
    vec![
        with_element(
            "flink_array_contains",
            |_, _| Ok(Boolean),
            |args| {
                let position = search(args)?;
                args.map::<BooleanArray, _>(|row| Some(position(row)? > 0))
            },
        ),
        with_element(
            "flink_array_position",
            |_, _| Ok(Int32),
            |args| {
                let (position, nulls) = (search(args)?, args.array(1)?.logical_nulls());
                let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
                args.map::<Int32Array, _>(|row| position(row).filter(|_| is_valid(row)))
            },
        ),
        with_element("flink_array_remove", first_type, remove),
        with_element("flink_array_append", first_type, |args| extend(args, false)),
        with_element("flink_array_prepend", first_type, |args| extend(args, true)),
        of_two("flink_array_union", |args| set(args, None)),
        of_two("flink_array_intersect", |args| set(args, Some(true))),
        of_two("flink_array_except", |args| set(args, Some(false))),
        Udf::computed("flink_array_concat", "arrays of one type", arrays, first_type, |args| {
            let lists = Lists::arguments(args)?;
            picked(args, &elements(&lists), |row| all_of(&lists, row))
        }),
        Udf::computed(
            "flink_array_slice",
            "an array, a start and perhaps an end",
            |given| array_and(given, &Int64).filter(|types| (2..=3).contains(&types.len())),
            first_type,
            slice,
        ),
        Udf::computed(
            "flink_array_sort",
            "an array, whether to ascend, and perhaps whether NULLs come first",
            |given| array_and(given, &Boolean).filter(|types| (2..=3).contains(&types.len())),
            first_type,
            sort,
        ),
        Udf::computed(
            "flink_array_join",
            "an array, a separator and a string for NULL",
            |given| {
                let mut types = array_and(given, &Utf8).filter(|types| types.len() == 3)?;
                types[0] = list_type(Utf8);
                Some(types)
            },
            |_, _| Ok(Utf8),
            join,
        ),
        Udf::computed("element", "an array", one_array, first_element_type, element),
        Udf::computed(
            "flink_cardinality",
            "an array or a map",
            |given| match given {
                [map] if entry_types(map).is_some() => Some(given.to_vec()),
                _ => one_array(given),
            },
            |_, _| Ok(Int32),
            |args| {
                let lists = Lists::argument(args, 0)?;
                args.map::<Int32Array, _>(|row| Some(lists.runs.get(row)?.len() as i32))
            },
        ),
    ]
}

pub(super) fn first_type(types: &[DataType], _: &[Option<&ScalarValue>]) -> Result<DataType> {
    Ok(types.first().cloned().unwrap_or(DataType::Null))
}

pub(super) fn first_element_type(
    types: &[DataType],
    _: &[Option<&ScalarValue>],
) -> Result<DataType> {
    Ok(types.first().and_then(element_type).unwrap_or(DataType::Null))
}

/// The type that values of all these types can be cast to.
pub(super) fn common(types: &[DataType]) -> Option<DataType> {
    let known: Vec<_> = types.iter().filter(|it| !it.is_null()).cloned().collect();
    if known.is_empty() { types.first().cloned() } else { type_union_resolution(&known) }
}

fn arrays(given: &[DataType]) -> Option<Vec<DataType>> {
    let element = common(&given.iter().map(element_type).collect::<Option<Vec<_>>>()?)?;
    Some(vec![list_type(element); given.len()])
}

pub(super) fn one_array(given: &[DataType]) -> Option<Vec<DataType>> {
    arrays(given).filter(|types| types.len() == 1)
}

fn array_and_element(given: &[DataType]) -> Option<Vec<DataType>> {
    let [array, element] = given else { return None };
    let element = common(&[element_type(array)?, element.clone()])?;
    Some(vec![list_type(element.clone()), element])
}

/// An array, and then values of the type `other`.
pub(super) fn array_and(given: &[DataType], other: &DataType) -> Option<Vec<DataType>> {
    let (array, others) = given.split_first()?;
    let array = element_type(array).map(list_type);
    std::iter::once(array).chain(others.iter().map(|it| fit(it, other))).collect()
}

pub(super) fn elements(lists: &[Lists]) -> Vec<&ArrayRef> {
    lists.iter().map(|lists| &lists.elements).collect()
}

/// The elements of all `lists` in a row, unless one of them is NULL.
pub(super) fn all_of(lists: &[Lists], row: usize) -> Option<impl Iterator<Item = Pick> + use<>> {
    let runs = lists.iter().map(|lists| lists.runs.get(row)).collect::<Option<Vec<_>>>()?;
    Some(runs.into_iter().enumerate().flat_map(|(column, run)| run.map(move |at| (column, at))))
}

/// For each row, the position of the second argument in the first, or 0.
fn search(args: &Args) -> Result<impl Fn(usize) -> Option<i32>> {
    let lists = Lists::argument(args, 0)?;
    let rows = comparable(&[&lists.elements, &args.array(1)?])?;
    Ok(move |row| {
        let found = lists.runs.get(row)?.position(|at| rows[0].row(at) == rows[1].row(row));
        Some(found.map_or(0, |index| index as i32 + 1))
    })
}

fn remove(args: &Args) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let rows = &comparable(&[&lists.elements, &args.array(1)?])?;
    picked(args, &[&lists.elements], |row| {
        let kept = lists.runs.get(row)?.filter(move |at| rows[0].row(*at) != rows[1].row(row));
        Some(kept.map(|at| (0, at)))
    })
}

fn extend(args: &Args, is_in_front: bool) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    picked(args, &[&lists.elements, &args.array(1)?], |row| {
        let (before, after) = (is_in_front.then_some((1, row)), (!is_in_front).then_some((1, row)));
        Some(before.into_iter().chain(lists.runs.get(row)?.map(|at| (0, at))).chain(after))
    })
}

/// The distinct elements of both arrays, or those of the first that are or are not in the second.
fn set(args: &Args, is_in_second: Option<bool>) -> Result<ArrayRef> {
    let lists = Lists::arguments(args)?;
    let rows = comparable(&elements(&lists))?;
    let (mut seen, mut second) = (HashSet::new(), HashSet::new());
    picked(args, &elements(&lists), |row| {
        seen.clear();
        second.clear();
        second.extend(lists[1].runs.get(row)?.map(|at| rows[1].row(at)));
        let kept = all_of(&lists, row)?.filter(|(column, at)| {
            let value = rows[*column].row(*at);
            is_in_second.is_none_or(|wanted| *column == 0 && second.contains(&value) == wanted)
                && seen.insert(value)
        });
        Some(kept.collect::<Vec<_>>())
    })
}

fn slice(args: &Args) -> Result<ArrayRef> {
    let (lists, start) = (Lists::argument(args, 0)?, args.number::<Int64Type>(1)?);
    let end = integer_or(args, 2, i64::MAX)?;
    picked(args, &[&lists.elements], |row| {
        let run = lists.runs.get(row)?;
        let position =
            |given: i64| if given < 0 { run.len() as i64 + 1 + given } else { given.max(1) };
        let (start, end) = (position(start(row)?).max(1), position(end(row)?).max(0));
        Some(run.take(end as usize).skip(start as usize - 1).map(|at| (0, at)))
    })
}

fn sort(args: &Args) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let (rows, nulls) = (comparable(&[&lists.elements])?, lists.elements.logical_nulls());
    // Without a third argument, NULLs come first when ascending.
    let (ascends, nulls_first) = (args.array(1)?, args.array(args.count() - 1)?);
    let flag = |flags: &ArrayRef, row| {
        Some(flags.as_boolean_opt().filter(|it| it.is_valid(row))?.value(row))
    };
    picked(args, &[&lists.elements], |row| {
        let (ascends, nulls_first) = (flag(&ascends, row)?, flag(&nulls_first, row)?);
        let mut order: Vec<_> = lists.runs.get(row)?.collect();
        order.sort_by_key(|at| rows[0].row(*at));
        if !ascends {
            order.reverse();
        }
        order.sort_by_key(|at| {
            nulls.as_ref().is_some_and(|nulls| nulls.is_null(*at)) != nulls_first
        });
        Some(order.into_iter().map(|at| (0, at)))
    })
}

fn join(args: &Args) -> Result<ArrayRef> {
    let (lists, separator, for_null) = (Lists::argument(args, 0)?, args.text(1)?, args.text(2)?);
    let pieces = as_string_array(&lists.elements)?;
    texts(args, |row, out| {
        let (separator, for_null) = (separator(row)?, for_null(row)?);
        for (index, at) in lists.runs.get(row)?.enumerate() {
            out.push(if index > 0 { separator } else { "" });
            out.push(if pieces.is_valid(at) { pieces.value(at) } else { for_null });
        }
        Some(())
    })
}

/// For each row, the value of `values` at the index that `index` gives.
pub(super) fn taken(
    args: &Args,
    values: &ArrayRef,
    index: impl Fn(usize) -> Option<usize>,
) -> Result<ArrayRef> {
    let indices: UInt32Array = (0..args.rows()).map(|row| index(row).map(|at| at as u32)).collect();
    Ok(take(values, &indices, None)?)
}

fn element(args: &Args) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let mut sizes = (0..args.rows()).filter_map(|row| Some(lists.runs.get(row)?.len()));
    match sizes.find(|size| *size > 1) {
        Some(size) => exec_err!(
            "ELEMENT takes an array of one element, not {size}. Use array[1] for the first"
        ),
        None => taken(args, &lists.elements, |row| lists.runs.get(row)?.next()),
    }
}
