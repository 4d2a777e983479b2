//! Batches in memory, and Arrow's capsules.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchIterator, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type};
use arrow::ffi_stream::FFI_ArrowArrayStream;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::{guarded, invalid, raise};

fn export_schema(schema: &Schema) -> PyResult<FFI_ArrowSchema> {
    if schema.flattened_fields().iter().any(|field| field.name().contains('\0')) {
        return Err(raise(invalid(
            "a column's name holds a NUL character, which Arrow cannot export. Rename it with AS.",
        )));
    }
    guarded(|| Ok(FFI_ArrowSchema::try_from(schema)?)).map_err(raise)
}

pub(crate) fn schema_capsule<'py>(
    py: Python<'py>,
    schema: &Schema,
) -> PyResult<Bound<'py, PyCapsule>> {
    PyCapsule::new_with_value(py, export_schema(schema)?, c"arrow_schema")
}

pub(crate) fn stream_capsule<'py>(
    py: Python<'py>,
    schema: &SchemaRef,
    batches: impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    // A schema that cannot be exported has to fail here, not inside the C callback.
    export_schema(schema)?;
    let reader = RecordBatchIterator::new(batches, Arc::clone(schema));
    let stream = FFI_ArrowArrayStream::new(Box::new(reader));
    PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
}

/// Batches that can be exported any number of times, without a copy.
#[pyclass(frozen, module = "datafusion_fluss._native")]
pub(crate) struct Batches {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
    /// For a scan, the checkpoint after the last batch.
    #[pyo3(get)]
    pub(crate) checkpoint: Option<String>,
}

#[pymethods]
impl Batches {
    /// Takes over what `__arrow_c_array__` returned.
    #[staticmethod]
    fn from_array(schema: &Bound<'_, PyCapsule>, array: &Bound<'_, PyCapsule>) -> PyResult<Self> {
        let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
        let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
        // SAFETY: capsules of these names hold these structs, and outlive this call. `from_raw`
        // leaves a released array behind, which is how the interface passes ownership.
        let (schema, array) =
            unsafe { (schema.as_ref(), FFI_ArrowArray::from_raw(array.as_ptr())) };
        guarded(|| {
            if array.is_released() {
                return Err(invalid("the Arrow array has been consumed already"));
            }
            let schema = Schema::try_from(schema)
                .map_err(|e| invalid(format!("the data is not a table of named columns: {e}")))?;
            let row = DataType::Struct(schema.fields().clone());
            // SAFETY: the producer vouches that the array is of the type that it gave with it.
            let rows = StructArray::from(unsafe { from_ffi_and_data_type(array, row) }?);
            if rows.null_count() > 0 {
                return Err(invalid("the data holds a row that is null as a whole"));
            }
            let schema = Arc::new(schema);
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            let columns = rows.into_parts().1;
            let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?;
            Ok(Self { schema, batches: vec![batch], checkpoint: None })
        })
        .map_err(raise)
    }

    #[getter]
    fn num_rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The names of the columns, and then the values of the first `rows`, as text.
    fn cells(&self, rows: usize) -> PyResult<Vec<Vec<String>>> {
        guarded(|| {
            let options = FormatOptions::new().with_null("NULL");
            let mut all =
                vec![self.schema.fields().iter().map(|field| field.name().clone()).collect()];
            for batch in &self.batches {
                let columns =
                    batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options));
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                for row in 0..batch.num_rows().min(rows + 1 - all.len()) {
                    all.push(columns.iter().map(|it| it.value(row).to_string()).collect());
                }
            }
            Ok(all)
        })
        .map_err(raise)
    }

    /// Each batch on its own.
    fn split(&self) -> Vec<Batches> {
        let alone = |batch: &RecordBatch| Self {
            schema: Arc::clone(&self.schema),
            batches: vec![batch.clone()],
            checkpoint: None,
        };
        self.batches.iter().map(alone).collect()
    }

    fn export_schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        schema_capsule(py, &self.schema)
    }

    fn export_array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let [batch] = self.batches.as_slice() else {
            return Err(raise(invalid("only a single batch can be exported as an array")));
        };
        let array = FFI_ArrowArray::new(&StructArray::from(batch.clone()).into_data());
        PyCapsule::new_with_value(py, array, c"arrow_array")
    }

    fn export_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        stream_capsule(py, &self.schema, self.batches.clone().into_iter().map(Ok))
    }
}
