//! Load over UDP and TCP, in Concord's native protocol or in Redis's.
//!
//! Each thread has its own share of the arrivals, and its own `Client`: a `transport` of sockets or DPDK, and
//! `in_flight` for the unanswered requests. `open_loop` drives it by the clock, and `closed_loop` by the
//! replies. Threads share only the `OnlineChecker`.

mod client;
mod closed_loop;
mod connect;
mod datagrams;
mod dpdk;
mod endpoint;
mod in_flight;
mod open_loop;
mod options;
mod receipts;
mod redis;
mod reply_timeout;
mod self_check;
mod sockets;
mod transport;

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use concord_base::{Nanos, Share};

use self::client::Client;
use self::closed_loop::Caller;
pub use self::dpdk::Dpdk;
pub use self::endpoint::Endpoint;
pub(crate) use self::endpoint::Scheme;
use self::open_loop::{Outcome, Sender, SharedStatus};
pub use self::options::ClientOptions;
use self::receipts::Receipts;
use crate::check::OnlineChecker;
use crate::driver::{Driver, Timing};
use crate::measure::Conditions;
use crate::observer::TICK;
use crate::report::{self, Run};
use crate::workload::{Generator, Verb};
use crate::write_guard::{RequestSink, WriteGuard};
use crate::{Error, Event, Experiment, Observer, Rate};

/// The capacity of each thread's `InFlight`.
const MAX_IN_FLIGHT: usize = 1 << 18;
/// This is more than a thread can send, so that only a mistake is refused.
const MAX_RATE_PER_THREAD: f64 = 1e7;
/// Time for every thread to wake before the clock starts.
const LEAD: Duration = Duration::from_millis(5);

pub(crate) struct Network<'a> {
    experiment: &'a Experiment,
    endpoint: &'a Endpoint,
    pub(crate) client: report::Client,
    checker: OnlineChecker<'a>,
    guard: WriteGuard,
    /// For the user's own Redis commands, once their keys have been checked.
    receipts: Option<Receipts<'a>>,
    most_work: Nanos,
    is_preloaded: bool,
    /// Whether the latest run may have left the server with work to do.
    has_backlog: bool,
}

impl<'a> Network<'a> {
    pub(crate) fn new(experiment: &'a Experiment, endpoint: &'a Endpoint) -> Result<Self, Error> {
        if endpoint.scheme == Scheme::Redis {
            redis::check_workload(&experiment.workload).map_err(Error::Usage)?;
        }
        Ok(Self {
            experiment,
            endpoint,
            client: experiment
                .client
                .resolve(endpoint.scheme, experiment.workload.classes.len())?,
            checker: OnlineChecker::new(&experiment.workload, experiment.client.allow_misses),
            guard: WriteGuard::new(experiment),
            receipts: None,
            most_work: experiment.workload.most_work(),
            is_preloaded: false,
            has_backlog: false,
        })
    }

    /// Brings the server to the state that a run starts from, unless that or the run would change a value
    /// that is not ours. `run` lists the run's requests. See [`Generator::preload`] for `pace`.
    fn prepare(
        &mut self,
        pace: Option<(Rate, Nanos)>,
        run: impl FnOnce(RequestSink<'_>) -> Result<(), Error>,
        observer: &mut Observer<'_>,
    ) -> Result<(), Error> {
        let Experiment { workload, overwrite, .. } = self.experiment;
        let sends_commands =
            self.endpoint.scheme == Scheme::Redis && !workload.payloads().is_empty();
        if sends_commands && !overwrite && self.receipts.is_none() {
            self.receipts = Some(Receipts::check(self.experiment, self.endpoint, observer)?);
        }
        let mut guard = std::mem::take(&mut self.guard);
        let checked = guard.check(
            observer,
            |sink| self.set_up(pace, sink).and_then(|()| run(sink)),
            |keys, observer| self.inspect(keys, observer),
        );
        self.guard = guard;
        checked?;
        if self.is_preloaded && !self.has_backlog {
            return Ok(());
        }
        observer.announce(Event::Stage("preparing the server"));
        let mut caller =
            Caller::new(self, observer, workload.key_space().map_or(0, |keys| keys.count))?;
        self.set_up(pace, &mut |request| caller.call(request))?;
        caller.finish()?;
        // A trace's keys depend on how far it is played.
        self.is_preloaded = !workload.is_traced();
        self.has_backlog = false;
        Ok(())
    }

    /// The requests of [`prepare`](Self::prepare).
    fn set_up(&self, pace: Option<(Rate, Nanos)>, send: RequestSink<'_>) -> Result<(), Error> {
        let Experiment { workload, seed, .. } = self.experiment;
        let mut generator = Generator::new(workload, *seed, Share::WHOLE);
        if self.has_backlog {
            send(generator.of_class(0))?;
        }
        if self.is_preloaded { Ok(()) } else { generator.preload(pace, send) }
    }

    fn run_threads<'r>(
        &'r self,
        conditions: Conditions<'r>,
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Outcome<'r>>, Error> {
        let report::Client { connections, threads, separate_classes, .. } = self.client;
        let lanes = if separate_classes { conditions.workload.classes.len() } else { 1 };
        let mut shares: Vec<Vec<OwnedFd>> = (0..threads).map(|_| Vec::new()).collect();
        for (index, socket) in self.open_sockets(connections)?.into_iter().enumerate() {
            shares[index % threads].push(socket);
        }
        let shared = &SharedStatus {
            interruption: observer.interruption,
            has_failed: false.into(),
            answered: 0.into(),
        };
        let (ready, start) = (&Barrier::new(threads), &OnceLock::new());
        let run = move |index, core: Option<usize>, sockets| {
            core.map(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
            let client = self.transport(sockets, lanes).map(|transport| {
                Client::new(self.endpoint, &self.checker, transport, MAX_IN_FLIGHT)
            });
            let sender = client.and_then(|client| {
                Sender::new(self, client, conditions, Share { index, count: threads })
            });
            ready.wait();
            let outcome = sender.and_then(|sender| {
                sender.run(*start.get_or_init(|| Instant::now() + LEAD), shared)
            });
            outcome.inspect_err(|_| shared.has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            let (running, all_ended) = mpsc::channel::<()>();
            let spawn = |(index, (core, sockets))| {
                let running = running.clone();
                scope.spawn(move || (run(index, core, sockets), running).0)
            };
            let threads: Vec<_> =
                (0..).zip(self.client.placement().into_iter().zip(shares)).map(spawn).collect();
            drop(running);
            let total = conditions.rate.requests_in(conditions.duration) as u64;
            while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                observer
                    .announce(Event::Progress { answered: shared.answered.load(Relaxed), total });
            }
            threads
                .into_iter()
                .map(|thread| {
                    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        })
    }
}

impl Driver for Network<'_> {
    fn unloaded(
        &mut self,
        classes: &[usize],
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Timing>, Error> {
        let Experiment { workload, seed, .. } = self.experiment;
        let requests = |send: RequestSink<'_>| {
            let mut generator = Generator::new(workload, *seed, Share::WHOLE);
            classes.iter().try_for_each(|&class| send(generator.of_class(class)))
        };
        self.prepare(None, requests, observer)?;
        let mut caller = Caller::new(self, observer, classes.len() as u64)?;
        requests(&mut |request| caller.call(request))?;
        let timings = caller.finish()?;
        self.is_preloaded &= !workload.uses(Verb::Delete);
        Ok(timings)
    }

    fn loaded(
        &mut self,
        conditions: Conditions<'_>,
        observer: &mut Observer<'_>,
    ) -> Result<Run, Error> {
        let (Conditions { workload, rate, duration, .. }, highest) =
            (conditions, self.highest_rate(conditions.duration));
        if rate > highest {
            return Err(Error::Usage(format!(
                "{rate} is past the limit of {highest}: lower the rate, or raise --threads"
            )));
        }
        let threads = self.client.threads;
        let requests = |sink: RequestSink<'_>| open_loop::list_requests(conditions, threads, sink);
        self.prepare(Some((rate, duration)), requests, observer)?;
        observer.check_interrupted()?;
        observer.announce_run(&conditions);
        let mut outcomes = self.run_threads(conditions, observer)?.into_iter();
        let Outcome { mut meter, stats, mut interrupted_at } =
            outcomes.next().expect("there is a thread");
        let mut all_stats = vec![stats];
        for other in outcomes {
            meter.merge(other.meter);
            all_stats.push(other.stats);
            interrupted_at = interrupted_at.max(other.interrupted_at);
        }
        let mut run = meter.finish(interrupted_at);
        run.client_check = Some(self_check::assess(&all_stats, &run));
        self.has_backlog = run.overall.counts.lost > 0;
        self.is_preloaded &= !workload.uses(Verb::Delete);
        Ok(run)
    }

    fn highest_rate(&self, _: Nanos) -> Rate {
        Rate(MAX_RATE_PER_THREAD * self.client.threads as f64)
    }
}
