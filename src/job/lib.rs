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
mod env;
mod fake;
mod file;
mod graph;
mod meaning;
mod merging;
mod metrics;
mod pipelines;
mod place;
mod placeholders;
mod planned;
mod plugin;
mod refresh;
mod routes;
mod script;
mod sink;
mod source;
mod spec;
mod sql_form;
mod supervisor;
mod transforms;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::execution::memory_pool::MemoryPool;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::OVERTAKEN;
#[doc(inline)]
pub use fluss_live::run::{Outcome, Progress};
use fluss_sql::Dialect;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use self::file::JobFile;
use self::meaning::Meaning;
use self::script::Script;
use self::spec::JobSpec;
use self::supervisor::{Options, Supervisor};

/// A job, and how to run it. Running needs a Tokio runtime with I/O and timers.
#[must_use]
pub struct Job {
    work: Work,
    checkpoint_dir: PathBuf,
    variables: BTreeMap<String, String>,
    datasources: Option<PathBuf>,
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
        let text = read(path, "the job file")?;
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
        Self { work, checkpoint_dir, variables: BTreeMap::new(), datasources: None, options }
    }

    /// Where checkpoints are kept: a folder, or a URL such as `s3://bucket/job`. By default that is the file's path with `.checkpoints` added.
    pub fn checkpoint_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { checkpoint_dir: dir.into(), ..self }
    }

    /// Gives `${name}` a value.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Names a HOCON file with a block of options for each `metadata_datasource_id`.
    pub fn datasources(self, path: impl Into<PathBuf>) -> Self {
        Self { datasources: Some(path.into()), ..self }
    }

    /// Sets a [client option](fluss_client::ClientOptions), such as `bootstrap.servers`, for every Fluss
    /// source and sink, overriding the file.
    pub fn client_option(mut self, key: &str, value: &str) -> Self {
        self.options.client.push((key.to_owned(), value.to_owned()));
        self
    }

    /// The dialect in which a SQL script begins, which is Flink's by default, or that of a file in
    /// SeaTunnel's format. Without one, such a file keeps DataFusion's and warns of differences.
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
        Box::pin(async move {
            loop {
                // A failure stops the other pipelines, and not the next run.
                match self.perform(Some(&Supervisor::new(&self.options, stop.child_token())?)).await
                {
                    Err(error) if error.code() == Some(OVERTAKEN) => {
                        log::warn!("{error}, so the job goes back to its checkpoint")
                    }
                    outcome => return outcome,
                }
            }
        })
    }

    /// What the file asks for, if it is in one of SeaTunnel's formats.
    fn spec(&self, path: &Path, text: &str) -> Result<Option<JobSpec>> {
        let is_sql = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("sql"));
        let mut dialect = self.options.dialect;
        // A file in SeaTunnel's usual format could always have any name.
        let mut file = match JobFile::parse(text, &self.variables) {
            Ok(file) if !is_sql || !file.sinks.is_empty() => file,
            Err(error) if !is_sql => return Err(error),
            _ => {
                let Some(text) = sql_form::to_hocon(text).transpose()? else { return Ok(None) };
                dialect.get_or_insert(Dialect::SeaTunnel);
                JobFile::parse(&text, &self.variables)?
            }
        };
        if dialect == Some(Dialect::Flink) {
            return Err(Error::invalid(
                "Flink's dialect is for a .sql script, and this file is SeaTunnel's",
            ));
        }
        let datasources =
            self.datasources.as_deref().map(|path| read(path, "the file of datasources"));
        file.resolve(datasources.transpose()?.as_deref(), &self.variables)?;
        let spec = |file: &JobFile| JobSpec::new(file, &self.options.client, Meaning::new(dialect));
        // The release `f21cff8` took the default of `${table_name:default}` even where it had a table.
        let sinks = file.sinks.clone();
        file.sinks.iter_mut().for_each(|sink| placeholders::fill(sink, None));
        if sinks.iter().zip(&file.sinks).any(|(given, filled)| given.options != filled.options)
            && let Ok(earlier) = spec(&file)
            && earlier.has_checkpoint_in(&self.checkpoint_dir)
        {
            log::warn!(
                "the job's checkpoint is of a run that wrote to the defaults of its placeholders, so it goes on doing that. \
                 With another checkpoint directory, the tables' names take their place."
            );
            return Ok(Some(earlier));
        }
        spec(&JobFile { sinks, ..file }).map(Some)
    }

    /// Runs the job, or without a `supervisor` checks it.
    async fn perform(&self, supervisor: Option<&Supervisor<'_>>) -> Result<Outcome> {
        let dir = &self.checkpoint_dir;
        if let Work::File { path, text } = &self.work
            && let Some(spec) = self.spec(path, text).transpose()
        {
            let spec = spec.map_err(|e| e.context(path.display()))?;
            return Box::pin(pipelines::perform(spec, dir, &self.options, supervisor)).await;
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
}

fn read(path: &Path, what: &str) -> Result<String> {
    std::fs::read_to_string(path).map_err(|e| {
        let kind = if e.kind() == std::io::ErrorKind::NotFound {
            ErrorKind::NotFound
        } else {
            ErrorKind::Storage
        };
        Error::new(kind, format!("cannot read {what} {}: {e}", path.display()))
    })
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
