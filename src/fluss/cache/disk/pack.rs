//! Writing and reading frames.
//!
//! A scan has a split for each bucket, and there can be thousands. So a file stays open only where
//! its deletion would fail the scan.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use fluss_core::error::{Error, Result};
use fluss_core::storage::read_at;

use super::directory::{Disk, FILE_BYTES};
use super::index::Frame;
use crate::format::log::batch::crc32c;

/// A pack is evicted as a whole, so it is kept well below the cache's size.
const PACK_BYTES: u64 = 64 << 20;

fn name(pack: u64) -> String {
    format!("{pack:016x}.pack")
}

impl Disk {
    pub(in crate::cache) fn has_pack(&self, pack: u64) -> bool {
        self.path(name(pack)).is_some_and(|path| path.exists())
    }

    /// Opens a pack, which counts as a use.
    fn open_pack(&self, pack: u64) -> Result<File> {
        let path =
            self.path(name(pack)).ok_or_else(|| Error::storage("the cache has no folder"))?;
        let file = File::open(&path).map_err(|e| Error::storage(e).context(path.display()))?;
        let _ = file.set_modified(SystemTime::now());
        Ok(file)
    }

    /// Marks `packs` as used, and gives those that still exist.
    pub(in crate::cache) fn keep_packs(&self, mut packs: BTreeSet<u64>) -> BTreeSet<u64> {
        packs.retain(|pack| self.open_pack(*pack).is_ok());
        packs
    }

    pub(in crate::cache) fn remove_packs(&self, packs: impl IntoIterator<Item = u64>) {
        for path in packs.into_iter().filter_map(|pack| self.path(name(pack))) {
            let _ = fs::remove_file(path);
        }
    }
}

/// Writes frames to new packs. Those that are not committed are deleted with it.
pub(in crate::cache) struct PackWriter {
    disk: Disk,
    /// The pack that is being filled, and its length.
    open: Option<(u64, PathBuf, u64)>,
    uncommitted: Vec<u64>,
    has_failed: bool,
}

impl PackWriter {
    pub(in crate::cache) fn new(disk: &Disk) -> Self {
        Self { disk: disk.clone(), open: None, uncommitted: Vec::new(), has_failed: false }
    }

    /// `None` from the first time on that the cache is full, or the disk fails.
    pub(in crate::cache) fn write(&mut self, values: &ArrayRef) -> Option<Frame> {
        let frame = if self.has_failed { None } else { self.try_write(values) };
        self.has_failed = frame.is_none();
        frame
    }

    fn try_write(&mut self, values: &ArrayRef) -> Option<Frame> {
        let batch = RecordBatch::try_from_iter([("", Arc::clone(values))]).ok()?;
        let bytes = Vec::with_capacity(values.get_buffer_memory_size() + 4096);
        let mut writer = StreamWriter::try_new(bytes, batch.schema_ref()).ok()?;
        writer.write(&batch).ok()?;
        let bytes = writer.into_inner().ok()?;
        let (len, rows) = (u32::try_from(bytes.len()).ok()?, u32::try_from(values.len()).ok()?);

        let capacity = self.disk.capacity();
        self.open.take_if(|(.., at)| *at >= PACK_BYTES.min(capacity / 8));
        let is_new = self.open.is_none();
        let (pack, path, at) = match &mut self.open {
            Some(open) => open,
            none => {
                let pack = rand::random();
                self.uncommitted.push(pack);
                none.insert((pack, self.disk.new_path(name(pack))?, 0))
            }
        };
        // An eighth is left for the indexes, without which no frame can be found.
        let needed = u64::from(len) + if is_new { FILE_BYTES } else { 0 };
        if !self.disk.make_room(needed, capacity - capacity / 8) {
            return None;
        }
        let file = File::options().write(true).create_new(is_new).mode(0o600).open(&path);
        let written = file.and_then(|file| file.write_all_at(&bytes, *at));
        written.inspect_err(|error| log::debug!("{}: {error}", path.display())).ok()?;
        let at = std::mem::replace(at, *at + u64::from(len));
        Some(Frame { column: 0, first: 0, rows, pack: *pack, at, len, crc: crc32c(&bytes) })
    }

    /// Keeps the packs that have been written.
    pub(in crate::cache) fn commit(&mut self) {
        (self.open, self.uncommitted) = (None, Vec::new());
    }
}

impl Drop for PackWriter {
    fn drop(&mut self) {
        self.disk.remove_packs(self.uncommitted.drain(..));
    }
}

/// Reads frames.
pub(crate) struct Packs {
    disk: Disk,
    /// These stay readable when they are deleted.
    open: HashMap<u64, File>,
}

impl Packs {
    pub(in crate::cache) fn new(disk: &Disk) -> Self {
        Self { disk: disk.clone(), open: HashMap::new() }
    }

    /// With just the packs of `frames` open.
    pub(in crate::cache) fn only(mut self, frames: impl Iterator<Item = Frame>) -> Result<Self> {
        let mut open = HashMap::new();
        for pack in frames.map(|frame| frame.pack).collect::<BTreeSet<_>>() {
            let file = self.open.remove(&pack).map_or_else(|| self.disk.open_pack(pack), Ok)?;
            open.insert(pack, file);
        }
        Ok(Self { open, ..self })
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// Reads a frame, and keeps its pack open.
    pub(in crate::cache) fn read(&mut self, frame: &Frame) -> Result<ArrayRef> {
        if !self.open.contains_key(&frame.pack) {
            self.open.insert(frame.pack, self.disk.open_pack(frame.pack)?);
        }
        decode(&self.open[&frame.pack], frame)
    }

    pub(in crate::cache) fn read_once(&self, frame: &Frame) -> Result<ArrayRef> {
        decode(&self.disk.open_pack(frame.pack)?, frame)
    }
}

fn decode(file: &File, frame: &Frame) -> Result<ArrayRef> {
    let damaged = || Error::corrupt(format!("the cache's file {} is damaged", name(frame.pack)));
    let bytes = read_at(file, frame.at, frame.len as usize).map_err(|_| damaged())?;
    if crc32c(&bytes) != frame.crc {
        return Err(damaged());
    }
    let batch = StreamDecoder::new().decode(&mut Buffer::from(bytes))?;
    let values = batch.and_then(|batch| batch.columns().first().cloned());
    values.filter(|values| values.len() == frame.rows as usize).ok_or_else(damaged)
}
