//! A split: which bucket, from where, to where.
//!
//! Splits are stored in checkpoints, so their serialised form must stay readable.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A range of one bucket's rows. A scan, a checkpoint and a remote task all carry this type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Split {
    pub(crate) id: SplitId,
    pub(crate) position: Position,
    pub(crate) end: End,
}

/// One bucket of a table, or one partition of a topic.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SplitId {
    /// `database.table`, or a topic.
    pub(crate) table: String,
    /// With `created`, tells the table from a later one of the same name.
    pub(crate) table_id: i64,
    pub(crate) created: i64,
    pub(crate) partition: Option<PartitionRef>,
    pub(crate) bucket: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct PartitionRef {
    pub(crate) name: String,
    pub(crate) id: i64,
}

/// Where reading goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    /// The log's start, last seen at this offset. It may move until something has been read.
    Earliest(i64),
    /// This offset is the next.
    Offset(i64),
    /// The first record from offset `from` on that was committed at `millis` or later.
    Time { from: i64, millis: i64 },
    /// Among a primary-key table's current rows, which come before its log.
    Rows(Rows),
    /// The first message of a topic from `next` on, published at `millis` or later if given.
    Message { next: MessageId, millis: Option<i64> },
}

/// A place in a topic's partition: an entry of a ledger, and an index in the entry's batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MessageId {
    pub(crate) ledger: i64,
    pub(crate) entry: i64,
    pub(crate) index: i32,
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}#{}", self.ledger, self.entry, self.index)
    }
}

/// A place among the rows that a bucket held at offset `log_to`: a snapshot, if there is one,
/// merged with the log from `log_from`. These rows have one fixed order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Rows {
    pub(crate) snapshot: Option<i64>,
    pub(crate) log_from: i64,
    pub(crate) log_to: i64,
    /// How many of the rows have been read.
    pub(crate) done: u64,
}

/// Where reading stops. Every end is exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum End {
    /// An offset that the log has reached already.
    Offset(i64),
    /// An offset that the log has yet to reach.
    FutureOffset(i64),
    /// A time, in milliseconds since 1970, that has yet to come.
    Time(i64),
    /// A place in a topic, which the topic has `reached` already or has yet to.
    Message {
        before: MessageId,
        reached: bool,
    },
    Never,
}

impl Position {
    /// The offset at which the log is, or will be, read next.
    pub(crate) fn offset(&self) -> i64 {
        match *self {
            Self::Earliest(offset) | Self::Offset(offset) | Self::Time { from: offset, .. } => {
                offset
            }
            Self::Rows(rows) => rows.log_to,
            Self::Message { next, .. } => next.entry,
        }
    }
}

impl End {
    pub(crate) fn offset(&self) -> Option<i64> {
        match *self {
            Self::Offset(offset) | Self::FutureOffset(offset) => Some(offset),
            Self::Time(_) | Self::Message { .. } | Self::Never => None,
        }
    }
}

impl Split {
    /// Whether nothing is left to read.
    pub(crate) fn is_done(&self) -> bool {
        if let (Position::Message { next, .. }, End::Message { before, .. }) =
            (self.position, self.end)
        {
            return next >= before;
        }
        !matches!(self.position, Position::Rows(_))
            && self.end.offset().is_some_and(|end| self.position.offset() >= end)
    }

    /// Whether its numbers can be those of a log. A checkpoint could hold any.
    pub(crate) fn is_sound(&self) -> bool {
        let rows = match self.position {
            Position::Rows(rows) => {
                (0..=rows.log_to).contains(&rows.log_from) && i64::try_from(rows.done).is_ok()
            }
            Position::Message { next, .. } => next.ledger >= 0 && next.index >= 0,
            _ => true,
        };
        rows && self.position.offset() >= 0 && self.end.offset().is_none_or(|end| end >= 0)
    }

    /// Whether reading may have to wait for rows that are not written yet.
    pub(crate) fn waits(&self) -> bool {
        !matches!(self.end, End::Offset(_) | End::Message { reached: true, .. })
    }
}

impl fmt::Display for SplitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.table)?;
        if let Some(partition) = &self.partition {
            write!(f, "partition {} ", partition.name)?;
        }
        write!(f, "bucket {}", self.bucket)
    }
}

/// The short form that plans show, such as `2024/0:120..500`.
impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(partition) = &self.id.partition {
            write!(f, "{}/", partition.name)?;
        }
        write!(f, "{}:", self.id.bucket)?;
        let time = |millis| {
            chrono::DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339()
        };
        match self.position {
            Position::Earliest(offset) | Position::Offset(offset) => write!(f, "{offset}")?,
            Position::Time { millis, .. } | Position::Message { millis: Some(millis), .. } => {
                f.write_str(&time(millis))?
            }
            Position::Message { next, .. } => write!(f, "{next}")?,
            Position::Rows(Rows { snapshot: Some(id), log_from, .. }) => {
                write!(f, "snapshot {id}+{log_from}")?
            }
            Position::Rows(Rows { log_from, .. }) => write!(f, "replay {log_from}")?,
        }
        match self.end {
            End::Offset(offset) | End::FutureOffset(offset) => write!(f, "..{offset}"),
            End::Time(millis) => write!(f, "..{}", time(millis)),
            End::Message { before, .. } => write!(f, "..{before}"),
            End::Never => f.write_str(".."),
        }
    }
}
