//! Exactly-once jobs, described by SeaTunnel's job files.
//!
//! ```no_run
//! # mod datafusion_fluss { pub use datafusion_fluss_job as job; pub use fluss_core::error::Result; }
//! use datafusion_fluss::job::Job;
//!
//! # async fn example() -> datafusion_fluss::Result<()> {
//! let job = Job::from_file("copy.conf")?.checkpoint_dir("/var/lib/copy");
//! let ctrl_c = async { drop(tokio::signal::ctrl_c().await) };
//! job.on_progress(|progress| eprintln!("{progress}")).run(ctrl_c).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Each sink is a pipeline of its own, with its own positions and its own checkpoint:
//!
//! ```text
//! sources ─▶ transforms ─▶ sink stages ─▶ checkpoint is synced ─▶ sink publishes
//! ```
//!
//! The manual's page on jobs lists the options, and each guarantee with its conditions.

#![deny(missing_docs)]

mod bad_rows;
mod clients;
mod expiry;
mod file;
mod merging;
mod metrics;
mod pipeline;
mod place;
mod placeholders;
mod planned;
mod plugin;
mod progress;
mod sink;
mod source;
mod spec;
mod state;
mod store;
mod transform;
mod work;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::memory_pool::MemoryPool;
use fluss_core::error::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::file::JobFile;
pub use self::pipeline::Outcome;
use self::pipeline::{Bookkeeping, Pipeline};
use self::planned::Planned;
use self::progress::Meter;
pub use self::progress::Progress;
use self::spec::JobSpec;
use self::state::State;
use self::store::Store;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

type Observer = Box<dyn Fn(&Progress) + Send + Sync>;

/// A job file, and how to run it. Running needs a Tokio runtime with I/O and timers.
#[must_use]
pub struct Job {
    path: PathBuf,
    text: String,
    checkpoint_dir: PathBuf,
    variables: BTreeMap<String, String>,
    client_options: Vec<(String, String)>,
    pool: Option<Arc<dyn MemoryPool>>,
    metrics: Option<std::net::TcpListener>,
    observer: Observer,
}

impl Job {
    /// Reads a job file. [`Self::check`] and [`Self::run`] report what is wrong in it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|e| {
            let kind = if e.kind() == std::io::ErrorKind::NotFound {
                ErrorKind::NotFound
            } else {
                ErrorKind::Storage
            };
            Error::new(kind, format!("cannot read the job file {}: {e}", path.display()))
        })?;
        let mut checkpoint_dir = path.as_os_str().to_owned();
        checkpoint_dir.push(".checkpoints");
        Ok(Self {
            path: path.to_owned(),
            text,
            checkpoint_dir: checkpoint_dir.into(),
            variables: BTreeMap::new(),
            client_options: Vec::new(),
            pool: None,
            metrics: None,
            observer: Box::new(|_| {}),
        })
    }

    /// Where checkpoints are kept. By default that is the file's path with `.checkpoints` added.
    pub fn checkpoint_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { checkpoint_dir: dir.into(), ..self }
    }

    /// Gives `${name}` a value.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Sets a [client option](fluss_client::ClientOptions), such as `bootstrap.servers`, for every Fluss
    /// source and sink, overriding the file.
    pub fn client_option(mut self, key: &str, value: &str) -> Self {
        self.client_options.push((key.to_owned(), value.to_owned()));
        self
    }

    /// Counts what the sources have read ahead against `pool`.
    pub fn memory_pool(self, pool: Arc<dyn MemoryPool>) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Serves Prometheus metrics on `listener` while the job runs.
    pub fn serve_metrics(self, listener: std::net::TcpListener) -> Self {
        Self { metrics: Some(listener), ..self }
    }

    /// Calls `observer` for each sink once its start is pinned, every ten seconds, and at the end.
    pub fn on_progress(self, observer: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        Self { observer: Box::new(observer), ..self }
    }

    /// Checks the file, then its checkpoints, tables and queries, and writes nothing. What would run
    /// but is likely a mistake is logged as a warning.
    ///
    /// [`ErrorKind::Unavailable`] means that the file passed, but a server could not be reached.
    pub async fn check(&self) -> Result<()> {
        self.check_boxed().await
    }

    /// Runs the job from its checkpoint, if it has one, until its sources end or `shutdown`
    /// resolves. Dropping the future is as safe as killing the process.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<Outcome> {
        let stop = CancellationToken::new();
        let mut running = self.run_boxed(stop.clone());
        tokio::select! {
            biased;
            outcome = &mut running => return outcome,
            () = shutdown => stop.cancel(),
        }
        running.await
    }

    // This box and the next keep calling crates from compiling the futures again and proving them
    // `Send`.
    fn check_boxed(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let spec = self.spec()?;
            let store = spec
                .keeps_checkpoints()
                .then(|| Store::inspect(&self.checkpoint_dir, &spec.identity()));
            self.plan(&spec, store.as_ref()).await.map(drop)
        })
    }

    fn run_boxed(self, stop: CancellationToken) -> BoxFuture<'static, Result<Outcome>> {
        Box::pin(async move {
            let spec = self.spec()?;
            let outcome = self.supervise(&spec, stop).await;
            for connection in &spec.connections {
                connection.close().await;
            }
            outcome
        })
    }

    fn spec(&self) -> Result<JobSpec> {
        store::check_local(&self.checkpoint_dir)?;
        let spec = JobFile::parse(&self.text, &self.variables)
            .and_then(|file| JobSpec::new(&file, &self.client_options));
        spec.map_err(|e| e.context(self.path.display()))
    }

    async fn plan(&self, spec: &JobSpec, store: Option<&Store>) -> Result<Vec<Planned>> {
        let mut states = Vec::new();
        for slot in 0..spec.pipelines.len() {
            states.push(store.map_or(Ok(None), |store| State::load(store, slot))?);
        }
        let mut planned = Vec::new();
        for (pipeline, stored) in spec.pipelines.iter().zip(states) {
            planned.push(Planned::new(pipeline, stored, &self.checkpoint_dir).await?);
        }
        Ok(planned)
    }

    /// Starts the pipelines that have work left. None writes before all have passed their checks.
    async fn start(
        &self,
        spec: &JobSpec,
        store: Option<Arc<Store>>,
        meters: &[Arc<Meter>],
    ) -> Result<Vec<Pipeline>> {
        let mut pipelines = Vec::new();
        let planned = self.plan(spec, store.as_deref()).await?;
        for (slot, planned) in planned.into_iter().enumerate() {
            if !planned.is_finished() {
                let bookkeeping = Bookkeeping {
                    store: store.clone(),
                    slot,
                    interval: spec.interval,
                    meter: Arc::clone(&meters[slot]),
                };
                pipelines.push(Pipeline::open(planned, bookkeeping, self.pool.as_ref()).await?);
            }
        }
        for pipeline in &mut pipelines {
            pipeline.start().await?;
        }
        Ok(pipelines)
    }

    async fn supervise(&self, spec: &JobSpec, stop: CancellationToken) -> Result<Outcome> {
        let store = spec
            .keeps_checkpoints()
            .then(|| Store::lock(&self.checkpoint_dir, &spec.identity()))
            .transpose()?
            .map(Arc::new);
        let meters: Vec<_> = spec
            .pipelines
            .iter()
            .map(|pipeline| Arc::new(Meter::new(&pipeline.sink.name)))
            .collect();
        let mut server = JoinSet::new();
        if let Some(listener) = &self.metrics {
            let listener = listener
                .set_nonblocking(true)
                .and_then(|()| tokio::net::TcpListener::from_std(listener.try_clone()?));
            let listener =
                listener.map_err(|e| Error::other(format!("cannot serve metrics: {e}")))?;
            server.spawn(metrics::serve(listener, meters.clone()));
        }
        let pipelines = tokio::select! {
            started = self.start(spec, store.clone(), &meters) => started?,
            () = stop.cancelled() => return Ok(Outcome::Stopped),
        };
        if pipelines.is_empty() {
            return Ok(Outcome::AlreadyFinished);
        }

        let mut reported = Instant::now();
        let mut report = || {
            let since = std::mem::replace(&mut reported, Instant::now()).elapsed();
            meters.iter().for_each(|meter| (self.observer)(&meter.report(since)));
        };
        report();
        let mut running = JoinSet::new();
        for pipeline in pipelines {
            running.spawn(pipeline.run(stop.clone()));
        }
        let mut outcome = Ok(Outcome::Finished);
        loop {
            tokio::select! {
                () = tokio::time::sleep(REPORT_INTERVAL) => report(),
                ended = running.join_next() => {
                    let Some(ended) = ended else { break };
                    let ended = ended.unwrap_or_else(|e| Err(Error::other(format!("a pipeline failed: {e}"))));
                    if ended.is_err() {
                        stop.cancel();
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

/// Leaves out the file's text and the options, which may hold passwords.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("path", &self.path)
            .field("checkpoint_dir", &self.checkpoint_dir)
            .finish_non_exhaustive()
    }
}
