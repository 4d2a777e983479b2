//! Keeps the digits of a long number, which DataFusion's planner would read as a DOUBLE.

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, UnaryOperator, Value,
};

/// The length of the longest DECIMAL, with a zero and a point before its digits.
const LONGEST: usize = 40;

/// Makes a number that a DOUBLE cannot hold a DECIMAL. Other numbers stay as they are.
pub(super) fn keep(expr: &mut Expr) {
    let text = match &*expr {
        // The planner reads a minus sign as part of the number, which then may not fit a BIGINT.
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            long_number(expr).map(|text| format!("-{text}"))
        }
        other => long_number(other),
    };
    if let Some(text) = text.filter(|text| outgrows_double(text)) {
        let precision = text.trim_start_matches(['-', '0']).replace('.', "").len();
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let size = ExactNumberInfo::PrecisionAndScale(precision as u64, scale as i64);
        *expr = Expr::Cast {
            kind: CastKind::Cast,
            expr: Box::new(Expr::Value(Value::SingleQuotedString(text).with_empty_span())),
            data_type: DataType::Decimal(size),
            array: false,
            format: None,
        };
    }
}

/// The text of a number without an exponent, if it is long enough to be in danger.
fn long_number(expr: &Expr) -> Option<String> {
    let Expr::Value(value) = expr else { return None };
    let Value::Number(text, _) = &value.value else { return None };
    ((16..=LONGEST).contains(&text.len()) && !text.contains(['e', 'E']))
        .then(|| text.replace('_', ""))
}

fn outgrows_double(text: &str) -> bool {
    let digits = |text: &str| text.replace(['.', '-'], "").trim_matches('0').to_owned();
    text.parse::<i64>().is_err()
        && text.parse::<u64>().is_err()
        && text.parse::<f64>().is_ok_and(|double| digits(&double.to_string()) != digits(text))
}
