//! Where a read stands in each of its splits, in a form that can be stored.

mod format;

use std::fmt;
use std::str::FromStr;

use fluss_core::error::{Error, Result};
use fluss_core::source::Split;
use serde::{Deserialize, Serialize};

use self::format::StoredSplit;

/// The latest format. A checkpoint is written in the first format that can hold it.
const VERSION: u32 = 2;

/// The positions of a [`ChangeStream`](crate::ChangeStream), from which a later read can go on.
///
/// Store it with serde, or as the JSON that it displays as and parses from. It holds no password,
/// and every later release reads it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Checkpoint {
    pub(crate) splits: Vec<Split>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    splits: Vec<StoredSplit>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

fn check_version(version: u32) -> Result<()> {
    match version {
        1..=VERSION => Ok(()),
        _ => Err(Error::unsupported(format!(
            "the checkpoint has format {version}, and this release reads formats 1 to {VERSION}"
        ))),
    }
}

impl Checkpoint {
    #[doc(hidden)]
    pub fn splits(&self) -> &[Split] {
        &self.splits
    }

    #[doc(hidden)]
    pub fn splits_mut(&mut self) -> &mut [Split] {
        &mut self.splits
    }
}

impl From<Checkpoint> for Stored {
    fn from(checkpoint: Checkpoint) -> Self {
        let splits: Vec<_> = checkpoint.splits.into_iter().map(format::store).collect();
        Self { version: splits.iter().map(format::version).max().unwrap_or(1), splits }
    }
}

impl TryFrom<Stored> for Checkpoint {
    type Error = Error;

    fn try_from(Stored { version, splits }: Stored) -> Result<Self> {
        check_version(version)?;
        let mut seen = std::collections::HashSet::new();
        match splits.iter().find(|split| !seen.insert(&split.id) || !format::is_possible(split)) {
            Some(split) => {
                Err(Error::corrupt(format!("its position in {} is impossible", split.id)))
            }
            None => {
                Ok(Self { splits: splits.into_iter().map(format::load).collect::<Result<_>>()? })
            }
        }
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let damaged = |e| Error::corrupt(format!("the checkpoint is damaged: {e}"));
        check_version(serde_json::from_str::<Versioned>(text).map_err(damaged)?.version)?;
        serde_json::from_str(text).map_err(damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../../../tests/fixtures/checkpoint/positions-v1.json");
    const FORMAT_2: &str = include_str!("../../../../tests/fixtures/checkpoint/positions-v2.json");
    const IN_A_LAKE: &str =
        include_str!("../../../../tests/fixtures/checkpoint/positions-v2-lake.json");

    #[test]
    fn every_format_stays_readable() {
        for text in [FORMAT_1, FORMAT_2, IN_A_LAKE] {
            let checkpoint: Checkpoint = text.parse().unwrap();
            assert_eq!(checkpoint.to_string(), text.split_whitespace().collect::<String>());
            assert_eq!(checkpoint.to_string().parse::<Checkpoint>().unwrap(), checkpoint);
        }
    }

    #[test]
    fn position_of_a_new_source_survives_storing() {
        let mut checkpoint: Checkpoint = FORMAT_1.parse().unwrap();
        checkpoint.splits[0].position =
            r#"{"time":{"from":1,"millis":2,"more":3}}"#.parse().unwrap();
        checkpoint.splits[0].end = r#"["any","thing"]"#.parse().unwrap();
        assert_eq!(checkpoint.to_string().parse::<Checkpoint>().unwrap(), checkpoint);
    }

    #[test]
    fn later_format_and_damage_are_told_apart() {
        let kind = |text: &str| text.parse::<Checkpoint>().unwrap_err().kind();
        assert_eq!(kind(r#"{"version":3,"other":[]}"#), fluss_core::error::ErrorKind::Unsupported);
        assert_eq!(kind(&FORMAT_1.replace("120", "-2")), fluss_core::error::ErrorKind::Corrupt);
        (0..FORMAT_1.trim_end().len()).for_each(|cut| {
            assert_eq!(kind(&FORMAT_1[..cut]), fluss_core::error::ErrorKind::Corrupt)
        });
    }

    #[test]
    fn damaged_checkpoint_is_refused_or_survives_storing() {
        for text in
            [FORMAT_1, FORMAT_2].into_iter().flat_map(|text| fluss_testkit::fuzz::texts(text, 1000))
        {
            let Ok(checkpoint) = text.parse::<Checkpoint>() else { continue };
            assert!(
                Stored::from(checkpoint.clone()).splits.iter().all(format::is_possible),
                "{text}"
            );
            assert_eq!(checkpoint.to_string().parse::<Checkpoint>().unwrap(), checkpoint);
        }
        let deep =
            FORMAT_1.replace("null", &format!("{}{}", "[".repeat(10_000), "]".repeat(10_000)));
        assert!(deep.parse::<Checkpoint>().is_err());
    }
}
