//! Splits as a checkpoint stores them. Format 2 adds positions with a witness, and in a lake.
//!
//! Users store checkpoints through any serde format, and some formats record only the number of a
//! variant and the order of fields. So these types are frozen, whatever the sources' own become.
//! A position that has no variant here is stored as its JSON text.

use fluss_core::error::Result;
use fluss_core::source::{Position, Split};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(super) type StoredSplit = Split<StoredPosition, StoredEnd>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredPosition {
    Earliest(i64),
    Offset(i64),
    Time {
        from: i64,
        millis: i64,
    },
    Rows(StoredMerge),
    Message {
        next: StoredMessageId,
        millis: Option<i64>,
    },
    Json(String),
    /// Only in format 2.
    Witnessed {
        at: StoredPlace,
        after: StoredWitness,
    },
    /// Only in format 2.
    Lake(StoredLake),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredPlace {
    Offset(i64),
    Time { from: i64, millis: i64 },
    Rows(StoredMerge),
    Lake(StoredLake),
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredLake {
    snapshot: i64,
    of: i32,
    since: Option<i64>,
    log_from: i64,
    log_to: i64,
    done: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredWitness {
    base: i64,
    committed: i64,
    crc: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StoredEnd {
    Offset(i64),
    FutureOffset(i64),
    Time(i64),
    Message { before: StoredMessageId, reached: bool },
    Never,
    Json(String),
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "Rows")]
pub(super) struct StoredMerge {
    snapshot: Option<i64>,
    log_from: i64,
    log_to: i64,
    done: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "MessageId")]
pub(super) struct StoredMessageId {
    ledger: i64,
    entry: i64,
    index: i32,
}

pub(super) fn store(split: Split) -> StoredSplit {
    Split {
        position: variant(&split.position, StoredPosition::Json),
        end: variant(&split.end, StoredEnd::Json),
        id: split.id,
    }
}

/// The variant that holds all of `position`, or else its text.
fn variant<T: Serialize + DeserializeOwned>(position: &Position, json: fn(String) -> T) -> T {
    let is_whole = |known: &T| Position::encode(known).is_ok_and(|again| again == *position);
    position.decode().ok().filter(is_whole).unwrap_or_else(|| json(position.to_string()))
}

pub(super) fn load(split: StoredSplit) -> Result<Split> {
    let position = match &split.position {
        StoredPosition::Json(text) => text.parse()?,
        known => Position::encode(known)?,
    };
    let end = match &split.end {
        StoredEnd::Json(text) => text.parse()?,
        known => Position::encode(known)?,
    };
    Ok(Split { id: split.id, position, end })
}

/// The first format that has the position of `split`.
pub(super) fn version(split: &StoredSplit) -> u32 {
    match split.position {
        StoredPosition::Witnessed { .. } | StoredPosition::Lake(_) => 2,
        _ => 1,
    }
}

impl StoredMerge {
    fn is_possible(&self) -> bool {
        (0..=self.log_to).contains(&self.log_from) && i64::try_from(self.done).is_ok()
    }
}

impl StoredLake {
    fn is_possible(&self) -> bool {
        let Self { of, since, log_from, log_to, done, .. } = *self;
        of > 0
            && since.is_none_or(|since| (0..=log_from).contains(&since))
            && StoredMerge { snapshot: None, log_from, log_to, done }.is_possible()
    }
}

/// Whether a log or a topic can have the numbers of `split`.
pub(super) fn is_possible(split: &StoredSplit) -> bool {
    let position = match split.position {
        StoredPosition::Earliest(offset)
        | StoredPosition::Offset(offset)
        | StoredPosition::Time { from: offset, .. } => offset >= 0,
        StoredPosition::Rows(ref merge) => merge.is_possible(),
        StoredPosition::Lake(ref lake) => lake.is_possible(),
        StoredPosition::Witnessed { ref at, after: StoredWitness { base, .. } } => match at {
            StoredPlace::Offset(offset) | StoredPlace::Time { from: offset, .. } => {
                (0..*offset).contains(&base)
            }
            StoredPlace::Rows(merge) => merge.is_possible() && (0..merge.log_to).contains(&base),
            StoredPlace::Lake(lake) => lake.is_possible() && (0..lake.log_to).contains(&base),
        },
        StoredPosition::Message { next: StoredMessageId { ledger, entry, index }, .. } => {
            ledger >= 0 && entry >= 0 && index >= 0
        }
        StoredPosition::Json(_) => true,
    };
    position && !matches!(split.end, StoredEnd::Offset(..0) | StoredEnd::FutureOffset(..0))
}
