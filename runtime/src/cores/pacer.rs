//! Turns "look up every so many nanoseconds" into a countdown for probes.

use concord_base::Nanos;

const LEAST_PROBES: u64 = 2;
/// For each 2.5 µs of the interval. This bounds how late a look can be when fast code is followed by slow code.
const MOST_PROBES: u64 = 1024;
/// The time from one probe to the next, until that has been measured.
const FIRST_GUESS: Nanos = Nanos(32);

/// Learns how many pacing probes pass in an interval.
pub(super) struct Pacer {
    interval: Nanos,
    probes: u64,
    most_probes: u64,
    started: Nanos,
}

impl Pacer {
    pub(super) fn new(interval: Nanos) -> Self {
        let most_probes = MOST_PROBES * interval.0.div_ceil(2_500);
        Self {
            interval,
            probes: interval.0.div_ceil(FIRST_GUESS.0),
            most_probes,
            started: Nanos::ZERO,
        }
    }

    pub(super) fn interval(&self) -> Nanos {
        self.interval
    }

    /// The countdown for an interval that starts `now`.
    #[inline]
    pub(super) fn start(&mut self, now: Nanos) -> i32 {
        self.started = now;
        self.probes as i32
    }

    /// The last countdown ran out `now`.
    #[inline]
    pub(super) fn observe(&mut self, now: Nanos) {
        let elapsed = now.since(self.started).0;
        // A division takes as long as reading the clock.
        if elapsed.abs_diff(self.interval.0) < self.interval.0 / 8 {
            return;
        }
        let ideal = self.probes * self.interval.0 / elapsed.max(1);
        // One odd interval, such as a stall of the host, moves the estimate only so far.
        let damped = ideal.clamp(self.probes / 2, self.probes + self.probes.div_ceil(2));
        self.probes = damped.clamp(LEAST_PROBES, self.most_probes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval_after(pacer: &mut Pacer, rounds: usize, picos_per_probe: u64) -> u64 {
        let mut elapsed = 0;
        for _ in 0..rounds {
            elapsed = pacer.start(Nanos::ZERO) as u64 * picos_per_probe / 1_000;
            pacer.observe(Nanos(elapsed));
        }
        elapsed
    }

    #[test]
    fn settles_on_the_interval_for_fast_and_slow_code() {
        let mut pacer = Pacer::new(Nanos::from_micros(1));
        for picos_per_probe in [2_500, 40_000, 10_000] {
            assert!(interval_after(&mut pacer, 12, picos_per_probe).abs_diff(1_000) < 125);
        }
    }

    #[test]
    fn one_stall_at_most_halves_the_interval() {
        let mut pacer = Pacer::new(Nanos::from_micros(2));
        let settled = interval_after(&mut pacer, 12, 8_000);
        interval_after(&mut pacer, 1, 32_000_000);
        assert!(interval_after(&mut pacer, 1, 8_000).abs_diff(settled / 2) < 8);
    }
}
