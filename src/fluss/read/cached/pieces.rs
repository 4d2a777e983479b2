//! Batches of a log or a lake from cached pieces of their columns.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use fluss_core::source::{Counter, SplitId};

use crate::cache::{Key, Piece, Sequence, Shelf, Visit};
use crate::format::log::batch::Witness;
use crate::read::assemble::{Behind, Input};
use crate::read::current::Fetchers;
use crate::read::reader::FlussReader;

/// What the cache could answer.
pub(in crate::read) enum Recalled {
    /// A batch, and the first row or offset that the batch does not cover.
    Batch(RecordBatch, i64),
    End,
    Unknown,
}

/// Where one split's rows are cached.
#[derive(Clone)]
pub(in crate::read) struct Keeping {
    cache: Visit,
    key: Key,
    /// Its rows on disk, once those in memory have proved too few.
    shelf: Option<Arc<Shelf>>,
}

impl Keeping {
    fn new(reader: &FlussReader, id: &SplitId, sequence: Sequence) -> Option<Self> {
        let cache = reader.cache.clone().filter(|_| !reader.columns.is_empty())?;
        Some(Self {
            cache,
            key: Key { created: id.created, bucket: id.into(), sequence },
            shelf: None,
        })
    }

    /// No server can change a lake's rows, and their partition may have no leader.
    pub(in crate::read) fn of_lake(
        reader: &FlussReader,
        id: &SplitId,
        snapshot: i64,
        of: i32,
    ) -> Option<Self> {
        Self::new(reader, id, Sequence::Lake { snapshot, of })
    }

    pub(in crate::read) async fn of_log(
        reader: &FlussReader,
        fetchers: &Fetchers,
        id: &SplitId,
    ) -> Option<Self> {
        reader.cache.as_ref()?;
        let keeping = Self::new(reader, id, Sequence::Log { epoch: fetchers.epoch(id).await? })?;
        let is_used = keeping.cache.knows(keeping.key, &reader.columns);
        (!is_used || fetchers.check_read(id).await.is_ok()).then_some(keeping)
    }

    /// Looks on the disk too from now on. False if that changes nothing.
    pub(in crate::read) async fn open_shelf(&mut self, fetchers: &Fetchers) -> Result<bool> {
        if self.shelf.is_some() || !self.cache.has_disk() {
            return Ok(false);
        }
        let (cache, key) = (self.cache.clone(), self.key);
        let Some(mut shelf) = runtime::blocking(move || Ok(Shelf::open(&cache, key))).await? else {
            return Ok(false);
        };
        if let Some(witness) = shelf.witness()
            && !fetchers.sees(key.bucket, witness).await?
        {
            shelf.clear();
        }
        self.shelf = Some(Arc::new(shelf));
        Ok(true)
    }

    /// Stores for other processes what has been fetched, up to the batch of `witness`.
    pub(in crate::read) async fn commit(self, fetchers: &Fetchers, id: &SplitId, witness: Witness) {
        let Some(shelf) = self.shelf else { return };
        // After a restart of the server, the earlier rows may not be those before the witness.
        if fetchers
            .epoch(id)
            .await
            .is_some_and(|epoch| self.key.sequence == Sequence::Log { epoch })
        {
            let commit = move || {
                shelf.commit(witness);
                Ok(())
            };
            let _ = runtime::blocking(commit).await;
        }
    }

    /// Offers the cache the values of a table column from row `at` on.
    pub(in crate::read) fn put(
        &self,
        reader: &FlussReader,
        column: usize,
        at: i64,
        values: &ArrayRef,
    ) {
        let rows = at..at + values.len() as i64;
        self.shelf.iter().for_each(|shelf| shelf.put(column, rows.clone(), values));
        self.cache.put(self.key, column, rows, values, reader.tested.contains(&Some(column)));
    }

    /// Notes that there are `length` rows.
    pub(in crate::read) fn finish(&self, reader: &FlussReader, length: i64) {
        self.cache.finish(self.key, &reader.columns, length);
    }

    /// For each of the reader's columns, what memory has from row `at` on, or else where the piece
    /// on disk ends. Also the number of rows, if that is known.
    fn known(&self, reader: &FlussReader, at: i64) -> (Vec<Known>, Option<i64>) {
        let (pieces, length) = self.cache.get(self.key, &reader.columns, at);
        let known = |(piece, column): (Option<Piece>, &usize)| {
            let lacks = piece.as_ref().is_none_or(|piece| piece.values.is_none());
            let shelf = self.shelf.as_ref().filter(|_| lacks);
            Known { piece, stored_to: shelf.and_then(|shelf| shelf.end(*column, at)) }
        };
        (pieces.into_iter().zip(&reader.columns).map(known).collect(), length)
    }

    /// The values of a table column in `rows`, which start where the `known` pieces do.
    fn values(
        &self,
        reader: &FlussReader,
        known: &[Known],
        column: usize,
        rows: Range<i64>,
    ) -> Option<ArrayRef> {
        let piece = known[reader.columns.binary_search(&column).ok()?].piece.as_ref();
        let (first, values) = match piece.and_then(|piece| piece.values.clone()) {
            Some(values) => (rows.start, values),
            None => {
                let (first, values) = self.shelf.as_ref()?.read(column, rows.start)?;
                self.put(reader, column, first, &values);
                (first, values)
            }
        };
        let (skip, len) = ((rows.start - first) as usize, (rows.end - rows.start) as usize);
        (skip + len <= values.len()).then(|| values.slice(skip, len))
    }

    /// Reads rows from `at`, and before `limit`, from the cache alone if it can.
    pub(in crate::read) fn recall(
        &self,
        reader: &FlussReader,
        id: &SplitId,
        at: i64,
        limit: i64,
    ) -> Result<Recalled> {
        let (known, length) = self.known(reader, at);
        if at >= limit || length == Some(at) {
            return Ok(Recalled::End);
        }
        let Some(end) = known.iter().flat_map(Known::ends).min().map(|end| end.min(limit)) else {
            return Ok(Recalled::Unknown);
        };
        let (rows, scan) = ((end - at) as usize, &reader.scan);
        if !known.iter().all(Known::is_in_memory) && is_ruled_out(reader, &known) {
            scan.metrics.add(Counter::RowsPruned, rows);
            return Ok(Recalled::Batch(scan.empty_batch(), end));
        }
        let missed = Cell::new(false);
        let column = |index: usize| -> Result<ArrayRef> {
            let values = self.values(reader, &known, index, at..end);
            missed.set(missed.get() || values.is_none());
            values.ok_or_else(|| Error::not_found("not cached"))
        };
        // Columns that are missing do no harm as long as no row matches.
        let input = Input { id, rows, column: &column, behind: Behind::Nothing };
        match reader.assemble(&input, &mut |_| Ok(None)) {
            Ok(batch) => {
                scan.metrics.add(Counter::RowsFromCache, rows);
                Ok(Recalled::Batch(batch, end))
            }
            Err(_) if missed.get() => Ok(Recalled::Unknown),
            Err(error) => Err(error),
        }
    }

    /// Whether the cache cannot answer at offset `at`, so that a fetch from there will be needed.
    pub(in crate::read) fn must_fetch(&self, reader: &FlussReader, at: i64) -> bool {
        let (known, _) = self.known(reader, at);
        let helps = |known: &Known| known.is_in_memory() || known.stored_to.is_some();
        if known.iter().all(helps) || is_ruled_out(reader, &known) {
            return false;
        }
        let end = known.iter().flat_map(Known::ends).min();
        let Some((predicate, rows)) =
            reader.scan.predicate.as_ref().zip(end.map(|end| (end - at) as usize))
        else {
            return true;
        };
        let mut column = |source: usize| {
            let index = reader.source.layout().table_column(source);
            let values =
                index.and_then(|index| self.values(reader, &known, index, at..at + rows as i64));
            values.ok_or_else(|| Error::not_found("not cached"))
        };
        !matches!(predicate.evaluate(&mut column, rows), Ok(Some(mask)) if mask.true_count() == 0)
    }
}

/// Whether the bounds of the pieces show that none of their rows can match.
fn is_ruled_out(reader: &FlussReader, known: &[Known]) -> bool {
    let bounds = |index: &Option<usize>| {
        known[reader.columns.binary_search(index.as_ref()?).ok()?].piece.as_ref()?.bounds.clone()
    };
    let bounds: Vec<_> = reader.tested.iter().map(bounds).collect();
    let predicate = reader.scan.predicate.as_ref().filter(|_| bounds.iter().any(Option::is_some));
    predicate.is_some_and(|predicate| !predicate.may_match(&bounds))
}

struct Known {
    piece: Option<Piece>,
    stored_to: Option<i64>,
}

impl Known {
    fn is_in_memory(&self) -> bool {
        self.piece.as_ref().is_some_and(|piece| piece.values.is_some())
    }

    fn ends(&self) -> impl Iterator<Item = i64> {
        self.piece.iter().map(|piece| piece.end).chain(self.stored_to)
    }
}
