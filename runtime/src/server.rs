//! Starting a server, and stopping it.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use concord_net::replay::Injector;
use concord_net::sockets::{Listener, Sockets};
use concord_net::{ServerFacts, Transport};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::bell::DOORBELL;
use crate::cores::{self, Shared};
use crate::metrics::Metrics;
use crate::plan::{Machine, Plan};
use crate::recording::Recording;
use crate::stats::Counters;
use crate::{Error, Handler, Options, Stats, arch, log, network};

/// A whole server's `main`: reads [`Options`] from the command line, calls [`serve`], and prints
/// any error.
pub fn main<H: Handler>(setup: impl FnOnce() -> H) -> ExitCode {
    let setup = || Ok::<_, std::convert::Infallible>(setup());
    serve(&clap::Parser::parse(), setup).map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}

/// Checks `options`, calls `setup` once, and serves requests with the handler that it returns.
///
/// Returns, having dropped the handler, when the requests run out or on SIGINT or SIGTERM. Requests
/// that have arrived are answered first; a second signal ends the process at once.
pub fn serve<H: Handler, E: Display>(
    options: &Options,
    setup: impl FnOnce() -> Result<H, E>,
) -> Result<Stats, Error> {
    let recording = Recording::from_env()?;
    let undisturbed = recording.as_ref().map(|recording| recording.undisturbed(options));
    let options = undisturbed.as_ref().unwrap_or(options);
    let mut plan = Plan { recording, ..Plan::new(options, &Machine::detect()?)? };
    let source = Source::choose(options)?;
    // Nothing rings a bell when a scheduled request is due.
    plan.busy_poll |= matches!(source, Source::Replay(_));
    let metrics = options.network.metrics.map(Metrics::bind).transpose()?;
    plan.warn();
    let draining = drain_on_signals().map_err(Error::system("handle signals"))?;
    let (handler, plans) = (Arc::new(setup().map_err(Error::setup)?), plan.groups());
    let shared = plans.iter().map(|plan| Shared::new(plan, &handler, draining.clone()));
    let shared = shared.collect::<Result<Vec<_>, _>>()?;
    let counters: Vec<_> = shared.iter().map(|shared| shared.counters.clone()).collect();
    let (mut transports, mut announcements) = source.into_transports(&plans, &counters)?;
    announcements.extend(metrics.as_ref().map(|metrics| metrics.announcement.clone()));
    let _metrics = metrics.map(|metrics| metrics.serve(counters.clone())).transpose()?;
    let facts = ServerFacts {
        dispatchers: plan.dispatchers as u32,
        workers: plan.scheduler.workers as u32,
        dispatcher_works: plan.scheduler.dispatcher_works,
        quantum: plan.scheduler.quantum,
        has_probes: arch::probe::process_has_probes(),
    };
    transports.iter_mut().for_each(|transport| transport.open(&facts));
    run_groups(&plans, &shared, transports, || {
        announcements.iter().for_each(|line| log::line(format_args!("{line}")))
    })?;
    plan.recording.as_deref().map_or(Ok(()), Recording::save)?;
    let stats = Counters::total(&counters).snapshot();
    if stats.panicked + stats.stuck > 0 {
        eprintln!(
            "warning: {} request(s) panicked or threw, and {} got stuck",
            stats.panicked, stats.stuck
        );
    }
    Ok(stats)
}

/// The calling thread watches the first group. If one cannot start, the others are drained.
fn run_groups(
    plans: &[Plan],
    shared: &[Shared],
    transports: Transports,
    on_start: impl Fn() + Sync,
) -> Result<(), Error> {
    let starting = AtomicUsize::new(plans.len());
    let give_up = |_: &Error| {
        shared[0].draining.store(true, Relaxed);
        DOORBELL.ring(u32::MAX);
    };
    let run = &|(group, transport): (usize, Box<dyn Transport>)| {
        let on_start = || (starting.fetch_sub(1, Relaxed) == 1).then(&on_start).unwrap_or_default();
        cores::run(&plans[group], &shared[group], transport, on_start).inspect_err(give_up)
    };
    std::thread::scope(|scope| {
        let mut groups = transports.into_iter().enumerate();
        let first = groups.next().expect("there is a dispatcher");
        let spawn = |group| {
            std::thread::Builder::new()
                .name("concord-watch".into())
                .spawn_scoped(scope, move || run(group))
        };
        let others = groups.map(spawn).collect::<Result<Vec<_>, _>>();
        let others = others.map_err(Error::system("start a thread")).inspect_err(give_up)?;
        run(first)?;
        others.into_iter().try_for_each(|other| other.join().expect("a watchdog does not panic"))
    })
}

/// One for each dispatcher.
type Transports = Vec<Box<dyn Transport>>;

/// Where requests come from. It is settled before the application's set-up, which may be slow.
enum Source {
    Replay(Injector),
    Network(Vec<(Listener, String)>),
}

impl Source {
    fn choose(options: &Options) -> Result<Self, Error> {
        match (Injector::from_env().map_err(Error::usage)?, options.network.has_listeners()) {
            (Some(injector), false) => Ok(Self::Replay(injector)),
            (None, true) => network::bind(&options.network).map(Self::Network),
            (Some(_), true) => {
                Err(Error::usage("a replay uses no network: start the server without an address"))
            }
            (None, false) => Err(Error::usage(
                "this server has no source of requests: give it an address, such as `--tcp 9000`, or \
                 start it with `concord load --workload W --rate R -- SERVER`",
            )),
        }
    }

    /// Also returns the lines to log once the server is ready.
    fn into_transports(
        self,
        plans: &[Plan],
        counters: &[Arc<Counters>],
    ) -> Result<(Transports, Vec<String>), Error> {
        let (listeners, announcements): (Vec<_>, _) = match self {
            Self::Replay(injector) => {
                let injectors = injector.split(plans.len()).map_err(Error::usage)?;
                return Ok((
                    injectors.into_iter().map(|one| Box::new(one) as _).collect(),
                    Vec::new(),
                ));
            }
            Self::Network(bound) => bound.into_iter().unzip(),
        };
        let open = || {
            let mut shared = listeners
                .into_iter()
                .map(|listener| listener.share(plans.len()))
                .collect::<Result<Vec<_>, _>>()?;
            let open =
                |(plan, counters): (&Plan, &Arc<Counters>)| {
                    let limits = plan.network.as_ref().expect("listeners come with limits").limits;
                    let own = shared.iter_mut().filter_map(Vec::pop).collect();
                    Ok(Box::new(Sockets::new(
                        own,
                        limits,
                        DOORBELL.waker()?,
                        counters.sockets.clone(),
                    )?) as _)
                };
            plans.iter().zip(counters).map(open).collect::<std::io::Result<_>>()
        };
        Ok((open().map_err(Error::system("set up the sockets"))?, announcements))
    }
}

fn drain_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let draining = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, draining.clone())?;
        signal_hook::flag::register(signal, draining.clone())?;
        // SAFETY: ringing uses only atomics and system calls, as a signal handler may.
        unsafe { signal_hook::low_level::register(signal, || DOORBELL.ring(u32::MAX))? };
    }
    Ok(draining)
}
