//! What a job does with a bad row, as the error handlers in its `env` block say.

use fluss_core::error::{Error, Result};
use fluss_core::options::{parse_bool, parse_count, parse_positive};
use fluss_sql::Dialect;

use crate::clients::Clients;
use crate::meaning::Meaning;
use crate::placeholders::TablePath;
use crate::plugin::Plugin;
use crate::sink::SinkSpec;

const SHARED: &str = "error_handler.";
const OF_TRANSFORMS: &str = "transform_error_handler.";
const OF_SINKS: &str = "sink_error_handler.";
pub(crate) const HANDLER_BLOCKS: &[&str] = &[SHARED, OF_TRANSFORMS, OF_SINKS];

const SINK: &str = "sink.";
const OPTIONS: &[&str] = &[
    "mode",
    "max_error_records",
    "max_error_ratio",
    "max_error_ratio_min_records",
    "include_original_data",
    "original_data_max_length",
    SINK,
];
const IGNORED: &[&str] =
    &["queue_capacity", "queue_overflow_policy", "include_stacktrace", "original_data_format"];

const DEFAULT_RATIO_FROM: usize = 10_000;
const DEFAULT_ROW_CHARS: usize = 1_000_000;

/// Where a row failed. Its number is its index in whatever there is one of for each stage.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Transform = 0,
    Sink = 1,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Stop,
    Log,
    Route,
}

/// The treatment of one stage's bad rows. It is no part of a job's identity.
pub(crate) struct Handler {
    mode: Mode,
    /// Zero is no limit, here and in `max_ratio`.
    max_rows: u64,
    max_ratio: f64,
    /// How many rows must have been read before `max_ratio` applies.
    ratio_from: u64,
    /// How many characters of a bad row to keep, if the row is kept at all.
    pub(super) row_chars: Option<usize>,
    sink: Option<Plugin>,
}

impl Handler {
    /// The handlers of both stages.
    pub(crate) fn both(env: &Plugin) -> Result<[Self; 2]> {
        let block = |prefix: &str| -> Result<Plugin> {
            let block = env.block(prefix);
            block.allow(&[OPTIONS, IGNORED]).map_err(|e| e.context(&block.name))?;
            block.ignore(IGNORED);
            Ok(block)
        };
        let shared = block(SHARED)?;
        Ok([Self::merge(&shared, block(OF_TRANSFORMS)?)?, Self::merge(&shared, block(OF_SINKS)?)?])
    }

    /// A stage's `own` options win one by one, but its sink replaces the shared sink as a whole.
    fn merge(shared: &Plugin, own: Plugin) -> Result<Self> {
        let mut merged = shared.clone();
        if !own.below(SINK).is_empty() {
            merged.options.retain(|(key, _)| !key.starts_with(SINK));
        }
        if !own.options.is_empty() {
            merged.name = own.name;
        }
        for (key, value) in own.options {
            merged.set(&key, Some(value));
        }
        Self::new(&merged).map_err(|e| e.context(&merged.name))
    }

    fn new(block: &Plugin) -> Result<Self> {
        let mode = block.parse("mode", parse_mode)?.unwrap_or(Mode::Stop);
        let mut sink = None;
        if mode == Mode::Route {
            let mut plugin = block.block(SINK);
            plugin.name = block.require("sink.plugin_name")?.to_owned();
            plugin.set("plugin_name", None);
            sink = Some(plugin);
        }
        let keeps_row =
            block.parse("include_original_data", parse_bool)?.unwrap_or(mode == Mode::Route);
        let row_chars = block.parse("original_data_max_length", parse_positive)?;
        let ratio_from = block.parse("max_error_ratio_min_records", parse_count)?;
        Ok(Self {
            mode,
            max_rows: block.parse("max_error_records", parse_count)?.unwrap_or(0) as u64,
            max_ratio: block.parse("max_error_ratio", parse_ratio)?.unwrap_or(0.0),
            ratio_from: ratio_from.unwrap_or(DEFAULT_RATIO_FROM) as u64,
            row_chars: keeps_row.then_some(row_chars.unwrap_or(DEFAULT_ROW_CHARS)),
            sink,
        })
    }

    /// Whether the job passes over bad rows.
    pub(crate) fn skips(&self) -> bool {
        self.mode != Mode::Stop
    }

    /// The error sink of a pipeline. `table` is the one table that feeds it, if there is just one.
    pub(crate) fn sink(
        &self,
        table: Option<&TablePath>,
        clients: &Clients,
    ) -> Result<Option<SinkSpec>> {
        let sink = self.sink.as_ref().map(|plugin| {
            SinkSpec::new(plugin, table, &Meaning::new(Some(Dialect::DataFusion)), clients)
        });
        sink.transpose().map_err(|e| e.context("its error handler's sink"))
    }

    /// The plugin of its error sink.
    pub(crate) fn plugin(&self) -> Option<&Plugin> {
        self.sink.as_ref()
    }

    /// How to get past the bad row number `bad` among `read` rows, if the job must stop at it.
    pub(super) fn refusal(&self, bad: u64, read: u64) -> Option<String> {
        let advice = if !self.skips() {
            "To pass over such rows, add error_handler { mode = LOG } to the job's env block, or \
             mode = ROUTE with a sink that keeps them"
                .to_owned()
        } else if self.max_rows > 0 && bad > self.max_rows {
            format!("That makes {bad} bad rows. To pass over more, raise 'max_error_records'")
        } else if self.max_ratio > 0.0
            && read >= self.ratio_from
            && bad as f64 > self.max_ratio * read as f64
        {
            format!(
                "That makes {bad} bad rows in {read}. To pass over more, raise 'max_error_ratio'"
            )
        } else {
            return None;
        };
        Some(format!("{advice}. The next run goes on from the checkpoint."))
    }
}

fn parse_mode(text: &str) -> Result<Mode> {
    match text.trim().to_uppercase().as_str() {
        "DISABLE" => Ok(Mode::Stop),
        "LOG" => Ok(Mode::Log),
        "ROUTE" => Ok(Mode::Route),
        _ => Err(Error::invalid(format!("'{text}' is not DISABLE, LOG or ROUTE"))),
    }
}

fn parse_ratio(text: &str) -> Result<f64> {
    let ratio = text.trim().parse::<f64>().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| Error::invalid(format!("'{text}' is not a number from 0 to 1")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::file::JobFile;

    fn handlers(env: &str) -> Result<[Handler; 2]> {
        Handler::both(&JobFile::parse(&format!("env {{ {env} }}"), &BTreeMap::new())?.env)
    }

    #[test]
    fn stage_overrides_the_shared_handler_and_replaces_its_sink() {
        let [transform, sink] = handlers(
            "error_handler { mode = route, max_error_records = 2, sink { plugin_name = LocalFile, path = a } }
             sink_error_handler { max_error_records = 3, sink { plugin_name = Console } }",
        )
        .unwrap();
        assert_eq!((transform.max_rows, sink.max_rows), (2, 3));
        assert_eq!(transform.sink.unwrap().describe(&["path"]), "localfile(path=a)");
        assert_eq!(sink.sink.unwrap().describe(&["path"]), "console()");

        let [transform, sink] = handlers("sink_error_handler.mode = LOG").unwrap();
        assert_eq!((transform.skips(), sink.skips()), (false, true));
    }

    #[test]
    fn limits_allow_as_many_rows_as_they_say() {
        let [by_count, by_ratio] = handlers(
            "transform_error_handler { mode = LOG, max_error_records = 2 }
             sink_error_handler { mode = LOG, max_error_ratio = 0.25, max_error_ratio_min_records = 100 }",
        )
        .unwrap();
        assert!(by_count.refusal(2, 2).is_none());
        assert!(by_count.refusal(3, 1000).unwrap().contains("max_error_records"));
        assert!(by_ratio.refusal(99, 99).is_none() && by_ratio.refusal(25, 100).is_none());
        assert!(by_ratio.refusal(26, 100).unwrap().contains("max_error_ratio"));
    }

    #[test]
    fn bad_options_are_named() {
        for (env, words) in [
            ("error_handler { mode = SKIP }", "DISABLE, LOG or ROUTE"),
            ("error_handler { mode = ROUTE }", "'sink.plugin_name' is missing"),
            ("sink_error_handler { mdoe = LOG }", "sink_error_handler: unknown option 'mdoe'"),
            ("error_handler { max_error_ratio = 2 }", "from 0 to 1"),
        ] {
            let message = handlers(env).err().unwrap().to_string();
            assert!(message.contains(words), "{env}: {message}");
        }
    }
}
