//! An Iceberg table in a Hadoop or REST catalog. The `iceberg` crate parses its metadata.

mod catalog;
mod groups;
mod snapshots;
mod statistics;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_core::error::{Error, Result};
use fluss_core::storage::Storage;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{Manifest, ManifestFile, ManifestList};

use self::catalog::Catalog;
use self::groups::Groups;
use crate::contract::{Commit, Format, Head, Listing, PLACES};
use crate::source::{Description, expired};

pub(crate) struct Iceberg {
    description: Description,
    catalog: Catalog,
}

impl Iceberg {
    pub(crate) fn new(description: Description) -> Result<Self> {
        Ok(Self { catalog: Catalog::new(&description)?, description })
    }
}

#[async_trait]
impl Format for Iceberg {
    async fn head(&self) -> Result<Head> {
        let (table, _) = self.catalog.load(&self.description).await?;
        let has = |name: &&str| table.current_schema().field_by_name(name).is_some();
        Ok(Head { snapshot: table.current_snapshot_id(), has_places: PLACES.iter().all(has) })
    }

    async fn listing(&self, id: i64) -> Result<Listing> {
        let (table, storage) = self.catalog.load(&self.description).await?;
        let snapshot = table.snapshot_by_id(id).ok_or_else(|| expired(id))?;
        let path = snapshot.manifest_list();
        let list =
            ManifestList::parse_with_version(&storage.read(path).await?, table.format_version());
        let list = list.map_err(|error| Error::corrupt(error).context(path))?;
        let manifests: Vec<_> =
            list.entries().iter().map(|file| manifest(&storage, file)).collect();
        let mut manifests = stream::iter(manifests).buffered(16);
        let mut groups = Groups::new(&self.description, &table)?;
        while let Some((file, manifest)) = manifests.try_next().await? {
            groups.add(file, &manifest)?;
        }
        groups.finish().finish(id, &storage)
    }

    async fn commit_before(&self, millis: i64) -> Result<Option<Commit>> {
        let (table, _) = self.catalog.load(&self.description).await?;
        let found = table.history().iter().rfind(|entry| {
            entry.timestamp_ms < millis && table.snapshot_by_id(entry.snapshot_id).is_some()
        });
        Ok(found.map(|it| Commit { snapshot: it.snapshot_id, millis: it.timestamp_ms }))
    }

    fn snapshots_schema(&self) -> SchemaRef {
        snapshots::schema()
    }

    async fn snapshots(&self) -> Result<RecordBatch> {
        let (table, _) = self.catalog.load(&self.description).await?;
        snapshots::rows(&table)
    }
}

async fn manifest<'a>(
    storage: &Storage,
    file: &'a ManifestFile,
) -> Result<(&'a ManifestFile, Manifest)> {
    let path = &file.manifest_path;
    let opened = storage.open_sized(path, file.manifest_length as u64).await?;
    let manifest = Manifest::parse_avro(&opened.read(0..opened.len()).await?);
    Ok((file, manifest.map_err(|error| Error::corrupt(error).context(path))?))
}
