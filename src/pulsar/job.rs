//! The `Pulsar` source of a job file, in SeaTunnel's option names.

use std::collections::BTreeMap;

use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::parse_timestamp;

use crate::auth_plugins;
use crate::cursor::{PulsarStart, PulsarStop};
use crate::spec::{OPTIONS, Spec, choose};

/// The prefix of the options that declare columns. The rest of such a name is the column's path.
const FIELDS: &str = "schema.fields.";

/// SeaTunnel's names for options that SQL has too. SQL's names work as well.
const RENAMED: [(&str, &str); 7] = [
    ("client.service-url", "service_url"),
    ("topic-pattern", "pattern"),
    ("topic-discovery.interval", "discovery_interval"),
    ("subscription.name", "subscription"),
    ("subscription.type", "subscription_type"),
    ("format_error_handle_way", "on_error"),
    ("client.tls-trust-certs-file-path", "tls_ca_file"),
];

/// SeaTunnel's options whose meaning depends on another option.
const COMBINED: [&str; 9] = [
    "cursor.startup.mode",
    "cursor.startup.timestamp",
    "cursor.startup.id",
    "cursor.reset.mode",
    "cursor.stop.mode",
    "cursor.stop.timestamp",
    "cursor.stop.id",
    "auth.plugin-class",
    "auth.params",
];

/// SeaTunnel's options that are accepted, but mean nothing to this source.
const IGNORED: [&str; 9] = [
    "admin.service-url",
    "poll.timeout",
    "poll.interval",
    "poll.batch.size",
    "parallelism",
    "plugin_name",
    "plugin_output",
    "result_table_name",
    "schema.table",
];

/// The options that decide which messages are read, in the order in which checkpoints store them.
pub(crate) const IDENTIFYING: &[&str] = &[
    "topic",
    "topic-pattern",
    "pattern",
    "format",
    "metadata",
    "start",
    "stop",
    "cursor.startup.mode",
    "cursor.startup.timestamp",
    "cursor.stop.mode",
    "cursor.stop.timestamp",
    "cursor.startup.id",
    "cursor.stop.id",
    "subscription",
    "subscription.name",
    "key_ranges",
    "read_compacted",
    "stop_by",
];

/// The read that a job file's block describes. Without a stop, a `streaming` job never ends.
pub(crate) fn spec(block: &[(String, String)], streaming: bool) -> Result<Spec> {
    let options = &block.iter().cloned().collect::<BTreeMap<_, _>>();
    let mut spec = Spec {
        stop: if streaming { PulsarStop::Never } else { PulsarStop::Latest },
        ..Spec::default()
    };
    let fields: Vec<_> = block
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(FIELDS)?, value.as_str())))
        .collect();
    let has_fields = !fields.is_empty();
    for (key, value) in options {
        let name = RENAMED
            .iter()
            .find(|(theirs, _)| *theirs == key.as_str())
            .map_or(key.as_str(), |(_, ours)| *ours);
        let applied = if name == "schema" && has_fields {
            Ok(())
        } else if OPTIONS.contains(&name) {
            spec.apply(name, value)
        } else if COMBINED.contains(&name) {
            combined(&mut spec, name, value, options)
        } else if name.starts_with(FIELDS) || IGNORED.contains(&name) {
            Ok(())
        } else {
            let known = RENAMED
                .iter()
                .map(|(theirs, _)| *theirs)
                .chain(COMBINED)
                .chain(IGNORED)
                .chain(OPTIONS);
            return Err(Error::invalid(format!(
                "unknown option '{key}'.{}",
                did_you_mean(key, known)
            )));
        };
        applied.map_err(|e| e.context(format_args!("option '{key}'")))?;
    }
    if has_fields {
        spec.set("schema", &declaration(&fields))?;
    }
    if !streaming && spec.stop == PulsarStop::Never {
        return Err(Error::invalid(
            "a batch job must stop. Set job.mode to STREAMING, or another cursor.stop.mode.",
        ));
    }
    Ok(spec)
}

fn combined(
    spec: &mut Spec,
    key: &str,
    value: &str,
    options: &BTreeMap<String, String>,
) -> Result<()> {
    let needed = |key: &str| {
        options.get(key).ok_or_else(|| Error::invalid(format!("it needs option '{key}'")))
    };
    let time = |key: &str| -> Result<i64> {
        let text = needed(key)?;
        text.trim().parse().ok().or_else(|| parse_timestamp(text)).ok_or_else(|| {
            Error::invalid(format!("'{text}' is not a time in milliseconds since 1970"))
        })
    };
    let mode = value.trim().to_uppercase();
    match (key, mode.as_str()) {
        ("cursor.startup.mode", "TIMESTAMP") => {
            spec.start = PulsarStart::Timestamp(time("cursor.startup.timestamp")?)
        }
        ("cursor.startup.mode", "SPECIFIC") => spec.start = needed("cursor.startup.id")?.parse()?,
        ("cursor.startup.mode", _) => spec.start = value.parse()?,
        ("cursor.stop.mode", "TIMESTAMP") => {
            spec.stop = PulsarStop::Timestamp(time("cursor.stop.timestamp")?)
        }
        ("cursor.stop.mode", "SPECIFIC") => spec.stop = needed("cursor.stop.id")?.parse()?,
        ("cursor.stop.mode", _) => spec.stop = value.parse()?,
        ("cursor.reset.mode", _) => {
            spec.reset_to_latest = choose(value, &[("EARLIEST", false), ("LATEST", true)])?
        }
        ("auth.plugin-class", _) => needed("auth.params").map(drop)?,
        ("auth.params", _) => {
            let class =
                options.get("auth.plugin-class").map_or("AuthenticationToken", |c| c.trim());
            auth_plugins::apply(spec, class, value)?
        }
        // A time or an id is read only under its mode, so without that mode it would be ignored.
        _ => {
            let (cursor, last) = key.rsplit_once('.').unwrap_or_default();
            let wanted = if last == "id" { "SPECIFIC" } else { "TIMESTAMP" };
            if !options
                .get(&format!("{cursor}.mode"))
                .is_some_and(|mode| mode.trim().eq_ignore_ascii_case(wanted))
            {
                return Err(Error::invalid(format!("it needs {cursor}.mode = {wanted}")));
            }
        }
    }
    Ok(())
}

/// Writes pairs of a path and a type as the text of the option `schema`. The path `a.b` is the
/// field `b` of the row `a`.
fn declaration(fields: &[(&str, &str)]) -> String {
    fn head(path: &str) -> &str {
        path.split_once('.').map_or(path, |(head, _)| head)
    }
    let mut columns = Vec::new();
    for group in fields.chunk_by(|a, b| head(a.0) == head(b.0)) {
        let (path, data_type) = group[0];
        let inner: Vec<_> = group
            .iter()
            .filter_map(|&(path, data_type)| Some((path.split_once('.')?.1, data_type)))
            .collect();
        columns.push(match inner.is_empty() {
            true => format!("`{path}` {data_type}"),
            false => format!("`{}` ROW<{}>", head(path), declaration(&inner)),
        });
    }
    columns.join(", ")
}
