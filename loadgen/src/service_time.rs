//! The undisturbed service times that slowdowns and useful cores are reckoned from.

use concord_dispatcher::Nanos;
use concord_net::{ServerFacts, synthetic};

use crate::exchange::Exchange;
use crate::replay::{Plan, Supervisor};
use crate::report::ServiceSource;
use crate::workload::Protocol;
use crate::{Error, Event, Experiment, ServerCommand, Workload};

/// How much serving one unloaded run should hold.
const BUDGET: Nanos = Nanos::from_millis(40);
/// Bounds on how often each class is sent in an unloaded run.
const MIN_ROUNDS: u64 = 5;
const MAX_ROUNDS: u64 = 1_001;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ServiceTime {
    pub(crate) typical: Nanos,
    pub(crate) source: ServiceSource,
}

impl ServiceTime {
    /// What to divide the latency of `exchange`, a request of this class, by.
    pub(crate) fn of(self, exchange: &Exchange<'_>) -> Nanos {
        let time = match self.source {
            ServiceSource::Work => {
                synthetic::Request::decode(exchange.payload).expect("we encoded it").work
            }
            _ => self.typical,
        };
        time.max(Nanos(1))
    }
}

/// The mean service time of a request, in seconds.
pub(crate) fn mean_seconds(workload: &Workload, times: &[ServiceTime]) -> f64 {
    workload.mean(times.iter().map(|time| time.typical.0 as f64 / 1e9))
}

/// Finds the service time of each class, as often as it is asked: a core's speed drifts.
pub(crate) struct Calibrator<'a> {
    experiment: &'a Experiment,
    /// For each class, its time if that needs no measuring.
    given: Vec<Option<ServiceTime>>,
    /// How many rounds fill the budget, once a pilot run has shown it.
    rounds: Option<u64>,
    /// How the baseline server described itself, if it has run.
    pub(crate) baseline_facts: Option<ServerFacts>,
}

impl<'a> Calibrator<'a> {
    pub(crate) fn new(experiment: &'a Experiment) -> Self {
        let source = match (&experiment.workload.protocol, &experiment.baseline) {
            (Protocol::Synthetic, _) => Some(ServiceSource::Work),
            (_, Some(_)) => None,
            (_, None) => Some(ServiceSource::File),
        };
        let given = (experiment.workload.classes.iter())
            .map(|class| Some(ServiceTime { typical: class.service_time?, source: source? }))
            .collect();
        Self { experiment, given, rounds: None, baseline_facts: None }
    }

    /// One service time for each class.
    pub(crate) fn calibrate(
        &mut self,
        supervisor: &mut Supervisor<'_>,
    ) -> Result<Vec<ServiceTime>, Error> {
        if let Some(all_given) = self.given.iter().copied().collect() {
            return Ok(all_given);
        }
        supervisor.announce(Event::Stage("measuring unloaded service times"));
        let rounds = match self.rounds {
            Some(rounds) => rounds,
            None => {
                let pilot = self.measure(supervisor, MIN_ROUNDS)?;
                let round_ns: u64 = self.unknown().map(|class| pilot[class].typical.0).sum();
                *self.rounds.insert((BUDGET.0 / round_ns).clamp(MIN_ROUNDS, MAX_ROUNDS))
            }
        };
        self.measure(supervisor, rounds)
    }

    fn unknown(&self) -> impl Iterator<Item = usize> {
        (0..self.given.len()).filter(|&class| self.given[class].is_none())
    }

    fn subject(&self) -> (&'a ServerCommand, ServiceSource) {
        match &self.experiment.baseline {
            Some(baseline) => (baseline, ServiceSource::Baseline),
            None => (&self.experiment.server, ServiceSource::Instrumented),
        }
    }

    fn measure(
        &mut self,
        supervisor: &mut Supervisor<'_>,
        rounds: u64,
    ) -> Result<Vec<ServiceTime>, Error> {
        let (command, source) = self.subject();
        let classes = (0..rounds).flat_map(|_| self.unknown());
        let plan = Plan::unloaded(&self.experiment.workload, classes, self.experiment.seed)?;
        let recording = self.experiment.play(supervisor, command, plan)?;
        if source == ServiceSource::Baseline {
            self.baseline_facts = Some(recording.facts);
        }

        let mut samples = vec![Vec::new(); self.given.len()];
        for exchange in recording.exchanges() {
            if let Some((class, outcome)) = exchange.origin.class().zip(exchange.outcome) {
                samples[class].push(outcome.service);
            }
        }
        let times = self.given.iter().zip(samples).map(|(given, samples)| {
            given.unwrap_or_else(|| ServiceTime { typical: median(samples), source })
        });
        Ok(times.collect())
    }
}

/// Never zero, as it is divided by.
fn median(mut samples: Vec<Nanos>) -> Nanos {
    samples.sort_unstable();
    samples.get(samples.len() / 2).copied().unwrap_or_default().max(Nanos(1))
}
