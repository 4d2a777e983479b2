//! One limit on the bytes that all splits of a scan hold for one purpose, such as prefetching.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::context::{Memory, Reservation};
use crate::error::Result;
use crate::runtime;

/// How long the budget may stand still before one waiting split may overdraw it.
///
/// An operator can wait for one split while the others, which it does not poll, hold the whole
/// budget. Without an overdraft that would be a deadlock.
const STALL: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Budget {
    limit: usize,
    state: Mutex<State>,
    reservation: Box<dyn Reservation>,
    released: Notify,
    /// Waiting splits queue here, so that only the first of them watches the budget.
    queue: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct State {
    used: usize,
    moved: Instant,
}

/// Bytes of a [`Budget`], given back on drop.
#[derive(Debug)]
pub struct Permit {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    /// A budget of `limit` bytes, or of an eighth of the pool if that is less.
    pub fn new(limit: usize, memory: &dyn Memory) -> Arc<Self> {
        Arc::new(Self {
            limit: limit.min(memory.limit().map_or(usize::MAX, |pool| pool / 8)),
            state: Mutex::new(State { used: 0, moved: Instant::now() }),
            reservation: memory.reserve(),
            released: Notify::new(),
            queue: tokio::sync::Mutex::new(()),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Bytes for a prefetch, if the budget has them to spare and no split is waiting.
    pub fn try_acquire(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        let _first = self.queue.try_lock().ok()?;
        self.take(bytes, false, |state| state.used + bytes <= self.limit).ok().flatten()
    }

    /// Bytes for reading far ahead, which leave half of the budget to the splits' next reads.
    pub fn try_spare(self: &Arc<Self>, bytes: usize) -> Option<Permit> {
        let _first = self.queue.try_lock().ok()?;
        self.take(bytes, false, |state| state.used + bytes <= self.limit / 2).ok().flatten()
    }

    /// Bytes that a split cannot go on without. Fails only if the memory pool has none to give.
    pub async fn acquire(self: &Arc<Self>, bytes: usize) -> Result<Permit> {
        let _first = self.queue.lock().await;
        loop {
            let released = self.released.notified();
            let mut last_resort = false;
            let taken = self.take(bytes, true, |state| {
                last_resort = state.used == 0 || state.moved.elapsed() >= STALL;
                last_resort || state.used + bytes <= self.limit
            });
            match taken {
                Ok(Some(permit)) => return Ok(permit),
                Err(error) if last_resort => return Err(error),
                _ => runtime::within(STALL, released).await,
            };
        }
    }

    /// A permit of no bytes, to be resized when data arrives.
    pub fn empty_permit(self: &Arc<Self>) -> Permit {
        Permit { budget: Arc::clone(self), bytes: 0 }
    }

    fn take(
        self: &Arc<Self>,
        bytes: usize,
        needed: bool,
        allowed: impl FnOnce(&State) -> bool,
    ) -> Result<Option<Permit>> {
        let mut state = self.state.lock();
        if !allowed(&state) {
            return Ok(None);
        }
        match needed {
            true => self.reservation.insist(state.used + bytes)?,
            false => self.reservation.resize(state.used + bytes)?,
        }
        *state = State { used: state.used + bytes, moved: Instant::now() };
        Ok(Some(Permit { budget: Arc::clone(self), bytes }))
    }
}

impl Permit {
    /// Tells the budget that this permit's holder is making progress, so no split need overdraw.
    pub fn touch(&self) {
        self.budget.state.lock().moved = Instant::now();
    }

    /// Whether this permit and others together hold more than the budget.
    pub fn is_crowded(&self) -> bool {
        self.budget.state.lock().used > self.budget.limit.max(self.bytes)
    }

    /// Gives all bytes back. An empty permit leaves the budget alone, so that an idle split does not
    /// look like progress.
    pub fn release(&mut self) {
        if self.bytes > 0 {
            // Shrinking cannot fail.
            let _ = self.resize(0);
        }
    }

    /// Corrects the permit to the bytes that really came, which may overdraw the budget.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        let mut state = self.budget.state.lock();
        let used = state.used - self.bytes + bytes;
        self.budget.reservation.insist(used)?;
        *state = State { used, moved: Instant::now() };
        drop(state);
        self.bytes = bytes;
        self.budget.released.notify_waiters();
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.release();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::source::Unlimited;

    #[tokio::test]
    async fn prefetch_stops_at_the_limit_and_resumes_after_a_release() {
        let budget = Budget::new(100, &Unlimited);
        let held = budget.try_acquire(80).unwrap();
        assert!(budget.try_acquire(30).is_none());
        drop(held);
        assert!(budget.acquire(30).now_or_never().is_some());
    }

    #[tokio::test]
    async fn split_that_nobody_polls_cannot_starve_another() {
        let budget = Budget::new(100, &Unlimited);
        let _parked = budget.try_acquire(100).unwrap();
        assert_eq!(budget.acquire(50).await.unwrap().bytes, 50);
    }
}
