//! Ranges of the hashes of keys, by which readers divide a topic among them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use fluss_core::error::{Error, Result};

use crate::messages::{HashRange, KeyShared};

/// The protocol's number for a consumer that names its own ranges.
const STICKY: i32 = 1;

/// Ascending, and apart from each other.
#[derive(Debug, Clone)]
pub(crate) struct KeyRanges(Vec<RangeInclusive<u16>>);

impl KeyRanges {
    /// Whether a broker would send a message with this key to a consumer of these ranges.
    pub(crate) fn contain(&self, mut key: &[u8]) -> bool {
        // Reading from a slice cannot fail. Brokers keep the hash 0 for themselves.
        let hash = (murmur3::murmur3_32(&mut key, 0).unwrap_or(0) as u16).max(1);
        self.0.iter().any(|range| range.contains(&hash))
    }

    pub(crate) fn for_broker(&self) -> KeyShared {
        let range = |range: &RangeInclusive<u16>| HashRange {
            start: (*range.start()).into(),
            end: (*range.end()).into(),
        };
        KeyShared { mode: STICKY, ranges: self.0.iter().map(range).collect() }
    }
}

impl FromStr for KeyRanges {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |text: &str| {
            let (start, end) = text.split_once('-').unwrap_or((text, text));
            let range = start.trim().parse().ok().zip(end.trim().parse().ok());
            range.map(|(start, end)| start..=end).filter(|range| !range.is_empty()).ok_or_else(
                || Error::invalid(format!("'{text}' is not a range of hashes within 0-65535")),
            )
        };
        let mut ranges: Vec<RangeInclusive<u16>> =
            text.split(',').map(range).collect::<Result<_>>()?;
        ranges.sort_by_key(|range| *range.start());
        match ranges.is_sorted_by(|a, b| a.end() < b.start()) {
            true => Ok(Self(ranges)),
            false => Err(Error::invalid("its ranges overlap")),
        }
    }
}
