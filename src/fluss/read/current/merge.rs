//! The current rows of one bucket of a primary-key table.
//!
//! They are the snapshot's rows whose keys the log's tail leaves alone, in key order, and then
//! the tail's last row of each key that it does not delete, in log order. That order is the same
//! on every read, whatever memory it has, so a count of rows is enough to resume from.
//!
//! A merge that rewinds has the log before its snapshot as its tail. It takes from there the row that
//! each key's first change has replaced or deleted.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::DataType;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{Counter, Permit, SplitId};

use super::base::ServerScan;
use super::fetchers::Fetchers;
use super::tail;
use super::tail::{Changed, Reduction, SortedKeys};
use crate::format::log::batch::Witness;
use crate::format::row::KeyFormat;
use crate::format::sst::{Key, SnapshotEntries};
use crate::meta::{Bucket, OffsetKind, TableInfo};
use crate::read::log::{LogStream, Run};
use crate::read::position::Merge;
use crate::read::values::{Columns, Values, sorted};

/// Some current rows.
pub(crate) enum Part {
    Base(Columns),
    /// A run of the tail, of which only some records may be current rows.
    Tail(Run),
}

pub(crate) struct CurrentRows {
    fetchers: Arc<Fetchers>,
    /// What is read. It differs from the plan if the planned snapshot could not be opened.
    pub(crate) merge: Merge,
    base: Base,
    values: Values,
    hidden: Hidden,
    /// A bit for each offset of the tail that marks a current row. Without bits, every record is one.
    live: Option<BooleanBuffer>,
    tail: LogStream,
    /// The last batch of the tail that has been read.
    pub(crate) witness: Option<Witness>,
    permit: Permit,
}

enum Base {
    None,
    Files(SnapshotEntries),
    Server(ServerScan),
}

/// The snapshot's rows that the tail replaces or deletes.
enum Hidden {
    None,
    ByKey(SortedKeys),
    /// A bit for each entry of the snapshot, and how many have been passed.
    ByPlace(BooleanBufferBuilder, usize),
}

impl CurrentRows {
    /// `live` marks the tail's current rows, if a lake's reader has worked them out already.
    pub(crate) async fn open(
        fetchers: &Arc<Fetchers>,
        id: &Arc<SplitId>,
        merge: Merge,
        live: Option<BooleanBuffer>,
    ) -> Result<Self> {
        let mut reduction = Reduction::new(fetchers).await?;
        let (merge, base) = open_base(fetchers, id, merge).await?;
        let fetcher = &fetchers.values;
        if !matches!(base, Base::None) {
            fetcher.schemas.load_all(&fetcher.client).await?;
        }
        let is_plain = live.is_some()
            || merge.log_from == merge.log_to
            || (merge.snapshot.is_none()
                && !merge.rewinds()
                && tail::only_inserts(&fetchers.keys, id, merge).await?);
        let (hidden, live) = match is_plain {
            true => (Hidden::None, live),
            false => {
                (reduce(fetchers, id, merge, &mut reduction).await?, Some(reduction.live.finish()))
            }
        };
        let reading = if let Base::Files(entries) = &base { entries.memory() } else { 0 };
        let mut permit = reduction.permit;
        permit.resize(hidden.bytes() + live.as_ref().map_or(0, |live| live.len() / 8) + reading)?;
        Ok(Self {
            values: Values::new(
                Arc::clone(&fetcher.schemas),
                fetcher.table().kv_format()?,
                fetchers.columns.clone(),
            ),
            tail: tail::stream(fetcher, id, merge),
            fetchers: Arc::clone(fetchers),
            witness: None,
            hidden,
            live,
            merge,
            base,
            permit,
        })
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Part>> {
        self.permit.touch();
        if let Some(rows) = self.next_of_base().await? {
            return Ok(Some(Part::Base(rows)));
        }
        let run = self.tail.next(|_| true).await?;
        self.witness = run.as_ref().and_then(Run::witness).or(self.witness);
        Ok(run.map(Part::Tail))
    }

    /// Calls `read` with the number of current rows in `part`, and a way to decode their columns.
    pub(crate) fn decode<T>(
        &self,
        part: &Part,
        read: impl FnOnce(usize, &dyn Fn(usize) -> Result<ArrayRef>) -> Result<T>,
    ) -> Result<T> {
        let records = match part {
            Part::Base(columns) => return read(columns.rows, &|index| columns.get(index)),
            Part::Tail(run) => run.records(&self.fetchers.columns)?,
        };
        let Some(live) = &self.live else {
            return read(records.rows, &|index| records.column(index));
        };
        let live = live_records(live, self.merge.offsets().start, &records.offsets());
        let live = FilterBuilder::new(&live).optimize().build();
        read(live.count(), &|index| Ok(live.filter(&records.column(index)?)?))
    }

    async fn next_of_base(&mut self) -> Result<Option<Columns>> {
        let Self { base, values, hidden, fetchers, .. } = self;
        match base {
            Base::None => {}
            Base::Files(entries) => {
                let layout = fetchers.values.table().value_layout()?;
                let mut room = fetchers.scan.batch_bytes();
                while room > 0
                    && let wanted @ 1.. = fetchers.scan.batch_rows.saturating_sub(values.len())
                {
                    let bytes = room;
                    let mut visit = |key: Key<'_>, value: &[u8]| match hidden.covers(key) {
                        true => Ok(()),
                        false => {
                            room = room.saturating_sub(value.len());
                            layout.split(value).and_then(|(id, row)| values.push(id, row))
                        }
                    };
                    if entries.next(wanted, bytes, &mut visit).await? == 0 {
                        (*base, *hidden) = (Base::None, Hidden::None);
                        break;
                    }
                }
            }
            Base::Server(scan) => {
                while values.len() == 0
                    && let Some(page) = scan.next().await?
                {
                    for (id, row) in page {
                        fetchers.values.schemas.load(&fetchers.values.client, id).await?;
                        fetchers.scan.metrics.add(Counter::BytesFetched, row.len());
                        values.push(id, &row)?;
                    }
                }
            }
        }
        (values.len() > 0).then(|| values.finish()).transpose()
    }
}

/// Reads the tail's keys, and finds the snapshot's rows that they hide.
async fn reduce(
    fetchers: &Fetchers,
    id: &Arc<SplitId>,
    merge: Merge,
    reduction: &mut Reduction,
) -> Result<Hidden> {
    let by_key = stores_plain_keys(fetchers.keys.table())?;
    let mut hidden = BooleanBufferBuilder::new(0);
    while reduction.next(fetchers, id, merge).await? {
        let Some(snapshot) = merge.snapshot.filter(|_| !reduction.changed.is_empty()) else {
            continue;
        };
        if by_key && reduction.is_whole() {
            return Ok(Hidden::ByKey(std::mem::take(&mut reduction.changed).into_sorted()));
        }
        mark_hidden(fetchers, id, snapshot, &reduction.changed, &mut hidden).await?;
    }
    Ok(Hidden::ByPlace(hidden, 0))
}

/// Whether a stored key is the same bytes as the key made from the row's Arrow values. Lake
/// formats encode keys their own way, and a stored time can have digits that Arrow drops.
fn stores_plain_keys(table: &TableInfo) -> Result<bool> {
    let is_plain = |&column: &usize| {
        let data_type = table.schema.field(column).data_type();
        data_type.is_integer()
            || matches!(
                data_type,
                DataType::Utf8 | DataType::Binary | DataType::Date32 | DataType::Decimal128(..)
            )
    };
    Ok(table.key_format()? == KeyFormat::Compacted && table.stored_key().iter().all(is_plain))
}

/// Sets the bit of each entry of the snapshot whose key is among `changed`.
async fn mark_hidden(
    fetchers: &Fetchers,
    id: &SplitId,
    snapshot: i64,
    changed: &Changed,
    hidden: &mut BooleanBufferBuilder,
) -> Result<()> {
    let fetcher = &fetchers.keys;
    let (table, key) = (fetcher.table(), fetcher.table().stored_key());
    let (mut entries, _) = fetcher.client.open_snapshot(id.into(), snapshot).await?;
    let mut values = Values::new(Arc::clone(&fetcher.schemas), table.kv_format()?, sorted(&key));
    let (layout, batch_bytes) = (table.value_layout()?, fetchers.scan.batch_bytes());
    let mut at = 0;
    while entries
        .next(8192, batch_bytes, &mut |_, value| {
            layout.split(value).and_then(|(id, row)| values.push(id, row))
        })
        .await?
        > 0
    {
        let columns = values.finish()?;
        let arrays = key.iter().map(|&column| columns.get(column)).collect::<Result<Vec<_>>>()?;
        hidden.append_n((at + columns.rows).saturating_sub(hidden.len()), false);
        changed
            .among(table, &arrays, None)?
            .set_indices()
            .for_each(|row| hidden.set_bit(at + row, true));
        at += columns.rows;
    }
    Ok(())
}

impl Hidden {
    fn bytes(&self) -> usize {
        match self {
            Self::None => 0,
            Self::ByKey(keys) => keys.bytes(),
            Self::ByPlace(bits, _) => bits.len() / 8,
        }
    }

    /// Whether the snapshot's next entry, which has `key`, is hidden.
    #[inline]
    fn covers(&mut self, key: Key<'_>) -> bool {
        match self {
            Self::None => false,
            Self::ByKey(keys) => keys.pass(key),
            Self::ByPlace(bits, passed) => {
                *passed += 1;
                *passed <= bits.len() && bits.get_bit(*passed - 1)
            }
        }
    }
}

/// The bits of `live` for the records at `offsets`.
fn live_records(live: &BooleanBuffer, first: i64, offsets: &[i64]) -> BooleanArray {
    let bit = |row: usize| {
        Some((offsets[row] - first) as usize).is_some_and(|at| at < live.len() && live.value(at))
    };
    BooleanBuffer::collect_bool(offsets.len(), bit).into()
}

/// Opens the snapshot of `merge`. If that fails before any row was read, it tries a newer snapshot,
/// then the server's scan, then the whole log.
async fn open_base(fetchers: &Fetchers, id: &SplitId, mut merge: Merge) -> Result<(Merge, Base)> {
    let (client, table, bucket) =
        (&fetchers.values.client, fetchers.values.table(), Bucket::from(id));
    let failure = loop {
        let Some(snapshot) = merge.snapshot else { return Ok((merge, Base::None)) };
        let error = match client.open_snapshot(bucket, snapshot).await {
            Ok((entries, bytes)) => {
                fetchers.scan.metrics.add(Counter::BytesFetched, bytes as usize);
                return Ok((merge, Base::Files(entries)));
            }
            Err(e) => e.context(format_args!("snapshot {snapshot}")),
        };
        if matches!(
            error.kind(),
            ErrorKind::Corrupt | ErrorKind::Unavailable | ErrorKind::ResourcesExhausted
        ) {
            return Err(error);
        }
        if merge.done > 0 {
            return Err(error.context(
                "its rows were partly read, and the rest cannot be had. Start again from 'full'",
            ));
        }
        client.confirm(table, bucket.partition.as_slice()).await?;
        match client.snapshots(table, id.partition.as_ref()).await?.remove(&id.bucket) {
            Some(newer) if newer.id > snapshot && !fetchers.pinned => {
                let (log_from, planned) = (newer.log_offset, merge.log_to);
                let log_to = if fetchers.is_past { planned } else { planned.max(log_from) };
                if log_to < log_from && !tail::can_rewind(table) {
                    break error;
                }
                merge = Merge { snapshot: Some(newer.id), log_from, log_to, done: 0 };
            }
            _ => break error,
        }
    };
    if !fetchers.scan.resumable && !fetchers.pinned && !fetchers.is_past {
        match ServerScan::open(client, table, bucket).await {
            Ok(scan) => {
                let at = scan.log_offset;
                return Ok((
                    Merge { snapshot: None, log_from: at, log_to: at, done: 0 },
                    Base::Server(scan),
                ));
            }
            Err(e) => log::debug!("{id}: the server cannot scan it: {e}"),
        }
    }
    match client.offset(table, bucket, OffsetKind::Earliest).await? {
        0 => {
            log::info!("{id}: replaying the whole log in place of {failure}");
            Ok((Merge { snapshot: None, log_from: 0, ..merge }, Base::None))
        }
        start => Err(Error::storage(format!(
            "{failure}. The log cannot stand in for it, as it starts at offset {start}. Give this \
             machine access to the cluster's remote.data.dir, or set the 'client.fs.*' options."
        ))),
    }
}
