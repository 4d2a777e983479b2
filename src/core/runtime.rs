//! The library's own I/O runtime, and the one bridge from sync to async code.
//!
//! Sockets and timers live here rather than on the caller's runtime. A connection therefore
//! outlives the runtime that opened it, busy operators cannot starve the network, and callers on
//! a current-thread runtime, or on none (as behind DataFusion's FFI), work like any other.

use std::future::Future;
use std::num::NonZero;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio::task::JoinHandle;

use crate::error::{Error, Result};

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

static IO: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(cores().div_ceil(4).max(2))
        .thread_name("fluss-io")
        .enable_all()
        .build()
});

/// How many threads can run at once.
pub fn cores() -> usize {
    *CORES
}

/// The memory of the machine, or of the container if that has less. `None` if the system does not tell.
pub fn memory() -> Option<usize> {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // Asking for the container's limits panics if the machine's memory is unknown.
    let machine = Some(system.total_memory()).filter(|bytes| *bytes > 0)?;
    usize::try_from(system.cgroup_limits().map_or(machine, |container| container.total_memory)).ok()
}

/// Work that has started, and is cancelled when this handle is dropped.
#[derive(Debug)]
pub struct Task<T>(Result<JoinHandle<Result<T>>>);

impl<T> Task<T> {
    /// Lets the work run to its end unobserved.
    pub fn detach(mut self) {
        self.0 = Err(Error::other("the task was detached"));
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            Ok(handle) => Pin::new(handle).poll(cx).map(|joined| {
                joined
                    .unwrap_or_else(|e| Err(Error::other(format!("a background task failed: {e}"))))
            }),
            Err(error) => Poll::Ready(Err(error.clone())),
        }
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if let Ok(handle) = &self.0 {
            handle.abort();
        }
    }
}

fn io() -> Result<&'static Runtime> {
    IO.as_ref().map_err(|e| Error::other(format!("cannot start the I/O threads: {e}")))
}

/// Starts `work` on the I/O runtime.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Task<T> {
    Task(io().map(|io| io.spawn(work)))
}

/// Runs `work` on the I/O runtime once this future is polled. Its size does not add to the caller's.
pub fn run<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> + Send + 'static {
    let work = Box::pin(work);
    async move { spawn(work).await }
}

/// Starts a short computation on the caller's worker threads, or on the I/O runtime if the caller
/// has no multi-thread runtime.
pub fn compute<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
    Task(match multi_thread_caller() {
        Some(caller) => Ok(caller.spawn(async move { work() })),
        None => io().map(|io| io.spawn_blocking(work)),
    })
}

/// Starts work that waits for a disk, or computes for long, on a thread of its own.
pub fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
    Task(io().map(|io| io.spawn_blocking(work)))
}

fn multi_thread_caller() -> Option<Handle> {
    Handle::try_current().ok().filter(|h| h.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// A timer that can be awaited on any executor.
fn timer(duration: Duration) -> Result<tokio::time::Sleep> {
    let _entered = io()?.enter();
    Ok(tokio::time::sleep(duration))
}

/// Waits for `duration`, on any executor.
pub async fn sleep(duration: Duration) {
    if let Ok(timer) = timer(duration) {
        timer.await;
    }
}

/// The result of `work`, or `None` if it takes longer than `limit`, on any executor.
pub async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        done = work => Some(done),
        () = sleep(limit) => None,
    }
}

/// Waits for async work from sync code, such as DataFusion's catalog listing.
pub fn block_on<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    // A plain channel, because an executor may already be running on this thread.
    let (send, receive) = std::sync::mpsc::sync_channel(1);
    let _task = spawn(async move { Ok(send.send(work.await).is_ok()) });
    receive.recv().map_err(|_| Error::other("a background task ended early"))?
}

/// Reads the `length` bytes that a peer has announced. Beyond `trusted`, the buffer grows only as
/// bytes really arrive.
pub async fn read_announced(
    reader: &mut (impl AsyncRead + Unpin),
    length: usize,
    trusted: usize,
) -> std::io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(length.min(trusted));
    let mut body = reader.take(length as u64);
    while bytes.len() < length {
        if body.read_buf(&mut bytes).await? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(bytes.into())
}

/// The pauses between attempts, which grow up to a second and end at a deadline.
#[derive(Debug)]
pub struct Backoff {
    pause: Duration,
    deadline: std::time::Instant,
}

impl Backoff {
    pub fn new(limit: Duration) -> Self {
        Self { pause: Duration::from_millis(10), deadline: std::time::Instant::now() + limit }
    }

    /// Waits before the next attempt, or gives `error` back when the time is used up.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if std::time::Instant::now() + self.pause >= self.deadline {
            return Err(error);
        }
        log::debug!("trying again after: {error}");
        sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
        self.pause = (self.pause * 2).min(Duration::from_secs(1));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn answer() -> Result<i32> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Ok(42)
    }

    #[test]
    fn bridge_works_on_every_kind_of_executor() {
        assert_eq!(block_on(answer()).unwrap(), 42);
        assert_eq!(futures::executor::block_on(async { block_on(answer()) }).unwrap(), 42);
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let runtime = builder.build().unwrap();
            assert_eq!(runtime.block_on(async { block_on(answer()) }).unwrap(), 42);
            assert_eq!(runtime.block_on(async { compute(|| Ok(7)).await }).unwrap(), 7);
        }
    }

    #[test]
    fn deadline_needs_no_tokio_runtime() {
        let never = within(Duration::from_millis(1), std::future::pending::<()>());
        assert_eq!(futures::executor::block_on(never), None);
    }
}
