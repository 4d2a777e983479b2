//! An entry as the broker stores it, taken apart into its messages.

use std::borrow::Cow;
use std::io::Read;

use bytes::{Buf, Bytes};
use fluss_core::error::{Error, Result};
use fluss_core::source::RowKind;
use prost::Message as _;

use crate::channel::{MAX_BYTES, sized};
use crate::messages::{EntryMetadata, Id, MessageMetadata};
use crate::position::MessageId;

const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];
/// No codec compresses by more than this ratio, so an entry that claims more is corrupt.
const MAX_RATIO: usize = 1 << 15;

/// What a producer has sent in one piece: a message, a batch of them, or a chunk of one.
pub(crate) struct Entry {
    pub(crate) id: Id,
    pub(crate) metadata: EntryMetadata,
    /// As it was compressed.
    pub(crate) body: Bytes,
    /// Where it began, if it has been put together from chunks.
    pub(crate) first_chunk: Option<MessageId>,
}

#[derive(Clone)]
pub(crate) struct Message {
    pub(crate) id: MessageId,
    batched: bool,
    first_chunk: Option<MessageId>,
    pub(crate) publish_time: i64,
    pub(crate) schema_version: Bytes,
    pub(crate) metadata: MessageMetadata,
    pub(crate) payload: Bytes,
    pub(crate) kind: RowKind,
}

impl Message {
    /// One of the changes that it reports.
    pub(crate) fn change(&self, kind: RowKind, payload: Bytes) -> Self {
        Self { kind, payload, ..self.clone() }
    }

    /// The message's id as Pulsar's Java client prints it.
    pub(crate) fn label(&self, partition: i32) -> String {
        let MessageId { ledger, entry, index } = self.id;
        match self.first_chunk {
            Some(first) => {
                format!("{}:{}:{partition};{ledger}:{entry}:{partition}", first.ledger, first.entry)
            }
            None if self.batched => format!("{ledger}:{entry}:{partition}:{index}"),
            None => format!("{ledger}:{entry}:{partition}"),
        }
    }
}

fn short() -> Error {
    Error::corrupt("it is cut short")
}

impl Entry {
    pub(crate) fn parse(id: Id, mut bytes: Bytes) -> Result<Self> {
        if bytes.starts_with(&CHECKSUM_MAGIC) {
            bytes.advance(CHECKSUM_MAGIC.len());
            let checksum = bytes.try_get_u32().map_err(|_| short())?;
            if checksum != crc_fast::crc32_iscsi(&bytes) {
                return Err(Error::corrupt("its checksum is wrong"));
            }
        }
        let metadata =
            EntryMetadata::decode(sized(&mut bytes).ok_or_else(short)?).map_err(Error::corrupt)?;
        Ok(Self { id, metadata, body: bytes, first_chunk: None })
    }

    /// How many permits it has taken.
    pub(crate) fn permits(&self) -> usize {
        self.metadata.batch_size.unwrap_or(1).max(1) as usize
    }

    /// What a broker hashes to choose the consumer of `message`, which is one of this entry's.
    pub(crate) fn routing_key<'a>(&self, message: &'a Message) -> Cow<'a, [u8]> {
        let given = message.metadata.ordering_key.as_deref().map(Cow::Borrowed);
        given.or_else(|| message.metadata.key_bytes()).unwrap_or_else(|| {
            let EntryMetadata { producer, sequence, .. } = &self.metadata;
            [&producer[..], format!("-{sequence}").as_bytes()].concat().into()
        })
    }

    /// Its messages, but for those that compaction has taken out.
    pub(crate) fn messages(&self) -> Result<Vec<Message>> {
        let entry = &self.metadata;
        if entry.marker.is_some() {
            return Ok(Vec::new());
        }
        if !entry.encryption_keys.is_empty() {
            return Err(Error::unsupported("it is encrypted, and cannot be read"));
        }
        let mut body =
            decompress(entry.compression, self.body.clone(), entry.uncompressed_size as usize)?;
        let message = |index, metadata, payload| Message {
            id: MessageId { index, ..MessageId::of(&self.id) },
            batched: entry.batch_size.is_some(),
            first_chunk: self.first_chunk,
            publish_time: entry.publish_time,
            schema_version: entry.schema_version.clone(),
            metadata,
            payload,
            kind: RowKind::Insert,
        };
        let Some(count) = entry.batch_size else {
            let metadata = MessageMetadata {
                properties: entry.properties.clone(),
                key: entry.key.clone(),
                key_is_base64: entry.key_is_base64,
                ordering_key: entry.ordering_key.clone(),
                event_time: entry.event_time,
                null_value: entry.null_value,
                ..Default::default()
            };
            return Ok(vec![message(0, metadata, body)]);
        };
        if count < 0 {
            return Err(Error::corrupt(format!("it claims to hold {count} messages")));
        }
        let mut messages = Vec::with_capacity(count.min(4096) as usize);
        for index in 0..count {
            let metadata = MessageMetadata::decode(sized(&mut body).ok_or_else(short)?)
                .map_err(Error::corrupt)?;
            let size = metadata.payload_size as usize;
            if size > body.len() {
                return Err(short());
            }
            let payload = body.split_to(size);
            if !metadata.compacted_out {
                messages.push(message(index, metadata, payload));
            }
        }
        Ok(messages)
    }
}

fn decompress(codec: i32, packed: Bytes, size: usize) -> Result<Bytes> {
    if codec == 0 {
        return Ok(packed);
    }
    if size > MAX_BYTES || size / MAX_RATIO > packed.len() {
        return Err(Error::corrupt(format!("it claims to hold {size} bytes")));
    }
    let mut out = vec![0; size];
    let written = match codec {
        1 => lz4_flex::block::decompress_into(&packed, &mut out).map_err(Error::corrupt),
        // Java's client flushes the stream without ending it.
        2 => flate2::read::ZlibDecoder::new(&packed[..])
            .read_exact(&mut out)
            .map(|()| size)
            .map_err(Error::corrupt),
        3 => zstd::bulk::decompress_to_buffer(&packed, &mut out[..]).map_err(Error::corrupt),
        4 => snap::raw::Decoder::new().decompress(&packed, &mut out).map_err(Error::corrupt),
        _ => Err(Error::unsupported(format!("its compression, number {codec}, is unknown"))),
    };
    match written? == size {
        true => Ok(out.into()),
        false => Err(Error::corrupt("it decompresses to the wrong size")),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn framed(metadata: &impl prost::Message, rest: &[u8]) -> Vec<u8> {
        let metadata = metadata.encode_to_vec();
        [&(metadata.len() as u32).to_be_bytes()[..], &metadata[..], rest].concat()
    }

    fn read(entry: &[u8]) -> Result<Vec<Message>> {
        let checksum = crc_fast::crc32_iscsi(entry).to_be_bytes();
        let bytes = [&CHECKSUM_MAGIC[..], &checksum[..], entry].concat().into();
        Entry::parse(Id { ledger: 1, entry: 2 }, bytes)?.messages()
    }

    #[test]
    fn damage_under_a_valid_checksum_is_refused_or_gives_ordered_messages() {
        let plain =
            framed(&MessageMetadata { payload_size: 5, ..Default::default() }, b"hello").repeat(3);
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        zlib.write_all(&plain).unwrap();
        for (compression, packed) in [
            (0, plain.clone()),
            (1, lz4_flex::block::compress(&plain)),
            (2, zlib.finish().unwrap()),
            (3, zstd::bulk::compress(&plain, 1).unwrap()),
            (4, snap::raw::Encoder::new().compress_vec(&plain).unwrap()),
        ] {
            let metadata = EntryMetadata {
                compression,
                uncompressed_size: plain.len() as u32,
                batch_size: Some(3),
                ..Default::default()
            };
            let valid = framed(&metadata, &packed);
            let payloads: Vec<_> = read(&valid).unwrap().into_iter().map(|m| m.payload).collect();
            assert_eq!(payloads, vec![Bytes::from("hello"); 3]);
            for entry in fluss_testkit::fuzz::bytes(&valid, 300) {
                let messages = read(&entry).unwrap_or_default();
                assert!(messages.is_sorted_by(|a, b| a.id < b.id));
                assert!(messages.iter().all(|message| message.id.entry == 2));
            }
        }
    }
}
