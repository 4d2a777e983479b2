//! The first half of a write with several clauses: gathering and checking all its changes.
//!
//! Fluss cannot undo a write. So nothing is sent until every value is known to fit, and no key is
//! changed twice. That also keeps the statement's own lookups from seeing what it writes.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int32Array, RecordBatch};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use arrow::util::display::array_value_to_string;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::SpillMetrics;
use fluss_client::format::conform_in;
use fluss_client::meta::{Client, TableInfo};
use fluss_client::read::Lookups;
use fluss_client::write::{Operation, Writer};
use fluss_core::error::{Error, ErrorKind, Result};
use futures::TryStreamExt;

use super::gathered::{Batches, Gathered};

/// What a set takes for a key, beyond the key's own bytes.
const KEY_OVERHEAD: usize = 64;

/// The statements that run as a merge.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MergeKind {
    Merge,
    UpdateFrom,
    DeleteUsing,
    DoUpdate,
    DoNothing,
}

impl MergeKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Merge => "MERGE",
            Self::UpdateFrom => "UPDATE ... FROM",
            Self::DeleteUsing => "DELETE ... USING",
            Self::DoUpdate | Self::DoNothing => "INSERT ... ON CONFLICT",
        }
    }

    /// Whether a second change of a key is left out, where it would otherwise be an error.
    fn skips_repeats(self) -> bool {
        matches!(self, Self::DeleteUsing | Self::DoNothing)
    }
}

/// What is done with the rows that take one clause. The input's first column numbers the clauses.
#[derive(Debug, Clone)]
pub(crate) struct Clause {
    pub(crate) operation: Operation,
    /// The input column behind each of the operation's columns, and then behind its bucket.
    pub(crate) inputs: Vec<usize>,
    /// The key columns that the clause sets, each with the input column of its new value. That
    /// value has to be the old one.
    pub(crate) set_keys: Vec<(usize, usize)>,
}

#[derive(Debug)]
pub(crate) struct Merge {
    pub(crate) kind: MergeKind,
    pub(crate) clauses: Vec<Clause>,
    /// Finds the inserted keys that the table has already, unless the query rules those out.
    pub(crate) lookups: Option<Lookups>,
}

impl Merge {
    /// Reads all of `input`, and gives each clause's operation with its rows.
    pub(super) async fn gather(
        &self,
        (client, table): (&Client, &Arc<TableInfo>),
        mut input: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
        spills: &SpillMetrics,
    ) -> Result<Vec<(Operation, Batches)>> {
        let zone = context.session_config().options().execution.time_zone.clone();
        let mut keys = Keys::new(self, table, context)?;
        let mut clauses = Vec::new();
        for clause in &self.clauses {
            let writer = Writer::new(client, table, clause.operation.clone())?;
            let gathered = Gathered::new(context, spills, self.clauses.len());
            clauses.push((clause, writer.in_zone(zone.clone()), gathered));
        }
        while let Some(batch) = input.try_next().await? {
            for (number, (clause, writer, gathered)) in (0..).zip(&mut clauses) {
                let taken = not_distinct(batch.column(0), &Int32Array::new_scalar(number))?;
                if taken.true_count() == 0 {
                    continue;
                }
                let take = |&input: &usize| filter(batch.column(input), &taken);
                let mut arrays = clause.inputs.iter().map(take).collect::<Result<Vec<_>, _>>()?;
                let buckets = arrays.pop_if(|_| clause.operation.is_in_place());
                let arrays = writer.fit(&arrays)?;
                let changed = Changed { table, operation: &clause.operation, arrays: &arrays };
                for (column, input) in &clause.set_keys {
                    changed.check_same(*column, &take(input)?, zone.as_deref())?;
                }
                let kept = keys.admit(&changed, buckets.as_ref()).await?;
                let columns = arrays.into_iter().chain(buckets).map(|array| ("", array, true));
                let rows = RecordBatch::try_from_iter_with_nullable(columns)?;
                gathered.push(match kept {
                    Some(kept) => filter_record_batch(&rows, &kept)?,
                    None => rows,
                })?;
            }
        }
        let replay = |(clause, _, gathered): (&Clause, _, Gathered)| {
            (clause.operation.clone(), gathered.replay())
        };
        Ok(clauses.into_iter().map(replay).collect())
    }
}

/// Some rows of one clause, as they would be stored.
struct Changed<'a> {
    table: &'a TableInfo,
    operation: &'a Operation,
    arrays: &'a [ArrayRef],
}

impl Changed<'_> {
    /// The values of some columns of the key, which every operation has.
    fn of(&self, columns: &[usize]) -> Vec<ArrayRef> {
        let given = self.operation.columns(self.table);
        let place = |column| given.iter().position(|given| given == column);
        columns.iter().filter_map(place).map(|at| Arc::clone(&self.arrays[at])).collect()
    }

    /// A row's key, for a message.
    fn key(&self, row: usize) -> Result<String> {
        let values = self.of(&self.table.primary_key).into_iter();
        let values = values.map(|values| array_value_to_string(&values, row));
        let values = values.collect::<Result<Vec<_>, _>>()?.join(", ");
        Ok(format!("({}) = ({values})", self.table.definition.primary_key.join(", ")))
    }

    fn check_same(&self, column: usize, new: &ArrayRef, zone: Option<&str>) -> Result<()> {
        let (old, column) = (self.of(&[column]), &self.table.columns()[column]);
        let new = conform_in(zone, &column.name, &column.data_type, new)?;
        let converter = converter(old.iter().map(|values| values.data_type().clone()))?;
        let (old, new) = (converter.convert_columns(&old)?, converter.convert_columns(&[new])?);
        match old.iter().zip(new.iter()).position(|(old, new)| old != new) {
            None => Ok(()),
            Some(row) => Err(Error::invalid(format!(
                "column '{}' is part of the primary key, which cannot be changed, as it would be \
                 for the key {} of {}. INSERT the new row and DELETE the old",
                column.name,
                self.key(row)?,
                self.table.name
            ))),
        }
    }
}

fn converter(types: impl Iterator<Item = DataType>) -> Result<RowConverter> {
    Ok(RowConverter::new(types.map(SortField::new).collect())?)
}

/// The keys that the statement changes.
struct Keys<'a> {
    merge: &'a Merge,
    converter: RowConverter,
    /// Each with the bucket in which its row was found, because clients that disagree about a key's
    /// bucket make two rows of it. An inserted key has none.
    seen: HashSet<(Box<[u8]>, Option<i32>)>,
    memory: MemoryReservation,
}

impl<'a> Keys<'a> {
    fn new(merge: &'a Merge, table: &TableInfo, context: &TaskContext) -> Result<Self> {
        let types = table.primary_key.iter().map(|&key| table.schema.field(key).data_type());
        Ok(Self {
            merge,
            converter: converter(types.cloned())?,
            seen: HashSet::new(),
            memory: MemoryConsumer::new("FlussWriteExec's keys").register(context.memory_pool()),
        })
    }

    /// Notes the keys of `changed`, and says which of its rows to write, unless that is all.
    async fn admit(
        &mut self,
        changed: &Changed<'_>,
        buckets: Option<&ArrayRef>,
    ) -> Result<Option<BooleanArray>> {
        let (table, kind) = (changed.table, self.merge.kind);
        if !table.has_primary_key() {
            return Ok(None);
        }
        let keys = self.converter.convert_columns(&changed.of(&table.primary_key))?;
        self.reserve(&keys)?;
        let stored = match self.merge.lookups.as_ref().filter(|_| buckets.is_none()) {
            Some(lookups) => {
                let found =
                    lookups.get(&changed.of(&lookups.columns()), &table.primary_key).await?;
                self.converter.convert_columns(found.columns())?
            }
            None => self.converter.empty_rows(0, 0),
        };
        let stored: HashSet<_> = stored.iter().collect();
        let buckets = buckets.and_then(|buckets| buckets.as_any().downcast_ref::<Int32Array>());
        let mut kept = Vec::with_capacity(keys.num_rows());
        for (row, key) in keys.iter().enumerate() {
            let (is_stored, bucket) = (stored.contains(&key), buckets.map(|all| all.value(row)));
            let is_first = !is_stored && self.seen.insert((key.as_ref().into(), bucket));
            if !is_first && !kind.skips_repeats() {
                return Err(conflict(kind, changed, row, is_stored)?);
            }
            kept.push(is_first);
        }
        Ok(kept.contains(&false).then(|| kept.into()))
    }

    fn reserve(&self, keys: &Rows) -> Result<()> {
        self.memory.try_grow(keys.size() + KEY_OVERHEAD * keys.num_rows()).map_err(|_| {
            let message = format!(
                "{} keeps the keys that it changes in memory, and has run out of it after {} keys. \
                 Raise the memory limit, or change the table in several statements",
                self.merge.kind.name(),
                self.seen.len()
            );
            Error::new(ErrorKind::ResourcesExhausted, message)
        })
    }
}

fn conflict(kind: MergeKind, changed: &Changed, row: usize, is_stored: bool) -> Result<Error> {
    let (statement, key, table) = (kind.name(), changed.key(row)?, &changed.table.name);
    Ok(Error::invalid(match is_stored {
        true => format!(
            "{statement} would insert the key {key}, which {table} has already, because ON did not \
             match its row. Keep only the key in ON, and put other conditions after WHEN MATCHED AND"
        ),
        false => format!(
            "{statement} would change the key {key} of {table} twice, because several rows of the \
             source have or match it. Keep one row for each key, with GROUP BY or row_number()"
        ),
    }))
}
