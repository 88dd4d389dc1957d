//! What a server has done so far.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use concord_dispatcher::Nanos;
use concord_net::Status;

/// A server's totals since it started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// Requests that were answered.
    pub completed: u64,
    /// Requests that ended in an error or a panic.
    pub failed: u64,
    /// Requests that no handler saw.
    pub rejected: u64,
    /// Those of `failed` that ended in a panic or a C++ exception.
    pub panicked: u64,
    /// How often the watchdog gave a stuck request's core to a spare thread.
    pub stuck: u64,
    /// How often a request was preempted.
    pub preemptions: u64,
    lateness: Vec<u64>,
}

impl Stats {
    /// The time from the dispatcher's signal until the worker had left the request, for the given
    /// share (0 to 1) of signalled preemptions. At most 7% too high. `None` if there were none.
    pub fn preemption_lateness(&self, share: f64) -> Option<Duration> {
        let wanted = (self.lateness.iter().sum::<u64>() as f64 * share).max(1.0);
        let mut seen = 0;
        let bucket = self.lateness.iter().position(|count| {
            seen += count;
            seen as f64 >= wanted
        })?;
        Some(highest_in(bucket).into())
    }
}

/// A number that only one thread at a time changes, so that it needs no locked instruction.
#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(crate) fn increment(&self) {
        self.0.store(self.get() + 1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The live form of [`Stats`]. The dispatcher writes all but two; anyone may read.
pub(crate) struct Counters {
    completed: Counter,
    failed: Counter,
    rejected: Counter,
    pub(crate) preemptions: Counter,
    /// Written by the watchdog.
    pub(crate) stuck: Counter,
    /// Written by any request.
    pub(crate) panicked: AtomicU64,
    lateness: Box<[Counter]>,
}

impl Default for Counters {
    fn default() -> Self {
        let [completed, failed, rejected, preemptions, stuck] = Default::default();
        let lateness = (0..=bucket_of(Nanos::MAX)).map(|_| Counter::default()).collect();
        Self {
            completed,
            failed,
            rejected,
            preemptions,
            stuck,
            panicked: AtomicU64::new(0),
            lateness,
        }
    }
}

impl Counters {
    #[inline]
    pub(crate) fn count_reply(&self, status: Status) {
        match status {
            Status::Ok => self.completed.increment(),
            Status::Failed => self.failed.increment(),
            Status::Rejected => self.rejected.increment(),
        }
    }

    pub(crate) fn count_lateness(&self, lateness: Nanos) {
        self.lateness[bucket_of(lateness)].increment();
    }

    pub(crate) fn snapshot(&self) -> Stats {
        Stats {
            completed: self.completed.get(),
            failed: self.failed.get(),
            rejected: self.rejected.get(),
            preemptions: self.preemptions.get(),
            stuck: self.stuck.get(),
            panicked: self.panicked.load(Relaxed),
            lateness: self.lateness.iter().map(Counter::get).collect(),
        }
    }
}

/// Each doubling of the time has this many buckets.
const STEPS: u64 = 16;

fn bucket_of(time: Nanos) -> usize {
    let shift = (time.0 | STEPS).ilog2() - STEPS.ilog2();
    (u64::from(shift) * STEPS + (time.0 >> shift)) as usize
}

fn highest_in(bucket: usize) -> Nanos {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    Nanos((bucket as u64 - shift * STEPS) << shift | ((1 << shift) - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lateness_is_never_understated_and_barely_overstated() {
        let counters = Counters::default();
        assert_eq!(counters.snapshot().preemption_lateness(0.5), None);
        (1..=10_000).for_each(|nanos| counters.count_lateness(Nanos(nanos)));
        for (share, exact) in [(0.0, 1), (0.002, 20), (0.5, 5_000), (0.99, 9_900), (1.0, 10_000)] {
            let found = counters.snapshot().preemption_lateness(share).unwrap().as_nanos();
            assert!((exact..=exact * 107 / 100).contains(&found), "{share}: {found}");
        }
        assert_eq!(highest_in(bucket_of(Nanos::MAX)), Nanos::MAX);
    }
}
