//! The table that a writer writes, and how its input becomes that table's rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::ipc::writer::IpcWriteOptions;
use arrow::ipc::{CompressionType, MetadataVersion};
use fluss_core::error::{Error, Result};
use fluss_core::types::{SqlType, TypeKind};

use super::input::InputRows;
use super::operation::Operation;
use crate::format::conform_in;
use crate::format::log::statistics;
use crate::format::row::{RowEncoder, RowFormat};
use crate::meta::TableInfo;

/// A table, and how it is written.
#[derive(Debug)]
pub(super) struct Destination {
    pub(super) table: Arc<TableInfo>,
    pub(super) operation: Operation,
    pub(super) ipc: IpcWriteOptions,
    /// The columns whose statistics each batch holds. With any, batches are of magic 1.
    pub(super) statistics: Vec<usize>,
}

impl Destination {
    pub(super) fn new(table: Arc<TableInfo>, operation: Operation) -> Result<Self> {
        let property = |name: &str| {
            table.definition.properties.get(&format!("table.log.arrow.compression.{name}"))
        };
        // Batches must use the table's codec, because the server labels a projected batch with it.
        let plain = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
        let ipc =
            match property("type").map_or("ZSTD".to_owned(), |codec| codec.to_uppercase()).as_str()
            {
                "NONE" => plain,
                "LZ4_FRAME" => plain.try_with_compression(Some(CompressionType::LZ4_FRAME))?,
                "ZSTD" => {
                    let level = property("zstd.level").and_then(|level| level.parse().ok());
                    plain
                        .try_with_compression(Some(CompressionType::ZSTD))?
                        .try_with_compression_level(level)?
                }
                other => {
                    return Err(Error::unsupported(format!(
                        "{}: this version cannot write {other} compression",
                        table.name
                    )));
                }
            };
        let is_arrow_log = !table.has_primary_key() && matches!(table.log_format(), Ok(None));
        let statistics =
            if is_arrow_log { statistics::wanted(&table.definition) } else { Vec::new() };
        Ok(Self { table, operation, ipc, statistics })
    }

    /// The target columns that a request names: none, unless it is a partial update.
    pub(super) fn partial_columns(&self) -> Vec<i32> {
        let given = self.operation.columns(&self.table);
        let is_partial = self.table.has_primary_key()
            && self.operation != Operation::Delete
            && given.len() < self.table.columns().len();
        let mut columns: Vec<_> =
            given.iter().filter(|_| is_partial).map(|&column| column as i32).collect();
        columns.sort_unstable();
        columns
    }

    /// Casts an array for each of the operation's columns to that column's type.
    pub(super) fn conform(&self, arrays: &[ArrayRef], zone: Option<&str>) -> Result<Vec<ArrayRef>> {
        let (table, columns) = (&self.table, self.operation.columns(&self.table));
        if arrays.len() != columns.len() {
            return Err(Error::invalid(format!(
                "{} columns were given, where {} are written",
                arrays.len(),
                columns.len()
            )));
        }
        let fit = |(&index, array): (&usize, &ArrayRef)| {
            // The key of a row that was found must stay as it is, even if its type forbids it.
            let is_stored = self.operation.is_in_place()
                && table.primary_key.contains(&index)
                && array.data_type() == table.schema.field(index).data_type();
            let column = &table.columns()[index];
            match is_stored {
                true => Ok(Arc::clone(array)),
                false => conform_in(zone, &column.name, &column.data_type, array),
            }
        };
        columns.iter().zip(arrays).map(fit).collect()
    }

    /// The values of the table's `columns` in `rows`, NULL for a column that is not written.
    pub(super) fn arrays(&self, rows: &InputRows, columns: &[usize]) -> Vec<ArrayRef> {
        let given = self.operation.columns(&self.table);
        let array = |column: &usize| match given.iter().position(|given| given == column) {
            Some(index) => Arc::clone(&rows.arrays[index]),
            None => new_null_array(self.table.schema.field(*column).data_type(), rows.count),
        };
        columns.iter().map(array).collect()
    }

    pub(super) fn all_arrays(&self, rows: &InputRows) -> Vec<ArrayRef> {
        self.arrays(rows, &Vec::from_iter(0..self.table.columns().len()))
    }

    pub(super) fn row_encoder(&self, format: RowFormat, rows: &InputRows) -> Result<RowEncoder> {
        let types: Vec<_> =
            self.table.columns().iter().map(|column| column.data_type.clone()).collect();
        RowEncoder::new(format, &types, &self.all_arrays(rows))
    }

    /// Refuses the values that fit their column's type, but not the table's row or key format.
    pub(super) fn check_encodable(&self, rows: &InputRows) -> Result<()> {
        let table = &self.table;
        let format =
            if table.has_primary_key() { Some(table.kv_format()?) } else { table.log_format()? };
        for (index, array) in self.operation.columns(table).iter().zip(&rows.arrays) {
            let column = &table.columns()[*index];
            let named = |error: Error| error.context(format_args!("column '{}'", column.name));
            let is_key = table.bucket_key.contains(index);
            if is_key && array.null_count() > 0 {
                return Err(named(Error::invalid("a bucket key cannot be NULL")));
            }
            let Some(format) = format.or(is_key.then_some(RowFormat::Compacted)) else { continue };
            if RowEncoder::may_refuse(format, &column.data_type) {
                let types = std::slice::from_ref(&column.data_type);
                let encoder = RowEncoder::new(format, types, std::slice::from_ref(array))?;
                let mut scratch = Vec::new();
                for row in 0..rows.count {
                    scratch.clear();
                    encoder.encode(row, &mut scratch).map_err(named)?;
                }
            }
        }
        Ok(())
    }

    /// Whether a stored key can hold more than a row's values show. Java's client writes a key as
    /// it is given, whatever the precision of its type.
    pub(super) fn key_may_hide_digits(&self) -> Result<bool> {
        fn hides(format: RowFormat, t: &SqlType) -> bool {
            match t.kind {
                TypeKind::Time(0) => true,
                TypeKind::Timestamp(p) | TypeKind::TimestampLtz(p) => !(1..=3).contains(&p),
                TypeKind::Char(_) => format == RowFormat::Indexed,
                _ => t.children().into_iter().any(|child| hides(format, child)),
            }
        }
        let format = self.table.kv_format()?;
        Ok(self.table.types(&self.table.primary_key).iter().any(|t| hides(format, t)))
    }
}
