//! Turns the timings of a run into figures and verdicts. Nothing is subtracted or left out.

mod backlog;
mod distribution;
mod stalls;

use concord_dispatcher::Nanos;
use concord_net::Status;

use self::backlog::BacklogMeter;
use self::distribution::Distribution;
pub(crate) use self::stalls::stall_floor;
use crate::exchange::{Exchange, quote};
use crate::objective::Limit;
use crate::rate::seconds;
use crate::report::{ClassResult, Counts, Run, ServiceSource, Summary, Unit, Verdict};
use crate::service_time::{ServiceTime, mean_seconds};
use crate::{Objective, Rate, Workload};

/// What a run was asked to do.
pub(crate) struct Conditions<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) objectives: &'a [Objective],
    pub(crate) service_times: &'a [ServiceTime],
    pub(crate) rate: Rate,
    pub(crate) duration: Nanos,
}

pub(crate) fn run<'a>(
    conditions: &Conditions<'_>,
    exchanges: impl Iterator<Item = Exchange<'a>>,
) -> Run {
    let &Conditions { workload, objectives, service_times, rate, duration } = conditions;
    let warm_up = Nanos(duration.0 / 10);
    let mut tallies = vec![Tally::default(); workload.classes.len()];
    let mut backlog = BacklogMeter::new(duration);
    let mut first_failure = None;
    for exchange in exchanges {
        let Some((class, arrival)) = exchange.origin.class().zip(exchange.arrival) else {
            continue;
        };
        backlog.record(arrival, exchange.outcome.map(|outcome| outcome.latency));
        tallies[class].count(&exchange);
        if arrival >= warm_up {
            tallies[class].sample(&exchange, service_times[class].of(&exchange));
        }
        if let Some(outcome) = exchange.outcome.filter(|outcome| outcome.status == Status::Failed) {
            first_failure.get_or_insert_with(|| {
                format!(
                    "{}: {}",
                    exchange.describe(workload),
                    quote(outcome.reply, outcome.reply_len)
                )
            });
        }
    }

    let mut overall = Tally::default();
    tallies.iter().for_each(|tally| overall.merge(tally));
    let named = || workload.classes.iter().map(|class| &class.name).zip(&tallies);
    let verdicts: Vec<_> = named()
        .flat_map(|(name, tally)| objectives.iter().filter_map(move |slo| tally.judge(name, slo)))
        .collect();
    let classes = named().zip(service_times).map(|((name, tally), time)| {
        let (service_us, service_source) = (time.typical.0 as f64 / 1e3, time.source);
        (name.clone(), ClassResult { summary: tally.summary(), service_us, service_source })
    });
    let (backlog, mean_service_s) = (backlog.finish(), mean_seconds(workload, service_times));
    Run {
        rate,
        duration_s: seconds(duration),
        met: !verdicts.is_empty() && verdicts.iter().all(|verdict| verdict.met) && !backlog.growing,
        overall: overall.summary(),
        classes: classes.collect(),
        objectives: verdicts,
        backlog,
        mean_service_us: mean_service_s * 1e6,
        service_source: service_times
            .iter()
            .map(|time| time.source)
            .fold(ServiceSource::Work, Ord::max),
        offered_cores: rate.per_second() * mean_service_s,
        first_failure,
    }
}

#[derive(Clone, Default)]
struct Tally {
    counts: Counts,
    latency: Distribution,
    slowdown: Distribution,
}

impl Tally {
    fn count(&mut self, exchange: &Exchange<'_>) {
        let counts = &mut self.counts;
        counts.sent += 1;
        counts.preemptions += exchange.outcome.map_or(0, |outcome| outcome.preemptions.into());
        match exchange.outcome.map(|outcome| outcome.status) {
            Some(Status::Ok) => counts.completed += 1,
            Some(Status::Rejected | Status::Overloaded) => counts.rejected += 1,
            Some(Status::Failed) => counts.failed += 1,
            None => counts.lost += 1,
        }
    }

    fn sample(&mut self, exchange: &Exchange<'_>, service: Nanos) {
        let latency = exchange.completed().map(|outcome| outcome.latency);
        self.latency.record(latency.map(|latency| latency.0));
        self.slowdown.record(latency.map(|latency| (latency * 1_000).0 / service.0));
    }

    fn merge(&mut self, other: &Self) {
        let Counts { sent, completed, rejected, failed, lost, preemptions } = other.counts;
        self.counts.sent += sent;
        self.counts.completed += completed;
        self.counts.rejected += rejected;
        self.counts.failed += failed;
        self.counts.lost += lost;
        self.counts.preemptions += preemptions;
        self.latency.merge(&other.latency);
        self.slowdown.merge(&other.slowdown);
    }

    fn summary(&self) -> Summary {
        Summary {
            counts: self.counts,
            samples: self.latency.samples(),
            latency_us: self.latency.percentiles(),
            slowdown: self.slowdown.percentiles(),
        }
    }

    /// `None` if the objective is for another class, or there is nothing to judge by.
    fn judge(&self, class: &str, objective: &Objective) -> Option<Verdict> {
        let (distribution, limit, unit) = match objective.limit {
            Limit::Latency(limit) => (&self.latency, limit.0 as f64 / 1e3, Unit::Micros),
            Limit::Slowdown(limit) => (&self.slowdown, limit, Unit::Slowdown),
        };
        (objective.binds(class) && distribution.samples() > 0).then(|| {
            let measured = distribution.at(objective.percentile);
            let (class, met) = (class.to_owned(), measured.0 <= limit);
            Verdict { class, objective: objective.bound(), measured, limit, unit, met }
        })
    }
}

#[cfg(test)]
mod tests;
