//! A range of a split's log as chunks, from the cache as far as that has them.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fluss_core::error::Result;
use fluss_core::runtime;
use fluss_core::runtime::Task;
use fluss_core::source::{Counter, Permit, SplitId};
use futures::stream::{FuturesOrdered, StreamExt};

use crate::format::log::batch::Witness;
use crate::read::assemble::{Behind, Input};
use crate::read::cached::{Keeping, Recalled};
use crate::read::current::Fetchers;
use crate::read::log::{Expiry, LogStream, Run};
use crate::read::position::{BucketEnd, BucketPosition};
use crate::read::reader::{Chunk, FlussReader};

pub(in crate::read) struct LogPhase {
    reader: Arc<FlussReader>,
    fetchers: Arc<Fetchers>,
    id: Arc<SplitId>,
    log: LogStream,
    keeping: Option<Keeping>,
    /// Whether a lake may stand in for offsets that have expired.
    pub(in crate::read) has_lake: bool,
    /// The last batch that is known to lie before the position.
    pub(in crate::read) witness: Option<Witness>,
    /// The runs that are decoded ahead, each with its witness and the memory that it holds.
    decoding: FuturesOrdered<Task<(Chunk, Option<Witness>, Permit)>>,
}

impl LogPhase {
    /// It counts among the active splits of `reader` until it is dropped.
    pub(in crate::read) async fn open(
        reader: &Arc<FlussReader>,
        id: &Arc<SplitId>,
        (from, end): (BucketPosition, BucketEnd),
        witness: Option<Witness>,
        may_catch_up: bool,
    ) -> Result<Self> {
        let fetchers = reader.fetchers(id, &reader.columns).await?;
        let has_lake = may_catch_up && reader.source.can_catch_up(fetchers.values.table());
        let is_past = reader.source.spec().shape.time().is_some();
        let skips = reader.source.connection().options().skip_expired && !has_lake && !is_past;
        let expiry = if skips { Expiry::Skip } else { Expiry::Fail };
        let log = LogStream::new(&fetchers.values, id, from, end, expiry);
        // Only a bounded range of a log table is cached, because there each offset is one insert.
        let is_plain = !fetchers.values.table().has_primary_key()
            && matches!(end, BucketEnd::Offset(end) if end > from.offset())
            && !matches!(from, BucketPosition::Time { .. });
        let keeping = if is_plain { Keeping::of_log(reader, &fetchers, id).await } else { None };
        reader.active.fetch_add(1, Ordering::Relaxed);
        Ok(Self {
            log: log.after(witness).expect(reader.scan.limit),
            reader: Arc::clone(reader),
            id: Arc::clone(id),
            fetchers,
            keeping,
            has_lake,
            witness,
            decoding: FuturesOrdered::new(),
        })
    }

    /// The next chunk after the position `last`.
    pub(in crate::read) async fn next(&mut self, last: BucketPosition) -> Result<Option<Chunk>> {
        if let Some(chunk) = self.recall().await? {
            return Ok(Some(chunk));
        }
        let Self { reader, id, log, keeping, decoding, .. } = self;
        let worth_fetching = |at| keeping.as_ref().is_none_or(|k| k.must_fetch(reader, at));
        // With a split for each core, decoding in place keeps the columns in that core's cache.
        // With fewer, the idle cores decode ahead.
        let active = reader.active.load(Ordering::Relaxed).max(1);
        let idle_cores = runtime::cores().saturating_sub(active.min(reader.scan.pollers));
        let ahead = (4 * idle_cores).div_ceil(active);
        let mut own = None;
        if decoding.is_empty() {
            own = log.next(worth_fetching).await?;
            if own.is_none() {
                return Ok(self.finish(last).await);
            }
        }
        while decoding.len() < ahead
            && let Some((run, permit)) = log.next_if_ready(worth_fetching)
        {
            let (reader, id, watermark) = (Arc::clone(reader), Arc::clone(id), log.watermark());
            let keeping = keeping.clone();
            decoding.push_back(runtime::compute(move || {
                Ok((
                    decode(&reader, &id, &run, keeping.as_ref(), watermark)?,
                    run.witness(),
                    permit,
                ))
            }));
        }
        let next = match own {
            Some(run) => {
                Some((decode(reader, id, &run, keeping.as_ref(), log.watermark())?, run.witness()))
            }
            None => decoding.next().await.transpose()?.map(|(chunk, witness, _)| (chunk, witness)),
        };
        let (chunk, witness) = next.unzip();
        self.witness = witness.flatten().or(self.witness);
        Ok(chunk)
    }

    /// The next chunk from the cache, if nothing has been fetched ahead.
    async fn recall(&mut self) -> Result<Option<Chunk>> {
        let (Some(keeping), true, Some((position, BucketEnd::Offset(end)))) =
            (&mut self.keeping, self.decoding.is_empty(), self.log.at_rest())
        else {
            return Ok(None);
        };
        loop {
            match keeping.recall(&self.reader, &self.id, position.offset(), end)? {
                Recalled::Batch(batch, next) => {
                    *position = BucketPosition::Offset(next);
                    return Ok(Some(Chunk { batch, position: *position, lag: end.abs_diff(next) }));
                }
                // If the witness cannot be checked, the fetch meets the same fault and deals with it.
                Recalled::Unknown => match keeping.open_shelf(&self.fetchers).await {
                    Ok(true) => {}
                    Ok(false) => return Ok(None),
                    Err(_) => break,
                },
                Recalled::End => return Ok(None),
            }
        }
        self.keeping = None;
        Ok(None)
    }

    /// A last, empty chunk if the position has moved on from `last` without rows.
    async fn finish(&mut self, last: BucketPosition) -> Option<Chunk> {
        if let Some((keeping, witness)) = self.keeping.take().zip(self.witness) {
            keeping.commit(&self.fetchers, &self.id, witness).await;
        }
        let position =
            self.log.at_rest().map(|(position, _)| *position).filter(|at| *at != last)?;
        Some(Chunk { batch: self.reader.scan.empty_batch(), position, lag: 0 })
    }
}

impl Drop for LogPhase {
    fn drop(&mut self) {
        self.reader.active.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Makes the scan's batch from `run`, and offers the cache each column that is decoded for it.
fn decode(
    reader: &FlussReader,
    id: &SplitId,
    run: &Run,
    keeping: Option<&Keeping>,
    watermark: i64,
) -> Result<Chunk> {
    let started = Instant::now();
    let records = run.records(&reader.columns).map_err(|e| e.context(id))?;
    let keeping = keeping.filter(|_| run.offsets.end - run.offsets.start == records.rows as i64);
    let column = |index| {
        let values = records.column(index)?;
        keeping.iter().for_each(|keeping| keeping.put(reader, index, run.offsets.start, &values));
        Ok(values)
    };
    let input =
        Input { id, rows: records.rows, column: &column, behind: Behind::Records(&records) };
    let batch = reader.assemble(&input, &mut |_| Ok(None));
    reader.scan.metrics.add(Counter::DecodeNanos, started.elapsed().as_nanos() as usize);
    Ok(Chunk {
        batch: batch.map_err(|e| e.context(id))?,
        position: BucketPosition::Offset(run.offsets.end),
        lag: u64::try_from(watermark - run.offsets.end).unwrap_or(0),
    })
}
