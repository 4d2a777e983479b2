//! Decides which parts of a finished physical plan run on the cluster.
//!
//! A part travels if it scans something that executors can read, if every node in it is known to
//! stay right when its partitions run in different processes, and if it survives encoding. The
//! largest such parts become [`RemoteExec`]s.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, replace_children_if_necessary,
};
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;
use fluss_client::FlussConnection;
use fluss_core::error::Error;
use fluss_provider::exec::WriteExec;
use prost::Message;

use crate::address::SchedulerAddress;
use crate::broadcast::{BroadcastExec, is_by_right_row, may_broadcast};
use crate::codec::FlussPhysicalCodec;
use crate::export::ExportExec;
use crate::publish::Publish;
use crate::read::Read;
use crate::remote::RemoteExec;
use crate::scan::{SplitScanExec, fluss_scan};

pub(crate) const NAME: &str = "fluss_cluster";

/// Nodes whose partitions share nothing, or at which Ballista ends a stage.
const DIVISIBLE: [&str; 17] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "FilterExec",
    "GlobalLimitExec",
    "InterleaveExec",
    "LocalLimitExec",
    "ProjectionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

/// The most bytes of rows in memory, such as a VALUES list, that go along inside a plan.
const MAX_INLINE: usize = 4 << 20;

/// A context with only the functions that executors have, DataFusion's own, for trial decoding.
static EXECUTOR: LazyLock<Arc<TaskContext>> = LazyLock::new(|| SessionContext::new().task_ctx());

type Plan = Arc<dyn ExecutionPlan>;

/// Sets a session up to make plans that can be divided.
pub(crate) fn configure(config: &mut ConfigOptions) {
    let optimizer = &mut config.optimizer;
    optimizer.enable_round_robin_repartition = false;
    optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    config.execution.target_partitions = config.execution.target_partitions.max(2);
}

/// Fails if a `SET` has turned on a setting that [`configure`] turned off and that must stay off.
fn check(config: &ConfigOptions) -> Result<()> {
    let optimizer = &config.optimizer;
    let settings = [
        ("enable_round_robin_repartition", optimizer.enable_round_robin_repartition),
        (
            "enable_physical_uncorrelated_scalar_subquery",
            optimizer.enable_physical_uncorrelated_scalar_subquery,
        ),
        ("enable_join_dynamic_filter_pushdown", optimizer.enable_join_dynamic_filter_pushdown),
        ("enable_topk_dynamic_filter_pushdown", optimizer.enable_topk_dynamic_filter_pushdown),
        (
            "enable_aggregate_dynamic_filter_pushdown",
            optimizer.enable_aggregate_dynamic_filter_pushdown,
        ),
    ];
    match settings.iter().find(|(_, on)| *on) {
        Some((key, _)) => {
            plan_err!("a query on a cluster needs SET datafusion.optimizer.{key} = false")
        }
        None => Ok(()),
    }
}

/// The rule that sends parts of a plan to `scheduler`.
#[derive(Debug)]
pub(crate) struct Placement {
    pub(crate) scheduler: SchedulerAddress,
    /// Whether executors see this machine's files.
    pub(crate) shared_files: bool,
    pub(crate) connection: FlussConnection,
}

impl PhysicalOptimizerRule for Placement {
    fn name(&self) -> &str {
        NAME
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        if !self.has_work(&plan)? || plan.exists(|node| Ok(node.boundedness().is_unbounded()))? {
            return Ok(plan);
        }
        check(config)?;
        self.place(plan, true)
    }
}

impl Placement {
    /// Replaces the parts of `plan` that can travel. `mergeable` says that its parent does
    /// not care which partition a row is in.
    fn place(&self, plan: Plan, mergeable: bool) -> Result<Plan> {
        // A recursion would submit a job for each of its rounds.
        if !self.has_work(&plan)? || plan.name() == "RecursiveQueryExec" {
            return Ok(plan);
        }
        match self.export(&plan) {
            Ok(Some(export)) => return Ok(export),
            Ok(None) => {}
            Err(error) => log::info!("the client writes the files: {error}"),
        }
        // A job's result arrives as one partition, so nothing may rely on the partitioning.
        let partitioning = plan.output_partitioning();
        let promises_nothing = matches!(partitioning, Partitioning::UnknownPartitioning(_))
            && plan.output_ordering().is_none();
        if (mergeable || promises_nothing || partitioning.partition_count() == 1)
            && !plan.exists(|node| Ok(!self.is_divisible(node)))?
        {
            match self.encode(&plan) {
                Ok(bytes) => {
                    return Ok(Arc::new(RemoteExec::new(self.scheduler.clone(), plan, bytes)));
                }
                Err(error) => log::info!("{} runs on the client: {error}", plan.name()),
            }
        }
        let merges = plan.is::<CoalescePartitionsExec>()
            || plan.is::<WriteExec>()
            || plan.name() == "AnalyzeExec";
        let children = plan
            .children()
            .into_iter()
            .map(|child| self.place(Arc::clone(child), merges))
            .collect::<Result<_>>()?;
        replace_children_if_necessary(plan, children)
    }

    /// `plan` with its files written by executors, if it is an export that they can do.
    fn export(&self, plan: &Plan) -> Result<Option<Plan>> {
        let exec = plan.downcast_ref::<DataSinkExec>().filter(|_| self.shared_files);
        let Some(exec) = exec else { return Ok(None) };
        let Some((publish, staged)) = Publish::divide(exec) else { return Ok(None) };
        let rows = match exec.input().downcast_ref::<CoalescePartitionsExec>() {
            Some(merge) if merge.fetch().is_none() => merge.input(),
            _ => exec.input(),
        };
        if rows.exists(|node| Ok(!self.is_divisible(node)))? {
            return Ok(None);
        }
        // `encode` checks only the columns of a plan's root, so `rows` needs a call of its own.
        self.encode(rows)?;
        let export: Plan = Arc::new(ExportExec::new(Arc::clone(rows), Arc::new(staged))?);
        let bytes = self.encode(&export)?;
        let report = Arc::new(RemoteExec::new(self.scheduler.clone(), export, bytes));
        Ok(Some(Arc::new(DataSinkExec::new(report, Arc::new(publish), None))))
    }

    fn has_work(&self, plan: &Plan) -> Result<bool> {
        plan.exists(|node| Ok(self.is_shared_scan(node)))
    }

    /// Whether `node` scans something that executors can read too.
    fn is_shared_scan(&self, node: &Plan) -> bool {
        if let Some((_, source)) = fluss_scan(node) {
            return Read::of(source, &self.connection).is_ok();
        }
        let files = node
            .downcast_ref::<DataSourceExec>()
            .and_then(|exec| exec.data_source().downcast_ref::<FileScanConfig>());
        self.shared_files
            && files
                .is_some_and(|files| files.object_store_url == ObjectStoreUrl::local_filesystem())
    }

    fn is_divisible(&self, node: &Plan) -> bool {
        let partitioning = node.output_partitioning();
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            let is_shuffled = *join.partition_mode() == PartitionMode::Partitioned;
            return !join.null_aware && (is_shuffled || may_broadcast(join));
        }
        if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            return is_by_right_row(*join.join_type()) || partitioning.partition_count() == 1;
        }
        if let Some(rows) = node
            .downcast_ref::<DataSourceExec>()
            .and_then(|exec| exec.data_source().downcast_ref::<MemorySourceConfig>())
        {
            let bytes: usize =
                rows.partitions().iter().flatten().map(|batch| batch.get_array_memory_size()).sum();
            // Ballista drops a memory source's limit and order when it divides it.
            return bytes <= MAX_INLINE
                && node.fetch().is_none()
                && node.output_ordering().is_none();
        }
        match node.name() {
            // A shuffle does not keep the order of rows.
            "RepartitionExec" => {
                matches!(partitioning, Partitioning::Hash(..)) && node.output_ordering().is_none()
            }
            "EmptyExec" | "PlaceholderRowExec" => partitioning.partition_count() == 1,
            name => DIVISIBLE.contains(&name) || self.is_shared_scan(node),
        }
    }

    fn encode(&self, plan: &Plan) -> Result<Vec<u8>> {
        let divided = Arc::clone(plan).transform_up(|node| {
            if fluss_scan(&node).is_some() {
                return Ok(Transformed::yes(
                    Arc::new(SplitScanExec::of(&node, &self.connection)?) as Plan
                ));
            }
            let mut children: Vec<_> = node.children().into_iter().cloned().collect();
            if let Some(join) = node.downcast_ref::<HashJoinExec>()
                && *join.partition_mode() == PartitionMode::CollectLeft
            {
                children[0] = BroadcastExec::mark(join.left());
                return replace_children_if_necessary(node, children).map(Transformed::yes);
            }
            if (node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>())
                && let Some(left) =
                    children.first_mut().filter(|left| !left.is::<CoalescePartitionsExec>())
            {
                // Every task needs the whole left side. This node makes that side a stage of its
                // own, so it is computed once.
                *left = Arc::new(CoalescePartitionsExec::new(Arc::clone(left)));
                return replace_children_if_necessary(node, children).map(Transformed::yes);
            }
            Ok(Transformed::no(node))
        });
        let codec = FlussPhysicalCodec::new(&self.connection);
        let bytes =
            PhysicalPlanNode::try_from_physical_plan(divided.data()?, &codec)?.encode_to_vec();
        let decoded = PhysicalPlanNode::decode(bytes.as_slice())
            .map_err(Error::other)?
            .try_into_physical_plan(&EXECUTOR, &codec)?;
        let types = |plan: &Plan| {
            plan.schema().fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>()
        };
        if types(&decoded) != types(plan) {
            return internal_err!("encoding changes its columns");
        }
        Ok(bytes)
    }
}
