//! Turns the timings of a run into figures and verdicts. Nothing is subtracted or left out.

mod backlog;
mod confidence;
mod distribution;
mod stalls;
mod tally;

use concord_base::Nanos;
use concord_net::Status;

use self::backlog::BacklogMeter;
pub(crate) use self::distribution::Distribution;
pub use self::stalls::Stalls;
pub(crate) use self::stalls::every_core;
use self::tally::{BATCHES, Tally};
use crate::rate::seconds;
use crate::report::{ALL_CLASSES, ClassResult, Run};
use crate::service_time::{ServiceTime, mean_seconds};
use crate::{Objective, Rate, Workload};

/// What a run was asked to do.
#[derive(Clone, Copy)]
pub(crate) struct Conditions<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) objectives: &'a [Objective],
    pub(crate) pooled: bool,
    pub(crate) service_times: &'a [Option<ServiceTime>],
    pub(crate) rate: Rate,
    pub(crate) duration: Nanos,
    pub(crate) seed: u64,
}

impl Conditions<'_> {
    /// When requests that are overdue are given up. It is late enough that a stall near the end loses
    /// nothing, and soon enough to end an overload.
    pub(crate) fn cutoff(&self) -> Nanos {
        self.duration + Nanos(self.duration.0 / 4) + Nanos::from_millis(250)
    }
}

/// What became of one request, whichever way it travelled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) class: usize,
    pub(crate) arrival: Nanos,
    /// The work that it asked for, if it is synthetic.
    pub(crate) work: Option<Nanos>,
    /// The reply's status and latency. `None` if the request was lost.
    pub(crate) reply: Option<(Status, Nanos)>,
    /// `None` over a network, where the client cannot know.
    pub(crate) preemptions: Option<u16>,
}

impl Sample {
    #[inline]
    fn completed_in(&self) -> Option<Nanos> {
        self.reply.filter(|&(status, _)| status == Status::Ok).map(|(_, latency)| latency)
    }
}

/// Takes samples in any order, in memory that does not grow with their number.
pub(crate) struct Meter<'a> {
    conditions: Conditions<'a>,
    batch_length: Nanos,
    tallies: Vec<Tally>,
    backlog: BacklogMeter,
    /// How many requests completed between the end of the warm-up and the end of the run, whenever
    /// they arrived.
    completions: u64,
    /// The arrival and the description of the first request that failed, and of the first that was
    /// rejected.
    failure: Option<(Nanos, String)>,
    rejection: Option<(Nanos, String)>,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(conditions: Conditions<'a>) -> Self {
        Self {
            conditions,
            batch_length: Nanos(conditions.duration.0.div_ceil(BATCHES as u64)),
            tallies: conditions.workload.classes.iter().map(|_| Tally::prepared()).collect(),
            backlog: BacklogMeter::new(conditions.duration),
            completions: 0,
            failure: None,
            rejection: None,
        }
    }

    /// `explain` names the request and quotes its reply.
    #[inline]
    pub(crate) fn record(&mut self, sample: &Sample, explain: impl FnOnce() -> String) {
        let &Sample { class, arrival, work, reply, .. } = sample;
        let service = work.or(self.conditions.service_times[class].map(|time| time.typical));
        let batch = (arrival.0 as f64 / self.batch_length.0 as f64) as usize;
        self.tallies[class].record(sample, batch, service);
        self.backlog.record(arrival, reply.map(|(_, latency)| latency));
        match reply {
            Some((Status::Ok, latency)) => {
                self.completions += u64::from(
                    (self.batch_length..self.conditions.duration).contains(&(arrival + latency)),
                );
            }
            Some((Status::Failed, _)) => {
                self.failure.get_or_insert_with(|| (arrival, explain()));
            }
            Some(_) => _ = self.rejection.get_or_insert_with(|| (arrival, explain())),
            None => {}
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.tallies.iter_mut().zip(&other.tallies).for_each(|(ours, theirs)| ours.merge(theirs));
        self.backlog.merge(&other.backlog);
        self.completions += other.completions;
        self.failure = self.failure.take().into_iter().chain(other.failure).min();
        self.rejection = self.rejection.take().into_iter().chain(other.rejection).min();
    }

    pub(crate) fn finish(mut self, interrupted_at: Option<Nanos>) -> Run {
        let Conditions { workload, objectives, pooled, service_times, rate, duration, .. } =
            self.conditions;
        let end = interrupted_at.map_or(duration, |at| at.min(duration));
        let keeps_warm_up = interrupted_at.is_some() && end < self.batch_length * 2;
        if keeps_warm_up {
            self.tallies.iter_mut().for_each(Tally::keep_warm_up);
        }
        let mut all = Tally::default();
        self.tallies.iter().for_each(|tally| all.merge(tally));
        let overall = all.summary();
        let (warm_up, completions) = if keeps_warm_up {
            (Nanos::ZERO, overall.counts.completed)
        } else {
            (self.batch_length, self.completions)
        };

        let named = || workload.classes.iter().map(|class| &class.name).zip(&self.tallies);
        let (together, apart): (Vec<_>, Vec<_>) =
            objectives.iter().partition(|slo| pooled && slo.class.is_none());
        let verdicts: Vec<_> = named()
            .flat_map(|(name, tally)| apart.iter().filter_map(move |slo| tally.verdict(name, slo)))
            .chain(together.iter().filter_map(|slo| all.verdict(ALL_CLASSES, slo)))
            .collect();
        let classes = named().zip(service_times).map(|((name, tally), time)| {
            let result = ClassResult {
                summary: tally.summary(),
                service_us: time.map(|time| time.typical.0 as f64 / 1e3),
                service_source: time.map(|time| time.source),
                drift: tally.drift(),
                histogram: tally.latency(),
            };
            (name.clone(), result)
        });
        let (backlog, mean_service_s) = (
            interrupted_at.is_none().then(|| self.backlog.finish()),
            mean_seconds(workload, service_times),
        );
        Run {
            rate,
            duration_s: seconds(end),
            warm_up_s: seconds(warm_up),
            interrupted: interrupted_at.is_some(),
            met: !verdicts.is_empty()
                && verdicts.iter().all(|verdict| verdict.met)
                && backlog.is_some_and(|backlog| !backlog.growing),
            completed_rate: Rate::of(completions, end.since(warm_up)),
            overall,
            classes: classes.collect(),
            objectives: verdicts,
            backlog,
            client_check: None,
            mean_service_us: mean_service_s.map(|mean| mean * 1e6),
            service_source: service_times.iter().flatten().map(|time| time.source).max(),
            offered_cores: mean_service_s.map(|mean| rate.per_second() * mean),
            first_failure: self.failure.map(|(_, text)| text),
            first_rejection: self.rejection.map(|(_, text)| text),
        }
    }
}

#[cfg(test)]
mod tests;
