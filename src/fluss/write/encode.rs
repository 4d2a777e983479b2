//! Encodes rows of one bucket as the body of a batch.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::writer::StreamWriter;
use bytes::BufMut;
use fluss_core::error::Result;

use super::changelog::Record;
use super::destination::Destination;
use super::draft::Draft;
use super::input::InputRows;
use super::operation::Operation;
use super::partitions::Place;
use super::sealed::set_length;
use crate::format::log::statistics;
use crate::format::row::RowFormat;

/// Rows that have their bucket, and have yet to be encoded.
#[derive(Debug)]
pub struct Pending {
    pub(super) destination: Arc<Destination>,
    pub(super) place: Place,
    /// The rows' size as Arrow.
    pub(super) bytes: usize,
    pub(super) rows: Vec<InputRows>,
}

impl Pending {
    /// Encodes and compresses the rows, which is most of the work of writing.
    pub fn encode(self) -> Result<Draft> {
        let table = &self.destination.table;
        let rows: usize = self.rows.iter().map(|rows| rows.count).sum();
        let keyed = table.has_primary_key();
        let mut out = Vec::with_capacity(if keyed { self.bytes } else { self.bytes / 2 } + 1024);
        let mut records = Vec::new();
        match (keyed, table.log_format()?) {
            (true, _) => records = self.put_kv_records(&mut out)?,
            (false, Some(format)) => self.put_log_records(format, &mut out)?,
            (false, None) => out = self.put_arrow(out)?,
        }
        let Self { destination, place, .. } = self;
        Ok(Draft { destination, place, rows, body: out.into(), records })
    }

    fn put_arrow(&self, mut out: Vec<u8>) -> Result<Vec<u8>> {
        let schema = &self.destination.table.schema;
        let batch =
            |rows| RecordBatch::try_new(Arc::clone(schema), self.destination.all_arrays(rows));
        let batch = arrow::compute::concat_batches(
            schema,
            &self.rows.iter().map(batch).collect::<Result<Vec<_>, _>>()?,
        )?;
        if let columns @ [_, ..] = &self.destination.statistics[..] {
            statistics::put(
                &self.destination.table.definition,
                columns,
                batch.columns(),
                &mut out,
            )?;
        }
        // A log batch holds the record-batch message alone, so the schema message is dropped.
        let mut writer =
            StreamWriter::try_new_with_options(Vec::new(), schema, self.destination.ipc.clone())?;
        *writer.get_mut() = out;
        writer.write(&batch)?;
        Ok(std::mem::take(writer.get_mut()))
    }

    /// Each record is its length `i32`, its change type and its row.
    fn put_log_records(&self, format: RowFormat, out: &mut Vec<u8>) -> Result<()> {
        for rows in &self.rows {
            let encoder = self.destination.row_encoder(format, rows)?;
            for row in 0..rows.count {
                let start = out.len();
                out.put_bytes(0, 5);
                encoder.encode(row, out)?;
                set_length(out, start)?;
            }
        }
        Ok(())
    }

    /// Each record is its length `i32`, its key's length as a varint, the key, and the row unless
    /// it is a delete.
    fn put_kv_records(&self, out: &mut Vec<u8>) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let Destination { table, operation, .. } = &*self.destination;
        let (key, format) = (table.stored_key(), table.kv_format()?);
        for rows in &self.rows {
            let keys = table.encode_key(
                table.key_format()?,
                &key,
                &self.destination.arrays(rows, &key),
            )?;
            let encoder = (*operation != Operation::Delete)
                .then(|| self.destination.row_encoder(format, rows))
                .transpose()?;
            for row in 0..rows.count {
                let start = out.len();
                out.put_u32(0);
                prost::encoding::encode_varint(keys.value(row).len() as u64, out);
                let key = out.len()..out.len() + keys.value(row).len();
                out.put_slice(keys.value(row));
                if let Some(encoder) = encoder
                    .as_ref()
                    .filter(|_| !rows.deletes.as_ref().is_some_and(|deletes| deletes.value(row)))
                {
                    encoder.encode(row, out)?;
                }
                set_length(out, start)?;
                records.push(Record { key, end: out.len() });
            }
        }
        Ok(records)
    }
}
