//! The words by which users know the protocol's enumerations.

use fluss_core::error::{Error, Result};

/// An enumeration whose codes count up from `first`.
pub(super) struct Codes {
    pub(super) what: &'static str,
    pub(super) first: i32,
    pub(super) words: &'static [&'static str],
}

impl Codes {
    pub(super) fn code(&self, word: &str) -> Result<i32> {
        let mut all = (self.first..).zip(self.words);
        let found = all.find(|(_, known)| known.eq_ignore_ascii_case(word.trim()));
        found.map(|(code, _)| code).ok_or_else(|| {
            let Self { what, words, .. } = self;
            Error::invalid(format!("Fluss has no {what} '{word}': it has {}", words.join(", ")))
        })
    }

    /// A code of a later release is shown as its number.
    pub(super) fn word(&self, code: i32) -> String {
        let found = (self.first..).zip(self.words).find(|(known, _)| *known == code);
        found.map_or_else(|| code.to_string(), |(_, word)| (*word).to_owned())
    }
}
