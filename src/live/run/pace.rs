//! A limit on how fast a pipeline reads.

use std::time::{Duration, Instant};

/// The most rows and bytes of Arrow that are read in a second, on average.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    rows: Option<usize>,
    bytes: Option<usize>,
    /// When the next batch may be read.
    due: Option<Instant>,
}

impl Pace {
    pub fn new(rows: Option<usize>, bytes: Option<usize>) -> Self {
        Self { rows, bytes, due: None }
    }

    /// The size of batches that keeps bursts short.
    pub fn batch_rows(&self) -> Option<usize> {
        self.rows.map(|rows| rows / 10)
    }

    pub(super) fn pause(&self) -> Option<Duration> {
        self.due?.checked_duration_since(Instant::now())
    }

    pub(super) fn count(&mut self, rows: usize, bytes: usize) {
        let time = |count: usize, limit: Option<usize>| {
            limit.and_then(|limit| Duration::try_from_secs_f64(count as f64 / limit as f64).ok())
        };
        if let Some(time) = time(rows, self.rows).max(time(bytes, self.bytes)) {
            // A late start is made up for, but by no more than one batch.
            let now = Instant::now();
            let earliest = now.checked_sub(time).unwrap_or(now);
            self.due = Some(self.due.map_or(now, |due| due.max(earliest)) + time);
        }
    }
}
