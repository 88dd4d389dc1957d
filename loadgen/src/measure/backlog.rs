//! Whether a server keeps up, which latencies from a short run do not always show.

use concord_base::Nanos;

use crate::report::Backlog;

/// Sums the time that requests spend unanswered in the second and the last quarter of a run.
pub(super) struct BacklogMeter {
    quarter: Nanos,
    second_ns: u128,
    last_ns: u128,
}

impl BacklogMeter {
    pub(super) fn new(duration: Nanos) -> Self {
        Self { quarter: Nanos((duration.0 / 4).max(1)), second_ns: 0, last_ns: 0 }
    }

    /// `latency` is `None` for a request that was never answered.
    pub(super) fn record(&mut self, arrival: Nanos, latency: Option<Nanos>) {
        let (quarter, end) = (self.quarter, arrival + latency.unwrap_or(Nanos::MAX));
        let within = |nth: u64| end.min(quarter * nth).since(arrival.max(quarter * (nth - 1))).0;
        self.second_ns += u128::from(within(2));
        self.last_ns += u128::from(within(4));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.second_ns += other.second_ns;
        self.last_ns += other.last_ns;
    }

    pub(super) fn finish(&self) -> Backlog {
        let [second_quarter, last_quarter] =
            [self.second_ns, self.last_ns].map(|sum| sum as f64 / self.quarter.0 as f64);
        Backlog {
            second_quarter,
            last_quarter,
            growing: last_quarter > 2.0 * second_quarter + 10.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One request a microsecond for 10 ms.
    fn backlog(latency_at: impl Fn(u64) -> Option<u64>) -> Backlog {
        let mut meter = BacklogMeter::new(Nanos::from_millis(10));
        for arrival in (0..10_000_000).step_by(1_000) {
            meter.record(Nanos(arrival), latency_at(arrival).map(Nanos));
        }
        meter.finish()
    }

    #[test]
    fn a_steady_backlog_is_rate_times_latency() {
        let steady = Backlog { second_quarter: 300.0, last_quarter: 300.0, growing: false };
        assert_eq!(backlog(|_| Some(300_000)), steady);
    }

    #[test]
    fn falling_behind_or_losing_requests_makes_it_grow() {
        assert!(backlog(|arrival| Some(arrival / 20)).growing);
        assert!(backlog(|arrival| (arrival < 9_000_000).then_some(1_000)).growing);
    }
}
