//! How the shell shows results, and the commands that change it.

use std::io::{IsTerminal, Write, stdout};
use std::process::{Command, Stdio};

use clap::ValueEnum;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use fluss_core::error::{Error, Result};

use crate::console::{self, Flow};

pub(crate) struct Display {
    pub(crate) format: PrintFormat,
    pub(crate) max_rows: MaxRows,
    /// Whether a table has a line for each value.
    pub(crate) is_expanded: bool,
    pub(crate) is_quiet: bool,
    /// `None` shows times unless the shell is quiet.
    pub(crate) timing: Option<bool>,
    pub(crate) pages: bool,
}

impl Display {
    /// Runs a backslash command. Returns whether it is one of these.
    pub(crate) fn command(&mut self, words: &[&str]) -> Result<bool> {
        let (what, is_on) = match *words {
            ["pset", "format", name] => {
                self.format = PrintFormat::from_str(name, true).map_err(|_| {
                    Error::invalid(format!("'{name}' is not table, csv, tsv, json or nd-json"))
                })?;
                return Ok(true);
            }
            ["pset"] | ["pset", "format"] => {
                let name = self.format.to_possible_value();
                console::note(format!(
                    "Format is {}.",
                    name.as_ref().map_or("", |it| it.get_name())
                ));
                return Ok(true);
            }
            ["x", ref value @ ..] => {
                self.is_expanded = switch(value, self.is_expanded)?;
                ("Expanded display", self.is_expanded)
            }
            ["timing", ref value @ ..] => {
                ("Timing", *self.timing.insert(switch(value, self.timing == Some(true))?))
            }
            ["pset", "pager", ref value @ ..] => {
                self.pages = switch(value, self.pages)?;
                ("The pager", self.pages)
            }
            _ => return Ok(false),
        };
        if !self.is_quiet {
            console::note(format!("{what} is {}.", if is_on { "on" } else { "off" }));
        }
        Ok(true)
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.format, PrintFormat::Table)
    }

    /// The line that follows a result, if any does.
    pub(crate) fn footer(&self, summary: &str, seconds: f64) -> Option<String> {
        match (self.is_quiet, self.timing) {
            (false, Some(false)) => Some(summary.to_owned()),
            (false, _) => Some(format!("{summary} ({seconds:.3} s)")),
            (true, timing) => (timing == Some(true)).then(|| format!("Time: {seconds:.3} s")),
        }
    }

    /// Prints `text`, through the pager if it does not fit on the screen.
    pub(crate) fn page(&self, text: &[u8]) -> Flow {
        let screen = ::console::Term::stdout()
            .size_checked()
            .filter(|_| self.pages && self.is_table() && stdout().is_terminal());
        let overflows = screen.is_some_and(|(height, width)| {
            let text = String::from_utf8_lossy(text);
            text.lines().count() + 2 > height.into()
                || text.lines().any(|line| ::console::measure_text_width(line) > width.into())
        });
        let pager = std::env::var("PAGER").unwrap_or_else(|_| "less -FRSX".to_owned());
        if overflows && !pager.trim().is_empty() && through(&pager, text) {
            Ok(())
        } else {
            console::print(text)
        }
    }
}

/// Whether the pager ran.
fn through(pager: &str, text: &[u8]) -> bool {
    let mut shell = Command::new("sh");
    let Ok(mut child) = shell.args(["-c", pager]).stdin(Stdio::piped()).spawn() else {
        return false;
    };
    // The user may leave the pager before it has read all.
    let _ = child.stdin.take().map(|mut input| input.write_all(text));
    // These are the shell's statuses for a program that it cannot start.
    child.wait().is_ok_and(|status| !matches!(status.code(), Some(126 | 127)))
}

fn switch(value: &[&str], was: bool) -> Result<bool> {
    match value.join(" ").to_lowercase().as_str() {
        "" => Ok(!was),
        "on" | "true" => Ok(true),
        "off" | "false" => Ok(false),
        other => Err(Error::invalid(format!("'{other}' is neither on nor off"))),
    }
}
