//! The trait that every format of payloads implements, an application's own included.

use std::fmt::Debug;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field, Fields, SchemaRef};
use fluss_core::error::Result;

/// The name of the one column of a payload that has no fields.
pub(crate) const VALUE: &str = "value";

/// Turns the payloads of Pulsar messages into rows.
pub trait PulsarDecoder: Debug + Send + Sync {
    /// The columns of the rows.
    fn schema(&self) -> SchemaRef;

    /// One row for each payload, in their order.
    ///
    /// After an error it is called again with fewer payloads, to find the payloads at fault. It
    /// never sees a message without a value, whose row is all NULL.
    fn decode(&self, payloads: &[&[u8]]) -> Result<RecordBatch>;
}

/// The same columns, all nullable: a message may have no value.
pub(crate) fn nullable(columns: &Fields) -> Vec<Field> {
    columns.iter().map(|field| field.as_ref().clone().with_nullable(true)).collect()
}

/// `values` in the rows that are `present`, and NULL in the others.
pub(crate) fn spread(
    values: ArrayRef,
    present: impl ExactSizeIterator<Item = bool>,
) -> Result<ArrayRef> {
    if values.len() == present.len() {
        return Ok(values);
    }
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), present.len()));
    }
    let mut rows = 0_u32..;
    let places: UInt32Array =
        present.map(|is_there| if is_there { rows.next() } else { None }).collect();
    Ok(take(&values, &places, None)?)
}
