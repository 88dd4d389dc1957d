//! How long an idle core spins before it sleeps.
//!
//! Spinning pays if work comes sooner than a sleep would have cost. It never pays on a CPU that others want, or under a
//! quota: it uses up the time that the next request needs, and the kernel favours a thread that sleeps.

use concord_base::Nanos;
use concord_dispatcher::WAKE_COST;

use crate::plan::Idling;

/// The most idle periods in a row that end in a sleep at once, before spinning gets another try.
const MOST_SKIPS: u32 = 63;
/// The CPU is contended if the thread went without it for over one part in `LOST_PART` of this much time awake. A host's
/// stalls and a daemon's work come to far less.
const SAMPLE: Nanos = Nanos::from_millis(40);
const LOST_PART: u64 = 5;
/// For how long that is then assumed. It is several of a quota's periods.
const CONTENDED_FOR: Nanos = Nanos::from_millis(1_000);

pub(super) struct Spin {
    idling: Idling,
    /// When the present spin ends, if the present idle period has one.
    until: Option<Nanos>,
    /// How many idle periods the next failure makes it skip, and how many are left to skip now.
    penalty: u32,
    skips: u32,
    contended_until: Nanos,
    /// When the sample began, moved forward by the time spent asleep, and the thread's CPU time then.
    sample_began: Nanos,
    cpu_before: Nanos,
}

impl Spin {
    pub(super) fn new(idling: Idling) -> Self {
        Self {
            idling,
            until: None,
            penalty: 0,
            skips: 0,
            contended_until: Nanos::ZERO,
            sample_began: Nanos::ZERO,
            cpu_before: Nanos::ZERO,
        }
    }

    /// Another thread serves the core from `now` on.
    pub(super) fn restart_sample(&mut self, now: Nanos, cpu_time: Nanos) {
        self.sample_began = now;
        self.cpu_before = cpu_time;
    }

    /// The core is idle from `now`.
    #[inline]
    pub(super) fn begin(&mut self, now: Nanos, cpu_time: impl FnOnce() -> Nanos) {
        self.until = match self.idling {
            Idling::Spin => Some(Nanos::MAX),
            Idling::Sleep => None,
            Idling::Adapt => {
                let is_tried = !self.is_contended(now, cpu_time) && self.skips == 0;
                self.skips = self.skips.saturating_sub(1);
                is_tried.then(|| now + WAKE_COST)
            }
        };
    }

    #[inline]
    pub(super) fn is_over(&self, now: Nanos) -> bool {
        self.until.is_none_or(|until| now >= until)
    }

    /// Whether to spin for a deadline that is this close.
    pub(super) fn is_worth_waiting(&self, span: Nanos) -> bool {
        span == Nanos::ZERO || span < WAKE_COST && self.idling != Idling::Sleep
    }

    #[inline]
    pub(super) fn handle_work(&mut self) {
        if self.until.take().is_some() {
            self.penalty /= 2;
        }
    }

    pub(super) fn handle_sleep(&mut self, slept: Nanos) {
        self.sample_began += slept;
        if self.until.take().is_some() {
            self.penalty = (2 * self.penalty + 1).min(MOST_SKIPS);
            self.skips = self.penalty;
        }
    }

    fn is_contended(&mut self, now: Nanos, cpu_time: impl FnOnce() -> Nanos) -> bool {
        let awake = now.since(self.sample_began);
        if awake >= SAMPLE {
            let cpu_time = cpu_time();
            if awake.since(cpu_time.since(self.cpu_before)) * LOST_PART > awake {
                self.contended_until = now + CONTENDED_FOR;
            }
            self.restart_sample(now, cpu_time);
        }
        now < self.contended_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The percentage of idle periods that begin with a spin, in a second in which 10 µs of work and a `gap` alternate.
    /// The thread has the CPU for `cpu_percent` of the time that it wants it.
    fn percent_spun(gap: Nanos, cpu_percent: u64) -> usize {
        let (mut spin, mut now, mut awake) = (Spin::new(Idling::Adapt), Nanos::ZERO, Nanos::ZERO);
        let (mut periods, mut spins) = (0, 0);
        while now < Nanos::from_millis(1_000) {
            spin.begin(now, || Nanos(awake.0 * cpu_percent / 100));
            periods += 1;
            spins += usize::from(!spin.is_over(now));
            if spin.is_over(now + gap) {
                spin.handle_sleep(gap);
            } else {
                awake += gap;
            }
            spin.handle_work();
            now += gap + Nanos::from_micros(10);
            awake += Nanos::from_micros(10);
        }
        100 * spins / periods
    }

    #[test]
    fn a_core_spins_only_for_short_gaps_on_a_cpu_of_its_own() {
        assert_eq!(percent_spun(Nanos::from_micros(3), 100), 100);
        assert_eq!(percent_spun(Nanos::from_micros(3), 97), 100);
        assert!(percent_spun(Nanos::from_micros(3), 50) < 5);
        assert!(percent_spun(Nanos::from_micros(50), 100) < 2);
    }
}
