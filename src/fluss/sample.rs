//! A rough minimum and maximum of a table's numeric columns, for ordering joins.
//!
//! Fluss keeps no statistics, so they come from the two ends of one bucket's log: that covers a
//! column which rises with the offset as well as one which does not.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;

use super::cache::bounds_of;
use super::layout::Shape;
use super::source::{FlussSource, ReadSpec};
use super::{FlussConnection, OffsetKind, TableInfo};
use crate::error::Result;
use crate::source::{Bounds, End, Plan, Position, ScanContext, Source, Split, SplitId};

/// How many offsets are read at each end.
const OFFSETS: i64 = 2048;
/// Beyond this many tables the samples are forgotten.
const MAX_TABLES: usize = 1024;

/// For each table column.
pub(crate) type Sample = Arc<[Option<Bounds>]>;

/// By table id and creation time, each with the size of the read that it was taken for.
#[derive(Debug, Default)]
pub(super) struct Samples(Mutex<HashMap<(i64, i64), (u64, Sample)>>);

impl FlussConnection {
    /// The sample of `table`, if it has one from when it had at least half of `rows` rows.
    pub(crate) fn known_sample(&self, table: &TableInfo, rows: u64) -> Option<Sample> {
        let samples = self.0.samples.0.lock();
        let (then, sample) = samples.get(&(table.id, table.created))?;
        (rows / 2 <= *then).then(|| Arc::clone(sample))
    }

    /// Samples the bucket `id`. `like` lends the memory pool and the metrics. A failure counts as
    /// a sample that knows nothing, so that it does not slow every query down.
    pub(crate) async fn take_sample(
        &self,
        table: &Arc<TableInfo>,
        id: &SplitId,
        rows: u64,
        like: ScanContext,
    ) -> Sample {
        let limit = std::time::Duration::from_secs(2);
        let sample = crate::runtime::within(limit, self.read_sample(table, id, like)).await;
        let sample = sample.and_then(Result::ok).unwrap_or_default();
        let mut samples = self.0.samples.0.lock();
        if samples.len() >= MAX_TABLES {
            samples.clear();
        }
        samples.insert((table.id, table.created), (rows, Arc::clone(&sample)));
        sample
    }

    async fn read_sample(
        &self,
        table: &Arc<TableInfo>,
        id: &SplitId,
        like: ScanContext,
    ) -> Result<Sample> {
        let fields = table.schema.fields();
        let ranged = |column: &usize| fields[*column].data_type().is_primitive();
        let projection: Vec<_> = (0..fields.len()).filter(ranged).collect();
        let schema = Arc::new(table.schema.project(&projection)?);
        let scan =
            ScanContext { schema: Arc::clone(&schema), projection: projection.clone(), ..like };

        let (earliest, latest) = futures::try_join!(
            self.offset(table, id.into(), OffsetKind::Earliest),
            self.offset(table, id.into(), OffsetKind::Latest),
        )?;
        let split = |from: i64, to: i64| Split {
            id: id.clone(),
            position: Position::Earliest(from.max(earliest)),
            end: End::Offset(to.min(latest)),
        };
        let splits = vec![split(earliest, earliest + OFFSETS), split(latest - OFFSETS, latest)];
        let source = FlussSource::new(
            self,
            ReadSpec::of(table.name.clone(), Shape::Log { metadata: false }),
            vec![Arc::clone(table)],
        )?;
        let reader = source.open(&Plan::default(), Arc::new(scan))?;
        let mut batches = Vec::new();
        for split in splits {
            batches.extend(
                Arc::clone(&reader)
                    .read(split)
                    .map_ok(|chunk| chunk.batch)
                    .try_collect::<Vec<_>>()
                    .await?,
            );
        }
        let rows = arrow::compute::concat_batches(&schema, &batches)?;
        let bounds = |column| bounds_of(rows.column(projection.binary_search(&column).ok()?));
        Ok((0..fields.len()).map(bounds).collect())
    }
}
