//! How SQL and job files make a source, knowing only its name and its options as text.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::Fields;
use futures::future::BoxFuture;

use super::contract::Source;
use crate::error::Result;

/// Connects, looks up what is to be read, and fixes the columns.
pub type Opener = Arc<dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Source>>> + Send + Sync>;

/// A kind of source. A connector named `Acme` gets `acme_scan(…)`, `STORED AS ACME` and the job
/// plugin `Acme`.
///
/// Its methods check what they can without a server, and leave the rest to the [`Opener`].
pub trait Connector: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    /// The options that SQL can give by name.
    fn options(&self) -> &'static [&'static str];

    fn declare(&self, declaration: Declaration) -> Result<Opener>;

    /// `options` come from the source's block in the job file, in their order. If they give no
    /// stop, a `streaming` job never ends.
    fn declare_in_job(&self, options: &[(String, String)], streaming: bool) -> Result<JobInput>;

    /// Where SeaTunnel reads the same block in another way.
    fn departures(&self, _options: &[(String, String)]) -> Vec<Departure> {
        Vec::new()
    }
}

/// An option that has to be set, or with no `value` left out, to get SeaTunnel's meaning.
pub struct Departure {
    pub key: &'static str,
    pub value: Option<String>,
    /// How the rows could differ otherwise, in a sentence. Without one they are the same, or refused.
    pub difference: Option<&'static str>,
}

/// A read as a scan function or `CREATE EXTERNAL TABLE` describes it.
#[derive(Debug, Default)]
pub struct Declaration {
    /// The function's unnamed arguments, or the table's locations.
    pub locations: Vec<String>,
    pub options: Vec<(String, String)>,
    pub columns: Option<Fields>,
    pub unbounded: bool,
}

/// A source of a job.
pub struct JobInput {
    pub open: Opener,
    /// The options that decide which rows are read. Checkpoints store their values in this order,
    /// and a job refuses a checkpoint with other values.
    pub identifying: &'static [&'static str],
}
