//! What all splits of one scan share: fetchers, budgets, the cache and the making of batches.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use fluss_core::error::{Error, Result};
use fluss_core::source::{self, Budget, Counter, Keep, Plan, ScanContext, SplitId};
use fluss_lake::Resources;
use parking_lot::Mutex;

use super::assemble::{Behind, Input};
use super::current::Fetchers;
use super::cursor::StartCursor;
use super::layout::Meta;
use super::lease::Lease;
use super::log::{Budgets, Fetcher, Run};
use super::position::BucketPosition;
use super::tables::FlussSource;
use super::values::{Schemas, sorted};
use crate::cache::{Key, Piece, Sequence, Visit};

pub(super) type Chunk = source::Chunk<BucketPosition>;

/// What only the process that made a plan knows of it. It is the plan's guard.
pub(super) struct Planned {
    pub(super) lease: Option<Arc<Lease>>,
    /// Whether the read stops at a time that had yet to come.
    pub(super) stops_later: bool,
    /// Whether some of its rows are in a lake and not in Fluss.
    pub(super) needs_lake: bool,
}

impl Planned {
    pub(super) fn of(plan: &Plan) -> Option<&Self> {
        plan.guard.as_deref()?.downcast_ref()
    }
}

pub(super) struct FlussReader {
    pub(super) source: FlussSource,
    pub(super) scan: Arc<ScanContext>,
    /// The table columns that the scan needs, ascending.
    pub(super) columns: Vec<usize>,
    /// The table column behind each column of the predicate, or `None` for an added column.
    tested: Vec<Option<usize>>,
    tables: Mutex<HashMap<i64, Arc<Fetchers>>>,
    budgets: Budgets,
    snapshot_budget: Arc<Budget>,
    lake_resources: OnceLock<Resources>,
    pub(super) cache: Option<Visit>,
    pub(super) lease: Option<Arc<Lease>>,
    splits: usize,
    /// How many splits are being read now.
    pub(super) active: AtomicUsize,
}

impl FlussReader {
    pub(super) fn new(source: FlussSource, plan: &Plan, scan: Arc<ScanContext>) -> Self {
        let layout = source.layout();
        let needed = scan.columns();
        let columns = layout.table_columns(&needed);
        let tested = scan
            .predicate
            .iter()
            .flat_map(|p| p.columns())
            .map(|&c| layout.table_column(c))
            .collect();
        let per_record =
            needed.iter().any(|&c| matches!(layout.meta(c), Some(Meta::Offset | Meta::Timestamp)));
        // Only a fetch tells that an offset which the user gave has expired.
        let from_offsets = matches!(source.spec().start, StartCursor::Offsets(_));
        let cacheable = !per_record && !columns.is_empty() && !scan.resumable && !from_offsets;
        let connection = source.connection();
        let lease = Planned::of(plan).and_then(|planned| planned.lease.clone());
        if scan.resumable {
            lease.iter().for_each(|lease| lease.linger());
        }
        let budget = || Budget::new(connection.options().scan_buffer_bytes, &*scan.memory);
        Self {
            cache: connection.cache().visit(&scan.memory).filter(|_| cacheable),
            budgets: Budgets { fetched: budget(), decoded: budget() },
            snapshot_budget: budget(),
            lake_resources: OnceLock::new(),
            tables: Mutex::default(),
            splits: plan.splits.len(),
            active: AtomicUsize::new(0),
            source,
            scan,
            columns,
            tested,
            lease,
        }
    }

    pub(super) async fn fetchers(&self, id: &SplitId) -> Result<Arc<Fetchers>> {
        let table = self.source.table_of(id).await?;
        let mut tables = self.tables.lock();
        if let Some(fetchers) = tables.get(&table.id) {
            return Ok(Arc::clone(fetchers));
        }
        let schemas = Schemas::new(Arc::clone(&table));
        let fetcher = |columns: &[usize]| {
            Fetcher::new(
                self.source.client(),
                &schemas,
                columns,
                &self.source.narrowing,
                &self.scan,
                &self.budgets,
                self.splits,
            )
        };
        let fetchers = Arc::new(Fetchers {
            values: fetcher(&self.columns)?,
            keys: fetcher(&sorted(&table.stored_key()))?,
            columns: self.columns.clone(),
            budget: Arc::clone(&self.snapshot_budget),
            scan: Arc::clone(&self.scan),
            pinned: self.lease.is_none(),
        });
        tables.insert(table.id, Arc::clone(&fetchers));
        Ok(fetchers)
    }

    pub(super) fn lake_resources(&self) -> &Resources {
        let buffer = self.source.connection().options().scan_buffer_bytes;
        self.lake_resources.get_or_init(|| Resources::new(&self.scan, buffer))
    }

    /// The cache's key for some rows of a split.
    pub(super) async fn cache_key(
        &self,
        fetchers: &Fetchers,
        id: &SplitId,
        sequence: Sequence,
    ) -> Option<Key> {
        self.cache.as_ref()?;
        let (client, table) = (&fetchers.values.client, fetchers.values.table());
        let epoch = match sequence {
            // No server can change these rows, and their partition may have no leader.
            Sequence::Lake { .. } => 0,
            _ => client.leader(table, id.into()).await.ok()?.epoch(),
        };
        Some(Key { epoch, created: id.created, bucket: id.into(), sequence })
    }

    /// Makes the scan's batch, and offers each decoded column to the cache at the place `cache_at`.
    pub(super) fn assemble(
        &self,
        input: Input<'_>,
        keep: &mut Keep<'_>,
        cache_at: Option<(Key, i64)>,
    ) -> Result<RecordBatch> {
        let column = |index: usize| {
            let values = (input.column)(index)?;
            if let (Some(cache), Some((key, at))) = (&self.cache, cache_at) {
                cache.put(
                    key,
                    index,
                    at..at + input.rows as i64,
                    &values,
                    self.tested.contains(&Some(index)),
                );
            }
            Ok(values)
        };
        self.source.layout().assemble(&self.scan, &Input { column: &column, ..input }, keep)
    }

    pub(super) fn decode(
        &self,
        id: &SplitId,
        run: &Run,
        key: Option<Key>,
        watermark: i64,
    ) -> Result<Chunk> {
        let started = Instant::now();
        let records = run.records(&self.columns).map_err(|e| e.context(id))?;
        let input = Input {
            id,
            rows: records.rows,
            column: &|index| records.column(index),
            behind: Behind::Records(&records),
        };
        let dense = run.offsets.end - run.offsets.start == records.rows as i64;
        let batch = self.assemble(
            input,
            &mut |_| Ok(None),
            key.filter(|_| dense).map(|key| (key, run.offsets.start)),
        );
        self.scan.metrics.add(Counter::DecodeNanos, started.elapsed().as_nanos() as usize);
        let lag = u64::try_from(watermark - run.offsets.end).unwrap_or(0);
        Ok(Chunk {
            batch: batch.map_err(|e| e.context(id))?,
            position: BucketPosition::Offset(run.offsets.end),
            lag,
        })
    }

    /// Reads rows from `at`, and before `limit`, from the cache alone if it can.
    pub(super) fn recall(&self, id: &SplitId, key: Key, at: i64, limit: i64) -> Result<Recalled> {
        self.recall_some(id, key, at..limit, |_| Ok(None))
    }

    /// The same, with only those of the first so many rows that `keep` chooses.
    pub(super) fn recall_some(
        &self,
        id: &SplitId,
        key: Key,
        Range { start: at, end: limit }: Range<i64>,
        keep: impl FnOnce(usize) -> Result<Option<BooleanArray>>,
    ) -> Result<Recalled> {
        let Some(cache) = &self.cache else { return Ok(Recalled::Unknown) };
        let (pieces, length) = cache.get(key, &self.columns, at);
        if at >= limit || length == Some(at) {
            return Ok(Recalled::End);
        }
        let piece = |index: usize| pieces[self.columns.binary_search(&index).ok()?].as_ref();
        let end = pieces.iter().flatten().map(|piece| piece.end).min().unwrap_or(at).min(limit);
        let rows = (end - at) as usize;
        let has_values = |index: usize| piece(index).is_some_and(|piece| piece.values.is_some());
        let missed = std::cell::Cell::new(false);
        let column = |index: usize| -> Result<ArrayRef> {
            let values = piece(index)
                .and_then(|piece| piece.values.as_ref())
                .map(|values| values.slice(0, rows));
            missed.set(missed.get() || values.is_none());
            values.ok_or_else(|| Error::not_found("not cached"))
        };
        if rows == 0 {
            return Ok(Recalled::Unknown);
        }
        if let Some(predicate) =
            self.scan.predicate.as_ref().filter(|_| !self.columns.iter().all(|&c| has_values(c)))
        {
            let bounds: Vec<_> =
                self.tested.iter().map(|index| piece((*index)?)?.bounds.clone()).collect();
            if bounds.iter().any(Option::is_some) && !predicate.may_match(&bounds) {
                self.scan.metrics.add(Counter::RowsPruned, rows);
                return Ok(Recalled::Batch(self.scan.empty_batch(), end));
            }
        }
        // Columns that are missing do no harm as long as no row matches.
        let input = Input { id, rows, column: &column, behind: Behind::Nothing };
        let keep = keep(rows)?;
        match self.assemble(input, &mut |_| Ok(keep.clone()), None) {
            Ok(batch) => {
                self.scan.metrics.add(Counter::RowsFromCache, rows);
                Ok(Recalled::Batch(batch, end))
            }
            Err(_) if missed.get() => Ok(Recalled::Unknown),
            Err(error) => Err(error),
        }
    }

    /// Whether the cache knows nothing that could spare a fetch at offset `at`.
    pub(super) fn must_fetch(&self, key: Option<Key>, at: i64) -> bool {
        let (Some(cache), Some(key)) = (&self.cache, key) else { return true };
        let (pieces, _) = cache.get(key, &self.columns, at);
        let helps =
            |piece: &Option<Piece>| piece.as_ref().is_some_and(|piece| piece.values.is_some());
        let testable = |index: &Option<usize>| {
            index
                .and_then(|i| self.columns.binary_search(&i).ok())
                .is_some_and(|i| pieces[i].is_some())
        };
        !(pieces.iter().all(helps) || (!self.tested.is_empty() && self.tested.iter().all(testable)))
    }
}

/// What the cache could answer.
pub(super) enum Recalled {
    /// A batch, and the first row or offset that the batch does not cover.
    Batch(RecordBatch, i64),
    End,
    Unknown,
}
