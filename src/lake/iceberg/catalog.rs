//! Finds a table's current metadata.

use std::sync::Arc;

use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::storage::{Layer, Storage};
use iceberg::io::{FileIO, MemoryStorageFactory};
use iceberg::spec::TableMetadata;
use iceberg::{Catalog as _, CatalogBuilder, NamespaceIdent, TableIdent};
use iceberg_catalog_rest::RestCatalogBuilder;

use crate::source::{Description, no_table, other_catalog};

pub(super) enum Catalog {
    /// The table's folder.
    Hadoop(String, Storage),
    /// The catalog's URL.
    Rest(String),
}

impl Catalog {
    pub(super) fn new(description: &Description) -> Result<Self> {
        let options = description.catalog();
        let kind = options.get("catalog-impl").or(options.get("type"));
        // Iceberg's own default.
        match kind.map_or("hive", |kind| kind.trim()) {
            "hadoop" | "org.apache.iceberg.hadoop.HadoopCatalog" => {
                let Description { database, table, .. } = description;
                let location = format!("{}/{database}/{table}", description.required("warehouse")?);
                Ok(Self::Hadoop(location, description.storage(Vec::new())))
            }
            "rest" | "org.apache.iceberg.rest.RESTCatalog" => {
                description.required("uri").map(Self::Rest)
            }
            other => Err(other_catalog(other, "Iceberg's 'hadoop' and 'rest'")),
        }
    }

    /// The metadata, and the way to the files that it names.
    pub(super) async fn load(
        &self,
        description: &Description,
    ) -> Result<(Arc<TableMetadata>, Storage)> {
        match self {
            Self::Hadoop(location, storage) => {
                let (path, bytes) = latest(location, storage).await?;
                let metadata = parse(bytes).await.map_err(|e| Error::corrupt(e).context(path))?;
                Ok((Arc::new(metadata), storage.clone()))
            }
            Self::Rest(uri) => {
                let loaded = ask(uri, description).await;
                loaded.map_err(|error| error.context(format_args!("the catalog at {uri}")))
            }
        }
    }
}

/// The newest metadata file in a table's folder.
async fn latest(location: &str, storage: &Storage) -> Result<(String, Bytes)> {
    let folder = format!("{location}/metadata");
    let read = async |name: String| {
        let path = format!("{folder}/{name}");
        match storage.read(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(|bytes| Some((path, bytes))),
        }
    };
    // The hint is written after the file that it names, so it may lag.
    let hint = read("version-hint.text".to_owned()).await?;
    let hint =
        hint.and_then(|(_, text)| std::str::from_utf8(&text).ok()?.trim().parse::<u32>().ok());
    let mut newest = None;
    for version in hint.into_iter().flat_map(|hint| hint..u32::MAX) {
        let Some(file) = read(format!("v{version}.metadata.json")).await? else { break };
        newest = Some(file);
    }
    // The hint is missing while it is replaced, and compressed files have other names.
    if newest.is_none() {
        let version = |name: &str| {
            let (version, rest) = name.strip_prefix('v')?.split_once('.')?;
            version.parse::<u32>().ok().filter(|_| rest.contains("metadata.json"))
        };
        let names = storage.list(&folder).await?.into_iter();
        if let Some((_, name)) = names.filter_map(|name| Some((version(&name)?, name))).max() {
            newest = read(name).await?;
        }
    }
    newest.ok_or_else(|| no_table(location))
}

/// The crate reads compressed metadata only from one of its own file systems.
async fn parse(bytes: Bytes) -> iceberg::Result<TableMetadata> {
    let (memory, path) = (FileIO::new_with_memory(), "memory:///metadata.json");
    memory.new_output(path)?.write(bytes).await?;
    TableMetadata::read_from(&memory, path).await
}

async fn ask(uri: &str, description: &Description) -> Result<(Arc<TableMetadata>, Storage)> {
    let mut options = description.catalog();
    // What comes back among the table's options is then the catalog's own.
    options.retain(|key, _| !Layer::takes(key));
    options.insert("uri".to_owned(), uri.to_owned());
    let secrets: Vec<_> =
        ["token", "credential"].iter().filter_map(|k| options.get(*k).cloned()).collect();
    let failed = |error: iceberg::Error| {
        let text =
            secrets.iter().fold(error.to_string(), |text, secret| text.replace(secret, "***"));
        match error.kind() {
            iceberg::ErrorKind::TableNotFound => Error::not_found("it has no such table"),
            _ => Error::storage(format!(
                "{text}. Check that it can be reached, and 'client.lake.token' or \
                 'client.lake.credential'."
            )),
        }
    };
    let http = reqwest::Client::builder().timeout(description.timeout).build();
    let catalog = RestCatalogBuilder::default()
        .with_client(http.map_err(Error::other)?)
        // The crate insists on a storage, though it is given no file to read.
        .with_storage_factory(Arc::new(MemoryStorageFactory))
        .load("fluss", options.into_iter().collect());
    let database = NamespaceIdent::new(description.database.clone());
    let name = TableIdent::new(database, description.table.clone());
    let table = catalog.await.map_err(failed)?.load_table(&name).await.map_err(failed)?;
    let lent = table.file_io().config().props().clone().into_iter().collect();
    Ok((table.metadata_ref(), description.storage(lent)))
}
