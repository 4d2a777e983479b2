//! The tables of which a lake is no true copy.

use arrow::datatypes::{DataType, TimeUnit};
use fluss_core::error::{Error, Result};

use crate::meta::TableInfo;

fn is_iceberg(table: &TableInfo) -> bool {
    table.definition.has_property("table.datalake.format", "iceberg")
}

/// Fails if the lake's rows are not the table's. The tiering job deletes a replaced row from Iceberg
/// when it sees its `-U`, which a log of the WAL image does not have.
pub(super) fn check(table: &TableInfo) -> Result<()> {
    if is_iceberg(table)
        && table.has_primary_key()
        && table.definition.has_property("table.changelog.image", "wal")
    {
        return Err(Error::unsupported(format!(
            "with 'table.changelog.image' = 'WAL', Fluss leaves the old versions of each row in \
             Iceberg. {}$lake has them all",
            table.name
        )));
    }
    Ok(())
}

/// Whether the lake gives the very rows that Fluss would. It may keep fewer digits of a time, and it
/// keeps the rows that Fluss lets expire, which are those of tables with the second value layout.
pub(super) fn is_exact(table: &TableInfo) -> bool {
    let loses_digits =
        table.schema.flattened_fields().iter().any(|field| match field.data_type() {
            DataType::Time64(_) => true,
            DataType::Timestamp(TimeUnit::Nanosecond, _) => is_iceberg(table),
            _ => false,
        });
    !loses_digits && !table.definition.has_property("table.kv.value-layout-version", "2")
}
