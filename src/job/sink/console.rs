//! The options of the `Console` sink.

use fluss_core::error::Result;
use fluss_core::options::parse_bool;
use fluss_live::sink::Console;

use crate::plugin::{INPUT, Plugin};

const IGNORED: &[&str] = &["log.print.delay.ms", "multi_table_sink_replica"];

pub(super) fn console(plugin: &Plugin) -> Result<Console> {
    plugin.allow(&[INPUT, IGNORED, &["log.print.data"]])?;
    plugin.ignore(IGNORED);
    Ok(Console { prints: plugin.parse("log.print.data", parse_bool)?.unwrap_or(true) })
}
