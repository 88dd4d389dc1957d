//! Replay: each run starts a server and hands it all its requests in shared memory.

mod burst;
mod command;
mod exchange;
mod output;
mod process;
mod request_list;
mod size;

use concord_base::Nanos;
use concord_net::{ServerFacts, Status, kv};

pub use self::burst::Burst;
pub use self::command::ServerCommand;
pub(crate) use self::exchange::Exchange;
use self::process::Supervisor;
use self::request_list::RequestList;
use crate::driver::{Driver, Timing};
use crate::measure::{Conditions, CpuLoss, Meter};
use crate::observer::Observer;
use crate::report::Run;
use crate::write_guard::{self, WriteGuard};
use crate::{Error, Experiment, Rate, check};

pub(crate) struct Replay<'a> {
    experiment: &'a Experiment,
    command: &'a ServerCommand,
    /// A failed request is an error in a baseline. Its time is not a service time, and a baseline
    /// has no run under load that would report the failure.
    is_baseline: bool,
    /// A fresh server may still open a database that has data.
    guard: WriteGuard,
    /// How the server described itself in the latest run.
    facts: Option<ServerFacts>,
    /// What was taken from it then.
    cpu_losses: Vec<CpuLoss>,
}

impl<'a> Replay<'a> {
    pub(crate) fn new(experiment: &'a Experiment, command: &'a ServerCommand) -> Self {
        Self {
            experiment,
            command,
            is_baseline: false,
            guard: WriteGuard::new(experiment),
            facts: None,
            cpu_losses: Vec::new(),
        }
    }

    pub(crate) fn of_baseline(experiment: &'a Experiment) -> Option<Self> {
        Some(Self { is_baseline: true, ..Self::new(experiment, experiment.baseline.as_ref()?) })
    }

    /// Fails on the first of `exchanges` that was not completed.
    fn require_completed<'e>(
        &self,
        mut exchanges: impl Iterator<Item = Exchange<'e>>,
    ) -> Result<(), Error> {
        match exchanges.find(|exchange| exchange.completed().is_none()) {
            Some(first) => Err(Error::Server {
                target: self.command.to_string(),
                problem: format!("did not complete {}", first.explain(&self.experiment.workload)),
            }),
            None => Ok(()),
        }
    }

    /// Fails if `list` would change a value that is not ours. A separate server process answers the
    /// reads, so that they do not warm up the one that is measured.
    fn check_keys(&mut self, list: &RequestList, observer: &mut Observer<'_>) -> Result<(), Error> {
        let Experiment { workload, timeout, .. } = self.experiment;
        let check_read = |(key, read): (&Vec<u8>, Exchange<'_>)| {
            let Some(outcome) = read.completed() else {
                let reply = read.outcome.map_or(&[][..], |outcome| outcome.reply);
                let problem = write_guard::unreadable(key, reply);
                return Err(Error::Server { target: self.command.to_string(), problem });
            };
            match kv::Reply::decode(outcome.reply) {
                Ok(reply @ (kv::Reply::Missing | kv::Reply::Value(_))) => {
                    write_guard::check_may_change(
                        workload,
                        key,
                        reply,
                        outcome.reply_len - outcome.reply.len(),
                    )
                }
                _ => Err(Error::WrongReply {
                    request: read.describe(workload),
                    problem: check::no_answer(outcome.reply, outcome.reply_len),
                }),
            }
        };
        self.guard.check(
            observer,
            |sink| list.keyed_requests().try_for_each(sink),
            |keys, observer| {
                let reads = RequestList::inspecting(workload, keys)?;
                Supervisor::new(*timeout, observer).run(self.command, &reads)?;
                observer.check_interrupted()?;
                keys.iter().zip(reads.exchanges()).try_for_each(check_read)
            },
        )
    }

    /// Has a fresh server answer `list`, and fails if the preload is incomplete or a reply is
    /// wrong. Returns when the run was interrupted, if it was.
    fn play(
        &mut self,
        list: &mut RequestList,
        observer: &mut Observer<'_>,
    ) -> Result<Option<Nanos>, Error> {
        let Experiment { workload, timeout, .. } = self.experiment;
        let mut supervisor = Supervisor::new(*timeout, observer);
        self.facts = Some(supervisor.run(self.command, list)?);
        self.cpu_losses = supervisor.cpu_losses;
        let interrupted_at = match observer.check_interrupted() {
            Ok(()) => None,
            Err(interrupted) => Some(list.cut_short().ok_or(interrupted)?),
        };
        self.require_completed(
            list.exchanges().take_while(|exchange| exchange.origin.class.is_none()),
        )?;
        check::replay(workload, list.exchanges())?;
        Ok(interrupted_at)
    }
}

/// How long a server's own requests can keep it from looking for new ones.
fn longest_busy(
    facts: ServerFacts,
    Conditions { workload, service_times, .. }: &Conditions<'_>,
) -> Nanos {
    let typical = service_times.iter().flatten().flat_map(|time| time.by_tenth);
    let longest = typical.fold(workload.most_work(), Nanos::max);
    facts.quantum.filter(|_| facts.has_probes).map_or(longest, |quantum| quantum.min(longest)) * 2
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
        let mut list = self.in_order(requests)?;
        let mut replay = Replay::new(self, server);
        replay.play(&mut list, observer)?;
        observer.check_interrupted()?;
        replay.require_completed(list.exchanges())
    }

    /// Fails if [`play_in_order`](Self::play_in_order) would change a value that Concord did not write, unless
    /// [`overwrite`](Self::overwrite) is set. It starts `server` once, to read those keys.
    pub fn check_keys_in_order(
        &self,
        server: &ServerCommand,
        requests: impl Iterator<Item = (usize, u64)>,
        observer: &mut Observer<'_>,
    ) -> Result<(), Error> {
        Replay::new(self, server).check_keys(&self.in_order(requests)?, observer)
    }

    fn in_order(&self, requests: impl Iterator<Item = (usize, u64)>) -> Result<RequestList, Error> {
        RequestList::unloaded(
            &self.workload,
            requests.map(|(class, seed)| (class, Some(seed))),
            self.seed,
        )
    }
}

impl Driver for Replay<'_> {
    fn unloaded(
        &mut self,
        classes: &[usize],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Timing>, Error> {
        let mut list = RequestList::unloaded(
            &self.experiment.workload,
            classes.iter().map(|&class| (class, None)),
            self.experiment.seed,
        )?;
        self.check_keys(&list, observer)?;
        self.play(&mut list, observer)?;
        if self.is_baseline {
            let has_failed = |exchange: &Exchange<'_>| {
                exchange.outcome.is_some_and(|outcome| outcome.status == Status::Failed)
            };
            self.require_completed(list.exchanges().filter(has_failed))?;
        }
        let timing = |exchange: Exchange<'_>| {
            let (class, outcome) = exchange.origin.class.zip(exchange.outcome)?;
            Some(Timing {
                class: class.into(),
                latency: outcome.latency,
                service: Some(outcome.service),
            })
        };
        Ok(list.exchanges().filter_map(timing).collect())
    }

    fn loaded(
        &mut self,
        conditions: Conditions<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        let (workload, mut list) = (conditions.workload, RequestList::loaded(&conditions)?);
        self.check_keys(&list, observer)?;
        observer.announce_run(&conditions);
        let interrupted_at = self.play(&mut list, observer)?;
        let mut meter = Meter::new(conditions);
        for exchange in list.exchanges() {
            if let Some(sample) = exchange.sample(workload) {
                meter.record(&sample, || exchange.explain(workload));
            }
        }
        let facts = self.facts.expect("the server has run");
        let busy = longest_busy(facts, &conditions);
        for pause in list.pauses().filter(|pause| pause.end.since(pause.start) > busy) {
            meter.record_pause(pause, facts.dispatchers.max(1) as usize);
        }
        meter.record_cpu_loss(self.cpu_losses.drain(..));
        Ok(meter.finish(interrupted_at))
    }

    fn starts_afresh(&self) -> bool {
        true
    }

    fn highest_rate(&self, duration: Nanos) -> Rate {
        // Half, because a schedule is held twice while it is being made.
        Rate(size::highest_rate(&self.experiment.workload, duration).0 / 2.0)
    }

    fn facts(&self) -> Option<ServerFacts> {
        self.facts
    }
}
