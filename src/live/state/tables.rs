//! The tables of a state, and moving their coldest keys to disk when the memory pool fills.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Bound, Range};
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_provider::exec::limit_of;
use hashbrown::hash_table::{Entry as Place, OccupiedEntry};
use hashbrown::{DefaultHashBuilder, HashTable};

use super::bag::{self, Bytes, Counts, Tree, Visit};
use super::disk::Disk;
use super::journal::Change;

/// A packed bag becomes a tree at this size.
const PACKED_BYTES: usize = 1536;
/// A bag above this size is not loaded whole once it is on disk: each item is read and written there.
const LOADED_BYTES: usize = 128 << 10;
/// What a key adds to a journal, beside its bytes and those of its value.
const RECORD_BYTES: usize = 11;
/// The pool is told of the state's growth in steps of this size.
const CHARGE_STEP: usize = 256 << 10;
/// On disk, a table's keys are in the space of its number, and large bags have the spaces from here on.
const FIRST_BAG: u64 = 1 << 16;

enum Value {
    /// A value, or a packed bag.
    Bytes(Vec<u8>),
    Tree(Box<Tree>),
    /// A bag whose items have this space on disk, and the length of its packed form.
    OnDisk(u64, usize),
}

struct Entry {
    key: Bytes,
    value: Value,
    written: i64,
    /// The count of uses of all keys, divided by 256, when this key was last used.
    used: u32,
    /// Whether the disk has a copy, and whether that is out of date.
    is_on_disk: bool,
    is_changed: bool,
}

impl Entry {
    /// What it adds to a journal, and to memory beyond its place in the table.
    fn cost(&self) -> (usize, usize) {
        let (size, memory) = match &self.value {
            Value::Bytes(bytes) => (bytes.len(), bytes.capacity().next_multiple_of(16)),
            Value::Tree(tree) => (tree.size, tree.memory()),
            Value::OnDisk(_, size) => (*size, 0),
        };
        let key = self.key.len();
        (RECORD_BYTES + key + size, memory + if self.key.spilled() { key } else { 0 })
    }
}

#[derive(Default)]
struct Table {
    entries: HashTable<Entry>,
    /// All keys, on disk too, if the table is ordered.
    order: Option<BTreeSet<Bytes>>,
    size: usize,
    has_spilled: bool,
}

pub(super) struct Tables {
    tables: Vec<Table>,
    hasher: DefaultHashBuilder,
    pub(super) now: i64,
    uses: u64,
    /// The memory of all entries, without the tables' own.
    heap: usize,
    /// The count of uses, and the `heap`, at which the pool is next told.
    next_charge: (u64, usize),
    /// Nothing is evicted below this much memory, which is what the last eviction could not free.
    floor: usize,
    pool: Arc<dyn MemoryPool>,
    charge: MemoryReservation,
    scratch: Option<PathBuf>,
    disk: Option<Disk>,
    next_bag: u64,
    pub(super) spills: u64,
}

fn damaged() -> Error {
    Error::corrupt("the state is damaged: it does not fit the query's operators")
}

fn counts_of(stored: &[u8]) -> Result<Counts> {
    stored.try_into().map(Counts::from_bytes).map_err(|_| damaged())
}

/// The time at which a key on disk was written, and its value.
fn timed(stored: &[u8]) -> Result<(i64, &[u8])> {
    let (time, value) = stored.split_first_chunk().ok_or_else(damaged)?;
    Ok((i64::from_le_bytes(*time), value))
}

impl Value {
    fn scan(&self, disk: Option<&Disk>, after: Option<&[u8]>, visit: &mut Visit<'_>) -> Result<()> {
        match self {
            Self::Bytes(packed) => {
                let mut items = bag::unpack(packed).filter(|(item, _)| Some(*item) > after);
                items.all(|(item, counts)| visit(item, counts));
            }
            Self::Tree(tree) => drop(tree.items(after).all(|(item, counts)| visit(item, counts))),
            Self::OnDisk(space, _) => {
                let each = |item: &[u8], stored: &[u8]| Ok(visit(item, counts_of(stored)?));
                disk.ok_or_else(damaged)?.scan(*space, after, each)?;
            }
        }
        Ok(())
    }

    fn edit(
        &mut self,
        disk: Option<&Disk>,
        item: &[u8],
        edit: impl FnOnce(Counts) -> Counts,
    ) -> Result<(Counts, Counts)> {
        Ok(match self {
            Self::Bytes(packed) => {
                let counts = bag::edit_packed(packed, item, edit);
                if packed.len() > PACKED_BYTES.max(4 * item.len()) {
                    *self = Self::Tree(Box::new(Tree::of(packed)));
                }
                counts
            }
            Self::Tree(tree) => tree.edit(item, edit),
            Self::OnDisk(space, size) => {
                let disk = disk.ok_or_else(damaged)?;
                let before =
                    disk.get(*space, item)?.map_or(Ok(Counts::default()), |c| counts_of(&c))?;
                let (after, length) = (edit(before), bag::HEADER + item.len());
                *size -= if before.weight > 0 { length } else { 0 };
                if after.weight > 0 {
                    *size += length;
                    disk.put(*space, item, &[&after.to_bytes()])?;
                } else if before.weight > 0 {
                    disk.remove(*space, item)?;
                }
                (before, after)
            }
        })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Bytes(bytes) => bytes.is_empty(),
            Self::Tree(tree) => tree.size == 0,
            Self::OnDisk(_, size) => *size == 0,
        }
    }
}

impl Tables {
    pub(super) fn new(
        ordered: &[bool],
        pool: &Arc<dyn MemoryPool>,
        scratch: Option<PathBuf>,
    ) -> Self {
        let table =
            |ordered: &bool| Table { order: ordered.then(BTreeSet::new), ..Table::default() };
        Self {
            tables: ordered.iter().map(table).collect(),
            hasher: DefaultHashBuilder::default(),
            now: 0,
            uses: 0,
            heap: 0,
            next_charge: (0, 0),
            floor: 0,
            pool: Arc::clone(pool),
            charge: MemoryConsumer::new("LiveState").register(pool),
            scratch,
            disk: None,
            next_bag: FIRST_BAG,
            spills: 0,
        }
    }

    /// Counts a use, makes room if need be, and loads `key` if only the disk has it. Returns the
    /// key's hash, and the mark of this use.
    fn prepare(&mut self, number: u16, key: &[u8]) -> Result<(u64, u32)> {
        self.uses += 1;
        if self.uses >= self.next_charge.0 || self.heap >= self.next_charge.1 {
            self.settle()?;
        }
        let (hash, used) = (self.hasher.hash_one(key), (self.uses >> 8) as u32);
        let table = self.tables.get_mut(usize::from(number)).ok_or_else(damaged)?;
        if let Some(disk) = self.disk.as_ref().filter(|_| table.has_spilled)
            && table.entries.find(hash, |entry| entry.key[..] == *key).is_none()
            && let Some(stored) = disk.get(number.into(), key)?
        {
            let (written, value) = timed(&stored)?;
            let (key, value) = (Bytes::from_slice(key), Value::Bytes(value.to_vec()));
            let entry = Entry { key, value, written, used, is_on_disk: true, is_changed: false };
            self.heap += entry.cost().1;
            table.entries.insert_unique(hash, entry, |entry| self.hasher.hash_one(&entry.key[..]));
        }
        Ok((hash, used))
    }

    fn find(&mut self, number: u16, key: &[u8]) -> Result<Option<(&Value, Option<&Disk>)>> {
        let (hash, used) = self.prepare(number, key)?;
        let entries = &mut self.tables[usize::from(number)].entries;
        Ok(entries.find_mut(hash, |entry| entry.key[..] == *key).map(|entry| {
            entry.used = used;
            (&entry.value, self.disk.as_ref())
        }))
    }

    pub(super) fn get(&mut self, number: u16, key: &[u8]) -> Result<Option<&[u8]>> {
        match self.find(number, key)? {
            Some((Value::Bytes(value), _)) => Ok(Some(value)),
            Some(_) => Err(damaged()),
            None => Ok(None),
        }
    }

    pub(super) fn scan(
        &mut self,
        number: u16,
        key: &[u8],
        after: Option<&[u8]>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        self.find(number, key)?.map_or(Ok(()), |(value, disk)| value.scan(disk, after, visit))
    }

    /// Makes a change. Returns an item's counts from before it, and whether it had any effect.
    pub(super) fn apply(
        &mut self,
        number: u16,
        key: &[u8],
        change: Change<'_>,
    ) -> Result<(Counts, bool)> {
        let (hash, used) = self.prepare(number, key)?;
        let Self { tables, hasher, heap, disk, now, .. } = self;
        let (table, disk) = (&mut tables[usize::from(number)], disk.as_ref());
        let rehash = |entry: &Entry| hasher.hash_one(&entry.key[..]);
        let (mut place, cost) =
            match table.entries.entry(hash, |entry| entry.key[..] == *key, rehash) {
                Place::Occupied(place) => {
                    let cost = place.get().cost();
                    (place, cost)
                }
                Place::Vacant(place) if matches!(change, Change::Put(_) | Change::Add(_, 1..)) => {
                    let (key, value) = (Bytes::from_slice(key), Value::Bytes(Vec::new()));
                    table.order.iter_mut().for_each(|order| _ = order.insert(key.clone()));
                    let entry =
                        Entry { key, value, written: 0, used, is_on_disk: false, is_changed: true };
                    (place.insert(entry), (0, 0))
                }
                Place::Vacant(_) => return Ok((Counts::default(), false)),
            };
        let entry = place.get_mut();
        let (before, after) =
            match (change, &mut entry.value) {
                (Change::Put(new), Value::Bytes(value)) => {
                    value.clear();
                    value.reserve_exact(new.len());
                    value.extend_from_slice(new);
                    Default::default()
                }
                (Change::Put(_), _) => return Err(damaged()),
                (Change::Remove, _) => Default::default(),
                (Change::Add(item, weight), value) => value.edit(disk, item, |old| Counts {
                    weight: old.weight.saturating_add(weight).max(0),
                    ..old
                })?,
                (Change::Annotate(item, note), value) => value.edit(disk, item, |old| {
                    if old.weight > 0 { Counts { note, ..old } } else { old }
                })?,
            };
        let is_whole = matches!(change, Change::Put(_) | Change::Remove);
        let has_effect = is_whole || before != after;
        entry.used = used;
        if has_effect {
            (entry.written, entry.is_changed) = (*now, true);
        }
        (table.size, *heap) = (table.size - cost.0, *heap - cost.1);
        if matches!(change, Change::Remove) || (!is_whole && entry.value.is_empty()) {
            table.order.iter_mut().for_each(|order| _ = order.remove(key));
            forget(place, number, disk)?;
        } else {
            let cost = entry.cost();
            (table.size, *heap) = (table.size + cost.0, *heap + cost.1);
        }
        Ok((before, has_effect))
    }

    pub(super) fn first_key(&self, number: u16, from: Bound<&[u8]>) -> Option<Bytes> {
        let order = self.tables.get(usize::from(number))?.order.as_ref()?;
        order.range::<[u8], _>((from, Bound::Unbounded)).next().cloned()
    }

    pub(super) fn size(&self, range: Range<usize>) -> u64 {
        self.tables.iter().take(range.end).skip(range.start).map(|table| table.size as u64).sum()
    }

    /// Shows `visit` each key that only the disk has, with the time of its last write and its value.
    fn on_disk(
        &self,
        number: u16,
        mut visit: impl FnMut(&[u8], i64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let table = &self.tables[usize::from(number)];
        let Some(disk) = self.disk.as_ref().filter(|_| table.has_spilled) else { return Ok(()) };
        disk.scan(number.into(), None, |key, stored| {
            let hash = self.hasher.hash_one(key);
            if table.entries.find(hash, |entry| entry.key[..] == *key).is_none() {
                let (written, value) = timed(stored)?;
                visit(key, written, value)?;
            }
            Ok(true)
        })
    }

    pub(super) fn written_before(&self, number: u16, time: i64) -> Result<Vec<Bytes>> {
        let entries = self.tables[usize::from(number)].entries.iter();
        let mut keys: Vec<_> =
            entries.filter(|it| it.written < time).map(|it| it.key.clone()).collect();
        self.on_disk(number, |key, written, _| {
            keys.extend((written < time).then(|| Bytes::from_slice(key)));
            Ok(())
        })?;
        Ok(keys)
    }

    /// Tells `note` changes that would make empty tables into these.
    pub(super) fn describe(
        &self,
        mut note: impl FnMut(u16, &[u8], Change<'_>, i64) -> Result<()>,
    ) -> Result<()> {
        for (number, table) in (0..).zip(&self.tables) {
            for Entry { key, value, written, .. } in &table.entries {
                if let Value::Bytes(bytes) = value {
                    note(number, key, Change::Put(bytes), *written)?;
                    continue;
                }
                let mut noted = Ok(());
                value.scan(self.disk.as_ref(), None, &mut |item, counts| {
                    noted = note(number, key, Change::Add(item, counts.weight), *written);
                    if noted.is_ok() && counts.note != 0 {
                        noted = note(number, key, Change::Annotate(item, counts.note), *written);
                    }
                    noted.is_ok()
                })?;
                noted?;
            }
            self.on_disk(number, |key, written, value| {
                note(number, key, Change::Put(value), written)
            })?;
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        let own = |table: &Table| {
            table.entries.allocation_size()
                + table.order.as_ref().map_or(0, |order| order.len() * 56)
        };
        self.heap + self.tables.iter().map(own).sum::<usize>()
    }

    /// Charges the pool, and evicts once half of it is taken. The other half is for the batches of a
    /// step, and for a table that doubles.
    #[cold]
    fn settle(&mut self) -> Result<()> {
        self.charge.resize(self.memory());
        if let Some(limit) = limit_of(&*self.pool)
            && self.pool.reserved() > limit / 2
            && self.memory() > self.floor.max(limit / 16)
        {
            if self.disk.is_none() {
                let scratch = self.scratch.as_ref().ok_or_else(|| {
                    let message = "the query's state has outgrown the memory limit, and spilling to disk is off";
                    Error::new(ErrorKind::ResourcesExhausted, message)
                })?;
                self.disk = Some(Disk::new(scratch, (limit / 8).clamp(8 << 20, 256 << 20))?);
            }
            self.evict()?;
            self.spills += 1;
            self.floor = self.memory() / 4 * 5;
            self.charge.resize(self.memory());
        }
        self.next_charge = (self.uses + 1024, self.heap + CHARGE_STEP);
        Ok(())
    }

    /// The least age, in the unit of [`Entry::used`], of the keys that hold the colder half of the memory.
    fn cold_age(&self, age: impl Fn(&Entry) -> u32) -> u32 {
        let entries = || self.tables.iter().flat_map(|table| &table.entries);
        let width = entries().map(&age).max().unwrap_or(0) / 256 + 1;
        let mut memory = [0; 256];
        for entry in entries() {
            memory[(age(entry) / width) as usize] += entry.cost().1 + size_of::<Entry>();
        }
        let mut left = memory.iter().sum::<usize>() / 2;
        let bin = memory.iter().rposition(|bytes| {
            left = left.saturating_sub(*bytes);
            left == 0
        });
        bin.unwrap_or(0) as u32 * width
    }

    fn evict(&mut self) -> Result<()> {
        let now = (self.uses >> 8) as u32;
        let age = |entry: &Entry| now.wrapping_sub(entry.used);
        let cold = self.cold_age(age);
        let Self { tables, hasher, heap, disk, next_bag, .. } = self;
        let disk = disk.as_ref().ok_or_else(damaged)?;
        for (number, table) in (0..).zip(tables) {
            for entry in table.entries.iter_mut().filter(|entry| age(entry) >= cold) {
                let (size, memory) = entry.cost();
                if size > LOADED_BYTES
                    && let Value::Tree(tree) = &entry.value
                {
                    for (item, counts) in tree.items(None) {
                        disk.put(*next_bag, item, &[&counts.to_bytes()])?;
                    }
                    entry.value = Value::OnDisk(*next_bag, tree.size);
                    *heap -= memory - entry.cost().1;
                    *next_bag += 1;
                }
            }
            let leaves = |it: &mut Entry| age(it) >= cold && !matches!(it.value, Value::OnDisk(..));
            for entry in table.entries.extract_if(leaves) {
                *heap -= entry.cost().1;
                table.has_spilled = true;
                let mut packed = Vec::new();
                match entry.value {
                    _ if !entry.is_changed => continue,
                    Value::Bytes(bytes) => packed = bytes,
                    Value::Tree(tree) => {
                        tree.items(None)
                            .for_each(|(item, counts)| bag::pack(&mut packed, item, counts));
                    }
                    Value::OnDisk(..) => {}
                }
                disk.put(number, &entry.key, &[&entry.written.to_le_bytes(), &packed])?;
            }
            table.entries.shrink_to_fit(|entry| hasher.hash_one(&entry.key[..]));
        }
        Ok(())
    }
}

/// Removes an entry, and what the disk has of it.
fn forget(place: OccupiedEntry<'_, Entry>, number: u16, disk: Option<&Disk>) -> Result<()> {
    let (entry, Some(disk)) = (place.remove().0, disk) else { return Ok(()) };
    if entry.is_on_disk {
        disk.remove(number.into(), &entry.key)?;
    }
    match entry.value {
        Value::OnDisk(space, _) => {
            disk.scan(space, None, |item, _| disk.remove(space, item).map(|()| true))
        }
        _ => Ok(()),
    }
}
