//! The type of a cast, as Flink reads it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, BinaryLength, CharacterLength, DataType as Sql, ExactNumberInfo, StructField,
    TimezoneInfo,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use crate::numeric::time::instant_type;

/// Padding costs memory for every row, whatever the value.
const MOST_PADDING: u64 = 65_535;

/// What a type says beyond Arrow's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Limit {
    /// Characters or bytes after these are dropped.
    AtMost(usize),
    /// Likewise, and a shorter value is padded.
    Exactly(usize),
    /// The digits after the seconds, if they are fewer than the unit has.
    Digits(u32),
}

#[derive(Debug)]
pub(crate) struct Target {
    pub(super) data_type: DataType,
    pub(super) limit: Option<Limit>,
    /// The element of an array, the key and the value of a map, or the fields of a row.
    pub(super) parts: Vec<Target>,
}

impl Target {
    pub(super) fn parse(text: &str, zone: Option<&DataType>) -> Result<Self> {
        let parsed =
            Parser::new(&GenericDialect).try_with_sql(text).and_then(|mut it| it.parse_data_type());
        parsed.ok().and_then(|sql| Self::of(&sql, zone)).ok_or_else(|| {
            plan_datafusion_err!(
                "cannot cast to {text}: a DECIMAL has up to 38 digits, a time up to 9 after its seconds, and a CHAR or BINARY a length of 1 to {MOST_PADDING}"
            )
        })
    }

    /// `None` for a type that Flink lacks, or whose size is out of range.
    pub(crate) fn of(sql: &Sql, zone: Option<&DataType>) -> Option<Self> {
        use DataType::*;
        let is_local = |zone: &TimezoneInfo| {
            matches!(zone, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
        };
        let characters = |length: &Option<CharacterLength>| match length {
            Some(CharacterLength::IntegerLength { length, .. }) => Some(*length),
            _ => None,
        };
        let at_most = |length: Option<u64>| {
            length.filter(|it| *it < i32::MAX as u64).map(|it| Limit::AtMost(it as usize))
        };
        let exactly = |length: Option<u64>| {
            Some(length.unwrap_or(1))
                .filter(|it| (1..=MOST_PADDING).contains(it))
                .map(|it| Limit::Exactly(it as usize))
        };
        let (data_type, limit) = match sql {
            Sql::Boolean => (Boolean, None),
            Sql::TinyInt(_) => (Int8, None),
            Sql::SmallInt(_) => (Int16, None),
            Sql::Int(_) | Sql::Integer(_) => (Int32, None),
            Sql::BigInt(_) => (Int64, None),
            Sql::Float(_) | Sql::Real => (Float32, None),
            Sql::Double(ExactNumberInfo::None) | Sql::DoublePrecision => (Float64, None),
            Sql::Decimal(size) | Sql::Dec(size) | Sql::Numeric(size) => (decimal(size)?, None),
            Sql::String(_) => (Utf8, None),
            Sql::Varchar(length) | Sql::CharVarying(length) | Sql::CharacterVarying(length) => {
                (Utf8, at_most(characters(length)))
            }
            Sql::Char(length) | Sql::Character(length) => {
                (Utf8, Some(exactly(characters(length))?))
            }
            Sql::Varbinary(Some(BinaryLength::IntegerLength { length })) => {
                (Binary, at_most(Some(*length)))
            }
            Sql::Bytes(_) | Sql::Varbinary(_) => (Binary, None),
            Sql::Binary(length) => (Binary, Some(exactly(*length)?)),
            Sql::Date => (Date32, None),
            Sql::Time(digits, zone) if is_local(zone) => timed(digits.unwrap_or(0), |unit| {
                if unit <= TimeUnit::Millisecond { Time32(unit) } else { Time64(unit) }
            })?,
            Sql::Timestamp(digits, zone) if is_local(zone) => {
                timed(digits.unwrap_or(6), |unit| Timestamp(unit, None))?
            }
            Sql::Custom(_, digits) if is_instant(sql) && digits.len() < 2 => {
                let digits = digits.first().map_or(Ok(6), |digits| digits.parse()).ok()?;
                timed(digits, |unit| instant_type(unit, zone))?
            }
            _ => return Self::nested(sql, zone),
        };
        Some(Self { data_type, limit, parts: Vec::new() })
    }

    fn nested(sql: &Sql, zone: Option<&DataType>) -> Option<Self> {
        let parts: Vec<_> =
            parts(sql).into_iter().map(|it| Self::of(it, zone)).collect::<Option<_>>()?;
        let field = |name: &str, part: &Self| Field::new(name, part.data_type.clone(), true);
        let data_type = match (sql, parts.as_slice()) {
            (Sql::Array(_), [element]) => DataType::new_list(element.data_type.clone(), true),
            (Sql::Map(..), [key, value]) => {
                let entry = vec![field("key", key).with_nullable(false), field("value", value)];
                DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
            }
            (Sql::Tuple(fields), [_, ..]) => {
                let named = |(own, part): (&StructField, &Self)| {
                    // The planner folds a name without quotes in the same way where it is used.
                    let name = own.field_name.as_ref()?;
                    Some(field(
                        &name.quote_style.map_or(name.value.to_lowercase(), |_| name.value.clone()),
                        part,
                    ))
                };
                DataType::Struct(fields.iter().zip(&parts).map(named).collect::<Option<Fields>>()?)
            }
            _ => return None,
        };
        Some(Self { data_type, limit: None, parts })
    }

    /// Whether the type has instants, and so needs the session's zone.
    pub(crate) fn needs_zone(sql: &Sql) -> bool {
        is_instant(sql) || parts(sql).into_iter().any(Self::needs_zone)
    }
}

fn is_instant(sql: &Sql) -> bool {
    matches!(sql, Sql::Custom(name, _) if name.to_string().eq_ignore_ascii_case("timestamp_ltz"))
}

fn parts(sql: &Sql) -> Vec<&Sql> {
    match sql {
        Sql::Array(ArrayElemTypeDef::AngleBracket(element)) => vec![element],
        Sql::Map(key, value) => vec![key, value],
        Sql::Tuple(fields) => fields.iter().map(|field| &field.field_type).collect(),
        _ => Vec::new(),
    }
}

/// Whether a cast to the type has a meaning without Flink's.
pub(crate) fn is_datafusions(sql: &Sql) -> bool {
    match sql {
        Sql::Bytes(_)
        | Sql::Binary(_)
        | Sql::Varbinary(_)
        | Sql::Character(_)
        | Sql::CharVarying(_)
        | Sql::CharacterVarying(_)
        | Sql::Dec(_)
        | Sql::Map(..)
        | Sql::Tuple(_)
        | Sql::Time(Some(_), _) => false,
        Sql::Timestamp(Some(digits), _) => digits % 3 == 0,
        _ => !is_instant(sql) && parts(sql).into_iter().all(is_datafusions),
    }
}

fn decimal(size: &ExactNumberInfo) -> Option<DataType> {
    let (precision, scale) = match *size {
        ExactNumberInfo::None => (10, 0),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    ((1..=38).contains(&precision) && (0..=precision as i64).contains(&scale))
        .then_some(DataType::Decimal128(precision as u8, scale as i8))
}

fn timed(digits: u64, with: impl Fn(TimeUnit) -> DataType) -> Option<(DataType, Option<Limit>)> {
    let units =
        [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];
    let unit = *units.get(usize::try_from(digits.div_ceil(3)).ok()?)?;
    Some((with(unit), (!digits.is_multiple_of(3)).then_some(Limit::Digits(digits as u32))))
}
