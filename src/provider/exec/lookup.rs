//! The node that reads a primary-key table by keys which the query spells out.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, Scalar};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::eq;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use fluss_client::read::{FlussSource, Lookups, Narrowing};
use futures::{StreamExt, TryStreamExt, stream};

/// How many keys make one batch.
const KEYS_PER_BATCH: usize = 4096;

#[derive(Debug)]
pub struct LookupExec {
    wanted: Arc<Wanted>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

#[derive(Debug)]
struct Wanted {
    lookups: Lookups,
    /// One array for each of the lookup's columns. No key is there twice.
    keys: Vec<ArrayRef>,
    projection: Vec<usize>,
    /// Columns of the source, each with the one value that a row must have in it.
    equal: Vec<(usize, ArrayRef)>,
}

impl Wanted {
    /// The rows for `count` of the keys, from `start` on.
    async fn get(&self, start: usize, count: usize) -> Result<RecordBatch> {
        let keys: Vec<_> = self.keys.iter().map(|key| key.slice(start, count)).collect();
        let tested = self.equal.iter().map(|(column, _)| column);
        let columns: Vec<_> = self.projection.iter().chain(tested).copied().collect();
        let mut rows = self.lookups.get(&keys, &columns).await?;
        for (_, value) in self.equal.iter().rev() {
            let column = rows.remove_column(rows.num_columns() - 1);
            rows = filter_record_batch(&rows, &eq(&column, &Scalar::new(value))?)?;
        }
        Ok(rows)
    }
}

impl LookupExec {
    /// The lookup of the keys that `narrowing` spells out, if it does.
    pub(crate) fn of(
        source: &FlussSource,
        narrowing: &Narrowing,
        projection: Option<&Vec<usize>>,
    ) -> Result<Option<Self>> {
        let known = |column| narrowing.values.contains_key(&column);
        let Some(lookups) = Lookups::new(source, known, true) else { return Ok(None) };
        let Some(keys) = narrowing.combinations(&lookups.columns()) else { return Ok(None) };
        let all = || (0..source.layout().schema.fields().len()).collect();
        let projection = projection.cloned().unwrap_or_else(all);
        let equivalences = EquivalenceProperties::new(lookups.schema(&projection)?);
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        let properties = Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative));
        let wanted = Arc::new(Wanted { lookups, keys, projection, equal: Vec::new() });
        Ok(Some(Self { wanted, properties, metrics: ExecutionPlanMetricsSet::new() }))
    }

    /// The same lookup of other keys, for the rows whose columns have the values in `equal`.
    pub(crate) fn again(&self, keys: Vec<ArrayRef>, equal: Vec<(usize, ArrayRef)>) -> Self {
        let (lookups, projection) = (self.lookups().clone(), self.wanted.projection.clone());
        Self {
            wanted: Arc::new(Wanted { lookups, keys, projection, equal }),
            properties: Arc::clone(&self.properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub(crate) fn lookups(&self) -> &Lookups {
        &self.wanted.lookups
    }

    fn key_count(&self) -> usize {
        self.wanted.keys.first().map_or(0, Array::len)
    }
}

impl DisplayAs for LookupExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (table, way, keys) =
            (&self.lookups().table().name, self.lookups().way(), self.key_count());
        match format {
            DisplayFormatType::TreeRender => write!(f, "table={table}\nlookup={way}\nkeys={keys}"),
            _ => write!(f, "FlussLookupExec: {table}, lookup={way}, keys={keys}"),
        }
    }
}

impl ExecutionPlan for LookupExec {
    fn name(&self) -> &str {
        "FlussLookupExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (count, wanted) = (self.key_count(), Arc::clone(&self.wanted));
        let batches = stream::iter((0..count).step_by(KEYS_PER_BATCH)).then(move |start| {
            let wanted = Arc::clone(&wanted);
            async move { wanted.get(start, KEYS_PER_BATCH.min(count - start)).await }
        });
        let baseline = BaselineMetrics::new(&self.metrics, 0);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map_ok(move |batch| batch.record_output(&baseline)),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema())
                .with_num_rows(Precision::Inexact(self.key_count())),
        ))
    }
}
