//! Asking the leaders where their logs start and end, and how many rows they hold.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::client::Client;
use super::table_info::{Bucket, TableInfo};
use crate::wire;
use crate::wire::messages::{
    FetchBucket, FetchLog, FetchTable, GetTableStats, ListOffsets, StatsBucket,
};
use crate::wire::{Pool, code};

/// How many requests for offsets may be in flight.
const CONCURRENCY: usize = 64;

// The protocol's kinds of offset.
pub(crate) const EARLIEST: i32 = 0;
pub(crate) const LATEST: i32 = 1;
const AT_TIME: i32 = 2;
const END_AT_ELECTION: i32 = 3;

#[derive(Debug, Clone, Copy)]
pub enum OffsetKind {
    Earliest,
    /// The high watermark.
    Latest,
    /// Near the first offset committed at or after this time, in milliseconds since 1970. A server's
    /// answer is not exact: `Client::offsets_at` corrects it.
    At(i64),
}

impl Client {
    /// One offset for each of `buckets`. `None` stands for a time that is still to come by the
    /// clock of the bucket's leader.
    pub(crate) async fn try_offsets(
        &self,
        table: &TableInfo,
        buckets: &[Bucket],
        kind: OffsetKind,
    ) -> Result<Vec<Option<i64>>> {
        self.locate(table, buckets).await?;
        let mut groups: BTreeMap<_, Vec<Bucket>> = BTreeMap::new();
        for bucket in buckets {
            groups.entry((bucket.partition, self.leader_id(*bucket))).or_default().push(*bucket);
        }
        let groups = stream::iter(groups.into_values())
            .map(|group| self.offsets_of_group(table, group, kind));
        let found: Vec<Vec<_>> = groups.buffer_unordered(CONCURRENCY).try_collect().await?;
        let found: HashMap<_, _> = found.into_iter().flatten().collect();
        Ok(buckets.iter().map(|bucket| found.get(bucket).copied().flatten()).collect())
    }

    /// The earliest or the latest offset of each of `buckets`.
    pub async fn offsets(
        &self,
        table: &TableInfo,
        buckets: &[Bucket],
        kind: OffsetKind,
    ) -> Result<Vec<i64>> {
        let offsets =
            self.try_offsets(table, buckets, kind).await?.into_iter().collect::<Option<_>>();
        offsets.ok_or_else(|| Error::corrupt(format!("{}: a server gave no offset", table.name)))
    }

    pub(crate) async fn offset(
        &self,
        table: &TableInfo,
        bucket: Bucket,
        kind: OffsetKind,
    ) -> Result<i64> {
        Ok(self.offsets(table, &[bucket], kind).await?[0])
    }

    /// Asks once for buckets that seem to share a leader, and again for each bucket that failed.
    async fn offsets_of_group(
        &self,
        table: &TableInfo,
        group: Vec<Bucket>,
        kind: OffsetKind,
    ) -> Result<Vec<(Bucket, Option<i64>)>> {
        let mut found = Vec::new();
        let mut answers = HashMap::new();
        let mut backoff = self.backoff();
        for (done, &bucket) in group.iter().enumerate() {
            loop {
                let answer = match answers.remove(&bucket.index) {
                    Some(answer) => answer,
                    None => {
                        async {
                            let leader = self.leader(table, bucket).await?;
                            let count = self.routing_count(table, bucket);
                            answers = ask(&leader, table, &group[done..], count, kind).await?;
                            answers
                                .remove(&bucket.index)
                                .unwrap_or_else(|| Err(Error::corrupt("the server gave no offset")))
                        }
                        .await
                    }
                };
                match answer {
                    Ok(offset) => break found.push((bucket, offset)),
                    Err(e) if e.code() == Some(code::INVALID_TIMESTAMP) => {
                        // The same code stands for a time whose rows were cut off the log.
                        let is_past = e.to_string().contains("larger than the max timestamp");
                        break found.push((bucket, is_past.then_some(i64::MAX)));
                    }
                    Err(e) => {
                        answers.clear();
                        let recovered = self.recover(table, bucket, e, &mut backoff).await;
                        recovered.map_err(|e| {
                            e.context(format_args!("{} bucket {}", table.name, bucket.index))
                        })?;
                    }
                }
            }
        }
        Ok(found)
    }

    /// Fails unless the bucket's leader lets this user read the table now.
    pub(crate) async fn check_read(&self, table: &TableInfo, bucket: Bucket) -> Result<()> {
        let attempt = |leader: Arc<Pool>| async move {
            let mut refusals =
                refusals(&leader, &[bucket], self.routing_count(table, bucket)).await?;
            refusals.remove(&bucket.index).transpose().map(drop)
        };
        self.on_leader(table, bucket, attempt).await
    }

    /// [`Self::check_read`] on any bucket of `table`.
    pub(crate) async fn check_read_any(&self, table: &TableInfo) -> Result<()> {
        let mut partition = None;
        if !table.definition.partition_keys.is_empty() {
            partition = self.partitions(table).await?.iter().map(|it| it.id).max();
            match partition {
                Some(_) => {}
                None if table.has_lake() => {
                    let message = format!(
                        "{} has no partition in Fluss by which to check the right to read its lake",
                        table.name
                    );
                    return Err(Error::new(ErrorKind::Denied, message));
                }
                None => return Ok(()),
            }
        }
        self.check_read(table, Bucket { table: table.id, partition, index: 0 }).await
    }

    /// The leaders' own count of the rows in `buckets` of a primary-key table, if they count.
    pub(crate) async fn row_count(&self, table: &TableInfo, buckets: &[Bucket]) -> Option<u64> {
        let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for bucket in buckets {
            let wanted = StatsBucket {
                partition_id: bucket.partition,
                bucket: bucket.index,
                routing_bucket_count: Some(self.routing_count(table, *bucket)),
            };
            by_leader.entry(self.leader_id(*bucket)?).or_default().push(wanted);
        }
        let counts = by_leader.into_iter().map(|(leader, buckets)| async move {
            let asked = buckets.len();
            let answer = self
                .tablet(leader)?
                .call(&GetTableStats { table_id: table.id, buckets })
                .await
                .ok()?;
            let count = |stats: &wire::messages::BucketStats| match stats.error_code {
                None | Some(0) => u64::try_from(stats.row_count?).ok(),
                Some(_) => None,
            };
            let total = answer
                .buckets
                .iter()
                .try_fold(0, |total: u64, stats| total.checked_add(count(stats)?));
            total.filter(|_| answer.buckets.len() == asked)
        });
        futures::future::join_all(counts)
            .await
            .into_iter()
            .try_fold(0, |total: u64, count| total.checked_add(count?))
    }
}

type Answers = HashMap<i32, Result<Option<i64>>>;

/// Asks about `buckets`, which all belong to one partition of `count` buckets.
///
/// Any replica answers a request for offsets, from what it holds itself. A follower's start leaves
/// out the tiered segments. On a follower, or on a newly elected leader, the high watermark can lie
/// before acknowledged rows. A scan would silently miss rows in both cases. So the server must prove
/// that it leads, by accepting a fetch, and that its watermark has reached the end that its log had
/// at the election.
async fn ask(
    server: &Pool,
    table: &TableInfo,
    buckets: &[Bucket],
    count: i32,
    kind: OffsetKind,
) -> Result<Answers> {
    let (kind, timestamp) = match kind {
        OffsetKind::Earliest => (EARLIEST, None),
        OffsetKind::Latest => (LATEST, None),
        OffsetKind::At(millis) => (AT_TIME, Some(millis.max(0))),
    };
    if table.definition.has_property("table.replication.factor", "1") {
        return list(server, buckets, count, kind, timestamp).await;
    }
    if kind == EARLIEST {
        let refusals = refusals(server, buckets, count).await?;
        let mut answers = list(server, buckets, count, kind, None).await?;
        answers.extend(refusals);
        return Ok(answers);
    }
    let (refusals, floors) = futures::try_join!(
        refusals(server, buckets, count),
        list(server, buckets, count, END_AT_ELECTION, None),
    )?;
    let mut latest = list(server, buckets, count, LATEST, None).await?;
    for (bucket, answer) in &mut latest {
        if matches!((&*answer, floors.get(bucket)), (Ok(end), Some(Ok(floor))) if end < floor) {
            *answer = Err(Error::unavailable("its new leader has not caught up yet"));
        }
    }
    latest.extend(refusals);
    if kind == LATEST {
        return Ok(latest);
    }
    let mut answers = list(server, buckets, count, kind, timestamp).await?;
    answers.extend(latest.into_iter().filter(|(_, answer)| answer.is_err()));
    Ok(answers)
}

/// The error of each of `buckets` that `server` does not lead. It fetches from beyond their ends.
async fn refusals(server: &Pool, buckets: &[Bucket], count: i32) -> Result<Answers> {
    let beyond = |b: &Bucket| FetchBucket {
        partition_id: b.partition,
        bucket: b.index,
        offset: i64::MAX,
        max_bytes: 0,
        routing_bucket_count: Some(count),
    };
    let tables = vec![FetchTable {
        table_id: buckets[0].table,
        buckets: buckets.iter().map(beyond).collect(),
        ..Default::default()
    }];
    let probe = FetchLog { follower: -1, tables, max_wait_ms: Some(0), ..Default::default() };
    let probed = server.call(&probe).await?.tables.into_iter().flat_map(|table| table.buckets);
    let refusals = probed.filter_map(|probed| {
        let code = probed.error_code.filter(|code| *code != code::OFFSET_OUT_OF_RANGE);
        let error = wire::check(code, probed.error_message.as_deref()).err()?;
        Some((probed.bucket, Err(error)))
    });
    Ok(refusals.collect())
}

async fn list(
    leader: &Pool,
    buckets: &[Bucket],
    count: i32,
    kind: i32,
    timestamp: Option<i64>,
) -> Result<Answers> {
    let request = ListOffsets {
        follower: -1,
        kind,
        table_id: buckets[0].table,
        partition_id: buckets[0].partition,
        buckets: buckets.iter().map(|bucket| bucket.index).collect(),
        timestamp,
        routing_bucket_count: Some(count),
    };
    let answers = leader.call(&request).await?.buckets.into_iter().map(|answer| {
        let offset =
            wire::check(answer.error_code, answer.error_message.as_deref()).and_then(|()| {
                answer
                    .offset
                    .filter(|offset| *offset >= 0)
                    .ok_or_else(|| Error::unavailable("the server has no offset yet"))
            });
        (answer.bucket, offset.map(Some))
    });
    Ok(answers.collect())
}
