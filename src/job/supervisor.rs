//! Running a job's pipelines side by side, and telling how far they have got.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::MemoryPool;
use fluss_client::ClientOptions;
use fluss_core::error::{Error, Result};
use fluss_live::run::{Meter, Outcome, Pipeline, Progress};
use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval_at};
use tokio_util::sync::CancellationToken;

use crate::metrics::{self, Meters};

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// How a job of any kind is run.
pub(crate) struct Options {
    /// Client options that win over the file's.
    pub(crate) client: Vec<(String, String)>,
    pub(crate) dialect: Option<fluss_sql::Dialect>,
    pub(crate) pool: Option<Arc<dyn MemoryPool>>,
    pub(crate) metrics: Option<std::net::TcpListener>,
    pub(crate) observer: Box<dyn Fn(&Progress) + Send + Sync>,
}

impl Options {
    pub(crate) fn client_options(&self) -> Result<ClientOptions> {
        self.client
            .iter()
            .try_fold(ClientOptions::default(), |all, (key, value)| all.with(key, value))
    }

    /// Those for an object store that keeps checkpoints.
    pub(crate) fn storage(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.client_options()?.file_system())
    }
}

pub(crate) struct Supervisor<'a> {
    options: &'a Options,
    stop: CancellationToken,
    meters: Meters,
    /// How many of the meters are of pipelines that have ended.
    ended: AtomicUsize,
    _server: JoinSet<std::io::Result<()>>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(options: &'a Options, stop: CancellationToken) -> Result<Self> {
        let (meters, mut server) = (Meters::default(), JoinSet::new());
        if let Some(listener) = &options.metrics {
            let listener = listener
                .set_nonblocking(true)
                .and_then(|()| tokio::net::TcpListener::from_std(listener.try_clone()?));
            let listener =
                listener.map_err(|e| Error::other(format!("cannot serve metrics: {e}")))?;
            server.spawn(metrics::serve(listener, Arc::clone(&meters)));
        }
        Ok(Self { options, stop, meters, ended: 0.into(), _server: server })
    }

    /// The meter of one more pipeline.
    pub(crate) fn meter(&self, sink: &str) -> Arc<Meter> {
        let meter = Arc::new(Meter::new(sink));
        self.meters.lock().push(Arc::clone(&meter));
        meter
    }

    pub(crate) fn meters(&self) -> Vec<Arc<Meter>> {
        self.meters.lock().clone()
    }

    /// Runs the pipelines that `open` gives. None writes before all have been opened.
    pub(crate) fn run(
        &self,
        open: impl Future<Output = Result<Vec<Pipeline>>>,
    ) -> impl Future<Output = Result<Outcome>> {
        self.run_growing(stream::once(Box::pin(open)))
    }

    /// The same for the first group of `groups`. Later ones join it, for as long as any pipeline runs.
    pub(crate) async fn run_growing(
        &self,
        groups: impl Stream<Item = Result<Vec<Pipeline>>>,
    ) -> Result<Outcome> {
        let mut groups = pin!(groups.and_then(start).fuse());
        let pipelines = tokio::select! {
            started = groups.try_next() => started?.unwrap_or_default(),
            () = self.stop.cancelled() => return Ok(Outcome::Stopped),
        };
        if pipelines.is_empty() {
            return Ok(Outcome::AlreadyFinished);
        }
        let ended = self.ended.load(Ordering::Relaxed);
        let mut reported = Instant::now();
        let mut report = || {
            let since = std::mem::replace(&mut reported, Instant::now()).elapsed();
            self.meters()
                .iter()
                .skip(ended)
                .for_each(|meter| (self.options.observer)(&meter.report(since)));
        };
        report();
        let mut running = JoinSet::new();
        for pipeline in pipelines {
            running.spawn(pipeline.run(self.stop.clone()));
        }
        let mut outcome = Ok(Outcome::Finished);
        let mut reports =
            interval_at(tokio::time::Instant::now() + REPORT_INTERVAL, REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = reports.tick() => report(),
                Some(group) = groups.next(), if !self.stop.is_cancelled() => match group {
                    Ok(pipelines) => pipelines.into_iter().for_each(|it| drop(running.spawn(it.run(self.stop.clone())))),
                    Err(error) => {
                        self.stop.cancel();
                        outcome = Err(error);
                    }
                },
                ended = running.join_next() => {
                    let Some(ended) = ended else { break };
                    let ended = ended.unwrap_or_else(|e| Err(Error::other(format!("a pipeline failed: {e}"))));
                    if ended.is_err() {
                        self.stop.cancel();
                    }
                    if outcome.is_ok() && !matches!(ended, Ok(Outcome::Finished)) {
                        outcome = ended;
                    }
                }
            }
        }
        report();
        self.ended.store(self.meters.lock().len(), Ordering::Relaxed);
        outcome
    }
}

async fn start(mut pipelines: Vec<Pipeline>) -> Result<Vec<Pipeline>> {
    for pipeline in &mut pipelines {
        pipeline.start().await?;
    }
    Ok(pipelines)
}
