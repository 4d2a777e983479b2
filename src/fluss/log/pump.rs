//! One step along a bucket's log: a fetch, and everything that can go wrong with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::batch::{self, Batch, Witness};
use super::fetcher::{Fetcher, Want};
use super::records::Run;
use super::segments::Segments;
use crate::error::{Error, ErrorKind, Result};
use crate::fluss::wire::code;
use crate::fluss::wire::messages::FetchedBucket;
use crate::fluss::{Bucket, OffsetKind};
use crate::runtime::Backoff;
use crate::source::{Counter, DRAINED_AND_DROPPED, End, Permit, Position, SplitId};

/// Below this mean size the server spends more on projecting a batch than sending it whole costs.
const TINY_BATCH: usize = 1024;
/// Small batches are joined into runs of at most this many bytes.
const MAX_RUN_BYTES: usize = 1 << 20;

const BUSY_WAIT: Duration = Duration::from_millis(5);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// For how long after its last rows a bucket counts as busy.
const BUSY_FOR: Duration = Duration::from_secs(2);

/// What to do about an offset that has expired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::fluss) enum Expiry {
    Fail,
    /// Go on from the log's start, and report the gap.
    Skip,
}

pub(super) struct Pump {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) id: Arc<SplitId>,
    pub(super) position: Position,
    pub(super) end: End,
    /// The high watermark, as last heard.
    pub(super) watermark: i64,
    /// How many more offsets the reader is likely to want.
    pub(super) wanted: u64,
    /// The last batch that was read.
    witness: Option<Witness>,
    expiry: Expiry,
    segments: Option<Segments>,
    last_rows: Option<Instant>,
    whole_batches: bool,
    alone: bool,
    /// The epoch of the connections on which the witness was last seen.
    epoch: u64,
}

/// Batches as they came, and how.
struct Fetched {
    batches: Vec<Batch>,
    projection: Option<Arc<[usize]>>,
    file: Option<Arc<str>>,
}

impl Pump {
    pub(super) fn new(
        fetcher: Arc<Fetcher>,
        id: Arc<SplitId>,
        position: Position,
        end: End,
        expiry: Expiry,
    ) -> Self {
        let watermark = if let End::Offset(end) = end { end } else { -1 };
        Self {
            fetcher,
            id,
            position,
            end,
            watermark,
            expiry,
            wanted: u64::MAX,
            witness: None,
            segments: None,
            last_rows: None,
            whole_batches: false,
            alone: false,
            epoch: 0,
        }
    }

    fn bucket(&self) -> Bucket {
        Bucket::from(&*self.id)
    }

    pub(super) fn is_done(&self) -> bool {
        self.end.offset().is_some_and(|end| self.position.offset() >= end)
    }

    /// The bytes that the next step will ask for, or `None` if it will wait for new records.
    pub(super) fn next_size(&self) -> Option<usize> {
        let known =
            self.watermark.min(self.end.offset().unwrap_or(i64::MAX)) - self.position.offset();
        u64::try_from(known)
            .ok()
            .filter(|known| *known > 0)
            .map(|known| self.fetcher.size_for(known.min(self.wanted)))
    }

    /// Moves the position on, by some runs or by none, and waits for records if need be.
    pub(super) async fn step(&mut self, permit: Option<Permit>) -> Result<Vec<Run>> {
        self.try_step(permit).await.map_err(|error| {
            let drained = self.position.offset() >= self.watermark;
            let dropped = error.kind() == ErrorKind::TableChanged && error.code().is_some();
            let error = error.context(&self.id);
            if dropped && drained { error.with_code(DRAINED_AND_DROPPED) } else { error }
        })
    }

    async fn try_step(&mut self, permit: Option<Permit>) -> Result<Vec<Run>> {
        let fetcher = Arc::clone(&self.fetcher);
        let mut permit = match (permit, self.next_size()) {
            (Some(permit), _) => permit,
            (None, Some(size)) => fetcher.budget.acquire(size).await?,
            // An idle bucket must not hold bytes that a busy one could use.
            (None, None) => fetcher.budget.empty_permit(),
        };
        let mut backoff = None;
        let fetched = loop {
            if self.is_done() {
                return Ok(Vec::new());
            }
            match self.fetch().await {
                Ok(Some(fetched)) if fetched.batches.is_empty() && self.due_end().is_none() => {
                    backoff = None
                }
                Ok(Some(fetched)) => break fetched,
                Ok(None) => {}
                Err(error) => {
                    self.recover(
                        error,
                        backoff.get_or_insert_with(|| fetcher.connection.backoff()),
                    )
                    .await?;
                    fetcher.metrics.add(Counter::Retries, 1);
                }
            }
        };
        permit.resize(fetched.batches.iter().map(Batch::size).sum())?;
        self.accept(fetched, Arc::new(permit)).await
    }

    /// Batches at the position, maybe none; or `None` if another attempt should follow at once.
    async fn fetch(&mut self) -> Result<Option<Fetched>> {
        let offset = self.position.offset();
        let size = self.next_size();
        let max_bytes = size.unwrap_or_else(|| self.fetcher.size_for(4096));
        if let Some(segments) = &mut self.segments {
            let piece = segments.read(self.fetcher.connection.storage(), offset, max_bytes).await;
            let Ok(Some(piece)) = piece else {
                self.segments = None;
                return piece.map(|_| None);
            };
            self.fetcher.metrics.add(Counter::BytesFetched, piece.bytes);
            return Ok(Some(Fetched {
                batches: piece.batches,
                projection: None,
                file: Some(piece.file),
            }));
        }
        let epoch =
            self.fetcher.connection.leader(self.fetcher.table(), self.bucket()).await?.epoch();
        if epoch != self.epoch {
            self.check_witness().await?;
            self.epoch = epoch;
        }
        let projection = self.fetcher.projection.clone().filter(|_| !self.whole_batches);
        let wait =
            if size.is_some() || self.watermark < 0 { Duration::ZERO } else { self.poll_wait() };
        let alone = std::mem::take(&mut self.alone);
        let answer = self.ask(offset, max_bytes, projection.clone(), wait, alone).await?;
        let watermark = answer.high_watermark.unwrap_or(0);
        self.watermark = self.watermark.max(watermark);
        if let Some(remote) = answer.remote {
            if !remote.segments.iter().any(|s| s.start_offset <= offset && offset < s.end_offset) {
                return Err(Error::unavailable(format!("no tiered segment holds offset {offset}")));
            }
            self.segments = Some(Segments::new(remote));
            return Ok(None);
        }
        let batches = batch::split(&mut answer.records.unwrap_or_default())?;
        if batches.is_empty() && offset < self.watermark {
            self.alone = true;
            return if alone { Err(self.no_records(watermark)) } else { Ok(None) };
        }
        Ok(Some(Fetched { batches, projection, file: None }))
    }

    async fn ask(
        &self,
        offset: i64,
        max_bytes: usize,
        projection: Option<Arc<[usize]>>,
        wait: Duration,
        alone: bool,
    ) -> Result<FetchedBucket> {
        let bucket = self.bucket();
        let leader = self.fetcher.connection.leader(self.fetcher.table(), bucket).await?;
        self.fetcher
            .fetch(Want { leader, bucket, offset, max_bytes, projection, wait, alone })
            .await
    }

    /// Why a server may have sent no whole batch for an offset that the log is known to have.
    fn no_records(&self, watermark: i64) -> Error {
        let offset = self.position.offset();
        if watermark <= offset {
            // A new leader's watermark can lag behind the old one's for a moment.
            Error::unavailable(format!(
                "the log ends at {watermark}, though it had reached {}",
                self.watermark
            ))
        } else if self.fetcher.table().definition.has_property("table.datalake.enabled", "true") {
            Error::unsupported(format!(
                "the rows from offset {offset} on live only in the table's lake, which cannot be read \
                 here. Query the lake itself, or use fluss_scan with a later start."
            ))
        } else {
            Error::unavailable(format!("the server has no whole batch at offset {offset}"))
        }
    }

    /// For how long the server may hold a fetch at the log's end.
    ///
    /// An append does not wake a held fetch: the server answers only when the wait is over. So the
    /// wait is a row's delay, and is kept short while rows are coming. There are just two lengths,
    /// so that buckets can share requests.
    fn poll_wait(&self) -> Duration {
        let busy = self.last_rows.is_some_and(|at| at.elapsed() < BUSY_FOR);
        let wait = if busy { BUSY_WAIT } else { IDLE_WAIT };
        // A request's cost grows with its buckets.
        let scale = (1 + self.fetcher.splits / 64).min(10) as u32;
        (wait * scale).min(self.fetcher.connection.options().poll_timeout)
    }

    /// The time at which the split ends, once it has come.
    fn due_end(&self) -> Option<i64> {
        match self.end {
            End::Time(millis) if millis <= chrono::Utc::now().timestamp_millis() => Some(millis),
            _ => None,
        }
    }

    /// Whether the log still holds the batch that `witness` identifies.
    async fn holds(&self, witness: Witness) -> Result<bool> {
        let projection = self.fetcher.projection.as_ref().map(|_| Arc::from([0]));
        let answer = self.ask(witness.base, 1, projection.clone(), Duration::ZERO, true).await?;
        let first = match answer.remote {
            Some(remote) => {
                let storage = self.fetcher.connection.storage();
                let mut segments = Segments::new(remote);
                loop {
                    let Some(piece) = segments.read(storage, witness.base, 64 << 10).await? else {
                        break None;
                    };
                    if let Some(batch) =
                        piece.batches.into_iter().find(|batch| batch.end > witness.base)
                    {
                        break Some(batch);
                    }
                }
            }
            None => batch::split(&mut answer.records.unwrap_or_default())?.into_iter().next(),
        };
        let first = first.ok_or_else(|| {
            Error::unavailable(format!("the log has no batch at offset {}", witness.base))
        })?;
        Ok(first.witness() == witness)
    }

    /// Fails if a server that may have restarted has cut the log back and written it anew.
    async fn check_witness(&mut self) -> Result<()> {
        if let Some(witness) = self.witness {
            match self.holds(witness).await {
                Ok(true) => {}
                Ok(false) => {
                    return Err(cut_back(format_args!(
                        "offset {} holds other rows than when it was read",
                        witness.base
                    )));
                }
                // It has expired, or the log is now too short, which the fetch will show.
                Err(e) if e.kind() == ErrorKind::OffsetOutOfRange => {}
                Err(e) => return Err(e),
            }
        }
        Ok(())
    }

    async fn recover(&mut self, error: Error, backoff: &mut Backoff) -> Result<()> {
        let fetcher = Arc::clone(&self.fetcher);
        let (connection, table) = (&fetcher.connection, fetcher.table());
        match (error.code(), error.kind()) {
            // An older batch lacks a projected column.
            (Some(code::INVALID_PROJECTION), _) if !self.whole_batches => {
                self.whole_batches = true;
                Ok(())
            }
            (Some(code::OFFSET_OUT_OF_RANGE), _) => match self.resolve_range().await? {
                true => Ok(()),
                false => backoff.after(error).await,
            },
            // A tiered segment is gone: it has expired, or its table is dropped, or it is lost.
            (None, ErrorKind::NotFound) => match self.resolve_range().await? {
                true => Ok(()),
                false => Err(error),
            },
            _ => connection.recover(table, self.bucket(), error, backoff).await,
        }
    }

    /// Deals with a position outside the log. False if it is inside after all.
    async fn resolve_range(&mut self) -> Result<bool> {
        let (connection, table, bucket) =
            (&self.fetcher.connection, self.fetcher.table(), self.bucket());
        let (earliest, latest) = futures::try_join!(
            connection.offset(table, bucket, OffsetKind::Earliest),
            connection.offset(table, bucket, OffsetKind::Latest),
        )?;
        let offset = self.position.offset();
        if offset > latest {
            return Err(cut_back(format_args!(
                "offset {offset} is beyond the end of the log, {latest}"
            )));
        }
        if offset >= earliest {
            return Ok(false);
        }
        self.position = match self.position {
            Position::Earliest(_) => Position::Earliest(earliest),
            Position::Time { millis, .. } => Position::Time { from: earliest, millis },
            _ if self.expiry == Expiry::Skip => {
                let skipped = earliest.min(self.end.offset().unwrap_or(earliest)) - offset;
                log::warn!(
                    "{}: skipped {skipped} offsets from {offset} on, which have expired",
                    self.id
                );
                self.fetcher.metrics.add(Counter::Skipped, skipped as usize);
                Position::Offset(earliest)
            }
            _ => {
                let message = format!(
                    "offset {offset} has expired (the log now starts at {earliest}). Start from 'earliest' \
                     to skip the gap, or from 'full' to reload the table."
                );
                return Err(Error::new(ErrorKind::OffsetOutOfRange, message));
            }
        };
        Ok(true)
    }

    /// Cuts fetched batches to the split's range, joins them into runs and moves past them.
    async fn accept(&mut self, fetched: Fetched, permit: Arc<Permit>) -> Result<Vec<Run>> {
        let fetcher = Arc::clone(&self.fetcher);
        let Fetched { batches, projection, file } = fetched;
        if let Some(millis) = self.due_end().filter(|_| batches.is_empty()) {
            let found = fetcher
                .connection
                .try_offsets(fetcher.table(), &[self.bucket()], OffsetKind::At(millis))
                .await?;
            self.end = found[0].map_or(self.end, End::FutureOffset);
        }
        let (count, bytes) = (batches.len(), batches.iter().map(Batch::size).sum::<usize>());
        let mut narrow = false;
        let mut runs: Vec<Run> = Vec::new();
        let (mut run_bytes, mut schema_id, first) = (0, None, self.position.offset());
        for batch in batches {
            if self.is_done() {
                break;
            }
            let offset = self.position.offset();
            if batch.end <= offset && file.is_some() {
                continue;
            }
            if batch.base > offset || batch.end <= offset {
                let error = batch.damaged(format_args!("it stands where offset {offset} belongs"));
                return Err(file.iter().fold(error, Error::context));
            }
            if matches!(self.end, End::Time(millis) if batch.committed >= millis) {
                self.end = End::Offset(offset);
                break;
            }
            if let Position::Time { millis, .. } = self.position
                && batch.committed < millis
            {
                self.position = Position::Time { from: batch.end, millis };
                continue;
            }
            if schema_id.replace(batch.schema_id) != Some(batch.schema_id) {
                if let Err(error) = fetcher.schemas.load(&fetcher.connection, batch.schema_id).await
                {
                    return Err(batch
                        .verify()
                        .err()
                        .filter(|_| projection.is_none())
                        .unwrap_or(error));
                }
                let width = fetcher.schemas.types(batch.schema_id)?.len();
                narrow |= fetcher
                    .projection
                    .as_ref()
                    .is_some_and(|columns| columns.iter().any(|c| *c >= width));
            }
            let end = batch.end.min(self.end.offset().unwrap_or(i64::MAX));
            self.position = Position::Offset(end);
            self.witness = Some(batch.witness());
            match runs.last_mut() {
                Some(run)
                    if end - run.offsets.start <= fetcher.batch_rows as i64
                        && run_bytes < MAX_RUN_BYTES =>
                {
                    run_bytes += batch.size();
                    run.offsets.end = end;
                    run.batches.push(batch);
                }
                _ => {
                    run_bytes = batch.size();
                    runs.push(Run {
                        offsets: offset..end,
                        batches: vec![batch],
                        projection: projection.clone(),
                        schemas: Arc::clone(&fetcher.schemas),
                        file: file.clone(),
                        _permit: Arc::clone(&permit),
                    });
                }
            }
        }
        if count > 0 {
            self.last_rows = Some(Instant::now());
            let offsets = self.position.offset().abs_diff(first);
            fetcher.observe(bytes, offsets as usize);
            // Once the hint is used up it was wrong, as under a filter.
            self.wanted = self.wanted.checked_sub(offsets).unwrap_or(u64::MAX);
            let tiny = if projection.is_some() { TINY_BATCH } else { 8 * TINY_BATCH };
            self.whole_batches = narrow || (count >= 16 && bytes / count < tiny);
        }
        Ok(runs)
    }
}

fn cut_back(what: std::fmt::Arguments<'_>) -> Error {
    let message =
        format!("{what}. If the log once reached that far, its server has lost rows in a crash.");
    Error::new(ErrorKind::OffsetOutOfRange, message)
}
