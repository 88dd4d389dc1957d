//! Turns "look up every so many nanoseconds" into a countdown for probes.

use concord_dispatcher::Nanos;

/// Looking up costs about 40 ns, so this wastes 2%; any longer and workers wait for their orders.
const LONGEST_INTERVAL: Nanos = Nanos::from_micros(2);
const SHORTEST_INTERVAL: Nanos = Nanos(250);
/// With nobody to preempt or to give orders to, a look only sends replies and refuses requests.
const LEISURELY_INTERVAL: Nanos = Nanos::from_micros(100);

const LEAST_WORK: u64 = 64;
/// This bounds how late a look can be when fast code is followed by slow code.
const MOST_WORK: u64 = 32_768;

/// Learns how much of the probes' unit of work passes in an interval.
pub(super) struct Pacer {
    interval: Nanos,
    work: u64,
    most_work: u64,
    started: Nanos,
}

impl Pacer {
    pub(super) fn new(quantum: Option<Nanos>, has_workers: bool) -> Self {
        let (interval, most_work) = match quantum {
            None if !has_workers => {
                (LEISURELY_INTERVAL, MOST_WORK * (LEISURELY_INTERVAL.0 / LONGEST_INTERVAL.0))
            }
            _ => (
                Nanos(quantum.unwrap_or(Nanos::MAX).0 / 3)
                    .clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL),
                MOST_WORK,
            ),
        };
        Self { interval, work: interval.0, most_work, started: Nanos::ZERO }
    }

    /// The countdown for an interval that starts `now`.
    #[inline]
    pub(super) fn start(&mut self, now: Nanos) -> i32 {
        self.started = now;
        self.work as i32
    }

    /// The last countdown ran out `now`.
    #[inline]
    pub(super) fn observe(&mut self, now: Nanos) {
        let ideal = self.work * self.interval.0 / now.since(self.started).0.max(1);
        // One odd interval, such as a stall of the host, moves the estimate only so far.
        let damped = ideal.clamp(self.work / 2, self.work + self.work / 2);
        self.work = damped.clamp(LEAST_WORK, self.most_work);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn interval_after(pacer: &mut Pacer, rounds: usize, picos_per_work: u64) -> u64 {
        let mut elapsed = 0;
        for _ in 0..rounds {
            elapsed = pacer.start(Nanos::ZERO) as u64 * picos_per_work / 1_000;
            pacer.observe(Nanos(elapsed));
        }
        elapsed
    }

    #[test]
    fn settles_on_a_third_of_the_quantum_for_fast_and_slow_code() {
        let mut pacer = Pacer::new(Some(Nanos::from_micros(3)), true);
        for picos_per_work in [80, 4_000, 300] {
            assert!(interval_after(&mut pacer, 12, picos_per_work).abs_diff(1_000) < 20);
        }
    }

    #[test]
    fn one_stall_at_most_halves_the_interval() {
        let mut pacer = Pacer::new(None, true);
        interval_after(&mut pacer, 12, 250);
        interval_after(&mut pacer, 1, 1_000_000);
        assert_eq!(interval_after(&mut pacer, 1, 250), 1_000);
    }
}
