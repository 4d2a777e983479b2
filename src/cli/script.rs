//! Reads scripts, and splits them into statements and backslash commands.

use std::io::Read;
use std::path::Path;

use fluss_core::error::{Error, Result};
use fluss_sql::{is_complete, split_script};

/// Statements and commands from one place.
pub(crate) struct Script {
    /// The file's name. Text that was typed has none.
    origin: Option<String>,
    pub(crate) instructions: Vec<Instruction>,
}

/// A statement, or a command with its backslash.
pub(crate) struct Instruction {
    pub(crate) text: String,
    line: usize,
}

impl Script {
    pub(crate) fn typed(text: &str) -> Result<Self> {
        Ok(Self { origin: None, instructions: split(text)? })
    }

    pub(crate) fn file(path: &Path) -> Result<Self> {
        Self::decode(path.display().to_string(), std::fs::read(path))
    }

    pub(crate) fn stdin() -> Result<Self> {
        let mut bytes = Vec::new();
        let read = std::io::stdin().read_to_end(&mut bytes);
        Self::decode("stdin".to_owned(), read.map(|_| bytes))
    }

    fn decode(origin: String, bytes: std::io::Result<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.map_err(|e| Error::storage(format!("cannot read '{origin}': {e}")))?;
        let instructions = utf8(&bytes).and_then(split).map_err(|error| error.context(&origin))?;
        Ok(Self { origin: Some(origin), instructions })
    }

    /// Its instructions, each with the script itself.
    pub(crate) fn steps(&self) -> impl Iterator<Item = (&Self, &Instruction)> {
        self.instructions.iter().map(move |instruction| (self, instruction))
    }

    /// Puts the file and line of `instruction` in front of its error.
    pub(crate) fn locate(&self, instruction: &Instruction, error: Error) -> Error {
        match &self.origin {
            Some(origin) => error.context(format_args!("{origin}, line {}", instruction.line)),
            None => error,
        }
    }
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, _, ..] | [_, 0, ..] = bytes {
        return Err(Error::invalid("the script is in UTF-16. Save it as UTF-8."));
    }
    std::str::from_utf8(bytes).map_err(|error| {
        let line = bytes.iter().take(error.valid_up_to()).filter(|b| **b == b'\n').count() + 1;
        Error::invalid(format!("line {line} is not valid UTF-8. Save the script as UTF-8."))
    })
}

/// Splits a script. A command is a line that starts with a backslash, between statements.
fn split(text: &str) -> Result<Vec<Instruction>> {
    let mut instructions = Vec::new();
    let mut sql = String::new();
    for (index, line) in text.trim_start_matches('\u{feff}').split_inclusive('\n').enumerate() {
        if index == 0 && line.starts_with("#!") {
            sql.push('\n');
        } else if line.trim_start().starts_with('\\') && is_between_statements(&sql) {
            instructions.extend(statements(&sql)?);
            instructions.push(Instruction { text: line.trim().to_owned(), line: index + 1 });
            // Pads with blank lines, so that later statements keep their line numbers.
            sql = "\n".repeat(index + 1);
        } else {
            sql.push_str(line);
        }
    }
    instructions.extend(statements(&sql)?);
    Ok(instructions)
}

pub(crate) fn is_help(statement: &str) -> bool {
    statement.trim().eq_ignore_ascii_case("help")
}

/// Whether `sql` leaves no statement unfinished.
pub(crate) fn is_between_statements(sql: &str) -> bool {
    is_complete(sql) || split_script(sql).is_ok_and(|statements| statements.is_empty())
}

fn statements(sql: &str) -> Result<Vec<Instruction>> {
    let statements = split_script(sql)?;
    Ok(statements
        .iter()
        .map(|s| Instruction { text: s.text().to_owned(), line: s.line() })
        .collect())
}
