//! The named subscription: it keeps a topic's messages, and is acknowledged after checkpoints.
//!
//! A job reads a source once for each sink that it feeds. Those reads are the members of one
//! subscription, and a message is acknowledged when all have committed it.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use fluss_core::error::{Error, Result};
use fluss_core::source::SplitId;
use parking_lot::Mutex;

use crate::channel::{Inbox, Role};
use crate::client::{Client, Consumer, Progress};
use crate::cursor::PulsarStart;
use crate::keys::KeyRanges;
use crate::messages::{Id, Subscribe};
use crate::position::{MessageId, TopicPosition};
use crate::spec::{Sharing, Spec};
use crate::tee::{Chunks, tee};
use crate::topic;
use crate::transaction::Coordinators;

/// How many entries one command acknowledges.
pub(crate) const ACK_ENTRIES: usize = 10_000;

/// Where the reads that come of one declaration find their subscription.
#[derive(Debug, Default)]
pub(crate) struct Roll(Mutex<Weak<Subscription>>);

/// One read's part in a subscription.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    subscription: Arc<Subscription>,
    number: usize,
}

struct Subscription {
    client: Arc<Client>,
    /// What all its consumers ask for, but for the topic.
    wish: Subscribe,
    /// The members that have been planned. The others, such as finished ones, are not waited for.
    members: Mutex<BTreeSet<usize>>,
    splits: Mutex<HashMap<SplitId, State>>,
    coordinators: Coordinators,
}

#[derive(Default)]
struct State {
    committed: HashMap<usize, TopicPosition>,
    /// For an ordered read, a consumer that takes no messages.
    holder: Arc<tokio::sync::Mutex<Option<Arc<Consumer>>>>,
    acknowledged: MessageId,
    /// For a shared read, the reader's consumer, through which entries are acknowledged.
    reader: Weak<Consumer>,
    /// Its chunks, for the members that have yet to begin.
    branches: HashMap<usize, Chunks>,
    /// A shared read's position is a count of the entries that it has yielded.
    count: i64,
    /// The entries that a shared read has yielded, each with the count after it.
    unacknowledged: VecDeque<(i64, Id)>,
    /// Those that were when its consumer joined. They may come again even after they are acknowledged.
    before_link: HashSet<Id>,
    /// What that consumer has received, and is not acknowledged.
    received: HashSet<Id>,
    /// What it has received again, and has dropped.
    repeats: HashSet<Id>,
    committed_lately: Lately,
}

/// The last entries whose rows are committed. A broker may send one again though it has confirmed its
/// acknowledgement, and that must not give its rows twice.
#[derive(Default)]
struct Lately {
    newer: HashSet<Id>,
    older: HashSet<Id>,
}

impl Lately {
    fn insert(&mut self, entry: Id) {
        if self.newer.len() >= ACK_ENTRIES {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(entry);
    }

    fn contains(&self, entry: &Id) -> bool {
        self.newer.contains(entry) || self.older.contains(entry)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.wish, f)
    }
}

/// A priority by which the consumer that began first stays active. Among equals, a broker would
/// spread a topic's partitions.
fn seniority() -> i32 {
    const YEAR_2020: i64 = 1_577_836_800;
    (chrono::Utc::now().timestamp() - YEAR_2020).clamp(0, i32::MAX.into()) as i32
}

impl Roll {
    /// A new member. `None` if the read has no named subscription.
    pub(crate) fn admit(&self, client: &Arc<Client>, spec: &Spec) -> Option<Member> {
        static NUMBERS: AtomicUsize = AtomicUsize::new(0);
        let from_latest = spec.start == PulsarStart::Latest
            || (spec.start == PulsarStart::Subscription && spec.reset_to_latest);
        let ranges = spec.key_ranges.as_ref().filter(|_| spec.sharing == Sharing::KeyShared);
        let wish = Subscribe {
            subscription: spec.subscription.clone()?,
            kind: spec.sharing as i32,
            durable: true,
            from_earliest: !from_latest,
            key_shared: ranges.map(KeyRanges::for_broker),
            priority: spec.consumer.priority.unwrap_or(if spec.sharing == Sharing::Failover {
                seniority()
            } else {
                0
            }),
            replicated: spec.consumer.is_replicated,
            ..spec.consumer.wish()
        };
        let mut known = self.0.lock();
        let subscription = known.upgrade().unwrap_or_else(|| {
            let (members, splits, coordinators) = Default::default();
            Arc::new(Subscription {
                client: Arc::clone(client),
                wish,
                members,
                splits,
                coordinators,
            })
        });
        *known = Arc::downgrade(&subscription);
        Some(Member { subscription, number: NUMBERS.fetch_add(1, Ordering::Relaxed) })
    }
}

impl Member {
    fn with<T>(&self, id: &SplitId, action: impl FnOnce(&mut State) -> T) -> T {
        action(self.subscription.splits.lock().entry(id.clone()).or_default())
    }

    fn members(&self) -> Vec<usize> {
        self.subscription.members.lock().iter().copied().collect()
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.members() == [self.number]
    }

    pub(crate) fn name(&self) -> &str {
        &self.subscription.wish.subscription
    }

    pub(crate) fn service(&self) -> (&Client, &Coordinators) {
        (&self.subscription.client, &self.subscription.coordinators)
    }

    /// From now on, nothing is acknowledged that this member has not committed.
    pub(crate) fn enlist(&self) {
        self.subscription.members.lock().insert(self.number);
    }

    /// Attaches a consumer, and makes the subscription if need be. If the partition `appeared`
    /// after the read began, a new subscription starts at the earliest message.
    pub(crate) async fn join(&self, id: &SplitId, appeared: bool) -> Result<(Consumer, Inbox)> {
        let Subscription { client, wish, .. } = &*self.subscription;
        let from_earliest = wish.from_earliest || appeared;
        let joined =
            client.subscribe(Subscribe { topic: topic::name(id), from_earliest, ..wish.clone() });
        joined.await.map_err(|e| e.context(format_args!("subscription {}", wish.subscription)))
    }

    /// The consumer that an ordered read keeps attached, so that no other reader can take an
    /// exclusive subscription, and how far it has come.
    pub(crate) async fn hold(
        &self,
        id: &SplitId,
        appeared: bool,
    ) -> Result<(Arc<Consumer>, Progress)> {
        let holder = self.with(id, |state| Arc::clone(&state.holder));
        let mut holder = holder.lock().await;
        if let Some(consumer) = holder.take().filter(|holder| !holder.is_closed())
            && let Ok(progress) = consumer.progress().await
        {
            return Ok((Arc::clone(holder.insert(consumer)), progress));
        }
        let consumer = holder.insert(Arc::new(self.join(id, appeared).await?.0));
        Ok((Arc::clone(consumer), consumer.progress().await?))
    }

    /// Whether another consumer of a failover subscription is the one that reads.
    pub(crate) async fn is_standby(&self, id: &SplitId) -> Result<bool> {
        let holder = self.with(id, |state| Arc::clone(&state.holder));
        let attached = holder.lock().await.clone().filter(|holder| !holder.is_closed());
        let holder = match attached {
            Some(holder) => holder,
            None => self.hold(id, true).await?.0,
        };
        match holder.role().await {
            Role::Active => Ok(false),
            Role::Standby => Ok(true),
            Role::Unknown | Role::Closed => {
                Err(Error::unavailable("the broker has not said which consumer is active"))
            }
        }
    }

    /// Makes a shared read count on from beyond a checkpoint's `count`.
    pub(crate) fn count_from(&self, id: &SplitId, count: i64) {
        self.with(id, |state| state.count = state.count.max(count));
    }

    /// This member's chunks of a shared read. The first member to ask starts `read` for all. The
    /// broker sends again what an earlier read left unacknowledged.
    pub(crate) fn share(&self, id: &SplitId, read: Chunks) -> Chunks {
        self.enlist();
        let members = self.members();
        self.with(id, |state| {
            if !state.branches.contains_key(&self.number) {
                state.unacknowledged.clear();
                state.branches = tee(read, &members);
            }
            state
                .branches
                .remove(&self.number)
                .unwrap_or_else(|| Box::pin(futures::stream::empty()))
        })
    }

    /// Attaches the consumer of a shared read, which has dropped what it had not yet yielded.
    pub(crate) async fn rejoin(&self, id: &SplitId) -> Result<(Consumer, Inbox)> {
        self.with(id, |state| {
            state.received.clear();
            state.repeats.clear();
            state.before_link = state.unacknowledged.iter().map(|(_, id)| *id).collect();
        });
        self.join(id, true).await
    }

    /// Notes an entry of a shared read, and tells whether it is new. A broker sends entries again to a
    /// new consumer, and to any when a transaction is aborted.
    pub(crate) fn receive(&self, id: &SplitId, entry: Id) -> bool {
        self.with(id, |state| {
            let is_new = !state.before_link.contains(&entry)
                && !state.committed_lately.contains(&entry)
                && state.received.insert(entry);
            state.repeats.extend((!is_new).then_some(entry));
            is_new
        })
    }

    /// Acknowledges the repeats of entries that are committed by now. Until then the broker counts
    /// them as in the hands of `consumer`, and gives later messages of their keys to no other.
    pub(crate) async fn release_repeats(&self, id: &SplitId, consumer: &Consumer) -> Result<()> {
        let settled: Vec<_> = self.with(id, |state| {
            if state.repeats.is_empty() {
                return Vec::new();
            }
            let open: HashSet<_> = state.unacknowledged.iter().map(|(_, entry)| entry).collect();
            state
                .repeats
                .extract_if(|it| !open.contains(it) && !state.received.contains(it))
                .collect()
        });
        for entries in settled.chunks(ACK_ENTRIES) {
            consumer.acknowledge(entries.to_vec(), false).await?;
        }
        Ok(())
    }

    pub(crate) fn read_by(&self, id: &SplitId, consumer: &Arc<Consumer>) {
        self.with(id, |state| state.reader = Arc::downgrade(consumer));
    }

    /// Notes the entries that a shared read yields, and gives its position after them.
    pub(crate) fn yielded(&self, id: &SplitId, entries: Vec<Id>) -> TopicPosition {
        self.with(id, |state| {
            for entry in entries {
                state.count = state.count.saturating_add(1);
                state.unacknowledged.push_back((state.count, entry));
            }
            TopicPosition::Count(state.count)
        })
    }

    /// Acknowledges what lies before `position`, as far as the other members have come.
    pub(crate) async fn commit(&self, id: &SplitId, position: TopicPosition) -> Result<()> {
        let members = self.members();
        let all = self.with(id, |state| {
            state.committed.insert(self.number, position);
            let others = members.iter().map(|member| state.committed.get(member).copied());
            others.chain([Some(position)]).collect::<Option<Vec<_>>>().unwrap_or_default()
        });
        if let Some(needed) = all.iter().filter_map(TopicPosition::first_needed).min() {
            return self.commit_up_to(id, needed).await;
        }
        let count = all.iter().map(TopicPosition::count).min();
        self.commit_each(id, count.unwrap_or(0)).await
    }

    async fn commit_up_to(&self, id: &SplitId, next: MessageId) -> Result<()> {
        // A batch is acknowledged once all of it has been read.
        let whole = MessageId { index: 0, ..next };
        if whole.entry > 0 && self.with(id, |state| state.acknowledged < whole) {
            if self.subscription.wish.kind == Sharing::Failover as i32
                && self.is_standby(id).await?
            {
                return Ok(());
            }
            let (holder, progress) = self.hold(id, true).await?;
            // A broker refuses to move a subscription back, as to a message that only compaction kept.
            if progress.acknowledged.is_none_or(|place| place < whole) {
                let last = Id { ledger: whole.ledger, entry: whole.entry - 1 };
                holder.acknowledge(vec![last], true).await?;
            }
            self.with(id, |state| state.acknowledged = whole);
        }
        Ok(())
    }

    /// The entries that a shared read has yielded up to `count`, and that are not acknowledged.
    pub(crate) fn due(&self, id: &SplitId, count: i64) -> Vec<Id> {
        self.with(id, |state| {
            let due = state.unacknowledged.iter().take_while(|(number, _)| *number <= count);
            due.map(|(_, entry)| *entry).collect()
        })
    }

    /// Notes that the entries up to `count` are acknowledged.
    pub(crate) fn settle(&self, id: &SplitId, count: i64) {
        self.with(id, |state| {
            while let Some((_, entry)) =
                state.unacknowledged.pop_front_if(|(number, _)| *number <= count)
            {
                state.received.remove(&entry);
                state.committed_lately.insert(entry);
            }
        });
    }

    /// Notes that an earlier run has committed the rows of `entries`.
    pub(crate) fn inherit(&self, id: &SplitId, entries: &[Id]) {
        self.with(id, |state| entries.iter().for_each(|it| state.committed_lately.insert(*it)));
    }

    /// The consumer of a shared read. It reconnects only when it is read, so another may stand in.
    pub(crate) async fn acknowledger(&self, id: &SplitId) -> Result<Arc<Consumer>> {
        match self.with(id, |state| state.reader.upgrade()).filter(|reader| !reader.is_closed()) {
            Some(reader) => Ok(reader),
            None => Ok(Arc::new(self.join(id, true).await?.0)),
        }
    }

    async fn commit_each(&self, id: &SplitId, count: i64) -> Result<()> {
        for entries in self.due(id, count).chunks(ACK_ENTRIES) {
            self.acknowledger(id).await?.acknowledge(entries.to_vec(), false).await?;
        }
        self.settle(id, count);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_committed_entries_are_remembered_and_the_oldest_are_not() {
        let (mut lately, id) = (Lately::default(), |entry| Id { ledger: 1, entry });
        let (kept, all) = (ACK_ENTRIES as i64, 2 * ACK_ENTRIES as i64 + 1);
        (0..all).for_each(|entry| lately.insert(id(entry)));
        assert!((all - kept..all).all(|entry| lately.contains(&id(entry))));
        assert!(!lately.contains(&id(0)) && !lately.contains(&id(all)));
    }
}
