//! Builds a column of strings piece by piece, and reports a column that outgrows Arrow's offsets.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};

use crate::args::Args;
use crate::udf::fit;

const LARGEST: usize = i32::MAX as usize;

/// A column in the making. It keeps its first error, so that a kernel can use `?` for NULL.
pub(crate) struct Texts {
    data: String,
    offsets: Vec<i32>,
    nulls: NullBufferBuilder,
    error: Option<DataFusionError>,
}

impl Texts {
    pub(crate) fn new() -> Self {
        let nulls = NullBufferBuilder::new(0);
        Self { data: String::new(), offsets: vec![0], nulls, error: None }
    }

    /// How many values have been ended.
    pub(crate) fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    /// Adds to the current value.
    pub(crate) fn push(&mut self, text: &str) {
        if self.data.len() + 4 * self.offsets.len() + text.len() <= LARGEST {
            self.data.push_str(text);
        } else {
            self.error.get_or_insert_with(too_large);
        }
    }

    pub(crate) fn push_char(&mut self, letter: char) {
        self.push(letter.encode_utf8(&mut [0; 4]));
    }

    pub(crate) fn display(&mut self, value: impl fmt::Display) {
        // Writing here does not fail: an error waits for `end`.
        let _ = fmt::write(self, format_args!("{value}"));
    }

    /// The value of `result`. An error fails the column.
    pub(crate) fn check<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.error.get_or_insert(error)).ok()
    }

    /// Ends the current value.
    pub(crate) fn end(&mut self, is_valid: bool) -> Result<()> {
        self.push("");
        self.offsets.push(self.data.len() as i32);
        self.nulls.append(is_valid);
        self.error.take().map_or(Ok(()), Err)
    }

    /// Adds a whole value.
    pub(crate) fn append(&mut self, text: Option<&str>) -> Result<()> {
        self.push(text.unwrap_or_default());
        self.end(text.is_some())
    }

    pub(crate) fn finish(mut self) -> Result<ArrayRef> {
        let (offsets, data) = (OffsetBuffer::new(self.offsets.into()), self.data.into_bytes());
        Ok(Arc::new(StringArray::try_new(offsets, data.into(), self.nulls.finish())?))
    }
}

impl fmt::Write for Texts {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

pub(crate) fn too_large() -> DataFusionError {
    exec_datafusion_err!(
        "a function's results for one batch of rows exceed 2 GiB. \
         Shorten the values, or lower datafusion.execution.batch_size"
    )
}

/// A column with what `write` pushes for each row, and NULL where it returns `None`.
pub(crate) fn texts(
    args: &Args,
    mut write: impl FnMut(usize, &mut Texts) -> Option<()>,
) -> Result<ArrayRef> {
    let mut out = Texts::new();
    for row in 0..args.rows() {
        let is_valid = write(row, &mut out).is_some();
        out.end(is_valid)?;
    }
    out.finish()
}

/// A column with a string for each row.
pub(crate) fn strings<T: AsRef<str>>(
    args: &Args,
    mut value: impl FnMut(usize) -> Option<T>,
) -> Result<ArrayRef> {
    texts(args, |row, out| value(row).map(|text| out.push(text.as_ref())))
}

/// Casts arguments to strings, except for bytes and collections.
pub(crate) fn as_strings(given: &[DataType]) -> Option<Vec<DataType>> {
    let cast = |it: &DataType| {
        let is_plain = !it.is_nested() && !it.is_binary();
        fit(it, &DataType::Utf8).or(is_plain.then_some(DataType::Utf8))
    };
    given.iter().map(cast).collect()
}
