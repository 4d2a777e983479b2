//! The groups of files in a partition, and how they are dealt out to shares and numbered.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::compute::FilterBuilder;
use arrow::datatypes::FieldRef;
use fluss_core::error::{Error, Result};
use fluss_core::source::Counter;
use fluss_core::storage::Storage;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use roaring::RoaringTreemap;

use super::batches::{Batch, Batches, Wanted};
use super::deletes::{Deletes, live};
use super::file::{Column, Columns, File};
use crate::contract::{Contents, Listing, PLACES, Partition, Request, Rows, Share, Size};

/// Files that must be read together, because some may delete rows of others.
pub(crate) struct Group {
    /// The bucket of Fluss that all its rows came from, if there is one.
    pub(crate) bucket: Option<Bucket>,
    pub(crate) files: Vec<Arc<File>>,
    pub(crate) stored: Stored,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Bucket {
    pub(crate) index: i32,
    /// The number of buckets, if the lake hashes into that many.
    pub(crate) of: Option<i32>,
}

pub(crate) enum Stored {
    Parquet(Deletes),
    Foreign(Arc<dyn Foreign>),
}

/// Files that only their format's own reader can read.
pub(crate) trait Foreign: Send + Sync {
    /// The live rows, in the same order each time, as their number and their columns.
    fn read(&self, fields: &[FieldRef]) -> BoxStream<'static, Result<(usize, Vec<ArrayRef>)>>;
}

/// Collects the groups of a snapshot.
pub(crate) struct Builder {
    columns: Arc<Columns>,
    partitions: BTreeMap<Vec<String>, Vec<Group>>,
}

impl Builder {
    pub(crate) fn new(columns: Columns) -> Self {
        Self { columns: Arc::new(columns), partitions: BTreeMap::new() }
    }

    pub(crate) fn columns(&self) -> &Columns {
        &self.columns
    }

    pub(crate) fn add(&mut self, partition: Vec<String>, group: Group) {
        let groups = self.partitions.entry(partition).or_default();
        if !matches!(&group.stored, Stored::Parquet(deletes) if deletes.is_empty()) {
            return groups.push(group);
        }
        // Files that stand alone can go to different shares.
        let place = self.columns.place(PLACES[0]);
        groups.extend(group.files.into_iter().map(|file| {
            let bucket = group.bucket.or_else(|| {
                let (index, _) = file.range(&place).filter(|(min, max)| min == max)?;
                Some(Bucket { index: index.try_into().ok()?, of: None })
            });
            Group { bucket, files: vec![file], stored: Stored::Parquet(Deletes::default()) }
        }));
    }

    /// Puts the files in the order of the log, as far as that is known. This order numbers the rows.
    pub(crate) fn finish(self, snapshot: i64, storage: &Storage) -> Result<Listing> {
        let offset = self.columns.place(PLACES[1]);
        let order = |file: &Arc<File>| (file.range(&offset), file.sequence, file.path.clone());
        let mut partitions = BTreeMap::new();
        for (values, mut groups) in self.partitions {
            groups.iter_mut().for_each(|group| group.files.sort_by_cached_key(order));
            groups.sort_by_cached_key(|group| group.files.first().map(order));
            let contents = Arc::new(Files {
                groups: groups.into_iter().map(|group| (group, OnceLock::new())).collect(),
                columns: Arc::clone(&self.columns),
                storage: storage.clone(),
            });
            let name = values.join("$");
            if partitions.insert(name.clone(), Partition { values, contents }).is_some() {
                return Err(Error::unsupported(format!("two partitions are called '{name}'")));
            }
        }
        Ok(Listing { snapshot, has_places: self.columns.has_places(), partitions })
    }
}

/// The dead rows of each file of a group.
type Dead = Vec<Arc<RoaringTreemap>>;

struct Files {
    /// Each with its dead rows, once some scan has worked them out.
    groups: Vec<(Group, OnceLock<Dead>)>,
    columns: Arc<Columns>,
    storage: Storage,
}

impl Files {
    fn groups(&self, share: Share) -> impl Iterator<Item = &(Group, OnceLock<Dead>)> {
        let by_bucket = self.has_buckets(share.of);
        let groups = self.groups.iter().enumerate().filter(move |(place, (group, _))| match group
            .bucket
            .filter(|_| by_bucket)
        {
            Some(bucket) => bucket.index == share.index,
            None => place % share.of.max(1) as usize == share.index as usize,
        });
        groups.map(|(_, group)| group)
    }

    /// Works out the dead rows, and so the number of each file's first row.
    async fn open(&self, share: Share, request: Request) -> Result<Reading> {
        let (mut files, mut numbers, mut foreign) = (Vec::new(), Numbers::default(), Vec::new());
        for (group, known) in self.groups(share).collect::<Vec<_>>() {
            let deletes = match &group.stored {
                Stored::Parquet(deletes) => deletes,
                Stored::Foreign(reader) => {
                    foreign.push(Arc::clone(reader));
                    continue;
                }
            };
            // No scan waits for another to work them out, since that one may never be polled again.
            let dead = match known.get() {
                Some(dead) => dead,
                None => {
                    let dead = deletes.dead_rows(&self.storage, &request.resources, &group.files);
                    let dead = dead.await?;
                    known.get_or_init(|| dead.into_iter().map(Arc::new).collect())
                }
            };
            for (file, dead) in group.files.iter().zip(dead) {
                files.push(Arc::clone(file));
                numbers.files.push((numbers.total, Arc::clone(dead)));
                numbers.total += live(dead, 0..file.rows);
            }
        }
        let numbers = Arc::new(numbers);
        let columns: Vec<_> = request.fields.iter().map(|field| self.columns.get(field)).collect();
        let batches = Batches::new(&self.storage, &request.resources, files, &columns);
        let batches = batches.only(self.wanted(&request, Arc::clone(&numbers)));
        let fields = request.fields;
        let foreign = stream::iter(foreign).flat_map(move |reader| reader.read(&fields)).boxed();
        Ok(Reading { batches, next: Some(numbers.total), numbers, foreign, from: request.from })
    }

    fn wanted(&self, request: &Request, numbers: Arc<Numbers>) -> Box<Wanted> {
        let Request { from, filter, resources, .. } = request.clone();
        let tested: Vec<Option<Column>> = (filter.iter().flat_map(|filter| &filter.fields))
            .map(|field| field.as_ref().map(|field| self.columns.get(field)))
            .collect();
        Box::new(move |file, rows, bounds| {
            let rows = numbers.of(file, rows);
            if rows.end <= rows.start.max(from) {
                return false;
            }
            let Some(filter) = &filter else { return true };
            let known: Vec<_> = tested.iter().map(|column| bounds(column.as_ref()?)).collect();
            let may_match = known.iter().all(Option::is_none) || (filter.may_match)(&known);
            if !may_match {
                resources.metrics.add(Counter::RowsPruned, (rows.end - rows.start) as usize);
            }
            may_match
        })
    }
}

impl Contents for Files {
    fn has_buckets(&self, count: i32) -> bool {
        let fits = |bucket: Bucket| {
            bucket.of.is_none_or(|of| of == count) && (0..count).contains(&bucket.index)
        };
        self.groups.iter().all(|(group, _)| group.bucket.is_some_and(fits))
    }

    fn size(&self, share: Share) -> Size {
        let mut size = Size::default();
        for (Group { files, stored, .. }, _) in self.groups(share) {
            size.files += files.len() as u64;
            size.rows = files.iter().fold(size.rows, |rows, file| rows.saturating_add(file.rows));
            size.has_deletes |= !matches!(stored, Stored::Parquet(deletes) if deletes.is_empty());
        }
        size
    }

    fn files(&self) -> Option<BTreeSet<&str>> {
        let mut paths = BTreeSet::new();
        for (Group { files, stored, .. }, _) in &self.groups {
            let Stored::Parquet(Deletes { vectors, positions, shadows, .. }) = stored else {
                return None;
            };
            let files = files.iter().chain(positions).chain(shadows.iter().map(|it| &it.file));
            paths.extend(files.map(|file| file.path.as_str()));
            paths.extend(vectors.iter().map(|vector| vector.path.as_str()));
        }
        Some(paths)
    }

    fn read(self: Arc<Self>, share: Share, request: Request) -> BoxStream<'static, Result<Rows>> {
        let rows = |reading| {
            stream::try_unfold(reading, |mut reading: Reading| async move {
                Ok(reading.next().await?.map(|rows| (rows, reading)))
            })
        };
        async move { self.open(share, request).await.map(rows) }.try_flatten_stream().boxed()
    }
}

/// How the live rows of a share's Parquet files are numbered.
#[derive(Default)]
struct Numbers {
    /// For each file, the number of its first live row, and its dead rows.
    files: Vec<(u64, Arc<RoaringTreemap>)>,
    total: u64,
}

impl Numbers {
    /// The numbers of those of a file's `rows` that are live.
    fn of(&self, file: usize, rows: Range<u64>) -> Range<u64> {
        let (first, dead) = &self.files[file];
        first + live(dead, 0..rows.start)..first + live(dead, 0..rows.end)
    }
}

/// A share being read: its Parquet files, and then any others.
struct Reading {
    batches: Batches,
    numbers: Arc<Numbers>,
    foreign: BoxStream<'static, Result<(usize, Vec<ArrayRef>)>>,
    /// The number of the next foreign row, or `None` after the end.
    next: Option<u64>,
    from: u64,
}

impl Reading {
    async fn next(&mut self) -> Result<Option<Rows>> {
        while let Some(next) = self.next {
            let mut rows = if let Some(batch) = self.batches.next().await? {
                self.live_rows(batch)?
            } else if let Some((len, columns)) = self.foreign.try_next().await? {
                self.next = Some(next + len as u64);
                Rows { first: next, len, columns }
            } else {
                self.next = None;
                return Ok(Some(Rows { first: next, len: 0, columns: Vec::new() }));
            };
            let seen = self.from.saturating_sub(rows.first).min(rows.len as u64) as usize;
            if seen > 0 {
                (rows.first, rows.len) = (rows.first + seen as u64, rows.len - seen);
                rows.columns.iter_mut().for_each(|column| *column = column.slice(seen, rows.len));
            }
            if rows.len > 0 {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    fn live_rows(&self, Batch { file, rows, mut columns }: Batch) -> Result<Rows> {
        let numbers = self.numbers.of(file, rows.clone());
        let (len, all) = ((numbers.end - numbers.start) as usize, (rows.end - rows.start) as usize);
        if len < all {
            let mut keep = BooleanBufferBuilder::new(all);
            keep.append_n(all, true);
            let mut dead = self.numbers.files[file].1.iter();
            dead.advance_to(rows.start);
            dead.take(all - len).for_each(|row| keep.set_bit((row - rows.start) as usize, false));
            let keep = FilterBuilder::new(&BooleanArray::from(keep.finish())).optimize().build();
            columns = columns.iter().map(|column| keep.filter(column)).collect::<Result<_, _>>()?;
        }
        Ok(Rows { first: numbers.start, len, columns })
    }
}
