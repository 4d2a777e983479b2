//! A dataflow and its sink, run in rounds.
//!
//! A round takes whatever arrived while the last one was being committed. So rounds are single
//! rows when the source trickles, and megabytes when the job is behind, and no timer adds delay.
//! A checkpoint is replaced only after everything that it staged has been published.

use std::future::{poll_fn, ready};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, RecordBatch};
use async_trait::async_trait;
use datafusion::physical_plan::execute_stream;
use fluss_core::error::{Error, Result};
use fluss_core::runtime::{self, Task, blocking};
use fluss_provider::exec::limit_of;
use fluss_provider::{ChangeStream, Checkpoint};
use futures::TryStreamExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio_util::sync::CancellationToken;

use super::expiry;
use super::inputs::Inputs;
use super::pace::Pace;
use super::progress::Meter;
use super::saved::{BadRows, Operators, Saved};
use super::steps::Steps;
use super::store::{Slot, Store};
use crate::calc::Branch;
use crate::dataflow::Dataflow;
use crate::delta::Changes;
use crate::sink::{Sink, Staged};
use crate::time::{self, Times};
use crate::work::in_parallel;

/// A round takes no more batches once it holds this much Arrow, or a 32nd of the memory limit.
const ROUND_BYTES: usize = 8 << 20;
/// With an error sink, nor once it holds this many rows. All may be bad, and the record of a bad
/// row is far larger than a narrow row.
const ROUTED_ROUND_ROWS: usize = 65_536;
/// How long a pipeline waits for rows before it checks whether a checkpoint is due.
const IDLE: Duration = Duration::from_secs(1);
/// The same, if its result can change with time alone.
const TICK: Duration = Duration::from_millis(100);

/// How a run ended, short of an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Every source has been read to its end.
    Finished,
    /// It was asked to stop. The next run goes on from there.
    Stopped,
    /// An earlier run had finished, so this one did nothing.
    AlreadyFinished,
}

/// Where a pipeline keeps its checkpoints and reports its progress.
pub struct Bookkeeping {
    pub store: Option<Store>,
    pub slot: usize,
    pub interval: Duration,
    pub meter: Arc<Meter>,
    /// Whether the meter should know when the sink was last current, which costs some requests.
    pub tracks_currency: bool,
}

/// What is done about rows that a branch or the sink fails on, in a dataflow of branches alone.
#[async_trait]
pub trait Handling: Send {
    /// Readies its own sinks, and finishes the last run's work.
    async fn start(&mut self) -> Result<()>;

    /// Gives `sink` the `changes` that `branch` made of `batch`, or as many as it can, and returns
    /// their count.
    async fn deliver(
        &mut self,
        branch: &Branch,
        batch: RecordBatch,
        changes: Result<Changes>,
        sink: &mut dyn Sink,
    ) -> Result<u64>;

    /// Counts rows that were read, good or bad.
    fn read(&mut self, rows: u64);

    fn has_sinks(&self) -> bool;

    fn is_due(&self) -> bool;

    /// Its part of a checkpoint, and how many rows were passed over since the last call.
    async fn stage(&mut self) -> Result<(Option<BadRows>, u64)>;

    /// The work that makes the rows of `staged` visible in its own sinks.
    fn publish(&self, staged: Option<&BadRows>) -> Vec<BoxFuture<'static, Result<()>>>;
}

/// Batches, each with the index of its input.
type Round = Vec<(usize, RecordBatch)>;

pub struct Pipeline {
    inputs: Inputs,
    branches: Vec<Arc<Branch>>,
    /// `None` if the branches are all there is, and while a step runs.
    steps: Option<Box<Steps>>,
    sink: Box<dyn Sink>,
    handling: Option<Box<dyn Handling>>,
    parallelism: usize,
    bookkeeping: Bookkeeping,
    round_bytes: usize,
    pace: Pace,
    /// What an earlier run staged, and may not have published.
    recovered: Option<Staged>,
    /// Saves a checkpoint, and then publishes what it holds.
    commit: Option<Task<()>>,
    /// The positions in the latest checkpoint.
    saved: Vec<Checkpoint>,
    saved_at: Instant,
    /// Whether the latest checkpoint has anything to publish.
    holds_staged: bool,
    unstaged_rows: u64,
    /// When the inputs had last been read as far as they reached.
    current_at: Option<i64>,
}

impl Pipeline {
    /// Resolves the cursors, or checks the stored positions and loads the state. It writes nothing
    /// to the sink.
    pub async fn open(
        dataflow: Dataflow,
        sink: Box<dyn Sink>,
        stored: Option<Saved>,
        bookkeeping: Bookkeeping,
        parallelism: usize,
    ) -> Result<Self> {
        let Dataflow { mut inputs, branches, graph, schema, .. } = dataflow;
        let operators = stored.as_ref().and_then(|stored| stored.operators.clone());
        if stored.as_ref().is_some_and(|it| {
            it.positions.len() != inputs.len() || operators.is_some() != graph.is_some()
        }) {
            return Err(Error::corrupt(
                "the checkpoint is damaged: it has other inputs than the job",
            ));
        }
        let limit = inputs.iter().find_map(|input| limit_of(input.demand.pool.as_deref()?));
        inputs.iter_mut().for_each(|input| input.demand.is_passing = bookkeeping.store.is_none());
        let positions = stored.as_ref().map_or(&[][..], |stored| &stored.positions);
        let marks = operators.as_ref().map_or(&[][..], |operators| &operators.watermarks);
        let watermarks = (0..inputs.len())
            .map(|at| marks.get(at).and_then(|it| it.first().copied()).unwrap_or(i64::MIN));
        let clock = operators.as_ref().map_or(0, |operators| operators.clock);
        let times = Times { watermarks: watermarks.collect(), clock };
        let current_at = Some(time::clock_from(clock));
        let inputs = Inputs::open(inputs, positions, marks).await?;

        let (store, slot) = (bookkeeping.store.clone(), Slot::Sink(bookkeeping.slot));
        let restore = graph.map(|mut graph| {
            graph.bounded.retain(|_| operators.is_none());
            blocking(move || {
                let (stem, end) =
                    (store.as_ref().map(|store| store.path(slot)), operators.map(|it| it.journal));
                Steps::new(graph, schema, times, stem.as_deref().map(|stem| (stem, end)))
                    .map(Box::new)
            })
        });
        Ok(Self {
            steps: OptionFuture::from(restore).await.transpose()?,
            handling: None,
            round_bytes: limit.map_or(ROUND_BYTES, |limit| ROUND_BYTES.min(limit / 32)),
            pace: Pace::default(),
            recovered: stored.map(|stored| stored.staged),
            commit: None,
            saved: Vec::new(),
            saved_at: Instant::now(),
            holds_staged: false,
            unstaged_rows: 0,
            current_at: current_at.filter(|_| inputs.pause()),
            inputs,
            branches,
            sink,
            parallelism,
            bookkeeping,
        })
    }

    pub fn with_handling(self, handling: Box<dyn Handling>) -> Self {
        Self { handling: Some(handling), ..self }
    }

    pub fn with_pace(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    /// Finishes the last run's work, or reads the bounded plans, and pins the positions before any
    /// row of an input is read.
    pub async fn start(&mut self) -> Result<()> {
        self.sink.prepare().await?;
        if let Some(staged) = self.recovered.take() {
            self.sink.publish(staged).await?;
        }
        OptionFuture::from(self.handling.as_mut().map(|handling| handling.start()))
            .await
            .transpose()?;
        if let Some(graph) =
            self.steps.as_mut().map(|steps| &mut steps.graph).filter(|it| !it.bounded.is_empty())
        {
            let task = Arc::clone(&graph.task);
            for (node, plan) in std::mem::take(&mut graph.bounded) {
                let mut batches = execute_stream(plan, Arc::clone(&task))?;
                while let Some(rows) = batches.try_next().await? {
                    self.emit(move |steps| steps.load(node, &rows)).await?;
                }
            }
            self.write(Round::new(), false).await?;
        }
        self.checkpoint(false, None).await?;
        self.settle().await
    }

    pub async fn run(mut self, stop: CancellationToken) -> Result<Outcome> {
        let outcome = self.rounds(&stop).await;
        // The commit in progress is completed even if a later round failed.
        let settled = self.settle().await;
        let outcome = outcome.and_then(|outcome| settled.map(|()| outcome));
        match self.bookkeeping.meter.sink() {
            sink if sink.is_empty() => outcome,
            sink => outcome.map_err(|e| e.context(format_args!("sink {sink}"))),
        }
    }

    async fn rounds(&mut self, stop: &CancellationToken) -> Result<Outcome> {
        loop {
            self.inputs.ask(self.bookkeeping.tracks_currency);
            let (round, mut end) = self.gather(stop).await?;
            let idle = round.is_empty();
            let read = round.iter().map(|(_, batch)| batch.num_rows() as u64).sum();
            self.bookkeeping.meter.read(
                read,
                self.inputs.sum(ChangeStream::lag),
                self.inputs.sum(ChangeStream::skipped),
            );
            self.handling.iter_mut().for_each(|handling| handling.read(read));
            let is_current = self.bookkeeping.tracks_currency && self.inputs.is_current();
            if !self.inputs.pause() && is_current {
                self.current_at = Some(time::clock());
            }
            let current_at = self.current_at.filter(|_| is_current || !self.inputs.pause());
            let is_complete = end == Some(Outcome::Finished) && !self.inputs.pause();
            if let Err(error) = self.write(round, is_complete).await {
                // A job that stops on a bad row may wait for longer than a server recognises a
                // resent batch, so its checkpoint must not keep those that are published.
                if let Err(error) = self.shed().await {
                    log::warn!("{error}");
                }
                return Err(error);
            }
            match &self.steps {
                Some(steps) if steps.is_spent() => end = Some(Outcome::Finished),
                Some(steps) if steps.is_busy() => end = end.filter(|end| *end == Outcome::Stopped),
                _ => {}
            }
            if let Some(outcome) = end {
                if outcome == Outcome::Finished {
                    self.sink.finish()?;
                }
                self.checkpoint(false, current_at).await?;
                self.checkpoint(outcome == Outcome::Finished && !self.inputs.pause(), None).await?;
                return Ok(outcome);
            }
            // A server recognises a resent batch only for some days. So an idle job writes one more
            // checkpoint, without the batches that it has already published.
            let sheds = self.holds_staged
                && self.unstaged_rows == 0
                && (idle || self.saved_at.elapsed() >= IDLE);
            let is_time = self.saved_at.elapsed() >= self.bookkeeping.interval;
            if self.sink.is_due()
                || self.handling.as_ref().is_some_and(|handling| handling.is_due())
                || sheds
                || (is_time && (self.unstaged_rows > 0 || self.inputs.positions() != self.saved))
            {
                self.checkpoint(false, current_at).await?;
            } else if self.unstaged_rows == 0 && self.commit.is_none() {
                self.bookkeeping.meter.was_current(current_at);
            }
        }
    }

    /// Passes a round's batches through their branches and the operators, and gives the changes to the sink.
    async fn write(&mut self, round: Round, is_complete: bool) -> Result<()> {
        let mut work = Vec::new();
        for (input, batch) in round {
            let branches =
                self.branches.iter().enumerate().filter(|(_, branch)| branch.input == input);
            work.extend(
                branches.map(|(number, branch)| (number, Arc::clone(branch), batch.clone())),
            );
        }
        let apply = |(number, branch, batch): (usize, Arc<Branch>, RecordBatch)| {
            Ok((number, branch.apply(batch.clone()), batch))
        };
        let branched: Vec<_> =
            match work.len() > 1 && work.iter().any(|(_, branch, _)| branch.calc.computes()) {
                true => in_parallel(work, self.parallelism, apply).await?,
                false => work.into_iter().map(apply).collect::<Result<_>>()?,
            };
        if self.steps.is_some() {
            let changes = branched.into_iter().map(|(number, changes, _)| Ok((number, changes?)));
            let changes = changes.collect::<Result<_>>()?;
            let now = Times { watermarks: self.inputs.watermarks(), clock: time::clock() };
            return self.emit(move |steps| steps.step(changes, now, is_complete)).await;
        }
        for (number, changes, batch) in branched {
            match &mut self.handling {
                Some(it) => {
                    self.unstaged_rows +=
                        it.deliver(&self.branches[number], batch, changes, &mut *self.sink).await?
                }
                None => self.deliver(changes?).await?,
            }
        }
        Ok(())
    }

    /// Lets `work` use the operators on a thread that may block.
    async fn with_steps<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Steps) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(mut steps) = self.steps.take() else { return Ok(None) };
        // The thread goes on if this future is dropped, and must not outlast the directory's lock.
        let store = self.bookkeeping.store.clone();
        let (done, steps, _) = blocking(move || Ok((work(&mut steps)?, steps, store))).await?;
        self.bookkeeping
            .meter
            .stepped(steps.progress(), self.inputs.lowest(&steps.times().watermarks));
        self.steps = Some(steps);
        Ok(Some(done))
    }

    async fn emit(
        &mut self,
        work: impl FnOnce(&mut Steps) -> Result<Vec<Changes>> + Send + 'static,
    ) -> Result<()> {
        for changes in self.with_steps(work).await?.unwrap_or_default() {
            self.deliver(changes).await?;
        }
        Ok(())
    }

    async fn deliver(&mut self, changes: Changes) -> Result<()> {
        self.unstaged_rows += changes.rows.num_rows() as u64;
        if changes.rows.num_rows() > 0 { self.sink.write(changes).await } else { Ok(()) }
    }

    /// Completes the commit in progress, and takes what it published out of the checkpoint.
    async fn shed(&mut self) -> Result<()> {
        self.settle().await?;
        let slot = self.bookkeeping.slot;
        match self.bookkeeping.store.clone() {
            Some(store) if self.holds_staged => blocking(move || Saved::shed(&store, slot)).await,
            _ => Ok(()),
        }
    }

    /// The next round's batches, none if the inputs are idle, and whether it is the last round.
    async fn gather(&mut self, stop: &CancellationToken) -> Result<(Round, Option<Outcome>)> {
        let (mut round, mut bytes, mut rows) = (Round::new(), 0, 0);
        let is_routed = self.handling.as_ref().is_some_and(|handling| handling.has_sinks());
        let most_rows = if is_routed { ROUTED_ROUND_ROWS } else { usize::MAX };
        let ticks = self.inputs.has_event_time()
            || self.steps.as_ref().is_some_and(|steps| steps.graph.uses_clock);
        let patience = match &self.steps {
            // A result can have a row before any input has, such as a count of 0.
            Some(steps) if steps.times().clock == 0 => TICK,
            _ => if ticks { TICK } else { IDLE }.min(self.bookkeeping.interval),
        };
        let has_store = self.bookkeeping.store.is_some();
        while bytes < self.round_bytes && rows < most_rows {
            let (empty, free) = (round.is_empty(), self.commit.is_none());
            let pause = self.pace.pause();
            let (inputs, commit) = (&mut self.inputs, OptionFuture::from(self.commit.as_mut()));
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok((round, Some(Outcome::Stopped))),
                Some(done) = commit => {
                    self.commit = None;
                    done?;
                }
                next = poll_fn(|cx| inputs.poll_next(cx)), if pause.is_none() => {
                    let next = next.map_err(|error| if has_store { expiry::advise(error) } else { error });
                    let Some((input, batch)) = next? else { return Ok((round, Some(Outcome::Finished))) };
                    let size = batch.columns().iter().map(|column| column.to_data().get_slice_memory_size()).sum::<Result<usize, _>>()?;
                    self.pace.count(batch.num_rows(), size);
                    // A row without columns still has a kind and a weight.
                    bytes += size + 8 * batch.num_rows();
                    rows += batch.num_rows();
                    round.push((input, batch));
                }
                () = ready(()), if free && !empty => break,
                () = runtime::sleep(pause.unwrap_or(patience).min(patience)), if empty => break,
            }
        }
        Ok((round, None))
    }

    /// Stages all that has been read, and starts to commit it. The sink is then current as of `current_at`.
    async fn checkpoint(&mut self, finished: bool, current_at: Option<i64>) -> Result<()> {
        let staged = self.sink.stage().await?;
        let handled = OptionFuture::from(self.handling.as_mut().map(|handling| handling.stage()));
        let (bad_rows, bad_count) = handled.await.transpose()?.unwrap_or_default();
        self.settle().await?;
        let sealed = match self.bookkeeping.store {
            Some(_) => {
                self.with_steps(|steps| Ok(steps.seal()?.map(|seal| (seal, steps.times().clock))))
                    .await?
            }
            None => None,
        };
        let (seal, clock) = sealed.flatten().unzip();
        let operators = seal.as_ref().zip(clock);
        let operators = operators.map(|(seal, clock)| Operators {
            journal: seal.end,
            clock,
            watermarks: self.inputs.times(),
        });
        (self.saved, self.saved_at) = (self.inputs.positions(), Instant::now());
        let mut publish = vec![self.sink.publish(staged.clone())];
        publish
            .extend(self.handling.iter().flat_map(|handling| handling.publish(bad_rows.as_ref())));
        let mut state =
            Saved { positions: self.saved.clone(), staged, finished, bad_rows, operators };
        self.holds_staged = state.holds_staged();
        let (store, slot, meter) = (
            self.bookkeeping.store.clone(),
            self.bookkeeping.slot,
            Arc::clone(&self.bookkeeping.meter),
        );
        let (sources, rows) = (self.inputs.sources(), std::mem::take(&mut self.unstaged_rows));
        self.commit = Some(runtime::spawn(async move {
            for (source, positions) in
                sources.iter().zip(&mut state.positions).filter(|_| store.is_some())
            {
                source.prepare(positions.splits_mut()).await?;
            }
            let save = move |store: Store| {
                match seal {
                    Some(seal) => seal.around(|| state.save(&store, slot))?,
                    None => state.save(&store, slot)?,
                }
                Ok(state.positions)
            };
            let positions = OptionFuture::from(store.map(|store| blocking(move || save(store))))
                .await
                .transpose()?;
            let publish = async {
                for publish in publish {
                    publish.await?;
                }
                meter.committed(rows, bad_count);
                meter.was_current(current_at);
                Ok(())
            };
            // The checkpoint holds the rows, so the sources need not wait until they are published.
            let acknowledge = async {
                for (source, positions) in sources.into_iter().zip(positions.unwrap_or_default()) {
                    // A restart relies only on the checkpoint, so a failure here is just a warning.
                    if let Err(error) = source.commit(positions.splits()).await {
                        log::warn!(
                            "cannot tell {} how far the job has read: {error}",
                            source.name()
                        );
                    }
                }
            };
            tokio::join!(publish, acknowledge).0
        }));
        Ok(())
    }

    /// Waits for the commit in progress.
    async fn settle(&mut self) -> Result<()> {
        OptionFuture::from(self.commit.take()).await.unwrap_or(Ok(()))
    }
}
