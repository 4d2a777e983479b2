//! `${table_name}` and `${database_name}`, by which a sink is named after the table that feeds it.

use std::sync::LazyLock;

use fluss_client::format::TableName;
use regex::{Captures, Regex};

use crate::plugin::Plugin;

pub(crate) const NAMES: [&str; 2] = ["database_name", "table_name"];
/// The options in which they stand for the table.
const OPTIONS: [&str; 3] = ["database", "table", "path"];

static PLACEHOLDER: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!(r"\$\{{({})(?::([^}}]*))?\}}", NAMES.join("|"))).ok());

/// Replaces the placeholders with the names of `table`, and without one with their defaults.
pub(crate) fn fill(plugin: &mut Plugin, table: Option<&TableName>) {
    let Some(pattern) = PLACEHOLDER.as_ref() else { return };
    for (key, value) in &mut plugin.options {
        let replace = |found: &Captures<'_>| match table.filter(|_| OPTIONS.contains(&key.as_str()))
        {
            Some(table) if found[1] == *NAMES[0] => table.database.clone(),
            Some(table) => table.table.clone(),
            None => found.get(2).map_or(&found[0], |default| default.as_str()).to_owned(),
        };
        *value = pattern.replace_all(value, replace).into_owned();
    }
}
