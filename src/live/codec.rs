//! Rows as bytes that compare as the rows do, which is how state holds them.
//!
//! The bytes are Arrow's row format. Checkpoints store them, so a fixture pins that format.

use std::hash::BuildHasher;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Fields};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;
use fluss_core::error::Result;
use hashbrown::{DefaultHashBuilder, HashTable};

#[derive(Debug)]
pub(crate) struct Codec {
    converter: RowConverter,
    types: Vec<DataType>,
}

/// Encoded rows. Rows without columns are all empty.
pub(crate) struct Encoded(Option<Rows>);

impl Encoded {
    #[inline]
    pub(crate) fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl Codec {
    pub(crate) fn sorted(
        columns: impl IntoIterator<Item = (DataType, SortOptions)>,
    ) -> Result<Self> {
        let (types, fields) = columns
            .into_iter()
            .map(|(data_type, order)| {
                (data_type.clone(), SortField::new_with_options(data_type, order))
            })
            .unzip();
        Ok(Self { converter: RowConverter::new(fields)?, types })
    }

    pub(crate) fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Self::sorted(types.into_iter().map(|data_type| (data_type, SortOptions::default())))
    }

    pub(crate) fn of(fields: &Fields) -> Result<Self> {
        Self::new(fields.iter().map(|field| field.data_type().clone()))
    }

    pub(crate) fn types(&self) -> &[DataType] {
        &self.types
    }

    pub(crate) fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        if columns.is_empty() {
            return Ok(Encoded(None));
        }
        let fitted =
            columns.iter().zip(&self.types).map(|(column, to)| match column.data_type() == to {
                true => Ok(column.clone()),
                false => cast(column, to),
            });
        Ok(Encoded(Some(self.converter.convert_columns(&fitted.collect::<Result<Vec<_>, _>>()?)?)))
    }

    /// Encodes values so that those which SQL calls equal have equal bytes, as -0.0 and 0.0 do.
    pub(crate) fn encode_key(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        self.encode(&columns.iter().map(normalize_float_zero).collect::<Vec<_>>())
    }

    pub(crate) fn decode<'a>(
        &self,
        rows: impl IntoIterator<Item = &'a [u8]>,
    ) -> Result<Vec<ArrayRef>> {
        if self.types.is_empty() {
            return Ok(Vec::new());
        }
        let parser = self.converter.parser();
        let rows: Vec<_> = rows.into_iter().map(|row| parser.parse(row)).collect();
        Ok(self.converter.convert_rows(rows)?)
    }
}

/// Byte strings, one after the other in one buffer.
#[derive(Debug, Default)]
pub(crate) struct Arena {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arena {
    pub(crate) fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether it holds enough for a batch, in rows or in bytes.
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= crate::delta::BATCH_ROWS || self.bytes.len() >= 2 << 20
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        let start = if index == 0 { 0 } else { self.ends[index - 1] };
        &self.bytes[start..self.ends[index]]
    }

    pub(crate) fn last(&self) -> Option<&[u8]> {
        self.len().checked_sub(1).map(|index| self.get(index))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }
}

/// Numbers distinct byte strings from 0, in the order in which they first come.
#[derive(Debug, Default)]
pub(crate) struct Distinct {
    pub(crate) all: Arena,
    /// Half of each string's hash, which spares reading the string when the table grows, and its number.
    numbers: HashTable<(u32, u32)>,
    hasher: DefaultHashBuilder,
}

impl Distinct {
    #[inline]
    pub(crate) fn number(&mut self, bytes: &[u8]) -> usize {
        let half = self.hasher.hash_one(bytes) as u32;
        let spread = |half: u32| u64::from(half) << 32 | u64::from(half);
        let is_same = |it: &(u32, u32)| it.0 == half && self.all.get(it.1 as usize) == bytes;
        if let Some((_, number)) = self.numbers.find(spread(half), is_same) {
            return *number as usize;
        }
        let number = self.all.len();
        self.numbers.insert_unique(spread(half), (half, number as u32), |it| spread(it.0));
        self.all.push(bytes);
        number
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    /// Empties it, keeping no more room than it has just needed.
    pub(crate) fn clear(&mut self) {
        let needed = self.len();
        self.all.clear();
        self.numbers.clear();
        self.numbers.shrink_to(needed, |_| 0);
    }
}

/// A time as bytes that sort as it does.
pub(crate) fn time_key(millis: i64) -> [u8; 8] {
    (millis ^ i64::MIN).to_be_bytes()
}

/// The time that `bytes` begin with, and the rest of them.
pub(crate) fn split_time(bytes: &[u8]) -> (i64, &[u8]) {
    let (time, rest) = bytes.split_first_chunk().unwrap_or((&[0; 8], &[]));
    (i64::from_be_bytes(*time) ^ i64::MIN, rest)
}

/// Makes `item` a row that sorts by `order` first. [`row_of`] gives the row back.
pub(crate) fn ordered_item(item: &mut Vec<u8>, order: &[&[u8]], row: &[u8]) {
    item.clear();
    order.iter().for_each(|part| item.extend_from_slice(part));
    item.extend_from_slice(row);
    item.extend_from_slice(&(row.len() as u32).to_le_bytes());
}

pub(crate) fn row_of(item: &[u8]) -> &[u8] {
    let Some((rest, length)) = item.split_last_chunk() else { return &[] };
    &rest[rest.len().saturating_sub(u32::from_le_bytes(*length) as usize)..]
}
