//! A data or delete file, and the columns that are read from it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::source::Bounds;
use fluss_core::type_names::sql_type;

use crate::contract::PLACES;

pub(crate) struct File {
    pub(crate) path: String,
    pub(crate) bytes: u64,
    pub(crate) rows: u64,
    /// Deletes by key apply to the files whose sequence is lower than theirs.
    pub(crate) sequence: i64,
    pub(crate) statistics: Box<dyn Statistics>,
}

/// What a manifest says of the values in a file.
pub(crate) trait Statistics: Send + Sync {
    /// A lower and an upper limit of the column with this field id, in the lake's own type.
    fn bounds(&self, id: i32) -> Option<Bounds>;
}

impl File {
    pub(crate) fn bounds(&self, column: &Column) -> Option<Bounds> {
        column.fit(self.statistics.bounds(column.id?)?)
    }

    /// The least and the greatest value of an integer column.
    pub(crate) fn range(&self, column: &Column) -> Option<(i64, i64)> {
        let Bounds { min, max } = self.bounds(column)?;
        let value = |array: ArrayRef| array.as_primitive_opt::<Int64Type>()?.iter().next()?;
        value(min).zip(value(max))
    }
}

/// A column to read.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Column {
    /// Its field id, by which it is found in a file that has ids. Otherwise it is found by its name.
    pub(crate) id: Option<i32>,
    pub(crate) field: FieldRef,
    /// Whether a file may be older than the column, so that its rows have NULL there.
    pub(crate) may_lack: bool,
}

impl Column {
    /// A column that every file has.
    pub(crate) fn new(id: Option<i32>, name: &str, data_type: DataType) -> Self {
        Self { id, field: Arc::new(Field::new(name, data_type, false)), may_lack: false }
    }

    /// This column as a key. Times that Fluss shows in seconds differ in the lake by milliseconds.
    pub(crate) fn finest(self) -> Self {
        let data_type = match self.field.data_type() {
            DataType::Time32(_) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Timestamp(TimeUnit::Second, zone) => {
                DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
            }
            _ => return self,
        };
        Self { field: Arc::new(Field::clone(&self.field).with_data_type(data_type)), ..self }
    }

    /// `bounds` in this column's type. A float has none, since statistics leave out NaN.
    pub(crate) fn fit(&self, Bounds { min, max }: Bounds) -> Option<Bounds> {
        let data_type = self.field.data_type();
        if data_type.is_floating() || data_type.is_nested() {
            return None;
        }
        let fit = |bound| convert(&bound, &self.field).ok().filter(|bound| bound.null_count() == 0);
        Some(Bounds { min: fit(min)?, max: fit(max)? })
    }
}

/// The columns of one snapshot.
#[derive(Debug, Default)]
pub(crate) struct Columns {
    /// Field ids by name.
    pub(crate) ids: HashMap<String, i32>,
    pub(crate) partition_key: HashSet<String>,
}

impl Columns {
    pub(crate) fn get(&self, field: &FieldRef) -> Column {
        let name = field.name();
        let may_lack = field.is_nullable() && !self.partition_key.contains(name);
        Column { id: self.ids.get(name).copied(), field: Arc::clone(field), may_lack }
    }

    pub(crate) fn has_places(&self) -> bool {
        PLACES.iter().all(|name| self.ids.contains_key(*name))
    }

    /// One of [`PLACES`], as an integer.
    pub(crate) fn place(&self, name: &str) -> Column {
        Column::new(self.ids.get(name).copied(), name, DataType::Int64)
    }
}

/// The lake's `values` in the type of `field`. A value that does not fit is an error.
pub(crate) fn convert(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let (from, to) = (values.data_type(), field.data_type());
    if from == to {
        return Ok(Arc::clone(values));
    }
    cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(
        |e| {
            Error::corrupt(format!(
                "column '{}' is {}, and no {}: {}",
                field.name(),
                sql_type(from),
                sql_type(to),
                Error::from(e)
            ))
        },
    )
}
