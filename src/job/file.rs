//! A job file's HOCON, as plugins with flat options.
//!
//! SeaTunnel departs from HOCON: two plugins of one name stay two, order matters, and variables
//! are replaced inside quotes too. So this module works on the syntax tree, before any merging.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use fluss_core::error::{Error, Result, did_you_mean};
use hocon_rs::parser::HoconParser;
use hocon_rs::parser::read::StrRead;
use hocon_rs::raw::field::ObjectField;
use hocon_rs::raw::raw_object::RawObject;
use hocon_rs::raw::raw_value::RawValue;
use regex::{Captures, Regex};
use serde_json::Value;

use crate::placeholders;
use crate::plugin::Plugin;

const BLOCKS: [&str; 4] = ["env", "source", "transform", "sink"];

/// `${name}` or `${name:default}`.
static VARIABLE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\$\{([\w.-]+)(?::([^}]*))?\}").ok());

/// A string or a comment; or between what surrounds it, a bare key that begins with `include`, or
/// a number of many digits.
static BARE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let skipped = r#""""(?s:.*?)"""|"(?:[^"\\\n]|\\.)*"|(?:#|//).*"#;
    let key = r"((?:^|[{,])[ \t]*)(include[\w-]+)([ \t]*[=:{])";
    Regex::new(&format!(
        r"(?m){skipped}|{key}|((?:^|[=:\[,])[ \t]*)(-?\d[\d.]{{15,}}(?:[eE][-+]?\d+)?)"
    ))
    .ok()
});

#[derive(Default)]
pub(crate) struct JobFile {
    pub(crate) env: Plugin,
    pub(crate) sources: Vec<Plugin>,
    pub(crate) transforms: Vec<Plugin>,
    pub(crate) sinks: Vec<Plugin>,
}

impl JobFile {
    pub(crate) fn parse(text: &str, variables: &BTreeMap<String, String>) -> Result<Self> {
        let root = syntax(text)?;
        let mut scope = Scope(variables.clone());
        let mut file = Self::default();
        file.env.name = "env".to_owned();
        let (blocks, others): (Vec<_>, Vec<_>) = fields(&root)?
            .into_iter()
            .partition(|(key, _)| BLOCKS.contains(&key.as_str()) || key.starts_with("env."));
        for (key, value) in others {
            if !text.contains(&format!("${{{key}")) && !text.contains(&format!("${{?{key}")) {
                return Err(Error::invalid(format!(
                    "unknown block '{key}'.{}",
                    did_you_mean(&key, BLOCKS)
                )));
            }
            let mut values = Plugin::default();
            scope.flatten(&key, value, &mut values)?;
            scope
                .0
                .extend(values.options.into_iter().filter(|(key, _)| !variables.contains_key(key)));
        }
        for (key, value) in blocks {
            match key.as_str() {
                "source" => file.sources.extend(scope.plugins(&key, value)?),
                "transform" => file.transforms.extend(scope.plugins(&key, value)?),
                "sink" => file.sinks.extend(scope.plugins(&key, value)?),
                _ => scope.flatten(
                    key.strip_prefix("env.").unwrap_or_default(),
                    value,
                    &mut file.env,
                )?,
            }
        }
        for plugin in file.sources.iter_mut().chain(&mut file.transforms) {
            placeholders::fill(plugin, None);
        }
        Ok(file)
    }

    /// Replaces each `metadata_datasource_id` by the options in that block of `datasources`, which
    /// is HOCON too.
    pub(crate) fn resolve(
        &mut self,
        datasources: Option<&str>,
        variables: &BTreeMap<String, String>,
    ) -> Result<()> {
        const ID: &str = "metadata_datasource_id";
        let root = datasources
            .map(syntax)
            .transpose()
            .map_err(|e| e.context("the file of datasources"))?;
        let blocks = root.as_ref().map(fields).transpose()?.unwrap_or_default();
        for plugin in self.sources.iter_mut().chain(&mut self.sinks) {
            let Some(id) = plugin.get(ID)? else { continue };
            let (_, block) = blocks.iter().find(|(name, _)| name == id).ok_or_else(|| {
                let hint = did_you_mean(id, blocks.iter().map(|(name, _)| name.as_str()));
                Error::invalid(format!(
                    "option '{ID}': there is no datasource '{id}'. Give its options in a block of that name, in the file that --datasources names.{hint}"
                ))
            })?;
            let mut options = Plugin::default();
            Scope(variables.clone()).flatten("", block, &mut options)?;
            *plugin = plugin.without(ID).with(&options);
        }
        Ok(())
    }
}

/// Quotes keys such as `include_original_data`, which the parser would take for an `include`, and
/// numbers that it would round.
fn quote_bare(text: &str) -> String {
    let Some(pattern) = BARE.as_ref() else { return text.to_owned() };
    let quote = |found: &Captures<'_>| match (found.get(2), found.get(5)) {
        (Some(key), _) => format!("{}\"{}\"{}", &found[1], key.as_str(), &found[3]),
        (_, Some(number)) => format!("{}\"{}\"", &found[4], number.as_str()),
        _ => found[0].to_owned(),
    };
    pattern.replace_all(text, quote).into_owned()
}

/// Parses the text, or says on which line it goes wrong. The error quotes none of the text, which
/// may hold passwords.
fn syntax(text: &str) -> Result<RawObject> {
    let text =
        quote_bare(&text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"));
    // The parser silently drops a block that is still open at the end of the file. So a field `end`
    // is appended, and finding it proves that every block was closed.
    let is_blank = |line: &&str| {
        line.trim().is_empty() || line.trim().starts_with('#') || line.trim().starts_with("//")
    };
    let skipped = text.lines().take_while(is_blank).count();
    let body = text.lines().skip(skipped).collect::<Vec<_>>().join("\n");
    let (open, close) = if body.trim_start().starts_with('{') { ("", "") } else { ("{ ", "}") };
    let whole = format!("job = {open}{body}\n{close}\nend = 1\n");
    let parse = |text: &str| HoconParser::new(StrRead::new(text)).parse();
    let unbalanced =
        || Error::invalid("it is not valid HOCON: its braces, brackets or quotes do not pair up");
    match parse(&whole) {
        Ok(root) => match fields(&root)?.as_slice() {
            [(_, RawValue::Object(job)), (end, _)] if end == "end" => Ok(job.clone()),
            _ => Err(unbalanced()),
        },
        Err(hocon_rs::Error::Eof) => Err(unbalanced()),
        Err(error) => {
            let ends: Vec<_> = whole.match_indices('\n').map(|(at, _)| at + 1).collect();
            let sound = ends.partition_point(|end| {
                matches!(parse(&whole[..*end]), Ok(_) | Err(hocon_rs::Error::Eof))
            });
            if sound >= body.lines().count() {
                return Err(unbalanced());
            }
            let why = match error {
                hocon_rs::Error::UnexpectedToken { expected, .. } => format!("expected {expected}"),
                other => other.to_string(),
            };
            Err(Error::invalid(format!(
                "line {} is not valid HOCON ({why}). A value that holds a colon or another sign needs quotes.",
                skipped + sound + 1
            )))
        }
    }
}

fn fields(object: &RawObject) -> Result<Vec<(String, &RawValue)>> {
    let mut found = Vec::new();
    for field in &object.0 {
        match field {
            ObjectField::KeyValue { key, value, .. } => {
                found.push((key.as_path().join("."), value))
            }
            ObjectField::Inclusion { .. } => {
                return Err(Error::unsupported("'include' is not supported: a job is one file"));
            }
            ObjectField::NewlineComment(_) => {}
        }
    }
    Ok(found)
}

/// The job's variables. A name that is not among them is looked up in the environment.
struct Scope(BTreeMap<String, String>);

impl Scope {
    fn lookup(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned().or_else(|| std::env::var(name).ok())
    }

    fn plugins(&self, block: &str, value: &RawValue) -> Result<Vec<Plugin>> {
        let malformed = || {
            Error::invalid(format!("'{block}' must hold plugins, each of the form Name {{ … }}"))
        };
        let named = match value {
            RawValue::Object(object) => fields(object)?,
            RawValue::Array(items) => items.0.iter().map(|item| (String::new(), item)).collect(),
            _ => return Err(malformed()),
        };
        let mut plugins = Vec::new();
        for (name, body) in named {
            if !matches!(body, RawValue::Object(_)) {
                return Err(malformed());
            }
            let mut plugin = Plugin { name, ..Plugin::default() };
            self.flatten("", body, &mut plugin)?;
            if plugin.name.is_empty() {
                plugin.name = plugin.require("plugin_name")?.to_owned();
                plugin.set("plugin_name", None);
            }
            plugins.push(plugin);
        }
        Ok(plugins)
    }

    fn flatten(&self, key: &str, value: &RawValue, into: &mut Plugin) -> Result<()> {
        let below =
            |name: &str| if key.is_empty() { name.to_owned() } else { format!("{key}.{name}") };
        match value {
            RawValue::Object(object) => {
                for (name, value) in fields(object)? {
                    self.flatten(&below(&name), value, into)?;
                }
            }
            RawValue::Array(items)
                if items.0.iter().any(|item| matches!(item, RawValue::Object(_))) =>
            {
                for (index, item) in items.0.iter().enumerate() {
                    self.flatten(&below(&index.to_string()), item, into)?;
                }
            }
            RawValue::Null => into.set(key, None),
            _ => {
                // An optional variable that is not set leaves an earlier value standing.
                if let Some(text) =
                    self.text(value).map_err(|e| e.context(format_args!("option '{key}'")))?
                {
                    into.set(key, Some(text));
                }
            }
        }
        if !key.is_empty() && matches!(value, RawValue::Object(_) | RawValue::Array(_)) {
            into.compounds.insert(key.to_owned(), self.json(value)?);
        }
        Ok(())
    }

    fn json(&self, value: &RawValue) -> Result<Value> {
        match value {
            RawValue::Object(object) => fields(object)?
                .into_iter()
                .map(|(key, value)| Ok((key, self.json(value)?)))
                .collect(),
            RawValue::Array(items) => items.0.iter().map(|item| self.json(item)).collect(),
            RawValue::Null => Ok(Value::Null),
            _ => Ok(self.text(value)?.into()),
        }
    }

    fn text(&self, value: &RawValue) -> Result<Option<String>> {
        Ok(Some(match value {
            RawValue::String(text) => self.expand(&text.as_path().join(".")),
            RawValue::Boolean(value) => value.to_string(),
            RawValue::Number(value) => value.to_string(),
            RawValue::Substitution(variable) => {
                let name = variable.path.as_path().join(".");
                return match self.lookup(&name) {
                    None if !variable.optional => Err(Error::invalid(format!(
                        "the variable '{name}' is not set. Pass it as -i {name}=VALUE, or in the environment."
                    ))),
                    found => Ok(found),
                };
            }
            RawValue::Array(items) => {
                // What a list of lists holds is read from its JSON.
                let plain = items
                    .0
                    .iter()
                    .filter(|item| !matches!(item, RawValue::Null | RawValue::Object(_)));
                let texts = plain.map(|item| self.text(item)).collect::<Result<Vec<_>>>()?;
                texts.into_iter().flatten().collect::<Vec<_>>().join(",")
            }
            RawValue::Concat(parts) => {
                let mut joined = String::new();
                for (index, part) in parts.get_values().iter().enumerate() {
                    joined.push_str(&self.text(part)?.unwrap_or_default());
                    joined.push_str(
                        parts
                            .get_spaces()
                            .get(index)
                            .and_then(|space| space.as_deref())
                            .unwrap_or_default(),
                    );
                }
                joined
            }
            _ => {
                return Err(Error::unsupported(
                    "its value must be text, a number or a list of them. Is a comma or a line break missing?",
                ));
            }
        }))
    }

    /// Replaces the variables inside quotes. An unknown `${name}` stays as it is, because it may be
    /// part of a password. So does a placeholder, whose default counts only where it has no table.
    fn expand(&self, text: &str) -> String {
        let Some(pattern) = VARIABLE.as_ref() else { return text.to_owned() };
        let replace = |found: &Captures<'_>| {
            let default = found.get(2).filter(|_| !placeholders::NAMES.contains(&&found[1]));
            let default = default.map(|default| default.as_str().to_owned());
            self.lookup(&found[1]).or(default).unwrap_or_else(|| found[0].to_owned())
        };
        pattern.replace_all(text, replace).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<JobFile> {
        JobFile::parse(text, &BTreeMap::from([("day".to_owned(), "mon".to_owned())]))
    }

    #[test]
    fn seatunnel_dialect_is_read() {
        let file = parse(
            "\u{feff}# A job\r\nbase = t\r\nsource {\r\n Fluss { z.y = 1, a { \"b.c\" = 30s } }\r\n\
             Fluss {\r\n t = ${base}_${day}\r\n q = \"\"\"a \"${day}\"\r\n${unset_1:x} ${unset_2}\"\"\"\r\n l = [a, \"b\"] }\r\n}",
        )
        .unwrap();
        let shown: Vec<Vec<_>> = file
            .sources
            .iter()
            .map(|p| p.options.iter().map(|(k, v)| format!("{k}={v}")).collect())
            .collect();
        assert_eq!(
            shown,
            [vec!["z.y=1", "a.b.c=30s"], vec!["t=t_mon", "q=a \"mon\"\nx ${unset_2}", "l=a,b"]]
        );
    }

    #[test]
    fn key_may_begin_with_include() {
        let file =
            parse("env { include_a = 1, b = \"x, include_c = 2\" # \"\n include_d: 3 }").unwrap();
        let shown: Vec<_> = file.env.options.iter().map(|(k, v)| format!("{k}={v}")).collect();
        assert_eq!(shown, ["include_a=1", "b=x, include_c = 2", "include_d=3"]);
    }

    #[test]
    fn json_form_is_read() {
        let file = parse(r#"{"env": {"job.mode": "BATCH"}, "sink": [{"plugin_name": "Console"}]}"#)
            .unwrap();
        assert_eq!(
            (file.env.require("job.mode").unwrap(), file.sinks[0].name.as_str()),
            ("BATCH", "Console")
        );
    }

    #[test]
    fn malformed_files_are_refused() {
        for (text, words) in [
            ("sink { Console {} }\ntransform { Sql { query = a }", "pair up"),
            ("\nenv {\n a = host:1\n}", "line 3"),
            ("transfrom { }", "Did you mean 'transform'?"),
            ("env { a = ${unset_3} }", "unset_3"),
        ] {
            let message = parse(text).err().unwrap().to_string();
            assert!(message.contains(words), "{text}: {message}");
        }
    }

    #[test]
    fn random_text_never_panics() {
        let mut rng = StdRng::seed_from_u64(1);
        let pieces = [
            "sink", "env", "{", "}", "[", "]", "=", "\"", "\"\"\"", "${", "a", ".", "é", "\n", " ",
            ",", "#", "\\", "1",
        ];
        for _ in 0..5_000 {
            let text: String =
                (0..rng.random_range(0..14)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let _ = parse(&text);
        }
    }
}
