//! Keeps a second copy of a job out of a folder in an object store.
//!
//! Each run creates the object `lock.EPOCH`, with the next number, and rewrites it while it lives.
//! Another run may begin once that object is released, or has stood still for a while. The first
//! may then only have been paused, so a run also asks after each checkpoint whether its epoch is
//! still the last, and publishes nothing otherwise. Safety thus rests on no clock.

use std::time::{Duration, Instant};

use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::{self, Task};
use fluss_core::storage::Folder;

const BEAT: Duration = Duration::from_secs(2);
/// For how long a lock stands still before its holder counts as dead.
const SILENCE: Duration = Duration::from_secs(10);
const RELEASED: &str = "released";

pub(super) struct Lease {
    folder: Folder,
    pub(super) epoch: u64,
    heartbeat: Option<Task<()>>,
}

fn name(epoch: u64) -> String {
    format!("lock.{epoch}")
}

async fn epochs(folder: &Folder) -> Result<Vec<u64>> {
    let names = folder.names().await?;
    Ok(names.iter().filter_map(|name| name.strip_prefix("lock.")?.parse().ok()).collect())
}

fn is_running() -> Error {
    let message =
        "the job is already running: another process holds the lock. Stop that one first.";
    Error::new(ErrorKind::AlreadyExists, message)
}

/// Returns once the run with `epoch` has ended.
async fn outwait(folder: &Folder, epoch: u64) -> Result<()> {
    let (began, first) = (Instant::now(), folder.get(&name(epoch)).await?);
    let mut now = first.clone();
    while now.as_deref() != Some(RELEASED.as_bytes()) {
        if now != first {
            return Err(is_running());
        }
        if began.elapsed() > SILENCE {
            log::warn!("the last run has been silent for {SILENCE:?}, so this one takes over");
            break;
        }
        runtime::sleep(BEAT / 4).await;
        now = folder.get(&name(epoch)).await?;
    }
    Ok(())
}

impl Lease {
    pub(super) async fn take(folder: &Folder) -> Result<Self> {
        let earlier = epochs(folder).await?;
        let last = earlier.iter().copied().max();
        if let Some(last) = last {
            outwait(folder, last).await?;
        }
        let epoch = last.map_or(1, |last| last.saturating_add(1));
        if !folder.create(&name(epoch), Bytes::from("0")).await? {
            return Err(is_running());
        }
        let beating = folder.clone();
        let heartbeat = runtime::spawn(async move {
            for beat in 1_u64.. {
                runtime::sleep(BEAT).await;
                if let Err(error) = beating.put(&name(epoch), beat.to_string().into()).await {
                    log::warn!("cannot renew the lock on the checkpoints: {error}");
                }
            }
            Ok(())
        });
        let lease = Self { folder: folder.clone(), epoch, heartbeat: Some(heartbeat) };
        if folder.create(&name(epoch), Bytes::from("0")).await? {
            return Err(Error::unsupported(
                "the store ignores If-None-Match, so it cannot keep a second copy of the job out. \
                 Use a newer version of it, or a mounted volume.",
            ));
        }
        lease.confirm().await?;
        for epoch in earlier {
            folder.delete(&name(epoch)).await?;
        }
        Ok(lease)
    }

    /// Fails if a later run has begun.
    pub(super) async fn confirm(&self) -> Result<()> {
        match epochs(&self.folder).await?.into_iter().max() {
            Some(last) if last == self.epoch => Ok(()),
            _ => Err(Error::new(
                ErrorKind::AlreadyExists,
                "another copy of the job has taken over, as this one was silent for too long",
            )),
        }
    }
}

/// Spares the next run its wait. The process may end right afterwards, so this blocks, briefly.
impl Drop for Lease {
    fn drop(&mut self) {
        self.heartbeat = None;
        let (folder, name) = (self.folder.clone(), name(self.epoch));
        let (done, is_done) = std::sync::mpsc::channel();
        let release =
            async move { Ok(done.send(folder.put(&name, RELEASED.into()).await).is_ok()) };
        runtime::spawn(release).detach();
        let _ = is_done.recv_timeout(BEAT);
    }
}
