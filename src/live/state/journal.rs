//! The file from which a state is restored: its changes, in their order.
//!
//! ```text
//! file:    "FLUSSLOG"  format u32  (length u32, CRC-32C u32, records)…
//! record:  0 time i64                       keys count as written at this time from here on
//!          1 table u16  key  value          put
//!          2 table u16  key                 remove
//!          3 table u16  key  item  i64      add to the item's weight
//!          4 table u16  key  item  i64      set the item's note
//! ```
//!
//! Numbers are little-endian, and a key, value or item follows its length as a `u32`. A checkpoint
//! names a generation and a length, and whatever lies beyond those is dropped.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc_fast::CrcAlgorithm;
use fluss_core::error::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::durable::START_OVER;
use crate::durable::sync_dir;

const HEADER: &[u8] = b"FLUSSLOG\x01\0\0\0";
/// A frame is written when it has this many bytes.
const FRAME_BYTES: usize = 1 << 20;

/// A change to what one key holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Change<'a> {
    Put(&'a [u8]),
    Remove,
    Add(&'a [u8], i64),
    Annotate(&'a [u8], i64),
}

/// How far a checkpoint's state reaches. Its serialised form must stay readable.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalEnd {
    generation: u64,
    length: u64,
}

impl JournalEnd {
    /// The journal's file, and how much of it counts.
    pub(crate) fn extent(self, stem: &Path) -> (PathBuf, u64) {
        (path(stem, self.generation), self.length)
    }
}

pub(super) struct Journal {
    stem: PathBuf,
    file: Arc<File>,
    end: JournalEnd,
    /// The end at the last seal.
    sealed: Option<JournalEnd>,
    /// The frame being filled, after room for its header.
    frame: Vec<u8>,
    time: i64,
}

/// A journal up to some end, written but maybe not synced.
pub(crate) struct Seal {
    pub(crate) end: JournalEnd,
    stem: PathBuf,
    /// `None` if nothing is new.
    file: Option<Arc<File>>,
    /// The generation that the last checkpoint named, if this is another.
    replaces: Option<u64>,
}

fn path(stem: &Path, generation: u64) -> PathBuf {
    stem.with_extension(format!("state-{generation}"))
}

fn failed(stem: &Path, error: io::Error) -> Error {
    Error::storage(format!(
        "cannot keep the state of {}: {error}. Nothing is lost: run it again once that is mended.",
        stem.display()
    ))
}

fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

fn create(stem: &Path, generation: u64) -> io::Result<(Arc<File>, JournalEnd)> {
    let mut file = File::create(path(stem, generation))?;
    file.write_all(HEADER)?;
    stem.parent().map_or(Ok(()), sync_dir)?;
    Ok((Arc::new(file), JournalEnd { generation, length: HEADER.len() as u64 }))
}

impl Journal {
    /// Gives `apply` every change up to `end`, and goes on from there. Without one it starts empty.
    pub(super) fn open(
        stem: &Path,
        end: Option<JournalEnd>,
        apply: impl FnMut(u16, &[u8], Change<'_>, i64) -> Result<()>,
    ) -> Result<Self> {
        let reopened = match end {
            None => create(stem, 0),
            Some(end) => {
                let path = path(stem, end.generation);
                replay(&path, end.length, apply)?;
                let file = File::options().append(true).open(path);
                file.and_then(|file| file.set_len(end.length).map(|()| (Arc::new(file), end)))
            }
        };
        let (file, now) = reopened.map_err(|e| failed(stem, e))?;
        // A crash may have left the generation before, or one that no checkpoint came to name.
        for other in [now.generation.wrapping_sub(1), now.generation + 1] {
            let _ = fs::remove_file(path(stem, other));
        }
        let frame = vec![0; 8];
        Ok(Self { stem: stem.to_owned(), file, end: now, sealed: end, frame, time: i64::MIN })
    }

    pub(super) fn len(&self) -> u64 {
        self.end.length + self.frame.len() as u64
    }

    pub(super) fn note(
        &mut self,
        table: u16,
        key: &[u8],
        change: Change<'_>,
        time: i64,
    ) -> Result<()> {
        let frame = &mut self.frame;
        if std::mem::replace(&mut self.time, time) != time {
            frame.push(0);
            frame.extend_from_slice(&time.to_le_bytes());
        }
        let (kind, bytes, number) = match change {
            Change::Put(value) => (1, Some(value), None),
            Change::Remove => (2, None, None),
            Change::Add(item, weight) => (3, Some(item), Some(weight)),
            Change::Annotate(item, note) => (4, Some(item), Some(note)),
        };
        frame.push(kind);
        frame.extend_from_slice(&table.to_le_bytes());
        for bytes in [Some(key), bytes].into_iter().flatten() {
            frame.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
            frame.extend_from_slice(bytes);
        }
        number.iter().for_each(|number| frame.extend_from_slice(&number.to_le_bytes()));
        if frame.len() >= FRAME_BYTES { self.write_frame() } else { Ok(()) }
    }

    fn write_frame(&mut self) -> Result<()> {
        let (header, records) = self.frame.split_at_mut(8);
        if records.is_empty() {
            return Ok(());
        }
        header[..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
        header[4..].copy_from_slice(&checksum(records).to_le_bytes());
        (&*self.file).write_all(&self.frame).map_err(|e| failed(&self.stem, e))?;
        self.end.length += self.frame.len() as u64;
        self.frame.truncate(8);
        Ok(())
    }

    /// Goes on in an empty file of the next generation, which has to be told the whole state.
    pub(super) fn begin_anew(&mut self) -> Result<()> {
        (self.file, self.end) =
            create(&self.stem, self.end.generation + 1).map_err(|e| failed(&self.stem, e))?;
        self.frame.truncate(8);
        self.time = i64::MIN;
        Ok(())
    }

    pub(super) fn seal(&mut self) -> Result<Seal> {
        self.write_frame()?;
        let (end, last) = (self.end, self.sealed.replace(self.end));
        Ok(Seal {
            end,
            stem: self.stem.clone(),
            file: (last != Some(end)).then(|| Arc::clone(&self.file)),
            replaces: last.map(|last| last.generation).filter(|last| *last != end.generation),
        })
    }
}

impl Seal {
    /// Makes the journal durable, lets `save` write the checkpoint that names it, and then deletes
    /// what only the checkpoint before needed.
    pub(crate) fn around(self, save: impl FnOnce() -> Result<()>) -> Result<()> {
        self.file.map_or(Ok(()), |file| file.sync_data()).map_err(|e| failed(&self.stem, e))?;
        save()?;
        if let Some(generation) = self.replaces {
            let _ = fs::remove_file(path(&self.stem, generation));
        }
        Ok(())
    }
}

fn replay(
    path: &Path,
    length: u64,
    mut apply: impl FnMut(u16, &[u8], Change<'_>, i64) -> Result<()>,
) -> Result<()> {
    let damaged = |why: &dyn std::fmt::Display| {
        Error::corrupt(format!("the state in {} is damaged: {why}. {START_OVER}", path.display()))
    };
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => damaged(&"the file is missing"),
        io::ErrorKind::UnexpectedEof => damaged(&"it is cut short"),
        _ => Error::storage(format!("cannot read the state in {}: {error}", path.display())),
    };
    let mut file = File::open(path).map_err(unreadable)?.take(length);
    let mut header = [0; HEADER.len()];
    file.read_exact(&mut header).map_err(unreadable)?;
    if header != HEADER {
        return Err(damaged(&"it does not begin like a state of format 1"));
    }
    let (mut frame, mut time) = (Vec::new(), 0);
    while file.limit() > 0 {
        let mut header = [0; 8];
        file.read_exact(&mut header).map_err(unreadable)?;
        let header = u64::from_le_bytes(header);
        frame.clear();
        (&mut file).take(header & 0xffff_ffff).read_to_end(&mut frame).map_err(unreadable)?;
        if u64::from(checksum(&frame)) << 32 | frame.len() as u64 != header {
            return Err(damaged(&"a checksum does not match"));
        }
        let mut records = Records(&frame);
        while !records.0.is_empty() {
            let record = records.next(&mut time).ok_or_else(|| damaged(&"a record is malformed"));
            let (table, key, change) = record?;
            apply(table, key, change, time)?;
        }
    }
    Ok(())
}

struct Records<'a>(&'a [u8]);

impl<'a> Records<'a> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_le_bytes(self.take()?);
        self.0.split_off(..length as usize)
    }

    fn next(&mut self, time: &mut i64) -> Option<(u16, &'a [u8], Change<'a>)> {
        let [mut kind] = self.take()?;
        if kind == 0 {
            *time = i64::from_le_bytes(self.take()?);
            [kind] = self.take()?;
        }
        let (table, key) = (u16::from_le_bytes(self.take()?), self.bytes()?);
        let change = match kind {
            1 => Change::Put(self.bytes()?),
            2 => Change::Remove,
            3 => Change::Add(self.bytes()?, i64::from_le_bytes(self.take()?)),
            4 => Change::Annotate(self.bytes()?, i64::from_le_bytes(self.take()?)),
            _ => return None,
        };
        Some((table, key, change))
    }
}
