//! The leaves of a plan: inputs that are followed, and bounded plans that DataFusion runs once.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::physical_expr::expressions::Column;
use fluss_client::read::{FlussSource, ReadSpec, Shape, StartCursor, StopCursor};
use fluss_core::error::Result;
use fluss_core::source::Source;
use fluss_provider::{as_fluss, source_behind};

use super::builder::{Builder, Leaf, Scope, Wanted, list};
use super::rel::Rel;
use crate::calc::{self, Calc};
use crate::codec::Codec;
use crate::delta::loose;
use crate::operators::{Keys, OldRows};
use crate::tables::{ConnectorOptions, Declared};
use crate::time::Timing;

fn address(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).cast::<()>() as usize
}

fn current_rows(source: &dyn Source) -> Option<&FlussSource> {
    as_fluss(source).filter(|source| source.spec().shape == Shape::Current)
}

/// The same tables as `source`, from their current rows to `stop`, with each change's kind.
pub(super) fn changes_of(source: &FlussSource, stop: StopCursor) -> Result<FlussSource> {
    let shape = if source.spec().shape == Shape::Current {
        Shape::Log { metadata: false }
    } else {
        source.spec().shape
    };
    FlussSource::new(
        source.connection(),
        ReadSpec { shape, stop, ..source.spec().clone() },
        source.tables(),
    )
}

/// Expressions for these columns of a batch of `schema`.
pub(super) fn columns(
    schema: &arrow::datatypes::Schema,
    indices: impl IntoIterator<Item = usize>,
) -> Vec<calc::Expr> {
    indices
        .into_iter()
        .map(|index| Arc::new(Column::new(schema.field(index).name(), index)) as _)
        .collect()
}

impl Builder<'_> {
    /// Finds the scans that become inputs: those that never end, or if none does, all that can be resumed.
    pub(super) fn survey(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(table) = source_as_provider(&scan.source)
            {
                self.sources.extend(
                    source_behind(&*table, self.state)?.map(|source| (address(scan), source)),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let follows = self.scope.follows_tables();
        let never_ends = |source: &Arc<dyn Source>| {
            source.is_unbounded() || (follows && current_rows(&**source).is_some())
        };
        if self.scope == Scope::Streams || self.sources.values().any(never_ends) {
            self.sources.retain(|_, source| never_ends(source));
        }
        Ok(())
    }

    /// Whether `plan` reads an input.
    pub(super) fn moves(&self, plan: &LogicalPlan) -> bool {
        let is_input = |node: &LogicalPlan| matches!(node, LogicalPlan::TableScan(scan) if self.sources.contains_key(&address(scan)));
        plan.exists(|node| Ok(is_input(node))).unwrap_or(true)
    }

    pub(super) fn fixed(&mut self, plan: &LogicalPlan) -> Rel {
        let node = self.node("Bounded", String::new(), Calc::default(), &[]);
        let lines = plan.display_indent().to_string();
        self.labels[node].lines.extend(lines.lines().map(|line| line.trim().to_owned()));
        self.bounded.push((node, plan.clone()));
        let mut rel = Rel { is_fixed: true, ..Rel::new(node, plan.schema(), false) };
        rel.add_keys((plan.max_rows() <= Some(1) && plan.max_rows().is_some()).then(Vec::new));
        rel
    }

    /// The number of the input that reads `source`. Mentions of one table share an input, so that
    /// they see the same changes in the same step.
    fn input(&mut self, source: Arc<dyn Source>) -> Result<usize> {
        let table = current_rows(&*source).filter(|_| self.scope.follows_tables());
        let zone = self.state.config_options().execution.time_zone.as_deref();
        let start =
            table.map(|it| ConnectorOptions::of(it.first_table()).start(zone)).transpose()?;
        let is_same = |other: &Wanted| {
            let both = table.zip(as_fluss(&*other.source).filter(|_| other.is_table));
            both.is_some_and(|(a, b)| {
                a.spec().tables == b.spec().tables
                    && start.as_ref() == Some(&b.spec().start)
                    && a.layout().width == b.layout().width
                    && a.connection().options() == b.connection().options()
            })
        };
        if let Some(known) = self.inputs.iter().position(is_same) {
            return Ok(known);
        }
        let has_changes =
            table.is_some_and(|it| it.tables().iter().any(|table| table.has_changes()));
        self.inputs.push(Wanted {
            is_table: table.is_some(),
            kinds: table.filter(|_| has_changes).map(|table| table.layout().width),
            source: match table.zip(start) {
                Some((table, start)) => {
                    let log = changes_of(table, StopCursor::Never)?;
                    let spec = ReadSpec { start, ..log.spec().clone() };
                    Arc::new(FlussSource::new(log.connection(), spec, log.tables())?)
                }
                None if self.is_resumable => source,
                None => source.for_query()?.unwrap_or(source),
            },
            columns: BTreeSet::new(),
            filters: Vec::new(),
            needs_all: false,
            watermark: None,
            is_timed: false,
        });
        Ok(self.inputs.len() - 1)
    }

    pub(super) fn scan(&mut self, scan: &TableScan) -> Result<Rel> {
        let input = self.input(Arc::clone(&self.sources[&address(scan)]))?;
        let (source, retracts) =
            (Arc::clone(&self.inputs[input].source), self.inputs[input].kinds.is_some());
        let all = source.schema();
        let read = scan.projected_schema.fields().iter().map(|field| all.index_of(field.name()));
        let mut read = read.collect::<Result<Vec<_>, _>>()?;
        let table = as_fluss(&*source).and_then(FlussSource::only_table);
        let is_current = self.inputs[input].is_table || current_rows(&*source).is_some();
        let key = table
            .as_ref()
            .filter(|table| is_current && table.has_primary_key())
            .map(|table| &table.primary_key);

        let tables = as_fluss(&*source).map(FlussSource::tables).unwrap_or_default();
        let lacks_old_rows = retracts
            && tables.iter().any(|it| it.definition.has_property("table.changelog.image", "wal"));
        if lacks_old_rows {
            let key = key.ok_or_else(|| {
                super::builder::refusal(
                    "it reads several tables, of which one has the WAL changelog image",
                    "Unite them with UNION ALL.",
                )
            })?;
            read.extend(key.iter().filter(|column| !read.contains(column)).collect::<Vec<_>>());
        }
        let schema = DFSchema::try_from_qualified_schema(
            TableReference::bare("read"),
            &all.project(&read)?,
        )?;
        let names = list(schema.fields().iter().map(|field| field.name()));
        let name = source.name();
        let name =
            name.strip_suffix("$log").filter(|_| self.inputs[input].is_table).unwrap_or(&name);
        let start = as_fluss(&*source).map(|it| &it.spec().start);
        let start =
            start.filter(|start| self.inputs[input].is_table && **start != StartCursor::Full);
        let from = match start {
            Some(StartCursor::Timestamp(time)) => format!(" from {time}"),
            Some(StartCursor::Latest) => " from latest".to_owned(),
            Some(_) => " from earliest".to_owned(),
            None => String::new(),
        };
        let node = self.node("Scan", format!("{name} [{names}]{from}"), Calc::default(), &[]);
        self.labels[node].is_partial = retracts && start.is_some();
        let mut rel = Rel {
            branch: Some(self.leaves.len()),
            input: Some(input),
            ..Rel::new(node, &Arc::new(schema), retracts)
        };
        let place = |column: &usize| read.iter().position(|read| read == column);
        rel.add_keys(key.and_then(|key| key.iter().map(place).collect()));

        let declared = table
            .as_ref()
            .map(|table| Declared::of(&table.definition.custom_properties))
            .unwrap_or_default();
        let time =
            declared.watermark.as_ref().and_then(|it| place(&all.index_of(&it.column).ok()?));
        if let (Some(time), Some(table), true) = (time, &table, self.scope.follows_tables()) {
            match declared.watermark(&table.schema, self.state) {
                Ok(watermark) => {
                    (self.inputs[input].watermark, rel.timings[time]) =
                        (watermark, Some(Timing::of(Some(input))))
                }
                Err(error) => log::warn!(
                    "the watermark of {} is not used, so no window of it ever closes: {error}",
                    table.name
                ),
            }
        }
        let wanted = &mut self.inputs[input];
        wanted.columns.extend(&read);
        wanted.filters.push(scan.filters.iter().cloned().map(unnormalize_col).collect());
        wanted.needs_all |= lacks_old_rows;
        self.leaves.push(Leaf { input, columns: read, calc: Calc::default(), node });
        if lacks_old_rows {
            self.supply_old_rows(&mut rel, scan)?;
        }
        rel.schema = Arc::clone(&scan.projected_schema);
        Ok(rel)
    }

    /// `rel` has the columns of `scan`, and then any others of the key.
    fn supply_old_rows(&mut self, rel: &mut Rel, scan: &TableScan) -> Result<()> {
        let (schema, width) = (rel.arrow(), scan.projected_schema.fields().len());
        let key = Keys::new(columns(&schema, rel.keys[0].iter().copied()), &schema)?;
        let operator = OldRows {
            codec: Codec::of(schema.fields())?,
            last: self.layout.table(),
            schema: Arc::clone(&schema),
            key,
        };
        (rel.node, rel.branch) = (self.node("OldRows", String::new(), operator, &[rel]), None);
        if rel.width() > width {
            let mut calc = Calc::default();
            calc.project(columns(&schema, 0..width), loose(scan.projected_schema.fields()));
            self.calc(rel, "Projection", list(scan.projected_schema.columns()), calc);
            rel.keys.clear();
            rel.timings.truncate(width);
        }
        Ok(())
    }
}
