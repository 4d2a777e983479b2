//! The line editor: `datafusion-cli`'s, with our idea of a whole statement and our own history.

use std::borrow::Cow;
use std::path::PathBuf;

use datafusion::config::Dialect;
use datafusion_cli::helper::CliHelper;
use fluss_core::error::{Error, Result};
use rustyline::completion::{Completer, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, Config, Context};

use crate::script::{is_between_statements, is_help};

const HISTORY_ENTRIES: usize = 2000;

/// An entry with any of these in it stays out of the history.
const SECRET_WORDS: [&str; 9] = [
    "password",
    "secret",
    "credential",
    "jaas",
    "token",
    "access_key",
    "access-key",
    "accesskey",
    "account_key",
];

pub(crate) struct Editor {
    lines: rustyline::Editor<Helper, DefaultHistory>,
    history: Option<PathBuf>,
}

impl Editor {
    pub(crate) fn new(color: bool) -> Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(unusable)?;
        // The prompt goes to the terminal even when results go to a file.
        let config = config.behavior(Behavior::PreferTerm).build();
        let mut lines =
            rustyline::Editor::<Helper, DefaultHistory>::with_config(config).map_err(unusable)?;
        lines.set_helper(Some(Helper(CliHelper::new(&Dialect::Generic, color))));

        let history = dirs::data_dir()
            .map(|dir| dir.join("datafusion-fluss"))
            .filter(|dir| std::fs::create_dir_all(dir).is_ok())
            .map(|dir| dir.join("history"));
        if let Some(path) = &history {
            // The file does not exist on the first run.
            let _ = lines.load_history(path);
        }
        Ok(Self { lines, history })
    }

    /// The next entry, or nothing after Ctrl-D.
    pub(crate) fn read(&mut self) -> Result<Option<String>> {
        loop {
            match self.lines.readline("fluss> ") {
                Ok(entry) => {
                    self.remember(entry.trim());
                    return Ok(Some(entry));
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(unusable(error)),
            }
        }
    }

    fn remember(&mut self, entry: &str) {
        if !may_hold_secret(entry)
            && self.lines.add_history_entry(entry).unwrap_or(false)
            && let Some(path) = &self.history
            && let Err(error) = self.lines.append_history(path)
        {
            log::warn!("cannot save the history to '{}': {error}", path.display());
            self.history = None;
        }
    }
}

fn may_hold_secret(entry: &str) -> bool {
    let entry = entry.to_lowercase();
    SECRET_WORDS.into_iter().any(|word| entry.contains(word))
}

fn unusable(error: ReadlineError) -> Error {
    Error::other(format!("cannot use the terminal: {error}"))
}

/// [`CliHelper`] without its validation, which refuses the statements that only we can parse.
struct Helper(CliHelper);

impl rustyline::Helper for Helper {}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        let input = context.input().trim();
        let is_command = input.starts_with('\\') || fluss_sql::is_quit(input) || is_help(input);
        Ok(if is_command || is_between_statements(input) {
            ValidationResult::Valid(None)
        } else {
            ValidationResult::Incomplete
        })
    }
}

impl Highlighter for Helper {
    fn highlight<'l>(&self, line: &'l str, position: usize) -> Cow<'l, str> {
        self.0.highlight(line, position)
    }

    fn highlight_char(&self, line: &str, position: usize, kind: CmdKind) -> bool {
        self.0.highlight_char(line, position, kind)
    }

    fn highlight_hint<'h>(&self, hint: &'h str) -> Cow<'h, str> {
        self.0.highlight_hint(hint)
    }
}

impl Hinter for Helper {
    type Hint = String;

    fn hint(&self, line: &str, position: usize, context: &Context<'_>) -> Option<String> {
        self.0.hint(line, position, context)
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        position: usize,
        context: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        self.0.complete(line, position, context)
    }
}

#[cfg(test)]
mod tests {
    use super::may_hold_secret;

    #[test]
    fn entries_with_credentials_stay_out_of_the_history() {
        assert!(may_hold_secret("… OPTIONS ('client.security.sasl.PASSWORD' 'x');"));
        assert!(may_hold_secret("… OPTIONS ('aws.secret_access_key' 'x');"));
        assert!(!may_hold_secret("CREATE TABLE t (id INT, PRIMARY KEY (id) NOT ENFORCED);"));
    }
}
