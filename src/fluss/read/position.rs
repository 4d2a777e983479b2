//! Places in a bucket. Checkpoints store them, so their serialised form must stay readable.

use std::ops::Range;

use chrono::DateTime;
use fluss_core::error::Result;
use fluss_core::source::Split;
use serde::{Deserialize, Serialize};

use crate::format::log::batch::Witness;

pub(super) type BucketSplit = Split<BucketPosition, BucketEnd>;

/// A position as it leaves this crate. A position that is kept for a later read names a batch from
/// before it, by which that read can tell if the server has since reused the offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KeptPosition {
    Witnessed {
        at: BucketPosition,
        after: Witness,
    },
    #[serde(untagged)]
    Plain(BucketPosition),
}

impl KeptPosition {
    /// A witness that does not lie before the position is left out.
    pub(crate) fn new(at: BucketPosition, witness: Option<Witness>) -> Self {
        match witness.filter(|witness| witness.base < at.offset()) {
            Some(after) if !matches!(at, BucketPosition::Earliest(_)) => {
                Self::Witnessed { at, after }
            }
            _ => Self::Plain(at),
        }
    }
}

/// A split in this crate's own types, and the witness of its position.
pub(super) fn decode(split: &Split) -> Result<(BucketSplit, Option<Witness>)> {
    let Split { id, position, end } = split.decode::<KeptPosition, BucketEnd>()?;
    let (position, witness) = match position {
        KeptPosition::Witnessed { at, after } => (at, Some(after)),
        KeptPosition::Plain(at) => (at, None),
    };
    Ok((Split { id, position, end }, witness))
}

pub(super) fn encode(split: &BucketSplit, witness: Option<Witness>) -> Result<Split> {
    let position = KeptPosition::new(split.position, witness);
    Split { id: split.id.clone(), position, end: split.end }.encode()
}

/// Where reading goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BucketPosition {
    /// The log's start, last seen at this offset. It may move until something has been read.
    Earliest(i64),
    /// This offset is the next.
    Offset(i64),
    /// The first record from offset `from` on that was committed at `millis` or later.
    Time { from: i64, millis: i64 },
    /// Among a primary-key table's current rows, which come before its log.
    #[serde(rename = "rows")]
    Current(Merge),
    /// Among the rows of the table's lake, which come before its log.
    Lake(LakeBase),
}

/// A place among the rows that a lake's snapshot has of a bucket. They stand for its log before
/// `log_from`. In a primary-key table, a change between there and `log_to` hides the row of its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LakeBase {
    pub(crate) snapshot: i64,
    /// Among how many splits the partition's files are shared.
    pub(crate) of: i32,
    /// If the log before this offset has been read already: then only the rows that came from the
    /// bucket's later offsets count.
    pub(crate) since: Option<i64>,
    pub(crate) log_from: i64,
    pub(crate) log_to: i64,
    /// How many of the rows have been passed, hidden ones too.
    pub(crate) done: u64,
}

impl LakeBase {
    /// The rows that the log adds to the lake's, if it is a primary-key table's and has any.
    pub(crate) fn tail(&self) -> Option<Merge> {
        let Self { log_from, log_to, .. } = *self;
        (log_from != log_to).then_some(Merge { snapshot: None, log_from, log_to, done: 0 })
    }
}

/// A place among the rows that a bucket held at offset `log_to`: a snapshot, if there is one,
/// merged with the log from `log_from`. These rows have one fixed order. After a lake's rows, they are
/// only the rows of the keys that this part of the log changes. In a read of the past, `log_to` can lie
/// before `log_from`, and the changes between them are then taken back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Merge {
    pub(crate) snapshot: Option<i64>,
    pub(crate) log_from: i64,
    pub(crate) log_to: i64,
    /// How many of the rows have been read.
    pub(crate) done: u64,
}

impl Merge {
    pub(crate) fn rewinds(&self) -> bool {
        self.log_to < self.log_from
    }

    /// The offsets of the tail.
    pub(crate) fn offsets(&self) -> Range<i64> {
        self.log_from.min(self.log_to)..self.log_from.max(self.log_to)
    }
}

/// Where reading stops. Every end is exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BucketEnd {
    /// An offset that the log has reached already.
    Offset(i64),
    /// An offset that the log has yet to reach.
    FutureOffset(i64),
    /// A time, in milliseconds since 1970, that has yet to come.
    Time(i64),
    Never,
}

impl BucketPosition {
    /// The offset at which the log is, or will be, read next.
    pub(crate) fn offset(&self) -> i64 {
        match *self {
            Self::Earliest(offset) | Self::Offset(offset) | Self::Time { from: offset, .. } => {
                offset
            }
            Self::Current(Merge { log_to, .. }) | Self::Lake(LakeBase { log_to, .. }) => log_to,
        }
    }

    /// Whether nothing is left to read before `end`.
    pub(crate) fn is_at(&self, end: BucketEnd) -> bool {
        !self.is_in_base() && end.offset().is_some_and(|end| self.offset() >= end)
    }

    pub(crate) fn is_in_base(&self) -> bool {
        matches!(self, Self::Current(_) | Self::Lake(_))
    }
}

impl BucketEnd {
    pub(crate) fn offset(&self) -> Option<i64> {
        match *self {
            Self::Offset(offset) | Self::FutureOffset(offset) => Some(offset),
            Self::Time(_) | Self::Never => None,
        }
    }
}

/// The short form that plans show, such as `120..500`.
pub(super) fn show_range(split: &BucketSplit) -> String {
    let time = |millis| DateTime::from_timestamp_millis(millis).unwrap_or_default().to_rfc3339();
    let sign = |log_from, log_to| if log_to < log_from { '-' } else { '+' };
    let from = match split.position {
        BucketPosition::Earliest(offset) | BucketPosition::Offset(offset) => offset.to_string(),
        BucketPosition::Time { millis, .. } => time(millis),
        BucketPosition::Current(Merge { snapshot: Some(id), log_from, log_to, .. }) => {
            format!("snapshot {id}{}{log_from}", sign(log_from, log_to))
        }
        BucketPosition::Current(Merge { log_from, .. }) => format!("replay {log_from}"),
        BucketPosition::Lake(LakeBase { snapshot, log_from, log_to, .. }) => {
            format!("lake {snapshot}{}{log_from}", sign(log_from, log_to))
        }
    };
    match split.end {
        BucketEnd::Offset(offset) | BucketEnd::FutureOffset(offset) => format!("{from}..{offset}"),
        BucketEnd::Time(millis) => format!("{from}..{}", time(millis)),
        BucketEnd::Never => format!("{from}.."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_positions_in_a_lake_keep_their_meaning_and_their_text() {
        let stored = include_str!("../../../tests/fixtures/checkpoint/positions-v2-lake.json");
        let stored: serde_json::Value = serde_json::from_str(stored).unwrap();
        let splits: Vec<Split> = serde_json::from_value(stored["splits"].clone()).unwrap();
        let shown = ["lake 7+0..0", "lake 9+90..", "lake 3051729675574597004+90..100"];
        for (split, shown) in splits.iter().zip(shown) {
            let (own, witness) = decode(split).unwrap();
            assert_eq!(
                (show_range(&own).as_str(), &encode(&own, witness).unwrap()),
                (shown, split)
            );
        }
    }

    #[test]
    fn stored_positions_keep_their_meaning_and_their_text() {
        for (stored, witnesses) in [
            (include_str!("../../../tests/fixtures/checkpoint/positions-v1.json"), [None; 4]),
            (
                include_str!("../../../tests/fixtures/checkpoint/positions-v2.json"),
                [Some(100), Some(99), None, Some(0)],
            ),
        ] {
            let stored: serde_json::Value = serde_json::from_str(stored).unwrap();
            let splits: Vec<Split> = serde_json::from_value(stored["splits"].clone()).unwrap();
            let own: Vec<_> = splits.iter().map(|split| decode(split).unwrap()).collect();
            let shown: Vec<_> = own.iter().map(|(split, _)| show_range(split)).collect();
            assert_eq!(shown[..3], ["120..", "snapshot 4+90..100", "0..7"]);
            assert_eq!(own[3].0.position, BucketPosition::Time { from: 5, millis: 1000 });
            assert_eq!(own[3].0.end, BucketEnd::Time(2000));
            let bases: Vec<_> = own.iter().map(|(_, witness)| witness.map(|w| w.base)).collect();
            assert_eq!(bases, witnesses);
            let again = own.iter().map(|(split, witness)| encode(split, *witness).unwrap());
            assert_eq!(again.collect::<Vec<_>>(), splits);
        }
    }
}
