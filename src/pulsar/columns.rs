//! Declared columns, such as `id BIGINT, tags ARRAY<STRING>`, in SQL's and SeaTunnel's type names.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::types::{RowField, SqlType, TypeKind, TypeParser};

/// How deep types may nest.
pub(crate) const MAX_DEPTH: usize = 32;
/// The most types in a schema, counting each use of a named type. A short schema can expand
/// exponentially, if each of its named types uses the previous type twice.
pub(crate) const MAX_TYPES: usize = 65_536;

const PARSER: TypeParser = TypeParser {
    max_depth: MAX_DEPTH,
    time_precision: 6,
    lenient: true,
    unknown: |name| Error::invalid(format!("{name} is not a type that JSON can be read as")),
};

/// The field of a map's entries, whose keys are strings.
pub(crate) fn map_entries(values: DataType) -> FieldRef {
    let fields = vec![Field::new("key", DataType::Utf8, false), Field::new("value", values, true)];
    Arc::new(Field::new("entries", DataType::Struct(fields.into()), false))
}

pub(crate) fn decimal(precision: usize, scale: usize) -> Result<DataType> {
    match (1..=38).contains(&precision) && scale <= precision {
        true => Ok(DataType::Decimal128(precision as u8, scale as i8)),
        false => Err(Error::unsupported(format!(
            "DECIMAL({precision}, {scale}) is not within 1 to 38 digits"
        ))),
    }
}

pub(crate) fn parse(text: &str) -> Result<Fields> {
    let columns = PARSER.parse_columns(text).map_err(|error| {
        Error::new(
            error.kind(),
            format!("{error}. Columns are written as in 'id BIGINT, name STRING'."),
        )
    })?;
    to_fields(&columns)
}

/// Every field is nullable, because any message may lack it.
fn to_fields(fields: &[RowField]) -> Result<Fields> {
    fields
        .iter()
        .map(|field| Ok(Field::new(&field.name, to_arrow(&field.data_type)?, true)))
        .collect()
}

fn to_arrow(declared: &SqlType) -> Result<DataType> {
    Ok(match &declared.kind {
        TypeKind::Boolean => DataType::Boolean,
        TypeKind::TinyInt => DataType::Int8,
        TypeKind::SmallInt => DataType::Int16,
        TypeKind::Int => DataType::Int32,
        TypeKind::BigInt => DataType::Int64,
        TypeKind::Float => DataType::Float32,
        TypeKind::Double => DataType::Float64,
        TypeKind::Decimal { precision, scale } => decimal(*precision as usize, *scale as usize)?,
        TypeKind::Char(_) | TypeKind::String => DataType::Utf8,
        TypeKind::Binary(_) | TypeKind::Bytes => DataType::Binary,
        TypeKind::Date => DataType::Date32,
        TypeKind::Time(precision) => match unit_of(*precision) {
            TimeUnit::Millisecond => DataType::Time32(TimeUnit::Millisecond),
            unit => DataType::Time64(unit),
        },
        TypeKind::Timestamp(precision) => DataType::Timestamp(unit_of(*precision), None),
        TypeKind::TimestampLtz(precision) => {
            DataType::Timestamp(unit_of(*precision), Some("UTC".into()))
        }
        TypeKind::Array(element) => DataType::new_list(to_arrow(element)?, true),
        TypeKind::Map(key, value) if to_arrow(key)? == DataType::Utf8 => {
            DataType::Map(map_entries(to_arrow(value)?), false)
        }
        TypeKind::Map(..) => {
            return Err(Error::invalid("JSON's keys are strings. Declare MAP<STRING, type>."));
        }
        TypeKind::Row(fields) => DataType::Struct(to_fields(fields)?),
    })
}

/// A precision of 0 gives milliseconds: no declared column counts in seconds.
fn unit_of(precision: u32) -> TimeUnit {
    match precision {
        0..=3 => TimeUnit::Millisecond,
        4..=6 => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::TimeUnit::{Microsecond, Millisecond, Nanosecond};
    use fluss_core::error::ErrorKind;

    use super::*;

    fn declared(text: &str) -> Result<DataType> {
        Ok(parse(&format!("n {text}"))?[0].data_type().clone())
    }

    #[test]
    fn every_spelling_gives_its_arrow_type() {
        let utc = |unit| DataType::Timestamp(unit, Some("UTC".into()));
        let row = DataType::Struct(vec![Field::new("a", DataType::Int32, true)].into());
        let list = DataType::new_list(row.clone(), true);
        for (spellings, expected) in [
            ("BOOLEAN; bool", DataType::Boolean),
            ("TINYINT; tinyint(1)", DataType::Int8),
            ("SMALLINT", DataType::Int16),
            ("INT; Integer; INT(11); `int`; \"INT\" (\"1\", 2, 3)", DataType::Int32),
            ("BIGINT; BIGINT(20)", DataType::Int64),
            ("FLOAT; REAL; FLOAT(53)", DataType::Float32),
            ("DOUBLE; DOUBLE(10, 2)", DataType::Float64),
            ("DECIMAL; NUMERIC(10)", DataType::Decimal128(10, 0)),
            ("DECIMAL(38, 38); DECIMAL(38, 38, 1)", DataType::Decimal128(38, 38)),
            ("STRING; TEXT; CHAR; CHAR(0); VARCHAR(99999999999)", DataType::Utf8),
            ("BYTES; BINARY(2)", DataType::Binary),
            ("DATE; DATE(3)", DataType::Date32),
            ("TIME(0); TIME(3)", DataType::Time32(Millisecond)),
            ("TIME; TIME(4); TIME(6)", DataType::Time64(Microsecond)),
            ("TIME(7); TIME(12)", DataType::Time64(Nanosecond)),
            ("TIMESTAMP(0); TIMESTAMP(3, 9)", DataType::Timestamp(Millisecond, None)),
            ("TIMESTAMP", DataType::Timestamp(Microsecond, None)),
            ("TIMESTAMP(9); TIMESTAMP(4294967296)", DataType::Timestamp(Nanosecond, None)),
            ("TIMESTAMP_LTZ; TIMESTAMPTZ; timestamp_tz", utc(Microsecond)),
            ("TIMESTAMP_TZ(0)", utc(Millisecond)),
            ("ROW<a INT>; struct < a int >; ROW<a INT NOT NULL>", row),
            ("ARRAY<ROW<a INT>>; ARRAY<ROW<a INT> NOT NULL>", list.clone()),
            (
                "MAP<STRING, ARRAY<ROW<a INT>>>; map<char(2),array<row<a int>>>",
                DataType::Map(map_entries(list), false),
            ),
        ] {
            for text in spellings.split("; ") {
                assert_eq!(declared(text).unwrap(), expected, "{text}");
            }
        }
    }

    #[test]
    fn any_json_key_can_name_a_nullable_column() {
        let text = r#"2fa INT, 1e5 INT, 0x1 INT, 7 INT, größe INT, Not INT, not INT NOT NULL,
                      "a `b`" INT, `c "d", e` INT, "" INT, "f""INT", r"INT""#;
        let fields = parse(text).unwrap();
        let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
        assert_eq!(names.join("|"), r#"2fa|1e5|0x1|7|größe|Not|not|a `b`|c "d", e||f|r"#);
        assert!(fields.iter().all(|field| field.is_nullable()));
    }

    #[test]
    fn types_nest_32_deep_and_no_deeper() {
        let nested = |depth| format!("{}INT{}", "ROW<a ".repeat(depth), ">".repeat(depth));
        declared(&nested(32)).unwrap();
        for depth in [33, 10_000] {
            assert!(declared(&nested(depth)).unwrap_err().to_string().contains("nest"));
        }
    }

    #[test]
    fn bad_declaration_is_refused_with_its_cause() {
        for (text, kind, cause) in [
            ("", ErrorKind::InvalidInput, "Columns are written as in"),
            ("a", ErrorKind::InvalidInput, "expected a type"),
            ("a INT b INT", ErrorKind::InvalidInput, "expected a comma"),
            ("`a INT", ErrorKind::InvalidInput, "not closed"),
            ("a INT(x)", ErrorKind::InvalidInput, "number"),
            ("a INT, a DATE", ErrorKind::InvalidInput, "the column 'a' is declared twice"),
            ("a UUID", ErrorKind::InvalidInput, "UUID is not a type"),
            ("a MAP<INT, INT>", ErrorKind::InvalidInput, "MAP<STRING, type>"),
            ("a DECIMAL(39, 1)", ErrorKind::Unsupported, "1 to 38 digits"),
        ] {
            let error = parse(text).unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
