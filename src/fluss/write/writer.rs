//! Checks rows, sorts them into their buckets, and cuts them into batches.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int32Array, UInt32Array};
use arrow::datatypes::Int32Type;
use fluss_core::error::{Error, Result};

use super::destination::Destination;
use super::encode::Pending;
use super::input::InputRows;
use super::operation::{Operation, check_delete};
use super::partitions::{Partitions, Place};
use crate::meta::{Bucket, Client, TableInfo};

/// Which of the waiting rows to take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// The rows of each bucket that has enough to fill a batch.
    Full,
    All,
    /// All, with each bucket's rows together.
    OnePerBucket,
}

#[derive(Debug)]
pub struct Writer {
    client: Client,
    destination: Arc<Destination>,
    /// The time zone of text and timestamps that name none. Without one they are in UTC.
    zone: Option<String>,
    partitions: Partitions,
    queues: BTreeMap<Bucket, Queue>,
    /// Rows without a bucket key take the buckets in turn.
    turn: u32,
    waiting_bytes: usize,
}

#[derive(Debug)]
struct Queue {
    place: Place,
    rows: Vec<InputRows>,
    bytes: usize,
}

impl Writer {
    pub fn new(client: &Client, table: &Arc<TableInfo>, operation: Operation) -> Result<Self> {
        operation.check(table)?;
        Ok(Self {
            client: client.clone(),
            destination: Arc::new(Destination::new(Arc::clone(table), operation)?),
            zone: None,
            partitions: Partitions::default(),
            queues: BTreeMap::new(),
            turn: rand::random(),
            waiting_bytes: 0,
        })
    }

    pub fn in_zone(self, zone: Option<String>) -> Self {
        Self { zone, ..self }
    }

    pub fn table(&self) -> &Arc<TableInfo> {
        &self.destination.table
    }

    /// The size, as Arrow, of the rows that have not been taken yet.
    pub fn waiting_bytes(&self) -> usize {
        self.waiting_bytes
    }

    /// Makes the next rows look their partitions up again. No rows may be waiting.
    pub(super) fn forget_partitions(&mut self) {
        self.partitions = Partitions::default();
    }

    /// An array for each of the operation's columns, as it would be stored. It refuses the values
    /// that [`Self::write`] would, without asking the cluster anything.
    pub fn fit(&self, arrays: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let (destination, table) = (&self.destination, &self.destination.table);
        let arrays = destination.conform(arrays, self.zone.as_deref())?;
        let count = arrays.first().map_or(0, |array| array.len());
        let rows = InputRows { arrays, deletes: None, count };
        destination.check_encodable(&rows)?;
        let partition_values = destination.arrays(&rows, &table.partition_key);
        if table.is_partitioned() {
            for stretch in arrow::compute::partition(&partition_values)?.ranges() {
                table.partition_of(&partition_values, stretch.start)?;
            }
        }
        Ok(rows.arrays)
    }

    /// Takes rows in, to wait for [`Self::take`]. Every value that cannot be written is refused
    /// here, and then no row is taken in.
    ///
    /// `arrays` are the input that the operation describes. `deletes` marks rows of a put that
    /// delete their key instead.
    pub async fn write(
        &mut self,
        arrays: &[ArrayRef],
        deletes: Option<&BooleanArray>,
    ) -> Result<()> {
        let destination = Arc::clone(&self.destination);
        let (arrays, found_in) = match arrays.split_last() {
            Some((last, arrays)) if destination.operation.is_in_place() => {
                let buckets = last.as_primitive_opt::<Int32Type>();
                (arrays, Some(buckets.ok_or_else(|| Error::other("the rows lack their buckets"))?))
            }
            _ => (arrays, None),
        };
        let count = arrays.first().map_or(0, |array| array.len());
        let arrays = destination.conform(arrays, self.zone.as_deref())?;
        if count == 0 {
            return Ok(());
        }
        let deletes = deletes.filter(|deletes| deletes.true_count() > 0).cloned();
        if deletes.is_some() {
            check_delete(&destination.table)?;
        }
        let bytes = arrays
            .iter()
            .map(|array| array.to_data().get_slice_memory_size())
            .sum::<Result<usize, _>>()?;
        let rows = InputRows { arrays, deletes, count };
        destination.check_encodable(&rows)?;
        let mut queues = Vec::new();
        for (place, picks) in self.places(&rows, found_in).await?.into_values() {
            let bytes = (bytes * picks.len()).div_ceil(count);
            let rows = match picks.len() == count {
                true => rows.clone(),
                false => rows.take(&UInt32Array::from(picks))?,
            };
            queues.push(Queue { place, rows: vec![rows], bytes });
        }
        for Queue { place, rows, bytes } in queues {
            let queue = self.queues.entry(place.bucket);
            let queue = queue.or_insert(Queue { place, rows: Vec::new(), bytes: 0 });
            queue.rows.extend(rows);
            queue.bytes += bytes;
            self.waiting_bytes += bytes;
        }
        Ok(())
    }

    /// The rows of each bucket, in their order. `found_in` overrules the bucket key, because other
    /// clients may have put a row elsewhere.
    async fn places(
        &mut self,
        rows: &InputRows,
        found_in: Option<&Int32Array>,
    ) -> Result<BTreeMap<Bucket, (Place, Vec<u32>)>> {
        let destination = Arc::clone(&self.destination);
        let table = &destination.table;
        let bucket_of = match table.bucket_key.is_empty() || found_in.is_some() {
            true => None,
            false => Some(table.bucketing(&destination.arrays(rows, &table.bucket_key))?),
        };
        let partition_values = destination.arrays(rows, &table.partition_key);
        let stretches = match table.is_partitioned() {
            true => arrow::compute::partition(&partition_values)?.ranges(),
            false => Vec::from_iter(std::iter::once(0..rows.count)),
        };
        let names = stretches
            .iter()
            .map(|stretch| table.partition_of(&partition_values, stretch.start))
            .collect::<Result<Vec<_>>>()?;
        if table.is_partitioned() {
            let distinct: BTreeSet<_> = names.iter().collect();
            let wanted: BTreeSet<Vec<String>> = distinct.into_iter().cloned().collect();
            self.find_partitions(&wanted).await?;
        }

        self.turn = self.turn.wrapping_add(1);
        let mut routes: BTreeMap<Bucket, (Place, Vec<u32>)> = BTreeMap::new();
        for (stretch, values) in stretches.into_iter().zip(names) {
            let partition = self.partitions.get(&values);
            let bucket_count = partition.map_or(table.buckets, |partition| partition.buckets);
            let bucket =
                |index| Bucket { table: table.id, partition: partition.map(|p| p.id), index };
            let start = |bucket| {
                // A row that was found in a partition is gone with it.
                let partition = if found_in.is_some() { Vec::new() } else { values.clone() };
                (Place { bucket, bucket_count, partition }, Vec::<u32>::new())
            };
            if found_in.is_none() && bucket_of.is_none() {
                let bucket = bucket((self.turn % bucket_count.unsigned_abs()) as i32);
                let route = routes.entry(bucket).or_insert_with(|| start(bucket));
                route.1.extend(stretch.map(|row| row as u32));
                continue;
            }
            for row in stretch {
                let bucket = bucket(match &bucket_of {
                    Some(bucket_of) => bucket_of(row, bucket_count),
                    None => found_in.map_or(0, |buckets| buckets.value(row)),
                });
                routes.entry(bucket).or_insert_with(|| start(bucket)).1.push(row as u32);
            }
        }
        Ok(routes)
    }

    async fn find_partitions(&mut self, wanted: &BTreeSet<Vec<String>>) -> Result<()> {
        let table = &self.destination.table;
        if !self.destination.operation.is_in_place() {
            return self.partitions.provide(&self.client, table, wanted).await;
        }
        self.partitions.learn(&self.client, table, wanted).await?;
        match self.partitions.first_missing(wanted) {
            Some(name) => Err(Error::not_found(format!(
                "a row of {} shows the partition {name}, which does not exist. Either it was just \
                 dropped, or another client wrote the row under another name: change it with that \
                 client",
                table.name
            ))),
            None => Ok(()),
        }
    }

    /// Takes waiting rows. Those of one bucket must be written in this order.
    pub fn take(&mut self, cut: Cut) -> Vec<Pending> {
        let full = self.client.options().write_batch_bytes;
        let mut batches = Vec::new();
        let taken = self.queues.extract_if(.., |_, queue| cut != Cut::Full || queue.bytes >= full);
        for (_, Queue { place, rows, bytes }) in taken {
            self.waiting_bytes -= bytes;
            let count: usize = rows.iter().map(|rows| rows.count).sum();
            let pieces = if cut == Cut::OnePerBucket { 1 } else { (bytes / full).max(1) };
            for rows in InputRows::regroup(rows, count.div_ceil(pieces)) {
                batches.push(Pending {
                    destination: Arc::clone(&self.destination),
                    place: place.clone(),
                    bytes: bytes / pieces,
                    rows,
                });
            }
        }
        batches
    }
}
