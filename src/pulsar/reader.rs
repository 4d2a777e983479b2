//! Reads one partition of a topic into chunks, and reconnects when its connection is lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::runtime::Backoff;
use fluss_core::source::{Chunk, Counter, Reader, Reservation, ScanContext, Split, SplitId};
use futures::stream::{self, BoxStream, StreamExt};

use crate::access::TopicAccess;
use crate::assembly::Assembly;
use crate::auto_commit::committing;
use crate::channel::Delivery;
use crate::decoder::PulsarDecoder;
use crate::entry::{Entry, Message};
use crate::link::{Heard, Link};
use crate::messages::Id;
use crate::place::Place;
use crate::position::{MessageId, TopicEnd, TopicPosition, TopicSplit};
use crate::{decode, rows, topic};

/// How many bytes all splits of a scan prefetch together.
const SCAN_PREFETCH: usize = 64 << 20;
/// The least and the most that one split prefetches.
const MIN_PREFETCH: usize = 64 << 10;
const MAX_PREFETCH: usize = 4 << 20;

/// The most messages that a split asks for ahead.
const MAX_PERMITS: usize = 50_000;
/// How many messages a split asks for while their size is unknown.
const FIRST_PERMITS: usize = 16;

/// How often a partition that has been deleted is looked for, at the least.
const ABSENCE: Duration = Duration::from_secs(5);

/// How often a standby asks how far the active consumer has come.
const STANDBY: Duration = Duration::from_millis(500);

pub(crate) struct PulsarReader {
    access: TopicAccess,
    scan: Arc<ScanContext>,
    prefetch: usize,
}

impl PulsarReader {
    pub(crate) fn new(access: TopicAccess, scan: Arc<ScanContext>, splits: usize) -> Self {
        let budget = SCAN_PREFETCH.min(scan.memory.limit().map_or(usize::MAX, |pool| pool / 8));
        Self { access, scan, prefetch: (budget / splits.max(1)).clamp(MIN_PREFETCH, MAX_PREFETCH) }
    }
}

impl Reader for PulsarReader {
    fn read(self: Arc<Self>, split: &Split) -> Result<BoxStream<'static, Result<Chunk>>> {
        let TopicSplit { id, position, end } = split.decode()?;
        if position.is_at(end) {
            return Ok(stream::empty().boxed());
        }
        let read = Read {
            reservation: self.scan.memory.reserve(),
            reader: Arc::clone(&self),
            id,
            place: Place::new(position, end),
            link: None,
            compacted_until: None,
            goes_to_log: false,
            is_standby: false,
            is_behind: false,
            window: FIRST_PERMITS,
            assembly: Assembly::default(),
            messages: Vec::new(),
            decoders: HashMap::new(),
        };
        let chunks = stream::try_unfold(read, Read::step).boxed();
        let id = split.id.clone();
        let chunks = match self.access.shared().cloned() {
            // By the time that any member is polled, all have been planned.
            Some(shared) => {
                stream::once(async move { shared.share(&id, chunks) }).flatten().boxed()
            }
            None => chunks,
        };
        Ok(match self.access.member.clone().zip(self.access.auto_commit) {
            Some((member, interval)) => committing(chunks, member, split.id.clone(), interval),
            None => chunks,
        })
    }
}

struct Read {
    reader: Arc<PulsarReader>,
    id: SplitId,
    /// After `messages`. A shared read has none, and stays at the start.
    place: Place,
    link: Option<Link>,
    /// If the link is for the messages that only compaction has kept: where those end.
    compacted_until: Option<MessageId>,
    /// Whether the last link has read those to their end.
    goes_to_log: bool,
    /// Whether another consumer of a failover subscription was reading when that was last asked.
    is_standby: bool,
    /// Whether the last wait ended with an entry, so that more may have been there.
    is_behind: bool,
    /// How many messages to ask for ahead.
    window: usize,
    assembly: Assembly,
    /// The messages of the next chunk.
    messages: Vec<Message>,
    /// The decoder for each version of the schema that has been met on this link.
    decoders: HashMap<Bytes, Arc<dyn PulsarDecoder>>,
    reservation: Box<dyn Reservation>,
}

impl Read {
    async fn step(mut self) -> Result<Option<(Chunk, Self)>> {
        if self.place.has_ended {
            return Ok(None);
        }
        match self.chunk().await {
            Ok(chunk) => Ok(Some((chunk, self))),
            Err(error) => Err(error.context(topic::name(&self.id))),
        }
    }

    async fn chunk(&mut self) -> Result<Chunk> {
        let reader = Arc::clone(&self.reader);
        let mut backoff = None;
        loop {
            let error = match self.fill().await {
                Ok(()) => break,
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                Err(error) => return Err(error),
            };
            reader.scan.metrics.add(Counter::Retries, 1);
            backoff
                .get_or_insert_with(|| Backoff::new(reader.access.spec.retry_timeout))
                .after(error)
                .await?;
        }

        let began = Instant::now();
        reader.access.decoding.join_keys(&mut self.messages);
        let decoder = |message: &Message| {
            self.decoders
                .get(&message.schema_version)
                .unwrap_or(&reader.access.decoding.decoder)
                .clone()
        };
        let batch = rows::batch(&reader.access, &reader.scan, &self.id, &self.messages, decoder)?;
        reader.scan.metrics.add(Counter::DecodeNanos, began.elapsed().as_nanos() as usize);
        self.messages.clear();

        let entries = std::mem::take(&mut self.assembly.settled);
        let position = match reader.access.shared() {
            Some(shared) => shared.yielded(&self.id, entries),
            None => self.place.position(),
        };
        Chunk { batch, position, lag: self.place.lag() }.encode()
    }

    /// Gathers the next chunk's messages, maybe none, and their decoders. After a failure it can
    /// be called again, and then reconnects.
    async fn fill(&mut self) -> Result<()> {
        if !self.place.has_ended && self.messages.is_empty() && self.assembly.settled.is_empty() {
            match self.link().await {
                Ok(Some(link)) => self.link = self.gather(link).await?,
                Ok(None) => runtime::sleep(STANDBY).await,
                Err(error) => self.bear_absence(error).await?,
            }
        }
        let access = &self.reader.access;
        let Some(ours) = &access.decoding.registered else { return Ok(()) };
        for message in &self.messages {
            let version = &message.schema_version;
            if !version.is_empty() && !self.decoders.contains_key(version) {
                let theirs = access.client.schema(&self.id.table, Some(&version[..])).await?;
                let found = theirs
                    .ok_or_else(|| Error::not_found("its schema has been deleted"))
                    .and_then(|theirs| decode::decoder(&theirs, ours));
                let found = found.map_err(|e| {
                    e.context(format_args!("message {}", message.label(self.id.bucket)))
                })?;
                self.decoders.insert(Bytes::copy_from_slice(version), found);
            }
        }
        Ok(())
    }

    /// The link to read from, unless this is a standby. One that takes over skips what was acknowledged.
    async fn link(&mut self) -> Result<Option<Link>> {
        let mut link = self.link.take();
        if let Some(member) = self.reader.access.failover() {
            let (was_standby, name) = (self.is_standby, topic::name(&self.id));
            let is_standby = member.is_standby(&self.id).await?;
            if was_standby || is_standby {
                let acknowledged = member.hold(&self.id, true).await?.1.acknowledged;
                if let Some(next) = acknowledged.filter(|next| *next > self.place.next) {
                    self.place = Place::new(TopicPosition::at(next), self.place.end);
                }
                self.place.has_ended |= self.place.position().is_at(self.place.end);
                link = None;
            }
            match (was_standby, is_standby) {
                (false, true) => {
                    log::warn!("{name}: another consumer is active, and this one stands by")
                }
                (true, false) => log::warn!("{name}: this consumer takes over"),
                _ => {}
            }
            self.is_standby = is_standby;
        }
        Ok(match link {
            _ if self.is_standby || self.place.has_ended => None,
            Some(link) => Some(link),
            None => Some(self.connect().await?),
        })
    }

    async fn connect(&mut self) -> Result<Link> {
        let access = &self.reader.access;
        // The broker sends the chunks again, and a topic that was made anew counts its versions anew.
        (self.assembly, self.decoders) = Default::default();
        if let Some(shared) = access.shared() {
            let link = Link::new(shared.rejoin(&self.id).await?);
            shared.read_by(&self.id, &link.consumer);
            return Ok(link);
        }
        let (from, asked) = (self.place.first_needed(), access.spec.read_compacted);
        // Once they have been read, there is no need to look for them.
        if !std::mem::take(&mut self.goes_to_log) && asked.is_none() {
            self.compacted_until = access.compacted_until(&self.id, from).await?;
        }
        let compacted = asked.unwrap_or(self.compacted_until.is_some());
        let mut link = access.browse(&self.id, from, compacted).await?;
        // A broker searches only its log for a time.
        let may_seek = !compacted && from == MessageId::default();
        if let Some(millis) = self.place.millis.filter(|millis| *millis > 0 && may_seek) {
            link.seek(millis).await?;
        }
        Ok(link)
    }

    /// Waits a while if `error` says that the partition is deleted for now, and fails otherwise.
    async fn bear_absence(&mut self, error: Error) -> Result<()> {
        let access = &self.reader.access;
        let now = chrono::Utc::now().timestamp_millis();
        if !access.is_absence(&self.id, &error).await? {
            return Err(error);
        }
        match self.place.end {
            TopicEnd::Message { reached: true, .. } => {
                return Err(Error::not_found("it was deleted while it was read"));
            }
            TopicEnd::Time(_) if self.is_behind => {
                return Err(Error::not_found("it was deleted while it was read"));
            }
            TopicEnd::Time(millis) if now >= millis => self.place.has_ended = true,
            _ => {
                runtime::sleep(access.spec.discovery_interval.unwrap_or(ABSENCE).min(ABSENCE)).await
            }
        }
        Ok(())
    }

    /// Takes the entries that have come, or waits a while for one. Gives `link` back if it has more.
    async fn gather(&mut self, mut link: Link) -> Result<Option<Link>> {
        let reader = Arc::clone(&self.reader);
        // Room for what is prefetched, and for the chunk that is being decoded.
        self.reservation.resize(2 * reader.prefetch + self.assembly.bytes())?;
        self.top_up(&mut link);
        if let Some(shared) = reader.access.shared() {
            shared.release_repeats(&self.id, &link.consumer).await?;
        }
        let until = self.compacted_until;
        let end =
            until.map_or(self.place.end, |before| TopicEnd::Message { before, reached: true });
        let mut arrived =
            match link.wait(self.place.next, end, reader.access.spec.client.timeout).await? {
                Heard::Entry(delivery) => Some(delivery),
                Heard::Nothing => None,
                Heard::End if until.is_some() => return Ok(self.leave_compacted()),
                Heard::End => {
                    self.place.has_ended = true;
                    None
                }
            };
        self.is_behind = arrived.is_some();
        let (mut bytes, mut count, was_at) = (0_usize, 0_usize, self.place.first_needed());
        while let Some(delivery) = arrived {
            let Id { ledger, entry } = delivery.id;
            if until.is_some_and(|until| MessageId::of(&delivery.id) >= until) {
                return Ok(self.leave_compacted());
            }
            reader.scan.metrics.add(Counter::BytesFetched, delivery.bytes.len());
            let (permits, size) = self.accept(delivery).map_err(|e| {
                e.context(format_args!("message {ledger}:{entry}:{}", self.id.bucket))
            })?;
            link.received(permits);
            (count, bytes) = (count + permits, bytes + size);
            self.window = (reader.prefetch / (size / permits).max(1))
                .clamp(1, MAX_PERMITS)
                .min(self.window * 4);
            let is_full =
                self.place.has_ended || count >= reader.scan.batch_rows || bytes >= reader.prefetch;
            arrived = if is_full { None } else { link.ready()? };
        }
        if self.place.has_ended {
            return Ok(None);
        }
        // Unacknowledged, the temporary subscription would keep the broker from deleting messages
        // that have been read.
        let MessageId { ledger, entry, .. } = self.place.first_needed();
        if self.place.first_needed() > was_at && entry > 0 && until.is_none() {
            link.consumer.pass(Id { ledger, entry: entry - 1 });
        }
        self.top_up(&mut link);
        Ok(Some(link))
    }

    /// Notes that the next link is for the log.
    fn leave_compacted(&mut self) -> Option<Link> {
        (self.compacted_until, self.goes_to_log) = (None, true);
        None
    }

    fn top_up(&self, link: &mut Link) {
        let window =
            self.window.min(self.reader.access.spec.consumer.queue_size.unwrap_or(usize::MAX));
        self.reader.scan.metrics.add(Counter::Fetches, link.top_up(window).into());
    }

    /// Keeps the wanted messages of an entry. Gives the permits that it took, and its size.
    fn accept(&mut self, delivery: Delivery) -> Result<(usize, usize)> {
        let Delivery { id, bytes, unacknowledged } = delivery;
        let (spec, is_shared) = (&self.reader.access.spec, self.reader.access.shared().is_some());
        let (mut size, entry) = (bytes.len(), Entry::parse(id, bytes)?);
        let permits = entry.permits();
        if self.reader.access.shared().is_some_and(|shared| !shared.receive(&self.id, id)) {
            return Ok((permits, size));
        }
        if let Some(entry) = self.assembly.add(entry, !is_shared)? {
            let mut messages = entry.messages()?;
            // The decompressed messages may be far larger than their entry.
            size = size.max(messages.iter().map(|message| message.payload.len() + 64).sum());
            let is_unacknowledged = |index: usize| {
                unacknowledged.get(index / 64).is_some_and(|bits| bits >> (index % 64) & 1 == 1)
            };
            messages.retain(|message| match (is_shared, &spec.key_ranges) {
                (true, _) => {
                    unacknowledged.is_empty() || is_unacknowledged(message.id.index as usize)
                }
                (false, ranges) => {
                    self.place.takes(message, spec)
                        && ranges.as_ref().is_none_or(|it| it.contain(&entry.routing_key(message)))
                }
            });
            self.messages.extend(messages);
        }
        if !is_shared {
            self.place.pass(MessageId::of(&id), self.assembly.first_chunk());
        }
        Ok((permits, size))
    }
}
