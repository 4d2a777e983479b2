//! The settings of live queries, under Flink's names.

use std::path::PathBuf;
use std::time::Duration;

use fluss_core::error::Result;
use fluss_core::options::{either, parse_duration};

/// Settings that tune Flink's engine and change no result. They are accepted, so that one script
/// runs on both. One that ends in a dot is a prefix.
const FLINK_TUNING: &[&str] = &[
    "parallelism.default",
    "pipeline.name",
    "pipeline.object-reuse",
    "pipeline.auto-watermark-interval",
    "pipeline.operator-chaining.",
    "execution.checkpointing.mode",
    "execution.checkpointing.timeout",
    "execution.checkpointing.min-pause",
    "execution.checkpointing.incremental",
    "execution.checkpointing.externalized-checkpoint-retention",
    "execution.checkpointing.max-concurrent-checkpoints",
    "execution.checkpointing.tolerable-failed-checkpoints",
    "restart-strategy",
    "restart-strategy.",
    "state.backend",
    "state.backend.",
    "sql-client.",
    "table.dml-sync",
    "table.exec.mini-batch.",
    "table.exec.resource.",
    "table.exec.sink.upsert-materialize",
    "table.optimizer.",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// Whether a table's name means its rows and then its changes.
    pub is_streaming: bool,
    /// For how long a key's state is kept after its last write.
    pub ttl: Option<Duration>,
    pub idleness: Idleness,
    /// How far a split may run ahead of the slowest that has rows waiting.
    pub max_drift: Duration,
    pub checkpoint_interval: Duration,
    pub checkpoint_dir: Option<PathBuf>,
}

/// What becomes of the watermark of a split that has caught up and stays silent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Idleness {
    /// It stays where it is.
    Never,
    /// After a second, it follows the other splits of its table.
    WithinTable,
    /// After this time, it follows the splits of all tables.
    After(Duration),
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_streaming: false,
            ttl: None,
            idleness: Idleness::WithinTable,
            max_drift: Duration::from_secs(60),
            checkpoint_interval: Duration::from_secs(10),
            checkpoint_dir: None,
        }
    }
}

/// A duration, or `None` for zero, which is how Flink turns a setting off.
fn unless_zero(value: &str) -> Result<Option<Duration>> {
    let unit = value.trim().trim_start_matches('0');
    let is_zero = value.trim().starts_with('0') && !unit.starts_with(|c: char| c.is_ascii_digit());
    match is_zero {
        true => parse_duration(&format!("1{unit}"))
            .map(|_| None)
            .or_else(|_| parse_duration(value).map(Some)),
        false => parse_duration(value).map(Some),
    }
}

impl Idleness {
    pub(crate) fn parse(value: &str) -> Result<Self> {
        Ok(unless_zero(value)?.map_or(Self::Never, Self::After))
    }
}

impl Settings {
    /// The settings that have an effect.
    pub const NAMES: [&str; 6] = [
        "execution.runtime-mode",
        "table.exec.state.ttl",
        "table.exec.source.idle-timeout",
        "scan.watermark.alignment.max-drift",
        "execution.checkpointing.interval",
        "execution.checkpointing.dir",
    ];

    /// The value that `key` has until it is set.
    pub fn default_of(key: &str) -> &'static str {
        match key {
            "execution.runtime-mode" => "batch",
            "table.exec.state.ttl" => "0",
            "table.exec.source.idle-timeout" => "default",
            "scan.watermark.alignment.max-drift" => "60s",
            "execution.checkpointing.interval" => "10s",
            _ => "",
        }
    }

    /// Returns whether `key` is a setting of live queries.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool> {
        let is_tuning =
            |known: &&str| key == *known || (known.ends_with('.') && key.starts_with(known));
        match key {
            "execution.runtime-mode" => self.is_streaming = either(value, "batch", "streaming")?,
            "table.exec.state.ttl" => self.ttl = unless_zero(value)?,
            "table.exec.source.idle-timeout" if value == "default" => {
                self.idleness = Idleness::WithinTable
            }
            "table.exec.source.idle-timeout" => self.idleness = Idleness::parse(value)?,
            "scan.watermark.alignment.max-drift" => self.max_drift = parse_duration(value)?,
            "execution.checkpointing.interval" => self.checkpoint_interval = parse_duration(value)?,
            "execution.checkpointing.dir" | "state.checkpoints.dir" => {
                let path = value.strip_prefix("file://").unwrap_or(value);
                self.checkpoint_dir = (!path.trim().is_empty()).then(|| path.into());
            }
            _ => return Ok(FLINK_TUNING.iter().any(is_tuning)),
        }
        Ok(true)
    }
}
