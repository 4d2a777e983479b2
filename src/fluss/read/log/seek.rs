//! Looking at single batches of a log: to turn a time into an offset, and to check a witness.

use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::segments::{Segments, gap_at};
use crate::format::log::batch;
use crate::format::log::batch::{Batch, Witness};
use crate::meta::{Bucket, Client, OffsetKind, TableInfo};
use crate::wire;
use crate::wire::Pool;
use crate::wire::messages::{FetchBucket, FetchLog, FetchTable};

/// How many buckets are looked at together. Each look takes at least one whole batch.
const CONCURRENCY: usize = 8;
const LOOK_BYTES: usize = 16 << 10;
/// For how many looks a search goes forward, before it starts to halve what is left.
const NEAR_LOOKS: usize = 3;
/// How the opening of a tiered segment fails on a machine that has no access to it.
const OUT_OF_REACH: [ErrorKind; 4] =
    [ErrorKind::Storage, ErrorKind::NotFound, ErrorKind::Denied, ErrorKind::Unsupported];

impl Client {
    /// For each of `buckets`, the first offset committed at or after `millis`, or the log's end.
    /// `None` stands for a time that is still to come by the clock of the bucket's leader.
    ///
    /// In a tiered segment a server answers from a sparse index, with an offset that can lie batches
    /// too early. So its answer is only where a search by the batches' own commit times begins.
    pub(crate) async fn offsets_at(
        &self,
        table: &TableInfo,
        buckets: &[Bucket],
        millis: i64,
    ) -> Result<Vec<Option<i64>>> {
        let hints = self.try_offsets(table, buckets, OffsetKind::At(millis)).await?;
        if hints.iter().all(Option::is_none) {
            return Ok(hints);
        }
        let (earliest, latest) = futures::try_join!(
            self.offsets(table, buckets, OffsetKind::Earliest),
            self.offsets(table, buckets, OffsetKind::Latest),
        )?;
        // A server that has started with an empty last segment answers every time with the log's
        // end. Its answer for a time in 1970 gives that away.
        let at_end = hints.iter().zip(&latest).any(|(hint, end)| *hint >= Some(*end));
        let oldest = match at_end {
            true => self.try_offsets(table, buckets, OffsetKind::At(1)).await.unwrap_or_default(),
            false => Vec::new(),
        };
        let mut searches = Vec::new();
        for (i, &bucket) in buckets.iter().enumerate() {
            let (hint, end) = (hints[i], latest[i]);
            let is_blind = oldest.get(i).is_some_and(|oldest| *oldest >= Some(end));
            let from = if is_blind { hint.and(Some(earliest[i])) } else { hint };
            searches.push(async move {
                let Some(from) = from else { return Ok(None) };
                let found = self.search(table, bucket, from, end, millis).await;
                found
                    .map(Some)
                    .map_err(|e| e.context(format!("{} bucket {}", table.name, bucket.index)))
            });
        }
        stream::iter(searches).buffered(CONCURRENCY).try_collect().await
    }

    /// The first offset from `low` on that was committed at or after `millis`, or else `end`.
    async fn search(
        &self,
        table: &TableInfo,
        bucket: Bucket,
        mut low: i64,
        end: i64,
        millis: i64,
    ) -> Result<i64> {
        let (mut high, mut looks) = (end, 0);
        while low < high {
            let at = if looks < NEAR_LOOKS { low } else { low + (high - low) / 2 };
            looks += 1;
            let (batches, missing_file) = match self.batches_at(table, bucket, at).await {
                // A tiered segment can expire between the server's answer and the read of its file.
                Err(e) if e.code().is_none() && e.kind() == ErrorKind::NotFound => {
                    (Vec::new(), Some(e))
                }
                batches => (batches?, None),
            };
            if batches.is_empty() {
                // The offset has expired since it was named, or lives only in a lake.
                let earliest = self.offset(table, bucket, OffsetKind::Earliest).await?;
                if let Some(error) = missing_file.filter(|_| earliest <= at) {
                    return Err(error);
                }
                if earliest <= at && !table.has_lake() {
                    return Err(Error::unavailable(format!("the log has no batch at offset {at}")));
                }
                low = earliest.max(at + 1);
            }
            for batch in batches {
                if batch.committed >= millis {
                    high = high.min(batch.base.min(at.max(low)));
                    break;
                }
                low = low.max(batch.end);
            }
        }
        Ok(low.min(end))
    }

    /// What identifies the batch that holds `offset`, unless that batch cannot be had.
    pub(crate) async fn witness_at(
        &self,
        table: &TableInfo,
        bucket: Bucket,
        offset: i64,
    ) -> Result<Option<Witness>> {
        match self.batches_at(table, bucket, offset).await {
            Ok(batches) => Ok(batches.first().filter(|b| b.base <= offset).map(Batch::witness)),
            // A read that needs no tiered segment must not fail because one is out of reach.
            Err(e) if e.code().is_none() && OUT_OF_REACH.contains(&e.kind()) => Ok(None),
            Err(e) => Err(e),
        }
    }

    /// False if the log has lost the batch of `witness` in another way than by its expiry.
    pub(crate) async fn holds(
        &self,
        table: &TableInfo,
        bucket: Bucket,
        witness: Witness,
    ) -> Result<bool> {
        let mut found = self.witness_at(table, bucket, witness.base).await?;
        if found.is_none() {
            if self.offset(table, bucket, OffsetKind::Latest).await? <= witness.base {
                return Ok(false);
            }
            // The log may have grown past the offset only just now.
            found = self.witness_at(table, bucket, witness.base).await?;
        }
        Ok(found.is_none_or(|found| found == witness))
    }

    /// The batch that holds `offset` and maybe some after it, or none if the log lacks the offset.
    async fn batches_at(
        &self,
        table: &TableInfo,
        bucket: Bucket,
        mut offset: i64,
    ) -> Result<Vec<Batch>> {
        // Only a fetch without a projection is sure to return an empty batch.
        let attempt = |leader: Arc<Pool>| async move {
            let buckets = vec![FetchBucket {
                partition_id: bucket.partition,
                bucket: bucket.index,
                offset,
                max_bytes: LOOK_BYTES as i32,
                routing_bucket_count: Some(self.routing_count(table, bucket)),
            }];
            let request = FetchLog {
                follower: -1,
                max_bytes: LOOK_BYTES as i32,
                tables: vec![FetchTable { table_id: bucket.table, buckets, ..Default::default() }],
                max_wait_ms: Some(0),
                min_bytes: Some(1),
            };
            let table = leader.call(&request).await?.tables.pop().unwrap_or_default();
            let answer = table.buckets.into_iter().next().unwrap_or_default();
            wire::check(answer.error_code, answer.error_message.as_deref())?;
            Ok::<_, Error>(answer)
        };
        let answer = match self.on_leader(table, bucket, attempt).await {
            Err(e) if e.kind() == ErrorKind::OffsetOutOfRange => return Ok(Vec::new()),
            answer => answer?,
        };
        let mut batches = batch::split(&mut answer.records.unwrap_or_default())?;
        if let Some(remote) = answer.remote {
            // The next batch stands in for those that are lost. A read that needs them reports them.
            offset = gap_at(&remote, offset).map_or(offset, |(next, _)| next);
            let mut segments = Segments::new(self.storage(), remote, offset);
            while batches.last().is_none_or(|batch| batch.end <= offset) {
                match segments.read(offset, LOOK_BYTES, None).await? {
                    Some(piece) => batches = piece.batches,
                    None => break,
                }
            }
        }
        batches.retain(|batch| batch.end > offset);
        match batches.first().filter(|first| first.base > offset) {
            Some(first) => Err(first.damaged(format!("it stands where offset {offset} belongs"))),
            None => Ok(batches),
        }
    }
}

/// The evidence that a log no longer holds the batch of `witness`.
pub(crate) fn rewritten(witness: Witness) -> String {
    format!("offset {} no longer holds the rows that it held", witness.base)
}

/// The error for a log that `evidence` shows to have been cut back.
pub(crate) fn cut_back(evidence: String) -> Error {
    let message = format!(
        "{evidence}. If the log once reached that far, its server has lost rows in a crash. Start \
         again without the checkpoint, which repeats rows, or set 'auto.offset.reset' to 'earliest' to let a stream go \
         on with the rows written since."
    );
    Error::new(ErrorKind::OffsetOutOfRange, message)
}
