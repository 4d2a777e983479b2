//! What a job file asks for, checked as far as that needs no server.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fluss_client::format::TableName;
use fluss_client::read::{FlussSource, StartCursor, StopCursor};
use fluss_core::error::{Error, Result};
use fluss_live::run::{Saved, Store};

use crate::bad_rows::{HANDLER_BLOCKS, Handler};
use crate::clients::Clients;
use crate::env::Env;
use crate::file::JobFile;
use crate::graph::{Branch, Graph};
use crate::meaning::Meaning;
use crate::routes::{Outlet, PipelineSpec};
use crate::sink::SinkSpec;

pub(crate) struct JobSpec {
    pub(crate) interval: Duration,
    pub(crate) pipelines: Vec<PipelineSpec>,
    pub(crate) patterns: Vec<Pattern>,
    /// A batch job that only prints or checks rows has nothing to protect, so it can simply run again.
    pub(crate) keeps_checkpoints: bool,
    pub(crate) clients: Clients,
}

/// A source that finds Fluss tables by a pattern, each of which gets a route to a sink.
pub(crate) struct Pattern {
    outlet: Outlet,
    /// Its number among the sink's patterns.
    number: usize,
    branch: Branch,
    known: HashSet<TableName>,
}

impl JobSpec {
    /// `overrides` are client options that win over the file's.
    pub(crate) fn new(
        file: &JobFile,
        overrides: &[(String, String)],
        meaning: Meaning,
    ) -> Result<Self> {
        let env = Env::new(&file.env, HANDLER_BLOCKS, meaning).map_err(|e| e.context("env"))?;
        let handlers = Arc::new(Handler::both(&file.env).map_err(|e| e.context("env"))?);
        for (block, plugins) in [("source", &file.sources), ("sink", &file.sinks)] {
            if plugins.is_empty() {
                return Err(Error::invalid(format!(
                    "the job has no {block}. Add a block such as {block} {{ Fluss {{ … }} }}."
                )));
            }
        }
        let clients = Clients::new(overrides);
        let mut graph = Graph::new(file, &env, &clients)?;
        let (mut pipelines, mut patterns) = (Vec::new(), Vec::new());
        for (slot, plugin) in file.sinks.iter().enumerate() {
            let outlet = Outlet {
                slot,
                plugin: plugin.clone(),
                env: env.clone(),
                handlers: Arc::clone(&handlers),
            };
            let mut add = || {
                let (fixed, open) = outlet.pipelines(graph.feeding(plugin)?, &clients)?;
                pipelines.extend(fixed);
                for (number, branch) in open.into_iter().enumerate() {
                    patterns.push(Pattern::new(outlet.clone(), number, branch)?);
                }
                Ok(())
            };
            add().map_err(|e: Error| e.context(format_args!("sink {}", plugin.name)))?;
        }
        graph.warn_of_unread();
        let mut sinks = file.sinks.iter().chain(handlers.iter().filter_map(Handler::plugin));
        let keeps_checkpoints = env.streaming || sinks.any(SinkSpec::keeps_rows);
        Ok(Self { interval: env.interval, pipelines, patterns, keeps_checkpoints, clients })
    }

    /// Whether a folder holds a checkpoint of this very job, for a pipeline that is not a route.
    pub(crate) fn has_checkpoint_in(&self, dir: &Path) -> bool {
        let store = Store::inspect(dir, &self.identity());
        self.pipelines
            .iter()
            .any(|it| it.route.is_none() && matches!(Saved::load(&store, it.slot), Ok(Some(_))))
    }

    /// The identity of the pipelines that are not routes. Each route has its own.
    pub(crate) fn identity(&self) -> String {
        let whole = self.pipelines.iter().filter(|pipeline| pipeline.route.is_none());
        whole.map(PipelineSpec::identity).collect::<Vec<_>>().join("\n")
    }
}

impl Pattern {
    fn new(outlet: Outlet, number: usize, branch: Branch) -> Result<Self> {
        if branch.source.pattern().is_some_and(|(_, read)| read.start == StartCursor::Latest) {
            return Err(Error::unsupported(
                "tables that a pattern finds and that are told apart cannot start at 'latest', since a new one would \
                 lose its first rows. Start at a timestamp, or name the tables.",
            ));
        }
        Ok(Self { outlet, number, branch, known: HashSet::new() })
    }

    /// How often to look for new tables, if the read goes on.
    pub(crate) fn interval(&self) -> Option<Duration> {
        let (connection, read) = self.branch.source.pattern()?;
        (read.stop == StopCursor::Never).then(|| connection.options().discovery_interval())
    }

    /// The pipelines of the tables that have appeared since the last call.
    pub(crate) async fn discover(&mut self, clients: &Clients) -> Result<Vec<PipelineSpec>> {
        let Some((connection, read)) = self.branch.source.pattern() else { return Ok(Vec::new()) };
        let (names, mut pipelines) =
            (FlussSource::names(connection, &read.tables, &self.known).await?, Vec::new());
        if names.is_empty() && self.known.is_empty() {
            return Err(Error::not_found(format!("no table matches {}", read.tables)));
        }
        for name in names {
            let (source, route) =
                (self.branch.source.narrowed(&name), format!("{name} {}", self.number));
            pipelines.extend(self.outlet.found(&self.branch, source, route, clients)?);
            self.known.insert(name);
        }
        Ok(pipelines)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const COPY: &str = include_str!("../../examples/jobs/copy.conf");

    fn spec(text: &str) -> Result<JobSpec> {
        let mut file = JobFile::parse(text, &BTreeMap::new())?;
        file.resolve(None, &BTreeMap::new())?;
        JobSpec::new(&file, &[], Meaning::default())
    }

    #[test]
    fn identity_is_fixed_and_leaves_out_addresses_and_tuning() {
        let expected = "0: fluss(database=shop, table=orders) from earliest -> fluss(database=shop, table=orders_copy)";
        let tuned = COPY
            .replace("9123", "1")
            .replace("parallelism = 1", "parallelism = 8")
            .replace("10000", "5");
        let handled =
            format!("{COPY}env.error_handler {{ mode = ROUTE, sink {{ plugin_name = Console }} }}");
        for text in [COPY, tuned.as_str(), handled.as_str()] {
            assert_eq!(spec(text).unwrap().identity(), expected);
        }
    }

    #[test]
    fn identity_lists_the_options_of_a_source_in_a_fixed_order() {
        for (options, expected) in [
            (
                r#"metadata = true, stop = latest, start = " FULL ", tables = [a, b], database = d"#,
                "fluss(database=d, tables=a,b, stop=latest, metadata=true) from full",
            ),
            (r#"pattern = "d.*""#, "fluss(pattern=d.*) from earliest"),
        ] {
            let source = format!(r#"Fluss {{ bootstrap.servers = "localhost:1", {options} }}"#);
            let job = spec(&format!("source {{ {source} }}\nsink {{ Console {{}} }}")).unwrap();
            assert_eq!(job.identity(), format!("0: {expected} -> console()"));
        }
    }

    #[test]
    fn each_table_gets_a_route_and_a_default_counts_only_for_a_name_that_it_lacks() {
        let servers = r#"bootstrap.servers = "localhost:1""#;
        let job = spec(&format!(
            r#"source {{ Fluss {{ {servers}, database = d, tables = [a, b] }} }}
            sink {{ Fluss {{ {servers}, database = "${{schema_name:x}}", table = "${{table_name:y}}" }} }}"#
        ));
        let routes: Vec<_> = job.unwrap().pipelines.iter().map(PipelineSpec::identity).collect();
        assert_eq!(
            routes,
            ["a", "b"].map(|it| format!(
                "0: fluss(d.{it}) from earliest -> fluss(database=x, table={it})"
            ))
        );
    }

    #[test]
    fn bad_options_are_named() {
        for (from, to, words) in [
            ("table = \"orders\"", "", "'table' is missing"),
            ("\"shop\"", "\" \"", "'database' must not be blank"),
            ("start_mode", "strat_mode", "Did you mean 'start_mode'?"),
            ("\"earliest\"", "\"soon\"", "start_mode"),
            ("= 10000", "= 0", "poll.timeout.ms"),
            ("poll.timeout.ms", "metadata_datasource_id", "--datasources"),
            ("STREAMING", "STREAM", "job.mode"),
            ("plugin_input = \"changes\"", "plugin_input = \"change\"", "Did you mean 'changes'?"),
            ("Fluss", "Kafka", "no such plugin"),
        ] {
            let message = spec(&COPY.replace(from, to)).err().unwrap().to_string();
            assert!(message.contains(words), "{to}: {message}");
        }
        let latest = spec(&COPY.replace("STREAMING", "BATCH").replace("earliest", "latest"));
        assert!(latest.err().unwrap().to_string().contains("start_mode=latest"));
    }

    #[test]
    fn circle_of_transforms_is_refused() {
        let circle = COPY.replace("plugin_input = \"changes\"", "plugin_input = a")
            + "transform { Sql { plugin_input = a, plugin_output = a, query = q } }";
        assert!(spec(&circle).err().unwrap().to_string().contains("circle"));
    }
}
