//! Topics as a [`Source`]: their columns, their splits, and what a checkpoint means to them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::source::{Plan, Position, Reader, ScanContext, Source, Split, SplitId};
use futures::future::{BoxFuture, FutureExt};
use futures::stream::{self, StreamExt, TryStreamExt};

use crate::access::TopicAccess;
use crate::client::{Client, Progress};
use crate::cursor::{PulsarStart, PulsarStop};
use crate::decode::Decoding;
use crate::position::{self, MessageId, TopicEnd, TopicPosition, TopicSplit};
use crate::reader::PulsarReader;
use crate::receipts::{self, Receipt};
use crate::spec::Spec;
use crate::subscription::{Member, Roll};
use crate::topic::Topics;
use crate::transaction::Coordinators;
use crate::{rows, topic};

/// How many partitions are asked about at once.
const CONCURRENCY: usize = 16;

/// A read of one or more topics. Each partition is a split.
#[derive(Debug, Clone)]
pub struct PulsarSource {
    access: TopicAccess,
    topics: Topics,
    schema: SchemaRef,
}

/// Where a split's position comes from.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// The user's start cursor.
    Cursor,
    /// The partition appeared after the read began, so none of its messages is skipped.
    Appeared,
    Checkpoint(TopicPosition),
}

/// Runs `work` on a few partitions at a time, and keeps their order.
fn each<'a, T: Send + 'a>(work: Vec<BoxFuture<'a, Result<T>>>) -> BoxFuture<'a, Result<Vec<T>>> {
    stream::iter(work).buffered(CONCURRENCY).try_collect::<Vec<T>>().boxed()
}

impl PulsarSource {
    /// Looks the topics up, and fixes the columns.
    pub async fn load(spec: Spec) -> Result<Self> {
        Self::load_in(spec, &Roll::default()).await
    }

    /// The same for one of several reads that have one subscription between them.
    pub(crate) async fn load_in(spec: Spec, roll: &Roll) -> Result<Self> {
        let topics = spec.check()?;
        let client = Arc::new(Client::new(spec.client.clone())?);
        let names: BTreeSet<String> =
            topics.find(&client).await?.into_iter().map(|id| id.table).collect();
        let decoding = match Decoding::declared(&spec)? {
            Some(decoding) => decoding,
            None => registered(&client, &spec, &names).await?.ok_or_else(|| {
                Error::not_found(format!(
                    "no topic matches {}, so its columns are unknown. Give 'schema' or 'format'.",
                    topics.describe()
                ))
            })?,
        };
        let schema = rows::schema(&decoding.decoder.schema(), spec.metadata)?;
        let member = roll.admit(&client, &spec);
        if spec.transactions {
            let coordinators = Coordinators::default();
            client.retry(|| coordinators.any(&client)).await?;
        }
        let access =
            TopicAccess { spec: Arc::new(spec), client, decoding, member, auto_commit: None };
        Ok(Self { access, topics, schema })
    }

    /// The same read for a query, which leaves subscriptions alone unless it is to commit by itself.
    fn ad_hoc(&self) -> Result<Self> {
        let mut source = self.clone();
        source.access.auto_commit = self.access.spec.auto_commit_interval;
        if source.access.auto_commit.is_some() {
            return Ok(source);
        }
        if self.access.spec.start == PulsarStart::Subscription {
            return Err(Error::invalid(
                "a query does not join a subscription, so it cannot start from one. Use a job, another start, or 'auto_commit_interval'.",
            ));
        }
        source.access.member = None;
        Ok(source)
    }

    async fn splits(&self, wanted: Vec<(SplitId, Origin)>) -> Result<Vec<TopicSplit>> {
        self.access.member.iter().for_each(Member::enlist);
        let mut work = Vec::new();
        for (id, origin) in wanted {
            let split = async move {
                let split = self.access.client.retry(|| self.split(&id, origin)).await;
                split.map_err(|e| e.context(topic::name(&id)))
            };
            work.push(split.boxed());
        }
        each(work).await
    }

    /// How far a partition's log and the named subscription have come, and the place after the last
    /// message that the read can get. It makes the subscription if need be.
    async fn progress(&self, id: &SplitId, appeared: bool) -> Result<(Progress, MessageId)> {
        let access = &self.access;
        let browse = |compacted| access.browse(id, MessageId::default(), compacted);
        let progress = match (access.shared(), &access.member) {
            (Some(shared), _) => {
                return shared.join(id, appeared).await.map(|_| Default::default());
            }
            (None, Some(member)) => member.hold(id, appeared).await?.1,
            (None, None) => browse(false).await?.consumer.progress().await?,
        };
        // Once the log is empty, only a consumer of compacted messages is told of those.
        let is_empty = progress.end.entry == 0 && access.spec.read_compacted != Some(false);
        let end = if is_empty {
            progress.end.max(browse(true).await?.end().await?)
        } else {
            progress.end
        };
        Ok((progress, end))
    }

    async fn split(&self, id: &SplitId, origin: Origin) -> Result<TopicSplit> {
        let (progress, latest) = match self.progress(id, origin != Origin::Cursor).await {
            Err(error) if self.access.is_absence(id, &error).await? => {
                let start = MessageId::default();
                (Progress { end: start, acknowledged: Some(start) }, start)
            }
            found => found?,
        };
        if let Some(shared) = self.access.shared() {
            let count =
                if let Origin::Checkpoint(position) = origin { position.count() } else { 0 };
            shared.count_from(id, count);
            return Ok(Split {
                id: id.clone(),
                position: TopicPosition::Count(count),
                end: TopicEnd::Never,
            });
        }
        let from = TopicPosition::at;
        // What the active consumer has not acknowledged may be for this one to read.
        let mut start = self.access.spec.start;
        if let Some(member) = self.access.failover().filter(|_| latest != MessageId::default())
            && member.is_standby(id).await?
        {
            start = PulsarStart::Subscription;
        }
        let position = match (origin, start) {
            (
                Origin::Checkpoint(TopicPosition::Message { next, .. }),
                PulsarStart::Subscription,
            ) if self.access.failover().is_some() && progress.acknowledged > Some(next) => {
                from(progress.acknowledged.unwrap_or(next))
            }
            (
                Origin::Checkpoint(TopicPosition::Message { next, .. }),
                PulsarStart::Earliest | PulsarStart::Latest | PulsarStart::Timestamp(_),
            ) if next.entry > 0 && progress.end.entry > 0 && next.ledger > progress.end.ledger => {
                return Err(Error::new(
                    ErrorKind::OffsetOutOfRange,
                    format!(
                        "the checkpoint stands at {next}, beyond the topic's end. Is it of another cluster?"
                    ),
                ));
            }
            (Origin::Checkpoint(position @ TopicPosition::Message { .. }), _) => position,
            (Origin::Checkpoint(_), _) => {
                return Err(Error::invalid(
                    "the checkpoint is of a shared subscription, and holds no place in the topic",
                ));
            }
            (_, PulsarStart::Timestamp(millis)) => TopicPosition::Message {
                next: MessageId::default(),
                millis: Some(millis),
                first_chunk: None,
            },
            (_, PulsarStart::Subscription) => from(progress.acknowledged.ok_or_else(|| {
                Error::unsupported("the broker does not tell where a subscription stands")
            })?),
            (Origin::Appeared, _) | (_, PulsarStart::Earliest) => from(MessageId::default()),
            (_, PulsarStart::Latest) => from(latest),
            (_, PulsarStart::At(message)) => TopicPosition::Message {
                next: message.place(),
                millis: None,
                first_chunk: message.first_chunk(),
            },
            (_, PulsarStart::After(message)) => from(message.place_after()),
        };
        let before = |before: MessageId| TopicEnd::Message { before, reached: before <= latest };
        let end = match self.access.spec.stop {
            PulsarStop::Latest => before(latest),
            PulsarStop::Never => TopicEnd::Never,
            PulsarStop::At(message) => before(message.place()),
            PulsarStop::After(message) => before(message.place_after()),
            PulsarStop::Timestamp(millis) => TopicEnd::Time(millis),
        };
        Ok(Split { id: id.clone(), position, end })
    }

    /// For how long a partition that appears can still get messages of this read. `None` is for ever.
    fn time_left(&self) -> Option<Duration> {
        let millis = match self.access.spec.stop {
            PulsarStop::Never => return None,
            PulsarStop::Timestamp(stop) => {
                stop.saturating_sub(chrono::Utc::now().timestamp_millis())
            }
            _ => 0,
        };
        Some(Duration::from_millis(millis.try_into().unwrap_or(0)))
    }

    /// Refuses a message id as a cursor unless the read covers just that message's partition. In
    /// any other partition the id would mean an arbitrary place.
    fn check_ids(&self, ids: &BTreeSet<SplitId>) -> Result<()> {
        let start = if let PulsarStart::At(id) | PulsarStart::After(id) = self.access.spec.start {
            Some(id)
        } else {
            None
        };
        let stop = if let PulsarStop::At(id) | PulsarStop::After(id) = self.access.spec.stop {
            Some(id)
        } else {
            None
        };
        let fits = |partition: Option<i32>| {
            ids.len() == 1
                && ids.iter().all(|id| partition.is_none_or(|number| number == id.bucket))
        };
        match start.into_iter().chain(stop).all(|id| fits(id.partition())) {
            true => Ok(()),
            false => Err(Error::invalid(
                "a message id is a place in one partition. Read just that one, as in 'orders-partition-0'.",
            )),
        }
    }
}

fn encode(splits: &[TopicSplit]) -> Result<Vec<Split>> {
    splits.iter().map(Split::encode).collect()
}

/// The decoding by the topics' registered schemas, which must all give the same columns. `None` if
/// there is no topic.
async fn registered(
    client: &Client,
    spec: &Spec,
    names: &BTreeSet<String>,
) -> Result<Option<Decoding>> {
    let mut first: Option<Decoding> = None;
    for name in names {
        let schema = client.retry(|| client.schema(name, None)).await;
        let decoding = schema
            .and_then(|schema| Decoding::registered(spec.format, schema))
            .map_err(|e| e.context(name))?;
        let columns = decoding.decoder.schema();
        if first.get_or_insert(decoding).decoder.schema() != columns {
            return Err(Error::invalid(format!(
                "{name} has other columns than the topics before it. Read it on its own."
            )));
        }
    }
    Ok(first)
}

#[async_trait]
impl Source for PulsarSource {
    fn name(&self) -> String {
        self.topics.describe()
    }

    fn node_name(&self) -> &'static str {
        "PulsarScanExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    async fn plan(&self) -> Result<Plan> {
        let ids = self.topics.find(&self.access.client).await?;
        self.check_ids(&ids)?;
        let wanted: Vec<_> = ids.into_iter().map(|id| (id, Origin::Cursor)).collect();
        Ok(Plan { splits: encode(&self.splits(wanted).await?)?, ..Plan::default() })
    }

    async fn resume(&self, saved: Vec<Split>) -> Result<Plan> {
        let mut live = self.topics.find(&self.access.client).await?;
        self.check_ids(&live)?;
        let mut wanted = Vec::new();
        let mut ends = Vec::new();
        for mut split in saved {
            let id = split.id.clone();
            if live.remove(&id) {
                if let Some(receipt) = Receipt::of(&split) {
                    if let Some(shared) = self.access.shared() {
                        match self.access.client.retry(|| receipt.redeem(shared, &id)).await {
                            Err(error) if self.access.is_absence(&id, &error).await? => {}
                            outcome => outcome.map_err(|e| e.context(topic::name(&id)))?,
                        }
                    }
                    split.position = Position::encode(&TopicPosition::Count(receipt.count))?;
                }
                let TopicSplit { position, end, .. } = split.decode()?;
                wanted.push((id, Origin::Checkpoint(position)));
                ends.push(end);
            } else if matches!(self.topics, Topics::Pattern { .. }) && id.table.contains("://") {
                log::warn!(
                    "{} is in the checkpoint, but is gone or does not match the pattern",
                    topic::name(&id)
                );
            } else {
                return Err(Error::invalid(format!(
                    "the checkpoint is of {}, which this read does not include",
                    topic::name(&id)
                )));
            }
        }
        if self.is_unbounded()
            || ends.iter().any(|end| matches!(end, TopicEnd::Never | TopicEnd::Time(_)))
        {
            wanted.extend(live.into_iter().map(|id| (id, Origin::Appeared)));
        }
        let mut splits = self.splits(wanted).await?;
        // A resumed read up to 'latest' keeps the ends that were fixed when it was first planned.
        for (split, end) in splits.iter_mut().zip(ends) {
            if self.access.spec.stop == PulsarStop::Latest
                && matches!(end, TopicEnd::Message { reached: true, .. })
            {
                split.end = end;
            }
        }
        Ok(Plan { splits: encode(&splits)?, ..Plan::default() })
    }

    fn is_unbounded(&self) -> bool {
        self.access.spec.stop == PulsarStop::Never
    }

    fn has_changes(&self) -> bool {
        self.access.spec.format.envelope().is_some()
    }

    fn waits(&self, split: &Split) -> bool {
        !matches!(split.end.decode(), Ok(TopicEnd::Message { reached: true, .. }))
    }

    async fn backlog(&self, splits: &[Split]) -> Result<Vec<u64>> {
        let mut work = Vec::new();
        for split in splits {
            let TopicSplit { id, position, .. } = split.decode()?;
            let behind = async move {
                // A shared subscription has no place of its own to compare.
                let TopicPosition::Message { next, .. } = position else { return Ok(0) };
                let end = match self.progress(&id, true).await {
                    Err(error) if self.access.is_absence(&id, &error).await? => return Ok(0),
                    found => found?.1,
                };
                let from = if end.ledger == next.ledger { next.entry } else { 0 };
                Ok(if end > next { (end.entry - from).max(0).unsigned_abs() } else { 0 })
            };
            work.push(behind.boxed());
        }
        each(work).await
    }

    fn show_range(&self, split: &Split) -> Result<String> {
        Ok(position::show_range(&split.decode()?))
    }

    fn for_query(&self) -> Result<Option<Arc<dyn Source>>> {
        Ok(Some(Arc::new(self.ad_hoc()?)))
    }

    fn discovery_interval(&self) -> Option<Duration> {
        self.access
            .spec
            .discovery_interval
            .filter(|_| self.time_left().is_none_or(|left| !left.is_zero()))
    }

    async fn stop_passed(&self) {
        match self.time_left() {
            Some(left) => runtime::sleep(left).await,
            None => std::future::pending().await,
        }
    }

    async fn discover(&self, known: &[SplitId]) -> Result<Vec<Split>> {
        let found = match self.topics.find(&self.access.client).await {
            Ok(mut ids) => {
                for id in known {
                    ids.remove(id);
                }
                let wanted: Vec<_> = ids.into_iter().map(|id| (id, Origin::Appeared)).collect();
                self.splits(wanted).await
            }
            Err(error) => Err(error),
        };
        match found {
            // An outage must not fail the stream here: the readers have the time-out for that.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                log::warn!("looking for new partitions: {error}");
                Ok(Vec::new())
            }
            found => encode(&found?),
        }
    }

    fn open(&self, plan: &Plan, scan: Arc<ScanContext>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(PulsarReader::new(self.access.clone(), scan, plan.splits.len())))
    }

    async fn prepare(&self, splits: &mut [Split]) -> Result<()> {
        let Some(member) = self.access.shared() else { return Ok(()) };
        receipts::issue(member, &self.access.spec, splits).await.map_err(|e| e.context(self.name()))
    }

    async fn commit(&self, splits: &[Split]) -> Result<()> {
        let Some(member) = &self.access.member else { return Ok(()) };
        if receipts::commit(member, splits).await? {
            return Ok(());
        }
        let mut work = Vec::new();
        for split in splits {
            let commit = async move {
                let position = match Receipt::of(split) {
                    Some(receipt) => TopicPosition::Count(receipt.count),
                    None => split.position.decode()?,
                };
                match member
                    .commit(&split.id, position)
                    .await
                    .map_err(|e| e.context(topic::name(&split.id)))
                {
                    // A restart relies on the checkpoint and not on the acknowledgement, and the
                    // next commit acknowledges these messages too.
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        log::warn!("the acknowledgement is put off: {error}");
                        Ok(())
                    }
                    Err(error) if self.access.is_absence(&split.id, &error).await? => Ok(()),
                    outcome => outcome,
                }
            };
            work.push(commit.boxed());
        }
        each(work).await.map(drop)
    }
}
