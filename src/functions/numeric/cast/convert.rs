//! Casts an array by Flink's rules.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float32Array, Float64Array, Int64Array,
    LargeBinaryArray, LargeStringArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::compute::{can_cast_types, cast, concat};
use arrow::datatypes::DataType;
use chrono::{NaiveDateTime, SubsecRound};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use fluss_core::type_names::sql_name;

use super::numbers::{self, integer, java_double, truth};
use super::spelling::spell;
use super::target::{Limit, Target};
use crate::numeric::decimals::decimals;
use crate::numeric::exact::Exact;
use crate::numeric::time::{
    Times, build, plain_date, plain_time, plain_timestamp, to_utc, zone_of,
};

fn is_time(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..))
}

/// Refuses a cast that Flink does not have.
pub(super) fn check(from: &DataType, to: &DataType) -> Result<()> {
    use DataType::*;
    let is_number = |it: &DataType| it.is_numeric() || *it == Boolean;
    let way_out = match (from, to) {
        (Null, _) | (_, Utf8) => return Ok(()),
        (List(from) | LargeList(from) | FixedSizeList(from, _), List(to))
        | (Map(from, _), Map(to, _)) => {
            return check(from.data_type(), to.data_type());
        }
        (Struct(from), Struct(to)) if from.len() == to.len() => {
            return from
                .iter()
                .zip(to)
                .try_for_each(|(from, to)| check(from.data_type(), to.data_type()));
        }
        _ if from.is_nested() || to.is_nested() => "",
        _ if from.is_string() || (is_number(from) && is_number(to)) => return Ok(()),
        (Date32, Time32(_) | Time64(_)) | (Time32(_) | Time64(_), Date32) => "",
        _ if is_time(from) && is_time(to) => return Ok(()),
        _ if is_number(from) && is_time(to) => ": use TO_TIMESTAMP_LTZ(number, precision)",
        _ if is_time(from) && is_number(to) => ": use UNIX_TIMESTAMP(CAST(… AS STRING))",
        _ if !is_number(from) && can_cast_types(from, to) => return Ok(()),
        _ => "",
    };
    plan_err!("cannot cast {} to {}{way_out}", sql_name(from), sql_name(to))
}

pub(super) struct Conversion<'a> {
    pub(super) config: &'a ConfigOptions,
    /// Whether a value that cannot be cast becomes NULL.
    pub(super) is_try: bool,
}

impl Conversion<'_> {
    pub(super) fn apply(&self, array: &ArrayRef, target: &Target) -> Result<ArrayRef> {
        let (from, to) = (array.data_type(), &target.data_type);
        match to {
            _ if from.is_null() => Ok(new_null_array(to, array.len())),
            DataType::Utf8 => {
                Ok(cast(&limited_texts(spell(array, self.config)?, target.limit)?, to)?)
            }
            DataType::Binary => Ok(cast(&limited_bytes(array, target.limit)?, to)?),
            _ if to.is_nested() && self.is_try => self.try_nested(array, target),
            _ if to.is_nested() => self.nested(array, target),
            _ if from.is_string() => {
                self.parse(cast(array, &DataType::LargeUtf8)?.as_string(), target)
            }
            _ if is_time(to) => {
                let times = Times::new(array, self.config)?;
                let stays = times.zone.is_some() && zone_of(to, self.config)?.is_some();
                let read = if stays { Times::stored } else { Times::local };
                self.times(array.len(), target, stays, |row| read(&times, row))
            }
            _ if to.is_numeric() => numbers::convert(array, to),
            _ if from.is_decimal() => Ok(cast(&cast(array, &DataType::Float64)?, to)?),
            _ => Ok(cast(array, to)?),
        }
    }

    /// Times of the target's type, from instants in UTC or else from what a clock shows.
    fn times(
        &self,
        rows: usize,
        target: &Target,
        are_instants: bool,
        time: impl Fn(usize) -> Option<NaiveDateTime>,
    ) -> Result<ArrayRef> {
        let zone = zone_of(&target.data_type, self.config)?.filter(|_| !are_instants);
        let digits = if let Some(Limit::Digits(digits)) = target.limit { digits as u16 } else { 9 };
        build(rows, &target.data_type, |row| {
            let stored =
                time(row).and_then(|time| zone.map_or(Some(time), |zone| to_utc(zone, time)));
            Ok(stored.map(|time| time.trunc_subsecs(digits)))
        })
    }

    fn parse(&self, texts: &LargeStringArray, target: &Target) -> Result<ArrayRef> {
        fn each<A: Array + FromIterator<Option<T>> + 'static, T>(
            texts: &LargeStringArray,
            parse: fn(&str) -> Option<T>,
        ) -> ArrayRef {
            Arc::new(texts.iter().map(|text| parse(text?)).collect::<A>())
        }
        let (to, rows) = (&target.data_type, texts.len());
        let text = |row| texts.is_valid(row).then(|| texts.value(row));
        let exact = |row| {
            let text = text(row)?.trim_ascii();
            Exact::parse(text).or_else(|| Exact::of_double(java_double(text)?))
        };
        let parsed = match to {
            DataType::Boolean => each::<BooleanArray, _>(texts, truth),
            DataType::Float32 => each::<Float32Array, _>(texts, java_double::<f32>),
            DataType::Float64 => each::<Float64Array, _>(texts, java_double::<f64>),
            DataType::Decimal128(..) => decimals(rows, to, exact),
            DataType::Date32 => self.times(rows, target, false, |row| plain_date(text(row)?))?,
            DataType::Timestamp(..) => {
                self.times(rows, target, false, |row| plain_timestamp(text(row)?))?
            }
            _ if is_time(to) => self.times(rows, target, false, |row| plain_time(text(row)?))?,
            _ => cast(&each::<Int64Array, _>(texts, integer), to)?,
        };
        if self.is_try || parsed.null_count() == texts.null_count() {
            return Ok(parsed);
        }
        // A decimal that is only too large is NULL.
        let has_failed =
            |row: &usize| parsed.is_null(*row) && !(to.is_decimal() && exact(*row).is_some());
        match (0..rows).filter(has_failed).find_map(text) {
            Some(text) => exec_err!(
                "cannot cast '{text:.100}' to {}: TRY_CAST gives NULL for such values",
                sql_name(to)
            ),
            None => Ok(parsed),
        }
    }

    fn nested(&self, array: &ArrayRef, target: &Target) -> Result<ArrayRef> {
        let row = |fields: &arrow::datatypes::Fields, row: &StructArray| -> Result<StructArray> {
            let columns = row.columns().iter().zip(&target.parts);
            let columns =
                columns.map(|(column, part)| self.apply(column, part)).collect::<Result<_>>()?;
            Ok(StructArray::try_new(fields.clone(), columns, row.nulls().cloned())?)
        };
        // A slice still holds the elements of other rows, which must not fail the cast.
        let own = || {
            arrow::compute::take(array, &Int64Array::from_iter_values(0..array.len() as i64), None)
        };
        Ok(match (array.data_type(), &target.data_type, target.parts.as_slice()) {
            (DataType::LargeList(from) | DataType::FixedSizeList(from, _), ..) => {
                self.nested(&cast(array, &DataType::List(Arc::clone(from)))?, target)?
            }
            (DataType::List(_), DataType::List(field), [element]) => {
                let (_, offsets, values, nulls) = own()?.as_list::<i32>().clone().into_parts();
                Arc::new(ListArray::try_new(
                    Arc::clone(field),
                    offsets,
                    self.apply(&values, element)?,
                    nulls,
                )?)
            }
            (DataType::Map(..), DataType::Map(field, _), _)
                if let DataType::Struct(fields) = field.data_type() =>
            {
                let (_, offsets, entries, nulls, _) = own()?.as_map().clone().into_parts();
                Arc::new(MapArray::try_new(
                    Arc::clone(field),
                    offsets,
                    row(fields, &entries)?,
                    nulls,
                    false,
                )?)
            }
            (DataType::Struct(_), DataType::Struct(fields), _) => {
                Arc::new(row(fields, array.as_struct())?)
            }
            (from, to, _) => {
                return plan_err!("cannot cast {} to {}", sql_name(from), sql_name(to));
            }
        })
    }

    /// One element that cannot be cast makes its whole array, map or row NULL.
    fn try_nested(&self, array: &ArrayRef, target: &Target) -> Result<ArrayRef> {
        let strict = Self { is_try: false, ..*self };
        strict.nested(array, target).or_else(|_| {
            let null = new_null_array(&target.data_type, 1);
            let one = |row| {
                strict.nested(&array.slice(row, 1), target).unwrap_or_else(|_| Arc::clone(&null))
            };
            let rows: Vec<_> = (0..array.len()).map(one).collect();
            Ok(concat(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        })
    }
}

/// The most characters or bytes of a value, and the least.
fn bounds(limit: Option<Limit>, rows: usize) -> Result<Option<(usize, usize)>> {
    match limit {
        Some(Limit::AtMost(most)) => Ok(Some((most, 0))),
        Some(Limit::Exactly(length)) if length.saturating_mul(rows) > i32::MAX as usize => {
            exec_err!("{rows} values padded to {length} exceed 2 GiB: cast to VARCHAR or VARBINARY")
        }
        Some(Limit::Exactly(length)) => Ok(Some((length, length))),
        _ => Ok(None),
    }
}

fn limited_texts(texts: LargeStringArray, limit: Option<Limit>) -> Result<LargeStringArray> {
    let Some((most, least)) = bounds(limit, texts.len())? else { return Ok(texts) };
    let limited = |text: &str| {
        let padding = std::iter::repeat_n(' ', least);
        text.chars().chain(padding).take(most).collect::<String>()
    };
    Ok(texts.iter().map(|text| text.map(limited)).collect())
}

fn limited_bytes(array: &dyn Array, limit: Option<Limit>) -> Result<LargeBinaryArray> {
    let bytes = cast(array, &DataType::LargeBinary)?.as_binary::<i64>().clone();
    let Some((most, least)) = bounds(limit, bytes.len())? else { return Ok(bytes) };
    let limited = |bytes: &[u8]| {
        bytes.iter().copied().chain(std::iter::repeat_n(0, least)).take(most).collect::<Vec<_>>()
    };
    Ok(bytes.iter().map(|bytes| bytes.map(limited)).collect())
}
