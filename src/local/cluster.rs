//! The handle to a local cluster: where it is, how it is, and how to stop or disturb it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fluss_core::error::{Error, Result};
use parking_lot::Mutex;

use crate::files::{self, cannot, env_path};
use crate::lake::{self, LakeFormat};
use crate::launch;
use crate::process::{Leash, Signal};
use crate::state::{Server, State};

/// Whether a server runs, and where clients reach it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Which server this is.
    pub server: Server,
    /// Its process id, if it runs or is paused.
    pub pid: Option<u32>,
    /// Its port on 127.0.0.1, or 0 for the tiering job.
    pub port: u16,
}

/// What dropping a handle does.
#[derive(Debug)]
pub(crate) enum OnDrop {
    Nothing,
    Stop,
    /// Kills the servers and deletes the directory. If this process ends without dropping the
    /// handle, the leash's watchdog deletes the directory.
    Delete(Leash),
}

/// A Fluss cluster on this machine.
///
/// The handle that started a cluster stops it when dropped, unless the cluster is
/// [detached](crate::LocalClusterBuilder::detached).
#[derive(Debug)]
pub struct LocalCluster {
    dir: PathBuf,
    port: u16,
    on_drop: OnDrop,
    leashes: Mutex<Vec<Leash>>,
}

impl LocalCluster {
    /// The cluster recorded in `dir`, running or not. Dropping this handle does not stop it.
    pub fn open(dir: impl AsRef<Path>) -> Result<Option<Self>> {
        let dir = std::path::absolute(dir.as_ref()).map_err(cannot("find", dir.as_ref()))?;
        let Some(state) = State::load(&dir)? else { return Ok(None) };
        Self::new(dir, &state, OnDrop::Nothing, Vec::new()).map(Some)
    }

    /// `FLUSS_LOCAL_DIR`, or else `datafusion-fluss/local` in the user's data directory.
    pub fn default_dir() -> Result<PathBuf> {
        env_path("FLUSS_LOCAL_DIR")
            .or_else(|| Some(dirs::data_dir()?.join("datafusion-fluss/local")))
            .ok_or_else(|| {
                Error::not_found("there is no directory for a local Fluss. Set FLUSS_LOCAL_DIR.")
            })
    }

    pub(crate) fn new(
        dir: PathBuf,
        state: &State,
        on_drop: OnDrop,
        leashes: Vec<Leash>,
    ) -> Result<Self> {
        let port = state.node(Server::Coordinator)?.port;
        Ok(Self { dir, port, on_drop, leashes: Mutex::new(leashes) })
    }

    /// The value for a client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// The directory with all of the cluster's files.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where snapshots and tiered segments go, unless `remote.data.dir` is configured.
    pub fn remote_data_dir(&self) -> PathBuf {
        self.dir.join("remote")
    }

    /// Where the lake's tables go, if the cluster has a lake and no other place is configured.
    pub fn warehouse_dir(&self) -> PathBuf {
        lake::warehouse(&self.dir)
    }

    /// The format of its lake, if it has one.
    pub fn lake(&self) -> Option<LakeFormat> {
        Some(self.state().ok()?.lake?.format)
    }

    /// ZooKeeper, the coordinator, each tablet server and any tiering job; nothing if the directory is gone.
    pub fn status(&self) -> Vec<ServerStatus> {
        let nodes = self.state().map(|state| state.nodes).unwrap_or_default();
        nodes
            .iter()
            .map(|node| ServerStatus {
                server: node.server,
                pid: node.running().map(|process| process.pid),
                port: node.port,
            })
            .collect()
    }

    /// Whether every server has a process.
    pub fn is_running(&self) -> bool {
        let status = self.status();
        !status.is_empty() && status.iter().all(|server| server.pid.is_some())
    }

    /// Shuts down the servers that run, and keeps their data.
    pub fn stop(&self) -> Result<()> {
        let (_lock, state) = self.lock()?;
        launch::stop(&state)?;
        self.leashes.lock().clear();
        Ok(())
    }

    /// Ends a server with SIGKILL, as a crash would.
    pub fn kill(&self, server: Server) -> Result<()> {
        let (_lock, state) = self.lock()?;
        launch::kill(state.node(server)?)
    }

    /// Kills a server if it runs, starts it on the same ports, and waits until it has rejoined.
    pub fn restart(&self, server: Server) -> Result<()> {
        let (_lock, mut state) = self.lock()?;
        launch::kill(state.node(server)?)?;
        let leashes = launch::start(&self.dir, &mut state, &[server], &|_| {})?;
        self.leashes.lock().extend(leashes);
        Ok(())
    }

    /// Freezes a server with SIGSTOP: its connections stay open, but it answers nothing.
    pub fn pause(&self, server: Server) -> Result<()> {
        self.signal(server, Signal::Pause)
    }

    /// Lets a paused server go on.
    pub fn resume(&self, server: Server) -> Result<()> {
        self.signal(server, Signal::Resume)
    }

    fn signal(&self, server: Server, signal: Signal) -> Result<()> {
        let state = self.state()?;
        let node = state.node(server)?;
        if node.running().is_none() {
            return Err(Error::unavailable(format!("the local {server} is not running")));
        }
        launch::signal(node, signal)
    }

    /// Reads the record afresh, since another process may have changed the cluster.
    fn state(&self) -> Result<State> {
        State::load(&self.dir)?.ok_or_else(|| {
            Error::not_found(format!("there is no local Fluss in '{}'", self.dir.display()))
        })
    }

    fn lock(&self) -> Result<(File, State)> {
        Ok((files::lock(&self.dir, || {})?, self.state()?))
    }

    fn delete(&self, sweeper: Leash) -> Result<()> {
        let (_lock, state) = self.lock()?;
        // The data is about to go, so a graceful stop would only take longer.
        state.nodes.iter().rev().try_for_each(launch::kill)?;
        fs::remove_dir_all(&self.dir).map_err(cannot("delete", &self.dir))?;
        sweeper.release();
        Ok(())
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        let outcome = match std::mem::replace(&mut self.on_drop, OnDrop::Nothing) {
            OnDrop::Nothing => Ok(()),
            OnDrop::Stop => self.stop(),
            OnDrop::Delete(sweeper) => self.delete(sweeper),
        };
        if let Err(error) = outcome {
            log::warn!("stopping the local Fluss: {error}");
        }
    }
}
