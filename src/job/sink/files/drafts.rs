//! Files on their way to being published, exactly once.
//!
//! A file is written as a hidden draft on the local disk, and synced. Once a checkpoint lists it,
//! it is renamed or uploaded. The draft is removed last, so a listed draft that is missing has
//! been published. A checkpoint holds only numbers. So where a name does not follow from its
//! number, the draft is a folder, which holds the file under that name.

use std::fs;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use fluss_core::error::{Error, Result};
use fluss_core::runtime::blocking;
use fluss_live::durable::{create_dir, files_at, sync_dir};
use fluss_live::sink::draft_name;

use super::destination::Destination;
use super::formats::{AnyResult, Encoder, Format};
use super::layout::Layout;

/// What all open files hold in memory together.
const BUFFER_BYTES: usize = 32 << 20;
/// Beyond this many open files, the one that was written least lately ends.
const MOST_OPEN: usize = 128;

/// The numbered files of one sink. The id keeps them apart from other sinks' files in the same
/// directory.
pub(super) struct Series {
    pub(super) id: String,
    pub(super) drafts: PathBuf,
    pub(super) destination: Destination,
    pub(super) layout: Layout,
    pub(super) format: Format,
    pub(super) schema: SchemaRef,
    pub(super) file_rows: usize,
}

impl Series {
    fn draft(&self, number: u64) -> PathBuf {
        self.drafts.join(draft_name(&self.id, number))
    }

    pub(super) fn failed(&self, error: impl std::fmt::Display) -> Error {
        Error::storage(format!("cannot write a file in {}: {error}", self.drafts.display()))
    }

    /// Deletes the drafts numbered `first` and above, which no checkpoint lists.
    pub(super) fn discard(&self, first: u64) -> io::Result<()> {
        create_dir(&self.drafts)?;
        let prefix = format!(".{}-", self.id);
        for entry in fs::read_dir(&self.drafts)? {
            let entry = entry?;
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| {
                name.strip_prefix(&prefix)?.strip_suffix(".draft")?.parse::<u64>().ok()
            });
            if number.is_some_and(|number| number >= first) {
                if entry.file_type()?.is_dir() {
                    fs::remove_dir_all(entry.path())?
                } else {
                    fs::remove_file(entry.path())?
                }
            }
        }
        Ok(())
    }

    pub(super) async fn publish(self: Arc<Self>, numbers: Range<u64>) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        for number in numbers {
            let draft = self.draft(number);
            for file in files_at(&draft).map_err(|e| self.failed(e))? {
                let name = match file.strip_prefix(&draft).map(Path::to_string_lossy) {
                    Ok(name) if !name.is_empty() => name.into_owned(),
                    _ => self.layout.file_name(&self.id, number)?,
                };
                self.destination.take(file, &name).await.map_err(|e| {
                    Error::storage(format!("cannot publish {name}: {e}. The next run tries again."))
                })?;
            }
            if draft.is_dir() {
                tokio::fs::remove_dir_all(draft).await.map_err(|e| self.failed(e))?;
            }
        }
        blocking(move || sync_dir(&self.drafts).map_err(|e| self.failed(e))).await
    }
}

struct Open {
    /// The partition's folder.
    folder: String,
    path: PathBuf,
    encoder: Encoder,
    rows: usize,
}

#[derive(Default)]
pub(super) struct Drafts {
    /// The number of the first draft that is not begun.
    pub(super) next: u64,
    /// The one that was written last is last.
    open: Vec<Open>,
}

impl Drafts {
    pub(super) fn from(next: u64) -> Self {
        Self { next, open: Vec::new() }
    }

    pub(super) fn write(
        &mut self,
        series: &Series,
        folder: &str,
        batch: &RecordBatch,
    ) -> AnyResult<()> {
        let mut start = 0;
        while start < batch.num_rows() {
            let mut open = match self.open.iter().position(|open| open.folder == folder) {
                Some(index) => self.open.remove(index),
                None => self.begin(series, folder)?,
            };
            let count = (batch.num_rows() - start).min(series.file_rows - open.rows);
            open.encoder.write(&batch.slice(start, count), BUFFER_BYTES / (self.open.len() + 1))?;
            (open.rows, start) = (open.rows + count, start + count);
            if open.rows == series.file_rows { open.close()? } else { self.open.push(open) }
        }
        Ok(())
    }

    fn begin(&mut self, series: &Series, folder: &str) -> AnyResult<Open> {
        if self.open.len() >= MOST_OPEN {
            self.open.remove(0).close()?;
        }
        let mut path = series.draft(self.next);
        if !series.layout.is_plain() {
            path.push(format!("{folder}{}", series.layout.file_name(&series.id, self.next)?));
            path.parent().map_or(Ok(()), create_dir)?;
        }
        self.next += 1;
        let encoder = Encoder::create(&path, &series.format, &series.schema)?;
        Ok(Open { folder: folder.to_owned(), path, encoder, rows: 0 })
    }

    pub(super) fn close(&mut self) -> AnyResult<()> {
        self.open.drain(..).try_for_each(Open::close)
    }
}

impl Open {
    fn close(self) -> AnyResult<()> {
        self.encoder.finish()?;
        Ok(self.path.parent().map_or(Ok(()), sync_dir)?)
    }
}
