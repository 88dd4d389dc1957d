//! Starting a server, and stopping it.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_net::replay::Injector;
use concord_net::sockets::{Listener, Sockets};
use concord_net::{ServerFacts, Transport};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::bell::DOORBELL;
use crate::cores::{self, Shared};
use crate::metrics::Metrics;
use crate::plan::{Machine, Plan};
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
    let mut plan = Plan::new(options, &Machine::detect()?)?;
    let source = Source::choose(options)?;
    // Nothing rings a bell when a scheduled request is due.
    plan.busy_poll |= matches!(source, Source::Replay(_));
    let metrics = options.network.metrics.map(Metrics::bind).transpose()?;
    plan.warn();
    let draining = drain_on_signals().map_err(Error::system("handle signals"))?;
    let shared = Shared::new(&plan, setup().map_err(Error::setup)?, draining)?;
    let (mut transport, mut announcements) = source.into_transport(&plan, &shared)?;
    announcements.extend(metrics.as_ref().map(|metrics| metrics.announcement.clone()));
    let _metrics = metrics.map(|metrics| metrics.serve(shared.counters.clone())).transpose()?;
    transport.open(&ServerFacts {
        workers: plan.scheduler.workers as u32,
        dispatcher_works: plan.scheduler.dispatcher_works,
        quantum: plan.scheduler.quantum,
        has_probes: arch::probe::process_has_probes(),
    });
    cores::run(&plan, &shared, transport, || {
        announcements.iter().for_each(|line| log::line(format_args!("{line}")))
    })?;
    let stats = shared.counters.snapshot();
    if stats.panicked + stats.stuck > 0 {
        eprintln!(
            "warning: {} request(s) panicked or threw, and {} got stuck",
            stats.panicked, stats.stuck
        );
    }
    Ok(stats)
}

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
    fn into_transport(
        self,
        plan: &Plan,
        shared: &Shared,
    ) -> Result<(Box<dyn Transport>, Vec<String>), Error> {
        let (listeners, announcements) = match self {
            Self::Replay(injector) => return Ok((Box::new(injector), Vec::new())),
            Self::Network(bound) => bound.into_iter().unzip(),
        };
        let limits = plan.network.as_ref().expect("listeners come with limits").limits;
        let open = |waker| Sockets::new(listeners, limits, waker, shared.counters.sockets.clone());
        let sockets =
            DOORBELL.waker().and_then(open).map_err(Error::system("set up the sockets"))?;
        Ok((Box::new(sockets), announcements))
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
