//! Starting a server, and stopping it.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_net::replay::Injector;
use concord_net::{ServerFacts, Transport};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::cores::{self, Shared};
use crate::plan::{Machine, Plan};
use crate::{Error, Handler, Options, Stats, arch};

/// A whole server's `main`: reads [`Options`] from the command line, calls [`serve`], and prints
/// any error.
pub fn main<H: Handler>(setup: impl FnOnce() -> H) -> ExitCode {
    let setup = || Ok::<_, std::convert::Infallible>(setup());
    serve(&clap::Parser::parse(), setup).map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}

/// Checks `options`, calls `setup` once, and serves requests with the handler that it returns.
///
/// Returns, having dropped the handler, when the requests run out or on SIGINT or SIGTERM. Requests
/// in progress finish first; a second signal ends the process at once.
pub fn serve<H: Handler, E: Display>(
    options: &Options,
    setup: impl FnOnce() -> Result<H, E>,
) -> Result<Stats, Error> {
    // Nothing rings a bell when a scheduled request is due.
    let plan = Plan { busy_poll: true, ..Plan::new(options, &Machine::detect()?)? };
    let mut transport = Injector::from_env().map_err(Error::usage)?.ok_or_else(|| {
        Error::usage(
            "this server has no source of requests: \
             start it with `concord load --workload W --rate R -- SERVER`",
        )
    })?;
    plan.warn();
    let draining = drain_on_signals().map_err(Error::system("handle signals"))?;
    let shared = Shared::new(&plan, setup().map_err(Error::setup)?, draining)?;
    transport.open(&ServerFacts {
        workers: plan.scheduler.workers as u32,
        dispatcher_works: plan.scheduler.dispatcher_works,
        quantum: plan.scheduler.quantum,
        has_probes: arch::probe::process_has_probes(),
    });
    cores::run(&plan, &shared, Box::new(transport), || ())?;
    let stats = shared.counters.snapshot();
    if stats.panicked + stats.stuck > 0 {
        eprintln!(
            "warning: {} request(s) panicked or threw, and {} got stuck",
            stats.panicked, stats.stuck
        );
    }
    Ok(stats)
}

fn drain_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let draining = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, draining.clone())?;
        signal_hook::flag::register(signal, draining.clone())?;
    }
    Ok(draining)
}
