//! Casts every value that is written to its column's exact type, or refuses the value.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Int64Array, ListArray, MapArray, StructArray,
    UInt32Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use arrow::compute::kernels::cmp::neq;
use arrow::compute::{cast, is_null, nullif, take};
use arrow::datatypes::{
    DataType, Decimal128Type, FieldRef, Fields, Float64Type, Int64Type, TimeUnit,
};
use arrow::util::display::array_value_to_string;
use chrono::{DateTime, FixedOffset, Offset, TimeDelta, TimeZone, Utc};
use fluss_core::decimal::parse_decimal;
use fluss_core::error::{Error, Result};
use fluss_core::type_names::sql_type;
use fluss_core::types::{SqlType, TypeKind};

use super::type_mapper::to_arrow;

const DAY_NANOS: i128 = 86_400_000_000_000;
const CANNOT_HOLD: &str = "the type has no such value. Correct it, or use another type";
const LOSES_DIGITS: &str = "digits would be lost. Round it first, or use a more precise type";

/// Casts `values` to exactly `to_arrow(t)`. A value that would be wrapped, cut or dropped is an
/// error that names it and `column`. Only FLOAT and DOUBLE round, to their nearest value.
pub fn conform(column: &str, t: &SqlType, values: &ArrayRef) -> Result<ArrayRef> {
    conform_in(None, column, t, values)
}

/// [`conform`], with `zone` in place of UTC wherever a time on a clock becomes an instant, or an
/// instant becomes a time on a clock.
pub fn conform_in(
    zone: Option<&str>,
    column: &str,
    t: &SqlType,
    values: &ArrayRef,
) -> Result<ArrayRef> {
    Conformer { name: column, t, arrow: &to_arrow(t), nullable: t.is_nullable(), zone }
        .conform(values, None)
}

/// Casts the values of one column, or of one part of a nested column.
struct Conformer<'a> {
    name: &'a str,
    t: &'a SqlType,
    arrow: &'a DataType,
    nullable: bool,
    zone: Option<&'a str>,
}

impl Conformer<'_> {
    /// `parent` is the struct that `values` belong to: whatever lies under its nulls is ignored.
    fn conform(&self, values: &ArrayRef, parent: Option<&StructArray>) -> Result<ArrayRef> {
        let mut values = self.unpack(values)?;
        let hidden = parent.map_or(0, |parent| parent.null_count());
        if let Some(parent) = parent.filter(|_| hidden > 0) {
            values = nullif(&values, &is_null(parent)?)?;
        }
        if !self.nullable && values.null_count() > hidden {
            return Err(self.error("NULL is not allowed. Give a value, or filter such rows out"));
        }
        if values.null_count() == values.len() && values.data_type() != self.arrow {
            return Ok(new_null_array(self.arrow, values.len()));
        }
        match (&self.t.kind, self.arrow) {
            (TypeKind::Array(element), DataType::List(field)) => self.list(element, field, &values),
            (TypeKind::Map(key, value), DataType::Map(field, sorted)) => {
                self.map([&**key, &**value], field, *sorted, &values)
            }
            (TypeKind::Row(_), DataType::Struct(fields)) => {
                self.row(self.t.children(), fields, &values)
            }
            _ if values.data_type().is_nested() => Err(self.mismatch(&values)),
            (TypeKind::Date, _) => self.temporal(&values, DAY_NANOS),
            (TypeKind::Time(p) | TypeKind::Timestamp(p) | TypeKind::TimestampLtz(p), _) => {
                self.temporal(&values, step_nanos(*p))
            }
            (_, &DataType::Decimal128(precision, scale)) => self.decimal(&values, precision, scale),
            (TypeKind::Char(length), _) => self.chars(&values, *length as usize),
            _ => self.scalar(&values),
        }
    }

    /// Undoes the encodings whose nulls do not show in a null buffer.
    fn unpack(&self, values: &ArrayRef) -> Result<ArrayRef> {
        match values.data_type() {
            DataType::Null => Ok(new_null_array(self.arrow, values.len())),
            DataType::Dictionary(_, inner) => self.unpack(&self.convert(values, inner)?),
            DataType::RunEndEncoded(_, inner) => {
                self.unpack(&self.convert(values, inner.data_type())?)
            }
            DataType::Union(..) => Err(self.mismatch(values)),
            _ => Ok(Arc::clone(values)),
        }
    }

    fn child(
        &self,
        part: &str,
        (t, field): (&SqlType, &FieldRef),
        values: &ArrayRef,
        parent: Option<&StructArray>,
    ) -> Result<ArrayRef> {
        let name = format!("{}.{part}", self.name);
        let nullable = t.is_nullable() && field.is_nullable();
        Conformer { name: &name, t, arrow: field.data_type(), nullable, zone: self.zone }
            .conform(values, parent)
    }

    fn list(&self, t: &SqlType, field: &FieldRef, values: &ArrayRef) -> Result<ArrayRef> {
        let (DataType::List(source)
        | DataType::LargeList(source)
        | DataType::ListView(source)
        | DataType::LargeListView(source)
        | DataType::FixedSizeList(source, _)) = values.data_type()
        else {
            return Err(self.mismatch(values));
        };
        let plain = match values.data_type() {
            DataType::List(_) => Arc::clone(values),
            _ => {
                let source = Arc::new(source.as_ref().clone().with_nullable(true));
                self.convert(values, &DataType::List(source))?
            }
        };
        let list = plain.as_list::<i32>();
        let (offsets, elements) = visible(list.offsets(), list.nulls(), list.values().as_ref())?;
        let elements = self.child("element", (t, field), &elements, None)?;
        Ok(Arc::new(ListArray::try_new(
            Arc::clone(field),
            offsets,
            elements,
            list.nulls().cloned(),
        )?))
    }

    fn map(
        &self,
        [key, value]: [&SqlType; 2],
        field: &FieldRef,
        sorted: bool,
        values: &ArrayRef,
    ) -> Result<ArrayRef> {
        let (Some(map), DataType::Struct(fields)) = (values.as_map_opt(), field.data_type()) else {
            return Err(self.mismatch(values));
        };
        let (offsets, entries) = visible(map.offsets(), map.nulls(), map.entries())?;
        let parts = [("key", key), ("value", value)].into_iter().zip(fields.iter());
        let columns = parts
            .zip(entries.as_struct().columns())
            .map(|(((part, t), field), values)| self.child(part, (t, field), values, None))
            .collect::<Result<_>>()?;
        let entries = StructArray::try_new(fields.clone(), columns, None)?;
        let nulls = map.nulls().cloned();
        Ok(Arc::new(MapArray::try_new(Arc::clone(field), offsets, entries, nulls, sorted)?))
    }

    fn row(&self, types: Vec<&SqlType>, fields: &Fields, values: &ArrayRef) -> Result<ArrayRef> {
        let row = values.as_struct_opt().ok_or_else(|| self.mismatch(values))?;
        let order = field_order(row.fields(), fields).ok_or_else(|| self.mismatch(values))?;
        let columns = types
            .into_iter()
            .zip(fields.iter())
            .zip(order)
            .map(|((t, field), at)| self.child(field.name(), (t, field), row.column(at), Some(row)))
            .collect::<Result<_>>()?;
        let nulls = row.nulls().cloned();
        Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls, row.len())?))
    }

    /// Booleans, integers, floats, strings and bytes.
    fn scalar(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let from = values.data_type();
        if from == self.arrow {
            return Ok(Arc::clone(values));
        }
        if is_binary(self.arrow) && (is_binary(from) || is_text(from)) {
            return self.convert(&self.convert(values, &DataType::Binary)?, self.arrow);
        }
        // Arrow would cast a number to its raw bytes, and a time to its count of ticks.
        if is_binary(self.arrow) || (from.is_temporal() && !is_text(self.arrow)) {
            return Err(self.mismatch(values));
        }
        let result = self.convert(values, self.arrow)?;
        if self.arrow.is_floating() {
            // An overflow gives infinity, which is right only if the input was an infinity too.
            let floats = self.convert(&result, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            self.refuse_any(values, CANNOT_HOLD, |row| {
                floats.value(row).is_infinite()
                    && array_value_to_string(values, row).is_ok_and(|s| !s.contains(['i', 'I']))
            })?;
        } else if from.is_floating() && self.arrow.is_integer() {
            let floats = self.convert(values, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            self.refuse_any(values, LOSES_DIGITS, |row| floats.value(row).fract() != 0.0)?;
        } else if from.is_numeric()
            && (*self.arrow == DataType::Boolean || (self.arrow.is_integer() && !from.is_integer()))
        {
            self.check_reversible(values, &result)?;
        }
        Ok(result)
    }

    fn chars(&self, values: &ArrayRef, length: usize) -> Result<ArrayRef> {
        let result = self.scalar(values)?;
        let strings = result.as_string::<i32>();
        self.refuse_any(&result, "it is too long. Shorten it, or use a STRING column", |row| {
            let text = strings.value(row);
            text.len() > length && text.chars().count() > length
        })?;
        Ok(result)
    }

    fn decimal(&self, values: &ArrayRef, precision: u8, scale: i8) -> Result<ArrayRef> {
        let from = values.data_type();
        let result: ArrayRef = if from == self.arrow {
            Arc::clone(values)
        } else if is_text(from) || from.is_floating() {
            // A float is read from its shortest spelling, so that 0.1 becomes exactly a tenth.
            let texts = self.convert(values, &DataType::Utf8)?;
            let texts = texts.as_string::<i32>().iter();
            let digits: Decimal128Array = texts.map(|text| parse_decimal(text?, scale)).collect();
            let why = "it is not a number of that precision and scale. If it has more decimals, round it first";
            self.refuse_any(values, why, |row| digits.is_null(row))?;
            Arc::new(digits.with_precision_and_scale(precision, scale)?)
        } else if from.is_numeric() {
            let result = self.convert(values, self.arrow)?;
            if !from.is_integer() {
                self.check_reversible(values, &result)?;
            }
            result
        } else {
            return Err(self.mismatch(values));
        };
        // Arrow's arithmetic does not keep values within their declared precision.
        let limit = 10_u128.saturating_pow(u32::from(precision));
        let digits = result.as_primitive::<Decimal128Type>().values();
        if let Some(row) = first_valid(&result, |row| digits[row].unsigned_abs() >= limit) {
            // Arrow shows only as many digits as the precision allows.
            let wide =
                Decimal128Array::from(vec![digits[row]]).with_precision_and_scale(38, scale)?;
            return Err(self.refusal(&wide, 0, CANNOT_HOLD));
        }
        Ok(result)
    }

    /// Dates, times and timestamps, which must be multiples of `step` nanoseconds.
    fn temporal(&self, values: &ArrayRef, step: i128) -> Result<ArrayRef> {
        let from = values.data_type();
        let of_day = is_time(self.arrow);
        let tick = tick_nanos(self.arrow).ok_or_else(|| self.mismatch(values))?;
        if from == self.arrow && tick == step && !of_day {
            return Ok(Arc::clone(values));
        }
        let zone = self.zone.filter(|_| !of_day).map(|zone| {
            zone.parse::<Tz>()
                .map_err(|_| self.error(format!("the session's time zone '{zone}' is not known")))
        });
        let (zone, to_instant) = (zone.transpose()?, is_instant(self.arrow));
        let nanos: Vec<Option<i128>> = if is_text(from) {
            let texts = self.convert(values, &DataType::Utf8)?;
            let parse = |text: &str| match zone {
                Some(zone) if names_zone(text) != to_instant => {
                    shift(parse_nanos(text, of_day)?, zone, to_instant)
                }
                _ => parse_nanos(text, of_day),
            };
            texts.as_string::<i32>().iter().map(|text| parse(text?)).collect()
        } else {
            let source_tick = tick_nanos(from).filter(|_| is_time(from) == of_day);
            let source_tick = source_tick.ok_or_else(|| self.mismatch(values))?;
            let zone = zone.filter(|_| is_instant(from) != to_instant);
            let to_nanos = |ticks: i64| {
                let nanos = i128::from(ticks) * source_tick;
                zone.map_or(Some(nanos), |zone| shift(nanos, zone, to_instant))
            };
            let ticks = self.convert(values, &DataType::Int64)?;
            ticks.as_primitive::<Int64Type>().iter().map(|ticks| to_nanos(ticks?)).collect()
        };
        self.refuse_any(values, LOSES_DIGITS, |row| nanos[row].is_some_and(|n| n % step != 0))?;
        let ticks: Int64Array = nanos
            .into_iter()
            .map(|nanos| nanos.filter(|nanos| !of_day || (0..DAY_NANOS).contains(nanos)))
            .map(|nanos| i64::try_from(nanos? / tick).ok())
            .collect();
        let result = match self.arrow.primitive_width() {
            Some(4) => cast(&cast(&ticks, &DataType::Int32)?, self.arrow)?,
            _ => cast(&ticks, self.arrow)?,
        };
        self.refuse_any(values, CANNOT_HOLD, |row| result.is_null(row))?;
        Ok(result)
    }

    /// Arrow's cast, refusing the first value that it turns into NULL.
    fn convert(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        // Arrow panics when views outgrow 32-bit offsets.
        let views = match values.data_type() {
            DataType::Utf8View => Some(values.as_string_view().views()),
            DataType::BinaryView => Some(values.as_binary_view().views()),
            _ => None,
        };
        let bytes: u64 = views.map_or(0, |v| v.iter().map(|&view| u64::from(view as u32)).sum());
        if i32::try_from(bytes).is_err() {
            return Err(self.error("one batch holds more than 2 GiB. Lower the batch size"));
        }
        let result = cast(values, to).map_err(|error| self.error(Error::from(error)))?;
        if result.logical_null_count() > values.logical_null_count() {
            self.refuse_any(values, CANNOT_HOLD, |row| result.is_null(row))?;
        }
        Ok(result)
    }

    fn check_reversible(&self, values: &ArrayRef, result: &ArrayRef) -> Result<()> {
        let back = cast(result, values.data_type()).map_err(|error| self.error(error))?;
        let differs = neq(values, &back)?;
        self.refuse_any(values, LOSES_DIGITS, |row| differs.is_null(row) || differs.value(row))
    }

    fn refuse_any(&self, values: &ArrayRef, why: &str, bad: impl Fn(usize) -> bool) -> Result<()> {
        match first_valid(values, bad) {
            Some(row) => Err(self.refusal(values.as_ref(), row, why)),
            None => Ok(()),
        }
    }

    fn refusal(&self, values: &dyn Array, row: usize, why: &str) -> Error {
        let mut text = array_value_to_string(values, row).unwrap_or_else(|_| "?".to_owned());
        if let Some((end, _)) = text.char_indices().nth(100) {
            text.replace_range(end.., "…");
        }
        self.error(format!("cannot store '{text}': {why}"))
    }

    fn mismatch(&self, values: &ArrayRef) -> Error {
        self.error(format!(
            "cannot store values of type {}. Cast them first",
            sql_type(values.data_type())
        ))
    }

    fn error(&self, message: impl Display) -> Error {
        Error::invalid(format!("column '{}' of type {}: {message}", self.name, self.t))
    }
}

/// The first row that is not null and meets `test`.
fn first_valid(values: &ArrayRef, test: impl Fn(usize) -> bool) -> Option<usize> {
    match values.nulls() {
        Some(nulls) => nulls.valid_indices().find(|&row| test(row)),
        None => (0..values.len()).find(|&row| test(row)),
    }
}

/// The children of a list or map, leaving out any that were sliced off or lie under a null.
fn visible(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    children: &dyn Array,
) -> Result<(OffsetBuffer<i32>, ArrayRef)> {
    let spans = || {
        offsets.windows(2).enumerate().map(move |(row, ends)| {
            let hidden = nulls.is_some_and(|nulls| nulls.is_null(row));
            ends[0] as u32..ends[usize::from(!hidden)] as u32
        })
    };
    let kept = OffsetBuffer::<i32>::from_lengths(spans().map(|span| span.len()));
    let (start, count) = (offsets[0] as usize, kept[kept.len() - 1] as usize);
    if offsets[offsets.len() - 1] as usize == start + count {
        return Ok((kept, children.slice(start, count)));
    }
    Ok((kept, take(children, &UInt32Array::from_iter_values(spans().flatten()), None)?))
}

/// The index in `source` of each field of `wanted`. Fields are paired by name if all names match,
/// and otherwise in order. `None` if a name that does match contradicts that order.
fn field_order(source: &Fields, wanted: &Fields) -> Option<Vec<usize>> {
    if source.len() != wanted.len() {
        return None;
    }
    let find = |name: &str| {
        let exact = source.iter().position(|field| field.name() == name);
        exact.or_else(|| source.iter().position(|field| field.name().eq_ignore_ascii_case(name)))
    };
    let found: Vec<_> = wanted.iter().map(|field| find(field.name())).collect();
    if (0..source.len()).all(|at| found.contains(&Some(at))) {
        return found.into_iter().collect();
    }
    found
        .iter()
        .enumerate()
        .map(|(at, found)| found.is_none_or(|i| i == at).then_some(at))
        .collect()
}

fn is_text(t: &DataType) -> bool {
    matches!(t, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

fn is_binary(t: &DataType) -> bool {
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    matches!(t, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
}

fn is_time(t: &DataType) -> bool {
    matches!(t, DataType::Time32(_) | DataType::Time64(_))
}

fn is_instant(t: &DataType) -> bool {
    matches!(t, DataType::Timestamp(_, Some(_)))
}

/// Whether `text` is the same instant in whatever zone it is read.
fn names_zone(text: &str) -> bool {
    let elsewhere =
        FixedOffset::east_opt(3600).and_then(|zone| string_to_datetime(&zone, text).ok());
    elsewhere.map(|time| time.timestamp())
        == string_to_datetime(&Utc, text).ok().map(|time| time.timestamp())
}

/// Turns a time on the clocks of `zone` into its instant, or the reverse. As in Java, a time that
/// the clocks skip or repeat takes the offset from before they changed.
fn shift(nanos: i128, zone: Tz, to_instant: bool) -> Option<i128> {
    let seconds = i64::try_from(nanos.div_euclid(1_000_000_000)).ok()?;
    let time = DateTime::from_timestamp(seconds, 0)?.naive_utc();
    let offset = match to_instant {
        true => zone.offset_from_local_datetime(&time).earliest().or_else(|| {
            Some(zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?))
        })?,
        false => zone.offset_from_utc_datetime(&time),
    };
    let ahead = i128::from(offset.fix().local_minus_utc()) * 1_000_000_000;
    Some(if to_instant { nanos - ahead } else { nanos + ahead })
}

fn step_nanos(precision: u32) -> i128 {
    10_i128.pow(9_u32.saturating_sub(precision))
}

/// The nanoseconds in one step of a date, a time or a timestamp.
pub fn tick_nanos(t: &DataType) -> Option<i128> {
    match t {
        DataType::Date32 => Some(DAY_NANOS),
        DataType::Date64 => Some(1_000_000),
        DataType::Time32(unit) | DataType::Time64(unit) | DataType::Timestamp(unit, _) => {
            Some(match unit {
                TimeUnit::Second => 1_000_000_000,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1_000,
                TimeUnit::Nanosecond => 1,
            })
        }
        _ => None,
    }
}

/// Nanoseconds since midnight or since 1970.
fn parse_nanos(text: &str, of_day: bool) -> Option<i128> {
    // Arrow's parsers drop the digits after the ninth.
    let fraction = text.split_once('.').map_or("", |(_, fraction)| fraction);
    if fraction.bytes().take_while(u8::is_ascii_digit).skip(9).any(|digit| digit != b'0') {
        return None;
    }
    if of_day {
        return string_to_time_nanoseconds(text).ok().map(i128::from);
    }
    let time = string_to_datetime(&Utc, text).ok()?;
    Some(i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos()))
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int32Array, StringArray, TimestampSecondArray};
    use arrow::datatypes::{Field, Int32Type};
    use fluss_core::error::ErrorKind;
    use fluss_core::types::{RowField, SqlType as T};

    use super::*;

    fn text(value: &str) -> ArrayRef {
        Arc::new(StringArray::from(vec![value]))
    }

    fn decimal(digits: i128, precision: u8, scale: i8) -> ArrayRef {
        let array = Decimal128Array::from(vec![digits]);
        Arc::new(array.with_precision_and_scale(precision, scale).unwrap())
    }

    fn shown(t: &SqlType, values: &ArrayRef) -> String {
        let result = conform("c", t, values).unwrap();
        assert_eq!(result.data_type(), &to_arrow(t));
        array_value_to_string(&result, 0).unwrap()
    }

    #[test]
    fn values_that_fit_are_converted() {
        let cases: Vec<(SqlType, ArrayRef, &str)> = vec![
            (T::char(2), cast(&text("éé"), &DataType::Utf8View).unwrap(), "éé"),
            (T::binary(2), text("ab"), "6162"),
            (T::decimal(5, 2), text("-1.2500e1"), "-12.50"),
            (T::decimal(5, 1), decimal(1_200, 9, 3), "1.2"),
            (T::decimal(38, 18), Arc::new(Float64Array::from(vec![1.1])), "1.100000000000000000"),
            (T::timestamp(6), text("9999-12-31 23:59:59.999999"), "9999-12-31T23:59:59.999999"),
            (T::time(2), text("01:02:03.45"), "01:02:03.450"),
            (T::DATE, text("1969-12-31"), "1969-12-31"),
        ];
        for (t, values, expected) in cases {
            assert_eq!(shown(&t, &values), expected);
        }
    }

    #[test]
    fn values_that_would_change_are_refused_by_name() {
        let cases: Vec<(SqlType, ArrayRef, &str)> = vec![
            (T::INT.as_non_nullable(), new_null_array(&DataType::Null, 1), "NULL is"),
            (T::TINYINT, Arc::new(Int32Array::from(vec![128])), "'128'"),
            (T::INT, Arc::new(Float64Array::from(vec![1.5])), "'1.5'"),
            (T::FLOAT, Arc::new(Float64Array::from(vec![1e300])), "300"),
            (T::char(2), text("abc"), "'abc'"),
            (T::binary(2), text("a"), "'61'"),
            (T::decimal(3, 1), decimal(1_234, 3, 1), "'123.4'"),
            (T::decimal(3, 1), decimal(125, 9, 2), "'1.25'"),
            (T::decimal(3, 1), text("1.25"), "'1.25'"),
            (T::time(1), text("01:02:03.45"), "03.45"),
            (T::DATE, text("2024-02-29 01:00:00"), "01:00"),
            (
                T::timestamp(9),
                Arc::new(TimestampSecondArray::from(vec![253_402_300_799])),
                "9999-12-31",
            ),
        ];
        for (t, values, expected) in cases {
            let error = conform("c", &t, &values).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            let message = error.to_string();
            assert!(message.contains("'c'") && message.contains(expected), "{message}");
        }
    }

    #[test]
    fn clock_times_and_instants_are_converted_in_the_given_zone() {
        let (ltz, plain) = (T::timestamp_ltz(3), T::timestamp(3));
        // 2024-01-01 16:00:00.
        let ticks = TimestampSecondArray::from(vec![1_704_124_800]);
        let instant: ArrayRef = Arc::new(ticks.clone().with_timezone("+05:00"));
        let clock: ArrayRef = Arc::new(ticks);
        let cases = [
            ("Asia/Shanghai", &ltz, text("2024-01-01 08:00:00"), "2024-01-01T00:00:00Z"),
            ("Asia/Shanghai", &ltz, text("2024-01-01T08:00:00Z"), "2024-01-01T08:00:00Z"),
            ("Asia/Shanghai", &ltz, clock.clone(), "2024-01-01T08:00:00Z"),
            ("Asia/Shanghai", &ltz, instant.clone(), "2024-01-01T16:00:00Z"),
            ("Asia/Shanghai", &plain, clock, "2024-01-01T16:00:00"),
            ("Asia/Shanghai", &plain, instant.clone(), "2024-01-02T00:00:00"),
            ("+08:00", &T::DATE, instant, "2024-01-02"),
            ("Europe/Berlin", &ltz, text("2024-03-31 02:30:00"), "2024-03-31T01:30:00Z"),
            ("Europe/Berlin", &ltz, text("2024-10-27 02:30:00"), "2024-10-27T00:30:00Z"),
        ];
        for (zone, t, values, expected) in cases {
            let result = conform_in(Some(zone), "c", t, &values).unwrap();
            assert_eq!(array_value_to_string(&result, 0).unwrap(), expected);
        }
    }

    #[test]
    fn only_visible_elements_are_checked() {
        let rows = [Some(vec![Some(1)]), Some(vec![Some(999), None])];
        let list = ListArray::from_iter_primitive::<Int32Type, _, _>(rows);
        let list: ArrayRef = Arc::new(list);
        let t = T::array(T::TINYINT.as_non_nullable());
        assert!(conform("c", &t, &list).is_err());
        assert_eq!(shown(&t, &list.slice(0, 1)), "[1]");
        assert_eq!(shown(&t, &nullif(&list, &vec![false, true].into()).unwrap()), "[1]");
    }

    #[test]
    fn struct_fields_match_by_name_then_by_position() {
        let t = T::row(vec![RowField::new("a", T::INT), RowField::new("b", T::INT)]);
        let row = |names: [&str; 2]| -> ArrayRef {
            let fields = names.map(|name| Field::new(name, DataType::Utf8, true)).to_vec();
            Arc::new(StructArray::new(fields.into(), vec![text("1"), text("2")], None))
        };
        assert_eq!(shown(&t, &row(["b", "a"])), "{a: 2, b: 1}");
        assert_eq!(shown(&t, &row(["c0", "c1"])), "{a: 1, b: 2}");
        assert!(conform("c", &t, &row(["b", "x"])).is_err());
    }
}
