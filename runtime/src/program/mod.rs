//! The runtime in a program that knows nothing of it, as under `concord run`. This module's API is internal.
//!
//! Each of the program's threads is adopted as a context, the main one too. The cores start only with the second thread, so
//! until then the program can daemonise, enter namespaces and drop privileges as the single thread that it takes itself for.
//! The child of a later `fork` starts over, with cores of its own.

mod census;
mod flags;
mod scheduler;
mod threads;

use std::ffi::OsString;

use concord_base::set_aside;
use concord_context::{arch, log};
use concord_interpose as interpose;

pub use self::census::end_thread;
pub use self::threads::{create_thread, run_main};
use crate::error::Error;
use crate::metrics::Metrics;
use crate::plan::{Plan, Processors};

/// The runtime's descriptors: for each group, and for the process.
const GROUP_DESCRIPTORS: u64 = 4;
const OTHER_DESCRIPTORS: u64 = 16;

/// Checks the flags and the program. Says whether its threads are to be adopted, and then [`run_main`] must follow.
pub fn prepare(flags: Vec<OsString>) -> Result<bool, Error> {
    let options = flags::parse(flags)?;
    let plan = Plan::for_threads(&options, &Processors::detect()?)?;
    if !interpose::sees_threads() {
        return Err(Error::usage(
            "this program has its own replacements for the C library's threads, as it does when it links Concord's \
             runtime: run it directly",
        ));
    }
    if !arch::probe::process_has_probes() {
        log::line(format_args!(
            "warning: {} was built without probes, so it runs on plain threads: build it with concord-cc, \
             concord-c++ or `concord cargo`. If it only starts the server, put it before `concord run`",
            std::env::current_exe().unwrap_or_default().display()
        ));
        return Ok(false);
    }
    log::keep_to_present_stream();
    set_aside::enable(OTHER_DESCRIPTORS + GROUP_DESCRIPTORS * plan.dispatchers as u64);
    let metrics = match options.network.metrics.map(Metrics::bind).transpose() {
        // The process that started this one may still have the port.
        Err(error) if options.is_descendant => {
            log::line(format_args!("warning: this process has no metrics: {error}"));
            None
        }
        metrics => metrics?,
    };
    metrics.as_ref().inspect(|metrics| log::line(format_args!("{}", metrics.announcement)));
    scheduler::prepare(options.dispatchers(plan.dispatchers), plan.scheduler.max_tasks, metrics)?;
    Ok(true)
}
