//! Rewrites calls: into DataFusion's expressions, or to Flink's variant of a function.

use arrow::array::timezone::Tz;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, ExactNumberInfo, Expr, FunctionArguments, Ident, NullTreatment,
    ObjectName, TimezoneInfo,
};

use super::literals::make_decimal;
use super::queries::place_nulls_in_call;
use crate::numeric::cast::Target;
use crate::numeric::planner::{flinks, unless_column, with_common_type};
use crate::numeric::time::{Span, is_java_pattern};
use crate::syntax::{
    arguments, as_text, binary, call, called, case, cast, copy, null, number, push_argument,
    rename, take, take_arguments, text,
};

/// Flink computes these in doubles, where DataFusion may use floats or decimals.
const OF_DOUBLES: [&str; 17] = [
    "acos", "asin", "atan", "atan2", "cos", "cosh", "cot", "degrees", "exp", "ln", "log10", "log2",
    "radians", "sin", "sinh", "tan", "tanh",
];
/// The type of the result of these depends on whether a literal is a decimal.
const KEEP_DECIMALS: [&str; 16] = [
    "abs",
    "avg",
    "ceiling",
    "coalesce",
    "greatest",
    "if",
    "ifnull",
    "least",
    "mod",
    "nullif",
    "round",
    "sign",
    "sum",
    "to_timestamp_ltz",
    "truncate",
    "typeof",
];

/// A NULL whose type has the session's zone.
fn session_zone() -> Expr {
    cast(null(), DataType::Timestamp(None, TimezoneInfo::Tz))
}

pub(super) fn flink_cast(value: Expr, to: &DataType, is_try: bool) -> Expr {
    let zone = Target::needs_zone(to).then(session_zone);
    let name = if is_try { "flink_try_cast" } else { "flink_cast" };
    call(name, [value, text(to.to_string())].into_iter().chain(zone))
}

/// The present as an instant, in milliseconds.
fn now() -> Expr {
    let name = ObjectName::from(vec![Ident::new("TIMESTAMP_LTZ")]);
    flink_cast(call("now", []), &DataType::Custom(name, vec!["3".to_owned()]), false)
}

fn now_as(to: &DataType) -> Expr {
    flink_cast(now(), to, false)
}

pub(super) fn rewrite(expr: &mut Expr, is_flink: bool) -> Result<()> {
    let Some(name) = called(expr) else { return Ok(()) };
    if is_flink {
        if KEEP_DECIMALS.contains(&name.as_str()) {
            arguments(expr).into_iter().flatten().for_each(make_decimal);
        }
        if let Expr::Function(function) = expr {
            place_nulls_in_call(function);
        }
    }
    let is_bare = matches!(expr, Expr::Function(it) if it.args == FunctionArguments::None);
    let Some(count) = arguments(expr).map(|args| args.len()).or(is_bare.then_some(0)) else {
        return Ok(());
    };
    if is_flink && two_meanings(expr, &name, count)? {
        return Ok(());
    }
    match (name.as_str(), count) {
        ("if", _) => {
            let Some([condition, result, otherwise]) = take_arguments(expr) else {
                return plan_err!("IF takes a condition and two values");
            };
            *expr = with_common_type(case(condition, result, otherwise));
        }
        ("mod", _) => {
            let (Some([left, right]), Some(op)) =
                (take_arguments(expr), flinks(&BinaryOperator::Modulo))
            else {
                return plan_err!("MOD takes two numbers");
            };
            *expr = binary(left, op, right);
        }
        ("ceiling", _) => rename(expr, "flink_ceil"),
        ("rand", 1) => rename(expr, "flink_rand"),
        ("variance", _) => rename(expr, "var_samp"),
        ("approx_count_distinct", _) => rename(expr, "approx_distinct"),
        ("grouping_id", _) => rename(expr, "grouping"),
        ("localtime", 0) => {
            *expr = unless_column(&name, now_as(&DataType::Time(None, TimezoneInfo::None)))
        }
        ("localtimestamp", 0) => {
            *expr = unless_column(&name, now_as(&DataType::Timestamp(Some(3), TimezoneInfo::None)));
        }
        ("current_row_timestamp", 0) => rename(expr, "proctime"),
        ("unix_timestamp", 0) => *expr = call("to_unixtime", [call("now", [])]),
        ("current_watermark", _) => {
            return plan_err!(
                "CURRENT_WATERMARK is not supported: windows and interval joins drop late rows by themselves"
            );
        }
        ("to_timestamp_ltz", 2) => push_argument(expr, session_zone()),
        ("timestampadd" | "timestampdiff" | "date_diff", 3) => {
            if let Some([unit, ..]) = arguments(expr).as_deref_mut()
                && let Expr::Identifier(word) = &**unit
            {
                Span::parse(&word.value)?;
                **unit = text(word.value.to_uppercase());
            }
        }
        // DataFusion's `from_unixtime` takes a zone, and the others fail without a field of chrono's.
        ("to_date" | "to_timestamp" | "from_unixtime", 2) => {
            let is_java = |text: &str| is_java_pattern(text) && text.parse::<Tz>().is_err();
            if arguments(expr).is_some_and(|args| as_text(args[1]).is_some_and(is_java)) {
                rename(expr, &format!("flink_{name}"));
            }
        }
        _ => {}
    }
    Ok(())
}

/// Gives a call Flink's meaning, if DataFusion has another. Returns whether it did.
fn two_meanings(expr: &mut Expr, name: &str, count: usize) -> Result<bool> {
    // A copy of the call, with its `DISTINCT`, `FILTER` and `OVER`, for another aggregate.
    let as_aggregate = |expr: &Expr, name| {
        copy(expr).map(|mut other| {
            rename(&mut other, name);
            other
        })
    };
    let to_doubles = |expr: &mut Expr| {
        for argument in arguments(expr).into_iter().flatten() {
            *argument = cast(take(argument), DataType::Double(ExactNumberInfo::None));
        }
    };
    match (name, count) {
        ("greatest" | "least", _)
        | ("round" | "to_date" | "to_timestamp" | "from_unixtime", 1 | 2)
        | ("date_format" | "log" | "power", 2) => rename(expr, &format!("flink_{name}")),
        ("log", 1) => {
            rename(expr, "ln");
            to_doubles(expr);
        }
        // DataFusion fails on a negative number, where Flink gives NaN.
        ("sqrt", 1) => {
            rename(expr, "flink_power");
            push_argument(expr, number("0.5"));
        }
        _ if OF_DOUBLES.contains(&name) => to_doubles(expr),
        ("coalesce", _) | ("ifnull", 2) => {
            rename(expr, "coalesce");
            *expr = with_common_type(take(expr));
        }
        // DataFusion's result has the type that both arguments have in common.
        ("nullif", _) if let Some([value, other]) = take_arguments(expr) => {
            *expr = case(binary(copy(&value)?, BinaryOperator::Eq, other), null(), value);
        }
        ("now" | "current_timestamp", 0) => *expr = now(),
        ("current_time", 0) => *expr = now_as(&DataType::Time(None, TimezoneInfo::None)),
        ("first_value" | "last_value", 1) if let Expr::Function(function) = expr => {
            function.null_treatment.get_or_insert(NullTreatment::IgnoreNulls);
        }
        ("sum", 1) => *expr = call("flink_sum", [take(expr)]),
        ("avg", 1) => {
            *expr = call("flink_avg", [as_aggregate(expr, "sum")?, as_aggregate(expr, "count")?])
        }
        ("var_pop" | "var_samp" | "variance" | "stddev_pop" | "stddev_samp" | "stddev", 1) => {
            let own = match name {
                "variance" => "var_samp",
                "stddev" => "stddev_samp",
                name => name,
            };
            let parts =
                ["sum", "count", "var_pop"].into_iter().map(|part| as_aggregate(expr, part));
            *expr = call(&format!("flink_{own}"), parts.collect::<Result<Vec<_>>>()?);
        }
        _ => return Ok(false),
    }
    Ok(true)
}
