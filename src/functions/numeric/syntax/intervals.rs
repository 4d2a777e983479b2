//! Intervals with a precision or with several fields, such as `INTERVAL '1 02:03' DAY(3) TO MINUTE`.

use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{DateTimeField, Expr, Interval, UnaryOperator};

use crate::syntax::{as_text, text};

/// Each field, what comes before it when it is not the first, and the value at which it would carry.
const FIELDS: [(&str, char, f64); 6] = [
    ("year", '\0', 0.0),
    ("month", '-', 12.0),
    ("day", '\0', 0.0),
    ("hour", ' ', 24.0),
    ("minute", ':', 60.0),
    ("second", ':', 60.0),
];

/// Spells such an interval as DataFusion reads it: `INTERVAL '1 day 02 hour 03 minute'`.
pub(super) fn respell(interval: &mut Interval) -> Result<()> {
    let Some(first) = &interval.leading_field else { return Ok(()) };
    if interval.last_field.is_none() {
        (interval.leading_precision, interval.fractional_seconds_precision) = (None, None);
        return Ok(());
    }
    let spelled = spell(&interval.value, first, interval.last_field.as_ref().unwrap_or(first));
    *interval = Interval {
        value: Box::new(text(spelled.ok_or_else(|| {
            plan_datafusion_err!(
                "{interval} does not fit its fields: the forms are '1-02' YEAR TO MONTH, '1 02:03:04.5' DAY TO SECOND, and parts of these"
            )
        })?)),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    };
    Ok(())
}

fn spell(value: &Expr, first: &DateTimeField, last: &DateTimeField) -> Option<String> {
    let (is_negated, text) = match value {
        Expr::UnaryOp { op, expr } => (*op == UnaryOperator::Minus, as_text(expr)?),
        other => (false, as_text(other)?),
    };
    let sign = if is_negated != text.starts_with('-') { "-" } else { "" };
    let place = |field: &DateTimeField| {
        let name = field.to_string().to_lowercase();
        FIELDS.iter().position(|(known, ..)| *known == name.trim_end_matches('s'))
    };
    let fields = FIELDS.get(place(first)?..=place(last)?).filter(|fields| fields.len() > 1)?;
    let (mut rest, mut parts) = (text.strip_prefix(['-', '+']).unwrap_or(text), Vec::new());
    for (at, (name, _, carry)) in fields.iter().enumerate() {
        let number;
        (number, rest) = match fields.get(at + 1) {
            Some((_, separator, _)) => rest.split_once(*separator)?,
            None => (rest, ""),
        };
        let is_digit = |it: char| it.is_ascii_digit() || (it == '.' && *name == "second");
        let size: f64 = number.parse().ok().filter(|_| number.chars().all(is_digit))?;
        parts.push((at == 0 || size < *carry).then(|| format!("{sign}{number} {name}"))?);
    }
    Some(parts.join(" "))
}
