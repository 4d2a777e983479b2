//! A lake for a local cluster: the plugin that its servers need, and Fluss's own tiering job.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use fluss_core::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::jars::Runtime;
use crate::maven::{maven_closure, maven_jar};

/// The job's program, which Java compiles as it starts.
pub(crate) const PROGRAM: (&str, &str) = ("Tiering.java", include_str!("Tiering.java"));
/// The line that the program prints once the job runs.
pub(crate) const STARTED: &str = "The tiering job has started.";

const FLINK: [&str; 3] = [
    "org.apache.flink:flink-clients:1.20.3",
    "org.apache.flink:flink-connector-base:1.20.3",
    "org.apache.flink:flink-table-common:1.20.3",
];
const HADOOP: [&str; 3] = [
    "org.apache.hadoop:hadoop-client-api:3.3.6",
    "org.apache.hadoop:hadoop-client-runtime:3.3.6",
    "commons-logging:commons-logging:1.2",
];
const PAIMON: &str = "org.apache.paimon:paimon-bundle:1.3.1";

/// The format of a local cluster's lake.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LakeFormat {
    /// Apache Paimon, in a file system catalog.
    Paimon,
    /// Apache Iceberg, in a Hadoop catalog.
    Iceberg,
}

impl fmt::Display for LakeFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Paimon => "paimon",
            Self::Iceberg => "iceberg",
        })
    }
}

impl FromStr for LakeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_named = |format: &Self| text.trim().eq_ignore_ascii_case(&format.to_string());
        let format = [Self::Paimon, Self::Iceberg].into_iter().find(is_named);
        format.ok_or_else(|| Error::invalid(format!("'{text}' is neither 'paimon' nor 'iceberg'")))
    }
}

impl LakeFormat {
    /// What the servers and the job are told of a lake in the cluster's directory.
    pub(crate) fn settings(self, dir: &Path) -> [(String, String); 3] {
        let (key, catalog) = match self {
            Self::Paimon => ("metastore", "filesystem"),
            Self::Iceberg => ("type", "hadoop"),
        };
        [
            ("datalake.format".to_owned(), self.to_string()),
            (format!("datalake.{self}.{key}"), catalog.to_owned()),
            (format!("datalake.{self}.warehouse"), warehouse(dir).display().to_string()),
        ]
    }
}

pub(crate) fn warehouse(dir: &Path) -> PathBuf {
    dir.join("warehouse")
}

/// What a cluster's directory records about its lake.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lake {
    pub format: LakeFormat,
    /// The class path of the tiering job.
    pub jars: Vec<PathBuf>,
}

impl Lake {
    /// Fetches the job's jars, and adds the lake's plugin to those of the servers.
    pub fn resolve(
        format: LakeFormat,
        runtime: &mut Runtime,
        progress: &dyn Fn(&str),
    ) -> Result<Self> {
        let version = &runtime.version;
        if !version.starts_with("0.9.") {
            return Err(Error::unsupported(format!("a local lake needs Fluss 0.9, not {version}")));
        }
        let jar = |artifact: &str| maven_jar(artifact, progress);
        // The plugin's parent POM does not resolve, so its dependencies are named here.
        let mut plugin = vec![jar(&format!("org.apache.fluss:fluss-lake-{format}:{version}"))?];
        for artifact in HADOOP.into_iter().chain((format == LakeFormat::Paimon).then_some(PAIMON)) {
            plugin.push(jar(artifact)?);
        }
        let mut jars = maven_closure("flink-1.20.3", &FLINK, progress)?;
        jars.push(jar(&format!("org.apache.fluss:fluss-flink-1.20:{version}"))?);
        jars.push(jar("org.slf4j:slf4j-simple:1.7.36")?);
        jars.extend(plugin.iter().cloned());
        runtime.jars.extend(plugin);
        Ok(Self { format, jars })
    }
}
