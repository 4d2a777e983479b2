//! Transactions, in which a shared subscription is acknowledged together with a checkpoint.

use std::sync::Arc;
use std::time::Duration;

use fluss_core::error::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::channel::{Channel, FORGOTTEN, HAS_ENDED, unexpected};
use crate::client::Client;
use crate::messages::{Begin, Command, End, Enlist, Greet, TopicSubscription};

/// The owner of each partition of this topic is a coordinator.
const COORDINATORS: &str = "persistent://pulsar/system/transaction_coordinator_assign";

/// Checkpoints store it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Transaction {
    pub(crate) coordinator: u64,
    pub(crate) number: u64,
}

/// The connection to the coordinator that was last used.
#[derive(Default)]
pub(crate) struct Coordinators(Mutex<Option<(u64, Arc<Channel>)>>);

impl Coordinators {
    /// The number of a coordinator, or the error that says how to get one.
    pub(crate) async fn any(&self, client: &Client) -> Result<u64> {
        if let Some((known, _)) = *self.0.lock() {
            return Ok(known);
        }
        match client.partitions(COORDINATORS).await {
            Ok(count @ 1..) => Ok((uuid::Uuid::new_v4().as_u128() % count as u128) as u64),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Err(Error::unsupported(
                "the brokers have no transactions. Set transactionCoordinatorEnabled there, or leave 'transactions' out.",
            )),
        }
    }

    async fn call(
        &self,
        client: &Client,
        coordinator: u64,
        make: impl FnOnce(u64) -> Command,
    ) -> Result<Command> {
        let known = self.0.lock().take().filter(|it| it.0 == coordinator && it.1.is_open());
        let channel = match known {
            Some((_, channel)) => channel,
            None => {
                let (channel, _) =
                    client.owner(&format!("{COORDINATORS}-partition-{coordinator}")).await?;
                channel.call(|request| Command::Greet(Greet { request, coordinator })).await?;
                Arc::new(channel)
            }
        };
        // After a failure the coordinator is looked up again, as it may have moved.
        let answer = channel.call(make).await?;
        *self.0.lock() = Some((coordinator, channel));
        Ok(answer)
    }

    pub(crate) async fn begin(
        &self,
        client: &Client,
        timeout: Duration,
        subscriptions: Vec<TopicSubscription>,
    ) -> Result<Transaction> {
        let (coordinator, timeout_millis) = (self.any(client).await?, timeout.as_millis() as u64);
        let begin = |request| Command::Begin(Begin { request, timeout_millis, coordinator });
        let Command::Begun(begun) = self.call(client, coordinator, begin).await? else {
            return Err(unexpected());
        };
        let transaction = begun.transaction;
        let enlist =
            |request| Command::Enlist(Enlist { request, transaction, coordinator, subscriptions });
        self.call(client, coordinator, enlist).await?;
        Ok(Transaction { coordinator, number: transaction })
    }

    /// Commits or aborts, and tells whether that is known to be how the transaction has ended.
    pub(crate) async fn end(
        &self,
        client: &Client,
        which: Transaction,
        aborts: bool,
    ) -> Result<bool> {
        let Transaction { coordinator, number: transaction } = which;
        let end = |request| Command::End(End { request, transaction, coordinator, aborts });
        match self.call(client, coordinator, end).await {
            Err(error) if matches!(error.code(), Some(HAS_ENDED | FORGOTTEN)) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
