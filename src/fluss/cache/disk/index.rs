//! The file that lists a bucket's frames: `FLUSSIX`, the version `u8`, the CRC-32C `u32` of the
//! rest, and an [`Index`] in Protobuf.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use prost::Message;

use super::directory::{Disk, FILE_BYTES, VERSION};
use crate::format::log::batch::{Witness, crc32c};
use crate::meta::Bucket;

const MAGIC: &[u8] = b"FLUSSIX";

/// Whose index it is.
#[derive(Debug, Clone, Copy)]
pub(in crate::cache) struct Name {
    pub(in crate::cache) created: i64,
    pub(in crate::cache) bucket: Bucket,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::cache) struct Index {
    /// The bucket and the Fluss user, so that a file under another name is not believed.
    #[prost(string, tag = "1")]
    identity: String,
    #[prost(int64, tag = "2")]
    witness_base: i64,
    #[prost(int64, tag = "3")]
    witness_committed: i64,
    #[prost(fixed32, tag = "4")]
    witness_crc: u32,
    /// For an image, block after block.
    #[prost(message, repeated, tag = "5")]
    pub(in crate::cache) frames: Vec<Frame>,
    /// This field and the next three are an image's.
    #[prost(int64, tag = "6")]
    pub(in crate::cache) offset: i64,
    #[prost(int64, optional, tag = "7")]
    pub(in crate::cache) snapshot: Option<i64>,
    #[prost(uint32, repeated, tag = "8")]
    pub(in crate::cache) columns: Vec<u32>,
    #[prost(message, repeated, tag = "9")]
    pub(in crate::cache) masks: Vec<Mask>,
}

/// Where some rows of one column are.
#[derive(Clone, Copy, PartialEq, Message)]
pub(in crate::cache) struct Frame {
    #[prost(uint32, tag = "1")]
    pub(in crate::cache) column: u32,
    /// The first row's offset in a log, or its number in an image.
    #[prost(int64, tag = "2")]
    pub(in crate::cache) first: i64,
    #[prost(uint32, tag = "3")]
    pub(in crate::cache) rows: u32,
    #[prost(fixed64, tag = "4")]
    pub(in crate::cache) pack: u64,
    #[prost(uint64, tag = "5")]
    pub(in crate::cache) at: u64,
    #[prost(uint32, tag = "6")]
    pub(in crate::cache) len: u32,
    #[prost(fixed32, tag = "7")]
    pub(in crate::cache) crc: u32,
}

/// Which rows are current in the block of an image that starts at row `first`.
#[derive(Clone, PartialEq, Message)]
pub(in crate::cache) struct Mask {
    #[prost(int64, tag = "1")]
    pub(in crate::cache) first: i64,
    #[prost(bytes = "vec", tag = "2")]
    pub(in crate::cache) bits: Vec<u8>,
}

impl Frame {
    pub(in crate::cache) fn end(&self) -> i64 {
        self.first.saturating_add(self.rows.into())
    }
}

impl Index {
    pub(in crate::cache) fn new(Witness { base, committed, crc }: Witness) -> Self {
        Self {
            witness_base: base,
            witness_committed: committed,
            witness_crc: crc,
            ..Self::default()
        }
    }

    pub(in crate::cache) fn witness(&self) -> Witness {
        Witness {
            base: self.witness_base,
            committed: self.witness_committed,
            crc: self.witness_crc,
        }
    }
}

impl Disk {
    /// The name of an index's file, and its identity.
    fn names(&self, Name { created, bucket }: Name) -> (String, String) {
        let partition = bucket.partition.map_or_else(String::new, |id| id.to_string());
        let place = format!("{}_{created}_{partition}_{}", bucket.table, bucket.index);
        let user = self.user();
        (format!("{place}_{:08x}.index", crc32c(user.as_bytes())), format!("{place} {user}"))
    }

    /// `None` if it is missing, damaged or of another version.
    pub(in crate::cache) fn read_index(&self, name: Name) -> Option<Index> {
        let (name, identity) = self.names(name);
        let (mut file, mut bytes) = (File::open(self.path(name)?).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        let rest = bytes.strip_prefix(MAGIC)?.strip_prefix(&[VERSION])?;
        let (crc, body) = rest.split_first_chunk::<4>()?;
        let body = Some(body).filter(|body| crc32c(body) == u32::from_le_bytes(*crc))?;
        let _ = file.set_modified(SystemTime::now());
        Index::decode(body).ok().filter(|index| index.identity == identity)
    }

    pub(in crate::cache) fn write_index(&self, name: Name, index: Index) -> Option<()> {
        let (name, identity) = self.names(name);
        let body = Index { identity, ..index }.encode_to_vec();
        let bytes = [MAGIC, &[VERSION], &crc32c(&body).to_le_bytes(), &body].concat();
        let draft = self.new_path(format!("{:016x}.draft", rand::random::<u64>()))?;
        if !self.make_room(bytes.len() as u64 + FILE_BYTES, self.capacity()) {
            return None;
        }
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let written = file.and_then(|mut file| file.write_all(&bytes));
        let renamed = written.and_then(|()| fs::rename(&draft, draft.with_file_name(name)));
        renamed.map_err(|_| fs::remove_file(&draft)).ok()
    }

    pub(in crate::cache) fn remove_index(&self, name: Name) {
        let _ = self.path(self.names(name).0).map(fs::remove_file);
    }
}
