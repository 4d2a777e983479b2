//! The source plugins: their options, and the [`Source`] that each stands for.

use std::sync::Arc;

use fluss_client::FlussConnection;
use fluss_client::format::TableName;
use fluss_client::meta::TableInfo;
use fluss_client::read::{
    FlussSource, ReadOptions, ReadSpec, Shape, StartCursor, StopCursor, Tables,
};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::options::parse_bool;
use fluss_core::source::{Departure, Opener, Source};
use fluss_provider::connectors;

use crate::clients::Clients;
use crate::env::Env;
use crate::fake::Fake;
use crate::place::Locator;
use crate::placeholders::TablePath;
use crate::plugin::{OUTPUT, Plugin, unknown_plugin};

const CONNECTION: &[&str] = &["bootstrap.servers", "client.config."];
const TABLES: &str = "tables_configs";
const METADATA: &str = "metadata";
const FLUSS_CLIENT: &[&str] =
    &["poll.timeout.ms", "auto.offset.reset", "scan.partition.discovery.interval"];

#[derive(Clone)]
pub(crate) struct SourceSpec {
    pub(crate) identity: String,
    /// The table that its rows belong to, if that is one.
    pub(crate) table: Option<TablePath>,
    /// Whether its plugin has other tables too, which may have other columns.
    pub(crate) is_one_of_many: bool,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Fluss(FlussConnection, ReadSpec),
    Other {
        as_asked: Opener,
        /// The same source with its metadata columns, unless the job file asks for them itself.
        with_metadata: Option<Opener>,
    },
}

pub(crate) struct Opened {
    pub(crate) source: Arc<dyn Source>,
    pub(crate) locator: Locator,
    /// A table whose updates or deletes the source can yield.
    pub(crate) changing: Option<Arc<TableInfo>>,
    /// The primary key of a table whose updates come without their `-U`.
    pub(crate) wal_key: Option<Vec<String>>,
    /// The id and creation time of each Fluss table that it reads.
    pub(crate) tables: Vec<(i64, i64)>,
}

impl SourceSpec {
    /// The source that `plugin` stands for, or one for each of its `tables_configs`.
    pub(crate) fn all(plugin: &Plugin, env: &Env, clients: &Clients) -> Result<Vec<Self>> {
        let (tables, common) = (plugin.items(TABLES)?, plugin.without(TABLES));
        if tables.is_empty() {
            return Ok(vec![Self::new(&common, env, clients)?]);
        }
        let mut all = Vec::new();
        for (index, table) in tables.iter().enumerate() {
            let source = Self::new(&common.with(table), env, clients);
            let mut source =
                source.map_err(|e| e.context(format_args!("table {} of '{TABLES}'", index + 1)))?;
            if source.table.is_none() && source.list().is_none() && source.pattern().is_none() {
                let name = table.get("topic")?.ok_or_else(|| {
                    Error::invalid(format!(
                        "table {} of '{TABLES}' needs a 'table_path'",
                        index + 1
                    ))
                })?;
                source.table = name.rsplit('/').next().map(TablePath::parse);
            }
            all.push(Self { is_one_of_many: true, ..source });
        }
        Ok(all)
    }

    fn new(plugin: &Plugin, env: &Env, clients: &Clients) -> Result<Self> {
        if plugin.name.eq_ignore_ascii_case("fluss") {
            return fluss(plugin, env.streaming, clients);
        }
        let named = plugin.get("table_path")?.or(plugin.get("schema.table")?);
        if plugin.name.eq_ignore_ascii_case("fakesource") {
            let output = plugin.get(plugin.spelling("plugin_output", "result_table_name")?)?;
            let table = TablePath::parse(named.or(output).unwrap_or("fake"));
            let fake: Arc<dyn Source> =
                Arc::new(Fake::new(plugin, table.to_string(), env.parallelism.unwrap_or(1))?);
            let as_asked: Opener =
                Arc::new(move || Box::pin(std::future::ready(Ok(Arc::clone(&fake)))));
            let kind = Kind::Other { as_asked, with_metadata: None };
            return Ok(Self {
                identity: plugin.describe_all(),
                table: Some(table),
                is_one_of_many: false,
                kind,
            });
        }
        let Some(connector) = connectors::find(&plugin.name)? else {
            return Err(unknown_plugin(
                plugin,
                &[&["Fluss", "FakeSource"][..], connectors::NAMES].concat(),
            ));
        };
        let (table, mut plugin) = (named.map(TablePath::parse), plugin.clone());
        for Departure { key, value, difference } in connector.departures(&plugin.options) {
            match difference {
                _ if env.meaning.is_seatunnel() => plugin.set(key, value),
                Some(difference) => {
                    env.meaning.warn(format!("source {}: {difference}", plugin.name))
                }
                None => {}
            }
        }
        let own = plugin.options.iter().filter(|(key, _)| !OUTPUT.contains(&key.as_str()));
        let mut options: Vec<_> = own.cloned().collect();
        let input = connector.declare_in_job(&options, env.streaming)?;
        let mut with_metadata = None;
        if connector.options().contains(&METADATA)
            && plugin.parse(METADATA, parse_bool)? != Some(true)
        {
            options.retain(|(key, _)| key != METADATA);
            options.push((METADATA.to_owned(), "true".to_owned()));
            with_metadata = Some(connector.declare_in_job(&options, env.streaming)?.open);
        }
        Ok(Self {
            identity: plugin.describe(input.identifying),
            table,
            is_one_of_many: false,
            kind: Kind::Other { as_asked: input.open, with_metadata },
        })
    }

    /// The Fluss tables that it names, if those are several.
    pub(crate) fn list(&self) -> Option<&[TableName]> {
        match &self.kind {
            Kind::Fluss(_, ReadSpec { tables: Tables::List(names), .. }) if names.len() > 1 => {
                Some(names)
            }
            _ => None,
        }
    }

    /// Its connection and its read, if it finds Fluss tables by a pattern.
    pub(crate) fn pattern(&self) -> Option<(&FlussConnection, &ReadSpec)> {
        match &self.kind {
            Kind::Fluss(connection, spec @ ReadSpec { tables: Tables::Pattern(_), .. }) => {
                Some((connection, spec))
            }
            _ => None,
        }
    }

    /// The same read of just one of its Fluss tables.
    pub(crate) fn narrowed(&self, name: &TableName) -> Self {
        let mut source = Self { table: Some(name.into()), is_one_of_many: true, ..self.clone() };
        if let Kind::Fluss(_, spec) = &mut source.kind {
            spec.tables = Tables::List(vec![name.clone()]);
            // Other tables may join the list, or leave it.
            let start = self.identity.rsplit_once(") from ").map_or("", |(_, start)| start);
            source.identity = format!("fluss({name}) from {start}");
        }
        source
    }

    /// Opens the source with its metadata columns, which tell where a bad row came from. A source
    /// refuses to add them if it has a column of the same name, and is then opened without.
    pub(crate) async fn open(&self) -> Result<Opened> {
        match &self.kind {
            Kind::Fluss(connection, spec) => {
                let located = ReadSpec { shape: Shape::Log { metadata: true }, ..spec.clone() };
                let shows_all = located == *spec;
                let source = match FlussSource::load(connection, located).await {
                    Err(e) if e.kind() == ErrorKind::Unsupported => {
                        FlussSource::load(connection, spec.clone()).await?
                    }
                    loaded => loaded?,
                };
                let only_current =
                    spec.start == StartCursor::Full && spec.stop == StopCursor::Latest;
                let changing =
                    source.tables().into_iter().find(|table| !only_current && table.has_changes());
                let wal_key = source.tables().iter().find_map(|table| {
                    let image = table.definition.properties.get("table.changelog.image")?;
                    (table.has_primary_key() && image.eq_ignore_ascii_case("wal"))
                        .then(|| table.definition.primary_key.clone())
                });
                let tables =
                    source.tables().iter().map(|table| (table.id, table.created)).collect();
                let locator = Locator::new(&source, Some(source.clone()), shows_all);
                Ok(Opened { source: Arc::new(source), locator, changing, wal_key, tables })
            }
            Kind::Other { as_asked, with_metadata } => {
                let open = with_metadata.as_ref().unwrap_or(as_asked);
                let source = match open().await {
                    Err(e) if e.kind() == ErrorKind::InvalidInput => as_asked().await?,
                    opened => opened?,
                };
                let locator = Locator::new(&*source, None, with_metadata.is_none());
                Ok(Opened { source, locator, changing: None, wal_key: None, tables: Vec::new() })
            }
        }
    }
}

fn fluss(plugin: &Plugin, streaming: bool, clients: &Clients) -> Result<SourceSpec> {
    // A job always reads the log, because it needs each row's kind.
    let mut names = ReadOptions::names().to_vec();
    names.retain(|name| *name != "read");
    plugin.allow(&[CONNECTION, &names, FLUSS_CLIENT, OUTPUT])?;
    let connection = clients.connection(plugin, FLUSS_CLIENT)?;
    let start_key = plugin.spelling("start_mode", "start")?;
    plugin.spelling("table", "tables")?;
    let mut read = ReadOptions::default();
    for name in &names {
        if let Some(value) = plugin.get(name)? {
            read.set(name, value)?;
        }
    }
    let from_latest = read.start == Some(StartCursor::Latest);
    if streaming {
        read.stop.get_or_insert(StopCursor::Never);
    } else if from_latest || read.stop == Some(StopCursor::Never) {
        let option =
            if from_latest { format!("{start_key}=latest") } else { "stop=never".to_owned() };
        return Err(Error::invalid(format!(
            "{option} is not possible in a BATCH job. Set job.mode to STREAMING, or leave it out."
        )));
    }
    let start = plugin.get(start_key)?.unwrap_or("earliest").trim().to_lowercase();
    names.retain(|name| *name != start_key);
    let read = read.spec(None)?;
    let table = match &read.tables {
        Tables::List(names) if names.len() == 1 => names.first().map(TablePath::from),
        _ => None,
    };
    Ok(SourceSpec {
        identity: format!("{} from {start}", plugin.describe(&names)),
        table,
        is_one_of_many: false,
        kind: Kind::Fluss(connection, read),
    })
}
