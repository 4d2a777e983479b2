//! What flows between operators, and what leaves the last of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{cast, take_arrays};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use fluss_core::error::Result;

/// How many rows an operator puts in a batch of its own making.
pub(crate) const BATCH_ROWS: usize = 8192;

/// Rows, and the kind of each as `__row_kind` spells it.
#[derive(Debug)]
pub struct Changes {
    pub rows: RecordBatch,
    pub kinds: ArrayRef,
}

/// Rows that are added to a relation, or taken from it, in this order. No operator takes away a row
/// before it has added it.
#[derive(Debug, Clone)]
pub(crate) struct Delta {
    pub(crate) rows: RecordBatch,
    /// How many times each row is added. A negative weight retracts it.
    pub(crate) weights: Vec<i64>,
}

impl Delta {
    pub(crate) fn inserts(rows: RecordBatch) -> Self {
        Self { weights: vec![1; rows.num_rows()], rows }
    }

    pub(crate) fn new(
        schema: &SchemaRef,
        columns: Vec<ArrayRef>,
        weights: Vec<i64>,
    ) -> Result<Self> {
        Ok(Self { rows: batch(schema, columns, weights.len())?, weights })
    }

    pub(crate) fn len(&self) -> usize {
        self.weights.len()
    }

    /// The rows that `keep` picks by their index.
    pub(crate) fn retain(self, mut keep: impl FnMut(usize) -> bool) -> Result<Self> {
        let kept: Vec<_> = (0..self.len() as u32).filter(|row| keep(*row as usize)).collect();
        if kept.len() == self.len() {
            return Ok(self);
        }
        let weights = kept.iter().map(|row| self.weights[*row as usize]).collect();
        Self::new(self.rows.schema_ref(), pick(self.rows.columns(), kept)?, weights)
    }
}

impl From<Changes> for Delta {
    fn from(Changes { rows, kinds }: Changes) -> Self {
        let Some(kinds) = kinds.as_string_opt::<i32>() else { return Self::inserts(rows) };
        let sign = |kind: Option<&str>| {
            if kind.is_some_and(|kind| kind.starts_with('-')) { -1 } else { 1 }
        };
        Self { weights: kinds.iter().map(sign).collect(), rows }
    }
}

pub(crate) fn pick(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    Ok(take_arrays(columns, &UInt32Array::from(rows), None)?)
}

/// A batch of `schema`. A column is cast if an expression or a decoder gave it another layout than
/// the planner foresaw, such as a list whose elements have another name.
pub(crate) fn batch(
    schema: &SchemaRef,
    mut columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    for (column, field) in columns.iter_mut().zip(schema.fields()) {
        if column.data_type() != field.data_type() {
            *column = cast(column, field.data_type())?;
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// These fields as operators hold them: any may be NULL, as it is in a row that a join pads.
pub(crate) fn loose(fields: &Fields) -> SchemaRef {
    let fields = fields.iter().map(|field| field.as_ref().clone().with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Fields>()))
}
