//! An image in the making: from the rows of a scan, or from an earlier image and the log after it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use fluss_core::error::{Error, Result};

use super::disk::{Frame, PackWriter, Packs};
use super::image::{Block, Cell, Image, ImageKey};
use super::visit::Visit;
use crate::format::log::batch::Witness;

/// Neighbouring blocks are joined while they stay within both of these.
const BLOCK_ROWS: usize = 8192;
const BLOCK_BYTES: usize = 2 << 20;
/// A block is written anew once one row in this many has been replaced.
const FOLD_SHARE: usize = 8;
/// An image goes to the disk again once the log has grown by one offset for this many rows.
const STORE_SHARE: usize = 128;

pub(crate) struct Draft {
    visit: Visit,
    image: Image,
    /// The bytes that it has claimed, beyond those that it shares with the cache's image.
    claimed: usize,
    writer: Option<PackWriter>,
    packs: Option<Packs>,
    /// Whether some new values are only on disk.
    has_spilled: bool,
    /// The files of the image that this one replaces.
    old_packs: BTreeSet<u64>,
}

impl Draft {
    /// An image without rows, which are to be read on connections of `epoch`.
    pub(crate) fn new(visit: &Visit, key: ImageKey, columns: Arc<[usize]>, epoch: u64) -> Self {
        let image = Image {
            key,
            columns,
            offset: 0,
            witness: None,
            epoch: Some(epoch),
            blocks: Vec::new(),
            stored_at: None,
            bytes: 0,
        };
        Self {
            writer: visit.disk.as_ref().map(PackWriter::new),
            packs: visit.disk.as_ref().map(Packs::new),
            visit: visit.clone(),
            image,
            claimed: 0,
            has_spilled: false,
            old_packs: BTreeSet::new(),
        }
    }

    /// A copy of `image`, which the log agrees with on connections of `epoch`.
    pub(crate) fn from(visit: &Visit, image: &Image, epoch: u64) -> Self {
        let mut draft = Self::new(visit, image.key, Arc::clone(&image.columns), epoch);
        (draft.image.blocks, draft.image.stored_at) = (image.blocks.clone(), image.stored_at);
        draft.replacing(image)
    }

    /// Makes it delete the files of `image` that it has no use for, once it is on disk itself.
    pub(crate) fn replacing(mut self, image: &Image) -> Self {
        self.old_packs = image.packs();
        self
    }

    pub(crate) fn columns(&self) -> &Arc<[usize]> {
        &self.image.columns
    }

    pub(crate) fn epoch(&self) -> Option<u64> {
        self.image.epoch
    }

    pub(crate) fn has_disk(&self) -> bool {
        self.visit.has_disk()
    }

    fn claim(&mut self, values: &ArrayRef) -> bool {
        let bytes = values.get_array_memory_size();
        let is_granted = self.visit.claim(bytes);
        self.claimed += if is_granted { bytes } else { 0 };
        is_granted
    }

    fn cell(&mut self, values: ArrayRef) -> Option<Cell> {
        if self.claim(&values) {
            return Some(Cell { values: Some(values), frame: None });
        }
        self.has_spilled = true;
        Some(Cell { values: None, frame: Some(self.writer.as_mut()?.write(&values)?) })
    }

    fn block(&mut self, arrays: Vec<ArrayRef>, live: Option<BooleanBuffer>) -> Option<Block> {
        let rows = arrays.first().map_or(0, |values| values.len());
        let cells = arrays.into_iter().map(|values| self.cell(values)).collect::<Option<_>>()?;
        Some(Block { rows, live, cells })
    }

    /// Adds rows, with one array for each of its columns. `None` if the cache has no room for them.
    pub(crate) fn with(mut self, arrays: &[ArrayRef], live: Option<BooleanBuffer>) -> Option<Self> {
        if arrays.iter().all(|values| values.is_empty()) {
            return Some(self);
        }
        let Some(block) = self.block(arrays.to_vec(), live) else {
            self.visit.too_large(self.image.key.bucket, &self.image.columns);
            return None;
        };
        self.image.blocks.push(block);
        Some(self)
    }

    /// Reads `columns` from the disk, and keeps in memory what fits. The rest has then been checked,
    /// and its files are open, so that reading it again cannot fail halfway through a scan.
    pub(crate) fn load(&mut self, columns: &[usize]) -> Result<()> {
        let places = columns.iter().filter_map(|c| self.image.columns.binary_search(c).ok());
        for at in places.collect::<Vec<_>>() {
            for block in 0..self.image.blocks.len() {
                let cell = &self.image.blocks[block].cells[at];
                if cell.values.is_none() {
                    let values = cell.get(self.packs.as_mut())?;
                    self.image.blocks[block].cells[at].values =
                        self.claim(&values).then_some(values);
                }
            }
        }
        Ok(())
    }

    /// Marks as replaced the rows that `is_changed` finds, given the values of `key` in one block.
    pub(crate) fn hide(
        &mut self,
        key: &[usize],
        is_changed: impl Fn(&[ArrayRef]) -> Result<BooleanBuffer>,
    ) -> Result<()> {
        for at in 0..self.image.blocks.len() {
            let block = &self.image.blocks[at];
            let keys = key.iter().map(|c| self.image.values(block, *c, self.packs.as_mut()));
            let changed = is_changed(&keys.collect::<Result<Vec<_>>>()?)?;
            if changed.count_set_bits() > 0 {
                let kept = !&changed;
                let live = block.live.as_ref().map_or_else(|| kept.clone(), |live| live & &kept);
                self.image.blocks[at].live = Some(live);
            }
        }
        Ok(())
    }

    /// Joins small blocks, and takes the replaced rows out of blocks that have many. A group for
    /// which the cache has no room stays as it is.
    fn fold(&mut self) {
        let mut blocks = std::mem::take(&mut self.image.blocks);
        blocks.retain(|block| block.live_rows() > 0);
        let mut rest = &blocks[..];
        while !rest.is_empty() {
            let (mut rows, mut bytes) = (0, 0);
            let fitting = rest.iter().take_while(|block| {
                (rows, bytes) = (rows + block.live_rows(), bytes + block.value_bytes());
                rows <= BLOCK_ROWS && bytes <= BLOCK_BYTES
            });
            let (group, later) = rest.split_at(fitting.count().max(1));
            let (first, others) = (&group[0], &group[1..]);
            let is_worn = (first.rows - first.live_rows()) * FOLD_SHARE > first.rows;
            // Waiting until the others have grown spares a large block a copy for every few rows.
            let grows = others.iter().map(Block::live_rows).sum::<usize>() * 2 >= first.live_rows();
            let joined = (is_worn || grows).then(|| self.joined(group).ok()).flatten();
            match joined.and_then(|arrays| self.block(arrays, None)) {
                Some(block) => {
                    self.image.blocks.push(block);
                    rest = later;
                }
                None => {
                    self.image.blocks.push(first.clone());
                    rest = &rest[1..];
                }
            }
        }
    }

    /// The current rows of `group`, as one array for each column.
    fn joined(&mut self, group: &[Block]) -> Result<Vec<ArrayRef>> {
        let mut column = |at: usize| {
            let mut parts = Vec::new();
            for block in group {
                let values = block.cells[at].get(self.packs.as_mut())?;
                parts.push(match block.live.clone() {
                    Some(live) => arrow::compute::filter(&values, &BooleanArray::from(live))?,
                    None => values,
                });
            }
            let parts: Vec<_> = parts.iter().map(AsRef::as_ref).collect();
            Ok::<_, Error>(arrow::compute::concat(&parts)?)
        };
        (0..group[0].cells.len()).map(&mut column).collect()
    }

    /// Puts on disk the values that are not there, and then the index.
    fn store(&mut self) -> Option<()> {
        let (disk, writer) = (self.visit.disk.as_ref()?, self.writer.as_mut()?);
        let image = &mut self.image;
        // A failure is not met again until the log has grown as much once more.
        image.stored_at = Some(image.offset);
        image.witness?;
        let there = Image::load(disk, image.key);
        if there.is_some_and(|there| there.outdoes(&image.columns, image.offset)) {
            return None;
        }
        let packs = disk.keep_packs(image.packs());
        let mut blocks = image.blocks.clone();
        for cell in blocks.iter_mut().flat_map(|block| &mut block.cells) {
            if !cell.frame.is_some_and(|Frame { pack, .. }| packs.contains(&pack)) {
                cell.frame = Some(writer.write(cell.values.as_ref()?)?);
            }
        }
        image.blocks = blocks;
        disk.write_index(image.key.name(), image.index()?)?;
        writer.commit();
        disk.remove_packs(self.old_packs.difference(&image.packs()).copied());
        Some(())
    }

    /// Gives the image to the cache, as the rows at `offset`. `witness` is the batch before that.
    ///
    /// It also gives the open files in which the values of `columns` are, if not in memory.
    pub(crate) fn finish(
        mut self,
        offset: i64,
        witness: Option<Witness>,
        columns: &[usize],
    ) -> Result<(Arc<Image>, Option<Packs>)> {
        (self.image.offset, self.image.witness) = (offset, witness);
        self.fold();
        let behind = self.image.stored_at.map(|at| at.abs_diff(offset) as usize);
        let is_due = behind.is_none_or(|behind| behind * STORE_SHARE > self.image.rows());
        let is_stored = (is_due || self.has_spilled) && self.store().is_some();
        if self.has_spilled && !is_stored {
            // The image in memory still needs these files.
            self.writer.iter_mut().for_each(PackWriter::commit);
        }
        let places = columns.iter().filter_map(|c| self.image.columns.binary_search(c).ok());
        let cells = places.flat_map(|at| self.image.blocks.iter().map(move |b| &b.cells[at]));
        let needed = cells.filter(|cell| cell.values.is_none()).filter_map(|cell| cell.frame);
        let packs = self.packs.take().map(|packs| packs.only(needed)).transpose()?;

        let blocks = std::mem::take(&mut self.image.blocks);
        let (columns, bytes) = (Arc::clone(self.columns()), blocks.iter().map(Block::bytes).sum());
        let image = Arc::new(Image { columns, blocks, bytes, ..self.image });
        self.visit.release(std::mem::take(&mut self.claimed));
        self.visit.keep(&image);
        Ok((image, packs))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        self.visit.release(self.claimed);
    }
}
