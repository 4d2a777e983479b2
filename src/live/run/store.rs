//! A job's checkpoint directory: its lock, and files that are replaced whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::storage::Folder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::{checksum, parse, write};
use super::mirror::Mirror;
use crate::durable::{create_dir, sync_dir};

/// What a checkpoint is of.
#[derive(Debug, Clone, Copy)]
pub enum Slot {
    /// The pipeline with this number.
    Sink(usize),
    /// The statements of a script that run only once.
    Script,
}

/// The checkpoints of one job.
#[derive(Debug, Clone)]
pub struct Store {
    dir: PathBuf,
    identity: String,
    /// What the names of its files end in, if the job has several pipelines with one number.
    route: String,
    /// If it is set, `dir` is a copy of what an object store keeps.
    mirror: Option<Arc<Mirror>>,
    /// The operating system releases it however the process ends.
    _lock: Option<Arc<File>>,
}

impl Store {
    /// The store in a folder or at a URL, which is locked if the job `writes`. `storage` has the
    /// options of `client.fs.`.
    pub async fn open(
        place: &Path,
        identity: &str,
        writes: bool,
        storage: BTreeMap<String, String>,
    ) -> Result<Self> {
        if !is_url(place) {
            return if writes {
                Self::lock(place, identity)
            } else {
                Ok(Self::inspect(place, identity))
            };
        }
        let url = place.to_string_lossy();
        let mirror = async { Mirror::open(Folder::new(&url, storage)?, writes).await };
        let mirror = mirror.await.map_err(|e| e.context(format_args!("checkpoints at {url}")))?;
        let copy = Self::inspect(mirror.dir(), identity);
        Ok(Self { mirror: Some(Arc::new(mirror)), ..copy })
    }

    /// A store to load from. It creates nothing, and does not disturb a running job.
    pub fn inspect(dir: &Path, identity: &str) -> Self {
        Self {
            dir: dir.to_owned(),
            identity: identity.to_owned(),
            route: String::new(),
            mirror: None,
            _lock: None,
        }
    }

    /// Creates `dir` if need be, and keeps every other copy of the job out of it.
    pub fn lock(dir: &Path, identity: &str) -> Result<Self> {
        let shown = dir.display();
        let failed =
            |e: io::Error| Error::storage(format!("cannot keep checkpoints in {shown}: {e}"));
        create_dir(dir).map_err(failed)?;
        let lock = File::options()
            .create(true)
            .write(true)
            .truncate(false)
            .open(dir.join("lock"))
            .map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { _lock: Some(Arc::new(lock)), ..Self::inspect(dir, identity) }),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                ErrorKind::AlreadyExists,
                format!(
                    "the job is already running: another process holds the lock on {shown}. Stop that one first."
                ),
            )),
            Err(TryLockError::Error(e)) => Err(failed(e)),
        }
    }

    /// The same directory, for slots that belong to something else.
    pub fn owned_by(&self, identity: &str) -> Self {
        Self { identity: identity.to_owned(), ..self.clone() }
    }

    /// The same directory, for the slots of one of the tables that a sink is fed by.
    pub fn for_route(&self, route: &str, identity: &str) -> Self {
        let plain = route.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '_' });
        let route =
            format!("-{}-{:08x}", plain.take(100).collect::<String>(), checksum(route.as_bytes()));
        Self { route, ..self.owned_by(identity) }
    }

    /// Whether the slot `number` has been kept for routes.
    pub fn has_routes(&self, number: usize) -> bool {
        let prefix = format!("sink-{number}-");
        fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| it.file_name().to_string_lossy().starts_with(&prefix))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The names of a slot's other files differ from this in their extension.
    pub(crate) fn path(&self, slot: Slot) -> PathBuf {
        self.dir.join(match slot {
            Slot::Sink(number) => format!("sink-{number}{}.checkpoint", self.route),
            Slot::Script => "script.checkpoint".to_owned(),
        })
    }

    /// The state and attachments in `slot`, if any were saved.
    pub fn load<T: DeserializeOwned>(&self, slot: Slot) -> Result<Option<(T, Vec<Bytes>)>> {
        let path = self.path(slot);
        match fs::read(&path) {
            Ok(bytes) => {
                parse(bytes.into(), &self.identity).map(Some).map_err(|e| e.context(path.display()))
            }
            Err(e) if e.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(e) => {
                Err(Error::storage(format!("cannot read the checkpoint {}: {e}", path.display())))
            }
        }
    }

    /// Replaces what is in `slot`, and blocks until that would survive a power cut.
    pub fn save(
        &self,
        slot: Slot,
        format: u32,
        state: &impl Serialize,
        attachments: &[Bytes],
    ) -> Result<()> {
        self.save_beside(slot, format, state, attachments, || Ok(Vec::new()))
    }

    /// The same for a checkpoint that needs other files of the directory, each up to some length.
    /// They may grow, and never change otherwise.
    pub(super) fn save_beside(
        &self,
        slot: Slot,
        format: u32,
        state: &impl Serialize,
        attachments: &[Bytes],
        companions: impl FnOnce() -> io::Result<Vec<(PathBuf, u64)>>,
    ) -> Result<()> {
        let path = self.path(slot);
        let draft = path.with_extension("draft");
        let replace = || -> io::Result<()> {
            let state = serde_json::to_vec(state)?;
            let mut sections = vec![self.identity.as_bytes(), state.as_slice()];
            sections.extend(attachments.iter().map(|bytes| &bytes[..]));
            let mut out = BufWriter::with_capacity(64 << 10, File::create(&draft)?);
            write(&mut out, format, &sections)?;
            out.flush()?;
            out.get_ref().sync_data()?;
            drop(out);
            fs::rename(&draft, &path)?;
            sync_dir(&self.dir)
        };
        let failed = |e: io::Error| {
            let _ = fs::remove_file(&draft);
            Error::storage(format!(
                "cannot write the checkpoint {}: {e}. Nothing is lost: run the job again once it can be written.",
                path.display()
            ))
        };
        replace().map_err(failed)?;
        let Some(mirror) = self.mirror.clone() else { return Ok(()) };
        let companions = companions().map_err(failed)?;
        runtime::block_on(async move { mirror.push(&path, companions).await })
            .map_err(|e| e.context("cannot write the checkpoint"))
    }
}

/// As a path, a URL would be a folder such as `s3:` on this machine. One that a job has been using
/// as such stays in use.
fn is_url(place: &Path) -> bool {
    place.to_string_lossy().contains("://") && !place.exists()
}

pub(crate) fn check_local(dir: &Path) -> Result<()> {
    if !is_url(dir) {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "a session cannot keep checkpoints at {}: give the path of a folder, or run the script with `fluss-sql job`",
        dir.display()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_is_not_taken_for_a_folder() {
        assert_eq!(
            check_local(Path::new("s3://bucket/job")).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }

    #[test]
    fn lock_keeps_a_second_store_out() {
        let dir = tempfile::tempdir().unwrap();
        let first = Store::lock(dir.path(), "job").unwrap();
        assert_eq!(Store::lock(dir.path(), "job").unwrap_err().kind(), ErrorKind::AlreadyExists);
        drop(first);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn full_disk_leaves_the_last_checkpoint() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::lock(dir.path(), "job").unwrap();
        store.save(Slot::Sink(0), 1, &1, &[Bytes::from("rows")]).unwrap();
        std::os::unix::fs::symlink("/dev/full", dir.path().join("sink-0.draft")).unwrap();
        let message = store.save(Slot::Sink(0), 1, &2, &[]).unwrap_err().to_string();
        assert!(message.contains("No space left"), "{message}");
        assert_eq!(store.load::<i32>(Slot::Sink(0)).unwrap(), Some((1, vec![Bytes::from("rows")])));
    }
}
