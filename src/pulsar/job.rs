//! The `Pulsar` source of a job file, in SeaTunnel's option names.

use std::collections::BTreeMap;

use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{parse_bool, parse_timestamp};
use fluss_core::source::Departure;
use fluss_core::types::declaration;

use crate::cursor::{PulsarStart, PulsarStop};
use crate::java_options;
use crate::spec::{OPTIONS, Spec, choose};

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
    "table_path",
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
    "field_delimiter",
];

/// The read that a job file's block describes. Without a stop, a `streaming` job never ends.
pub(crate) fn spec(block: &[(String, String)], streaming: bool) -> Result<Spec> {
    let options = &block.iter().cloned().collect::<BTreeMap<_, _>>();
    let mut spec = Spec {
        stop: if streaming { PulsarStop::Never } else { PulsarStop::Latest },
        ..Spec::default()
    };
    let columns = declaration(block);
    for (key, value) in options {
        let name = RENAMED
            .iter()
            .find(|(theirs, _)| *theirs == key.as_str())
            .map_or(key.as_str(), |(_, ours)| *ours);
        let applied = if (name == "schema" && columns.is_some())
            || (["topic", "pattern"].contains(&name)
                && value.is_empty()
                && options.contains_key("topic")
                && options.contains_key("topic-pattern"))
        {
            Ok(())
        } else if name == "avro_row_nullable" {
            parse_bool(value).map(|it| spec.avro_row_nullable = it)
        } else if OPTIONS.contains(&name) || name.starts_with(java_options::PREFIX) {
            spec.apply(name, value)
        } else if COMBINED.contains(&name) {
            combined(&mut spec, name, value, options)
        } else if name.starts_with("schema.") || IGNORED.contains(&name) {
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
    if let Some(columns) = columns {
        spec.set("schema", &columns)?;
    }
    if spec.auto_commit_interval.is_some() {
        log::warn!(
            "a job acknowledges after each checkpoint, so 'auto_commit_interval' has no effect"
        );
    }
    if (spec.start, spec.stop) == (PulsarStart::Latest, PulsarStop::Latest) {
        log::warn!("a read of Pulsar from 'latest' to 'latest' has no rows");
        spec.may_be_empty = true;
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
            spec.apply(java_options::AUTH_CLASS, class)?;
            spec.apply(java_options::AUTH_PARAMS, value)?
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

/// Where SeaTunnel reads `block` in another way.
pub(crate) fn departures(block: &[(String, String)]) -> Vec<Departure> {
    let get =
        |key: &str| block.iter().find(|(given, _)| given == key).map(|(_, value)| value.trim());
    let set =
        |key, value: &str, difference| Departure { key, value: Some(value.to_owned()), difference };
    let mut all = Vec::new();
    if get("cursor.startup.mode").or(get("start")).is_none() {
        all.push(set("cursor.startup.mode", "LATEST", Some("without 'cursor.startup.mode' it starts at the earliest message, and SeaTunnel at the latest")));
    }
    if get("cursor.stop.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("timestamp"))
        && get("stop_by").is_none()
    {
        all.push(set(
            "stop_by",
            "event_time",
            Some("it stops by publish time, and SeaTunnel by event time"),
        ));
    }
    if let Some(pattern) = get("topic-pattern").filter(|pattern| !pattern.is_empty()) {
        // SeaTunnel searches the full name, in which a namespace ties the pattern to the start.
        let (namespace, local) = pattern.split_at(pattern.rfind('/').map_or(0, |at| at + 1));
        let before = if namespace.is_empty() { ".*" } else { "" };
        if !(local.ends_with(".*") && local.starts_with(before)) {
            let difference =
                Some("'topic-pattern' must match a whole name, and in SeaTunnel a part of one");
            all.push(set(
                "topic-pattern",
                &format!("{namespace}{before}(?:{local}).*"),
                difference,
            ));
        }
    }
    if get("topic-discovery.interval").or(get("discovery_interval")).is_none() {
        let difference = get("topic-pattern").filter(|it| !it.is_empty()).map(|_| "a stream takes on new topics, and in SeaTunnel only with 'topic-discovery.interval'");
        all.push(set("topic-discovery.interval", "-1", difference));
    }
    all
}
