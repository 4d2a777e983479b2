//! Reading files by their paths, on this machine or in an object store.
//!
//! The caller supplies temporary keys, and the advice in error messages, through [`Access`].
//! A new kind of store needs a [`Service`] and a function in `clients`.

mod access;
#[cfg(feature = "aws-credentials")]
mod aws;
mod clients;
mod failure;
mod file;
mod folder;
mod http;
mod location;
mod s3;
mod service;
mod settings;
mod stores;
#[cfg(test)]
#[cfg(feature = "s3")]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use self::access::LocalOnly;
pub use self::access::{Access, Problem, Token};
pub use self::file::{RemoteFile, read_at};
pub use self::folder::Folder;
use self::location::Location;
pub use self::service::Service;
pub use self::settings::Layer;
use self::stores::Stores;
use crate::error::Result;

/// Opens files by their paths.
#[derive(Clone)]
pub struct Storage(Arc<Stores>);

impl Storage {
    /// A later layer of options overrides an earlier one. `timeout` limits each attempt at a request.
    pub fn new(layers: Vec<Layer>, access: Arc<dyn Access>, timeout: Duration) -> Self {
        Self(Arc::new(Stores::new(layers, access, timeout)))
    }

    /// A storage of local files only.
    pub fn local() -> Self {
        Self::new(Vec::new(), Arc::new(LocalOnly), Duration::from_secs(60))
    }

    /// Whether `path` is in this machine's file system.
    pub fn is_local(&self, path: &str) -> bool {
        matches!(Location::parse(path, &*self.0.access), Ok(Location::Local(_)))
    }

    pub async fn open(&self, path: &str) -> Result<RemoteFile> {
        RemoteFile::open(Arc::clone(&self.0), path, None).await
    }

    /// Opens a file whose length is known, which spares an object store a request.
    pub async fn open_sized(&self, path: &str, len: u64) -> Result<RemoteFile> {
        RemoteFile::open(Arc::clone(&self.0), path, Some(len)).await
    }

    /// Reads a whole file.
    pub async fn read(&self, path: &str) -> Result<Bytes> {
        let file = self.open(path).await?;
        file.read(0..file.len()).await
    }

    /// The names of the files in a folder, which need not exist.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        file::list(Arc::clone(&self.0), folder).await.map_err(|error| error.context(folder))
    }
}
