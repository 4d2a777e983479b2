//! Exactly once through a shared subscription, whose entries have no order and no position.
//!
//! ```text
//! acknowledge in a transaction ─▶ save the checkpoint, with a receipt ─▶ commit the transaction
//! ```
//!
//! The receipt names the entries whose rows the checkpoint holds, and a restart acknowledges them
//! before it reads. That alone is enough for one consumer. With several, the transaction keeps the
//! entries from the others meanwhile, and fails if one of them has been given an entry too.

use std::time::{Duration, Instant};

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime::Backoff;
use fluss_core::source::{OVERTAKEN, Position, Split, SplitId};
use futures::future;
use serde::{Deserialize, Serialize};

use crate::channel::{CONFLICT, FORGOTTEN, HAS_ENDED};
use crate::messages::{Ack, Id, TopicSubscription};
use crate::position::TopicPosition;
use crate::spec::Spec;
use crate::subscription::{ACK_ENTRIES, Member};
use crate::topic;
use crate::transaction::Transaction;

/// How many acknowledgements in a transaction a partition has under way.
const IN_FLIGHT: usize = 1000;

/// A shared read's position in a checkpoint. Its serialised form must stay readable.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub(crate) count: i64,
    /// Runs of entries that may not be acknowledged yet: a ledger, the first entry, and how many.
    entries: Vec<(i64, i64, u16)>,
    transaction: Option<Transaction>,
}

impl Receipt {
    fn new(count: i64, mut ids: Vec<Id>, transaction: Option<Transaction>) -> Self {
        ids.sort_by_key(|id| (id.ledger, id.entry));
        let mut entries: Vec<(i64, i64, u16)> = Vec::new();
        for Id { ledger, entry } in ids {
            match entries.last_mut() {
                Some(run)
                    if (run.0, run.1.saturating_add(run.2.into())) == (ledger, entry)
                        && run.2 < u16::MAX =>
                {
                    run.2 += 1
                }
                _ => entries.push((ledger, entry, 1)),
            }
        }
        Self { count, entries, transaction }
    }

    pub(crate) fn of(split: &Split) -> Option<Self> {
        split.position.decode().ok()
    }

    fn ids(&self) -> Vec<Id> {
        let run = |&(ledger, first, count): &(i64, i64, u16)| {
            (first..first.saturating_add(count.into())).map(move |entry| Id { ledger, entry })
        };
        self.entries.iter().flat_map(run).collect()
    }

    /// Finishes the commit that an earlier run may have left undone.
    pub(crate) async fn redeem(&self, member: &Member, id: &SplitId) -> Result<()> {
        let (client, coordinators) = member.service();
        member.inherit(id, &self.ids());
        if let Some(transaction) = self.transaction
            && coordinators.end(client, transaction, false).await?
        {
            return Ok(());
        }
        let consumer = member.join(id, true).await?.0;
        for ids in self.ids().chunks(ACK_ENTRIES) {
            consumer.acknowledge(ids.to_vec(), false).await?;
        }
        Ok(())
    }
}

/// Replaces the positions of `splits` by receipts.
pub(crate) async fn issue(member: &Member, spec: &Spec, splits: &mut [Split]) -> Result<()> {
    // What one sink has, another may still need to be sent again.
    if !member.is_alone() {
        return match spec.transactions {
            true => Err(Error::unsupported(
                "a source with 'transactions' feeds one sink. Give each sink a source and a subscription of its own.",
            )),
            false => Ok(()),
        };
    }
    let mut due = Vec::new();
    for split in splits.iter_mut() {
        let count = split.position.decode::<TopicPosition>()?.count();
        let ids = member.due(&split.id, count);
        if !ids.is_empty() {
            due.push((split, count, ids));
        }
    }
    let mut transaction = None;
    if spec.transactions && !due.is_empty() {
        let entries: Vec<_> = due.iter().map(|(split, _, ids)| (&split.id, &ids[..])).collect();
        let mut backoff = Backoff::new(spec.retry_timeout);
        while transaction.is_none() {
            match claim(member, spec.transaction_timeout, &entries).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    backoff.after(error).await?
                }
                outcome => transaction = Some(outcome?),
            }
        }
    }
    for (split, count, ids) in due {
        split.position = Position::encode(&Receipt::new(count, ids, transaction))?;
    }
    Ok(())
}

/// Acknowledges `entries` in a new transaction, which is aborted if that fails.
async fn claim(
    member: &Member,
    timeout: Duration,
    entries: &[(&SplitId, &[Id])],
) -> Result<Transaction> {
    let (client, coordinators) = member.service();
    let began = Instant::now();
    let named = |(id, _): &(&SplitId, _)| TopicSubscription {
        topic: topic::name(id),
        subscription: member.name().to_owned(),
    };
    let transaction =
        coordinators.begin(client, timeout, entries.iter().map(named).collect()).await?;
    let acknowledge = async {
        let each = entries.iter().map(|(id, ids)| acknowledge_in(transaction, member, id, ids));
        future::join_all(each).await.into_iter().collect::<Result<()>>()?;
        // It must not expire between the checkpoint and its commit.
        match began.elapsed() > timeout / 2 {
            true => {
                Err(Error::unavailable("acknowledging took over half of 'transaction_timeout'"))
            }
            false => Ok(()),
        }
    };
    let Err(error) = acknowledge.await else { return Ok(transaction) };
    client.retry(|| coordinators.end(client, transaction, true)).await?;
    Err(match error.code() {
        Some(CONFLICT) => {
            Error::other("another consumer has acknowledged some of the messages that were read")
                .with_code(OVERTAKEN)
        }
        Some(HAS_ENDED | FORGOTTEN) => Error::unavailable(error),
        _ => error,
    })
}

/// Sends a command for each entry. A broker that refuses one entry of a command forgets that it has
/// delivered the others, and sends them to nobody until all consumers have left.
///
/// Every answer is awaited, so that no acknowledgement reaches the broker after an abort.
async fn acknowledge_in(
    transaction: Transaction,
    member: &Member,
    id: &SplitId,
    ids: &[Id],
) -> Result<()> {
    let consumer = member.acknowledger(id).await?;
    let (coordinator, transaction) = (Some(transaction.coordinator), Some(transaction.number));
    for ids in ids.chunks(IN_FLIGHT) {
        let ack = |id: &Id| {
            consumer.send_ack(Ack { ids: vec![*id], coordinator, transaction, ..Ack::default() })
        };
        future::join_all(ids.iter().map(ack)).await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}

/// Commits the transaction that the receipts among `splits` name, and tells whether there was one.
pub(crate) async fn commit(member: &Member, splits: &[Split]) -> Result<bool> {
    let receipts: Vec<_> =
        splits.iter().filter_map(|split| Some((&split.id, Receipt::of(split)?))).collect();
    let Some(transaction) = receipts.iter().find_map(|(_, receipt)| receipt.transaction) else {
        return Ok(false);
    };
    let (client, coordinators) = member.service();
    let is_committed = client.retry(|| coordinators.end(client, transaction, false)).await?;
    if !is_committed {
        log::warn!(
            "a transaction had ended before it was committed, so other consumers may get its messages too. \
             Raise 'transaction_timeout'."
        );
    }
    for (id, receipt) in receipts {
        if !is_committed {
            receipt.redeem(member, id).await?;
        }
        member.settle(id, receipt.count);
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn receipt_keeps_its_json() {
        let ids = [(7, 2), (8, 3), (7, 1), (7, 5)].map(|(ledger, entry)| Id { ledger, entry });
        let receipt =
            Receipt::new(42, ids.to_vec(), Some(Transaction { coordinator: 1, number: 9 }));
        let text = r#"{"count":42,"entries":[[7,1,2],[7,5,1],[8,3,1]],"transaction":{"coordinator":1,"number":9}}"#;
        assert_eq!(serde_json::to_string(&receipt).unwrap(), text);
        assert_eq!(
            serde_json::from_str::<Receipt>(text).unwrap().ids(),
            [2, 0, 3, 1].map(|at| ids[at])
        );
    }
}
