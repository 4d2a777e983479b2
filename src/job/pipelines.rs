//! Checking and running the pipelines of a file in SeaTunnel's format.

use std::path::Path;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_live::run::{Bookkeeping, Outcome, Pipeline, Saved, Store};
use futures::stream::{self, StreamExt};

use crate::planned::Planned;
use crate::routes::PipelineSpec;
use crate::spec::{JobSpec, Pattern};
use crate::supervisor::{Options, Supervisor};

/// Without a `supervisor` the job is only checked.
pub(crate) async fn perform(
    mut spec: JobSpec,
    dir: &Path,
    options: &Options,
    supervisor: Option<&Supervisor<'_>>,
) -> Result<Outcome> {
    let patterns = std::mem::take(&mut spec.patterns);
    let outcome = async {
        let store = match spec.keeps_checkpoints {
            true => Some(
                Store::open(dir, &spec.identity(), supervisor.is_some(), options.storage()?)
                    .await?,
            ),
            false => None,
        };
        Run { spec: &spec, store, options }.perform(patterns, supervisor).await
    };
    let outcome = outcome.await;
    spec.clients.close().await;
    outcome
}

struct Run<'a> {
    spec: &'a JobSpec,
    store: Option<Store>,
    options: &'a Options,
}

impl Run<'_> {
    async fn perform(
        &self,
        mut patterns: Vec<Pattern>,
        supervisor: Option<&Supervisor<'_>>,
    ) -> Result<Outcome> {
        let mut found = Vec::new();
        for pattern in &mut patterns {
            found.extend(pattern.discover(&self.spec.clients).await?);
        }
        let first: Vec<_> = self.spec.pipelines.iter().chain(&found).collect();
        let Some(supervisor) = supervisor else {
            return self.plan(&first).await.map(|_| Outcome::Stopped);
        };
        let later = stream::try_unfold(patterns, |mut patterns| async move {
            let Some(interval) = patterns.iter().filter_map(Pattern::interval).min() else {
                return Ok(None);
            };
            runtime::sleep(interval).await;
            let mut found = Vec::new();
            for pattern in patterns.iter_mut().filter(|pattern| pattern.interval().is_some()) {
                match pattern.discover(&self.spec.clients).await {
                    // The readers report an outage that lasts.
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        log::warn!("looking for new tables: {error}")
                    }
                    outcome => found.extend(outcome?),
                }
            }
            Ok(Some((self.open(&found.iter().collect::<Vec<_>>(), supervisor).await?, patterns)))
        });
        let groups = stream::once(self.open(&first, supervisor)).chain(later);
        supervisor.run_growing(Box::pin(groups)).await
    }

    fn store(&self, pipeline: &PipelineSpec) -> Option<Store> {
        let store = self.store.as_ref()?;
        Some(
            pipeline.route.as_ref().map_or_else(
                || store.clone(),
                |route| store.for_route(route, &pipeline.identity()),
            ),
        )
    }

    async fn plan(&self, pipelines: &[&PipelineSpec]) -> Result<Vec<Planned>> {
        let mut states = Vec::new();
        for pipeline in pipelines {
            states.push(
                self.store(pipeline)
                    .map_or(Ok(None), |store| Saved::load(&store, pipeline.slot))?,
            );
            // A sink that has run the other way would be given its rows again.
            let has_changed = |store: &Store| match pipeline.route {
                Some(_) => !matches!(Saved::load(store, pipeline.slot), Ok(None)),
                None => store.has_routes(pipeline.slot),
            };
            if self.store.as_ref().is_some_and(has_changed) {
                return Err(Error::invalid(format!(
                    "the checkpoint belongs to another job: one of the two has a pipeline for each table that feeds sink {}. \
                     Give this job a checkpoint directory of its own.",
                    pipeline.slot + 1
                )));
            }
        }
        let (dir, mut planned) =
            (self.store.as_ref().map_or(Path::new(""), Store::dir), Vec::new());
        for (pipeline, stored) in pipelines.iter().zip(states) {
            planned.push(Planned::new(pipeline, stored, dir).await?);
        }
        Ok(planned)
    }

    async fn open(
        &self,
        specs: &[&PipelineSpec],
        supervisor: &Supervisor<'_>,
    ) -> Result<Vec<Pipeline>> {
        let meters: Vec<_> = specs.iter().map(|spec| supervisor.meter(&spec.sink.name)).collect();
        let mut pipelines = Vec::new();
        for ((spec, planned), meter) in specs.iter().zip(self.plan(specs).await?).zip(meters) {
            if !planned.is_finished() {
                let (store, interval) = (self.store(spec), self.spec.interval);
                let bookkeeping =
                    Bookkeeping { store, slot: spec.slot, interval, meter, tracks_currency: false };
                pipelines.push(planned.open(bookkeeping, self.options.pool.as_ref()).await?);
            }
        }
        Ok(pipelines)
    }
}
