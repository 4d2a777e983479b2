//! The types of literals.
//!
//! A number with a point is a `DECIMAL` in Flink and a `DOUBLE` in DataFusion. It is made a decimal
//! only where the result follows Flink's rules too, because DataFusion turns a double that meets a
//! decimal into one.

use datafusion::sql::sqlparser::ast::{
    DataType, ExactNumberInfo, Expr, TimezoneInfo, TypedString, UnaryOperator, Value,
};

use crate::syntax::{cast, take};

/// The text of a number without an exponent, and without its sign.
fn plain_number(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(text, _) if !text.contains(['e', 'E', '_']) => Some(text),
            _ => None,
        },
        Expr::Nested(inner)
        | Expr::UnaryOp { op: UnaryOperator::Minus | UnaryOperator::Plus, expr: inner } => {
            plain_number(inner)
        }
        _ => None,
    }
}

/// Whether `expr` is NULL or a number that is exact in Flink.
pub(super) fn is_exact(expr: &Expr) -> bool {
    plain_number(expr).is_some()
        || matches!(expr, Expr::Value(literal) if literal.value == Value::Null)
}

/// Makes `expr` a decimal, if it is a number with a point.
pub(super) fn make_decimal(expr: &mut Expr) {
    let Some((whole, fraction)) = plain_number(expr).and_then(|text| text.split_once('.')) else {
        return;
    };
    let precision = whole.trim_start_matches('0').len().max(1) + fraction.len();
    if precision <= 38 {
        let size = ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64);
        *expr = cast(take(expr), DataType::Decimal(size));
    }
}

/// Makes `expr` an `INT`, if it is an integer that fits one.
pub(super) fn make_int(expr: &mut Expr) {
    if plain_number(expr).is_some_and(|text| text.parse::<i32>().is_ok()) {
        *expr = cast(take(expr), DataType::Int(None));
    }
}

/// Gives a time or a timestamp the precision of its text, where DataFusion would give it nanoseconds.
pub(super) fn set_precision(literal: &mut TypedString) {
    use DataType::{Time, Timestamp};
    if let Time(precision @ None, TimezoneInfo::None)
    | Timestamp(precision @ None, TimezoneInfo::None) = &mut literal.data_type
        && let Value::SingleQuotedString(text) = &literal.value.value
    {
        let fraction = text.split_once('.').map_or("", |(_, rest)| rest);
        let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
        *precision = Some(digits.next_multiple_of(3).min(9) as u64);
    }
}
