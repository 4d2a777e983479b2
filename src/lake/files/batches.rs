//! The rows of a list of Parquet files, in order, with footers and row groups fetched ahead.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, new_null_array};
use fluss_core::error::{Error, Result};
use fluss_core::runtime::{self, Task};
use fluss_core::source::{Bounds, Counter, Permit};
use fluss_core::storage::Storage;
use futures::FutureExt;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::file::{Column, File, convert};
use super::footer::{Footer, TAIL_BYTES};
use crate::contract::Resources;

/// How many footers, and how many row groups, are fetched ahead at most. A lake that is not
/// compacted has many small files, and an object store is slow to begin each answer.
const AHEAD: usize = 8;
/// No further row group is fetched ahead once this many bytes are.
const AHEAD_BYTES: usize = 4 << 20;

/// Says whether some rows of the file at an index are wanted, given the bounds of their columns.
pub(super) type Wanted =
    dyn Fn(usize, Range<u64>, &dyn Fn(&Column) -> Option<Bounds>) -> bool + Send + Sync;

/// Consecutive rows of one file.
pub(super) struct Batch {
    /// The file's index.
    pub(super) file: usize,
    /// Their places in the file.
    pub(super) rows: Range<u64>,
    pub(super) columns: Vec<ArrayRef>,
}

pub(super) struct Batches {
    storage: Storage,
    resources: Resources,
    columns: Arc<[Column]>,
    wanted: Box<Wanted>,
    /// Each file or row group passes through these queues in turn.
    files: VecDeque<(usize, Arc<File>)>,
    opening: VecDeque<Task<Arc<Opened>>>,
    listed: VecDeque<RowGroup>,
    fetching: VecDeque<(usize, Task<Fetched>)>,
    decoding: Option<Fetched>,
}

struct Opened {
    index: usize,
    footer: Footer,
    _permit: Permit,
}

struct RowGroup {
    opened: Arc<Opened>,
    index: usize,
    /// The rows that are left.
    rows: Range<u64>,
}

struct Fetched {
    group: RowGroup,
    reader: ParquetRecordBatchReader,
    permit: Permit,
}

impl Batches {
    pub(super) fn new(
        storage: &Storage,
        resources: &Resources,
        files: impl IntoIterator<Item = Arc<File>>,
        columns: &[Column],
    ) -> Self {
        Self {
            storage: storage.clone(),
            resources: resources.clone(),
            columns: columns.into(),
            wanted: Box::new(|_, _, _| true),
            files: files.into_iter().enumerate().collect(),
            opening: VecDeque::new(),
            listed: VecDeque::new(),
            fetching: VecDeque::new(),
            decoding: None,
        }
    }

    /// Leaves out files and row groups. Each is asked about as late as can be, because a join or a
    /// top-k tightens its filter as it runs.
    pub(super) fn only(self, wanted: Box<Wanted>) -> Self {
        Self { wanted, ..self }
    }

    pub(super) async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(fetched) = &mut self.decoding {
                let started = Instant::now();
                let batch = fetched.decode(&self.columns);
                let batch = batch.map_err(|e| e.context(&fetched.group.opened.footer.file.path))?;
                let nanos = started.elapsed().as_nanos() as usize;
                self.resources.metrics.add(Counter::DecodeNanos, nanos);
                self.decoding.take_if(|fetched| fetched.group.rows.is_empty());
                self.look_ahead()?;
                return Ok(Some(batch));
            }
            self.look_ahead()?;
            if let Some((_, task)) = self.fetching.pop_front() {
                self.decoding = Some(task.await?);
            } else if let Some(bytes) = self.next_group() {
                let permit = self.resources.chunks.acquire(bytes).await?;
                self.fetch(bytes, permit);
            } else if let Some(task) = self.opening.pop_front() {
                self.list(task.await?);
            } else if self.has_next_file() {
                let permit = self.resources.footers.acquire(TAIL_BYTES as usize).await?;
                self.open(permit);
            } else {
                return Ok(None);
            }
        }
    }

    /// Starts whatever the budgets have room for.
    fn look_ahead(&mut self) -> Result<()> {
        while self.opening.len() < AHEAD
            && let Some(permit) = self.spare_footer()
        {
            self.open(permit);
        }
        while self.fetching.len() < AHEAD
            && self.fetching.iter().map(|(bytes, _)| bytes).sum::<usize>() < AHEAD_BYTES
        {
            if let Some(bytes) = self.next_group() {
                let Some(permit) = self.resources.chunks.try_acquire(bytes) else { break };
                self.fetch(bytes, permit);
            } else {
                let Some(opened) = self.opening.front_mut().and_then(FutureExt::now_or_never)
                else {
                    break;
                };
                self.opening.pop_front();
                self.list(opened?);
            }
        }
        Ok(())
    }

    fn spare_footer(&mut self) -> Option<Permit> {
        self.has_next_file().then(|| self.resources.footers.try_acquire(TAIL_BYTES as usize))?
    }

    fn has_next_file(&mut self) -> bool {
        while let Some((index, file)) = self.files.front() {
            if file.rows > 0 && (self.wanted)(*index, 0..file.rows, &|column| file.bounds(column)) {
                return true;
            }
            self.files.pop_front();
        }
        false
    }

    /// The size of the next row group that is wanted.
    fn next_group(&mut self) -> Option<usize> {
        while let Some(RowGroup { opened, index, rows }) = self.listed.front() {
            let bounds = |column: &Column| opened.footer.bounds(*index, column);
            if !rows.is_empty() && (self.wanted)(opened.index, rows.clone(), &bounds) {
                return Some(opened.footer.stored_bytes(*index));
            }
            self.listed.pop_front();
        }
        None
    }

    fn open(&mut self, mut permit: Permit) {
        let Some((index, file)) = self.files.pop_front() else { return };
        self.resources.metrics.add(Counter::Fetches, 1);
        let (storage, columns) = (self.storage.clone(), Arc::clone(&self.columns));
        self.opening.push_back(runtime::spawn(async move {
            let footer = Footer::read(&storage, Arc::clone(&file), &columns).await;
            let footer = footer.map_err(|error| error.context(&file.path))?;
            permit.resize(footer.memory().max(TAIL_BYTES as usize))?;
            Ok(Arc::new(Opened { index, footer, _permit: permit }))
        }));
    }

    fn list(&mut self, opened: Arc<Opened>) {
        let groups = opened.footer.row_groups().enumerate();
        self.listed.extend(groups.map(|(index, rows)| RowGroup {
            opened: Arc::clone(&opened),
            index,
            rows,
        }));
    }

    fn fetch(&mut self, bytes: usize, permit: Permit) {
        let Some(group) = self.listed.pop_front() else { return };
        let Resources { metrics, batch_rows, batch_bytes, .. } = &self.resources;
        metrics.add(Counter::BytesFetched, bytes);
        let rows =
            (batch_bytes / group.opened.footer.row_bytes(group.index)).min(*batch_rows).max(1);
        let storage = self.storage.clone();
        let task = runtime::spawn(async move {
            let footer = &group.opened.footer;
            let reader = footer.fetch(&storage, group.index, rows).await;
            let reader = reader.map_err(|error| error.context(&footer.file.path))?;
            Ok(Fetched { group, reader, permit })
        });
        self.fetching.push_back((bytes, task));
    }
}

impl Fetched {
    fn decode(&mut self, columns: &[Column]) -> Result<Batch> {
        self.permit.touch();
        let RowGroup { opened, rows: left, .. } = &mut self.group;
        // The decoder panics on some damage.
        let batch = catch_unwind(AssertUnwindSafe(|| self.reader.next())).ok().flatten();
        let batch = batch.transpose().map_err(Error::corrupt)?;
        let batch = batch
            .filter(|batch| (1..=left.end - left.start).contains(&(batch.num_rows() as u64)))
            .ok_or_else(|| Error::corrupt("a row group is damaged"))?;
        let rows = left.start..left.start + batch.num_rows() as u64;
        left.start = rows.end;
        let values = |(column, place): (&Column, &Option<usize>)| match place {
            Some(place) => convert(batch.column(*place), &column.field),
            None => Ok(new_null_array(column.field.data_type(), batch.num_rows())),
        };
        let columns =
            columns.iter().zip(&opened.footer.places).map(values).collect::<Result<_>>()?;
        Ok(Batch { file: opened.index, rows, columns })
    }
}
