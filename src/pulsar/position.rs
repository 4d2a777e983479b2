//! Places in a topic's partition. Checkpoints store them, so their serialised form must stay
//! readable.

use std::fmt;

use chrono::DateTime;
use fluss_core::source::Split;
use serde::{Deserialize, Serialize};

use crate::messages::Id;

pub(crate) type TopicSplit = Split<TopicPosition, TopicEnd>;

/// An entry of a ledger, and an index in the entry's batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MessageId {
    pub(crate) ledger: i64,
    pub(crate) entry: i64,
    pub(crate) index: i32,
}

impl MessageId {
    /// The place of an entry's first message.
    pub(crate) fn of(entry: &Id) -> Self {
        Self { ledger: entry.ledger, entry: entry.entry, index: 0 }
    }

    /// The place that follows an entry. A topic without entries reports negative numbers.
    pub(crate) fn after(entry: &Id) -> Self {
        match entry.ledger {
            ..0 => Self::default(),
            ledger => Self { ledger, entry: entry.entry.saturating_add(1).max(0), index: 0 },
        }
    }
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}#{}", self.ledger, self.entry, self.index)
    }
}

/// Where reading goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TopicPosition {
    /// The first message from `next` on, published at `millis` or later if given.
    Message {
        next: MessageId,
        millis: Option<i64>,
        /// The first chunk of the messages that began before `next` and end after it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first_chunk: Option<MessageId>,
    },
    /// How many entries have been read through a shared subscription, which gives them no order.
    #[serde(rename = "offset")]
    Count(i64),
}

/// Where reading stops. Every end is exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TopicEnd {
    /// A place in the topic. `reached` tells whether the topic had grown that far when the read
    /// was planned.
    Message {
        before: MessageId,
        reached: bool,
    },
    /// A publish time, in milliseconds since 1970.
    Time(i64),
    Never,
}

impl TopicPosition {
    pub(crate) fn at(next: MessageId) -> Self {
        Self::Message { next, millis: None, first_chunk: None }
    }

    /// The first place that an ordered read still needs.
    pub(crate) fn first_needed(&self) -> Option<MessageId> {
        match *self {
            Self::Message { next, first_chunk, .. } => first_chunk.or(Some(next)),
            Self::Count(_) => None,
        }
    }

    /// The count of entries at which a shared read goes on.
    pub(crate) fn count(&self) -> i64 {
        match *self {
            Self::Count(count) => count,
            Self::Message { next, .. } => next.entry,
        }
    }

    /// Whether nothing is left to read before `end`.
    pub(crate) fn is_at(&self, end: TopicEnd) -> bool {
        matches!((self, end), (Self::Message { next, .. }, TopicEnd::Message { before, .. })
            if *next >= before)
    }
}

/// The short form that plans show, such as `7:0#0..7:500#0`.
pub(crate) fn show_range(split: &TopicSplit) -> String {
    let time = |millis| DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339();
    let from = match split.position {
        TopicPosition::Message { millis: Some(millis), .. } => time(millis),
        TopicPosition::Message { next, .. } => next.to_string(),
        TopicPosition::Count(count) => count.to_string(),
    };
    match split.end {
        TopicEnd::Message { before, .. } => format!("{from}..{before}"),
        TopicEnd::Time(millis) => format!("{from}..{}", time(millis)),
        TopicEnd::Never => format!("{from}.."),
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use fluss_core::source::Position;
    use serde::de::DeserializeOwned;

    use super::*;

    const ID: MessageId = MessageId { ledger: 7, entry: 500, index: 3 };

    /// Checks both directions, also through the opaque [`Position`] that checkpoints hold.
    fn assert_stored_as<T: Serialize + DeserializeOwned + PartialEq + Debug>(place: T, text: &str) {
        assert_eq!(serde_json::to_string(&place).unwrap(), text);
        let stored: Position = serde_json::from_str(text).unwrap();
        assert_eq!(stored.decode::<T>().unwrap(), place);
        assert_eq!(Position::encode(&place).unwrap(), stored);
    }

    #[test]
    fn positions_keep_the_json_of_released_checkpoints() {
        assert_stored_as(
            TopicPosition::at(ID),
            r#"{"message":{"next":{"ledger":7,"entry":500,"index":3},"millis":null}}"#,
        );
        assert_stored_as(
            TopicPosition::Message {
                next: MessageId::default(),
                millis: Some(1_709_208_000_000),
                first_chunk: None,
            },
            r#"{"message":{"next":{"ledger":0,"entry":0,"index":0},"millis":1709208000000}}"#,
        );
        assert_stored_as(
            TopicPosition::Message {
                next: ID,
                millis: None,
                first_chunk: Some(MessageId::default()),
            },
            r#"{"message":{"next":{"ledger":7,"entry":500,"index":3},"millis":null,"first_chunk":{"ledger":0,"entry":0,"index":0}}}"#,
        );
        assert_stored_as(TopicPosition::Count(42), r#"{"offset":42}"#);
    }

    #[test]
    fn ends_keep_the_json_of_released_checkpoints() {
        assert_stored_as(
            TopicEnd::Message { before: ID, reached: true },
            r#"{"message":{"before":{"ledger":7,"entry":500,"index":3},"reached":true}}"#,
        );
        assert_stored_as(TopicEnd::Time(1_709_208_000_000), r#"{"time":1709208000000}"#);
        assert_stored_as(TopicEnd::Never, r#""never""#);
    }
}
