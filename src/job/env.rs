//! A job file's `env` block.

use std::time::Duration;

use fluss_core::error::Result;
use fluss_core::options::{either, parse_duration, parse_positive, parse_size};

use crate::meaning::Meaning;
use crate::plugin::Plugin;

const OPTIONS: &[&str] = &[
    "job.mode",
    "job.name",
    "parallelism",
    "execution.parallelism",
    "checkpoint.interval",
    "execution.checkpoint.interval",
    "read_limit.rows_per_second",
    "read_limit.bytes_per_second",
];
const OF_ENGINES: &[&str] = &[
    "checkpoint.timeout",
    "min-pause",
    "jars",
    "job.retry.",
    "flink.",
    "spark.",
    "savemode.execute.location",
];
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Env {
    pub(crate) streaming: bool,
    pub(crate) parallelism: Option<usize>,
    pub(crate) interval: Duration,
    /// The most rows and bytes that each degree of parallelism reads in a second.
    pub(crate) read_limit: [Option<usize>; 2],
    pub(crate) meaning: Meaning,
}

impl Env {
    /// `blocks` are the prefixes of the options that others read.
    pub(crate) fn new(env: &Plugin, blocks: &[&str], meaning: Meaning) -> Result<Self> {
        env.allow(&[OPTIONS, OF_ENGINES, blocks])?;
        env.ignore(OF_ENGINES);
        let interval = env.spelling("checkpoint.interval", "execution.checkpoint.interval")?;
        let bytes = |text: &str| parse_positive(&parse_size(text)?.to_string());
        Ok(Self {
            streaming: env
                .parse("job.mode", |mode| either(mode, "BATCH", "STREAMING"))?
                .unwrap_or(false),
            parallelism: env
                .parse(env.spelling("parallelism", "execution.parallelism")?, parse_positive)?,
            interval: env.parse(interval, parse_duration)?.unwrap_or(DEFAULT_INTERVAL),
            read_limit: [
                env.parse("read_limit.rows_per_second", parse_positive)?,
                env.parse("read_limit.bytes_per_second", bytes)?,
            ],
            meaning,
        })
    }
}
