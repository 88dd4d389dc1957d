//! What became of the requests of one class.

use super::timeline::TENTHS;
use super::{Distribution, confidence};
use crate::Objective;
use crate::objective::Limit;
use crate::report::{Counts, Drift, Summary, Unit, Verdict};

#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    pub(super) latency: [Distribution; TENTHS],
    /// During the warm-up, and after it.
    pub(super) slowdown: [Distribution; 2],
}

impl Tally {
    pub(super) fn merge(&mut self, other: &Self) {
        self.counts += other.counts;
        let ours = self.latency.iter_mut().chain(&mut self.slowdown);
        ours.zip(other.latency.iter().chain(&other.slowdown))
            .for_each(|(ours, theirs)| ours.merge(theirs));
    }

    /// Makes the warm-up count, for a run that ended too soon to have much else.
    pub(super) fn keep_warm_up(&mut self) {
        for batches in [&mut self.latency[..], &mut self.slowdown] {
            let warm_up = std::mem::take(&mut batches[0]);
            batches[1].merge(&warm_up);
        }
    }

    pub(super) fn latency(&self) -> Distribution {
        Distribution::pooled(&self.latency[1..])
    }

    pub(super) fn summary(&self) -> Summary {
        let latency = self.latency();
        Summary {
            counts: self.counts,
            samples: latency.samples(),
            mean_us: latency.mean(),
            latency_us: latency.percentiles(),
            completed_latency_us: latency.finite_percentiles(),
            confidence_us: confidence::of_percentiles(&latency, &self.latency[1..]),
            slowdown: self.slowdown[1].percentiles(),
        }
    }

    pub(super) fn drift(&self) -> Option<Drift> {
        let used = self.latency.iter().rposition(|batch| batch.samples() > 0)?;
        confidence::drift(self.latency.get(1..=used)?)
    }

    /// `None` if the objective is for another class, or there is nothing to judge by.
    pub(super) fn verdict(&self, class: &str, objective: &Objective) -> Option<Verdict> {
        let (distribution, limit, unit) = match objective.limit {
            Limit::Latency(limit) => (&self.latency(), limit.0 as f64 / 1e3, Unit::Micros),
            Limit::Slowdown(limit) => (&self.slowdown[1], limit, Unit::Slowdown),
        };
        (objective.binds(class) && distribution.samples() > 0).then(|| {
            let measured = distribution.at(objective.percentile);
            let (class, met) = (class.to_owned(), measured.0 <= limit);
            Verdict {
                class,
                objective: objective.bound(),
                percentile: objective.percentile,
                measured,
                limit,
                unit,
                met,
            }
        })
    }
}
