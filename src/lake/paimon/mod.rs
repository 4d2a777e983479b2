//! A Paimon table in a file system catalog. The `paimon` crate reads its metadata.

mod foreign;
mod groups;
mod io;
mod snapshots;
mod statistics;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_core::error::{Error, Result};
use paimon::catalog::Identifier;
use paimon::io::FileIO;
use paimon::spec::TableSchema;
use paimon::table::SchemaManager;
use paimon::{SnapshotManager, Table};

use self::groups::Groups;
use self::io::failed;
use crate::contract::{Commit, Format, Head, Listing, PLACES};
use crate::source::{Description, expired, other_catalog};

pub(crate) struct Paimon {
    description: Description,
    /// The table's folder.
    location: String,
    storage: fluss_core::storage::Storage,
    io: FileIO,
}

impl Paimon {
    pub(crate) fn new(description: Description) -> Result<Self> {
        match description.catalog().get("metastore").map(|kind| kind.trim()) {
            Some(kind) if !kind.eq_ignore_ascii_case("filesystem") => {
                return Err(other_catalog(kind, "Paimon's 'filesystem'"));
            }
            _ => {}
        }
        let Description { database, table, .. } = &description;
        let location = format!("{}/{database}.db/{table}", description.required("warehouse")?);
        let storage = description.storage(Vec::new());
        Ok(Self { io: io::over(storage.clone())?, description, location, storage })
    }

    fn snapshot_manager(&self) -> SnapshotManager {
        SnapshotManager::new(self.io.clone(), self.location.clone())
    }

    fn schemas(&self) -> SchemaManager {
        SchemaManager::new(self.io.clone(), self.location.clone())
    }

    /// Every table has a schema, so a warehouse that is not mounted shows here.
    async fn latest_schema(&self) -> Result<Arc<TableSchema>> {
        let schema = self.schemas().latest().await.map_err(failed)?;
        schema.ok_or_else(|| crate::source::no_table(&self.location))
    }
}

#[async_trait]
impl Format for Paimon {
    async fn head(&self) -> Result<Head> {
        let schema = self.latest_schema().await?;
        let has = |name: &&str| schema.fields().iter().any(|field| field.name() == *name);
        let snapshot = self.snapshot_manager().get_latest_snapshot_id().await.map_err(failed)?;
        Ok(Head { snapshot, has_places: PLACES.iter().all(has) })
    }

    async fn listing(&self, id: i64) -> Result<Listing> {
        let snapshot = match self.snapshot_manager().get_snapshot(id).await {
            Err(paimon::Error::SnapshotNotExist { .. }) => {
                return self.latest_schema().await.and_then(|_| Err(expired(id)));
            }
            snapshot => snapshot.map_err(failed)?,
        };
        let schemas = self.schemas();
        let schema = schemas.schema(snapshot.schema_id()).await.map_err(failed)?;
        // With deletion vectors, Paimon hides new files until they are compacted. Fluss's offsets
        // count their rows.
        let options = [("deletion-vectors.merge-on-read".to_owned(), "true".to_owned())];
        let schema = schema.copy_with_options(options.into());
        let name = Identifier::new(&self.description.database, &self.description.table);
        let table = Table::new(self.io.clone(), name, self.location.clone(), schema, None)
            .copy_with_pinned_snapshot(&snapshot);
        let scan = table.new_read_builder().new_scan().with_scan_all_files();
        // The crate cannot spell a float in a folder's name as Java does.
        let keys = self.description.fields(&self.description.partition_key);
        let explained = |error| match (&error, keys.iter().find(|k| k.data_type().is_floating())) {
            (paimon::Error::Unsupported { .. }, Some(key)) => Error::unsupported(format!(
                "its partition key '{}' is a FLOAT or a DOUBLE, whose folders cannot be found. \
                 Partition by an integer or a STRING.",
                key.name()
            )),
            _ => failed(error),
        };
        let splits = scan.plan().await.map_err(explained)?.into_splits();

        let mut versions = HashMap::new();
        for id in splits
            .iter()
            .flat_map(|split| split.data_files())
            .map(|f| f.schema_id)
            .collect::<Vec<_>>()
        {
            if let std::collections::hash_map::Entry::Vacant(entry) = versions.entry(id) {
                entry.insert(schemas.schema(id).await.map_err(failed)?);
            }
        }
        let groups = Groups { description: &self.description, table: Arc::new(table), versions };
        groups.list(splits)?.finish(id, &self.storage)
    }

    async fn commit_before(&self, millis: i64) -> Result<Option<Commit>> {
        let manager = self.snapshot_manager();
        let found = manager.earlier_or_equal_time_millis(millis.saturating_sub(1)).await;
        let found = found.map_err(failed)?;
        Ok(found.map(|it| Commit { snapshot: it.id(), millis: it.time_millis() as i64 }))
    }

    fn snapshots_schema(&self) -> SchemaRef {
        snapshots::schema()
    }

    async fn snapshots(&self) -> Result<RecordBatch> {
        self.latest_schema().await?;
        snapshots::read(&self.snapshot_manager()).await
    }
}
