//! Completing a dataflow: what its inputs read, how it ends, and its description.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use fluss_client::read::{FlussSource, StopCursor};
use fluss_core::error::{Error, Result};
use fluss_core::source::Source;
use fluss_provider::{Demand, as_fluss, meaning, narrowing};

use super::builder::{Builder, Scope, Wanted, list, refusal};
use super::lookups::is_marked;
use super::rel::Rel;
use super::scans::{changes_of, columns};
use crate::calc::{self, Branch, Calc};
use crate::codec::Codec;
use crate::dataflow::{Dataflow, Graph, Input, Watermark};
use crate::delta::loose;
use crate::ending::Ending;
use crate::operators::{Final, Keys, Latest};
use crate::settings::Idleness;

impl Builder<'_> {
    pub(super) async fn finish(
        mut self,
        mut rel: Rel,
        target_key: Option<&[usize]>,
    ) -> Result<Dataflow> {
        let (schema, mut key) = (rel.arrow(), rel.keys.first().cloned());
        // Rows that no position stands for have to reach the checkpoint through the state.
        if self.scope == Scope::Bounded && (rel.retracts || (rel.is_fixed && self.is_resumable)) {
            let operator = Final {
                schema: rel.arrow(),
                codec: Codec::of(schema.fields())?,
                rows: self.layout.table(),
                is_busy: false,
            };
            (rel.node, rel.retracts) =
                (self.node("Final", String::new(), operator, &[&rel]), false);
        }
        if let Some(target_key) = target_key.filter(|_| rel.retracts) {
            key = Some(target_key.to_vec());
            if !rel.is_unique_in(target_key) {
                let operator = Latest {
                    key: Keys::new(columns(&schema, target_key.iter().copied()), &schema)?,
                    codec: Codec::of(schema.fields())?,
                    rows: self.layout.table(),
                    count: self.layout.table(),
                    schema: rel.arrow(),
                };
                let detail = format!(
                    "by [{}]",
                    list(target_key.iter().map(|column| schema.field(*column).name()))
                );
                rel.node = self.node("Latest", detail, operator, &[&rel]);
            }
        }
        if self.labels.iter().any(|label| label.is_partial && !label.tables.is_empty()) {
            return Err(refusal(
                "with its 'scan.startup.mode', a primary-key table gives changes to rows that the query has not seen",
                "Use 'full', or read table$changelog, whose changes are plain rows.",
            ));
        }
        if self.layout.len() > usize::from(u16::MAX) {
            return Err(refusal(
                "it has too many operators and aggregates",
                "Split it into several queries.",
            ));
        }
        let mut description = String::new();
        self.describe(rel.node, 0, &mut description);

        let (metrics, mut inputs) = (ExecutionPlanMetricsSet::new(), Vec::new());
        for wanted in std::mem::take(&mut self.inputs) {
            inputs.push((wanted.kinds, self.read(wanted, &metrics)?));
        }
        let (mut branches, mut entries) = (Vec::new(), Vec::new());
        for leaf in std::mem::take(&mut self.leaves) {
            let (kinds, Input { source, demand, .. }) = &inputs[leaf.input];
            let read = demand.projection.as_deref().unwrap_or_default();
            let (place, all, mut calc) = (
                |column: &usize| read.partition_point(|it| it < column),
                source.schema(),
                Calc::default(),
            );
            calc.project(
                columns(&all.project(read)?, leaf.columns.iter().map(place)),
                loose(all.project(&leaf.columns)?.fields()),
            );
            calc.then(leaf.calc);
            branches.push(Arc::new(Branch {
                input: leaf.input,
                kinds: kinds.as_ref().map(place),
                calc,
            }));
            entries.push(leaf.node);
        }
        let is_branches =
            !rel.retracts && self.labels.iter().all(|label| matches!(label.name, "Scan" | "Union"));
        let ending =
            if rel.retracts { Ending::net(&schema, key.clone())? } else { Ending::Inserts };
        Ok(Dataflow {
            inputs: inputs.into_iter().map(|(_, input)| input).collect(),
            graph: if is_branches {
                None
            } else {
                Some(self.graph(entries, ending, rel.limit).await?)
            },
            order: rel.order.map(|(order, _)| order).unwrap_or_default(),
            retracts: rel.retracts,
            branches,
            schema,
            key,
            description,
        })
    }

    fn describe(&self, node: usize, mut depth: usize, text: &mut String) {
        let label = &self.labels[node];
        for (at, line) in label.lines.iter().enumerate() {
            let number = if at == 0 { format!("#{node} ") } else { String::new() };
            let _ = writeln!(text, "{}{number}{line}", "  ".repeat(depth));
            depth += 1;
        }
        label.inputs.iter().for_each(|input| self.describe(*input, depth, text));
    }

    async fn graph(
        mut self,
        entries: Vec<usize>,
        ending: Ending,
        limit: Option<usize>,
    ) -> Result<Graph> {
        // A join's fixed side must be whole before a row reaches its other side from below.
        self.bounded.sort_by_key(|(node, _)| std::cmp::Reverse(self.nodes[*node].reader));
        let mut bounded = Vec::new();
        for (node, plan) in &self.bounded {
            if self.scope.follows_tables()
                && !entries.is_empty()
                && plan.exists(|node| Ok(is_marked(node)))?
            {
                return Err(refusal(
                    "a table with FOR SYSTEM_TIME AS OF is not joined directly with rows that arrive",
                    "Join it last, with ON.",
                ));
            }
            let plan = self.state.query_planner().create_physical_plan(plan, self.state).await?;
            if plan.boundedness().is_unbounded() {
                return Err(refusal(
                    "it reads a stream that is neither Fluss's nor Pulsar's",
                    "Write that stream to a table first.",
                ));
            }
            bounded.push((*node, plan));
        }
        let disks = &self.state.runtime_env().disk_manager;
        let scratch =
            || disks.temp_dir_paths().into_iter().next().unwrap_or_else(std::env::temp_dir);
        Ok(Graph {
            nodes: self.nodes,
            labels: self.labels.into_iter().map(|label| (label.name, label.tables)).collect(),
            task: self.state.task_ctx(),
            layout: self.layout,
            uses_clock: self.uses_clock,
            ttl: self.settings.ttl.filter(|_| self.scope.follows_tables()),
            scratch: disks.tmp_files_enabled().then(scratch),
            entries,
            bounded,
            ending,
            limit,
        })
    }

    /// An expression that no optimizer has seen, over the columns of `schema`.
    fn analysed(&self, expr: Expr, schema: DFSchema) -> Result<calc::Expr> {
        let schema = Arc::new(schema);
        let rows = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: true,
            schema: Arc::clone(&schema),
        });
        let plan = LogicalPlanBuilder::from(rows).project([expr])?.build()?;
        let plan = self.state.analyzer().execute_and_check(
            plan,
            self.state.config_options(),
            |_, _| {},
        )?;
        let expr =
            plan.expressions().pop().ok_or_else(|| Error::other("an expression was lost"))?;
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&schema))
            .with_config_options(Arc::clone(self.state.config_options()));
        self.physical(&meaning::simplify(expr.unalias(), context.build())?, &schema)
    }

    fn read(&self, wanted: Wanted, metrics: &ExecutionPlanMetricsSet) -> Result<Input> {
        let Wanted {
            mut source, mut columns, kinds, filters, needs_all, watermark, is_timed, ..
        } = wanted;
        let (all, watermark) = (source.schema(), watermark.filter(|_| is_timed));
        let fluss = as_fluss(&*source).cloned();
        let table = fluss.as_ref().and_then(FlussSource::only_table);
        // A row that a filter drops still moves the watermark, or replaces its key's last row.
        let is_partition_key = |name: &String| {
            table.as_ref().is_some_and(|it| it.definition.partition_keys.contains(name))
        };
        let is_safe = |filter: &Expr| {
            !(needs_all || is_timed)
                || filter.column_refs().iter().all(|it| is_partition_key(&it.name))
        };
        let each =
            filters.into_iter().map(|filters| conjunction(filters.into_iter().filter(is_safe)));
        let filter = each.collect::<Option<Vec<_>>>().and_then(disjunction);

        let narrowed = |source: FlussSource| -> Arc<dyn Source> {
            let narrowing = narrowing(self.state, &source, filter.as_slice());
            Arc::new(source.narrowed(narrowing))
        };
        let until_now = match &fluss {
            _ if self.scope != Scope::CatchUp || !source.is_unbounded() => None,
            Some(fluss) => Some(narrowed(changes_of(fluss, StopCursor::Latest)?)),
            None => {
                return Err(Error::unsupported(format!(
                    "{} cannot be read only up to the present. Leave --once out.",
                    source.name()
                )));
            }
        };
        source = fluss.map_or(source, narrowed);

        columns.extend(kinds);
        for column in watermark.iter().flat_map(Expr::column_refs) {
            columns.insert(all.index_of(&column.name)?);
        }
        let (projection, properties) =
            (Vec::from_iter(columns), table.as_ref().map(|it| &it.definition.custom_properties));
        let watermark = watermark.map(|expr| {
            let own = properties
                .and_then(|it| it.get("scan.watermark.idle-timeout"))
                .map(|value| Idleness::parse(value));
            Ok::<_, Error>(Watermark {
                expr: self.analysed(expr, DFSchema::try_from(all.project(&projection)?)?)?,
                idleness: own.transpose()?.unwrap_or(self.settings.idleness),
                max_drift: self.settings.max_drift,
            })
        });
        let watermark = watermark.transpose()?;
        let filters = filter
            .iter()
            .map(|filter| self.physical(filter, &DFSchema::try_from(Arc::clone(&all))?));
        let demand = Demand {
            batch_rows: None,
            filters: filters.collect::<Result<_>>()?,
            projection: Some(projection),
            is_passing: false,
            pool: Some(Arc::clone(&self.state.runtime_env().memory_pool)),
            metrics: metrics.clone(),
        };
        Ok(Input { source, until_now, demand, watermark })
    }
}
