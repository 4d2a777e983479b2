//! Reads a split's rows from the lake, or from the cache as far as that has them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Int32Type, Int64Type, TimeUnit};
use fluss_core::error::{Error, Result};
use fluss_core::source::{Bounds, SplitId};
use fluss_lake::{Contents, Filter, PLACES, Request, Rows, Share};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::beyond::contents;
use super::hidden::Hidden;
use crate::cache::{Key, Sequence};
use crate::meta::TableInfo;
use crate::read::assemble::{Behind, Input};
use crate::read::current::Fetchers;
use crate::read::layout::{Meta, Origin, Shape};
use crate::read::position::{BucketPosition, LakeBase};
use crate::read::reader::{Chunk, FlussReader, Recalled};

const BUCKET: Origin = Origin::Meta(Meta::Bucket);
const OFFSET: Origin = Origin::Meta(Meta::Offset);

pub(in crate::read) struct LakePhase {
    share: LakeShare,
    /// The columns that are read.
    read: Vec<Origin>,
    hidden: Hidden,
    /// The cache's keys for the rows, and for those that are hidden.
    key: Option<Key>,
    hidden_key: Option<Key>,
    /// The lake's rows, once the cache has no more.
    rows: Option<BoxStream<'static, Result<Rows>>>,
    /// How many rows must still come, if they stand for a range of offsets.
    expected: Option<i64>,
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
            Origin::Meta(Meta::Timestamp) => (PLACES[2], instant),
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
    pub(in crate::read) async fn open(
        reader: &FlussReader,
        fetchers: Arc<Fetchers>,
        id: &Arc<SplitId>,
        base: LakeBase,
    ) -> Result<Self> {
        let LakeBase { snapshot, of, since, log_from, log_to, done } = base;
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
        let is_plain =
            since.is_none() && read.iter().all(|origin| matches!(origin, Origin::Table(_)));
        let key = reader.cache_key(&fetchers, id, Sequence::Lake { snapshot, of }).await;
        let (mut hidden, mut hidden_key) = (Hidden::none(), None);
        if let Some(tail) = base.tail() {
            let sequence = Sequence::Hidden { snapshot, of, log: (log_from, log_to) };
            hidden_key = reader.cache_key(&fetchers, id, sequence).await;
            let known = reader.cache.as_ref().zip(hidden_key);
            hidden = match known.and_then(|(cache, key)| Hidden::recall(cache, key)) {
                Some(known) => known,
                None => {
                    let keys = || share.read(reader, &share.key(), done, share.predicate(reader));
                    Hidden::find(&fetchers, id, tail, keys).await?
                }
            };
        }
        let mut also = if hidden.needs_keys() { share.key() } else { Vec::new() };
        also.extend(since.into_iter().flat_map(|_| [BUCKET, OFFSET]));
        also.retain(|origin| !read.contains(origin));
        read.extend(also);
        if since.is_some() && !share.has_places {
            return Err(Error::corrupt("the lake records no offsets to go on from"));
        }
        let expected = since.filter(|_| done == 0).map(|since| log_from - since);
        Ok(Self {
            share,
            read,
            hidden,
            key: key.filter(|_| is_plain),
            hidden_key,
            rows: None,
            expected,
        })
    }

    /// Which of the tail's records are current rows, if that was worked out.
    pub(in crate::read) fn live(&mut self) -> Option<BooleanBuffer> {
        self.hidden.live.take()
    }

    /// The next rows after `at`. The last chunk is empty, and its position is after the lake.
    pub(in crate::read) async fn next(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        at: LakeBase,
    ) -> Result<Chunk> {
        let chunk = |batch, done| Chunk {
            batch,
            position: BucketPosition::Lake(LakeBase { done, ..at }),
            lag: 0,
        };
        if self.rows.is_none() {
            match self.recall(reader, id, at.done as i64)? {
                Recalled::Batch(batch, done) => return Ok(chunk(batch, done as u64)),
                Recalled::End => return self.finish(reader, at, at.done),
                Recalled::Unknown => {}
            }
        }
        let rows = self.rows.get_or_insert_with(|| {
            let filter = match at.since {
                Some(since) => Some(self.share.range(id.bucket, since..at.log_from)),
                None => self.share.predicate(reader),
            };
            self.share.read(reader, &self.read, at.done, filter)
        });
        let rows =
            rows.try_next().await?.ok_or_else(|| Error::other("the lake's rows broke off"))?;
        if rows.len == 0 {
            return self.finish(reader, at, rows.first);
        }
        Ok(chunk(self.assemble(reader, id, at, &rows)?, rows.first + rows.len as u64))
    }

    fn recall(&mut self, reader: &FlussReader, id: &SplitId, at: i64) -> Result<Recalled> {
        let Some((cache, key)) = reader.cache.as_ref().zip(self.key) else {
            return Ok(Recalled::Unknown);
        };
        let table = &self.share.table;
        let columns = if self.hidden.needs_keys() { table.stored_key() } else { Vec::new() };
        let keys: Option<Vec<_>> =
            cache.get(key, &columns, at).0.into_iter().map(|p| p?.values).collect();
        // Without keys, the cache can still tell that no row is left.
        let known = keys
            .as_ref()
            .map_or(0, |keys| keys.iter().map(|k| k.len()).min().unwrap_or(usize::MAX));
        if known == 0 {
            let is_at_end = cache.get(key, &reader.columns, at).1 == Some(at);
            return Ok(if is_at_end { Recalled::End } else { Recalled::Unknown });
        }
        let limit = at.saturating_add_unsigned(known as u64);
        reader.recall_some(id, key, at..limit, |rows| {
            let keys: Vec<_> = keys.iter().flatten().map(|values| values.slice(0, rows)).collect();
            self.hidden.keep(table, at as u64..at as u64 + rows as u64, &keys, None)
        })
    }

    fn assemble(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        at: LakeBase,
        rows: &Rows,
    ) -> Result<RecordBatch> {
        let column = |origin: Origin| {
            let values = self.read.iter().zip(&rows.columns).find(|(read, _)| **read == origin);
            let values = values.ok_or_else(|| Error::other("a column of the lake was not read"))?;
            Ok::<_, Error>(Arc::clone(values.1))
        };
        let (table, numbers) = (&self.share.table, rows.first..rows.first + rows.len as u64);
        let key = if self.hidden.needs_keys() { table.stored_key() } else { Vec::new() };
        let keys = key.iter().map(|&c| column(Origin::Table(c))).collect::<Result<Vec<_>>>()?;
        // With the keys, the cached rows serve a later scan whose tail has grown.
        if let Some((cache, cached)) = reader.cache.as_ref().zip(self.key) {
            for (index, values) in
                key.iter().zip(&keys).filter(|(c, _)| !reader.columns.contains(c))
            {
                cache.put(cached, *index, numbers.start as i64..numbers.end as i64, values, false);
            }
        }
        let mut wanted = None;
        if let Some(since) = at.since {
            let (buckets, offsets) = (column(BUCKET)?, column(OFFSET)?);
            let rows = in_range(
                buckets.as_primitive(),
                offsets.as_primitive(),
                id.bucket,
                since..at.log_from,
            );
            self.expected.iter_mut().for_each(|expected| *expected -= rows.true_count() as i64);
            wanted = Some(rows);
        }
        let keep = &mut |matches: Option<&BooleanBuffer>| match &wanted {
            Some(wanted) => Ok(Some(wanted.clone())),
            None => self.hidden.keep(table, numbers.clone(), &keys, matches),
        };
        let place = |meta| column(Origin::Meta(meta));
        let input = Input {
            id,
            rows: rows.len,
            column: &|index| column(Origin::Table(index)),
            behind: if self.share.has_places { Behind::Places(&place) } else { Behind::Nothing },
        };
        reader.assemble(input, keep, self.key.map(|key| (key, rows.first as i64)))
    }

    fn finish(&mut self, reader: &FlussReader, at: LakeBase, total: u64) -> Result<Chunk> {
        if total < at.done || self.expected.is_some_and(|missing| missing != 0) {
            return Err(Error::storage(format!(
                "the lake's snapshot {} does not hold the rows that the log had before offset {}",
                at.snapshot, at.log_from
            )));
        }
        if let Some(cache) = &reader.cache {
            self.key.iter().for_each(|key| cache.finish(*key, &reader.columns, total as i64));
            self.hidden_key.iter().for_each(|key| self.hidden.remember(cache, *key, total));
        }
        let position = at.tail().map_or(BucketPosition::Offset(at.log_to), BucketPosition::Current);
        Ok(Chunk { batch: reader.scan.empty_batch(), position, lag: 0 })
    }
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
