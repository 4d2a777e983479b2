//! Gives the operands of a comparison types in which DataFusion compares them without loss.
//!
//! Left alone, it casts text to the other side's type, which rounds or cuts it. It compares a
//! BIGINT with `1.5` as doubles, and a DECIMAL with a DOUBLE after rounding to 15 places.

use std::mem::take;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};

use super::numbers::{self, Exact, WIDEST, digits};
use super::walk::{is_constant, text_of};
use super::zones::{Written, is_shifted, wall_clock, zone_of};

pub(super) const FINEST_TIME: DataType = DataType::Time64(TimeUnit::Nanosecond);

/// Changes expressions that are compared with each other, and returns whether it changed any.
pub(super) fn align<'a>(exprs: impl IntoIterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    let typed = |expr: &'a mut Expr| {
        let data_type = expr.get_type(schema).ok()?;
        Some(Operand { expr, data_type, is_changed: false })
    };
    let Some(mut operands) = exprs.into_iter().map(typed).collect::<Option<Vec<_>>>() else {
        return false;
    };
    operands.retain(|operand| !operand.data_type.is_null());
    if any(&operands, DataType::is_numeric) {
        align_numbers(&mut operands, schema);
    } else if any(&operands, is_time_of_day) {
        align_times_of_day(&mut operands);
    } else if any(&operands, |t| is_timestamp(t) || *t == DataType::Date32) {
        align_timestamps(&mut operands);
    }
    operands.iter().any(|operand| operand.is_changed)
}

struct Operand<'a> {
    expr: &'a mut Expr,
    data_type: DataType,
    is_changed: bool,
}

impl Operand<'_> {
    fn replace(&mut self, data_type: DataType, with: impl FnOnce(Expr) -> Expr) {
        *self.expr = with(take(self.expr));
        (self.data_type, self.is_changed) = (data_type, true);
    }

    fn cast(&mut self, to: DataType) {
        if self.data_type != to {
            self.replace(to.clone(), |expr| cast(expr, to));
        }
    }

    /// The digits before and after the point. A literal counts only those that it has.
    fn digits(&self) -> Option<(i16, i16)> {
        match numbers::as_written(self.expr) {
            Some(number) => digits(&number.data_type()),
            None => digits(&self.data_type),
        }
    }
}

fn any(operands: &[Operand], test: impl Fn(&DataType) -> bool) -> bool {
    operands.iter().any(|operand| test(&operand.data_type))
}

pub(super) fn is_time_of_day(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

fn is_timestamp(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..))
}

fn align_numbers(operands: &mut [Operand], schema: &DFSchema) {
    make_exact(operands, schema);
    if any(operands, DataType::is_floating) {
        let has_single = any(operands, |t| *t == DataType::Float32);
        for operand in operands {
            let from = operand.data_type.clone();
            if from.is_decimal() {
                operand.replace(DataType::Float64, |expr| numbers::to_double(expr, &from));
            } else if has_single
                && from.is_integer()
                && operand.digits().is_some_and(|(whole, _)| whole > 7)
            {
                operand.cast(DataType::Float64);
            }
        }
        return;
    }
    let has_decimal = any(operands, DataType::is_decimal);
    for operand in operands.iter_mut().filter(|operand| operand.data_type.is_string()) {
        match text_of(operand.expr).and_then(numbers::parse) {
            Some(number) => operand.replace(number.data_type(), |_| lit(number)),
            None if has_decimal => operand.cast(WIDEST),
            None => {}
        }
    }
    // DataFusion's common type stops at 38 digits, and a value that needs more overflows.
    if any(operands, DataType::is_decimal) {
        let sizes = operands.iter().filter_map(Operand::digits);
        let (whole, scale) = sizes.fold((0, 0), |(a, b), (c, d)| (c.max(a), d.max(b)));
        for operand in operands {
            if whole + scale > 38 && whole <= 38 && scale <= 38 && is_constant(operand.expr) {
                operand.cast(WIDEST);
            }
        }
    }
}

/// Turns the doubles into decimals, if only literals make them doubles and an exact number is near.
fn make_exact(operands: &mut [Operand], schema: &DFSchema) {
    let floats = operands.iter().filter(|operand| operand.data_type.is_floating());
    let exact: Option<Vec<_>> = floats.map(|operand| Exact::of(operand.expr, schema)).collect();
    let Some(exact) = exact else { return };
    let meets_decimal =
        any(operands, DataType::is_decimal) || exact.iter().any(|exact| exact.has_decimal);
    let meets_integer =
        any(operands, DataType::is_integer) && exact.iter().all(|exact| is_constant(&exact.expr));
    if meets_decimal || meets_integer {
        let floats = operands.iter_mut().filter(|operand| operand.data_type.is_floating());
        for (operand, Exact { expr, data_type, .. }) in floats.zip(exact) {
            operand.replace(data_type, |_| expr);
        }
    }
}

fn align_times_of_day(operands: &mut [Operand]) {
    let differ = operands.windows(2).any(|pair| pair[0].data_type != pair[1].data_type);
    if differ && !any(operands, |t| !is_time_of_day(t) && !t.is_string()) {
        for operand in operands {
            operand.cast(FINEST_TIME);
        }
    }
}

fn align_timestamps(operands: &mut [Operand]) {
    // Moving a constant instant to the wall clock leaves a column without a zone as it is.
    let is_zoned = |operand: &Operand| zone_of(&operand.data_type).is_some();
    if operands.iter().all(|operand| !is_zoned(operand) || is_constant(operand.expr))
        && operands
            .iter()
            .any(|operand| !is_constant(operand.expr) && !operand.data_type.is_string())
    {
        for operand in operands.iter_mut() {
            if let DataType::Timestamp(unit, Some(zone)) = operand.data_type.clone()
                && is_shifted(&zone)
            {
                operand.replace(DataType::Timestamp(unit, None), wall_clock);
            }
        }
    }
    let zone: Option<Arc<str>> =
        operands.iter().find_map(|operand| zone_of(&operand.data_type)).map(Into::into);
    let has_timestamp = any(operands, is_timestamp);
    for operand in operands.iter_mut() {
        if let Some(written) = text_of(operand.expr).and_then(Written::parse)
            && (has_timestamp || !written.is_midnight)
        {
            operand.cast(DataType::Timestamp(written.unit(), zone.clone()));
        }
    }
    // Each enters the zone in its own unit, since a finer one may not reach its year.
    if any(operands, is_timestamp) {
        for operand in operands {
            let unit = match operand.data_type {
                DataType::Date32 => TimeUnit::Second,
                DataType::Timestamp(unit, None) if is_constant(operand.expr) => unit,
                _ => continue,
            };
            operand.cast(DataType::Timestamp(unit, zone.clone()));
        }
    }
}
