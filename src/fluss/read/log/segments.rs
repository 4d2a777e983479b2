//! Log segments that have been tiered to remote storage, read in ranges of which several are in
//! flight at once.
//!
//! A range holds whole batches with all their columns, because one checksum covers them all. Only
//! the columns that a scan asks for are unpacked.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use fluss_core::error::{Error, ErrorKind, Result};
use fluss_core::runtime;
use fluss_core::runtime::Task;
use fluss_core::source::{Budget, Permit};
use fluss_core::storage::Storage;

use crate::format::log::batch;
use crate::format::log::batch::{Batch, PREFIX_BYTES};
use crate::wire::messages::{RemoteLog, RemoteSegment};

/// How many ranges of one bucket may be in flight from an object store. For a local file the system
/// reads ahead by itself.
const IN_FLIGHT: usize = 8;

/// The segments that a server named in place of records.
pub(super) struct Segments {
    storage: Storage,
    directory: String,
    /// The segments that have bytes which are not asked for yet.
    queue: VecDeque<RemoteSegment>,
    /// The first of those bytes in the first segment of `queue`.
    next_byte: u64,
    in_flight: VecDeque<Asked>,
    most_in_flight: usize,
    /// The beginning of a batch that goes on in the next range.
    partial: BytesMut,
}

/// A range that is being read.
struct Asked {
    file: Arc<str>,
    start_offset: i64,
    bytes: usize,
    /// How many bytes the segment has after it.
    left: u64,
    data: Task<Bytes>,
    _permit: Option<Permit>,
}

/// How much more a reader will want than one read gives.
pub(super) struct Ahead<'a> {
    pub(super) budget: &'a Arc<Budget>,
    pub(super) bytes: usize,
    pub(super) end_offset: i64,
}

/// The batches that one read of a segment gave, and the bytes that it took.
pub(super) struct SegmentRead {
    pub(super) batches: Vec<Batch>,
    pub(super) file: Arc<str>,
    pub(super) bytes: usize,
}

/// If the tiered log goes on after `offset` without holding it: where it does, and the error for that.
///
/// A newly elected leader can fail to tier a segment of one record, and then deletes it with the rest.
pub(super) fn gap_at(log: &RemoteLog, offset: i64) -> Option<(i64, Error)> {
    let later = log.segments.iter().filter(|segment| segment.end_offset > offset);
    let next = later.map(|segment| segment.start_offset).min().filter(|next| *next > offset)?;
    let message = format!(
        "the server has lost the offsets from {offset} up to {next}: no tiered segment holds them."
    );
    let advice =
        format!("Start from {next}, or set 'auto.offset.reset' to 'earliest' to skip them.");
    Some((next, Error::new(ErrorKind::OffsetOutOfRange, message).with_advice(&advice)))
}

fn cut_short(file: &str) -> Error {
    Error::corrupt(format!("{file}: the segment is cut short"))
}

impl Segments {
    /// The segments of `log`, from about `offset` on.
    pub(super) fn new(storage: &Storage, log: RemoteLog, offset: i64) -> Self {
        let mut next_byte = log.first_position.and_then(|at| u64::try_from(at).ok()).unwrap_or(0);
        let mut queue = VecDeque::from(log.segments);
        while queue.pop_front_if(|segment| segment.end_offset <= offset).is_some() {
            next_byte = 0;
        }
        Self {
            storage: storage.clone(),
            most_in_flight: if storage.is_local(&log.directory) { 1 } else { IN_FLIGHT },
            directory: log.directory,
            queue,
            next_byte,
            in_flight: VecDeque::new(),
            partial: BytesMut::new(),
        }
    }

    /// The length of the next range, if that is to have at most `size` bytes.
    fn next_size(&self, size: usize) -> Option<usize> {
        let length = u64::try_from(self.queue.front()?.size).unwrap_or(0);
        Some(length.saturating_sub(self.next_byte).min(size as u64) as usize)
    }

    /// Starts to read the next range, of at most `size` bytes.
    fn ask(&mut self, size: usize, permit: Option<Permit>) {
        let (Some(bytes), Some(segment)) = (self.next_size(size), self.queue.front()) else {
            return;
        };
        let RemoteSegment { ref id, start_offset, size, .. } = *segment;
        let file: Arc<str> = format!("{}/{id}/{start_offset:020}.log", self.directory).into();
        let (length, range) =
            (u64::try_from(size).unwrap_or(0), self.next_byte..self.next_byte + bytes as u64);
        let left = length.saturating_sub(range.end);
        self.next_byte = range.end;
        if left == 0 {
            self.queue.pop_front();
            self.next_byte = 0;
        }
        let (storage, path) = (self.storage.clone(), Arc::clone(&file));
        let data = runtime::spawn(async move {
            let file = storage.open_sized(&path, length).await?;
            match range.is_empty() || range.end > file.len() {
                true => Err(cut_short(&path)),
                false => file.read(range).await,
            }
        });
        self.in_flight.push_back(Asked { file, start_offset, bytes, left, data, _permit: permit });
    }

    fn ask_ahead(&mut self, size: usize, ahead: &Ahead<'_>) {
        while self.in_flight.len() < self.most_in_flight
            && self.in_flight.iter().map(|asked| asked.bytes).sum::<usize>() < ahead.bytes
            && self.queue.front().is_some_and(|segment| segment.start_offset < ahead.end_offset)
            && let Some(permit) = self.next_size(size).and_then(|n| ahead.budget.try_spare(n))
        {
            self.ask(size, Some(permit));
        }
    }

    /// The next whole batches, about `size` bytes of them, or `None` if no segment holds `offset`.
    pub(super) async fn read(
        &mut self,
        offset: i64,
        size: usize,
        ahead: Option<Ahead<'_>>,
    ) -> Result<Option<SegmentRead>> {
        let mut bytes = 0;
        loop {
            if self.in_flight.is_empty() {
                self.ask(size.max(self.missing()), None);
            }
            ahead.iter().for_each(|ahead| self.ask_ahead(size, ahead));
            let Some(asked) = self.in_flight.pop_front().filter(|a| a.start_offset <= offset)
            else {
                return Ok(None);
            };
            bytes += asked.bytes;
            let batches = self.split(asked.data.await?).map_err(|e| e.context(&asked.file))?;
            if !self.partial.is_empty() && self.missing() as u64 > asked.left {
                return Err(cut_short(&asked.file));
            }
            if !batches.is_empty() {
                return Ok(Some(SegmentRead { batches, file: asked.file, bytes }));
            }
        }
    }

    /// How many bytes the partial batch is known to lack.
    fn missing(&self) -> usize {
        batch::announced_size(&self.partial).unwrap_or(PREFIX_BYTES) - self.partial.len()
    }

    /// The batches that end in `data`.
    fn split(&mut self, mut data: Bytes) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        while !self.partial.is_empty() && !data.is_empty() {
            self.partial.extend_from_slice(&data.split_to(self.missing().min(data.len())));
            if self.missing() == 0 {
                batches = batch::split(&mut std::mem::take(&mut self.partial).freeze())?;
            }
        }
        batches.extend(batch::split(&mut data)?);
        self.partial.extend_from_slice(&data);
        Ok(batches)
    }
}

#[cfg(test)]
mod tests {
    use fluss_core::source::Unlimited;

    use super::*;
    use crate::format::log::batch::tests::{body, sealed};

    #[tokio::test]
    async fn batches_are_whole_wherever_the_ranges_cut_them() {
        let dir = tempfile::tempdir().unwrap();
        let batch = |rows: u8| sealed(0, &body(0, true, b"", &vec![rows; usize::from(rows)]));
        let files = [[batch(1), batch(90), batch(3)].concat(), [batch(4), batch(50)].concat()];
        let mut segments = Vec::new();
        for (id, bytes) in files.iter().enumerate() {
            std::fs::create_dir(dir.path().join(id.to_string())).unwrap();
            std::fs::write(dir.path().join(format!("{id}/{:020}.log", 0)), bytes).unwrap();
            let (id, size) = (id.to_string(), bytes.len() as i32);
            segments.push(RemoteSegment { id, start_offset: 0, end_offset: 9, size });
        }
        let directory = dir.path().display().to_string();
        let log = RemoteLog { directory, segments, first_position: None };
        for (size, budget) in (1..70).chain([500]).flat_map(|size| [(size, 0), (size, 1000)]) {
            let budget = &Budget::new(budget, &Unlimited);
            let ahead = || Some(Ahead { budget, bytes: usize::MAX, end_offset: 9 });
            let (mut segments, mut found) =
                (Segments::new(&Storage::local(), log.clone(), 0), vec![]);
            segments.most_in_flight = IN_FLIGHT;
            while let Some(read) = segments.read(0, size, ahead()).await.unwrap() {
                read.batches.iter().for_each(|batch| batch.verify().unwrap());
                found.extend(read.batches.iter().map(|batch| batch.records.len()));
            }
            assert_eq!(found, [1, 90, 3, 4, 50], "{size}");
        }
    }
}
