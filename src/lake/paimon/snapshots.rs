//! The rows of `$lake$snapshots`, in the columns of Paimon's `snapshots` table.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use fluss_core::error::Result;
use futures::{StreamExt, TryStreamExt, stream};
use paimon::SnapshotManager;
use paimon::spec::Snapshot;

use super::io::failed;

pub(super) fn schema() -> SchemaRef {
    let fields =
        columns(&[]).map(|(name, values)| Field::new(name, values.data_type().clone(), true));
    Arc::new(Schema::new(fields.to_vec()))
}

pub(super) async fn read(manager: &SnapshotManager) -> Result<RecordBatch> {
    let ids = manager.list_all_ids().await.map_err(failed)?;
    let snapshot = |id| async move {
        match manager.get_snapshot(id).await {
            // It has expired since it was listed.
            Err(paimon::Error::SnapshotNotExist { .. }) => Ok(None),
            snapshot => snapshot.map(Some).map_err(failed),
        }
    };
    let found: Vec<_> = stream::iter(ids).map(snapshot).buffered(16).try_collect().await?;
    let snapshots: Vec<_> = found.into_iter().flatten().collect();
    Ok(RecordBatch::try_new(schema(), columns(&snapshots).map(|(_, values)| values).into())?)
}

fn columns(snapshots: &[Snapshot]) -> [(&'static str, ArrayRef); 14] {
    let number = |of: fn(&Snapshot) -> Option<i64>| -> ArrayRef {
        Arc::new(snapshots.iter().map(of).collect::<Int64Array>())
    };
    let text = |of: fn(&Snapshot) -> Option<&str>| -> ArrayRef {
        Arc::new(snapshots.iter().map(of).collect::<StringArray>())
    };
    let kinds = snapshots.iter().map(|s| format!("{:?}", s.commit_kind()).to_uppercase());
    let times = snapshots.iter().map(|s| s.time_millis() as i64);
    [
        ("snapshot_id", number(|s| Some(s.id()))),
        ("schema_id", number(|s| Some(s.schema_id()))),
        ("commit_user", text(|s| Some(s.commit_user()))),
        ("commit_identifier", number(|s| Some(s.commit_identifier()))),
        ("commit_kind", Arc::new(StringArray::from_iter_values(kinds))),
        (
            "commit_time",
            Arc::new(TimestampMillisecondArray::from_iter_values(times).with_timezone("UTC")),
        ),
        ("base_manifest_list", text(|s| Some(s.base_manifest_list()))),
        ("delta_manifest_list", text(|s| Some(s.delta_manifest_list()))),
        ("changelog_manifest_list", text(Snapshot::changelog_manifest_list)),
        ("total_record_count", number(Snapshot::total_record_count)),
        ("delta_record_count", number(Snapshot::delta_record_count)),
        ("changelog_record_count", number(Snapshot::changelog_record_count)),
        ("watermark", number(Snapshot::watermark)),
        ("next_row_id", number(Snapshot::next_row_id)),
    ]
}
