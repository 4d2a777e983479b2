//! How a job file's plugins are wired: which sources feed a sink, and through which transforms.

use std::sync::Arc;

use fluss_core::error::{Error, Result, did_you_mean};
use fluss_core::options::parse_positive;

use crate::clients::Clients;
use crate::env::Env;
use crate::file::JobFile;
use crate::plugin::Plugin;
use crate::source::SourceSpec;
use crate::transforms::Step;

/// The most branches that may feed one plugin. Nested unions multiply their number.
const MAX_BRANCHES: usize = 256;

/// A source, and the transforms that its rows pass through. They keep no state, so one over a
/// union can run on each branch separately.
#[derive(Clone)]
pub(crate) struct Branch {
    pub(crate) source: SourceSpec,
    pub(crate) steps: Vec<Arc<Step>>,
    pub(crate) parallelism: Option<usize>,
}

/// The plugins that yield rows: first the sources, then the transforms.
pub(crate) struct Graph {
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
    Source(Vec<Branch>),
    Transform { inputs: Vec<String>, step: Arc<Step> },
}

fn inputs(plugin: &Plugin) -> Result<Vec<String>> {
    Ok(plugin.names(plugin.spelling("plugin_input", "source_table_name")?))
}

impl Graph {
    pub(crate) fn new(file: &JobFile, env: &Env, clients: &Clients) -> Result<Self> {
        let mut graph = Self { nodes: Vec::new(), sources: file.sources.len() };
        for plugin in &file.sources {
            let mut add = || {
                let parallelism = plugin.parse("parallelism", parse_positive)?;
                let branch = |source| Branch { source, steps: Vec::new(), parallelism };
                let branches = SourceSpec::all(plugin, env, clients)?.into_iter().map(branch);
                graph.add(plugin, NodeKind::Source(branches.collect()))
            };
            add().map_err(|e| e.context(format_args!("source {}", plugin.name)))?;
        }
        for plugin in &file.transforms {
            let mut add = || {
                graph.add(
                    plugin,
                    NodeKind::Transform {
                        step: Arc::new(Step::new(plugin)?),
                        inputs: inputs(plugin)?,
                    },
                )
            };
            add().map_err(|e| e.context(format_args!("transform {}", plugin.name)))?;
        }
        Ok(graph)
    }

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

    pub(crate) fn feeding(&mut self, sink: &Plugin) -> Result<Vec<Branch>> {
        self.branches(&inputs(sink)?, self.nodes.len(), 0)
    }

    pub(crate) fn warn_of_unread(&self) {
        for node in self.nodes.iter().filter(|node| !node.used) {
            log::warn!(
                "no sink reads the output of {}",
                node.output.as_deref().unwrap_or("a plugin without 'plugin_output'")
            );
        }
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
                NodeKind::Source(branches) => all.extend(branches),
                NodeKind::Transform { inputs, step } => {
                    for mut branch in self.branches(&inputs, index, depth + 1)? {
                        branch.steps.push(Arc::clone(&step));
                        all.push(branch);
                    }
                }
            }
            if all.len() > MAX_BRANCHES && all.iter().any(|branch| !branch.source.is_one_of_many)
                || all.len() > MAX_BRANCHES * MAX_BRANCHES
            {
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
