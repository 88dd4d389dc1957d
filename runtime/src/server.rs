//! Starting a server, and stopping it.

use std::fmt::Display;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use concord_base::stop_signals;
use concord_context::waker::wake_dispatchers;
use concord_context::{arch, log};
use concord_net::ServerFacts;

use crate::buffers::Buffers;
use crate::clock::Clock;
use crate::cores::{self, Cores, NewContext};
use crate::error::Error;
use crate::handler::{Handler, Response};
use crate::inspect::Warnings;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::plan::{Plan, Processors};
use crate::recording::Recording;
use crate::recording::live::{self, Followed};
use crate::requests::Classify;
use crate::source::{Opened, Source};
use crate::stats::{Counters, OWN_SERVER, ServerCounters, Stats};

/// A whole server's `main`: reads [`Options`] from the command line, calls [`serve`], and prints
/// any error.
pub fn main<H: Handler>(setup: impl FnOnce() -> H) -> ExitCode {
    let setup = || Ok::<_, std::convert::Infallible>(setup());
    serve(&clap::Parser::parse(), setup).map_or_else(|error| error.report(), |_| ExitCode::SUCCESS)
}

/// Checks `options`, calls `setup` once, and serves requests with the handler that it returns.
///
/// Returns, having dropped the handler, when the requests run out or on SIGINT or SIGTERM. Requests
/// that have arrived are answered first. If that takes longer than `--drain-timeout`, or a second signal comes 250 ms or more later,
/// the process ends at once.
pub fn serve<H: Handler, E: Display>(
    options: &Options,
    setup: impl FnOnce() -> Result<H, E>,
) -> Result<Stats, Error> {
    let recording = Recording::from_env()?;
    let undisturbed = recording.as_ref().map(|recording| recording.undisturbed(options));
    let options = undisturbed.as_ref().unwrap_or(options);
    let mut plan = Plan::new(options, &Processors::detect()?)?;
    let source = Source::choose(options, &plan)?;
    if matches!(source, Source::Replay(_)) || options.network.dpdk.is_some() {
        plan.keep_polling();
    }
    let metrics = options.network.metrics.map(Metrics::bind).transpose()?;
    plan.prepare_process()?;
    let drain_request = drain_on_signals().map_err(Error::system("handle signals"))?;
    let handler = Arc::new(setup().map_err(Error::setup)?);
    let clock = Clock::for_cpus(plan.cpus());
    let counters = ServerCounters::default();
    let set_up_group = |plan: Plan| {
        let buffers = Buffers::new(plan.scheduler.max_tasks, plan.max_request, plan.max_response);
        let buffers = Arc::new(buffers);
        let shared = (handler.clone(), buffers.clone(), recording.clone(), counters.clone());
        let cores = Cores::new(plan, clock, move |context| {
            let (handler, buffers, recording, counters) = &shared;
            OWN_SERVER.with(|server| _ = server.set(counters.clone()));
            serve_in(context, &**handler, buffers, recording.as_deref())
        });
        cores.map(|cores| (cores, buffers))
    };
    let groups = plan.groups().into_iter().map(set_up_group).collect::<Result<Vec<_>, _>>()?;
    if plan.has_callbacks {
        cores::panic_hook::install();
    }
    let windows: Vec<_> = groups.iter().map(|(cores, _)| cores.window().clone()).collect();
    let counters =
        counters.get_or_init(|| windows.iter().map(|window| window.counters.clone()).collect());
    let _warnings = windows.iter().map(Warnings::start).collect::<Result<Vec<_>, _>>()?;
    let classifier = handler.clone();
    let classify: Classify =
        Arc::new(move |request, connection| classifier.classify(request, connection));
    let Opened { intakes, mut announcements, xdp: _xdp } =
        source.open(options, &groups, &facts(&plan), &classify, &drain_request)?;
    announcements.extend(metrics.as_ref().map(|metrics| metrics.announcement.clone()));
    let serve_metrics = |metrics: Metrics| {
        // The endpoint gets a clone, so that the handler is dropped last, and on this thread.
        let handler = handler.clone();
        let add_own = move |page: &mut _| handler.report_metrics(page);
        metrics.serve(windows.clone(), options.fast_path.clone(), add_own)
    };
    let _metrics = metrics.map(serve_metrics).transpose()?;
    let groups = groups.into_iter().map(|(cores, _)| cores).collect();
    cores::run_groups(groups, intakes, &drain_request, || {
        announcements.iter().for_each(|line| log::line(format_args!("{line}")))
    })?;
    recording.as_deref().map_or(Ok(()), Recording::save)?;
    let stats = Counters::total(counters.iter().map(Arc::as_ref)).snapshot();
    if stats.panicked > 0 {
        eprintln!(
            "warning: {} request(s) panicked or threw, or ended their thread",
            stats.panicked
        );
    }
    Ok(stats)
}

/// A context's home thread, from its set-up to its end.
fn serve_in<H: Handler>(
    context: NewContext<'_>,
    handler: &H,
    buffers: &Buffers,
    recording: Option<&Recording>,
) {
    if let Err(error) = buffers.add() {
        return log::line(format_args!(
            "error: cannot reserve --max-request and --max-response for a context: {error}"
        ));
    }
    let mut local = handler.setup_worker();
    let mut handle = |request: &[u8], response: &mut Response<'_>| {
        handler.handle(&mut local, request, response);
    };
    let describe = |request: &[u8], fields: &mut _| handler.describe(request, fields);
    let Some(recording) = recording else {
        return context.serve(&mut |request, response| {
            let _followed = live::is_on().then(|| {
                Followed::begin(response.class, request.len(), &|fields| describe(request, fields))
            });
            handle(request, response);
        });
    };
    context
        .serve(&mut |request, response| recording.serve(&mut handle, &describe, request, response));
}

fn facts(plan: &Plan) -> ServerFacts {
    ServerFacts {
        dispatchers: plan.dispatchers as u32,
        workers: plan.scheduler.workers as u32,
        dispatcher_works: plan.scheduler.dispatcher_works,
        quantum: plan.scheduler.quantum,
        has_probes: arch::probe::process_has_probes(),
    }
}

fn drain_on_signals() -> std::io::Result<Arc<AtomicBool>> {
    let draining = Arc::new(AtomicBool::new(false));
    stop_signals::handle(&draining)?;
    for signal in stop_signals::SIGNALS {
        // SAFETY: the function is async-signal-safe.
        unsafe { signal_hook::low_level::register(signal, wake_dispatchers)? };
    }
    Ok(draining)
}
