//! Turns a description of a cluster into ports, configuration files and running servers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use fluss_core::error::{Error, Result};

use crate::cluster::{LocalCluster, OnDrop};
use crate::files::{self, cannot};
use crate::jars::Runtime;
use crate::lake::{self, Lake, LakeFormat};
use crate::process::Signal;
use crate::state::{Node, Server, State};
use crate::{launch, probe, process};

const DEFAULT_VERSION: &str = "0.9.1-incubating";
const MAX_TABLET_SERVERS: usize = 64;

/// Settings that a user's configuration may replace.
const DEFAULTS: [(&str, &str); 2] = [
    // After a crash, a lone replica cuts its log back to the last recorded high watermark, so
    // recording it often keeps the loss small.
    ("log.replica.high-watermark.checkpoint-interval", "10ms"),
    ("zookeeper.client.session-timeout", "6s"),
];

/// Settings that users cannot give, because they connect the servers and keep them on loopback.
const RESERVED: [&str; 6] = [
    "bind.listeners",
    "data.dir",
    "internal.listener.name",
    "tablet-server.id",
    "zookeeper.address",
    "zookeeper.path.root",
];

/// Describes a [`LocalCluster`].
#[must_use]
pub struct LocalClusterBuilder {
    dir: PathBuf,
    port: Option<u16>,
    tablet_servers: Option<usize>,
    tablet_ports: Vec<u16>,
    /// Each setting, with the one server that it is meant for, if any.
    config: Vec<(Option<Server>, String, String)>,
    jars: Vec<PathBuf>,
    version: Option<String>,
    lake: Option<LakeFormat>,
    detached: bool,
    temporary: bool,
    progress: Box<dyn Fn(&str) + Send + Sync>,
}

impl fmt::Debug for LocalClusterBuilder {
    // The configuration may hold passwords.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalClusterBuilder").field("dir", &self.dir).finish_non_exhaustive()
    }
}

impl LocalCluster {
    /// Describes a cluster that keeps its files in `dir`.
    pub fn builder(dir: impl AsRef<Path>) -> LocalClusterBuilder {
        LocalClusterBuilder::new(dir.as_ref().to_owned())
    }
}

impl LocalClusterBuilder {
    fn new(dir: PathBuf) -> Self {
        Self {
            dir,
            port: None,
            tablet_servers: None,
            tablet_ports: Vec::new(),
            config: Vec::new(),
            jars: Vec::new(),
            version: None,
            lake: None,
            detached: false,
            temporary: false,
            progress: Box::new(|_| {}),
        }
    }

    /// The coordinator's port. By default, or if it is 0, the coordinator takes its port of the
    /// last run if that is free, and otherwise any free port.
    pub fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    /// How many tablet servers to run. By default as many as in the last run, or one.
    pub fn tablet_servers(mut self, count: usize) -> Self {
        self.tablet_servers = Some(count);
        self
    }

    /// The ports of the tablet servers, by id, for a caller that must know them beforehand.
    pub fn tablet_ports(mut self, ports: &[u16]) -> Self {
        self.tablet_ports = ports.to_vec();
        self
    }

    /// Adds a line to every server's `server.yaml`.
    ///
    /// Clients use the listener named `FLUSS`. `advertised.listeners` goes to the tablet servers
    /// only. `client.security.*` is left out, as the servers reach each other on a plain listener.
    pub fn config(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.config.push((None, key.into(), value.into()));
        self
    }

    /// Adds a line to one server's `server.yaml`.
    pub fn server_config(
        mut self,
        server: Server,
        key: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        self.config.push((Some(server), key.into(), value.into()));
        self
    }

    /// Adds a jar, such as a file system plugin, to the servers' class path.
    pub fn jar(mut self, path: impl Into<PathBuf>) -> Self {
        self.jars.push(path.into());
        self
    }

    /// The Fluss release to fetch, such as `0.7.0`; `0.9.1-incubating` by default.
    ///
    /// `FLUSS_HOME` takes precedence.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// Gives the cluster a lake in its directory, and runs Fluss's tiering job, which copies each table
    /// with `table.datalake.enabled` there. The directory keeps its lake from then on.
    ///
    /// It needs a JDK and Maven, and fetches Flink on the first run.
    pub fn lake(mut self, format: LakeFormat) -> Self {
        self.lake = Some(format);
        self
    }

    /// Whether the servers outlive their handle and this process. By default they die with either.
    pub fn detached(mut self, detached: bool) -> Self {
        self.detached = detached;
        self
    }

    /// Deletes the directory when the handle is dropped or this process ends.
    pub fn temporary(mut self) -> Self {
        self.temporary = true;
        self
    }

    /// Receives a short sentence as each step begins.
    pub fn progress(mut self, progress: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }

    /// Starts the cluster, and returns once a table can be created and written.
    ///
    /// If any of its servers run already, the cluster keeps its configuration and its owner, and
    /// only the missing servers are started. A start that fails leaves no new process behind.
    pub fn start(self) -> Result<LocalCluster> {
        self.check()?;
        let dir = std::path::absolute(&self.dir).map_err(cannot("find", &self.dir))?;
        check_text("the cluster's directory", dir.to_str().unwrap_or_default())?;
        fs::create_dir_all(&dir).map_err(cannot("create", &dir))?;
        let _lock = files::lock(&dir, || (self.progress)("Waiting for another start or stop"))?;
        process::call_off_sweeper(&dir);

        let (mut state, on_drop) = match State::load(&dir)? {
            Some(state) if state.nodes.iter().any(|node| node.running().is_some()) => {
                self.check_running(&state)?;
                state.nodes.iter().try_for_each(|node| launch::signal(node, Signal::Resume))?;
                (state, OnDrop::Nothing)
            }
            last => {
                let on_drop = self.on_drop(&dir, last.is_some())?;
                (self.lay_out(&dir, last.as_ref())?, on_drop)
            }
        };
        let missing = state.nodes.iter().filter(|node| node.running().is_none());
        let missing: Vec<Server> = missing.map(|node| node.server).collect();
        let leashes = if missing.is_empty() {
            Vec::new()
        } else {
            launch::start(&dir, &mut state, &missing, &*self.progress)?
        };
        LocalCluster::new(dir, &state, on_drop, leashes)
    }

    fn check(&self) -> Result<()> {
        if !cfg!(unix) {
            return Err(Error::unsupported(
                "a local Fluss needs Linux or macOS. Use WSL, or connect to a running cluster.",
            ));
        }
        if self.temporary && self.detached {
            return Err(Error::invalid("a local Fluss cannot be both temporary and detached"));
        }
        for (_, key, value) in &self.config {
            if RESERVED.contains(&key.trim()) {
                return Err(Error::invalid(format!(
                    "a local Fluss sets '{key}' itself. Remove that setting."
                )));
            }
            check_text("a setting's name", key)?;
            check_text(&format!("the value of '{key}'"), value)?;
        }
        Ok(())
    }

    /// Refuses a running cluster whose port, size, version or lake is not what this builder asks for.
    fn check_running(&self, state: &State) -> Result<()> {
        let port = state.node(Server::Coordinator)?.port;
        let count = state.tablet_count();
        let difference = if self.port.is_some_and(|wanted| wanted != 0 && wanted != port) {
            format!("on port {port}")
        } else if self.tablet_servers.is_some_and(|wanted| wanted != count) {
            format!("with {count} tablet servers")
        } else if self.version.as_ref().is_some_and(|wanted| *wanted != state.runtime.version) {
            format!("at version {}", state.runtime.version)
        } else if self.lake.is_some() && self.lake != state.lake.as_ref().map(|lake| lake.format) {
            state
                .lake
                .as_ref()
                .map_or("without a lake".to_owned(), |l| format!("with {}", l.format))
        } else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "the local Fluss in '{}' is already running {difference}. Stop it first, or use \
             another directory.",
            self.dir.display()
        )))
    }

    fn on_drop(&self, dir: &Path, holds_cluster: bool) -> Result<OnDrop> {
        if !self.temporary {
            return Ok(if self.detached { OnDrop::Nothing } else { OnDrop::Stop });
        }
        let mut entries = fs::read_dir(dir).map_err(cannot("list", dir))?.flatten();
        if !holds_cluster && entries.any(|entry| entry.file_name() != ".lock") {
            return Err(Error::invalid(format!(
                "'{}' holds files that a temporary cluster would delete. Use an empty directory.",
                dir.display()
            )));
        }
        process::sweeper(dir).map(OnDrop::Delete).map_err(cannot("watch", dir))
    }

    /// Finds the jars, chooses the ports and writes each server's configuration.
    fn lay_out(&self, dir: &Path, last: Option<&State>) -> Result<State> {
        let fewest = last.map_or(1, State::tablet_count).max(self.tablet_ports.len());
        let count = self.tablet_servers.unwrap_or(fewest);
        if !(fewest..=MAX_TABLET_SERVERS).contains(&count) {
            return Err(Error::invalid(format!(
                "the local Fluss in '{}' needs from {fewest} to {MAX_TABLET_SERVERS} tablet \
                 servers, not {count}",
                dir.display()
            )));
        }
        let version = self.version.as_deref().unwrap_or(DEFAULT_VERSION);
        let mut runtime = Runtime::resolve(version, &*self.progress)?;
        let own_jars =
            self.jars.iter().map(|jar| fs::canonicalize(jar).map_err(cannot("find", jar)));
        let own_jars = own_jars.collect::<Result<Vec<_>>>()?;
        runtime.jars.extend(own_jars.iter().cloned());
        let lake = self.lake_format(dir, last)?;
        let mut lake =
            lake.map(|lake| Lake::resolve(lake, &mut runtime, &*self.progress)).transpose()?;
        let mut nodes = self.nodes(count, last)?;
        if let Some(lake) = &mut lake {
            lake.jars.extend(own_jars);
            nodes.push(Node {
                server: Server::Tiering,
                port: 0,
                internal_port: None,
                process: None,
            });
        }
        let state = State::new(self.detached, runtime, lake, nodes);
        for node in &state.nodes {
            let home = node.server.home(dir);
            let files = match node.server {
                Server::ZooKeeper => vec![("zoo.cfg", zoo_cfg(node.port))],
                Server::Tiering => vec![
                    ("job.yaml", self.yaml(dir, &state, node)?),
                    (lake::PROGRAM.0, lake::PROGRAM.1.to_owned()),
                ],
                _ => vec![("server.yaml", self.yaml(dir, &state, node)?)],
            };
            let mut folder = fs::DirBuilder::new();
            // The configuration and the log may hold passwords.
            #[cfg(unix)]
            std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
            folder.recursive(true).create(&home).map_err(cannot("create", &home))?;
            for (name, text) in files {
                let path = home.join(name);
                fs::write(&path, text).map_err(cannot("write", &path))?;
            }
        }
        state.save(dir)?;
        Ok(state)
    }

    /// Tables remember the format of the lake that they were made with, so a directory keeps it.
    fn lake_format(&self, dir: &Path, last: Option<&State>) -> Result<Option<LakeFormat>> {
        match (last.and_then(|state| state.lake.as_ref()), self.lake) {
            (Some(Lake { format, .. }), Some(wanted)) if *format != wanted => {
                Err(Error::invalid(format!(
                    "the local Fluss in '{}' has its lake in {format}. Use another directory for {wanted}.",
                    dir.display()
                )))
            }
            (last, wanted) => Ok(wanted.or(last.map(|lake| lake.format))),
        }
    }

    fn nodes(&self, tablets: usize, last: Option<&State>) -> Result<Vec<Node>> {
        let mut taken: Vec<u16> = self.tablet_ports.iter().copied().chain(self.port).collect();
        let mut choose = |remembered: Option<u16>| -> Result<u16> {
            // These ports lie below the range that outgoing connections use. In that range a
            // connection could take a server's port while the server starts or is down.
            let random = std::iter::repeat_with(|| rand::random_range(20_000..32_000_u16));
            let port = (remembered.into_iter().chain(random.take(1000)))
                .find(|port| !taken.contains(port) && probe::is_free(*port))
                .ok_or_else(|| {
                    Error::unavailable("127.0.0.1 has no free port for a local Fluss")
                })?;
            taken.push(port);
            Ok(port)
        };
        let mut nodes = Vec::new();
        let tablets = (0..).map(Server::Tablet).take(tablets);
        for server in [Server::ZooKeeper, Server::Coordinator].into_iter().chain(tablets) {
            let before = last.and_then(|state| state.node(server).ok());
            let wanted = match server {
                Server::ZooKeeper | Server::Tiering => None,
                Server::Coordinator => self.port,
                Server::Tablet(id) => self.tablet_ports.get(id as usize).copied(),
            };
            let port = match wanted {
                None | Some(0) => choose(before.map(|node| node.port))?,
                Some(port) => port,
            };
            let internal_port = match server {
                Server::ZooKeeper => None,
                _ => Some(choose(before.and_then(|node| node.internal_port))?),
            };
            nodes.push(Node { server, port, internal_port, process: None });
        }
        Ok(nodes)
    }

    /// The settings of a Fluss server, or of the tiering job.
    fn yaml(&self, dir: &Path, state: &State, node: &Node) -> Result<String> {
        let (server, port) = (node.server, node.port);
        let lake = state.lake.as_ref().map(|lake| lake.format.settings(dir));
        let mut settings: BTreeMap<_, _> =
            lake.iter().flatten().map(|(key, value)| (key.as_str(), value.clone())).collect();
        if let Some(internal) = node.internal_port {
            settings.extend(DEFAULTS.map(|(key, value)| (key, value.to_owned())));
            settings.extend([
                (
                    "bind.listeners",
                    format!("FLUSS://127.0.0.1:{port},INTERNAL://127.0.0.1:{internal}"),
                ),
                ("internal.listener.name", "INTERNAL".to_owned()),
                ("zookeeper.address", format!("127.0.0.1:{}", state.node(Server::ZooKeeper)?.port)),
                ("data.dir", server.home(dir).join("data").display().to_string()),
                ("remote.data.dir", dir.join("remote").display().to_string()),
            ]);
        } else {
            let coordinator = state.node(Server::Coordinator)?;
            let port = coordinator.internal_port.unwrap_or(coordinator.port);
            settings.insert("bootstrap.servers", format!("127.0.0.1:{port}"));
            settings.insert("tiering.poll.table.interval", "500ms".to_owned());
        }
        if let Server::Tablet(id) = server {
            settings.insert("tablet-server.id", id.to_string());
        }
        for (only, key, value) in &self.config {
            let applies = match only {
                Some(only) => *only == server,
                None if server == Server::Tiering => key.starts_with("datalake."),
                None if key == "advertised.listeners" => server != Server::Coordinator,
                None => !key.starts_with("client.security."),
            };
            if applies {
                settings.insert(key.as_str(), value.clone());
            }
        }
        let lines: Vec<_> =
            settings.iter().map(|(key, value)| format!("{key}: {value}\n")).collect();
        Ok(lines.concat())
    }
}

fn zoo_cfg(port: u16) -> String {
    format!(
        "dataDir=./data\nclientPort={port}\nclientPortAddress=127.0.0.1\ntickTime=500\n\
         maxSessionTimeout=600000\nmaxClientCnxns=0\nautopurge.purgeInterval=24\n"
    )
}

/// Refuses text that `server.yaml` cannot hold. Fluss reads the file by lines, cuts each line at a
/// `#`, and knows no quoting.
fn check_text(what: &str, text: &str) -> Result<()> {
    if text.trim().is_empty() || text.contains(['#', '\n', '\r']) {
        return Err(Error::invalid(format!(
            "{what} must be UTF-8 text that is not blank and has no '#' or line break, since \
             Fluss's server.yaml cannot hold anything else"
        )));
    }
    Ok(())
}
