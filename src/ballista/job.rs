//! One job on a scheduler: submitting it, waiting for it, and fetching its rows.
//!
//! Ballista's own client waits for ever on a cluster without executors, and leaves a job running
//! when its stream is dropped.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use ballista_core::client::BallistaClient;
use ballista_core::config::{
    BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE,
    BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS,
};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::operator_metric::Metric;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobMetricsParams,
    GetJobStatusParams, KeyValuePair, PartitionLocation, execute_query_result,
};
use ballista_core::serde::scheduler::PartitionId;
use ballista_core::version::insert_version_header;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use fluss_core::error::{Error, Result};
use fluss_core::runtime;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tonic::transport::{Channel, Endpoint};

use crate::address::SchedulerAddress;
use crate::{MAX_MESSAGE, broadcast, scan};

/// How long to wait for one answer from the scheduler or an executor.
const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a query waits on a cluster with no executor.
const PATIENCE: Duration = Duration::from_secs(8);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How often a job is run in all, if its results are lost before any has been handed on.
const ATTEMPTS: usize = 3;
const RETRY_WAIT_MS: u64 = 500;

/// A plan that is ready to be submitted.
pub(crate) struct Request {
    scheduler: SchedulerAddress,
    query: ExecuteQueryParams,
    metrics: ExecutionPlanMetricsSet,
}

impl Request {
    pub(crate) fn new(
        scheduler: SchedulerAddress,
        plan: Vec<u8>,
        context: &TaskContext,
        metrics: ExecutionPlanMetricsSet,
    ) -> Self {
        // Sends only DataFusion's own settings, because an extension's settings may be secrets.
        let own = context
            .session_config()
            .options()
            .entries()
            .into_iter()
            .filter(|entry| entry.key.starts_with("datafusion."));
        let mut settings: Vec<_> =
            own.map(|entry| KeyValuePair { key: entry.key, value: entry.value }).collect();
        let fixed = [
            // The scheduler must leave joins as they were planned.
            (BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, broadcast::THRESHOLD),
            (BALLISTA_CLIENT_GRPC_MAX_MESSAGE_SIZE, u64::from(MAX_MESSAGE)),
            (BALLISTA_CLIENT_IO_RETRY_WAIT_TIME_MS, RETRY_WAIT_MS),
            // An export already writes its partitions in parallel, so each needs only one file.
            ("datafusion.execution.minimum_parallel_output_files", 1),
        ];
        settings.extend(fixed.map(|(key, value)| KeyValuePair {
            key: key.to_owned(),
            value: Some(value.to_string()),
        }));
        let query = ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings,
            session_id: context.session_id(),
            operation_id: uuid::Uuid::new_v4().to_string(),
        };
        Self { scheduler, query, metrics }
    }

    /// Runs the job to its end. Each row of its result is yielded once, or the stream fails.
    pub(crate) async fn run(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let mut attempt = 1;
        loop {
            let mut job = self.submit().await?;
            let locations = job.wait().await?;
            if let Err(error) = job.copy_metrics(&self.metrics).await {
                log::warn!("no metrics for job {}: {error}", job.id);
            }
            match Results::open(job, locations).await {
                Ok(results) => return Ok(stream::try_unfold(results, Results::next).boxed()),
                Err(error) if attempt == ATTEMPTS => return Err(error),
                Err(error) => log::info!("running the job again: {error}"),
            }
            attempt += 1;
        }
    }

    async fn submit(&self) -> Result<Job> {
        let scheduler = &self.scheduler;
        // Probes first, because the probe's error names the cause better than a gRPC error does.
        scheduler.has_executors().await?;
        let endpoint =
            Endpoint::from_shared(format!("http://{}:{}", scheduler.host, scheduler.port));
        let endpoint = endpoint.map_err(|error| scheduler.unreachable(error))?;
        let mut client = SchedulerGrpcClient::new(endpoint.connect_lazy())
            .max_encoding_message_size(MAX_MESSAGE as usize)
            .max_decoding_message_size(MAX_MESSAGE as usize);
        let mut request = tonic::Request::new(self.query.clone());
        insert_version_header(request.metadata_mut());
        let answer = call(scheduler, client.execute_query(request)).await?;
        match answer.result {
            Some(execute_query_result::Result::Success(job)) => {
                Ok(Job { scheduler: scheduler.clone(), client, id: job.job_id, ended: false })
            }
            _ => Err(Error::other(format!(
                "the scheduler at {scheduler} cannot decode the plan. Run the same version in all processes."
            ))),
        }
    }
}

async fn call<T>(
    scheduler: &SchedulerAddress,
    answer: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
) -> Result<T> {
    match runtime::within(TIMEOUT, answer).await {
        Some(Ok(response)) => Ok(response.into_inner()),
        Some(Err(status))
            if matches!(
                status.code(),
                tonic::Code::Unavailable | tonic::Code::Unknown | tonic::Code::Cancelled
            ) =>
        {
            Err(scheduler.unreachable(status.message()))
        }
        Some(Err(status)) => {
            Err(Error::other(format!("the scheduler at {scheduler}: {}", status.message())))
        }
        None => Err(scheduler.unreachable(format!("no answer within {TIMEOUT:?}"))),
    }
}

/// A submitted job. Dropping it cancels the job if it still runs, and else deletes its files.
struct Job {
    scheduler: SchedulerAddress,
    client: SchedulerGrpcClient<Channel>,
    id: String,
    ended: bool,
}

impl Job {
    /// Waits for the job to succeed, and tells where its result is, in order.
    async fn wait(&mut self) -> Result<Vec<PartitionLocation>> {
        let started = Instant::now();
        let (mut probed, mut staffed) = (started, started);
        loop {
            let answer = call(
                &self.scheduler,
                self.client.get_job_status(GetJobStatusParams { job_id: self.id.clone() }),
            )
            .await?;
            match answer.status.and_then(|job| job.status) {
                Some(Status::Successful(job)) => {
                    self.ended = true;
                    return Ok(job.partition_location);
                }
                Some(Status::Failed(job)) => {
                    self.ended = true;
                    return Err(Error::other(format!(
                        "the query failed on {}: {}",
                        self.scheduler, job.error
                    )));
                }
                None if started.elapsed() > TIMEOUT => {
                    let message = format!(
                        "the scheduler at {} has lost job {}. Run the query again.",
                        self.scheduler, self.id
                    );
                    return Err(Error::unavailable(message));
                }
                _ => {}
            }
            if probed.elapsed() >= PROBE_INTERVAL {
                probed = Instant::now();
                if self.scheduler.has_executors().await? {
                    staffed = probed;
                } else if staffed.elapsed() > PATIENCE {
                    return Err(Error::unavailable(format!(
                        "the scheduler at {0} has no live executor. Start one: fluss-sql executor --scheduler {0}",
                        self.scheduler
                    )));
                }
            }
            runtime::sleep(
                (started.elapsed() / 20)
                    .clamp(Duration::from_millis(5), Duration::from_millis(200)),
            )
            .await;
        }
    }

    /// Adds the counters of the job's Fluss scans, summed over all its tasks, to `metrics`.
    async fn copy_metrics(&mut self, metrics: &ExecutionPlanMetricsSet) -> Result<()> {
        let answer = call(
            &self.scheduler,
            self.client.get_job_metrics(GetJobMetricsParams { job_id: self.id.clone() }),
        )
        .await?;
        let scans = answer
            .stages
            .into_iter()
            .flat_map(|stage| stage.operators)
            .filter(|node| node.operator_type == scan::NAME);
        let mut sums = BTreeMap::<String, u64>::new();
        for metric in scans.flat_map(|node| node.metrics) {
            if let Some(Metric::Count(count)) = metric.metric {
                let sum = sums.entry(count.name).or_default();
                *sum = sum.saturating_add(count.value);
            }
        }
        for (name, sum) in sums {
            MetricBuilder::new(metrics).global_counter(name).add(sum as usize);
        }
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (scheduler, mut client, job_id, ended) =
            (self.scheduler.clone(), self.client.clone(), self.id.clone(), self.ended);
        let clean_up = async move {
            if ended {
                let request = CleanJobDataParams { job_id, remove_stage_ids: Vec::new() };
                call(&scheduler, client.clean_job_data(request)).await.map(drop)
            } else {
                call(&scheduler, client.cancel_job(CancelJobParams { job_id })).await.map(drop)
            }
        };
        runtime::spawn(clean_up).detach();
    }
}

/// The files that a job's last stage left on executors, read one after another.
struct Results {
    unread: std::vec::IntoIter<(BallistaClient, PartitionLocation)>,
    reading: Option<SendableRecordBatchStream>,
    _job: Job,
}

impl Results {
    /// Connects to every executor before any row is read, because a job counts as done even if an
    /// executor that holds a part of its result has died.
    async fn open(job: Job, locations: Vec<PartitionLocation>) -> Result<Self> {
        let mut clients: HashMap<String, BallistaClient> = HashMap::new();
        let mut unread = Vec::new();
        for location in locations {
            let executor = location
                .executor_meta
                .as_ref()
                .ok_or_else(|| lost("the scheduler names no executor"))?;
            let client = match clients.get(&executor.id).cloned() {
                Some(client) => client,
                None => {
                    let size = MAX_MESSAGE as usize;
                    let port = executor.port as u16;
                    fetch(BallistaClient::try_new(
                        &executor.host,
                        port,
                        size,
                        false,
                        None,
                        3,
                        RETRY_WAIT_MS,
                        0,
                        0,
                    ))
                    .await?
                }
            };
            clients.insert(executor.id.clone(), client.clone());
            unread.push((client, location));
        }
        Ok(Self { unread: unread.into_iter(), reading: None, _job: job })
    }

    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(reading) = &mut self.reading {
                let batch = fetch(reading.try_next()).await?;
                if let Some(batch) = batch {
                    return Ok(Some((batch, self)));
                }
            }
            let Some((mut client, location)) = self.unread.next() else { return Ok(None) };
            let layout = location.layout();
            let (Some(executor), Some(partition)) = (location.executor_meta, location.partition_id)
            else {
                return Err(lost("the scheduler names no partition"));
            };
            let partition: PartitionId = partition.into();
            self.reading = Some(
                fetch(client.fetch_partition(
                    &executor.id,
                    &partition,
                    location.file_id,
                    layout,
                    true,
                ))
                .await?,
            );
        }
    }
}

async fn fetch<T, E: Display>(answer: impl Future<Output = Result<T, E>>) -> Result<T> {
    match runtime::within(TIMEOUT, answer).await {
        Some(answer) => answer.map_err(lost),
        None => Err(lost(format!("no answer within {TIMEOUT:?}"))),
    }
}

fn lost(cause: impl Display) -> Error {
    Error::unavailable(format!(
        "cannot fetch the result from an executor: {cause}. Check that this machine can reach the executors, and run the query again."
    ))
}
