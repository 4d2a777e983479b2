//! The sink plugins: their options, and the sink that each stands for.

mod assert;
mod console;
mod files;
mod fluss;

use std::collections::BTreeMap;

use fluss_core::error::{Error, Result};
use fluss_live::sink::{Console, Sink, SinkContext};

use crate::clients::Clients;
use crate::meaning::Meaning;
use crate::placeholders::{self, TablePath};
use crate::plugin::{Plugin, unknown_plugin};
use crate::transforms::Transform;

pub(crate) struct SinkSpec {
    /// What logs and metrics call it.
    pub(crate) name: String,
    pub(crate) identity: String,
    kind: Kind,
}

enum Kind {
    Assert(Box<assert::Rules>),
    Console(Console),
    Fluss(fluss::FlussSinkSpec),
    Files(Box<files::FileSinkSpec>),
}

/// In SeaTunnel, a Fluss sink's table is by default named like the one that feeds it.
fn with_defaults(plugin: &Plugin, meaning: &Meaning) -> Plugin {
    let mut plugin = plugin.clone();
    if meaning.is_seatunnel() && plugin.name.eq_ignore_ascii_case("fluss") {
        for key in ["database", "table"] {
            if plugin.text(key).is_none() {
                plugin.set(key, Some(format!("${{{key}_name}}")));
            }
        }
    }
    plugin
}

impl SinkSpec {
    /// `table` is the one table that feeds the sink, if there is just one.
    pub(crate) fn new(
        plugin: &Plugin,
        table: Option<&TablePath>,
        meaning: &Meaning,
        clients: &Clients,
    ) -> Result<Self> {
        let mut plugin = with_defaults(plugin, meaning);
        placeholders::fill(&mut plugin, table);
        let (name, kind) = match plugin.name.to_lowercase().as_str() {
            "assert" => {
                ("Assert".to_owned(), Kind::Assert(Box::new(assert::Rules::new(&plugin, table)?)))
            }
            "console" => ("Console".to_owned(), Kind::Console(console::console(&plugin)?)),
            "fluss" => {
                let spec = fluss::FlussSinkSpec::new(&plugin, clients)?;
                (spec.table.to_string(), Kind::Fluss(spec))
            }
            name @ ("localfile" | "s3file") => {
                let kind =
                    Kind::Files(Box::new(files::FileSinkSpec::new(&plugin, name == "s3file")?));
                (plugin.require("path")?.to_owned(), kind)
            }
            _ => {
                return Err(unknown_plugin(
                    &plugin,
                    &["Fluss", "Console", "LocalFile", "S3File", "Assert"],
                ));
            }
        };
        if plugin.name.eq_ignore_ascii_case("localfile") {
            // The identity holds the absolute path. Run from another directory, a job with a relative
            // path would not find the drafts that its checkpoint lists.
            for (_, path) in plugin
                .options
                .iter_mut()
                .filter(|(key, path)| key == "path" && !path.trim().is_empty())
            {
                let full =
                    std::path::absolute(path.strip_prefix("file://").unwrap_or(path.as_str()));
                *path = full.map_err(Error::invalid)?.display().to_string();
            }
        }
        let identity = plugin.describe(&[
            "database",
            "table",
            "bucket",
            "path",
            "file_format_type",
            "row_kind_column",
            "partition_by",
            "sink_columns",
        ]);
        Ok(Self { name, identity, kind })
    }

    /// The sink of a table with Flink's `filesystem` connector. Options other than its `path` and
    /// its `format` are those of the file plugins.
    pub(crate) fn of_files(options: &BTreeMap<String, String>) -> Result<Self> {
        let mut plugin = Plugin {
            name: "LocalFile".to_owned(),
            options: options.clone().into_iter().collect(),
            ..Plugin::default()
        };
        let format = plugin.require("format")?.to_owned();
        plugin.set("format", None);
        plugin.set("file_format_type", Some(format));
        let path = plugin.require("path")?.to_owned();
        if let Some(rest) = path.strip_prefix("s3://").or(path.strip_prefix("s3a://")) {
            let (bucket, path) = rest.split_once('/').unwrap_or((rest, "/"));
            "S3File".clone_into(&mut plugin.name);
            plugin.set("bucket", Some(bucket.to_owned()));
            plugin.set("path", Some(path.to_owned()));
        } else if path.contains("://") && !path.starts_with("file://") {
            return Err(Error::unsupported(format!(
                "files are written to a folder or to s3://, and not to {path}"
            )));
        }
        Self::new(&plugin, None, &Meaning::default(), &Clients::default())
    }

    /// Whether the sink that `plugin` describes treats the rows of two tables apart.
    pub(crate) fn tells_tables(plugin: &Plugin, meaning: &Meaning) -> bool {
        plugin.name.eq_ignore_ascii_case("assert")
            || placeholders::are_in(&with_defaults(plugin, meaning))
    }

    /// Checks what `plugin` says about all the `tables` that feed it.
    pub(crate) fn check_tables(plugin: &Plugin, tables: &[String]) -> Result<()> {
        if plugin.name.eq_ignore_ascii_case("assert") {
            assert::check_tables(plugin, tables)
        } else {
            Ok(())
        }
    }

    pub(crate) fn keeps_rows(plugin: &Plugin) -> bool {
        !["console", "assert"].iter().any(|name| plugin.name.eq_ignore_ascii_case(name))
    }

    /// Makes `transforms` give the sink what SeaTunnel's would write, or warns where that is something else.
    pub(crate) async fn adapt(
        &self,
        transforms: &mut [Transform],
        meaning: &Meaning,
    ) -> Result<()> {
        match &self.kind {
            Kind::Fluss(spec) => spec.adapt(transforms, meaning).await?,
            Kind::Files(spec) if meaning.is_seatunnel() && !spec.keeps_kinds() => {
                transforms.iter_mut().for_each(Transform::make_inserts)
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Fluss(_))
    }

    /// Checks the target against the columns and the checkpoint. It changes nothing.
    pub(crate) async fn open(&self, context: SinkContext<'_>) -> Result<Box<dyn Sink>> {
        let sink: Box<dyn Sink> = match &self.kind {
            Kind::Assert(rules) => Box::new(rules.open(context)?),
            Kind::Console(console) => Box::new(*console),
            Kind::Fluss(spec) => Box::new(spec.open(context).await?),
            Kind::Files(spec) => Box::new(spec.open(context)?),
        };
        Ok(sink)
    }
}
