//! The splits that appear while a source is read.

use std::sync::Arc;

use futures::FutureExt;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::contract::{Plan, Source};
use super::split::Split;
use crate::error::{Error, Result};
use crate::runtime;
use crate::runtime::Task;

/// The splits that appear in `source` after `plan`, or `None` if the read expects none. A read that
/// has a stop looks for them a last time when the stop has passed.
pub fn discover(
    source: &Arc<dyn Source>,
    plan: &Plan,
) -> Option<BoxStream<'static, Result<Split>>> {
    let interval = source.discovery_interval().filter(|_| source.expects_splits(plan))?;
    let known: Vec<_> = plan.splits.iter().map(|split| split.id.clone()).collect();
    let stopping = Arc::clone(source);
    let stop = async move { stopping.stop_passed().await }.boxed();
    let first = Some((Arc::clone(source), known, stop));
    let rounds = stream::try_unfold(first, move |state| async move {
        let Some((source, mut known, mut stop)) = state else { return Ok(None) };
        let goes_on = runtime::within(interval, &mut stop).await.is_none();
        let new = source.discover(&known).await?;
        known.extend(new.iter().map(|split| split.id.clone()));
        let found = stream::iter(new).map(Ok::<Split, Error>);
        Ok::<_, Error>(Some((found, goes_on.then_some((source, known, stop)))))
    });
    Some(rounds.try_flatten().boxed())
}

/// One search for new splits that several readers follow. It ends when it is dropped.
#[derive(Debug)]
pub struct Discovery {
    found: watch::Receiver<Vec<Result<Split>>>,
    _search: Task<()>,
}

impl Discovery {
    /// Starts the search, on its own, so that a reader that is not polled holds up no other.
    pub fn start(mut splits: BoxStream<'static, Result<Split>>) -> Arc<Self> {
        let (sender, found) = watch::channel(Vec::new());
        let search = runtime::spawn(async move {
            while let Some(split) = splits.next().await {
                sender.send_modify(|found| found.push(split));
            }
            Ok(())
        });
        Arc::new(Self { found, _search: search })
    }

    /// Every split since the start, and any error that ended the search.
    pub fn follow(self: Arc<Self>) -> BoxStream<'static, Result<Split>> {
        let next = |(discovery, seen): (Arc<Self>, usize)| async move {
            let mut found = discovery.found.clone();
            let split = found.wait_for(|found| found.len() > seen).await.ok()?[seen].clone();
            Some((split, (discovery, seen + 1)))
        };
        stream::unfold((self, 0), next).boxed()
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc;

    use super::*;

    #[tokio::test]
    async fn every_follower_hears_all_of_one_search_whenever_it_asks() {
        let (sender, found) = mpsc::unbounded();
        let discovery = Discovery::start(found.boxed());
        let (mut early, idle) = (Arc::clone(&discovery).follow(), Arc::clone(&discovery).follow());
        sender.unbounded_send(Err(Error::other("first"))).unwrap();
        assert_eq!(early.next().await.unwrap().unwrap_err().to_string(), "first");
        sender.unbounded_send(Err(Error::other("second"))).unwrap();
        drop(sender);
        assert_eq!(early.count().await, 1);
        assert_eq!((idle.count().await, discovery.follow().count().await), (2, 2));
    }
}
