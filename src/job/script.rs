//! Jobs that are SQL scripts.
//!
//! Statements run in their order. An `INSERT` that ends runs to its end in its place, and those that
//! never end run side by side after the last statement. The checkpoint directory remembers which of
//! the statements that change tables are done, so that a restart does not drop its own target.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use fluss_client::FlussConnection;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_live::run::{Bookkeeping, Outcome, Pipeline, Saved, Slot, Store};
use fluss_live::sink::SinkContext;
use fluss_live::{Insert, Target};
use fluss_sql::{Dialect, Effect, FlussSession, is_quit, split_script};
use serde::{Deserialize, Serialize};

use crate::sink::SinkSpec;
use crate::supervisor::{Options, Supervisor};

/// What the checkpoint of every script begins with.
const IDENTITY: &str = "a SQL script";

/// What a script has done. Its serialised form must stay readable.
#[derive(Serialize, Deserialize)]
struct Record {
    /// When it first ran, in milliseconds since 1970.
    started: i64,
    /// The statements that are done, each as often as it has run, with single spaces.
    done: Vec<String>,
    /// The one that was running, and may be done.
    begun: Option<String>,
}

/// `text` with the value of each `${name}`. Values go in as they are, so that they can be names too.
pub(crate) fn substitute(text: &str, variables: &BTreeMap<String, String>) -> Result<String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, (name, after))) =
        rest.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        done.push_str(before);
        let (name, default) =
            name.split_once(':').map_or((name, None), |(name, default)| (name, Some(default)));
        let value = variables.get(name).map(String::as_str).or(default);
        let value = value.ok_or_else(|| {
            Error::invalid(format!("${{{name}}} has no value. Give one with -i {name}=VALUE."))
        })?;
        // Inside a string, a value stays that string's text.
        let is_quoted = split_script(&done).is_err() && split_script(&format!("{done}'")).is_ok();
        done.push_str(&if is_quoted { value.replace('\'', "''") } else { value.to_owned() });
        rest = after;
    }
    Ok(done + rest)
}

/// A session with the job's connection and memory.
pub(crate) fn session(options: &Options) -> Result<FlussSession> {
    let client = options.client_options()?;
    let runtime = options
        .pool
        .iter()
        .fold(RuntimeEnvBuilder::new(), |all, pool| all.with_memory_pool(Arc::clone(pool)));
    let session = FlussSession::builder(FlussConnection::new(client)).runtime(runtime.build_arc()?);
    session.dialect(options.dialect.unwrap_or(Dialect::Flink)).build()
}

/// An `INSERT` whose sink and checkpoint have been checked, and that has changed nothing yet.
pub(crate) struct Checked {
    insert: Insert,
    sink: Box<dyn fluss_live::sink::Sink>,
    pub(crate) stored: Option<Saved>,
    store: Store,
    slot: usize,
}

impl Checked {
    pub(crate) async fn new(insert: Insert, store: &Store, slot: usize) -> Result<Self> {
        let store = store.owned_by(&insert.description());
        let stored = Saved::load(&store, slot)?;
        let context = SinkContext {
            schema: Arc::clone(&insert.dataflow.schema),
            stored: stored.as_ref().map(|stored| &stored.staged),
            checkpoint_dir: store.dir(),
            parallelism: fluss_core::runtime::cores(),
        };
        let sink = match &insert.target {
            Target::Outlet(outlet) if outlet.connector == "filesystem" => {
                SinkSpec::of_files(&outlet.options)?.open(context).await
            }
            _ => insert.open_sink(context),
        };
        let sink = sink.map_err(|e| e.context(format_args!("sink {}", insert.name())))?;
        Ok(Self { insert, sink, stored, store, slot })
    }

    pub(crate) async fn open(
        self,
        supervisor: &Supervisor<'_>,
        interval: std::time::Duration,
        tracks_currency: bool,
    ) -> Result<Pipeline> {
        let Self { insert, sink, stored, store, slot } = self;
        let bookkeeping = Bookkeeping {
            store: Some(store),
            slot,
            interval,
            meter: supervisor.meter(&insert.name()),
            tracks_currency,
        };
        Pipeline::open(insert.dataflow, sink, stored, bookkeeping, fluss_core::runtime::cores())
            .await
    }
}

pub(crate) struct Script<'a> {
    session: &'a FlussSession,
    store: Store,
    record: Record,
    /// The statements of `record` that this run has not come to yet.
    skipped: Vec<String>,
    /// `None` if the script is only checked.
    supervisor: Option<&'a Supervisor<'a>>,
    slots: usize,
    endless: Vec<Checked>,
    outcome: Outcome,
    /// Whether a check has passed over a statement that later ones may need.
    is_incomplete: bool,
}

impl<'a> Script<'a> {
    /// Without a `supervisor` the script is only checked, and nothing is written.
    pub(crate) async fn run(
        text: &str,
        session: &'a FlussSession,
        dir: &std::path::Path,
        supervisor: Option<&'a Supervisor<'a>>,
    ) -> Result<Outcome> {
        let statements = split_script(text)?;
        let store = Store::open(
            dir,
            IDENTITY,
            supervisor.is_some(),
            session.connection().options().file_system(),
        )
        .await?;
        let fresh =
            || Record { started: Utc::now().timestamp_millis(), done: Vec::new(), begun: None };
        let record = store.load::<Record>(Slot::Script)?.map_or_else(fresh, |(record, _)| record);
        let (skipped, outcome) = (record.done.clone(), Outcome::AlreadyFinished);
        let mut script = Self {
            session,
            store,
            record,
            skipped,
            supervisor,
            slots: 0,
            endless: Vec::new(),
            outcome,
            is_incomplete: false,
        };
        script.save()?;
        session.sql("SET 'execution.runtime-mode' = 'streaming'").await?;
        for statement in statements.iter().take_while(|it| !is_quit(it.text())) {
            match script
                .statement(statement.text())
                .await
                .map_err(|e| e.context(format_args!("line {}", statement.line())))
            {
                Err(error) if script.is_incomplete && error.kind() == ErrorKind::NotFound => {
                    log::warn!(
                        "the script is not checked beyond the tables that it has yet to create: {error}"
                    );
                    return Ok(Outcome::Stopped);
                }
                outcome => outcome?,
            }
            if script.outcome == Outcome::Stopped {
                return Ok(Outcome::Stopped);
            }
        }
        if script.slots == 0 {
            return Err(Error::invalid(
                "the script has no INSERT. Run other scripts with `fluss-sql -f`.",
            ));
        }
        Insert::check_circles(script.endless.iter().map(|checked| &checked.insert))?;
        let endless = std::mem::take(&mut script.endless);
        script.run_together(endless).await?;
        Ok(script.outcome)
    }

    fn save(&self) -> Result<()> {
        self.supervisor.map_or(Ok(()), |_| self.store.save(Slot::Script, 3, &self.record, &[]))
    }

    async fn statement(&mut self, text: &str) -> Result<()> {
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        if let Some(at) = self.skipped.iter().position(|done| *done == words) {
            self.skipped.remove(at);
            return Ok(());
        }
        let statement = self.session.prepare(text).await?;
        let run = async || statement.execute(Vec::new()).await?.row_count().await.map(drop);
        match statement.effect() {
            Effect::Session => run().await,
            Effect::Cluster if self.supervisor.is_none() => {
                self.is_incomplete = true;
                Ok(())
            }
            Effect::Cluster => {
                let was_begun =
                    self.record.begun.replace(words.clone()).is_some_and(|begun| begun == words);
                self.save()?;
                let outcome = run().await.or_else(|error| match error.kind() {
                    ErrorKind::AlreadyExists | ErrorKind::NotFound if was_begun => Ok(()),
                    _ => Err(error),
                });
                // After a time-out it is not known whether the statement took effect.
                if outcome.as_ref().err().is_none_or(|error| error.kind() != ErrorKind::Unavailable)
                {
                    self.record.done.extend(self.record.begun.take().filter(|_| outcome.is_ok()));
                }
                self.save().and(outcome)
            }
            Effect::Inserts => {
                let mut ending = Vec::new();
                for insert in statement
                    .inserts(
                        DateTime::from_timestamp_millis(self.record.started).unwrap_or_default(),
                    )
                    .await?
                {
                    let checked = Checked::new(insert, &self.store, self.slots).await?;
                    self.slots += 1;
                    if checked.insert.dataflow.is_unbounded() {
                        self.endless.push(checked);
                    } else if !checked.stored.as_ref().is_some_and(|stored| stored.finished) {
                        ending.push(checked);
                    }
                }
                self.run_together(ending).await
            }
            Effect::Other => Err(Error::unsupported(
                "a job runs INSERT, DDL and SET. For a query's rows, INSERT them into a TEMPORARY TABLE with \
                 'connector' = 'print'. In place of CREATE TABLE AS or UPDATE, create the table and INSERT.",
            )),
        }
    }

    async fn run_together(&mut self, inserts: Vec<Checked>) -> Result<()> {
        let Some(supervisor) = self.supervisor.filter(|_| !inserts.is_empty()) else {
            return Ok(());
        };
        let interval = self.session.settings().checkpoint_interval;
        let open = async {
            let mut pipelines = Vec::new();
            for checked in inserts {
                pipelines.push(checked.open(supervisor, interval, false).await?);
            }
            Ok(pipelines)
        };
        self.outcome = supervisor.run(open).await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn record_stays_readable() {
        let dir =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/checkpoint/job-v3");
        let (Record { started, done, begun }, _) =
            Store::inspect(&dir, IDENTITY).load(Slot::Script).unwrap().unwrap();
        assert_eq!(started, 1_767_225_600_000);
        assert_eq!(done, ["DROP TABLE IF EXISTS t"]);
        assert_eq!(begun.unwrap(), "CREATE TABLE t (a INT)");
    }
}
