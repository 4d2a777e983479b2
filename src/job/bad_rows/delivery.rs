//! Giving a batch to the sink and, only if that fails, halving it until the bad rows stand alone.
//!
//! Each row is judged by itself, as a filter would judge it. So an update from a good row to a bad
//! one leaves only its `-U`, and an update from a bad row to a good one only its `+U`.

use std::ops::Range;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use async_trait::async_trait;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::source::RowKind;
use fluss_live::run::{BadRows, Handling};
use fluss_live::sink::Sink;
use fluss_live::{Branch, Changes};
use futures::future::BoxFuture;

use super::handler::Stage;
use super::ledger::Ledger;
use super::record::Record;
use crate::place::Locator;

/// The handling of one pipeline's bad rows.
pub(crate) struct Sieve {
    pub(crate) ledger: Ledger,
    /// One for each input.
    pub(crate) locators: Vec<Locator>,
}

#[async_trait]
impl Handling for Sieve {
    async fn start(&mut self) -> Result<()> {
        self.ledger.start().await
    }

    async fn deliver(
        &mut self,
        branch: &Branch,
        batch: RecordBatch,
        changes: Result<Changes>,
        sink: &mut dyn Sink,
    ) -> Result<u64> {
        let (mut written, locator) = (0, &self.locators[branch.input]);
        Delivery { batch, branch, locator, sink, ledger: &mut self.ledger, written: &mut written }
            .run(changes)
            .await?;
        Ok(written)
    }

    fn read(&mut self, rows: u64) {
        self.ledger.read(rows);
    }

    fn has_sinks(&self) -> bool {
        self.ledger.has_sinks()
    }

    fn is_due(&self) -> bool {
        self.ledger.is_due()
    }

    async fn stage(&mut self) -> Result<(Option<BadRows>, u64)> {
        self.ledger.stage().await
    }

    fn publish(&self, staged: Option<&BadRows>) -> Vec<BoxFuture<'static, Result<()>>> {
        self.ledger.publish(staged)
    }
}

/// One batch of a source on its way to the sink.
struct Delivery<'a> {
    batch: RecordBatch,
    branch: &'a Branch,
    locator: &'a Locator,
    sink: &'a mut dyn Sink,
    ledger: &'a mut Ledger,
    /// Grows by the rows that the sink takes.
    written: &'a mut u64,
}

/// A failure that some rows are to blame for.
struct Fault {
    stage: Stage,
    error: Error,
}

impl Delivery<'_> {
    /// `changes` is what the transform made of the whole batch.
    async fn run(mut self, changes: Result<Changes>) -> Result<()> {
        let mut outcome = self.offer(changes).await?;
        if outcome.is_none() {
            return Ok(());
        }
        let kinds = RowKind::from_column(&self.branch.kinds(&self.batch))?;
        // The next range is on top, so that the good rows reach the sink in their order.
        let (mut range, mut later) = (0..kinds.len(), Vec::new());
        loop {
            if let Some(fault) = outcome {
                let is_pair = |row: usize| {
                    kinds[row..].starts_with(&[RowKind::UpdateBefore, RowKind::UpdateAfter])
                };
                let (start, end) = (range.start, range.end);
                let mut middle = start + (end - start) / 2;
                match end - start {
                    0 => return Err(fault.error),
                    1 => self.reject(start, kinds[start], fault)?,
                    // Alone, a `-U` is a delete, which the sink may refuse for a reason of its own.
                    // So the error that stops the job blames it only if the `+U` is innocent.
                    2 if is_pair(start) && !self.ledger.handler(fault.stage).skips() => {
                        let (row, fault) = match self.attempt(middle..end).await? {
                            Some(own) if own.stage == fault.stage => (middle, own),
                            _ => (start, fault),
                        };
                        self.reject(row, kinds[row], fault)?;
                    }
                    length => {
                        // A good update stays in one piece, or the sink would delete its row first.
                        if length > 2 && is_pair(middle - 1) {
                            middle += 1;
                        }
                        later.extend([middle..end, start..middle]);
                    }
                }
            }
            let Some(next) = later.pop() else { break };
            range = next;
            outcome = self.attempt(range.clone()).await?;
        }
        self.ledger.flush().await
    }

    async fn attempt(&mut self, range: Range<usize>) -> Result<Option<Fault>> {
        // A slice of a list keeps its neighbours' elements, and a cast could fail on those.
        let picks = UInt32Array::from_iter_values(range.start as u32..range.end as u32);
        let changes = self.branch.apply(take_record_batch(&self.batch, &picks)?);
        self.offer(changes).await
    }

    /// Writes all the rows or none. An error is a failure that no row is to blame for.
    async fn offer(&mut self, changes: Result<Changes>) -> Result<Option<Fault>> {
        let changes = match changes {
            Ok(changes) => changes,
            Err(error) if error.kind() == ErrorKind::ResourcesExhausted => return Err(error),
            Err(error) => {
                return Ok(Some(Fault {
                    stage: Stage::Transform,
                    error: error.context("transform"),
                }));
            }
        };
        let rows = changes.rows.num_rows() as u64;
        match self.sink.write(changes).await {
            Ok(()) => {
                *self.written += rows;
                Ok(None)
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Ok(Some(Fault { stage: Stage::Sink, error }))
            }
            Err(error) => Err(error),
        }
    }

    fn reject(&mut self, row: usize, kind: RowKind, Fault { stage, error }: Fault) -> Result<()> {
        let keeps_row = self.ledger.handler(stage).row_chars.is_some();
        let record = Record {
            stage,
            place: self.locator.place(&self.batch, row),
            kind,
            error: error.to_string(),
            row: keeps_row.then(|| self.locator.json(&self.batch, row)),
        };
        self.ledger.add(record, error.kind())
    }
}
