//! What Fluss and the user say about a lake table: its columns, its catalog and its storage.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};
use fluss_core::error::{Error, Result};
use fluss_core::storage::{Access, Layer, Storage};

/// Spells a partition's values, which come as arrays of one value, as its name in Fluss does.
pub type Naming = dyn Fn(&[ArrayRef]) -> Vec<String> + Send + Sync;

/// A Fluss table that has a lake, and how to reach that. It has no `Debug`, as it holds secrets.
pub struct Description {
    pub database: String,
    pub table: String,
    /// The Fluss table's properties, among which the servers put the catalog's options.
    pub properties: BTreeMap<String, String>,
    /// Whether Fluss still writes to the lake.
    pub is_tiered: bool,
    pub schema: SchemaRef,
    /// Indices into `schema`.
    pub partition_key: Vec<usize>,
    pub bucket_key: Vec<usize>,
    pub naming: Box<Naming>,
    /// The user's options for all storage.
    pub file_options: BTreeMap<String, String>,
    /// The user's options for the catalog and its storage, which override all others.
    pub lake_options: BTreeMap<String, String>,
    pub access: Arc<dyn Access>,
    pub timeout: Duration,
}

impl Description {
    /// In lower case.
    pub(crate) fn format(&self) -> Option<String> {
        self.properties.get("table.datalake.format").map(|format| format.trim().to_lowercase())
    }

    fn suggested(&self) -> impl Iterator<Item = (String, String)> {
        let prefix = format!("table.datalake.{}.", self.format().unwrap_or_default());
        let properties = self.properties.iter();
        properties.filter_map(move |(key, value)| {
            Some((key.strip_prefix(&prefix)?.to_owned(), value.clone()))
        })
    }

    /// The catalog's options, under the format's own keys.
    pub(crate) fn catalog(&self) -> BTreeMap<String, String> {
        self.suggested().chain(self.lake_options.clone()).collect()
    }

    /// An option that the catalog cannot do without.
    pub(crate) fn required(&self, key: &str) -> Result<String> {
        let value = self.catalog().remove(key).ok_or_else(|| {
            Error::invalid(match self.is_tiered {
                true => format!(
                    "the servers do not tell its catalog's '{key}'. Set 'client.lake.{key}'."
                ),
                false => format!(
                    "the table is not tiered into it, as 'table.datalake.enabled' is not 'true'. \
                     To read what was tiered before, set 'client.lake.{key}'."
                ),
            })
        })?;
        Ok(value.trim_end_matches('/').to_owned())
    }

    /// `lent` are the options, such as temporary keys, that the catalog sent with the table.
    pub(crate) fn storage(&self, lent: Vec<(String, String)>) -> Storage {
        let layers = vec![
            Layer::suggested(self.suggested()),
            Layer::own(self.file_options.clone()),
            Layer::suggested(lent),
            Layer::own(self.lake_options.clone()),
        ];
        Storage::new(layers, Arc::clone(&self.access), self.timeout)
    }

    pub(crate) fn fields(&self, columns: &[usize]) -> Vec<FieldRef> {
        columns.iter().filter_map(|&column| self.schema.fields().get(column).cloned()).collect()
    }

    pub(crate) fn field(&self, name: &str) -> Option<FieldRef> {
        self.schema.fields().find(name).map(|(_, field)| Arc::clone(field))
    }
}

/// The error for a catalog of a `kind` that is not among those `known`.
pub(crate) fn other_catalog(kind: &str, known: &str) -> Error {
    Error::unsupported(format!("its catalog is of the kind '{kind}', and only {known} can be read"))
}

pub(crate) fn expired(snapshot: i64) -> Error {
    Error::not_found(format!(
        "its snapshot {snapshot} has expired. A new query takes the snapshot that Fluss tiered \
         last. If that is this one, start the tiering job, and let the lake keep snapshots for longer."
    ))
}

pub(crate) fn no_table(location: &str) -> Error {
    Error::not_found(format!(
        "there is no table at {location}. Give this machine access to the warehouse, or set \
         'client.lake.warehouse' to where it is from here."
    ))
}
