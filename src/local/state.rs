//! What a cluster's directory records about it.

use std::fmt::{self, Display};
use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use fluss_core::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::files::cannot;
use crate::jars::Runtime;
use crate::lake::Lake;
use crate::process::Process;

const FILE: &str = "cluster.json";
/// The latest format. Only a cluster with a lake needs more than format 1.
const FORMAT: u64 = 2;

/// One process of a cluster.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Server {
    /// Keeps the cluster's metadata.
    ZooKeeper,
    /// Creates tables and elects the leaders of buckets.
    Coordinator,
    /// Stores buckets. Ids count from 0.
    Tablet(u32),
    /// Copies tables into the lake, if the cluster has one.
    Tiering,
}

impl Server {
    /// The folder with this server's configuration, log and data.
    pub(crate) fn home(self, dir: &Path) -> PathBuf {
        dir.join(match self {
            Self::ZooKeeper => "zookeeper".to_owned(),
            Self::Coordinator => "coordinator".to_owned(),
            Self::Tablet(id) => format!("tablet-{id}"),
            Self::Tiering => "tiering".to_owned(),
        })
    }
}

impl Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZooKeeper => f.pad("ZooKeeper"),
            Self::Coordinator => f.pad("coordinator"),
            Self::Tablet(id) => f.pad(&format!("tablet server {id}")),
            Self::Tiering => f.pad("tiering job"),
        }
    }
}

/// A server, its ports, and the process last started for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Node {
    pub server: Server,
    /// 0 for the tiering job, which serves no client.
    pub port: u16,
    /// The port on which Fluss servers reach each other, without the proxies and authentication
    /// that are set up for clients.
    pub internal_port: Option<u16>,
    pub process: Option<Process>,
}

impl Node {
    /// The process, if it still runs.
    pub fn running(&self) -> Option<&Process> {
        self.process.as_ref().filter(|process| process.is_running())
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> + use<> {
        std::iter::once(self.port).chain(self.internal_port).filter(|port| *port != 0)
    }
}

/// All that another process needs to find a cluster, stop it or restart its servers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct State {
    format: u64,
    pub detached: bool,
    pub runtime: Runtime,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lake: Option<Lake>,
    /// ZooKeeper, the coordinator, the tablet servers by id, then any tiering job.
    pub nodes: Vec<Node>,
}

impl State {
    pub fn new(detached: bool, runtime: Runtime, lake: Option<Lake>, nodes: Vec<Node>) -> Self {
        Self { format: if lake.is_some() { 2 } else { 1 }, detached, runtime, lake, nodes }
    }

    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        match fs::read(&path) {
            Ok(bytes) => Self::parse(&bytes).map(Some).map_err(|e| e.context(path.display())),
            Err(error) if error.kind() == NotFound => Ok(None),
            Err(error) => Err(cannot("read", &path)(error)),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |error: serde_json::Error| {
            Error::corrupt(format!(
                "the file is damaged ({error}). End the cluster's Java processes and delete the \
                 file; the tables are kept."
            ))
        };
        let json: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
        match json.get("format").and_then(serde_json::Value::as_u64) {
            Some(format) if !(1..=FORMAT).contains(&format) => Err(Error::unsupported(format!(
                "the file has format {format}, but this version reads up to format {FORMAT}. Upgrade, \
                 or use another directory."
            ))),
            _ => serde_json::from_value(json).map_err(damaged),
        }
    }

    /// Replaces the record in one step, so that readers need no lock.
    pub fn save(&self, dir: &Path) -> Result<()> {
        let (draft, path) = (dir.join("cluster.json.new"), dir.join(FILE));
        let json = serde_json::to_vec_pretty(self).map_err(Error::other)?;
        fs::write(&draft, json)
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(cannot("write", &path))
    }

    pub fn node(&self, server: Server) -> Result<&Node> {
        self.nodes.iter().find(|node| node.server == server).ok_or_else(|| {
            let count = self.tablet_count();
            Error::not_found(format!(
                "the local cluster has no {server}: it has {count} tablet servers, counted from 0"
            ))
        })
    }

    pub fn tablet_count(&self) -> usize {
        self.nodes.iter().filter(|node| matches!(node.server, Server::Tablet(_))).count()
    }
}

#[cfg(test)]
mod tests {
    use fluss_core::error::ErrorKind;

    use super::*;

    const FORMAT_1: &str = r#"{
        "format": 1,
        "detached": true,
        "runtime": {"java": "java", "version": "0.9.1-incubating", "jars": ["/a b/server.jar"]},
        "nodes": [
            {"server": "zookeeper", "port": 21000, "internal_port": null, "process": null},
            {"server": "coordinator", "port": 9123, "internal_port": 21001, "process": null},
            {"server": {"tablet": 0}, "port": 21002, "internal_port": 21003,
             "process": {"pid": 1, "mark": "5f0c7d1e"}}
        ]
    }"#;

    const FORMAT_2: &str = r#"{
        "format": 2,
        "detached": true,
        "runtime": {"java": "java", "version": "0.9.1-incubating", "jars": ["/server.jar"]},
        "lake": {"format": "iceberg", "jars": ["/flink.jar"]},
        "nodes": [
            {"server": "zookeeper", "port": 21000, "internal_port": null, "process": null},
            {"server": "coordinator", "port": 9123, "internal_port": 21001, "process": null},
            {"server": {"tablet": 0}, "port": 21002, "internal_port": 21003, "process": null},
            {"server": "tiering", "port": 0, "internal_port": null, "process": null}
        ]
    }"#;

    #[test]
    fn every_format_is_read_and_written_unchanged() {
        for text in [FORMAT_1, FORMAT_2] {
            let state = State::parse(text.as_bytes()).unwrap();
            assert_eq!(
                (state.node(Server::Coordinator).unwrap().port, state.tablet_count()),
                (9123, 1)
            );
            let fixture: serde_json::Value = serde_json::from_str(text).unwrap();
            assert_eq!(serde_json::to_value(&state).unwrap(), fixture);
        }
    }

    #[test]
    fn recycled_pid_is_not_a_running_server() {
        let state = State::parse(FORMAT_1.as_bytes()).unwrap();
        assert!(state.node(Server::Tablet(0)).unwrap().running().is_none());
    }

    #[test]
    fn later_format_and_damage_are_told_apart() {
        let kind = |text: &str| State::parse(text.as_bytes()).unwrap_err().kind();
        assert_eq!(kind(r#"{"format": 3}"#), ErrorKind::Unsupported);
        assert_eq!(kind(r#"{"format": 1}"#), ErrorKind::Corrupt);
        assert_eq!(kind(""), ErrorKind::Corrupt);
    }
}
