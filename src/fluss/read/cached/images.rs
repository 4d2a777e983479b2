//! A bucket's current rows from the cache's image of them, which the log brings up to date.
//!
//! All that can fail happens before the first row is given out, because the rows of a snapshot come
//! in another order and could not take over halfway.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::BooleanArray;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::source::{Counter, Permit, SplitId};

use crate::cache::{Draft, Image, ImageKey, Packs, Visit};
use crate::format::log::batch::Witness;
use crate::read::assemble::{Behind, Input};
use crate::read::current::{CurrentRows, Fetchers, Reduction};
use crate::read::layout::Shape;
use crate::read::position::{BucketPosition, LakeBase, Merge};
use crate::read::reader::{Chunk, FlussReader};
use crate::read::values::sorted;

/// What the cache can do for a split.
pub(in crate::read) enum Found {
    Rows(Box<ImagePhase>),
    /// It would like to have the rows, with the draft's columns.
    Wanted(Box<Draft>),
    Nothing,
}

pub(in crate::read) struct ImagePhase {
    image: Arc<Image>,
    /// The files with the values that are not in memory.
    packs: Option<Packs>,
    /// How many blocks have been read.
    done: usize,
    permit: Option<Permit>,
}

/// One split's search for an image.
struct Search<'a> {
    reader: &'a FlussReader,
    cache: &'a Visit,
    fetchers: Arc<Fetchers>,
    id: &'a Arc<SplitId>,
    /// The log that the plan merges with its base.
    tail: Merge,
    epoch: u64,
}

impl Found {
    /// For a split that starts at `position`.
    pub(in crate::read) async fn at(
        reader: &FlussReader,
        id: &Arc<SplitId>,
        position: BucketPosition,
    ) -> Result<Self> {
        let tail = match position {
            BucketPosition::Current(merge) => merge,
            BucketPosition::Lake(LakeBase { snapshot, log_from, log_to, done, .. }) => {
                Merge { snapshot: Some(snapshot), log_from, log_to, done }
            }
            _ => return Ok(Self::Nothing),
        };
        // An image stands for the present, and past rows would push a useful one out.
        let is_present = reader.source.spec().shape.time().is_none();
        let Some(cache) = reader.cache.as_ref().filter(|_| is_present) else {
            return Ok(Self::Nothing);
        };
        let fetchers = reader.fetchers(id, &reader.columns).await?;
        let table = Arc::clone(fetchers.values.table());
        // A partition that only the lake has is without a log.
        let has_log = tail.log_to > 0 && !matches!(reader.source.spec().shape, Shape::Lake { .. });
        if !table.has_primary_key() || !has_log || tail.done > 0 {
            return Ok(Self::Nothing);
        }
        let (Some(epoch), Ok(layout)) = (fetchers.epoch(id).await, table.value_layout()) else {
            return Ok(Self::Nothing);
        };
        // The complement tells a lake's snapshot from a KV snapshot.
        let snapshot = match position {
            BucketPosition::Lake(base) => {
                (layout.rows_expire() || reader.lake_adds_rows).then_some(!base.snapshot)
            }
            _ => tail.snapshot.filter(|_| layout.rows_expire()),
        };
        let key = ImageKey { created: id.created, bucket: (&**id).into(), snapshot };
        let columns = sorted(&[&reader.columns[..], &table.stored_key()].concat());
        Search { reader, cache, fetchers, id, tail, epoch }.run(key, columns).await
    }
}

impl Search<'_> {
    async fn run(&self, key: ImageKey, mut columns: Vec<usize>) -> Result<Found> {
        let Self { reader, cache, .. } = *self;
        let is_in_time = |image: &Arc<Image>| image.key == key && image.offset <= self.tail.log_to;
        let (newest, planned) = (cache.image(key, &columns), reader.planned_image(key.bucket));
        // A query that was planned later may have moved the image beyond this one's offset.
        let held = newest.iter().chain(&planned).find(|i| is_in_time(i) && i.has(&columns));
        if let Some(image) = held
            && let Some(phase) = self.attempt(image).await?
        {
            return Ok(Found::Rows(phase));
        }
        // Whoever wants a few rows is not kept waiting for all of them.
        if reader.scan.limit.is_some() {
            return Ok(Found::Nothing);
        }
        let stored = cache.stored_image(key).await;
        if let Some(image) = stored.as_ref().filter(|i| is_in_time(i) && i.has(&columns))
            && let Some(phase) = self.attempt(image).await?
        {
            return Ok(Found::Rows(phase));
        }
        // After a crash, an image can be ahead of a log that was cut back, and would be kept for that.
        for ahead in newest.iter().chain(&stored).filter(|image| !is_in_time(image)) {
            if !self.agrees(ahead).await? {
                cache.discard(ahead);
            }
        }
        // With the columns of the earlier queries too, a set of queries soon has one image for all.
        let width = self.fetchers.values.table().columns().len();
        let earlier = newest.iter().chain(&stored).flat_map(|image| image.columns.iter());
        columns.extend(earlier.filter(|column| **column < width));
        let columns = sorted(&columns);
        if !cache.may_fit(key.bucket, &columns) {
            return Ok(Found::Nothing);
        }
        let draft = Draft::new(cache, key, columns.into(), self.epoch);
        let replaced = stored.iter().filter(|image| is_in_time(image));
        Ok(Found::Wanted(Box::new(replaced.fold(draft, |draft, image| draft.replacing(image)))))
    }

    /// Whether the log is still the one that `image` was made from.
    async fn agrees(&self, image: &Image) -> Result<bool> {
        match image.witness {
            _ if image.epoch == Some(self.epoch) => Ok(true),
            Some(witness) => self.fetchers.sees(image.key.bucket, witness).await,
            None => Ok(false),
        }
    }

    /// The rows from `image`. `None` if it has proved useless, and is forgotten.
    async fn attempt(&self, image: &Arc<Image>) -> Result<Option<Box<ImagePhase>>> {
        let table = self.fetchers.values.table();
        // It was made after a column was added that this query's table does not have yet.
        if image.columns.last().is_some_and(|last| *last >= table.columns().len()) {
            return Ok(None);
        }
        match self.follow(image).await {
            Ok(phase) => Ok(Some(Box::new(phase))),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Denied) => {
                Err(error)
            }
            Err(error) => {
                log::debug!("{}: the cached rows are given up: {error}", self.id);
                self.cache.discard(image);
                Ok(None)
            }
        }
    }

    async fn follow(&self, image: &Arc<Image>) -> Result<ImagePhase> {
        let Self { reader, cache, id, tail, epoch, ref fetchers } = *self;
        if tail.log_from - image.offset > image.rows() as i64 {
            return Err(Error::other("the log since then is longer than the table"));
        }
        if !self.agrees(image).await? {
            return Err(Error::other("the log may have been cut back"));
        }
        let is_behind = image.offset < tail.log_to;
        if !is_behind && image.epoch == Some(epoch) {
            // Nothing has been or will be fetched that the server could refuse.
            fetchers.check_read(id).await?;
            if image.has_in_memory(&reader.columns) {
                let image = Arc::clone(image);
                return Ok(ImagePhase { image, packs: None, done: 0, permit: None });
            }
        }
        let permit = if cache.has_disk() { Some(reader.on_disk.acquire(1).await?) } else { None };
        let (mut draft, mut witness) = (Draft::from(cache, image, epoch), image.witness);
        let mut columns = reader.columns.clone();
        columns.extend(fetchers.values.table().stored_key().into_iter().filter(|_| is_behind));
        if !image.has_in_memory(&columns) {
            draft =
                runtime::blocking(move || draft.load(&sorted(&columns)).map(|()| draft)).await?;
        }
        if is_behind {
            let changes = Merge { snapshot: None, log_from: image.offset, ..tail };
            (draft, witness) = self.apply(draft, changes).await?;
            if fetchers.epoch(id).await != Some(epoch) {
                return Err(Error::other("the log may have been cut back while it was read"));
            }
        }
        let columns = reader.columns.clone();
        let (image, packs) =
            runtime::blocking(move || draft.finish(tail.log_to, witness, &columns)).await?;
        let packs = packs.filter(Packs::is_open);
        Ok(ImagePhase { image, done: 0, permit: permit.filter(|_| packs.is_some()), packs })
    }

    /// Hides the rows of `draft` whose keys are among `changes`, and adds their last rows. Also gives
    /// the last batch of `changes`.
    async fn apply(&self, mut draft: Draft, changes: Merge) -> Result<(Draft, Option<Witness>)> {
        let fetchers = self.reader.fetchers(self.id, draft.columns()).await?;
        let table = Arc::clone(fetchers.keys.table());
        let mut reduction = Reduction::new(&fetchers).await?.with_sieve(&fetchers, changes);
        while reduction.next(&fetchers, self.id, changes).await? {
            let table = Arc::clone(&table);
            let hide = move || {
                draft
                    .hide(&table.stored_key(), |key| reduction.changed.among(&table, key, None))?;
                Ok((draft, reduction))
            };
            (draft, reduction) = runtime::blocking(hide).await?;
        }
        let live = reduction.live.finish();
        drop(reduction);
        let mut rows = CurrentRows::open(&fetchers, self.id, changes, Some(live)).await?;
        while let Some(part) = rows.next().await? {
            let arrays = rows.decode(&part, |_, column| {
                fetchers.columns.iter().map(|index| column(*index)).collect::<Result<Vec<_>>>()
            })?;
            draft = draft.with(&arrays, None).ok_or_else(|| Error::other("the cache is full"))?;
        }
        Ok((draft, rows.witness))
    }
}

impl ImagePhase {
    /// The next rows, which leave the position as it is. The last chunk is empty, and its position is
    /// in the log.
    pub(in crate::read) fn next(
        &mut self,
        reader: &FlussReader,
        id: &SplitId,
        position: BucketPosition,
    ) -> Result<Chunk> {
        self.permit.iter().for_each(Permit::touch);
        let Some(block) = self.image.blocks.get(self.done) else {
            let position = BucketPosition::Offset(self.image.offset);
            return Ok(Chunk { batch: reader.scan.empty_batch(), position, lag: 0 });
        };
        self.done += 1;
        let packs = RefCell::new(self.packs.as_mut());
        let column = |index| self.image.values(block, index, packs.borrow_mut().as_deref_mut());
        let input = Input { id, rows: block.rows, column: &column, behind: Behind::Nothing };
        let batch =
            reader.assemble(&input, &mut |_| Ok(block.live.clone().map(BooleanArray::from)))?;
        reader.scan.metrics.add(Counter::RowsFromCache, block.rows);
        Ok(Chunk { batch, position, lag: 0 })
    }
}

/// Gives the cache a draft that has all rows of its bucket at `offset`. `witness` is the batch before
/// that offset, if it was fetched.
pub(in crate::read) async fn finish_draft(
    draft: Draft,
    fetchers: &Fetchers,
    id: &SplitId,
    offset: i64,
    mut witness: Option<Witness>,
) {
    let (client, table) = (&fetchers.values.client, fetchers.values.table());
    if witness.is_none() && draft.has_disk() {
        witness = client.witness_at(table, id.into(), offset - 1).await.unwrap_or_default();
    }
    // After a restart of the server, the rows may not be those before the witness.
    if fetchers.epoch(id).await == draft.epoch() {
        let _ = runtime::blocking(move || draft.finish(offset, witness, &[])).await;
    }
}
