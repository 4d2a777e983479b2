//! Arrow's types as SQL spells them, for messages.

use arrow::datatypes::{DataType, TimeUnit};

/// The name of a type, without the precision of a time and without the types inside it.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "BYTES",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INT UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(_, None) => "TIMESTAMP",
        Timestamp(_, Some(_)) => "TIMESTAMP_LTZ",
        Interval(_) | Duration(_) => "INTERVAL",
        List(_) | LargeList(_) | FixedSizeList(..) | ListView(_) | LargeListView(_) => "ARRAY",
        Map(..) => "MAP",
        Struct(_) => "ROW",
        Union(..) => "UNION",
        Boolean => "BOOLEAN",
        Null => "NULL",
        Dictionary(_, values) => return sql_name(values),
        RunEndEncoded(_, values) => return sql_name(values.data_type()),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            return format!("DECIMAL({p}, {s})");
        }
    };
    name.to_owned()
}

/// The digits after the seconds.
pub fn digits(unit: TimeUnit) -> usize {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// A whole type, as `TYPEOF` gives it.
pub fn sql_type(data_type: &DataType) -> String {
    let listed = |names: Vec<String>| format!("{}<{}>", sql_name(data_type), names.join(", "));
    match data_type {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            format!("{}({})", sql_name(data_type), digits(*unit))
        }
        DataType::List(element) => listed(vec![sql_type(element.data_type())]),
        DataType::Map(entry, _) => match entry.data_type() {
            DataType::Struct(fields) => {
                listed(fields.iter().map(|it| sql_type(it.data_type())).collect())
            }
            other => sql_type(other),
        },
        DataType::Struct(fields) => listed(
            fields
                .iter()
                .map(|it| format!("`{}` {}", it.name(), sql_type(it.data_type())))
                .collect(),
        ),
        other => sql_name(other),
    }
}
