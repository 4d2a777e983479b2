//! Checking that a pipeline's sources, transforms and sink fit together, before anything is written.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::execution::memory_pool::MemoryPool;
use fluss_client::meta::TableInfo;
use fluss_core::error::{Error, Result};
use fluss_core::source::Source;
use fluss_live::Dataflow;
use fluss_live::run::{Bookkeeping, Pace, Pipeline, Saved};
use fluss_live::sink::{Sink, SinkContext};

use crate::bad_rows::{Handler, Ledger, Sieve};
use crate::merging;
use crate::place::Locator;
use crate::routes::PipelineSpec;
use crate::transforms::Transform;

/// A pipeline whose tables and queries have been checked, and that has changed nothing yet.
pub(crate) struct Planned {
    sources: Vec<Arc<dyn Source>>,
    transforms: Vec<Transform>,
    schema: SchemaRef,
    locators: Vec<Locator>,
    sink: Box<dyn Sink>,
    ledger: Ledger,
    parallelism: usize,
    pace: Pace,
    stored: Option<Saved>,
}

impl Planned {
    pub(crate) async fn new(
        spec: &PipelineSpec,
        mut stored: Option<Saved>,
        checkpoint_dir: &Path,
    ) -> Result<Self> {
        if stored.as_ref().is_some_and(|state| state.positions.len() != spec.feeds.len()) {
            return Err(Error::corrupt(
                "the checkpoint is damaged: it has another number of inputs than the job",
            ));
        }
        let (mut sources, mut transforms, mut wal_keys) = (Vec::new(), Vec::new(), Vec::new());
        let (mut followed, mut locators, mut changing) = (Vec::new(), Vec::new(), Vec::new());
        for feed in &spec.feeds {
            let opened = feed.source.open().await?;
            let has_changes = opened.changing.is_some() || opened.source.has_changes();
            let mut transform =
                Transform::new(Arc::clone(&opened.locator.visible), has_changes, &spec.meaning)?;
            for edit in &feed.edits {
                edit.apply(&mut transform).await?;
            }
            transforms.push(transform);
            if opened.source.is_unbounded() {
                followed.extend(opened.tables);
            }
            sources.push(opened.source);
            wal_keys.push(opened.wal_key);
            locators.push(opened.locator);
            changing.push(opened.changing);
        }
        let of_sink = |error: Error| error.context(format_args!("sink {}", spec.sink.name));
        spec.sink.adapt(&mut transforms, &spec.meaning).await.map_err(of_sink)?;
        let schema = unite(&mut transforms, stored.is_some())?;
        let parallelism = spec.parallelism;
        let context = SinkContext {
            schema: Arc::clone(&schema),
            stored: stored.as_ref().map(|state| &state.staged),
            checkpoint_dir,
            parallelism,
        };
        let sink = spec.sink.open(context).await.map_err(of_sink)?;
        transforms
            .iter()
            .try_for_each(|transform| transform.check_key(sink.key()))
            .map_err(of_sink)?;
        let is_followed = |table: &TableInfo| followed.contains(&(table.id, table.created));
        if sink.table().is_some_and(is_followed) {
            return Err(Error::invalid(format!(
                "the job reads its own target {}, and would copy its rows for ever. Leave it out of the source.",
                spec.sink.name
            )));
        }
        let bad_rows = stored.as_mut().and_then(|state| state.bad_rows.take());
        let ledger = Ledger::open(
            &spec.sink.name,
            &spec.handlers,
            &spec.error_sinks,
            bad_rows,
            checkpoint_dir,
        )
        .await?;
        if ledger.tables().any(is_followed) {
            return Err(Error::invalid(
                "the job reads the table of its own error sink. Leave it out of the source.",
            ));
        }
        for ((source, transform), key) in sources.iter().zip(&transforms).zip(&wal_keys) {
            if key.as_ref().is_some_and(|key| {
                !sink.key().is_empty() && !transform.keeps_rows_in_place(key, sink.key())
            }) {
                return Err(Error::unsupported(format!(
                    "{} has 'table.changelog.image' = 'WAL', so its updates lack the old row, and a filter or a change \
                     of key would leave stale rows in {}. Keep the key and drop the filter, or use the 'FULL' image.",
                    source.name(),
                    spec.sink.name
                )));
            }
            if key.is_some() && !sink.key().is_empty() && spec.handlers.iter().any(Handler::skips) {
                log::warn!(
                    "{} has 'table.changelog.image' = 'WAL', so an update to a bad row leaves the old row in {}, \
                     even after the bad row is deleted",
                    source.name(),
                    spec.sink.name
                );
            }
        }
        if let Some(target) = sink.table().filter(|table| table.has_primary_key()) {
            for (source, transform) in changing.iter().zip(&transforms) {
                let Some(source) = source else { continue };
                for warning in merging::warnings(source, transform, target) {
                    log::warn!("{warning}");
                }
            }
        }
        Ok(Self {
            sources,
            transforms,
            schema,
            locators,
            sink,
            ledger,
            parallelism,
            pace: spec.pace,
            stored,
        })
    }

    /// Resolves the cursors, or checks the stored positions. It writes nothing.
    pub(crate) async fn open(
        self,
        bookkeeping: Bookkeeping,
        pool: Option<&Arc<dyn MemoryPool>>,
    ) -> Result<Pipeline> {
        let Self { sources, transforms, schema, locators, sink, ledger, parallelism, pace, stored } =
            self;
        let branches =
            transforms.into_iter().enumerate().map(|(input, it)| Arc::new(it.into_branch(input)));
        let dataflow = Dataflow::of_branches(sources, branches.collect(), schema, pool)
            .in_batches_of(pace.batch_rows());
        let pipeline = Pipeline::open(dataflow, sink, stored, bookkeeping, parallelism).await?;
        Ok(pipeline.with_pace(pace).with_handling(Box::new(Sieve { ledger, locators })))
    }

    /// Whether an earlier run has done all that there is to do.
    pub(crate) fn is_finished(&self) -> bool {
        self.stored.as_ref().is_some_and(|state| state.finished)
            && !self.sources.iter().any(|source| source.is_unbounded())
    }
}

/// Gives all inputs the same columns. A column that only some inputs have is an error on the first
/// run. A resumed job leaves it out, because it must have been added since.
fn unite(transforms: &mut [Transform], resumed: bool) -> Result<SchemaRef> {
    let schemas: Vec<_> =
        transforms.iter().map(|transform| Arc::clone(transform.schema())).collect();
    let first = schemas.first().ok_or_else(|| Error::invalid("a sink has no input"))?;
    let is_shared = |field: &FieldRef| {
        schemas.iter().all(|schema| schema.fields().iter().any(|other| other == field))
    };
    for field in
        schemas.iter().flat_map(|schema| schema.fields().iter()).filter(|field| !is_shared(field))
    {
        let problem = format!(
            "the inputs that 'plugin_input' unites differ in the column '{}'",
            field.name()
        );
        if !resumed || schemas.iter().all(|schema| schema.index_of(field.name()).is_ok()) {
            return Err(Error::invalid(format!(
                "{problem}. Make them alike with a Sql transform."
            )));
        }
        log::warn!("{problem}, so the job leaves it out");
    }
    let names: Vec<_> = first
        .fields()
        .iter()
        .filter(|field| is_shared(field))
        .map(|field| field.name().clone())
        .collect();
    let mut schema = Arc::clone(first);
    if transforms.len() > 1 {
        for transform in transforms {
            transform.select(&names)?;
            schema = Arc::clone(transform.schema());
        }
    }
    Ok(schema)
}
