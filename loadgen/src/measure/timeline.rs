//! A run's requests, by class and by the interval in which they were due.

use std::ops::Range;

use concord_base::Nanos;

use super::distribution::Buckets;
use super::recorder::Recorder;
use super::{Distribution, Sample};
use crate::report::{Counts, Percentiles};

/// A run is judged in tenths, of which the first is the warm-up. Each has the same number of intervals.
pub(crate) const TENTHS: usize = 10;
/// Each pair is a length, and how many intervals a tenth may have while they are at least that long.
const RESOLUTIONS: [(Nanos, usize); 2] =
    [(Nanos::from_millis(50), 10), (Nanos::from_millis(1_000), 100)];
/// The limit on intervals times classes.
const MAX_CELLS: usize = 6_400;
/// How far back the latest latencies reach.
const LATEST: Nanos = Nanos::from_millis(1_000);

pub(super) struct Timeline {
    interval: Nanos,
    pub(super) per_tenth: usize,
    classes: usize,
    cells: Box<[Recorder]>,
}

impl Timeline {
    pub(super) fn new(duration: Nanos, classes: usize) -> Self {
        let fitting =
            RESOLUTIONS.map(|(length, most)| ((duration.0 / length.0) as usize / TENTHS).min(most));
        let per_tenth = fitting.into_iter().fold(1, usize::max).min(MAX_CELLS / TENTHS / classes);
        let count = per_tenth * TENTHS;
        let cells = (0..count * classes).map(|_| Recorder::new()).collect();
        Self {
            interval: Nanos(duration.0.div_ceil(count as u64).max(1)),
            per_tenth,
            classes,
            cells,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.per_tenth * TENTHS
    }

    /// The interval that holds `time`, or else the last.
    #[inline]
    pub(super) fn index_of(&self, time: Nanos) -> usize {
        ((time.0 / self.interval.0) as usize).min(self.len() - 1)
    }

    pub(super) fn span(&self, index: usize) -> Range<Nanos> {
        self.interval * index as u64..self.interval * (index as u64 + 1)
    }

    #[inline]
    pub(super) fn record(&self, sample: &Sample) {
        self.cells[self.index_of(sample.arrival) * self.classes + sample.class].record(sample);
    }

    /// What each class has in that interval.
    pub(super) fn read(&self, index: usize) -> impl Iterator<Item = (Counts, Buckets)> {
        self.cells[index * self.classes..][..self.classes].iter().map(Recorder::read)
    }

    /// The latency of the requests that were due shortly before `now`, and have ended.
    pub(super) fn latest(&self, now: Nanos) -> Option<Percentiles> {
        let mut latency = Distribution::default();
        let intervals = self.index_of(now.since(LATEST))..=self.index_of(now);
        intervals.flat_map(|index| self.read(index)).for_each(|(_, buckets)| latency.add(&buckets));
        latency.percentiles()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longer_runs_have_more_intervals_up_to_a_limit() {
        let count = |millis, classes| Timeline::new(Nanos::from_millis(millis), classes).len();
        assert_eq!(
            [1, 2_000, 30_000, 600_000, 86_400_000].map(|millis| count(millis, 2)),
            [10, 40, 100, 600, 1_000]
        );
        assert_eq!(count(600_000, 64), 100);
    }
}
