//! Counts and latencies that several threads record at once, and another reads meanwhile.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use concord_net::Status;

use super::Sample;
use super::distribution::{Buckets, INFINITE};
use crate::report::Counts;

/// The buckets are those of an HdrHistogram with three digits: this many for each doubling.
const STEPS: usize = 1_024;
const OCTAVES: usize = (INFINITE.ilog2() - STEPS.ilog2()) as usize + 2;

/// A run has thousands of these, so each takes memory only for the octaves that it has seen.
pub(super) struct Recorder {
    octaves: [OnceLock<Box<[AtomicU32; STEPS]>>; OCTAVES],
    slowest_ns: AtomicU64,
    rejected: AtomicU64,
    failed: AtomicU64,
    lost: AtomicU64,
    preemptions: AtomicU64,
}

impl Recorder {
    pub(super) fn new() -> Self {
        let [slowest_ns, rejected, failed, lost, preemptions] = Default::default();
        Self {
            octaves: [const { OnceLock::new() }; OCTAVES],
            slowest_ns,
            rejected,
            failed,
            lost,
            preemptions,
        }
    }

    #[inline]
    pub(super) fn record(&self, sample: &Sample) {
        if let Some(preemptions @ 1..) = sample.preemptions {
            self.preemptions.fetch_add(preemptions.into(), Relaxed);
        }
        let count = match sample.reply {
            Some((Status::Ok, latency)) => return self.record_latency(latency.0.min(INFINITE)),
            Some((Status::Rejected | Status::Overloaded, _)) => &self.rejected,
            Some((Status::Failed, _)) => &self.failed,
            None => &self.lost,
        };
        count.fetch_add(1, Relaxed);
    }

    #[inline]
    fn record_latency(&self, nanos: u64) {
        let octave = (nanos / STEPS as u64).checked_ilog2().map_or(0, |log| log as usize + 1);
        let steps =
            self.octaves[octave].get_or_init(|| Box::new([const { AtomicU32::new(0) }; STEPS]));
        steps[(nanos >> octave.saturating_sub(1)) as usize % STEPS].fetch_add(1, Relaxed);
        if nanos > self.slowest_ns.load(Relaxed) {
            self.slowest_ns.fetch_max(nanos, Relaxed);
        }
    }

    /// What it has so far. A request that was not completed is infinitely slow.
    pub(super) fn read(&self) -> (Counts, Buckets) {
        let mut buckets = Vec::new();
        for (octave, steps) in self.octaves.iter().enumerate() {
            let (start, shift) = if octave == 0 { (0, 0) } else { (STEPS as u64, octave - 1) };
            let steps = (start..).zip(steps.get().into_iter().flat_map(|steps| steps.iter()));
            let counts = steps.map(|(step, count)| (step << shift, u64::from(count.load(Relaxed))));
            buckets.extend(counts.filter(|&(_, count)| count > 0));
        }
        if let Some((highest, _)) = buckets.last_mut() {
            *highest = self.slowest_ns.load(Relaxed).max(*highest);
        }
        let completed = buckets.iter().map(|&(_, count)| count).sum();
        let [rejected, failed, lost, preemptions] =
            [&self.rejected, &self.failed, &self.lost, &self.preemptions]
                .map(|count| count.load(Relaxed));
        let missed = rejected + failed + lost;
        buckets.extend((missed > 0).then_some((INFINITE, missed)));
        let counts = Counts {
            sent: completed + missed,
            completed,
            rejected,
            failed,
            lost,
            preemptions: Some(preemptions),
        };
        (counts, buckets)
    }
}

#[cfg(test)]
mod tests {
    use concord_base::Nanos;

    use super::*;
    use crate::measure::Distribution;

    #[test]
    fn it_has_the_buckets_of_a_histogram() {
        let (recorder, mut direct) = (Recorder::new(), Distribution::default());
        let latencies =
            (0..5_000).chain(std::iter::successors(Some(5_000), |nanos| Some(nanos + nanos / 700)));
        for nanos in latencies.take_while(|&nanos| nanos < 2 * INFINITE) {
            let reply = Some((Status::Ok, Nanos(nanos)));
            recorder.record(&Sample {
                class: 0,
                arrival: Nanos::ZERO,
                work: None,
                reply,
                preemptions: None,
            });
            direct.record(Some(nanos));
        }
        assert_eq!(String::from(&Distribution::of(&recorder.read().1)), String::from(&direct));
    }
}
