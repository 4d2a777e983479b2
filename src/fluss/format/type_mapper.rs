//! Fluss types to Arrow types, and back.
//!
//! Arrow's types cannot say `CHAR(3)` or `TIMESTAMP(2)`, so each column's field carries its exact
//! Fluss type in its metadata. The mapping back to Fluss prefers that type to Arrow's.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::type_names::{digits, sql_type};
use fluss_core::types::{RowField, SqlType, TypeKind};

use super::definition::{Column, TableDefinition};
use super::type_json::{type_from_json, type_to_json};

/// Field metadata: the Fluss type as SQL spells it, such as `CHAR(3) NOT NULL`.
const TYPE_KEY: &str = "fluss.type";
/// Field metadata: the Fluss type in Fluss's JSON form.
const TYPE_JSON_KEY: &str = "fluss.type.json";
/// Field and schema metadata: the comment.
const COMMENT_KEY: &str = "fluss.comment";
/// Schema metadata: the primary key's columns, as a JSON list.
const PRIMARY_KEY: &str = "fluss.primary-key";

pub fn to_arrow(fluss: &SqlType) -> DataType {
    match &fluss.kind {
        TypeKind::Boolean => DataType::Boolean,
        TypeKind::TinyInt => DataType::Int8,
        TypeKind::SmallInt => DataType::Int16,
        TypeKind::Int => DataType::Int32,
        TypeKind::BigInt => DataType::Int64,
        TypeKind::Float => DataType::Float32,
        TypeKind::Double => DataType::Float64,
        TypeKind::Char(_) | TypeKind::String => DataType::Utf8,
        TypeKind::Bytes => DataType::Binary,
        TypeKind::Binary(length) => {
            DataType::FixedSizeBinary(i32::try_from(*length).unwrap_or(i32::MAX))
        }
        // A precision above 38 is refused wherever a Fluss type is read, so both numbers fit.
        TypeKind::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        TypeKind::Date => DataType::Date32,
        TypeKind::Time(precision) => match unit_of(*precision) {
            unit @ (TimeUnit::Second | TimeUnit::Millisecond) => DataType::Time32(unit),
            unit => DataType::Time64(unit),
        },
        TypeKind::Timestamp(precision) => DataType::Timestamp(unit_of(*precision), None),
        TypeKind::TimestampLtz(precision) => {
            DataType::Timestamp(unit_of(*precision), Some("UTC".into()))
        }
        TypeKind::Array(element) => DataType::List(Arc::new(child("item", element))),
        TypeKind::Map(key, value) => {
            let key = child("key", key).with_nullable(false);
            let entries = Fields::from(vec![key, child("value", value)]);
            DataType::Map(Arc::new(Field::new_struct("entries", entries, false)), false)
        }
        TypeKind::Row(fields) => {
            DataType::Struct(fields.iter().map(|f| child(&f.name, &f.data_type)).collect())
        }
    }
}

fn child(name: &str, fluss: &SqlType) -> Field {
    Field::new(name, to_arrow(fluss), fluss.is_nullable())
}

fn unit_of(precision: u32) -> TimeUnit {
    match precision {
        0 => TimeUnit::Second,
        1..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

/// The Arrow schema of a table, with what Arrow cannot express in its metadata.
pub fn to_schema(table: &TableDefinition) -> Schema {
    let mut metadata = HashMap::new();
    metadata.extend(table.comment.clone().map(|comment| (COMMENT_KEY.to_owned(), comment)));
    if !table.primary_key.is_empty() {
        let columns = serde_json::Value::from(table.primary_key.clone());
        metadata.insert(PRIMARY_KEY.to_owned(), columns.to_string());
    }
    Schema::new_with_metadata(table.columns.iter().map(to_field).collect::<Fields>(), metadata)
}

fn to_field(column: &Column) -> Field {
    let mut metadata = HashMap::from([
        (TYPE_KEY.to_owned(), column.data_type.to_string()),
        (TYPE_JSON_KEY.to_owned(), type_to_json(&column.data_type).to_string()),
    ]);
    metadata.extend(column.comment.clone().map(|comment| (COMMENT_KEY.to_owned(), comment)));
    child(&column.name, &column.data_type).with_metadata(metadata)
}

/// The Fluss column that holds the values of an Arrow field without loss.
pub fn to_column(field: &Field) -> Result<Column> {
    let data_type = match remembered_type(field) {
        Some(exact) => exact,
        None => {
            to_fluss(field).map_err(|e| e.context(format_args!("column '{}'", field.name())))?
        }
    };
    let comment = field.metadata().get(COMMENT_KEY).cloned();
    Ok(Column { name: field.name().clone(), data_type, comment, aggregate: None })
}

/// The type in a field's metadata, unless a cast has outdated it. Whether it is nullable comes
/// from the field, because an outer join changes that and leaves the metadata.
fn remembered_type(field: &Field) -> Option<SqlType> {
    let json: serde_json::Value =
        serde_json::from_str(field.metadata().get(TYPE_JSON_KEY)?).ok()?;
    let exact = type_from_json(&json)?.with_nullable(field.is_nullable());
    (to_arrow(&exact) == *field.data_type()).then_some(exact)
}

fn to_fluss(field: &Field) -> Result<SqlType> {
    let refuse = || {
        Error::unsupported(format!(
            "Fluss has no type for {}. Cast it to another type.",
            sql_type(field.data_type())
        ))
    };
    let decimal = |precision: u8, scale: i8| {
        let scale = u32::try_from(scale).map_err(|_| refuse())?;
        SqlType::checked_decimal(precision.into(), scale).ok_or_else(refuse)
    };
    let fluss = match field.data_type() {
        DataType::Boolean => SqlType::BOOLEAN,
        DataType::Int8 => SqlType::TINYINT,
        DataType::Int16 | DataType::UInt8 => SqlType::SMALLINT,
        DataType::Int32 | DataType::UInt16 => SqlType::INT,
        DataType::Int64 | DataType::UInt32 => SqlType::BIGINT,
        DataType::UInt64 => decimal(20, 0)?,
        DataType::Float16 | DataType::Float32 => SqlType::FLOAT,
        DataType::Float64 => SqlType::DOUBLE,
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => SqlType::STRING,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => SqlType::BYTES,
        DataType::FixedSizeBinary(length @ 1..) => SqlType::binary(*length as usize),
        DataType::Decimal32(p, s)
        | DataType::Decimal64(p, s)
        | DataType::Decimal128(p, s)
        | DataType::Decimal256(p, s) => decimal(*p, *s)?,
        DataType::Date32 | DataType::Date64 => SqlType::DATE,
        DataType::Time32(unit) | DataType::Time64(unit) => SqlType::time(digits(*unit) as u32),
        DataType::Timestamp(unit, None) => SqlType::timestamp(digits(*unit) as u32),
        DataType::Timestamp(unit, Some(_)) => SqlType::timestamp_ltz(digits(*unit) as u32),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            SqlType::array(to_fluss(item)?)
        }
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(pair) if pair.len() == 2 => {
                SqlType::map(to_fluss(&pair[0])?, to_fluss(&pair[1])?)
            }
            _ => return Err(refuse()),
        },
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|f| Ok(RowField::new(f.name(), to_fluss(f)?)));
            SqlType::row(fields.collect::<Result<_>>()?)
        }
        DataType::Dictionary(_, values) => {
            to_fluss(&Field::new("", values.as_ref().clone(), true))?
        }
        _ => return Err(refuse()),
    };
    Ok(fluss.with_nullable(field.is_nullable()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_types_survive_the_round_trip() {
        let nested = SqlType::row(vec![
            RowField::new("code", SqlType::char(3).as_non_nullable()),
            RowField::new("seen", SqlType::array(SqlType::timestamp_ltz(1))),
        ]);
        for data_type in [
            SqlType::char(7),
            SqlType::binary(4).as_non_nullable(),
            SqlType::decimal(38, 10),
            SqlType::time(2),
            SqlType::timestamp(8),
            SqlType::map(SqlType::STRING.as_non_nullable(), nested),
        ] {
            let column = Column {
                name: "c".into(),
                data_type,
                comment: Some("why".into()),
                aggregate: None,
            };
            assert_eq!(to_column(&to_field(&column)).unwrap(), column);
        }
    }

    #[test]
    fn metadata_outdated_by_a_cast_is_ignored() {
        let column = Column {
            name: "c".into(),
            data_type: SqlType::char(2),
            comment: None,
            aggregate: None,
        };
        let cast = to_field(&column).with_data_type(DataType::Int64);
        assert_eq!(to_column(&cast).unwrap().data_type, SqlType::BIGINT);
    }

    #[test]
    fn type_without_a_twin_names_its_column() {
        let field = Field::new("wait", DataType::Duration(TimeUnit::Second), true);
        assert!(to_column(&field).unwrap_err().to_string().contains("column 'wait'"));
    }
}
