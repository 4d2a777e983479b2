//! Where an ordered read of a partition stands, and which of an entry's messages it takes.

use crate::entry::Message;
use crate::position::{MessageId, TopicEnd, TopicPosition};
use crate::spec::Spec;

pub(crate) struct Place {
    /// The position after the messages that have been taken.
    pub(crate) next: MessageId,
    /// Messages are skipped until one was published at this time or later.
    pub(crate) millis: Option<i64>,
    /// The first chunk of the messages that began before `next` and end after it.
    first_chunk: Option<MessageId>,
    pub(crate) end: TopicEnd,
    pub(crate) has_ended: bool,
}

impl Place {
    pub(crate) fn new(position: TopicPosition, end: TopicEnd) -> Self {
        let (next, millis, first_chunk) = match position {
            TopicPosition::Message { next, millis, first_chunk } => (next, millis, first_chunk),
            TopicPosition::Count(_) => Default::default(),
        };
        Self { next, millis, first_chunk, end, has_ended: false }
    }

    pub(crate) fn position(&self) -> TopicPosition {
        let Self { next, millis, first_chunk, .. } = *self;
        TopicPosition::Message { next, millis, first_chunk }
    }

    /// Where a new consumer has to start.
    pub(crate) fn first_needed(&self) -> MessageId {
        self.first_chunk.unwrap_or(self.next)
    }

    /// How many entries are known to lie ahead.
    pub(crate) fn lag(&self) -> u64 {
        match self.end {
            TopicEnd::Message { before, reached: true } if before.ledger == self.next.ledger => {
                before.entry.saturating_sub(self.next.entry).max(0) as u64
            }
            _ => 0,
        }
    }

    /// Moves over `message`, and tells whether it lies between the start and the end.
    pub(crate) fn takes(&mut self, message: &Message, spec: &Spec) -> bool {
        if self.has_ended || message.id < self.next {
            return false;
        }
        self.has_ended = match self.end {
            TopicEnd::Message { before, .. } => message.id >= before,
            TopicEnd::Time(millis) => match message.metadata.event_time {
                event @ 1.. if spec.stops_by_event_time => event >= millis,
                _ => message.publish_time >= millis,
            },
            TopicEnd::Never => false,
        };
        if self.has_ended {
            return false;
        }
        self.next = MessageId { index: message.id.index + 1, ..message.id };
        self.millis = self.millis.filter(|millis| message.publish_time < *millis);
        self.millis.is_none()
    }

    /// Moves over the rest of the entry at `entry`. `first_chunk` is that of the messages which are
    /// not whole after it.
    pub(crate) fn pass(&mut self, entry: MessageId, first_chunk: Option<MessageId>) {
        let after = MessageId { entry: entry.entry.saturating_add(1), ..entry };
        let before =
            if let TopicEnd::Message { before, .. } = self.end { Some(before) } else { None };
        self.has_ended |= before.is_some_and(|before| entry >= before);
        // While chunks before the position are read again, not all that are needed have come.
        if !self.has_ended && after >= self.next {
            (self.next, self.first_chunk) = (after, first_chunk);
            self.has_ended = before.is_some_and(|before| after >= before);
        }
    }
}
