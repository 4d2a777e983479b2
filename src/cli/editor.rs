//! The line editor: `datafusion-cli`'s, with our idea of a whole statement, our completion and our history.

use std::borrow::Cow;
use std::path::PathBuf;

use datafusion::config::Dialect;
use datafusion_cli::helper::CliHelper;
use fluss_core::error::{Error, Result};
use fluss_sql::FlussSession;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context};

use crate::completion::complete;
use crate::script::{is_between_statements, is_help, may_hold_secret};

const HISTORY_ENTRIES: usize = 2000;

pub(crate) struct Editor {
    lines: rustyline::Editor<Helper, DefaultHistory>,
    history: Option<PathBuf>,
}

impl Editor {
    pub(crate) fn new(session: FlussSession, color: bool) -> Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES).map_err(unusable)?;
        // The prompt goes to the terminal even when results go to a file.
        let config =
            config.behavior(Behavior::PreferTerm).completion_type(CompletionType::List).build();
        let mut lines =
            rustyline::Editor::<Helper, DefaultHistory>::with_config(config).map_err(unusable)?;
        lines.set_helper(Some(Helper(CliHelper::new(&Dialect::Generic, color), session)));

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

fn unusable(error: ReadlineError) -> Error {
    Error::other(format!("cannot use the terminal: {error}"))
}

/// [`CliHelper`] without its validation, which refuses the statements that only we can parse.
struct Helper(CliHelper, FlussSession);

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
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        if line[..position].matches('\'').count() % 2 == 1 || line.starts_with(r"\i ") {
            return FilenameCompleter::new().complete_path(line, position);
        }
        let (start, words) = complete(&self.1, line, position);
        let pair = |word: String| Pair { display: word.clone(), replacement: word };
        Ok((start, words.into_iter().map(pair).collect()))
    }
}
