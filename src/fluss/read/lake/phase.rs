//! Reads a split's rows from the lake, or from the cache as far as that has them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{
    DataType, Field, FieldRef, Int32Type, Int64Type, TimeUnit, TimestampMillisecondType,
};
use fluss_core::error::{Error, Result};
use fluss_core::source::{Bounds, SplitId};
use fluss_lake::{Contents, Filter, PLACES, Request, Rows, Share};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::beyond::contents;
use super::hidden::Hidden;
use crate::cache::Draft;
use crate::meta::TableInfo;
use crate::read::assemble::{Behind, Input};
use crate::read::cached::{Keeping, Recalled};
use crate::read::current::Fetchers;
use crate::read::layout::{Meta, Origin, Shape};
use crate::read::position::{BucketPosition, LakeBase};
use crate::read::reader::{Chunk, FlussReader};

const BUCKET: Origin = Origin::Meta(Meta::Bucket);
const OFFSET: Origin = Origin::Meta(Meta::Offset);
const TIME: Origin = Origin::Meta(Meta::Timestamp);

pub(in crate::read) struct LakePhase {
    share: LakeShare,
    /// The columns that are read.
    read: Vec<Origin>,
    hidden: Hidden,
    /// Where the rows are cached, if they are cached as they lie in the lake.
    keeping: Option<Keeping>,
    /// The lake's rows, once the cache has no more.
    rows: Option<BoxStream<'static, Result<Rows>>>,
    /// How many rows must still come, if they stand for a range of offsets.
    expected: Option<i64>,
    /// The time from which a log table's rows are left out, in a read of its past.
    before: Option<i64>,
}

/// The files of one split.
struct LakeShare {
    table: Arc<TableInfo>,
    contents: Arc<dyn Contents>,
    share: Share,
    /// Whether rows show the bucket, offset and time that the lake has recorded.
    has_places: bool,
}

impl LakeShare {
    /// The lake's column behind `origin`, if it has one.
    fn field(&self, origin: Origin) -> Option<FieldRef> {
        let instant = DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into()));
        let (name, data_type) = match origin {
            Origin::Table(column) => return self.table.schema.fields().get(column).cloned(),
            BUCKET => (PLACES[0], DataType::Int32),
            OFFSET => (PLACES[1], DataType::Int64),
            TIME => (PLACES[2], instant),
            Origin::Meta(_) => return None,
        };
        self.has_places.then(|| Arc::new(Field::new(name, data_type, false)))
    }

    fn key(&self) -> Vec<Origin> {
        self.table.stored_key().into_iter().map(Origin::Table).collect()
    }

    fn read(
        &self,
        reader: &FlussReader,
        columns: &[Origin],
        from: u64,
        filter: Option<Filter>,
    ) -> BoxStream<'static, Result<Rows>> {
        let fields = columns.iter().filter_map(|origin| self.field(*origin)).collect();
        let request = Request { fields, from, filter, resources: reader.lake_resources().clone() };
        Arc::clone(&self.contents).read(self.share, request)
    }

    /// The scan's predicate. The lake applies it after its own deletes, and the tail never does.
    fn predicate(&self, reader: &FlussReader) -> Option<Filter> {
        let (predicate, layout) = (reader.scan.predicate.clone()?, reader.source.layout());
        let fields = predicate.columns().iter().map(|&c| self.field(layout.origins[c])).collect();
        Some(Filter { fields, may_match: Arc::new(move |bounds| predicate.may_match(bounds)) })
    }

    /// Leaves out, beyond what `filter` does, the files that were committed at `millis` or later.
    fn before(&self, filter: Option<Filter>, millis: i64) -> Filter {
        let own = filter.iter().flat_map(|filter| filter.fields.clone());
        let fields = [self.field(TIME)].into_iter().chain(own).collect();
        let may_match = move |bounds: &[Option<Bounds>]| {
            let is_late =
                |Bounds { min, .. }: &Bounds| committed_before(min, millis).false_count() > 0;
            !bounds[0].as_ref().is_some_and(is_late)
                && filter.as_ref().is_none_or(|filter| {
                    bounds[1..].iter().all(Option::is_none) || (filter.may_match)(&bounds[1..])
                })
        };
        Filter { fields, may_match: Arc::new(may_match) }
    }

    /// Leaves out the files that hold none of these offsets of a bucket.
    fn range(&self, bucket: i32, offsets: Range<i64>) -> Filter {
        let may_match = move |bounds: &[Option<Bounds>]| {
            let has_bucket = |Bounds { min, max }: &Bounds| {
                let value = |bound: &ArrayRef| bound.as_primitive::<Int32Type>().value(0);
                (value(min)..=value(max)).contains(&bucket)
            };
            let has_offsets = |Bounds { min, max }: &Bounds| {
                let value = |bound: &ArrayRef| bound.as_primitive::<Int64Type>().value(0);
                value(min) < offsets.end && value(max) >= offsets.start
            };
            bounds[0].as_ref().is_none_or(has_bucket) && bounds[1].as_ref().is_none_or(has_offsets)
        };
        Filter {
            fields: vec![self.field(BUCKET), self.field(OFFSET)],
            may_match: Arc::new(may_match),
        }
    }
}

impl LakePhase {
    /// With `has_draft`, all columns of `fetchers` are read.
    pub(in crate::read) async fn open(
        reader: &FlussReader,
        fetchers: Arc<Fetchers>,
        id: &Arc<SplitId>,
        base: LakeBase,
        has_draft: bool,
    ) -> Result<Self> {
        let LakeBase { snapshot, of, since, log_from, done, .. } = base;
        let table = Arc::clone(&fetchers.values.schemas.table);
        let listing = fetchers.values.client.lake(&table)?.listing(snapshot).await?;
        let contents = contents(&listing, id).filter(|_| (0..of).contains(&id.bucket)).cloned();
        let contents = contents.ok_or_else(|| {
            Error::corrupt(format!("the lake's snapshot {snapshot} does not have this bucket"))
        })?;
        let share = match since.is_some() && !contents.has_buckets(of) {
            true => Share { index: 0, of: 1 },
            false => Share { index: id.bucket, of },
        };
        // A primary-key table's current rows have no offsets, wherever they come from.
        let shows_places =
            !table.has_primary_key() || matches!(reader.source.spec().shape, Shape::Lake { .. });
        let share =
            LakeShare { has_places: listing.has_places && shows_places, table, contents, share };

        let layout = reader.source.layout();
        let mut read: Vec<_> =
            reader.scan.columns().into_iter().map(|c| layout.origins[c]).collect();
        read.retain(|origin| share.field(*origin).is_some());
        let before =
            reader.source.spec().shape.time().filter(|_| share.has_places && since.is_none());
        read.extend(before.map(|_| TIME));
        let is_plain =
            since.is_none() && read.iter().all(|origin| matches!(origin, Origin::Table(_)));
        let keeping = Keeping::of_lake(reader, id, snapshot, of)
            .filter(|_| is_plain && !has_draft && base.tail().is_none());
        let mut hidden = Hidden::none();
        if let Some(tail) = base.tail() {
            // A draft needs to know of every row whether it is hidden.
            let filter = || share.predicate(reader).filter(|_| !has_draft);
            let keys = || share.read(reader, &share.key(), done, filter());
            hidden = Hidden::find(&fetchers, id, tail, keys).await?;
        }
        let mut also = if hidden.needs_keys() { share.key() } else { Vec::new() };
        also.extend(since.into_iter().flat_map(|_| [BUCKET, OFFSET]));
        also.extend(fetchers.columns.iter().map(|column| Origin::Table(*column)));
        for origin in also {
            if !read.contains(&origin) {
                read.push(origin);
            }
        }
        if since.is_some() && !share.has_places {
            return Err(Error::corrupt("the lake records no offsets to go on from"));
        }
        let expected = since.filter(|_| done == 0).map(|since| log_from - since);
        Ok(Self { share, read, hidden, keeping, rows: None, expected, before })
    }

    /// Which of the tail's records are current rows, if that was worked out.
    pub(in crate::read) fn live(&mut self) -> Option<BooleanBuffer> {
        self.hidden.live.take()
    }

    /// The next rows after `at`, which also go to `draft` while it has room and no row is left out.
    /// The last chunk is empty, and its position is after the lake.
    pub(in crate::read) async fn next(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        at: LakeBase,
        draft: &mut Option<Draft>,
    ) -> Result<Chunk> {
        let chunk = |batch, done| Chunk {
            batch,
            position: BucketPosition::Lake(LakeBase { done, ..at }),
            lag: 0,
        };
        if let (None, Some(keeping)) = (&self.rows, &self.keeping) {
            match keeping.recall(reader, id, at.done as i64, i64::MAX)? {
                Recalled::Batch(batch, done) => return Ok(chunk(batch, done as u64)),
                Recalled::End => return self.finish(reader, at, at.done),
                Recalled::Unknown => {}
            }
        }
        let rows = self.rows.get_or_insert_with(|| {
            let filter = match (at.since, self.before) {
                (Some(since), _) => Some(self.share.range(id.bucket, since..at.log_from)),
                (None, Some(millis)) => {
                    Some(self.share.before(self.share.predicate(reader), millis))
                }
                (None, None) => self.share.predicate(reader),
            };
            self.share.read(reader, &self.read, at.done, filter)
        });
        let rows =
            rows.try_next().await?.ok_or_else(|| Error::other("the lake's rows broke off"))?;
        draft.take_if(|_| rows.first != at.done);
        if rows.len == 0 {
            return self.finish(reader, at, rows.first);
        }
        Ok(chunk(self.assemble(reader, id, at, &rows, draft)?, rows.first + rows.len as u64))
    }

    fn assemble(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        at: LakeBase,
        rows: &Rows,
        draft: &mut Option<Draft>,
    ) -> Result<RecordBatch> {
        let column = |origin: Origin| {
            let values = self.read.iter().zip(&rows.columns).find(|(read, _)| **read == origin);
            let values = values.ok_or_else(|| Error::other("a column of the lake was not read"))?;
            Ok::<_, Error>(Arc::clone(values.1))
        };
        let (table, numbers) = (&self.share.table, rows.first..rows.first + rows.len as u64);
        let key = if self.hidden.needs_keys() { table.stored_key() } else { Vec::new() };
        let keys = key.iter().map(|&c| column(Origin::Table(c))).collect::<Result<Vec<_>>>()?;
        let mut wanted = None;
        if let Some(kept) = draft.take() {
            let arrays = kept.columns().iter().map(|index| column(Origin::Table(*index)));
            let arrays = arrays.collect::<Result<Vec<_>>>()?;
            let live = self.hidden.keep(table, numbers.clone(), &keys, None)?;
            *draft = kept.with(&arrays, live.as_ref().map(|live| live.values().clone()));
            wanted = Some(live);
        }
        if let Some(since) = at.since {
            let (buckets, offsets) = (column(BUCKET)?, column(OFFSET)?);
            let rows = in_range(
                buckets.as_primitive(),
                offsets.as_primitive(),
                id.bucket,
                since..at.log_from,
            );
            self.expected.iter_mut().for_each(|expected| *expected -= rows.true_count() as i64);
            wanted = Some(Some(rows));
        }
        if let Some(millis) = self.before {
            wanted = Some(Some(committed_before(&column(TIME)?, millis)));
        }
        let keep = &mut |matches: Option<&BooleanBuffer>| match &wanted {
            Some(wanted) => Ok(wanted.clone()),
            None => self.hidden.keep(table, numbers.clone(), &keys, matches),
        };
        let place = |meta| column(Origin::Meta(meta));
        let input = Input {
            id,
            rows: rows.len,
            column: &|index| {
                let values = column(Origin::Table(index))?;
                self.keeping.iter().for_each(|k| k.put(reader, index, rows.first as i64, &values));
                Ok(values)
            },
            behind: if self.share.has_places { Behind::Places(&place) } else { Behind::Nothing },
        };
        reader.assemble(&input, keep)
    }

    fn finish(&mut self, reader: &FlussReader, at: LakeBase, total: u64) -> Result<Chunk> {
        if total < at.done || self.expected.is_some_and(|missing| missing != 0) {
            return Err(Error::storage(format!(
                "the lake's snapshot {} does not hold the rows that the log had before offset {}",
                at.snapshot, at.log_from
            )));
        }
        self.keeping.iter().for_each(|keeping| keeping.finish(reader, total as i64));
        let position = at.tail().map_or(BucketPosition::Offset(at.log_to), BucketPosition::Current);
        Ok(Chunk { batch: reader.scan.empty_batch(), position, lag: 0 })
    }
}

fn committed_before(times: &ArrayRef, millis: i64) -> BooleanArray {
    BooleanArray::from_unary(times.as_primitive::<TimestampMillisecondType>(), |time| time < millis)
}

/// Which rows came from these offsets of `bucket`.
fn in_range(
    buckets: &Int32Array,
    offsets: &Int64Array,
    bucket: i32,
    range: Range<i64>,
) -> BooleanArray {
    let is_in = |row| buckets.value(row) == bucket && range.contains(&offsets.value(row));
    BooleanBuffer::collect_bool(buckets.len(), is_in).into()
}
