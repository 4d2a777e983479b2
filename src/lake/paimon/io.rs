//! Lets the `paimon` crate read through our storage, so that one set of options, keys, retries and
//! deadlines serves every file.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::storage::Storage;
use opendal_core::raw::{
    OpCopier, OpCopy, OpCreateDir, OpList, OpPresign, OpRead, OpRename, OpStat, OpWrite,
    RpCreateDir, RpPresign, RpRead, RpRename, RpStat, Service, ServiceInfo, oio,
};
use opendal_core::{
    Buffer, BytesRange, Capability, EntryMode, Metadata, OperationContext, Operator,
};
use paimon::io::{FileIO, FileIOBuilder, FileIOProvider};

type Answer<T> = opendal_core::Result<T>;

pub(super) fn over(storage: Storage) -> Result<FileIO> {
    let root = Target { storage, path: String::new() };
    FileIOBuilder::new("file").with_provider(Arc::new(root)).build().map_err(failed)
}

/// Our own error, if that is what made the crate fail.
pub(super) fn failed(error: paimon::Error) -> Error {
    let root: &(dyn std::error::Error + 'static) = &error;
    let mut causes = std::iter::successors(Some(root), |error| error.source());
    causes.find_map(|cause| cause.downcast_ref().cloned()).unwrap_or_else(|| match error {
        paimon::Error::Unsupported { message } => Error::unsupported(message),
        other => Error::corrupt(other),
    })
}

fn wrapped(error: Error) -> opendal_core::Error {
    let kind = match error.kind() {
        ErrorKind::NotFound => opendal_core::ErrorKind::NotFound,
        _ => opendal_core::ErrorKind::Unexpected,
    };
    opendal_core::Error::new(kind, "cannot read").set_source(error)
}

fn read_only<T>() -> Answer<T> {
    Err(opendal_core::Error::new(opendal_core::ErrorKind::Unsupported, "the lake is only read"))
}

/// One file or folder, as a service that holds nothing else.
#[derive(Clone)]
struct Target {
    storage: Storage,
    path: String,
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}

#[async_trait]
impl FileIOProvider for Target {
    async fn create(&self, path: &str) -> paimon::Result<(Operator, String)> {
        let target = Self { storage: self.storage.clone(), path: path.to_owned() };
        let name = path.trim_end_matches('/').rfind('/').map_or(path, |at| &path[at + 1..]);
        Ok((Operator::from_parts(OperationContext::default(), Arc::new(target)), name.to_owned()))
    }
}

impl Service for Target {
    type Reader = oio::StreamReader<Self>;
    type Lister = Lister;
    type Writer = ();
    type Deleter = ();
    type Copier = ();

    fn info(&self) -> ServiceInfo {
        ServiceInfo::new("lake", "/", "")
    }

    fn capability(&self) -> Capability {
        Capability { read: true, stat: true, list: true, ..Capability::default() }
    }

    async fn stat(&self, _: &OperationContext, _: &str, _: OpStat) -> Answer<RpStat> {
        let file = self.storage.open(&self.path).await.map_err(wrapped)?;
        Ok(RpStat::new(Metadata::new(EntryMode::FILE).with_content_length(file.len())))
    }

    fn read(&self, _: &OperationContext, _: &str, _: OpRead) -> Answer<Self::Reader> {
        Ok(oio::StreamReader::new(self.clone()))
    }

    fn list(&self, _: &OperationContext, folder: &str, _: OpList) -> Answer<Lister> {
        Ok(Lister { target: self.clone(), folder: folder.to_owned(), names: None })
    }

    fn write(&self, _: &OperationContext, _: &str, _: OpWrite) -> Answer<()> {
        read_only()
    }

    fn delete(&self, _: &OperationContext) -> Answer<()> {
        read_only()
    }

    fn copy(&self, _: &OperationContext, _: &str, _: &str, _: OpCopy, _: OpCopier) -> Answer<()> {
        read_only()
    }

    async fn create_dir(
        &self,
        _: &OperationContext,
        _: &str,
        _: OpCreateDir,
    ) -> Answer<RpCreateDir> {
        read_only()
    }

    async fn rename(
        &self,
        _: &OperationContext,
        _: &str,
        _: &str,
        _: OpRename,
    ) -> Answer<RpRename> {
        read_only()
    }

    async fn presign(&self, _: &OperationContext, _: &str, _: OpPresign) -> Answer<RpPresign> {
        read_only()
    }
}

impl oio::StreamRead for Target {
    async fn open(&self, range: BytesRange) -> Answer<(RpRead, Box<dyn oio::ReadStreamDyn>)> {
        let file = self.storage.open(&self.path).await.map_err(wrapped)?;
        let range = range.to_content_range(file.len() as usize)?;
        let bytes = file.read(range.start as u64..range.end as u64).await.map_err(wrapped)?;
        let metadata = Metadata::new(EntryMode::FILE).with_content_length(file.len());
        Ok((RpRead::new(metadata), Box::new(Buffer::from(bytes))))
    }
}

struct Lister {
    target: Target,
    /// The folder as the crate names it, with a slash at its end.
    folder: String,
    names: Option<Vec<String>>,
}

impl oio::List for Lister {
    async fn next(&mut self) -> Answer<Option<oio::Entry>> {
        let Target { storage, path } = &self.target;
        let names = match &mut self.names {
            Some(names) => names,
            none => none.insert(storage.list(path).await.map_err(wrapped)?),
        };
        let path = names.pop().map(|name| format!("{}{name}", self.folder));
        Ok(path.map(|path| oio::Entry::new(&path, Metadata::new(EntryMode::FILE))))
    }
}
