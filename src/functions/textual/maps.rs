//! Flink's functions of maps, and subscripts that are computed.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array};
use arrow::datatypes::DataType::{self, Int32, Int64, Null};
use arrow::datatypes::Int64Type;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF};

use super::arrays::{
    all_of, array_and, common, elements, first_element_type, first_type, one_array, taken,
};
use super::lists::{
    Lists, Runs, comparable, element_type, entry_types, gather, keep_last, list_type, map_type,
};
use crate::args::Args;
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    vec![
        Udf::computed(
            "map_from_arrays",
            "an array of keys and one of values",
            |given| match given {
                [keys, values] => {
                    Some(vec![list_type(element_type(keys)?), list_type(element_type(values)?)])
                }
                _ => None,
            },
            |types, _| {
                Ok(map_type(first_element_type(types, &[])?, first_element_type(&types[1..], &[])?))
            },
            from_arrays,
        ),
        Udf::computed("map_union", "maps of one type", maps, first_type, union),
        Udf::computed(
            "multiset_of",
            "an array",
            one_array,
            |types, _| Ok(map_type(first_element_type(types, &[])?, Int32)),
            multiset,
        ),
        subscript(),
    ]
}

fn maps(given: &[DataType]) -> Option<Vec<DataType>> {
    let known = given.iter().filter(|it| !it.is_null());
    let (keys, values): (Vec<_>, Vec<_>) = known.map(entry_types).collect::<Option<_>>()?;
    Some(vec![map_type(common(&keys)?, common(&values)?); given.len()])
}

fn from_arrays(args: &Args) -> Result<ArrayRef> {
    let (keys, values) = (Lists::argument(args, 0)?, Lists::argument(args, 1)?);
    let (rows, mut key_picks, mut value_picks) =
        (comparable(&[&keys.elements])?, Vec::new(), Vec::new());
    let runs = Runs::of(args, |row| {
        let Some((keys, values)) = keys.runs.get(row).zip(values.runs.get(row)) else {
            return Ok(None);
        };
        if keys.len() != values.len() {
            let (keys, values) = (keys.len(), values.len());
            return exec_err!(
                "MAP_FROM_ARRAYS takes arrays of one length, not {keys} and {values}"
            );
        }
        for (_, (key, value)) in keep_last(keys.zip(values).map(|it| (rows[0].row(it.0), it))) {
            key_picks.push((0, key));
            value_picks.push((0, value));
        }
        Ok(Some(key_picks.len()))
    })?;
    runs.map(gather(&[&keys.elements], &key_picks)?, gather(&[&values.elements], &value_picks)?)
}

fn union(args: &Args) -> Result<ArrayRef> {
    let maps = Lists::arguments(args)?;
    let (rows, mut picks) = (comparable(&elements(&maps))?, Vec::new());
    let runs = Runs::of(args, |row| {
        Ok(all_of(&maps, row).map(|all| {
            let kept = keep_last(all.map(|pick| (rows[pick.0].row(pick.1), pick)));
            picks.extend(kept.into_iter().map(|(_, pick)| pick));
            picks.len()
        }))
    })?;
    let values: Vec<_> = maps.iter().map(|maps| &maps.values).collect();
    runs.map(gather(&elements(&maps), &picks)?, gather(&values, &picks)?)
}

/// `COLLECT`'s result from `array_agg`'s: how often each element occurs, apart from NULL.
fn multiset(args: &Args) -> Result<ArrayRef> {
    let lists = Lists::argument(args, 0)?;
    let (rows, nulls) = (comparable(&[&lists.elements])?, lists.elements.logical_nulls());
    let (mut picks, mut counts) = (Vec::new(), Vec::<i32>::new());
    let runs = Runs::of(args, |row| {
        let mut places = HashMap::new();
        let run = lists.runs.get(row).unwrap_or_default();
        for at in run.filter(|at| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at))) {
            let place = *places.entry(rows[0].row(at)).or_insert_with(|| {
                picks.push((0, at));
                counts.push(0);
                counts.len() - 1
            });
            counts[place] += 1;
        }
        Ok(Some(picks.len()))
    })?;
    runs.map(gather(&[&lists.elements], &picks)?, Arc::new(Int32Array::from(counts)))
}

/// `map[key]`, and `array[position]`, which is NULL for a position below 1.
fn subscript() -> Udf {
    let coerce = |given: &[DataType]| {
        let [container, key] = given else { return None };
        let Some((own, value)) = entry_types(container) else { return array_and(given, &Int64) };
        let key = common(&[own, key.clone()])?;
        Some(vec![map_type(key.clone(), value), key])
    };
    let returns = |types: &[DataType], _: &[Option<&ScalarValue>]| match types
        .first()
        .and_then(entry_types)
    {
        Some((_, value)) => Ok(value),
        None => first_element_type(types, &[]),
    };
    Udf::computed(
        "flink_subscript",
        "an array and a position, or a map and a key",
        coerce,
        returns,
        |args| {
            let lists = Lists::argument(args, 0)?;
            if entry_types(args.data_type(0)?).is_some() {
                let rows = comparable(&[&lists.elements, &args.array(1)?])?;
                let index =
                    |row| lists.runs.get(row)?.find(|at| rows[0].row(*at) == rows[1].row(row));
                return taken(args, &lists.values, index);
            }
            let position = args.number::<Int64Type>(1)?;
            taken(args, &lists.values, |row| {
                lists.runs.get(row)?.nth(usize::try_from(position(row)?).ok()?.checked_sub(1)?)
            })
        },
    )
}

/// Takes over the subscripts of maps that DataFusion plans but cannot run: a key that is not a
/// literal, or not of the very type of the map's keys.
#[derive(Debug)]
pub(crate) struct MapSubscripts;

impl FunctionRewrite for MapSubscripts {
    fn name(&self) -> &str {
        "map_subscripts"
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        if let Expr::ScalarFunction(call) = &expr
            && call.name() == "get_field"
            && let [map, key] = call.args.as_slice()
            && let Some((own, _)) = map.get_type(schema).ok().as_ref().and_then(entry_types)
            && own != Null
            && key.as_literal().is_none_or(|key| key.data_type() != own)
        {
            return Ok(Transformed::yes(ScalarUDF::from(subscript()).call(call.args.clone())));
        }
        Ok(Transformed::no(expr))
    }
}
