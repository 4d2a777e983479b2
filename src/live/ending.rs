//! From the deltas that leave a dataflow in one step to changes with their kinds.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::interleave;
use arrow::datatypes::{Schema, SchemaRef};
use fluss_core::error::Result;
use fluss_core::source::RowKind;

use crate::codec::{Codec, Distinct};
use crate::delta::{BATCH_ROWS, Changes, Delta, batch};

/// A row of a step's output: the index of its delta, and its index in that.
type Place = (usize, usize);

pub(crate) enum Ending {
    /// Nothing is ever retracted.
    Inserts,
    /// Only the net changes are given. With a key, a row that replaces another is an update.
    Net { rows: Codec, key: Option<(Vec<usize>, Codec)> },
}

impl Ending {
    pub(crate) fn net(schema: &Schema, key: Option<Vec<usize>>) -> Result<Self> {
        let key =
            key.map(|key| Codec::of(schema.project(&key)?.fields()).map(|codec| (key, codec)));
        Ok(Self::Net { rows: Codec::of(schema.fields())?, key: key.transpose()? })
    }

    pub(crate) fn changes(&self, schema: &SchemaRef, deltas: Vec<Delta>) -> Result<Vec<Changes>> {
        let rows = match self {
            Self::Inserts
                if deltas.iter().all(|delta| delta.weights.iter().all(|weight| *weight == 1)) =>
            {
                let inserts =
                    |Delta { rows, .. }| Changes { kinds: RowKind::inserts(rows.num_rows()), rows };
                return Ok(deltas.into_iter().map(inserts).collect());
            }
            Self::Inserts => plain(places(&deltas).collect()),
            Self::Net { rows, key: None } => plain(net(rows, &deltas)?),
            Self::Net { rows, key: Some((columns, codec)) } => {
                keyed(net(rows, &deltas)?, columns, codec, &deltas)?
            }
        };
        let (mut changes, mut start) = (Vec::new(), 0);
        while start < rows.len() {
            let end = rows.len().min(start + BATCH_ROWS);
            let end = end + usize::from(rows[end - 1].1 == RowKind::UpdateBefore);
            changes.push(gather(schema, &deltas, &rows, start..end)?);
            start = end;
        }
        Ok(changes)
    }
}

fn places(deltas: &[Delta]) -> impl Iterator<Item = (Place, i64)> {
    let each = deltas.iter().enumerate();
    each.flat_map(|(at, delta)| {
        delta.weights.iter().enumerate().map(move |(row, weight)| ((at, row), *weight))
    })
}

/// Each distinct row whose weights do not cancel out, with their sum.
fn net(codec: &Codec, deltas: &[Delta]) -> Result<Vec<(Place, i64)>> {
    if deltas.iter().all(|delta| delta.weights.iter().all(|weight| *weight > 0)) {
        return Ok(places(deltas).collect());
    }
    let (mut distinct, mut rows) = (Distinct::default(), Vec::<(Place, i64)>::new());
    for (at, delta) in deltas.iter().enumerate() {
        let encoded = codec.encode(delta.rows.columns())?;
        for (row, weight) in delta.weights.iter().enumerate() {
            match rows.get_mut(distinct.number(encoded.get(row))) {
                Some((_, sum)) => *sum += weight,
                None => rows.push(((at, row), *weight)),
            }
        }
    }
    rows.retain(|(_, weight)| *weight != 0);
    Ok(rows)
}

fn copies((place, weight): (Place, i64)) -> impl Iterator<Item = (Place, RowKind)> {
    let kind = if weight < 0 { RowKind::Delete } else { RowKind::Insert };
    std::iter::repeat_n((place, kind), weight.unsigned_abs() as usize)
}

/// Deletes, and then inserts.
fn plain(mut rows: Vec<(Place, i64)>) -> Vec<(Place, RowKind)> {
    rows.sort_by_key(|(_, weight)| *weight > 0);
    rows.into_iter().flat_map(copies).collect()
}

fn keyed(
    rows: Vec<(Place, i64)>,
    key: &[usize],
    codec: &Codec,
    deltas: &[Delta],
) -> Result<Vec<(Place, RowKind)>> {
    let (added, removed): (Vec<_>, Vec<_>) =
        rows.iter().copied().partition(|(_, weight)| *weight > 0);
    if added.is_empty() || removed.is_empty() {
        return Ok(plain(rows));
    }
    let keys = deltas.iter().map(|delta| codec.encode(delta.rows.project(key)?.columns()));
    let (keys, mut distinct) = (keys.collect::<Result<Vec<_>>>()?, Distinct::default());
    let (mut old, mut deleted, mut others) = (Vec::new(), Vec::new(), Vec::new());
    for (place, kind) in removed.into_iter().flat_map(copies) {
        match distinct.number(keys[place.0].get(place.1)) == old.len() {
            true => old.push(Some(place)),
            false => deleted.push((place, kind)),
        }
    }
    for (place, kind) in added.into_iter().flat_map(copies) {
        match old.get_mut(distinct.number(keys[place.0].get(place.1))).and_then(Option::take) {
            Some(old) => {
                others.extend([(old, RowKind::UpdateBefore), (place, RowKind::UpdateAfter)])
            }
            None => others.push((place, kind)),
        }
    }
    deleted.extend(old.into_iter().flatten().map(|place| (place, RowKind::Delete)).chain(others));
    Ok(deleted)
}

fn gather(
    schema: &SchemaRef,
    deltas: &[Delta],
    rows: &[(Place, RowKind)],
    range: Range<usize>,
) -> Result<Changes> {
    let (places, kinds): (Vec<_>, Vec<_>) = rows[range].iter().copied().unzip();
    let column = |index: usize| {
        let arrays: Vec<_> = deltas.iter().map(|delta| delta.rows.column(index).as_ref()).collect();
        interleave(&arrays, &places)
    };
    let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>()?;
    let rows: RecordBatch = batch(schema, columns, kinds.len())?;
    Ok(Changes { rows, kinds: RowKind::to_column(&kinds) })
}
