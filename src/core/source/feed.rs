//! Several splits as one stream, which takes on new splits as they appear.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::stream::{self, BoxStream, FuturesUnordered, Stream, StreamExt, StreamFuture};

use super::contract::{Chunk, Reader};
use super::split::{Split, SplitId};
use crate::error::Result;

/// The error code by which a reader says that its split was dropped after all known rows were read.
pub const DRAINED_AND_DROPPED: i32 = i32::MIN;

type Events = BoxStream<'static, Result<Event>>;

/// What a feed yields.
#[derive(Debug)]
pub enum Event {
    Chunk(Arc<SplitId>, Chunk),
    /// A split has appeared. Its chunks follow.
    Added(Split),
    /// A split has been read to its end.
    Ended(Arc<SplitId>),
    /// A split's partition or table was dropped after all its known rows had been read.
    Retired(Arc<SplitId>),
}

/// The events of some splits, in no order between splits.
pub struct Feed {
    reader: Arc<dyn Reader>,
    is_lenient: bool,
    reading: FuturesUnordered<StreamFuture<Events>>,
    /// The split of the last chunk. It is read on at the next poll, unless it is held before that.
    last: Option<(Arc<SplitId>, Events)>,
    held: BTreeMap<Arc<SplitId>, Events>,
}

impl Feed {
    /// Reads `splits`, and every split that `discovered` brings.
    ///
    /// A stream that discovers splits expects partitions to come and go. In such a stream a dropped
    /// partition is retired and is no error, provided that the reader had caught up with it.
    pub fn new(
        reader: Arc<dyn Reader>,
        splits: &[Split],
        discovered: Option<BoxStream<'static, Result<Split>>>,
    ) -> Self {
        let feed = Self {
            reader,
            is_lenient: discovered.is_some(),
            reading: FuturesUnordered::new(),
            last: None,
            held: BTreeMap::new(),
        };
        splits.iter().for_each(|split| feed.read(split));
        if let Some(discovered) = discovered {
            feed.reading
                .push(discovered.map(|split| split.map(Event::Added)).boxed().into_future());
        }
        feed
    }

    fn read(&self, split: &Split) {
        let (id, is_lenient) = (Arc::new(split.id.clone()), self.is_lenient);
        let ended = stream::iter([Ok(Event::Ended(Arc::clone(&id)))]);
        let chunks = Arc::clone(&self.reader).read(split);
        let chunks = chunks.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        let events = chunks.map(move |chunk| match chunk {
            Ok(chunk) => Ok(Event::Chunk(Arc::clone(&id), chunk)),
            Err(e) if is_lenient && e.code() == Some(DRAINED_AND_DROPPED) => {
                Ok(Event::Retired(Arc::clone(&id)))
            }
            Err(e) => Err(e),
        });
        self.reading.push(events.chain(ended).boxed().into_future());
    }

    /// Stops reading the split of the chunk that was just yielded, until it is released.
    pub fn hold(&mut self) {
        self.held.extend(self.last.take());
    }

    /// Reads on in the held splits that `is_due` picks. The feed must be polled afterwards.
    pub fn release(&mut self, mut is_due: impl FnMut(&SplitId) -> bool) {
        for (_, events) in self.held.extract_if(.., |id, _| is_due(id)) {
            self.reading.push(events.into_future());
        }
    }
}

impl Stream for Feed {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if let Some((_, events)) = self.last.take() {
            self.reading.push(events.into_future());
        }
        loop {
            let Some((event, rest)) = ready!(self.reading.poll_next_unpin(cx)) else {
                return if self.held.is_empty() { Poll::Ready(None) } else { Poll::Pending };
            };
            match &event {
                None => continue,
                Some(Ok(Event::Chunk(id, _))) => self.last = Some((Arc::clone(id), rest)),
                Some(Ok(Event::Added(split))) => {
                    self.read(split);
                    self.reading.push(rest.into_future());
                }
                Some(Ok(Event::Ended(_) | Event::Retired(_))) => {}
                Some(Err(_)) => {
                    self.reading.clear();
                    self.held.clear();
                }
            }
            return Poll::Ready(event);
        }
    }
}
