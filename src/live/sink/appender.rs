//! Changes as rows, for log tables and files.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use fluss_core::error::{Error, Result};
use fluss_core::source::RowKind;

use crate::delta::Changes;

/// Turns changes into rows for a target that only takes appends.
#[derive(Debug, Clone)]
pub struct Appender {
    pub schema: SchemaRef,
    with_kind: bool,
}

impl Appender {
    pub fn new(input: &SchemaRef, kind_column: Option<&str>) -> Result<Self> {
        let mut fields = input.fields().to_vec();
        if let Some(name) = kind_column {
            if input.index_of(name).is_ok() {
                return Err(Error::invalid(format!(
                    "'row_kind_column' names '{name}', which the input has already. Choose another name."
                )));
            }
            fields.push(Arc::new(Field::new(name, DataType::Utf8, false)));
        }
        Ok(Self { schema: Arc::new(Schema::new(fields)), with_kind: kind_column.is_some() })
    }

    pub fn rows(&self, Changes { rows, kinds }: Changes) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        if self.with_kind {
            columns.push(kinds);
        } else if !only_inserts(&kinds) {
            return Err(Error::invalid(
                "an update or delete arrived, and a log table or a file only takes appends. Write to a \
                 primary-key table, or set 'row_kind_column' to keep each change as a row with its kind.",
            ));
        }
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

pub(super) fn only_inserts(kinds: &dyn Array) -> bool {
    kinds
        .as_string_opt::<i32>()
        .is_some_and(|kinds| kinds.iter().all(|kind| kind == Some(RowKind::Insert.as_str())))
}
