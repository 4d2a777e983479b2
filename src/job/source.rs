//! The source plugins: their options, and the [`Source`] that each stands for.

use std::sync::Arc;

use super::file::Plugin;
use super::spec::{Clients, OUTPUT, unknown_plugin};
use crate::error::{Error, Result};
use crate::fluss::{FlussConnection, FlussSource, ReadSpec, TableName, Tables};
use crate::options::parse_bool;
use crate::source::{Source, StartCursor, StopCursor};
use crate::table::FlussTableBuilder;

const FLUSS: &[&str] = &["bootstrap.servers", "client.config.", "start_mode", "start"];
/// With the start, these say which rows are read.
const FLUSS_RANGE: &[&str] = &["database", "table", "tables", "pattern", "stop", "metadata"];
const FLUSS_CLIENT: &[&str] =
    &["poll.timeout.ms", "auto.offset.reset", "scan.partition.discovery.interval"];

#[derive(Clone)]
pub(super) struct SourceSpec {
    pub(super) identity: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Fluss(FlussConnection, ReadSpec),
    #[cfg(feature = "pulsar")]
    Pulsar(std::collections::BTreeMap<String, String>, bool),
}

pub(super) struct Opened {
    pub(super) source: Arc<dyn Source>,
    /// The primary key of a table whose updates come without their `-U`.
    pub(super) wal_key: Option<Vec<String>>,
    /// The id and creation time of each Fluss table that it reads.
    pub(super) tables: Vec<(i64, i64)>,
}

impl SourceSpec {
    pub(super) fn new(plugin: &Plugin, streaming: bool, clients: &mut Clients<'_>) -> Result<Self> {
        if plugin.get("metadata_datasource_id")?.is_some() {
            return Err(Error::unsupported(
                "option 'metadata_datasource_id' is not supported: there is no metadata service. Give the connection's options here.",
            ));
        }
        match plugin.name.to_lowercase().as_str() {
            "fluss" => fluss(plugin, streaming, clients),
            #[cfg(feature = "pulsar")]
            "pulsar" => pulsar(plugin, streaming),
            #[cfg(not(feature = "pulsar"))]
            "pulsar" => Err(Error::unsupported(
                "this build cannot read Pulsar. Build it with the cargo feature 'pulsar'.",
            )),
            _ => Err(unknown_plugin(plugin, &["Fluss", "Pulsar"])),
        }
    }

    /// The table, if this reads just one.
    pub(super) fn only_table(&self) -> Option<&TableName> {
        match &self.kind {
            Kind::Fluss(_, ReadSpec { tables: Tables::List(names), .. }) if names.len() == 1 => {
                names.first()
            }
            _ => None,
        }
    }

    pub(super) async fn open(&self) -> Result<Opened> {
        match &self.kind {
            Kind::Fluss(connection, spec) => {
                let source = FlussSource::load(connection, spec.clone()).await?;
                let wal_key = source.tables().iter().find_map(|table| {
                    let image = table.definition.properties.get("table.changelog.image")?;
                    (table.has_primary_key() && image.eq_ignore_ascii_case("wal"))
                        .then(|| table.definition.primary_key.clone())
                });
                let tables =
                    source.tables().iter().map(|table| (table.id, table.created)).collect();
                Ok(Opened { source: Arc::new(source), wal_key, tables })
            }
            #[cfg(feature = "pulsar")]
            Kind::Pulsar(options, streaming) => {
                let source =
                    crate::pulsar::PulsarSource::from_job_options(options, *streaming).await?;
                Ok(Opened { source: Arc::new(source), wal_key: None, tables: Vec::new() })
            }
        }
    }
}

fn fluss(plugin: &Plugin, streaming: bool, clients: &mut Clients<'_>) -> Result<SourceSpec> {
    plugin.allow(&[FLUSS, FLUSS_RANGE, FLUSS_CLIENT, OUTPUT])?;
    let connection = clients.connection(plugin, FLUSS_CLIENT)?;
    let start_key = plugin.spelling("start_mode", "start")?;
    let start = plugin.parse(start_key, |text| text.parse::<StartCursor>())?.unwrap_or_default();
    let stop = plugin.parse("stop", |text| text.parse::<StopCursor>())?;
    if !streaming && (start == StartCursor::Latest || stop == Some(StopCursor::Never)) {
        let option = if start == StartCursor::Latest {
            format!("{start_key}=latest")
        } else {
            "stop=never".to_owned()
        };
        return Err(Error::invalid(format!(
            "{option} is not possible in a BATCH job. Set job.mode to STREAMING, or leave it out."
        )));
    }
    let stop = stop.unwrap_or(if streaming { StopCursor::Never } else { StopCursor::Latest });
    let metadata = plugin.parse("metadata", parse_bool)?.unwrap_or(false);
    let mut builder =
        FlussTableBuilder::new(&connection).start(start).stop(stop).metadata(metadata);

    let table_key = plugin.spelling("table", "tables")?;
    let spec = match plugin.get("pattern")? {
        Some(_) if plugin.get(table_key)?.or(plugin.get("database")?).is_some() => {
            return Err(Error::invalid(
                "'pattern' matches database.table, so it takes the place of 'database' and 'table'",
            ));
        }
        Some(pattern) => builder.set("pattern", pattern)?.spec("")?,
        None => {
            let database = plugin.require("database")?;
            for table in plugin.require(table_key)?.split(',') {
                builder = builder.and_table(table);
            }
            builder.spec(database.trim())?
        }
    };
    let start = plugin.get(start_key)?.unwrap_or("earliest").trim().to_lowercase();
    Ok(SourceSpec {
        identity: format!("{} from {start}", plugin.describe(FLUSS_RANGE)),
        kind: Kind::Fluss(connection, spec),
    })
}

#[cfg(feature = "pulsar")]
fn pulsar(plugin: &Plugin, streaming: bool) -> Result<SourceSpec> {
    let own = plugin.options.iter().filter(|(key, _)| !OUTPUT.contains(&key.as_str()));
    let mut options: std::collections::BTreeMap<_, _> = own.cloned().collect();
    // The map would lose the order of the fields.
    let fields: Vec<_> = plugin
        .below("schema.fields.")
        .iter()
        .map(|(name, kind)| format!("{name} {kind}"))
        .collect();
    if !fields.is_empty() {
        options.insert("schema".to_owned(), fields.join(", "));
    }
    crate::pulsar::PulsarSource::check_job_options(&options, streaming)?;
    let identity = plugin.describe(&[
        "topic",
        "topic-pattern",
        "pattern",
        "format",
        "metadata",
        "start",
        "stop",
        "cursor.startup.mode",
        "cursor.startup.timestamp",
        "cursor.stop.mode",
        "cursor.stop.timestamp",
        "cursor.startup.id",
        "cursor.stop.id",
        "subscription",
        "subscription.name",
    ]);
    Ok(SourceSpec { identity, kind: Kind::Pulsar(options, streaming) })
}
