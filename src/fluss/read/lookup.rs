//! Current rows by primary key, or by a prefix of it, straight from the buckets' leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int32Array, RecordBatch, RecordBatchOptions};
use arrow::buffer::NullBuffer;
use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::narrowing::{candidates, hides_millis};
use super::tables::FlussSource;
use super::values::{Schemas, Values, sorted};
use crate::format::row::KeyFormat;
use crate::meta::{Bucket, Client, TableInfo, ValueLayout};
use crate::wire;
use crate::wire::messages::{Lookup, LookupBucket, PrefixLookup};

/// How many requests may be in flight.
const CONCURRENCY: usize = 16;

/// A bucket, and the number of buckets that its table or partition has.
type Route = (Bucket, i32);

#[derive(Debug, Clone)]
pub struct Lookups {
    source: FlussSource,
    schemas: Arc<Schemas>,
    /// The columns of the key, or of its prefix, that are stored in the bucket.
    stored: Vec<usize>,
    format: KeyFormat,
    is_prefix: bool,
}

impl Lookups {
    /// The best way to look up the rows of `source`, if any. `known` says which table columns have
    /// values. `can_scan` says that a scan can take over where a lookup might miss a row.
    pub fn new(
        source: &FlussSource,
        known: impl Fn(usize) -> bool,
        can_scan: bool,
    ) -> Option<Self> {
        let table = &source.only_table().filter(|_| source.spec().shape.is_current())?;
        let known = |column: usize| known(column) && !(can_scan && hides_millis(table, column));
        let all_known = |columns: &[usize]| columns.iter().all(|&column| known(column));
        // Floats that SQL calls equal can differ in their bytes, by which keys are looked up.
        let has_float = table
            .primary_key
            .iter()
            .any(|&column| table.schema.field(column).data_type().is_floating());
        if !table.has_primary_key() || has_float || !all_known(&table.partition_key) {
            return None;
        }
        KeyFormat::of_bucket_key(&table.definition.properties).ok()?;
        let (key, format) = (table.stored_key(), table.key_format().ok()?);
        let is_prefix = !all_known(&key);
        let prefix_serves = key.starts_with(&table.bucket_key)
            && all_known(&table.bucket_key)
            && format == KeyFormat::Compacted;
        (!is_prefix || prefix_serves).then(|| Self {
            source: source.clone(),
            schemas: Schemas::new(Arc::clone(table)),
            stored: if is_prefix { table.bucket_key.clone() } else { key },
            format,
            is_prefix,
        })
    }

    pub fn table(&self) -> &TableInfo {
        &self.schemas.table
    }

    /// Whether a row has been found that was written after a column was added to [`Self::table`].
    pub fn has_met_later_schema(&self) -> bool {
        self.schemas.has_later()
    }

    /// `key` or `prefix`, for plans.
    pub fn way(&self) -> &'static str {
        if self.is_prefix { "prefix" } else { "key" }
    }

    /// The table columns whose values [`Self::get`] takes.
    pub fn columns(&self) -> Vec<usize> {
        self.stored.iter().chain(&self.table().partition_key).copied().collect()
    }

    /// The schema of the source's columns in `projection`.
    pub fn schema(&self, projection: &[usize]) -> Result<SchemaRef> {
        Ok(Arc::new(self.source.layout().schema.project(projection)?))
    }

    /// The rows for `keys`, each once, with the source's columns of `projection`.
    pub async fn get(&self, keys: &[ArrayRef], projection: &[usize]) -> Result<RecordBatch> {
        let (client, layout, table) = (self.source.client(), self.source.layout(), self.table());
        let size = client.options().lookup_batch_keys;
        let mut requests = Vec::new();
        for (route, keys) in self.route(keys).await? {
            let keys: Vec<_> = keys.into_iter().collect();
            requests.extend(keys.chunks(size).map(|keys| (route, keys.to_vec())));
        }
        let asked: Vec<Bucket> = requests.iter().map(|(route, _)| route.0).collect();
        client.locate(table, &asked).await?;
        let mut found = stream::iter(requests)
            .map(|(route, keys)| Self::ask(client, table, route, keys, self.is_prefix))
            .buffered(CONCURRENCY);
        let wanted = sorted(&layout.table_columns(projection));
        let mut values = Values::new(Arc::clone(&self.schemas), table.kv_format()?, wanted);
        let mut buckets = Vec::new();
        for bucket in asked {
            let Some(of_keys) = found.try_next().await? else { break };
            for of_key in of_keys {
                for value in of_key {
                    let (schema_id, row) = ValueLayout::PLAIN.split(&value)?;
                    self.schemas.load(client, schema_id).await?;
                    values.push(schema_id, row)?;
                    buckets.push(bucket.index);
                }
            }
        }
        let columns = values.finish()?;
        let buckets: ArrayRef = Arc::new(Int32Array::from(buckets));
        let array = |&column: &usize| match layout.table_column(column) {
            Some(column) => columns.get(column),
            None => Ok(Arc::clone(&buckets)),
        };
        let arrays = projection.iter().map(array).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(columns.rows));
        Ok(RecordBatch::try_new_with_options(self.schema(projection)?, arrays, &options)?)
    }

    /// The keys that a row can have: those without NULL, and without a value that Fluss cannot store.
    fn storable(&self, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let keep = |keys: &[ArrayRef], kept: BooleanArray| -> Result<Vec<ArrayRef>> {
            keys.iter().map(|key| Ok(arrow::compute::filter(key, &kept)?)).collect()
        };
        let nulls =
            keys.iter().fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.nulls()));
        let keys = match nulls {
            Some(nulls) => keep(keys, nulls.into_inner().into())?,
            None => keys.to_vec(),
        };
        let encodes = |from: usize, rows: usize| {
            let stored = keys.iter().take(self.stored.len()).map(|key| key.slice(from, rows));
            let encoded =
                self.table().encode_key(self.format, &self.stored, &stored.collect::<Vec<_>>());
            !encoded.is_err_and(|error| error.kind() == ErrorKind::InvalidInput)
        };
        let rows = keys.first().map_or(0, |key| key.len());
        if encodes(0, rows) {
            return Ok(keys);
        }
        keep(&keys, (0..rows).map(|row| Some(encodes(row, 1))).collect())
    }

    /// The distinct encoded keys of each bucket. A key that no row can have is left out.
    async fn route(&self, keys: &[ArrayRef]) -> Result<BTreeMap<Route, BTreeSet<Bytes>>> {
        let table = self.table();
        let keys = self.storable(keys)?;
        let columns = self.columns();
        let of = |wanted: &[usize]| -> Vec<_> {
            wanted
                .iter()
                .filter_map(|column| keys.get(columns.iter().position(|c| c == column)?).cloned())
                .collect()
        };
        let encoded = table.encode_key(self.format, &self.stored, &of(&self.stored))?;
        let buckets_of = candidates(table, &of(&table.bucket_key))?;
        let partition_values = of(&table.partition_key);
        let partitions = match table.is_partitioned() {
            true => self.source.client().partitions(table).await?,
            false => Vec::new(),
        };
        let mut routed: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for row in 0..encoded.len() {
            let (partition, count) = if table.is_partitioned() {
                let name =
                    table.partition_of(&partition_values, row).map(|values| values.join("$"));
                match name
                    .ok()
                    .and_then(|name| partitions.binary_search_by(|p| p.name.cmp(&name)).ok())
                {
                    Some(found) => (Some(partitions[found].id), partitions[found].buckets),
                    None => continue,
                }
            } else {
                (None, table.buckets)
            };
            let key = Bytes::copy_from_slice(encoded.value(row));
            for index in buckets_of(row, count) {
                let bucket = Bucket { table: table.id, partition, index };
                routed.entry((bucket, count)).or_default().insert(key.clone());
            }
        }
        Ok(routed)
    }

    /// The stored values for each of some encoded keys of one bucket.
    pub(crate) async fn ask(
        client: &Client,
        table: &TableInfo,
        (bucket, bucket_count): Route,
        keys: Vec<Bytes>,
        is_prefix: bool,
    ) -> Result<Vec<Vec<Bytes>>> {
        let (table_id, count) = (table.id, keys.len());
        let wanted = LookupBucket {
            partition_id: bucket.partition,
            bucket: bucket.index,
            keys,
            routing_bucket_count: Some(bucket_count),
        };
        let attempt = |leader: Arc<wire::Pool>| {
            let wanted = wanted.clone();
            async move {
                let mut answer = match is_prefix {
                    true => {
                        leader
                            .call(&PrefixLookup { table_id, buckets: vec![wanted.into()] })
                            .await?
                    }
                    false => leader.call(&Lookup { table_id, buckets: vec![wanted] }).await?,
                };
                let found = answer.buckets.pop().unwrap_or_default();
                wire::check(found.error_code, found.error_message.as_deref())?;
                match found.keys.len() == count {
                    true => Ok(found.keys.into_iter().map(|key| key.values).collect()),
                    false => Err(Error::corrupt("the server did not answer for every key")),
                }
            }
        };
        let found = client.on_leader(table, bucket, attempt).await;
        found.map_err(|e| e.context(format_args!("{} bucket {}", table.name, bucket.index)))
    }
}
