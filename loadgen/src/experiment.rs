//! A workload against a server: the steps that a single run and a sweep share.

use concord_dispatcher::Nanos;
use concord_net::ServerFacts;

use crate::exchange::{Exchange, quote};
use crate::measure::{self, Conditions};
use crate::replay::{Plan, Recording, Supervisor};
use crate::report::{self, LoadReport, Point, Run, Setup, StallFloor};
use crate::service_time::Calibrator;
use crate::workload::{Protocol, check_objective};
use crate::{Error, Objective, Rate, ServerCommand, Workload, check};

/// What to measure. Start from [`Experiment::new`] and set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Experiment {
    /// The requests.
    pub workload: Workload,
    /// The server, which is started afresh for every run.
    pub server: ServerCommand,
    /// The same server built without probes, for measuring service times.
    pub baseline: Option<ServerCommand>,
    /// Used instead of the workload's own objectives, if there are any.
    pub objectives: Vec<Objective>,
    /// Decides the arrivals and the requests.
    pub seed: u64,
    /// How long a server may go without answering before it counts as hung.
    pub timeout: Nanos,
    /// Names the result in comparisons.
    pub label: Option<String>,
}

/// News from a running experiment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A step has begun.
    Stage(&'a str),
    /// Sent a few times a second while a server runs, whose cores the observer must not use up.
    Progress {
        /// Requests answered so far.
        answered: u64,
        /// Requests in this run.
        total: u64,
    },
    /// A line that the server printed, and that no earlier server of the experiment did.
    ServerOutput(&'a str),
    /// A sweep has measured one more point.
    Point(&'a Point),
}

impl Experiment {
    /// The seed, unless another is set.
    pub const DEFAULT_SEED: u64 = 1;
    /// The timeout, unless another is set.
    pub const DEFAULT_TIMEOUT: Nanos = Nanos::from_millis(10_000);

    /// An experiment with the workload's own objectives and no baseline.
    pub fn new(workload: Workload, server: ServerCommand) -> Self {
        let (seed, timeout) = (Self::DEFAULT_SEED, Self::DEFAULT_TIMEOUT);
        Self {
            workload,
            server,
            baseline: None,
            objectives: Vec::new(),
            seed,
            timeout,
            label: None,
        }
    }

    /// Runs the workload at `rate` for `duration`.
    pub fn load(
        &self,
        rate: Rate,
        duration: Nanos,
        mut observer: impl FnMut(Event<'_>),
    ) -> Result<LoadReport, Error> {
        if rate.requests_in(duration) < 1.0 {
            let advice = "is less than one request: raise the rate or the duration";
            return Err(Error::Usage(format!("{rate} for {duration} {advice}")));
        }
        let mut bench = Bench::new(self, &mut observer)?;
        let run = bench.run(rate, duration, self.seed)?;
        Ok(LoadReport { setup: bench.setup(report::Kind::Load, &run), run })
    }

    fn objectives(&self) -> &[Objective] {
        if self.objectives.is_empty() { &self.workload.objectives } else { &self.objectives }
    }

    /// Has `command` play `plan`, and insists on a whole preload and on right replies.
    pub(crate) fn play(
        &self,
        supervisor: &mut Supervisor<'_>,
        command: &ServerCommand,
        plan: Plan,
    ) -> Result<Recording, Error> {
        let recording = supervisor.run(command, plan)?;
        let is_preload = |exchange: &Exchange<'_>| exchange.origin.class().is_none();
        if let Some(unfinished) =
            recording.exchanges().take_while(is_preload).find(|one| one.completed().is_none())
        {
            let message = unfinished.outcome.map(|outcome| quote(outcome.reply, outcome.reply_len));
            let problem = format!(
                "did not complete {}: {}",
                unfinished.describe(&self.workload),
                message.as_deref().unwrap_or("it gave no answer")
            );
            return Err(Error::Server { command: command.to_string(), problem });
        }
        check::replies(&self.workload, recording.exchanges())?;
        Ok(recording)
    }
}

/// An experiment in progress.
pub(crate) struct Bench<'a> {
    experiment: &'a Experiment,
    pub(crate) supervisor: Supervisor<'a>,
    pub(crate) calibrator: Calibrator<'a>,
    stall_floor: StallFloor,
    /// From the latest run.
    facts: ServerFacts,
}

impl<'a> Bench<'a> {
    pub(crate) fn new(
        experiment: &'a Experiment,
        observer: &'a mut dyn FnMut(Event<'_>),
    ) -> Result<Self, Error> {
        for objective in &experiment.objectives {
            check_objective(objective, &experiment.workload.classes).map_err(Error::Usage)?;
        }
        observer(Event::Stage("measuring the machine's stalls"));
        Ok(Self {
            experiment,
            supervisor: Supervisor::new(experiment.timeout, observer),
            calibrator: Calibrator::new(experiment),
            stall_floor: measure::stall_floor(),
            facts: ServerFacts::default(),
        })
    }

    /// Calibrates, runs the server under load, checks its replies and sums up.
    pub(crate) fn run(&mut self, rate: Rate, duration: Nanos, seed: u64) -> Result<Run, Error> {
        let Experiment { workload, server, .. } = self.experiment;
        let plan = Plan::loaded(workload, rate, duration, seed)?;
        let service_times = &self.calibrator.calibrate(&mut self.supervisor)?;
        self.supervisor.announce(Event::Stage(&format!("{rate} for {duration}")));
        let recording = self.experiment.play(&mut self.supervisor, server, plan)?;
        self.facts = recording.facts;
        let objectives = self.experiment.objectives();
        let conditions = Conditions { workload, objectives, service_times, rate, duration };
        Ok(measure::run(&conditions, recording.exchanges()))
    }

    /// The set-up, with notes on how to read `run`.
    pub(crate) fn setup(self, kind: report::Kind, run: &Run) -> Setup {
        let Experiment { workload, server, baseline, seed, label, .. } = self.experiment;
        Setup {
            version: report::VERSION,
            kind,
            label: label.clone(),
            workload: workload.name.clone(),
            mode: "replay: no network".to_owned(),
            server: report::Server::new(server.to_string(), self.facts),
            baseline: baseline.as_ref().map(ToString::to_string),
            seed: *seed,
            notes: self.notes(run),
            stall_floor: self.stall_floor,
        }
    }

    fn notes(&self, run: &Run) -> Vec<String> {
        let Experiment { workload, baseline, .. } = self.experiment;
        let mut notes = Vec::new();
        if let Some(advised) = workload.advised_quantum.filter(|&q| Some(q) != self.facts.quantum) {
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
        if self.calibrator.baseline_facts.is_some_and(|facts| facts.has_probes) {
            notes
                .push("the baseline has probes, so the slowdowns hide what probes cost".to_owned());
        }
        for (name, _) in run.classes.iter().filter(|(_, class)| class.summary.samples == 0) {
            notes.push(format!(
                "no {name} request came after the warm-up, so none was judged: run for longer"
            ));
        }
        notes
    }
}
