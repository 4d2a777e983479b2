//! A consumer for as long as its connection lasts: its permits, and the wait for its entries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fluss_core::error::{Error, Result};
use fluss_core::runtime;

use crate::channel::{Delivery, Inbox};
use crate::client::{Consumer, Progress};
use crate::position::{MessageId, TopicEnd};

/// How long a read waits in silence before it asks where the topic ends. A stream asks only to
/// learn that the broker lives.
const IDLE: Duration = Duration::from_millis(100);
const STREAM_IDLE: Duration = Duration::from_secs(5);

pub(crate) struct Link {
    pub(crate) consumer: Arc<Consumer>,
    inbox: Inbox,
    /// How many messages the broker may yet send. It sends a batch whole, so this can go below zero.
    permits: i64,
    /// For a consumer of compacted messages, how far the topic and its subscription were at the start.
    initial: Option<Progress>,
}

pub(crate) enum Heard {
    Entry(Delivery),
    /// The topic has no entry at present.
    Nothing,
    /// Nor will it have one before the end.
    End,
}

impl Link {
    pub(crate) fn new((consumer, inbox): (Consumer, Inbox)) -> Self {
        Self { consumer: Arc::new(consumer), inbox, permits: 0, initial: None }
    }

    pub(crate) async fn compacted(joined: (Consumer, Inbox)) -> Result<Self> {
        Ok(Self { initial: Some(joined.0.progress().await?), ..Self::new(joined) })
    }

    /// The place after the topic's last message when this link was made, or since.
    pub(crate) async fn end(&self) -> Result<MessageId> {
        match &self.initial {
            Some(initial) => Ok(initial.end),
            None => Ok(self.consumer.progress().await?.end),
        }
    }

    /// Moves the subscription to a publish time. Call it before asking for messages.
    pub(crate) async fn seek(&mut self, millis: i64) -> Result<()> {
        self.consumer.seek(millis, &mut self.inbox).await
    }

    pub(crate) fn received(&mut self, messages: usize) {
        self.permits -= messages as i64;
    }

    /// Asks for `window` messages ahead if half of them have come, and tells whether it did.
    pub(crate) fn top_up(&mut self, window: usize) -> bool {
        let window = window as i64;
        let is_low = self.permits <= window / 2;
        if is_low {
            self.consumer.permit(u32::try_from(window - self.permits).unwrap_or(u32::MAX));
            self.permits = window;
        }
        is_low
    }

    /// The next entry, if it has come already.
    pub(crate) fn ready(&mut self) -> Result<Option<Delivery>> {
        self.inbox.try_recv().ok().transpose()
    }

    /// Waits for the next entry of a read that stands at `next`.
    pub(crate) async fn wait(
        &mut self,
        next: MessageId,
        end: TopicEnd,
        timeout: Duration,
    ) -> Result<Heard> {
        let began = Instant::now();
        loop {
            let idle = if end == TopicEnd::Never { STREAM_IDLE } else { IDLE };
            if let Some(arrived) = runtime::within(idle, self.inbox.recv()).await {
                let lost = || Err(Error::unavailable("the connection was lost"));
                return arrived.unwrap_or_else(lost).map(Heard::Entry);
            }
            let now = chrono::Utc::now().timestamp_millis();
            let progress = self.consumer.progress().await?;
            if !self.inbox.is_empty() {
                continue;
            }
            // The broker acknowledges for us what it will never send: markers, aborted transactions,
            // and messages that have expired. But compacted messages can lie before where it began.
            let initial = self.initial.as_ref().and_then(|initial| initial.acknowledged);
            let skipped = progress.acknowledged.filter(|place| Some(*place) != initial);
            let passed = next.max(skipped.unwrap_or_default());
            let caught_up = passed >= progress.end;
            let has_ended = match end {
                TopicEnd::Message { before, reached } => {
                    passed.min(progress.end) >= before || (reached && caught_up)
                }
                TopicEnd::Time(millis) => caught_up && now >= millis,
                TopicEnd::Never => false,
            };
            if has_ended {
                return Ok(Heard::End);
            }
            if caught_up || end == TopicEnd::Never {
                return Ok(Heard::Nothing);
            }
            if began.elapsed() > timeout {
                return Err(Error::unavailable(
                    "the broker has more messages, and does not send them",
                ));
            }
        }
    }

    /// The place of the first entry that it gets, if it began at `from` and the topic has one now.
    pub(crate) async fn first(
        mut self,
        from: MessageId,
        timeout: Duration,
    ) -> Result<Option<MessageId>> {
        let before = self.end().await?;
        if before <= from {
            return Ok(None);
        }
        self.top_up(1);
        Ok(match self.wait(from, TopicEnd::Message { before, reached: true }, timeout).await? {
            Heard::Entry(delivery) => Some(MessageId::of(&delivery.id)),
            Heard::Nothing | Heard::End => None,
        })
    }
}
