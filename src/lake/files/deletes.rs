//! The dead rows of a group of files: those that are deleted, or replaced by a newer version.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Int8Type, Int64Type};
use bytes::{Buf, Bytes};
use fluss_core::error::{Error, Result};
use fluss_core::storage::Storage;
use futures::{StreamExt, TryStreamExt, stream};
use roaring::{RoaringBitmap, RoaringTreemap};

use super::batches::Batches;
use super::file::{Column, File};
use super::shadows::{self, Shadow};
use crate::contract::Resources;

/// All that takes rows out of a group's files.
#[derive(Default)]
pub(crate) struct Deletes {
    pub(crate) vectors: Vec<Vector>,
    /// Iceberg's files of paths and row numbers.
    pub(crate) positions: Vec<Arc<File>>,
    /// Paimon's data files in which some rows stand for deletes.
    pub(crate) retracting: Vec<Arc<File>>,
    pub(crate) shadows: Vec<Shadow>,
}

/// Where a bitmap of one data file's deleted rows is stored.
pub(crate) struct Vector {
    pub(crate) data_file: String,
    pub(crate) path: String,
    /// The first byte of its length.
    pub(crate) offset: u64,
    /// Its bytes, or somewhat more.
    pub(crate) bytes: u64,
}

impl Deletes {
    pub(crate) fn is_empty(&self) -> bool {
        self.vectors.is_empty()
            && self.positions.is_empty()
            && self.retracting.is_empty()
            && self.shadows.is_empty()
    }

    /// The numbers of the dead rows in each of `files`.
    pub(super) async fn dead_rows(
        &self,
        storage: &Storage,
        resources: &Resources,
        files: &[Arc<File>],
    ) -> Result<Vec<RoaringTreemap>> {
        let mut dead = vec![RoaringTreemap::new(); files.len()];
        let places: HashMap<&str, usize> =
            files.iter().enumerate().map(|(index, file)| (file.path.as_str(), index)).collect();

        let vectors = self.vectors.iter().filter_map(|vector| {
            let index = *places.get(vector.data_file.as_str())?;
            Some(async move { Ok::<_, Error>((index, vector.read(storage).await?)) })
        });
        let mut vectors = stream::iter(vectors.collect::<Vec<_>>()).buffer_unordered(8);
        while let Some((index, rows)) = vectors.try_next().await? {
            dead[index] |= rows;
        }

        let columns = [
            Column::new(Some(2_147_483_546), "file_path", DataType::Utf8),
            Column::new(Some(2_147_483_545), "pos", DataType::Int64),
        ];
        let mut batches = Batches::new(storage, resources, self.positions.clone(), &columns);
        while let Some(batch) = batches.next().await? {
            let paths = batch.columns[0].as_string::<i32>();
            for (path, row) in paths.iter().zip(batch.columns[1].as_primitive::<Int64Type>()) {
                if let Some((index, row)) = path.and_then(|path| places.get(path)).zip(row) {
                    dead[*index].insert(row as u64);
                }
            }
        }

        let columns = [Column::new(None, "_VALUE_KIND", DataType::Int8)];
        let mut batches = Batches::new(storage, resources, self.retracting.clone(), &columns);
        while let Some(batch) = batches.next().await? {
            let Some(index) = places.get(self.retracting[batch.file].path.as_str()) else {
                continue;
            };
            // The kinds are +I, -U, +U and -D.
            let kinds = batch.columns[0].as_primitive::<Int8Type>().values().iter();
            dead[*index].extend(batch.rows.zip(kinds).filter(|(_, k)| *k % 2 == 1).map(|(r, _)| r));
        }

        shadows::mark(storage, resources, &self.shadows, files, &mut dead).await?;
        for (dead, file) in dead.iter_mut().zip(files) {
            dead.remove_range(file.rows..);
        }
        Ok(dead)
    }
}

impl Vector {
    async fn read(&self, storage: &Storage) -> Result<RoaringTreemap> {
        let file = storage.open(&self.path).await?;
        let end = self.offset.saturating_add(self.bytes).min(file.len());
        parse_vector(file.read(self.offset..end).await?).ok_or_else(|| {
            Error::corrupt(format!(
                "{}: the deletion vector at {} is damaged",
                self.path, self.offset
            ))
        })
    }
}

/// A vector is its length, a magic number, a Roaring bitmap and a checksum. Both formats store it so,
/// and neither crate offers its own parser.
fn parse_vector(mut bytes: Bytes) -> Option<RoaringTreemap> {
    const OF_32_BITS: [u8; 4] = 1_581_511_376_u32.to_be_bytes();
    const OF_64_BITS: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
    let length = bytes.try_get_u32().ok()? as usize;
    let (content, rest) = bytes.split_at_checked(length)?;
    if (crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32IsoHdlc, content) as u32).to_be_bytes()
        != *rest.first_chunk()?
    {
        return None;
    }
    match content.split_first_chunk()? {
        (&OF_32_BITS, bitmap) => {
            Some(RoaringTreemap::from_bitmaps([(0, RoaringBitmap::deserialize_from(bitmap).ok()?)]))
        }
        (&OF_64_BITS, bitmap) => RoaringTreemap::deserialize_from(bitmap).ok(),
        _ => None,
    }
}

/// How many of `rows` are not `dead`.
pub(super) fn live(dead: &RoaringTreemap, rows: Range<u64>) -> u64 {
    let before = |row: u64| row.checked_sub(1).map_or(0, |last| dead.rank(last));
    (rows.end - rows.start) - (before(rows.end) - before(rows.start))
}
