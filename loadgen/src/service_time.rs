//! The undisturbed service times that slowdowns and useful cores are reckoned from.

use concord_base::Nanos;

use crate::driver::{Driver, Timing, median};
use crate::replay::Replay;
use crate::report::ServiceSource;
use crate::workload::Protocol;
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ServiceTime {
    pub(crate) typical: Nanos,
    pub(crate) source: ServiceSource,
}

/// The mean service time of a request in seconds, if that of every class is known.
pub(crate) fn mean_seconds(workload: &Workload, times: &[Option<ServiceTime>]) -> Option<f64> {
    let seconds: Option<Vec<_>> =
        times.iter().map(|time| time.map(|time| time.typical.0 as f64 / 1e9)).collect();
    Some(workload.mean(seconds?))
}

/// Finds the service time of each class, as often as it is asked: a core's speed drifts.
pub(crate) struct Calibrator<'a> {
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
            .map(|class| Some(ServiceTime { typical: class.service_time?, source: source? }))
            .collect();
        let given = experiment.service_times.clone().unwrap_or(given);
        let can_measure = baseline.is_some() || experiment.target.reports_service_time();
        let measured =
            (0..given.len()).filter(|&class| can_measure && given[class].is_none()).collect();
        Self { given, measured, rounds: None, baseline }
    }

    pub(crate) fn will_know(&self, class: usize) -> bool {
        self.given[class].is_some() || self.measured.contains(&class)
    }

    /// One service time for each class, for a run of that `duration`. Without a baseline, `server` is measured itself.
    pub(crate) fn calibrate(
        &mut self,
        server: &mut dyn Driver,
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
        let mut timings = Vec::new();
        for _ in 0..(duration.0 / LOADED_PER_RUN.0).clamp(1, MAX_RUNS) {
            timings.extend(subject.unloaded(&self.measured.repeat(rounds), observer)?);
        }
        let measured = |class| {
            Some(ServiceTime {
                typical: median(&timings, class, |one: &Timing| one.service)?,
                source,
            })
        };
        let given = self.given.iter().enumerate();
        Ok(given.map(|(class, given)| given.or_else(|| measured(class))).collect())
    }
}
