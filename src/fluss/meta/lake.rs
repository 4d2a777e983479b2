//! A table's lake, and how far Fluss has tiered the table into it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::util::display::array_value_to_string;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::Backoff;
use fluss_lake::{Description, Lake};

use super::client::Client;
use super::storage::WAREHOUSE;
use super::table_info::{Bucket, TableInfo};
use crate::format::partition_name;
use crate::wire::messages::GetLakeSnapshot;

/// For how long an unknown error is retried. A server that looks for the file of a snapshot's offsets
/// fails so if the next commit has just deleted it.
const RACE: Duration = Duration::from_secs(3);

/// The lake's snapshot that the tiering job committed last.
#[derive(Debug, Clone)]
pub struct Tiered {
    pub(crate) snapshot: i64,
    offsets: HashMap<Bucket, i64>,
    /// The id of each partition that was ever tiered, with its name if the server tells that.
    pub(crate) partitions: BTreeMap<i64, Option<String>>,
}

impl Tiered {
    /// The first offset that the snapshot does not hold.
    pub fn offset(&self, bucket: Bucket) -> i64 {
        self.offsets.get(&bucket).copied().unwrap_or(0)
    }

    /// How many offsets it holds of all buckets together.
    pub fn offsets(&self) -> u64 {
        self.offsets.values().map(|offset| offset.unsigned_abs()).fold(0, u64::saturating_add)
    }
}

impl Client {
    /// `None` if nothing has been tiered yet.
    ///
    /// It asks for the latest snapshot, and not the latest that Paimon calls readable, because we
    /// read the files that are not compacted yet too.
    pub async fn tiered(&self, table: &TableInfo) -> Result<Option<Tiered>> {
        let (request, mut backoff) =
            (GetLakeSnapshot { path: (&table.name).into() }, Backoff::new(RACE));
        let answer = loop {
            match self.ask(&request).await {
                Err(e) if e.kind() == ErrorKind::NotFound => return Ok(None),
                Err(e) if e.kind() == ErrorKind::Other => backoff.after(e).await?,
                answer => break answer?,
            }
        };
        if answer.table_id != table.id {
            return Err(table.changed("was dropped and re-created"));
        }
        let (mut offsets, mut partitions) = (HashMap::new(), BTreeMap::new());
        for entry in answer.buckets {
            let bucket =
                Bucket { table: table.id, partition: entry.partition_id, index: entry.bucket };
            offsets.insert(bucket, entry.log_offset.unwrap_or(0).max(0));
            partitions.extend(entry.partition_id.map(|id| (id, entry.partition_name)));
        }
        Ok(Some(Tiered { snapshot: answer.snapshot_id, offsets, partitions }))
    }

    /// The lake of `table`, with the listings that this client has made of it.
    pub fn lake(&self, table: &TableInfo) -> Result<Arc<Lake>> {
        if !table.definition.properties.contains_key("table.datalake.format") {
            return Err(Error::invalid(format!("{} has no lake", table.name)));
        }
        let mut lakes = self.lakes().lock();
        if let Some((known, lake)) = lakes.get(&table.id)
            && (known.created, known.schema_id) == (table.created, table.schema_id)
            && known.definition.properties == table.definition.properties
        {
            return Ok(Arc::clone(lake));
        }
        let (options, named) = (self.options(), table.clone());
        let lake = Arc::new(Lake::new(Description {
            database: table.name.database.clone(),
            table: table.name.table.clone(),
            properties: table.definition.properties.clone(),
            is_tiered: table.has_lake(),
            schema: Arc::clone(&table.schema),
            partition_key: table.partition_key.clone(),
            bucket_key: table.bucket_key.clone(),
            naming: Box::new(move |values| spell(&named, values)),
            file_options: options.file_system.0.clone(),
            lake_options: options.lake.0.clone(),
            access: self.access(WAREHOUSE),
            timeout: options.request_timeout,
        })?);
        lakes.put(table.id, (table.clone(), Arc::clone(&lake)));
        Ok(lake)
    }
}

/// Another writer may have given the lake a value that Fluss allows in no name. It is spelled so that
/// it cannot be taken for one.
fn spell(table: &TableInfo, values: &[ArrayRef]) -> Vec<String> {
    let spell = |(column, value): (&usize, &ArrayRef)| {
        partition_name::format_value(&table.columns()[*column].data_type, value, 0).unwrap_or_else(
            |_| match array_value_to_string(value, 0) {
                Ok(text) if value.is_valid(0) => format!("{text:?}"),
                _ => "(NULL)".to_owned(),
            },
        )
    };
    table.partition_key.iter().zip(values).map(spell).collect()
}
