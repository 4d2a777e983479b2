//! The choices that need the types of operands, which only the planner knows.
//!
//! DataFusion shows a planner the schema for binary operators alone. So the syntax marks what is
//! to be decided here with operators of its own.

use arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF, cast};
use datafusion::sql::sqlparser::ast::{self, BinaryOperator};

use super::decimals::{Operation, as_decimal};
use super::exact::{MOST_DIGITS, decimal, size};
use super::time;
use crate::syntax::{binary, null, text};
use crate::udf::Udf;

const ARITHMETIC: [(BinaryOperator, Operation); 5] = [
    (BinaryOperator::Plus, Operation::Add),
    (BinaryOperator::Minus, Operation::Subtract),
    (BinaryOperator::Multiply, Operation::Multiply),
    (BinaryOperator::Divide, Operation::Divide),
    (BinaryOperator::Modulo, Operation::Remainder),
];
const COMMON_TYPE: &str = "common_type";
const UNLESS_COLUMN: &str = "unless_column";

/// An arithmetic operator with Flink's meaning. It is spelled as before.
pub(super) fn flinks(op: &BinaryOperator) -> Option<BinaryOperator> {
    ARITHMETIC.iter().any(|(known, _)| known == op).then(|| BinaryOperator::Custom(op.to_string()))
}

/// A `CASE` or a `COALESCE`, whose results get the type in which Flink joins them.
pub(super) fn with_common_type(choice: ast::Expr) -> ast::Expr {
    binary(choice, mark(COMMON_TYPE), null())
}

/// The column `name` if there is one, and otherwise `value`.
pub(super) fn unless_column(name: &str, value: ast::Expr) -> ast::Expr {
    binary(value, mark(UNLESS_COLUMN), text(name))
}

fn mark(name: &str) -> BinaryOperator {
    BinaryOperator::PGCustomBinaryOperator(vec!["flink".to_owned(), name.to_owned()])
}

#[derive(Debug)]
pub(crate) struct Planner;

impl ExprPlanner for Planner {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        let own = match &raw.op {
            BinaryOperator::Multiply => return Ok(repeated_interval(raw, schema)),
            BinaryOperator::Custom(text) => {
                ARITHMETIC.iter().find(|(op, _)| op.to_string() == *text)
            }
            BinaryOperator::PGCustomBinaryOperator(_) if raw.op == mark(COMMON_TYPE) => {
                unite(results(&mut raw.left), schema);
                return Ok(PlannerResult::Planned(raw.left));
            }
            BinaryOperator::PGCustomBinaryOperator(_) if raw.op == mark(UNLESS_COLUMN) => {
                let name =
                    raw.right.as_literal().and_then(|it| it.try_as_str()?).unwrap_or_default();
                return Ok(PlannerResult::Planned(
                    column(name, schema).unwrap_or(raw.left.alias(name)),
                ));
            }
            _ => None,
        };
        Ok(match own {
            Some((op, operation)) => {
                arithmetic(RawBinaryExpr { op: op.clone(), ..raw }, *operation, schema)
            }
            None => PlannerResult::Original(raw),
        })
    }
}

/// A parameter may have no type yet.
fn type_of(expr: &Expr, schema: &DFSchema) -> DataType {
    expr.get_type(schema).unwrap_or(DataType::Null)
}

fn is_interval(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_))
}

fn planned(function: Udf, args: [Expr; 2]) -> PlannerResult<RawBinaryExpr> {
    PlannerResult::Planned(ScalarUDF::from(function).call(args.into()))
}

/// DataFusion refuses an interval times a number, so this holds in every dialect.
fn repeated_interval(raw: RawBinaryExpr, schema: &DFSchema) -> PlannerResult<RawBinaryExpr> {
    let (left, right) = (type_of(&raw.left, schema), type_of(&raw.right, schema));
    if is_interval(&left) && right.is_integer() {
        planned(time::repeat_interval(), [raw.left, raw.right])
    } else if is_interval(&right) && left.is_integer() {
        planned(time::repeat_interval(), [raw.right, raw.left])
    } else {
        PlannerResult::Original(raw)
    }
}

fn arithmetic(
    mut raw: RawBinaryExpr,
    operation: Operation,
    schema: &DFSchema,
) -> PlannerResult<RawBinaryExpr> {
    let types = [&raw.left, &raw.right].map(|operand| type_of(operand, schema));
    // Arrow adds days and months to an instant by the calendar of its zone.
    let shifts = |time: &DataType, length: &Expr, of: &DataType| {
        let is_fixed = matches!(length.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(it))) if (it.months, it.days) == (0, 0));
        matches!(time, DataType::Timestamp(_, Some(_))) && is_interval(of) && !is_fixed
    };
    match (operation, &types) {
        (Operation::Add, [left, right]) if shifts(left, &raw.right, right) => {
            return planned(time::shift(), [raw.left, raw.right]);
        }
        (Operation::Add, [left, right]) if shifts(right, &raw.left, left) => {
            return planned(time::shift(), [raw.right, raw.left]);
        }
        (Operation::Subtract, [left, right]) if shifts(left, &raw.right, right) => {
            return planned(time::shift(), [raw.left, -raw.right]);
        }
        (Operation::Multiply, _) if types.iter().any(is_interval) => {
            return repeated_interval(raw, schema);
        }
        _ => {}
    }
    let is_exact = unite(vec![&mut raw.left, &mut raw.right], schema);
    // Arrow's faster kernels give Flink's type and value, unless they divide or run out of digits.
    let is_native = || {
        let result = operation.result(&[&raw.left, &raw.right].map(|it| type_of(it, schema)));
        !matches!(operation, Operation::Divide | Operation::Remainder)
            && size(&result).is_some_and(|(precision, _)| precision < MOST_DIGITS)
    };
    if is_exact && types.iter().all(DataType::is_numeric) && !is_native() {
        return planned(operation.function(), [raw.left, raw.right]);
    }
    PlannerResult::Original(raw)
}

fn results(choice: &mut Expr) -> Vec<&mut Expr> {
    match choice {
        Expr::Case(case) => {
            let results = case.when_then_expr.iter_mut().map(|(_, result)| result);
            results.chain(&mut case.else_expr).map(|result| &mut **result).collect()
        }
        Expr::ScalarFunction(call) => call.args.iter_mut().collect(),
        _ => Vec::new(),
    }
}

/// Makes numbers that meet all floats, all decimals or all signed integers, and returns whether
/// they are decimals. DataFusion would make a float a decimal, and so an unsigned integer.
fn unite(numbers: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<_> = numbers.iter().map(|number| type_of(number, schema)).collect();
    let (has_float, has_decimal) =
        (types.iter().any(DataType::is_floating), types.iter().any(DataType::is_decimal));
    for (number, own) in numbers.into_iter().zip(&types) {
        let to = match (&*number, own) {
            _ if has_decimal && has_float && own.is_numeric() => DataType::Float64,
            (Expr::Literal(ScalarValue::Int64(Some(value)), _), _)
                if has_decimal && i32::try_from(*value).is_ok() =>
            {
                decimal((10, 0))
            }
            (Expr::Literal(..), DataType::UInt64) => continue,
            // A rank or a count of DataFusion's.
            (_, DataType::UInt64) if !has_decimal => DataType::Int64,
            // A CASE reports the type of its first result. A cast would fix a type that may still change.
            _ if has_decimal && own.is_integer() => {
                *number = ScalarUDF::from(as_decimal()).call(vec![std::mem::take(number)]);
                continue;
            }
            _ => continue,
        };
        if *own != to {
            *number = cast(std::mem::take(number), to);
        }
    }
    has_decimal && !has_float
}

fn column(name: &str, schema: &DFSchema) -> Option<Expr> {
    let mut found = schema.iter().filter(|(_, field)| field.name().eq_ignore_ascii_case(name));
    // With several, the planner finds the name ambiguous or a key of `USING`.
    Some(Expr::Column(match (found.next()?, found.next()) {
        (only, None) => Column::from(only),
        _ => Column::new_unqualified(name),
    }))
}
