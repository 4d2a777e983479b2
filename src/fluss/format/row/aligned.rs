//! Rows with a slot of eight bytes for each field, as in a batch's statistics.

use arrow::array::ArrayRef;
use fluss_core::error::Result;
use fluss_core::types::SqlType;

use super::encode::{Column, write_slot};
use super::layout::RowFormat;

/// An aligned row opens with a byte for its kind and a null bit for each field, padded to eight bytes.
pub(super) fn header_bytes(fields: usize) -> usize {
    (8 + fields).div_ceil(64) * 8
}

/// One row of `arrays`, none of which has a nested type.
pub(crate) fn aligned_row(types: &[SqlType], arrays: &[ArrayRef], row: usize) -> Result<Vec<u8>> {
    let (columns, _) = Column::of_batch(RowFormat::Compacted, types, arrays)?;
    let header = header_bytes(columns.len());
    let mut out = vec![0; header + 8 * columns.len()];
    for (index, column) in columns.iter().enumerate() {
        match column.is_null(row) {
            true => out[1 + index / 8] |= 1 << (index % 8),
            false => write_slot(column.value(row)?, 0, header + 8 * index, &mut out)?,
        }
    }
    Ok(out)
}
