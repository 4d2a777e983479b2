//! What to read, as plain data, and the options by which SQL and job files say it.

use std::fmt;

use fluss_core::error::{Error, Result};
use fluss_core::options::{either, parse_bool};
use serde::{Deserialize, Serialize};

use super::cursor::{StartCursor, StopCursor};
use super::layout::Shape;
use crate::format::TableName;

/// What to read: plain data, which names no cluster and no user.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadSpec {
    pub tables: Tables,
    pub shape: Shape,
    pub start: StartCursor,
    pub stop: StopCursor,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tables {
    List(Vec<TableName>),
    /// Every table whose `database.table` matches this regular expression as a whole.
    Pattern(String),
}

impl ReadSpec {
    /// The whole of one table in the given shape.
    pub fn of(table: TableName, shape: Shape) -> Self {
        let start = if shape.is_log() { StartCursor::Earliest } else { StartCursor::Full };
        Self { tables: Tables::List(vec![table]), shape, start, stop: StopCursor::Latest }
    }

    pub(super) fn check(&self) -> Result<()> {
        match (&self.start, &self.stop) {
            (StartCursor::Full, StopCursor::Latest) => Ok(()),
            _ if !self.shape.is_log() => Err(Error::invalid(
                "a read of the current rows takes no start or stop: those are for the log",
            )),
            (StartCursor::Latest, StopCursor::Latest) => Err(Error::invalid(
                "a read from 'latest' to 'latest' has no rows. Give stop => 'never' to follow the log, or an earlier start.",
            )),
            (StartCursor::Timestamp(start), StopCursor::Timestamp(stop)) if stop < start => {
                Err(Error::invalid("the stop lies before the start"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_many(&self) -> bool {
        !matches!(&self.tables, Tables::List(names) if names.len() == 1)
    }
}

impl fmt::Display for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(names) => {
                f.write_str(&names.iter().map(TableName::to_string).collect::<Vec<_>>().join("+"))
            }
            Self::Pattern(pattern) => write!(f, "/{pattern}/"),
        }
    }
}

/// A read as far as it has been described. By default it is the log, from earliest to latest.
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    /// The database of the tables that name none.
    pub database: Option<String>,
    pub tables: Vec<String>,
    pub pattern: Option<String>,
    pub start: Option<StartCursor>,
    pub stop: Option<StopCursor>,
    pub metadata: bool,
    pub current_rows: bool,
}

type Setter = fn(&mut ReadOptions, &str) -> Result<()>;

/// The options of `fluss_scan`, of an external table and of a job's source. A job's checkpoint
/// stores their values in this order, so a new option goes last.
const OPTIONS: [(&str, Setter); 9] = [
    ("database", |read, name| set(&mut read.database, Some(name.trim().to_owned()))),
    ("table", add_tables),
    ("tables", add_tables),
    ("pattern", |read, pattern| set(&mut read.pattern, Some(pattern.to_owned()))),
    ("stop", |read, cursor| set(&mut read.stop, Some(cursor.parse()?))),
    ("metadata", |read, flag| set(&mut read.metadata, parse_bool(flag)?)),
    ("start", set_start),
    ("start_mode", set_start),
    ("read", |read, what| set(&mut read.current_rows, either(what, "log", "current")?)),
];

fn set<T>(field: &mut T, value: T) -> Result<()> {
    *field = value;
    Ok(())
}

fn add_tables(read: &mut ReadOptions, list: &str) -> Result<()> {
    read.tables.extend(list.split(',').map(str::to_owned));
    Ok(())
}

fn set_start(read: &mut ReadOptions, cursor: &str) -> Result<()> {
    match read.start.replace(cursor.parse()?) {
        Some(_) => Err(Error::invalid("give 'start' or 'start_mode', not both")),
        None => Ok(()),
    }
}

impl ReadOptions {
    /// The names that [`Self::set`] takes.
    pub fn names() -> [&'static str; OPTIONS.len()] {
        OPTIONS.map(|(name, _)| name)
    }

    pub fn set(&mut self, option: &str, value: &str) -> Result<()> {
        let Some((_, set)) = OPTIONS.iter().find(|(name, _)| *name == option) else {
            return Err(Error::invalid(format!("'{option}' is not an option of a read")));
        };
        if value.trim().is_empty() {
            return Err(Error::invalid(format!("option '{option}' must not be blank")));
        }
        set(self, value).map_err(|e| e.context(format_args!("option '{option}'")))
    }

    /// Without a `default_database`, the options or each table must name a database.
    pub fn spec(self, default_database: Option<&str>) -> Result<ReadSpec> {
        let database = self.database.as_deref().or(default_database);
        let name = |name: &String| match database {
            None if !name.contains('.') => Err(Error::invalid("option 'database' is missing")),
            _ => TableName::parse(name, database.unwrap_or_default()),
        };
        let tables = match self.pattern {
            Some(_) if !self.tables.is_empty() || self.database.is_some() => {
                return Err(Error::invalid(
                    "give either tables or a pattern, not both: 'pattern' matches database.table, \
                     so it takes the place of 'database' and 'table'",
                ));
            }
            Some(pattern) => Tables::Pattern(pattern),
            None if self.tables.is_empty() => {
                return Err(Error::invalid("option 'table' is missing"));
            }
            None => Tables::List(self.tables.iter().map(name).collect::<Result<_>>()?),
        };
        let (shape, start) = match (self.current_rows, self.metadata) {
            (true, true) => {
                return Err(Error::invalid(
                    "current rows have no metadata columns: those are for the log",
                ));
            }
            (true, false) => (Shape::Current, StartCursor::Full),
            (false, metadata) => (Shape::Log { metadata }, StartCursor::Earliest),
        };
        let (start, stop) = (self.start.unwrap_or(start), self.stop.unwrap_or_default());
        Ok(ReadSpec { tables, shape, start, stop })
    }
}
