//! How far a job has got.

use std::fmt;
use std::time::Duration;

use chrono::DateTime;
use parking_lot::Mutex;

/// How far one sink of a job has got in this run. It displays as a line for a log.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Progress {
    /// The sink's table or path, or `Console`.
    pub sink: String,
    /// Rows read from the sink's sources.
    pub rows_read: u64,
    /// Rows that passed the transforms and are committed. An update counts as two.
    pub rows_written: u64,
    /// Rows read each second since the previous report.
    pub rows_per_second: f64,
    /// How many offsets the sources are known to hold beyond what was read.
    pub lag: u64,
    /// Offsets that had expired, or messages that could not be decoded, and were passed over.
    pub skipped: u64,
    /// Completed checkpoints.
    pub checkpoints: u64,
    /// Rows that a transform or the sink failed on, and that an error handler passed over. They
    /// count once a checkpoint is past them.
    pub bad_rows: u64,
    /// Rows that came after the watermark had passed their window or their time.
    pub late_rows: u64,
    /// The lowest watermark of the sources whose event time counts, in milliseconds since 1970.
    pub watermark: Option<i64>,
    /// The size of what the query remembers, in memory and on disk together.
    pub state_bytes: u64,
}

/// How far one operator has got in this run.
#[derive(Debug, Clone)]
pub struct OperatorProgress {
    pub name: &'static str,
    pub rows: u64,
    pub late_rows: u64,
    pub state_bytes: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { sink, rows_read, rows_written, rows_per_second, lag, skipped, .. } = self;
        write!(
            f,
            "{sink}: {rows_read} rows read, {rows_written} committed, {rows_per_second:.0} rows/s, lag {lag}"
        )?;
        if *skipped > 0 {
            write!(f, ", {skipped} offsets skipped")?;
        }
        if self.bad_rows > 0 {
            write!(f, ", {} bad rows skipped", self.bad_rows)?;
        }
        if self.state_bytes > 0 {
            write!(f, ", state {:.1} MiB", self.state_bytes as f64 / f64::from(1 << 20))?;
        }
        if let Some(watermark) = self.watermark.and_then(DateTime::from_timestamp_millis) {
            write!(f, ", watermark {}", watermark.format("%F %T%.3f"))?;
        }
        if self.late_rows > 0 {
            write!(f, ", {} late rows", self.late_rows)?;
        }
        Ok(())
    }
}

/// A pipeline's [`Progress`], as it changes.
#[derive(Debug)]
pub struct Meter(Mutex<Counts>);

#[derive(Debug)]
struct Counts {
    progress: Progress,
    /// `rows_read` at the last report.
    reported: u64,
    operators: Vec<OperatorProgress>,
    current_at: Option<i64>,
}

impl Meter {
    pub fn new(sink: &str) -> Self {
        Self(Mutex::new(Counts {
            progress: Progress { sink: sink.to_owned(), ..Progress::default() },
            reported: 0,
            operators: Vec::new(),
            current_at: None,
        }))
    }

    pub(crate) fn sink(&self) -> String {
        self.0.lock().progress.sink.clone()
    }

    pub fn current(&self) -> Progress {
        self.0.lock().progress.clone()
    }

    pub fn read(&self, rows: u64, lag: u64, skipped: u64) {
        let progress = &mut self.0.lock().progress;
        progress.rows_read += rows;
        (progress.lag, progress.skipped) = (lag, skipped);
    }

    /// Each operator of the dataflow, in the order of their numbers in `EXPLAIN`.
    pub fn operators(&self) -> Vec<OperatorProgress> {
        self.0.lock().operators.clone()
    }

    /// The last time, in milliseconds since 1970, at which the sink had all that the sources held.
    pub fn current_at(&self) -> Option<i64> {
        self.0.lock().current_at
    }

    pub(crate) fn was_current(&self, time: Option<i64>) {
        let current_at = &mut self.0.lock().current_at;
        *current_at = time.max(*current_at);
    }

    pub(crate) fn stepped(&self, operators: Vec<OperatorProgress>, watermark: Option<i64>) {
        let counts = &mut *self.0.lock();
        counts.progress.late_rows = operators.iter().map(|it| it.late_rows).sum();
        counts.progress.state_bytes = operators.iter().map(|it| it.state_bytes).sum();
        (counts.progress.watermark, counts.operators) = (watermark, operators);
    }

    pub(crate) fn committed(&self, rows: u64, bad_rows: u64) {
        let progress = &mut self.0.lock().progress;
        progress.rows_written += rows;
        progress.bad_rows += bad_rows;
        progress.checkpoints += 1;
    }

    /// The progress, with the rate over the time `since` the last report.
    pub fn report(&self, since: Duration) -> Progress {
        let Counts { progress, reported, .. } = &mut *self.0.lock();
        let read = std::mem::replace(reported, progress.rows_read);
        progress.rows_per_second =
            (progress.rows_read - read) as f64 / since.as_secs_f64().max(0.001);
        progress.clone()
    }
}
