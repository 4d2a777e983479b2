//! What a job file asks for, checked as far as that needs no server.

use std::sync::Arc;
use std::time::Duration;

use fluss_client::FlussConnection;
use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::{either, parse_duration, parse_positive};

use crate::bad_rows::{HANDLER_BLOCKS, Handler};
use crate::clients::Clients;
use crate::file::JobFile;
use crate::plugin::{INPUT, OUTPUT, Plugin, unknown_plugin};
use crate::sink::SinkSpec;
use crate::source::SourceSpec;

const ENV: &[&str] = &[
    "job.mode",
    "job.name",
    "parallelism",
    "execution.parallelism",
    "checkpoint.interval",
    "execution.checkpoint.interval",
];
const ENGINE_ENV: &[&str] =
    &["checkpoint.timeout", "min-pause", "jars", "job.retry.", "flink.", "spark."];
const DEFAULT_INTERVAL: Duration = Duration::from_secs(10);

/// The most branches that may feed one plugin. Nested unions multiply their number.
const MAX_BRANCHES: usize = 256;

pub(crate) struct JobSpec {
    pub(crate) streaming: bool,
    pub(crate) interval: Duration,
    pub(crate) pipelines: Vec<PipelineSpec>,
    pub(crate) connections: Vec<FlussConnection>,
}

/// A sink, and everything that feeds it.
pub(crate) struct PipelineSpec {
    pub(crate) branches: Vec<Branch>,
    pub(crate) sink: SinkSpec,
    /// The error handler of the transforms and that of the sink, and the sink of each.
    pub(crate) handlers: Arc<[Handler; 2]>,
    pub(crate) error_sinks: [Option<SinkSpec>; 2],
    pub(crate) parallelism: usize,
}

/// A source, and the queries that its rows pass through. Queries keep no state, so a query over a
/// union can run on each branch separately.
#[derive(Clone)]
pub(crate) struct Branch {
    pub(crate) source: SourceSpec,
    pub(crate) queries: Vec<String>,
    parallelism: Option<usize>,
}

impl JobSpec {
    /// `overrides` are client options that win over the file's.
    pub(crate) fn new(file: &JobFile, overrides: &[(String, String)]) -> Result<Self> {
        let (streaming, parallelism, interval) =
            read_env(&file.env).map_err(|e| e.context("env"))?;
        let handlers = Arc::new(Handler::both(&file.env).map_err(|e| e.context("env"))?);
        for (block, plugins) in [("source", &file.sources), ("sink", &file.sinks)] {
            if plugins.is_empty() {
                return Err(Error::invalid(format!(
                    "the job has no {block}. Add a block such as {block} {{ Fluss {{ … }} }}."
                )));
            }
        }
        let mut clients = Clients { overrides, made: Vec::new() };
        let mut graph = Graph { nodes: Vec::new(), sources: file.sources.len() };
        for plugin in &file.sources {
            graph
                .add_source(plugin, streaming, &mut clients)
                .map_err(|e| e.context(format_args!("source {}", plugin.name)))?;
        }
        for plugin in &file.transforms {
            graph
                .add_transform(plugin)
                .map_err(|e| e.context(format_args!("transform {}", plugin.name)))?;
        }
        let mut pipelines = Vec::new();
        for plugin in &file.sinks {
            let pipeline = graph.pipeline(plugin, parallelism, &handlers, &mut clients);
            pipelines.push(pipeline.map_err(|e| e.context(format_args!("sink {}", plugin.name)))?);
        }
        for node in graph.nodes.iter().filter(|node| !node.used) {
            log::warn!(
                "no sink reads the output of {}",
                node.output.as_deref().unwrap_or("a plugin without 'plugin_output'")
            );
        }
        Ok(Self { streaming, interval, pipelines, connections: clients.made })
    }

    /// Describes everything that decides which rows go where. A checkpoint is accepted only if it
    /// holds the same text, so the format must never change.
    pub(crate) fn identity(&self) -> String {
        let mut lines = Vec::new();
        for (slot, pipeline) in self.pipelines.iter().enumerate() {
            for branch in &pipeline.branches {
                let mut steps = vec![branch.source.identity.clone()];
                steps.extend(branch.queries.iter().map(|query| {
                    query.lines().map(str::trim).collect::<Vec<_>>().join(" ").trim().to_owned()
                }));
                lines.push(format!("{slot}: {} -> {}", steps.join(" -> "), pipeline.sink.identity));
            }
        }
        lines.join("\n")
    }

    /// A batch job that only prints has nothing to protect, so it can simply run again.
    pub(crate) fn keeps_checkpoints(&self) -> bool {
        let only_prints = |pipeline: &PipelineSpec| {
            pipeline.sink.is_console()
                && pipeline.error_sinks.iter().flatten().all(SinkSpec::is_console)
        };
        self.streaming || !self.pipelines.iter().all(only_prints)
    }
}

fn read_env(env: &Plugin) -> Result<(bool, Option<usize>, Duration)> {
    env.allow(&[ENV, ENGINE_ENV, HANDLER_BLOCKS])?;
    env.ignore(ENGINE_ENV);
    let streaming = env.parse("job.mode", |mode| either(mode, "BATCH", "STREAMING"))?;
    let parallelism =
        env.parse(env.spelling("parallelism", "execution.parallelism")?, parse_positive)?;
    let interval = env.parse(
        env.spelling("checkpoint.interval", "execution.checkpoint.interval")?,
        parse_duration,
    )?;
    Ok((streaming.unwrap_or(false), parallelism, interval.unwrap_or(DEFAULT_INTERVAL)))
}

/// The plugins that yield rows: first the sources, then the transforms.
struct Graph {
    nodes: Vec<Node>,
    sources: usize,
}

struct Node {
    output: Option<String>,
    kind: NodeKind,
    used: bool,
}

#[derive(Clone)]
enum NodeKind {
    Source(Box<Branch>),
    Sql { inputs: Vec<String>, query: String },
}

fn inputs(plugin: &Plugin) -> Result<Vec<String>> {
    let names = plugin.get(plugin.spelling("plugin_input", "source_table_name")?)?;
    Ok(names
        .into_iter()
        .flat_map(|names| names.split(','))
        .map(|name| name.trim().to_owned())
        .collect())
}

impl Graph {
    fn add(&mut self, plugin: &Plugin, kind: NodeKind) -> Result<()> {
        let output = plugin.get(plugin.spelling("plugin_output", "result_table_name")?)?;
        if let Some(name) = output
            && self.nodes.iter().any(|node| node.output.as_deref() == output)
        {
            return Err(Error::invalid(format!("two plugins have the 'plugin_output' '{name}'")));
        }
        self.nodes.push(Node { output: output.map(str::to_owned), kind, used: false });
        Ok(())
    }

    fn add_source(
        &mut self,
        plugin: &Plugin,
        streaming: bool,
        clients: &mut Clients<'_>,
    ) -> Result<()> {
        let source = SourceSpec::new(plugin, streaming, clients)?;
        let parallelism = plugin.parse("parallelism", parse_positive)?;
        self.add(
            plugin,
            NodeKind::Source(Box::new(Branch { source, queries: Vec::new(), parallelism })),
        )
    }

    fn add_transform(&mut self, plugin: &Plugin) -> Result<()> {
        if !plugin.name.eq_ignore_ascii_case("sql") {
            return Err(unknown_plugin(plugin, &["Sql"]));
        }
        plugin.allow(&[INPUT, OUTPUT, &["query", "engine"]])?;
        plugin.ignore(&["engine", "parallelism"]);
        self.add(
            plugin,
            NodeKind::Sql { inputs: inputs(plugin)?, query: plugin.require("query")?.to_owned() },
        )
    }

    fn pipeline(
        &mut self,
        plugin: &Plugin,
        parallelism: Option<usize>,
        handlers: &Arc<[Handler; 2]>,
        clients: &mut Clients<'_>,
    ) -> Result<PipelineSpec> {
        let branches = self.branches(&inputs(plugin)?, self.nodes.len(), 0)?;
        let table = match branches.as_slice() {
            [only] => only.source.only_table(),
            _ => None,
        };
        let sink = SinkSpec::new(plugin, table, clients)?;
        let error_sinks = [handlers[0].sink(table, clients)?, handlers[1].sink(table, clients)?];
        let of_sources = branches.iter().filter_map(|branch| branch.parallelism).max();
        let parallelism =
            plugin.parse("parallelism", parse_positive)?.or(of_sources).or(parallelism);
        Ok(PipelineSpec {
            branches,
            sink,
            handlers: Arc::clone(handlers),
            error_sinks,
            parallelism: parallelism.unwrap_or_else(fluss_core::runtime::cores),
        })
    }

    /// The branches that feed the plugin at index `reader`. A plugin without `inputs` reads the
    /// plugin before it.
    fn branches(&mut self, inputs: &[String], reader: usize, depth: usize) -> Result<Vec<Branch>> {
        if depth > self.nodes.len() {
            return Err(Error::invalid("the transforms' 'plugin_input's form a circle"));
        }
        let mut indices = inputs.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        if indices.is_empty() {
            if self.sources > 1 {
                return Err(Error::invalid(
                    "with several sources, every transform and sink needs a 'plugin_input'",
                ));
            }
            indices.push(reader.saturating_sub(1));
        }
        let mut all = Vec::new();
        for index in indices {
            self.nodes[index].used = true;
            match self.nodes[index].kind.clone() {
                NodeKind::Source(branch) => all.push(*branch),
                NodeKind::Sql { inputs, query } => {
                    for mut branch in self.branches(&inputs, index, depth + 1)? {
                        branch.queries.push(query.clone());
                        all.push(branch);
                    }
                }
            }
            if all.len() > MAX_BRANCHES {
                return Err(Error::invalid(format!(
                    "'plugin_input' unites more than {MAX_BRANCHES} inputs"
                )));
            }
        }
        Ok(all)
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.nodes.iter().position(|node| node.output.as_deref() == Some(name)).ok_or_else(|| {
            let hint =
                did_you_mean(name, self.nodes.iter().filter_map(|node| node.output.as_deref()));
            Error::invalid(format!(
                "'plugin_input' names '{name}', which is no plugin's 'plugin_output'.{hint}"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const COPY: &str = include_str!("../../examples/jobs/copy.conf");

    fn spec(text: &str) -> Result<JobSpec> {
        JobSpec::new(&JobFile::parse(text, &BTreeMap::new())?, &[])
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
    fn default_of_a_placeholder_counts_only_without_a_table() {
        for (read, target) in
            [("table = \"${table_name:a}\"", "d, table=a"), ("tables = [a, b]", "x, table=y")]
        {
            let servers = r#"bootstrap.servers = "localhost:1""#;
            let job = spec(&format!(
                r#"source {{ Fluss {{ {servers}, database = d, {read} }} }}
                sink {{ Fluss {{ {servers}, database = "${{database_name:x}}", table = "${{table_name:y}}" }} }}"#
            ));
            let identity = job.unwrap().identity();
            assert!(identity.ends_with(&format!("-> fluss(database={target})")), "{identity}");
        }
    }

    #[test]
    fn bad_options_are_named() {
        for (from, to, words) in [
            ("table = \"orders\"", "", "'table' is missing"),
            ("\"shop\"", "\" \"", "'database' must not be blank"),
            ("start_mode", "strat_mode", "Did you mean 'start_mode'?"),
            ("\"earliest\"", "\"soon\"", "start_mode"),
            ("= 10000", "= 0", "poll.timeout.ms"),
            (
                "poll.timeout.ms",
                "metadata_datasource_id",
                "'metadata_datasource_id' is not supported",
            ),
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
