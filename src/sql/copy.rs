//! Keeping `COPY TO` from losing a column's type, and from doubling rows in silence.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::Column;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use fluss_core::error::Result;
use futures::StreamExt;

/// Parquet has no unit of seconds, so `TIME(0)` and `TIMESTAMP(0)` would be stored as bare
/// integers. Milliseconds hold the same values, and every reader knows them.
pub(crate) fn keep_types(mut copy: CopyTo) -> Result<CopyTo> {
    let schema = Arc::clone(copy.input.schema());
    let changes = |field: &FieldRef| in_milliseconds(field.data_type()) != *field.data_type();
    if copy.file_type.get_ext() != "parquet" || !schema.fields().iter().any(changes) {
        return Ok(copy);
    }
    let columns = schema.iter().map(|(table, field)| {
        let column = Expr::Column(Column::new(table.cloned(), field.name()));
        if changes(field) {
            cast(column, in_milliseconds(field.data_type()))
                .alias_qualified(table.cloned(), field.name())
        } else {
            column
        }
    });
    copy.input =
        Arc::new(LogicalPlanBuilder::from(Arc::clone(&copy.input)).project(columns)?.build()?);
    Ok(copy)
}

/// A copy into a folder gives its files new names, so those of an earlier run stay beside them.
pub(crate) async fn warn_of_earlier_files(state: &SessionState, copy: &CopyTo) {
    let Ok(url) = ListingTableUrl::parse(&copy.output_url) else { return };
    let Ok(store) = state.runtime_env().object_store(&url) else { return };
    if let Some(Ok(file)) = store.list(Some(url.prefix())).next().await
        && file.location != *url.prefix()
    {
        log::warn!(
            "'{}' already holds files, and COPY adds to them: a reader of the folder gets the rows of \
             both. To replace them, delete the folder first.",
            copy.output_url
        );
    }
}

fn in_milliseconds(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(in_milliseconds(field.data_type())))
    };
    match data_type {
        DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
        DataType::Timestamp(TimeUnit::Second, zone) => {
            DataType::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        DataType::List(item) => DataType::List(child(item)),
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    }
}
