//! Spreading work over the cores.

use fluss_core::error::Result;
use fluss_core::runtime;
use futures::future::{BoxFuture, FutureExt};
use futures::stream::{self, StreamExt, TryStreamExt};

/// Applies `work` to up to `parallelism` items at once. The results keep the items' order.
pub(crate) fn in_parallel<T: Send + 'static, U: Send + 'static>(
    items: Vec<T>,
    parallelism: usize,
    work: fn(T) -> Result<U>,
) -> BoxFuture<'static, Result<Vec<U>>> {
    stream::iter(items)
        .map(move |item| runtime::compute(move || work(item)))
        .buffered(parallelism)
        .try_collect()
        .boxed()
}
