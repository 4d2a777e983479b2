//! `CREATE CATALOG` and `USE`: further clusters, or the same one under another name or user.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider,
};
use fluss_client::FlussConnection;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_provider::FlussCatalog;

use crate::engine::{Cluster, Engine};
use crate::names::choose;
use crate::{FLINK_CATALOG, FLINK_DATABASE, FLUSS};

/// The prefixes under which Flink's catalog takes the options of a lake.
const LAKES: [&str; 2] = ["paimon.", "iceberg."];

impl Engine {
    pub(crate) fn create_catalog(
        &self,
        name: &str,
        options: &BTreeMap<String, String>,
        if_not_exists: bool,
    ) -> Result<()> {
        let failed = |error: Error| error.context(format_args!("cannot create the catalog {name}"));
        let cluster = self.cluster_of(name, options.clone()).map_err(failed)?;
        let exists = || match if_not_exists {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!("the catalog {name} already exists"),
            )),
        };
        if let Ok(known) = self.at(name) {
            // Many scripts call their catalog `fluss`, which here is there from the start.
            if name != FLUSS || if_not_exists {
                return exists();
            }
            if !known.cluster.connection.is_same(&cluster.connection) {
                return Err(failed(Error::new(
                    ErrorKind::AlreadyExists,
                    format!(
                        "that is the session's own, at {}. Give the session these servers and options, or give the catalog another name.",
                        known.cluster.connection.options().bootstrap_servers()
                    ),
                )));
            }
        } else if self.catalog_names().iter().any(|known| known == name) {
            return exists();
        } else {
            self.context
                .register_catalog(name, Arc::new(FlussCatalog::new(cluster.connection.clone())));
            fluss_provider::install_scan(&self.context, name, &cluster.connection)?;
        }
        self.dropped.lock().retain(|dropped| dropped != name);
        let mut clusters = self.clusters.lock();
        clusters.retain(|known| known.catalog != name);
        clusters.push(cluster);
        Ok(())
    }

    fn cluster_of(&self, name: &str, mut options: BTreeMap<String, String>) -> Result<Cluster> {
        match options.remove("type") {
            Some(kind) if kind.eq_ignore_ascii_case(FLUSS) => {}
            Some(kind) => {
                return Err(Error::unsupported(format!(
                    "its 'type' is '{kind}', and only 'fluss' is supported. A Fluss table's lake is read as table$lake."
                )));
            }
            None => return Err(Error::invalid("it needs 'type' = 'fluss'")),
        }
        let database = options.remove("default-database").unwrap_or_else(|| FLUSS.to_owned());
        let renamed = |(key, value): (String, String)| {
            let of_lake = LAKES.iter().find_map(|prefix| key.strip_prefix(prefix));
            (of_lake.map_or_else(|| key.clone(), |key| format!("client.lake.{key}")), value)
        };
        let options: Vec<_> = options.into_iter().map(renamed).collect();
        let options = options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let connection = self.access.derive(&self.cluster.connection, &options.collect())?;
        Ok(Cluster { catalog: name.to_owned(), connection, database })
    }

    pub(crate) fn drop_catalog(&self, name: &str, if_exists: bool) -> Result<()> {
        if let Err(error) = self.at(name) {
            return if if_exists { Ok(()) } else { Err(error) };
        }
        if name == FLUSS
            || name == self.context.state_ref().read().config_options().catalog.default_catalog
        {
            return Err(Error::invalid(format!(
                "the catalog {name} is in use. Only one that CREATE CATALOG made can be dropped, after USE CATALOG has left it."
            )));
        }
        self.clusters.lock().retain(|known| known.catalog != name);
        // DataFusion cannot forget a catalog, so an empty one takes its place.
        self.context.register_catalog(name, Arc::new(MemoryCatalogProvider::new()));
        self.dropped.lock().push(name.to_owned());
        Ok(())
    }

    /// The database in which Flink keeps the tables that a script makes before it uses a catalog.
    /// It appears when it is first needed.
    pub(crate) fn flink_database(&self) -> Result<Option<Arc<dyn SchemaProvider>>> {
        if self.context.catalog(FLINK_CATALOG).is_none() {
            let catalog = MemoryCatalogProvider::new();
            catalog.register_schema(FLINK_DATABASE, Arc::new(MemorySchemaProvider::new()))?;
            self.context.register_catalog(FLINK_CATALOG, Arc::new(catalog));
        }
        Ok(self.context.catalog(FLINK_CATALOG).and_then(|catalog| catalog.schema(FLINK_DATABASE)))
    }

    pub(crate) async fn use_database(&self, catalog: &str, database: Option<&str>) -> Result<()> {
        if catalog == FLINK_CATALOG {
            self.flink_database()?;
        }
        let mut catalog = choose("catalog", catalog, self.catalog_names())?;
        let database = match (database, self.at(&catalog)) {
            (Some(database), Ok(engine)) => {
                match (engine.find_database(database).await, self.at(database)) {
                    // Fluss's manual says `USE fluss_catalog`.
                    (Err(error), Ok(meant)) if error.kind() == ErrorKind::NotFound => {
                        catalog = meant.cluster.catalog;
                        meant.cluster.database
                    }
                    (found, _) => found?,
                }
            }
            (None, Ok(engine)) => engine.cluster.database,
            (Some(database), Err(_)) => {
                let known = self.context.catalog(&catalog).map(|catalog| catalog.schema_names());
                choose("database", database, known.unwrap_or_default())?
            }
            (None, Err(_)) if catalog == FLINK_CATALOG => FLINK_DATABASE.to_owned(),
            (None, Err(_)) => "public".to_owned(),
        };
        let state = self.context.state_ref();
        let mut state = state.write();
        let defaults = &mut state.config_mut().options_mut().catalog;
        defaults.default_catalog = catalog;
        defaults.default_schema = database;
        Ok(())
    }

    /// The connection of each Fluss catalog.
    pub(crate) fn connections(&self) -> Vec<FlussConnection> {
        self.clusters.lock().iter().map(|cluster| cluster.connection.clone()).collect()
    }
}
