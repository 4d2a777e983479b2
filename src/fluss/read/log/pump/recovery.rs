//! What a failed fetch means: an expired offset, a log that was cut back, or a transient fault.

use std::sync::Arc;

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::Backoff;
use fluss_core::source::Counter;

use super::{Expiry, Pump};
use crate::meta::OffsetKind;
use crate::read::log::seek::{cut_back, rewritten};
use crate::read::position::{BucketEnd, BucketPosition};
use crate::wire::code;

impl Pump {
    /// Why a server may have sent no whole batch for an offset that the log is known to have.
    pub(super) fn no_records(&self, watermark: i64) -> Error {
        let offset = self.position.offset();
        if watermark <= offset {
            // A new leader's watermark can lag behind the old leader's for a moment.
            Error::unavailable(format!(
                "the log ends at {watermark}, though it had reached {}",
                self.watermark
            ))
        } else if self.fetcher.table().has_lake() {
            // That is how a server answers for an offset that it has left to the lake.
            Error::unavailable(format!("the server has no batch at offset {offset}"))
                .with_code(code::OFFSET_OUT_OF_RANGE)
        } else {
            Error::unavailable(format!("the server has no whole batch at offset {offset}"))
        }
    }

    /// Whether the log is as it was read. A server that restarts may cut it back and write it anew.
    pub(super) async fn check_witness(&mut self) -> Result<bool> {
        let (client, table) = (&self.fetcher.client, self.fetcher.table());
        match self.witness {
            Some(witness) if !client.holds(table, self.bucket(), witness).await? => {
                self.rewind(rewritten(witness)).await.map(|()| false)
            }
            _ => Ok(true),
        }
    }

    /// Goes back to the first record that was written after the log was cut back, if the reader
    /// accepts that the rows which were cut off are lost. Otherwise fails, naming `evidence`.
    async fn rewind(&mut self, evidence: String) -> Result<()> {
        let may = self.expiry == Expiry::Skip && !matches!(self.end, BucketEnd::Offset(_));
        let Some(witness) = self.witness.filter(|_| may) else { return Err(cut_back(evidence)) };
        // All that was read was committed no later than the witness, and all that is new after it.
        let millis = witness.committed.saturating_add(1);
        let (client, table) = (&self.fetcher.client, self.fetcher.table());
        let found = client.offsets_at(table, &[self.bucket()], millis).await?;
        let Some(from) = found[0] else { return Err(cut_back(evidence)) };
        log::warn!(
            "{}: {evidence}: its server has lost rows. Going on from offset {from}",
            self.id
        );
        self.position = match self.position {
            BucketPosition::Time { millis, .. } => BucketPosition::Time { from, millis },
            _ => BucketPosition::Offset(from),
        };
        (self.witness, self.watermark) = (None, -1);
        Ok(())
    }

    pub(super) async fn recover(&mut self, error: Error, backoff: &mut Backoff) -> Result<()> {
        let fetcher = Arc::clone(&self.fetcher);
        let (client, table) = (&fetcher.client, fetcher.table());
        match (error.code(), error.kind()) {
            // An older batch lacks a projected column.
            (Some(code::INVALID_PROJECTION), _) if !self.whole_batches => {
                self.whole_batches = true;
                Ok(())
            }
            (Some(code::OFFSET_OUT_OF_RANGE), _) => match self.resolve_range().await? {
                true => Ok(()),
                false => backoff.after(error).await,
            },
            // A tiered segment is gone: it has expired, or its table is dropped, or it is lost.
            (None, ErrorKind::NotFound) => match self.resolve_range().await? {
                true => Ok(()),
                false => Err(error),
            },
            _ => client.recover(table, self.bucket(), error, backoff).await,
        }
    }

    /// Goes on at `next`, after offsets that no tiered segment holds, if the reader accepts that.
    pub(super) async fn pass_gap(&mut self, next: i64, lost: Error) -> Result<()> {
        // They may only just have expired.
        if self.resolve_range().await? {
            return Ok(());
        }
        if self.expiry == Expiry::Fail {
            return Err(lost);
        }
        let offset = self.position.offset();
        let skipped = next.min(self.end.offset().unwrap_or(next)) - offset;
        log::warn!(
            "{}: skipped {skipped} offsets from {offset} on, which the server has lost",
            self.id
        );
        self.fetcher.metrics.add(Counter::Skipped, skipped as usize);
        self.position = match self.position {
            BucketPosition::Time { millis, .. } => BucketPosition::Time { from: next, millis },
            _ => BucketPosition::Offset(next),
        };
        Ok(())
    }

    /// Deals with a position outside the log. False if it is inside after all.
    async fn resolve_range(&mut self) -> Result<bool> {
        let (client, table, bucket) = (&self.fetcher.client, self.fetcher.table(), self.bucket());
        let (earliest, latest) = futures::try_join!(
            client.offset(table, bucket, OffsetKind::Earliest),
            client.offset(table, bucket, OffsetKind::Latest),
        )?;
        let offset = self.position.offset();
        if offset > latest {
            let evidence = format!("offset {offset} is beyond the end of the log, {latest}");
            return self.rewind(evidence).await.map(|()| true);
        }
        if offset >= earliest {
            return Ok(false);
        }
        self.position = match self.position {
            BucketPosition::Earliest(_) => BucketPosition::Earliest(earliest),
            BucketPosition::Time { millis, .. } => BucketPosition::Time { from: earliest, millis },
            _ if self.expiry == Expiry::Skip => {
                let skipped = earliest.min(self.end.offset().unwrap_or(earliest)) - offset;
                log::warn!(
                    "{}: skipped {skipped} offsets from {offset} on, which have expired",
                    self.id
                );
                self.fetcher.metrics.add(Counter::Skipped, skipped as usize);
                BucketPosition::Offset(earliest)
            }
            _ => {
                let message =
                    format!("offset {offset} has expired (the log now starts at {earliest}).");
                return Err(Error::new(ErrorKind::OffsetOutOfRange, message).with_advice(
                    "Start from 'earliest' to skip the gap, or from 'full' to reload the table.",
                ));
            }
        };
        Ok(true)
    }
}
