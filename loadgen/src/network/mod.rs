//! Load over a network.
//!
//! A URL's scheme picks a `transport`, which carries bytes, and a `codec`, which gives them meaning. Each thread has its own
//! share of the arrivals, and its own `Client`, which joins the two and keeps the unanswered requests `in_flight`.
//! `open_loop` drives it by the clock, and `closed_loop` by the replies. Threads share only the checker and the timeline.

mod client;
mod closed_loop;
mod codec;
mod endpoint;
mod fault;
mod in_flight;
mod open_loop;
mod options;
mod receipts;
mod reply_timeout;
mod self_check;
mod transport;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use concord_base::{Nanos, Share};

use self::client::Client;
use self::closed_loop::Caller;
use self::codec::Codec;
pub use self::endpoint::Endpoint;
use self::endpoint::Protocol;
use self::open_loop::{Outcome, Sender, SharedStatus};
pub use self::options::ClientOptions;
use self::receipts::Receipts;
pub use self::transport::dpdk::Dpdk;
pub use self::transport::tls::TlsOptions;
use self::transport::{Layout, Route};
use crate::check::OnlineChecker;
use crate::driver::{Driver, Timing};
use crate::measure::{Conditions, CpuWatch, Meter};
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
    codec: Box<dyn Codec + 'a>,
    route: Route<'a>,
    pub(crate) client: report::Client,
    checker: OnlineChecker<'a>,
    guard: WriteGuard,
    /// They take the guard's place for the user's own Redis commands.
    receipts: Option<Receipts>,
    most_work: Nanos,
    is_preloaded: bool,
    /// Whether the latest run may have left the server with work to do.
    has_backlog: bool,
}

impl<'a> Network<'a> {
    pub(crate) fn new(experiment: &'a Experiment, endpoint: &'a Endpoint) -> Result<Self, Error> {
        let (codec, route) = (codec::new(experiment, endpoint)?, Route::new(experiment, endpoint)?);
        let Experiment { client, workload, overwrite, .. } = experiment;
        let sends_commands =
            endpoint.scheme.protocol == Protocol::Redis && !workload.payloads().is_empty();
        Ok(Self {
            experiment,
            endpoint,
            client: client.resolve(
                codec.conventions(),
                route.is_lossy(),
                workload.classes.len(),
            )?,
            codec,
            route,
            checker: OnlineChecker::new(&experiment.workload, experiment.client.allow_misses),
            guard: WriteGuard::new(experiment),
            receipts: (sends_commands && !overwrite).then(Receipts::default),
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
        let workload = &self.experiment.workload;
        let (mut guard, mut receipts) = (std::mem::take(&mut self.guard), self.receipts.take());
        let requests = |sink: RequestSink<'_>| self.set_up(pace, sink).and_then(|()| run(sink));
        let checked = match &mut receipts {
            Some(receipts) => receipts.check(self, requests, observer),
            None => guard.check(observer, requests, |keys, observer| self.inspect(keys, observer)),
        };
        self.receipts = receipts;
        self.guard = guard;
        checked?;
        if self.is_preloaded && !self.has_backlog {
            return Ok(());
        }
        observer.announce(Event::Stage("preparing the server"));
        let mut caller = Caller::new(self, observer, workload.key_count())?;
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

    /// Each thread gets its own part of `meter`.
    fn run_threads<'r>(
        &'r self,
        meter: &mut Meter<'r>,
        observer: &mut Observer<'_>,
    ) -> Result<Vec<Outcome<'r>>, Error> {
        let report::Client { connections, threads, separate_classes, pipeline, .. } = self.client;
        let conditions = meter.conditions;
        let lanes = if separate_classes { conditions.workload.classes.len() } else { 1 };
        let shared = &SharedStatus {
            interruption: observer.interruption,
            has_failed: false.into(),
            answered: 0.into(),
        };
        let (ready, start) = (&Barrier::new(threads), &OnceLock::new());
        let run = move |share: Share, core: Option<usize>, meter| {
            core.map(|id| core_affinity::set_for_current(core_affinity::CoreId { id }));
            let layout = Layout { connections: share.of(connections), lanes, pipeline };
            let sender = Client::open(self, layout, MAX_IN_FLIGHT)
                .and_then(|client| Sender::new(self, client, meter, share));
            if sender.is_err() {
                shared.has_failed.store(true, Relaxed);
            }
            ready.wait();
            let outcome = sender.and_then(|sender| {
                sender.run(*start.get_or_init(|| Instant::now() + LEAD), shared)
            });
            outcome.inspect_err(|_| shared.has_failed.store(true, Relaxed))
        };
        thread::scope(|scope| {
            let (running, all_ended) = mpsc::channel::<()>();
            let spawn = |(share, core)| {
                let (running, meter) = (running.clone(), meter.split());
                scope.spawn(move || (run(share, core, meter), running).0)
            };
            let threads: Vec<_> =
                Share::all(threads).zip(self.client.placement()).map(spawn).collect();
            drop(running);
            let total = conditions.rate.requests_in(conditions.duration) as u64;
            let mut watch = CpuWatch::new(self.client.placement());
            while all_ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let now = start.get().map_or(Nanos::ZERO, |start: &Instant| start.elapsed().into());
                meter.record_cpu_loss(watch.sample(now, None));
                let latest = observer.follows_latency.then(|| meter.latest(now)).flatten();
                observer.announce(Event::Progress {
                    answered: shared.answered.load(Relaxed),
                    total,
                    latest,
                });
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

/// Writes the receipts, so that a run that fails or is interrupted leaves them too.
impl Drop for Network<'_> {
    fn drop(&mut self) {
        if let Some(receipts) = self.receipts.take() {
            // Without its receipts the next run is refused, and so nothing is lost.
            let _ = receipts.write(self);
        }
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
        let (mut meter, mut all_stats, mut interrupted_at) =
            (Meter::new(conditions), Vec::new(), None);
        for outcome in self.run_threads(&mut meter, observer)? {
            meter.merge(outcome.meter);
            all_stats.push(outcome.stats);
            interrupted_at = interrupted_at.max(outcome.interrupted_at);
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
