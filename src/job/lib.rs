//! Exactly-once jobs, described by SQL scripts or by SeaTunnel's job files.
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
//! sources ─▶ dataflow ─▶ sink stages ─▶ checkpoint is synced ─▶ sink publishes
//! ```
//!
//! The manual's page on jobs lists the options, and each guarantee with its conditions.

#![deny(missing_docs)]

mod bad_rows;
mod clients;
mod file;
mod merging;
mod metrics;
mod place;
mod placeholders;
mod planned;
mod plugin;
mod refresh;
mod script;
mod sink;
mod source;
mod spec;
mod supervisor;
mod transform;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_live::run::{Bookkeeping, Saved, Store, check_local};
#[doc(inline)]
pub use fluss_live::run::{Outcome, Progress};
use fluss_sql::Dialect;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use self::file::JobFile;
use self::planned::Planned;
use self::script::Script;
use self::spec::JobSpec;
use self::supervisor::{Options, Supervisor};

/// A job, and how to run it. Running needs a Tokio runtime with I/O and timers.
#[must_use]
pub struct Job {
    work: Work,
    checkpoint_dir: PathBuf,
    variables: BTreeMap<String, String>,
    options: Options,
}

enum Work {
    File { path: PathBuf, text: String },
    Refresh { tables: Vec<String>, once: bool },
}

impl Job {
    /// Reads a job file: a SQL script if its name ends in `.sql`, and otherwise SeaTunnel's format.
    /// [`Self::check`] and [`Self::run`] report what is wrong in it.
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
        Ok(Self::new(Work::File { path: path.to_owned(), text }, checkpoint_dir.into()))
    }

    /// Keeps materialized tables current, each named as `database.table`. Each has a folder of its
    /// own in `checkpoint_dir`.
    pub fn refresh(
        tables: impl IntoIterator<Item = impl Into<String>>,
        checkpoint_dir: impl Into<PathBuf>,
    ) -> Self {
        Self::new(
            Work::Refresh { tables: tables.into_iter().map(Into::into).collect(), once: false },
            checkpoint_dir.into(),
        )
    }

    /// Like [`Self::refresh`], but brings each table up to the present in turn, and then ends.
    pub fn refresh_once(
        tables: impl IntoIterator<Item = impl Into<String>>,
        checkpoint_dir: impl Into<PathBuf>,
    ) -> Self {
        Self::new(
            Work::Refresh { tables: tables.into_iter().map(Into::into).collect(), once: true },
            checkpoint_dir.into(),
        )
    }

    fn new(work: Work, checkpoint_dir: PathBuf) -> Self {
        let options = Options {
            client: Vec::new(),
            dialect: None,
            pool: None,
            metrics: None,
            observer: Box::new(|_| {}),
        };
        Self { work, checkpoint_dir, variables: BTreeMap::new(), options }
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
        self.options.client.push((key.to_owned(), value.to_owned()));
        self
    }

    /// The dialect in which a SQL script begins. By default it is Flink's.
    pub fn dialect(mut self, dialect: Dialect) -> Self {
        self.options.dialect = Some(dialect);
        self
    }

    /// Counts what the sources have read ahead against `pool`, and a query's state, which goes to
    /// disk when the pool is half full.
    pub fn memory_pool(self, pool: Arc<dyn MemoryPool>) -> Self {
        Self { options: Options { pool: Some(pool), ..self.options }, ..self }
    }

    /// Serves Prometheus metrics on `listener` while the job runs.
    pub fn serve_metrics(self, listener: std::net::TcpListener) -> Self {
        Self { options: Options { metrics: Some(listener), ..self.options }, ..self }
    }

    /// Calls `observer` for each sink once its start is pinned, every ten seconds, and at the end.
    pub fn on_progress(self, observer: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        Self { options: Options { observer: Box::new(observer), ..self.options }, ..self }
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
        Box::pin(async move { self.perform(None).await.map(drop) })
    }

    fn run_boxed(self, stop: CancellationToken) -> BoxFuture<'static, Result<Outcome>> {
        Box::pin(async move { self.perform(Some(&Supervisor::new(&self.options, stop)?)).await })
    }

    /// Runs the job, or without a `supervisor` checks it.
    async fn perform(&self, supervisor: Option<&Supervisor<'_>>) -> Result<Outcome> {
        let dir = &self.checkpoint_dir;
        check_local(dir)?;
        let is_sql =
            |path: &Path| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("sql"));
        // A file in SeaTunnel's format could always have any name.
        if let Work::File { path, text } = &self.work
            && let file = JobFile::parse(text, &self.variables)
            && (!is_sql(path) || file.as_ref().is_ok_and(|file| !file.sinks.is_empty()))
        {
            if self.options.dialect == Some(Dialect::Flink) {
                return Err(Error::invalid(
                    "Flink's dialect is for a .sql script, and this file is SeaTunnel's",
                ));
            }
            let spec = file
                .and_then(|file| JobSpec::new(&file, &self.options.client))
                .map_err(|e| e.context(path.display()))?;
            let outcome = self.perform_spec(&spec, supervisor).await;
            for connection in &spec.connections {
                connection.close().await;
            }
            return outcome;
        }
        let session = script::session(&self.options)?;
        let outcome = match &self.work {
            Work::File { path, text } => {
                let run = async {
                    Script::run(
                        &script::substitute(text, &self.variables)?,
                        &session,
                        dir,
                        supervisor,
                    )
                    .await
                };
                Box::pin(run).await.map_err(|e| e.context(path.display()))
            }
            Work::Refresh { tables, once } => {
                Box::pin(refresh::run(tables, *once, &session, dir, supervisor)).await
            }
        };
        session.close().await;
        outcome
    }

    async fn plan(&self, spec: &JobSpec, store: Option<&Store>) -> Result<Vec<Planned>> {
        let mut states = Vec::new();
        for slot in 0..spec.pipelines.len() {
            states.push(store.map_or(Ok(None), |store| Saved::load(store, slot))?);
        }
        let mut planned = Vec::new();
        for (pipeline, stored) in spec.pipelines.iter().zip(states) {
            planned.push(Planned::new(pipeline, stored, &self.checkpoint_dir).await?);
        }
        Ok(planned)
    }

    async fn perform_spec(
        &self,
        spec: &JobSpec,
        supervisor: Option<&Supervisor<'_>>,
    ) -> Result<Outcome> {
        let (dir, keeps) = (&self.checkpoint_dir, spec.keeps_checkpoints());
        let Some(supervisor) = supervisor else {
            let store = keeps.then(|| Store::inspect(dir, &spec.identity()));
            return self.plan(spec, store.as_ref()).await.map(|_| Outcome::Stopped);
        };
        let store = keeps.then(|| Store::lock(dir, &spec.identity())).transpose()?;
        let meters: Vec<_> =
            spec.pipelines.iter().map(|pipeline| supervisor.meter(&pipeline.sink.name)).collect();
        let open = async {
            let mut pipelines = Vec::new();
            for (slot, (planned, meter)) in
                self.plan(spec, store.as_ref()).await?.into_iter().zip(meters).enumerate()
            {
                if !planned.is_finished() {
                    let bookkeeping = Bookkeeping {
                        store: store.clone(),
                        slot,
                        interval: spec.interval,
                        meter,
                        tracks_currency: false,
                    };
                    pipelines.push(planned.open(bookkeeping, self.options.pool.as_ref()).await?);
                }
            }
            Ok(pipelines)
        };
        supervisor.run(open).await
    }
}

/// Leaves out the file's text and the options, which may hold passwords.
impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut job = f.debug_struct("Job");
        match &self.work {
            Work::File { path, .. } => job.field("path", path),
            Work::Refresh { tables, .. } => job.field("tables", tables),
        };
        job.field("checkpoint_dir", &self.checkpoint_dir).finish_non_exhaustive()
    }
}
