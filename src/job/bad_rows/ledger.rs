//! One pipeline's bad rows: their count, and the error sinks that keep them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fluss_client::meta::TableInfo;
use fluss_core::error::{Error, ErrorKind, Result};
use futures::future::{BoxFuture, FutureExt};

use super::handler::{Handler, Stage};
use super::record::{self, COLUMNS, Record};
use crate::sink::SinkSpec;
use fluss_live::run::{BadRows, Tally};
use fluss_live::sink::{Sink, SinkContext, Staged};

/// The most characters of an error that are kept. A cast's error quotes its whole value.
const ERROR_CHARS: usize = 2000;

pub(crate) struct Ledger {
    /// The name of the pipeline's own sink.
    sink_name: String,
    handlers: Arc<[Handler; 2]>,
    /// For each stage, the identity of its error sink.
    routes: [Option<String>; 2],
    sinks: BTreeMap<String, ErrorSink>,
    tally: Tally,
    /// How many rows were passed over since the last checkpoint.
    unstaged: u64,
    has_warned: bool,
}

struct ErrorSink {
    /// What errors call it.
    label: String,
    sink: Box<dyn Sink>,
    /// What an earlier run staged, and may not have published.
    recovered: Option<Staged>,
    waiting: Vec<Record>,
}

impl Ledger {
    /// Checks the error sink of each stage against the checkpoint. It changes nothing.
    pub(crate) async fn open(
        sink_name: &str,
        handlers: &Arc<[Handler; 2]>,
        specs: &[Option<SinkSpec>; 2],
        stored: Option<BadRows>,
        checkpoint_dir: &Path,
    ) -> Result<Self> {
        let BadRows { tally, mut staged } = stored.unwrap_or_default();
        let mut sinks = BTreeMap::new();
        for spec in specs {
            let Some(spec) = spec else { continue };
            if !sinks.contains_key(&spec.identity) {
                let label = format!("error sink {}", spec.name);
                let stored = staged.remove(&spec.identity);
                let opened = open_sink(spec, stored, checkpoint_dir).await;
                let (sink, recovered) = opened.map_err(|e| e.context(&label))?;
                let sink = ErrorSink { label, sink, recovered, waiting: Vec::new() };
                sinks.insert(spec.identity.clone(), sink);
            }
        }
        if let Some((identity, _)) = staged.iter().find(|(_, staged)| !staged.is_empty()) {
            return Err(Error::invalid(format!(
                "the checkpoint holds bad rows for the error sink {identity}, which the job no longer \
                 has. Run the job once more with that sink, stop it with Ctrl-C or SIGTERM, and then change it."
            )));
        }
        Ok(Self {
            sink_name: sink_name.to_owned(),
            handlers: Arc::clone(handlers),
            routes: specs.each_ref().map(|spec| spec.as_ref().map(|spec| spec.identity.clone())),
            sinks,
            tally,
            unstaged: 0,
            has_warned: false,
        })
    }

    /// The error sinks that are Fluss tables.
    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableInfo> {
        self.sinks.values().filter_map(|each| each.sink.table())
    }

    pub(crate) fn has_sinks(&self) -> bool {
        !self.sinks.is_empty()
    }

    /// Readies the error sinks, and finishes the last run's work.
    pub(crate) async fn start(&mut self) -> Result<()> {
        for each in self.sinks.values_mut() {
            each.sink.prepare().await.map_err(|e| e.context(&each.label))?;
            if let Some(staged) = each.recovered.take() {
                each.sink.publish(staged).await.map_err(|e| e.context(&each.label))?;
            }
        }
        Ok(())
    }

    /// Counts rows that were read, good or bad.
    pub(crate) fn read(&mut self, rows: u64) {
        self.tally.read = self.tally.read.saturating_add(rows);
    }

    pub(super) fn handler(&self, stage: Stage) -> &Handler {
        &self.handlers[stage as usize]
    }

    /// Passes over a bad row, or fails with an error of the given `kind` if the job must stop at it.
    pub(super) fn add(&mut self, mut record: Record, kind: ErrorKind) -> Result<()> {
        let stage = record.stage as usize;
        shorten(&mut record.error, ERROR_CHARS);
        let problem = format!("{}: {}.", record.place, record.error.trim_end_matches('.'));
        let count = self.tally.bad[stage].saturating_add(1);
        if let Some(advice) = self.handlers[stage].refusal(count, self.tally.read) {
            return Err(Error::new(kind, format!("{problem} {advice}")));
        }
        self.tally.bad[stage] = count;
        self.unstaged += 1;
        if let (Some(row), Some(chars)) = (&mut record.row, self.handlers[stage].row_chars) {
            shorten(row, chars);
        }
        let name = &self.sink_name;
        match self.routes[stage].as_ref().and_then(|identity| self.sinks.get_mut(identity)) {
            Some(each) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    log::warn!(
                        "sink {name}: bad rows go to the {}. The first is {problem}",
                        each.label
                    );
                }
                each.waiting.push(record);
            }
            None => {
                let row = record.row.map(|row| format!(" The row is {row}")).unwrap_or_default();
                log::warn!("sink {name}: skipped {problem}{row}");
            }
        }
        Ok(())
    }

    /// Writes the rows that were added to their error sinks.
    pub(super) async fn flush(&mut self) -> Result<()> {
        for each in self.sinks.values_mut() {
            if !each.waiting.is_empty() {
                let changes = record::changes(&std::mem::take(&mut each.waiting), &self.sink_name)?;
                each.sink.write(changes).await.map_err(|e| e.context(&each.label))?;
            }
        }
        Ok(())
    }

    pub(crate) fn is_due(&self) -> bool {
        self.sinks.values().any(|each| each.sink.is_due())
    }

    /// The ledger's part of a checkpoint, unless the job stops at every bad row, and how many rows
    /// were passed over since the last call.
    pub(crate) async fn stage(&mut self) -> Result<(Option<BadRows>, u64)> {
        let mut staged = BTreeMap::new();
        for (identity, each) in &mut self.sinks {
            let own = each.sink.stage().await.map_err(|e| e.context(&each.label))?;
            staged.insert(identity.clone(), own);
        }
        let skips = self.handlers.iter().any(Handler::skips);
        let state = skips.then_some(BadRows { tally: self.tally, staged });
        Ok((state, std::mem::take(&mut self.unstaged)))
    }

    /// The work that makes the rows of `state` visible in the error sinks.
    pub(crate) fn publish(&self, state: Option<&BadRows>) -> Vec<BoxFuture<'static, Result<()>>> {
        let mut work = Vec::new();
        for (identity, each) in &self.sinks {
            if let Some(staged) = state.and_then(|state| state.staged.get(identity)) {
                let (publish, label) = (each.sink.publish(staged.clone()), each.label.clone());
                work.push(async move { publish.await.map_err(|e| e.context(label)) }.boxed());
            }
        }
        work
    }
}

/// The sink, and what of `stored` it has to publish.
async fn open_sink(
    spec: &SinkSpec,
    mut stored: Option<Staged>,
    checkpoint_dir: &Path,
) -> Result<(Box<dyn Sink>, Option<Staged>)> {
    let schema = record::changes(&[], "")?.rows.schema();
    let sink = loop {
        let schema = Arc::clone(&schema);
        let context =
            SinkContext { schema, stored: stored.as_ref(), checkpoint_dir, parallelism: 1 };
        let error = match spec.open(context).await {
            Ok(sink) => break sink,
            Err(error) => error,
        };
        match error.kind() {
            // Whoever dropped the table gave up its rows, and the job's own target is unharmed.
            ErrorKind::TableChanged if stored.is_some() => {
                log::warn!("{} was dropped and re-created, and gets only new bad rows", spec.name);
                stored = None;
            }
            kind @ (ErrorKind::NotFound | ErrorKind::InvalidInput) if spec.is_table() => {
                let problem = error.to_string();
                let problem = problem.trim_end_matches('.');
                let message =
                    format!("{problem}. A table for bad rows has the columns ({COLUMNS}).");
                return Err(Error::new(kind, message));
            }
            _ => return Err(error),
        }
    };
    if !sink.key().is_empty() {
        return Err(Error::invalid(
            "it has a primary key, so one bad row could replace another. Use a log table.",
        ));
    }
    Ok((sink, stored))
}

fn shorten(text: &mut String, chars: usize) {
    if let Some((end, _)) = text.char_indices().nth(chars) {
        text.truncate(end);
    }
}
