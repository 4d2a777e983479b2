//! Acknowledging without checkpoints.

use std::time::{Duration, Instant};

use fluss_core::error::Result;
use fluss_core::source::{Chunk, SplitId};
use futures::stream::{self, StreamExt};

use crate::position::TopicPosition;
use crate::subscription::Member;
use crate::tee::Chunks;
use crate::topic;

/// Acknowledges, every `interval` and at the end, the chunks that have been followed by a poll.
pub(crate) fn committing(
    chunks: Chunks,
    member: Member,
    id: SplitId,
    interval: Duration,
) -> Chunks {
    let first =
        Committing { chunks, member, id, interval, committed_at: Instant::now(), yielded: None };
    stream::try_unfold(first, Committing::step).boxed()
}

struct Committing {
    chunks: Chunks,
    member: Member,
    id: SplitId,
    interval: Duration,
    committed_at: Instant,
    yielded: Option<TopicPosition>,
}

impl Committing {
    async fn step(mut self) -> Result<Option<(Chunk, Self)>> {
        if self.committed_at.elapsed() >= self.interval {
            self.commit().await;
        }
        let Some(chunk) = self.chunks.next().await.transpose()? else {
            self.commit().await;
            return Ok(None);
        };
        self.yielded = Some(chunk.position.decode()?);
        Ok(Some((chunk, self)))
    }

    async fn commit(&mut self) {
        self.committed_at = Instant::now();
        if let Some(position) = self.yielded
            && let Err(error) = self.member.commit(&self.id, position).await
        {
            log::warn!("{} is not acknowledged for now: {error}", topic::name(&self.id));
        }
    }
}
