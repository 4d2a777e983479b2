//! Where the read of a bucket's past starts in Fluss itself, or else how far its history reaches.

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::{RowCount, Split, SplitId};
use futures::{StreamExt, TryStreamExt, stream};

use super::travel::Travel;
use crate::meta::{Bucket, Snapshot};
use crate::read::current::can_rewind;
use crate::read::moment::Marks;
use crate::read::position::{BucketEnd, BucketPosition, BucketSplit, Merge};

/// How many buckets are looked at together. Each look may take a whole batch.
const CONCURRENCY: usize = 8;
/// After how many missing ids in a row the search for older snapshots ends. A failed snapshot takes one.
const MOST_MISSING: i64 = 3;

enum Way {
    /// A position, and the offset of the time.
    From(BucketPosition, i64),
    /// The time is out of reach. This is the earliest that is not, if any can be told.
    Gone(Option<i64>),
}

impl Travel<'_> {
    /// The splits of buckets that have been located, and how many rows they hold.
    pub(in crate::read) async fn splits(
        &self,
        buckets: Vec<(&SplitId, &Marks)>,
    ) -> Result<(Vec<BucketSplit>, RowCount)> {
        let ways: Vec<_> = buckets.iter().map(|(id, marks)| self.way(id, marks)).collect();
        let ways: Vec<_> = stream::iter(ways).buffered(CONCURRENCY).try_collect().await?;
        let (mut splits, mut rows, mut gone) = (Vec::new(), RowCount::Exact(0), Vec::new());
        for ((id, _), way) in buckets.into_iter().zip(ways) {
            match way {
                Way::From(position, end) => {
                    rows = rows.plus(match position {
                        BucketPosition::Offset(from) => RowCount::Exact(end.abs_diff(from)),
                        _ => RowCount::About(end.unsigned_abs()),
                    });
                    splits.push(Split { id: id.clone(), position, end: BucketEnd::Offset(end) });
                }
                Way::Gone(reach) => gone.push(reach),
            }
        }
        match gone.into_iter().max_by_key(|reach| reach.unwrap_or(i64::MAX)) {
            Some(reach) => Err(self.expired(reach)),
            None => Ok((splits, rows)),
        }
    }

    fn expired(&self, reach: Option<i64>) -> Error {
        if !self.table.has_primary_key() {
            let advice = format!(
                "fluss_scan('{}', stop => …) has the rows that are left from before a time.",
                self.table.name
            );
            return self
                .gone("rows that it may have had then have expired", reach)
                .with_advice(&advice);
        }
        let why = match can_rewind(self.table) {
            true => "its log from that time has expired",
            false => {
                "it has no snapshot from before then that its log goes on from, and with \
                 'table.changelog.image' = 'WAL' later changes cannot be taken back"
            }
        };
        self.gone(why, reach)
    }

    async fn way(&self, id: &SplitId, marks: &Marks) -> Result<Way> {
        let way = match self.table.has_primary_key() {
            true => self.way_to_rows(id, marks).await,
            false => self.way_to_log(id, marks).await,
        };
        way.map_err(|e| e.context(id))
    }

    /// Nothing tells when a record has left the log. So what is left stands for the table only at a
    /// time by which all that has left was past its TTL.
    async fn way_to_log(&self, id: &SplitId, marks: &Marks) -> Result<Way> {
        let mut reach = Some(i64::MIN);
        if marks.earliest > 0 {
            let (after, altered) = (self.after(id, marks.earliest).await?, self.altered().await?);
            reach =
                after.zip(self.ttl()).map(|(after, ttl)| after.saturating_add(ttl).max(altered));
        }
        Ok(match marks.past.filter(|_| reach.is_some_and(|reach| reach <= self.millis)) {
            Some(end) => Way::From(BucketPosition::Offset(marks.earliest), end),
            None => Way::Gone(reach),
        })
    }

    async fn way_to_rows(&self, id: &SplitId, marks: &Marks) -> Result<Way> {
        let earliest = marks.earliest;
        let rewinds = can_rewind(self.table);
        let from = |base: Option<Snapshot>, log_to| {
            let (snapshot, log_from) = (base.map(|it| it.id), base.map_or(0, |it| it.log_offset));
            Way::From(
                BucketPosition::Current(Merge { snapshot, log_from, log_to, done: 0 }),
                log_to,
            )
        };
        let joins_up = |base: &Snapshot| base.log_offset >= earliest;
        let mut base = marks.snapshot.filter(joins_up);
        if let Some(to) = marks.past {
            // A whole log is replayed if its start is nearer than the snapshot.
            let serves = |base: &Snapshot| {
                base.log_offset <= to || (rewinds && (earliest > 0 || base.log_offset - to < to))
            };
            match base.filter(serves) {
                _ if to == 0 => return Ok(Way::From(BucketPosition::Offset(0), 0)),
                None if earliest > 0 => {}
                base => return Ok(from(base, to)),
            }
        }
        while let Some(newer) = base.filter(|_| !rewinds)
            && let Some(older) = self.snapshot_before(id, newer.id).await?.filter(joins_up)
        {
            base = Some(older);
            if let Some(to) = marks.past.filter(|to| older.log_offset <= *to) {
                return Ok(from(base, to));
            }
        }
        Ok(Way::Gone(match base {
            Some(_) if rewinds => self.after(id, earliest).await?,
            Some(oldest) => self.after(id, earliest.max(oldest.log_offset - 1)).await?,
            None => None,
        }))
    }

    /// The servers list only a bucket's latest snapshot, but tell of any other that they still have.
    async fn snapshot_before(&self, id: &SplitId, newer: i64) -> Result<Option<Snapshot>> {
        for older in ((newer - MOST_MISSING).max(0)..newer).rev() {
            match self.source.client().describe_snapshot(Bucket::from(id), older).await {
                Ok(found) => return Ok(Some(Snapshot { id: older, log_offset: found.log_offset })),
                Err(e) if matches!(e.kind(), ErrorKind::Unavailable | ErrorKind::Denied) => {
                    return Err(e);
                }
                Err(e) => log::debug!("{id} has no snapshot {older}: {e}"),
            }
        }
        Ok(None)
    }

    /// The first time at which `offset` had been committed, if the log has it.
    async fn after(&self, id: &SplitId, offset: i64) -> Result<Option<i64>> {
        let batch = self.source.client().witness_at(self.table, id.into(), offset).await?;
        Ok(batch.map(|batch| batch.committed.saturating_add(1)))
    }
}
