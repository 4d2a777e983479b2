//! An open file, from which ranges of bytes are read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::access::{Access, Problem, explain, timed_out};
use super::location::{Location, Object};
use super::stores::{ObjectClient, Stores};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime;

/// A read's deadline grows with its size, so that a link of this speed still meets it.
const SLOWEST_BYTES_PER_SECOND: u64 = 512 << 10;
/// This many unwanted bytes from an object store cost less than another request.
const CHEAPER_THAN_A_REQUEST: u64 = 256 << 10;

/// An open file. A local file stays readable after it is deleted.
#[derive(Clone)]
pub struct RemoteFile {
    path: Arc<str>,
    len: u64,
    handle: Handle,
    stores: Arc<Stores>,
}

#[derive(Clone)]
enum Handle {
    Local(Arc<File>),
    Object(Arc<Object>),
}

impl RemoteFile {
    pub(super) async fn open(stores: Arc<Stores>, path: &str, known: Option<u64>) -> Result<Self> {
        let location =
            Location::parse(path, &*stores.access).map_err(|error| error.context(path))?;
        let opened = runtime::run(async move {
            match location {
                Location::Local(path) => {
                    let (file, len) = blocking(&*stores.access, stores.timeout, move || {
                        let file = File::open(path)?;
                        let len = file.metadata()?.len();
                        Ok((file, len))
                    })
                    .await?;
                    Ok((Handle::Local(Arc::new(file)), len, stores))
                }
                Location::Object(object) => {
                    let len = match known {
                        Some(len) => len,
                        None => stores.call(&object, stores.timeout, ObjectClient::size).await?,
                    };
                    Ok((Handle::Object(Arc::new(object)), len, stores))
                }
            }
        });
        let (handle, len, stores) = opened.await.map_err(|error| error.context(path))?;
        Ok(Self { path: path.into(), len, handle, stores })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    #[allow(clippy::len_without_is_empty, reason = "readers ask for ranges")]
    pub fn len(&self) -> u64 {
        self.len
    }

    /// The bytes of `range`, if all are in the page cache. That spares two switches of thread.
    pub fn read_cached(&self, range: Range<u64>) -> Option<Bytes> {
        match (&self.handle, range) {
            #[cfg(target_os = "linux")]
            (Handle::Local(file), range) if range.end <= self.len => {
                let mut buffer =
                    vec![0; usize::try_from(range.end.checked_sub(range.start)?).ok()?];
                let (parts, flags) =
                    (&mut [io::IoSliceMut::new(&mut buffer)], rustix::io::ReadWriteFlags::NOWAIT);
                let read = rustix::io::preadv2(file, parts, range.start, flags).ok()?;
                (read == buffer.len()).then(|| buffer.into())
            }
            _ => None,
        }
    }

    /// Reads exactly the bytes of `range`.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let file = self.clone();
        runtime::run(file.fetch(range)).await.map_err(|error| error.context(self.path()))
    }

    /// Reads several ranges. Those that lie close together come in one request.
    pub async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let gap = if matches!(self.handle, Handle::Local(_)) { 0 } else { CHEAPER_THAN_A_REQUEST };
        object_store::coalesce_ranges(ranges, |range| self.read(range), gap).await
    }

    async fn fetch(self, Range { start, end }: Range<u64>) -> Result<Bytes> {
        let size = end.checked_sub(start).filter(|_| end <= self.len);
        let Some(size) = size.and_then(|size| usize::try_from(size).ok()) else {
            let len = self.len;
            return Err(Error::storage(format!(
                "bytes {start}..{end} lie outside its {len} bytes"
            )));
        };
        if size == 0 {
            return Ok(Bytes::new());
        }
        let allowance = Duration::from_secs((end - start) / SLOWEST_BYTES_PER_SECOND);
        let deadline = self.stores.timeout.saturating_add(allowance);
        let bytes = match self.handle {
            Handle::Local(file) => {
                let read = move || read_at(&file, start, size).map(Bytes::from);
                blocking(&*self.stores.access, deadline, read).await?
            }
            Handle::Object(object) => {
                let read = move |client: ObjectClient| client.read(start..end);
                self.stores.call(&object, deadline, read).await?
            }
        };
        if bytes.len() != size {
            let sent = bytes.len();
            return Err(Error::storage(format!("the store sent {sent} bytes for {start}..{end}")));
        }
        Ok(bytes)
    }
}

/// Reads exactly `size` bytes from byte `at` on, into memory that need not be cleared first.
pub fn read_at(file: &File, at: u64, size: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size)?;
    while bytes.len() < size {
        let from = at + bytes.len() as u64;
        let read = || rustix::io::pread(file, rustix::buffer::spare_capacity(&mut bytes), from);
        if rustix::io::retry_on_intr(read)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(size);
    Ok(bytes)
}

pub(super) async fn list(stores: Arc<Stores>, folder: &str) -> Result<Vec<String>> {
    let location = Location::parse(folder, &*stores.access)?;
    let names = runtime::run(async move {
        match location {
            Location::Local(path) => {
                let name = |entry: io::Result<std::fs::DirEntry>| {
                    Ok(entry?.file_name().to_string_lossy().into_owned())
                };
                let names = move || std::fs::read_dir(path)?.map(name).collect();
                blocking(&*stores.access, stores.timeout, names).await
            }
            Location::Object(object) => {
                stores.call(&object, stores.timeout, ObjectClient::list).await
            }
        }
    });
    names.await.or_else(|e| if e.kind() == ErrorKind::NotFound { Ok(Vec::new()) } else { Err(e) })
}

/// Runs a call to the local file system, which may be a network mount that hangs.
async fn blocking<T: Send + 'static>(
    access: &dyn Access,
    deadline: Duration,
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::time::timeout(deadline, tokio::task::spawn_blocking(call)).await;
    let outcome = outcome.map_err(|_| timed_out(access, deadline))?.map_err(Error::storage)?;
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => explain(access, Problem::MissingFile, "no such file"),
        _ => Error::storage(error),
    })
}

#[cfg(test)]
mod tests {
    use crate::error::ErrorKind;
    use crate::storage::Storage;

    #[tokio::test]
    async fn local_file_outlives_its_deletion_under_every_spelling() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a b%20c:d#e");
        for prefix in ["", "file:", "file://"] {
            std::fs::write(&path, b"0123456789").unwrap();
            let name = format!("{prefix}{}", path.display());
            let file = Storage::local().open(&name).await.unwrap();
            std::fs::remove_file(&path).unwrap();
            assert_eq!(file.read(2..5).await.unwrap(), "234");
            assert_eq!(file.read(2..11).await.unwrap_err().kind(), ErrorKind::Storage);
            let missing = Storage::local().open(&name).await.err().unwrap();
            assert_eq!(missing.kind(), ErrorKind::NotFound);
            assert!(missing.to_string().contains(&name));
        }
    }
}
