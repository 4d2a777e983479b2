//! The connections to one server.
//!
//! A server works through one connection on one thread, so parallel requests use several
//! connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use parking_lot::Mutex;

use super::Request;
use super::channel::{Channel, Epoch};
use crate::options::ClientOptions;

/// For this long after a failure to connect, further attempts fail with the same error.
const FAILURE_MEMORY: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Pool {
    address: String,
    options: Arc<ClientOptions>,
    lanes: Vec<Lane>,
    epoch: Arc<Epoch>,
    failure: Mutex<Option<(Instant, Error)>>,
}

#[derive(Debug, Default)]
struct Lane {
    channel: tokio::sync::Mutex<Option<Arc<Channel>>>,
    busy: AtomicUsize,
}

struct Busy<'a>(&'a Lane, usize);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.busy.fetch_sub(self.1, Ordering::Relaxed);
    }
}

impl Pool {
    pub(crate) fn new(address: String, options: Arc<ClientOptions>) -> Arc<Self> {
        let lanes = (0..runtime::cores().clamp(4, 8)).map(|_| Lane::default()).collect();
        Arc::new(Self { address, options, lanes, epoch: Arc::default(), failure: Mutex::default() })
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    /// While this number stays the same, the server has not restarted or cut a log back.
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.get()
    }

    /// Opens a connection within `deadline`, unless the first lane has one.
    pub(crate) async fn connect(&self, deadline: Duration) -> Result<()> {
        self.channel(&self.lanes[0], deadline).await.map(drop).map_err(|e| self.named(e))
    }

    pub(crate) async fn call<R: Request>(&self, request: &R) -> Result<R::Response> {
        self.poll(request, Duration::ZERO).await
    }

    /// Sends a request that the server may hold for `wait` before it answers.
    pub(crate) async fn poll<R: Request>(
        &self,
        request: &R,
        wait: Duration,
    ) -> Result<R::Response> {
        let lane = self
            .lanes
            .iter()
            .min_by_key(|lane| lane.busy.load(Ordering::Relaxed))
            .unwrap_or(&self.lanes[0]);
        // A held request keeps no server thread busy.
        let busy = Busy(lane, usize::from(wait.is_zero()));
        lane.busy.fetch_add(busy.1, Ordering::Relaxed);
        let channel =
            self.channel(lane, self.options.connect_timeout).await.map_err(|e| self.named(e))?;
        channel.call(request, wait + self.options.request_timeout).await.map_err(|e| self.named(e))
    }

    async fn channel(&self, lane: &Lane, deadline: Duration) -> Result<Arc<Channel>> {
        let mut slot = lane.channel.lock().await;
        if let Some(channel) = slot.as_ref().filter(|channel| !channel.is_closed()) {
            return Ok(Arc::clone(channel));
        }
        *slot = None;
        if let Some((_, error)) =
            self.failure.lock().as_ref().filter(|(at, _)| at.elapsed() < FAILURE_MEMORY)
        {
            return Err(error.clone());
        }
        // Opening is rare, and its state would otherwise be part of every request's future.
        let opening =
            Box::pin(Channel::open(&self.address, &self.options, Arc::clone(&self.epoch)));
        let opened = runtime::within(deadline, opening).await;
        match opened
            .unwrap_or_else(|| Err(Error::unavailable(format!("no answer within {deadline:?}"))))
        {
            Ok(channel) => Ok(Arc::clone(slot.insert(Arc::new(channel)))),
            Err(error) => {
                *self.failure.lock() = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    fn named(&self, error: Error) -> Error {
        match (error.kind(), error.code()) {
            (ErrorKind::Denied, Some(46)) => Error::new(
                ErrorKind::Denied,
                format!(
                    "{} wants authentication ({error}). Set 'client.security.protocol' to SASL, \
                     and give 'client.security.sasl.username' and a password.",
                    self.address
                ),
            ),
            (ErrorKind::Unavailable | ErrorKind::Denied | ErrorKind::Corrupt, None) => {
                error.context(&self.address)
            }
            _ => error,
        }
    }
}
