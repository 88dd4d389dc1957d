//! The steps that a single run and a sweep share.

use std::time::SystemTime;

use concord_base::Nanos;

use crate::driver::Driver;
use crate::measure::{self, Conditions, Stalls};
use crate::model::Simulation;
use crate::network::Network;
use crate::objective::Limit;
use crate::replay::Replay;
use crate::report::{self, Run, Setup, StallFloor};
use crate::service_time::Calibrator;
use crate::workload::{Protocol, check_objective};
use crate::{Error, Event, Experiment, Objective, Observer, Rate, Target, machine};

/// A run gets a note if its number of requests is off by more than this share, and also by more
/// than `RATE_DEVIATIONS` standard deviations of a Poisson count.
const RATE_TOLERANCE: f64 = 0.05;
const RATE_DEVIATIONS: f64 = 4.0;

/// An experiment in progress.
pub(crate) struct Runner<'a> {
    pub(crate) experiment: &'a Experiment,
    pub(crate) driver: Box<dyn Driver + 'a>,
    pub(crate) calibrator: Calibrator<'a>,
    client: Option<report::Client>,
    started: SystemTime,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(experiment: &'a Experiment) -> Result<Self, Error> {
        for objective in &experiment.objectives {
            check_objective(objective, &experiment.workload.classes).map_err(Error::Usage)?;
        }
        match (experiment.workload.is_http(), experiment.target.is_http(), &experiment.baseline) {
            (true, false, _) => {
                return Err(Error::Usage(format!(
                    "{} is for an http:// or https:// URL",
                    experiment.workload.name
                )));
            }
            (false, true, _) => {
                return Err(Error::Usage(format!(
                    "{} is not for HTTP: each class needs a `path`",
                    experiment.workload.name
                )));
            }
            (true, true, Some(_)) => {
                return Err(Error::Usage(
                    "HTTP requests cannot be replayed in a --baseline".to_owned(),
                ));
            }
            _ => {}
        }
        let (driver, client): (Box<dyn Driver>, _) = match &experiment.target {
            Target::Replay(command) => (Box::new(Replay::new(experiment, command)), None),
            Target::Model(model) => (Box::new(Simulation { model: &**model, experiment }), None),
            Target::Network(endpoint) => {
                let network = Network::new(experiment, endpoint)?;
                let client = network.client.clone();
                (Box::new(network), Some(client))
            }
        };
        let runner = Self {
            experiment,
            driver,
            calibrator: Calibrator::new(experiment),
            client,
            started: SystemTime::now(),
        };
        let untimed = (0..)
            .zip(&experiment.workload.classes)
            .find(|&(class, _)| !runner.calibrator.will_know(class));
        if let (Target::Model(_), Some((_, class))) = (&experiment.target, untimed) {
            return Err(Error::Usage(format!(
                "the service time of {} is not known: give it in the workload file, or name a server to measure it on with --baseline",
                class.name
            )));
        }
        match runner.unusable_objective() {
            Some(problem) if !experiment.objectives.is_empty() => Err(Error::Usage(problem)),
            _ => Ok(runner),
        }
    }

    /// Explains why some objective cannot be judged, if one cannot.
    pub(crate) fn unusable_objective(&self) -> Option<String> {
        let Experiment { workload, target, .. } = self.experiment;
        let mut untimed = workload
            .classes
            .iter()
            .enumerate()
            .filter(|&(class, _)| !self.calibrator.will_know(class));
        let needs_time = |objective: &&Objective| matches!(objective.limit, Limit::Slowdown(_));
        let (class, objective) = untimed.find_map(|(_, class)| {
            self.experiment
                .objectives()
                .iter()
                .filter(needs_time)
                .find(|objective| objective.binds(&class.name))
                .map(|objective| (&class.name, objective.bound()))
        })?;
        Some(format!(
            "{target} reports no service times, so `{objective}` cannot be judged for a class such as {class}: \
             give limits in time, as in --slo 'p95<=500us'"
        ))
    }

    /// Measures the stalls of those cores on this machine that the run's timing depends on.
    pub(crate) fn stall_floor(&self, observer: &mut Observer<'_>) -> StallFloor {
        if let Target::Model(model) = &self.experiment.target {
            return model.stalls().floor();
        }
        observer.announce(Event::Stage("measuring the machine's stalls"));
        Stalls::measure(
            &self.client.as_ref().map_or_else(measure::every_core, report::Client::placement),
        )
        .floor()
    }

    /// Calibrates, runs the server under load, checks its replies and sums up.
    pub(crate) fn run(
        &mut self,
        rate: Rate,
        duration: Nanos,
        seed: u64,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        let service_times = &self.calibrator.calibrate(
            &mut *self.driver,
            rate.requests_in(duration),
            duration,
            observer,
        )?;
        let (workload, objectives) = (&self.experiment.workload, self.experiment.objectives());
        self.driver.loaded(
            Conditions {
                workload,
                objectives,
                pooled: self.experiment.pooled,
                service_times,
                rate,
                duration,
                seed,
            },
            observer,
        )
    }

    /// The set-up, with notes on how to read `run`.
    pub(crate) fn setup(
        &self,
        kind: report::Kind,
        stall_floor: StallFloor,
        run: Option<&Run>,
    ) -> Setup {
        let Experiment { workload, target, baseline, seed, label, .. } = self.experiment;
        Setup {
            version: report::VERSION,
            kind,
            label: label.clone(),
            workload: workload.name.clone(),
            arrivals: workload.arrivals.to_string(),
            mode: target.mode(),
            target: target.to_string(),
            server: self.driver.facts().map(report::Server::new),
            client: self.client.clone(),
            baseline: baseline.as_ref().map(ToString::to_string),
            seed: *seed,
            machine: machine::describe(),
            started_unix_s: self
                .started
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_secs(),
            stall_floor,
            notes: self.notes(run),
        }
    }

    fn notes(&self, run: Option<&Run>) -> Vec<String> {
        let Experiment { workload, baseline, .. } = self.experiment;
        let mut notes = Vec::from_iter(workload.notes().chain(self.unusable_objective()));
        notes.extend(run.and_then(rate_mismatch));
        if let Some((advised, facts)) = workload.advised_quantum.zip(self.driver.facts())
            && facts.quantum != Some(advised)
            && !matches!(self.experiment.target, Target::Model(_))
        {
            let name = &workload.name;
            notes.push(format!(
                "{name} is meant for a quantum of {advised}: give the server --quantum {advised}"
            ));
        }
        if baseline.is_some() && workload.protocol == Protocol::Synthetic {
            notes.push(
                "the baseline was not run: synthetic requests state their own work".to_owned(),
            );
        }
        if self
            .calibrator
            .baseline
            .as_ref()
            .and_then(Driver::facts)
            .is_some_and(|facts| facts.has_probes)
        {
            notes
                .push("the baseline has probes, so the slowdowns hide what probes cost".to_owned());
        }
        for (name, _) in
            run.iter().flat_map(|run| &run.classes).filter(|(_, class)| class.summary.samples == 0)
        {
            notes.push(format!(
                "no {name} request came after the warm-up, so none was judged: run for longer"
            ));
        }
        notes
    }
}

/// Part of a trace, or a few large bursts, can be far from the mean rate that the run is labelled with.
fn rate_mismatch(run: &Run) -> Option<String> {
    let (expected, sent) = (run.rate.0 * run.duration_s, run.overall.counts.sent as f64);
    let allowed = (RATE_TOLERANCE * expected).max(RATE_DEVIATIONS * expected.sqrt());
    (!run.interrupted && (sent - expected).abs() > allowed).then(|| {
        format!(
            "requests really arrived at {}, not {}: these arrivals need a longer --duration to even out",
            Rate(sent / run.duration_s),
            run.rate
        )
    })
}
