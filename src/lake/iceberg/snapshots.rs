//! The rows of `$lake$snapshots`, in the columns of Iceberg's `snapshots` table.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
    TimestampMillisecondArray,
};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use fluss_core::error::Result;
use iceberg::spec::TableMetadata;

fn summaries() -> MapBuilder<StringBuilder, StringBuilder> {
    MapBuilder::new(None, StringBuilder::new(), StringBuilder::new())
}

pub(super) fn schema() -> SchemaRef {
    let summary = arrow::array::Array::data_type(&summaries().finish()).clone();
    Arc::new(Schema::new(vec![
        Field::new(
            "committed_at",
            DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())),
            false,
        ),
        Field::new("snapshot_id", DataType::Int64, false),
        Field::new("parent_id", DataType::Int64, true),
        Field::new("operation", DataType::Utf8, false),
        Field::new("manifest_list", DataType::Utf8, false),
        Field::new("summary", summary, false),
    ]))
}

pub(super) fn rows(table: &TableMetadata) -> Result<RecordBatch> {
    let mut snapshots: Vec<_> = table.snapshots().collect();
    snapshots.sort_by_key(|snapshot| (snapshot.sequence_number(), snapshot.timestamp_ms()));
    let mut summaries = summaries();
    for snapshot in &snapshots {
        for (key, value) in BTreeMap::from_iter(&snapshot.summary().additional_properties) {
            summaries.keys().append_value(key);
            summaries.values().append_value(value);
        }
        summaries.append(true)?;
    }
    let all = || snapshots.iter();
    let times = TimestampMillisecondArray::from_iter_values(all().map(|s| s.timestamp_ms()));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(times.with_timezone("UTC")),
        Arc::new(Int64Array::from_iter_values(all().map(|s| s.snapshot_id()))),
        Arc::new(all().map(|s| s.parent_snapshot_id()).collect::<Int64Array>()),
        Arc::new(StringArray::from_iter_values(all().map(|s| s.summary().operation.as_str()))),
        Arc::new(StringArray::from_iter_values(all().map(|s| s.manifest_list()))),
        Arc::new(summaries.finish()),
    ];
    Ok(RecordBatch::try_new(schema(), columns)?)
}
