//! How long each turn is safe from preemption.
//!
//! Preempting pays only where the request that waits is much shorter than the one that runs. Where every request takes
//! a few quanta, as when each makes system calls, it would only add switches and cold caches. So a request is left alone
//! until it has had a few times the service of the shortest recent ones.

use concord_base::Nanos;

/// A request counts as long once it has had this many times their service.
const LONG_FACTOR: u64 = 3;
/// It does after this many quanta in any case, which bounds the wait of a rare request that is shorter than all before.
const MAX_QUANTA: u64 = 16;
/// With each request that is not shorter, the estimate grows by this fraction. It doubles in 45 requests.
const DECAY_DIVISOR: u64 = 64;

pub(crate) struct Quantum {
    least: Nanos,
    /// The service after which a request counts as long at the earliest, and at the latest.
    shortest_grace: Nanos,
    longest_grace: Nanos,
    /// The service of the shortest recent request, or zero before the first.
    shortest: Nanos,
}

impl Quantum {
    /// Unless it `adapts`, every turn after `shortest_grace` gets `least`.
    pub(crate) fn new(least: Nanos, shortest_grace: Nanos, adapts: bool) -> Self {
        let longest_grace = if adapts { least * MAX_QUANTA } else { Nanos::ZERO };
        Self { least, shortest_grace, longest_grace, shortest: Nanos::ZERO }
    }

    /// A request has finished, after that much time on cores.
    #[inline]
    pub(crate) fn handle_finish(&mut self, service: Nanos) {
        self.shortest = match self.shortest {
            Nanos::ZERO => service,
            shortest => service.min(shortest + Nanos(shortest.0.div_ceil(DECAY_DIVISOR))),
        };
    }

    /// For the next turn of a task that has had `attained`.
    #[inline]
    pub(crate) fn after(&self, attained: Nanos) -> Nanos {
        let grace = (self.shortest * LONG_FACTOR).min(self.longest_grace).max(self.shortest_grace);
        self.least.max(grace.since(attained))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_serving(micros: impl Iterator<Item = u64>) -> Quantum {
        let mut quantum = Quantum::new(Nanos::from_micros(5), Nanos::ZERO, true);
        micros.for_each(|service| quantum.handle_finish(Nanos::from_micros(service)));
        quantum
    }

    #[test]
    fn it_grows_only_while_no_request_is_short() {
        let turns = |quantum: Quantum| {
            [0, 50, 1_000].map(|had| quantum.after(Nanos::from_micros(had)).0 / 1_000)
        };
        assert_eq!(turns(after_serving([20; 1_000].into_iter())), [60, 10, 5]);
        assert_eq!(turns(after_serving([900; 1_000].into_iter())), [80, 30, 5]);
        assert_eq!(
            turns(after_serving([900; 1_000].into_iter().chain([1]).chain([900; 30]))),
            [5, 5, 5]
        );
    }
}
