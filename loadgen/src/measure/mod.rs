//! Turns the timings of a run into figures and verdicts. Nothing is subtracted or left out.

mod backlog;
mod confidence;
mod distribution;
mod disturbance;
mod recorder;
mod stalls;
mod tally;
mod timeline;

use std::ops::Range;
use std::sync::Arc;

use concord_base::Nanos;
use concord_net::Status;

use self::backlog::BacklogMeter;
pub(crate) use self::distribution::{Buckets, Distribution, Encoded};
pub(crate) use self::disturbance::{CpuLoss, CpuWatch};
use self::disturbance::{LossMeter, Losses};
pub use self::stalls::Stalls;
pub(crate) use self::stalls::every_core;
use self::tally::Tally;
pub(crate) use self::timeline::TENTHS;
use self::timeline::Timeline;
use crate::rate::seconds;
use crate::report::{ALL_CLASSES, ClassResult, Counts, Percentiles, Run, Slice, TimeSlice};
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
    /// That of a request of `class` at that point of the run.
    #[inline]
    pub(crate) fn service_time(&self, class: usize, arrival: Nanos) -> Option<Nanos> {
        let tenth = || (arrival.0 as f64 / self.duration.0 as f64 * TENTHS as f64) as usize;
        self.service_times[class].as_ref().map(|time| time.by_tenth[tenth().min(TENTHS - 1)])
    }

    /// The percentile that a disturbance must not reach.
    fn highest_percentile(&self) -> f64 {
        let percentiles = self.objectives.iter().map(|objective| objective.percentile.min(99.9));
        percentiles.reduce(f64::max).unwrap_or(95.0)
    }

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
    pub(crate) conditions: Conditions<'a>,
    timeline: Arc<Timeline>,
    warm_up: Nanos,
    /// For each class: during the warm-up, and after it.
    slowdowns: Vec<[Distribution; 2]>,
    backlog: BacklogMeter,
    losses: LossMeter,
    knows_preemptions: bool,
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
        Self::on(
            Timeline::new(conditions.duration, conditions.workload.classes.len()).into(),
            conditions,
        )
    }

    /// A meter for another thread, which is to be merged with this one.
    pub(crate) fn split(&self) -> Self {
        Self::on(self.timeline.clone(), self.conditions)
    }

    fn on(timeline: Arc<Timeline>, conditions: Conditions<'a>) -> Self {
        let slowdowns = |time: &Option<ServiceTime>| {
            [(); 2].map(|()| {
                if time.is_some() { Distribution::prepared() } else { Distribution::default() }
            })
        };
        Self {
            conditions,
            warm_up: timeline.span(timeline.per_tenth).start,
            slowdowns: conditions.service_times.iter().map(slowdowns).collect(),
            backlog: BacklogMeter::new(conditions.duration),
            losses: LossMeter(vec![Losses::default(); timeline.len()]),
            timeline,
            knows_preemptions: false,
            completions: 0,
            failure: None,
            rejection: None,
        }
    }

    /// `explain` names the request and quotes its reply.
    #[inline]
    pub(crate) fn record(&mut self, sample: &Sample, explain: impl FnOnce() -> String) {
        let &Sample { class, arrival, work, reply, preemptions } = sample;
        self.timeline.record(sample);
        self.knows_preemptions |= preemptions.is_some();
        if let Some(service) = work.or_else(|| self.conditions.service_time(class, arrival)) {
            let thousandths =
                |latency: Nanos| (latency.0 as f64 * 1e3 / service.0.max(1) as f64) as u64;
            self.slowdowns[class][usize::from(arrival >= self.warm_up)]
                .record(sample.completed_in().map(thousandths));
        }
        self.backlog.record(arrival, reply.map(|(_, latency)| latency));
        match reply {
            Some((Status::Ok, latency)) => {
                self.completions += u64::from(
                    (self.warm_up..self.conditions.duration).contains(&(arrival + latency)),
                );
            }
            Some((Status::Failed, _)) => {
                self.failure.get_or_insert_with(|| (arrival, explain()));
            }
            Some(_) => _ = self.rejection.get_or_insert_with(|| (arrival, explain())),
            None => {}
        }
    }

    /// One of `sharers` threads, which each have an equal part of the requests, did not run `during` that time.
    #[cold]
    pub(crate) fn record_pause(&mut self, during: Range<Nanos>, sharers: usize) {
        self.losses.record_pause(&self.timeline, during, sharers);
    }

    pub(crate) fn record_cpu_loss(&mut self, losses: impl IntoIterator<Item = CpuLoss>) {
        losses.into_iter().for_each(|loss| self.losses.record_cpu_loss(&self.timeline, &loss));
    }

    /// The latency of the latest requests of all threads.
    pub(crate) fn latest(&self, now: Nanos) -> Option<Percentiles> {
        self.timeline.latest(now)
    }

    pub(crate) fn merge(&mut self, other: Self) {
        let slowdowns = self.slowdowns.iter_mut().flatten().zip(other.slowdowns.iter().flatten());
        slowdowns.for_each(|(ours, theirs)| ours.merge(theirs));
        self.losses.0.iter_mut().zip(&other.losses.0).for_each(|(ours, theirs)| ours.merge(theirs));
        self.knows_preemptions |= other.knows_preemptions;
        self.backlog.merge(&other.backlog);
        self.completions += other.completions;
        self.failure = self.failure.take().into_iter().chain(other.failure).min();
        self.rejection = self.rejection.take().into_iter().chain(other.rejection).min();
    }

    /// Each class's tally, and the intervals up to `end`.
    fn read_timeline(&mut self, end: Nanos) -> (Vec<Tally>, Vec<TimeSlice>) {
        let tally = |slowdown| Tally { slowdown, ..Tally::default() };
        let mut tallies: Vec<_> =
            std::mem::take(&mut self.slowdowns).into_iter().map(tally).collect();
        let mut slices = Vec::new();
        for index in 0..self.timeline.len() {
            let (mut all_counts, mut all_latency, mut classes) =
                (Counts::default(), Distribution::default(), Vec::new());
            for ((mut counts, buckets), tally) in self.timeline.read(index).zip(&mut tallies) {
                counts.preemptions = counts.preemptions.filter(|_| self.knows_preemptions);
                tally.counts += counts;
                tally.latency[index / self.timeline.per_tenth].add(&buckets);
                all_counts += counts;
                all_latency.add(&buckets);
                classes.push(Slice {
                    counts,
                    latency_us: Distribution::of(&buckets).percentiles(),
                    buckets,
                });
            }
            let span = self.timeline.span(index);
            let length = span.end.min(end).since(span.start);
            slices.extend((length > Nanos::ZERO).then(|| {
                TimeSlice {
                    start_s: seconds(span.start),
                    length_s: seconds(length),
                    overall: Slice {
                        counts: all_counts,
                        latency_us: all_latency.percentiles(),
                        buckets: Vec::new(),
                    },
                    classes: self
                        .conditions
                        .workload
                        .classes
                        .iter()
                        .map(|class| class.name.clone())
                        .zip(classes)
                        .collect(),
                    disturbance: Some(self.losses.0[index].in_interval(length)),
                }
            }));
        }
        (tallies, slices)
    }

    pub(crate) fn finish(mut self, interrupted_at: Option<Nanos>) -> Run {
        let Conditions { workload, objectives, pooled, service_times, rate, duration, .. } =
            self.conditions;
        let end = interrupted_at.map_or(duration, |at| at.min(duration));
        let (mut tallies, timeline) = self.read_timeline(end);
        let keeps_warm_up = interrupted_at.is_some() && end < self.warm_up * 2;
        if keeps_warm_up {
            tallies.iter_mut().for_each(Tally::keep_warm_up);
        }
        let mut all = Tally::default();
        tallies.iter().for_each(|tally| all.merge(tally));
        let overall = all.summary();
        let (warm_up, completions) = if keeps_warm_up {
            (Nanos::ZERO, overall.counts.completed)
        } else {
            (self.warm_up, self.completions)
        };

        let named = || workload.classes.iter().map(|class| &class.name).zip(&tallies);
        let (together, apart): (Vec<_>, Vec<_>) =
            objectives.iter().partition(|slo| pooled && slo.class.is_none());
        let verdicts: Vec<_> = named()
            .flat_map(|(name, tally)| apart.iter().filter_map(move |slo| tally.verdict(name, slo)))
            .chain(together.iter().filter_map(|slo| all.verdict(ALL_CLASSES, slo)))
            .collect();
        // Where the rate changes, so should latency and the backlog.
        let is_steady = workload.stages.is_none();
        let classes = named().zip(service_times).map(|((name, tally), time)| {
            let result = ClassResult {
                summary: tally.summary(),
                service_us: time.map(|time| time.typical().0 as f64 / 1e3),
                service_source: time.map(|time| time.source),
                drift: tally.drift().filter(|_| is_steady),
                histogram: Encoded::new(&tally.latency()),
            };
            (name.clone(), result)
        });
        let (backlog, mean_service_s) = (
            (interrupted_at.is_none() && is_steady).then(|| self.backlog.finish()),
            mean_seconds(workload, service_times),
        );
        let mut losses = Losses::default();
        self.losses.0.iter().for_each(|part| losses.merge(part));
        Run {
            rate,
            stages: workload.stages.as_ref().map(ToString::to_string),
            duration_s: seconds(end),
            warm_up_s: seconds(warm_up),
            interrupted: interrupted_at.is_some(),
            met: !verdicts.is_empty()
                && verdicts.iter().all(|verdict| verdict.met)
                && interrupted_at.is_none()
                && backlog.is_none_or(|backlog| !backlog.growing),
            completed_rate: Rate::of(completions, end.since(warm_up)),
            overall,
            classes: classes.collect(),
            objectives: verdicts,
            backlog,
            client_check: None,
            disturbance: Some(losses.in_run(end, self.conditions.highest_percentile())),
            timeline,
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
