//! Checkpoints in an object store. A job works on a temporary copy, and pushes each checkpoint.
//!
//! ```text
//! SLOT.checkpoint.EPOCH    in a checkpoint's format: the pieces of its other files, and its own file
//! SLOT.piece.EPOCH-NUMBER  a part of a journal, or of a file that waits to be published
//! ```
//!
//! A run writes under its own [epoch](super::lease), and reads the highest. So a run that was
//! taken for dead overwrites nothing of its successor's.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use fluss_core::error::{Error, Result};
use fluss_core::runtime::blocking;
use fluss_core::storage::Folder;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::format::{checksum, parse, write};
use super::lease::Lease;

const IDENTITY: &str = "a checkpoint in an object store";
const FORMAT: u32 = 1;
const LARGEST_PIECE: u64 = 32 << 20;

/// The pieces of each file, by its path in the copy. Its serialised form must stay readable.
type Files = BTreeMap<PathBuf, Vec<Piece>>;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Piece {
    name: String,
    length: u64,
    checksum: u32,
}

#[derive(Clone, Default)]
struct Pushed {
    files: Files,
    /// Whether this run has pushed the slot, and cleared away what earlier ones left.
    is_own: bool,
}

pub(super) struct Mirror {
    folder: Folder,
    copy: TempDir,
    /// `None` if the checkpoints are only looked at.
    lease: Option<Lease>,
    slots: Mutex<HashMap<String, Pushed>>,
    pieces: AtomicU64,
}

impl std::fmt::Debug for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mirror").finish_non_exhaustive()
    }
}

fn failed(error: io::Error) -> Error {
    Error::storage(format!("cannot keep a copy in the folder for temporary files: {error}"))
}

/// The other files of a checkpoint, and its own.
fn unpack(object: Bytes) -> Result<(Files, Bytes)> {
    let (files, attachments): (Files, _) = parse(object, IDENTITY)?;
    let stays_inside =
        |path: &PathBuf| path.components().all(|it| matches!(it, Component::Normal(_)));
    let checkpoint = attachments.into_iter().next().filter(|_| files.keys().all(stays_inside));
    Ok((files, checkpoint.ok_or_else(|| Error::corrupt("the checkpoint is damaged"))?))
}

impl Mirror {
    pub(super) async fn open(folder: Folder, writes: bool) -> Result<Self> {
        let lease = if writes { Some(Lease::take(&folder).await?) } else { None };
        let copy = tempfile::tempdir().map_err(failed)?;
        let mirror = Self { folder, copy, lease, slots: Mutex::default(), pieces: 0.into() };
        let mut latest = HashMap::<String, u64>::new();
        for name in mirror.folder.names().await? {
            if let Some((slot, Ok(epoch))) =
                name.split_once(".checkpoint.").map(|it| (it.0, it.1.parse::<u64>()))
            {
                latest
                    .entry(slot.to_owned())
                    .and_modify(|it| *it = epoch.max(*it))
                    .or_insert(epoch);
            }
        }
        for (slot, epoch) in latest {
            let name = format!("{slot}.checkpoint.{epoch}");
            mirror.fetch(slot, &name).await.map_err(|e| e.context(name))?;
        }
        Ok(mirror)
    }

    pub(super) fn dir(&self) -> &Path {
        self.copy.path()
    }

    async fn fetch(&self, slot: String, name: &str) -> Result<()> {
        let object = self.folder.get(name).await?;
        let (files, checkpoint) =
            unpack(object.ok_or_else(|| Error::storage("it has just been deleted"))?)?;
        self.append(self.dir().join(format!("{slot}.checkpoint")), checkpoint).await?;
        for (path, pieces) in files.iter().filter(|_| self.lease.is_some()) {
            for piece in pieces {
                let bytes = self.folder.get(&piece.name).await?;
                let bytes =
                    bytes.filter(|bytes| checksum(bytes) == piece.checksum).ok_or_else(|| {
                        Error::corrupt(format!(
                            "the checkpoint is damaged: {} is missing or changed",
                            piece.name
                        ))
                    })?;
                self.append(self.dir().join(path), bytes).await?;
            }
        }
        self.slots.lock().insert(slot, Pushed { files, is_own: false });
        Ok(())
    }

    async fn append(&self, path: PathBuf, bytes: Bytes) -> Result<()> {
        let append = move || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().create(true).append(true).open(path)?.write_all(&bytes)
        };
        blocking(move || append().map_err(failed)).await
    }

    /// Stores the checkpoint in the file `path`, with the files that it needs.
    pub(super) async fn push(&self, path: &Path, companions: Vec<(PathBuf, u64)>) -> Result<()> {
        let lease =
            self.lease.as_ref().ok_or_else(|| Error::other("the checkpoints are not locked"))?;
        let slot = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let before = self.slots.lock().get(&slot).cloned().unwrap_or_default();
        let mut files = Files::new();
        for (file, length) in companions {
            let inner = file.strip_prefix(self.dir()).map_err(Error::other)?.to_owned();
            let known = before.files.get(&inner).cloned().unwrap_or_default();
            let prefix = format!("{slot}.piece.{}", lease.epoch);
            files.insert(inner, self.extend(known, &file, length, &prefix).await?);
        }
        let checkpoint = read(path, 0, u64::MAX).await?;
        let (mut object, listed) = (Vec::new(), serde_json::to_vec(&files).map_err(Error::other)?);
        write(&mut object, FORMAT, &[IDENTITY.as_bytes(), &listed, &checkpoint]).map_err(failed)?;
        let name = format!("{slot}.checkpoint.{}", lease.epoch);
        self.folder.put(&name, object.into()).await?;

        let mut unused: HashSet<_> = match before.is_own {
            true => before.files.into_values().flatten().map(|piece| piece.name).collect(),
            false => self.folder.names().await?.into_iter().collect(),
        };
        // Asked after the listing, so that none of a successor's objects is in it.
        lease.confirm().await?;
        unused
            .retain(|other| *other != name && other.split_once('.').is_some_and(|it| it.0 == slot));
        files.values().flatten().for_each(|piece| drop(unused.take(&piece.name)));
        self.slots.lock().insert(slot, Pushed { files, is_own: true });
        for name in unused {
            self.folder.delete(&name).await?;
        }
        Ok(())
    }

    /// Adds to `pieces` until they hold the first `length` bytes of `file`. A new piece takes in
    /// those before it that are not much larger, so that their number grows with the logarithm.
    async fn extend(
        &self,
        mut pieces: Vec<Piece>,
        file: &Path,
        length: u64,
        prefix: &str,
    ) -> Result<Vec<Piece>> {
        let mut start: u64 = pieces.iter().map(|piece| piece.length).sum();
        while start < length
            && let Some(last) =
                pieces.pop_if(|last| last.length <= (2 * (length - start)).min(LARGEST_PIECE / 2))
        {
            start -= last.length;
        }
        while start < length {
            let size = LARGEST_PIECE.min(length - start);
            let bytes = read(file, start, size).await?;
            let name = format!("{prefix}-{}", self.pieces.fetch_add(1, Ordering::Relaxed));
            pieces.push(Piece { name: name.clone(), length: size, checksum: checksum(&bytes) });
            self.folder.put(&name, bytes).await?;
            start += size;
        }
        Ok(pieces)
    }
}

async fn read(path: &Path, start: u64, most: u64) -> Result<Bytes> {
    let path = path.to_owned();
    let read = move || {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(start))?;
        file.take(most).read_to_end(&mut bytes).map(|_| bytes.into())
    };
    blocking(move || read().map_err(failed)).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let object =
            include_bytes!("../../../tests/fixtures/checkpoint/object-v1/sink-0.checkpoint.1");
        let (files, checkpoint) = unpack(Bytes::from_static(object)).unwrap();
        let [Piece { name, length: 12, checksum: 7 }] = &files[Path::new("sink-0.state-0")][..]
        else {
            panic!("{files:?}")
        };
        assert_eq!((name.as_str(), &checkpoint[..]), ("sink-0.piece.1-0", &b"checkpoint"[..]));
    }
}
