//! Running a job's pipelines side by side, and telling how far they have got.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::MemoryPool;
use fluss_core::error::{Error, Result};
use fluss_live::run::{Meter, Outcome, Pipeline, Progress};
use tokio::task::JoinSet;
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

pub(crate) struct Supervisor<'a> {
    options: &'a Options,
    stop: CancellationToken,
    meters: Meters,
    /// How many of the meters are of pipelines that have ended.
    ended: std::sync::atomic::AtomicUsize,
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
    pub(crate) async fn run(
        &self,
        open: impl Future<Output = Result<Vec<Pipeline>>>,
    ) -> Result<Outcome> {
        let start = async {
            let mut pipelines = open.await?;
            for pipeline in &mut pipelines {
                pipeline.start().await?;
            }
            Ok::<_, Error>(pipelines)
        };
        let pipelines = tokio::select! {
            started = start => started?,
            () = self.stop.cancelled() => return Ok(Outcome::Stopped),
        };
        if pipelines.is_empty() {
            return Ok(Outcome::AlreadyFinished);
        }
        let mut meters = self.meters();
        meters.drain(..self.ended.swap(meters.len(), std::sync::atomic::Ordering::Relaxed));
        let mut reported = Instant::now();
        let mut report = || {
            let since = std::mem::replace(&mut reported, Instant::now()).elapsed();
            meters.iter().for_each(|meter| (self.options.observer)(&meter.report(since)));
        };
        report();
        let mut running = JoinSet::new();
        for pipeline in pipelines {
            running.spawn(pipeline.run(self.stop.clone()));
        }
        let mut outcome = Ok(Outcome::Finished);
        loop {
            tokio::select! {
                () = tokio::time::sleep(REPORT_INTERVAL) => report(),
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
        outcome
    }
}
