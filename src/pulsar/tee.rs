//! Gives the chunks of one read to several readers, at the pace of the slowest.

use std::collections::HashMap;
use std::sync::Arc;

use fluss_core::error::Result;
use fluss_core::runtime;
use fluss_core::source::Chunk;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;

pub(crate) type Chunks = BoxStream<'static, Result<Chunk>>;

fn copy(chunk: &Result<Chunk>) -> Result<Chunk> {
    let Chunk { batch, position, lag } = chunk.as_ref().map_err(Clone::clone)?;
    Ok(Chunk { batch: batch.clone(), position: position.clone(), lag: *lag })
}

/// A stream of all `chunks` for each of `readers`. The read ends when all are dropped.
pub(crate) fn tee(mut chunks: Chunks, readers: &[usize]) -> HashMap<usize, Chunks> {
    if let [only] = readers {
        return HashMap::from([(*only, chunks)]);
    }
    let (senders, receivers): (Vec<_>, Vec<_>) = readers.iter().map(|_| mpsc::channel(1)).unzip();
    let task = Arc::new(runtime::spawn(async move {
        while let Some(chunk) = chunks.next().await {
            for sender in &senders {
                let _ = sender.send(copy(&chunk)).await;
            }
        }
        Ok(())
    }));
    let branch = |mut receiver: mpsc::Receiver<_>| {
        let task = Arc::clone(&task);
        stream::poll_fn(move |cx| {
            let _running = &task;
            receiver.poll_recv(cx)
        })
        .boxed()
    };
    readers.iter().copied().zip(receivers.into_iter().map(branch)).collect()
}
