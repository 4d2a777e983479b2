//! The statistics in a batch of magic 1, by which a server from 1.0 on leaves it out of a fetch.
//!
//! All little-endian: the version `u8`, the number of columns `i16`, each one's index `i16`, each
//! one's number of NULLs `i32`, then the minimums and the maximums, each as a length `i32` and an
//! aligned row. A server knows nothing of a column that is not listed, and so keeps the batch.

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{Float32Type, Float64Type};
use bytes::BufMut;
use fluss_core::error::Result;
use fluss_core::types::{SqlType, TypeKind};

use crate::format::TableDefinition;
use crate::format::row::aligned_row;

const PROPERTY: &str = "table.statistics.columns";
const VERSION: u8 = 1;
/// A column whose bounds take more than this is left out.
const MOST_BYTES: usize = 1024;

/// The columns whose statistics a table asks for.
pub(crate) fn wanted(table: &TableDefinition) -> Vec<usize> {
    let Some(names) = table.properties.get(PROPERTY) else { return Vec::new() };
    let is_named = |name: &str| names.split(',').any(|one| ["*", name].contains(&one.trim()));
    // Java's client keeps no bounds of a CHAR either, whose padding would upset their order.
    let is_ordered = |t: &SqlType| {
        !t.is_nested()
            && !matches!(t.kind, TypeKind::Char(_) | TypeKind::Binary(_) | TypeKind::Bytes)
    };
    let columns = table.columns.iter().enumerate().take(i16::MAX as usize);
    columns.filter(|(_, c)| is_named(&c.name) && is_ordered(&c.data_type)).map(|(i, _)| i).collect()
}

/// The least and the greatest of `values`, which are NULL if all are. `None` if a NaN is among them,
/// which Java sorts last whatever its sign.
fn bounds(values: &ArrayRef) -> Option<ArrayRef> {
    let has_nan = match (
        values.as_primitive_opt::<Float32Type>(),
        values.as_primitive_opt::<Float64Type>(),
    ) {
        (Some(floats), _) => floats.iter().flatten().any(f32::is_nan),
        (_, Some(doubles)) => doubles.iter().flatten().any(f64::is_nan),
        _ => false,
    };
    let order =
        make_comparator(values, values, SortOptions::default()).ok().filter(|_| !has_nan)?;
    let rows = || (0..values.len()).filter(|row| values.is_valid(*row));
    let ends = [rows().min_by(|a, b| order(*a, *b)), rows().max_by(|a, b| order(*a, *b))];
    let ends: UInt32Array = ends.into_iter().map(|row| Some(row? as u32)).collect();
    arrow::compute::take(values, &ends, None).ok()
}

/// Appends the length of the statistics of some `columns` of a table's rows, and the statistics.
pub(crate) fn put(
    table: &TableDefinition,
    columns: &[usize],
    rows: &[ArrayRef],
    out: &mut Vec<u8>,
) -> Result<()> {
    let (mut listed, mut types, mut arrays) = (Vec::new(), Vec::new(), Vec::new());
    for &column in columns {
        let Some(ends) = bounds(&rows[column]) else { continue };
        let (one_type, ends) = ([table.columns[column].data_type.clone()], [ends]);
        // A row cannot hold a TIME finer than a millisecond.
        if (0..2).all(|end| aligned_row(&one_type, &ends, end).is_ok_and(|r| r.len() <= MOST_BYTES))
        {
            listed.push(column);
            types.extend(one_type);
            arrays.extend(ends);
        }
    }
    let mut block = Vec::new();
    if !listed.is_empty() {
        block.put_u8(VERSION);
        block.put_i16_le(listed.len() as i16);
        listed.iter().for_each(|column| block.put_i16_le(*column as i16));
        listed.iter().for_each(|column| block.put_i32_le(rows[*column].null_count() as i32));
        for end in 0..2 {
            let row = aligned_row(&types, &arrays, end)?;
            block.put_i32_le(row.len() as i32);
            block.put_slice(&row);
        }
    }
    out.put_i32_le(block.len() as i32);
    out.put_slice(&block);
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, Int32Array, StringArray, Time64MicrosecondArray};

    use super::*;

    #[test]
    fn column_whose_bounds_cannot_be_stored_exactly_is_left_out() {
        let json = br#"{"bucket_count":1,"properties":{"table.statistics.columns":"f, t,s,i"},
        "schema":{"columns":[{"name":"f","data_type":{"type":"DOUBLE"}},
        {"name":"t","data_type":{"type":"TIME_WITHOUT_TIME_ZONE","precision":6}},
        {"name":"s","data_type":{"type":"STRING"}},{"name":"i","data_type":{"type":"INTEGER"}},
        {"name":"j","data_type":{"type":"INTEGER"}}]}}"#;
        let table = TableDefinition::from_json(json).unwrap();
        assert_eq!(wanted(&table), [0, 1, 2, 3]);
        let rows: [ArrayRef; 4] = [
            Arc::new(Float64Array::from(vec![1.0, -f64::NAN])),
            Arc::new(Time64MicrosecondArray::from(vec![1000, 1001])),
            Arc::new(StringArray::from(vec!["a".to_owned(), "z".repeat(2000)])),
            Arc::new(Int32Array::from(vec![Some(7), None])),
        ];
        let mut out = Vec::new();
        put(&table, &wanted(&table), &rows, &mut out).unwrap();
        let row = [&[16, 0, 0, 0][..], &[0; 8], &[7, 0, 0, 0, 0, 0, 0, 0]].concat();
        assert_eq!(out, [&[49, 0, 0, 0, 1, 1, 0, 3, 0, 1, 0, 0, 0][..], &row, &row].concat());
    }
}
