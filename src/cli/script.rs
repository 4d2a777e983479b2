//! Reads scripts, and splits them into statements and backslash commands.

use std::io::Read;
use std::path::Path;

use fluss_core::error::{Error, Result};
use fluss_sql::{is_complete, split_script};

/// How the parser and the session begin a place.
const PLACE: &str = "at Line: ";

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

    /// Puts the file and line of `instruction` in front of its error, and shows the place that it names.
    pub(crate) fn locate(&self, instruction: &Instruction, error: Error) -> Error {
        let Instruction { text, line: first } = instruction;
        let error = match place(&error.to_string()) {
            Some((before, line, column, after)) => {
                let mut message =
                    format!("{before}{PLACE}{}, Column: {column}{after}", first + line - 1);
                if let Some(line) = text.lines().nth(line - 1).filter(|_| !may_hold_secret(text)) {
                    message += &excerpt(line, column);
                }
                Error::new(error.kind(), message)
            }
            None => error,
        };
        match &self.origin {
            Some(origin) => error.context(format_args!("{origin}, line {first}")),
            None => error,
        }
    }
}

/// The line and the column in a message, which count from the statement's start, and the text around them.
fn place(message: &str) -> Option<(&str, usize, usize, &str)> {
    let (before, rest) = message.rsplit_once(PLACE)?;
    let (line, rest) = rest.split_once(", Column: ")?;
    let (column, after) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let number = |text: &str| text.parse::<u32>().ok().filter(|it| *it > 0).map(|it| it as usize);
    Some((before, number(line)?, number(column)?, after))
}

/// Two more lines for a message: the text around `column`, and a mark under it.
fn excerpt(line: &str, column: usize) -> String {
    let skipped = column.saturating_sub(60);
    let part =
        |length| line.chars().skip(skipped).take(length).collect::<String>().replace('\t', " ");
    let indent = " ".repeat(::console::measure_text_width(&part(column - 1 - skipped)));
    format!("\n  {}\n  {indent}^", part(100))
}

/// Such text is never repeated, in the history or in an error.
pub(crate) fn may_hold_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    SECRET_WORDS.into_iter().any(|word| text.contains(word))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_with_credentials_stay_out_of_the_history() {
        assert!(may_hold_secret("… OPTIONS ('client.security.sasl.PASSWORD' 'x');"));
        assert!(may_hold_secret("… OPTIONS ('aws.secret_access_key' 'x');"));
        assert!(!may_hold_secret("CREATE TABLE t (id INT, PRIMARY KEY (id) NOT ENFORCED);"));
    }

    #[test]
    fn place_counts_the_lines_of_the_script_and_is_shown_unless_a_secret_is_near() {
        let script = Script::typed("SELECT 1;\nSELECT *\n  FORM t;\nSET 'password' x").unwrap();
        let located = |at: usize, message| {
            script.locate(&script.instructions[at], Error::invalid(message)).to_string()
        };
        assert_eq!(
            located(1, "no at Line: 2, Column: 3."),
            "no at Line: 3, Column: 3.\n    FORM t\n    ^"
        );
        assert_eq!(located(2, "no at Line: 1, Column: 16"), "no at Line: 4, Column: 16");
    }
}
