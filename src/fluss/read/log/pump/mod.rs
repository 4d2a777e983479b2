//! One step along a bucket's log: what to ask the server for, and when to ask again.

mod accept;
mod recovery;

use std::sync::Arc;
use std::time::{Duration, Instant};

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{Counter, DRAINED_AND_DROPPED, Permit, SplitId};

use super::fetcher::{Fetcher, Want};
use super::oversized::too_large;
use super::records::Run;
use super::segments::{Ahead, Segments, gap_at};
use crate::format::log::batch;
use crate::format::log::batch::{Batch, Witness};
use crate::meta::Bucket;
use crate::read::position::{BucketEnd, BucketPosition};

/// How many offsets are asked for where the log's end is not known.
const UNKNOWN_OFFSETS: u64 = 4096;
/// The most that one read of a tiered segment takes. Several such reads are quicker than a large one.
const RANGE_BYTES: usize = 2 << 20;
const BUSY_WAIT: Duration = Duration::from_millis(5);
const IDLE_WAIT: Duration = Duration::from_millis(50);
/// For how long after its last rows a bucket counts as busy.
const BUSY_FOR: Duration = Duration::from_secs(2);

/// What to do about offsets that the log no longer has: they have expired, or were cut off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Expiry {
    Fail,
    /// Go on from the first record that has not been read, and report the gap.
    Skip,
}

/// The state of one range of a log between fetches.
pub(super) struct Pump {
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) id: Arc<SplitId>,
    pub(super) position: BucketPosition,
    pub(super) end: BucketEnd,
    /// The high watermark, as last heard.
    pub(super) watermark: i64,
    /// How many more offsets the reader is likely to want.
    pub(super) wanted: u64,
    /// The last batch that was read.
    pub(super) witness: Option<Witness>,
    expiry: Expiry,
    segments: Option<Segments>,
    last_rows: Option<Instant>,
    /// Whether to fetch without the projection, because batches are tiny or lack a column.
    whole_batches: bool,
    /// Whether the server has left a batch out of a projected answer. It does so with empty
    /// batches: always in 0.7, and in later releases when the fetch has room for only that batch.
    omits_batches: bool,
    /// Whether the next fetch gets a request of its own.
    alone: bool,
    /// The epoch of the connections on which the witness was last seen.
    epoch: u64,
}

/// The batches of one fetch, and how they were fetched.
struct Fetched {
    batches: Vec<Batch>,
    projection: Option<Arc<[usize]>>,
    file: Option<Arc<str>>,
    /// If the server filtered, the offset up to which it has searched for matches.
    filtered_to: Option<i64>,
}

impl Fetched {
    fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.filtered_to.is_none()
    }
}

impl Pump {
    pub(super) fn new(
        fetcher: Arc<Fetcher>,
        id: Arc<SplitId>,
        position: BucketPosition,
        end: BucketEnd,
        expiry: Expiry,
    ) -> Self {
        let watermark = if let BucketEnd::Offset(end) = end { end } else { -1 };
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
            omits_batches: false,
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
            // The first fetch of a stream may find a backlog, as may those of all other buckets.
            (None, None) if self.watermark < 0 => {
                fetcher.budget.acquire(fetcher.size_for(UNKNOWN_OFFSETS)).await?
            }
            // An idle bucket must not hold bytes that a busy bucket could use.
            (None, None) => fetcher.budget.empty_permit(),
        };
        let mut backoff = None;
        let fetched = loop {
            if self.is_done() {
                return Ok(Vec::new());
            }
            match self.fetch().await {
                Ok(Some(fetched)) if fetched.is_empty() && self.due_end().is_none() => {
                    permit.release();
                    backoff = None
                }
                Ok(Some(fetched)) => break fetched,
                Ok(None) => {}
                Err(error) => {
                    self.recover(error, backoff.get_or_insert_with(|| fetcher.client.backoff()))
                        .await?;
                    fetcher.metrics.add(Counter::Retries, 1);
                }
            }
        };
        let bytes = fetched.batches.iter().map(Batch::size).sum();
        permit.resize(bytes).map_err(|refusal| too_large(self.position.offset(), &refusal))?;
        self.accept(fetched, Arc::new(permit)).await
    }

    /// Batches at the position, maybe none; or `None` if another attempt should follow at once.
    async fn fetch(&mut self) -> Result<Option<Fetched>> {
        let offset = self.position.offset();
        let size = self.next_size();
        let max_bytes = size.unwrap_or_else(|| self.fetcher.size_for(UNKNOWN_OFFSETS));
        if let Some(segments) = &mut self.segments {
            let end_offset = self.watermark.min(self.end.offset().unwrap_or(i64::MAX));
            let offsets = u64::try_from(end_offset - offset).unwrap_or(0).min(self.wanted);
            let (budget, bytes) = (&self.fetcher.budget, self.fetcher.expected_bytes(offsets));
            let ahead = Some(Ahead { budget, bytes, end_offset });
            let piece = segments.read(offset, max_bytes.min(RANGE_BYTES), ahead).await;
            let Ok(Some(piece)) = piece else {
                self.segments = None;
                return piece.map(|_| None);
            };
            self.fetcher.metrics.add(Counter::BytesFetched, piece.bytes);
            return Ok(Some(Fetched {
                batches: piece.batches,
                projection: None,
                file: Some(piece.file),
                filtered_to: None,
            }));
        }
        let plain = self.want(offset, max_bytes).await?;
        let epoch = plain.leader.epoch();
        if epoch != self.epoch {
            let intact = self.check_witness().await?;
            self.epoch = epoch;
            if !intact {
                return Ok(None);
            }
        }
        let projection =
            self.fetcher.projection.clone().filter(|_| !self.whole_batches && !self.omits_batches);
        // A start or an end in time is found by the batches' commit times, so it needs them all.
        let timed = matches!(self.position, BucketPosition::Time { .. })
            || matches!(self.end, BucketEnd::Time(_));
        let filter = self.fetcher.filter.clone().filter(|_| !timed);
        let filtered = filter.is_some();
        let wait =
            if size.is_some() || self.watermark < 0 { Duration::ZERO } else { self.poll_wait() };
        let alone = std::mem::take(&mut self.alone);
        let want = Want { projection: projection.clone(), filter, wait, alone, ..plain };
        let answer = self.fetcher.fetch(want).await?;
        let watermark = answer.high_watermark.unwrap_or(0);
        self.watermark = self.watermark.max(watermark);
        if let Some(remote) = answer.remote {
            if let Some((next, lost)) = gap_at(&remote, offset) {
                return self.pass_gap(next, lost).await.map(|()| None);
            }
            if !remote.segments.iter().any(|s| s.start_offset <= offset && offset < s.end_offset) {
                return Err(Error::unavailable(format!("no tiered segment holds offset {offset}")));
            }
            self.segments = Some(Segments::new(self.fetcher.client.storage(), remote, offset));
            return Ok(None);
        }
        let mut batches = batch::split(&mut answer.records.unwrap_or_default())?;
        let mut filtered_to = None;
        if filtered {
            // In search of a match the server can run past the watermark, and skip rows there.
            let reached = batches.last().map(|batch| batch.end).max(answer.filtered_to);
            filtered_to = reached.map(|to| to.min(watermark)).filter(|to| *to > offset);
            batches.retain(|batch| batch.base < watermark);
        } else if projection.is_some() {
            let none = batches.is_empty() && alone && offset < watermark;
            if none || has_gap(offset, &batches) {
                (self.omits_batches, self.alone) = (true, alone);
                return Ok(None);
            }
        }
        let fetched = Fetched { batches, projection, file: None, filtered_to };
        if fetched.is_empty() && offset < self.watermark {
            self.alone = true;
            return if alone { Err(self.no_records(watermark)) } else { Ok(None) };
        }
        Ok(Some(fetched))
    }

    /// A fetch of the batches as they are stored, which the server answers at once.
    async fn want(&self, offset: i64, max_bytes: usize) -> Result<Want> {
        let (client, table, bucket) = (&self.fetcher.client, self.fetcher.table(), self.bucket());
        let leader = client.leader(table, bucket).await?;
        Ok(Want {
            leader,
            bucket,
            routing_count: client.routing_count(table, bucket),
            offset,
            max_bytes,
            projection: None,
            filter: None,
            wait: Duration::ZERO,
            alone: false,
        })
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
        (wait * scale).min(self.fetcher.client.options().poll_timeout)
    }

    /// The time at which the split ends, once it has come.
    fn due_end(&self) -> Option<i64> {
        match self.end {
            BucketEnd::Time(millis) if millis <= chrono::Utc::now().timestamp_millis() => {
                Some(millis)
            }
            _ => None,
        }
    }
}

/// Whether some offset from `offset` to the end of `batches` is in none of them.
fn has_gap(offset: i64, batches: &[Batch]) -> bool {
    let ends = std::iter::once(offset).chain(batches.iter().map(|batch| batch.end));
    ends.zip(batches).any(|(end, next)| next.base > end)
}
