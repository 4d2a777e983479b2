//! Puts together the messages that their producers sent in chunks.
//!
//! Other entries may lie between a message's chunks. The message takes the place of its last one.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use fluss_core::error::{Error, ErrorKind, Result};

use crate::channel::MAX_BYTES;
use crate::entry::Entry;
use crate::messages::Id;
use crate::position::MessageId;

/// A message counts as abandoned by its producer once another was published this much later. All its
/// chunks have one publish time, and a producer gives up after half a minute by default, so this only
/// has to cover the difference between producers' clocks.
const PATIENCE_MILLIS: i64 = 3_600_000;

/// The messages of one partition of which some chunks have come.
#[derive(Default)]
pub(crate) struct Assembly {
    begun: HashMap<Bytes, Begun>,
    bytes: usize,
    /// The entries that nothing waits for any more.
    pub(crate) settled: Vec<Id>,
}

struct Begun {
    published: i64,
    /// By number. A producer that reconnects may send one twice.
    chunks: BTreeMap<i32, Bytes>,
    entries: Vec<Id>,
}

impl Begun {
    fn bytes(&self) -> usize {
        self.chunks.values().map(Bytes::len).sum()
    }

    fn first(&self) -> Option<MessageId> {
        self.entries.iter().map(MessageId::of).min()
    }
}

impl Assembly {
    /// `entry` if it is whole, or the message that it completes. If entries come `in_order`, a
    /// message whose first chunk has not come began before the read, and is left out.
    pub(crate) fn add(&mut self, mut entry: Entry, in_order: bool) -> Result<Option<Entry>> {
        let metadata = &entry.metadata;
        self.abandon_before(metadata.publish_time.saturating_sub(PATIENCE_MILLIS));
        if metadata.chunks <= 1 {
            self.settled.push(entry.id);
            return Ok(Some(entry));
        }
        if !(0..metadata.chunks).contains(&metadata.chunk) {
            return Err(Error::corrupt("it is a chunk with an impossible number"));
        }
        if in_order && metadata.chunk > 0 && !self.begun.contains_key(&metadata.uuid) {
            return Ok(None);
        }
        let begun = self.begun.entry(Bytes::copy_from_slice(&metadata.uuid)).or_insert(Begun {
            published: metadata.publish_time,
            chunks: BTreeMap::new(),
            entries: Vec::new(),
        });
        begun.entries.push(entry.id);
        self.bytes += entry.body.len();
        let earlier = begun.chunks.insert(metadata.chunk, std::mem::take(&mut entry.body));
        self.bytes -= earlier.map_or(0, |earlier| earlier.len());
        if self.bytes > MAX_BYTES {
            let message =
                format!("its chunks and those of other messages exceed {} MiB", MAX_BYTES >> 20);
            return Err(Error::new(ErrorKind::ResourcesExhausted, message));
        }
        if begun.chunks.len() < metadata.chunks as usize {
            return Ok(None);
        }
        Ok(self.begun.remove(&entry.metadata.uuid).map(|whole| {
            self.bytes -= whole.bytes();
            self.settled.extend(&whole.entries);
            let first_chunk = whole.first();
            Entry {
                body: Vec::from_iter(whole.chunks.into_values()).concat().into(),
                first_chunk,
                ..entry
            }
        }))
    }

    fn abandon_before(&mut self, millis: i64) {
        for (_, begun) in self.begun.extract_if(|_, begun| begun.published < millis) {
            let first = begun.first().unwrap_or_default();
            log::warn!(
                "the message in chunks from {first} on was never completed, and is left out"
            );
            self.bytes -= begun.bytes();
            self.settled.extend(begun.entries);
        }
    }

    /// The first chunk of the messages that are not whole yet.
    pub(crate) fn first_chunk(&self) -> Option<MessageId> {
        self.begun.values().filter_map(Begun::first).min()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::messages::EntryMetadata;

    /// The bodies that come of entries, which are each a message's name, a number of three, and a time.
    fn bodies(assembly: &mut Assembly, chunks: &[(&'static str, i32, i64)]) -> Vec<Bytes> {
        let add = |(at, &(name, chunk, publish_time)): (usize, &(&'static str, i32, i64))| {
            let uuid = name.into();
            let metadata =
                EntryMetadata { uuid, chunk, chunks: 3, publish_time, ..Default::default() };
            let (id, body) = (Id { ledger: 1, entry: at as i64 }, format!("{name}{chunk}").into());
            assembly.add(Entry { id, metadata, body, first_chunk: None }, true).unwrap()
        };
        chunks.iter().enumerate().filter_map(add).map(|entry| entry.body).collect()
    }

    #[test]
    fn chunks_may_be_interleaved_repeated_or_without_their_first() {
        let mut assembly = Assembly::default();
        let order =
            [("z", 2), ("a", 0), ("b", 0), ("a", 1), ("a", 1), ("c", 0), ("b", 1), ("b", 2)];
        let chunks: Vec<_> =
            order.into_iter().chain([("a", 2)]).map(|(n, at)| (n, at, 0)).collect();
        assert_eq!(bodies(&mut assembly, &chunks), ["b0b1b2", "a0a1a2"]);
        assert_eq!((assembly.first_chunk().unwrap().entry, assembly.bytes()), (5, 2));
    }

    #[test]
    fn abandoned_message_holds_nothing_back_for_ever() {
        let mut assembly = Assembly::default();
        let late = PATIENCE_MILLIS + 1;
        let chunks = [("a", 0, 0), ("b", 0, late), ("b", 1, late), ("b", 2, late)];
        assert_eq!(bodies(&mut assembly, &chunks), ["b0b1b2"]);
        assert_eq!(
            (assembly.first_chunk(), assembly.bytes(), assembly.settled.len()),
            (None, 0, 4)
        );
    }
}
