//! Several splits as one stream, which takes on new splits as they appear.

use std::sync::Arc;

use futures::stream::{self, BoxStream, SelectAll, StreamExt};

use super::contract::{Chunk, Reader};
use super::split::{Split, SplitId};
use crate::error::Result;

/// The error code by which a reader says that its split was dropped after all known rows were read.
pub const DRAINED_AND_DROPPED: i32 = i32::MIN;

/// What a feed yields.
#[derive(Debug)]
pub enum Event {
    Chunk(Arc<SplitId>, Chunk),
    /// A split has appeared. Its chunks follow.
    Added(Split),
    /// A split's partition or table was dropped after all its known rows had been read.
    Retired(Arc<SplitId>),
}

/// Reads `splits`, and every split that `discovered` brings, in no order between splits.
///
/// A stream that discovers splits expects partitions to come and go. In such a stream a dropped
/// partition is retired and is no error, provided that the reader had caught up with it.
pub fn feed(
    reader: Arc<dyn Reader>,
    splits: Vec<Split>,
    discovered: Option<BoxStream<'static, Result<Split>>>,
) -> BoxStream<'static, Result<Event>> {
    let lenient = discovered.is_some();
    let read = move |split: Split| {
        let id = Arc::new(split.id.clone());
        let chunks = Arc::clone(&reader).read(&split);
        let chunks = chunks.unwrap_or_else(|error| stream::iter([Err(error)]).boxed());
        let events = chunks.map(move |chunk| match chunk {
            Ok(chunk) => Ok(Event::Chunk(Arc::clone(&id), chunk)),
            Err(e) if lenient && e.code() == Some(DRAINED_AND_DROPPED) => {
                Ok(Event::Retired(Arc::clone(&id)))
            }
            Err(e) => Err(e),
        });
        events.boxed()
    };
    let mut all: SelectAll<_> = splits.into_iter().map(&read).collect();
    if let Some(discovered) = discovered {
        all.push(discovered.map(|split| split.map(Event::Added)).boxed());
    }
    stream::poll_fn(move |cx| {
        let event = std::task::ready!(all.poll_next_unpin(cx));
        match &event {
            Some(Ok(Event::Added(split))) => all.push(read(split.clone())),
            Some(Err(_)) => all.clear(),
            _ => {}
        }
        event.into()
    })
    .boxed()
}
