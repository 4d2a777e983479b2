//! Rewrites the expressions that are not calls.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, Expr, Value,
};

use super::calls::{self, flink_cast};
use super::intervals;
use super::literals::{make_decimal, set_precision};
use super::tokens::{ONE_OF, SYMMETRIC};
use crate::dialect::Dialect;
use crate::numeric::cast::{Target, is_datafusions};
use crate::numeric::planner::{flinks, unless_column, with_common_type};
use crate::syntax::{
    arguments, binary, call, called, cast, copy, nested, null, take, take_arguments, text,
};

/// Rewrites `expr`, whose parts have been rewritten.
pub(crate) fn rewrite(expr: &mut Expr, dialect: Dialect) -> Result<()> {
    let is_flink = dialect == Dialect::Flink;
    *expr = match expr {
        Expr::Function(_) => return calls::rewrite(expr, is_flink),
        Expr::Interval(interval) => return intervals::respell(interval),
        Expr::TypedString(literal) if is_flink => {
            set_precision(literal);
            if is_datafusions(&literal.data_type) {
                return Ok(());
            }
            flink_cast(Expr::Value(literal.value.clone()), &literal.data_type, false)
        }
        Expr::Identifier(name) if is_flink && name.quote_style.is_none() => {
            match name.value.to_lowercase().as_str() {
                "unknown" => unless_column("unknown", cast(null(), DataType::Boolean)),
                "pi" => unless_column("pi", call("pi", [])),
                _ => return Ok(()),
            }
        }
        Expr::BinaryOp { left, op: BinaryOperator::Overlaps, right } => overlaps(left, right)?,
        Expr::BinaryOp { left, op, right } if is_flink && let Some(own) = flinks(op) => {
            make_decimal(left);
            make_decimal(right);
            *op = own;
            return Ok(());
        }
        Expr::Between { low, high, .. } if called(low).as_deref() == Some(SYMMETRIC) => {
            let Some([first]) = take_arguments(low) else { return Ok(()) };
            **low = call("flink_least", [copy(&first)?, copy(high)?]);
            **high = call("flink_greatest", [first, take(high)]);
            return Ok(());
        }
        Expr::Case { .. } => return case(expr, is_flink),
        Expr::Cast { kind, expr: value, data_type, array, format: None } => {
            let to = match *array {
                true => {
                    DataType::Array(ArrayElemTypeDef::AngleBracket(Box::new(data_type.clone())))
                }
                false => data_type.clone(),
            };
            // A parameter takes its type from DataFusion's cast.
            let is_parameter =
                matches!(&**value, Expr::Value(it) if matches!(it.value, Value::Placeholder(_)));
            let is_flinks = is_flink && !is_parameter && Target::of(&to, None).is_some();
            if !is_flinks && !*array && is_datafusions(&to) {
                return Ok(());
            }
            make_decimal(value);
            flink_cast(take(value), &to, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
        }
        Expr::Extract { field, expr: from, .. }
            if is_flink
                || matches!(
                    field,
                    DateTimeField::Millennium | DateTimeField::Century | DateTimeField::Decade
                ) =>
        {
            call("flink_extract", [text(field.to_string().trim_matches('\'')), take(from)])
        }
        Expr::Floor { expr: value, field: CeilFloorKind::DateTimeField(unit) } => {
            let Some(rounded) = round("floor", value, unit, is_flink) else { return Ok(()) };
            rounded
        }
        Expr::Ceil { expr: value, field: CeilFloorKind::DateTimeField(unit) } => {
            let Some(rounded) = round("ceil", value, unit, is_flink) else { return Ok(()) };
            rounded
        }
        _ => return Ok(()),
    };
    Ok(())
}

fn round(direction: &str, value: &mut Expr, unit: &DateTimeField, is_flink: bool) -> Option<Expr> {
    if *unit != DateTimeField::NoDateTime {
        return Some(call(&format!("{direction}_to"), [text(unit.to_string()), take(value)]));
    }
    is_flink.then(|| {
        make_decimal(value);
        call(&format!("flink_{direction}"), [take(value)])
    })
}

fn case(expr: &mut Expr, is_flink: bool) -> Result<()> {
    let Expr::Case { operand, conditions, else_result, .. } = expr else { return Ok(()) };
    let has_several = |value: &Expr| called(value).as_deref() == Some(ONE_OF);
    if conditions.iter().any(|when| has_several(&when.condition)) {
        let Some(operand) = operand.take() else {
            return plan_err!(
                "WHEN takes several values only after CASE and a value: join conditions with OR"
            );
        };
        for when in conditions.iter_mut() {
            let is_several = has_several(&when.condition);
            let list = match arguments(&mut when.condition).filter(|_| is_several) {
                Some(values) => values.into_iter().map(take).collect(),
                None => vec![take(&mut when.condition)],
            };
            when.condition =
                Expr::InList { expr: Box::new(nested(copy(&operand)?)), list, negated: false };
        }
    }
    if is_flink {
        let results = conditions.iter_mut().map(|when| &mut when.result);
        results.chain(else_result.as_deref_mut()).for_each(make_decimal);
        *expr = with_common_type(take(expr));
    }
    Ok(())
}

/// Whether two periods have a point in common. Their ends count, and may come in either order.
fn overlaps(left: &mut Expr, right: &mut Expr) -> Result<Expr> {
    let ends = |period: &mut Expr| {
        let Expr::Tuple(parts) = period else {
            return plan_err!("OVERLAPS takes (start, end) on each side");
        };
        let [start, end] = parts.as_mut_slice() else {
            return plan_err!("OVERLAPS takes (start, end) on each side");
        };
        if let (Expr::Interval(_), Some(plus)) = (&*end, flinks(&BinaryOperator::Plus)) {
            *end = binary(copy(start)?, plus, take(end));
        }
        Ok((
            call("flink_least", [copy(start)?, copy(end)?]),
            call("flink_greatest", [take(start), take(end)]),
        ))
    };
    let (left, right) = (ends(left)?, ends(right)?);
    Ok(binary(
        binary(left.1, BinaryOperator::GtEq, right.0),
        BinaryOperator::And,
        binary(right.1, BinaryOperator::GtEq, left.0),
    ))
}
