//! Reads and builds columns of arrays and maps.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, NullBufferBuilder, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;

use super::texts::too_large;
use crate::args::Args;

/// The type of an array's elements. NULL passes for an array.
pub(crate) fn element_type(array: &DataType) -> Option<DataType> {
    match array {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _) => Some(element.data_type().clone()),
        DataType::Null => Some(DataType::Null),
        _ => None,
    }
}

/// The types of a map's keys and values.
pub(super) fn entry_types(map: &DataType) -> Option<(DataType, DataType)> {
    let DataType::Map(entries, _) = map else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type().clone(), fields.get(1)?.data_type().clone()))
}

pub(crate) fn list_type(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

fn entry_fields(key: DataType, value: DataType) -> Fields {
    vec![Field::new("key", key, false), Field::new("value", value, true)].into()
}

fn entries_field(fields: Fields) -> FieldRef {
    Arc::new(Field::new_struct("entries", fields, false))
}

pub(super) fn map_type(key: DataType, value: DataType) -> DataType {
    DataType::Map(entries_field(entry_fields(key, value)), false)
}

/// One entry for each key: in the place of its first, with the value of its last.
pub(super) fn keep_last<K: Hash + Eq + Copy, V>(
    entries: impl Iterator<Item = (K, V)>,
) -> Vec<(K, V)> {
    let (mut places, mut kept) = (HashMap::new(), Vec::new());
    for entry in entries {
        match *places.entry(entry.0).or_insert(kept.len()) {
            place if place < kept.len() => kept[place] = entry,
            _ => kept.push(entry),
        }
    }
    kept
}

/// Columns of one type as bytes that compare as the values do. NULL equals NULL, and is least.
pub(super) fn comparable(columns: &[&ArrayRef]) -> Result<Vec<Rows>> {
    let Some(first) = columns.first() else { return Ok(Vec::new()) };
    let converter = RowConverter::new(vec![SortField::new(first.data_type().clone())])?;
    columns.iter().map(|column| Ok(converter.convert_columns(&[Arc::clone(column)])?)).collect()
}

/// Which of a column's elements belong to each row.
pub(crate) struct Runs {
    offsets: OffsetBuffer<i32>,
    nulls: Option<NullBuffer>,
}

impl Runs {
    /// `end` adds a row's elements, and tells how many all rows so far have. A NULL adds none.
    pub(crate) fn of(
        args: &Args,
        mut end: impl FnMut(usize) -> Result<Option<usize>>,
    ) -> Result<Self> {
        let (mut offsets, mut nulls) = (vec![0], NullBufferBuilder::new(args.rows()));
        for row in 0..args.rows() {
            let end = end(row)?;
            nulls.append(end.is_some());
            offsets.push(end.map_or(Ok(offsets[row]), i32::try_from).map_err(|_| too_large())?);
        }
        Ok(Self { offsets: OffsetBuffer::new(offsets.into()), nulls: nulls.finish() })
    }

    pub(super) fn get(&self, row: usize) -> Option<Range<usize>> {
        let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| self.offsets[row] as usize..self.offsets[row + 1] as usize)
    }

    pub(crate) fn list(self, elements: ArrayRef) -> Result<ArrayRef> {
        let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, self.offsets, elements, self.nulls)?))
    }

    pub(super) fn map(self, keys: ArrayRef, values: ArrayRef) -> Result<ArrayRef> {
        if keys.logical_null_count() > 0 {
            return exec_err!("a map's key cannot be NULL. Give it a value with COALESCE");
        }
        let fields = entry_fields(keys.data_type().clone(), values.data_type().clone());
        let entries = StructArray::try_new(fields.clone(), vec![keys, values], None)?;
        let field = entries_field(fields);
        Ok(Arc::new(MapArray::try_new(field, self.offsets, entries, self.nulls, false)?))
    }
}

/// A column of arrays, or of maps with their keys as the elements.
pub(super) struct Lists {
    pub(super) runs: Runs,
    pub(super) elements: ArrayRef,
    /// A map's values. For an array, its elements again.
    pub(super) values: ArrayRef,
}

impl Lists {
    pub(super) fn new(column: &ArrayRef) -> Result<Self> {
        let (offsets, elements, values) = match (column.as_list_opt::<i32>(), column.as_map_opt()) {
            (Some(list), _) => (list.offsets(), list.values(), list.values()),
            (_, Some(map)) => (map.offsets(), map.keys(), map.values()),
            _ => return internal_err!("{} was not cast to a list", column.data_type()),
        };
        // A slice of a batch still holds the elements of all its rows.
        let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
        let own = |all: &ArrayRef| all.slice(first as usize, (last - first) as usize);
        let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - first).collect());
        let runs = Runs { offsets, nulls: column.nulls().cloned() };
        Ok(Self { runs, elements: own(elements), values: own(values) })
    }

    pub(super) fn argument(args: &Args, index: usize) -> Result<Self> {
        Self::new(&args.array(index)?)
    }

    pub(super) fn arguments(args: &Args) -> Result<Vec<Self>> {
        (0..args.count()).map(|index| Self::argument(args, index)).collect()
    }
}

/// An element of one of several columns: the column's index, and its own.
pub(super) type Pick = (usize, usize);

pub(super) fn gather(columns: &[&ArrayRef], picks: &[Pick]) -> Result<ArrayRef> {
    Ok(interleave(&columns.iter().map(|it| it.as_ref()).collect::<Vec<_>>(), picks)?)
}

/// For each row, an array of the elements of `columns` that `pick` names.
pub(super) fn picked<I: IntoIterator<Item = Pick>>(
    args: &Args,
    columns: &[&ArrayRef],
    mut pick: impl FnMut(usize) -> Option<I>,
) -> Result<ArrayRef> {
    let mut picks = Vec::new();
    let runs = Runs::of(args, |row| {
        Ok(pick(row).map(|more| {
            picks.extend(more);
            picks.len()
        }))
    })?;
    runs.list(gather(columns, &picks)?)
}
