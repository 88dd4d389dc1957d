//! Times, counted on the request path and read from any thread.

use concord_base::{Counter, Nanos};

/// Each doubling of the time has this many buckets.
const STEPS: u64 = 16;

/// One thread at a time may record.
pub(crate) struct Histogram {
    buckets: Box<[Counter]>,
    sum: Counter,
}

/// A copy of a [`Histogram`].
#[derive(Clone, Debug)]
pub(crate) struct Times {
    buckets: Vec<u64>,
    pub(crate) sum: Nanos,
}

impl Default for Histogram {
    fn default() -> Self {
        let buckets = (0..=bucket_of(Nanos::MAX)).map(|_| Counter::default()).collect();
        Self { buckets, sum: Counter::default() }
    }
}

impl Histogram {
    #[inline]
    pub(crate) fn record(&self, time: Nanos) {
        self.buckets[bucket_of(time)].increment();
        self.sum.add(time.0);
    }

    pub(crate) fn absorb(&self, other: &Self) {
        self.buckets.iter().zip(&other.buckets).for_each(|(ours, theirs)| ours.add(theirs.get()));
        self.sum.add(other.sum.get());
    }

    pub(crate) fn snapshot(&self) -> Times {
        Times {
            buckets: self.buckets.iter().map(Counter::get).collect(),
            sum: Nanos(self.sum.get()),
        }
    }
}

impl Times {
    pub(crate) fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Exact if `limit` is a power of two.
    pub(crate) fn count_below(&self, limit: Nanos) -> u64 {
        self.buckets[..bucket_of(limit)].iter().sum()
    }

    /// The time that `share` (0 to 1) of them are within. At most 7% too high.
    pub(crate) fn quantile(&self, share: f64) -> Option<Nanos> {
        let wanted = (self.count() as f64 * share).max(1.0);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen as f64 >= wanted
        })?;
        Some(highest_in(bucket))
    }
}

#[inline]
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
    fn times_are_never_understated_and_barely_overstated() {
        let histogram = Histogram::default();
        assert_eq!(histogram.snapshot().quantile(0.5), None);
        (1..=10_000).for_each(|nanos| histogram.record(Nanos(nanos)));
        let times = histogram.snapshot();
        for (share, exact) in [(0.0, 1), (0.002, 20), (0.5, 5_000), (0.99, 9_900), (1.0, 10_000)] {
            let found = times.quantile(share).unwrap().0;
            assert!((exact..=exact * 107 / 100).contains(&found), "{share}: {found}");
        }
        assert_eq!((times.count_below(Nanos(4_096)), times.sum), (4_095, Nanos(50_005_000)));
        assert_eq!(highest_in(bucket_of(Nanos::MAX)), Nanos::MAX);
    }
}
