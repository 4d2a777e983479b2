//! Makes a scan's batch from a bucket's rows, adding the columns that are not the table's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray, StructArray,
    TimestampMillisecondArray, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use fluss_core::error::{Error, Result};
use fluss_core::source::{Keep, RowKind, ScanContext, SplitId};

use super::layout::{Layout, Meta, Origin, Shape};
use super::log::Records;

/// Rows of one bucket on their way into a batch.
pub(super) struct Input<'a> {
    pub(super) id: &'a SplitId,
    pub(super) rows: usize,
    /// Gives the values of a table column.
    pub(super) column: &'a dyn Fn(usize) -> Result<ArrayRef>,
    pub(super) behind: Behind<'a>,
}

/// What is known of where rows came from.
#[derive(Clone, Copy)]
pub(super) enum Behind<'a> {
    /// They are current rows, or cached.
    Nothing,
    Records(&'a Records<'a>),
    /// A lake's columns of buckets, offsets and times.
    Places(&'a dyn Fn(Meta) -> Result<ArrayRef>),
}

impl Layout {
    /// Makes the scan's batch from `input`, of which `keep` chooses some rows.
    pub(super) fn assemble(
        &self,
        scan: &ScanContext,
        input: &Input<'_>,
        keep: &mut Keep<'_>,
    ) -> Result<RecordBatch> {
        let kinds =
            if let Behind::Records(records) = input.behind { records.kinds()? } else { None };
        let kind = |row: usize| {
            kinds.as_ref().and_then(|kinds| kinds.get(row).copied()).unwrap_or(RowKind::Insert)
        };
        // In the binlog a -U row stands for its update, and takes in the +U row after it.
        let binlog = self.shape == Shape::Binlog;
        let pairs = |row: usize| {
            kind(row) == RowKind::UpdateBefore && kind(row + 1) == RowKind::UpdateAfter
        };
        let rows = || 0..input.rows;
        let leading: Option<BooleanArray> = binlog
            .then(|| rows().map(|row| row == 0 || !pairs(row - 1)).collect::<Vec<_>>().into());
        let decoded = RefCell::new(HashMap::new());
        let image = |rows: UInt32Array, data_type: &DataType| -> Result<ArrayRef> {
            let DataType::Struct(fields) = data_type else {
                return Err(Error::other("an image is a struct"));
            };
            let mut children = Vec::new();
            for column in 0..self.width {
                let known = decoded.borrow().get(&column).cloned();
                let values = known.map_or_else(|| (input.column)(column), Ok)?;
                children.push(arrow::compute::take(&values, &rows, None)?);
                decoded.borrow_mut().insert(column, values);
            }
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, rows.nulls().cloned())?))
        };
        let keep = &mut |matches: Option<&BooleanBuffer>| {
            leading.clone().map_or_else(|| keep(matches), |rows| Ok(Some(rows)))
        };
        scan.assemble_with(input.rows, keep, |column| {
            let data_type = self.schema.field(column).data_type();
            let meta = match self.origins[column] {
                Origin::Table(column) => return (input.column)(column),
                Origin::Meta(meta) => meta,
            };
            Ok(match (meta, input.behind) {
                (Meta::Bucket | Meta::Offset | Meta::Timestamp, Behind::Places(place)) => {
                    place(meta)?
                }
                (Meta::RowKind, _) => kinds
                    .as_deref()
                    .map_or_else(|| RowKind::inserts(input.rows), RowKind::to_column),
                (Meta::Bucket, _) => Arc::new(Int32Array::from_value(input.id.bucket, input.rows)),
                (Meta::Table, _) => {
                    Arc::new(StringArray::new_repeated(&input.id.table, input.rows))
                }
                (Meta::Offset, Behind::Records(records)) => {
                    Arc::new(Int64Array::from(records.offsets()))
                }
                (Meta::Timestamp, Behind::Records(records)) => Arc::new(
                    TimestampMillisecondArray::from(records.commit_times()).with_timezone("UTC"),
                ),
                (Meta::Offset | Meta::Timestamp, Behind::Nothing) => {
                    new_null_array(data_type, input.rows)
                }
                (Meta::ChangeType, _) => Arc::new(StringArray::from_iter_values(
                    rows().map(|row| change_type(kind(row), binlog)),
                )),
                (Meta::Before, _) => image(
                    rows().map(|row| (!kind(row).adds()).then_some(row as u32)).collect(),
                    data_type,
                )?,
                (Meta::After, _) => {
                    let after = |row| {
                        if pairs(row) { Some(row + 1) } else { kind(row).adds().then_some(row) }
                    };
                    image(rows().map(|row| after(row).map(|row| row as u32)).collect(), data_type)?
                }
            })
        })
    }
}

fn change_type(kind: RowKind, binlog: bool) -> &'static str {
    match kind {
        RowKind::Insert => "insert",
        RowKind::Delete => "delete",
        _ if binlog => "update",
        RowKind::UpdateBefore => "update_before",
        RowKind::UpdateAfter => "update_after",
    }
}
