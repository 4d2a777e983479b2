//! The current rows of a primary-key table's bucket at one offset, as decoded columns.
//!
//! An image never changes. The next one shares its columns, marks the rows that the log has since
//! replaced, and adds the log's rows as new blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::{BooleanBuffer, Buffer};
use fluss_core::error::{Error, Result};

use super::disk::{Disk, Frame, Index, Mask, Name, Packs};
use crate::format::log::batch::Witness;
use crate::meta::Bucket;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ImageKey {
    pub(crate) created: i64,
    pub(crate) bucket: Bucket,
    /// The snapshot that the rows came from, if they depend on more than the log: where rows can expire,
    /// or a lake has rows of an earlier partition of the same name.
    pub(crate) snapshot: Option<i64>,
}

impl ImageKey {
    pub(super) fn name(&self) -> Name {
        Name { created: self.created, bucket: self.bucket }
    }
}

#[derive(Debug)]
pub(crate) struct Image {
    pub(crate) key: ImageKey,
    /// Table columns, ascending. The key's columns are among them.
    pub(crate) columns: Arc<[usize]>,
    /// The first offset of the log that the rows do not reflect.
    pub(crate) offset: i64,
    /// The last batch before `offset`.
    pub(crate) witness: Option<Witness>,
    /// The epoch of the connections on which the log was last seen to agree. None for the disk's.
    pub(crate) epoch: Option<u64>,
    pub(crate) blocks: Vec<Block>,
    /// The offset at which this image, or one that it was made from, was last put on disk.
    pub(super) stored_at: Option<i64>,
    /// What it takes in memory.
    pub(super) bytes: usize,
}

#[derive(Debug, Clone)]
pub(crate) struct Block {
    pub(crate) rows: usize,
    /// Which rows are current, unless all are.
    pub(crate) live: Option<BooleanBuffer>,
    /// One for each of the image's columns.
    pub(super) cells: Vec<Cell>,
}

/// One column of one block: in memory, on disk, or both.
#[derive(Debug, Clone)]
pub(super) struct Cell {
    pub(super) values: Option<ArrayRef>,
    pub(super) frame: Option<Frame>,
}

/// Whether `all` has each of `some`. `all` is ascending.
pub(super) fn is_subset(some: &[usize], all: &[usize]) -> bool {
    some.iter().all(|column| all.binary_search(column).is_ok())
}

impl Cell {
    pub(super) fn get(&self, packs: Option<&mut Packs>) -> Result<ArrayRef> {
        match (&self.values, &self.frame, packs) {
            (Some(values), ..) => Ok(Arc::clone(values)),
            (None, Some(frame), Some(packs)) => packs.read(frame),
            _ => Err(Error::not_found("a column is not in the cache")),
        }
    }
}

impl Block {
    pub(super) fn live_rows(&self) -> usize {
        self.live.as_ref().map_or(self.rows, BooleanBuffer::count_set_bits)
    }

    /// The size of its values, wherever they are.
    pub(super) fn value_bytes(&self) -> usize {
        let size = |cell: &Cell| match (&cell.values, &cell.frame) {
            (Some(values), _) => values.get_array_memory_size(),
            (None, frame) => frame.map_or(0, |frame| frame.len as usize),
        };
        self.cells.iter().map(size).sum()
    }

    /// What it takes in memory.
    pub(super) fn bytes(&self) -> usize {
        let values = self.cells.iter().flat_map(|cell| &cell.values);
        values.map(|values| values.get_array_memory_size()).sum::<usize>()
            + size_of_val(self.cells.as_slice())
            + self.rows / 8
    }
}

impl Image {
    pub(crate) fn has(&self, columns: &[usize]) -> bool {
        is_subset(columns, &self.columns)
    }

    /// Whether all values of `columns` are in memory.
    pub(crate) fn has_in_memory(&self, columns: &[usize]) -> bool {
        let is_there = |at: usize| self.blocks.iter().all(|block| block.cells[at].values.is_some());
        columns.iter().all(|column| self.columns.binary_search(column).is_ok_and(is_there))
    }

    /// How many rows it holds, replaced ones too.
    pub(crate) fn rows(&self) -> usize {
        self.blocks.iter().map(|block| block.rows).sum()
    }

    /// Whether it is wider than an image of `columns` at `offset`, or as wide and newer.
    pub(super) fn outdoes(&self, columns: &[usize], offset: i64) -> bool {
        self.has(columns) && (self.columns.len() > columns.len() || self.offset > offset)
    }

    /// The values of a table column in one of the blocks.
    pub(crate) fn values(
        &self,
        block: &Block,
        column: usize,
        packs: Option<&mut Packs>,
    ) -> Result<ArrayRef> {
        let at = self.columns.binary_search(&column);
        block.cells[at.map_err(|_| Error::not_found("a column is not in the cache"))?].get(packs)
    }

    pub(super) fn packs(&self) -> BTreeSet<u64> {
        let cells = self.blocks.iter().flat_map(|block| &block.cells);
        cells.filter_map(|cell| Some(cell.frame?.pack)).collect()
    }

    /// What the disk keeps of it. `None` if it lacks a witness, or a column is not on disk.
    pub(super) fn index(&self) -> Option<Index> {
        let mut index = Index::new(self.witness?);
        (index.offset, index.snapshot) = (self.offset, self.key.snapshot);
        index.columns = self.columns.iter().map(|column| *column as u32).collect();
        let mut first = 0;
        for block in &self.blocks {
            for (cell, column) in block.cells.iter().zip(&index.columns) {
                index.frames.push(Frame { column: *column, first, ..cell.frame? });
            }
            let bits = block.live.as_ref().map(|live| live.sliced().to_vec());
            index.masks.extend(bits.map(|bits| Mask { first, bits }));
            first += block.rows as i64;
        }
        Some(index)
    }

    pub(super) fn load(disk: &Disk, key: ImageKey) -> Option<Self> {
        let index = disk.read_index(key.name()).filter(|index| index.snapshot == key.snapshot)?;
        let witness = Some(index.witness());
        let Index { offset, columns, frames, masks, .. } = index;
        let mut masks: BTreeMap<_, _> = masks.into_iter().map(|m| (m.first, m.bits)).collect();
        let block = |frames: &[Frame]| {
            let Frame { first, rows, .. } = frames[0];
            let shapes = frames.iter().map(|frame| (frame.column, frame.rows));
            let bits = masks.remove(&first);
            let is_sound = shapes.eq(columns.iter().map(|column| (*column, rows)))
                && bits.as_ref().is_none_or(|bits| bits.len() * 8 >= rows as usize);
            is_sound.then(|| Block {
                rows: rows as usize,
                live: bits.map(|bits| BooleanBuffer::new(Buffer::from(bits), 0, rows as usize)),
                cells: frames.iter().map(|f| Cell { values: None, frame: Some(*f) }).collect(),
            })
        };
        let blocks: Vec<_> =
            frames.chunk_by(|a, b| a.first == b.first).map(block).collect::<Option<_>>()?;
        Some(Self {
            key,
            columns: columns.iter().map(|column| *column as usize).collect(),
            offset,
            witness,
            epoch: None,
            stored_at: Some(offset),
            bytes: blocks.iter().map(Block::bytes).sum(),
            blocks,
        })
    }

    /// Deletes the disk's image of the bucket, if this one is that or was made from it.
    pub(super) fn remove_from(&self, disk: &Disk) {
        let index = disk.read_index(self.key.name());
        if index.is_some_and(|index| Some(index.offset) == self.stored_at) {
            disk.remove_index(self.key.name());
            disk.remove_packs(self.packs());
        }
    }
}
