//! Flink's `CAST`, `TRY_CAST` and `TYPEOF`.
//!
//! A cast is a call with its type as text: `flink_cast(x, 'VARCHAR(3)')`. If the type has instants,
//! a third argument brings the session's zone in its own type.

mod convert;
mod numbers;
mod spelling;
mod target;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};

use self::convert::{Conversion, check};
pub(super) use self::numbers::java_double;
pub(super) use self::target::{Target, is_datafusions};
use super::time::zone_of;
use crate::args::Args;
use crate::udf::Udf;

pub(super) fn functions() -> Vec<Udf> {
    let casts = ["flink_cast", "flink_try_cast"].map(|name| {
        let coerce = |given: &[DataType]| {
            let mut types = (2..=3).contains(&given.len()).then(|| given.to_vec())?;
            if let DataType::Dictionary(_, values) = &given[0] {
                types[0] = values.as_ref().clone();
            }
            Some(types)
        };
        let returns = |types: &[DataType], literals: &[Option<&ScalarValue>]| {
            let target = target(literals.get(1).copied().flatten(), types.get(2))?;
            check(&types[0], &target.data_type).map(|()| target.data_type)
        };
        Udf::computed(name, "a value and a type", coerce, returns, cast).simplified(natively)
    });
    let name = Udf::fixed("typeof", &[&[DataType::Null]], DataType::Utf8, |args| {
        let name = fluss_core::type_names::sql_type(args.data_type(0)?);
        args.map::<StringArray, _>(|_| Some(&name))
    });
    casts.into_iter().chain([name]).collect()
}

fn target(text: Option<&ScalarValue>, zone: Option<&DataType>) -> Result<Target> {
    match text.and_then(|text| text.try_as_str().flatten()) {
        Some(text) => Target::parse(text, zone),
        None => plan_err!("write a cast as CAST(value AS type)"),
    }
}

fn cast(args: &Args) -> Result<ArrayRef> {
    let target = target(args.constant(1), args.data_type(2).ok())?;
    let conversion = Conversion { config: args.config(), is_try: args.name() == "flink_try_cast" };
    conversion.apply(&args.array(0)?, &target)
}

/// DataFusion's cast where it gives the same values, since scans and watermarks see through it.
fn natively(args: &[Expr], context: &SimplifyContext) -> Result<Option<Expr>> {
    use DataType::*;
    let [value, text, zone @ ..] = args else { return Ok(None) };
    let zone = zone.first().map(|zone| context.get_data_type(zone)).transpose()?;
    let (from, target) = (context.get_data_type(value)?, target(text.as_literal(), zone.as_ref())?);
    let to = &target.data_type;
    let is_utc = |it: &DataType| {
        zone_of(it, context.config_options())
            .is_ok_and(|zone| zone.is_none_or(|it| it.to_string() == "UTC"))
    };
    // Arrow drops digits towards 1970, which is downwards for the present.
    let is_now = matches!(value, Expr::ScalarFunction(call) if call.name() == "now");
    let is_same = match (&from, to) {
        _ if target.limit.is_some() || to.is_nested() => false,
        (Timestamp(own, was), Timestamp(unit, is)) => {
            (own <= unit || is_now)
                && (was.is_some() == is.is_some() || (is_utc(&from) && is_utc(to)))
        }
        (Timestamp(..), Date32) => is_utc(&from),
        (Date32, Timestamp(_, None)) | (Float32, Float64) | (Null, _) => true,
        (_, Utf8) => from.is_string() || from.is_integer(),
        (_, Float64) if from.is_integer() => true,
        _ if from.is_signed_integer() && to.is_integer() => {
            from.primitive_width() <= to.primitive_width()
        }
        _ => from == *to,
    };
    is_same.then(|| value.clone().cast_to(to, context.schema())).transpose()
}
