//! The watermark of each split of an input, and the input's own, which is the lowest of them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fluss_core::source::SplitId;

struct Mark {
    time: i64,
    /// Whether it is known, or has to be assumed, to have rows waiting.
    lags: bool,
    /// Its rows come in no order of time.
    is_in_base: bool,
    is_held: bool,
    has_ended: bool,
    /// When it last gave rows, or was asked about.
    heard: Option<Instant>,
}

pub(super) struct Marks {
    splits: BTreeMap<SplitId, Mark>,
    watermark: i64,
    /// The highest that any split has had.
    pub(super) highest: i64,
}

impl Marks {
    pub(super) fn new(watermark: i64) -> Self {
        Self { splits: BTreeMap::new(), watermark, highest: watermark }
    }

    /// Takes on a split. It begins at `time`, if a checkpoint has that.
    pub(super) fn add(&mut self, id: SplitId, time: Option<i64>, is_in_base: bool) {
        let time = time.unwrap_or(self.watermark);
        self.highest = self.highest.max(time);
        self.splits.insert(
            id,
            Mark { time, lags: true, is_in_base, is_held: false, has_ended: false, heard: None },
        );
    }

    pub(super) fn remove(&mut self, id: &SplitId) {
        self.splits.remove(id);
    }

    /// A split has given rows, whose highest watermark is `time`.
    pub(super) fn advance(
        &mut self,
        id: &SplitId,
        time: Option<i64>,
        lag: u64,
        is_in_base: impl FnOnce() -> bool,
    ) {
        let Some(mark) = self.splits.get_mut(id) else { return };
        // The base does not tell how much of the log follows it.
        let was_in_base = mark.is_in_base;
        mark.is_in_base = was_in_base && is_in_base();
        mark.time = mark.time.max(time.unwrap_or(i64::MIN));
        (mark.lags, mark.heard) = (lag > 0 || was_in_base, Some(Instant::now()));
        self.highest = self.highest.max(mark.time);
    }

    pub(super) fn end(&mut self, id: &SplitId) {
        if let Some(mark) = self.splits.get_mut(id) {
            (mark.has_ended, mark.lags, mark.is_in_base) = (true, false, false);
        }
    }

    /// The splits that have been silent for `patience`, though they are behind `target` or seem to lag.
    pub(super) fn silent(&mut self, patience: Duration, target: i64) -> Vec<SplitId> {
        let mut silent = Vec::new();
        for (id, mark) in
            self.splits.iter_mut().filter(|(_, mark)| !mark.is_held && !mark.has_ended)
        {
            if (mark.lags || mark.time < target)
                && mark.heard.is_none_or(|heard| heard.elapsed() >= patience)
            {
                mark.heard = Some(Instant::now());
                silent.push(id.clone());
            }
        }
        silent
    }

    /// A server has said whether a split has rows waiting. If not, its next rows are written after
    /// those that have brought `target`, and so that is its watermark too.
    pub(super) fn learn(&mut self, id: &SplitId, lags: bool, target: i64) {
        if let Some(mark) = self.splits.get_mut(id).filter(|mark| !mark.has_ended) {
            mark.lags &= lags;
            mark.time = if lags { mark.time } else { mark.time.max(target) };
        }
    }

    /// The input's watermark, which never goes back. A split that has ended counts as `ended`, if
    /// that is later than its own.
    pub(super) fn watermark(&mut self, ended: i64) -> i64 {
        let time = |mark: &Mark| match mark {
            Mark { is_in_base: true, .. } => i64::MIN,
            Mark { has_ended: true, time, .. } => ended.max(*time),
            Mark { time, .. } => *time,
        };
        self.watermark = self.watermark.max(self.splits.values().map(time).min().unwrap_or(ended));
        self.watermark
    }

    /// The input's watermark, and then that of each split.
    pub(super) fn times(&self) -> Vec<i64> {
        [self.watermark].into_iter().chain(self.splits.values().map(|mark| mark.time)).collect()
    }

    pub(super) fn is_current(&self) -> bool {
        self.splits.values().all(|mark| !mark.lags)
    }

    /// The lowest watermark of the splits that are being read and have rows waiting.
    pub(super) fn slowest(&self) -> Option<i64> {
        let waiting = self.splits.values().filter(|mark| mark.lags && !mark.is_in_base);
        waiting.map(|mark| mark.time).min()
    }

    /// Notes and returns whether a split has to wait, because it is beyond `limit`.
    pub(super) fn holds(&mut self, id: &SplitId, limit: i64) -> bool {
        self.splits.get_mut(id).is_some_and(|mark| {
            mark.is_held = mark.time > limit && !mark.is_in_base;
            mark.is_held
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(bucket: i32) -> SplitId {
        SplitId { table: "t".to_owned(), table_id: 0, created: 0, partition: None, bucket }
    }

    fn two(is_in_base: bool) -> Marks {
        let mut marks = Marks::new(i64::MIN);
        (0..2).for_each(|bucket| marks.add(id(bucket), None, is_in_base));
        marks
    }

    #[test]
    fn split_that_has_caught_up_follows_and_a_slow_one_holds_back() {
        let mut marks = two(false);
        marks.advance(&id(0), Some(100), 0, || false);
        assert_eq!(marks.silent(Duration::from_secs(9), 100), [id(1)]);
        marks.learn(&id(1), true, 100);
        assert_eq!(marks.watermark(i64::MIN), i64::MIN);
        marks.learn(&id(1), false, 100);
        assert_eq!(marks.watermark(i64::MIN), 100);
    }

    #[test]
    fn there_is_no_watermark_until_every_split_has_reached_its_log() {
        let mut marks = two(true);
        marks.advance(&id(0), Some(100), 0, || false);
        marks.advance(&id(1), Some(90), 0, || true);
        assert_eq!(marks.watermark(i64::MIN), i64::MIN);
        marks.advance(&id(1), Some(20), 0, || false);
        assert_eq!(marks.watermark(i64::MIN), 90);
    }

    #[test]
    fn only_a_split_with_rows_waiting_holds_others() {
        let mut marks = two(false);
        marks.advance(&id(0), Some(500), 7, || false);
        marks.advance(&id(1), Some(100), 7, || false);
        assert_eq!(marks.slowest(), Some(100));
        assert!(marks.holds(&id(0), 160) && !marks.holds(&id(1), 160));
        marks.advance(&id(1), Some(110), 0, || false);
        assert_eq!(marks.slowest(), Some(500));
    }
}
