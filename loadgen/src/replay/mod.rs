//! Replay: each run starts a server and hands it all its requests in shared memory.

mod burst;
mod command;
mod exchange;
mod output;
mod plan;
mod process;

use concord_dispatcher::Nanos;
use concord_net::ServerFacts;

pub use self::burst::Burst;
pub use self::command::ServerCommand;
pub(crate) use self::exchange::Exchange;
use self::plan::Plan;
use self::process::Supervisor;
use crate::driver::{Driver, Timing};
use crate::measure::{Conditions, Meter};
use crate::observer::Observer;
use crate::report::Run;
use crate::{Error, Experiment, Rate, check};

pub(crate) struct Replay<'a> {
    experiment: &'a Experiment,
    command: &'a ServerCommand,
    /// From the latest run.
    facts: Option<ServerFacts>,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(experiment: &'a Experiment, command: &'a ServerCommand) -> Self {
        Self { experiment, command, facts: None }
    }

    /// Insists on a whole preload and on right replies. Says when it was interrupted, if it was.
    fn play(
        &mut self,
        plan: &mut Plan,
        observer: &mut Observer<'_>,
    ) -> Result<Option<Nanos>, Error> {
        let Experiment { workload, timeout, .. } = self.experiment;
        self.facts = Some(Supervisor::new(*timeout, observer).run(self.command, plan)?);
        let interrupted_at = match observer.go_on() {
            Ok(()) => None,
            Err(interrupted) => Some(plan.cut_short().ok_or(interrupted)?),
        };
        let mut preload = plan.exchanges().take_while(|exchange| exchange.origin.class.is_none());
        if let Some(unfinished) = preload.find(|exchange| exchange.completed().is_none()) {
            let problem = format!("did not complete {}", unfinished.explain(workload));
            return Err(Error::Server { target: self.command.to_string(), problem });
        }
        check::replay(workload, plan.exchanges())?;
        Ok(interrupted_at)
    }
}

impl Experiment {
    /// Has a fresh `server` answer the preload, and then `requests`, one at a time. Each is
    /// given by its class and the seed that it is drawn with. All must succeed.
    pub fn play_in_order(
        &self,
        server: &ServerCommand,
        requests: impl Iterator<Item = (usize, u64)>,
        observer: &mut Observer<'_>,
    ) -> Result<(), Error> {
        let mut plan = Plan::unloaded(
            &self.workload,
            requests.map(|(class, seed)| (class, Some(seed))),
            self.seed,
        )?;
        Replay::new(self, server).play(&mut plan, observer)?;
        observer.go_on()?;
        match plan.exchanges().find(|exchange| exchange.completed().is_none()) {
            Some(failed) => Err(Error::Server {
                target: server.to_string(),
                problem: format!("did not complete {}", failed.explain(&self.workload)),
            }),
            None => Ok(()),
        }
    }
}

impl Driver for Replay<'_> {
    fn unloaded(
        &mut self,
        classes: &[usize],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Timing>, Error> {
        let mut plan = Plan::unloaded(
            &self.experiment.workload,
            classes.iter().map(|&class| (class, None)),
            self.experiment.seed,
        )?;
        self.play(&mut plan, observer)?;
        let timing = |exchange: Exchange<'_>| {
            let (class, outcome) = exchange.origin.class.zip(exchange.outcome)?;
            Some(Timing {
                class: class.into(),
                latency: outcome.latency,
                service: Some(outcome.service),
            })
        };
        Ok(plan.exchanges().filter_map(timing).collect())
    }

    fn loaded(
        &mut self,
        conditions: Conditions<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        let (workload, mut plan) = (conditions.workload, Plan::loaded(&conditions)?);
        observer.announce_run(&conditions);
        let interrupted_at = self.play(&mut plan, observer)?;
        let mut meter = Meter::new(conditions);
        for exchange in plan.exchanges() {
            if let Some(sample) = exchange.sample(workload) {
                meter.record(&sample, || exchange.explain(workload));
            }
        }
        Ok(meter.finish(interrupted_at))
    }

    fn highest_rate(&self, duration: Nanos) -> Rate {
        // Half, because a schedule is held twice while it is being made.
        Rate(plan::highest_rate(&self.experiment.workload, duration).0 / 2.0)
    }

    fn facts(&self) -> Option<ServerFacts> {
        self.facts
    }
}
