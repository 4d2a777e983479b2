//! A Fluss table as a sink, exactly once for every kind of table.
//!
//! A checkpoint holds a round's batches as they go on the wire, before any is sent. A server drops
//! a batch whose writer id and sequence it has seen, so a restart sends them all again.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, make_comparator, new_null_array};
use arrow::compute::{SortOptions, filter};
use async_trait::async_trait;
use chrono::Utc;
use fluss_client::meta::{Client, TableInfo};
use fluss_client::write::{Cut, Operation, Pending, Publisher, Writer};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::RowKind;
use futures::future::{BoxFuture, FutureExt};

use super::appender::{Appender, only_inserts};
use super::contract::{Sink, Staged, foreign_state};
use crate::delta::Changes;
use crate::durable::START_OVER;
use crate::work::in_parallel;

const DAY_MILLIS: i64 = 86_400_000;
/// A server forgets a writer after 7 days, unless it is configured otherwise.
const RESEND_DAYS: i64 = 6;

/// Checks that a checkpoint is of `table`, and that what it holds can still be sent.
pub fn check_stored(stored: &Staged, table: &TableInfo) -> Result<()> {
    let Staged::Fluss { table_id, created, sealed_at, batches } = stored else {
        return Err(foreign_state());
    };
    if (*table_id, *created) != (table.id, table.created) {
        let message = "the checkpoint is of an earlier table, which was dropped and re-created. \
                       To fill the new one from the start, delete the checkpoint directory. The job then \
                       writes to its other targets again too.";
        return Err(Error::new(ErrorKind::TableChanged, message));
    }
    let now = Utc::now().timestamp_millis();
    if !batches.is_empty() && now.saturating_sub(*sealed_at) > RESEND_DAYS * DAY_MILLIS {
        return Err(Error::invalid(format!(
            "the checkpoint holds {} rows that may or may not have been written, and after {RESEND_DAYS} days the server \
             cannot be relied on to tell. {START_OVER}",
            batches.iter().fold(0_usize, |rows, batch| rows.saturating_add(batch.rows))
        )));
    }
    Ok(())
}

pub struct TableSink {
    writer: Writer,
    publisher: Publisher,
    /// The table columns that are written as NULL, after those of the input.
    added: Vec<usize>,
    has_warned: bool,
    appender: Appender,
    /// The indices of the input columns that are written.
    inputs: Vec<usize>,
    /// The indices of the primary key's columns within `inputs`.
    key: Vec<usize>,
    skips_deletes: bool,
    parallelism: usize,
}

/// Which of a sink's input goes where in its table.
pub struct Mapping {
    pub appender: Appender,
    /// The appender's columns that are written, and the table column that each goes to.
    pub columns: Vec<(usize, usize)>,
    /// The table columns that are written as NULL.
    pub added: Vec<usize>,
    /// The time zone of text and timestamps that name none.
    pub zone: Option<String>,
    /// Whether deletes are left out, rather than written or refused.
    pub skips_deletes: bool,
}

impl TableSink {
    pub fn new(
        client: &Client,
        table: &Arc<TableInfo>,
        mapping: Mapping,
        parallelism: usize,
    ) -> Result<Self> {
        let Mapping { appender, columns, added, zone, skips_deletes } = mapping;
        let (inputs, mut columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        columns.extend(&added);
        let key = table.primary_key.iter();
        Ok(Self {
            key: key.filter_map(|key| columns.iter().position(|column| column == key)).collect(),
            writer: Writer::new(client, table, Operation::Put(columns))?.in_zone(zone),
            publisher: Publisher::new(client, table),
            has_warned: false,
            added,
            appender,
            inputs,
            skips_deletes,
            parallelism,
        })
    }

    /// The values to write, and which of the rows delete their key.
    fn values(&self, changes: Changes) -> Result<(Vec<ArrayRef>, Option<BooleanArray>)> {
        let pick = |columns: &[ArrayRef]| {
            self.inputs.iter().map(|&input| Arc::clone(&columns[input])).collect::<Vec<_>>()
        };
        if self.key.is_empty() || only_inserts(&changes.kinds) {
            return Ok((pick(self.appender.rows(changes)?.columns()), None));
        }
        let (arrays, kinds) = (pick(changes.rows.columns()), RowKind::from_column(&changes.kinds)?);
        let comparators = self
            .key
            .iter()
            .map(|&key| make_comparator(&arrays[key], &arrays[key], SortOptions::default()));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        // A source keeps a `-U` and its `+U` in one batch, so the next batch need not be looked at.
        let is_replaced = |row: usize| {
            kinds[row] == RowKind::UpdateBefore
                && kinds.get(row + 1) == Some(&RowKind::UpdateAfter)
                && comparators.iter().all(|compare| compare(row, row + 1).is_eq())
        };
        let is_kept = |row: usize| kinds[row].adds() || !(self.skips_deletes || is_replaced(row));
        let keep: Vec<_> = (0..kinds.len()).map(is_kept).collect();
        let deletes: Vec<_> = kinds
            .iter()
            .zip(&keep)
            .filter(|(_, keep)| **keep)
            .map(|(kind, _)| !kind.adds())
            .collect();
        let keep = BooleanArray::from(keep);
        let arrays =
            arrays.iter().map(|array| filter(array, &keep)).collect::<Result<Vec<_>, _>>()?;
        Ok((arrays, Some(BooleanArray::from(deletes))))
    }
}

#[async_trait]
impl Sink for TableSink {
    fn table(&self) -> Option<&TableInfo> {
        Some(self.writer.table())
    }

    fn key(&self) -> &[String] {
        &self.writer.table().definition.primary_key
    }

    async fn write(&mut self, changes: Changes) -> Result<()> {
        let table = Arc::clone(self.writer.table());
        let (mut arrays, deletes) = self.values(changes)?;
        let rows = arrays.first().map_or(0, |array| array.len());
        for &column in &self.added {
            arrays.push(new_null_array(table.schema.field(column).data_type(), rows));
        }
        let has_null_key = || self.key.iter().any(|&key| arrays[key].logical_null_count() > 0);
        self.writer.write(&arrays, deletes.as_ref()).await.map_err(|error| {
            match has_null_key() {
                true => error.with_advice(
                    "A Fluss key cannot hold NULL: filter such rows out, or use coalesce().",
                ),
                false => error,
            }
        })?;
        if let Some(column) = table.definition.auto_increment.first()
            && deletes.is_some_and(|deletes| deletes.true_count() > 0)
            && !std::mem::replace(&mut self.has_warned, true)
        {
            log::warn!(
                "Fluss cannot delete rows of {}, because its column '{column}' is auto-increment. \
                 A deleted row keeps its key and its number, and its other values become NULL.",
                table.name
            );
        }
        Ok(())
    }

    fn is_due(&self) -> bool {
        self.writer.waiting_bytes() > 0
    }

    async fn stage(&mut self) -> Result<Staged> {
        // Upserts are cut later, by their changelog, which takes all of a bucket's rows to work out.
        let cut = if self.key.is_empty() { Cut::All } else { Cut::OnePerBucket };
        let drafts = in_parallel(self.writer.take(cut), self.parallelism, Pending::encode).await?;
        let batches = self.publisher.stage(drafts, &mut self.writer).await?;
        let table = self.writer.table();
        Ok(Staged::Fluss {
            table_id: table.id,
            created: table.created,
            sealed_at: Utc::now().timestamp_millis(),
            batches,
        })
    }

    fn publish(&self, staged: Staged) -> BoxFuture<'static, Result<()>> {
        let Staged::Fluss { batches, .. } = staged else {
            return futures::future::err(foreign_state()).boxed();
        };
        self.publisher.publish(batches)
    }
}
