//! What all splits of one scan share: fetchers, budgets, the cache and the making of batches.

use std::collections::HashMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use fluss_core::error::Result;
use fluss_core::source::{self, Budget, Keep, Plan, ScanContext, SplitId, Unlimited};
use fluss_lake::Resources;
use parking_lot::Mutex;

use super::assemble::Input;
use super::current::Fetchers;
use super::cursor::StartCursor;
use super::layout::Meta;
use super::lease::Lease;
use super::log::{Budgets, Fetcher};
use super::position::BucketPosition;
use super::tables::FlussSource;
use super::values::{Schemas, sorted};
use crate::cache::{Image, Visit};
use crate::meta::Bucket;

/// How many splits of a scan read images from the disk at once.
const SPLITS_ON_DISK: usize = 32;

/// The cache's images from before a plan's offsets were fixed, until each is taken.
pub(super) type Images = Arc<Mutex<HashMap<Bucket, Arc<Image>>>>;
/// By table id and columns.
type AllFetchers = HashMap<(i64, Vec<usize>), Arc<Fetchers>>;
pub(super) type Chunk = source::Chunk<BucketPosition>;

/// What only the process that made a plan knows of it. It is the plan's guard.
pub(super) struct Planned {
    pub(super) lease: Option<Arc<Lease>>,
    /// Whether the read stops at a time that had yet to come.
    pub(super) stops_later: bool,
    /// Whether some of its rows are in a lake and not in Fluss.
    pub(super) needs_lake: bool,
    /// Whether the lake has rows of an earlier partition with the name of a present one.
    pub(super) has_renewed: bool,
    pub(super) images: Images,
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
    pub(super) tested: Vec<Option<usize>>,
    fetchers: Mutex<AllFetchers>,
    images: Images,
    budgets: Budgets,
    snapshot_budget: Arc<Budget>,
    lake_resources: OnceLock<Resources>,
    pub(super) cache: Option<Visit>,
    /// Counts the splits that may have the cache's files open.
    pub(super) on_disk: Arc<Budget>,
    /// Whether a bucket's rows in the lake may be more than those in Fluss.
    pub(super) lake_adds_rows: bool,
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
        let cacheable = !per_record && !scan.resumable && !from_offsets;
        let connection = source.connection();
        let lease = Planned::of(plan).and_then(|planned| planned.lease.clone());
        if scan.resumable {
            lease.iter().for_each(|lease| lease.linger());
        }
        let budget = || Budget::new(connection.options().scan_buffer_bytes, &*scan.memory);
        Self {
            cache: cacheable
                .then(|| connection.cache().visit(&scan.memory, source.first_table().id))
                .flatten(),
            images: Planned::of(plan)
                .map(|planned| Arc::clone(&planned.images))
                .unwrap_or_default(),
            on_disk: Budget::new(SPLITS_ON_DISK, &Unlimited),
            lake_adds_rows: Planned::of(plan).is_none_or(|planned| planned.has_renewed),
            budgets: Budgets { fetched: budget(), decoded: budget() },
            snapshot_budget: budget(),
            lake_resources: OnceLock::new(),
            fetchers: Mutex::default(),
            splits: plan.splits.len(),
            active: AtomicUsize::new(0),
            source,
            scan,
            columns,
            tested,
            lease,
        }
    }

    /// The fetchers of some columns, which are ascending, of the table of `id`.
    pub(super) async fn fetchers(&self, id: &SplitId, columns: &[usize]) -> Result<Arc<Fetchers>> {
        let table = self.source.table_of(id).await?;
        let (mut all, key) = (self.fetchers.lock(), (table.id, columns.to_vec()));
        if let Some(fetchers) = all.get(&key) {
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
            values: fetcher(columns)?,
            keys: fetcher(&sorted(&table.stored_key()))?,
            columns: columns.to_vec(),
            budget: Arc::clone(&self.snapshot_budget),
            scan: Arc::clone(&self.scan),
            pinned: self.lease.is_none(),
            is_past: self.source.spec().shape.time().is_some(),
            is_readable: Default::default(),
        });
        all.insert(key, Arc::clone(&fetchers));
        Ok(fetchers)
    }

    pub(super) fn lake_resources(&self) -> &Resources {
        let buffer = self.source.connection().options().scan_buffer_bytes;
        self.lake_resources.get_or_init(|| Resources::new(&self.scan, buffer))
    }

    pub(super) fn planned_image(&self, bucket: Bucket) -> Option<Arc<Image>> {
        self.images.lock().remove(&bucket)
    }

    /// Makes the scan's batch.
    pub(super) fn assemble(&self, input: &Input<'_>, keep: &mut Keep<'_>) -> Result<RecordBatch> {
        self.source.layout().assemble(&self.scan, input, keep)
    }
}
