//! The folder of the cache: private to its owner, and bounded by evicting what was used longest ago.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::options::ClientOptions;

/// The version of all files. Each version has a folder of its own.
pub(super) const VERSION: u8 = 1;
/// About what a file takes beyond its length.
pub(super) const FILE_BYTES: u64 = 4096;
/// By how much the times of files can lag behind the clock.
const CLOCK_SLACK: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(in crate::cache) struct Directory {
    path: PathBuf,
    capacity: u64,
    /// The Fluss user whose rows are stored.
    user: String,
    is_usable: OnceLock<bool>,
    usage: Mutex<Usage>,
}

#[derive(Debug, Default)]
struct Usage {
    /// What the last survey found, if there was one.
    found: Option<u64>,
    /// What this connection has written since.
    written: u64,
    /// When the scan began for which nothing more could be evicted.
    exhausted_for: Option<SystemTime>,
}

/// One scan's access to the folder.
#[derive(Debug, Clone)]
pub(in crate::cache) struct Disk {
    directory: Arc<Directory>,
    began: SystemTime,
}

impl Directory {
    /// `None` if the options name no folder.
    pub(in crate::cache) fn of(options: &ClientOptions) -> Option<Arc<Self>> {
        let parent = options.cache_dir.as_ref().filter(|_| options.cache_disk_bytes > 0)?;
        let owner = rustix::process::geteuid().as_raw();
        Some(Arc::new(Self {
            path: parent.join(format!("fluss-cache-v{VERSION}-{owner}")),
            capacity: options.cache_disk_bytes as u64,
            user: options.user().to_owned(),
            is_usable: OnceLock::new(),
            usage: Mutex::default(),
        }))
    }

    pub(in crate::cache) fn visit(self: &Arc<Self>) -> Disk {
        Disk { directory: Arc::clone(self), began: SystemTime::now() - CLOCK_SLACK }
    }

    /// Makes the folder, or checks that nobody else can read or plant files in it.
    fn prepare(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let found = fs::symlink_metadata(&self.path)?;
        let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
        match is_ours && found.mode() & 0o077 == 0 {
            true => Ok(()),
            false => Err(io::Error::other("it must be a folder that only its owner can enter")),
        }
    }

    /// Deletes the files last used before `before`, the oldest first, until the rest take no more
    /// than `limit`. Gives what they take.
    fn evict(&self, limit: u64, before: SystemTime) -> io::Result<u64> {
        let mut files = Vec::new();
        // Another process may delete a file at any moment.
        for entry in fs::read_dir(&self.path)?.flatten() {
            if let Ok(found) = entry.metadata() {
                files.push((found.modified()?, found.len() + FILE_BYTES, entry.path()));
            }
        }
        files.sort_unstable();
        let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (_, bytes, path) in files.iter().take_while(|(used, ..)| *used < before) {
            if total > limit {
                let _ = fs::remove_file(path);
                total -= bytes;
            }
        }
        Ok(total)
    }
}

impl Disk {
    pub(super) fn user(&self) -> &str {
        &self.directory.user
    }

    pub(super) fn capacity(&self) -> u64 {
        self.directory.capacity
    }

    /// The path of a file, unless the folder cannot be used.
    pub(super) fn path(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let Directory { path, is_usable, .. } = &*self.directory;
        let check = || {
            let prepared = self.directory.prepare();
            prepared.inspect_err(|e| log::warn!("no cache in {}: {e}", path.display())).is_ok()
        };
        is_usable.get_or_init(check).then(|| path.join(name))
    }

    /// The path for a new file. The folder is made again if it has been deleted.
    pub(super) fn new_path(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        self.path(name).filter(|_| self.directory.prepare().is_ok())
    }

    /// Whether `bytes` more may be written, with all files staying within `limit`.
    ///
    /// Only files last used before this scan are evicted, so that a table larger than the cache keeps
    /// its first part. Other processes write too, so the folder is surveyed again now and then.
    pub(super) fn make_room(&self, bytes: u64, limit: u64) -> bool {
        let (mut usage, step) = (self.directory.usage.lock(), self.capacity() / 32);
        let fits = |usage: &Usage| usage.found.is_some_and(|f| f + usage.written + bytes <= limit);
        let may_evict = usage.exhausted_for != Some(self.began);
        if usage.written > step || (!fits(&usage) && may_evict) {
            let left = self.directory.evict(limit.saturating_sub(bytes + step), self.began);
            (usage.found, usage.written) = (left.ok(), 0);
            usage.exhausted_for = (!fits(&usage)).then_some(self.began);
        }
        let is_granted = fits(&usage);
        usage.written += if is_granted { bytes } else { 0 };
        is_granted
    }
}
