//! What a query's predicates say about the partitions, buckets and offsets that it can need.
//!
//! Narrowing only leaves out what cannot match. The predicates are still applied to every row.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::datatypes::{DataType, TimeUnit};
use fluss_core::error::Result;
use fluss_core::source::{Bounds, Predicate};

use super::layout::Layout;
use crate::format::partition_name;
use crate::format::row::KeyFormat;
use crate::meta::TableInfo;

/// The most combinations of values that are worked through.
const MAX_COMBINATIONS: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Narrowing {
    /// Conditions that every row must meet.
    pub conditions: Vec<Arc<dyn Predicate>>,
    /// For some table columns, the only values that they can have: distinct, and not NULL.
    pub values: BTreeMap<usize, ArrayRef>,
    /// Table columns, each with a lower and an upper limit, as arrays of one value.
    pub limits: Vec<(usize, Bound<ArrayRef>, Bound<ArrayRef>)>,
    pub buckets: Option<BTreeSet<i32>>,
    pub offsets: Range<i64>,
    /// Commit times, in milliseconds since 1970.
    pub times: Range<i64>,
    /// Whether nothing is wanted but the number of rows.
    pub count_only: bool,
}

impl Default for Narrowing {
    fn default() -> Self {
        let all = i64::MIN..i64::MAX;
        Self {
            conditions: Vec::new(),
            values: BTreeMap::new(),
            limits: Vec::new(),
            buckets: None,
            offsets: all.clone(),
            times: all,
            count_only: false,
        }
    }
}

/// A function from a row and a bucket count to the buckets in which clients put that row.
/// `arrays` holds the bucket key's columns.
pub(super) fn candidates(
    table: &TableInfo,
    arrays: &[ArrayRef],
) -> Result<impl Fn(usize, i32) -> [i32; 2] + use<>> {
    let format = KeyFormat::of_bucket_key(&table.definition.properties)?;
    let keys = table.encode_key(format, &table.bucket_key, arrays)?;
    Ok(move |row, buckets| format.candidates(keys.value(row), buckets))
}

/// Whether a column shows whole seconds. Java's client stores and hashes the milliseconds that it
/// is given for such a key, so the value that a row shows does not lead to the row.
pub(super) fn hides_millis(table: &TableInfo, column: usize) -> bool {
    matches!(
        table.schema.field(column).data_type(),
        DataType::Time32(TimeUnit::Second) | DataType::Timestamp(TimeUnit::Second, _)
    )
}

impl Narrowing {
    /// Every combination of the values that `columns` can have, one array for each column.
    pub fn combinations(&self, columns: &[usize]) -> Option<Vec<ArrayRef>> {
        let choices: Vec<_> =
            columns.iter().map(|column| self.values.get(column)).collect::<Option<_>>()?;
        let total =
            choices.iter().try_fold(1_usize, |total, values| total.checked_mul(values.len()));
        let total = total.filter(|total| *total <= MAX_COMBINATIONS && !columns.is_empty())?;
        let mut stride = 1;
        let spread = |values: &&ArrayRef| {
            let picks = UInt32Array::from_iter_values(
                (0..total).map(|row| (row / stride % values.len()) as u32),
            );
            stride *= values.len();
            arrow::compute::take(values, &picks, None).ok()
        };
        choices.iter().map(spread).collect()
    }

    /// The buckets, out of `count`, that can hold a match. `None` stands for all.
    pub(super) fn buckets(&self, table: &TableInfo, count: i32) -> Option<BTreeSet<i32>> {
        let is_exact = !table.bucket_key.iter().any(|&column| hides_millis(table, column));
        let keyed = self.combinations(&table.bucket_key).filter(|_| is_exact).and_then(|keys| {
            let buckets = candidates(table, &keys).ok()?;
            Some((0..keys[0].len()).flat_map(|row| buckets(row, count)).collect::<BTreeSet<_>>())
        });
        match (keyed, &self.buckets) {
            (Some(keyed), Some(named)) => Some(&keyed & named),
            (keyed, named) => keyed.or_else(|| named.clone()),
        }
    }

    /// Whether the partition with these `values`, as its name spells them, can hold a match.
    pub(super) fn keeps_partition(
        &self,
        table: &TableInfo,
        layout: &Layout,
        values: &[String],
    ) -> bool {
        let typed = |column: &usize| {
            let column = layout.table_column(*column)?;
            let text = values.get(table.partition_key.iter().position(|key| *key == column)?)?;
            partition_name::parse_value(&table.columns()[column].data_type, text)
        };
        self.conditions.iter().all(|condition| {
            let known: Vec<_> = condition.columns().iter().map(typed).collect();
            match known.iter().cloned().collect::<Option<Vec<_>>>() {
                // An error keeps the partition, so that the scan of its rows reports the error.
                Some(all) => {
                    let place = |column| condition.columns().partition_point(|at| *at < column);
                    let outcome =
                        condition.evaluate(&mut |column| Ok(all[place(column)].clone()), 1);
                    !matches!(outcome, Ok(Some(mask)) if mask.true_count() == 0)
                }
                None if known.iter().all(Option::is_none) => true,
                None => {
                    let bounds = |value: Option<ArrayRef>| {
                        value.map(|value| Bounds { min: Arc::clone(&value), max: value })
                    };
                    condition.may_match(&known.into_iter().map(bounds).collect::<Vec<_>>())
                }
            }
        })
    }
}
