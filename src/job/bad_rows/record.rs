//! A bad row as an error sink receives it.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use chrono::Utc;
use fluss_core::error::Result;
use fluss_core::source::RowKind;

use super::handler::Stage;
use crate::place::Place;
use fluss_live::Changes;

/// The columns of [`changes`], as `CREATE TABLE` takes them.
pub(super) const COLUMNS: &str = "error_stage STRING, source_table_path STRING, \
    source_partition STRING, source_bucket INT, source_offset BIGINT, source_message_id STRING, \
    sink_name STRING, row_kind STRING, error_message STRING, original_data STRING, \
    occur_time TIMESTAMP_LTZ(3)";

pub(super) struct Record {
    pub(super) stage: Stage,
    pub(super) place: Place,
    pub(super) kind: RowKind,
    pub(super) error: String,
    pub(super) row: Option<String>,
}

/// The `records` of rows that were on their way to `sink`, as inserts.
pub(super) fn changes(records: &[Record], sink: &str) -> Result<Changes> {
    let count = records.len();
    let text = |value: fn(&Record) -> Option<&str>| -> ArrayRef {
        Arc::new(records.iter().map(value).collect::<StringArray>())
    };
    let buckets: Int32Array = records.iter().map(|record| record.place.bucket).collect();
    let offsets: Int64Array = records.iter().map(|record| record.place.offset).collect();
    let now = TimestampMillisecondArray::from_value(Utc::now().timestamp_millis(), count);
    let columns: [(&str, ArrayRef); 11] = [
        ("error_stage", text(|r| Some(if r.stage == Stage::Sink { "SINK" } else { "TRANSFORM" }))),
        ("source_table_path", text(|r| Some(r.place.table.as_str()))),
        ("source_partition", text(|r| r.place.partition.as_deref())),
        ("source_bucket", Arc::new(buckets)),
        ("source_offset", Arc::new(offsets)),
        ("source_message_id", text(|r| r.place.message.as_deref())),
        ("sink_name", Arc::new(StringArray::from(vec![sink; count]))),
        ("row_kind", text(|r| Some(r.kind.as_str()))),
        ("error_message", text(|r| Some(r.error.as_str()))),
        ("original_data", text(|r| r.row.as_deref())),
        ("occur_time", Arc::new(now.with_timezone("UTC"))),
    ];
    let nullable = columns.into_iter().map(|(name, values)| (name, values, true));
    Ok(Changes {
        rows: RecordBatch::try_from_iter_with_nullable(nullable)?,
        kinds: RowKind::inserts(count),
    })
}
