//! One block of a job file, and reading its options.

use std::collections::BTreeMap;

use fluss_core::error::{Error, Result, did_you_mean};
use serde_json::Value;

/// Options that wire plugins together, under their current and their former names.
pub(crate) const INPUT: &[&str] = &["plugin_input", "source_table_name", "parallelism"];
pub(crate) const OUTPUT: &[&str] = &["plugin_output", "result_table_name", "parallelism"];

/// One plugin, or the `env` block. It has no `Debug`, because options may be passwords.
#[derive(Clone, Default)]
pub(crate) struct Plugin {
    pub(crate) name: String,
    /// In file order, under dotted keys. A list's items are separated by commas.
    pub(crate) options: Vec<(String, String)>,
    /// The lists and blocks among them, whole. What is neither, nor null, is a string in them.
    pub(crate) compounds: BTreeMap<String, Value>,
}

impl Plugin {
    /// Refuses any key that is not `known`. A known key that ends in a dot is a prefix, or an empty list.
    pub(crate) fn allow(&self, known: &[&[&str]]) -> Result<()> {
        let known = known.concat();
        let is_known = |key: &str| {
            let is_list = self.compounds.contains_key(key);
            known.iter().any(|k| {
                key == *k
                    || (k.ends_with('.')
                        && (key.starts_with(*k) || is_list && key == k.trim_end_matches('.')))
            })
        };
        match self.options.iter().find(|(key, _)| !is_known(key)) {
            Some((key, _)) => {
                let hint = did_you_mean(key, known.iter().map(|known| known.trim_end_matches('.')));
                Err(Error::invalid(format!("unknown option '{key}'.{hint}")))
            }
            None => Ok(()),
        }
    }

    /// Warns if any of `keys` is set. Such options mean something only to SeaTunnel's engines.
    pub(crate) fn ignore(&self, keys: &[&str]) {
        for (key, _) in &self.options {
            if keys.iter().any(|k| key == *k || (k.ends_with('.') && key.starts_with(*k))) {
                log::warn!("{}: option '{key}' has no effect here", self.name);
            }
        }
    }

    /// The value of `key`, which may be blank.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.options.iter().find(|(given, _)| given == key).map(|(_, value)| value.as_str())
    }

    pub(crate) fn value(&self, key: &str) -> Option<Value> {
        self.compounds.get(key).cloned().or_else(|| self.text(key).map(Value::from))
    }

    /// The items of a list. A single value is a list of one.
    pub(crate) fn list(&self, key: &str) -> Vec<String> {
        match self.value(key) {
            Some(Value::Array(items)) => {
                items.iter().filter_map(Value::as_str).map(str::to_owned).collect()
            }
            _ => self.text(key).map(str::to_owned).into_iter().collect(),
        }
    }

    /// The same for names, which can also be one text with commas.
    pub(crate) fn names(&self, key: &str) -> Vec<String> {
        if self.compounds.contains_key(key) {
            return self.list(key);
        }
        self.text(key)
            .into_iter()
            .flat_map(|names| names.split(','))
            .map(|name| name.trim().to_owned())
            .collect()
    }

    /// The blocks in the list `key`.
    pub(crate) fn items(&self, key: &str) -> Result<Vec<Self>> {
        match self.value(key) {
            Some(Value::Array(items)) if items.iter().all(Value::is_object) => {
                Ok((0..items.len()).map(|index| self.block(&format!("{key}.{index}."))).collect())
            }
            None if self.below(&format!("{key}.")).is_empty() => Ok(Vec::new()),
            _ => Err(Error::invalid(format!(
                "option '{key}' must be a list of blocks, as in [{{ … }}]"
            ))),
        }
    }

    /// This plugin without the option `key`, nor any below it.
    pub(crate) fn without(&self, key: &str) -> Self {
        let is_kept = |given: &String| {
            !given.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let mut plugin = self.clone();
        plugin.options.retain(|(given, _)| is_kept(given));
        plugin.compounds.retain(|given, _| is_kept(given));
        plugin
    }

    /// This plugin with the options of `other`, which win. So does its whole `schema`.
    pub(crate) fn with(&self, other: &Self) -> Self {
        let mut plugin =
            if other.below("schema.").is_empty() { self.clone() } else { self.without("schema") };
        other.options.iter().for_each(|(key, value)| plugin.set(key, Some(value.clone())));
        plugin.compounds.extend(other.compounds.clone());
        plugin
    }

    pub(crate) fn get(&self, key: &str) -> Result<Option<&str>> {
        match self.text(key) {
            Some(value) if value.trim().is_empty() => {
                Err(Error::invalid(format!("option '{key}' must not be blank")))
            }
            found => Ok(found),
        }
    }

    pub(crate) fn require(&self, key: &str) -> Result<&str> {
        self.get(key)?.ok_or_else(|| Error::invalid(format!("option '{key}' is missing")))
    }

    pub(crate) fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key)?.map(parse).transpose().map_err(|e| e.context(format_args!("option '{key}'")))
    }

    /// Which of two spellings of an option the file uses; the first if neither.
    pub(crate) fn spelling<'a>(&self, first: &'a str, second: &'a str) -> Result<&'a str> {
        match (self.get(first)?, self.get(second)?) {
            (Some(_), Some(_)) => {
                Err(Error::invalid(format!("give either '{first}' or '{second}', not both")))
            }
            (None, Some(_)) => Ok(second),
            _ => Ok(first),
        }
    }

    /// The options whose keys start with `prefix`, with the prefix removed.
    pub(crate) fn below(&self, prefix: &str) -> Vec<(&str, &str)> {
        self.options
            .iter()
            .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.as_str())))
            .collect()
    }

    /// The same options as a block of their own, named after `prefix`.
    pub(crate) fn block(&self, prefix: &str) -> Self {
        let below = self.below(prefix).into_iter();
        Self {
            name: prefix.trim_end_matches('.').to_owned(),
            options: below.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
            compounds: self
                .compounds
                .iter()
                .filter_map(|(key, value)| {
                    Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))
                })
                .collect(),
        }
    }

    /// The plugin's name and the values that it gives to `keys`, for a job's identity.
    pub(crate) fn describe(&self, keys: &[&str]) -> String {
        let set =
            keys.iter().filter_map(|key| Some(format!("{key}={}", self.get(key).ok()??.trim())));
        format!("{}({})", self.name.to_lowercase(), set.collect::<Vec<_>>().join(", "))
    }

    /// The same with all its options but those that wire it to others.
    pub(crate) fn describe_all(&self) -> String {
        let keys = self
            .options
            .iter()
            .map(|(key, _)| key.as_str())
            .filter(|key| !INPUT.contains(key) && !OUTPUT.contains(key));
        let all: Vec<_> =
            keys.map(|key| format!("{key}={}", self.value(key).unwrap_or_default())).collect();
        format!("{}({})", self.name.to_lowercase(), all.join(", "))
    }

    /// The choice that `key` names, in any case.
    pub(crate) fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.parse(key, |text| {
            let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            found.map(|(_, choice)| *choice).ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Error::invalid(format!("'{text}' is not one of {}", names.join(", ")))
            })
        })
    }

    pub(crate) fn set(&mut self, key: &str, value: Option<String>) {
        self.options.retain(|(given, _)| given != key);
        self.compounds.remove(key);
        self.options.extend(value.map(|value| (key.to_owned(), value)));
    }
}

/// The error for a plugin whose name is not in `known`.
pub(crate) fn unknown_plugin(plugin: &Plugin, known: &[&str]) -> Error {
    let hint = did_you_mean(&plugin.name, known.iter().copied());
    Error::unsupported(format!("there is no such plugin here, only {}.{hint}", known.join(", ")))
}
