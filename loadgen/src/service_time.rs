//! The undisturbed service times that slowdowns and useful cores are reckoned from.

use std::ops::Range;

use concord_base::Nanos;

use crate::driver::{Driver, Timing, median};
use crate::measure::TENTHS;
use crate::replay::Replay;
use crate::report::ServiceSource;
use crate::workload::{Protocol, Shape};
use crate::{Error, Event, Experiment, Observer, Workload};

/// How long one unloaded run should take.
const BUDGET: Nanos = Nanos::from_millis(40);
/// Bounds on how often each class is sent in an unloaded run.
pub(crate) const MIN_ROUNDS: usize = 5;
const MAX_ROUNDS: usize = 1_001;
/// One short run catches the core at one of its speeds. So there is one unloaded run for each such
/// period of the run under load, up to `MAX_RUNS`.
const LOADED_PER_RUN: Nanos = Nanos::from_millis(600);
const MAX_RUNS: u64 = 8;
/// Bounds on the writes that all the unloaded runs for one run under load have.
const MAX_WRITES: f64 = 1e6;
const MAX_WRITTEN_BYTES: f64 = 256e6;
/// The fewest rounds in each tenth of a run with writes. The first is slow, since the writes have cooled the caches.
const MIN_ROUNDS_PER_TENTH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ServiceTime {
    /// In each tenth of a run. They differ if the run's writes change what a request costs.
    pub(crate) by_tenth: [Nanos; TENTHS],
    pub(crate) source: ServiceSource,
}

impl ServiceTime {
    pub(crate) fn steady(time: Nanos, source: ServiceSource) -> Self {
        Self { by_tenth: [time; TENTHS], source }
    }

    /// The mean after the warm-up.
    pub(crate) fn typical(&self) -> Nanos {
        Nanos(self.by_tenth[1..].iter().map(|time| time.0).sum::<u64>() / (TENTHS as u64 - 1))
    }
}

/// The mean service time of a request in seconds, if that of every class is known.
pub(crate) fn mean_seconds(workload: &Workload, times: &[Option<ServiceTime>]) -> Option<f64> {
    let seconds: Option<Vec<_>> =
        times.iter().map(|time| time.map(|time| time.typical().0 as f64 / 1e9)).collect();
    Some(workload.mean(seconds?))
}

/// Finds the service time of each class, as often as it is asked: a core's speed drifts.
pub(crate) struct Calibrator<'a> {
    workload: &'a Workload,
    /// For each class, its time if that needs no measuring.
    given: Vec<Option<ServiceTime>>,
    /// The other classes, if there is a way to measure them.
    measured: Vec<usize>,
    /// How many rounds fill the budget, once a pilot run has shown it.
    rounds: Option<usize>,
    pub(crate) baseline: Option<Replay<'a>>,
}

impl<'a> Calibrator<'a> {
    pub(crate) fn new(experiment: &'a Experiment) -> Self {
        let baseline = Replay::of_baseline(experiment);
        let source = match (&experiment.workload.protocol, &baseline) {
            (Protocol::Synthetic, _) => Some(ServiceSource::Work),
            (_, Some(_)) => None,
            (_, None) => Some(ServiceSource::File),
        };
        let given: Vec<_> = (experiment.workload.classes.iter())
            .map(|class| Some(ServiceTime::steady(class.service_time?, source?)))
            .collect();
        let given = experiment.service_times.clone().unwrap_or(given);
        let can_measure = baseline.is_some() || experiment.target.reports_service_time();
        let measured =
            (0..given.len()).filter(|&class| can_measure && given[class].is_none()).collect();
        Self { workload: &experiment.workload, given, measured, rounds: None, baseline }
    }

    pub(crate) fn will_know(&self, class: usize) -> bool {
        self.given[class].is_some() || self.measured.contains(&class)
    }

    /// One service time for each class, for a run of that many `requests` and that `duration`. Without a baseline, `server` is measured itself.
    pub(crate) fn calibrate(
        &mut self,
        server: &mut dyn Driver,
        requests: f64,
        duration: Nanos,
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Option<ServiceTime>>, Error> {
        if self.measured.is_empty() {
            return Ok(self.given.clone());
        }
        observer.announce(Event::Stage("measuring unloaded service times"));
        let (subject, source): (&mut dyn Driver, _) = match &mut self.baseline {
            Some(baseline) => (baseline, ServiceSource::Baseline),
            None => (server, ServiceSource::Instrumented),
        };
        let rounds = match self.rounds {
            Some(rounds) => rounds,
            None => {
                let pilot = subject.unloaded(&self.measured.repeat(MIN_ROUNDS), observer)?;
                let latency = |&class: &usize| median(&pilot, class, |timing| Some(timing.latency));
                let round_ns: u64 =
                    self.measured.iter().filter_map(latency).map(|latency| latency.0).sum();
                *self
                    .rounds
                    .insert(((BUDGET.0 / round_ns.max(1)) as usize).clamp(MIN_ROUNDS, MAX_ROUNDS))
            }
        };
        let writes =
            if subject.starts_afresh() { writes(self.workload, requests) } else { Vec::new() };
        let runs =
            (duration.0 / LOADED_PER_RUN.0).min(MAX_WRITES as u64 / writes.len().max(1) as u64);
        let (order, parts) = interleave(&writes, &self.measured, rounds);
        let mut timings = vec![Vec::new(); parts.len()];
        for _ in 0..runs.clamp(1, MAX_RUNS) {
            let all = subject.unloaded(&order, observer)?;
            observer.check_interrupted()?;
            for (part, timings) in parts.iter().zip(&mut timings) {
                timings.extend_from_slice(all.get(part.clone()).unwrap_or_default());
            }
        }
        let measured = |class| {
            let medians =
                timings.iter().map(|part| median(part, class, |one: &Timing| one.service));
            let medians: Vec<_> = medians.collect::<Option<_>>()?;
            Some(ServiceTime {
                by_tenth: std::array::from_fn(|tenth| medians[tenth % medians.len()]),
                source,
            })
        };
        let given = self.given.iter().enumerate();
        Ok(given.map(|(class, given)| given.or_else(|| measured(class))).collect())
    }
}

/// The classes of the writes among that many `requests`, evenly mixed.
fn writes(workload: &Workload, requests: f64) -> Vec<usize> {
    let (mut shares, mut bytes_per_request) = (Vec::new(), 0.0);
    for (index, (class, (_, share))) in workload.classes.iter().zip(workload.shares()).enumerate() {
        if let Shape::Keyed { verb, amount, .. } = &class.shape
            && verb.changes_key()
        {
            shares.push((index, share));
            bytes_per_request += if verb.writes_value() { share * amount.mean } else { 0.0 };
        }
    }
    let write_share: f64 = shares.iter().map(|(_, share)| share).sum();
    let requests =
        requests.min(MAX_WRITES / write_share).min(MAX_WRITTEN_BYTES / bytes_per_request);
    let mut writes = Vec::new();
    for (class, share) in shares {
        let count = (requests * share) as usize;
        writes.extend((0..count).map(|nth| ((nth as f64 + 0.5) / count as f64, class)));
    }
    writes.sort_by(|a, b| a.0.total_cmp(&b.0));
    writes.into_iter().map(|(_, class)| class).collect()
}

/// The classes of an unloaded run, and the parts of it that are timed: one in the middle of each tenth of the `writes`,
/// or just one if there are none.
fn interleave(
    writes: &[usize],
    measured: &[usize],
    rounds: usize,
) -> (Vec<usize>, Vec<Range<usize>>) {
    let (count, rounds) = if writes.is_empty() {
        (1, rounds)
    } else {
        (TENTHS, (rounds / TENTHS).max(MIN_ROUNDS_PER_TENTH))
    };
    let (mut order, mut parts, mut written) = (Vec::new(), Vec::new(), 0);
    for part in 0..count {
        let middle = writes.len() * (2 * part + 1) / (2 * count);
        order.extend_from_slice(&writes[std::mem::replace(&mut written, middle)..middle]);
        parts.push(order.len()..order.len() + measured.len() * rounds);
        order.extend(measured.repeat(rounds));
    }
    (order, parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::Conditions;
    use crate::report::Run;
    use crate::{Rate, Target};

    /// A store for `zippydb`, in which any request takes 1 µs, and a nanosecond more for each earlier write.
    struct Ageing;

    impl Driver for Ageing {
        fn unloaded(
            &mut self,
            classes: &[usize],
            _: &mut Observer<'_>,
        ) -> Result<Vec<Timing>, Error> {
            let mut time = Nanos(1_000);
            let serve = |&class: &usize| {
                time += Nanos((1..=2).contains(&class).into());
                Timing { class, latency: Nanos::from_millis(1), service: Some(time) }
            };
            Ok(classes.iter().map(serve).collect())
        }

        fn loaded(&mut self, _: Conditions<'_>, _: &mut Observer<'_>) -> Result<Run, Error> {
            unreachable!()
        }

        fn highest_rate(&self, _: Nanos) -> Rate {
            unreachable!()
        }

        fn starts_afresh(&self) -> bool {
            true
        }
    }

    #[test]
    fn service_times_are_those_after_the_runs_own_writes() {
        let experiment = Experiment::new(
            Workload::find("zippydb").unwrap(),
            Target::Replay("store".parse().unwrap()),
        );
        let times = Calibrator::new(&experiment).calibrate(
            &mut Ageing,
            1e5,
            Nanos::ZERO,
            &mut Observer::default(),
        );
        let scan = times.unwrap()[3].unwrap();
        for (tenth, time) in (0..).zip(scan.by_tenth) {
            assert!(time.0.abs_diff(1_000 + 950 + 1_900 * tenth) < 100, "{scan:?}");
        }
    }
}
