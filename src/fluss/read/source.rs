//! One or more Fluss tables as a [`Source`].

use std::any::Any;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::source::{Plan, Reader, RowCount, ScanContext, Source, Split, SplitId};
use futures::{StreamExt, TryStreamExt, stream};

use super::cursor::{StartCursor, StopCursor};
use super::lake::Survey;
use super::layout::Shape;
use super::lease::Lease;
use super::past::show_time;
use super::planning::Planning;
use super::position::{self, BucketEnd, BucketPosition, BucketSplit};
use super::reader::{FlussReader, Images, Planned};
use super::spec::{ReadSpec, Tables};
use super::tables::FlussSource;
use crate::meta::{Bucket, OffsetKind, TableInfo};

/// How often a leader is asked whether a time has come by its clock too.
const CLOCK_POLL: Duration = Duration::from_millis(100);

impl FlussSource {
    async fn plan_table(&self, table: &TableInfo) -> Result<Planning> {
        let ReadSpec { shape, start, .. } = self.spec();
        if matches!(shape, Shape::Lake { .. }) {
            return self.plan_lake(table).await;
        }
        if let Some(millis) = shape.time() {
            return self.plan_past(table, millis).await;
        }
        if *start == StartCursor::Full && table.has_lake() {
            return self.unite(table, self.survey(table).await?).await;
        }
        let ids = self.ids(table).await?;
        let (splits, rows) = self.counted_splits(table, ids.wanted).await?;
        Ok(Planning { splits, pruned: ids.pruned, rows, ..Planning::default() })
    }

    /// Whether lookups would miss rows of `plan`, because those are only in a lake.
    pub fn needs_lake(plan: &Plan) -> bool {
        Planned::of(plan).is_some_and(|planned| planned.needs_lake)
    }

    /// The splits of the source's tables that are not among `known`, each from its beginning.
    async fn new_splits(&self, known: &[SplitId]) -> Result<Vec<BucketSplit>> {
        // A bucket that appears later holds nothing from before the read began.
        let start = match &self.spec().start {
            // The bucket's current rows may be from after the stop.
            StartCursor::Full if self.stop_time().is_some() => StartCursor::Earliest,
            start @ (StartCursor::Full | StartCursor::Timestamp(_)) => start.clone(),
            _ => StartCursor::Earliest,
        };
        let known: HashSet<_> = known.iter().collect();
        let mut splits = Vec::new();
        for table in self.tables() {
            let found = async {
                let mut ids = self.ids(&table).await?.wanted;
                ids.retain(|id| !known.contains(id));
                if ids.is_empty() {
                    Ok(Vec::new())
                } else if start == StartCursor::Full && table.has_lake() {
                    Ok(self.unite(&table, Survey::of(ids)).await?.splits)
                } else {
                    self.splits(&table, ids, &start).await
                }
            };
            match found.await {
                Ok(found) => splits.extend(found),
                // A new partition was dropped again. The readers report a dropped known partition.
                Err(e)
                    if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::TableChanged)
                        && self.is_growing(&table).await => {}
                Err(e) => return Err(e),
            }
        }
        Ok(splits)
    }

    /// Whether a stream should go on though something of `table` has vanished. A table that
    /// matched a pattern is forgotten when it is gone, so that its successor is found.
    async fn is_growing(&self, table: &TableInfo) -> bool {
        let exists = self.client().confirm(table, &[]).await.is_ok();
        let by_pattern = matches!(self.spec().tables, Tables::Pattern(_));
        if !exists && by_pattern {
            self.forget(table);
        }
        exists || by_pattern
    }

    fn stop_time(&self) -> Option<i64> {
        if let StopCursor::Timestamp(millis) = self.spec().stop { Some(millis) } else { None }
    }

    /// Whether `millis` is still to come for the cluster. One leader's clock stands for all.
    async fn is_to_come(&self, millis: i64) -> Result<bool> {
        for table in self.tables() {
            if let Some(id) = self.ids(&table).await?.wanted.first() {
                let bucket = [Bucket::from(id)];
                let found =
                    self.client().try_offsets(&table, &bucket, OffsetKind::At(millis)).await?;
                return Ok(found.contains(&None));
            }
        }
        Ok(false)
    }

    fn plan_of(&self, planning: &Planning, images: Images) -> Result<Plan> {
        let Planning { ref splits, rows, needs_lake, has_renewed, .. } = *planning;
        let waits = |split: &BucketSplit| matches!(split.end, BucketEnd::Time(_));
        let planned = Planned {
            lease: Lease::take(self.client(), splits).map(Arc::new),
            stops_later: self.stop_time().is_some()
                && (splits.is_empty() || splits.iter().any(waits)),
            needs_lake,
            has_renewed,
            images,
        };
        let guard = Some(Arc::new(planned) as Arc<dyn Any + Send + Sync>);
        let splits = splits.iter().map(Split::encode).collect::<Result<_>>()?;
        let mut plan = Plan { splits, rows, guard };
        if self.expects_splits(&plan) {
            plan.rows = RowCount::Unknown;
        }
        Ok(plan)
    }

    /// `split` with the batch before its position as its witness, unless it has or needs none.
    async fn witnessed(&self, split: Split) -> Result<Split> {
        let (own, witness) = position::decode(&split)?;
        let offset = own.position.offset();
        let needs_none = match own.position {
            BucketPosition::Earliest(_) => true,
            // What has been tiered is never cut back, and may have left the log.
            BucketPosition::Lake(base) => base.tail().is_none(),
            _ => offset == 0,
        };
        if witness.is_some() || needs_none || own.position.is_at(own.end) {
            return Ok(split);
        }
        let table = self.table_of(&own.id).await?;
        match self.client().witness_at(&table, Bucket::from(&own.id), offset - 1).await {
            // The partition is gone, and no offset of it can be reused.
            Err(e) if e.kind() == ErrorKind::TableChanged && self.can_catch_up(&table) => Ok(split),
            witness => position::encode(&own, witness.map_err(|e| e.context(&own.id))?),
        }
    }
}

#[async_trait]
impl Source for FlussSource {
    fn name(&self) -> String {
        let suffix = match self.spec().shape {
            Shape::Current | Shape::Located => "",
            Shape::Log { .. } => "$log",
            Shape::Changelog => "$changelog",
            Shape::Binlog => "$binlog",
            Shape::Lake { .. } => "$lake",
            Shape::Past { millis } => &format!(" as of {}", show_time(millis)),
        };
        format!("{}{suffix}", self.spec().tables)
    }

    fn node_name(&self) -> &'static str {
        "FlussScanExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.layout().schema)
    }

    async fn plan(&self) -> Result<Plan> {
        let ReadSpec { shape, start, stop, .. } = self.spec();
        let Planning { mut splits, mut pruned, mut rows, mut needs_lake, mut has_renewed } =
            Planning::default();
        let images = Images::default();
        for table in self.tables() {
            if self.connection().options().checks_rights {
                self.client().check_read_any(&table).await?;
            }
            // Taken first, so that none is ahead of the offsets.
            if *start == StartCursor::Full && shape.time().is_none() {
                images.lock().extend(self.connection().cache().images_of(table.id));
            }
            let planned = self.plan_table(&table).await?;
            splits.extend(planned.splits);
            pruned.extend(planned.pruned);
            rows = rows.plus(planned.rows);
            needs_lake |= planned.needs_lake;
            has_renewed |= planned.has_renewed;
        }
        let start = if let StartCursor::Offsets(offsets) = start { Some(offsets) } else { None };
        let stop = if let StopCursor::Offsets(offsets) = stop { Some(offsets) } else { None };
        for offsets in start.into_iter().chain(stop) {
            offsets.check(
                &splits.iter().map(|split| &split.id).chain(&pruned).cloned().collect::<Vec<_>>(),
            )?;
        }
        let is_stream = self.spec().stop == StopCursor::Never;
        let rows = if is_stream { RowCount::Unknown } else { rows };
        let read: HashSet<_> = splits.iter().map(|split| Bucket::from(&split.id)).collect();
        images.lock().retain(|bucket, _| read.contains(bucket));
        self.plan_of(&Planning { splits, pruned, rows, needs_lake, has_renewed }, images)
    }

    async fn resume(&self, splits: Vec<Split>) -> Result<Plan> {
        let mut live = HashSet::new();
        for table in self.tables() {
            live.extend(self.ids(&table).await?.wanted);
        }
        for Split { id, .. } in &splits {
            match self.known(&id.table) {
                Some(table) if (table.id, table.created) != (id.table_id, id.created) => {
                    let message = format!(
                        "the checkpoint is of an earlier table {}, which was dropped and re-created",
                        id.table
                    );
                    return Err(Error::new(ErrorKind::TableChanged, message));
                }
                None if matches!(self.spec().tables, Tables::List(_)) => {
                    return Err(Error::invalid(format!(
                        "the checkpoint is of {}, which this read does not include",
                        id.table
                    )));
                }
                _ => {}
            }
        }
        let mut kept = Vec::new();
        for split in &splits {
            let (split, witness) = position::decode(split)?;
            match live.contains(&split.id) {
                true => kept.push((split, witness)),
                false => kept.extend(self.outlive(split).await?.map(|split| (split, None))),
            }
        }
        let (mut splits, witnesses): (Vec<BucketSplit>, Vec<_>) = kept.into_iter().unzip();
        // A start that still moved with the log would pass in silence over all that was written and
        // expired since the checkpoint.
        for split in &mut splits {
            if let BucketPosition::Earliest(offset) = split.position {
                split.position = BucketPosition::Offset(offset);
            }
        }
        // A bounded read keeps the ends that it pinned. If the read is or was a stream, its ends
        // come from the present stop cursor.
        let is_stream = self.spec().stop == StopCursor::Never;
        let was_stream = splits.iter().any(|split| split.end == BucketEnd::Never);
        if is_stream || was_stream {
            for table in self.tables() {
                let has_log = |id: &SplitId| id.table_id == table.id && live.contains(id);
                let mut own: Vec<_> =
                    splits.iter_mut().filter(|split| has_log(&split.id)).collect();
                let fresh = self
                    .splits(
                        &table,
                        own.iter().map(|split| split.id.clone()).collect(),
                        &StartCursor::Earliest,
                    )
                    .await?;
                own.iter_mut().zip(fresh).for_each(|(split, fresh)| split.end = fresh.end);
            }
            let known: Vec<_> = splits.iter().map(|split| split.id.clone()).collect();
            splits.extend(self.new_splits(&known).await?);
        }
        let planning = Planning { splits, rows: RowCount::Unknown, ..Planning::default() };
        let mut plan = self.plan_of(&planning, Images::default())?;
        let splits = plan.splits.iter_mut().zip(&planning.splits);
        for ((planned, split), witness) in splits.zip(witnesses) {
            *planned = position::encode(split, witness)?;
        }
        Ok(plan)
    }

    async fn secure(&self, splits: Vec<Split>) -> Result<Vec<Split>> {
        let secured: Vec<_> = splits.into_iter().map(|split| self.witnessed(split)).collect();
        stream::iter(secured).buffered(8).try_collect().await
    }

    fn is_unbounded(&self) -> bool {
        self.spec().stop == StopCursor::Never
    }

    fn waits(&self, split: &Split) -> bool {
        !matches!(split.end.decode(), Ok(BucketEnd::Offset(_)))
    }

    fn is_in_base(&self, split: &Split) -> bool {
        position::decode(split).is_ok_and(|(split, _)| split.position.is_in_base())
    }

    async fn backlog(&self, splits: &[Split]) -> Result<Vec<u64>> {
        let mut backlog = Vec::new();
        for splits in splits.chunk_by(|a, b| a.id.table_id == b.id.table_id) {
            let table = self.table_of(&splits[0].id).await?;
            let buckets: Vec<_> = splits.iter().map(|split| Bucket::from(&split.id)).collect();
            let ends = self.client().offsets(&table, &buckets, OffsetKind::Latest).await?;
            for (split, end) in splits.iter().zip(ends) {
                let position = position::decode(split)?.0.position;
                let behind = u64::try_from(end - position.offset()).unwrap_or(0);
                backlog.push(behind.max(position.is_in_base().into()));
            }
        }
        Ok(backlog)
    }

    fn show_range(&self, split: &Split) -> Result<String> {
        Ok(position::show_range(&position::decode(split)?.0))
    }

    fn discovery_interval(&self) -> Option<Duration> {
        let grows = matches!(self.spec().tables, Tables::Pattern(_))
            || self.tables().iter().any(|table| table.is_partitioned());
        let may_wait = self.is_unbounded() || self.stop_time().is_some();
        (grows && may_wait).then(|| self.connection().options().discovery_interval)
    }

    fn expects_splits(&self, plan: &Plan) -> bool {
        let stops_later = Planned::of(plan).is_some_and(|planned| planned.stops_later);
        self.discovery_interval().is_some() && (self.is_unbounded() || stops_later)
    }

    async fn stop_passed(&self) {
        let Some(millis) = self.stop_time() else { return std::future::pending().await };
        while let left @ 1.. = millis.saturating_sub(chrono::Utc::now().timestamp_millis()) {
            runtime::sleep(Duration::from_millis(left.min(60_000) as u64)).await;
        }
        // The last search for splits meets any failure again, and reports it.
        while self.is_to_come(millis).await.unwrap_or(false) {
            runtime::sleep(CLOCK_POLL).await;
        }
    }

    async fn discover(&self, known: &[SplitId]) -> Result<Vec<Split>> {
        if matches!(self.spec().tables, Tables::Pattern(_)) {
            for table in self.tables() {
                self.is_growing(&table).await;
            }
            self.adopt_new().await?;
        }
        self.new_splits(known).await?.iter().map(Split::encode).collect()
    }

    fn open(&self, plan: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(FlussReader::new(self.clone(), plan, scan)))
    }
}
