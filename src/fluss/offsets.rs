//! Asking the leaders where their logs start and end, and how many rows they hold.

use std::collections::{BTreeMap, HashMap};

use futures::{StreamExt, TryStreamExt, stream};

use super::FlussConnection;
use super::table_info::{Bucket, TableInfo};
use super::wire::messages::{GetTableStats, ListOffsets, StatsBucket};
use super::wire::{self, Pool, code};
use crate::error::{Error, Result};

/// How many requests for offsets may be in flight.
const CONCURRENCY: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) enum OffsetKind {
    Earliest,
    /// The high watermark.
    Latest,
    /// The first offset committed at or after this time, in milliseconds since 1970.
    At(i64),
}

impl FlussConnection {
    /// One offset for each of `buckets`. `None` stands for a time that is still to come by the
    /// clock of the bucket's leader.
    pub(super) async fn try_offsets(&self, table: &TableInfo, buckets: &[Bucket], kind: OffsetKind) -> Result<Vec<Option<i64>>> {
        self.locate(table, buckets).await?;
        let mut groups: BTreeMap<_, Vec<Bucket>> = BTreeMap::new();
        for bucket in buckets {
            groups.entry((bucket.partition, self.leader_id(*bucket))).or_default().push(*bucket);
        }
        let groups = stream::iter(groups.into_values()).map(|group| self.offsets_of_group(table, group, kind));
        let found: Vec<Vec<_>> = groups.buffer_unordered(CONCURRENCY).try_collect().await?;
        let found: HashMap<_, _> = found.into_iter().flatten().collect();
        Ok(buckets.iter().map(|bucket| found.get(bucket).copied().flatten()).collect())
    }

    /// The earliest or the latest offset of each of `buckets`.
    pub(crate) async fn offsets(&self, table: &TableInfo, buckets: &[Bucket], kind: OffsetKind) -> Result<Vec<i64>> {
        let offsets = self.try_offsets(table, buckets, kind).await?.into_iter().collect::<Option<_>>();
        offsets.ok_or_else(|| Error::corrupt(format!("{}: a server gave no offset", table.name)))
    }

    pub(super) async fn offset(&self, table: &TableInfo, bucket: Bucket, kind: OffsetKind) -> Result<i64> {
        Ok(self.offsets(table, &[bucket], kind).await?[0])
    }

    /// Asks once for buckets that seem to share a leader, then follows each that failed alone.
    async fn offsets_of_group(&self, table: &TableInfo, group: Vec<Bucket>, kind: OffsetKind) -> Result<Vec<(Bucket, Option<i64>)>> {
        let mut found = Vec::new();
        let mut answers = HashMap::new();
        let mut backoff = self.backoff();
        for (done, &bucket) in group.iter().enumerate() {
            loop {
                let answer = match answers.remove(&bucket.index) {
                    Some(answer) => answer,
                    None => async {
                        answers = list(&*self.leader(table, bucket).await?, &group[done..], kind).await?;
                        answers.remove(&bucket.index).unwrap_or_else(|| Err(Error::corrupt("the server gave no offset")))
                    }
                    .await,
                };
                match answer {
                    Ok(offset) => break found.push((bucket, offset)),
                    Err(e) if e.code() == Some(code::INVALID_TIMESTAMP) => break found.push((bucket, None)),
                    Err(e) => {
                        answers.clear();
                        let recovered = self.recover(table, bucket, e, &mut backoff).await;
                        recovered.map_err(|e| e.context(format_args!("{} bucket {}", table.name, bucket.index)))?;
                    }
                }
            }
        }
        Ok(found)
    }

    /// The leaders' own count of the rows in `buckets` of a primary-key table, if they keep one.
    pub(super) async fn row_count(&self, table: &TableInfo, buckets: &[Bucket]) -> Option<u64> {
        let mut by_leader: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for bucket in buckets {
            let wanted = StatsBucket { partition_id: bucket.partition, bucket: bucket.index };
            by_leader.entry(self.leader_id(*bucket)?).or_default().push(wanted);
        }
        let counts = by_leader.into_iter().map(|(leader, buckets)| async move {
            let asked = buckets.len();
            let answer = self.tablet(leader)?.call(&GetTableStats { table_id: table.id, buckets }).await.ok()?;
            let count = |stats: &wire::messages::BucketStats| match stats.error_code {
                None | Some(0) => u64::try_from(stats.row_count?).ok(),
                Some(_) => None,
            };
            let total = answer.buckets.iter().try_fold(0, |total: u64, stats| total.checked_add(count(stats)?));
            total.filter(|_| answer.buckets.len() == asked)
        });
        futures::future::join_all(counts).await.into_iter().try_fold(0, |total: u64, count| total.checked_add(count?))
    }
}

/// One request for `buckets`, which all belong to one partition.
async fn list(leader: &Pool, buckets: &[Bucket], kind: OffsetKind) -> Result<HashMap<i32, Result<Option<i64>>>> {
    let (kind, timestamp) = match kind {
        OffsetKind::Earliest => (0, None),
        OffsetKind::Latest => (1, None),
        OffsetKind::At(millis) => (2, Some(millis.max(0))),
    };
    let request = ListOffsets {
        follower: -1,
        kind,
        table_id: buckets[0].table,
        partition_id: buckets[0].partition,
        buckets: buckets.iter().map(|bucket| bucket.index).collect(),
        timestamp,
    };
    let answers = leader.call(&request).await?.buckets.into_iter().map(|answer| {
        let offset = wire::check(answer.error_code, answer.error_message.as_deref())
            .and_then(|()| answer.offset.filter(|offset| *offset >= 0).ok_or_else(|| Error::unavailable("the server has no offset yet")));
        (answer.bucket, offset.map(Some))
    });
    Ok(answers.collect())
}
