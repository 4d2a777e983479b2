//! A system table's column: its name, its type, what it costs, and how a row gives its value.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, ListArray, RecordBatch, RecordBatchOptions,
    StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::{Field, Int32Type, Schema, SchemaRef};
use fluss_client::survey::Wants;
use fluss_core::error::Result;

pub(super) struct Column<R>(pub(super) &'static str, pub(super) Wants, pub(super) Value<R>);

pub(super) enum Value<R> {
    Text(fn(&R) -> Option<String>),
    Flag(fn(&R) -> Option<bool>),
    Int(fn(&R) -> Option<i32>),
    Long(fn(&R) -> Option<i64>),
    /// In milliseconds since 1970.
    Time(fn(&R) -> Option<i64>),
    Ints(fn(&R) -> Option<Vec<i32>>),
}

impl<R> Column<R> {
    fn array(&self, rows: &[R]) -> ArrayRef {
        let rows = rows.iter();
        match self.2 {
            Value::Text(of) => Arc::new(rows.map(of).collect::<StringArray>()),
            Value::Flag(of) => Arc::new(rows.map(of).collect::<BooleanArray>()),
            Value::Int(of) => Arc::new(rows.map(of).collect::<Int32Array>()),
            Value::Long(of) => Arc::new(rows.map(of).collect::<Int64Array>()),
            Value::Time(of) => {
                Arc::new(rows.map(of).collect::<TimestampMillisecondArray>().with_timezone("UTC"))
            }
            Value::Ints(of) => {
                let lists = rows.map(|row| Some(of(row)?.into_iter().map(Some)));
                Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))
            }
        }
    }
}

pub(super) fn schema<'a, R: 'a>(columns: impl IntoIterator<Item = &'a Column<R>>) -> SchemaRef {
    let field = |it: &Column<R>| Field::new(it.0, it.array(&[]).data_type().clone(), true);
    Arc::new(Schema::new(columns.into_iter().map(field).collect::<Vec<_>>()))
}

pub(super) fn chosen<'a, R>(
    all: &'a [Column<R>],
    projection: Option<&Vec<usize>>,
) -> Vec<&'a Column<R>> {
    match projection {
        Some(indices) => indices.iter().filter_map(|index| all.get(*index)).collect(),
        None => all.iter().collect(),
    }
}

pub(super) fn batch<R>(columns: &[&Column<R>], rows: &[R]) -> Result<RecordBatch> {
    let arrays = columns.iter().map(|column| column.array(rows)).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(schema(columns.iter().copied()), arrays, &options)?)
}
