//! Asking one leader about the logs of its buckets.

use std::collections::HashMap;

use fluss_core::error::{Error, ErrorKind, Result};

use super::facts::{BucketFacts, Wants};
use super::requests::{Peer, Survey, each};
use crate::format::log::batch;
use crate::meta::{EARLIEST, LATEST, TableInfo};
use crate::wire;
use crate::wire::messages::{
    FetchBucket, FetchLog, FetchTable, FetchedBucket, GetTableStats, ListOffsets, StatsBucket,
};

/// Enough for the longest header. A server sends nothing for less than a header.
const PEEK_BYTES: i32 = 64;

/// A bucket of the table at hand: its partition's id and its index.
type Key = (Option<i64>, i32);

fn key(facts: &BucketFacts) -> Key {
    (facts.partition, facts.index)
}

fn unanswered() -> Error {
    Error::corrupt("its leader left it out of an answer")
}

impl Survey<'_> {
    /// `buckets` are in the order of their partitions.
    pub(super) async fn note_logs(
        &self,
        table: &TableInfo,
        leader: i32,
        mut buckets: Vec<&mut BucketFacts>,
    ) {
        self.check_leadership(table, leader, &mut buckets).await;
        buckets.retain(|facts| facts.problem.is_none());
        let mut work = Vec::new();
        for siblings in buckets.chunk_by_mut(|a, b| a.partition == b.partition) {
            work.push(self.note_offsets(table, leader, siblings));
        }
        each(work).await;
        buckets.retain(|facts| facts.problem.is_none());

        if self.wants.has(Wants::ROWS) {
            self.note_rows(table, leader, &mut buckets).await;
        }
        if self.wants.has(Wants::WRITES) {
            let last = |it: &BucketFacts| Some(it.latest? - 1).filter(|_| it.retained() > Some(0));
            let times = self.commit_times(table, leader, &buckets, last).await;
            buckets.iter_mut().for_each(|it| it.latest_write = times.get(&key(it)).copied());
        }
        if self.wants.has(Wants::PENDING) {
            let first = |it: &BucketFacts| Some(it.latest? - it.lag().filter(|lag| *lag > 0)?);
            let times = self.commit_times(table, leader, &buckets, first).await;
            buckets.iter_mut().for_each(|it| it.oldest_pending = times.get(&key(it)).copied());
        }
    }

    /// Any replica answers a request for offsets, but only a leader accepts a fetch. A user who may
    /// not read the table has to take the cluster's word.
    async fn check_leadership(
        &self,
        table: &TableInfo,
        leader: i32,
        buckets: &mut [&mut BucketFacts],
    ) {
        let answers = self.peek(table, leader, buckets, |_| Some(i64::MAX)).await;
        for facts in buckets {
            let answer = answers.as_ref().map_err(Error::clone).and_then(|answers| {
                let answer = answers.get(&key(facts)).ok_or_else(unanswered)?;
                wire::check(answer.error_code, answer.error_message.as_deref())
            });
            let harmless = [ErrorKind::OffsetOutOfRange, ErrorKind::Denied];
            facts.problem = answer.err().filter(|error| !harmless.contains(&error.kind()));
        }
    }

    /// The protocol has one request for each partition and kind of offset.
    async fn note_offsets(
        &self,
        table: &TableInfo,
        leader: i32,
        siblings: &mut [&mut BucketFacts],
    ) {
        for kind in [EARLIEST, LATEST] {
            let request = ListOffsets {
                follower: -1,
                kind,
                table_id: table.id,
                partition_id: siblings[0].partition,
                buckets: siblings.iter().map(|facts| facts.index).collect(),
                timestamp: None,
                routing_bucket_count: Some(siblings[0].siblings),
            };
            let answers = self.ask_tablet(leader, request).await.map(|answer| {
                answer.buckets.into_iter().map(|it| (it.bucket, it)).collect::<HashMap<_, _>>()
            });
            for facts in siblings.iter_mut() {
                let offset = answers.as_ref().map_err(Error::clone).and_then(|answers| {
                    let answer = answers.get(&facts.index).ok_or_else(unanswered)?;
                    wire::check(answer.error_code, answer.error_message.as_deref())?;
                    answer.offset.filter(|offset| *offset >= 0).ok_or_else(unanswered)
                });
                match offset {
                    Ok(offset) if kind == EARLIEST => facts.earliest = Some(offset),
                    Ok(offset) => facts.latest = Some(offset),
                    Err(error) => facts.problem = Some(error),
                }
            }
        }
    }

    async fn note_rows(&self, table: &TableInfo, leader: i32, buckets: &mut [&mut BucketFacts]) {
        if !table.has_primary_key() {
            buckets.iter_mut().for_each(|facts| facts.rows = facts.retained());
            return;
        }
        // A server does not count the rows of such a table, and logs an error for each bucket.
        if buckets.is_empty() || table.definition.has_property("table.changelog.image", "wal") {
            return;
        }
        let wanted = buckets.iter().map(|facts| StatsBucket {
            partition_id: facts.partition,
            bucket: facts.index,
            routing_bucket_count: Some(facts.siblings),
        });
        let request = GetTableStats { table_id: table.id, buckets: wanted.collect() };
        let answers = self.ask_tablet(leader, request).await.unwrap_or_default().buckets;
        let counted = answers.into_iter().filter(|it| it.error_code.is_none_or(|code| code == 0));
        let counts: HashMap<_, _> =
            counted.filter_map(|it| Some(((it.partition_id, it.bucket), it.row_count?))).collect();
        buckets.iter_mut().for_each(|facts| facts.rows = counts.get(&key(facts)).copied());
    }

    /// When the record at each bucket's `offset` was committed, where that can be had.
    async fn commit_times(
        &self,
        table: &TableInfo,
        leader: i32,
        buckets: &[&mut BucketFacts],
        offset: fn(&BucketFacts) -> Option<i64>,
    ) -> HashMap<Key, i64> {
        let answers = self.peek(table, leader, buckets, offset).await.unwrap_or_default();
        let (mut times, mut tiered) = (HashMap::new(), Vec::new());
        for facts in buckets {
            let (Some(answer), Some(offset)) = (answers.get(&key(facts)), offset(facts)) else {
                continue;
            };
            if let Some(time) = answer.records.as_deref().and_then(batch::commit_time) {
                times.insert(key(facts), time);
            } else if answer.remote.is_some() {
                let (key, bucket) = (key(facts), facts.bucket(table));
                tiered.push(async move {
                    let batch = self.client.witness_at(table, bucket, offset);
                    Some((key, self.try_peer(Peer::Storage, batch).await.ok()??.committed))
                });
            }
        }
        times.extend(each(tiered).await.into_iter().flatten());
        times
    }

    /// Fetches the header of the batch at each bucket's `offset`, all in one request. A server sends
    /// the first batch of its answer whole, and cuts the others short.
    async fn peek(
        &self,
        table: &TableInfo,
        leader: i32,
        buckets: &[&mut BucketFacts],
        offset: fn(&BucketFacts) -> Option<i64>,
    ) -> Result<HashMap<Key, FetchedBucket>> {
        let wanted = |facts: &&mut BucketFacts| {
            Some(FetchBucket {
                partition_id: facts.partition,
                bucket: facts.index,
                offset: offset(facts)?,
                max_bytes: PEEK_BYTES,
                routing_bucket_count: Some(facts.siblings),
            })
        };
        let buckets: Vec<_> = buckets.iter().filter_map(wanted).collect();
        if buckets.is_empty() {
            return Ok(HashMap::new());
        }
        let request = FetchLog {
            follower: -1,
            max_bytes: 1 << 30,
            tables: vec![FetchTable { table_id: table.id, buckets, ..Default::default() }],
            max_wait_ms: Some(0),
            min_bytes: None,
        };
        let tables = self.ask_tablet(leader, request).await?.tables;
        let answers = tables.into_iter().flat_map(|table| table.buckets);
        Ok(answers.map(|answer| ((answer.partition_id, answer.bucket), answer)).collect())
    }
}
