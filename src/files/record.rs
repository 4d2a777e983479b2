//! A row of a text file, before its fields have types.

use std::borrow::Cow;

use fluss_core::error::Result;

pub(crate) type Fields<'a> = Vec<Option<Cow<'a, str>>>;

/// The columns that a file has from its folders, with their values. `None` is NULL.
pub(crate) type Partition = [(String, Option<String>)];

pub(crate) struct Record<'a> {
    /// The file's columns. In JSON the list grows as keys appear.
    pub(crate) names: &'a [String],
    /// The line on which the record starts.
    pub(crate) line: u64,
    pub(crate) content: Content<'a>,
    /// The record as the file has it.
    pub(crate) text: &'a dyn Fn() -> String,
}

pub(crate) enum Content<'a> {
    Header,
    /// One for each name. `None` is NULL.
    Fields(Fields<'a>),
    /// Nothing but delimiters, as a spreadsheet saves an empty row.
    Blank,
    Flawed(Flaw),
}

/// Why a record cannot become a row.
#[derive(Debug)]
pub(crate) struct Flaw {
    pub(crate) column: Option<String>,
    /// A sentence that names the column too.
    pub(crate) reason: String,
}

impl Flaw {
    pub(crate) fn of_row(reason: impl Into<String>) -> Self {
        Self { column: None, reason: reason.into() }
    }

    pub(crate) fn of_column(name: &str, reason: &str) -> Self {
        Self { column: Some(name.to_owned()), reason: format!("column '{name}': {reason}") }
    }
}

/// Takes each record in turn, and says whether it wants more.
pub(crate) type Visit<'v> = &'v mut dyn FnMut(Record) -> Result<bool>;

/// `bytes` as text. Where they were `decoded` from another encoding, U+FFFD marks a failure.
pub(crate) fn text_of(bytes: &[u8], decoded: bool) -> Result<&str, &'static str> {
    match std::str::from_utf8(bytes) {
        Ok(text) if decoded && text.contains(char::REPLACEMENT_CHARACTER) => {
            Err("the text is not in the encoding that was given")
        }
        Ok(text) => Ok(text),
        Err(_) => Err("the text is not UTF-8. Name its encoding, as in encoding => 'windows-1252'"),
    }
}

/// The place of `name` in `names`. Without an exact match, a single one in another case will do.
pub(crate) fn find<S: AsRef<str>>(name: &str, names: &[S]) -> Option<usize> {
    names.iter().position(|it| it.as_ref() == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = (0..names.len()).filter(|at| names[*at].as_ref().to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// The name of the column that a header spells `text` at the place `at`.
pub(crate) fn column_name(at: usize, text: &str) -> String {
    match text.trim() {
        "" => format!("column_{}", at + 1),
        name => name.to_owned(),
    }
}
