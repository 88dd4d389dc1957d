//! Starting a server, and stopping it.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, RwLock};

use concord_net::replay::Injector;
use concord_net::{ServerFacts, Transport};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::buffers::Buffers;
use crate::clock::Clock;
use crate::context::Contexts;
use crate::cores::{self, Seat, Shared};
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
    let plan = Plan::new(options, &Machine::detect()?)?;
    let mut transport = Injector::from_env().map_err(Error::usage)?.ok_or_else(|| {
        Error::usage(
            "this server has no source of requests: \
             start it with `concord load --workload W --rate R -- SERVER`",
        )
    })?;
    let has_probes = arch::probe::process_has_probes();
    warn_about(&plan, has_probes);
    let draining = drain_on_signals().map_err(Error::system("handle signals"))?;
    let handler = Arc::new(setup().map_err(Error::setup)?);
    let shared = Shared {
        clock: Clock::calibrated(),
        contexts: Contexts::new(&handler, plan.contexts(), plan.stack_bytes)?,
        buffers: Buffers::new(plan.scheduler.max_tasks, plan.max_request, plan.max_response)
            .map_err(Error::system(
                "reserve --max-request and --max-response for each of --contexts",
            ))?,
        counters: Default::default(),
        draining,
        stopped: AtomicBool::new(false),
        crowded: plan.crowded,
    };
    transport.open(&ServerFacts {
        workers: plan.scheduler.workers as u32,
        dispatcher_works: plan.scheduler.dispatcher_works,
        quantum: plan.scheduler.quantum,
        has_probes,
    });
    run_cores(&plan, cores::seats(&plan, &shared, Box::new(transport)))?;
    Ok(shared.counters.snapshot())
}

fn warn_about(plan: &Plan, has_probes: bool) {
    if !has_probes && plan.scheduler.quantum.is_some() {
        eprintln!(
            "warning: this server was built without probes, so it cannot preempt requests: \
             build it with `concord cargo`, concord-cc or concord-c++"
        );
    }
    if plan.crowded {
        eprintln!(
            "warning: there are too few cores for the dispatcher and {} worker(s), so threads \
             share them and latency will be poor: lower --workers",
            plan.scheduler.workers
        );
    }
}

fn drain_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let draining = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, draining.clone())?;
        signal_hook::flag::register(signal, draining.clone())?;
    }
    Ok(draining)
}

/// Runs each seat on a pinned thread of its own until the server stops.
fn run_cores(plan: &Plan, seats: Vec<Seat<'_>>) -> Result<(), Error> {
    // No core starts before all have a thread, and none at all if one cannot get it.
    let all_spawned = &RwLock::new(false);
    std::thread::scope(|scope| {
        let mut gate = all_spawned.write().expect("the lock is new");
        for (core, (seat, &cpu)) in seats.into_iter().zip(&plan.cpus).enumerate() {
            let name =
                if core == 0 { "concord-dispatch".into() } else { format!("concord-work-{core}") };
            let run = move || {
                if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
                    eprintln!("warning: cannot pin a thread to core {cpu}");
                }
                // Handlers' panics stay in their contexts. After one of the runtime's own, the
                // other cores would wait for ever.
                let go = all_spawned.read().is_ok_and(|all| *all);
                if go && panic::catch_unwind(AssertUnwindSafe(|| seat.run())).is_err() {
                    std::process::abort();
                }
            };
            std::thread::Builder::new()
                .name(name)
                .spawn_scoped(scope, run)
                .map_err(Error::system("start a worker"))?;
        }
        *gate = true;
        Ok(())
    })
}
