//! Where a read of a topic starts and stops, as users say it.

use std::fmt;
use std::str::FromStr;

use fluss_core::error::{Error, Result};
use fluss_core::options::parse_timestamp;

use crate::position::MessageId;

/// The id of a message. It parses from `ledger:entry[:partition[:index]]`, which is how the column
/// `__message_id` and Pulsar's Java client spell it. Without an index it means a whole batch. A
/// message that was sent in chunks has the ids of its first and its last, with `;` between them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PulsarMessageId {
    ledger: i64,
    entry: i64,
    partition: Option<i32>,
    index: Option<i32>,
    /// The ledger and the entry of the first chunk.
    first_chunk: Option<(i64, i64)>,
}

/// Where a read of a topic starts. It parses from the text that SQL uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PulsarStart {
    /// The oldest message that is still kept.
    #[default]
    Earliest,
    /// The next message to be published.
    Latest,
    /// This message.
    At(PulsarMessageId),
    /// The message after this one.
    After(PulsarMessageId),
    /// The first message published at or after this time, in milliseconds since 1970.
    Timestamp(i64),
    /// After all that the named subscription has acknowledged. Not for SQL queries.
    Subscription,
}

/// Where a read of a topic stops. It parses from the text that SQL uses.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum PulsarStop {
    /// The topic's end when the read is planned.
    #[default]
    Latest,
    /// Nowhere: the read is a stream.
    Never,
    /// Before this message.
    At(PulsarMessageId),
    /// After this message.
    After(PulsarMessageId),
    /// Before the first message published at or after this time, in milliseconds since 1970. The option
    /// `stop_by` makes it an event time.
    Timestamp(i64),
}

impl PulsarMessageId {
    pub(crate) fn partition(self) -> Option<i32> {
        self.partition
    }

    pub(crate) fn place(self) -> MessageId {
        MessageId { ledger: self.ledger, entry: self.entry, index: self.index.unwrap_or(0) }
    }

    pub(crate) fn first_chunk(self) -> Option<MessageId> {
        self.first_chunk.map(|(ledger, entry)| MessageId { ledger, entry, index: 0 })
    }

    pub(crate) fn place_after(self) -> MessageId {
        match self.index {
            Some(index) => MessageId { index: index.saturating_add(1), ..self.place() },
            None => MessageId { entry: self.entry.saturating_add(1), ..self.place() },
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let Some((first, last)) = text.split_once(';') else { return Self::parse_plain(text) };
        let (first, last) = (Self::parse_plain(first)?, Self::parse_plain(last)?);
        let first_chunk = Some((first.ledger, first.entry));
        (first.place() <= last.place()).then_some(Self { first_chunk, ..last })
    }

    fn parse_plain(text: &str) -> Option<Self> {
        let numbers: Vec<i64> =
            text.split(':').map(|part| part.trim().parse().ok()).collect::<Option<_>>()?;
        let (ledger, entry, partition, index) = match numbers[..] {
            [ledger, entry] => (ledger, entry, -1, -1),
            [ledger, entry, partition] => (ledger, entry, partition, -1),
            [ledger, entry, partition, index] => (ledger, entry, partition, index),
            _ => return None,
        };
        let given = |number: i64| {
            i32::try_from(number).ok().filter(|n| *n >= -1).map(|n| (n >= 0).then_some(n))
        };
        let (partition, index) = (given(partition)?, given(index)?);
        (ledger >= 0 && entry >= 0).then_some(Self {
            ledger,
            entry,
            partition,
            index,
            first_chunk: None,
        })
    }
}

impl fmt::Display for PulsarMessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let partition = self.partition.unwrap_or(-1);
        if let Some((ledger, entry)) = self.first_chunk {
            write!(f, "{ledger}:{entry}:{partition};")?;
        }
        write!(f, "{}:{}:{partition}", self.ledger, self.entry)?;
        self.index.map_or(Ok(()), |index| write!(f, ":{index}"))
    }
}

impl FromStr for PulsarMessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| {
            Error::invalid(format!(
                "'{text}' is not a message id: ledger:entry[:partition[:index]]"
            ))
        })
    }
}

/// Parses the forms that a start and a stop share: a message id or a time. `words` lists the
/// cursor's other forms, for the error.
fn parse<T>(
    text: &str,
    words: &str,
    at: fn(PulsarMessageId) -> T,
    after: fn(PulsarMessageId) -> T,
    time: fn(i64) -> T,
) -> Result<T> {
    let cursor = match text.trim().split_once(' ') {
        Some((word, id)) if word.eq_ignore_ascii_case("after") => Some(after(id.parse()?)),
        Some((word, id)) if word.eq_ignore_ascii_case("at") => Some(at(id.parse()?)),
        _ => PulsarMessageId::parse(text).map(at).or_else(|| parse_timestamp(text).map(time)),
    };
    cursor.ok_or_else(|| {
        Error::invalid(format!(
            "'{text}' is not a cursor. Use {words}, a timestamp such as '2024-02-29T12:00:00Z', or a message id as in '12:7:0:3' and 'after 12:7:0:3'."
        ))
    })
}

impl FromStr for PulsarStart {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            "subscription" => Ok(Self::Subscription),
            _ => parse(text, "'earliest', 'latest'", Self::At, Self::After, Self::Timestamp),
        }
    }
}

impl FromStr for PulsarStop {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "latest" => Ok(Self::Latest),
            "never" => Ok(Self::Never),
            _ => parse(text, "'latest', 'never'", Self::At, Self::After, Self::Timestamp),
        }
    }
}
