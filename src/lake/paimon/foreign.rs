//! Buckets that the `paimon` crate reads itself: ORC and Avro files, and other ways of merging.
//!
//! That crate is on another release of Arrow, so each batch crosses over as IPC bytes.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::FieldRef;
use arrow::ipc::reader::StreamReader;
use arrow_ipc_58::writer::StreamWriter;
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use paimon::{DataSplit, Table};

use super::io::failed;
use crate::files::{Foreign, convert};

type Batches = BoxStream<'static, Result<RecordBatch>>;

pub(super) struct Splits {
    table: Arc<Table>,
    splits: Vec<DataSplit>,
}

impl Splits {
    pub(super) fn new(table: Arc<Table>, splits: Vec<DataSplit>) -> Self {
        Self { table, splits }
    }
}

impl Foreign for Splits {
    fn read(&self, fields: &[FieldRef]) -> BoxStream<'static, Result<(usize, Vec<ArrayRef>)>> {
        let (table, wanted, fields) = (Arc::clone(&self.table), fields.to_vec(), fields.to_vec());
        let splits = stream::iter(self.splits.clone());
        let batches = splits.map(move |split| open(&table, &wanted, split)).try_flatten().boxed();
        // The crate needs a Tokio runtime, which the caller may lack.
        let batches = stream::try_unfold(batches, |mut batches: Batches| {
            runtime::run(async move { Ok(batches.try_next().await?.map(|batch| (batch, batches))) })
        });
        let columns = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let column = |field: &FieldRef| match batch.column_by_name(field.name()) {
                Some(values) => convert(values, field),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            };
            Ok((batch.num_rows(), fields.iter().map(column).collect::<Result<_>>()?))
        };
        batches.map(columns).boxed()
    }
}

fn open(table: &Table, fields: &[FieldRef], split: DataSplit) -> Result<Batches> {
    let stored = table.schema().fields().iter().map(|field| field.name());
    let names: Vec<_> = stored.filter(|name| fields.iter().any(|f| f.name() == name)).collect();
    let mut builder = table.new_read_builder();
    let read = builder.with_projection(&names).and_then(|builder| builder.new_read());
    let batches = read.and_then(|read| read.to_arrow(&[split])).map_err(failed)?;
    let cross = batches.map(|batch| {
        let batch = batch.map_err(failed)?;
        let mut writer =
            StreamWriter::try_new(Vec::new(), batch.schema_ref()).map_err(Error::other)?;
        let bytes =
            writer.write(&batch).and_then(|()| writer.into_inner()).map_err(Error::other)?;
        let batch = StreamReader::try_new(Cursor::new(bytes), None)?.next().transpose()?;
        batch.ok_or_else(|| Error::other("a batch was lost between two releases of Arrow"))
    });
    Ok(cross.boxed())
}
