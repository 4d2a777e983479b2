//! The limits on what one survey asks of a cluster.

use std::collections::HashMap;

use fluss_core::error::{Error, ErrorKind, Result};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::facts::Wants;
use crate::meta::Client;
use crate::wire::Request;

/// The most requests that a survey has in flight.
const IN_FLIGHT: usize = 16;

/// One look at a cluster.
pub struct Survey<'a> {
    pub(super) client: &'a Client,
    pub(super) wants: Wants,
    turns: Semaphore,
    /// Each is waited for once, and not for each of its buckets.
    silent: Mutex<HashMap<Peer, Error>>,
}

/// What a survey can do without.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Peer {
    Tablet(i32),
    Storage,
}

impl<'a> Survey<'a> {
    pub fn new(client: &'a Client, wants: Wants) -> Self {
        Self { client, wants, turns: Semaphore::new(IN_FLIGHT), silent: Mutex::default() }
    }

    /// Runs `request` when there is room for it.
    pub(super) async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _turn = self.turns.acquire().await;
        request.await
    }

    /// Runs `request` in its turn, unless `peer` has already failed to answer.
    pub(super) async fn try_peer<T>(
        &self,
        peer: Peer,
        request: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let _turn = self.turns.acquire().await;
        if let Some(error) = self.silent.lock().get(&peer) {
            return Err(error.clone());
        }
        request.await.inspect_err(|error| {
            let is_outage = matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::Storage);
            if is_outage && error.code().is_none() {
                self.silent.lock().insert(peer, error.clone());
            }
        })
    }

    pub(super) async fn ask_tablet<R: Request>(&self, id: i32, request: R) -> Result<R::Response> {
        let pool = self.client.tablet(id).ok_or_else(no_leader)?;
        self.try_peer(Peer::Tablet(id), pool.call(&request)).await
    }
}

pub(super) fn no_leader() -> Error {
    Error::unavailable("the bucket has no live leader")
}

/// The outputs of `work`, in order. Only as much of it is begun as can be in flight.
pub(super) async fn each<F: Future>(work: Vec<F>) -> Vec<F::Output> {
    stream::iter(work).buffered(IN_FLIGHT).collect().await
}
