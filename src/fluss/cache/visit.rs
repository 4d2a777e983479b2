//! A connection's cache, and one scan's access to it: how much it may keep, and at whose expense.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef};
use fluss_core::runtime;
use fluss_core::source::Memory;
use parking_lot::{Mutex, MutexGuard};

use super::bounds::bounds_of;
use super::disk::{Directory, Disk};
use super::image::{Image, ImageKey, is_subset};
use super::pieces::{Key, PIECE_BYTES, Piece};
use super::store::{Current, Owner, Store};
use crate::meta::Bucket;
use crate::options::ClientOptions;

/// The least default size.
const LEAST: usize = 256 << 20;
/// The most that a scan keeps when no later statement will come. That is enough to bring images up to
/// date, and for a small table that the statement reads twice.
const SPARING: usize = 8 << 20;
/// After an image did not fit, this many scans do not try again, since trying evicts other tables.
const SCANS_WITHOUT_TRYING: u8 = 16;

/// All connections with the default size share it, and so evict each other's rows.
static SHARED: LazyLock<(usize, Arc<Mutex<Store>>)> =
    LazyLock::new(|| (runtime::memory().map_or(0, |bytes| bytes / 5).max(LEAST), Arc::default()));

#[derive(Debug)]
pub(crate) struct Cache {
    owner: Owner,
    /// `None` for the default.
    capacity: Option<usize>,
    store: Arc<Mutex<Store>>,
    directory: Option<Arc<Directory>>,
    /// The ids of the tables that have been scanned.
    scanned: Mutex<HashSet<i64>>,
    is_ending: AtomicBool,
}

/// One scan's access to the cache.
#[derive(Debug, Clone)]
pub(crate) struct Visit {
    cache: Arc<Cache>,
    memory: Arc<dyn Memory>,
    began: u64,
    /// How many more bytes this scan may add, whatever room there is.
    allowance: Arc<AtomicUsize>,
    pub(super) disk: Option<Disk>,
}

impl Cache {
    pub(crate) fn new(options: &ClientOptions) -> Arc<Self> {
        static OWNERS: AtomicU64 = AtomicU64::new(0);
        let capacity = options.cache_bytes;
        Arc::new(Self {
            owner: OWNERS.fetch_add(1, Ordering::Relaxed),
            capacity,
            store: capacity.map_or_else(|| Arc::clone(&SHARED.1), |_| Arc::default()),
            directory: Directory::of(options),
            scanned: Mutex::default(),
            is_ending: AtomicBool::new(false),
        })
    }

    /// `None` if the cache is turned off.
    pub(crate) fn visit(self: &Arc<Self>, memory: &Arc<dyn Memory>, table: i64) -> Option<Visit> {
        if self.capacity == Some(0) && self.directory.is_none() {
            return None;
        }
        let allowance = match self.capacity {
            _ if self.is_ending() => SPARING,
            // A process that reads a table once should not fill its memory for nothing.
            None if self.scanned.lock().insert(table) => (SHARED.0 / 4).max(LEAST),
            _ => usize::MAX,
        };
        Some(Visit {
            began: self.store.lock().clock,
            cache: Arc::clone(self),
            memory: Arc::clone(memory),
            allowance: Arc::new(allowance.into()),
            disk: self.directory.as_ref().map(Directory::visit),
        })
    }

    /// Notes that no statement will follow the next.
    pub(crate) fn end_soon(&self) {
        self.is_ending.store(true, Ordering::Relaxed);
    }

    fn is_ending(&self) -> bool {
        self.is_ending.load(Ordering::Relaxed)
    }

    /// The images of a table's buckets that are in memory now.
    pub(crate) fn images_of(&self, table: i64) -> HashMap<Bucket, Arc<Image>> {
        let store = self.store.lock();
        let images = store.images_of(self.owner, table);
        images.map(|image| (image.key.bucket, Arc::clone(image))).collect()
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.store.lock().forget(self.owner);
    }
}

impl Visit {
    pub(crate) fn has_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// The cache keeps to half of what the pool has free, and is not charged to it, so it never
    /// makes a query spill or fail.
    fn limit(&self) -> usize {
        let pool = self.memory.limit().unwrap_or(usize::MAX);
        let capacity = self.cache.capacity.unwrap_or_else(|| SHARED.0.min(pool / 4));
        capacity.min(pool.saturating_sub(self.memory.used()) / 2)
    }

    /// The store, within its present limit.
    fn store(&self) -> MutexGuard<'_, Store> {
        let limit = self.limit();
        let mut store = self.cache.store.lock();
        store.shrink_to(limit, u64::MAX);
        store
    }

    /// Charges the store with `bytes` more of values, if they fit.
    ///
    /// Only entries last used before this scan are evicted, so that a table larger than the cache
    /// keeps its first part cached instead of evicting itself.
    pub(super) fn claim(&self, bytes: usize) -> bool {
        let limit = self.limit();
        // A sliver is left for bounds, which values would otherwise crowd out.
        let Some(room) = (limit - limit / 32).checked_sub(bytes) else { return false };
        let spend = |left: usize| Some(left.saturating_sub(bytes));
        let left = self.allowance.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend);
        let mut store = self.cache.store.lock();
        let fits = left.is_ok_and(|left| left >= bytes) && store.shrink_to(room, self.began);
        store.bytes += if fits { bytes } else { 0 };
        fits
    }

    pub(super) fn release(&self, bytes: usize) {
        self.cache.store.lock().bytes -= bytes;
    }

    /// Whether anything is known of one of `columns`.
    pub(crate) fn knows(&self, key: Key, columns: &[usize]) -> bool {
        let store = self.cache.store.lock();
        columns.iter().any(|index| store.column((self.cache.owner, key, *index)).is_some())
    }

    /// What is known of each of `columns` from row `at` on, and the sequence's length if known.
    pub(crate) fn get(
        &self,
        key: Key,
        columns: &[usize],
        at: i64,
    ) -> (Vec<Option<Piece>>, Option<i64>) {
        let (mut store, mut length) = (self.store(), None);
        let mut find = |index: &usize| {
            let slot = (self.cache.owner, key, *index);
            let column = store.column(slot)?;
            length = length.or(column.length);
            let piece = column.at(at)?;
            store.touch(slot, |_| {});
            Some(piece)
        };
        (columns.iter().map(&mut find).collect(), length)
    }

    /// Offers the values of one column. `tested` says that a predicate reads it.
    pub(crate) fn put(
        &self,
        key: Key,
        column: usize,
        rows: Range<i64>,
        values: &ArrayRef,
        tested: bool,
    ) {
        if rows.is_empty() || rows.end - rows.start != values.len() as i64 {
            return;
        }
        let (bytes, limit) = (values.get_array_memory_size() + PIECE_BYTES, self.limit());
        let admitted = self.claim(bytes);
        let wanted = tested
            && limit > 0
            && !self.cache.is_ending()
            && (!admitted || values.data_type().is_primitive());
        let bounds = wanted.then(|| bounds_of(values)).flatten();
        let mut store = self.cache.store.lock();
        store.bytes -= if admitted { bytes } else { 0 };
        if admitted || (bounds.is_some() && store.bytes + PIECE_BYTES <= limit) {
            let piece =
                Piece { end: rows.end, values: admitted.then(|| Arc::clone(values)), bounds };
            store.touch((self.cache.owner, key, column), |column| column.insert(rows.start, piece));
        }
    }

    /// Notes that the sequence has `length` rows.
    pub(crate) fn finish(&self, key: Key, columns: &[usize], length: i64) {
        let mut store = self.cache.store.lock();
        for slot in columns.iter().map(|index| (self.cache.owner, key, *index)) {
            if store.column(slot).is_some() {
                store.touch(slot, |column| column.length = Some(length));
            }
        }
    }

    /// The bucket's newest image in memory. It counts as used only if it has `columns`, so that a
    /// wider image can take its room.
    pub(crate) fn image(&self, key: ImageKey, columns: &[usize]) -> Option<Arc<Image>> {
        let (mut store, slot) = (self.store(), (self.cache.owner, key.bucket));
        let Current::Image(image) = store.current(slot)? else { return None };
        let image = Arc::clone(image);
        if image.key != key {
            store.take_current(slot);
            return None;
        }
        if image.has(columns) {
            store.put_current(slot, Current::Image(Arc::clone(&image)));
        }
        Some(image)
    }

    /// The bucket's image on disk, whose witness has yet to be checked.
    pub(crate) async fn stored_image(&self, key: ImageKey) -> Option<Arc<Image>> {
        let disk = self.disk.clone()?;
        runtime::blocking(move || Ok(Image::load(&disk, key))).await.ok()?.map(Arc::new)
    }

    /// Forgets an image that has proved useless, unless a later one has taken its place.
    pub(crate) fn discard(&self, image: &Arc<Image>) {
        let (mut store, slot) = (self.cache.store.lock(), (self.cache.owner, image.key.bucket));
        if matches!(store.current(slot), Some(Current::Image(held)) if Arc::ptr_eq(held, image)) {
            store.take_current(slot);
        }
        drop(store);
        if let Some(disk) = &self.disk {
            image.remove_from(disk);
        }
    }

    /// Keeps `image` in memory, unless a wider or a newer one is there.
    pub(super) fn keep(&self, image: &Arc<Image>) {
        let limit = self.limit();
        let (mut store, slot) = (self.cache.store.lock(), (self.cache.owner, image.key.bucket));
        let is_better = matches!(store.current(slot), Some(Current::Image(held))
            if held.key == image.key && held.outdoes(&image.columns, image.offset));
        if !is_better && image.bytes <= limit {
            store.put_current(slot, Current::Image(Arc::clone(image)));
            store.shrink_to(limit, u64::MAX);
        }
    }

    /// Notes that an image of these columns did not fit.
    pub(super) fn too_large(&self, bucket: Bucket, columns: &[usize]) {
        // The next scan of the table is allowed more.
        if self.allowance.load(Ordering::Relaxed) > 0 {
            let note = Current::TooLarge(columns.to_vec(), SCANS_WITHOUT_TRYING);
            self.cache.store.lock().put_current((self.cache.owner, bucket), note);
        }
    }

    /// Whether this scan should try to make an image of these columns.
    pub(crate) fn may_fit(&self, bucket: Bucket, columns: &[usize]) -> bool {
        let (mut store, slot) = (self.cache.store.lock(), (self.cache.owner, bucket));
        match store.current(slot) {
            Some(Current::TooLarge(tried, scans @ 1..)) if is_subset(tried, columns) => {
                let note = Current::TooLarge(tried.clone(), scans - 1);
                store.put_current(slot, note);
                false
            }
            _ => self.has_disk() || !self.cache.is_ending(),
        }
    }
}
