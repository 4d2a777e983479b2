//! Turns a split into chunks: the lake's rows and the current rows, if the split starts with them,
//! and then its log.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{self, Reader, Split, SplitId};
use futures::stream::{self, BoxStream, StreamExt};

use super::cached::{Found, ImagePhase, finish_draft};
use super::lake::{self, LakePhase};
use super::log::{cut_back, rewritten};
use super::phases::{CurrentPhase, LogPhase};
use super::position::{self, BucketEnd, BucketPosition, BucketSplit, KeptPosition, Merge};
use super::reader::{Chunk, FlussReader};
use crate::cache::Draft;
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
            phase: Phase::First,
            draft: None,
        };
        let chunks = stream::try_unfold(reading, |mut reading| async move {
            let next = reading.next().await.map_err(|error| reading.advise(error));
            let Some(Chunk { batch, position, lag }) = next? else {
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
    /// The current rows so far, if the cache wants them.
    draft: Option<Draft>,
}

enum Phase {
    /// Before the cache has been asked for the current rows.
    First,
    /// Before a phase. After a lake's rows, it may know which of the tail's records are current.
    Start(Option<BooleanBuffer>),
    Image(Box<ImagePhase>),
    Lake(Box<LakePhase>),
    Current(Box<CurrentPhase>),
    Log(Box<LogPhase>),
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Chunk>> {
        if matches!(self.phase, Phase::First) {
            let found = Found::at(&self.reader, &self.id, self.position).await;
            (self.phase, self.draft) = match found.map_err(|e| e.context(&self.id))? {
                Found::Rows(phase) => {
                    self.leave_snapshot();
                    (Phase::Image(phase), None)
                }
                Found::Wanted(draft) => (Phase::Start(None), Some(*draft)),
                Found::Nothing => (Phase::Start(None), None),
            };
        }
        if let Phase::Start(live) = &mut self.phase {
            let live = live.take();
            self.phase = self.begin(live).await?;
        }
        let (reader, id) = (&self.reader, &self.id);
        let chunk = match (&mut self.phase, self.position) {
            (Phase::Image(phase), position) => {
                let chunk = phase.next(reader, id, position).map_err(|e| e.context(id))?;
                if chunk.position != position {
                    self.phase = Phase::Start(None);
                }
                Some(chunk)
            }
            (Phase::Lake(phase), BucketPosition::Lake(base)) => {
                let chunk = phase.next(reader, id, base, &mut self.draft).await;
                let chunk = chunk.map_err(|e| e.context(id))?;
                if !matches!(chunk.position, BucketPosition::Lake(_)) {
                    self.phase = Phase::Start(phase.live());
                    self.keep_rows(chunk.position, None).await?;
                }
                Some(chunk)
            }
            (Phase::Current(phase), BucketPosition::Current(merge)) => {
                let chunk = phase.next(reader, id, merge, &mut self.draft).await;
                let chunk = chunk.map_err(|e| e.context(id))?;
                if !matches!(chunk.position, BucketPosition::Current(_)) {
                    let witness = phase.witness();
                    self.phase = Phase::Start(None);
                    self.leave_snapshot();
                    self.keep_rows(chunk.position, witness).await?;
                }
                Some(chunk)
            }
            (Phase::Log(phase), position) => {
                let next = phase.next(position).await;
                self.witness = phase.witness;
                match next {
                    Err(error) if phase.has_lake && lake::may_have_left(&error) => {
                        Some(self.pass_expired(error).await?)
                    }
                    next => next?,
                }
            }
            _ => None,
        };
        self.position = chunk.as_ref().map_or(self.position, |chunk| chunk.position);
        Ok(chunk)
    }

    /// A read of the past has no start to change.
    fn advise(&self, error: Error) -> Error {
        match error.without_advice().filter(|_| self.reader.source.spec().shape.time().is_some()) {
            Some(cause) => {
                Error::new(error.kind(), cause).with_advice("Read it as of a later time.")
            }
            None => error,
        }
    }

    /// Tells the lease that the position's snapshot is no longer needed.
    fn leave_snapshot(&self) {
        if let BucketPosition::Current(Merge { snapshot: Some(_), .. }) = self.position {
            self.reader.lease.iter().for_each(|lease| lease.passed());
        }
    }

    /// Gives the cache the draft, if the current rows end at `position`.
    async fn keep_rows(
        &mut self,
        position: BucketPosition,
        witness: Option<Witness>,
    ) -> Result<()> {
        if let BucketPosition::Offset(offset) = position
            && let Some(draft) = self.draft.take()
        {
            let fetchers = self.reader.fetchers(&self.id, draft.columns()).await?;
            finish_draft(draft, &fetchers, &self.id, offset, witness).await;
        }
        Ok(())
    }

    async fn begin(&mut self, live: Option<BooleanBuffer>) -> Result<Phase> {
        let (reader, id) = (&self.reader, &self.id);
        let columns = self.draft.as_ref().map_or(&reader.columns[..], |draft| draft.columns());
        let fetchers = reader.fetchers(id, columns).await?;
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
                let phase = LakePhase::open(reader, fetchers, id, base, self.draft.is_some()).await;
                Ok(Phase::Lake(Box::new(phase.map_err(|e| e.context(id))?)))
            }
            BucketPosition::Current(merge) => {
                let phase = CurrentPhase::open(fetchers, id, merge, live).await;
                Ok(Phase::Current(Box::new(phase.map_err(|e| e.context(id))?)))
            }
            _ => self.begin_log(true).await,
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
                self.phase = self.begin_log(false).await?;
                self.position
            }
            None => return Err(error),
        };
        Ok(Chunk { batch: self.reader.scan.empty_batch(), position, lag: 0 })
    }

    async fn begin_log(&mut self, may_catch_up: bool) -> Result<Phase> {
        let range = (self.position, self.end);
        let phase = LogPhase::open(&self.reader, &self.id, range, self.witness, may_catch_up);
        Ok(Phase::Log(Box::new(phase.await?)))
    }
}
