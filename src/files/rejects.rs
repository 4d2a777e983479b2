//! The file to which bad rows go.

use std::fs::File;
use std::path::Path;

use fluss_core::error::{Error, ErrorKind, Result};

use crate::record::Flaw;

/// A CSV file, which the first bad row creates.
pub(crate) struct Rejects<'a> {
    path: &'a Path,
    writer: Option<csv::Writer<File>>,
    count: u64,
}

impl<'a> Rejects<'a> {
    /// Fails now, before any row is loaded, if the file could not be created later.
    pub(crate) fn new(path: &'a Path) -> Result<Self> {
        let rejects = Self { path, writer: None, count: 0 };
        rejects.create()?;
        std::fs::remove_file(path).map_err(|error| rejects.unwritable(error))?;
        Ok(rejects)
    }

    fn create(&self) -> Result<File> {
        File::create_new(self.path).map_err(|error| match error.kind() {
            std::io::ErrorKind::AlreadyExists => Error::new(
                ErrorKind::AlreadyExists,
                format!(
                    "rejects: '{}' exists, and may hold the bad rows of an earlier run. Name another file.",
                    self.path.display()
                ),
            ),
            _ => self.unwritable(error),
        })
    }

    fn unwritable(&self, error: impl std::fmt::Display) -> Error {
        Error::storage(format!("rejects: cannot write '{}': {error}", self.path.display()))
    }

    /// Each row comes with its line and its text.
    pub(crate) fn add(&mut self, file: &str, rows: &[(u64, Flaw, String)]) -> Result<()> {
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => {
                let mut writer = csv::Writer::from_writer(self.create()?);
                let header = writer.write_record(["file", "line", "column", "reason", "row"]);
                header.map(|()| writer).map_err(|error| self.unwritable(error))?
            }
        };
        for (line, Flaw { column, reason }, text) in rows {
            let fields = [file, &line.to_string(), column.as_deref().unwrap_or(""), reason, text];
            writer.write_record(fields).map_err(|error| self.unwritable(error))?;
        }
        writer.flush().map_err(|error| self.unwritable(error))?;
        self.count += rows.len() as u64;
        self.writer = Some(writer);
        Ok(())
    }
}

impl Drop for Rejects<'_> {
    fn drop(&mut self) {
        let path = self.path.display();
        match self.count {
            0 => {}
            1 => log::warn!("1 row was rejected, and is in '{path}'"),
            count => log::warn!("{count} rows were rejected, and are in '{path}'"),
        }
    }
}
