//! Rewrites calls: to Flink's variant of a function, and aggregates into DataFusion's.

use std::ops::RangeInclusive;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    Array, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, JsonNullClause, NullTreatment, Value,
};

use crate::syntax::{arguments, as_text, call, called, push_argument, rename, take, text};

/// The functions with two meanings, and how many arguments Flink's takes. With another number of
/// arguments a call can only be DataFusion's.
const TWO_MEANINGS: [(&str, RangeInclusive<usize>); 26] = [
    ("array_append", 2..=2),
    ("array_concat", 1..=usize::MAX),
    ("array_contains", 2..=2),
    ("array_except", 2..=2),
    ("array_intersect", 2..=2),
    ("array_join", 3..=3),
    ("array_position", 2..=2),
    ("array_prepend", 2..=2),
    ("array_remove", 2..=2),
    ("array_slice", 2..=3),
    ("array_union", 2..=2),
    ("ascii", 1..=1),
    ("cardinality", 1..=1),
    ("chr", 1..=1),
    ("concat", 1..=usize::MAX),
    ("initcap", 1..=1),
    ("left", 2..=2),
    ("lpad", 3..=3),
    ("regexp_replace", 3..=3),
    ("replace", 3..=3),
    ("right", 2..=2),
    ("rpad", 3..=3),
    ("sha224", 1..=1),
    ("sha256", 1..=1),
    ("sha384", 1..=1),
    ("sha512", 1..=1),
];

/// The calls whose text goes into other JSON as it is, and not as a string.
const GIVE_JSON: [&str; 6] = [
    "json_object",
    "json_object_without_nulls",
    "json_array",
    "json_array_with_nulls",
    "json_get_json",
    "to_json",
];

pub(super) fn rewrite(expr: &mut Expr, is_flink: bool) -> Result<()> {
    let Some(name) = called(expr) else { return Ok(()) };
    let Some(mut args) = arguments(expr) else { return Ok(()) };
    if is_flinks(&name, &args, is_flink) {
        rename(expr, &format!("flink_{name}"));
        return Ok(());
    }
    match (name.as_str(), args.len()) {
        ("flink_map", count) if !count.is_multiple_of(2) => {
            return plan_err!("MAP[…] takes keys and values in turns, but has {count} elements");
        }
        ("flink_map", _) => {
            let (keys, values) = args
                .as_chunks_mut()
                .0
                .iter_mut()
                .map(|[key, value]| (take(key), take(value)))
                .unzip();
            *expr = call(
                "map_from_arrays",
                [keys, values].map(|elem| Expr::Array(Array { elem, named: true })),
            );
        }
        (
            "json_string" | "to_json" | "json_object" | "json_array" | "json_arrayagg"
            | "json_objectagg",
            _,
        ) => {
            let step = if name.starts_with("json_object") { 2 } else { 1 };
            for value in args.into_iter().skip(step - 1).step_by(step) {
                if name != "to_json" {
                    name_fields(value);
                }
                mark_json(value);
            }
            json(expr, &name)?;
        }
        ("listagg", 1 | 2) => {
            let separator = args.get_mut(1).map_or(text(","), |given| take(given));
            listagg(expr, separator);
        }
        ("collect", 1) => {
            aggregate(expr, "array_agg");
            *expr = call("multiset_of", [take(expr)]);
        }
        ("listagg", _) => return plan_err!("LISTAGG takes a string and perhaps a separator"),
        ("collect", _) => return plan_err!("COLLECT takes one argument"),
        _ => {}
    }
    Ok(())
}

/// Whether a call means Flink's function: by the dialect, or because DataFusion would refuse it.
fn is_flinks(name: &str, args: &[&mut Expr], is_flink: bool) -> bool {
    fn literal(expr: &Expr) -> Option<&Value> {
        if let Expr::Value(literal) = expr { Some(&literal.value) } else { None }
    }
    match (name, args) {
        ("instr", [_, _, _] | [_, _, _, _]) | ("array_slice", [_, _]) => true,
        ("encode" | "decode", [_, format]) => as_text(format)
            .map_or(is_flink, |format| !["hex", "base64", "base64pad"].contains(&format)),
        ("array_sort", [_, order] | [_, order, _]) => match literal(order) {
            Some(Value::Boolean(_)) => true,
            _ => is_flink && as_text(order).is_none(),
        },
        ("array_prepend", [_, last])
            if matches!(
                literal(last),
                Some(Value::Number(..) | Value::SingleQuotedString(_) | Value::Boolean(_))
            ) =>
        {
            true
        }
        _ => {
            is_flink
                && TWO_MEANINGS
                    .iter()
                    .any(|(known, counts)| *known == name && counts.contains(&args.len()))
        }
    }
}

/// Names the fields of the rows that `value` builds as Flink does, since JSON shows the names.
fn name_fields(value: &mut Expr) {
    let name = called(value).unwrap_or_default();
    let is_row = name == "row" || matches!(value, Expr::Tuple(_));
    let mut parts = match value {
        Expr::Nested(inner) => vec![&mut **inner],
        Expr::Array(Array { elem, .. }) | Expr::Tuple(elem) => elem.iter_mut().collect(),
        _ if is_row || name == "map_from_arrays" => arguments(value).unwrap_or_default(),
        _ => return,
    };
    parts.iter_mut().for_each(|part| name_fields(part));
    if is_row && !parts.is_empty() {
        let named = |(index, part)| [text(format!("EXPR${index}")), take(part)];
        let fields: Vec<_> = parts.into_iter().enumerate().flat_map(named).collect();
        *value = call("named_struct", fields);
    }
}

fn mark_json(value: &mut Expr) {
    let mut inner = &*value;
    while let Expr::Nested(next) = inner {
        inner = next;
    }
    if called(inner).is_some_and(|name| GIVE_JSON.contains(&name.as_str())) {
        *value = call("as_json", [take(value)]);
    }
}

fn argument_list(expr: &mut Expr) -> Option<&mut FunctionArgumentList> {
    let Expr::Function(Function { args: FunctionArguments::List(list), .. }) = expr else {
        return None;
    };
    Some(list)
}

/// Gives the call of a function that builds JSON the name that stands for its `ON NULL` clause.
fn json(expr: &mut Expr, name: &str) -> Result<()> {
    let Some(list) = argument_list(expr)
        .filter(|_| name.starts_with("json_array") || name.starts_with("json_object"))
    else {
        return Ok(());
    };
    let clause =
        list.clauses.pop_if(|clause| matches!(clause, FunctionArgumentClause::JsonNullClause(_)));
    let suffix = match (name.starts_with("json_array"), clause) {
        (true, Some(FunctionArgumentClause::JsonNullClause(JsonNullClause::NullOnNull))) => {
            "_with_nulls"
        }
        (false, Some(FunctionArgumentClause::JsonNullClause(JsonNullClause::AbsentOnNull))) => {
            "_without_nulls"
        }
        _ => "",
    };
    let Some(scalar) = name.strip_suffix("agg") else {
        rename(expr, &format!("{name}{suffix}"));
        return Ok(());
    };
    match (scalar, list.args.as_mut_slice()) {
        ("json_array", [_]) => {}
        (
            "json_object",
            [
                FunctionArg::Unnamed(FunctionArgExpr::Expr(key)),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)),
            ],
        ) => {
            *key = call("struct", [take(key), take(value)]);
            list.args.pop();
        }
        _ => {
            return plan_err!(
                "the forms are JSON_ARRAYAGG(value) and JSON_OBJECTAGG(key VALUE value)"
            );
        }
    }
    aggregate(expr, "array_agg");
    *expr = call(&format!("{scalar}_of{suffix}"), [take(expr)]);
    Ok(())
}

fn listagg(expr: &mut Expr, separator: Expr) {
    if let Some(list) = argument_list(expr) {
        list.args.truncate(1);
    }
    // DataFusion's `string_agg` cannot slide along a window, and its `array_agg` can.
    if let Expr::Function(Function { over: Some(_), null_treatment, .. }) = expr {
        *null_treatment = Some(NullTreatment::IgnoreNulls);
        aggregate(expr, "array_agg");
        *expr = call("array_to_string", [take(expr), separator]);
    } else {
        push_argument(expr, separator);
        aggregate(expr, "string_agg");
    }
}

/// Renames an aggregate, and moves the order of `WITHIN GROUP` to where DataFusion's takes it.
fn aggregate(expr: &mut Expr, name: &str) {
    rename(expr, name);
    if let Expr::Function(Function { args: FunctionArguments::List(list), within_group, .. }) = expr
        && !within_group.is_empty()
    {
        list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(within_group)));
    }
}
