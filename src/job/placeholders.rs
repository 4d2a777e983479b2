//! `${table_name}` and its relatives, by which a sink is named after the table that feeds it.

use std::fmt;
use std::sync::LazyLock;

use fluss_client::format::TableName;
use regex::{Captures, Regex};

use crate::plugin::Plugin;

pub(crate) const NAMES: [&str; 5] =
    ["database_name", "schema_name", "table_name", "schema_full_name", "table_full_name"];
/// The options in which they stand for the table.
const OPTIONS: [&str; 4] = ["database", "table", "path", "file_name_expression"];

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r"\$\{{({})(?::([^}}]*))?\}}", NAMES.join("|"))).ok());

/// The table that rows belong to.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct TablePath {
    pub(crate) database: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) table: String,
}

impl TablePath {
    /// Reads `[database.[schema.]]table`.
    pub(crate) fn parse(text: &str) -> Self {
        let (outer, table) = text
            .trim()
            .rsplit_once('.')
            .map_or((None, text.trim()), |(outer, table)| (Some(outer), table));
        let mut outer = outer.into_iter().flat_map(|outer| outer.splitn(2, '.')).map(str::to_owned);
        Self { database: outer.next(), schema: outer.next(), table: table.to_owned() }
    }

    fn outer(&self) -> Vec<&str> {
        self.database.iter().chain(&self.schema).map(String::as_str).collect()
    }

    fn part(&self, placeholder: &str) -> Option<String> {
        match placeholder {
            "database_name" => self.database.clone(),
            "schema_name" => self.schema.clone(),
            "schema_full_name" => Some(self.outer().join(".")).filter(|name| !name.is_empty()),
            "table_name" => Some(self.table.clone()),
            _ => Some(self.to_string()),
        }
    }
}

impl From<&TableName> for TablePath {
    fn from(name: &TableName) -> Self {
        Self { database: Some(name.database.clone()), schema: None, table: name.table.clone() }
    }
}

impl fmt::Display for TablePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&[self.outer(), vec![&self.table]].concat().join("."))
    }
}

/// Whether a sink's target depends on the table that feeds it.
pub(crate) fn are_in(plugin: &Plugin) -> bool {
    let mut texts = OPTIONS.iter().filter_map(|key| plugin.text(key));
    PLACEHOLDER.as_ref().is_some_and(|pattern| texts.any(|text| pattern.is_match(text)))
}

/// Replaces the placeholders with the names of `table`, and those that it lacks with their defaults.
pub(crate) fn fill(plugin: &mut Plugin, table: Option<&TablePath>) {
    let Some(pattern) = PLACEHOLDER.as_ref() else { return };
    for (key, value) in &mut plugin.options {
        let table = table.filter(|_| OPTIONS.contains(&key.as_str()));
        let replace = |found: &Captures<'_>| {
            let default = || found.get(2).map_or(&found[0], |default| default.as_str()).to_owned();
            table.and_then(|table| table.part(&found[1])).unwrap_or_else(default)
        };
        *value = pattern.replace_all(value, replace).into_owned();
    }
}
