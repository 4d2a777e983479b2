//! The sink plugins, and the two-step commit that they share.
//!
//! ```text
//! write… ─▶ stage ─▶ (the checkpoint is synced) ─▶ publish
//! ```
//!
//! Nothing is visible before `publish`, and publishing twice is the same as once. So a restart
//! publishes whatever its checkpoint holds, and goes on from the checkpoint's positions.

mod appender;
mod console;
mod contract;
mod files;
mod fluss;

use fluss_client::format::TableName;
use fluss_core::error::{Error, Result};

pub(crate) use self::contract::{Sink, SinkContext, Staged};
use crate::clients::Clients;
use crate::placeholders;
use crate::plugin::{Plugin, unknown_plugin};

pub(crate) struct SinkSpec {
    /// What logs and metrics call it.
    pub(crate) name: String,
    pub(crate) identity: String,
    kind: Kind,
}

enum Kind {
    Console(console::Console),
    Fluss(fluss::FlussSinkSpec),
    Files(files::FileSinkSpec),
}

impl SinkSpec {
    /// `table` is the one table that feeds the sink, if there is just one.
    pub(crate) fn new(
        plugin: &Plugin,
        table: Option<&TableName>,
        clients: &mut Clients<'_>,
    ) -> Result<Self> {
        let mut plugin = plugin.clone();
        placeholders::fill(&mut plugin, table);
        let (name, kind) = match plugin.name.to_lowercase().as_str() {
            "console" => ("Console".to_owned(), Kind::Console(console::Console::new(&plugin)?)),
            "fluss" => {
                let spec = fluss::FlussSinkSpec::new(&plugin, clients)?;
                (spec.table.to_string(), Kind::Fluss(spec))
            }
            name @ ("localfile" | "s3file") => {
                let kind = Kind::Files(files::FileSinkSpec::new(&plugin, name == "s3file")?);
                (plugin.require("path")?.to_owned(), kind)
            }
            _ => return Err(unknown_plugin(&plugin, &["Fluss", "Console", "LocalFile", "S3File"])),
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
        ]);
        Ok(Self { name, identity, kind })
    }

    pub(crate) fn is_console(&self) -> bool {
        matches!(self.kind, Kind::Console(_))
    }

    pub(crate) fn is_table(&self) -> bool {
        matches!(self.kind, Kind::Fluss(_))
    }

    /// Checks the target against the columns and the checkpoint. It changes nothing.
    pub(crate) async fn open(&self, context: SinkContext<'_>) -> Result<Box<dyn Sink>> {
        let sink: Box<dyn Sink> = match &self.kind {
            Kind::Console(console) => Box::new(*console),
            Kind::Fluss(spec) => Box::new(spec.open(context).await?),
            Kind::Files(spec) => Box::new(spec.open(context)?),
        };
        Ok(sink)
    }
}
