//! The rules by which `FieldRename` and `TableRename` make a new name.

use fluss_core::error::{Error, Result};
use fluss_core::options::parse_bool;
use regex::Regex;

use crate::plugin::Plugin;

fn regex(pattern: &str) -> Result<Regex> {
    Regex::new(pattern)
        .map_err(|e| Error::invalid(format!("'{pattern}' is not a regular expression: {e}")))
}

/// A pattern that must match all of a name.
pub(super) fn whole(pattern: &str) -> Result<Regex> {
    regex(pattern).and_then(|_| regex(&format!("^(?:{pattern})$")))
}

pub(super) struct Renaming {
    is_upper: Option<bool>,
    replacements: Vec<(Regex, String)>,
    affixes: [String; 2],
}

impl Renaming {
    /// The plugin may have the options `others` too.
    pub(super) fn new(plugin: &Plugin, others: &[&str]) -> Result<Self> {
        plugin
            .allow(&[others, &["convert_case", "prefix", "suffix", "replacements_with_regex."]])?;
        let mut replacements = Vec::new();
        for item in plugin.items("replacements_with_regex")? {
            item.allow(&[&["replace_from", "replace_to", "is_regex"]])?;
            let from = item.require("replace_from")?;
            let from = if item.parse("is_regex", parse_bool)? == Some(false) {
                whole(&regex::escape(from))
            } else {
                regex(from)
            };
            replacements
                .push((from?, item.text("replace_to").unwrap_or_default().trim().to_owned()));
        }
        Ok(Self {
            is_upper: plugin.choice("convert_case", &[("LOWER", false), ("UPPER", true)])?,
            replacements,
            affixes: ["prefix", "suffix"]
                .map(|key| plugin.text(key).unwrap_or_default().trim().to_owned()),
        })
    }

    pub(super) fn cased(&self, name: &str) -> String {
        match self.is_upper {
            Some(true) => name.to_uppercase(),
            Some(false) => name.to_lowercase(),
            None => name.to_owned(),
        }
    }

    /// Of the replacements that match, the last counts. What it puts in keeps its case.
    pub(super) fn apply(&self, name: &str) -> String {
        let middle = match self.replacements.iter().rfind(|(from, _)| from.is_match(name)) {
            Some((from, to)) => {
                from.split(name).map(|part| self.cased(part)).collect::<Vec<_>>().join(to)
            }
            None => self.cased(name),
        };
        format!("{}{middle}{}", self.affixes[0], self.affixes[1])
    }
}
