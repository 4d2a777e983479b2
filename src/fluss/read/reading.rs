//! Turns a split into chunks: the lake's rows and the current rows, if the split starts with them,
//! and then its log.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::runtime::Task;
use fluss_core::source::{self, Counter, Permit, Reader, Split, SplitId};
use futures::stream::{self, BoxStream, FuturesOrdered, StreamExt};

use super::assemble::{Behind, Input};
use super::current::{CurrentRows, Fetchers, Part, live_records};
use super::lake::{self, LakePhase};
use super::log::{Expiry, LogStream, Records, cut_back, rewritten};
use super::position::{self, BucketEnd, BucketPosition, BucketSplit, KeptPosition, Merge};
use super::reader::{Chunk, FlussReader, Recalled};
use crate::cache::{Key, Sequence};
use crate::format::log::batch::Witness;

impl Reader for FlussReader {
    fn read(self: Arc<Self>, split: &Split) -> Result<BoxStream<'static, Result<source::Chunk>>> {
        let (BucketSplit { id, position, end }, witness) = position::decode(split)?;
        if position.is_at(end) {
            return Ok(stream::empty().boxed());
        }
        let reading = Reading {
            reader: self,
            id: Arc::new(id),
            position,
            witness,
            end,
            phase: Phase::Start(None),
        };
        let chunks = stream::try_unfold(reading, |mut reading| async move {
            let Some(Chunk { batch, position, lag }) = reading.next().await? else {
                return Ok(None);
            };
            let witness = reading.witness.filter(|_| reading.reader.scan.resumable);
            let chunk =
                source::Chunk { batch, position: KeptPosition::new(position, witness), lag };
            chunk.encode().map(|chunk| Some((chunk, reading)))
        });
        Ok(chunks.boxed())
    }
}

/// One split, being read.
struct Reading {
    reader: Arc<FlussReader>,
    id: Arc<SplitId>,
    /// The position after the last chunk.
    position: BucketPosition,
    /// The last batch that is known to lie before the position.
    witness: Option<Witness>,
    end: BucketEnd,
    phase: Phase,
}

enum Phase {
    /// Before a phase. After a lake's rows, it may know which of the tail's records are current.
    Start(Option<BooleanBuffer>),
    Lake(Box<LakePhase>),
    Current(Box<CurrentPhase>),
    Log(Box<LogPhase>),
}

struct CurrentPhase {
    fetchers: Arc<Fetchers>,
    key: Option<Key>,
    live: Option<BooleanBuffer>,
    /// The open rows and how many of them have been read, once the cache has no more.
    open: Option<(CurrentRows, u64)>,
}

struct LogPhase {
    log: LogStream,
    key: Option<Key>,
    /// Whether a lake may stand in for offsets that have expired.
    has_lake: bool,
    /// The runs that are decoded ahead, each with its witness and the memory that it holds.
    decoding: FuturesOrdered<Task<(Chunk, Option<Witness>, Permit)>>,
    _active: Active,
}

/// Counts a split among the active splits of its reader until it is dropped.
struct Active(Arc<FlussReader>);

impl Drop for Active {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        if let Phase::Start(live) = &mut self.phase {
            let live = live.take();
            self.phase = self.begin(live).await?;
        }
        let chunk = match (&mut self.phase, self.position) {
            (Phase::Lake(phase), BucketPosition::Lake(base)) => {
                let chunk = phase.next(&self.reader, &self.id, base).await;
                let chunk = chunk.map_err(|e| e.context(&self.id))?;
                if !matches!(chunk.position, BucketPosition::Lake(_)) {
                    self.phase = Phase::Start(phase.live());
                }
                Some(chunk)
            }
            (Phase::Current(phase), BucketPosition::Current(merge)) => {
                let chunk = phase
                    .next(&self.reader, &self.id, merge)
                    .await
                    .map_err(|e| e.context(&self.id))?;
                if !matches!(chunk.position, BucketPosition::Current(_)) {
                    self.reader
                        .lease
                        .iter()
                        .filter(|_| merge.snapshot.is_some())
                        .for_each(|lease| lease.passed());
                    self.phase = Phase::Start(None);
                }
                Some(chunk)
            }
            (Phase::Log(phase), position) => {
                let (chunk, witness) = match phase.next(&self.reader, &self.id, position).await {
                    Err(error) if phase.has_lake && lake::may_have_left(&error) => {
                        Some((self.pass_expired(error).await?, None))
                    }
                    next => next?,
                }
                .unzip();
                self.witness = witness.flatten().or(self.witness);
                chunk
            }
            _ => None,
        };
        self.position = chunk.as_ref().map_or(self.position, |chunk| chunk.position);
        Ok(chunk)
    }

    async fn begin(&mut self, live: Option<BooleanBuffer>) -> Result<Phase> {
        let (reader, id) = (&self.reader, &self.id);
        let fetchers = reader.fetchers(id).await?;
        let (client, table) = (&fetchers.values.client, fetchers.values.table());
        let tail = match self.position {
            BucketPosition::Current(merge) => Some(merge),
            BucketPosition::Lake(base) => base.tail(),
            _ => None,
        };
        // The rows are counted, so they must come from the same tail as before.
        if let Some(witness) = self.witness.filter(|_| tail.is_some())
            && !client.holds(table, (&**id).into(), witness).await.map_err(|e| e.context(id))?
        {
            return Err(cut_back(rewritten(witness)).context(id));
        }
        match self.position {
            BucketPosition::Lake(base) => {
                let phase = LakePhase::open(reader, fetchers, id, base).await;
                Ok(Phase::Lake(Box::new(phase.map_err(|e| e.context(id))?)))
            }
            BucketPosition::Current(Merge { snapshot, log_from, log_to, .. }) => {
                let sequence = Sequence::Current { snapshot, log: (log_from, log_to) };
                let key = reader.cache_key(&fetchers, id, sequence).await;
                Ok(Phase::Current(Box::new(CurrentPhase { fetchers, key, live, open: None })))
            }
            _ => {
                let has_lake = reader.source.can_catch_up(table);
                Ok(self.begin_log(&fetchers, has_lake).await)
            }
        }
    }

    /// Goes on after `error` has said that the log lacks the position: in the lake, or else after the
    /// gap if the options allow that.
    async fn pass_expired(&mut self, error: Error) -> Result<Chunk> {
        let source = &self.reader.source;
        let may_skip = source.connection().options().skip_expired && source.spec().shape.is_log();
        let base = source.catch_up(&self.id, self.position.offset(), self.end).await;
        let position = match base.map_err(|e| e.context(&self.id))? {
            Some(base) => {
                (self.phase, self.witness) = (Phase::Start(None), None);
                BucketPosition::Lake(base)
            }
            None if may_skip && error.kind() == ErrorKind::OffsetOutOfRange => {
                let fetchers = self.reader.fetchers(&self.id).await?;
                self.phase = self.begin_log(&fetchers, false).await;
                self.position
            }
            None => return Err(error),
        };
        Ok(Chunk { batch: self.reader.scan.empty_batch(), position, lag: 0 })
    }

    async fn begin_log(&mut self, fetchers: &Fetchers, has_lake: bool) -> Phase {
        let (reader, id) = (&self.reader, &self.id);
        let skips = reader.source.connection().options().skip_expired && !has_lake;
        let expiry = if skips { Expiry::Skip } else { Expiry::Fail };
        let log = LogStream::new(&fetchers.values, id, self.position, self.end, expiry)
            .after(self.witness)
            .expect(reader.scan.limit);
        // Only a bounded range of a log table is cached, because there each offset is one insert.
        let plain = !fetchers.values.table().has_primary_key()
            && matches!(self.end, BucketEnd::Offset(end) if end > self.position.offset())
            && !matches!(self.position, BucketPosition::Time { .. });
        let key = if plain { reader.cache_key(fetchers, id, Sequence::Log).await } else { None };
        reader.active.fetch_add(1, Ordering::Relaxed);
        Phase::Log(Box::new(LogPhase {
            log,
            key,
            has_lake,
            decoding: FuturesOrdered::new(),
            _active: Active(Arc::clone(reader)),
        }))
    }
}

impl CurrentPhase {
    /// The next rows after `at`. The last chunk is empty, and its position is in the log.
    async fn next(&mut self, reader: &FlussReader, id: &Arc<SplitId>, at: Merge) -> Result<Chunk> {
        let chunk = |batch, merge: Merge, done| Chunk {
            batch,
            position: BucketPosition::Current(Merge { done, ..merge }),
            lag: 0,
        };
        let last = |merge: Merge| Chunk {
            batch: reader.scan.empty_batch(),
            position: BucketPosition::Offset(merge.log_to),
            lag: 0,
        };
        let (current, passed) = match &mut self.open {
            Some(open) => open,
            closed => {
                match self
                    .key
                    .map(|key| reader.recall(id, key, at.done as i64, i64::MAX))
                    .transpose()?
                {
                    Some(Recalled::Batch(batch, done)) => return Ok(chunk(batch, at, done as u64)),
                    Some(Recalled::End) => return Ok(last(at)),
                    _ => {}
                }
                let current = CurrentRows::open(&self.fetchers, id, at, self.live.take()).await?;
                self.key = self.key.filter(|_| current.merge == at && current.is_repeatable());
                closed.insert((current, 0))
            }
        };
        let merge = current.merge;
        let Some(part) = current.next().await? else {
            if let (Some(cache), Some(key)) = (&reader.cache, self.key) {
                cache.finish(key, &reader.columns, *passed as i64);
            }
            return Ok(last(merge));
        };
        let started = Instant::now();
        // Rows up to `at.done` were given out before, by an earlier process or by the cache.
        let mut emit = |count: usize, column: &dyn Fn(usize) -> Result<ArrayRef>| {
            let seen = usize::try_from(at.done.saturating_sub(*passed)).unwrap_or(count).min(count);
            let keep = (seen > 0)
                .then(|| BooleanArray::from(BooleanBuffer::collect_bool(count, |row| row >= seen)));
            let cache_at = self.key.map(|key| (key, *passed as i64));
            *passed += count as u64;
            reader.assemble(
                Input { id, rows: count, column, behind: Behind::Nothing },
                &mut |_| Ok(keep.clone()),
                cache_at,
            )
        };
        let batch = match &part {
            Part::Base(columns) => emit(columns.rows, &|index| columns.get(index))?,
            Part::Tail(run, live) => {
                let records: Records<'_> = run.records(&reader.columns)?;
                match live
                    .as_ref()
                    .map(|live| live_records(live, merge.log_from, &records.offsets()))
                {
                    Some(live) => emit(live.true_count(), &|index| {
                        Ok(arrow::compute::filter(&records.column(index)?, &live)?)
                    })?,
                    None => emit(records.rows, &|index| records.column(index))?,
                }
            }
        };
        reader.scan.metrics.add(Counter::DecodeNanos, started.elapsed().as_nanos() as usize);
        Ok(chunk(batch, merge, at.done.max(*passed)))
    }
}

impl LogPhase {
    /// The next chunk, and the last batch that it was made from.
    async fn next(
        &mut self,
        reader: &Arc<FlussReader>,
        id: &Arc<SplitId>,
        last: BucketPosition,
    ) -> Result<Option<(Chunk, Option<Witness>)>> {
        let Self { log, key, decoding, .. } = self;
        let key = *key;
        if let (Some(key), true, Some((position, BucketEnd::Offset(end)))) =
            (key, decoding.is_empty(), log.at_rest())
            && let Recalled::Batch(batch, next) = reader.recall(id, key, position.offset(), end)?
        {
            *position = BucketPosition::Offset(next);
            return Ok(Some((Chunk { batch, position: *position, lag: end.abs_diff(next) }, None)));
        }
        let worth_fetching = |offset| reader.must_fetch(key, offset);
        // With a split for each core, decoding in place keeps the columns in that core's cache.
        // With fewer, the idle cores decode ahead.
        let active = reader.active.load(Ordering::Relaxed).max(1);
        let idle_cores = runtime::cores().saturating_sub(active.min(reader.scan.pollers));
        let ahead = (4 * idle_cores).div_ceil(active);
        let mut own = None;
        if decoding.is_empty() {
            own = log.next(worth_fetching).await?;
            if own.is_none() {
                let moved = log
                    .at_rest()
                    .map(|(position, _)| *position)
                    .filter(|position| *position != last);
                let batch = reader.scan.empty_batch();
                return Ok(moved.map(|position| (Chunk { batch, position, lag: 0 }, None)));
            }
        }
        while decoding.len() < ahead
            && let Some((run, permit)) = log.next_if_ready(worth_fetching)
        {
            let (reader, id, watermark) = (Arc::clone(reader), Arc::clone(id), log.watermark());
            decoding.push_back(runtime::compute(move || {
                Ok((reader.decode(&id, &run, key, watermark)?, run.witness(), permit))
            }));
        }
        Ok(match own {
            Some(run) => Some((reader.decode(id, &run, key, log.watermark())?, run.witness())),
            None => decoding.next().await.transpose()?.map(|(chunk, witness, _)| (chunk, witness)),
        })
    }
}
