//! The pipelines that a sink stands for: one, or a route for each table that feeds it.

use std::sync::Arc;

use fluss_core::error::{Error, Result};
use fluss_core::options::parse_positive;
use fluss_live::run::Pace;

use crate::bad_rows::Handler;
use crate::clients::Clients;
use crate::env::Env;
use crate::graph::Branch;
use crate::meaning::Meaning;
use crate::placeholders::{self, TablePath};
use crate::plugin::Plugin;
use crate::sink::SinkSpec;
use crate::source::SourceSpec;
use crate::transforms::Edit;

/// A sink, and everything that feeds it.
pub(crate) struct PipelineSpec {
    /// The number of the sink's plugin.
    pub(crate) slot: usize,
    /// What tells it from the plugin's other pipelines, if that can have several.
    pub(crate) route: Option<String>,
    pub(crate) feeds: Vec<Feed>,
    pub(crate) sink: SinkSpec,
    /// The error handler of the transforms and that of the sink, and the sink of each.
    pub(crate) handlers: Arc<[Handler; 2]>,
    pub(crate) error_sinks: [Option<SinkSpec>; 2],
    pub(crate) parallelism: usize,
    pub(crate) pace: Pace,
    pub(crate) meaning: Meaning,
}

/// A branch, with what its transforms do to its table.
pub(crate) struct Feed {
    pub(crate) source: SourceSpec,
    pub(crate) edits: Vec<Edit>,
    /// What the table is called after them.
    table: Option<TablePath>,
    parallelism: Option<usize>,
}

impl PipelineSpec {
    /// Describes everything that decides which rows go where. A checkpoint is accepted only if it
    /// holds the same text, so the format must never change.
    pub(crate) fn identity(&self) -> String {
        let dialect = if self.meaning.is_seatunnel() { " as in SeaTunnel" } else { "" };
        let line = |feed: &Feed| {
            let edits = feed.edits.iter().map(|edit| edit.identity.as_str());
            let steps: Vec<_> = [feed.source.identity.as_str()].into_iter().chain(edits).collect();
            format!("{}: {} -> {}{dialect}", self.slot, steps.join(" -> "), self.sink.identity)
        };
        self.feeds.iter().map(line).collect::<Vec<_>>().join("\n")
    }
}

/// A sink's plugin.
#[derive(Clone)]
pub(crate) struct Outlet {
    pub(crate) slot: usize,
    pub(crate) plugin: Plugin,
    pub(crate) env: Env,
    pub(crate) handlers: Arc<[Handler; 2]>,
}

impl Outlet {
    /// The pipelines for `branches`, and those of the branches whose tables have yet to be found.
    pub(crate) fn pipelines(
        &self,
        branches: Vec<Branch>,
        clients: &Clients,
    ) -> Result<(Vec<PipelineSpec>, Vec<Branch>)> {
        let tells_tables = SinkSpec::tells_tables(&self.plugin, &self.env.meaning)
            || branches.iter().flat_map(|branch| &branch.steps).any(|step| step.tells_tables());
        let has_many =
            |branch: &Branch| branch.source.list().is_some() || branch.source.pattern().is_some();
        let is_routed = branches.iter().any(|branch| branch.source.is_one_of_many)
            || (tells_tables && (branches.len() > 1 || branches.iter().any(has_many)));
        let (mut routes, mut patterns) = (Vec::<(Option<String>, Vec<Feed>)>::new(), Vec::new());
        for branch in branches {
            let sources = match branch.source.list() {
                Some(names) if is_routed => {
                    names.iter().map(|name| branch.source.narrowed(name)).collect()
                }
                None if is_routed && branch.source.pattern().is_some() => {
                    patterns.push(branch);
                    continue;
                }
                _ => vec![branch.source.clone()],
            };
            for source in sources {
                let Some(feed) = feed(&branch, source)? else { continue };
                let route = is_routed
                    .then(|| feed.table.as_ref().map(ToString::to_string).unwrap_or_default());
                match routes.iter_mut().find(|(known, _)| *known == route) {
                    Some((_, feeds)) => feeds.push(feed),
                    None => routes.push((route, vec![feed])),
                }
            }
        }
        if patterns.is_empty() {
            let tables =
                routes.iter().flat_map(|(_, feeds)| feeds).filter_map(|feed| feed.table.as_ref());
            SinkSpec::check_tables(
                &self.plugin,
                &tables.map(ToString::to_string).collect::<Vec<_>>(),
            )?;
            if routes.is_empty() {
                return Err(Error::invalid("the transforms let no table through"));
            }
        } else {
            // The options are checked before any table is found.
            SinkSpec::new(
                &self.plugin,
                Some(&TablePath::parse("a.b")),
                &self.env.meaning,
                clients,
            )?;
        }
        let pipelines =
            routes.into_iter().map(|(route, feeds)| self.pipeline(route, feeds, clients));
        Ok((pipelines.collect::<Result<_>>()?, patterns))
    }

    /// The pipeline for `source`, which is one table of a pattern's `branch`.
    pub(crate) fn found(
        &self,
        branch: &Branch,
        source: SourceSpec,
        route: String,
        clients: &Clients,
    ) -> Result<Option<PipelineSpec>> {
        feed(branch, source)?
            .map(|feed| self.pipeline(Some(route), vec![feed], clients))
            .transpose()
    }

    fn pipeline(
        &self,
        route: Option<String>,
        feeds: Vec<Feed>,
        clients: &Clients,
    ) -> Result<PipelineSpec> {
        let Self { slot, plugin, env, handlers } = self.clone();
        let table = feeds
            .first()
            .filter(|_| route.is_some() || feeds.len() == 1)
            .and_then(|feed| feed.table.as_ref());
        let mut sink = SinkSpec::new(&plugin, table, &env.meaning, clients)?;
        if let Some(table) = table.filter(|_| route.is_some() && !placeholders::are_in(&plugin)) {
            sink.name = format!("{} (from {table})", sink.name);
        }
        let error_sinks = [handlers[0].sink(table, clients)?, handlers[1].sink(table, clients)?];
        let readers = feeds.iter().filter_map(|feed| feed.parallelism).max().or(env.parallelism);
        let parallelism = plugin.parse("parallelism", parse_positive)?.or(readers);
        let [rows, bytes] =
            env.read_limit.map(|limit| Some(limit?.saturating_mul(readers.unwrap_or(1))));
        Ok(PipelineSpec {
            slot,
            route,
            feeds,
            sink,
            handlers,
            error_sinks,
            parallelism: parallelism.unwrap_or_else(fluss_core::runtime::cores),
            pace: Pace::new(rows, bytes),
            meaning: env.meaning,
        })
    }
}

/// `None` if a transform drops the table.
fn feed(branch: &Branch, source: SourceSpec) -> Result<Option<Feed>> {
    let (mut table, mut edits) = (source.table.clone(), Vec::new());
    for step in &branch.steps {
        if !step.bind(&mut table, &mut edits)? {
            return Ok(None);
        }
    }
    Ok(Some(Feed { source, edits, table, parallelism: branch.parallelism }))
}
