//! An encoded batch, and sending it to its bucket's leader.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use fluss_core::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::destination::Destination;
use super::partitions::Place;
use crate::format::log::batch::{HEADER_BYTES, PREFIX_BYTES, crc32c};
use crate::meta::{Bucket, Client, TableInfo};
use crate::wire;
use crate::wire::messages::{InitWriter, ProduceLog, PutKv, WriteBucket};
use crate::wire::{Pool, code};

/// The size of a KV batch's header: length `i32`, magic `i8`, CRC-32C of all that follows `u32`,
/// schema id `i16`, attributes `i8`, writer id `i64`, sequence `i32`, record count `i32`.
const KV_HEADER_BYTES: usize = 28;

const INVALID_TARGET_COLUMN: i32 = 35;

/// A batch as it goes to the server. Checkpoints store it, and keep `records` separately.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed {
    pub bucket: Bucket,
    pub(super) bucket_count: i32,
    /// See [`Place::partition`]. The checkpoints of version 0.1.0 lack it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) partition: Vec<String>,
    /// The columns of a partial update.
    pub(super) columns: Vec<i32>,
    pub rows: usize,
    #[serde(skip)]
    pub records: Bytes,
}

/// Where the CRC ends in the header of a batch of `table`, and where the header ends.
fn header_ends(table: &TableInfo) -> (usize, usize) {
    if table.has_primary_key() { (9, KV_HEADER_BYTES) } else { (25, HEADER_BYTES) }
}

/// Fills the `i32` at `at` with the number of bytes after it.
pub(super) fn set_length(out: &mut [u8], at: usize) -> Result<()> {
    let length =
        i32::try_from(out.len() - at - 4).map_err(|_| Error::invalid("a batch exceeds 2 GiB"))?;
    out[at..at + 4].copy_from_slice(&length.to_le_bytes());
    Ok(())
}

impl Sealed {
    /// Puts a header before `body`. The batch cannot be sent until [`Self::number`] completes it.
    pub(super) fn new(
        destination: &Destination,
        place: &Place,
        rows: usize,
        body: &[u8],
    ) -> Result<Self> {
        let table = &destination.table;
        let count =
            i32::try_from(rows).map_err(|_| Error::invalid("too many rows for one batch"))?;
        let (keyed, (crc_end, header_end)) = (table.has_primary_key(), header_ends(table));
        let mut out: Vec<u8> = Vec::with_capacity(header_end + body.len());
        out.resize(crc_end, 0);
        if !destination.statistics.is_empty() {
            out[PREFIX_BYTES] = 1;
        }
        out.put_i16_le(table.schema_id as i16);
        out.put_u8(u8::from(!keyed));
        if !keyed {
            out.put_i32_le(count - 1);
        }
        out.resize(header_end - 4, 0);
        out.put_i32_le(count);
        out.put_slice(body);
        set_length(&mut out, if keyed { 0 } else { 8 })?;
        Ok(Self {
            bucket: place.bucket,
            bucket_count: place.bucket_count,
            partition: place.partition.clone(),
            columns: destination.partial_columns(),
            rows,
            records: out.into(),
        })
    }

    /// Sets the sequence number, the writer id if one is given, and the CRC that covers them.
    pub(super) fn number(
        &mut self,
        table: &TableInfo,
        writer_id: Option<i64>,
        sequence: i32,
    ) -> Result<()> {
        let (crc_end, end) = header_ends(table);
        if self.records.len() < end {
            return Err(Error::corrupt("a stored batch is shorter than its header"));
        }
        let mut out = Vec::from(std::mem::take(&mut self.records));
        if let Some(id) = writer_id {
            out[end - 16..end - 8].copy_from_slice(&id.to_le_bytes());
        }
        out[end - 8..end - 4].copy_from_slice(&sequence.to_le_bytes());
        let crc = crc32c(&out[crc_end..]);
        out[crc_end - 4..crc_end].copy_from_slice(&crc.to_le_bytes());
        self.records = out.into();
        Ok(())
    }

    fn place(&self) -> Place {
        let partition = self.partition.clone();
        Place { bucket: self.bucket, bucket_count: self.bucket_count, partition }
    }

    /// Asks the batch's leader for a writer id that has never been used.
    pub(super) async fn new_writer_id(&self, client: &Client, table: &TableInfo) -> Result<i64> {
        let request = &InitWriter { tables: vec![(&table.name).into()] };
        let attempt = |leader: Arc<Pool>| async move { leader.call(request).await };
        let mut place = self.place();
        loop {
            match client.on_leader(table, place.bucket, attempt).await {
                Ok(answer) => return Ok(answer.writer_id),
                Err(error) => {
                    let error = self.explained(table, error);
                    place.bucket = place.successor(client, table, error).await?;
                }
            }
        }
    }

    /// After `error`, makes this its writer's first batch in the partition that takes over from a
    /// dropped one. Any other error is given back.
    pub(super) async fn redirect(
        &mut self,
        client: &Client,
        table: &TableInfo,
        error: Error,
    ) -> Result<()> {
        let place = self.place();
        self.bucket = place.successor(client, table, error).await?;
        self.number(table, None, 0)
    }

    /// Returns once all in-sync replicas have the batch, whichever attempt delivered it.
    pub(super) async fn send(&self, client: &Client, table: &TableInfo) -> Result<()> {
        // The server gives up on its replicas before this client gives up on the server.
        let timeout_ms =
            i32::try_from(client.options().request_timeout.as_millis() / 2).unwrap_or(i32::MAX);
        let attempt = |leader: Arc<Pool>| async move {
            let Bucket { table: table_id, partition: partition_id, index: bucket } = self.bucket;
            let buckets = vec![WriteBucket {
                partition_id,
                bucket,
                records: self.records.clone(),
                bucket_count: Some(self.bucket_count),
            }];
            let mut answer = match table.has_primary_key() {
                true => {
                    let columns = self.columns.clone();
                    leader.call(&PutKv { acks: -1, table_id, timeout_ms, columns, buckets }).await?
                }
                false => {
                    leader.call(&ProduceLog { acks: -1, table_id, timeout_ms, buckets }).await?
                }
            };
            let written = answer
                .buckets
                .pop()
                .ok_or_else(|| Error::corrupt("the server did not acknowledge the batch"))?;
            wire::check(
                written.error_code.filter(|code| *code != code::DUPLICATE_SEQUENCE),
                written.error_message.as_deref(),
            )
        };
        client.on_leader(table, self.bucket, attempt).await.map_err(|e| self.explained(table, e))
    }

    fn explained(&self, table: &TableInfo, error: Error) -> Error {
        match table.definition.auto_increment.first() {
            // With target columns the server would take the delete, but only empty those columns.
            Some(column)
                if error.code() == Some(INVALID_TARGET_COLUMN) && self.columns.is_empty() =>
            {
                let message = format!(
                    "Fluss cannot delete rows of {}, because its column '{column}' is \
                     auto-increment. Mark the rows with UPDATE, or copy the others to a new table",
                    table.name
                );
                Error::new(ErrorKind::Unsupported, message)
            }
            _ if error.code() == Some(code::SCHEMA_NOT_EXIST) => {
                let message = format!(
                    "{} bucket {}: its leader has not heard of an added column ({error}). The \
                     coordinator stops passing them on if the table was created while an earlier one \
                     of its name was being deleted. Restart the coordinator",
                    table.name, self.bucket.index
                );
                Error::new(error.kind(), message).with_code(code::SCHEMA_NOT_EXIST)
            }
            _ => error.context(format_args!("{} bucket {}", table.name, self.bucket.index)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_batch_is_read_with_or_without_its_partition() {
        let place = r#""bucket":{"table":1,"partition":2,"index":3},"bucket_count":4"#;
        for (field, values) in [("", &[][..]), (r#""partition":["a"],"#, &["a"][..])] {
            let json = format!(r#"{{{place},{field}"columns":[],"rows":5}}"#);
            let batch: Sealed = serde_json::from_str(&json).unwrap();
            assert_eq!(batch.partition, values);
            assert_eq!(serde_json::to_string(&batch).unwrap(), json);
        }
    }
}
