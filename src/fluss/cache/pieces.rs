//! What is known of one column of rows that never change.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use fluss_core::source::Bounds;

use super::bounds::bounds_of;
use crate::meta::Bucket;

/// What is charged for a piece and its bounds, besides its values.
pub(super) const PIECE_BYTES: usize = 512;
/// Neighbours that are this small together are joined. A table that is queried while it is written
/// would otherwise gain a tiny piece with every query.
const SMALL_ROWS: usize = 4096;
const SMALL_BYTES: usize = 128 << 10;

/// A sequence of rows that never changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) created: i64,
    pub(crate) bucket: Bucket,
    pub(crate) sequence: Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Sequence {
    /// A log table's rows, numbered by their offsets, as read on connections of this epoch.
    Log { epoch: u64 },
    /// One of `of` shares of a lake's snapshot, numbered from 0.
    Lake { snapshot: i64, of: i32 },
}

/// What is known of one column in a range of rows that ends at `end`.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub(crate) end: i64,
    pub(crate) values: Option<ArrayRef>,
    pub(crate) bounds: Option<Bounds>,
}

#[derive(Debug, Default)]
pub(super) struct Column {
    /// By first row.
    pieces: BTreeMap<i64, Piece>,
    value_bytes: usize,
    /// The number of rows in the sequence, once a scan has reached its end.
    pub(super) length: Option<i64>,
}

impl Column {
    pub(super) fn bytes(&self) -> usize {
        self.value_bytes + self.pieces.len() * PIECE_BYTES
    }

    pub(super) fn has_values(&self) -> bool {
        self.value_bytes > 0
    }

    /// The piece that holds row `at`, from that row on.
    pub(super) fn at(&self, at: i64) -> Option<Piece> {
        let (start, piece) =
            self.pieces.range(..=at).next_back().filter(|(_, piece)| piece.end > at)?;
        let values = piece.values.as_ref().map(|values| match (at - start) as usize {
            0 => Arc::clone(values),
            skip => values.slice(skip, values.len() - skip),
        });
        Some(Piece { values, ..piece.clone() })
    }

    /// Puts `piece` in place of whatever overlaps it.
    pub(super) fn insert(&mut self, start: i64, piece: Piece) {
        let (start, piece) = self.joined(start, &piece).unwrap_or((start, piece));
        while let Some((&at, _)) =
            self.pieces.range(..piece.end).next_back().filter(|(_, old)| old.end > start)
        {
            self.value_bytes -= self.pieces.remove(&at).map_or(0, |old| old.value_bytes());
        }
        self.value_bytes += piece.value_bytes();
        self.pieces.insert(start, piece);
    }

    /// `piece` with the one before it, if both are small.
    fn joined(&self, start: i64, piece: &Piece) -> Option<(i64, Piece)> {
        let (first, before) = self.pieces.range(..start).next_back()?;
        let parts = [&**before.values.as_ref()?, &**piece.values.as_ref()?];
        if before.end != start
            || parts[0].len() + parts[1].len() > SMALL_ROWS
            || before.value_bytes() + piece.value_bytes() > SMALL_BYTES
        {
            return None;
        }
        let values = arrow::compute::concat(&parts).ok()?;
        let bounds = piece.bounds.as_ref().and_then(|_| bounds_of(&values));
        Some((*first, Piece { end: piece.end, values: Some(values), bounds }))
    }

    /// Gives up the values, and tells whether any bounds are left.
    pub(super) fn keep_only_bounds(&mut self) -> bool {
        self.value_bytes = 0;
        self.pieces.retain(|_, piece| {
            piece.values = None;
            piece.bounds.is_some()
        });
        !self.pieces.is_empty()
    }
}

impl Piece {
    fn value_bytes(&self) -> usize {
        self.values.as_ref().map_or(0, |values| values.get_array_memory_size())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;

    use super::*;

    #[test]
    fn small_neighbours_become_one_piece_and_a_gap_stays() {
        let mut column = Column::default();
        for rows in [0..2, 2..3, 3..7, 8..9] {
            let values: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.clone()));
            column.insert(rows.start, Piece { end: rows.end, values: Some(values), bounds: None });
        }
        let found = column.at(1).unwrap();
        assert_eq!(found.values.unwrap().to_data(), Int64Array::from_iter_values(1..7).into_data());
        assert!(column.at(7).is_none());
        assert_eq!(column.at(8).unwrap().end, 9);
    }
}
