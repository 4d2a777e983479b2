//! What a pipeline asks of every sink, and what a sink puts in a checkpoint.

use std::path::Path;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_client::meta::TableInfo;
use fluss_client::write::Sealed;
use fluss_core::error::{Error, Result};
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::delta::Changes;

#[async_trait]
pub trait Sink: Send {
    /// The columns by which rows replace each other; none if they are appended.
    fn key(&self) -> &[String] {
        &[]
    }

    /// The target, if that is a Fluss table.
    fn table(&self) -> Option<&TableInfo> {
        None
    }

    /// Readies the target, and clears away what an earlier run staged and no checkpoint holds.
    async fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Takes in rows. [`InvalidInput`](fluss_core::error::ErrorKind::InvalidInput) means that one of
    /// them is bad: then none was taken in, and the sink can be used further.
    async fn write(&mut self, changes: Changes) -> Result<()>;

    /// Whether what has been written should not wait for the checkpoint interval.
    fn is_due(&self) -> bool {
        false
    }

    /// Is told that the sources have ended, before the last checkpoint.
    fn finish(&self) -> Result<()> {
        Ok(())
    }

    /// Makes what has been written since the last call ready to publish.
    async fn stage(&mut self) -> Result<Staged>;

    /// Makes staged rows visible. It may be called again with the same rows after a restart.
    fn publish(&self, staged: Staged) -> BoxFuture<'static, Result<()>>;
}

/// A sink's part of a checkpoint. Its serialised form must stay readable.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staged {
    Nothing,
    /// `sealed_at` is in milliseconds since 1970.
    Fluss {
        table_id: i64,
        created: i64,
        sealed_at: i64,
        batches: Vec<Sealed>,
    },
    /// The files numbered `from..to` wait to be published.
    Files {
        series: String,
        from: u64,
        to: u64,
    },
    /// How many rows a sink that keeps none has been given.
    Count(u64),
}

/// The name of a file that waits to be published, or of a folder that holds it.
pub fn draft_name(series: &str, number: u64) -> String {
    format!(".{series}-{number}.draft")
}

impl Staged {
    /// Whether there is nothing to publish.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Nothing | Self::Count(_) => true,
            Self::Fluss { batches, .. } => batches.is_empty(),
            Self::Files { from, to, .. } => from >= to,
        }
    }

    /// Forgets what there was to publish.
    pub fn clear(&mut self) {
        match self {
            Self::Nothing | Self::Count(_) => {}
            Self::Fluss { batches, .. } => batches.clear(),
            Self::Files { from, to, .. } => *from = *to,
        }
    }

    pub(crate) fn drafts(&self) -> Vec<String> {
        let Self::Files { series, from, to } = self else { return Vec::new() };
        (*from..*to).map(|number| draft_name(series, number)).collect()
    }

    pub fn batches_mut(&mut self) -> &mut [Sealed] {
        match self {
            Self::Fluss { batches, .. } => batches.as_mut_slice(),
            _ => &mut [],
        }
    }
}

/// What a sink is opened with.
pub struct SinkContext<'a> {
    /// The columns that it will be given.
    pub schema: SchemaRef,
    /// Its part of the checkpoint, unless this is the first run.
    pub stored: Option<&'a Staged>,
    pub checkpoint_dir: &'a Path,
    pub parallelism: usize,
}

/// The error for a [`Staged`] that another kind of sink wrote.
pub fn foreign_state() -> Error {
    Error::corrupt("the checkpoint is damaged: it is not of this kind of sink")
}
