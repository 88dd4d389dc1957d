//! Starting a server, and stopping it.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use concord_base::stop_signals;
use concord_net::{ServerFacts, Transport};

use crate::bell::DOORBELL;
use crate::clock::Clock;
use crate::cores::{self, Shared};
use crate::metrics::Metrics;
use crate::plan::{Machine, Plan};
use crate::recording::Recording;
use crate::source::{Opened, Source};
use crate::stats::Counters;
use crate::{Error, Handler, Options, Stats, arch, log};

/// A whole server's `main`: reads [`Options`] from the command line, calls [`serve`], and prints
/// any error.
pub fn main<H: Handler>(setup: impl FnOnce() -> H) -> ExitCode {
    let setup = || Ok::<_, std::convert::Infallible>(setup());
    serve(&clap::Parser::parse(), setup).map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}

/// Checks `options`, calls `setup` once, and serves requests with the handler that it returns.
///
/// Returns, having dropped the handler, when the requests run out or on SIGINT or SIGTERM. Requests
/// that have arrived are answered first; a second signal, 250 ms or more later, ends the process at once.
pub fn serve<H: Handler, E: Display>(
    options: &Options,
    setup: impl FnOnce() -> Result<H, E>,
) -> Result<Stats, Error> {
    let recording = Recording::from_env()?;
    let undisturbed = recording.as_ref().map(|recording| recording.undisturbed(options));
    let options = undisturbed.as_ref().unwrap_or(options);
    let mut plan = Plan { recording, ..Plan::new(options, &Machine::detect()?)? };
    let source = Source::choose(options, &plan)?;
    // Nothing rings a bell when a scheduled request is due, or when DPDK has one.
    plan.busy_poll |= matches!(source, Source::Replay(_)) || options.network.dpdk.is_some();
    let metrics = options.network.metrics.map(Metrics::bind).transpose()?;
    plan.warn();
    plan.start_lazy_unmapping()?;
    let draining = drain_on_signals().map_err(Error::system("handle signals"))?;
    let (handler, plans) = (Arc::new(setup().map_err(Error::setup)?), plan.groups());
    let clock = Clock::for_cpus(&plan.cpus);
    let shared = plans.iter().map(|plan| Shared::new(plan, clock, &handler, draining.clone()));
    let shared = shared.collect::<Result<Vec<_>, _>>()?;
    if plan.has_callbacks {
        cores::panic_hook::install();
    }
    let counters: Vec<_> = shared.iter().map(|shared| shared.counters.clone()).collect();
    let Opened { mut transports, mut announcements, xdp: _xdp } =
        source.open(options, &plans, &counters)?;
    announcements.extend(metrics.as_ref().map(|metrics| metrics.announcement.clone()));
    let _metrics = metrics
        .map(|metrics| metrics.serve(counters.clone(), options.fast_path.clone(), handler.clone()))
        .transpose()?;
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
    transports: Vec<Box<dyn Transport>>,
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

fn drain_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let draining = Arc::new(AtomicBool::new(false));
    stop_signals::handle(&draining)?;
    for signal in stop_signals::SIGNALS {
        // SAFETY: ringing uses only atomics and system calls, as a signal handler may.
        unsafe { signal_hook::low_level::register(signal, || DOORBELL.ring(u32::MAX))? };
    }
    Ok(draining)
}
