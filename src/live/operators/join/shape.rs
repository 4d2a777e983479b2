//! What a join makes of the pairs that match, and of a row by itself.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::SchemaRef;
use datafusion::common::JoinType;
use fluss_core::error::{Error, Result};

use crate::calc::{Expr, evaluate};
use crate::delta::{Delta, batch};

/// What becomes of a row of one side, beside its pairs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lone {
    Nothing,
    /// Without a match, it is emitted with NULL for the other side's columns.
    Padded,
    IfMatched,
    IfUnmatched,
    /// It is emitted with a column that says whether it has a match.
    Marked,
}

impl Lone {
    /// For the left and the right side.
    pub(crate) fn of(join: JoinType) -> [Self; 2] {
        match join {
            JoinType::Inner => [Self::Nothing; 2],
            JoinType::Full => [Self::Padded; 2],
            JoinType::Left => [Self::Padded, Self::Nothing],
            JoinType::LeftSemi => [Self::IfMatched, Self::Nothing],
            JoinType::LeftAnti => [Self::IfUnmatched, Self::Nothing],
            JoinType::LeftMark => [Self::Marked, Self::Nothing],
            right => [Self::Nothing, Self::of(right.swap())[0]],
        }
    }

    pub(super) fn shows(self, is_matched: bool) -> bool {
        match self {
            Self::Nothing => false,
            Self::Padded | Self::IfUnmatched => !is_matched,
            Self::IfMatched => is_matched,
            Self::Marked => true,
        }
    }

    /// Whether a match that comes later takes something back.
    pub(crate) fn awaits(self) -> bool {
        self.shows(false)
    }
}

pub(crate) struct Shape {
    pub(crate) schema: SchemaRef,
    /// The columns of the left side and then those of the right, which `filter` reads.
    pub(crate) both: SchemaRef,
    pub(crate) filter: Option<Expr>,
    pub(crate) lone: [Lone; 2],
    pub(crate) nulls_match: bool,
}

impl Shape {
    pub(crate) fn emits_pairs(&self) -> bool {
        self.lone.iter().all(|lone| matches!(lone, Lone::Nothing | Lone::Padded))
    }

    /// Which rows have a key that can match, unless all do.
    pub(super) fn matchable(&self, keys: &[ArrayRef]) -> Option<NullBuffer> {
        let keys = keys.iter().filter(|_| !self.nulls_match);
        keys.fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref())
        })
    }

    /// The columns of pairs, from those of `side` and those of the other side.
    pub(super) fn pair(side: usize, own: Vec<ArrayRef>, other: Vec<ArrayRef>) -> Vec<ArrayRef> {
        if side == 0 { [own, other].concat() } else { [other, own].concat() }
    }

    /// Which of so many pairs pass the filter, unless all do.
    pub(super) fn test(&self, pairs: &[ArrayRef], count: usize) -> Result<Option<BooleanArray>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        let passes = evaluate(filter, &batch(&self.both, pairs.to_vec(), count)?)?;
        let passes =
            passes.as_boolean_opt().ok_or_else(|| Error::invalid("ON needs a condition"))?;
        Ok(Some(if passes.nulls().is_some() {
            prep_null_mask_filter(passes)
        } else {
            passes.clone()
        }))
    }

    /// The result for rows of `side` by themselves, each with its weight and whether it has a match.
    /// They must be rows that [`Lone::shows`].
    pub(super) fn alone(
        &self,
        side: usize,
        mut columns: Vec<ArrayRef>,
        rows: &[(i64, bool)],
    ) -> Result<Delta> {
        match self.lone[side] {
            Lone::Padded | Lone::Nothing => {
                let (fields, own) = (self.both.fields(), columns.len());
                let others = if side == 0 { &fields[own..] } else { &fields[..fields.len() - own] };
                let nulls =
                    others.iter().map(|field| new_null_array(field.data_type(), rows.len()));
                columns = Self::pair(side, columns, nulls.collect());
            }
            Lone::Marked => {
                columns.push(Arc::new(BooleanArray::from_iter(rows.iter().map(|row| Some(row.1)))))
            }
            _ => {}
        }
        Delta::new(&self.schema, columns, rows.iter().map(|row| row.0).collect())
    }
}
