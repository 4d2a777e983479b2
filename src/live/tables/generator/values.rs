//! How the values of one generated column are made.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, ListArray, MapArray, StringArray,
    StructArray, TimestampMillisecondArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, nullif};
use arrow::datatypes::{DataType, Field};
use fluss_core::error::{Error, Result};
use fluss_core::options::{either, parse_bool, parse_duration};
use rand::Rng;

use crate::time::clock;

/// The most characters and elements that one value may hold.
const MAX_SIZE: usize = 1 << 20;

pub(super) type Options = BTreeMap<String, String>;

/// Removes an option, and parses it.
pub(super) fn take<T>(
    options: &mut Options,
    key: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    let parsed = options.remove(key).map(|text| parse(&text)).transpose();
    parsed.map_err(|e| e.context(format_args!("option '{key}'")))
}

pub(super) fn number<T: FromStr>(text: &str) -> Result<T> {
    text.trim()
        .parse()
        .map_err(|_| Error::invalid(format!("'{text}' is not a number that fits here")))
}

#[derive(Debug)]
pub(super) struct Values {
    data_type: DataType,
    kind: Kind,
    null_rate: f64,
}

#[derive(Debug)]
enum Kind {
    Sequence(RangeInclusive<i64>),
    Flag,
    Whole(RangeInclusive<i64>),
    Fraction(RangeInclusive<f64>),
    Text(RangeInclusive<usize>),
    /// The present, less up to so many milliseconds.
    Time(i64),
    /// So many elements or entries.
    Several(usize, Box<Values>),
    Row(Vec<Values>),
}

fn range<T: FromStr + PartialOrd>(
    options: &mut Options,
    keys: [String; 2],
    default: [Option<T>; 2],
) -> Result<RangeInclusive<T>> {
    let [low, high] = default;
    match (take(options, &keys[0], number)?.or(low), take(options, &keys[1], number)?.or(high)) {
        (Some(low), Some(high)) if low <= high => Ok(low..=high),
        _ => Err(Error::invalid(format!("give '{}', and '{}' no less than it", keys[0], keys[1]))),
    }
}

impl Values {
    /// Takes the options that begin with `path`.
    pub(super) fn new(field: &Field, path: &str, options: &mut Options) -> Result<Self> {
        let (key, data_type) = (|name: &str| format!("{path}.{name}"), field.data_type().clone());
        let bounds = || [key("min"), key("max")];
        let is_sequence = take(options, &key("kind"), |kind| either(kind, "random", "sequence"))?;
        let kind = match &data_type {
            _ if is_sequence == Some(true) => {
                Kind::Sequence(range(options, [key("start"), key("end")], [None, None])?)
            }
            DataType::Boolean => Kind::Flag,
            whole if whole.is_signed_integer() => {
                let most = i64::MAX >> (64 - 8 * whole.primitive_width().unwrap_or(8));
                Kind::Whole(range(options, bounds(), [Some(!most), Some(most)])?)
            }
            DataType::Decimal128(precision, scale) => {
                let most = 10_f64.powi(i32::from(*precision) - i32::from(*scale)) * (1.0 - 1e-12)
                    - 10_f64.powi(-i32::from(*scale));
                Kind::Fraction(range(options, bounds(), [Some(0.0), Some(most)])?)
            }
            DataType::Float32 | DataType::Float64 => {
                Kind::Fraction(range(options, bounds(), [Some(0.0), Some(f64::from(f32::MAX))])?)
            }
            DataType::Utf8 | DataType::Binary => {
                let length = take(options, &key("length"), number)?.unwrap_or(100);
                let varies = take(options, &key("var-len"), parse_bool)?.unwrap_or(false);
                Kind::Text(if varies { length.min(1)..=length } else { length..=length })
            }
            DataType::FixedSizeBinary(length) => {
                Kind::Text(length.unsigned_abs() as usize..=length.unsigned_abs() as usize)
            }
            DataType::List(inner) | DataType::Map(inner, _) => {
                let length = take(options, &key("length"), number)?.unwrap_or(3);
                let path = if matches!(data_type, DataType::List(_)) {
                    key("element")
                } else {
                    path.to_owned()
                };
                Kind::Several(length, Box::new(Self::new(inner, &path, options)?))
            }
            DataType::Struct(fields) => {
                let each = fields.iter().map(|field| Self::new(field, &key(field.name()), options));
                Kind::Row(each.collect::<Result<_>>()?)
            }
            _ => {
                let past = take(options, &key("max-past"), parse_duration)?.unwrap_or_default();
                Kind::Time(i64::try_from(past.as_millis()).unwrap_or(i64::MAX).min(clock()))
            }
        };
        let null_rate = take(options, &key("null-rate"), number)?.unwrap_or(0.0);
        if !(0.0..=1.0).contains(&null_rate) || (null_rate > 0.0 && !field.is_nullable()) {
            return Err(Error::invalid(format!(
                "'{}' is between 0 and 1, and 0 for a NOT NULL column",
                key("null-rate")
            )));
        }
        let values = Self { data_type, kind, null_rate };
        match &values.kind {
            Kind::Fraction(range) if !(range.end() - range.start()).is_finite() => Err(
                Error::invalid(format!("'{}' and '{}' are too far apart", key("min"), key("max"))),
            ),
            _ if values.size() > MAX_SIZE => {
                Err(Error::invalid(format!("'{}' is more than {MAX_SIZE}", key("length"))))
            }
            _ => Ok(values),
        }
    }

    /// About how many characters and elements a value holds.
    pub(super) fn size(&self) -> usize {
        match &self.kind {
            Kind::Text(length) => *length.end(),
            Kind::Several(length, inner) => length.saturating_mul(inner.size().max(1)),
            Kind::Row(fields) => fields.iter().map(Self::size).sum(),
            _ => 1,
        }
    }

    /// After how many rows its sequence ends, if it is one.
    pub(super) fn rows(&self) -> Option<u64> {
        let Kind::Sequence(range) = &self.kind else { return None };
        Some(range.end().abs_diff(*range.start()).saturating_add(1))
    }

    /// The values of these rows of the table.
    pub(super) fn make(&self, rows: Range<u64>) -> Result<ArrayRef> {
        let (random, count) = (&mut rand::rng(), rows.clone().count());
        let each = rows.clone();
        let values: ArrayRef = match (&self.kind, &self.data_type) {
            (Kind::Sequence(range), _) => Arc::new(Int64Array::from_iter_values(
                each.map(|row| range.start().wrapping_add_unsigned(row)),
            )),
            (Kind::Flag, _) => {
                Arc::new(each.map(|_| Some(random.random())).collect::<BooleanArray>())
            }
            (Kind::Whole(range), _) => Arc::new(Int64Array::from_iter_values(
                each.map(|_| random.random_range(range.clone())),
            )),
            (Kind::Fraction(range), _) => Arc::new(Float64Array::from_iter_values(
                each.map(|_| random.random_range(range.clone())),
            )),
            (Kind::Text(length), _) => {
                let text = |_| {
                    let digits = 0..random.random_range(length.clone());
                    digits
                        .filter_map(|_| char::from_digit(random.random_range(0..16), 16))
                        .collect::<String>()
                };
                let text = StringArray::from_iter_values(each.map(text));
                match self.data_type {
                    DataType::Utf8 => Arc::new(text),
                    _ => arrow::compute::cast(&text, &DataType::Binary)?,
                }
            }
            (Kind::Time(past), _) => {
                let now = clock();
                Arc::new(
                    TimestampMillisecondArray::from_iter_values(
                        each.map(|_| now - random.random_range(0..=*past)),
                    )
                    .with_timezone_utc(),
                )
            }
            (Kind::Several(length, inner), DataType::List(field) | DataType::Map(field, _)) => {
                let offsets = OffsetBuffer::from_repeated_length(*length, count);
                let all = inner.make(
                    rows.start.saturating_mul(*length as u64)
                        ..rows.end.saturating_mul(*length as u64),
                )?;
                match (&self.data_type, all.as_struct_opt()) {
                    (DataType::Map(..), Some(entries)) => Arc::new(MapArray::try_new(
                        Arc::clone(field),
                        offsets,
                        entries.clone(),
                        None,
                        false,
                    )?),
                    _ => Arc::new(ListArray::try_new(Arc::clone(field), offsets, all, None)?),
                }
            }
            (Kind::Row(values), DataType::Struct(fields)) => {
                let columns =
                    values.iter().map(|values| values.make(rows.clone())).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), columns, None, count)?)
            }
            _ => return Err(Error::other("a generated column's type has changed")),
        };
        let values = cast_with_options(
            &values,
            &self.data_type,
            &CastOptions { safe: false, ..CastOptions::default() },
        )?;
        if self.null_rate == 0.0 {
            return Ok(values);
        }
        let nulls: BooleanArray = rows.map(|_| Some(random.random_bool(self.null_rate))).collect();
        Ok(nullif(&values, &nulls)?)
    }
}
