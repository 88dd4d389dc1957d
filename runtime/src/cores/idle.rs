//! What a thread does between two looks for work.

use concord_dispatcher::Nanos;

use crate::clock::Clock;
use crate::thread;

/// A yield that lasts this long has cost one of the kernel's time slices, or met a stall of the machine.
const SLOW_YIELD: Nanos = Nanos::from_micros(500);
const NAP: Nanos = Nanos::from_micros(20);
const NAPS_FOR: Nanos = Nanos::from_millis(100);

/// Spins, unless threads share CPUs. Then it yields, which is quickest among threads that all do. But a
/// busy process that is yielded to keeps the CPU for milliseconds, so beside one it naps instead.
pub(super) struct Idler {
    is_crowded: bool,
    last_yield_was_slow: bool,
    naps_until: Nanos,
}

impl Idler {
    pub(super) fn new(is_crowded: bool) -> Self {
        Self { is_crowded, last_yield_was_slow: false, naps_until: Nanos::ZERO }
    }

    /// One turn of an idle loop.
    #[inline]
    pub(super) fn relax(&mut self, clock: &Clock) {
        if self.is_crowded { self.give_way(clock) } else { std::hint::spin_loop() }
    }

    #[cold]
    fn give_way(&mut self, clock: &Clock) {
        let start = clock.now();
        if self.prefers_a_nap(start) {
            thread::nap(NAP);
        } else {
            thread::yield_cpu();
            self.observe_yield(start, clock.now());
        }
    }

    fn prefers_a_nap(&self, now: Nanos) -> bool {
        now < self.naps_until
    }

    fn observe_yield(&mut self, start: Nanos, end: Nanos) {
        let is_slow = end.since(start) > SLOW_YIELD;
        // Stalls seldom come twice running.
        if is_slow && self.last_yield_was_slow {
            self.naps_until = end + NAPS_FOR;
        }
        self.last_yield_was_slow = is_slow;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_yields(micros: &[u64]) -> (Idler, Nanos) {
        let (mut idler, mut now) = (Idler::new(true), Nanos::ZERO);
        for &length in micros {
            let end = now + Nanos::from_micros(length);
            idler.observe_yield(now, end);
            now = end;
        }
        (idler, now)
    }

    #[test]
    fn naps_for_a_while_once_yields_cost_time_slices() {
        let (idler, now) = after_yields(&[5, 1_500, 3_000]);
        assert!(idler.prefers_a_nap(now));
        assert!(!idler.prefers_a_nap(now + NAPS_FOR));
    }

    #[test]
    fn goes_on_yielding_after_lone_stalls() {
        let (idler, now) = after_yields(&[3_000, 5, 3_000]);
        assert!(!idler.prefers_a_nap(now));
    }
}
