//! What one scan asks of its reader, and what the engine lends it.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::SchemaRef;

use crate::error::Result;

/// The engine's memory pool.
pub trait Memory: Debug + Send + Sync {
    fn reserve(&self) -> Box<dyn Reservation>;

    /// The pool's size, if it has one.
    fn limit(&self) -> Option<usize>;

    /// How much of the pool is reserved, by anyone.
    fn used(&self) -> usize;
}

/// Bytes charged to the pool until this is dropped.
pub trait Reservation: Debug + Send + Sync {
    /// Changes the charge, or fails and leaves it as it was.
    fn resize(&self, bytes: usize) -> Result<()>;

    /// Like [`Self::resize`], for bytes that a scan cannot go on without. It may overdraw the pool a
    /// little, because a sort above the scan spills only after it has filled the pool.
    fn insist(&self, bytes: usize) -> Result<()> {
        self.resize(bytes)
    }
}

/// A pool that refuses nothing.
#[derive(Debug)]
pub struct Unlimited;

impl Memory for Unlimited {
    fn reserve(&self) -> Box<dyn Reservation> {
        Box::new(Self)
    }

    fn limit(&self) -> Option<usize> {
        None
    }

    fn used(&self) -> usize {
        0
    }
}

impl Reservation for Unlimited {
    fn resize(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

/// What a reader counts.
#[derive(Debug, Clone, Copy)]
pub enum Counter {
    BytesFetched,
    Fetches,
    Retries,
    /// Rows before the predicate.
    RowsRead,
    RowsFromCache,
    /// Rows skipped because the minimum and maximum of their range rule out a match.
    RowsPruned,
    /// Expired offsets or undecodable messages that an option allowed the reader to skip.
    Skipped,
    DecodeNanos,
}

pub trait Metrics: Debug + Send + Sync {
    fn add(&self, counter: Counter, amount: usize);
}

/// The least and the greatest value of a column in some range, as arrays of one value.
#[derive(Debug, Clone)]
pub struct Bounds {
    pub min: ArrayRef,
    pub max: ArrayRef,
}

/// Gives the values of a source column in some rows.
pub type Columns<'a> = dyn FnMut(usize) -> Result<ArrayRef> + 'a;

/// A condition on a source's rows.
pub trait Predicate: Debug + Send + Sync {
    /// The source columns that it reads, ascending.
    fn columns(&self) -> &[usize];

    /// Evaluates it on so many rows. `None` keeps every row. `column` gives the values of one of
    /// [`Self::columns`], and is not asked for those that no longer matter.
    fn evaluate(&self, column: &mut Columns<'_>, rows: usize) -> Result<Option<BooleanArray>>;

    /// False only if no row can match, given what is known of each of [`Self::columns`].
    fn may_match(&self, bounds: &[Option<Bounds>]) -> bool;
}

/// One scan's demands, the same for all its splits.
#[derive(Debug, Clone)]
pub struct ScanContext {
    /// The schema of the batches to yield.
    pub schema: SchemaRef,
    /// The source column behind each field of `schema`.
    pub projection: Vec<usize>,
    pub predicate: Option<Arc<dyn Predicate>>,
    /// How many rows of a split the engine wants at most. A hint only.
    pub limit: Option<usize>,
    /// The number of rows that a batch should reach, if that many are available without waiting.
    pub batch_rows: usize,
    /// How many threads poll the splits' streams.
    pub pollers: usize,
    /// Whether the positions are kept, so that a later process may resume from them.
    pub resumable: bool,
    pub memory: Arc<dyn Memory>,
    pub metrics: Arc<dyn Metrics>,
}

/// The decoded size at which a batch is full, for a scan that `pollers` threads read under a pool of
/// this size. Batches on their way between operators are charged to no one, and there can be two
/// for each poller.
pub fn batch_bytes(pool: Option<usize>, pollers: usize) -> usize {
    pool.map_or(usize::MAX, |pool| pool / 4 / pollers.max(8)).clamp(256 << 10, 16 << 20)
}

impl ScanContext {
    /// The decoded size at which a batch is full, however few rows it has.
    pub fn batch_bytes(&self) -> usize {
        batch_bytes(self.memory.limit(), self.pollers)
    }

    /// Every source column that the scan reads, ascending.
    pub fn columns(&self) -> Vec<usize> {
        let tested = self.predicate.iter().flat_map(|predicate| predicate.columns());
        let mut columns: Vec<_> = self.projection.iter().chain(tested).copied().collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    pub fn empty_batch(&self) -> RecordBatch {
        RecordBatch::new_empty(Arc::clone(&self.schema))
    }

    /// Makes the output batch from `rows` rows, of which `keep`, if given, chooses some.
    ///
    /// `column` is asked for a column that the predicate does not read only if a row matches.
    pub fn assemble(
        &self,
        rows: usize,
        keep: Option<&BooleanArray>,
        column: impl FnMut(usize) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        self.assemble_with(rows, &mut |_| Ok(keep.cloned()), column)
    }

    /// The same, for a choice of rows that is dear to work out.
    pub fn assemble_with(
        &self,
        rows: usize,
        keep: &mut Keep<'_>,
        mut column: impl FnMut(usize) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        self.metrics.add(Counter::RowsRead, rows);
        let predicate = self.predicate.as_ref().filter(|_| rows > 0);
        let mut decoded: Vec<(usize, ArrayRef)> = Vec::new();
        let mut values = |index: usize| {
            if let Some((_, values)) = decoded.iter().find(|(known, _)| *known == index) {
                return Ok(Arc::clone(values));
            }
            let values = column(index)?;
            if predicate.is_some_and(|predicate| predicate.columns().contains(&index)) {
                decoded.push((index, Arc::clone(&values)));
            }
            Ok(values)
        };
        let matches = match predicate.map(|it| (it, it.evaluate(&mut values, rows))) {
            None | Some((_, Ok(None))) => keep(None)?,
            Some((_, Ok(Some(matches)))) => match keep(Some(matches.values()))? {
                Some(keep) => Some(arrow::compute::and(&matches, &keep)?),
                None => Some(matches),
            },
            // It may have failed on a row that is not kept.
            Some((predicate, Err(error))) => {
                Some(evaluate_among(&**predicate, &mut values, &keep(None)?.ok_or(error)?)?)
            }
        };
        let matches = Selection::new(matches.as_ref(), rows);
        if matches.rows == 0 {
            return Ok(self.empty_batch());
        }
        let arrays = self.projection.iter().map(|&index| matches.apply(values(index)?));
        let options = RecordBatchOptions::new().with_row_count(Some(matches.rows));
        Ok(RecordBatch::try_new_with_options(
            Arc::clone(&self.schema),
            arrays.collect::<Result<_>>()?,
            &options,
        )?)
    }
}

/// Chooses the rows of a batch that count, or all with `None`. If it is told which rows match the
/// predicate, it may say anything of the others.
pub type Keep<'a> = dyn FnMut(Option<&BooleanBuffer>) -> Result<Option<BooleanArray>> + 'a;

/// The rows among `keep` that match, found without a look at any other row.
fn evaluate_among(
    predicate: &dyn Predicate,
    column: &mut Columns<'_>,
    keep: &BooleanArray,
) -> Result<BooleanArray> {
    let kept = Selection::new(Some(keep), keep.len());
    let matches = match kept.rows {
        0 => None,
        rows => predicate.evaluate(&mut |index| kept.apply(column(index)?), rows)?,
    };
    let Some(matches) = matches else { return Ok(keep.clone()) };
    let mut matches = matches.iter();
    Ok(keep
        .iter()
        .map(|kept| Some(kept == Some(true) && matches.next() == Some(Some(true))))
        .collect())
}

/// Some or all of a batch's rows.
struct Selection {
    filter: Option<arrow::compute::FilterPredicate>,
    rows: usize,
}

impl Selection {
    fn new(mask: Option<&BooleanArray>, rows: usize) -> Self {
        let filter = mask.map(|mask| FilterBuilder::new(mask).optimize().build());
        Self { rows: filter.as_ref().map_or(rows, |filter| filter.count()), filter }
    }

    fn apply(&self, array: ArrayRef) -> Result<ArrayRef> {
        match &self.filter {
            Some(filter) => Ok(filter.filter(&array)?),
            None => Ok(array),
        }
    }
}
