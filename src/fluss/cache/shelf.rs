//! The pieces of a log table's bucket that are on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::{Array, ArrayRef};
use parking_lot::Mutex;

use super::disk::{Disk, Frame, Index, Name, PackWriter, Packs};
use super::pieces::Key;
use super::visit::Visit;
use crate::format::log::batch::Witness;

/// New rows are stored once they are this many, or one for [`SHARE`] stored rows. Fetching fewer
/// again costs less than a file for them.
const ENOUGH_ROWS: usize = 8192;
const SHARE: usize = 64;

/// One split's view of them, and what it adds.
pub(crate) struct Shelf {
    disk: Disk,
    name: Name,
    /// The log's last batch of which rows were stored.
    witness: Option<Witness>,
    state: Mutex<State>,
}

struct State {
    /// By column and first offset.
    frames: BTreeMap<(u32, i64), Frame>,
    packs: Packs,
    writer: PackWriter,
    /// By column, how many rows have been added.
    added: BTreeMap<usize, usize>,
}

impl State {
    fn at(&self, column: usize, at: i64) -> Option<Frame> {
        let column = column as u32;
        let (_, frame) = self.frames.range((column, 0)..=(column, at)).next_back()?;
        Some(*frame).filter(|frame| frame.end() > at)
    }
}

impl Shelf {
    /// What the disk has of the bucket of `key`. It counts only if the log holds its witness.
    pub(crate) fn open(visit: &Visit, key: Key) -> Option<Self> {
        let (disk, name) = (visit.disk.clone()?, Name { created: key.created, bucket: key.bucket });
        let index = disk.read_index(name);
        let witness = index.as_ref().map(Index::witness);
        let frames = index.map(|index| index.frames).unwrap_or_default();
        let mut packs: BTreeSet<_> = frames.iter().map(|frame| frame.pack).collect();
        packs.retain(|pack| disk.has_pack(*pack));
        let frames = frames.into_iter().filter(|frame| packs.contains(&frame.pack));
        let state = State {
            frames: frames.map(|frame| ((frame.column, frame.first), frame)).collect(),
            packs: Packs::new(&disk),
            writer: PackWriter::new(&disk),
            added: BTreeMap::new(),
        };
        Some(Self { disk, name, witness, state: Mutex::new(state) })
    }

    pub(crate) fn witness(&self) -> Option<Witness> {
        self.witness
    }

    /// Deletes all that was stored, because the log does not hold its witness.
    pub(crate) fn clear(&mut self) {
        let frames = std::mem::take(&mut self.state.get_mut().frames);
        self.witness = None;
        self.disk.remove_index(self.name);
        self.disk.remove_packs(frames.values().map(|frame| frame.pack).collect::<BTreeSet<_>>());
    }

    /// Where the stored piece of `column` ends that holds offset `at`.
    pub(crate) fn end(&self, column: usize, at: i64) -> Option<i64> {
        Some(self.state.lock().at(column, at)?.end())
    }

    /// That piece and its first offset. If it cannot be read, the rest of its pack is given up too.
    pub(crate) fn read(&self, column: usize, at: i64) -> Option<(i64, ArrayRef)> {
        let mut state = self.state.lock();
        let frame = state.at(column, at)?;
        let values = state.packs.read_once(&frame).inspect_err(|error| log::debug!("{error}"));
        if values.is_err() {
            state.frames.retain(|_, other| other.pack != frame.pack || other.end() <= at);
        }
        Some((frame.first, values.ok()?))
    }

    /// Stores those of `rows` of `column` that are not stored yet.
    pub(crate) fn put(&self, column: usize, rows: Range<i64>, values: &ArrayRef) {
        let (mut state, id) = (self.state.lock(), column as u32);
        let mut first = rows.start;
        while first < rows.end && rows.end - rows.start == values.len() as i64 {
            if let Some(frame) = state.at(column, first) {
                first = frame.end();
                continue;
            }
            let next = state.frames.range((id, first)..(id, rows.end)).next();
            let end = next.map_or(rows.end, |(_, frame)| frame.first);
            let part = values.slice((first - rows.start) as usize, (end - first) as usize);
            let Some(frame) = state.writer.write(&part) else { return };
            state.frames.insert((id, first), Frame { column: id, first, ..frame });
            *state.added.entry(column).or_default() += part.len();
            first = end;
        }
    }

    /// Lets other scans see what was added. `witness` is the last batch that this split fetched.
    pub(crate) fn commit(&self, witness: Witness) {
        let mut state = self.state.lock();
        let is_enough = |(column, added): (&usize, &usize)| {
            let frames = state.frames.values().filter(|frame| frame.column as usize == *column);
            *added >= ENOUGH_ROWS || added * SHARE >= frames.map(|f| f.rows as usize).sum()
        };
        if !state.added.iter().any(is_enough) {
            return;
        }
        let mut index =
            Index::new(self.witness.filter(|w| w.base > witness.base).unwrap_or(witness));
        index.frames = state.frames.values().copied().collect();
        if self.disk.write_index(self.name, index).is_some() {
            state.writer.commit();
        }
    }
}
