//! Finding the source behind a table, for an engine that reads it without a plan node.

use std::any::Any;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use fluss_client::read::FlussSource;
use fluss_core::source::Source;

use super::fluss::FlussTable;
use super::source::SourceTable;

/// The source that `table` scans, if it is one of ours. Both have the same columns.
pub(crate) fn source_of(table: &dyn TableProvider) -> Option<Arc<dyn Source>> {
    #[cfg(feature = "pulsar")]
    if let Some(topics) = table.downcast_ref::<super::PulsarTable>() {
        return Some(Arc::clone(&topics.0.0));
    }
    match table.downcast_ref::<FlussTable>() {
        Some(table) => Some(Arc::new(table.source().clone())),
        None => table.downcast_ref::<SourceTable>().map(|table| Arc::clone(&table.0)),
    }
}

/// `source` as a read of Fluss, if it is one.
pub fn as_fluss(source: &dyn Source) -> Option<&FlussSource> {
    (source as &dyn Any).downcast_ref()
}
