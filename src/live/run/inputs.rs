//! A dataflow's inputs, read in turn, with their positions and their watermarks.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use arrow::array::RecordBatch;
use fluss_core::error::Result;
use fluss_core::runtime::{self, Task};
use fluss_core::source::{Event, Source, SplitId};
use fluss_provider::{ChangeStream, Checkpoint};
use futures::FutureExt;

use super::marks::Marks;
use crate::calc::evaluate;
use crate::dataflow::{Input, Watermark};
use crate::settings::Idleness;
use crate::time::millis;

/// For how long a split is silent before its server is asked whether it has caught up.
const PATIENCE: Duration = Duration::from_secs(1);

/// The question whether some splits have rows waiting, and the watermark for those that have none.
struct Probe {
    splits: Vec<SplitId>,
    target: i64,
    backlog: Task<Vec<u64>>,
}

struct Reading {
    source: Arc<dyn Source>,
    stream: ChangeStream,
    watermark: Option<Watermark>,
    marks: Marks,
    probe: Option<Probe>,
    /// Whether it ends at the present, and a later run reads on.
    pauses: bool,
    has_ended: bool,
}

pub(super) struct Inputs {
    all: Vec<Reading>,
    turn: usize,
}

impl Reading {
    async fn open(input: Input, stored: Option<&Checkpoint>, times: &[i64]) -> Result<Self> {
        let Input { source, until_now, demand, watermark } = input;
        let mut splits = stored.map(|stored| stored.splits().to_vec());
        if let (Some(_), Some(splits)) = (&until_now, &mut splits) {
            // A resumed read keeps its old ends, unless it has been a stream in between.
            *splits = source.resume(std::mem::take(splits)).await?.splits;
        }
        let (pauses, source) = (until_now.is_some(), until_now.unwrap_or(source));
        let stream = ChangeStream::open(Arc::clone(&source), splits.as_deref(), &demand).await?;
        let mut marks = Marks::new(times.first().copied().unwrap_or(i64::MIN));
        let known = stored.iter().flat_map(|stored| stored.splits()).map(|split| &split.id);
        let known: std::collections::HashMap<_, _> =
            known.zip(times.iter().skip(1).copied()).collect();
        for split in stream.checkpoint().splits() {
            marks.add(split.id.clone(), known.get(&split.id).copied(), source.is_in_base(split));
        }
        Ok(Self { source, stream, watermark, marks, probe: None, pauses, has_ended: false })
    }

    /// Notes an event. Returns its split and its rows, if it is a chunk.
    fn note(&mut self, event: Event) -> Result<Option<(Arc<SplitId>, RecordBatch)>> {
        match event {
            Event::Chunk(id, chunk) => {
                let time = match &self.watermark {
                    Some(watermark) if chunk.batch.num_rows() > 0 => {
                        let times = evaluate(&watermark.expr, &chunk.batch)
                            .map_err(|e| e.context("WATERMARK"))?;
                        arrow::compute::max(&millis(&times)?)
                    }
                    _ => None,
                };
                let is_in_base =
                    || self.stream.split(&id).is_some_and(|split| self.source.is_in_base(split));
                self.marks.advance(&id, time, chunk.lag, is_in_base);
                return Ok(Some((id, chunk.batch)));
            }
            Event::Added(split) => {
                self.marks.add(split.id.clone(), None, self.source.is_in_base(&split))
            }
            Event::Ended(id) => self.marks.end(&id),
            Event::Retired(id) => self.marks.remove(&id),
        }
        Ok(None)
    }

    /// The watermark that a split which has caught up may take. `highest` is that of all inputs.
    fn target(&self, highest: i64) -> i64 {
        match self.watermark.as_ref().map(|watermark| watermark.idleness) {
            Some(Idleness::WithinTable) => self.marks.highest,
            Some(Idleness::After(_)) => highest,
            Some(Idleness::Never) | None => i64::MIN,
        }
    }

    fn ask(&mut self, highest: i64) {
        let patience = match self.watermark {
            Some(Watermark { idleness: Idleness::After(patience), .. }) => patience,
            _ => PATIENCE,
        };
        let target = self.target(highest);
        let splits = self.marks.silent(patience, target);
        let positions: Vec<_> =
            splits.iter().filter_map(|id| self.stream.split(id).cloned()).collect();
        if !splits.is_empty() {
            let source = Arc::clone(&self.source);
            let backlog = runtime::spawn(async move { source.backlog(&positions).await });
            self.probe = Some(Probe { splits, target, backlog });
        }
    }

    /// Takes the answer to the probe, and returns whether it has come.
    fn hear(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(backlog)) =
            self.probe.as_mut().map(|probe| probe.backlog.poll_unpin(cx))
        else {
            return false;
        };
        match (backlog, self.probe.take()) {
            (Ok(backlog), Some(Probe { splits, target, .. })) => {
                splits
                    .iter()
                    .zip(backlog)
                    .for_each(|(id, backlog)| self.marks.learn(id, backlog > 0, target));
            }
            // The readers meet the same fault, and report it if it lasts.
            (Err(error), _) => {
                log::debug!("cannot tell whether {} has caught up: {error}", self.source.name())
            }
            (Ok(_), None) => {}
        }
        true
    }
}

impl Inputs {
    /// `positions` and `times` are what a checkpoint has for each input.
    pub(super) async fn open(
        inputs: Vec<Input>,
        positions: &[Checkpoint],
        times: &[Vec<i64>],
    ) -> Result<Self> {
        let mut all = Vec::new();
        for (index, input) in inputs.into_iter().enumerate() {
            all.push(
                Reading::open(
                    input,
                    positions.get(index),
                    times.get(index).map_or(&[], Vec::as_slice),
                )
                .await?,
            );
        }
        Ok(Self { all, turn: 0 })
    }

    /// The next batch with the number of its input, or `None` when all have ended.
    pub(super) fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<(usize, RecordBatch)>>> {
        if self.all.iter_mut().fold(false, |heard, input| input.hear(cx) | heard) {
            self.align(None);
        }
        // An event of one input can release the splits of another.
        let mut silent = 0;
        while silent < self.all.len() {
            self.turn = (self.turn + 1) % self.all.len();
            let input = &mut self.all[self.turn];
            let event = if input.has_ended { Poll::Pending } else { input.stream.poll_event(cx) };
            match event? {
                Poll::Pending => silent += 1,
                Poll::Ready(None) => input.has_ended = true,
                Poll::Ready(Some(event)) => {
                    let chunk = input.note(event)?;
                    silent = 0;
                    self.align(chunk.as_ref().map(|(id, _)| &**id));
                    if let Some((_, batch)) = chunk.filter(|(_, batch)| batch.num_rows() > 0) {
                        return Poll::Ready(Ok(Some((self.turn, batch))));
                    }
                }
            }
        }
        if self.all.iter().all(|input| input.has_ended) {
            Poll::Ready(Ok(None))
        } else {
            Poll::Pending
        }
    }

    /// Holds the split that has just been read if it is far ahead, and releases those that no longer are.
    /// Otherwise a backfill would keep every window between the fastest split and the slowest open.
    fn align(&mut self, read: Option<&SplitId>) {
        let timed = self.all.iter().filter(|input| input.watermark.is_some());
        let slowest = timed.filter_map(|input| input.marks.slowest()).min().unwrap_or(i64::MAX);
        for (index, Reading { watermark, marks, stream, .. }) in self.all.iter_mut().enumerate() {
            let Some(watermark) = watermark else { continue };
            let limit = slowest.saturating_add(watermark.max_drift.as_millis() as i64);
            stream.feed().release(|id| !marks.holds(id, limit));
            if index == self.turn && read.is_some_and(|id| marks.holds(id, limit)) {
                stream.feed().hold();
            }
        }
    }

    fn highest(&self) -> i64 {
        self.all.iter().map(|input| input.marks.highest).max().unwrap_or(i64::MIN)
    }

    /// Asks about the silent splits of the inputs whose event time counts, or with `all` of every input.
    pub(super) fn ask(&mut self, all: bool) {
        let highest = self.highest();
        let asks =
            |input: &&mut Reading| input.probe.is_none() && (all || input.watermark.is_some());
        self.all.iter_mut().filter(asks).for_each(|input| input.ask(highest));
    }

    pub(super) fn has_event_time(&self) -> bool {
        self.all.iter().any(|input| input.watermark.is_some())
    }

    /// The watermark of each input.
    pub(super) fn watermarks(&mut self) -> Vec<i64> {
        let highest = self.highest();
        let watermark = |input: &mut Reading| {
            let is_over = !input.pauses && !input.source.is_unbounded();
            input.marks.watermark(if is_over && input.watermark.is_some() {
                i64::MAX
            } else {
                input.target(highest)
            })
        };
        self.all.iter_mut().map(watermark).collect()
    }

    /// The lowest of `watermarks` that counts, once there is one.
    pub(super) fn lowest(&self, watermarks: &[i64]) -> Option<i64> {
        let timed = self.all.iter().zip(watermarks).filter(|(input, _)| input.watermark.is_some());
        timed.map(|(_, time)| *time).min().filter(|time| ![i64::MIN, i64::MAX].contains(time))
    }

    /// What [`Self::open`] takes as `times`.
    pub(super) fn times(&self) -> Vec<Vec<i64>> {
        self.all.iter().map(|input| input.marks.times()).collect()
    }

    /// Whether all that the sources were last known to hold has been read.
    pub(super) fn is_current(&self) -> bool {
        self.all.iter().all(|input| input.marks.is_current())
    }

    /// Whether a later run would find more, though they have ended.
    pub(super) fn pause(&self) -> bool {
        self.all.iter().any(|input| input.pauses)
    }

    pub(super) fn sources(&self) -> Vec<Arc<dyn Source>> {
        self.all.iter().map(|input| Arc::clone(&input.source)).collect()
    }

    pub(super) fn positions(&self) -> Vec<Checkpoint> {
        self.all.iter().map(|input| input.stream.checkpoint()).collect()
    }

    pub(super) fn sum(&self, measure: fn(&ChangeStream) -> u64) -> u64 {
        self.all.iter().map(|input| measure(&input.stream)).sum()
    }
}
