//! What became of the requests of one class.

use std::array;

use concord_base::Nanos;
use concord_net::Status;

use super::{Distribution, Sample, confidence};
use crate::Objective;
use crate::objective::Limit;
use crate::report::{Counts, Drift, Summary, Unit, Verdict};

/// A run is cut into this many batches, of which the first is the warm-up.
pub(super) const BATCHES: usize = 10;

#[derive(Default)]
pub(super) struct Tally {
    counts: Counts,
    latency: [Distribution; BATCHES],
    /// During the warm-up, and after it.
    slowdown: [Distribution; 2],
}

impl Tally {
    pub(super) fn prepared() -> Self {
        let prepared = |_| Distribution::prepared();
        Self {
            counts: Counts::default(),
            latency: array::from_fn(prepared),
            slowdown: array::from_fn(prepared),
        }
    }

    #[inline]
    pub(super) fn record(&mut self, sample: &Sample, batch: usize, service: Option<Nanos>) {
        let counts = &mut self.counts;
        counts.sent += 1;
        if let Some(preemptions) = sample.preemptions {
            *counts.preemptions.get_or_insert(0) += u64::from(preemptions);
        }
        match sample.reply {
            Some((Status::Ok, _)) => counts.completed += 1,
            Some((Status::Rejected | Status::Overloaded, _)) => counts.rejected += 1,
            Some((Status::Failed, _)) => counts.failed += 1,
            None => counts.lost += 1,
        }
        let latency = sample.completed_in();
        self.latency[batch.min(BATCHES - 1)].record(latency.map(|latency| latency.0));
        if let Some(service) = service {
            self.slowdown[batch.min(1)].record(
                latency.map(|latency| (latency.0 as f64 * 1e3 / service.0.max(1) as f64) as u64),
            );
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        let Counts { sent, completed, rejected, failed, lost, preemptions } = other.counts;
        self.counts.sent += sent;
        self.counts.completed += completed;
        self.counts.rejected += rejected;
        self.counts.failed += failed;
        self.counts.lost += lost;
        self.counts.preemptions =
            self.counts.preemptions.into_iter().chain(preemptions).reduce(|a, b| a + b);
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
            confidence_us: confidence::of_percentiles(&latency, &self.latency[1..]),
            slowdown: self.slowdown[1].percentiles(),
        }
    }

    pub(super) fn drift(&self) -> Option<Drift> {
        let used = self.latency.iter().rposition(|batch| batch.samples() > 0)?;
        confidence::drift(self.latency.get(1..=used)?)
    }

    /// `None` if the objective is for another class, or there is nothing to verdict by.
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
