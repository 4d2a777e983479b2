//! Table providers, what they push down, and their streams of changes.

mod changes;
mod checkpoint;
mod fluss;
mod origin;
mod point;
#[cfg(feature = "pulsar")]
mod pulsar;
mod pushdown;
mod source;
pub(crate) mod write;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use fluss_core::source::Source;

pub use self::changes::{ChangeStream, Demand};
pub use self::checkpoint::Checkpoint;
pub use self::fluss::{FlussTable, FlussTableBuilder};
pub use self::origin::as_fluss;
pub(crate) use self::origin::source_of;
pub use self::point::PointPlan;
#[cfg(feature = "pulsar")]
pub use self::pulsar::{PulsarTable, PulsarTableBuilder};
pub use self::pushdown::narrowing;
use self::source::SourceTable;

/// The table over a connector's `source`, as its public type where it has one.
pub fn over(source: Arc<dyn Source>) -> Arc<dyn TableProvider> {
    #[cfg(feature = "pulsar")]
    if (&*source as &dyn std::any::Any).is::<fluss_pulsar::PulsarSource>() {
        return Arc::new(PulsarTable(SourceTable(source)));
    }
    Arc::new(SourceTable(source))
}
