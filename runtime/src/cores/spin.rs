//! How long an idle core spins before it sleeps.
//!
//! Spinning pays if work comes sooner than a sleep would have cost. It never pays on a CPU that others want, or under a
//! quota: it uses up the time that the next request needs, and the kernel favours a thread that sleeps.

use concord_base::Nanos;
use concord_dispatcher::WAKE_COST;

use crate::plan::Idling;

/// The most idle periods in a row that end in a sleep at once, before spinning gets another try.
const MOST_SKIPS: u32 = 63;

pub(super) struct Spin {
    idling: Idling,
    /// When the present spin ends, if the present idle period has one.
    until: Option<Nanos>,
    /// How many idle periods the next failure makes it skip, and how many are left to skip now.
    penalty: u32,
    skips: u32,
}

impl Spin {
    pub(super) fn new(idling: Idling) -> Self {
        Self { idling, until: None, penalty: 0, skips: 0 }
    }

    /// The core is idle from `now`.
    #[inline]
    pub(super) fn begin(&mut self, now: Nanos, is_contended: bool) {
        self.until = match self.idling {
            Idling::Spin => Some(Nanos::MAX),
            Idling::Sleep => None,
            Idling::Adapt => (self.skips == 0 && !is_contended).then(|| now + WAKE_COST),
        };
        self.skips = self.skips.saturating_sub(1);
    }

    #[inline]
    pub(super) fn is_over(&self, now: Nanos) -> bool {
        self.until.is_none_or(|until| now >= until)
    }

    /// A deadline that is closer than this is not worth sleeping for.
    pub(super) fn shortest_sleep(&self) -> Nanos {
        if self.idling == Idling::Sleep { Nanos(1) } else { WAKE_COST }
    }

    #[inline]
    pub(super) fn handle_work(&mut self) {
        if self.until.take().is_some() {
            self.penalty /= 2;
        }
    }

    pub(super) fn handle_sleep(&mut self) {
        if self.until.take().is_some() {
            self.penalty = (2 * self.penalty + 1).min(MOST_SKIPS);
            self.skips = self.penalty;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 idle periods of that length begin with a spin.
    fn spins(spin: &mut Spin, micros: u64, is_contended: bool) -> usize {
        let idle = |_: &usize| {
            spin.begin(Nanos::ZERO, is_contended);
            let spins = !spin.is_over(Nanos::ZERO);
            if spin.is_over(Nanos::from_micros(micros)) {
                spin.handle_sleep();
            }
            spin.handle_work();
            spins
        };
        (0..1_000).filter(idle).count()
    }

    #[test]
    fn a_core_spins_only_while_gaps_are_short_and_the_cpu_is_its_own() {
        let spin = &mut Spin::new(Idling::Adapt);
        assert_eq!(spins(spin, 3, false), 1_000);
        assert!(spins(spin, 50, false) < 25);
        assert!(spins(spin, 3, false) > 930);
        assert_eq!(spins(spin, 3, true), 0);
    }
}
